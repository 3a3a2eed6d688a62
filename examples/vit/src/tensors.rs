//! A checkpoint as the runtime's source of weights.

use std::ops::Range;

use corewise_graph::WeightInfo;
use corewise_runtime::WeightSource;
use corewise_weights::Checkpoint;

use crate::Error;

/// Gives each weight the tensor of its name, converted to the type that the graph declares.
pub(crate) struct Tensors<'a>(pub(crate) &'a Checkpoint);

impl WeightSource for Tensors<'_> {
    fn read(&self, weight: &WeightInfo, bytes: Range<usize>, consume: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        let (tensor, rows, cols) = (self.0.tensor(&weight.name)?, weight.rows.unwrap_or(1), weight.cols);
        // A row may span several dimensions, as a patch's channels, lines and pixels do.
        let (shape, stored_type) = (tensor.shape(), tensor.dtype());
        let cuts_into_rows =
            |at| shape[..at].iter().product::<usize>() == rows && shape[at..].iter().product::<usize>() == cols;
        let Some(row_bytes) = stored_type.row_bytes(cols).filter(|_| (0..shape.len()).any(cuts_into_rows)) else {
            return Err(format!("its shape is {shape:?}, but config.json gives it {rows} rows of {cols}").into());
        };
        let wanted = bytes.start / weight.row_bytes()..bytes.end / weight.row_bytes();
        let stored = &tensor.bytes()[wanted.start * row_bytes..wanted.end * row_bytes];
        self.0.prefault(stored);
        if stored_type == weight.dtype {
            consume(stored);
        } else {
            let (mut values, mut converted) = (vec![0.0; wanted.len() * cols], vec![0; bytes.len()]);
            stored_type.decode(stored, &mut values);
            weight.dtype.encode(&values, &mut converted);
            consume(&converted);
        }
        self.0.release(stored);
        Ok(())
    }
}

//! A checkpoint as the runtime's source of weights: mapped while they load, and read from the open files afterwards.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use corewise_graph::{Layout, WeightInfo};
use corewise_model::Model as Description;
use corewise_runtime::{MatrixReader, READ_SLACK, TableReader, WeightSource};
use corewise_weights::{Checkpoint, ScratchFile, ScratchReader, TensorReader, UncachedReader};

type Failure = Box<dyn std::error::Error + Send + Sync>;

const _: () = assert!(UncachedReader::SLACK <= READ_SLACK);

/// Lends out a checkpoint piece by piece, so that the file and its repacked copy are never both resident.
pub(crate) struct Mapped<'a>(&'a Description, &'a Checkpoint, Mutex<Option<ScratchFile>>);

impl WeightSource for Mapped<'_> {
    fn read(&self, weight: &WeightInfo, bytes: Range<usize>, consume: &mut dyn FnMut(&[u8])) -> Result<(), Failure> {
        self.0.read_weight(self.1, weight, bytes, consume).map_err(Into::into)
    }

    fn open(&self, table: &WeightInfo) -> Option<Box<dyn TableReader>> {
        Some(Box::new(Table(self.1.reader(&table.name).ok()?)))
    }

    fn stream(&self, matrix: &WeightInfo) -> Result<Box<dyn MatrixReader>, Failure> {
        let experts = if let Layout::Experts(count) = matrix.layout { count } else { 1 };
        let runs = self.runs(matrix, 1).or_else(|| self.runs(matrix, experts));
        Ok(Box::new(runs.ok_or("it is converted as it loads; use a GGUF file that already has the type")?))
    }

    fn spill(&self, columns: &[u8]) -> Result<Box<dyn MatrixReader>, Failure> {
        let mut file = self.2.lock().unwrap_or_else(PoisonError::into_inner);
        let reader = match &mut *file {
            Some(file) => file.append(columns),
            None => ScratchFile::create(&scratch_folder()).and_then(|new| file.insert(new).append(columns)),
        };
        let explain =
            |why| format!("its columns cannot go to a temporary file ({why}); set TMPDIR to a disk with room");
        Ok(Box::new(Spilled(reader.map_err(explain)?)))
    }
}

/// Where columns are spilled. `/tmp` is often memory, and `/var/tmp` is not.
fn scratch_folder() -> PathBuf {
    if cfg!(unix) && std::env::var_os("TMPDIR").is_none() { "/var/tmp".into() } else { std::env::temp_dir() }
}

impl<'a> Mapped<'a> {
    pub(crate) fn new(description: &'a Description, checkpoint: &'a Checkpoint) -> Self {
        Self(description, checkpoint, Mutex::default())
    }

    /// The matrix as `count` equal runs of stored bytes, if it is that.
    fn runs(&self, matrix: &WeightInfo, count: usize) -> Option<Runs> {
        let run_bytes = matrix.bytes() / count;
        let locate = |run: usize| {
            let (tensor, offset) = self.0.locate_weight(self.1, matrix, run * run_bytes..(run + 1) * run_bytes)?;
            Some((self.1.reader(tensor).ok()?.uncached(), offset))
        };
        Some(Runs { runs: (0..count).map(locate).collect::<Option<_>>()?, run_bytes })
    }
}

/// A table that stays in the model's file. It is always one whole tensor, under that tensor's name.
struct Table(TensorReader);

impl TableReader for Table {
    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<(), Failure> {
        self.0.read_at(offset, out).map_err(Into::into)
    }
}

/// A matrix that lies in the model's files in one run, or in one for each expert.
struct Runs {
    /// Each one's tensor, and its offset in that.
    runs: Vec<(UncachedReader, usize)>,
    run_bytes: usize,
}

impl MatrixReader for Runs {
    fn read<'a>(&self, bytes: Range<usize>, buffer: &'a mut [u8]) -> Result<&'a [u8], Failure> {
        let (tensor, offset) = &self.runs[bytes.start / self.run_bytes];
        let start = offset + bytes.start % self.run_bytes;
        Ok(tensor.read(start..start + bytes.len(), buffer)?)
    }
}

/// The columns of a matrix, in a temporary file.
struct Spilled(ScratchReader);

impl MatrixReader for Spilled {
    fn read<'a>(&self, bytes: Range<usize>, buffer: &'a mut [u8]) -> Result<&'a [u8], Failure> {
        Ok(self.0.read(bytes, buffer)?)
    }
}

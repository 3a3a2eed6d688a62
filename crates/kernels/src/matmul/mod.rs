//! Activations times the transpose of a packed matrix.
//!
//! A few tokens are bound by memory, so they unpack weights in registers as they stream by. More unpack a slice of a
//! few panels once, into L1, and run every token against it; with float weights that pays only for many. All add
//! up each output in the same order, block by block from the left, so a result does not depend on the tile or on how
//! many tokens share it.

mod ahead;
mod bf16;
mod integer;
mod integer_sliced;
mod integer_streamed;
mod plain;
mod plain_sliced;
mod reading;
mod slice;
mod unpack;

use crate::format::Plain;
use crate::isa::DotKernel;
use crate::simd::{Dot, LANES, Simd};
use crate::units::{MatrixUnit, UNIT_TOKENS};
use crate::view::assert_shape;
use crate::{DType, Isa, Packed, Rows, RowsMut};

pub(crate) use reading::Reading;
use unpack::Unpack;

pub(crate) type MatmulFn = fn(Isa, Operands<'_>);

/// Operands whose shapes fit each other. The drivers' unchecked reads rest on that.
pub(crate) struct Operands<'a> {
    weights: Packed<'a>,
    input: Rows<'a, u8>,
    out: RowsMut<'a, f32>,
    reading: Reading,
}

/// `out = input · weightsᵀ`. `input` holds a row for each token, stored as the weights'
/// [`activation_type`](crate::DType::activation_type).
///
/// # Panics
/// If the shapes do not fit, or `input` is misaligned.
pub fn matmul(isa: Isa, weights: Packed<'_>, input: Rows<'_, u8>, mut out: RowsMut<'_, f32>) {
    let row_bytes = weights.dtype().activation_type().row_bytes(weights.cols());
    assert_shape((input.rows(), input.cols()), (out.rows(), row_bytes));
    assert_shape((out.rows(), out.cols()), (input.rows(), weights.rows()));
    if out.rows() > 0 && out.cols() > 0 {
        let out = out.slice(0..input.rows(), 0..weights.rows());
        (weights.dtype().info().matmul)(isa, Operands { weights, input, out, reading: isa.backend.reading });
    }
}

pub(crate) fn plain<F: Plain>(isa: Isa, operands: Operands<'_>) {
    match isa.backend.bf16 {
        Some(unit) if operands.weights.dtype() == DType::BF16 => bf16::run(isa, unit, operands),
        _ => isa.run(plain::Matmul::<F>::new(operands)),
    }
}

pub(crate) fn quantized<F: Unpack>(isa: Isa, operands: Operands<'_>) {
    struct Integer<'a, F>(Operands<'a>, Option<&'static dyn MatrixUnit>, std::marker::PhantomData<F>);

    impl<F: Unpack> DotKernel for Integer<'_, F> {
        type Output = ();

        fn run<D: Dot>(self, dot: D) {
            let streamed = const { integer_streamed::most_tokens::<D, F>() };
            if const { integer_streamed::most_tokens::<D, F>() < usize::MAX } && self.0.input.rows() > streamed {
                integer_sliced::run::<D, F>(dot, self.1, self.0);
            } else {
                integer_streamed::run::<D, F>(dot, self.0);
            }
        }
    }

    let unit = isa.backend.matrix.filter(|_| operands.input.rows() >= UNIT_TOKENS);
    isa.run_dot(Integer::<F>(operands, unit, std::marker::PhantomData));
}

/// The sums so far for one token and panel. A panel past the last one has zeros.
#[inline(always)]
fn load_sums<S: Simd>(s: S, row: &[f32], panel: usize) -> S::F {
    s.read(row.get(panel * LANES..).unwrap_or_default())
}

/// Stores the sums for one token and panel, as far as the row goes.
#[inline(always)]
fn store_sums<S: Simd>(s: S, row: &mut [f32], panel: usize, sums: S::F) {
    s.write(row.get_mut(panel * LANES..).unwrap_or_default(), sums);
}

//! The Walsh-Hadamard transform, which spreads a head's few large features over all of them.

use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd};
use crate::view::assert_shape;
use crate::{Isa, Rows, RowsMut};

/// The shortest run that [`hadamard`] takes.
pub const MIN_HADAMARD: usize = LANES;

/// Sylvester's matrix. Within a vector, multiplying by it takes no shuffles, in which the ISAs differ most.
const MATRIX: [[f32; LANES]; LANES] = {
    let (mut matrix, mut index) = ([[1.0; LANES]; LANES], 0);
    while index < LANES * LANES {
        let (row, col) = (index / LANES, index % LANES);
        if (row & col).count_ones() % 2 == 1 {
            matrix[row][col] = -1.0;
        }
        index += 1;
    }
    matrix
};

/// Multiplies each run of `len` features by Sylvester's Hadamard matrix over `sqrt(len)`. That keeps dot products, and
/// is its own inverse.
///
/// # Panics
/// If `len` is not a power of two from [`MIN_HADAMARD`] on, or the rows are not whole runs of one shape.
pub fn hadamard(isa: Isa, len: usize, input: Rows<'_, f32>, out: RowsMut<'_, f32>) {
    assert!(len.is_power_of_two() && len >= MIN_HADAMARD, "there is no such matrix of size {len}");
    assert_shape((input.rows(), input.cols()), (out.rows(), out.cols() / len * len));
    assert_eq!(input.cols(), out.cols(), "the operands' shapes do not fit");
    isa.run(Hadamard { len, input, out });
}

struct Hadamard<'a, 'b> {
    len: usize,
    input: Rows<'a, f32>,
    out: RowsMut<'b, f32>,
}

impl SimdKernel for Hadamard<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        let factor = s.splat((self.len as f32).sqrt().recip());
        for row in 0..self.out.rows() {
            let out = self.out.row(row).as_chunks_mut::<LANES>().0;
            for (out, input) in out.iter_mut().zip(self.input.row(row).as_chunks::<LANES>().0) {
                let mut sums = [s.splat(0.0); 2];
                for lane in 0..LANES {
                    sums[lane % 2] = s.mul_add(s.splat(input[lane]), s.read(&MATRIX[lane]), sums[lane % 2]);
                }
                s.write(out, s.mul(s.add(sums[0], sums[1]), factor));
            }
            for level in 0..(self.len / LANES).ilog2() {
                for pair in out.chunks_exact_mut(2 << level) {
                    let (low, high) = pair.split_at_mut(1 << level);
                    for (low, high) in low.iter_mut().zip(high) {
                        let (a, b) = (s.read(low), s.read(high));
                        s.write(low, s.add(a, b));
                        s.write(high, s.sub(a, b));
                    }
                }
            }
        }
    }
}

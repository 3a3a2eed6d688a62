//! Keeps the largest elements of each row, and zeroes the rest.
//!
//! Magnitudes are compared as integers, where a NaN's bits exceed every number's, so a fault is kept and reaches the result.

use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd};
use crate::view::assert_shape;
use crate::{Isa, Rows, RowsMut};

/// Copies the `keep` elements of each row that have the largest magnitudes, and zeroes the others. Ties go to the lower
/// index. With `priorities`, each magnitude is ranked as if multiplied by its column's.
///
/// # Panics
/// If the shapes differ, `priorities` is not as long as a row, or `keep` is 0 or more than that.
pub fn prune(isa: Isa, keep: usize, priorities: Option<&[f32]>, input: Rows<'_, f32>, out: RowsMut<'_, f32>) {
    assert_shape((input.rows(), input.cols()), (out.rows(), out.cols()));
    assert!((1..=input.cols()).contains(&keep), "cannot keep {keep} of {} elements", input.cols());
    assert!(priorities.is_none_or(|all| all.len() == input.cols()), "each column needs a priority");
    isa.run(Prune { keep, priorities, input, out });
}

struct Prune<'a, 'b> {
    keep: usize,
    priorities: Option<&'a [f32]>,
    input: Rows<'a, f32>,
    out: RowsMut<'b, f32>,
}

impl SimdKernel for Prune<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        for row in 0..self.input.rows() {
            // The result's row holds the keys until it is written.
            let (input, keys) = (self.input.row(row), self.out.row(row));
            for start in (0..input.len()).step_by(LANES) {
                let mut x = s.read(&input[start..]);
                if let Some(priorities) = self.priorities {
                    x = s.mul(x, s.read(&priorities[start..]));
                }
                s.write(&mut keys[start..], s.bits_float(s.and(s.float_bits(x), s.splat_i(i32::MAX))));
            }

            let (least, count) = threshold(s, keys, self.keep);
            let ties = keys.iter_mut().rev().filter(|key| key.to_bits() == least as u32);
            // As an integer this is -1, which is below every threshold.
            ties.take(count - self.keep).for_each(|key| *key = f32::from_bits(u32::MAX));

            for start in (0..input.len()).step_by(LANES) {
                let kept = at_least(s, s.read(&keys[start..]), least);
                s.write(&mut keys[start..], s.bits_float(s.and(s.float_bits(s.read(&input[start..])), kept)));
            }
        }
    }
}

/// All ones in each lane whose key is at least `least`. Keys are from -1 up, and `least` from 0 up, so nothing overflows.
#[inline(always)]
fn at_least<S: Simd>(s: S, keys: S::F, least: i32) -> S::I {
    s.sar(s.sub_i(s.splat_i(least - 1), s.float_bits(keys)), 31)
}

/// A key that `keep` of `keys` reach, or more only if some of those equal it, and how many do. It is found bit by bit.
#[inline(always)]
fn threshold<S: Simd>(s: S, keys: &[f32], keep: usize) -> (i32, usize) {
    let (whole, tail) = keys.as_chunks::<LANES>();
    let (mut least, mut count, mut bit) = (0, keys.len(), 1 << 30);
    while count > keep && bit > 0 {
        // The zeros that fill up the tail are below every trial.
        let mut negated = at_least(s, s.read(tail), least | bit);
        for keys in whole {
            negated = s.add_i(negated, at_least(s, s.read(keys), least | bit));
        }
        let reached = -s.reduce_add_i(negated) as usize;
        if reached >= keep {
            (least, count) = (least | bit, reached);
        }
        bit >>= 1;
    }
    (least, count)
}

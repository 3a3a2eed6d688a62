//! Plain Rust, lane by lane: the ISA of every CPU, and the definition of each primitive.
//!
//! Its operations are calls. Inlined, they would multiply the size and the compile time of every kernel by the lane
//! count, and there are no target features to lose.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::{Dot, LANES, Simd};

type F = [f32; LANES];
type I = [i32; LANES];
type Halves = [i16; 2 * LANES];
type Bytes = [i8; 4 * LANES];

/// Needs nothing of the CPU.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

/// Defines methods that compute each lane `i` of their result by the expression given.
macro_rules! lanewise {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = |$i:pat_param| $lane:expr;)*) => {$(
        #[inline(never)]
        fn $name(self, $($argument: $type),*) -> $result {
            from_fn(|$i| $lane)
        }
    )*};
}

fn signed_byte(lane: i32, index: usize) -> i32 {
    i32::from((lane >> (8 * index)) as i8)
}

impl Simd for Portable {
    type F = F;
    type I = I;

    const ACCUMULATORS: usize = 1;
    const IN_REGISTERS: bool = false;

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(never)]
    unsafe fn load(self, from: *const u8) -> I {
        // SAFETY: the caller promises the 64 bytes.
        unsafe { from.cast::<I>().read_unaligned() }
    }

    #[inline(never)]
    unsafe fn store(self, to: *mut u8, v: I) {
        // SAFETY: the caller promises the 64 bytes.
        unsafe { to.cast::<I>().write_unaligned(v) }
    }

    #[inline(never)]
    unsafe fn load_f16(self, from: *const u8) -> F {
        // SAFETY: the caller promises the 32 bytes.
        unsafe { from.cast::<[u16; LANES]>().read_unaligned() }.map(|bits| f16::from_bits(bits).to_f32_const())
    }

    #[inline(never)]
    unsafe fn load_i8(self, from: *const u8) -> I {
        // SAFETY: the caller promises the 16 bytes.
        unsafe { from.cast::<[i8; LANES]>().read_unaligned() }.map(i32::from)
    }

    lanewise! {
        fn to_f16(v: F) -> [u16; LANES] = |i| f16::from_f32_const(v[i]).to_bits();
        fn to_i8(v: I) -> [i8; LANES] = |i| v[i] as i8;

        fn splat(x: f32) -> F = |_| x;
        fn add(a: F, b: F) -> F = |i| a[i] + b[i];
        fn sub(a: F, b: F) -> F = |i| a[i] - b[i];
        fn mul(a: F, b: F) -> F = |i| a[i] * b[i];
        fn div(a: F, b: F) -> F = |i| a[i] / b[i];
        // Rounded twice: without the instruction, a fused multiply-add is a slow library call.
        fn mul_add(a: F, b: F, c: F) -> F = |i| a[i] * b[i] + c[i];
        fn max(a: F, b: F) -> F = |i| if a[i] > b[i] { a[i] } else { b[i] };
        fn min(a: F, b: F) -> F = |i| if a[i] < b[i] { a[i] } else { b[i] };

        fn round(v: F) -> I = |i| v[i].round_ties_even() as i32;
        fn to_float(v: I) -> F = |i| v[i] as f32;
        fn float_bits(v: F) -> I = |i| v[i].to_bits() as i32;
        fn bits_float(v: I) -> F = |i| f32::from_bits(v[i] as u32);

        fn splat_i(x: i32) -> I = |_| x;
        fn add_i(a: I, b: I) -> I = |i| a[i].wrapping_add(b[i]);
        fn sub_i(a: I, b: I) -> I = |i| a[i].wrapping_sub(b[i]);
        fn max_i(a: I, b: I) -> I = |i| a[i].max(b[i]);
        fn and(a: I, b: I) -> I = |i| a[i] & b[i];
        fn or(a: I, b: I) -> I = |i| a[i] | b[i];
        fn xor(a: I, b: I) -> I = |i| a[i] ^ b[i];
        fn shl(v: I, bits: u32) -> I = |i| v[i] << bits;
        fn shr(v: I, bits: u32) -> I = |i| (v[i] as u32 >> bits) as i32;
        fn sar(v: I, bits: u32) -> I = |i| v[i] >> bits;
    }

    fn in_register(self, v: I) -> I {
        v
    }

    #[inline(never)]
    fn reduce_add(self, v: F) -> f32 {
        v.iter().sum()
    }

    #[inline(never)]
    fn reduce_max(self, v: F) -> f32 {
        v.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline(never)]
    fn reduce_add_i(self, v: I) -> i32 {
        v.into_iter().fold(0, i32::wrapping_add)
    }

    #[inline(never)]
    fn reduce_max_i(self, v: I) -> i32 {
        v.into_iter().fold(i32::MIN, i32::max)
    }

    #[inline(never)]
    fn sub_bytes(self, a: I, b: I) -> I {
        let (a, b): (Bytes, Bytes) = (cast(a), cast(b));
        cast::<Bytes, I>(from_fn(|i| a[i].wrapping_sub(b[i])))
    }

    #[inline(never)]
    fn look_up(self, table: &[i8; 16], v: I) -> I {
        cast(cast::<I, Bytes>(v).map(|index| table[index as usize % 16]))
    }

    #[inline(never)]
    fn byte_pair(self, v: I, low: usize, high: usize) -> I {
        v.map(|lane| (signed_byte(lane, low) & 0xffff) | (signed_byte(lane, high) << 16))
    }

    #[inline(never)]
    fn zip_bytes(self, a: I, b: I, last: bool) -> I {
        let both: [Bytes; 2] = cast([a, b]);
        cast::<Bytes, I>(from_fn(|i| both[i % 2][i / 16 * 16 + 8 * usize::from(last) + i % 16 / 2]))
    }

    #[inline(never)]
    fn dot_bytes(self, weights: I, signed: I) -> I {
        let (a, b): (Bytes, Bytes) = (cast(weights), cast(signed));
        let product = |i: usize| i16::from(a[i]) * i16::from(b[i]);
        cast::<Halves, I>(from_fn(|i| product(2 * i).wrapping_add(product(2 * i + 1))))
    }

    #[inline(never)]
    fn add_halves(self, a: I, b: I) -> I {
        let (a, b): (Halves, Halves) = (cast(a), cast(b));
        cast::<Halves, I>(from_fn(|i| a[i].wrapping_add(b[i])))
    }

    #[inline(never)]
    fn dot_pairs(self, a: I, b: I) -> I {
        from_fn(|i| (i32::from(a[i] as i16) * i32::from(b[i] as i16)).wrapping_add((a[i] >> 16) * (b[i] >> 16)))
    }

    #[inline(never)]
    fn bit_field(self, v: I, from: usize, width: usize, to: usize) -> I {
        self.shl(self.and(self.shr(v, from as u32), self.splat_byte(((1 << width) - 1) as u8)), to as u32)
    }
}

impl Dot for Portable {
    type Simd = Self;

    const PANELS: usize = 1;
    const TOKENS: usize = 3;
    const NARROW_PARTIALS: bool = false;
    const SIGNED_BIAS: i32 = 0;

    fn simd(self) -> Self {
        self
    }

    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        Simd::enter(self, kernel)
    }

    fn unsigned(self, partial: I, weights: I, activations: I) -> I {
        self.signed(partial, weights, activations)
    }

    #[inline(never)]
    fn signed(self, partial: I, weights: I, activations: I) -> I {
        from_fn(|i| {
            (0..4).fold(partial[i], |sum, byte| {
                sum.wrapping_add(signed_byte(weights[i], byte).wrapping_mul(signed_byte(activations[i], byte)))
            })
        })
    }

    #[inline(never)]
    fn scale(self, bytes: I, index: usize) -> I {
        bytes.map(|lane| signed_byte(lane, index))
    }

    fn widen(self, partial: I) -> I {
        partial
    }

    #[inline(never)]
    fn widen_scaled(self, partial: I, scale: I) -> I {
        from_fn(|i| partial[i].wrapping_mul(scale[i]))
    }
}

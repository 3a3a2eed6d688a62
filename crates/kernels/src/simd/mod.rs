//! The few primitives that an ISA supplies. Every kernel is written once against them.
//!
//! A vector has 16 lanes of 32 bits on every ISA, in as many registers as that takes, so packed weights and KV pages
//! have one layout everywhere. Holding a [`Simd`] or [`Dot`] value proves that the CPU has its instructions, which is
//! why their arithmetic is safe to call.
//!
//! Target features reach only code that is inlined into [`Simd::enter`] or [`Dot::enter`]. Everything between those
//! and an intrinsic must be `#[inline(always)]`, closures included, or it silently runs many times slower.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;
#[cfg(any(target_arch = "x86_64", feature = "models"))]
pub(crate) mod vnni;

/// The lanes of a vector, which are also the rows of a panel of packed weights.
pub(crate) const LANES: usize = 16;

/// The bytes of a vector, which are also those of a cache line.
pub(crate) const VECTOR_BYTES: usize = 64;

/// Vectors of floats and of integers.
pub(crate) trait Simd: Copy {
    /// Sixteen `f32`.
    type F: Copy;
    /// Sixteen `i32`, which some operations see as pairs of `i16` or as groups of four bytes.
    type I: Copy;

    /// How many vectors a loop can keep as sums in registers, beside its operands.
    const ACCUMULATORS: usize;
    /// Whether vectors live in registers, and so gain from unrolled loops.
    const IN_REGISTERS: bool = true;
    /// How far ahead of each of several streams [`prefetch_once`](Self::prefetch_once) does best.
    const ONCE_LEAD_BYTES: usize = 768;

    /// Runs `kernel` in a function of its own that is compiled for this ISA.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// # Safety
    /// `from` is readable for 64 bytes. It needs no alignment, here or in any other load or store.
    unsafe fn load(self, from: *const u8) -> Self::I;
    /// # Safety
    /// `to` is writable for 64 bytes.
    unsafe fn store(self, to: *mut u8, v: Self::I);
    /// # Safety
    /// `from` is readable for 32 bytes.
    unsafe fn load_f16(self, from: *const u8) -> Self::F;
    /// Sign-extends sixteen bytes.
    ///
    /// # Safety
    /// `from` is readable for 16 bytes.
    unsafe fn load_i8(self, from: *const u8) -> Self::I;
    /// Rounds to the nearest `f16`, ties to even.
    fn to_f16(self, v: Self::F) -> [u16; LANES];
    /// Narrows lanes that fit in a byte.
    fn to_i8(self, v: Self::I) -> [i8; LANES];

    fn splat(self, x: f32) -> Self::F;
    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`.
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// A NaN in `b` is kept.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// A NaN in `b` is kept.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    fn reduce_add(self, v: Self::F) -> f32;
    fn reduce_max(self, v: Self::F) -> f32;

    /// The nearest integer, ties to even.
    fn round(self, v: Self::F) -> Self::I;
    fn to_float(self, v: Self::I) -> Self::F;
    fn float_bits(self, v: Self::F) -> Self::I;
    fn bits_float(self, v: Self::I) -> Self::F;

    fn splat_i(self, x: i32) -> Self::I;
    fn add_i(self, a: Self::I, b: Self::I) -> Self::I;
    fn sub_i(self, a: Self::I, b: Self::I) -> Self::I;
    fn max_i(self, a: Self::I, b: Self::I) -> Self::I;
    fn reduce_add_i(self, v: Self::I) -> i32;
    fn reduce_max_i(self, v: Self::I) -> i32;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn xor(self, a: Self::I, b: Self::I) -> Self::I;
    fn shl(self, v: Self::I, bits: u32) -> Self::I;
    /// Shifts zeros in.
    fn shr(self, v: Self::I, bits: u32) -> Self::I;
    /// Shifts copies of the sign in.
    fn sar(self, v: Self::I, bits: u32) -> Self::I;
    /// Subtracts byte by byte, wrapping.
    fn sub_bytes(self, a: Self::I, b: Self::I) -> Self::I;
    /// Replaces each byte, which is below 16, with that entry of `table`.
    fn look_up(self, table: &[i8; 16], v: Self::I) -> Self::I;
    /// Sign-extends the bytes `low` and `high` of each lane into its two `i16` halves.
    fn byte_pair(self, v: Self::I, low: usize, high: usize) -> Self::I;
    /// Takes bytes from `a` and `b` in turn: within each 16 bytes, their first eight, or else their `last` eight.
    fn zip_bytes(self, a: Self::I, b: Self::I, last: bool) -> Self::I;
    /// In each `i16`, the dot product of two `weights` from 0 to 127 and two signed bytes.
    fn dot_bytes(self, weights: Self::I, signed: Self::I) -> Self::I;
    /// Adds `i16` by `i16`, wrapping.
    fn add_halves(self, a: Self::I, b: Self::I) -> Self::I;
    /// In each lane, the dot product of the two pairs of `i16`.
    fn dot_pairs(self, a: Self::I, b: Self::I) -> Self::I;

    /// `v` itself, hidden from the optimiser. Integer sums may be reordered, and left alone it regroups a register
    /// tile's into trees that spill.
    fn in_register(self, v: Self::I) -> Self::I;

    /// As [`prefetch`], for a line of weights, which comes from memory.
    #[inline(always)]
    fn prefetch_weights(self, address: *const u8) {
        prefetch(address);
    }

    /// Likewise, if it will be read once and then not again for long.
    #[inline(always)]
    fn prefetch_once(self, address: *const u8) {
        self.prefetch_weights(address);
    }

    /// `width` bits of every byte, taken from bit `from` and moved to bit `to`, with zeros around them.
    #[inline(always)]
    fn bit_field(self, v: Self::I, from: usize, width: usize, to: usize) -> Self::I {
        let moved = if from >= to { self.shr(v, (from - to) as u32) } else { self.shl(v, (to - from) as u32) };
        self.and(moved, self.splat_byte((((1 << width) - 1) << to) as u8))
    }

    /// A vector of words that are loaded one by one. `four` gives those of a lane and the next three. On Zen 3 that is
    /// faster than `vpgatherdd`, and NEON has no gather.
    #[inline(always)]
    fn gather(self, four: impl Fn(usize) -> [u32; 4]) -> Self::I {
        let lanes = [four(0), four(4), four(8), four(12)];
        // SAFETY: `lanes` has 64 bytes.
        unsafe { self.load(lanes.as_ptr().cast()) }
    }

    #[inline(always)]
    fn splat_byte(self, byte: u8) -> Self::I {
        self.splat_i(i32::from_ne_bytes([byte; 4]))
    }

    /// # Safety
    /// `from` is readable for 16 floats.
    #[inline(always)]
    unsafe fn load_f(self, from: *const f32) -> Self::F {
        // SAFETY: the caller's promise covers these 64 bytes.
        self.bits_float(unsafe { self.load(from.cast()) })
    }

    /// # Safety
    /// `to` is writable for 16 floats.
    #[inline(always)]
    unsafe fn store_f(self, to: *mut f32, v: Self::F) {
        // SAFETY: the caller's promise covers these 64 bytes.
        unsafe { self.store(to.cast(), self.float_bits(v)) }
    }

    /// The first 16 floats of `from`, with zeros for those that it lacks. A tail thus takes the same instructions as
    /// a whole vector, and a result does not depend on where a tile ends.
    #[inline(always)]
    fn read(self, from: &[f32]) -> Self::F {
        let padded;
        let whole = match from.first_chunk::<LANES>() {
            Some(whole) => whole,
            None => {
                padded = pad(from);
                &padded
            }
        };
        // SAFETY: `whole` has 16 floats.
        unsafe { self.load_f(whole.as_ptr()) }
    }

    /// Writes as many lanes as `to` has room for.
    #[inline(always)]
    fn write(self, to: &mut [f32], v: Self::F) {
        match to.first_chunk_mut::<LANES>() {
            // SAFETY: `whole` has 16 floats.
            Some(whole) => unsafe { self.store_f(whole.as_mut_ptr(), v) },
            None => unpad(to, self.to_array(v)),
        }
    }

    #[inline(always)]
    fn to_array(self, v: Self::F) -> [f32; LANES] {
        let mut lanes = [0.0; LANES];
        // SAFETY: `lanes` has 16 floats.
        unsafe { self.store_f(lanes.as_mut_ptr(), v) };
        lanes
    }

    /// `e^x` to about two units in the last place. It is exactly 1 at 0 and exactly 0 below -88, which lets a masked
    /// score leave a sum's bits untouched, and it saturates above 88 instead of overflowing.
    #[inline(always)]
    fn exp(self, x: Self::F) -> Self::F {
        // ln 2 in two parts, the first with so few bits that its product with `n` is exact.
        const LN2_HIGH: f32 = 355.0 / 512.0;
        const LN2_LOW: f32 = (std::f64::consts::LN_2 - LN2_HIGH as f64) as f32;
        const TAYLOR: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

        let x = self.min(self.splat(88.0), self.max(self.splat(-88.0), x));
        let n = self.round(self.mul(x, self.splat(std::f32::consts::LOG2_E)));
        let whole = self.to_float(n);
        let rest = self.mul_add(whole, self.splat(-LN2_LOW), self.mul_add(whole, self.splat(-LN2_HIGH), x));
        let mut series = self.splat(1.0 / 720.0);
        for coefficient in TAYLOR {
            series = self.mul_add(series, rest, self.splat(coefficient));
        }
        self.mul(series, self.bits_float(self.shl(self.add_i(n, self.splat_i(127)), 23)))
    }
}

#[cold]
fn pad(tail: &[f32]) -> [f32; LANES] {
    let mut lanes = [0.0; LANES];
    lanes[..tail.len()].copy_from_slice(tail);
    lanes
}

#[cold]
fn unpad(tail: &mut [f32], lanes: [f32; LANES]) {
    tail.copy_from_slice(&lanes[..tail.len()]);
}

/// The integer vector of a [`Dot`].
pub(crate) type Ints<D> = <<D as Dot>::Simd as Simd>::I;

/// The float vector of a [`Dot`].
pub(crate) type Floats<D> = <<D as Dot>::Simd as Simd>::F;

/// Dot products of bytes: in each lane, four weights times four activations from -127 to 127.
///
/// Products gather in a *partial* sum, which starts as zeros and whose layout is the ISA's own. All of it is exact.
pub(crate) trait Dot: Copy {
    type Simd: Simd;

    /// The register tile of prefill, in panels (at most 2) and in tokens (3 or 4).
    const PANELS: usize;
    const TOKENS: usize;
    /// Whether a few tokens multiply the weights as they stream by, as one token does, and share no unpacked slice.
    const STREAMS_SEVERAL: bool = false;
    /// Whether a mask can take its operand from memory and a shift cannot, so that masking first saves a load.
    const MASKS_FIRST: bool = false;
    /// Whether a partial sum is two `i16` per lane, and must be widened before it overflows.
    const NARROW_PARTIALS: bool;
    /// What is added to signed weights as they are unpacked: 128 on an ISA that multiplies only unsigned ones, or 0.
    const SIGNED_BIAS: i32;
    /// Whether an ISA has these dot products and a [`MatrixUnit`](crate::units::MatrixUnit).
    const MAY_HAVE_MATRIX_UNIT: bool = false;

    fn simd(self) -> Self::Simd;

    /// Runs `kernel` in a function of its own that is compiled for this ISA.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// Adds the products with `weights` from 0 to 127, or up to 255 if there is a `SIGNED_BIAS`.
    fn unsigned(self, partial: Ints<Self>, weights: Ints<Self>, activations: Ints<Self>) -> Ints<Self>;
    /// Adds the products with `weights` from -128 to 127 that have had `SIGNED_BIAS` added.
    fn signed(self, partial: Ints<Self>, weights: Ints<Self>, activations: Ints<Self>) -> Ints<Self>;
    /// The signed byte `index` of each lane, as [`widen_scaled`](Self::widen_scaled) wants it.
    fn scale(self, bytes: Ints<Self>, index: usize) -> Ints<Self>;
    /// A partial sum as one `i32` per lane.
    fn widen(self, partial: Ints<Self>) -> Ints<Self>;
    /// A partial sum times `scale`, as one `i32` per lane.
    fn widen_scaled(self, partial: Ints<Self>, scale: Ints<Self>) -> Ints<Self>;
}

/// The same address, which the optimiser takes for a new one. Loads through it then stay where they are written.
#[inline(always)]
#[allow(unused_mut, reason = "other targets have no inline assembly")]
pub(crate) fn afresh(mut address: *const u8) -> *const u8 {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the template is a comment, so the pointer stays as it is.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) address, options(readonly, nostack, preserves_flags));
    }
    address
}

/// Asks for the cache line at `address`, which need not be mapped.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no state.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Asks for `bytes` bytes from `start` on.
#[inline(always)]
pub(crate) fn prefetch_range(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(VECTOR_BYTES) {
        prefetch(start.wrapping_add(line * VECTOR_BYTES));
    }
}

/// Runs `body` with `index` from 0 to 7: as eight copies where the optimiser would keep a loop, unless the ISA is not
/// worth their compile time.
macro_rules! unroll_8 {
    ($simd:ty, $index:ident => $body:expr) => {
        if const { <$simd as $crate::simd::Simd>::IN_REGISTERS } {
            $crate::simd::unroll_8!(@each $index, $body, 0 1 2 3 4 5 6 7);
        } else {
            for $index in 0..8usize {
                $body;
            }
        }
    };
    (@each $index:ident, $body:expr, $($value:literal)*) => {
        $({
            let $index: usize = $value;
            $body;
        })*
    };
}
pub(crate) use unroll_8;

/// Defines methods of an ISA's token whose bodies only compute on registers.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! register_ops {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use register_ops;

/// Defines `enter` for a token that proves `features`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! enter_with {
    ($features:literal) => {
        #[inline(always)]
        fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            #[inline(never)]
            fn compiled<R>(kernel: impl FnOnce() -> R) -> R {
                kernel()
            }
            // SAFETY: `self` proves that the CPU has these features.
            unsafe { compiled(kernel) }
        }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use enter_with;

/// For a byte shuffle within 16 bytes: sends the bytes `low` and `high` of each lane to the tops of its two halves.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn pair_shuffle(low: usize, high: usize) -> [i32; 4] {
    let first = ((low << 8) | (high << 24)) as i32;
    [first, first + 0x0404_0404, first + 0x0808_0808, first + 0x0c0c_0c0c]
}

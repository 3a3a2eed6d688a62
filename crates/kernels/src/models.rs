//! Software models of the instructions that neither common hardware nor qemu has, from the operation given for each in
//! Intel's Software Developer's Manual. The real drivers and packing run over them, so tests cover all but the
//! instructions' encodings. They are slow, and never chosen unasked.

use std::array::from_fn;
use std::cell::RefCell;

use crate::simd::portable::Portable;
use crate::simd::vnni::VnniOps;
use crate::simd::{LANES, Simd};
use crate::units::amx::{TileConfig, TileOps};
use crate::units::avx512_bf16::Bf16Ops;

type I = [i32; LANES];

/// The vector instructions, for 32 registers of 512 bits if `WIDE`.
#[derive(Clone, Copy)]
pub(crate) struct Vectors<const WIDE: bool>;

fn dot_bytes(sum: i32, unsigned: i32, signed: i32) -> i32 {
    let products = unsigned.to_le_bytes().into_iter().zip(signed.to_le_bytes());
    products.fold(sum, |sum, (a, b)| sum.wrapping_add(i32::from(a) * i32::from(b as i8)))
}

/// The BF16 instructions take subnormal inputs as zero, and flush subnormal results.
fn flush(x: f32) -> f32 {
    if x.is_subnormal() { 0f32.copysign(x) } else { x }
}

/// `sum` plus the product of the BF16 number `half` of two pairs.
fn fma_bf16(sum: f32, a: i32, b: i32, half: u32) -> f32 {
    let widen = |pair: i32| flush(f32::from_bits((pair as u32 >> (16 * half)) << 16));
    flush(widen(a).mul_add(widen(b), flush(sum)))
}

impl<const WIDE: bool> VnniOps for Vectors<WIDE> {
    type Simd = Portable;

    const WIDE: bool = WIDE;

    fn simd(self) -> Portable {
        Portable
    }

    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        Portable.enter(kernel)
    }

    #[inline(never)]
    fn dpbusd(self, sums: I, unsigned: I, signed: I) -> I {
        from_fn(|i| dot_bytes(sums[i], unsigned[i], signed[i]))
    }

    #[inline(never)]
    fn mulld(self, a: I, b: I) -> I {
        from_fn(|i| a[i].wrapping_mul(b[i]))
    }
}

impl Bf16Ops for Vectors<true> {
    type Simd = Portable;

    fn simd(self) -> Portable {
        Portable
    }

    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        Portable.enter(kernel)
    }

    /// The upper pair is added first.
    #[inline(never)]
    fn dpbf16ps(self, sums: [f32; LANES], a: I, b: I) -> [f32; LANES] {
        from_fn(|i| fma_bf16(fma_bf16(sums[i], a[i], b[i], 1), a[i], b[i], 0))
    }
}

/// AMX. It panics where the hardware would raise an invalid-opcode or protection fault.
pub(crate) struct Tiles;

#[derive(Default)]
struct TileState {
    config: TileConfig,
    data: [[I; 16]; 8],
}

thread_local! {
    static TILES: RefCell<TileState> = RefCell::default();
}

impl TileState {
    /// A tile's rows, and words in each.
    fn shape(&self, tile: usize) -> (usize, usize) {
        let (rows, bytes) = (usize::from(self.config.rows[tile]), usize::from(self.config.row_bytes[tile]));
        assert!(self.config.palette == 1 && rows > 0 && bytes % 4 == 0, "tile {tile} is not configured");
        (rows, bytes / 4)
    }

    /// Replaces each of `sums` by `update(sum, a's row, b's column)`.
    fn multiply(&mut self, [sums, a, b]: [usize; 3], update: impl Fn(i32, &[i32], &[i32]) -> i32) {
        let ((rows, cols), (a_rows, depth)) = (self.shape(sums), self.shape(a));
        assert!(
            sums != a && a != b && b != sums && a_rows == rows && self.shape(b) == (depth, cols),
            "the tiles do not fit"
        );
        for col in 0..cols {
            let column: I = from_fn(|k| self.data[b][k][col]);
            for row in 0..rows {
                self.data[sums][row][col] = update(self.data[sums][row][col], &self.data[a][row][..depth], &column);
            }
        }
    }
}

impl TileOps for Tiles {
    fn ldtilecfg(&self, config: &TileConfig) {
        for (tile, (&rows, &bytes)) in config.rows.iter().zip(&config.row_bytes).enumerate() {
            assert!(
                rows <= 16 && bytes <= 64 && (rows == 0) == (bytes == 0) && (tile < 8 || rows == 0),
                "bad tile {tile}"
            );
        }
        TILES.set(TileState { config: *config, ..TileState::default() });
    }

    fn tilerelease(&self) {
        TILES.take();
    }

    unsafe fn tilezero<const T: usize>(&self) {
        TILES.with_borrow_mut(|tiles| {
            tiles.shape(T);
            tiles.data[T] = Default::default();
        });
    }

    unsafe fn tileloadd<const T: usize>(&self, start: *const u8, stride: usize) {
        TILES.with_borrow_mut(|tiles| {
            let (rows, words) = tiles.shape(T);
            for row in 0..rows {
                // SAFETY: the caller promises each configured row.
                unsafe { start.add(row * stride).copy_to(tiles.data[T][row].as_mut_ptr().cast(), 4 * words) };
            }
        });
    }

    unsafe fn tilestored<const T: usize>(&self, start: *mut u8, stride: usize) {
        TILES.with_borrow(|tiles| {
            let (rows, words) = tiles.shape(T);
            for row in 0..rows {
                // SAFETY: the caller promises each configured row.
                unsafe { start.add(row * stride).copy_from(tiles.data[T][row].as_ptr().cast(), 4 * words) };
            }
        });
    }

    unsafe fn tdpbsud<const SUMS: usize, const A: usize, const B: usize>(&self) {
        let update = |sum, a: &[i32], b: &[i32]| a.iter().zip(b).fold(sum, |sum, (&a, &b)| dot_bytes(sum, b, a));
        TILES.with_borrow_mut(|tiles| tiles.multiply([SUMS, A, B], update));
    }

    /// The lower and the upper halves are summed apart, then together, and then added.
    unsafe fn tdpbf16ps<const SUMS: usize, const A: usize, const B: usize>(&self) {
        let update = |sum: i32, a: &[i32], b: &[i32]| {
            let [even, odd] = [0, 1].map(|half| a.iter().zip(b).fold(0.0, |sum, (&a, &b)| fma_bf16(sum, a, b, half)));
            flush(flush(f32::from_bits(sum as u32)) + flush(even + odd)).to_bits() as i32
        };
        TILES.with_borrow_mut(|tiles| tiles.multiply([SUMS, A, B], update));
    }
}

//! Ops from outside the workspace.
//!
//! Invariant: an op sees memory only through bounds-checked views, which are cut from the same [`Footprint`] as its
//! edges, and that is read once, when the node is made. So a false footprint gives a panic, which fails the step, or
//! numbers that depend on the tiling. It cannot give a race or a stray access.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use corewise_kernels::{Isa, Packed, Rows, RowsMut};

use crate::Weight;

/// The simplest op from outside: it maps each whole row of one input. [`TileOp`] can do more.
///
/// Stored KV caches are keyed by its name and its `Debug` form, which should show every setting that affects the result.
pub trait CustomOp: fmt::Debug + Send + Sync {
    /// Its name in plans and errors.
    fn name(&self) -> &str;

    /// Fills one row of the result from the same row of the input.
    fn apply(&self, input: &[f32], output: &mut [f32]);
}

/// An op from outside that computes a tile of its result from any number of inputs and weights. The compiler tiles,
/// fuses and verifies it by its [`Footprint`], as it does its own.
///
/// For the same bits on any number of threads, an element must not depend on the tile that it falls in. The `Debug`
/// form should show every setting that affects the result, since stored KV caches are keyed by it and by the name.
///
/// ```
/// use corewise_graph::{DType, Footprint, GraphBuilder, Operands, Reads, RowsMut, TileOp};
///
/// /// `a + t * (b - a)`, with a learned `t` for each feature.
/// #[derive(Debug)]
/// struct Lerp;
///
/// impl TileOp for Lerp {
///     fn name(&self) -> &str {
///         "lerp"
///     }
///
///     fn footprint(&self) -> Footprint {
///         Footprint::new([Reads::Tile, Reads::Tile]).granule(1)
///     }
///
///     fn run(&self, tile: &dyn Operands, mut output: RowsMut<'_, f32>, _scratch: &mut [f32]) {
///         let (a, b, t) = (tile.input(0), tile.input(1), &tile.vector(0)[tile.columns()]);
///         for row in 0..output.rows() {
///             for (((out, a), b), t) in output.row(row).iter_mut().zip(a.row(row)).zip(b.row(row)).zip(t) {
///                 *out = a + t * (b - a);
///             }
///         }
///     }
/// }
///
/// let mut g = GraphBuilder::new();
/// let (a, b, t) = (g.input("a", 64)?, g.input("b", 64)?, g.vector("t", DType::F32, 64)?);
/// let mixed = g.tile_op(Lerp, &[a, b], &[t], 64)?;
/// # Ok::<(), corewise_graph::Error>(())
/// ```
pub trait TileOp: fmt::Debug + Send + Sync {
    /// Its name in plans and errors.
    fn name(&self) -> &str;

    /// What a tile reads, and where tiles may be cut. It is asked once.
    fn footprint(&self) -> Footprint;

    /// Computes one tile. `output` starts as zeros. `scratch` has the [declared](Footprint::scratch) length, and may hold
    /// anything. Workers call this at the same time, in every step, so it should neither allocate nor block.
    fn run(&self, tile: &dyn Operands, output: RowsMut<'_, f32>, scratch: &mut [f32]);
}

/// What a [`TileOp`] computes one tile from. A method panics if there is no such input, weight or row.
pub trait Operands {
    /// The part of an input that the footprint declares.
    fn input(&self, index: usize) -> Rows<'_, f32>;

    /// The whole of the op's weight number `index`, which is a vector.
    fn vector(&self, index: usize) -> &[f32];

    /// The whole of the op's weight number `index`, which is a matrix, packed for the kernels in its stored type.
    fn matrix(&self, index: usize) -> Packed<'_>;

    /// The columns of the result that the tile has.
    fn columns(&self) -> Range<usize>;

    /// The position in its sequence of one of the tile's rows; `None` if the rows are routed to experts.
    fn position(&self, row: usize) -> Option<usize>;

    /// The instruction set that the step runs on, for calling kernels.
    fn isa(&self) -> Isa;
}

/// The part of an input that one tile of a [`TileOp`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reads {
    /// The tile's own rows and columns, of an input as wide as the result. Only this lets the op fuse with what
    /// computes the input.
    Tile,
    /// The tile's own rows, and its own heads. A head of the result is a [granule](Footprint::granule), and the input
    /// has as many heads, of any size.
    Heads,
    /// The tile's own rows, whole.
    Rows,
    /// Every row of the tile's sequence, whole, as for pooling. Each call then has rows of one sequence, and each
    /// sequence must go through in one step.
    Sequence,
}

/// A [`TileOp`]'s declaration of what it touches.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Footprint {
    /// What a tile reads of each input.
    pub reads: Vec<Reads>,
    /// The columns on whose multiples a tile may end; `None` for whole rows.
    pub granule: Option<usize>,
    /// The time for an element of the result, in additions.
    pub cost: usize,
    /// The floats of scratch memory that a call needs.
    pub scratch: usize,
}

impl Footprint {
    /// An op that reads so much of each input, computes whole rows, costs as much as an addition, and needs no scratch.
    pub fn new(reads: impl Into<Vec<Reads>>) -> Self {
        Self { reads: reads.into(), granule: None, cost: 1, scratch: 0 }
    }

    /// Lets a tile end at any multiple of `columns`: 1 for an op on single elements, or the size of a head. Narrow tiles
    /// let the op fuse with a matmul, and let workers share one token.
    pub fn granule(self, columns: usize) -> Self {
        Self { granule: Some(columns), ..self }
    }

    /// About how many times as long an element of the result takes as one of an addition. It only sizes the tiles.
    pub fn cost(self, cost: usize) -> Self {
        Self { cost, ..self }
    }

    /// Asks for so many floats of the worker's own memory.
    pub fn scratch(self, floats: usize) -> Self {
        Self { scratch: floats, ..self }
    }
}

/// One use of a [`TileOp`] in a graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CustomNode {
    /// The op.
    pub op: Arc<dyn TileOp>,
    /// What it declared, which the builder has checked against the shapes.
    pub footprint: Footprint,
    /// Its vectors and matrices.
    pub weights: Vec<Weight>,
}

impl CustomNode {
    /// Whether a tile reads other rows of its sequence.
    pub fn reads_sequence(&self) -> bool {
        self.footprint.reads.contains(&Reads::Sequence)
    }
}

#[derive(Debug)]
pub(crate) struct RowByRow(pub(crate) Arc<dyn CustomOp>);

impl TileOp for RowByRow {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn footprint(&self) -> Footprint {
        Footprint::new([Reads::Rows])
    }

    fn run(&self, tile: &dyn Operands, mut output: RowsMut<'_, f32>, _: &mut [f32]) {
        let input = tile.input(0);
        (0..output.rows()).for_each(|row| self.0.apply(input.row(row), output.row(row)));
    }
}

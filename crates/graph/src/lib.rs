//! A dataflow IR for transformers, and its compiler to verified plans of tile tasks.
//!
//! Write a model's equations with a [`GraphBuilder`], then [`compile`] the [`Graph`] for a token capacity and a
//! [`Target`]. The [`Plan`] says which tiles to compute, where their data lies, and what each must wait for. It holds
//! no weights, and running it is another crate's job.
#![forbid(unsafe_code)]

mod approximate;
mod builder;
mod compile;
mod custom;
mod error;
mod ir;
mod op;
mod plan;
mod retention;

pub use approximate::Approximations;
pub use builder::{Attention, DeltaRule, GraphBuilder, Kv, MAX_ACTIVE_EXPERTS, MAX_INPUTS, MAX_TAPS, Routing};
pub use compile::{Options, Target, compile};
pub use corewise_kernels::{Activation, DType, Mask, RelativeBias, RopePairs, Rows, RowsMut};
pub use custom::{CustomNode, CustomOp, Footprint, Operands, Reads, TileOp};
pub use error::Error;
pub use ir::{Graph, Input, KvLayer, Layout, Node, Pairs, RecurrentLayer, RowSet, Value, Weight, WeightInfo};
pub use op::{AttentionOp, HeadOrder, KvSource, Lookahead, Lookup, Op, Scoring, SelectionOp, SparseMatmul, TallyOp};
pub use plan::{Access, Buffer, Instruction, Location, Operand, Pass, Plan, Stage, TaskNode, Tile, Work};
pub use retention::{KvLimit, KvRetention, PageBudget};

//! The state of sequences, in four groups by kind of layer.
//!
//! | group | a block of it holds | going back |
//! | --- | --- | --- |
//! | full attention | a page: those layers' keys and values for 64 positions | to any position |
//! | windowed attention | a page likewise, given back once outside the window | while the pages are held |
//! | limited attention | a page likewise, of the 64 positions that each head keeps there | not at all |
//! | recurrent | those layers' whole state, and a log of the last step's draft tokens | within the log |
//!
//! Blocks are reference-counted and go back to their pool when dropped, so none can leak. A block is written only while
//! one cache alone refers to it: a shared page is copied first, and a step writes recurrent state to a second block.

mod cache;
mod eviction;
mod layout;
mod page;
mod pool;
mod recurrent;
mod snapshot;

pub use cache::KvCache;
pub use page::KvPage;
pub use pool::KvPool;
pub(crate) use recurrent::{DeltaParts, Transition};
pub use snapshot::Snapshot;

/// The most [draft tokens](crate::Sequence::drafts) in one sequence's step that a windowed or recurrent layer can undo.
pub const MAX_DRAFTS: usize = 8;

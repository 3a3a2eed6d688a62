//! What the models that were loaded [beside](crate::ModelBuilder::beside) each other hold together.
//!
//! A model counts for as long as its weights live, so dropping it gives its part of the budget back.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use corewise_runtime::Weights;

/// Clones are the same set.
#[derive(Clone, Debug, Default)]
pub(crate) struct Neighbours(Arc<Mutex<Vec<Member>>>);

#[derive(Debug)]
struct Member {
    weights: Weak<Weights>,
    bytes: u64,
}

impl Neighbours {
    /// Counts in `weights`, which take `bytes` of the budget.
    pub(crate) fn add(&self, weights: &Arc<Weights>, bytes: u64) {
        self.members().push(Member { weights: Arc::downgrade(weights), bytes });
    }

    /// What they take of the budget for weights.
    pub(crate) fn bytes(&self) -> u64 {
        self.members().iter().map(|member| member.bytes).sum()
    }

    /// What their caches of streamed weights have yet to take of the memory that looks available.
    pub(crate) fn promised(&self) -> u64 {
        let unfilled = |member: &Member| Some(member.weights.upgrade()?.streaming()?.unfilled);
        self.members().iter().filter_map(unfilled).sum()
    }

    fn members(&self) -> MutexGuard<'_, Vec<Member>> {
        let mut members = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        members.retain(|member| member.weights.strong_count() > 0);
        members
    }
}

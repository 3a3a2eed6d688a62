//! How much memory the weights get. Those of a model that does not fit are streamed from its files.

use corewise_graph::{Graph, Options, Target, WeightInfo, compile};
use corewise_runtime::{KvPool, Residency, WeightSource, Weights};

use crate::memory::spare_bytes;
use crate::model::StepSettings;
use crate::{Bytes, Error, Memory, Result};

/// A model that streams leaves an eighth, up to this much, for the KV cache and for other programs.
const MOST_ROOM_BYTES: u64 = 4 << 30;

/// About what the program, its threads and its plans take.
const PROGRAM_BYTES: u64 = 24 << 20;

/// About what a tokenizer and a sampler take for each token of the vocabulary.
const TOKEN_BYTES: u64 = 256;

/// What bounds the weights.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// What the user allows.
    pub(crate) limit: Option<Bytes>,
    /// What other models have of that.
    pub(crate) taken: u64,
    /// What there is, unless that is unknown or to be ignored.
    pub(crate) available: Option<Memory>,
}

impl Budget {
    /// What can be streamed and the memory for the weights, or `None` if they are to be loaded whole.
    pub(crate) fn plan(
        self,
        weights: &[WeightInfo],
        graphs: &[&Graph],
        vocab_size: usize,
        source: &impl WeightSource,
        settings: StepSettings,
    ) -> Result<Option<(Residency, usize)>> {
        let total = Weights::size(weights) as u64;
        let room = self.available.map_or(total, |available| default_limit(total, available.bytes().0));
        let allowed = self.limit.map(|limit| Bytes(limit.0.saturating_sub(self.taken)));
        let limit = allowed.map_or(room, |limit| limit.0.min(room));
        if total <= limit {
            return Ok(None);
        }

        let residency = Residency::new(weights, graphs, source);
        let (needed, obstacle) = (Bytes(residency.minimum() as u64), residency.obstacle().map(ToString::to_string));
        match (allowed, self.available) {
            (Some(budget), _) if budget < needed => {
                return Err(Error::MemoryBudget { budget, taken: Bytes(self.taken), needed, obstacle });
            }
            (_, Some(available)) if available.bytes() < needed => {
                return Err(Error::OutOfMemory { needed, available, obstacle });
            }
            _ if needed.0 == total => return Ok(None),
            _ => {}
        }
        // The rest of the process comes out of the budget too, unless that would starve the cache.
        let spare = limit.saturating_sub(needed.0);
        let others = PROGRAM_BYTES + TOKEN_BYTES * vocab_size as u64 + full_step(graphs, settings);
        Ok(Some((residency, (needed.0 + spare - others.min(spare / 2)) as usize)))
    }
}

/// The memory for weights of this `total` size, when the user names none.
fn default_limit(total: u64, available: u64) -> u64 {
    let spare = spare_bytes(available);
    if total <= available - spare { total } else { available - (available / 8).clamp(spare, MOST_ROOM_BYTES) }
}

/// The activations of a full step, and the state that it leaves.
fn full_step(graphs: &[&Graph], StepSettings { step_tokens, kv_type, .. }: StepSettings) -> u64 {
    // Tiling hardly changes the arena, and would take long to compile.
    let (options, target) = (Options::new(step_tokens, 1).tiling(false), Target::new(1, 1 << 20));
    let plans = graphs.iter().filter_map(|graph| compile(graph, &options, &target).ok());
    let bytes = plans.map(|plan| {
        let pool = KvPool::for_graph(plan.graph(), kv_type);
        plan.arena_bytes() as u64 + pool.pages_for(step_tokens, step_tokens) as u64 * pool.unit_bytes() as u64
    });
    bytes.sum()
}

#[cfg(test)]
mod tests {
    use super::default_limit;

    #[test]
    fn by_default_a_model_that_fits_is_whole_and_a_larger_one_leaves_room() {
        const GIB: u64 = 1 << 30;
        assert_eq!(default_limit(15 * GIB, 16 * GIB), 15 * GIB);
        assert_eq!(default_limit(16 * GIB, 16 * GIB), 14 * GIB);
        assert_eq!(default_limit(900 * GIB, 500 * GIB), 496 * GIB);
        assert_eq!(default_limit(GIB, GIB / 2), 3 * GIB / 8);
        assert_eq!(default_limit(GIB, 0), 0);
    }
}

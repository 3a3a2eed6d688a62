//! Shares out the tokens of one step: first to answers that are streaming, then to prompts, then to draft tokens.

use super::{Completion, Goal};
use crate::Model;

/// Scoring takes a row of logits for every token, so its share of a step is kept within this size.
const SCORING_BYTES: usize = 128 << 20;

/// How large a step may be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepLimits {
    /// The most sequences. It is no more than `tokens`.
    pub(crate) sequences: usize,
    pub(crate) tokens: usize,
    /// The most prompt tokens while an answer is streaming.
    pub(crate) chunk: usize,
    /// The most tokens that are scored.
    scored: usize,
}

impl StepLimits {
    pub(crate) fn new(model: &Model, tokens: usize) -> Self {
        let scored = (SCORING_BYTES / (model.vocab_size() * size_of::<f32>())).max(1);
        Self { sequences: tokens, tokens, chunk: tokens, scored }
    }
}

/// Sets the feed of each of `running`, which come oldest first. If the step only continues answers, returns the room that
/// it has for draft tokens.
pub(super) fn allot(running: &mut [Completion], limits: StepLimits) -> Option<usize> {
    for completion in running.iter_mut() {
        completion.feed.clear();
        completion.drafted = 0;
    }
    let (mut decoding, mut prefilling): (Vec<_>, Vec<_>) = running
        .iter_mut()
        .filter(|completion| completion.active && !matches!(completion.goal, Goal::Search(..)))
        .partition(|completion| completion.history.pending().len() == 1);
    let mut room = limits.tokens.saturating_sub(decoding.iter_mut().map(|completion| completion.take(1)).sum());
    if prefilling.is_empty() {
        return Some(room);
    }

    if !decoding.is_empty() {
        room = room.min(limits.chunk);
    }
    let mut scoring_room = limits.scored;
    let mut give = |completion: &mut Completion, most: usize| {
        if completion.scoring.is_none() {
            return completion.take(most);
        }
        let taken = completion.take(most.min(scoring_room));
        scoring_room -= taken;
        taken
    };
    // A much shorter prompt gets half of the step, so as not to wait for a long one. Prompts of like length go one
    // after another: on average they end sooner, and the later ones find what they share in the cache.
    let oldest = prefilling[0].history.pending().len();
    if let Some(shortest) = prefilling.iter_mut().min_by_key(|completion| completion.history.pending().len())
        && 2 * shortest.history.pending().len() < oldest
    {
        room -= give(shortest, room / 2);
    }
    for completion in prefilling {
        room -= give(completion, room);
    }
    None
}

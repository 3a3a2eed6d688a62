//! Compiles the plans that a scheduler is likely to need, on a thread of its own, so that no live step waits for one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::driver::StepLimits;
use crate::{Kind, Model, Outputs, Task};

/// Dropping it stops the thread, after the plan in hand.
pub(super) struct Precompiler {
    stop: Arc<AtomicBool>,
    handle: Option<JoinHandle<()>>,
}

impl Precompiler {
    /// If there is no thread to be had, or a plan fails, the step that needs it compiles it and has the error.
    pub(super) fn start(model: &Model, limits: StepLimits) -> Self {
        let (stop, sizes) = (Arc::<AtomicBool>::default(), common_sizes(model, limits));
        let (builder, stopped) = (model.runtime_builder(&model.graph), stop.clone());
        let compile = move || {
            let wanted = sizes.into_iter().take_while(|_| !stopped.load(Ordering::Relaxed));
            wanted.for_each(|(tokens, outputs)| _ = builder.compile(tokens, outputs));
        };
        Self { stop, handle: thread::Builder::new().name("corewise-plans".into()).spawn(compile).ok() }
    }
}

impl Drop for Precompiler {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.handle.take().map(JoinHandle::join);
    }
}

/// Tokens and outputs, the likeliest first. Sizes that share a plan cost nothing the second time.
fn common_sizes(model: &Model, limits: StepLimits) -> Vec<(usize, usize)> {
    let doubling = |most: usize| (0..usize::BITS).map(|power| 1usize << power).take_while(move |size| size / 2 < most);
    let longest = limits.tokens.min(model.context_length()).min(crate::ModelBuilder::STEP_TOKENS);
    let prompts = doubling(longest).flat_map(|size| [size, size + size / 2]).map(|size| size.min(longest));
    let streams = doubling(limits.sequences.min(longest)).map(|users| (users, users));
    match model.kind() {
        Kind::Decoder => {
            let beside_a_prompt =
                streams.clone().map(|(users, _)| (longest.min(limits.chunk.saturating_add(users)), users));
            streams.chain(prompts.map(|tokens| (tokens, 1))).chain(beside_a_prompt).collect()
        }
        kind if Task::of(kind) == Task::Generate => streams.collect(),
        _ => prompts.map(|tokens| (tokens, if model.outputs() == Outputs::All { tokens } else { 1 })).collect(),
    }
}

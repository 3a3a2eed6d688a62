//! A hash of all that decides the bytes of a sequence's state, its tokens aside. It is the root of the disk cache.

use corewise_kernels::PAGE_POSITIONS;
use corewise_runtime::Sequence;
use xxhash_rust::xxh3::Xxh3;

use super::tree::Id;
use crate::{Model, Result};

/// The weights are hashed as they are held, which covers quantising on load, and the graph covers settings such as the
/// RoPE frequencies.
pub(super) fn fingerprint(model: &Model) -> Result<Id> {
    let (isa, kv_type, graph) = (model.isa(), model.settings.kv_type, &model.graph);
    let (version, approximations) = (corewise_kernels::VERSION, model.approximations());
    let mut hash = Xxh3::new();
    hash.update(format!("{version} {isa} {kv_type} {approximations:?} {graph:?}").as_bytes());
    // Two ops from outside may look alike in their `Debug` form.
    let names: Vec<_> = graph.nodes().iter().map(|node| node.op.name()).collect();
    hash.update(format!("{} {names:?}", model.description.architecture()).as_bytes());
    model.weights.read_contents(&mut |piece| hash.update(piece))?;
    model.weights.read_tables(&mut |piece| hash.update(piece))?;
    hash.update(&probe(model)?);
    Ok(hash.digest128())
}

/// The state after a page of fixed tokens. It changes with any kernel's bits or any layout, whether or not a version
/// says so.
fn probe(model: &Model) -> Result<Vec<u8>> {
    let len = PAGE_POSITIONS.min(model.declared_context_length());
    let tokens: Vec<u32> = (1..=len).map(|position| (position * 7919 % model.vocab_size()) as u32).collect();
    let (mut runtime, pool) = (model.runtime()?, model.kv_pool());
    let mut cache = pool.cache();
    for tokens in tokens.chunks(model.settings.step_tokens) {
        cache.reserve(tokens.len())?;
        runtime.step(&mut [Sequence::new(&mut cache, tokens).outputs(0)])?;
    }
    let mut state = vec![0; pool.page_bytes()];
    cache.pages()[0].copy_filled(len, &mut state);
    state.extend(cache.snapshot().to_bytes());
    Ok(state)
}

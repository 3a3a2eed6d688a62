//! The compiler and the runtime against the naive interpreter, on the graphs and checks of the runtime's own tests.

#[path = "../../crates/runtime/src/tests/checks.rs"]
mod checks;
#[path = "../../crates/runtime/src/tests/custom_ops.rs"]
mod custom_ops;
#[path = "../../crates/runtime/src/tests/interpreter.rs"]
mod interpreter;
#[path = "../../crates/runtime/src/tests/random_graph.rs"]
#[expect(dead_code, reason = "only the tests start from a seed alone")]
mod random_graph;

use corewise_runtime::{Error, KvCache, KvPage, KvPool, MAX_DRAFTS, Runtime, RuntimeBuilder, Sequence, Weights};

/// The input dictates the graph, the sequences, the steps and the settings.
pub fn compiler(bytes: &[u8]) -> bool {
    let mut random = random_graph::Random::scripted(0, bytes);
    let check = random.pick(&[checks::matches_the_interpreter, checks::no_setting_changes_a_bit]);
    check(&mut random, checks::ON_THE_EXECUTOR);
    true
}

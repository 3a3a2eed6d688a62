//! The compiler and the runtime together, against a naive interpreter. They are unit tests because some run a plan's
//! tasks by hand, which the public API does not allow.

mod approximations;
mod checks;
mod custom_ops;
mod experts;
mod footprints;
mod interpreter;
mod outside;
mod pages;
mod pruning;
mod random_graph;
mod sharing;
mod shuffle;
mod state;
mod streaming;

use proptest::prelude::*;

use self::random_graph::Random;
use crate::{Error, KvCache, KvPage, KvPool, MAX_DRAFTS, Runtime, RuntimeBuilder, Sequence, Weights};

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, failure_persistence: None, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn any_legal_order_matches_the_interpreter(seed: u64) {
        checks::matches_the_interpreter(&mut Random::new(seed), shuffle::step);
    }

    #[test]
    fn no_setting_changes_a_bit(seed: u64) {
        checks::no_setting_changes_a_bit(&mut Random::new(seed), shuffle::step);
    }
}

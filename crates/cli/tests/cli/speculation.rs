//! Speculation is on by default, and no choice of it changes an answer.

use corewise_weights::DType;

use crate::harness::corewise;
use crate::tiny::{SMALL, Tiny};

#[test]
fn lookup_is_on_unless_it_is_turned_off() {
    let tiny = Tiny::scripted(&SMALL);
    for (flags, is_on) in [("", true), ("--no-speculate", false), ("--no-speculate --speculate", true)] {
        let (out, err) = corewise(&format!("run -v --raw --temp 0 -n 30 {flags} xyzxyzx")).model(&tiny.path).exits(0);
        assert_eq!(out, "yzx".repeat(10) + "\n");
        assert_eq!(err.contains("draft tokens were right"), is_on, "{flags}: {err}");
    }
}

#[test]
fn a_draft_model_leaves_a_sampled_answer_as_it_is() {
    let (target, draft) = (Tiny::random(&SMALL, DType::F16), Tiny::random(&SMALL, DType::Q4_0));
    let run = || corewise("run -n 60 --ignore-eos --seed 3 Hello").model(&target.path);
    assert_eq!(run().arg("--draft").arg(&draft.path).text(), run().arg("--no-speculate").text());
    run().arg("--draft").arg("./no-such.gguf").fails(1, &["the draft model", "no-such.gguf"]);
    run().arg("--no-speculate").arg("--draft").arg(&draft.path).fails(2, &["--draft", "--no-speculate"]);
}

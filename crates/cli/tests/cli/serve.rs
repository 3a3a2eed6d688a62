//! `corewise serve`, over real sockets on the loopback address.

mod access;
mod answers;
pub(crate) mod client;
mod fields;
#[cfg(unix)]
mod lifecycle;
mod limits;
mod models;
mod peers;
mod protocols;
mod refusals;
mod styles;
mod thoughts;
mod tools;
pub(crate) mod toy;
mod turns;

use client::Served;

use crate::harness::corewise;
use crate::tiny::{SMALL, Tiny};

/// The model whose answers are known: `ANSWER` in a chat, and `xyz` for ever after `x`.
fn scripted(flags: &str) -> Served {
    Served::start(corewise(&format!("serve -t 1 --alias tiny {flags}")).model(&Tiny::scripted(&SMALL).path))
}

#[test]
fn run_and_chat_give_the_same_answer_with_speculation() {
    let tiny = Tiny::scripted(&SMALL);
    let run = |words: &str| corewise(words).model(&tiny.path).input("Hi\nHi\nHi\n").text();
    assert_eq!(corewise("run --raw --temp 0 -n 60 --speculate x").model(&tiny.path).text(), "yzx".repeat(20) + "\n");
    assert_eq!(run("chat --temp 0 --speculate"), run("chat --temp 0"));
}

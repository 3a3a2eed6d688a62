//! What the scheduler's tests share. Their oracle is a session, which has no batching, tree, disk or speculation.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use corewise_engine::{Bytes, Event, Model, Options, Prompt, Reply, Request, Scheduler, Stats, Token, Usage};
use corewise_weights::DType;

use crate::builder;
use crate::tiny::{SMALL, Tiny};

pub(crate) const STEP_TOKENS: usize = 48;

/// One thread, since the tests run side by side.
pub(crate) static MODEL: LazyLock<Model> = LazyLock::new(|| {
    builder(&Tiny::random(&SMALL, DType::Q8_0)).threads(1).step_tokens(STEP_TOKENS).time_drafts(false).load().unwrap()
});

pub(crate) fn pages(count: usize) -> Bytes {
    Bytes((count * MODEL.kv_pool().page_bytes()) as u64)
}

/// The first `len` tokens of a text. Texts differ from their first token on.
pub(crate) fn text(which: u32, len: usize) -> Vec<u32> {
    (0..len as u32).map(|at| 5 + (which + at * at / 3 + at) % 251).collect()
}

pub(crate) fn sampled(seed: u64, tokens: usize) -> Options {
    Options::new().temperature(1.0).seed(seed).max_tokens(tokens).ignore_eos(true).logprobs(2).speculate(0)
}

/// Has only two tokens to choose from, so that it repeats itself and guesses both hit and miss.
pub(crate) fn repetitive(seed: u64, tokens: usize) -> Options {
    sampled(seed, tokens).temperature(50.0).logit_bias(100, 1e4).logit_bias(101, 1e4 - 130.0)
}

pub(crate) fn request(tokens: &[u32], options: &Options) -> Request {
    Request::new(Prompt::from_tokens(tokens.to_vec()), options.clone())
}

pub(crate) fn alone(model: &Model, tokens: &[u32], options: &Options) -> Vec<Token> {
    let mut session = model.session().unwrap();
    session.generate(&Prompt::from_tokens(tokens.to_vec()), options).unwrap().map(Result::unwrap).collect()
}

/// Each choice's tokens and usage.
pub(crate) fn answers(events: impl IntoIterator<Item = Event>, choices: usize) -> Vec<(Vec<Token>, Option<Usage>)> {
    let mut answers = vec![(Vec::new(), None); choices];
    for event in events {
        match event {
            Event::Token { choice, token, .. } => answers[choice].0.push(token),
            Event::Finished { choice, usage, .. } => assert_eq!(answers[choice].1.replace(usage), None),
            other => panic!("{other:?}"),
        }
    }
    answers
}

pub(crate) fn answer(reply: Reply) -> Vec<Token> {
    answers(reply, 1).remove(0).0
}

/// Checks that the scheduler gives the oracle's tokens and log-probabilities, and returns how many tokens it reused.
#[track_caller]
pub(crate) fn reused(scheduler: &Scheduler, tokens: &[u32]) -> usize {
    reused_by(scheduler, &Prompt::from_tokens(tokens.to_vec()), |request| request)
}

/// The same within a salt, where reuse is to the token.
#[track_caller]
pub(crate) fn reused_in_salt(scheduler: &Scheduler, tokens: &[u32]) -> usize {
    reused_by(scheduler, &Prompt::from_tokens(tokens.to_vec()), |request| request.cache_salt("pepper"))
}

#[track_caller]
pub(crate) fn reused_by(scheduler: &Scheduler, prompt: &Prompt, edit: impl FnOnce(Request) -> Request) -> usize {
    let options = sampled(1, 4);
    let request = edit(Request::new(prompt.clone(), options.clone()));
    let (answer, usage) = answers(scheduler.submit(request).unwrap(), 1).remove(0);
    assert_eq!(answer, alone(scheduler.model(), prompt.tokens(), &options));
    usage.unwrap().cached_tokens
}

/// Waits until nothing runs, and only the prefix cache holds pages.
#[track_caller]
pub(crate) fn settled(scheduler: &Scheduler) -> Stats {
    // The queue is taken in order, so this is answered after all earlier requests have been seen.
    answer(scheduler.submit(request(&[5], &sampled(0, 0))).unwrap());
    let start = Instant::now();
    loop {
        let stats = scheduler.stats();
        if (stats.running, stats.waiting, stats.pages_in_use) == (0, 0, stats.cached_pages) {
            return stats;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "{stats:?}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

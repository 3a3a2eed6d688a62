//! A draft model changes the number of steps, and nothing else.

use std::fs;
use std::sync::LazyLock;

use corewise_engine::{Approximations, Bytes, Constraint, Error, Model, ModelBuilder, Options, Prompt, Token};
use corewise_weights::DType;
use proptest::prelude::*;

use crate::builder;
use crate::families::Family;
use crate::requests::{MODEL, STEP_TOKENS, alone, answer, repetitive, request, sampled, settled, text};
use crate::tiny::{SMALL, Shape, Tiny};

/// The weights of [`MODEL`], with fixed costs.
fn target(draft: &Tiny) -> ModelBuilder {
    static FILE: LazyLock<Tiny> = LazyLock::new(|| Tiny::random(&SMALL, DType::Q8_0));
    builder(&FILE).threads(1).step_tokens(STEP_TOKENS).time_drafts(false).draft(&draft.path)
}

/// Drafted for by its twin, and by a model that has nothing in common with it.
static PERFECT: LazyLock<Model> = LazyLock::new(|| target(&Tiny::random(&SMALL, DType::Q8_0)).load().unwrap());
static USELESS: LazyLock<Model> = LazyLock::new(|| target(&Tiny::scripted(&SMALL)).load().unwrap());

/// The answer, with the draft tokens that were checked and those that were right.
fn guessed(model: &Model, tokens: &[u32], options: &Options) -> (Vec<Token>, usize, usize) {
    let mut session = model.session().unwrap();
    let mut stream = session.generate(&Prompt::from_tokens(tokens.to_vec()), &options.clone().speculate(7)).unwrap();
    let answer = stream.by_ref().map(Result::unwrap).collect();
    (answer, stream.generation().drafted_tokens(), stream.generation().accepted_tokens())
}

#[test]
fn a_twin_is_right_whatever_the_sampling() {
    let options = sampled(5, 150);
    let filtered = options.clone().temperature(0.7).top_k(40).top_p(0.95).min_p(0.05);
    let penalised = options.clone().temperature(0.0).repetition_penalty(1.5).frequency_penalty(1.0);
    for options in [options, filtered, penalised] {
        let (answer, drafted, accepted) = guessed(&PERFECT, &text(1, 120), &options);
        assert_eq!(answer, alone(&MODEL, &text(1, 120), &options));
        assert!(accepted > 100 && accepted + 4 > drafted, "{accepted} of {drafted} with {options:?}");
    }
}

#[test]
fn guesses_keep_to_a_schema() {
    let schema = serde_json::json!({"type": "array", "items": {"type": "integer"}, "minItems": 40});
    let options =
        |model| sampled(2, 120).ignore_eos(false).constraint(Constraint::json_schema(model, &schema).unwrap());
    let (answer, drafted, accepted) = guessed(&PERFECT, &text(1, 20), &options(&PERFECT));
    assert_eq!(answer, alone(&MODEL, &text(1, 20), &options(&MODEL)));
    assert!(accepted > 70 && 10 * accepted > 9 * drafted, "{accepted} of {drafted}");
}

#[test]
fn a_useless_draft_is_soon_left_out() {
    let options = sampled(1, 400);
    let (answer, drafted, _) = guessed(&USELESS, &text(1, 20), &options);
    assert_eq!(answer, alone(&MODEL, &text(1, 20), &options));
    assert!((1..15).contains(&drafted), "{drafted}");
}

#[test]
fn lookup_goes_on_beside_a_useless_draft() {
    let (answer, _, accepted) = guessed(&USELESS, &text(1, 20), &repetitive(3, 200));
    assert_eq!(answer, alone(&MODEL, &text(1, 20), &repetitive(3, 200)));
    assert!(accepted > 60, "{accepted}");
}

#[test]
fn a_long_prompt_is_not_read_again_for_a_short_answer() {
    assert_eq!(guessed(&PERFECT, &text(1, 900), &sampled(1, 8)).1, 0);
    assert!(guessed(&PERFECT, &text(1, 900), &sampled(1, 200)).2 > 100);
}

#[test]
fn a_session_drafts_in_later_turns_and_after_going_back() {
    let (mut session, mut tokens) = (PERFECT.session().unwrap(), text(1, 30));
    for turn in 0..4 {
        let options = sampled(turn.into(), 60);
        let mut stream = session.generate(&Prompt::from_tokens(tokens.clone()), &options.clone().speculate(7)).unwrap();
        let answer: Vec<_> = stream.by_ref().map(Result::unwrap).collect();
        assert_eq!(answer, alone(&MODEL, &tokens, &options));
        assert!(stream.generation().accepted_tokens() > 35, "turn {turn}: {}", stream.generation().accepted_tokens());
        tokens.extend(answer.iter().take(20 * turn as usize).map(|token| token.id).chain(text(turn, 9)));
    }
}

#[test]
fn a_crowd_gets_no_drafts() {
    let mut batch = PERFECT.batch(32).unwrap();
    for user in 0..32 {
        batch.generate(user, &Prompt::from_tokens(text(user as u32, 1)), &sampled(1, 20).speculate(7)).unwrap();
    }
    while !batch.is_idle() {
        batch.step(|_, _| ()).unwrap();
    }
    assert!((0..32).all(|user| batch.generation(user).unwrap().drafted_tokens() == 0));
}

/// Its wrong guesses have to be undone in state that has no pages.
#[test]
fn a_recurrent_draft_recovers_from_its_misses() {
    let file = Family::Qwen35.write(DType::F16);
    let model = Model::builder(&file.path).threads(1).time_drafts(false).draft(&file.path).load().unwrap();
    // The draft is in Q8_0, so it loses some close races.
    let options = sampled(1, 600).temperature(0.05).frequency_penalty(0.05);
    let (answer, drafted, accepted) = guessed(&model, &text(1, 20), &options);
    assert_eq!(answer, alone(&model, &text(1, 20), &options));
    assert!(accepted > 350 && accepted < drafted, "{accepted} of {drafted}");
}

#[test]
fn a_recurrent_draft_that_finds_no_memory_is_left_out() {
    let file = Family::Qwen35.write(DType::Q8_0);
    let model = Model::builder(&file.path).threads(1).time_drafts(false).draft(&file.path).load().unwrap();
    let (pool, options) = (model.kv_pool(), sampled(1, 100));
    let memory = 2 * pool.pages_for(128, ModelBuilder::STEP_TOKENS) * pool.unit_bytes();
    let scheduler = model.scheduler().kv_memory(Bytes(memory as u64)).start().unwrap();
    let guessed = answer(scheduler.submit(request(&text(1, 20), &options.clone().speculate(7))).unwrap());
    assert_eq!(guessed, alone(&model, &text(1, 20), &options));
    assert!((1..60).contains(&settled(&scheduler).drafted_tokens), "{scheduler:?}");
}

#[test]
fn a_draft_that_was_switched_off_comes_back_when_it_is_of_use() {
    let mut session = USELESS.session().unwrap();
    let mut accepted = |options: Options| {
        let mut stream = session.generate(&Prompt::from_tokens(text(1, 20)), &options.speculate(7)).unwrap();
        stream.text().unwrap();
        stream.generation().accepted_tokens()
    };
    assert!(accepted(sampled(1, 100)) < 10);
    // At this temperature the random numbers alone decide, and both models have the same ones.
    assert!(accepted(sampled(1, 500).temperature(1e4)) > 200);
}

#[test]
fn a_dropped_stream_leaves_what_plain_steps_would() {
    let file = Family::Qwen35.write(DType::Q8_0);
    let recurrent = Model::builder(&file.path).threads(1).time_drafts(false).draft(&file.path).load().unwrap();
    for (model, taken) in [&*PERFECT, &recurrent].into_iter().flat_map(|model| (1..12).map(move |taken| (model, taken)))
    {
        let [plain, guessed] = [0, 7].map(|drafts| {
            let (mut session, options) = (model.session().unwrap(), sampled(1, 100).speculate(drafts));
            let stream = session.generate(&Prompt::from_tokens(text(1, 9)), &options).unwrap();
            assert_eq!(stream.take(taken).count(), taken);
            (session.tokens().to_vec(), session.feed(&[9]).unwrap().to_vec())
        });
        assert_eq!(guessed, plain, "after {taken}");
    }
}

#[test]
fn a_draft_that_computes_nans_changes_no_answer() {
    let broken = Tiny::write(&SMALL, DType::Q8_0, |_, len| vec![0xff; DType::Q8_0.row_bytes(len).unwrap()]);
    let (answer, ..) = guessed(&target(&broken).load().unwrap(), &text(1, 20), &sampled(1, 30));
    assert_eq!(answer, alone(&MODEL, &text(1, 20), &sampled(1, 30)));
}

#[test]
fn another_vocabulary_is_refused_by_its_first_token() {
    let draft = Tiny::random(&Shape { layers: 1, ..SMALL }, DType::Q8_0);
    let mut bytes = fs::read(&draft.path).unwrap();
    for (from, to) in [(b"<0x41>", b"<0x5A>"), (b"<0x63>", b"<0x7A>")] {
        let at = bytes.windows(6).position(|window| window == from).unwrap();
        bytes[at..at + 6].copy_from_slice(to);
    }
    fs::write(&draft.path, bytes).unwrap();
    let error = target(&draft).load().unwrap_err();
    assert!(matches!(error, Error::DraftVocabulary { token: 70, .. }), "{error}");
    assert!(error.to_string().contains(r#"token 70 is "Z" there, and "A" in the model"#), "{error}");

    fs::write(&draft.path, "GGUF").unwrap();
    let message = target(&draft).load().unwrap_err().to_string();
    assert!(message.starts_with("the draft model: ") && message.contains("tiny modèle.gguf"), "{message}");
}

#[test]
fn a_draft_that_could_never_guess_is_refused() {
    let limited = target(&Tiny::scripted(&SMALL)).approximations(Approximations::new().kv_limit(256));
    assert!(limited.load().unwrap_err().to_string().contains("under a KV limit"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: proptest::test_runner::RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::default() })]

    /// Memory is short for both models, so sequences are preempted and the draft model is refused pages.
    #[test]
    fn any_crowd_gets_the_answers_of_plain_steps(
        is_perfect: bool,
        pages in 8..24u64,
        users in prop::collection::vec((0..3u32, 1..100usize, 1..90usize, any::<bool>()), 1..7),
    ) {
        let model = if is_perfect { &*PERFECT } else { &*USELESS };
        let memory = Bytes(pages * model.kv_pool().page_bytes() as u64);
        let scheduler = model.scheduler().kv_memory(memory).prefill_chunk(16).start().unwrap();
        let case = |&(which, prompt, tokens, repeats): &(u32, usize, usize, bool)| {
            (text(which, prompt), if repeats { repetitive(1, tokens) } else { sampled(2, tokens) })
        };
        let cases: Vec<_> = users.iter().map(case).collect();
        let submit = |(tokens, options): &(Vec<u32>, Options)| scheduler.submit(request(tokens, &options.clone().speculate(9)));
        let replies: Vec<_> = cases.iter().map(submit).collect();
        for (reply, (tokens, options)) in replies.into_iter().zip(&cases) {
            prop_assert_eq!(answer(reply.unwrap()), alone(&MODEL, tokens, options));
        }
        settled(&scheduler);
    }
}

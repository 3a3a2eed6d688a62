//! Each family gives the bits of a lone session on one thread, however its steps are run, shared, cached or undone.

use std::fs;

use corewise_engine::{Bytes, Model, ModelBuilder, Options, Prompt, Scheduler};
use corewise_exec::policy;
use corewise_weights::{Checkpoint, DType};

use crate::families::Family;
use crate::requests::{STEP_TOKENS, alone, answer, repetitive, request, reused, sampled, settled, text};

fn check(family: Family, dtype: DType) {
    let file = family.write(dtype);
    let builder = || Model::builder(&file.path).threads(1);
    settings_keep_the_bits(builder);
    let model = builder().step_tokens(STEP_TOKENS).time_drafts(false).load().unwrap();
    neighbours_and_preemption_keep_the_bits(&model);
    speculation_keeps_the_bits(&model);
    caches_keep_the_bits(&model);
    let drafted = builder().step_tokens(STEP_TOKENS).time_drafts(false).draft(&file.path).load().unwrap();
    a_draft_model_keeps_the_bits(&drafted);
}

fn settings_keep_the_bits(builder: impl Fn() -> ModelBuilder) {
    let bits = |builder: ModelBuilder| -> Vec<u32> {
        let mut session = builder.load().unwrap().session().unwrap();
        session.feed(&text(1, 150)).unwrap().iter().map(|logit| logit.to_bits()).collect()
    };
    let expected = bits(builder());
    assert!(expected.windows(2).all(|pair| pair[0] != pair[1]));
    for (name, (step, threads)) in policy::NAMES.iter().zip([(7, 5), (1, 2), (64, 3), (149, 5)].into_iter().cycle()) {
        let varied = builder().threads(threads).policy(policy::by_name(name).unwrap()).step_tokens(step);
        assert_eq!(bits(varied.fusion(step != 64)), expected, "{name}, {threads} threads, steps of {step}");
    }
}

/// Submits them all at once.
fn assert_as_alone(scheduler: &Scheduler, cases: &[(Vec<u32>, Options)]) {
    let replies: Vec<_> = cases.iter().map(|case| scheduler.submit(request(&case.0, &case.1)).unwrap()).collect();
    for (reply, (tokens, options)) in replies.into_iter().zip(cases) {
        assert_eq!(answer(reply), alone(scheduler.model(), tokens, options));
    }
}

fn neighbours_and_preemption_keep_the_bits(model: &Model) {
    let cases: Vec<_> = (0..5).map(|user| (text(user, 3 + 9 * user as usize), sampled(user.into(), 200))).collect();
    // Enough for two of them at their start, but not at their end.
    let pool = model.kv_pool();
    let memory = (2 * pool.pages_for(256, STEP_TOKENS) - 3) * pool.page_bytes();
    let scheduler = model.scheduler().kv_memory(Bytes(memory as u64)).start().unwrap();
    assert_as_alone(&scheduler, &cases);
    let stats = settled(&scheduler);
    assert!(stats.preemptions > 0 && stats.steps < 5 * 200, "{stats:?}");
}

fn speculation_keeps_the_bits(model: &Model) {
    let scheduler = model.scheduler().start().unwrap();
    let (prompt, options) = (text(1, 40), repetitive(3, 120));
    let guessed = answer(scheduler.submit(request(&prompt, &options.clone().speculate(5))).unwrap());
    assert_eq!(guessed, alone(model, &prompt, &options));
    let stats = settled(&scheduler);
    assert!(0 < stats.accepted_tokens && stats.accepted_tokens < stats.drafted_tokens, "{stats:?}");
}

/// The model drafts for itself. With the same random numbers it is nearly always right, unless its state has gone astray.
fn a_draft_model_keeps_the_bits(model: &Model) {
    let scheduler = model.scheduler().start().unwrap();
    let cases: Vec<_> = (0..3).map(|user| (text(user, 30 + 40 * user as usize), sampled(user.into(), 90))).collect();
    let guessing = cases.iter().map(|(tokens, options)| request(tokens, &options.clone().speculate(7)));
    let replies: Vec<_> = guessing.map(|request| scheduler.submit(request).unwrap()).collect();
    for (reply, (tokens, options)) in replies.into_iter().zip(&cases) {
        assert_eq!(answer(reply), alone(model, tokens, options));
    }
    let stats = settled(&scheduler);
    assert!(stats.accepted_tokens > 90 && 10 * stats.accepted_tokens > 7 * stats.drafted_tokens, "{stats:?}");
}

fn caches_keep_the_bits(model: &Model) {
    let folder = tempfile::tempdir().unwrap();
    let start = || model.scheduler().disk_cache(folder.path(), Bytes(1 << 26)).start().unwrap();
    let scheduler = start();
    assert_eq!(reused(&scheduler, &text(1, 150)), 0);
    assert!(reused(&scheduler, &text(1, 170)) >= 128);
    drop(scheduler);
    assert!(reused(&start(), &text(1, 190)) >= 128);
}

#[test]
fn qwen35() {
    check(Family::Qwen35, DType::Q8_0);
}

#[test]
fn lfm2() {
    check(Family::Lfm2, DType::Q4_0);
}

#[test]
fn gemma4() {
    check(Family::Gemma4, DType::F16);
}

#[test]
fn mixtral() {
    check(Family::Mixtral, DType::F16);
}

#[test]
fn qwen35_moe() {
    check(Family::Qwen35Moe, DType::Q8_0);
}

#[test]
fn gpt_oss() {
    check(Family::GptOss, DType::Q4_0);
}

#[test]
fn a_nan_in_a_router_is_named() {
    let file = Family::Mixtral.write(DType::Q4_0);
    let router = Checkpoint::open(&file.path).unwrap().tensor("blk.2.ffn_gate_inp.weight").unwrap().bytes().to_vec();
    let mut bytes = fs::read(&file.path).unwrap();
    let start = bytes.windows(router.len()).position(|window| window == router).unwrap();
    bytes[start + router.len() / 2..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
    fs::write(&file.path, bytes).unwrap();

    let mut session = Model::builder(&file.path).threads(2).load().unwrap().session().unwrap();
    let answer =
        session.generate(&Prompt::from_tokens(text(1, 20)), &sampled(1, 4)).and_then(|mut stream| stream.text());
    let message = answer.unwrap_err().to_string();
    assert!(message.contains("blk.2.ffn_gate_inp.weight in model.layers.2.router gave a NaN"), "{message}");
}

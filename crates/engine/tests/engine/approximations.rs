//! Rotated, budgeted and limited attention: their answers are as repeatable as exact ones, and stay apart from them.

use std::path::Path;

use corewise_engine::{Approximations, Bytes, KvType, Model, ModelBuilder, Prompt};
use corewise_exec::policy;
use corewise_weights::DType;

use crate::families::Family;
use crate::requests::{STEP_TOKENS, alone, answer, repetitive, request, reused, sampled, settled, text};
use crate::tiny::{SMALL, Shape, Tiny};

fn budget() -> Approximations {
    Approximations::new().attention_budget(256).reselect_below(0.0)
}

fn limit() -> Approximations {
    Approximations::new().kv_limit(256)
}

fn builder(path: &Path, approximations: Approximations) -> ModelBuilder {
    Model::builder(path).threads(1).step_tokens(STEP_TOKENS).approximations(approximations)
}

fn scores(builder: ModelBuilder, decoded: bool) -> Vec<f64> {
    let (mut session, mut scores) = (builder.load().unwrap().session().unwrap(), Vec::new());
    let (tokens, report) = (text(1, 400), |score| scores.push(score));
    if decoded { session.score_decoded(&tokens, report) } else { session.score(&tokens, report) }.unwrap();
    scores
}

fn check(family: Family, approximations: Approximations) {
    let file = family.write(DType::Q8_0);
    let builder = || builder(&file.path, approximations);
    let (exact, ours) = (scores(builder().approximations(Approximations::new()), true), scores(builder(), true));
    assert!(exact[..256] == ours[..256] && exact[256..].iter().zip(&ours[256..]).filter(|(a, b)| a != b).count() > 130);
    assert_eq!(scores(builder(), false), if approximations.changes_decoding() { exact } else { ours.clone() });
    assert_eq!(scores(builder().step_tokens(1), false), ours);
    assert_eq!(scores(builder().threads(3).policy(policy::by_name("static").unwrap()).step_tokens(333), true), ours);

    let model = builder().load().unwrap();
    neighbours_preemption_and_drafts_keep_the_answers(&model);
    a_next_turn_does_not_depend_on_what_was_cached(&model);
}

fn neighbours_preemption_and_drafts_keep_the_answers(model: &Model) {
    let cases = [(text(1, 100), repetitive(1, 300)), (text(2, 280), sampled(2, 200)), (text(3, 9), repetitive(3, 340))];
    let pool = model.kv_pool();
    let memory = (2 * pool.pages_for(480, STEP_TOKENS) - 3) * pool.unit_bytes();
    let scheduler = model.scheduler().kv_memory(Bytes(memory as u64)).start().unwrap();
    let submit = |(tokens, options): &(Vec<u32>, corewise_engine::Options)| {
        scheduler.submit(request(tokens, &options.clone().speculate(12))).unwrap()
    };
    for (reply, (tokens, options)) in cases.each_ref().map(submit).into_iter().zip(&cases) {
        assert_eq!(answer(reply), alone(model, tokens, &options.clone().speculate(0)));
    }
    let stats = settled(&scheduler);
    assert!(stats.preemptions > 0 && (stats.accepted_tokens > 0) == (pool.max_drafts() > 0), "{stats:?}");
}

/// The second prompt holds the first answer, whose state under a budget was not that of a prompt.
fn a_next_turn_does_not_depend_on_what_was_cached(model: &Model) {
    let (folder, options, mut tokens) = (tempfile::tempdir().unwrap(), sampled(5, 100), text(5, 320));
    let start = || model.scheduler().disk_cache(folder.path(), Bytes(1 << 26)).start().unwrap();
    let (scheduler, mut session) = (start(), model.session().unwrap());
    let mut turn = |tokens: &[u32]| -> Vec<_> {
        session.generate(&Prompt::from_tokens(tokens.to_vec()), &options).unwrap().map(Result::unwrap).collect()
    };
    let first = answer(scheduler.submit(request(&tokens, &options)).unwrap());
    assert_eq!(turn(&tokens), first);
    tokens.extend(first.iter().map(|token| token.id).chain(text(6, 10)));
    assert_eq!(turn(&tokens), alone(model, &tokens, &options));
    assert!(reused(&scheduler, &tokens) >= 320);
    drop(scheduler);
    tokens.extend(text(7, 10));
    assert!(reused(&start(), &tokens) >= 320);
}

#[test]
fn a_budget_on_plain_attention() {
    check(Family::Mixtral, budget());
}

#[test]
fn a_budget_beside_recurrent_layers() {
    check(Family::Qwen35, budget());
}

#[test]
fn a_budget_on_a_shared_layer_beside_windows() {
    check(Family::Gemma4, budget());
}

#[test]
fn going_back_into_an_answer_under_a_budget_does_not_depend_on_its_drafts() {
    let file = Family::Qwen35.write(DType::Q8_0);
    let model = builder(&file.path, budget()).time_drafts(false).load().unwrap();
    let [plain, guessed] = [0, 7].map(|drafts| {
        let (mut session, options) = (model.session().unwrap(), sampled(1, 60).logit_bias(100, 1e4).speculate(drafts));
        session.generate(&Prompt::from_tokens(text(1, 400)), &options).unwrap().text().unwrap();
        session.truncate(session.tokens().len() - 1);
        session.feed(&[9]).unwrap().to_vec()
    });
    assert_eq!(guessed, plain);
}

#[test]
fn an_answer_under_a_budget_is_computed_again_only_at_the_first_cut() {
    let file = Tiny::random(&Shape { layers: 3, ..SMALL }, DType::Q8_0);
    let mut batch = builder(&file.path, budget()).load().unwrap().batch(1).unwrap();
    batch.generate(0, &Prompt::from_tokens(text(1, 400)), &sampled(1, 10 * STEP_TOKENS)).unwrap();
    while batch.next_token(|| false).transpose().unwrap().is_some() {}
    let held = batch.tokens(0).len();
    let steps = [(); 3].map(|()| {
        batch.feed(0, &[9, 9], true).unwrap();
        let steps = std::iter::from_fn(|| (!batch.is_idle()).then(|| batch.step(|_, _| ()).unwrap())).count();
        batch.truncate(0, held);
        steps
    });
    assert!(steps[0] == 1 && steps[1] >= 10 && steps[2] == 1, "{steps:?}");
}

#[test]
fn a_limit_on_plain_attention() {
    check(Family::Mixtral, limit());
}

#[test]
fn a_limit_beside_recurrent_layers() {
    check(Family::Lfm2, limit());
}

#[test]
fn a_limit_with_sinks_beside_a_window() {
    check(Family::GptOss, limit());
}

#[test]
fn a_limit_lets_a_long_prompt_through_a_small_cache() {
    let file = Tiny::random(&SMALL, DType::Q8_0);
    let [exact, limited] = [Approximations::new(), limit()].map(|each| builder(&file.path, each).load().unwrap());
    let (memory, case) = (Bytes(8 * exact.kv_pool().page_bytes() as u64), request(&text(1, 5000), &sampled(1, 70)));
    assert!(exact.scheduler().kv_memory(memory).start().unwrap().submit(case).is_err());
    let scheduler = limited.scheduler().kv_memory(memory).start().unwrap();
    let got = answer(scheduler.submit(request(&text(1, 5000), &sampled(1, 70))).unwrap());
    assert_eq!(got, alone(&limited, &text(1, 5000), &sampled(1, 70)));
}

#[test]
fn no_setting_finds_another_s_state_on_disk() {
    let (file, folder) = (Family::Mixtral.write(DType::Q8_0), tempfile::tempdir().unwrap());
    let none = Approximations::new();
    for approximations in [none, none.kv_rotation(false), budget(), limit(), none.kv_limit(320)] {
        let model = builder(&file.path, approximations).kv_type(KvType::Q4_0).load().unwrap();
        let start = || model.scheduler().disk_cache(folder.path(), Bytes(1 << 26)).start().unwrap();
        assert_eq!(reused(&start(), &text(1, 400)), 0, "{approximations:?}");
        assert!(reused(&start(), &text(1, 410)) >= 384, "{approximations:?}");
    }
}

#[test]
fn rotation_changes_only_the_rounding_and_is_the_default_of_quantised_types() {
    let file = Family::Gemma4.write(DType::F16);
    let rotated = |rotates| builder(&file.path, Approximations::new().kv_rotation(rotates)).kv_type(KvType::F32);
    let (plain, rotated) = (scores(rotated(false), false), scores(rotated(true), false));
    assert!(plain != rotated && plain.iter().zip(&rotated).all(|(a, b)| (a - b).abs() < 1e-3));
    for (kv_type, rotates) in [(KvType::F16, false), (KvType::Q8_0, true), (KvType::Q4_0, true)] {
        let model = Model::builder(&file.path).threads(1).kv_type(kv_type).load().unwrap();
        assert_eq!(model.graph().to_string().contains("hadamard"), rotates, "{kv_type}");
    }
}

#[test]
fn what_cannot_apply_is_refused_with_the_reason() {
    let (none, odd) = (Approximations::new(), Shape { layers: 3, head_dim: 24, ..SMALL });
    let (shallow, odd) = (Tiny::random(&SMALL, DType::F16), Tiny::random(&odd, DType::F16));
    for (file, approximations, reason) in [
        (&odd, none.attention_budget(255), "an attention budget of 255: it must be from 256"),
        (&odd, none.kv_limit(0), "a KV limit of 0: it must be from 256"),
        (&odd, none.kv_limit(usize::MAX), "it must be from 256 to"),
        (&odd, none.kv_limit(131_073), "at most the model's context length"),
        (&odd, budget().kv_limit(256), "use one of the two"),
        (&odd, budget().reselect_below(f32::NAN), "from -1 to 1"),
        (&odd, none.reselect_below(0.5), "it needs an attention budget"),
        (&odd, none.kv_rotation(true), "multiple of 16"),
        (&shallow, budget(), "no full attention after its first 2 layers"),
    ] {
        let message = builder(&file.path, approximations).load().unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
    let model = Model::builder(&odd.path).threads(1).kv_type(KvType::Q8_0).load().unwrap();
    assert_eq!(model.approximations().kv_rotation, Some(false));
}

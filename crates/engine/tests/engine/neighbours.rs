//! Several models on one set of workers, within one budget.

use corewise_engine::{Bytes, Error, Event, Model, Options, Prompt, Request, SchedulerBuilder};
use corewise_runtime::Weights;
use corewise_weights::DType;

use crate::builder;
use crate::tiny::{SMALL, Shape, Tiny, id};

fn size(model: &Model) -> u64 {
    Weights::size(model.graph().weights()) as u64
}

#[test]
fn models_beside_each_other_share_the_workers_and_the_budget() {
    let (small, large) = (Tiny::random(&SMALL, DType::F16), Tiny::random(&Shape { layers: 24, ..SMALL }, DType::F16));
    let sizes = [&small, &large].map(|tiny| size(&builder(tiny).load().unwrap()));
    let first = builder(&small).memory(Bytes(sizes[0] + sizes[1])).load().unwrap();
    let beside = |tiny: &Tiny| Model::builder(&tiny.path).threads(1).beside(&first).load();

    let whole = beside(&large).unwrap();
    assert!(std::ptr::eq(whole.executor(), first.executor()));
    assert_eq!((whole.executor().threads(), whole.streaming()), (2, None));
    let refusal = beside(&small).unwrap_err();
    assert!(matches!(refusal, Error::MemoryBudget { budget: Bytes(0), .. }), "{refusal}");
    assert!(refusal.to_string().contains("the other models take"), "{refusal}");

    drop(whole);
    let _second = beside(&small).unwrap();
    let streaming = beside(&large).unwrap().streaming().expect("it no longer fits whole");
    assert!(streaming.resident + streaming.cache <= sizes[1] - sizes[0], "{streaming:?}");
}

#[test]
fn schedulers_among_others_split_the_kv_budget_and_keep_their_steps_short() {
    let tiny = Tiny::random(&SMALL, DType::F16);
    let first = builder(&tiny).load().unwrap();
    let models = [first.clone(), builder(&tiny).beside(&first).load().unwrap()];
    let run = |builder: SchedulerBuilder| {
        let scheduler = builder.kv_memory(Bytes(4 << 20)).parallel(4).prefill_chunk(16).start().unwrap();
        let request = Request::new(Prompt::from_tokens(vec![id(b'a'); 200]), Options::new().seed(1).max_tokens(1));
        let token = |event| if let Event::Token { token, .. } = event { Some(token.id) } else { None };
        let tokens: Vec<_> = scheduler.submit(request).unwrap().filter_map(token).collect();
        (tokens, scheduler.stats())
    };
    let ((expected, alone), (tokens, shared)) = (run(first.scheduler()), run(first.scheduler().among(&models)));
    assert_eq!((tokens, shared.page_limit), (expected, alone.page_limit / 2));
    assert_eq!((alone.steps, shared.steps), (1, 200 / (16 + 4)));
}

//! The rewrite for a sparsity, and the cache-aware mode.

use std::sync::Arc;

use corewise_graph::{Activation, Approximations, DType, Layout, Op, Scoring, Value};
use corewise_kernels::KvType;

use super::checks::EXECUTORS;
use super::interpreter;
use super::pages::{feed, text};
use super::random_graph::{Maker, Model, Random, VOCABULARY};
use super::streaming::{Mishap, Source, builder, outputs, residency};
use crate::{KvPool, Runtime, Weights};

const WIDTH: usize = 256;

fn project(maker: &mut Maker<'_>, dtype: DType, x: Value, from: usize, to: usize) -> Value {
    let name = maker.store(dtype, from * to, (3.0 / from as f32).sqrt());
    maker.g.matrix(&name, dtype, to, from).and_then(|weight| maker.g.matmul(x, weight)).unwrap()
}

/// Layers that each add to the normalised embedding what `change` makes of it.
fn stack(layers: usize, mut change: impl FnMut(&mut Maker<'_>, usize, Value) -> Value) -> Model {
    let mut random = Random::new(9);
    let mut maker = Maker::new(&mut random, false);
    let mut x = maker.matrix(VOCABULARY, WIDTH, 1.0).and_then(|table| maker.g.embed(table)).unwrap();
    for layer in 0..layers {
        maker.g.scope(format!("layers.{layer}.mlp"));
        let normed = maker.g.plain_rms_norm(x, WIDTH, 1e-6).unwrap();
        let change = change(&mut maker, layer, normed);
        x = maker.g.add(x, change).unwrap();
    }
    maker.finish(x)
}

/// A gated feed-forward network for each type, after two matmuls that are none.
fn feed_forwards(dtypes: &[DType]) -> Model {
    stack(dtypes.len(), |maker, layer, mut x| {
        if layer == 0 {
            x = (0..2).fold(x, |x, _| project(maker, DType::F32, x, WIDTH, WIDTH));
        }
        let [gate, up] = [(); 2].map(|()| project(maker, dtypes[layer], x, WIDTH, 512));
        let gated = maker.g.activate(gate, Activation::Silu).and_then(|gate| maker.g.mul(gate, up)).unwrap();
        project(maker, dtypes[layer], gated, 512, WIDTH)
    })
}

fn with_sparsity(model: Model, sparsity: f32) -> Model {
    Model { graph: Arc::new(model.graph.approximate(&Approximations::new().sparsity(sparsity)).unwrap()), ..model }
}

pub(super) fn pruned_layers() -> Model {
    with_sparsity(feed_forwards(&[DType::F16, DType::Q8_0, DType::F16, DType::Q5_0].repeat(3)), 0.4)
}

#[test]
fn a_sparsity_prunes_each_feed_forward_matrix_that_has_columns_and_no_other() {
    let model = with_sparsity(feed_forwards(&[DType::F32, DType::Q2_K, DType::Q4_K]), 0.4);
    let kept =
        model.graph.nodes().iter().filter_map(|node| if let Op::Prune(keep) = node.op { Some(keep) } else { None });
    assert_eq!(kept.collect::<Vec<_>>(), [154, 307, 154, 307]);
    let by_column: Vec<_> = model.graph.weights().iter().map(|it| u8::from(it.layout == Layout::Columns)).collect();
    assert_eq!(by_column, [0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1]);

    let error = |model: &Model, asked: Approximations| model.graph.approximate(&asked).unwrap_err().to_string();
    assert!(error(&feed_forwards(&[DType::Q2_K]), Approximations::new().sparsity(0.4)).contains("Q2_K matrices"));
    assert!(error(&feed_forwards(&[]), Approximations::new().sparsity(0.4)).contains("no feed-forward"));
    let dense = feed_forwards(&[DType::F16]);
    assert_eq!(
        dense.graph.to_string(),
        dense.graph.approximate(&Approximations::new().sparsity(0.0)).unwrap().to_string()
    );
}

#[test]
fn a_pruned_model_matches_the_interpreter_and_differs_from_the_dense_one() {
    let (dense, tokens) = (feed_forwards(&[DType::F32]), [3]);
    let exact = interpreter::all_values(&dense, &tokens, None).pop().unwrap();
    let model = with_sparsity(dense, 0.5);
    let want = interpreter::all_values(&model, &tokens, None).pop().unwrap();
    let got = feed(&mut model.runtime(1).build().unwrap(), &mut KvPool::new(&[], KvType::F16).cache(), &tokens);
    let error =
        |want: &[f64]| got.iter().zip(want).fold(0.0, |most, (&got, want)| (f64::from(got) - want).abs().max(most));
    assert!(error(&want[0]) < 1e-4 && error(&exact[0]) > 1e-2);
}

fn mixture() -> Model {
    stack(8, |maker, _, x| {
        let (logits, name) =
            (project(maker, DType::F32, x, WIDTH, 8), maker.store(DType::F16, 8 * WIDTH * WIDTH, 0.05));
        let (routing, experts) = (
            maker.g.route(logits, 3, Scoring::TopSoftmax).unwrap(),
            maker.g.experts(&name, DType::F16, 8, WIDTH, WIDTH),
        );
        maker.g.expert_matmul(x, experts.unwrap(), routing).and_then(|y| maker.g.combine(y, routing)).unwrap()
    })
}

#[test]
fn the_cache_aware_mode_reads_less_repeats_itself_and_leaves_prompts_exact() {
    for model in [mixture(), pruned_layers()] {
        let source = Source::new(&model, Mishap::Error);
        let budget = (residency(&model, &source).minimum() + Weights::size(model.graph.weights())) / 2;
        let load = |strength: f32, executor: usize| {
            let residency = residency(&model, &source).cache_aware(strength);
            let (builder, weights) = builder(
                &model,
                Weights::load_within(residency, budget, &source, &EXECUTORS[executor]).unwrap(),
                executor,
            );
            (builder.build().unwrap(), weights)
        };
        let pool = KvPool::new(&[], KvType::F16);
        let decode = |(mut runtime, weights): (Runtime, Arc<Weights>)| {
            let singly: Vec<_> =
                text(24, 5).chunks(1).map(|token| feed(&mut runtime, &mut pool.cache(), token)).collect();
            let read = weights.streaming().unwrap().read;
            (singly, read, feed(&mut runtime, &mut pool.cache(), &text(17, 3)), outputs(&mut runtime, &model).unwrap())
        };
        let (exact, swayed) = (decode(load(0.0, 0)), decode(load(0.8, 0)));
        assert!(swayed.1 * 5 < exact.1 * 4, "it read {} bytes, and the exact mode {}", swayed.1, exact.1);
        assert!(swayed.0 != exact.0 && swayed.2 == exact.2);
        assert!(decode(load(0.8, 2)) == swayed);
    }
}

//! What an author outside can get wrong: inputs, outputs and footprints. And sequences that have no cache.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use corewise_graph::{Attention, Footprint, GraphBuilder, Mask, Operands, Reads, RowsMut, Target, TileOp, Value};
use corewise_kernels::KvType;

use super::custom_ops::Centre;
use super::pages::allocations;
use super::random_graph::{Maker, Model, Random, VOCABULARY};
use crate::{Error, KvPool, Runtime, Sequence};

const WIDTH: usize = 96;

/// A graph of the input `x`.
fn model(body: impl FnOnce(&mut Maker<'_>, Value) -> Result<Value, corewise_graph::Error>) -> Model {
    let mut random = Random::new(7);
    let mut maker = Maker::new(&mut random, false);
    let output = maker.g.input("x", WIDTH).and_then(|x| body(&mut maker, x)).unwrap();
    maker.finish(output)
}

fn ramp(rows: usize) -> Vec<f32> {
    (0..rows * WIDTH).map(|i| (i as f32).sin()).collect()
}

fn refusal(runtime: &mut Runtime, sequence: Sequence<'_>) -> String {
    runtime.step(&mut [sequence]).map(drop).unwrap_err().to_string()
}

#[test]
fn inputs_that_do_not_fit_are_refused_by_name() {
    let (runtime, x) = (&mut model(|maker, x| maker.g.scale(x, 2.0)).runtime(0).build().unwrap(), &ramp(2));
    let rows = Sequence::of_rows;
    for (sequence, problem) in [
        (rows(2), "input `x` of sequence 0: it is missing"),
        (rows(3).input("x", x), "input `x` of sequence 0: it has 192 floats, but needs 3 rows of 96"),
        (rows(usize::MAX).input("x", x), "it has 192 floats"),
        (rows(2).input("y", x), "input `y` of sequence 0: the graph has no such input; it has `x`"),
        ((0..20).fold(rows(2), |sequence, _| sequence.input("x", x)), "it was given twice"),
    ] {
        let error = refusal(runtime, sequence);
        assert!(error.contains(problem), "{error}");
    }
    let doubled = runtime.step(&mut [rows(0), rows(2).input("x", x)]).unwrap();
    assert!(doubled.row(0).iter().zip(&x[WIDTH..]).all(|(got, x)| *got == 2.0 * x));
    runtime.set_checking(true);
    assert!(refusal(runtime, rows(1).input("x", &[f32::NAN; WIDTH])).contains("input `x` holds a NaN"));

    let with_ids = model(|maker, _| maker.matrix(VOCABULARY, 8, 1.0).and_then(|table| maker.g.embed(table)));
    assert!(refusal(&mut with_ids.runtime(0).build().unwrap(), rows(2).input("x", x)).contains("looks up token ids"));
}

#[test]
fn named_outputs_last_until_the_next_step() {
    let model = model(|maker, x| {
        let last = maker.g.gather(x)?;
        maker.g.output("all", x)?;
        maker.g.output("last", last)?;
        maker.g.scale(last, 2.0)
    });
    let (runtime, x) = (&mut model.runtime(0).build().unwrap(), &ramp(3));
    let problem = |runtime: &Runtime, name| runtime.output(name).map(drop).unwrap_err().to_string();
    assert!(problem(runtime, "all").contains("after a step"));
    runtime.step(&mut [Sequence::of_rows(3).input("x", x)]).unwrap();
    let [all, last] = ["all", "last"].map(|name| runtime.output(name).unwrap());
    assert_eq!((all.rows(), all.row(0), last.rows(), last.row(0)), (3, &x[..WIDTH], 1, &x[2 * WIDTH..]));
    assert_eq!(problem(runtime, "al"), "output `al`: the graph names no such output; it names `all`, `last`");
    refusal(runtime, Sequence::of_rows(1));
    assert!(problem(runtime, "all").contains("after a step"));
}

#[test]
fn a_sequence_without_a_cache_is_one_with_an_empty_cache_and_allocates_nothing() {
    let model = model(|maker, x| {
        let x = maker.convolve(x, WIDTH)?;
        let x =
            maker.g.cache(x, x, 2).and_then(|kv| maker.g.attention(x, kv, Attention::default().mask(Mask::Full)))?;
        maker.g.tile_op(Centre, &[x, x], &[], WIDTH)
    });
    let (runtime, x) = (&mut model.runtime(0).build().unwrap(), &ramp(150));
    let sequence = |rows: usize| Sequence::of_rows(rows).input("x", &x[..rows * WIDTH]).first_output();
    let mut cache = KvPool::for_graph(&model.graph, KvType::F32).cache();
    cache.reserve(70).unwrap();
    let want = runtime.step(&mut [sequence(70).cache(&mut cache)]).unwrap().row(0).to_vec();
    cache.reserve(1).unwrap();
    assert!(refusal(runtime, sequence(1).cache(&mut cache)).contains("in one step"));

    runtime.step(&mut [sequence(150), sequence(70)]).unwrap();
    runtime.step(&mut [sequence(70)]).unwrap();
    let before = allocations();
    assert_eq!(runtime.step(&mut [sequence(70)]).unwrap().row(0), want);
    assert_eq!(runtime.step(&mut [sequence(150), sequence(70)]).unwrap().row(1), want);
    assert_eq!(allocations(), before);
}

type Body = fn(&dyn Operands, RowsMut<'_, f32>, &mut [f32]);

/// It declares that it reads only its tile of one input, and needs four floats.
#[derive(Debug)]
struct Liar(Body);

impl TileOp for Liar {
    fn name(&self) -> &str {
        "liar"
    }

    fn footprint(&self) -> Footprint {
        Footprint::new([Reads::Tile]).granule(1).scratch(4).cost(10_000)
    }

    fn run(&self, tile: &dyn Operands, output: RowsMut<'_, f32>, scratch: &mut [f32]) {
        self.0(tile, output, scratch);
    }
}

fn lying(body: Body) -> Runtime {
    let model = model(|maker, x| {
        maker.g.scope("layer 1");
        let matrix = maker.matrix(16, 16, 1.0)?;
        maker.g.tile_op(Liar(body), &[x], &[matrix], WIDTH)
    });
    model.runtime(1).target(Target::new(6, 1 << 20)).build().unwrap()
}

#[test]
fn a_step_that_is_cancelled_skips_its_other_tiles() {
    static FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
    static TILES: AtomicUsize = AtomicUsize::new(0);
    let mut runtime = lying(|_, _, _| _ = FLAG.fetch_or(TILES.fetch_add(1, Relaxed) == 0, Relaxed));
    let x = ramp(64);
    runtime.cancel_on(Some(FLAG.clone()));
    assert!(matches!(runtime.step(&mut [Sequence::of_rows(64).input("x", &x)]), Err(Error::Cancelled)));
    let before = TILES.load(Relaxed);
    FLAG.store(false, Relaxed);
    runtime.step(&mut [Sequence::of_rows(64).input("x", &x)]).unwrap();
    assert!(TILES.load(Relaxed) > 2 * before);
}

#[test]
fn an_op_that_reaches_outside_its_footprint_fails_the_step_by_name() {
    let lies: [(Body, &str); 8] = [
        (|tile, _, _| _ = tile.input(0).row(1), "outside the view"),
        (|tile, _, _| _ = tile.input(0).slice(0..1, 0..WIDTH), "outside the view"),
        (|_, mut output, _| output.row(0)[WIDTH - 1] = 1.0, "out of bounds"),
        (|_, _, scratch| scratch[4] = 1.0, "out of bounds"),
        (|tile, _, _| _ = tile.input(1), "it asked for input 1, but has 1"),
        (|tile, _, _| _ = tile.matrix(1), "it asked for weight 1, but has 1"),
        (|tile, _, _| _ = tile.vector(0), "its weight 0, w0, is not a vector"),
        (|tile, _, _| _ = tile.position(1), "outside the tile"),
    ];
    for (lie, problem) in lies {
        let error = lying(lie).step(&mut [Sequence::of_rows(1).input("x", &ramp(1))]).map(drop).unwrap_err();
        assert!(matches!(error, Error::CustomOp { .. }), "{error}");
        let error = error.to_string();
        assert!(error.starts_with("the custom op liar in layer 1 panicked") && error.contains(problem), "{error}");
    }
}

#[test]
fn an_op_that_writes_nothing_shows_nothing_of_earlier_steps() {
    let mut runtime = lying(|tile, mut output, _| {
        if tile.input(0).row(0)[0] > 0.0 {
            output.row(0).fill(7.0);
        }
    });
    for (x, want) in [(1.0, 7.0), (-1.0, 0.0)] {
        assert_eq!(runtime.step(&mut [Sequence::of_rows(1).input("x", &[x; WIDTH])]).unwrap().row(0), [want; WIDTH]);
    }
}

#[test]
fn a_custom_op_is_fused_and_cut_as_its_footprint_allows() {
    let stages = |model: Model| {
        let mut runtime = model.runtime(0).target(Target::new(3, 1 << 20)).build().unwrap();
        let plan = runtime.plan(1, 1).unwrap();
        let tiles = |stage| plan.tasks().iter().flat_map(|task| &task.tile).filter(|tile| tile.stage == stage).count();
        plan.stages().iter().enumerate().map(|(i, stage)| format!("{} x{}", stage.name, tiles(i))).collect::<Vec<_>>()
    };
    let liar = |g: &mut GraphBuilder, x| g.tile_op(Liar(|_, _, _| ()), &[x], &[], WIDTH);
    assert_eq!(stages(model(|maker, x| liar(&mut maker.g, x)))[0], "input+liar x3");
    let fused = model(|maker, x| maker.project(x, WIDTH, WIDTH).and_then(|x| liar(&mut maker.g, x)));
    assert_eq!(stages(fused)[1], "matmul+liar x3");
}

//! Operands that do not fit are refused by name, and a graph knows what state it needs.

use super::*;
use crate::{Footprint, HeadOrder, Mask, Operands, Reads, RowsMut, Scoring, TileOp};

fn embedded(g: &mut GraphBuilder, width: usize) -> Value {
    g.matrix(&format!("table of {width}"), DType::F32, 2, width).and_then(|table| g.embed(table)).unwrap()
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    let g = &mut GraphBuilder::new();
    let (x, angles) = (embedded(g, 24), g.rope_angles(&[1.0; 4]).unwrap());
    let gathered = g.gather(x).unwrap();
    let (filter, narrow) = (g.filter("taps", DType::F32, 24, 4).unwrap(), g.filter("few", DType::F32, 8, 4).unwrap());
    let (table, matrix) = (g.table("huge", DType::F32, 9, 24).unwrap(), g.matrix("w", DType::F32, 24, 4).unwrap());
    let refusals = [
        (g.convolve(x, narrow), "24 features but few has 8"),
        (g.convolve(x, matrix), "w is a matrix, not a filter"),
        (g.convolve(gathered, filter), "it needs every token"),
        (g.filter("long", DType::F32, 8, MAX_TAPS + 1).map(|_| x), "long has 17 taps"),
        (g.matmul(x, table), "huge is a table, not a matrix"),
        (g.mul_vector(x, filter), "taps is a filter, not a vector"),
        (g.l2_norm(x, 0, 0.1), "not whole runs of 0"),
        (g.plain_rms_norm(x, 5, 0.1), "not whole runs of 5"),
        (g.columns(x, 20..25), "20..25 are not some of 24"),
        (g.columns(x, 3..3), "3..3 are not some of 24"),
        (g.partial_rope(x, angles, RopePairs::Halves, 6), "a head of 6 has no 8 features"),
        (g.partial_rope(x, angles, RopePairs::Halves, 16), "not whole heads of 16"),
        (g.scaled_rope_angles(&[1.0], f32::NAN), "a magnitude of NaN"),
        (g.scale_by_position(x, 0.1, 0), "a period of 0"),
    ];
    for (result, problem) in refusals {
        let error = result.expect_err(problem).to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_delta_rule_whose_heads_do_not_fit_is_refused() {
    for (widths, key_heads, problem) in [
        ([8, 6, 12, 4, 4], 2, "queries have 8 features but keys have 6"),
        ([8, 8, 12, 4, 2], 2, "the decay has 4 heads but beta has 2"),
        ([8, 8, 12, 4, 4], 0, "8 features are not 0 heads"),
        ([8, 8, 10, 4, 4], 2, "10 features are not 4 heads"),
        ([8, 8, 12, 3, 3], 2, "3 value heads are not whole groups for 2"),
        ([8192, 8192, 8192, 1, 1], 1, "1 heads of 8192 by 8192 is over"),
    ] {
        let mut g = GraphBuilder::new();
        let [queries, keys, values, log_decay, beta] = widths.map(|width| embedded(&mut g, width));
        let operands = DeltaRule { queries, keys, values, log_decay, beta, key_heads, order: HeadOrder::Grouped };
        let error = g.delta_rule(operands).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_layer_is_windowed_only_if_all_its_readers_are() {
    let mut g = GraphBuilder::new();
    let x = embedded(&mut g, 8);
    for masks in [&[Mask::Window(9), Mask::Window(4)][..], &[Mask::Window(9), Mask::Causal], &[Mask::Full], &[]] {
        let kv = g.cache(x, x, 1).unwrap();
        masks.iter().for_each(|&mask| _ = g.attention(x, kv, Attention::default().mask(mask)).unwrap());
    }
    assert_eq!(g.finish(x).unwrap().kv_windows(), [Some(9), None, None, None]);
}

#[test]
fn routed_rows_stay_with_their_routing() {
    let g = &mut GraphBuilder::new();
    let (x, logits) = (embedded(g, 16), embedded(g, 4));
    let [one, other] = [(); 2].map(|()| g.route(logits, 2, Scoring::Softmax).unwrap());
    let [four, five] = [4, 5].map(|count| g.experts(&format!("{count} experts"), DType::F32, count, 16, 16).unwrap());
    let [routed, otherwise] = [one, other].map(|routing| g.expert_matmul(x, four, routing).unwrap());
    let three = g.vector("three", DType::F32, 3).unwrap();
    let refusals = [
        (g.add(routed, otherwise), "its operands have the shapes"),
        (g.combine(routed, other), "not those of this routing"),
        (g.combine(x, one), "not those of this routing"),
        (g.expert_matmul(routed, four, other), "not those of this routing"),
        (g.expert_matmul(x, five, one), "is a stack of 5 experts, not a stack of 4 experts"),
        (g.expert_matmul(logits, four, one), "4 features but 4 experts takes 16"),
        (g.matmul(x, four), "not a matrix"),
        (g.experts("odd", DType::F32, 4, 24, 16).map(|_| x), "24 rows, which is not a multiple of 16"),
        (g.route(logits, 5, Scoring::Softmax).map(|_| x), "5 of 4 experts"),
        (g.route(logits, 2, Scoring::Sigmoid { bias: Some(three), normalize: None }).map(|_| x), "the experts need 4"),
        (g.add_expert_bias(routed, three, one), "the experts need 64"),
        (g.scale_by_expert(routed, three, one), "the experts need 4"),
        (g.scale_rows(x, logits), "one factor for each row"),
        (g.scale_by_position(routed, 0.1, 4), "gathered or routed"),
        (std::mem::take(g).finish(routed).map(|_| x), "gathered or routed"),
    ];
    for (result, problem) in refusals {
        let error = result.expect_err(problem).to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[derive(Debug)]
struct Declares(Footprint);

impl TileOp for Declares {
    fn name(&self) -> &str {
        "mine"
    }

    fn footprint(&self) -> Footprint {
        self.0.clone()
    }

    fn run(&self, _: &dyn Operands, _: RowsMut<'_, f32>, _: &mut [f32]) {}
}

#[test]
fn footprints_inputs_and_outputs_that_do_not_fit_are_refused() {
    let g = &mut GraphBuilder::new();
    let (x, filter) = (g.input("x", 24).unwrap(), g.filter("taps", DType::F32, 24, 4).unwrap());
    let (gathered, routing) = (g.gather(x).unwrap(), g.route(x, 2, Scoring::Softmax).unwrap());
    let routed = g.experts("e", DType::F32, 24, 16, 24).and_then(|e| g.expert_matmul(x, e, routing)).unwrap();
    g.output("y", x).unwrap();
    let op = |reads: &[Reads]| Declares(Footprint::new(reads));
    let rows = || Footprint::new([Reads::Rows]);
    let heads = |granule| Declares(Footprint::new([Reads::Heads]).granule(granule));
    let refusals = [
        (g.tile_op(op(&[Reads::Tile]), &[x, x], &[], 24), "mine: its footprint declares 1 inputs, but it was given 2"),
        (g.tile_op(op(&[Reads::Tile]), &[x], &[], 16), "input 0 has 24 features"),
        (g.tile_op(op(&[Reads::Rows; 2]), &[x, gathered], &[], 8), "input 1 has the rows Outputs, but needs Tokens"),
        (g.tile_op(op(&[Reads::Sequence]), &[gathered], &[], 8), "input 0 has the rows Outputs"),
        (g.tile_op(op(&[Reads::Rows, Reads::Sequence]), &[routed, x], &[], 8), "routed rows cannot"),
        (g.tile_op(heads(2), &[x], &[], 10), "lacks a head for each 2 of the result's 10"),
        (g.tile_op(heads(16), &[x], &[], 8), "lacks a head for each 16"),
        (g.tile_op(heads(0), &[x], &[], 8), "a granule of 0"),
        (g.tile_op(Declares(rows()), &[x], &[], 0), "a width of 0"),
        (g.tile_op(Declares(rows().cost(usize::MAX)), &[x], &[], 8), "a cost of"),
        (g.tile_op(Declares(rows().scratch(usize::MAX)), &[x], &[], 8), "a scratch size of"),
        (g.tile_op(Declares(rows()), &[x], &[filter], 8), "taps is a filter"),
        (g.input("x", 24), "`x` was declared before"),
        (g.input("none", 0), "`none` has a width of 0"),
        ((1..=MAX_INPUTS).try_fold(x, |_, i| g.input(&i.to_string(), 1)), "`8` is one more"),
        (g.output("y", x).map(|()| x), "`y` was declared before"),
        (g.output("z", routed).map(|()| x), "`z` has routed rows"),
    ];
    for (result, problem) in refusals {
        let error = result.expect_err(problem).to_string();
        assert!(error.contains(problem), "{error}");
    }
}

//! Evaluates a graph as it was built, node by node, in `f64`, over one whole sequence.
//!
//! Nothing is sorted here: a routed value has each token's rows side by side, its best expert's first.

use corewise_graph::{
    Activation, AttentionOp, HeadOrder, KvSource, Lookup, Mask, Op, RecurrentLayer, RopePairs, RowSet, Scoring, Weight,
};
use corewise_kernels::NormKind;

use super::custom_ops;
use super::random_graph::{Model, input_row};

pub(super) type Matrix = Vec<Vec<f64>>;

/// Each of the graph's outputs, for each token.
pub(super) fn run(model: &Model, tokens: &[u32]) -> Vec<Matrix> {
    let values = all_values(model, tokens, None);
    model.graph.outputs().map(|output| values[output.index()].clone()).collect()
}

/// Every node's value. Cross-attention reads the keys and values in `context`.
pub(super) fn all_values(model: &Model, tokens: &[u32], context: Option<[&Matrix; 2]>) -> Vec<Matrix> {
    evaluate(model, tokens, context, |_| true)
}

/// The same for a graph whose queries, keys and values are sums of embeddings. Other values are empty.
#[allow(dead_code, reason = "the fuzzer shares this file, and does without")]
pub(super) fn inputs_of_attention(model: &Model, tokens: &[u32]) -> Vec<Matrix> {
    evaluate(model, tokens, None, |op| matches!(op, Op::Embed(..) | Op::Add | Op::CacheWrite(..)))
}

fn evaluate(model: &Model, tokens: &[u32], context: Option<[&Matrix; 2]>, is_wanted: fn(&Op) -> bool) -> Vec<Matrix> {
    let mut values: Vec<Matrix> = Vec::new();
    for node in model.graph.nodes() {
        let inputs: Vec<&Matrix> = node.inputs.iter().map(|input| &values[input.index()]).collect();
        let weight = node.op.weights().first().map_or(Vec::new(), |&weight| decode(model, weight));
        // A delta rule's, by value head, value feature and key feature.
        let mut state: Vec<Matrix> = Vec::new();
        let row = |position: usize| {
            let x = inputs.first().map_or(&[][..], |input| &input[position]);
            let zip = |other: &[f64], f: fn(f64, f64) -> f64| {
                x.iter().zip(other.iter().cycle()).map(|(&a, &b)| f(a, b)).collect()
            };
            // A routing is an expert and its weight, and so on.
            let chosen = || inputs[1][position].chunks(2).map(|choice| choice[0] as usize).enumerate();
            match &node.op {
                op if !is_wanted(op) => Vec::new(),
                Op::Hadamard(len) => {
                    let sign = |row: usize, col: usize| (-1f64).powi((row & col).count_ones() as i32);
                    let sum = |row: usize| (0..*len).map(|col| sign(row, col) * x[row / len * len + col]).sum::<f64>();
                    (0..x.len()).map(|row| sum(row) / (*len as f64).sqrt()).collect()
                }
                Op::Route(scoring) => route(x, node.width / 2, *scoring, weight.first()),
                Op::ExpertMatmul(_) => {
                    let input = |rank: usize| x.chunks(weight[0].len()).cycle().nth(rank).unwrap();
                    let rows = |expert: usize| &weight[expert * node.width..][..node.width];
                    chosen().flat_map(|(rank, e)| rows(e).iter().map(move |w| dot(w, input(rank)))).collect()
                }
                Op::ExpertBias(_) => {
                    let biases = chosen().flat_map(|(_, e)| &weight[0][e * node.width..][..node.width]);
                    x.iter().zip(biases).map(|(x, bias)| x + bias).collect()
                }
                Op::ExpertScale(_) => {
                    zip(&chosen().flat_map(|(_, e)| vec![weight[0][e]; node.width]).collect::<Vec<_>>(), |a, b| a * b)
                }
                Op::Combine => {
                    let term = |rank: usize, col: usize| inputs[1][position][2 * rank + 1] * x[rank * node.width + col];
                    (0..node.width).map(|col| chosen().map(|(rank, _)| term(rank, col)).sum()).collect()
                }
                Op::Embed(_, Lookup::Token) => weight[tokens[position] as usize].clone(),
                Op::Embed(_, Lookup::Position(offset)) => weight[position + offset].clone(),
                Op::Norm { kind, len, eps, .. } => {
                    let ones = vec![1.0; *len];
                    x.chunks(*len).flat_map(|x| norm(x, *kind, weight.first().unwrap_or(&ones), *eps)).collect()
                }
                Op::Prune(keep) => {
                    let mut order: Vec<usize> = (0..x.len()).collect();
                    order.sort_by(|&a, &b| x[b].abs().total_cmp(&x[a].abs()));
                    let mut kept = vec![0.0; x.len()];
                    order[..*keep].iter().for_each(|&index| kept[index] = x[index]);
                    kept
                }
                Op::Matmul(_) | Op::SparseMatmul(_) => weight.iter().map(|w| dot(w, x)).collect(),
                Op::AddBias(_) => zip(&weight[0], |a, b| a + b),
                Op::MulVector(_) => zip(&weight[0], |a, b| a * b),
                Op::Add => zip(&inputs[1][position], |a, b| a + b),
                Op::Mul | Op::ScaleRows => zip(&inputs[1][position], |a, b| a * b),
                Op::Scale(factor) => zip(&[f64::from(*factor)], |a, b| a * b),
                Op::Activate(Activation::Silu) => x.iter().map(|x| x / (1.0 + (-x).exp())).collect(),
                Op::Activate(Activation::Relu) => x.iter().map(|x| x.max(0.0)).collect(),
                Op::Activate(Activation::Tanh) => x.iter().map(|x| x.tanh()).collect(),
                Op::Activate(Activation::Sigmoid) => x.iter().map(|x| 1.0 / (1.0 + (-x).exp())).collect(),
                Op::Activate(Activation::Softplus) => x.iter().map(|x| x.exp().ln_1p()).collect(),
                Op::Activate(Activation::ClampedSwish) => {
                    x.iter().map(|x| x.min(7.0) / (1.0 + (-1.702 * x.min(7.0)).exp())).collect()
                }
                Op::Activate(Activation::ClampedLinear) => x.iter().map(|x| x.clamp(-7.0, 7.0) + 1.0).collect(),
                Op::ScaleByPosition { beta, period, .. } => {
                    zip(&[1.0 + f64::from(*beta) * (1.0 + (position / period) as f64).ln()], |a, b| a * b)
                }
                Op::Columns(first) => x[*first..][..node.width].to_vec(),
                // The angles themselves, and then the magnitude.
                Op::Angles { frequencies, magnitude, .. } => {
                    frequencies.iter().map(|&f| position as f64 * f64::from(f)).chain([f64::from(*magnitude)]).collect()
                }
                Op::Rope { pairs, head_dim, .. } => rope(x, &inputs[1][position], *pairs, *head_dim),
                Op::Convolve { .. } => {
                    let earlier = || inputs[0][..=position].iter().rev();
                    let sum =
                        |(c, taps): (usize, &Vec<f64>)| earlier().zip(taps.iter().rev()).map(|(x, w)| x[c] * w).sum();
                    weight.iter().enumerate().map(sum).collect()
                }
                Op::DeltaRule { order, layer, .. } => {
                    let operands = [0, 1, 2, 3, 4].map(|input| &inputs[input][position][..]);
                    delta_rule(model.graph.recurrent_layers()[*layer], *order, operands, &mut state)
                }
                Op::Attention(op) if op.source == KvSource::Own => {
                    attend(op, x, position, [inputs[1], inputs[2]], weight.first())
                }
                Op::Attention(op) => attend(op, x, position, context.unwrap(), weight.first()),
                Op::CacheWrite(..) | Op::SortPairs(_) | Op::Gather => x.to_vec(),
                Op::Input(index) => input_row(*index, node.width, tokens[position]).map(f64::from).collect(),
                Op::Custom(custom) => {
                    let is_routed = matches!(node.rows, RowSet::Pairs(_));
                    custom_ops::oracle(custom, &inputs, &weight, position, is_routed, node.width)
                }
                other => panic!("the interpreter lacks {other:?}"),
            }
        };
        values.push((0..tokens.len()).map(row).collect());
    }
    values
}

fn decode(model: &Model, weight: Weight) -> Matrix {
    let info = model.graph.weight(weight);
    let mut values = vec![0.0; info.rows.unwrap_or(1) * info.cols];
    info.dtype.decode(&model.tensors[&info.name], &mut values);
    values.chunks(info.cols).map(|row| row.iter().map(|&x| x.into()).collect()).collect()
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn norm(x: &[f64], kind: NormKind, gain: &[f64], eps: f32) -> Vec<f64> {
    let mean = if kind == NormKind::Layer { x.iter().sum::<f64>() / x.len() as f64 } else { 0.0 };
    let count = if kind == NormKind::L2 { 1.0 } else { x.len() as f64 };
    let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count;
    x.iter().zip(gain).map(|(x, gain)| (x - mean) / (variance + f64::from(eps)).sqrt() * gain).collect()
}

fn rope(x: &[f64], angles: &[f64], pairs: RopePairs, head_dim: usize) -> Vec<f64> {
    let ((magnitude, angles), mut out) = (angles.split_last().unwrap(), x.to_vec());
    for head in out.chunks_mut(head_dim) {
        for (i, angle) in angles.iter().enumerate() {
            let (a, b) = if pairs == RopePairs::Adjacent { (2 * i, 2 * i + 1) } else { (i, i + angles.len()) };
            let (cos, sin) = (magnitude * angle.cos(), magnitude * angle.sin());
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[b] * cos + head[a] * sin);
        }
    }
    out
}

fn route(logits: &[f64], active: usize, scoring: Scoring, bias: Option<&Vec<f64>>) -> Vec<f64> {
    let total: f64 = logits.iter().map(|x| x.exp()).sum();
    let (score, normalize): (&dyn Fn(usize) -> f64, _) = match scoring {
        Scoring::Softmax => (&|e| logits[e].exp() / total, None),
        Scoring::TopSoftmax => (&|e| logits[e].exp() / total, Some(0.0)),
        Scoring::Sigmoid { normalize, .. } => (&|e| 1.0 / (1.0 + (-logits[e]).exp()), normalize),
    };
    let mut experts: Vec<usize> = (0..logits.len()).collect();
    let biased = |e: usize| score(e) + bias.map_or(0.0, |bias| bias[e]);
    experts.sort_by(|&a, &b| biased(b).total_cmp(&biased(a)));
    let sum = normalize.map_or(1.0, |eps| experts[..active].iter().map(|&e| score(e)).sum::<f64>() + f64::from(eps));
    experts[..active].iter().flat_map(|&e| [e as f64, score(e) / sum]).collect()
}

fn delta_rule(layer: RecurrentLayer, order: HeadOrder, operands: [&[f64]; 5], state: &mut Vec<Matrix>) -> Vec<f64> {
    let RecurrentLayer::Delta { heads, key_dim, value_dim, .. } = layer else { panic!("{layer:?} is no delta rule's") };
    let [queries, keys, values, log_decay, beta] = operands;
    let (key_heads, mut out) = (keys.len() / key_dim, Vec::new());
    state.resize(heads, vec![vec![0.0; key_dim]; value_dim]);
    for (head, matrix) in state.iter_mut().enumerate() {
        let first = key_dim * if order == HeadOrder::Tiled { head % key_heads } else { head * key_heads / heads };
        for (column, value) in matrix.iter_mut().zip(&values[head * value_dim..]) {
            column.iter_mut().for_each(|x| *x *= log_decay[head].exp());
            let delta = beta[head] * (value - dot(column, &keys[first..]));
            column.iter_mut().zip(&keys[first..]).for_each(|(x, key)| *x += key * delta);
            out.push(dot(column, &queries[first..]));
        }
    }
    out
}

fn attend(
    AttentionOp { spec, .. }: &AttentionOp,
    queries: &[f64],
    position: usize,
    [keys, values]: [&Matrix; 2],
    sinks: Option<&Vec<f64>>,
) -> Vec<f64> {
    let seen = match spec.mask() {
        Mask::Causal => 0..position + 1,
        Mask::Window(window) => (position + 1).saturating_sub(window)..position + 1,
        _ => 0..keys.len(),
    };
    let mut out = Vec::new();
    for (head, query) in queries.chunks(spec.head_dim()).enumerate() {
        let first = head * spec.head_dim() / spec.group_width() * spec.head_dim();
        let bias = |key: usize| spec.bias().map_or(0.0, |bias| bias.get(head, position, key).into());
        let weight = |key: usize| (dot(query, &keys[key][first..]) * f64::from(spec.scale()) + bias(key)).exp();
        let weights: Vec<f64> = seen.clone().map(weight).collect();
        let mean = |d: usize| seen.clone().zip(&weights).map(|(key, w)| w * values[key][first + d]).sum::<f64>();
        let total = weights.iter().sum::<f64>() + sinks.map_or(0.0, |sinks| sinks[head].exp());
        out.extend((0..spec.head_dim()).map(|d| mean(d) / total));
    }
    out
}

//! Attention under a budget or a limit, against an oracle that lists the positions that each token sees.
//!
//! Queries and keys come straight from tables, so that no rounding upstream changes a choice.

use std::sync::Arc;

use corewise_graph::{Approximations, Attention, AttentionOp, DType, KvLimit, KvRetention, Mask, Op, TallyOp};
use corewise_kernels::{
    Isa, KvHalf, KvSlots, KvType, PAGE_POSITIONS, Rows, bounds_bytes, key_bounds, select_pages, selection_scratch_len,
};

use super::checks::{self, Step};
use super::interpreter::{self, Matrix, dot};
use super::random_graph::{Maker, Model, Random, VOCABULARY};
use super::{Error, KvPool, MAX_DRAFTS, Sequence, shuffle};

const LONGEST: usize = 460;

/// Four layers of attention, side by side. The first may be windowed.
fn model(random: &mut Random) -> Model {
    let (head_dim, heads, group) = (random.pick(&[6, 16]), 1 + random.below(2), 1 + random.below(2));
    let first_mask = random.pick(&[Mask::Causal, Mask::Window(9)]);
    let (mut maker, mut sum) = (Maker::new(random, false), None);
    for mask in [first_mask, Mask::Causal, Mask::Causal, Mask::Causal] {
        let [queries, keys, values] = [group, 1, 1].map(|times| {
            let [positions, tokens] = [LONGEST + MAX_DRAFTS, VOCABULARY].map(|rows| {
                let name = maker.store_unrepeated(rows * times * heads * head_dim);
                maker.g.matrix(&name, DType::F32, rows, times * heads * head_dim).unwrap()
            });
            let (positions, tokens) = (maker.g.embed_position(positions, 0).unwrap(), maker.g.embed(tokens).unwrap());
            maker.g.add(positions, tokens).unwrap()
        });
        let kv = maker.g.cache(keys, values, heads).unwrap();
        let result = maker.g.attention(queries, kv, Attention::default().mask(mask)).unwrap();
        sum = Some(sum.map_or(result, |sum| maker.g.add(sum, result).unwrap()));
    }
    maker.finish(sum.unwrap())
}

/// One key/value head of a layer, with each token's queries of it.
struct Head {
    queries: Vec<Matrix>,
    keys: Matrix,
    values: Matrix,
    scale: f64,
}

impl Head {
    fn weights(&self, query: &[f64], seen: &[usize]) -> Vec<f64> {
        let weights: Vec<f64> = seen.iter().map(|&at| (self.scale * dot(query, &self.keys[at])).exp()).collect();
        let total: f64 = weights.iter().sum();
        weights.iter().map(|weight| weight / total).collect()
    }

    /// The positions that each token sees under `op`'s budget. The kernels that rank pages have an oracle of their own.
    fn budgeted(&self, op: &AttentionOp, decodes_from: usize, similarity: f64) -> Vec<Vec<usize>> {
        let (chosen, recent) = op.budget.map_or((LONGEST, 0), |budget| (budget.chosen, budget.recent));
        let (isa, dim) = (Isa::best(), op.spec.head_dim());
        let floats = |rows: &[Vec<f64>]| -> Vec<f32> { rows.iter().flatten().map(|&x| x as f32).collect() };
        let bounds = self.keys.chunks_exact(PAGE_POSITIONS).map(|page| {
            let (mut keys, mut bounds) = (vec![0; KvType::F32.half_bytes(dim)], vec![0; bounds_bytes(dim)]);
            KvSlots::new(KvType::F32, KvHalf::Keys, dim, &mut keys, 0..page.len())
                .write(isa, Rows::new(&floats(page), dim));
            key_bounds(isa, KvType::F32, dim, &keys, &mut bounds);
            bounds
        });
        let bounds: Vec<Vec<u8>> = bounds.collect();
        let seen = |at: usize| {
            let pages = at / PAGE_POSITIONS + 1;
            if at < decodes_from || pages <= 1 + chosen + recent {
                return (0..=at).collect();
            }
            let (before, own) = (&self.queries[at - 1], &self.queries[at]);
            let cosines = before.iter().zip(own).map(|(a, b)| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt());
            let is_close = at > decodes_from && cosines.sum::<f64>() / own.len() as f64 >= similarity;
            let (queries, mut best) = (floats(if is_close { before } else { own }), vec![0.0; chosen]);
            let mut scratch = vec![0.0; selection_scratch_len(&op.spec, chosen)];
            select_pages(isa, &op.spec, &queries, 1..pages - recent, &|page| &bounds[page], &mut best, &mut scratch);
            let is_read = |page: usize| page == 0 || page >= pages - recent || best.contains(&(page as f32));
            (0..=at).filter(|key| is_read(key / PAGE_POSITIONS)).collect()
        };
        (0..self.keys.len()).map(seen).collect()
    }

    /// The same under a limit.
    fn limited(&self, limit: KvLimit, tally: &TallyOp) -> Vec<Vec<usize>> {
        let (mut held, mut totals) = (Vec::new(), vec![0.0f64; self.keys.len()]);
        let seen = |at: usize| {
            if held.len() == limit.positions() {
                let mut older = held[4..held.len() - limit.recent * PAGE_POSITIONS].to_vec();
                older.sort_by(|&a: &usize, &b| totals[a].total_cmp(&totals[b]));
                held.retain(|key| !older[..limit.freed * PAGE_POSITIONS].contains(key));
            }
            held.push(at);
            if (at + 1).is_multiple_of(tally.every) {
                totals.iter_mut().for_each(|total| *total *= f64::from(tally.decay));
                for query in &self.queries[at] {
                    let drawn = held.iter().zip(self.weights(query, &held));
                    let earlier = drawn.filter(|(key, _)| *key / PAGE_POSITIONS < at / PAGE_POSITIONS);
                    earlier.for_each(|(&key, weight)| totals[key] += weight);
                }
            }
            held.clone()
        };
        (0..self.keys.len()).map(seen).collect()
    }
}

/// The output for each of `tokens`.
fn oracle(model: &Model, tokens: &[u32], decodes_from: usize, similarity: f64) -> Matrix {
    let (graph, values) = (&model.graph, interpreter::inputs_of_attention(model, tokens));
    let mut sums = vec![vec![0.0; graph.node(graph.output()).width]; tokens.len()];
    for node in graph.nodes() {
        let Op::Attention(op) = &node.op else { continue };
        let (dim, width) = (op.spec.head_dim(), op.spec.group_width());
        let tally = graph.nodes().iter().find_map(|node| match &node.op {
            Op::Tally(tally) if tally.attention.layer == op.layer => Some(tally),
            _ => None,
        });
        for index in 0..node.width / width {
            let part = |input: usize, len: usize| {
                values[node.inputs[input].index()].iter().map(move |row| row[index * len..][..len].to_vec())
            };
            let queries = part(0, width).map(|row| row.chunks(dim).map(<[f64]>::to_vec).collect()).collect();
            let head = Head {
                queries,
                keys: part(1, dim).collect(),
                values: part(2, dim).collect(),
                scale: op.spec.scale().into(),
            };
            let seen = match (op.spec.mask(), graph.kv_retention()) {
                (Mask::Window(window), _) => {
                    (1..=tokens.len()).map(|end| (end.saturating_sub(window)..end).collect()).collect()
                }
                (_, KvRetention::Limited(limit)) => head.limited(limit, tally.unwrap()),
                _ => head.budgeted(op, decodes_from, similarity),
            };
            for ((sums, queries), seen) in sums.iter_mut().zip(&head.queries).zip(&seen) {
                for (sums, query) in sums[index * width..].chunks_mut(dim).zip(queries) {
                    for (&at, weight) in seen.iter().zip(head.weights(query, seen)) {
                        sums.iter_mut().zip(&head.values[at]).for_each(|(sum, value)| *sum += weight * value);
                    }
                }
            }
        }
    }
    sums
}

/// Odd seeds have a limit, and even ones a budget.
fn case(seed: u64) -> (Model, Vec<(Vec<u32>, usize)>, Random, f64) {
    let (mut random, positions) = (Random::new(seed), 256 + 64 * (seed as usize / 2 % 2));
    // Random queries are closer than a right angle half the time.
    let similarity = [0.0, 0.0, 1.0][seed as usize / 2 % 3];
    let approximations = match seed % 2 {
        0 => Approximations::new().attention_budget(positions).reselect_below(similarity),
        _ => Approximations::new().kv_limit(positions),
    };
    let Model { graph, tensors } = model(&mut random);
    let model = Model { graph: Arc::new(graph.approximate(&approximations).unwrap()), tensors };
    let text =
        |len| ((0..len).map(|_| random.below(VOCABULARY) as u32).collect(), 1 + random.below(len) / 2 + len / 2 - 1);
    let texts = [LONGEST, 330].map(text).into();
    (model, texts, random, similarity.into())
}

pub(super) fn matches_the_oracle(seed: u64, step: Step) {
    let (model, texts, mut random, similarity) = case(seed);
    let pool = KvPool::for_graph(&model.graph, KvType::F32);
    let mut runtime = checks::random_setting(&model, 0, Isa::best(), &mut random);
    let results = checks::run((&mut runtime, &model.graph), &pool, &texts, &mut random, step);
    for ((text, wanted), got) in texts.iter().zip(results) {
        let want = oracle(&model, text, checks::decodes_from(text), similarity);
        for (position, got) in (text.len() - wanted..text.len()).zip(got) {
            let error = got[0].iter().zip(&want[position]).map(|(&got, want)| (f64::from(got) - want).abs());
            assert!(error.fold(0.0, |most: f64, error| most + error) < 1e-4, "seed {seed}, at {position}");
        }
    }
}

#[test]
fn budgets_and_limits_match_the_oracle() {
    (2..12).for_each(|seed| matches_the_oracle(seed, shuffle::step));
}

#[test]
fn no_setting_changes_a_bit_of_a_budget_or_a_limit() {
    for seed in 12..20 {
        let (model, texts, mut random, _) = case(seed);
        let pool = KvPool::for_graph(&model.graph, KvType::ALL[seed as usize / 2 % 4]);
        let results = [0, 1, 2].map(|executor| {
            let mut runtime = checks::random_setting(&model, executor, Isa::best(), &mut random);
            checks::bits(&checks::run(
                (&mut runtime, &model.graph),
                &pool,
                &texts,
                &mut random,
                checks::ON_THE_EXECUTOR,
            ))
        });
        assert!(results[0] == results[1] && results[0] == results[2], "seed {seed}");
        assert_eq!(pool.pages_in_use(), 0);
    }
}

#[test]
fn a_limited_cache_stays_within_its_pages_and_refuses_what_it_cannot_undo() {
    let (model, texts, ..) = case(1);
    let (pool, mut runtime) = (KvPool::for_graph(&model.graph, KvType::F16), model.runtime(0).build().unwrap());
    let pool = pool.clone().with_limit(pool.pages_for(LONGEST, 1));
    let mut cache = pool.cache();
    for token in texts[0].0.chunks(1) {
        cache.reserve(1).unwrap();
        runtime.step(&mut [Sequence::new(&mut cache, token)]).unwrap();
    }
    assert_eq!((cache.room(), cache.reach(LONGEST - 1)), (512 - LONGEST, 0));
    assert!(matches!(cache.reserve(513 - LONGEST), Err(Error::Misuse(_))));
    cache.reserve(1).unwrap();
    assert!(matches!(runtime.step(&mut [Sequence::new(&mut cache, &[1]).drafts(1)]), Err(Error::Misuse(_))));
}

#[test]
fn a_snapshot_between_an_eviction_and_its_step_resumes() {
    let (model, texts, ..) = case(1);
    let (pool, mut runtime) = (KvPool::for_graph(&model.graph, KvType::F16), model.runtime(0).build().unwrap());
    let (mut cache, (prompt, rest)) = (pool.cache(), texts[0].0.split_at(256));
    cache.reserve(prompt.len()).unwrap();
    runtime.step(&mut [Sequence::new(&mut cache, prompt)]).unwrap();
    let before = cache.snapshot().to_bytes();
    cache.reserve(1).unwrap();
    let after = cache.snapshot().to_bytes();
    assert!(after.len() < before.len());
    let outputs = [before, after].map(|bytes| {
        let snapshot = pool.snapshot_from_bytes(prompt.len(), &bytes).unwrap();
        let mut cache = crate::KvCache::resume(&pool, cache.pages().to_vec(), &snapshot).unwrap();
        cache.reserve(9).unwrap();
        runtime.step(&mut [Sequence::new(&mut cache, &rest[..9])]).unwrap().row(0).to_vec()
    });
    assert_eq!(outputs[0], outputs[1]);
}

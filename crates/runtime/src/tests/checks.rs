//! What must hold for every graph. It uses only the public API, so that the fuzzer can share it.

use std::sync::{Arc, LazyLock};

use corewise_exec::{Executor, policy};
use corewise_graph::{Approximations, Graph, RowSet, Target};
use corewise_kernels::{Isa, KvType, PAGE_POSITIONS, Rows};

use super::random_graph::{self, Demands, Model, Random, input_row};
use super::{Error, KvCache, KvPage, KvPool, MAX_DRAFTS, Runtime, RuntimeBuilder, Sequence, Weights, interpreter};

/// A way to run a step.
pub(super) type Step = for<'a> fn(&'a mut Runtime, &mut [Sequence<'_>], &mut Random) -> Result<Rows<'a, f32>, Error>;

pub(super) const ON_THE_EXECUTOR: Step = |runtime, sequences, _| runtime.step(sequences);

pub(super) static EXECUTORS: LazyLock<Vec<Arc<Executor>>> = LazyLock::new(|| {
    let build = |(threads, name)| Executor::builder().threads(threads).policy(policy::by_name(name).unwrap()).build();
    [(1, "locality"), (2, "static"), (5, "locality")].map(|setting| Arc::new(build(setting).unwrap())).into()
});

impl Model {
    pub(super) fn runtime(&self, executor: usize) -> RuntimeBuilder {
        let executor = EXECUTORS[executor].clone();
        let weights = Weights::load(self.graph.weights(), &self.tensors, &executor).unwrap();
        Runtime::builder(self.graph.clone(), Arc::new(weights), executor)
    }
}

/// For one token, a row of each of the graph's outputs.
pub(super) type Outputs = Vec<Vec<f32>>;

/// The floats of each of the graph's inputs for `tokens`.
fn floats(graph: &Graph, tokens: &[u32]) -> Vec<Vec<f32>> {
    let rows = |index, width| tokens.iter().flat_map(move |&token| input_row(index, width, token));
    graph.inputs().iter().enumerate().map(|(index, input)| rows(index, input.width).collect()).collect()
}

fn with_inputs<'a>(sequence: Sequence<'a>, graph: &'a Graph, floats: &'a [Vec<f32>]) -> Sequence<'a> {
    graph.inputs().iter().zip(floats).fold(sequence, |sequence, (input, floats)| sequence.input(&input.name, floats))
}

/// Runs a step, and gives the outputs of those `tokens` that asked for them, by their places in the step.
fn outputs(
    (runtime, graph): (&mut Runtime, &Graph),
    sequences: &mut [Sequence<'_>],
    tokens: &[usize],
    random: &mut Random,
    step: Step,
) -> Vec<Outputs> {
    let main = step(runtime, sequences, random).unwrap();
    assert_eq!(main.rows(), tokens.len());
    let mut outputs: Vec<Outputs> = (0..main.rows()).map(|row| vec![main.row(row).to_vec()]).collect();
    for (name, value) in graph.named_outputs() {
        let (rows, is_gathered) = (runtime.output(name).unwrap(), graph.node(*value).rows == RowSet::Outputs);
        for (row, (outputs, &token)) in outputs.iter_mut().zip(tokens).enumerate() {
            outputs.push(rows.row(if is_gathered { row } else { token }).to_vec());
        }
    }
    outputs
}

/// The places in a step of the last tokens of sequences that have so many tokens and outputs.
fn last_tokens(sequences: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    let mut end = 0;
    let last = sequences.flat_map(|(tokens, outputs)| {
        end += tokens;
        end - outputs..end
    });
    last.collect()
}

/// As [`run`], in one step and with no caches.
fn run_whole(
    (runtime, graph): (&mut Runtime, &Graph),
    texts: &[(Vec<u32>, usize)],
    random: &mut Random,
    step: Step,
) -> Vec<Vec<Outputs>> {
    let floats: Vec<_> = texts.iter().map(|(text, _)| floats(graph, text)).collect();
    let sequences = texts.iter().zip(&floats);
    let sequences = sequences
        .map(|((text, wanted), floats)| with_inputs(Sequence::of_tokens(text).outputs(*wanted), graph, floats));
    let tokens = last_tokens(texts.iter().map(|(text, wanted)| (text.len(), *wanted)));
    let mut outputs = outputs((runtime, graph), &mut sequences.collect::<Vec<_>>(), &tokens, random, step).into_iter();
    texts.iter().map(|(_, wanted)| outputs.by_ref().take(*wanted).collect()).collect()
}

/// Each sequence's outputs, for its last `wanted` tokens, from ragged steps of random sizes. Steps end in drafts, some of
/// them wrong and then undone, and between steps a cache may be swapped for one that should be as good.
pub(super) fn run(
    (runtime, graph): (&mut Runtime, &Graph),
    pool: &KvPool,
    texts: &[(Vec<u32>, usize)],
    random: &mut Random,
    step: Step,
) -> Vec<Vec<Outputs>> {
    let mut caches: Vec<_> = texts.iter().map(|_| pool.cache()).collect();
    let mut results = vec![Vec::new(); texts.len()];
    while caches.iter().zip(texts).any(|(cache, (text, _))| cache.len() < text.len()) {
        let most = random.pick(&[1, 3, 40, 150]);
        // For each: the tokens, the length to go back to, and the right outputs and wrong drafts that they end with.
        let mut parts = Vec::new();
        for (cache, (text, wanted)) in caches.iter_mut().zip(texts) {
            let (start, end) = (cache.len(), text.len().min(cache.len() + random.below(most + 1)));
            let end = end.min(start.saturating_add(cache.room()));
            let wrong = random.pick(&[0, 0, 1, 3, MAX_DRAFTS]).min(pool.max_drafts());
            let drafts = (0..wrong).map(|_| random.below(random_graph::VOCABULARY) as u32);
            let tokens: Vec<u32> = text[start..end].iter().copied().chain(drafts).collect();
            cache.reserve(tokens.len()).unwrap();
            parts.push((tokens, end, end.saturating_sub(start.max(text.len() - wanted)), wrong));
        }
        let floats: Vec<_> = parts.iter().map(|(tokens, ..)| floats(graph, tokens)).collect();
        let sequences = caches.iter_mut().zip(&parts).zip(floats.iter().zip(texts)).map(
            |((cache, (tokens, _, right, wrong)), (floats, (text, _)))| {
                let sequence = with_inputs(Sequence::new(cache, tokens), graph, floats);
                let drafts = (wrong + random.below(MAX_DRAFTS - wrong + 1)).min(pool.max_drafts());
                sequence.outputs(right + wrong).drafts(drafts).decodes_from(decodes_from(text))
            },
        );
        let tokens = last_tokens(parts.iter().map(|(tokens, _, right, wrong)| (tokens.len(), right + wrong)));
        let outputs = outputs((runtime, graph), &mut sequences.collect::<Vec<_>>(), &tokens, random, step);
        let mut row = 0;
        for ((cache, results), (_, end, right, wrong)) in caches.iter_mut().zip(&mut results).zip(parts) {
            results.extend_from_slice(&outputs[row..row + right]);
            row += right + wrong;
            if wrong > 0 {
                cache.truncate(end);
            }
            assert_eq!(cache.len(), end);
            swap(cache, pool, random);
        }
    }
    results
}

/// Where the prompt of a text ends.
pub(super) fn decodes_from(text: &[u32]) -> usize {
    text.len() * 2 / 3
}

/// Half the time, with its heads rotated if they can be.
fn maybe_rotated(model: Model) -> Model {
    let rotates = model.graph.nodes().len().is_multiple_of(2);
    let rotated = model.graph.approximate(&Approximations::new().kv_rotation(rotates));
    Model { graph: rotated.map_or(model.graph, Arc::new), ..model }
}

/// Maybe replaces `cache` with a fork, or with one that resumes from its snapshot, in memory or as bytes.
fn swap(cache: &mut KvCache, pool: &KvPool, random: &mut Random) {
    let copy = |(index, page): (usize, &KvPage)| {
        let mut bytes = vec![0; pool.page_bytes()];
        page.copy_filled(PAGE_POSITIONS.min(cache.len() - index * PAGE_POSITIONS), &mut bytes);
        pool.page_from_bytes(&bytes).unwrap()
    };
    *cache = match random.below(6) {
        0 => cache.clone(),
        1 => KvCache::resume(pool, cache.pages().to_vec(), &cache.snapshot()).unwrap(),
        2 => {
            let snapshot = pool.snapshot_from_bytes(cache.len(), &cache.snapshot().to_bytes()).unwrap();
            KvCache::resume(pool, cache.pages().iter().enumerate().map(copy).collect(), &snapshot).unwrap()
        }
        _ => return,
    };
}

fn texts(random: &mut Random) -> Vec<(Vec<u32>, usize)> {
    let text = |random: &mut Random| {
        let longest = random.pick(&[4, 40, 140]);
        let len = 1 + random.below(longest);
        let wanted = random.pick(&[1, len]);
        ((0..len).map(|_| random.below(random_graph::VOCABULARY) as u32).collect(), wanted)
    };
    (0..1 + random.below(3)).map(|_| text(random)).collect()
}

pub(super) fn random_setting(model: &Model, executor: usize, isa: Isa, random: &mut Random) -> Runtime {
    let target = Target::new(random.pick(&[1, 2, 3, 24]), random.pick(&[4 << 10, 64 << 10, 1 << 20]));
    model
        .runtime(executor)
        .isa(isa)
        .target(target)
        .fusion(random.below(4) > 0)
        .tiling(random.below(4) > 0)
        .build()
        .unwrap()
}

fn demands(random: &mut Random) -> Demands {
    random.pick(&[Demands::Inputs, Demands::Inputs, Demands::Inputs, Demands::WholeSequences])
}

pub(super) fn bits(results: &[Vec<Outputs>]) -> Vec<u32> {
    results.iter().flatten().flatten().flatten().map(|x| x.to_bits()).collect()
}

pub(super) fn matches_the_interpreter(random: &mut Random, step: Step) {
    let (quantized, demands) = (random.below(2) == 0, demands(random));
    let model = maybe_rotated(Model::demanding(random, quantized, demands));
    let (texts, isa) =
        (texts(random), random.pick(&Isa::available().filter(|isa| !isa.rounds_to_bf16()).collect::<Vec<_>>()));
    let pool = KvPool::for_graph(&model.graph, KvType::F32);
    let runtime = (&mut random_setting(&model, 0, isa, random), &*model.graph);
    let results = match demands {
        Demands::WholeSequences => run_whole(runtime, &texts, random, step),
        _ => run(runtime, &pool, &texts, random, step),
    };

    // Rounding to bytes errs by up to 0.4% of a block's largest value in each matmul. Floats only reorder sums.
    let tolerance = if quantized { 0.05 } else { 2e-4 };
    for ((text, wanted), got) in texts.iter().zip(&results) {
        let want = interpreter::run(&model, text);
        assert_eq!(got.len(), *wanted);
        let tokens = got.iter().zip(text.len() - wanted..);
        for (got, want) in tokens.flat_map(|(got, token)| got.iter().zip(want.iter().map(move |want| &want[token]))) {
            assert_eq!(got.len(), want.len());
            let squares: f64 = got.iter().zip(want).map(|(&got, want)| (f64::from(got) - want).powi(2)).sum();
            let error = (squares / want.iter().map(|x| x * x + 1.0).sum::<f64>()).sqrt();
            assert!(error < tolerance, "off by {error} on {isa}:\n{}", model.graph);
        }
    }
}

/// `step` stands in for the executor of one thread.
pub(super) fn no_setting_changes_a_bit(random: &mut Random, step: Step) {
    let demands = demands(random);
    let model = maybe_rotated(Model::demanding(random, true, demands));
    let (texts, pool) = (texts(random), KvPool::for_graph(&model.graph, random.pick(KvType::ALL)));
    let run = |runtime: &mut Runtime, pool: &KvPool, texts: &[(Vec<u32>, usize)], random: &mut Random, step: Step| {
        match demands {
            Demands::WholeSequences => run_whole((runtime, &model.graph), texts, random, step),
            _ => run((runtime, &model.graph), pool, texts, random, step),
        }
    };
    let mut plain = model.runtime(0).fusion(false).tiling(false).build().unwrap();
    let alone: Vec<_> =
        texts.chunks(1).flat_map(|text| run(&mut plain, &pool, text, random, ON_THE_EXECUTOR)).collect();
    for (executor, step) in [step, ON_THE_EXECUTOR, ON_THE_EXECUTOR].into_iter().enumerate() {
        let mut runtime = random_setting(&model, executor, Isa::best(), random);
        assert!(bits(&run(&mut runtime, &pool, &texts, random, step)) == bits(&alone), "{}", model.graph);
    }
    assert_eq!(pool.pages_in_use(), 0);
}

//! Weights that are read as steps need them: the same bits, the budget, and reads that fail.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use corewise_graph::{DType, Target, WeightInfo};
use corewise_kernels::KvType;
use proptest::prelude::*;

use super::checks::EXECUTORS;
use super::pages::{allocations, feed, text};
use super::pruning::pruned_layers;
use super::random_graph::{Maker, Model, Random, VOCABULARY};
use crate::stream::Split;
use crate::{Error, KvPool, MatrixReader, Residency, Runtime, RuntimeBuilder, Sequence, WeightSource, Weights};

type Failure = Box<dyn StdError + Send + Sync>;

/// How a read goes wrong.
#[derive(Clone, Copy, Debug)]
pub(super) enum Mishap {
    Error,
    Short,
    Panic,
}

/// Counts what is read, and spoils the read with a given number.
struct Disk {
    tensors: HashMap<String, Vec<u8>>,
    reads: AtomicUsize,
    bytes: AtomicUsize,
    /// The most that a reader's thread allocated between two of its reads.
    allocations: AtomicUsize,
    bad_read: AtomicUsize,
    mishap: Mishap,
}

pub(super) struct Source(Arc<Disk>);
struct Reader(Arc<Disk>, Vec<u8>);

impl Source {
    pub(super) fn new(model: &Model, mishap: Mishap) -> Self {
        let (reads, bytes, allocations) = Default::default();
        let (tensors, bad_read) = (model.tensors.clone(), usize::MAX.into());
        Self(Arc::new(Disk { tensors, reads, bytes, allocations, bad_read, mishap }))
    }
}

impl WeightSource for Source {
    fn read(&self, weight: &WeightInfo, bytes: Range<usize>, consume: &mut dyn FnMut(&[u8])) -> Result<(), Failure> {
        self.0.tensors.read(weight, bytes, consume)
    }

    fn stream(&self, matrix: &WeightInfo) -> Result<Box<dyn MatrixReader>, Failure> {
        Ok(Box::new(Reader(self.0.clone(), self.0.tensors[&matrix.name].clone())))
    }

    fn spill(&self, columns: &[u8]) -> Result<Box<dyn MatrixReader>, Failure> {
        Ok(Box::new(Reader(self.0.clone(), columns.to_vec())))
    }
}

impl MatrixReader for Reader {
    fn read<'a>(&self, bytes: Range<usize>, buffer: &'a mut [u8]) -> Result<&'a [u8], Failure> {
        thread_local!(static SEEN: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(None) });
        let (disk, now) = (&self.0, allocations());
        disk.allocations.fetch_max(now - SEEN.replace(Some(now)).unwrap_or(now), Relaxed);
        disk.bytes.fetch_add(bytes.len(), Relaxed);
        let out = &mut buffer[7..][..bytes.len()];
        if disk.reads.fetch_add(1, Relaxed) == disk.bad_read.load(Relaxed) {
            return match disk.mishap {
                Mishap::Error => Err("the disk is on fire".into()),
                Mishap::Short => Ok(&out[1..]),
                Mishap::Panic => std::panic::resume_unwind(Box::new(())),
            };
        }
        out.copy_from_slice(&self.1[bytes]);
        Ok(out)
    }
}

pub(super) fn builder(model: &Model, weights: Weights, executor: usize) -> (RuntimeBuilder, Arc<Weights>) {
    let weights = Arc::new(weights);
    (Runtime::builder(model.graph.clone(), weights.clone(), EXECUTORS[executor].clone()), weights)
}

/// The bits of all outputs of a prompt in three steps, one of which wants none, and of some single tokens.
pub(super) fn outputs(runtime: &mut Runtime, model: &Model) -> Result<Vec<u32>, Error> {
    let (mut cache, mut bits) = (KvPool::for_graph(&model.graph, KvType::F16).cache(), Vec::new());
    for (len, stride, wanted) in [(9, 2, 0), (70, 3, 1), (5, 7, 5), (1, 1, 1), (2, 11, 1), (1, 1, 1)] {
        cache.reserve(len as usize)?;
        let tokens = text(len, stride);
        let got = runtime.step(&mut [Sequence::new(&mut cache, &tokens).outputs(wanted)])?;
        bits.extend((0..wanted).flat_map(|row| got.row(row)).map(|x| x.to_bits()));
    }
    Ok(bits)
}

/// Twelve layers, each of a mixture or of two dense matrices. A matrix of the latter is read in several pieces.
fn layered(is_mixture: bool) -> Model {
    let mut random = Random::new(3);
    let mut maker = Maker::new(&mut random, true);
    let mut x = (maker.matrix(VOCABULARY, 256, 1.0).and_then(|table| maker.g.embed(table)).unwrap(), 256);
    for layer in 0..12 {
        maker.g.scope(format!("layers.{layer}.mlp"));
        x.0 = maker.g.plain_rms_norm(x.0, x.1, 1e-9).unwrap();
        x = if is_mixture {
            maker.mixture(x.0, x.1).unwrap()
        } else {
            let name = maker.store(DType::F32, 256 * 1040, 0.1);
            let inner = maker.g.matrix(&name, DType::F32, 1040, 256).and_then(|up| maker.g.matmul(x.0, up)).unwrap();
            (maker.project(inner, 1040, 256).unwrap(), 256)
        };
    }
    maker.finish(x.0)
}

pub(super) fn residency(model: &Model, source: &impl WeightSource) -> Residency {
    Residency::new(model.graph.weights(), &[&model.graph], source)
}

fn within(model: &Model, source: &Source, budget: usize, executor: usize) -> (Runtime, Arc<Weights>) {
    let weights = Weights::load_within(residency(model, source), budget, source, &EXECUTORS[executor]).unwrap();
    let (builder, weights) = builder(model, weights, executor);
    (builder.build().unwrap(), weights)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn the_smallest_cache_that_is_accepted_changes_no_bit(seed: u64) {
        let mut random = Random::new(seed);
        let model = Model::random(&mut random, true);
        let (source, executor) = (Source::new(&model, Mishap::Error), random.below(EXECUTORS.len()));
        let (target, fusion) = (Target::new(random.pick(&[1, 3, 24]), 64 << 10), random.below(4) > 0);
        let attempt = |matrices| {
            let split = Split::everything(&model.graph, &source, matrices);
            let weights = Weights::load_split(split, &source, &EXECUTORS[executor]).unwrap();
            let mut runtime = builder(&model, weights, executor).0.target(target).fusion(fusion).build().unwrap();
            outputs(&mut runtime, &model).inspect_err(|error| assert!(error.to_string().contains("fused with"))).ok()
        };
        let expected = outputs(&mut model.runtime(0).build().unwrap(), &model).unwrap();
        assert!((1..20).find_map(attempt) == Some(expected), "{}", model.graph);
    }
}

#[test]
fn every_budget_is_kept_and_gives_the_same_bits() {
    for model in [layered(true), layered(false), pruned_layers()] {
        let source = Source::new(&model, Mishap::Error);
        let (minimum, total) = (residency(&model, &source).minimum(), Weights::size(model.graph.weights()));
        let error = Weights::load_within(residency(&model, &source), minimum - 1, &source, &EXECUTORS[0]).unwrap_err();
        assert!(matches!(error, Error::Budget { minimum: named, .. } if named == minimum) && minimum < total);

        let (mut runtime, whole) = within(&model, &source, total, 0);
        let (expected, contents) =
            (outputs(&mut runtime, &model).unwrap(), whole.contents().collect::<Vec<_>>().concat());
        assert_eq!((whole.streaming(), source.0.reads.load(Relaxed)), (None, 0));

        let mut rates = Vec::new();
        for (executor, budget) in [minimum, (minimum + total) / 2, total - 1].into_iter().enumerate() {
            let (mut runtime, weights) = within(&model, &source, budget, executor);
            source.0.bytes.store(0, Relaxed);
            assert!(outputs(&mut runtime, &model).unwrap() == expected);
            let streaming = weights.streaming().unwrap();
            assert!(streaming.resident + streaming.cache <= budget as u64);
            // Columns that lie close together are read with those between them.
            let (read, has_gaps) = (
                source.0.bytes.load(Relaxed) as u64,
                model.graph.weights().iter().any(|it| it.column_layout().is_some()),
            );
            assert!(streaming.read == read || has_gaps && streaming.read < read);
            rates.push(streaming.hit_rate().unwrap());

            let mut read = Vec::new();
            weights.read_contents(&mut |piece| read.extend_from_slice(piece)).unwrap();
            assert!(read == contents);
        }
        assert!(rates[0] < rates[1] && rates[1] < rates[2], "{rates:?}");
    }
}

#[test]
fn a_matrix_that_cannot_be_streamed_is_named() {
    let model = layered(true);
    let residency = residency(&model, &model.tensors);
    assert_eq!(residency.minimum(), Weights::size(model.graph.weights()));
    assert!(residency.obstacle().unwrap().to_string().contains("cannot be streamed, as its source"));
}

#[test]
fn a_bad_read_fails_its_step_with_the_cause_and_leaves_nothing_behind() {
    let mishaps = [(Mishap::Error, "on fire"), (Mishap::Short, "did not deliver"), (Mishap::Panic, "panicked")];
    for model in [layered(true), layered(false), pruned_layers()] {
        let (pool, tokens) = (KvPool::for_graph(&model.graph, KvType::F16), text(20, 3));
        let expected = feed(&mut model.runtime(0).build().unwrap(), &mut pool.cache(), &tokens);
        for (executor, (mishap, cause)) in mishaps.into_iter().enumerate() {
            let source = Source::new(&model, mishap);
            let (mut runtime, _) = within(&model, &source, residency(&model, &source).minimum(), executor);
            for delay in [0, 1, 5, 17] {
                source.0.bad_read.store(source.0.reads.load(Relaxed) + delay, Relaxed);
                let mut cache = pool.cache();
                cache.reserve(tokens.len()).unwrap();
                let error = runtime.step(&mut [Sequence::new(&mut cache, &tokens)]).unwrap_err();
                assert!(error.to_string().contains(cause) && cache.is_empty(), "{error}");
                assert!(feed(&mut runtime, &mut cache, &tokens) == expected);
            }
        }
    }
}

#[test]
fn runtimes_on_different_executors_take_turns_with_one_cache() {
    let model = layered(true);
    let (source, expected) =
        (Source::new(&model, Mishap::Error), outputs(&mut model.runtime(0).build().unwrap(), &model));
    let (_, weights) = within(&model, &source, residency(&model, &source).minimum(), 0);
    std::thread::scope(|scope| {
        for executor in EXECUTORS.iter() {
            let mut runtime = Runtime::builder(model.graph.clone(), weights.clone(), executor.clone()).build().unwrap();
            let (model, expected) = (&model, expected.as_ref().unwrap());
            scope.spawn(move || assert!(outputs(&mut runtime, model).unwrap() == *expected));
        }
    });
}

#[test]
fn a_warm_step_that_reads_allocates_nothing_on_any_thread() {
    for model in [layered(true), layered(false), pruned_layers()] {
        let source = Source::new(&model, Mishap::Error);
        let (mut runtime, _) = within(&model, &source, residency(&model, &source).minimum(), 0);
        let (mut cache, tokens) = (KvPool::for_graph(&model.graph, KvType::F16).cache(), text(30, 5));
        feed(&mut runtime, &mut cache, &tokens);
        feed(&mut runtime, &mut cache, &[1]);
        cache.reserve(100).unwrap();
        let (before, reads) = (allocations(), source.0.reads.load(Relaxed));
        for step in [&tokens[..], &[2], &[3], &tokens[1..], &[4]] {
            runtime.step(&mut [Sequence::new(&mut cache, step)]).unwrap();
        }
        assert_eq!((allocations(), source.0.allocations.load(Relaxed)), (before, 0));
        assert!(source.0.reads.load(Relaxed) > reads + 20);
    }
}

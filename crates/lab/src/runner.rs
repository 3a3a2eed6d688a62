//! The one place that knows how to make a model do a workload. Benchmarks, profiles and sweeps all go through it.

use std::ops::Range;
use std::time::{Duration, Instant};

use corewise_engine::{Batch, Encoder, Kind, Model, Options, Outputs, Passage, Prompt, Task};
use corewise_runtime::Runtime;

use crate::demand::Meter;
use crate::profile::{Recorder, Setting};
use crate::routing::Routing;
use crate::workload::Step;
use crate::{Counters, Demand, Error, Phase, Profile, Result, Workload, host};

/// Runs workloads on a model, on the driver that sessions and the server use. Decoding includes the sampling.
#[derive(Debug)]
pub struct Runner {
    model: Model,
    users: Users,
}

#[derive(Debug)]
enum Users {
    Generating(Box<Batch>),
    Encoding(Box<Encoder>),
}

impl Runner {
    /// A runner with empty caches.
    pub fn new(model: &Model) -> Result<Self> {
        let users = if Task::of(model.kind()) == Task::Generate {
            let mut batch = model.batch(0)?;
            // A workload cuts its own steps.
            batch.set_step_tokens(usize::MAX);
            Users::Generating(Box::new(batch))
        } else {
            Users::Encoding(Box::new(model.within_context(model.declared_context_length()).encoder()?))
        };
        Ok(Self { model: model.clone(), users })
    }

    /// Compiles the plans that `workload` uses and touches their memory, by running a step of each size.
    pub fn warm_up(&mut self, workload: Workload) -> Result<()> {
        self.rewind(workload)?;
        if workload.phase == Phase::Decode { self.run(Workload { tokens: 1, ..workload }) } else { self.run(workload) }
    }

    /// How long `workload` takes. Filling the caches to its depth is not counted.
    pub fn time(&mut self, workload: Workload) -> Result<Duration> {
        self.rewind(workload)?;
        let start = Instant::now();
        self.run(workload)?;
        Ok(start.elapsed())
    }

    /// The least that `workload` must read and multiply.
    pub fn demand(&mut self, workload: Workload) -> Result<Demand> {
        let (kv_type, steps) = (self.model.kv_type(), self.steps(workload)?);
        let demand = |step: Step| {
            let plan = self.runtime(step).plan(step.rows(), step.outputs())?;
            Ok(Meter::new(plan, kv_type, step, &Routing::random(plan, step, step.depth as u64)).total())
        };
        steps.into_iter().map(demand).sum()
    }

    /// Runs `workload` twice: plainly, for its speed and the counters, and then traced. The profile calls the model
    /// `name`.
    pub fn profile(&mut self, name: &str, workload: Workload) -> Result<Profile> {
        self.rewind(workload)?;
        let model = self.model.clone();
        let (executor, mut time) = (model.executor(), Ok(Duration::ZERO));
        let counters = Counters::around(executor, || time = self.time(workload));
        let time = time?;

        let setting = Setting::new(name, &host::name(), executor.policy().name(), executor.threads(), workload);
        let mut recorder = Recorder::new(setting, executor.worker_cpus(), self.model.kv_type());
        self.rewind(workload)?;
        let steps = self.steps(workload)?;
        self.runtime(steps[0]).set_tracing(true);
        let traced = steps.iter().copied().try_for_each(|step| {
            self.step(workload.phase, step)?;
            let runtime = self.runtime(step);
            let (plan, trace) = runtime.last_trace().expect("a step has just been traced");
            let loads = runtime.last_expert_loads().iter().map(|(table, tokens)| (table.index(), tokens.clone()));
            recorder.add(step, plan, &Routing::from_loads(loads), &trace);
            Ok(())
        });
        self.runtime(steps[0]).set_tracing(false);
        traced.map(|()| recorder.finish_measured(time, counters))
    }

    fn steps(&self, workload: Workload) -> Result<Vec<Step>> {
        workload.check()?;
        let kind = self.model.kind();
        if workload.for_kind(kind) != Some(workload) {
            return Err(Error::Options(format!("this kind of model cannot run {workload}; an encoder only prefills")));
        }
        Ok(match (kind, workload.phase) {
            (Kind::Decoder, _) => workload.steps().flat_map(|step| step.cut_for(self.model.graph())).collect(),
            (_, Phase::Decode) => {
                workload.depth(0).steps().map(|step| Step { context: workload.depth, ..step }).collect()
            }
            (Kind::EncoderDecoder, _) => workload.whole_steps(0).collect(),
            _ if self.model.outputs() != Outputs::All => workload.whole_steps(1).collect(),
            _ => workload.whole_steps(workload.tokens).collect(),
        })
    }

    /// The runtime that takes `step`.
    fn runtime(&mut self, step: Step) -> &mut Runtime {
        match &mut self.users {
            Users::Encoding(encoder) => encoder.runtime(),
            Users::Generating(batch) => match self.model.kind() {
                Kind::EncoderDecoder if step.context == 0 => batch.source_runtime().expect("it has an encoder"),
                _ => batch.runtime(),
            },
        }
    }

    /// Brings each user to the workload's depth, by really running what is missing, and to the start of any answer.
    fn rewind(&mut self, workload: Workload) -> Result<()> {
        self.steps(workload)?;
        let (model, Workload { phase, tokens, depth, users, .. }) = (&self.model, workload);
        let Users::Generating(batch) = &mut self.users else { return Ok(()) };
        batch.resize(users);
        (0..users).for_each(|user| batch.cancel(user));
        if model.kind() == Kind::EncoderDecoder {
            return if phase == Phase::Decode { read_sources(batch, users, depth, tokens) } else { Ok(()) };
        }
        let (needed, context) = (workload.context(), model.context_length());
        if needed > context {
            return Err(Error::Options(format!("{workload} needs a context of {needed} tokens, not {context}")));
        }
        // A prompt's last token is not decoded. Where that makes a difference, it is the last before the timed ones.
        let lead = usize::from(phase == Phase::Decode && depth > 0 && model.approximations().changes_decoding());
        let (depth, tokens) = (depth - lead, tokens + lead);
        for user in 0..users {
            let filler = ids(model, user, 0..depth);
            let held = batch.tokens(user).iter().zip(&filler).take_while(|(held, wanted)| held == wanted).count();
            batch.truncate(user, held);
            for tokens in filler[held..].chunks(workload.batch) {
                batch.feed(user, tokens, false)?;
                while !batch.is_idle() {
                    batch.step(|_, _| ())?;
                }
            }
            batch.snapshot(user);
        }
        for user in (0..users).filter(|_| phase == Phase::Decode) {
            batch.generate(user, &Prompt::from_tokens(ids(model, user, 0..depth + 1)), &endless(tokens))?;
        }
        (0..lead).try_for_each(|_| Ok(batch.step(|_, _| ())?))
    }

    fn run(&mut self, workload: Workload) -> Result<()> {
        self.steps(workload)?.into_iter().try_for_each(|step| self.step(workload.phase, step))
    }

    fn step(&mut self, phase: Phase, step: Step) -> Result<()> {
        let text = |user| ids(&self.model, user, step.depth..step.depth + step.tokens);
        match &mut self.users {
            Users::Encoding(encoder) => {
                let passages = (0..step.users).map(|user| Passage::from_tokens(&self.model, text(user)));
                for output in encoder.step(&passages.collect::<Result<Vec<_>, _>>()?)? {
                    output?;
                }
            }
            Users::Generating(batch) if phase == Phase::Decode => batch.step(|_, _| ())?,
            Users::Generating(batch) if self.model.kind() == Kind::EncoderDecoder => {
                (0..step.users).for_each(|user| batch.truncate(user, 0));
                read_sources(batch, step.users, step.tokens, 1)?;
                (0..step.users).for_each(|user| batch.cancel(user));
            }
            Users::Generating(batch) => {
                (0..step.users).try_for_each(|user| batch.feed(user, &text(user), step.outputs > 0))?;
                batch.step(|_, _| ())?;
            }
        }
        Ok(())
    }
}

/// Starts each user on an answer of `tokens` tokens to a source of `len`, and reads the sources that are new.
fn read_sources(batch: &mut Batch, users: usize, len: usize, tokens: usize) -> Result<()> {
    let (model, mut unread) = (batch.model().clone(), false);
    for user in 0..users {
        let source = Prompt::from_tokens(ids(&model, user, 0..len));
        let source = source.translated_into(model.tokenizer(), model.tokenizer().languages().next())?;
        unread |= batch.generate(user, &source, &endless(tokens))? == 0;
    }
    if unread {
        batch.step(|_, _| ())?;
    }
    Ok(())
}

/// A greedy answer of just `tokens` tokens. Random weights would repeat one, whose rows would then stay in a cache.
fn endless(tokens: usize) -> Options {
    Options::new().max_tokens(tokens).ignore_eos(true).beams(1).speculate(0).frequency_penalty(1e4)
}

/// A user's tokens at `positions`, scattered over the vocabulary for the same reason.
fn ids(model: &Model, user: usize, positions: Range<usize>) -> Vec<u32> {
    let scatter = |position| (user as u64 * 7919 + position as u64).wrapping_mul(2_654_435_761);
    positions.map(|position| (scatter(position) % model.vocab_size() as u64) as u32).collect()
}

//! Measures attention budgets deep in one text: perplexity, planted facts and decode speed. `scripts/approximations/kv.sh` runs it.
//!
//! ```text
//! long_context quality|speed MODEL TEXT DEPTH STATE SETTING...
//! ```
//!
//! A setting is `dense`, a budget, or a budget and `--reselect-below` as in `2048@1`. The first DEPTH tokens, with the facts
//! among them, are read once and kept in the file STATE. Every run forks from that, which is right because a budget leaves
//! prompts exact. For `speed` a setting may also be a KV type, and STATE may be `-`: every page is then a copy of the first.

use std::error::Error;
use std::time::Instant;

use corewise_engine::{Approximations, KvType, Model};
use corewise_kernels::PAGE_POSITIONS;
use corewise_runtime::{KvCache, Runtime, Sequence};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SCORED_TOKENS: usize = 512;
const TIMED_TOKENS: usize = 24;
const ROUNDS: usize = 7;
const THINGS: &str = "lantern harbour violin glacier orchard compass falcon meadow anvil pyramid \
                      canyon walnut saddle volcano ribbon tunnel kettle desert marble beacon";

/// The start of each fact's sentence, and its number.
fn facts() -> impl Iterator<Item = (String, String)> {
    let number = |index: u64| (10_000 + (index + 1).pow(3) * 2_654_435_761 % 90_000).to_string();
    (0..)
        .zip(THINGS.split_whitespace())
        .map(move |(index, thing)| (format!("\nThe secret number of the {thing} is "), number(index)))
}

/// The text, with the facts spread evenly over its first `depth` tokens.
fn haystack(model: &Model, text: &str, depth: usize) -> Result<Vec<u32>> {
    let (mut tokens, count) = (model.tokenizer().encode(text)?, facts().count());
    if tokens.len() <= depth + SCORED_TOKENS {
        return Err(format!("the text has {} tokens, and needs over {}", tokens.len(), depth + SCORED_TOKENS).into());
    }
    for (index, (start, number)) in facts().enumerate() {
        let at = depth * (2 * index + 1) / (2 * count);
        tokens.splice(at..at, encode(model, &format!("{start}{number}.\n"))?);
    }
    Ok(tokens)
}

fn encode(model: &Model, text: &str) -> Result<Vec<u32>> {
    Ok(model.tokenizer().encode(text)?.into_iter().filter(|&token| Some(token) != model.tokenizer().bos()).collect())
}

/// The bytes of each page of `tokens`.
fn prefill(model: &Model, tokens: &[u32]) -> Result<Vec<u8>> {
    let (mut runtime, mut cache) = (model.runtime()?, model.kv_pool().cache());
    for tokens in tokens.chunks(512) {
        cache.reserve(tokens.len())?;
        runtime.step(&mut [Sequence::new(&mut cache, tokens).outputs(0)])?;
    }
    Ok(cache.pages().iter().map(|page| page.bytes()).collect::<Vec<_>>().concat())
}

struct Run {
    name: String,
    model: Model,
    runtime: Runtime,
    cache: KvCache,
}

impl Run {
    /// Decodes `tokens` in steps of `size` after the haystack, and passes on the logits after each.
    fn decode(&mut self, tokens: &[u32], size: usize, mut take: impl FnMut(&[f32])) -> Result<()> {
        let mut cache = self.cache.clone();
        for tokens in tokens.chunks(size) {
            cache.reserve(tokens.len())?;
            let sequence = Sequence::new(&mut cache, tokens).outputs(size).decodes_from(self.cache.len());
            let logits = self.runtime.step(&mut [sequence])?;
            (0..logits.rows()).for_each(|row| take(logits.row(row)));
        }
        Ok(())
    }

    fn perplexity(&mut self, tokens: &[u32]) -> Result<f64> {
        let (mut targets, mut loss) = (tokens[1..].iter(), 0.0);
        self.decode(&tokens[..tokens.len() - 1], 64, |logits| {
            let target = targets.next().map_or(0.0, |&target| logits[target as usize]);
            loss += logits.iter().map(|logit| f64::from(logit - target).exp()).sum::<f64>().ln();
        })?;
        Ok((loss / (tokens.len() - 1) as f64).exp())
    }

    /// Whether greedy decoding completes the fact. Its start is decoded too, so no token of it gets dense attention.
    fn finds(&mut self, start: &str, number: &str) -> Result<bool> {
        let (lead, tokens) = (encode(&self.model, start)?.len(), encode(&self.model, &format!("{start}{number}"))?);
        let mut likeliest = Vec::new();
        self.decode(&tokens[..tokens.len() - 1], 64, |logits| {
            likeliest
                .extend((0..logits.len() as u32).max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize])));
        })?;
        Ok(likeliest[lead - 1..] == tokens[lead..])
    }
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [mode, path, text, depth, state, settings @ ..] = &args[..] else {
        return Err("usage: long_context quality|speed MODEL TEXT DEPTH STATE SETTING...".into());
    };
    let depth = depth.parse::<usize>()?.next_multiple_of(PAGE_POSITIONS);
    let threads = std::env::var("THREADS").map_or(Ok(2), |threads| threads.parse())?;
    // Pages with bounds serve any budget, and begin with those that have none.
    let first = Model::builder(path.as_str())
        .threads(threads)
        .approximations(Approximations::new().attention_budget(256))
        .load()?;
    let tokens = haystack(&first, &std::fs::read_to_string(text)?, depth)?;
    if state != "-" && !std::fs::exists(state)? {
        std::fs::write(state, prefill(&first, &tokens[..depth])?)?;
    }

    let mut runs = Vec::new();
    for name in settings {
        let (mut builder, mut approximations) = (Model::builder(path.as_str()).beside(&first), Approximations::new());
        match (name.parse::<KvType>(), name.split_once('@')) {
            _ if name == "dense" => {}
            (Ok(kv_type), _) if state == "-" => builder = builder.kv_type(kv_type),
            (_, Some((budget, cosine))) => {
                approximations = approximations.attention_budget(budget.parse()?).reselect_below(cosine.parse()?)
            }
            _ => approximations = approximations.attention_budget(name.parse()?),
        }
        let model = builder.approximations(approximations).load()?;
        let (pool, count) = (model.kv_pool(), depth / PAGE_POSITIONS);
        let (bytes, stride) = match state.as_str() {
            "-" => (prefill(&model, &tokens[..PAGE_POSITIONS])?, 0),
            _ => (std::fs::read(state)?, first.kv_pool().page_bytes()),
        };
        if stride > 0 && bytes.len() != count * stride {
            return Err(format!("{state} is of another model or depth; delete it").into());
        }
        let pages = (0..count).map(|index| pool.page_from_bytes(&bytes[index * stride..][..pool.page_bytes()]));
        let cache = KvCache::from_pages(&pool, pages.collect::<std::result::Result<_, _>>()?, depth)?;
        runs.push(Run { name: name.clone(), runtime: model.runtime()?, model, cache });
    }

    if mode == "speed" {
        return speed(&mut runs, &tokens[depth..][..TIMED_TOKENS]);
    }
    for run in &mut runs {
        let perplexity = run.perplexity(&tokens[depth..=depth + SCORED_TOKENS])?;
        let found = facts().map(|(start, number)| Ok(if run.finds(&start, &number)? { '+' } else { '-' }));
        let found = found.collect::<Result<String>>()?;
        println!("{}: perplexity {perplexity:.3}, facts {} {found}", run.name, found.matches('+').count());
    }
    Ok(())
}

/// The settings take turns. A ratio is to the first, within each round.
fn speed(runs: &mut [Run], tokens: &[u32]) -> Result<()> {
    let mut speeds = vec![Vec::new(); runs.len()];
    for round in 0..=ROUNDS {
        for (run, speeds) in runs.iter_mut().zip(&mut speeds) {
            // The first round compiles the plan.
            let (tokens, start) = (if round == 0 { &tokens[..2] } else { tokens }, Instant::now());
            run.decode(tokens, 1, |_| ())?;
            speeds.extend((round > 0).then(|| tokens.len() as f64 / start.elapsed().as_secs_f64()));
        }
    }
    for (run, own) in runs.iter().zip(&speeds) {
        let mut ratios: Vec<f64> = own.iter().zip(&speeds[0]).map(|(own, first)| own / first).collect();
        let mut own = own.clone();
        [&mut own, &mut ratios].into_iter().for_each(|each| each.sort_by(f64::total_cmp));
        let [low, median, high] = [0, ROUNDS / 2, ROUNDS - 1].map(|rank| ratios[rank]);
        println!("{}: {:.1} tokens/s, {median:.2}x ({low:.2} to {high:.2})", run.name, own[ROUNDS / 2]);
    }
    Ok(())
}

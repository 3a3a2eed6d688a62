//! The frequencies of rotary position embeddings. Every supported scaling is a divisor on each frequency.

use std::f64::consts::TAU;

use corewise_graph::{DType, RopePairs};
use serde_json::Value as Json;

use crate::config::Config;
use crate::error::Result;
use crate::net::shaped;

const DEFAULT_THETA: f64 = 10_000.0;
const WHOLE_HEADS: &str = "RoPE over whole heads";
/// Where llama.cpp's converter leaves the divisors of llama3 scaling.
pub(crate) const DIVISORS: &str = "rope_freqs.weight";

pub(crate) struct Rope {
    /// Radians per position, for each pair of a head's features.
    pub(crate) frequencies: Vec<f32>,
    pub(crate) pairs: RopePairs,
    pub(crate) description: String,
    pub(crate) theta: f64,
    scalings: Vec<Scaling>,
}

enum Scaling {
    Linear(f64),
    /// Slows by `factor` the pairs that turn fewer than `low` times in the `original` context, keeps those that turn
    /// more than `high` times, and blends between.
    Llama3 {
        factor: f64,
        low: f64,
        high: f64,
        original: f64,
    },
    Stored(Vec<f64>),
}

#[derive(Clone, Copy)]
enum Kind {
    Unscaled,
    Linear,
    Llama3,
}

impl Rope {
    pub(crate) fn read(config: &Config<'_>, head_dim: usize, context: usize) -> Result<Self> {
        let (theta, scalings) =
            if config.is_gguf() { from_gguf(config, head_dim)? } else { from_json(config, context)? };
        Ok(Self::new(head_dim, config.rope_pairs(), theta, scalings))
    }

    /// The original RoPE, unscaled.
    pub(crate) fn plain(head_dim: usize, pairs: RopePairs) -> Self {
        Self::new(head_dim, pairs, DEFAULT_THETA, Vec::new())
    }

    fn new(head_dim: usize, pairs: RopePairs, theta: f64, scalings: Vec<Scaling>) -> Self {
        let frequency = |pair: usize| {
            let unscaled = theta.powf(-2.0 * pair as f64 / head_dim as f64);
            scalings.iter().fold(unscaled, |frequency, scaling| scaling.apply(pair, frequency)) as f32
        };
        let described = scalings.iter().map(Scaling::describe);
        Self {
            frequencies: (0..head_dim / 2).map(frequency).collect(),
            pairs,
            description: [format!("theta {theta}")].into_iter().chain(described).collect::<Vec<_>>().join(", "),
            theta,
            scalings,
        }
    }

    pub(crate) fn linear_factor(&self) -> Option<f64> {
        self.scalings
            .iter()
            .find_map(|scaling| if let Scaling::Linear(factor) = scaling { Some(*factor) } else { None })
    }

    /// What a GGUF file stores as [`DIVISORS`]: any scaling but a linear one.
    pub(crate) fn divisors(&self) -> Option<Vec<f32>> {
        let scaling = self.scalings.iter().find(|scaling| !matches!(scaling, Scaling::Linear(_)))?;
        let pairs = self.frequencies.len();
        let divisor = |pair: usize| {
            let unscaled = self.theta.powf(-(pair as f64) / pairs as f64);
            (unscaled / scaling.apply(pair, unscaled)) as f32
        };
        Some((0..pairs).map(divisor).collect())
    }
}

impl Scaling {
    fn apply(&self, pair: usize, frequency: f64) -> f64 {
        match *self {
            Self::Linear(factor) => frequency / factor,
            Self::Llama3 { factor, low, high, original } => {
                let turns = original * frequency / TAU;
                // Llama 3's own formula allows `low == high`, where the quotient is infinite and the blend a step.
                let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
                frequency * (kept + (1.0 - kept) / factor)
            }
            Self::Stored(ref divisors) => frequency / divisors[pair],
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Linear(factor) => format!("linear scaling by {factor}"),
            Self::Llama3 { factor, .. } => format!("llama3 scaling by {factor}"),
            Self::Stored(_) => format!("scaled by {DIVISORS}"),
        }
    }
}

fn from_json(config: &Config<'_>, context: usize) -> Result<(f64, Vec<Scaling>)> {
    // As in transformers, the older name wins if a file has both.
    let table = if config.is_set("rope_scaling") { "rope_scaling" } else { "rope_parameters" };
    let key = |name: &str| format!("{table}.{name}");
    match config.get(table).as_ref().map(|table| table.as_object()) {
        Some(None) => return Err(config.invalid(table, "an object")),
        Some(Some(entries)) if entries.values().any(|entry| entry.is_object()) => {
            return Err(config.unsupported(table, "the same RoPE in every layer"));
        }
        _ => {}
    }
    config.refuse_unless("partial_rotary_factor", 1.0, WHOLE_HEADS)?;
    config.refuse_unless(&key("partial_rotary_factor"), 1.0, WHOLE_HEADS)?;

    // Models differ by a factor of a hundred here, so a null is not taken for the default.
    let is_null = config.checkpoint.config().and_then(|root| root.get("rope_theta")).is_some_and(Json::is_null);
    if is_null && config.get(&key("rope_theta")).is_none() {
        return Err(config.invalid("rope_theta", "a positive number"));
    }
    let theta = config.positive(&key("rope_theta"))?.or(config.positive("rope_theta")?.or(DEFAULT_THETA));
    let kind_key = key(if config.is_set(&key("rope_type")) { "rope_type" } else { "type" });
    let kinds = [("default", Kind::Unscaled), ("linear", Kind::Linear), ("llama3", Kind::Llama3)];
    let required = |name| config.positive(&key(name))?.required();
    let scaling = match config.choice(&kind_key, &kinds)?.or(Kind::Unscaled) {
        Kind::Unscaled => None,
        Kind::Linear => Some(Scaling::Linear(required("factor")?)),
        Kind::Llama3 => {
            const ORIGINAL: &str = "original_max_position_embeddings";
            let original = config.positive(ORIGINAL)?.or(config.positive(&key(ORIGINAL))?.or(context as f64));
            let (low, high) = (required("low_freq_factor")?, required("high_freq_factor")?);
            if high < low {
                return Err(config.invalid(&key("high_freq_factor"), "at least `low_freq_factor`"));
            }
            Some(Scaling::Llama3 { factor: required("factor")?, low, high, original })
        }
    };
    Ok((theta, scaling.into_iter().collect()))
}

fn from_gguf(config: &Config<'_>, head_dim: usize) -> Result<(f64, Vec<Scaling>)> {
    // llama.cpp scales linearly whenever there is a factor, unless the type says otherwise.
    let is_linear = config.choice("rope.scaling.type", &[("none", false), ("linear", true)])?.or(true);
    config.refuse_unless("rope.dimension_count", head_dim, WHOLE_HEADS)?;
    config.refuse_unless("rope.scaling.attn_factor", 1.0, "linear or llama3 RoPE scaling")?;
    let factor_key = ["rope.scaling.factor", "rope.scale_linear"].into_iter().find(|key| config.is_set(key));

    let mut scalings = Vec::new();
    if let Some(key) = factor_key.filter(|_| is_linear) {
        scalings.push(Scaling::Linear(config.positive(key)?.required()?));
    }
    if config.checkpoint.contains("rope_factors_long.weight") {
        return Err(config.unsupported_tensor(
            "rope_factors_long.weight",
            "longrope scaling",
            "linear or llama3 scaling",
        ));
    }
    if config.checkpoint.contains(DIVISORS) {
        scalings.push(Scaling::Stored(stored_divisors(config, head_dim)?));
    }
    Ok((config.positive("rope_theta")?.or(DEFAULT_THETA), scalings))
}

fn stored_divisors(config: &Config<'_>, head_dim: usize) -> Result<Vec<f64>> {
    let tensor = shaped(config.checkpoint, DIVISORS, &[head_dim / 2])?;
    let divisors: Vec<f64> = tensor.bytes().as_chunks().0.iter().map(|&x| f32::from_le_bytes(x).into()).collect();
    let found = match divisors.iter().find(|&&divisor| divisor.is_nan() || divisor <= 0.0) {
        _ if tensor.dtype() != DType::F32 => format!("of type {}", tensor.dtype()),
        Some(divisor) => format!("a list with {divisor}"),
        None => return Ok(divisors),
    };
    Err(config.unsupported_tensor(DIVISORS, &found, "positive F32 divisors"))
}

//! The fields that chats and completions share. Their ranges are OpenAI's, as are the defaults that the model
//! does not set.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use corewise_engine::{Kind, Model, Options};
use serde::Deserialize;
use serde_json::Number;

use super::{Endpoint, Job};
use crate::Defaults;
use crate::exchange::Context;
use crate::refusal::{Refusal, Result, require};

const MAX_STOPS: usize = 32;
const MAX_STOP_BYTES: usize = 256;
const MAX_STOP_TOKENS: usize = 256;
const MAX_SALT_BYTES: usize = 1024;
const MAX_TOP_LOGPROBS: usize = 20;
/// OpenAI's completions are this long unless they say otherwise.
const COMPLETION_TOKENS: usize = 16;

#[derive(Deserialize)]
pub(super) struct Common {
    max_tokens: Option<i64>,
    max_completion_tokens: Option<i64>,
    /// llama-server's name for it.
    n_predict: Option<i64>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<i64>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    /// llama-server's name for it.
    repeat_penalty: Option<f32>,
    /// How far back llama-server's penalties look.
    repeat_last_n: Option<i64>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    logit_bias: Option<BTreeMap<String, f32>>,
    seed: Option<Number>,
    stop: Option<Stop>,
    stop_token_ids: Option<Vec<u32>>,
    ignore_eos: Option<bool>,
    skip_special_tokens: Option<bool>,
    n: Option<usize>,
    num_beams: Option<usize>,
    length_penalty: Option<f32>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    cache_salt: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl Common {
    /// A job with no prompts yet, for `prompts` of them. `top` is the field that counts log-probabilities.
    pub(super) fn job(
        self,
        cx: &Context,
        endpoint: Endpoint,
        prompts: usize,
        top: (&str, Option<usize>),
    ) -> Result<Job> {
        let (model, choices, most) = (cx.model(), self.n.unwrap_or(1), cx.app.options.max_choices);
        let problem = format_args!("{choices} for each of {prompts} prompts; a request gets from 1 to {most} answers");
        require((1..=most).contains(&choices.saturating_mul(prompts)), "n", problem)?;
        let salt_fits = self.cache_salt.as_ref().is_none_or(|salt| (1..=MAX_SALT_BYTES).contains(&salt.len()));
        require(salt_fits, "cache_salt", format_args!("give a secret of 1 to {MAX_SALT_BYTES} bytes"))?;

        let defaults = &cx.app.options.defaults;
        let options = self.stopping(self.sampling(model, defaults)?, model, defaults, endpoint)?;
        let options = options.speculate(cx.app.options.speculate);
        let options = self.num_beams.into_iter().fold(options, Options::beams);
        let options = self.length_penalty.into_iter().fold(options, Options::length_penalty);
        let options = within(top.0, top.1, 0..=MAX_TOP_LOGPROBS)?.into_iter().fold(options, Options::logprobs);
        options.validate()?;
        let stops = self.stops().to_vec();
        let ends = if self.ignore_eos == Some(true) { &[] } else { model.tokenizer().end_tokens() };
        Ok(Job {
            endpoint,
            prompts: Vec::new(),
            options: options.show_control(self.skip_special_tokens == Some(false)),
            grammar: None,
            cache_salt: self.cache_salt,
            choices,
            logprobs: top.1,
            scores_prompts: false,
            unscored: [ends, &self.stop_token_ids.unwrap_or_default()].concat(),
            stops,
            parser: None,
            include_reasoning: true,
            stream: self.stream == Some(true),
            include_usage: self.stream_options.is_some_and(|options| options.include_usage == Some(true)),
        })
    }

    fn sampling(&self, model: &Model, server: &Defaults) -> Result<Options> {
        let defaults = server.sampling_for(model);
        // Nobody wants a translation at random.
        let temperature = defaults.temperature.unwrap_or(if model.kind() == Kind::EncoderDecoder { 0.0 } else { 1.0 });
        let top_k = count("top_k", self.top_k, "0 and -1 keep every token")?.map(|top_k| top_k.unwrap_or(0));
        let repetition = self.repetition_penalty.or(self.repeat_penalty).or(defaults.repetition_penalty).unwrap_or(1.0);
        let frequency = within("frequency_penalty", self.frequency_penalty, -2.0..=2.0)?;
        let presence = within("presence_penalty", self.presence_penalty, -2.0..=2.0)?;
        let frequency = frequency.or(server.frequency_penalty).unwrap_or(0.0);
        let presence = presence.or(server.presence_penalty).unwrap_or(0.0);
        let window_is_moot =
            self.repeat_last_n.is_none_or(|n| n == -1) || (repetition, frequency, presence) == (1.0, 0.0, 0.0);
        require(window_is_moot, "repeat_last_n", "the penalties look at all tokens; give -1, or leave it out")?;
        let mut options = Options::new()
            .temperature(within("temperature", self.temperature, 0.0..=2.0)?.unwrap_or(temperature))
            .top_k(top_k.or(defaults.top_k).unwrap_or(0))
            .top_p(self.top_p.or(defaults.top_p).unwrap_or(1.0))
            .min_p(self.min_p.or(defaults.min_p).unwrap_or(0.0))
            .repetition_penalty(repetition)
            .frequency_penalty(frequency)
            .presence_penalty(presence);
        for (token, &bias) in self.logit_bias.iter().flatten() {
            let id = token.parse().map_err(|_| Refusal::invalid("logit_bias", format!("`{token}` is no token id")))?;
            within("logit_bias", Some(bias), -100.0..=100.0)?;
            options = options.logit_bias(id, bias);
        }
        if let Some(seed) = self.seed.as_ref().filter(|seed| seed.as_i64() != Some(-1)) {
            let bits = seed.as_u64().or(seed.as_i64().map(i64::cast_unsigned));
            options = options.seed(bits.ok_or_else(|| Refusal::invalid("seed", "expected an integer of 64 bits"))?);
        }
        Ok(options)
    }

    fn stops(&self) -> &[String] {
        match &self.stop {
            None => &[],
            Some(Stop::One(stop)) => std::slice::from_ref(stop),
            Some(Stop::Several(stops)) => stops,
        }
    }

    fn stopping(&self, options: Options, model: &Model, server: &Defaults, endpoint: Endpoint) -> Result<Options> {
        let stops = self.stops();
        let fit = stops.len() <= MAX_STOPS && stops.iter().all(|stop| stop.len() <= MAX_STOP_BYTES);
        require(fit, "stop", format_args!("give at most {MAX_STOPS} strings of at most {MAX_STOP_BYTES} bytes"))?;
        let (tokens, vocab_size) = (self.stop_token_ids.as_deref().unwrap_or_default(), model.vocab_size());
        let fit = tokens.len() <= MAX_STOP_TOKENS && tokens.iter().all(|&id| (id as usize) < vocab_size);
        require(fit, "stop_token_ids", format_args!("give at most {MAX_STOP_TOKENS} ids, each below {vocab_size}"))?;

        let is_chat = endpoint == Endpoint::Chat;
        let default = if is_chat || model.kind() == Kind::EncoderDecoder { usize::MAX } else { COMPLETION_TOKENS };
        let default = server.max_tokens.unwrap_or(default);
        let limits = [
            ("max_completion_tokens", self.max_completion_tokens),
            ("n_predict", self.n_predict),
            ("max_tokens", self.max_tokens),
        ];
        let (param, limit) = limits.into_iter().find(|(_, limit)| limit.is_some()).unwrap_or_default();
        let max_tokens = count(param, limit, "-1 sets no limit")?.map_or(default, |limit| limit.unwrap_or(usize::MAX));
        require(max_tokens > 0 || !is_chat, param, "a chat's answer needs at least 1")?;
        let options = options.max_tokens(max_tokens).ignore_eos(self.ignore_eos == Some(true));
        Ok(tokens.iter().copied().fold(stops.iter().fold(options, Options::stop), Options::stop_token))
    }
}

/// A count, or `Some(None)` for -1, which has the given `meaning`.
fn count(param: &str, value: Option<i64>, meaning: &str) -> Result<Option<Option<usize>>> {
    let given = value.unwrap_or(0);
    require(given >= -1, param, format_args!("{given} is not a count; {meaning}"))?;
    Ok(value.map(|value| usize::try_from(value).ok()))
}

fn within<T: PartialOrd + std::fmt::Display>(
    param: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>> {
    match value {
        Some(value) if !range.contains(&value) => {
            Err(Refusal::invalid(param, format_args!("{value} is not from {} to {}", range.start(), range.end())))
        }
        value => Ok(value),
    }
}

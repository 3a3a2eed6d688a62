//! The options of an answer. Each has the name of its method on `Options`.

use corewise_engine::{Constraint, Kind, Model, Options};
use serde_json::{Map, Value};

use crate::text::check_tokens;
use crate::{Cause, Error, FromJson, Named, Result};

/// What an answer must fit.
pub(crate) enum Constrained {
    Schema(Value),
    Grammar(String),
}

impl Constrained {
    /// Makes it bind the whole answer.
    pub(crate) fn bind(self, model: &Model, options: Options) -> Result<Options> {
        Ok(options.constraint(match self {
            Self::Schema(schema) => Constraint::json_schema(model, &schema).map_err(Error::about("json_schema"))?,
            Self::Grammar(lark) => Constraint::grammar(model, &lark, &[]).map_err(Error::about("grammar"))?,
        }))
    }
}

/// Sampling starts from the publisher's values, and failing those from the command's.
pub(crate) fn read_options(model: &Model, mut named: Named) -> Result<(Options, Option<Constrained>)> {
    let (stated, beams) = (model.sampling_defaults(), named.take::<usize>("beams")?);
    let samples = model.kind() == Kind::Decoder && beams.is_none_or(|beams| beams == 1);
    let temperature = if samples { stated.temperature.unwrap_or(0.7) } else { 0.0 };
    let mut options = Options::new()
        .temperature(named.take("temperature")?.unwrap_or(temperature))
        .top_k(named.take("top_k")?.or(stated.top_k).unwrap_or(40))
        .top_p(named.take("top_p")?.or(stated.top_p).unwrap_or(0.95))
        .min_p(named.take("min_p")?.or(stated.min_p).unwrap_or(0.05))
        .repetition_penalty(named.take("repetition_penalty")?.or(stated.repetition_penalty).unwrap_or(1.0));
    options = beams.into_iter().fold(options, Options::beams);
    options = named.apply("length_penalty", options, Options::length_penalty)?;
    options = named.apply("max_tokens", options, Options::max_tokens)?;
    options = named.apply("frequency_penalty", options, Options::frequency_penalty)?;
    options = named.apply("presence_penalty", options, Options::presence_penalty)?;
    options = named.apply("seed", options, Options::seed)?;
    options = named.apply("ignore_eos", options, Options::ignore_eos)?;
    options = named.apply("speculate", options, Options::speculate)?;
    options = named.apply("logprobs", options, |options, on| if on { options.logprobs(0) } else { options })?;
    options = named.take_list::<String>("stop")?.into_iter().fold(options, Options::stop);
    let stop_tokens = named.take_list("stop_tokens")?;
    check_tokens(model, &stop_tokens, "stop_tokens")?;
    options = stop_tokens.into_iter().fold(options, Options::stop_token);
    for (key, bias) in named.take::<Map<_, _>>("logit_bias")?.unwrap_or_default() {
        let token = key.parse().ok().filter(|&token: &u32| (token as usize) < model.vocab_size()).ok_or_else(|| {
            Error::new(
                Cause::Value,
                format_args!("logit_bias has the key {key:?}, which is none of the model's token ids"),
            )
        })?;
        options = options.logit_bias(token, f32::from_json(&bias, &format_args!("logit_bias[{key}]"))?);
    }
    let (schema, grammar) = (named.take::<Map<_, _>>("json_schema")?, named.take::<String>("grammar")?);
    named.finish()?;
    options.validate()?;
    match (schema, grammar) {
        (Some(_), Some(_)) => Err(Error::new(Cause::Value, "json_schema and grammar are both set; choose one")),
        (Some(schema), None) => Ok((options, Some(Constrained::Schema(schema.into())))),
        (None, grammar) => Ok((options, grammar.map(Constrained::Grammar))),
    }
}

//! The options of an answer. Each has the name of its method on `Options`.

use corewise_engine::{Constraint, Model, Options};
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

pub(crate) fn read_options(model: &Model, mut named: Named) -> Result<(Options, Option<Constrained>)> {
    let mut options = Options::recommended(model.kind(), model.sampling_defaults(), named.take("beams")?);
    options = named.apply("temperature", options, Options::temperature)?;
    options = named.apply("top_k", options, Options::top_k)?;
    options = named.apply("top_p", options, Options::top_p)?;
    options = named.apply("min_p", options, Options::min_p)?;
    options = named.apply("repetition_penalty", options, Options::repetition_penalty)?;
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

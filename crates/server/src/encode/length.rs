//! The fields that say how long an encoder's text may be, and whether a longer one is cut.

use corewise_engine::Length;
use serde::Deserialize;
use serde_json::Value;

use crate::body::fields;
use crate::exchange::Context;
use crate::refusal::{Refusal, Result};

#[derive(Deserialize)]
struct Fields {
    truncate: Option<bool>,
    truncate_prompt_tokens: Option<i64>,
}

/// The model's own length. The request decides whether to `truncate`, or else the server, or else the kind of model.
pub(crate) fn length(cx: &Context, truncate: Option<bool>) -> Length {
    Length::of(cx.model(), truncate.or(cx.app.options.truncate.then_some(true)))
}

pub(super) fn read(cx: &Context, object: &Value) -> Result<Length> {
    let Fields { truncate, truncate_prompt_tokens } = fields(object)?;
    let Some(tokens) = truncate_prompt_tokens else { return Ok(length(cx, truncate)) };
    let truncate = truncate.or(Some(true));
    if tokens == -1 {
        return Ok(length(cx, truncate));
    }
    Length::at(cx.model(), usize::try_from(tokens).unwrap_or(0), truncate).map_err(|_| {
        let problem = format!("give from 1 to {}, or -1 for the model's own length", cx.model().context_length());
        Refusal::invalid("truncate_prompt_tokens", problem)
    })
}

//! The fields that make a text into a decoder's raw prompt, or into an encoder-decoder's source.

use corewise_engine::{Input, Kind, Prompt};
use serde::Deserialize;

use super::raw_prompt;
use crate::encode::length;
use crate::exchange::Context;
use crate::refusal::{Result, require};

#[derive(Deserialize)]
pub(super) struct Source {
    source_lang: Option<String>,
    target_lang: Option<String>,
    truncate: Option<bool>,
    add_special_tokens: Option<bool>,
}

impl Source {
    /// A model that has no languages refuses any.
    pub(super) fn prompt(&self, cx: &Context, text: &str) -> Result<Prompt> {
        let (app, model, add_special) = (cx.app, cx.model(), self.add_special_tokens.unwrap_or(true));
        // The server's languages are for those of its models that have any.
        let options = Some(&app.options).filter(|_| model.tokenizer().languages().len() > 0);
        let from = self.source_lang.as_deref().or(options.and_then(|options| options.source_lang.as_deref()));
        let into = self.target_lang.as_deref().or(options.and_then(|options| options.target_lang.as_deref()));
        if model.kind() == Kind::Decoder && from.or(into).is_none() {
            return raw_prompt(cx, text, add_special, cx.service.scheduler.context_length());
        }
        require(add_special, "add_special_tokens", "an encoder-decoder's source needs them; leave it out")?;
        let input = from.into_iter().fold(length(cx, self.truncate).bound(Input::new(text)), Input::language);
        Ok(Prompt::source(model.tokenizer(), input, into)?)
    }
}

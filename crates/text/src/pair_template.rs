//! A query and a document as the prompt that a reranking decoder was trained on.
//!
//! Only the template writes control tokens. The model answers after the template's end, so a cut keeps that end, and
//! takes its tokens from the document.

use serde_json::json;

use crate::chat::Templates;
use crate::encoder::Controls;
use crate::escape::{END_TAG, escape_json};
use crate::{Chat, Error, Message, Tokenizer};

pub(crate) enum PairTemplate {
    /// sentence-transformers gives a chat template the roles `query` and `document`, after any instruction.
    Chat { templates: Box<Templates>, instruction: Option<String>, generation_prompt: bool },
    /// GGUF has a text with `{query}` and `{document}` in it.
    Text(String),
}

/// A query that is known to leave room for a document.
pub(crate) struct Query<'a> {
    tokenizer: &'a Tokenizer,
    template: &'a PairTemplate,
    text: &'a str,
    instruction: Option<&'a str>,
    limit: usize,
    /// The tokens after the document.
    ending: Vec<u32>,
}

/// A prompt, and what was cut from it.
pub(crate) struct Filled {
    pub(crate) ids: Vec<u32>,
    pub(crate) dropped: usize,
    /// Whether that counts all that was cut.
    pub(crate) is_exact: bool,
}

impl<'a> Query<'a> {
    pub(crate) fn new(
        tokenizer: &'a Tokenizer,
        template: &'a PairTemplate,
        (text, instruction): (&'a str, Option<&'a str>),
        limit: usize,
    ) -> Result<Self, Error> {
        let mut this = Self { tokenizer, template, text, instruction, limit, ending: Vec::new() };
        let frame = this.render(&this.escape(text), END_TAG)?;
        let unfit = || Error::Template("it does not write the document, so the model cannot rerank".into());
        let (opening, ending) = frame.rsplit_once(END_TAG).ok_or_else(unfit)?;
        let encode = |text| tokenizer.head(text, Controls::ParseUnescaped, false, limit);
        let (opening, ending) = (encode(opening)?, encode(ending)?);
        if opening.len() + ending.len() >= limit {
            return Err(Error::Encode(format!("the query and its template leave no room within {limit} tokens")));
        }
        this.ending = ending.tokens.ids;
        Ok(this)
    }

    pub(crate) fn fill(&self, document: &str, truncates: bool) -> Result<Filled, Error> {
        let prompt = self.render(&self.escape(self.text), &self.escape(document))?;
        let head = self.tokenizer.head(&prompt, Controls::ParseUnescaped, false, self.limit)?;
        if !truncates {
            Error::require_within(head.len(), head.is_whole, self.limit)?;
        }
        let (dropped, mut ids) = (head.len().saturating_sub(self.limit), head.tokens.ids);
        if dropped > 0 {
            ids.truncate(self.limit - self.ending.len());
            ids.extend(&self.ending);
        }
        Ok(Filled { ids, dropped, is_exact: head.is_whole })
    }

    fn escape(&self, text: &str) -> String {
        serde_json::from_value(escape_json(json!(text), &self.tokenizer.specials)).expect("a text stays a text")
    }

    /// Both texts have been escaped.
    fn render(&self, query: &str, document: &str) -> Result<String, Error> {
        match self.template {
            PairTemplate::Chat { templates, instruction, generation_prompt } => {
                let system = self.instruction.map(|given| self.escape(given)).or_else(|| instruction.clone());
                let pair = [Message::new("query", query), Message::new("document", document)];
                let chat = Chat::new(system.map(Message::system).into_iter().chain(pair));
                templates.render(&chat.generation_prompt(*generation_prompt).to_json(None))
            }
            PairTemplate::Text(_) if self.instruction.is_some() => Err(no_instruction()),
            // In one pass, so that a text which spells a placeholder stays as it is.
            PairTemplate::Text(source) => {
                let parts = source.split("{document}").map(|part| part.replace("{query}", query));
                Ok(parts.collect::<Vec<_>>().join(document))
            }
        }
    }
}

pub(crate) fn no_instruction() -> Error {
    Error::Encode("this model has no place for an instruction; leave it out, or put it in the text".into())
}

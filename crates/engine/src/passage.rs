//! An encoder's input, tokenized and checked, so that it cannot fail the step that it shares with others.
//!
//! However long a text is, little more of it is tokenized than the model can read.

use corewise_text::Encoding;

use crate::{Error, Input, Kind, Length, Model, Result};

/// A text or a pair of texts that fits its model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Passage {
    tokens: Vec<u32>,
    dropped: usize,
    /// Kept only for a token classifier, whose entities quote it.
    pub(crate) text: String,
    pub(crate) encoding: Encoding,
}

impl Passage {
    /// Tokenizes `input`. An embedding model's text is cut at [`Model::truncation_length`], as in sentence-transformers,
    /// and [`dropped`](Self::dropped) says so. For other models, more tokens than the context are [`Error::TooLong`].
    /// [`Input::truncate`] and [`Input::within`] choose otherwise.
    pub fn new(model: &Model, input: Input<'_>) -> Result<Self> {
        let encoding = model.tokenizer().encode_input(bounded(model, input)).map_err(too_long)?;
        Self::from_encoding(model, input.text(), encoding)
    }

    /// Tokenizes `first` once, such as a query, and gives a function that pairs it with any second text. The result is
    /// that of [`new`](Self::new) for `first.pair(second)`.
    pub fn pairs<'a>(model: &'a Model, first: Input<'a>) -> Result<impl Fn(&str) -> Result<Self>> {
        let pairs = model.tokenizer().pairs(bounded(model, first)).map_err(too_long)?;
        Ok(move |second: &str| Self::from_encoding(model, first.text(), pairs.encode(second).map_err(too_long)?))
    }

    /// Token ids exactly as given. They have no place in a text, so they give no entities.
    pub fn from_tokens(model: &Model, tokens: Vec<u32>) -> Result<Self> {
        model.limits.check_whole(&tokens)?;
        Ok(Self { tokens, dropped: 0, text: String::new(), encoding: Encoding::default() })
    }

    /// Token ids from a client. Unless they open and close as the model's tokenizer makes every text do, they are
    /// probably another tokenizer's, and are [`Error::ForeignTokens`]. More than `limit` are cut before the closing
    /// tokens if `truncate`, and are otherwise [`Error::TooLong`].
    pub fn from_checked_tokens(model: &Model, mut tokens: Vec<u32>, limit: usize, truncate: bool) -> Result<Self> {
        let (opening, closing) = model.tokenizer().enclosing_tokens();
        if tokens.is_empty() {
            return Err(Error::EmptyPrompt);
        }
        if !tokens.strip_prefix(opening).is_some_and(|rest| rest.ends_with(closing)) {
            return Err(Error::ForeignTokens { opening: opening.to_vec(), closing: closing.to_vec() });
        }
        let dropped = tokens.len().saturating_sub(limit);
        if dropped > 0 {
            if !truncate || limit <= opening.len() + closing.len() {
                return Err(Error::TooLong { tokens: tokens.len(), exact: true, limit });
            }
            tokens.drain(limit - closing.len()..tokens.len() - closing.len());
            tokens.shrink_to_fit();
        }
        Ok(Self { dropped, ..Self::from_tokens(model, tokens)? })
    }

    fn from_encoding(model: &Model, text: &str, encoding: Encoding) -> Result<Self> {
        let Self { tokens, .. } = Self::from_tokens(model, encoding.ids().to_vec())?;
        let text = if model.kind() == Kind::TokenClassifier { text.to_owned() } else { String::new() };
        Ok(Self { tokens, dropped: encoding.dropped(), text, encoding })
    }

    /// The token ids, with the tokenizer's own.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// How many tokens truncation removed, at least: the far end of a long text is never tokenized. It is 0 only if
    /// nothing was cut.
    pub fn dropped(&self) -> usize {
        self.dropped
    }
}

/// `input`, with a limit that is at most the context.
fn bounded<'a>(model: &Model, input: Input<'a>) -> Input<'a> {
    match input.limit() {
        None => Length::of(model, None).bound(input),
        Some(limit) if limit <= model.context_length() => input,
        _ => input.within(model.context_length()),
    }
}

pub(crate) fn too_long(error: corewise_text::Error) -> Error {
    match error {
        corewise_text::Error::TooLong { tokens, exact, limit, .. } => Error::TooLong { tokens, exact, limit },
        other => other.into(),
    }
}

//! The input of an encoder: a text or a pair of texts, perhaps truncated, with each token's place in its text.

use std::fmt;
use std::ops::Range;

use crate::encoder::Controls;
use crate::head::Head;
use crate::pair_template::{Filled, Query, no_instruction};
use crate::vocab::Pair;
use crate::{Error, Tokenizer};

/// Of two texts that both need cutting, the longer gets an odd token. Past this many tokens each, bytes decide.
const MAX_COMPARED: usize = 1 << 14;

/// What [`Tokenizer::encode_input`] encodes.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Input<'a> {
    first: &'a str,
    second: Option<&'a str>,
    limit: usize,
    truncates: bool,
    language: Option<&'a str>,
    instruction: Option<&'a str>,
    controls: Controls,
}

impl<'a> Input<'a> {
    /// One text, whole.
    pub fn new(text: &'a str) -> Self {
        Self {
            first: text,
            second: None,
            limit: usize::MAX,
            truncates: false,
            language: None,
            instruction: None,
            controls: Controls::Parse,
        }
    }

    /// Its first text.
    pub fn text(&self) -> &'a str {
        self.first
    }

    /// Adds the second text of a pair, such as a document after its query.
    pub fn pair(self, second: &'a str) -> Self {
        Self { second: Some(second), ..self }
    }

    /// Cuts the ends of the texts, the longer first, to leave at most `tokens` with the tokenizer's own included.
    pub fn truncate(self, tokens: usize) -> Self {
        Self { limit: tokens, truncates: true, ..self }
    }

    /// Refuses more than `tokens`, with the tokenizer's own included, where [`truncate`](Self::truncate) would cut.
    pub fn within(self, tokens: usize) -> Self {
        Self { limit: tokens, truncates: false, ..self }
    }

    /// The most tokens, if [`truncate`](Self::truncate) or [`within`](Self::within) has set that.
    pub fn limit(&self) -> Option<usize> {
        (self.limit < usize::MAX).then_some(self.limit)
    }

    /// The text's language, for a translation model: one of [`Tokenizer::languages`].
    pub fn language(self, code: &'a str) -> Self {
        Self { language: Some(code), ..self }
    }

    /// What a reranking decoder is to judge a pair by, in place of its publisher's instruction. Other models refuse it.
    pub fn instruction(self, text: &'a str) -> Self {
        Self { instruction: Some(text), ..self }
    }

    /// Whether text such as `[SEP]` becomes that control token, as it does by default.
    pub fn parse_control(self, parse: bool) -> Self {
        Self { controls: if parse { Controls::Parse } else { Controls::KeepAsText }, ..self }
    }
}

/// The tokens of an [`Input`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    ids: Vec<u32>,
    spans: Vec<Option<Range<usize>>>,
    has_spans: bool,
    second_segment: Option<usize>,
    dropped: usize,
    has_uncounted: bool,
}

impl Encoding {
    /// The ids, with the tokenizer's own around and between the texts.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// For each id, the characters (not bytes) of its text that it stands for, or `None` for one of the tokenizer's
    /// own. GGUF vocabularies and raw SentencePiece models give no spans.
    pub fn spans(&self) -> Option<&[Option<Range<usize>>]> {
        self.has_spans.then_some(&self.spans)
    }

    /// The position from which tokens have the type 1, in a pair for a model that has token types.
    pub fn second_segment(&self) -> Option<usize> {
        self.second_segment
    }

    /// How many tokens truncation removed, at least: the far end of a long text is never tokenized. It is 0 only if
    /// nothing was cut.
    pub fn dropped(&self) -> usize {
        self.dropped
    }

    /// Whether [`dropped`](Self::dropped) counts all that was cut.
    pub fn dropped_is_exact(&self) -> bool {
        !self.has_uncounted
    }

    fn push_own(&mut self, ids: &[u32]) {
        self.ids.extend(ids);
        self.spans.resize(self.ids.len(), None);
    }

    fn push_text(&mut self, text: &Head, kept: usize) {
        self.dropped += text.len() - kept;
        self.has_uncounted |= !text.is_whole;
        self.spans.extend(text.tokens.spans.iter().take(kept).cloned().map(Some));
        self.push_own(&text.tokens.ids[..kept]);
    }
}

/// A first text, such as a query, that has been tokenized once for all the pairs that it opens.
pub struct Pairs<'a> {
    tokenizer: &'a Tokenizer,
    input: Input<'a>,
    layout: Pair,
    /// How many tokens the texts may have together.
    room: usize,
    first: Head,
    /// Takes the place of the last three, for a model whose pairs go through a template.
    query: Option<Query<'a>>,
}

impl<'a> Pairs<'a> {
    fn new(tokenizer: &'a Tokenizer, input: Input<'a>, is_pair: bool) -> Result<Self, Error> {
        let roles = &tokenizer.roles;
        if let Some(template) = roles.pair_template.as_ref().filter(|_| is_pair) {
            let query = Some(Query::new(tokenizer, template, (input.first, input.instruction), input.limit)?);
            return Ok(Self { tokenizer, input, layout: Pair::default(), room: 0, first: Head::default(), query });
        }
        if input.instruction.is_some() {
            return Err(no_instruction());
        }
        let mut layout = roles.pair.clone().filter(|_| is_pair).unwrap_or_else(|| {
            let middle = if is_pair { roles.suffix.clone() } else { Vec::new() };
            Pair { prefix: roles.prefix.clone(), middle, suffix: roles.suffix.clone(), second: None }
        });
        if let Some(code) = input.language {
            layout.prefix = vec![tokenizer.language(code)?];
        }
        let (limit, own) = (input.limit, layout.len());
        let too_small = || Error::Encode(format!("a limit of {limit} leaves no room beside {own} special tokens"));
        let room = limit.checked_sub(own).filter(|&room| room > 0).ok_or_else(too_small)?;
        let wanted = if is_pair && input.truncates && room % 2 == 1 { room.max(MAX_COMPARED) } else { room };
        let first = tokenizer.head(input.first, input.controls, true, wanted)?;
        Ok(Self { tokenizer, input, layout, room, first, query: None })
    }

    /// What [`Tokenizer::encode_input`] gives for the first text paired with `second`.
    ///
    /// # Errors
    /// If the vocabulary has no way to write the text, and [`Error::TooLong`] past [`Input::within`].
    pub fn encode(&self, second: &str) -> Result<Encoding, Error> {
        if let Some(query) = &self.query {
            let Filled { ids, dropped, is_exact } = query.fill(second, self.input.truncates)?;
            return Ok(Encoding { ids, dropped, has_uncounted: !is_exact, ..Encoding::default() });
        }
        let wanted = match self.input.truncates {
            true if self.room % 2 == 1 => self.room.max(self.first.len().min(MAX_COMPARED)),
            true => self.room,
            false => self.room.saturating_sub(self.first.len()),
        };
        self.join(&self.tokenizer.head(second, self.input.controls, true, wanted)?, second.len())
    }

    fn join(&self, second: &Head, second_bytes: usize) -> Result<Encoding, Error> {
        let Self { layout, first, room, .. } = self;
        if !self.input.truncates {
            let tokens = layout.len() + first.len() + second.len();
            Error::require_within(tokens, first.is_whole && second.is_whole, self.input.limit)?;
        }
        // The shorter text keeps up to half of the room, and the longer takes the rest.
        let least = first.len().min(second.len());
        let shorter = least.min(room / 2);
        let longer = first.len().max(second.len()).min(room - shorter);
        let first_is_longer = match least > MAX_COMPARED.max(*room) {
            true => self.input.first.len() > second_bytes,
            false => first.len() > second.len(),
        };
        let kept = if first_is_longer { [longer, shorter] } else { [shorter, longer] };

        let mut encoding = Encoding { has_spans: self.tokenizer.encoder.library().is_some(), ..Encoding::default() };
        encoding.push_own(&layout.prefix);
        encoding.push_text(first, kept[0]);
        encoding.second_segment = layout.second.map(|offset| encoding.ids.len() + offset);
        encoding.push_own(&layout.middle);
        encoding.push_text(second, kept[1]);
        encoding.push_own(&layout.suffix);
        Ok(encoding)
    }
}

impl fmt::Debug for Pairs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pairs").field("input", &self.input).finish_non_exhaustive()
    }
}

impl Tokenizer {
    /// Encodes a text or a pair as transformers' tokenizers do, with `longest_first` truncation. Little more of a text
    /// is tokenized than the limit has room for.
    ///
    /// A reranking decoder's pair goes through its template instead. Both texts then stay text, and only the second is
    /// cut.
    ///
    /// # Errors
    /// If the vocabulary has no way to write the text, the language is unknown, or the limit leaves no room for text.
    /// [`Error::TooLong`] past [`Input::within`].
    pub fn encode_input(&self, input: Input<'_>) -> Result<Encoding, Error> {
        match input.second {
            Some(second) => self.pairs(input)?.encode(second),
            None => Pairs::new(self, input, false)?.join(&Head { is_whole: true, ..Head::default() }, 0),
        }
    }

    /// Tokenizes the first text of `first` once, for many pairs with its settings.
    ///
    /// # Errors
    /// If the vocabulary has no way to write the text, the language is unknown, or the limit leaves no room for text.
    pub fn pairs<'a>(&'a self, first: Input<'a>) -> Result<Pairs<'a>, Error> {
        Pairs::new(self, first, true)
    }

    /// The tokens that the tokenizer puts before and after every text, such as `[CLS]` and `[SEP]`.
    pub fn enclosing_tokens(&self) -> (&[u32], &[u32]) {
        (&self.roles.prefix, &self.roles.suffix)
    }

    /// The codes of a translation model's languages; none for other models.
    pub fn languages(&self) -> impl ExactSizeIterator<Item = &str> {
        self.roles.languages.iter().map(|&(code, _)| code)
    }

    /// The token of a language, which the decoder must give first to translate into it.
    ///
    /// # Errors
    /// [`Error::UnknownLanguage`], which lists the known ones.
    pub fn language(&self, code: &str) -> Result<u32, Error> {
        self.roles.language(code)
    }
}

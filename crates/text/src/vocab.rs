//! What each token id means, whichever file it came from. An id beyond the table means nothing.

use crate::Error;
use crate::pair_template::PairTemplate;

/// The bytes of every token, in one allocation.
#[derive(Default)]
pub(crate) struct Vocab {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    control: Vec<bool>,
    longest: usize,
    /// Encoding puts a space before the text, so decoding takes one off.
    pub(crate) space_prefix: bool,
}

impl Vocab {
    /// Adds the next id, whose bytes `write` appends.
    pub(crate) fn push(&mut self, control: bool, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.longest = self.longest.max(self.bytes.len() - start);
        self.ends.push(self.bytes.len());
        self.control.push(control);
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    /// The most bytes in a token.
    pub(crate) fn longest(&self) -> usize {
        self.longest
    }

    pub(crate) fn bytes(&self, id: u32) -> &[u8] {
        let id = id as usize;
        let Some(&end) = self.ends.get(id) else { return &[] };
        &self.bytes[id.checked_sub(1).map_or(0, |before| self.ends[before])..end]
    }

    pub(crate) fn is_control(&self, id: u32) -> bool {
        self.control.get(id as usize) == Some(&true)
    }
}

/// The ids that have a role in generation.
#[derive(Default)]
pub(crate) struct Roles {
    pub(crate) bos: Option<u32>,
    /// The tokenizer's own tokens before a text.
    pub(crate) prefix: Vec<u32>,
    /// The tokenizer's own tokens after a text.
    pub(crate) suffix: Vec<u32>,
    pub(crate) ends: Vec<u32>,
    pub(crate) unknown: Option<u32>,
    /// If there is none, the suffix also parts the texts of a pair.
    pub(crate) pair: Option<Pair>,
    /// A reranking decoder's prompt, which takes the place of all those tokens in a pair.
    pub(crate) pair_template: Option<PairTemplate>,
    /// A translation model's language codes, and their tokens.
    pub(crate) languages: Vec<(&'static str, u32)>,
}

impl Roles {
    pub(crate) fn language(&self, code: &str) -> Result<u32, Error> {
        let found = self.languages.iter().find(|(known, _)| known.eq_ignore_ascii_case(code));
        let known = || self.languages.iter().map(|&(code, _)| code).collect();
        found.map(|&(_, id)| id).ok_or_else(|| Error::UnknownLanguage { code: code.to_owned(), known: known() })
    }
}

/// The tokenizer's own tokens around and between two texts.
#[derive(Clone, Default)]
pub(crate) struct Pair {
    pub(crate) prefix: Vec<u32>,
    pub(crate) middle: Vec<u32>,
    pub(crate) suffix: Vec<u32>,
    /// Where the tokens of type 1 start, counted from the end of the first text.
    pub(crate) second: Option<usize>,
}

impl Pair {
    pub(crate) fn len(&self) -> usize {
        self.prefix.len() + self.middle.len() + self.suffix.len()
    }
}

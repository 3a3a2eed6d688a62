//! SentencePiece's normalisation: replacements from a precompiled table, then spaces collapsed and marked.

use super::proto::Proto;
use crate::byte_level::SPACE_MARK;

/// No rule of Unicode's matches or writes more. It bounds what a damaged table can do to a text.
const MAX_RULE_BYTES: usize = 64;
const HAS_VALUE: u32 = 1 << 8;
const IS_VALUE: u32 = 1 << 31;

pub(super) struct Normalizer {
    /// A double-array trie over bytes, whose values are offsets into `replacements`.
    trie: Vec<u32>,
    /// Strings that each end with NUL.
    replacements: Vec<u8>,
    space_prefix: bool,
    collapse_spaces: bool,
}

impl Normalizer {
    /// `None` if the table is cut short.
    pub(super) fn new(proto: &Proto<'_>) -> Option<Self> {
        let (trie, replacements) = if proto.charsmap.is_empty() { Default::default() } else { split(proto.charsmap)? };
        Some(Self {
            trie,
            replacements: replacements.to_vec(),
            space_prefix: proto.space_prefix,
            collapse_spaces: proto.collapse_spaces,
        })
    }

    pub(super) fn apply(&self, mut text: &str) -> String {
        let mut out = String::from(if self.space_prefix { " " } else { "" });
        while let Some(c) = text.chars().next() {
            let (len, mut part) = self.longest_rule(text).unwrap_or((c.len_utf8(), &text[..c.len_utf8()]));
            if self.collapse_spaces && (out.is_empty() || out.ends_with(' ')) {
                part = part.trim_start_matches(' ');
            }
            out.push_str(part);
            text = &text[len..];
        }
        let marked = out.replace(' ', SPACE_MARK);
        if self.collapse_spaces { marked.trim_end_matches(SPACE_MARK).to_owned() } else { marked }
    }

    /// The length of the longest start of `text` that has a replacement, and that replacement.
    fn longest_rule(&self, text: &str) -> Option<(usize, &str)> {
        let (mut node, mut longest) = (children(*self.trie.first()?), None);
        for (len, byte) in (1..=MAX_RULE_BYTES).zip(text.bytes()) {
            node ^= usize::from(byte);
            let is_labelled = |unit: &&u32| **unit & (IS_VALUE | 0xff) == u32::from(byte);
            let Some(&unit) = self.trie.get(node).filter(is_labelled) else { break };
            node ^= children(unit);
            if unit & HAS_VALUE != 0 && text.is_char_boundary(len) {
                longest = Some((len, *self.trie.get(node)? & !IS_VALUE));
            }
        }
        let (len, offset) = longest?;
        let rest = self.replacements.get(offset as usize..)?;
        let end = rest.iter().take(MAX_RULE_BYTES + 1).position(|&byte| byte == 0)?;
        Some((len, str::from_utf8(&rest[..end]).ok()?))
    }
}

/// Whether a table can be followed with no checks: every step stays in the trie, and every value starts a character.
pub(crate) fn is_sound_table(table: &[u8]) -> bool {
    let Some((trie, Ok(replacements))) = split(table).map(|(trie, rest)| (trie, str::from_utf8(rest))) else {
        return false;
    };
    let has_every_byte = |node: usize| node | 0xff < trie.len();
    let is_sound = |(node, &unit): (usize, &u32)| {
        let next = node ^ children(unit);
        let value = || (trie[next] & !IS_VALUE) as usize;
        unit & IS_VALUE != 0
            || has_every_byte(next) && (unit & HAS_VALUE == 0 || replacements.is_char_boundary(value()))
    };
    trie.first().is_some_and(|root| root & IS_VALUE == 0) && trie.iter().enumerate().all(is_sound)
}

/// A table is the trie's length in bytes, the trie, and the replacements.
fn split(table: &[u8]) -> Option<(Vec<u32>, &[u8])> {
    let (&len, rest) = table.split_first_chunk()?;
    let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(len) as usize)?;
    let (units, []) = trie.as_chunks() else { return None };
    Some((units.iter().map(|&unit| u32::from_le_bytes(unit)).collect(), replacements))
}

/// A node's place, XORed with this and with a byte, is that of its child for the byte.
fn children(unit: u32) -> usize {
    ((unit >> 10) << ((unit & (1 << 9)) >> 6)) as usize
}

//! Reads a value in JSON, in Python or in Gemma's notation, and writes it as compact JSON as it goes.
//!
//! Invariant: what is written can be sent back as part of a conversation, and numbers keep their digits.

use serde::de::IgnoredAny;

use super::cursor::{Cursor, Halt, Step, ensure};

/// A template takes values 128 deep, and the conversation around the arguments counts too.
const MAX_DEPTH: usize = 100;
/// What Gemma 4 puts around a string, in which nothing is escaped.
pub(super) const GEMMA_QUOTE: &str = "<|\"|>";

/// Each takes JSON too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Notation {
    Json,
    Python,
    /// Python's, with Gemma's quotes, and keys without any.
    Gemma,
}

impl Notation {
    /// The arguments of a call.
    pub(super) fn object(self, cursor: &mut Cursor, out: &mut String) -> Step {
        cursor.space()?;
        ensure(cursor.peek()? == Some('{'))?;
        self.nested(cursor, out, 0)
    }

    /// One of the arguments.
    pub(super) fn value(self, cursor: &mut Cursor, out: &mut String) -> Step {
        self.nested(cursor, out, 1)
    }

    fn nested(self, cursor: &mut Cursor, out: &mut String, depth: usize) -> Step {
        ensure(depth <= MAX_DEPTH)?;
        if cursor.accept("[")? {
            out.push('[');
            cursor.list("]", |cursor, is_first| {
                out.extend((!is_first).then_some(','));
                self.nested(cursor, out, depth + 1)
            })?;
            out.push(']');
        } else if cursor.eat("{")? {
            out.push('{');
            cursor.list("}", |cursor, is_first| {
                out.extend((!is_first).then_some(','));
                if !self.string(cursor, out)? {
                    ensure(self == Self::Gemma)?;
                    quote(cursor.name(":,{}<")?, out);
                }
                cursor.expect(":")?;
                out.push(':');
                self.nested(cursor, out, depth + 1)
            })?;
            out.push('}');
        } else if !self.string(cursor, out)? {
            *out += match cursor.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))? {
                "True" if self != Self::Json => "true",
                "False" if self != Self::Json => "false",
                "None" if self != Self::Json => "null",
                word => ensure(serde_json::from_str::<IgnoredAny>(word).is_ok()).map(|()| word)?,
            };
        }
        Ok(())
    }

    /// Reads a string if one comes next.
    fn string(self, cursor: &mut Cursor, out: &mut String) -> Step<bool> {
        let quotes = [GEMMA_QUOTE, "\"\"\"", "'''", "'", "\""];
        let first = match self {
            Self::Gemma => 0,
            Self::Python => 1,
            Self::Json => 4,
        };
        for &mark in &quotes[first..] {
            if cursor.eat(mark)? {
                out.push('"');
                while !ends_string(cursor, mark)? {
                    match cursor.next()? {
                        '\\' if mark != GEMMA_QUOTE => self.escape(cursor, out)?,
                        character => push_escaped(character, out),
                    }
                }
                out.push('"');
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What follows a backslash. Half a surrogate pair becomes U+FFFD.
    fn escape(self, cursor: &mut Cursor, out: &mut String) -> Step {
        let code = match cursor.next()? {
            letter @ ('"' | '\\' | '/' | 'b' | 'f' | 'n' | 'r' | 't') => {
                out.extend(['\\', letter]);
                return Ok(());
            }
            'u' => utf16(cursor)?,
            '\'' => '\''.into(),
            _ if self == Self::Json => return Err(Halt::Broken),
            'x' => hex(cursor, 2)?,
            'U' => hex(cursor, 8)?,
            // Python keeps the backslash, as in the pattern `\d`.
            other => {
                push_escaped('\\', out);
                other.into()
            }
        };
        match char::from_u32(code) {
            Some(character) => push_escaped(character, out),
            None => *out += "\\ufffd",
        }
        Ok(())
    }
}

/// LFM2's templates do not escape an apostrophe, so a quote that a letter follows is taken for one.
fn ends_string(cursor: &mut Cursor, mark: &str) -> Step<bool> {
    let mut ahead = *cursor;
    let ends = ahead.eat(mark)? && !(mark == "'" && ahead.peek()?.is_some_and(char::is_alphanumeric));
    if ends {
        *cursor = ahead;
    }
    Ok(ends)
}

fn hex(cursor: &mut Cursor, digits: usize) -> Step<u32> {
    (0..digits).try_fold(0, |code, _| Ok(code << 4 | cursor.next()?.to_digit(16).ok_or(Halt::Broken)?))
}

fn utf16(cursor: &mut Cursor) -> Step<u32> {
    let (high, mut ahead) = (hex(cursor, 4)?, *cursor);
    if (0xd800..0xdc00).contains(&high)
        && ahead.eat("\\u")?
        && let low @ 0xdc00..0xe000 = hex(&mut ahead, 4)?
    {
        *cursor = ahead;
        return Ok(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00));
    }
    Ok(high)
}

/// The text of a JSON string.
pub(super) fn text(cursor: &mut Cursor) -> Step<String> {
    let mut json = String::new();
    cursor.space()?;
    ensure(Notation::Json.string(cursor, &mut json)?)?;
    serde_json::from_str(&json).map_err(|_| Halt::Broken)
}

/// Writes `character` as a JSON string has it.
pub(super) fn push_escaped(character: char, out: &mut String) {
    match character {
        '"' | '\\' => out.extend(['\\', character]),
        '\n' | '\r' | '\t' => out.extend(character.escape_default()),
        ..' ' => *out += &format!("\\u{:04x}", u32::from(character)),
        _ => out.push(character),
    }
}

fn quote(text: &str, out: &mut String) {
    out.push('"');
    text.chars().for_each(|character| push_escaped(character, out));
    out.push('"');
}

/// Writes the start of a member of the arguments.
pub(super) fn key(name: &str, is_first: bool, out: &mut String) {
    out.extend((!is_first).then_some(','));
    quote(name, out);
    out.push(':');
}

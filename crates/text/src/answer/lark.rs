//! The pieces from which styles write their grammars, in llguidance's dialect of Lark.

use serde_json::Value;

use super::schema::{Member, Shape, Tool};
use crate::{Error, Tokenizer};

/// Beyond what a grammar may have. It bounds the work on a schema whose references multiply.
const MAX_BYTES: usize = 1 << 20;

pub(super) type Written = Result<String, Error>;

/// The rules and schemas that expressions refer to.
pub(super) struct Lark<'a> {
    tokenizer: &'a Tokenizer,
    pub(super) rules: Vec<String>,
    pub(super) schemas: Vec<Value>,
    bytes: usize,
}

impl<'a> Lark<'a> {
    pub(super) fn new(tokenizer: &'a Tokenizer) -> Self {
        Self { tokenizer, rules: Vec::new(), schemas: Vec::new(), bytes: 0 }
    }

    fn pay(&mut self, bytes: usize) -> Result<(), Error> {
        self.bytes += bytes;
        let too_large = || Error::Tools("their schemas are too large to enforce; shorten them".into());
        if self.bytes > MAX_BYTES { Err(too_large()) } else { Ok(()) }
    }

    /// Gives `body` a name.
    pub(super) fn rule(&mut self, body: &str) -> Written {
        self.define("", body)
    }

    fn define(&mut self, attributes: &str, body: &str) -> Written {
        let name = format!("rule_{}", self.rules.len());
        self.rules.push(format!("{name}{attributes}: {body}"));
        self.pay(name.len() + body.len()).map(|()| name)
    }

    /// JSON that fits `schema`.
    pub(super) fn json(&mut self, schema: Value) -> Written {
        self.pay(schema.to_string().len())?;
        self.schemas.push(schema);
        Ok(format!("json_{}", self.schemas.len() - 1))
    }

    /// `text` as a control token, if there is one that spells it.
    pub(super) fn control(&self, text: &str) -> Option<String> {
        self.tokenizer.single_token(text).filter(|&id| self.tokenizer.is_control(id)).map(|id| format!("<[{id}]>"))
    }

    /// `text`, however the vocabulary spells it.
    pub(super) fn tag(&self, text: &str) -> String {
        self.control(text).unwrap_or_else(|| literal(text))
    }

    /// From `min` to `max` characters, and then the tag `end`.
    pub(super) fn text_until(&mut self, min: u64, max: Option<u64>, end: &str) -> Written {
        let any = |min| format!("/(?s:.){{{min},{}}}/", max.map_or(String::new(), |max| max.to_string()));
        match self.control(end) {
            Some(end) if max == Some(0) => Ok(end),
            Some(end) => Ok(format!("{}{} {end}", any(min.max(1)), if min == 0 { "?" } else { "" })),
            None => self.define("[lazy]", &format!("{} {}", any(min), literal(end))),
        }
    }

    /// The `members` in order, with `separator` between them. Those that are not required may be left out.
    pub(super) fn members(
        &mut self,
        members: &[Member],
        separator: &str,
        mut write: impl FnMut(&mut Self, &Member) -> Written,
    ) -> Written {
        let separator = if separator.is_empty() { String::new() } else { literal(separator) };
        // What may follow, if no member has been written yet and if one has.
        let (mut first, mut later) = (literal(""), literal(""));
        for member in members.iter().rev() {
            let written = write(self, member)?;
            let taken = self.rule(&format!("{written} {later}"))?;
            let or = |skipped: &str| if member.is_required { String::new() } else { format!(" | {skipped}") };
            first = self.rule(&format!("{taken}{}", or(&first)))?;
            later = self.rule(&format!("{separator} {taken}{}", or(&later)))?;
        }
        Ok(first)
    }
}

/// The parameters of `tool`, for a style that writes them one by one.
pub(super) fn parameters(tool: &Tool) -> Result<Vec<Member<'_>>, Error> {
    let keyword = match tool.shape(&tool.parameters) {
        Shape::Record(members) => return Ok(members),
        Shape::Other(keyword) => keyword,
        _ => "type",
    };
    Err(Error::Tools(format!(
        "this model writes arguments one by one, so `{keyword:.100}` at the top of the schema of `{:.100}` cannot be \
         enforced; list each argument in `properties`",
        tool.name
    )))
}

/// `text` in Lark, where strings are spelled as in JSON.
pub(super) fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

pub(super) fn any_of(options: impl IntoIterator<Item = String>) -> String {
    format!("({})", options.into_iter().collect::<Vec<_>>().join(" | "))
}

/// `pattern` in Lark, where a slash or a line break would end it. It must match the whole answer, so anchors at its
/// ends say nothing more.
pub(super) fn regex(pattern: &str) -> String {
    let (mut lark, mut characters) = ("/".to_owned(), pattern.strip_prefix('^').unwrap_or(pattern).chars().peekable());
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match escaped.unwrap_or(character) {
            special @ ('/' | '\n' | '\r' | '\\') => lark += &format!("\\x{:02x}", u32::from(special)),
            '$' if escaped.is_none() && characters.peek().is_none() => {}
            _ => lark.extend([character].into_iter().chain(escaped)),
        }
    }
    lark + "/"
}

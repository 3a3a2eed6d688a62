//! The grammar that keeps an answer's calls valid, or gives the answer a form. It never binds a thought.

use serde_json::{Value, json};

use super::lark::{Lark, Written, any_of, literal, regex};
use super::schema::Tool;
use super::styles::Style;
use super::thought::Thought;
use crate::{AnswerParser, Error, Tokenizer};

/// In Lark, a text whose first visible character is no brace.
const NO_CALL: &str = r"/\s*[^\s{](?s:.*)/?";
/// The empty line that models put after a thought.
const GAP: &str = r"/\n\n?/?";

/// The form that an answer's text must have.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Form {
    /// JSON that fits this schema.
    Schema(Value),
    /// A match of this regular expression, in Rust's syntax.
    Regex(String),
    /// One of these texts.
    Choice(Vec<String>),
}

/// A grammar that is yet to be compiled, and the part of the answer that it binds.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Grammar {
    /// Its text, in llguidance's dialect of Lark.
    pub lark: String,
    /// What it means by the rules `json_0`, `json_1`, ...
    pub schemas: Vec<Value>,
    /// If there are any, it binds only what follows one of them, each time that the answer spells it.
    pub triggers: &'static [&'static str],
    /// If there is one, it binds only after the thought that this text ends.
    pub thought_end: Option<&'static str>,
    /// If there is one, the answer has a thought only if it starts with this token.
    pub thought_start: Option<u32>,
}

impl From<Form> for Grammar {
    /// For all of a text that has no thought and no calls.
    fn from(form: Form) -> Self {
        let mut schemas = Vec::new();
        Self { lark: format!("start: {}", form.expression(&mut schemas)), schemas, ..Self::default() }
    }
}

impl Form {
    fn expression(self, schemas: &mut Vec<Value>) -> String {
        match self {
            Self::Schema(schema) => {
                schemas.push(schema);
                format!("json_{}", schemas.len() - 1)
            }
            Self::Regex(pattern) => regex(&pattern),
            Self::Choice(texts) => any_of(texts.iter().map(|text| literal(text))),
        }
    }
}

impl AnswerParser {
    /// The grammar for this parser's answer, if it needs one. Ask before the first piece.
    ///
    /// It allows only valid calls if one is `forced`; else valid calls or the `form`; else any text, with valid calls of
    /// the tools that are `strict`.
    ///
    /// # Errors
    /// [`Error::Tools`] if the model's style cannot express that.
    pub fn grammar(
        &mut self,
        tokenizer: &Tokenizer,
        forced: bool,
        form: Option<Form>,
    ) -> Result<Option<Grammar>, Error> {
        let (mut lark, mut grammar, tools) = (Lark::new(tokenizer), Grammar::default(), &self.calls.tools);
        if forced && tools.is_empty() {
            return Err(Error::Tools("a call is demanded, but no such tool is offered".into()));
        }
        let enforces_all = forced || form.is_some();
        if !enforces_all && !tools.iter().any(|tool| tool.strict) {
            return Ok(None);
        }
        let style = self.calls.style;
        let frame = style.and_then(|style| style.frame).filter(|_| self.start != Thought::Closed);
        let (prelude, header) = frame.map(|frame| frame(&mut lark)).transpose()?.unwrap_or_default();
        let mut options = Vec::new();
        if let Some(style) = style.filter(|_| !tools.is_empty()) {
            let is_tagged = !style.opens.is_empty();
            let call = any_call(&mut lark, style, tools, enforces_all)?;
            let block = (style.block)(&lark, &call, self.calls.several);
            options.push(match style.opens {
                [] => block,
                opens if enforces_all => {
                    let block = lark.rule(&format!("{} {block}", any_of(opens.iter().map(|open| lark.tag(open)))))?;
                    match style.between.filter(|_| self.calls.several) {
                        Some("") => format!("{block}+"),
                        Some(between) => format!("{block} ({} {block})*", literal(between)),
                        None => block,
                    }
                }
                opens => {
                    grammar.triggers = opens;
                    block
                }
            });
            match &form {
                _ if forced => {}
                None if is_tagged => {}
                None if frame.is_some() => options.push(format!("{header} /(?s:.+)/?")),
                None => options.push(NO_CALL.to_owned()),
                // Without tags, a call starts with the same brace as an answer, and the grammar's lexer cannot go back.
                Some(Form::Schema(_)) if is_tagged || frame.is_some() => {}
                Some(_) => {
                    let problem = "this model cannot choose between a call and that form of answer; set `tool_choice`";
                    return Err(Error::Tools(problem.into()));
                }
            }
        }
        options.extend(form.filter(|_| !forced).map(|form| format!("{header} {}", form.expression(&mut lark.schemas))));

        // A model with no token for the tag does not think unasked, so it is offered no way around the grammar.
        grammar.thought_start = self.thought_token;
        let may_think = self.start == Thought::Open || self.thought_token.is_some();
        grammar.thought_end = self.thought.tags().filter(|_| may_think).map(|tags| tags.close);
        let has_gap = grammar.thought_end.is_some() && grammar.triggers.is_empty();
        self.thought.always_drops_gap = has_gap;
        let start = format!("start: {} {prelude} {}", if has_gap { GAP } else { "" }, any_of(options));
        Ok(Some(Grammar { lark: [vec![start], lark.rules].concat().join("\n"), schemas: lark.schemas, ..grammar }))
    }
}

/// A call of one of `tools`. Unless it `enforces_all`, only the strict ones are held to their schemas.
fn any_call(lark: &mut Lark, style: &Style, tools: &[Tool], enforces_all: bool) -> Written {
    let call = |tool: &Tool| match enforces_all || tool.strict {
        true => (style.call)(lark, tool),
        false if style.writes_json => {
            (style.call)(lark, &Tool { name: tool.name.clone(), parameters: json!({"type": "object"}), strict: false })
        }
        false => (style.call)(lark, &tool.lax()),
    };
    let calls = tools.iter().map(call).collect::<Result<Vec<_>, _>>()?;
    lark.rule(&any_of(calls))
}

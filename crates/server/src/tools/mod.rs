//! Tool calls: the styles in which models write them, what a request offers, and how a call is forced.

mod parser;

use corewise_engine::{Chat, Constraint, EncodeOptions, Message, Model, Tokenizer};
#[cfg(feature = "unstable-fuzzing")]
pub use parser::fuzzing;
pub(crate) use parser::{Call, Parser};
use serde_json::{Value, json};

use crate::refusal::{Refusal, Result, require};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
const MAX_TOOLS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Style {
    /// The whole answer is `{"name": ..., "parameters": ...}`.
    Llama3,
    /// Any number of `<tool_call>{"name": ..., "arguments": ...}</tool_call>`, among text.
    Qwen,
}

impl Style {
    /// Looks at how the chat template writes a past call.
    pub(crate) fn detect(tokenizer: &Tokenizer) -> Option<Self> {
        let tool = json!({"name": "probe", "description": "", "parameters": {"type": "object", "properties": {}}});
        let call = json!({"id": "123456789", "type": "function", "function": {"name": "probe", "arguments": {"x": 1}}});
        let chat = Chat::new([Message::user("?"), Message::assistant("").with("tool_calls", vec![call])]);
        let text = tokenizer.render_chat(&chat.tools([json!({"type": "function", "function": tool})])).ok()?;
        let text: String = text.split_whitespace().collect();
        let samples = [
            (Self::Qwen, r#"<tool_call>{"name":"probe","arguments":{"x":1}}</tool_call>"#),
            (Self::Llama3, r#"{"name":"probe","parameters":{"x":1}}"#),
        ];
        samples.into_iter().find(|(_, sample)| text.contains(sample)).map(|(style, _)| style)
    }
}

/// The tools that the model may call in one answer.
pub(crate) struct Offer {
    style: Style,
    /// Names, with the schemas of their arguments.
    tools: Vec<(String, Value)>,
    forced: bool,
    several: bool,
}

impl Offer {
    /// `None` if no call is to be made.
    pub(crate) fn new(
        style: Option<Style>,
        tools: &[Value],
        choice: Option<&Value>,
        mut several: bool,
    ) -> Result<Option<Self>> {
        require(tools.len() <= MAX_TOOLS, "tools", format_args!("give at most {MAX_TOOLS}"))?;
        let mut tools: Vec<_> = tools.iter().enumerate().map(declaration).collect::<Result<_>>()?;
        let forced = match choice.map(|choice| (choice.as_str(), choice["function"]["name"].as_str())) {
            None | Some((Some("auto"), _)) => false,
            Some((Some("none"), _)) => return Ok(None),
            Some((Some("required"), _)) => true,
            Some((None, Some(wanted))) => {
                tools.retain(|(name, _)| name == wanted);
                several = false;
                true
            }
            Some(_) => {
                let forms = r#"expected "none", "auto", "required" or {"type": "function", "function": {"name": ...}}"#;
                return Err(Refusal::invalid("tool_choice", forms));
            }
        };
        if tools.is_empty() {
            return require(!forced, "tool_choice", "it asks for a tool that is not in `tools`").map(|()| None);
        }
        let unknown = "the model writes its calls in neither the Llama 3 nor the Qwen style, so they cannot be read";
        let style = style.ok_or_else(|| Refusal::invalid("tools", unknown))?;
        Ok(Some(Self { style, tools, forced, several }))
    }

    pub(crate) fn parser(&self) -> Parser {
        Parser::new(self.style, self.tools.iter().map(|(name, _)| name.clone()).collect(), self.several)
    }

    /// Whether the parser must be shown control tokens.
    pub(crate) fn has_control_markers(&self, tokenizer: &Tokenizer) -> bool {
        self.style == Style::Qwen && [OPEN, CLOSE].iter().any(|marker| control_token(tokenizer, marker).is_some())
    }

    /// Allows only valid calls if one is forced. Otherwise, if the answer has a schema, valid calls or that.
    pub(crate) fn constraint(
        &self,
        model: &Model,
        answer: Option<Value>,
    ) -> corewise_engine::Result<Option<Constraint>> {
        if !self.forced && answer.is_none() {
            return Ok(None);
        }
        let literal = |text: &str| Value::from(text).to_string();
        let marker = |text| control_token(model.tokenizer(), text).map_or(literal(text), |id| format!("<[{id}]>"));
        let (call, field) = match self.style {
            Style::Llama3 => ("body".to_owned(), "parameters"),
            Style::Qwen => (format!(r#"{} "\n" body "\n" {}"#, marker(OPEN), marker(CLOSE)), "arguments"),
        };
        let bodies = self.tools.iter().enumerate().map(|(index, (name, _))| {
            let opening = format!(r#"{{"name": {}, "{field}": "#, literal(name));
            format!(r#"{} json_{index} "}}""#, literal(&opening))
        });
        // Llama 3's template cannot write two calls back into the conversation.
        let mut start =
            if self.several && self.style == Style::Qwen { r#"call ("\n" call)*"# } else { "call" }.to_owned();
        let mut schemas: Vec<Value> = self.tools.iter().map(|(_, schema)| schema.clone()).collect();
        if let Some(answer) = answer.filter(|_| !self.forced) {
            let unclear = "this model cannot choose between a call and `response_format`; set `tool_choice`";
            // Its calls start with the same brace as an answer, and the grammar's lexer cannot go back.
            if self.style == Style::Llama3 {
                return Err(corewise_engine::Error::Constraint(unclear.into()));
            }
            start += &format!(" | json_{}", schemas.len());
            schemas.push(answer);
        }
        let grammar = format!("start: {start}\ncall: {call}\nbody: {}", bodies.collect::<Vec<_>>().join(" | "));
        Constraint::grammar(model, &grammar, &schemas).map(Some)
    }
}

fn declaration((index, tool): (usize, &Value)) -> Result<(String, Value)> {
    let (path, function) = (format!("tools[{index}]"), &tool["function"]);
    let name = function["name"].as_str().filter(|name| !name.is_empty() && tool["type"] == "function");
    let expected = r#"expected {"type": "function", "function": {"name": ...}}"#;
    let name = name.ok_or_else(|| Refusal::invalid(&path, expected))?;
    let mut schema = match &function["parameters"] {
        Value::Null => json!({"additionalProperties": false}),
        schema => schema.clone(),
    };
    let of_object = schema.is_object() && (schema["type"].is_null() || schema["type"] == "object");
    require(of_object, &path, "`parameters` must be the JSON Schema of an object")?;
    schema["type"] = "object".into();
    Ok((name.to_owned(), schema))
}

fn control_token(tokenizer: &Tokenizer, text: &str) -> Option<u32> {
    match tokenizer.encode_with(text, EncodeOptions::default().add_special(false)).ok()?[..] {
        [id] if tokenizer.is_control(id) => Some(id),
        _ => None,
    }
}

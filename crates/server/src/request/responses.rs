//! From a request of OpenAI's Responses API to a chat. Nothing is stored, so each request holds its whole conversation.

use serde::Deserialize;
use serde_json::{Value, json};

use super::messages::text_of;
use super::translated::{Translated, append, append_call, function, string};
use super::unsupported;
use crate::body::fields;
use crate::json;
use crate::refusal::{Refusal, Result, require};

const OWN: [&str; 8] =
    ["input", "instructions", "max_output_tokens", "messages", "reasoning", "text", "tool_choice", "tools"];
const NAMES: [(&str, &str); 3] =
    [("max_completion_tokens", "max_output_tokens"), ("messages", "input"), ("response_format", "text.format")];

#[derive(Deserialize)]
struct Fields {
    instructions: Option<String>,
    max_output_tokens: Option<i64>,
    include: Option<Vec<String>>,
    reasoning: Option<Reasoning>,
    text: Option<Text>,
    tools: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Reasoning {
    effort: Option<String>,
}

#[derive(Deserialize)]
struct Text {
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Format {
    Text {},
    JsonObject {},
    JsonSchema { schema: Value },
}

/// A response repeats some of its request's fields, which so stay in memory while it waits. Each may have this many values.
const MOST_ECHOED: usize = 1 << 15;

fn values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(values).sum(),
        Value::Object(fields) => fields.values().map(values).sum(),
        _ => 0,
    }
}

pub(crate) fn responses(object: &Value) -> Result<Translated> {
    unsupported::refuse_for_responses(object)?;
    for field in ["metadata", "reasoning", "text", "tool_choice", "tools"] {
        require(values(&object[field]) <= MOST_ECHOED, field, format_args!("give at most {MOST_ECHOED} JSON values"))?;
    }
    let Fields { instructions, max_output_tokens, include, reasoning, text, tools } = fields(object)?;
    let wants_logprobs = include.iter().flatten().any(|field| field.ends_with(".logprobs"));
    require(!wants_logprobs, "include", "log-probabilities are not supported here; use /v1/chat/completions")?;
    let mut messages = Vec::from_iter(instructions.map(|text| json!({"role": "system", "content": text})));
    match &object["input"] {
        Value::String(text) => messages.push(json!({"role": "user", "content": text})),
        Value::Array(items) => {
            items.iter().enumerate().try_for_each(|(at, item)| add(item, &format!("input[{at}]"), &mut messages))?;
        }
        _ => return Err(Refusal::invalid("input", "expected a string or a list of items")),
    }
    let mut chat = Translated::new(object, &OWN, &NAMES)?;
    chat.set_messages(messages);
    chat.set("max_completion_tokens", max_output_tokens);
    chat.set("reasoning_effort", reasoning.and_then(|reasoning| reasoning.effort));
    chat.set("tools", tools.iter().flatten().enumerate().map(tool).collect::<Result<Vec<_>>>()?);
    chat.set("tool_choice", choice(&object["tool_choice"])?);
    let format = text.and_then(|text| text.format).map(|format| match format {
        Format::Text {} => Value::Null,
        Format::JsonObject {} => json!({"type": "json_object"}),
        Format::JsonSchema { schema } => json!({"type": "json_schema", "json_schema": {"schema": schema}}),
    });
    chat.set("response_format", format);
    Ok(chat)
}

/// The items of one answer, which are its thought, its text and its calls, become one message.
fn add(item: &Value, path: &str, messages: &mut Vec<Value>) -> Result<()> {
    let text = |field| text_of(&item[field], &format!("{path}.{field}"));
    let unnamed = if item["role"].is_null() && item["id"].is_string() { "item_reference" } else { "message" };
    match item["type"].as_str().unwrap_or(unnamed) {
        "message" => match string(item, "role", path)? {
            "assistant" => append(answer(messages), "content", &text("content")?),
            "user" => messages.push(json!({"role": "user", "content": text("content")?})),
            "system" | "developer" => messages.push(json!({"role": "system", "content": text("content")?})),
            _ => {
                return Err(Refusal::invalid(&format!("{path}.role"), "expected user, assistant, system or developer"));
            }
        },
        "reasoning" => {
            let has_parts = |field: &&str| item[field].as_array().is_some_and(|parts| !parts.is_empty());
            if let Some(field) = ["content", "summary"].into_iter().find(has_parts) {
                append(answer(messages), "reasoning_content", &text(field)?);
            }
        }
        "function_call" => {
            let arguments = json::arguments(string(item, "arguments", path)?);
            let invalid = || Refusal::invalid(&format!("{path}.arguments"), "it must spell a JSON object");
            let (id, name) = (string(item, "call_id", path)?, string(item, "name", path)?);
            append_call(answer(messages), id, name, arguments.ok_or_else(invalid)?);
        }
        "function_call_output" => {
            let id = string(item, "call_id", path)?;
            messages.push(json!({"role": "tool", "tool_call_id": id, "content": text("output")?}));
        }
        // The model can do without a past thought, and the Vercel AI SDK sends each as a reference.
        "item_reference" if string(item, "id", path)?.starts_with("rs_") => {}
        "item_reference" => {
            let problem = "an `item_reference` cannot be followed, as nothing is stored; send the item itself (in the \
                           Vercel AI SDK, with `providerOptions: {openai: {store: false}}`)";
            return Err(Refusal::invalid(path, problem));
        }
        kind => {
            let known = "message, reasoning, function_call and function_call_output";
            return Err(Refusal::invalid(path, format_args!("it is of type `{kind:.40}`, but only {known} are read")));
        }
    }
    Ok(())
}

/// The assistant's message at the end, which is added if there is none.
fn answer(messages: &mut Vec<Value>) -> &mut Value {
    if messages.last().is_none_or(|last| last["role"] != "assistant") {
        messages.push(json!({"role": "assistant"}));
    }
    messages.last_mut().expect("it has one")
}

fn tool((index, tool): (usize, &Value)) -> Result<Value> {
    let path = format!("tools[{index}]");
    let kind = string(tool, "type", &path)?;
    require(kind == "function", &path, format_args!("it is of type `{kind:.40}`, but only functions can be called"))?;
    function(tool, "parameters", &path)
}

fn choice(choice: &Value) -> Result<Value> {
    let named = |tool: &Value| {
        let forms = r#"expected "none", "auto", "required" or {"type": "function", "name": ...}"#;
        require(tool["type"] == "function" && tool["name"].is_string(), "tool_choice", forms)?;
        Ok(json!({"type": "function", "function": {"name": tool["name"]}}))
    };
    match (choice, choice["tools"].as_array()) {
        (_, Some(tools)) if choice["type"] == "allowed_tools" => {
            let tools = tools.iter().map(named).collect::<Result<Vec<_>>>()?;
            Ok(json!({"type": "allowed_tools", "allowed_tools": {"mode": choice["mode"], "tools": tools}}))
        }
        (Value::Null, _) => Ok(Value::Null),
        _ if ["none", "auto", "required"].iter().any(|word| choice == word) => Ok(choice.clone()),
        _ => named(choice),
    }
}

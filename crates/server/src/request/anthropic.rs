//! From a request of Anthropic's Messages API to a chat.

use serde::Deserialize;
use serde_json::{Value, json};

use super::messages::{part_text, text_of};
use super::translated::{Translated, append, append_call, function, string};
use super::unsupported;
use crate::body::fields;
use crate::refusal::{Refusal, Result, require};

const OWN: [&str; 8] =
    ["messages", "output_config", "output_format", "stop_sequences", "system", "thinking", "tool_choice", "tools"];
const NAMES: [(&str, &str); 2] = [("stop", "stop_sequences"), ("response_format", "output_config.format")];
/// A budget for thinking below these is a low effort, and a medium one.
const BUDGETS: [u64; 2] = [4096, 16384];

#[derive(Deserialize)]
struct Fields {
    stop_sequences: Option<Vec<String>>,
    tools: Option<Vec<Value>>,
    tool_choice: Option<Choice>,
    thinking: Option<Thinking>,
    output_config: Option<OutputConfig>,
    /// The beta's name for `output_config.format`.
    output_format: Option<Format>,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(flatten)]
    mode: Mode,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Mode {
    Auto,
    Any,
    None,
    Tool { name: String },
}

#[derive(Deserialize)]
struct Thinking {
    #[serde(rename = "type")]
    switch: Switch,
    budget_tokens: Option<u64>,
    display: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Switch {
    Enabled,
    Adaptive,
    BetweenTools,
    Disabled,
}

#[derive(Default, Deserialize)]
struct OutputConfig {
    effort: Option<String>,
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Format {
    JsonSchema { schema: Value },
}

pub(crate) fn anthropic(object: &Value) -> Result<Translated> {
    unsupported::refuse_for_anthropic(object)?;
    let Fields { stop_sequences, tools, tool_choice, thinking, output_config, output_format } = fields(object)?;
    let (OutputConfig { effort, format }, mut messages) = (output_config.unwrap_or_default(), Vec::new());
    if !object["system"].is_null() {
        messages.push(json!({"role": "system", "content": text_of(&object["system"], "system")?}));
    }
    let turns = object["messages"].as_array().filter(|turns| !turns.is_empty());
    for (at, turn) in turns.ok_or_else(|| Refusal::invalid("messages", "give at least one message"))?.iter().enumerate()
    {
        add(turn, &format!("messages[{at}]"), &mut messages)?;
    }
    let mut chat = Translated::new(object, &OWN, &NAMES)?;
    // The assistant's text at the end is the start of the answer.
    if let Some(last) = messages.pop_if(|last| last["role"] == "assistant" && last["tool_calls"].is_null())
        && last["content"] != ""
    {
        messages.push(last);
        chat.set("continue_final_message", true);
    }
    chat.set_messages(messages);
    chat.set("stop", stop_sequences);
    chat.set("tools", tools.iter().flatten().enumerate().map(tool).collect::<Result<Vec<_>>>()?);
    if let Some(Choice { mode, disable_parallel_tool_use }) = tool_choice {
        let choice = match mode {
            Mode::Auto => json!("auto"),
            Mode::Any => json!("required"),
            Mode::None => json!("none"),
            Mode::Tool { name } => json!({"type": "function", "function": {"name": name}}),
        };
        chat.set("tool_choice", choice);
        chat.set("parallel_tool_calls", disable_parallel_tool_use.map(|disabled| !disabled));
    }
    if let Some(Format::JsonSchema { schema }) = format.or(output_format) {
        chat.set("response_format", json!({"type": "json_schema", "json_schema": {"schema": schema}}));
    }
    think(&mut chat, thinking.filter(|thinking| thinking.switch != Switch::Disabled), effort);
    Ok(chat)
}

/// As with Anthropic, the model thinks only if asked to. Clients rely on that, and take the first block for the text.
fn think(chat: &mut Translated, thinking: Option<Thinking>, effort: Option<String>) {
    let budget = thinking.as_ref().and_then(|thinking| thinking.budget_tokens);
    let of_budget = |budget| ["low", "medium", "high"][BUDGETS.partition_point(|&bound| bound <= budget)].to_owned();
    chat.set("reasoning_effort", effort.or(budget.map(of_budget)));
    let variables = &mut chat.chat["chat_template_kwargs"];
    if (variables.is_null() || variables.is_object()) && variables["enable_thinking"].is_null() {
        variables["enable_thinking"] = thinking.is_some().into();
    }
    chat.set("include_reasoning", thinking.is_some_and(|thinking| thinking.display.as_deref() != Some("omitted")));
}

/// Turns of one role in a row become one message, and each result of a tool becomes its own.
fn add(turn: &Value, path: &str, messages: &mut Vec<Value>) -> Result<()> {
    let role = string(turn, "role", path)?;
    require(["user", "assistant", "system"].contains(&role), &format!("{path}.role"), "expected user or assistant")?;
    let Value::Array(blocks) = &turn["content"] else {
        append(last(messages, role), "content", &text_of(&turn["content"], &format!("{path}.content"))?);
        return Ok(());
    };
    require(!blocks.is_empty() || role == "assistant", &format!("{path}.content"), "give at least one block")?;
    for (at, block) in blocks.iter().enumerate() {
        let path = &format!("{path}.content[{at}]");
        match (string(block, "type", path)?, role) {
            ("thinking", "assistant") => {
                append(last(messages, role), "reasoning_content", string(block, "thinking", path)?)
            }
            ("redacted_thinking", "assistant") => {}
            ("tool_use", "assistant") => {
                require(block["input"].is_object(), &format!("{path}.input"), "expected an object")?;
                let (id, name) = (string(block, "id", path)?, string(block, "name", path)?);
                append_call(last(messages, role), id, name, block["input"].clone());
            }
            ("tool_result", "user") => {
                let content = block.get("content").filter(|content| !content.is_null());
                let text = content.map(|content| text_of(content, &format!("{path}.content"))).transpose()?;
                // No template has a place for the flag.
                let text = [if block["is_error"] == true { "Error: " } else { "" }, &text.unwrap_or_default()].concat();
                messages.push(
                    json!({"role": "tool", "tool_call_id": string(block, "tool_use_id", path)?, "content": text}),
                );
            }
            (kind @ ("thinking" | "tool_use" | "tool_result"), _) => {
                return Err(Refusal::invalid(
                    path,
                    format_args!("a message of the role `{role}` cannot have a `{kind}`"),
                ));
            }
            _ => append(last(messages, role), "content", part_text(block, path)?),
        }
    }
    Ok(())
}

/// The message of `role` at the end, which is added if there is none.
fn last<'a>(messages: &'a mut Vec<Value>, role: &str) -> &'a mut Value {
    if messages.last().is_none_or(|last| last["role"] != role) {
        messages.push(json!({"role": role, "content": ""}));
    }
    messages.last_mut().expect("it has one")
}

fn tool((index, tool): (usize, &Value)) -> Result<Value> {
    let (path, kind) = (format!("tools[{index}]"), tool["type"].as_str().unwrap_or("custom"));
    let problem = format_args!("it is of type `{kind:.40}`, but only a tool with its own `input_schema` can be called");
    require(kind == "custom", &path, problem)?;
    function(tool, "input_schema", &path)
}

//! The tools that a request offers, and what it demands of their calls.

use serde_json::Value;

use crate::refusal::{Refusal, Result, require};

const MAX_TOOLS: usize = 128;

/// What `tool_choice` says.
#[derive(Default)]
pub(super) struct Demand<'a> {
    pub(super) forced: bool,
    /// The tools that may be called, unless all may.
    pub(super) allowed: Option<Vec<&'a str>>,
    /// Whether it names the one call to make.
    pub(super) is_named: bool,
}

impl<'a> Demand<'a> {
    /// Checks the `tools` too.
    pub(super) fn read(tools: &[Value], choice: Option<&'a Value>) -> Result<Self> {
        require(tools.len() <= MAX_TOOLS, "tools", format_args!("give at most {MAX_TOOLS}"))?;
        let names: Vec<_> = tools.iter().enumerate().map(checked_name).collect::<Result<_>>()?;
        let forms = r#"expected "none", "auto", "required" or {"type": "function", "function": {"name": ...}}"#;
        let demand =
            choice.map_or(Some(Self::default()), Self::of).ok_or_else(|| Refusal::invalid("tool_choice", forms))?;
        let allowed = demand.allowed.as_ref().unwrap_or(&names);
        let can_be_met = allowed.iter().all(|name| names.contains(name)) && !(demand.forced && allowed.is_empty());
        require(can_be_met, "tool_choice", "it asks for a tool that is not in `tools`").map(|()| demand)
    }

    fn of(choice: &'a Value) -> Option<Self> {
        let name = |tool: &'a Value| tool["function"]["name"].as_str();
        let is_forced = |mode: &Value| (mode == "required" || mode == "auto").then(|| mode == "required");
        Some(match (choice.as_str(), &choice["allowed_tools"]) {
            (Some("none"), _) => Self::default(),
            (Some(_), _) => Self { forced: is_forced(choice)?, ..Self::default() },
            (None, Value::Null) => Self { forced: true, allowed: Some(vec![name(choice)?]), is_named: true },
            (None, list) => {
                let allowed = list["tools"].as_array()?.iter().map(name).collect::<Option<_>>()?;
                Self { forced: is_forced(&list["mode"])?, allowed: Some(allowed), is_named: false }
            }
        })
    }
}

fn checked_name((index, tool): (usize, &Value)) -> Result<&str> {
    let (path, function) = (format!("tools[{index}]"), &tool["function"]);
    let name = function["name"].as_str().filter(|name| !name.is_empty() && tool["type"] == "function");
    let expected = r#"expected {"type": "function", "function": {"name": ...}}"#;
    let name = name.ok_or_else(|| Refusal::invalid(&path, expected))?;
    let (schema, strict) = (&function["parameters"], &function["strict"]);
    let of_object = schema.is_null() || schema.is_object() && (schema["type"].is_null() || schema["type"] == "object");
    require(of_object, &path, "its parameters must have the JSON Schema of an object")?;
    require(strict.is_null() || strict.is_boolean(), &path, "`strict` must be true or false").map(|()| name)
}

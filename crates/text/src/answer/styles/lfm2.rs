//! `<|tool_call_start|>[name(key="value"), ...]<|tool_call_end|>`, in Python: LFM2 and LFM2.5.

use serde_json::Value;

use super::{Found, Style, USUAL, bracketed, json_calls};
use crate::answer::cursor::{Cursor, Step, ensure};
use crate::answer::lark::{Lark, Written, literal, parameters};
use crate::answer::literal::{Notation, key};
use crate::answer::schema::{Shape, Tool};

const OPEN: &str = "<|tool_call_start|>";
const CLOSE: &str = "<|tool_call_end|>";

pub(super) static STYLE: Style = Style {
    name: "LFM2",
    samples: &["<|tool_call_start|>[probe(x=1)]<|tool_call_end|>"],
    inline: Some(("<|im_start|>systemListoftools:", write)),
    opens: &[OPEN],
    inner: &[CLOSE],
    read,
    call,
    writes_json: false,
    block: |lark, call, several| format!("{} {}", bracketed(call, several), lark.tag(CLOSE)),
    ..USUAL
};

fn read(cursor: &mut Cursor, found: &mut Found) -> Step {
    cursor.expect("[")?;
    cursor.list("]", |cursor, _| {
        // A system message can ask the model for JSON instead.
        if cursor.peek()? == Some('{') {
            return json_calls::read(cursor, found);
        }
        let out = &mut found.call(cursor.name("()[]<")?).arguments;
        cursor.expect("(")?;
        out.push('{');
        cursor.list(")", |cursor, is_first| {
            key(cursor.name("=,()\"'<")?, is_first, out);
            cursor.expect("=")?;
            Notation::Python.value(cursor, out)
        })?;
        out.push('}');
        Ok(())
    })?;
    ensure(!found.calls.is_empty() && cursor.closes(CLOSE)?)
}

fn call(lark: &mut Lark, tool: &Tool) -> Written {
    let arguments = lark.members(&parameters(tool)?, ", ", |lark, member| {
        let value = match tool.shape(member.schema) {
            Shape::Boolean => r#"("True" | "False")"#.to_owned(),
            _ => lark.json(tool.detach(member.schema))?,
        };
        Ok(format!("{} {value}", literal(&format!("{}=", member.name))))
    })?;
    Ok(format!(r#"{} {arguments} ")""#, literal(&format!("{}(", tool.name))))
}

fn write(calls: &[(&str, &Value)]) -> String {
    let scalar = |value: &Value| match value {
        Value::Null => "None".to_owned(),
        Value::Bool(on) => if *on { "True" } else { "False" }.to_owned(),
        other => other.to_string(),
    };
    let call = |&(name, arguments): &(&str, &Value)| {
        let arguments = arguments.as_object().into_iter().flatten();
        let arguments = arguments.map(|(key, value)| format!("{key}={}", json_calls::spaced(value, scalar)));
        format!("{name}({})", Vec::from_iter(arguments).join(", "))
    };
    format!("{OPEN}[{}]{CLOSE}", Vec::from_iter(calls.iter().map(call)).join(", "))
}

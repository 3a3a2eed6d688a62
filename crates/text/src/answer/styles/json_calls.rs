//! What the styles share whose call is a JSON object with a name and arguments, in either order.

use serde_json::Value;

use super::Found;
use crate::answer::cursor::{Cursor, Step, ensure};
use crate::answer::lark::{Lark, Written, literal};
use crate::answer::literal::{self, Notation};
use crate::answer::schema::Tool;

pub(super) fn read(cursor: &mut Cursor, found: &mut Found) -> Step {
    cursor.expect("{")?;
    let (call, mut has_others) = (found.call(""), false);
    cursor.list("}", |cursor, _| {
        match &*literal::text(cursor)? {
            "name" => {
                ensure(call.name.is_empty())?;
                cursor.expect(":")?;
                call.name = literal::text(cursor)?;
            }
            "arguments" | "parameters" => {
                ensure(call.arguments.is_empty())?;
                cursor.expect(":")?;
                arguments(cursor, &mut call.arguments)?;
            }
            _ => {
                has_others = true;
                cursor.expect(":")?;
                Notation::Json.value(cursor, &mut String::new())?;
            }
        }
        Ok(())
    })?;
    if call.arguments.is_empty() {
        ensure(!has_others)?;
        call.arguments += "{}";
    }
    Ok(())
}

/// An object, or a string that spells one.
fn arguments(cursor: &mut Cursor, out: &mut String) -> Step {
    cursor.space()?;
    if cursor.peek()? != Some('"') {
        return Notation::Json.object(cursor, out);
    }
    let quoted = literal::text(cursor)?;
    let mut inner = Cursor::new(&quoted, true);
    Notation::Json.object(&mut inner, out)?;
    ensure(inner.rest.trim().is_empty())
}

/// One or more calls in brackets.
pub(super) fn read_list(cursor: &mut Cursor, found: &mut Found) -> Step {
    cursor.expect("[")?;
    cursor.list("]", |cursor, _| read(cursor, found))?;
    ensure(!found.calls.is_empty())
}

/// A call of `tool` in Lark, with its arguments under the key `field`.
pub(super) fn call(lark: &mut Lark, tool: &Tool, field: &str) -> Written {
    let opening = literal(&format!(r#"{{"name": {}, "{field}": "#, literal(&tool.name)));
    Ok(format!(r#"{opening} {} "}}""#, lark.json(tool.parameters.clone())?))
}

pub(super) fn write((name, arguments): (&str, &Value)) -> String {
    format!(r#"{{"name": {}, "arguments": {}}}"#, literal(name), spaced(arguments, Value::to_string))
}

/// `value` with a space after each comma and colon, as models write it.
pub(super) fn spaced(value: &Value, scalar: fn(&Value) -> String) -> String {
    let member = |(key, value): (&String, &Value)| format!("{}: {}", literal(key), spaced(value, scalar));
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(|v| spaced(v, scalar))).join(", ")),
        Value::Object(members) => format!("{{{}}}", Vec::from_iter(members.iter().map(member)).join(", ")),
        _ => scalar(value),
    }
}

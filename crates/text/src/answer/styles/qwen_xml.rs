//! `<tool_call><function=name><parameter=key>value</parameter></function></tool_call>`: Qwen3.5 and Qwen3-Coder.
//!
//! A string has no quotes, so only the tool's schema can tell it from a number.

use serde_json::Value;

use super::qwen::{CLOSE, OPEN};
use super::{Found, Style, USUAL};
use crate::answer::cursor::{Cursor, Halt, Step, ensure};
use crate::answer::lark::{Lark, Written, any_of, literal, parameters};
use crate::answer::literal::{Notation, key, push_escaped};
use crate::answer::schema::{Shape, Tool};

const PARAMETER: &str = "<parameter=";
const END: &str = "\n</parameter>";

pub(super) static STYLE: Style = Style {
    name: "Qwen XML",
    samples: &["<tool_call><function=probe><parameter=x>1</parameter></function></tool_call>"],
    opens: &[OPEN],
    inner: &[CLOSE],
    read,
    call,
    writes_json: false,
    block: |lark, call, _| format!(r#""\n" {call} {}"#, lark.tag(CLOSE)),
    between: Some("\n"),
    ..USUAL
};

fn read(cursor: &mut Cursor, found: &mut Found) -> Step {
    cursor.expect("<function=")?;
    let name = cursor.name("<>")?;
    let (tool, out) = (found.tools.iter().find(|tool| tool.name == name), &mut found.call(name).arguments);
    cursor.expect(">")?;
    out.push('{');
    while cursor.accept(PARAMETER)? {
        let name = cursor.name("<>")?;
        cursor.expect(">")?;
        cursor.eat("\n")?;
        key(name, out.len() == 1, out);
        if !typed(cursor, tool, name, out)? {
            string(cursor, tool, out)?;
        }
    }
    cursor.expect("</function>")?;
    out.push('}');
    ensure(cursor.closes(CLOSE)?)
}

/// Reads the value as JSON or Python, if it is that, and the schema does not call for a bare string.
fn typed(cursor: &mut Cursor, tool: Option<&Tool>, name: &str, out: &mut String) -> Step<bool> {
    let types = match tool.and_then(|tool| Some((tool, tool.parameter(name)?))) {
        None => Vec::new(),
        Some((tool, schema)) => match tool.shape(schema) {
            Shape::Text(..) | Shape::Choice(_) => return Ok(false),
            Shape::Nullable(_) => vec!["null"],
            _ => tool.types(schema),
        },
    };
    let allows = |kind| types.is_empty() || types.contains(&kind);
    let mut ahead = *cursor;
    ahead.space()?;
    let is_allowed = match ahead.peek()? {
        Some(first @ ('[' | '{')) if allows(if first == '[' { "array" } else { "object" }) && !allows("string") => {
            // It can be nothing else, so it need not wait.
            Notation::Python.value(cursor, out)?;
            cursor.space()?;
            return ensure(ends(cursor)?).map(|()| true);
        }
        Some('[') => allows("array"),
        Some('{') => allows("object"),
        Some('"') => allows("string"),
        Some('n' | 'N') => allows("null"),
        Some('t' | 'T' | 'f' | 'F') => allows("boolean"),
        Some('-' | '0'..='9') => allows("number") || allows("integer"),
        _ => false,
    };
    let mut json = String::new();
    match is_allowed.then(|| Notation::Python.value(&mut ahead, &mut json)) {
        Some(Err(Halt::More)) => return Err(Halt::More),
        Some(Ok(())) if ahead.space().and_then(|()| ends(&mut ahead))? => *cursor = ahead,
        _ => return Ok(false),
    }
    *out += &json;
    Ok(true)
}

fn string(cursor: &mut Cursor, tool: Option<&Tool>, out: &mut String) -> Step {
    out.push('"');
    while !ends(cursor)? {
        // A value whose closing tag is missing must not swallow the next one, or the next call.
        ensure(!{ *cursor }.eat("\n</function>\n</tool_call>")?)?;
        let mut ahead = *cursor;
        if ahead.eat("\n")? && ahead.eat(PARAMETER)? {
            let name = ahead.take_while(|character| !"<>\n".contains(character))?;
            ensure(tool.and_then(|tool| tool.parameter(name)).is_none())?;
        }
        push_escaped(cursor.next()?, out);
    }
    out.push('"');
    Ok(())
}

/// Takes the tag that ends a value. A value may spell it too, but is then followed by more of itself.
fn ends(cursor: &mut Cursor) -> Step<bool> {
    let mut after = *cursor;
    if !after.eat(END)? && !after.eat(&END[1..])? {
        return Ok(false);
    }
    let mut next = after;
    let ends = next.accept(PARAMETER)? || next.eat("</function>")?;
    if ends {
        *cursor = after;
    }
    Ok(ends)
}

fn call(lark: &mut Lark, tool: &Tool) -> Written {
    let arguments = lark.members(&parameters(tool)?, "", |lark, member| {
        let value = value(lark, tool, member.schema, tool.shape(member.schema))?;
        Ok(format!(r#"{} {value} "\n""#, literal(&format!("{PARAMETER}{}>\n", member.name))))
    })?;
    Ok(format!(r#"{} {arguments} "</function>\n""#, literal(&format!("<function={}>\n", tool.name))))
}

/// With its closing tag. A string that has more to fit than a length or a list is in quotes.
fn value(lark: &mut Lark, tool: &Tool, schema: &Value, shape: Shape) -> Written {
    let closed = |text: &str| literal(&format!("{text}{END}"));
    Ok(match shape {
        Shape::Text(min, max) => lark.text_until(min, max, END)?,
        Shape::Choice(texts) => any_of(texts.into_iter().map(closed)),
        Shape::Boolean => any_of(["true", "false", "True", "False"].map(closed)),
        Shape::Nullable(text) => any_of([closed("null"), closed("None"), value(lark, tool, schema, *text)?]),
        _ => format!("{} {}", lark.json(tool.detach(schema))?, closed("")),
    })
}

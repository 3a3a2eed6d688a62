//! Entry points for fuzzers.

use serde::de::IgnoredAny;
use serde_json::json;

use super::schema::Tool;
use super::styles::{STYLES, Style};
use super::thought::{Tags, Thought};
use super::{Answer, AnswerParser, Part};

/// Parses `bytes` as an answer in each style and after each kind of prompt, with the tools `f` and `g` on offer. Panics
/// if the whole and the pieces differ, if a call comes from a thought or is no JSON object, if its streamed arguments
/// are not its own or are whole too early, or if an answer with no call and no markup loses anything. Counts the calls.
pub fn tool_calls(bytes: &[u8]) -> usize {
    let (answer, mut calls) = (String::from_utf8_lossy(bytes), 0);
    let characters: Vec<char> = answer.chars().collect();
    for style in STYLES {
        for thought in [Thought::Optional, Thought::Open, Thought::Closed] {
            let whole = parse(style, thought, [&*answer]);
            for size in [1, 5] {
                assert_eq!(parse(style, thought, characters.chunks(size).map(String::from_iter)), whole);
            }
            calls += whole.calls.len();
            let Some(tags) = style.thought else { continue };
            let (reasoning, rest) = split_naively(tags, thought, &answer);
            assert!(whole.reasoning.starts_with(reasoning));
            if !style.marks.iter().any(|mark| rest.contains(mark)) {
                assert_eq!(whole, Answer { reasoning: reasoning.into(), ..parse(style, Thought::Closed, [rest]) });
                assert!(!whole.calls.is_empty() || whole.text == rest);
            }
        }
    }
    calls
}

/// Answers with calls.
pub fn tool_call_seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "Let me see.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"city\": \"Zürich\"}}\n</tool_call>\n",
        r#"<tool_call>{"name": "g", "arguments": "{\"a\": \"</tool_call>\"}"}</tool_call> <tool_call>{"name": "f"}"#,
        r#" {"name": "f", "parameters": {"x": [1, 2.50, null]}}; {"name": "g", "parameters": {}}"#,
        "<think>\nOr <tool_call>{\"name\": \"f\"}</tool_call>?\n</think>\n\n<tool_call>{\"name\": \"g\"}</tool_call>",
        "So.</think>{\"name\": \"f\", \"parameters\": {\"id\": 94001112062133344455566, \"s\": \"a\n\\ud83d\"}}",
        "<tool_call>\n<function=f>\n<parameter=s>\n 7\n</parameter> x\n</parameter>\n<parameter=n>\n7\n</parameter>\n\
         <parameter=l>\n['a', True]\n</parameter>\n<parameter=o>\nNone\n</parameter>\n</function>\n</tool_call>",
        "<|channel>thought\nHm.\n<channel|><|tool_call>call:f{l:[1,{a:null}],s:<|\"|>\"\\d\"<|\"|>}<tool_call|>",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>\
         <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"n\": 1}",
        r#"[THINK]Hm.[/THINK]So[TOOL_CALLS]f[ARGS]{"n": 1}[TOOL_CALLS]g[CALL_ID]a1b2c3d4e[ARGS]{}"#,
        r#"[TOOL_CALLS] [{"name": "f", "arguments": {"s": "\ud83d\ude00"}, "id": "a1b2c3d4e"}, {"name": "g"}]"#,
        r#"<|tool_call_start|>[f(s='it's \d\x41', l=[None, {"a": False}]), g()]<|tool_call_end|>Asking."#,
        r#"<think>Hm.</think><response> So. </response><tool_call>[{"arguments": {"n": -1e3}, "name": "f"}]"#,
    ];
    seeds.map(Vec::from).into()
}

pub(super) fn parser(style: &'static Style, thought: Thought) -> AnswerParser {
    let properties = json!({
        "s": {"type": "string"},
        "n": {"type": "integer"},
        "l": {"type": "array"},
        "o": {"anyOf": [{"$ref": "#/properties/s"}, {"type": "null"}]},
        "p": {"type": "string", "pattern": "^a"},
    });
    let tools = [json!({"name": "f", "parameters": {"properties": properties}}), json!({"name": "g"})];
    AnswerParser::in_style(Some(style), style.thought, thought, tools.iter().filter_map(Tool::read).collect())
}

pub(super) fn parse(style: &'static Style, thought: Thought, pieces: impl IntoIterator<Item: AsRef<str>>) -> Answer {
    let mut parser = parser(style, thought).stream_calls(0);
    let mut parts: Vec<Part> = pieces.into_iter().flat_map(|piece| parser.push(piece.as_ref())).collect();
    parts.extend(parser.finish());
    check_streams(&parts);
    parts.into_iter().collect()
}

fn check_streams(parts: &[Part]) {
    let is_object = |json: &str| json.starts_with('{') && serde_json::from_str::<IgnoredAny>(json).is_ok();
    let mut open: Option<(&str, String)> = None;
    for part in parts {
        match part {
            Part::CallStart(name) => assert!(open.replace((name, String::new())).is_none()),
            Part::Arguments(more) => open.as_mut().expect("a call has begun").1 += more,
            Part::Call(call) => {
                assert!(is_object(&call.arguments));
                assert_eq!(open.take(), Some((&*call.name, call.arguments.clone())));
            }
            Part::CallBroken => assert!(!is_object(&open.take().expect("a call has begun").1)),
            Part::Reasoning(words) | Part::Text(words) => assert!(!words.is_empty()),
        }
    }
    assert_eq!(open, None);
}

/// The thought and what follows it, from the whole answer at once.
fn split_naively(tags: Tags, thought: Thought, answer: &str) -> (&str, &str) {
    let opened = match (thought, answer.trim_start().strip_prefix(tags.open)) {
        (Thought::Closed, _) | (Thought::Optional, None) => return ("", answer),
        (_, opened) => opened.unwrap_or(answer),
    };
    let (reasoning, rest) = opened.split_once(tags.close).unwrap_or((opened, ""));
    (reasoning.trim(), rest.trim_start_matches(['\r', '\n']))
}

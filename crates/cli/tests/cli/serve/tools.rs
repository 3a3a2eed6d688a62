//! Tool calls and schemas. The models know no JSON beyond their scripts, so whatever else is valid is the server's doing.

use std::fs;

use serde_json::{Value, json};

use super::answers::hello;
use super::client::{CHAT, Served, pieces, with};
use super::toy::{LLAMA, QWEN, Toy, template};
use crate::harness::corewise;
use crate::tiny::{ANSWER, SMALL, Tiny, id};

/// A server whose template writes a past call `f` as `call` does.
fn with_style(call: &str) -> Served {
    let tiny = Tiny::scripted(&SMALL);
    let path = tiny.path.with_extension("jinja");
    fs::write(&path, template(call, "")).unwrap();
    Served::start(corewise("serve -t 1 --alias tiny").model(&tiny.path).arg("--chat-template").arg(path))
}

fn offer(more: Value) -> Value {
    let parameters = json!({
        "properties": {"city": {"$ref": "#/$defs/city"}},
        "required": ["city"],
        "additionalProperties": false,
        "$defs": {"city": {"const": "Zürich"}},
    });
    let tools = [json!({"name": "clock"}), json!({"name": "weather", "parameters": parameters})];
    let tools = tools.map(|function| json!({"type": "function", "function": function}));
    with(hello(json!({"tools": tools, "max_tokens": 400})), more)
}

#[test]
fn forced_calls_are_valid_in_both_styles() {
    let expected = json!({"name": "weather", "arguments": r#"{"city":"Zürich"}"#});
    for server in [QWEN, LLAMA].map(with_style) {
        let named = offer(json!({"tool_choice": {"type": "function", "function": {"name": "weather"}}}));
        let choice = &server.post(CHAT, &named).json()["choices"][0];
        assert!(choice["finish_reason"] == "tool_calls" && choice["message"]["content"].is_null(), "{choice}");
        assert_eq!(choice["message"]["tool_calls"][0]["function"], expected);

        let chunks = server.post(CHAT, &with(named, json!({"stream": true}))).chunks();
        let arguments = pieces(&chunks, 0, "/delta/tool_calls/0/function/arguments");
        assert!(arguments.len() > 5 && arguments.concat() == expected["arguments"], "{arguments:?}");
        assert_eq!(pieces(&chunks, 0, "/delta/tool_calls/0/function/name"), ["weather"]);
        assert_eq!(pieces(&chunks, 0, "/delta/content").concat(), "");
        assert_eq!(pieces(&chunks, 0, "/finish_reason"), ["tool_calls"]);

        let required = server.post(CHAT, &offer(json!({"tool_choice": "required"}))).json();
        let call = &required["choices"][0]["message"]["tool_calls"][0];
        assert_eq!(call["function"], json!({"name": "clock", "arguments": "{}"}));

        let allowed = json!({"mode": "required", "tools": [{"type": "function", "function": {"name": "weather"}}]});
        let allowed = offer(json!({"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}));
        assert_eq!(server.post(CHAT, &allowed).json()["choices"][0]["message"]["tool_calls"][0]["function"], expected);

        for choice in ["auto", "none"] {
            let answer = server.post(CHAT, &offer(json!({"tool_choice": choice}))).json();
            assert_eq!(answer["choices"][0]["message"], json!({"role": "assistant", "content": ANSWER}));
        }
    }
}

#[test]
fn several_calls_are_numbered_unless_one_is_asked_for() {
    let server = with_style(QWEN);
    let eager = offer(json!({"tool_choice": "required", "logit_bias": {id(b'\n').to_string(): 100}, "stream": true}));
    let indices = |request| -> Vec<u64> {
        let chunks = server.post(CHAT, &request).chunks();
        let calls = chunks.iter().map(|chunk| &chunk["choices"][0]["delta"]["tool_calls"][0]);
        calls.filter(|call| call["id"].is_string()).map(|call| call["index"].as_u64().unwrap()).collect()
    };
    assert_eq!(indices(eager.clone())[..3], [0, 1, 2]);
    assert_eq!(indices(with(eager, json!({"parallel_tool_calls": false}))), [0]);
}

#[test]
fn past_calls_reach_the_template_as_objects() {
    let server = with_style(LLAMA);
    let conversation = |arguments| {
        let call = json!({"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}});
        let result = json!({"role": "tool", "tool_call_id": "1", "content": "3"});
        json!({"messages": [{"role": "assistant", "content": null, "tool_calls": [call]}, result]})
    };
    let text = "nullassistant:{\"name\": \"f\", \"parameters\": {\"a\": 1} }tool:3\n";
    let expected = server.post("/tokenize", &json!({"prompt": text})).json();
    assert_eq!(server.post("/tokenize", &conversation(r#"{"a":1}"#)).json(), expected);
    server.post(CHAT, &conversation("{broken")).refused(400, &["arguments"]);
}

#[test]
fn a_schema_shapes_the_answer_with_or_without_tools() {
    let server = with_style(QWEN);
    let schema = json!({"name": "n", "strict": true, "schema": {"const": {"ok": [true]}}});
    let format = json!({"response_format": {"type": "json_schema", "json_schema": schema}});
    let brace = json!({"logit_bias": {id(b'{').to_string(): 50, id(b'}').to_string(): 100}});
    let content = |request| server.post(CHAT, &request).json()["choices"][0]["message"]["content"].clone();
    assert_eq!(content(hello(format.clone())), r#"{"ok": [true]}"#);
    assert_eq!(content(offer(with(format, brace.clone()))), r#"{"ok": [true]}"#);
    assert_eq!(content(hello(with(json!({"response_format": {"type": "json_object"}}), brace))), "{}");
}

#[test]
fn tools_that_cannot_work_are_refused() {
    let server = with_style(QWEN);
    let absent = json!({"tool_choice": {"type": "function", "function": {"name": "other"}}});
    server.post(CHAT, &offer(absent)).refused(400, &["not in `tools`"]);
    server.post(CHAT, &offer(json!({"tool_choice": "always"}))).refused(400, &["required"]);
    server.post(CHAT, &offer(json!({"tools": [{"name": "f"}]}))).refused(400, &["tools[0]"]);
    with_style("[CALL]{{ f.name }}").post(CHAT, &offer(json!({}))).refused(400, &["Llama 3", "Qwen"]);
}

/// The message of a model that says `script`, offered `weather`, whose arguments may be `strict`, and `clock`.
fn answered(script: &[&str], call: &str, controls: &[&str], strict: bool) -> Value {
    let mut request = offer(json!({}));
    request["tools"][1]["function"]["strict"] = strict.into();
    let server = Toy::new(script, &template(call, "")).controls(controls).serve();
    server.post(CHAT, &request).json()["choices"][0]["message"].take()
}

#[test]
fn strict_tools_are_enforced_once_a_call_opens() {
    let call = |name| format!("\n{{\"name\": \"{name}\", \"arguments\": ");
    let (weather, clock, tags) = (call("weather"), call("clock"), ["<tool_call>", "</tool_call>"]);
    for controls in [&[][..], &tags] {
        let arguments = |opening, strict| {
            let script = ["Let me see. ", tags[0], opening, r#"{"town": 5}}"#, tags[1]];
            let message = answered(&script, QWEN, controls, strict);
            assert_eq!(message["content"], "Let me see.");
            message["tool_calls"][0]["function"]["arguments"].clone()
        };
        assert_eq!(arguments(&weather, true), r#"{"city":"Zürich"}"#);
        assert_eq!([arguments(&weather, false), arguments(&clock, true)], [r#"{"town":5}"#; 2]);
    }
    let script = ["<|python_tag|>", r#"{"name": "weather", "parameters": "#, r#"{"town": 5}}"#];
    let message = answered(&script, LLAMA, &script[..1], true);
    assert_eq!(message["tool_calls"][0]["function"]["arguments"], r#"{"city":"Zürich"}"#);
    for call in [QWEN, LLAMA] {
        let prose = ["Like ", r#"{"name": "weather"}"#, ",\nsay."];
        assert_eq!(answered(&prose, call, &[], true), json!({"role": "assistant", "content": prose.concat()}));
    }
}

#[test]
fn whatever_is_answered_can_be_sent_back() {
    let deep = format!("{}1{}", "[".repeat(99), "]".repeat(99));
    let odd = format!("{{\"id\": 94001112062133344455566, \"note\": \"a\nb\\ud83d\", \"deep\": {deep}}}");
    let qwen =
        format!(r#"<tool_call>{{"name": "weather", "arguments": {odd}}}</tool_call><tool_call>{{"name": "clock"}}"#);
    let llama = format!(r#"{{"name": "weather", "parameters": {odd}}}; {{"name": "clock", "parameters": {{}}}}"#);
    for (call, answer) in [(QWEN, qwen), (LLAMA, llama)] {
        let server = Toy::new(&["<think>Both.</think>", &answer], &template(call, "")).serve();
        let message = server.post(CHAT, &offer(json!({}))).json()["choices"][0]["message"].take();
        let exact = format!(r#"{{"id":94001112062133344455566,"note":"a\nb\ufffd","deep":{deep}}}"#);
        assert_eq!(message["tool_calls"][0]["function"]["arguments"], exact);

        let result =
            |at: usize, text| json!({"role": "tool", "tool_call_id": message["tool_calls"][at]["id"], "content": text});
        let request = offer(json!({"messages": [message, result(1, "noon"), result(0, "rain")]}));
        server.post(CHAT, &request).json();
        let tokens = server.post("/tokenize", &request).json()["tokens"].take();
        let bytes =
            tokens.as_array().unwrap()[1..].iter().map(|token| (token.as_u64().unwrap() - u64::from(id(0))) as u8);
        let prompt = String::from_utf8(bytes.collect()).unwrap().replace('▁', " ");
        assert!(prompt.contains("assistant:Both.") && prompt.contains("94001112062133344455566"), "{prompt}");
        let in_turn = "tool:rainassistant:{\"name\": \"clock\", \"parameters\": {} }tool:noon\n";
        assert_eq!(prompt.ends_with(in_turn), call == LLAMA, "{prompt}");
    }
}

//! Reasoning is set apart, and calls and schemas come only after it.

use serde_json::{Value, json};

use super::answers::hello;
use super::client::{CHAT, Served, pieces, with};
use super::toy::{QWEN, Toy, template};

const REJECTED: &str = r#"Perhaps <tool_call>{"name": "erase", "arguments": {}}</tool_call>? No."#;
const TAGS: [&str; 2] = ["<think>", "</think>"];

fn tools() -> Value {
    json!({"tools": [{"type": "function", "function": {"name": "erase"}}]})
}

/// The reasoning, the text and the calls' names, which must be the same whole and streamed.
#[track_caller]
fn said(server: &Served, more: Value) -> [String; 3] {
    let request = hello(with(json!({"max_tokens": 200}), more));
    let chunks = server.post(CHAT, &with(request.clone(), json!({"stream": true}))).chunks();
    let message = server.post(CHAT, &request).json()["choices"][0]["message"].take();
    ["/reasoning_content", "/content", "/tool_calls/0/function/name"].map(|pointer| {
        let whole = message.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        assert_eq!(pieces(&chunks, 0, &format!("/delta{pointer}")).concat(), whole);
        whole.to_owned()
    })
}

/// The model opens the tag, or its template does; and the tags are plain tokens, or control tokens.
fn thinkers(answer: &str) -> impl Iterator<Item = Served> {
    [(0, "", &[][..]), (0, "", &TAGS), (1, "<think>", &[]), (1, "<think>", &TAGS)].into_iter().map(
        move |(skipped, opening, controls)| {
            let script = ["<think>", REJECTED, "</think>", "\n\n", answer];
            Toy::new(&script[skipped..], &template(QWEN, opening)).controls(controls).serve()
        },
    )
}

#[test]
fn a_call_within_a_thought_is_no_call() {
    for server in thinkers("I will keep it.") {
        assert_eq!(said(&server, tools()), [REJECTED, "I will keep it.", ""]);
        assert_eq!(said(&server, json!({"include_reasoning": false})), ["", "I will keep it.", ""]);
        let cut = with(tools(), json!({"stop": "No."}));
        assert_eq!(said(&server, cut), [REJECTED.strip_suffix(" No.").unwrap(), "", ""]);
    }
}

#[test]
fn schemas_and_forced_calls_bind_after_the_thought() {
    for server in thinkers(r#""blue""#) {
        assert_eq!(said(&server, json!({"json_schema": {"type": "string"}})), [REJECTED, r#""blue""#, ""]);
        assert_eq!(said(&server, json!({"json_schema": {"const": 7}})), [REJECTED, "7", ""]);
        let forced = with(tools(), json!({"tool_choice": "required", "parallel_tool_calls": false}));
        assert_eq!(said(&server, forced), [REJECTED, "", "erase"]);
    }
}

#[test]
fn an_answer_with_no_thought_does_not_escape_its_schema() {
    let schema = json!({"json_schema": {"const": 7}});
    let unwilling = Toy::new(&["Seven.", "Really.", "<think>", "</think>"], &template(QWEN, "")).serve();
    assert_eq!(said(&unwilling, schema.clone()), ["", "7", ""]);

    let switch = "{% if enable_thinking is false %}<think></think>{% endif %}";
    let willing = Toy::new(&["<think>", "Hm.", "</think>", "Seven."], &template(QWEN, switch)).serve();
    assert_eq!(said(&willing, with(schema.clone(), json!({"reasoning_effort": "low"}))), ["Hm.", "7", ""]);
    for off in [json!({"reasoning_effort": "none"}), json!({"chat_template_kwargs": {"enable_thinking": false}})] {
        assert_eq!(said(&willing, with(schema.clone(), off)), ["", "7", ""]);
    }
}

#[test]
fn a_model_whose_template_has_no_switch_is_kept_from_thinking() {
    let server = Toy::new(&["<think>", "Hm.", "</think>", "Seven."], &template(QWEN, "")).serve();
    assert_eq!(said(&server, json!({"reasoning_effort": "low"})), ["Hm.", "Seven.", ""]);
    let [reasoning, text, _] = said(&server, json!({"reasoning_effort": "none"}));
    assert!(reasoning.is_empty() && !text.contains("Hm."), "{text}");
}

#[test]
fn a_final_message_is_continued_within_its_thought_or_after_it() {
    let server = Toy::new(&["Hm, ", "so.", "</think>", "Yes", " indeed."], &template(QWEN, "")).serve();
    let from = |start| json!({"messages": [{"role": "assistant", "content": start}], "continue_final_message": true});
    assert_eq!(said(&server, from("<think>Hm, ")), ["so.", "Yes indeed.", ""]);
    assert_eq!(said(&server, from("Yes")), ["", " indeed.", ""]);
    let both = with(from("Yes"), json!({"add_generation_prompt": true}));
    server.post(CHAT, &both).refused(400, &["continue_final_message", "add_generation_prompt"]);
}

//! OpenAI's Responses API and Anthropic's Messages API. Each must give what the same chat gives.

use serde_json::{Value, json};

use super::client::{CHAT, Response, Served, pieces, send, with};
use super::scripted;
use super::toy::{QWEN, Toy, template};

const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const OPENING: &str = r#"<tool_call>{"name": "save", "arguments": {"id": 94001112062133344455566, "text": ""#;

/// It thinks, speaks, and begins a call of `save` with `text`, which it follows with `end`.
fn caller(text: &str, end: &str) -> Served {
    Toy::new(&["<think>", "Hm.", "</think>", "Wait", ".\n", OPENING, text, "more", end], &template(QWEN, "")).serve()
}

fn arguments(text: &str) -> String {
    format!(r#"{{"id":94001112062133344455566,"text":"{text}more"}}"#)
}

fn chat(more: Value) -> Value {
    let tools = json!([{"type": "function", "function": {"name": "save"}}]);
    with(json!({"messages": [{"role": "user", "content": "Hi"}], "tools": tools, "temperature": 0}), more)
}

fn response(more: Value) -> Value {
    with(json!({"input": "Hi", "tools": [{"type": "function", "name": "save"}], "temperature": 0}), more)
}

fn message(more: Value) -> Value {
    chat(with(json!({"tools": [{"name": "save"}], "thinking": {"type": "adaptive"}, "max_tokens": 99}), more))
}

/// Each is named after its type.
fn events(server: &Served, path: &str, request: Value) -> Vec<Value> {
    let text = server.post(path, &with(request, json!({"stream": true}))).text();
    let event = |event: &str| {
        let (name, data) = event.strip_prefix("event: ")?.split_once("\ndata: ").unwrap();
        let data: Value = data.parse().unwrap();
        assert_eq!(data["type"], name);
        Some(data)
    };
    text.split("\n\n").filter_map(event).collect()
}

/// Their types, without `prefix` and without repeats.
fn outline(events: &[Value], prefix: &str) -> String {
    let mut types: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap().replace(prefix, "")).collect();
    types.dedup();
    types.join(" ")
}

fn strings<'a>(events: &'a [Value], pointer: &str) -> Vec<&'a str> {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

#[track_caller]
fn refused_as_anthropic(response: Response, status: u16, kind: &str, words: &str) {
    let body: Value = serde_json::from_reader(response.body).unwrap();
    assert_eq!((response.status, &body["type"], &body["error"]["type"]), (status, &json!("error"), &json!(kind)));
    assert!(body["error"]["message"].as_str().unwrap().contains(words), "{body}");
}

#[test]
fn a_response_has_a_thought_a_text_and_a_call_whole_and_streamed() {
    let long = "long".repeat(40);
    let server = caller(&long, r#""}}</tool_call>"#);
    let whole = server.post(RESPONSES, &response(json!({}))).json();
    let streamed = events(&server, RESPONSES, response(json!({})));
    for response in [&whole, &streamed.last().unwrap()["response"]] {
        let said = ["/0/content/0/text", "/1/content/0/text", "/2/name", "/2/arguments", "/2/status"];
        let said = said.map(|pointer| response["output"].pointer(pointer).unwrap().as_str().unwrap());
        assert_eq!(said, ["Hm.", "Wait.", "save", &arguments(&long), "completed"]);
        assert_eq!([&response["status"], &response["usage"]["output_tokens"]], [&json!("completed"), &json!(10)]);
        assert_eq!(response["usage"]["output_tokens_details"]["reasoning_tokens"], 3);
    }
    let of_text = |text| format!("output_item.added content_part.added {text}.delta {text}.done content_part.done");
    let expected = format!(
        "created in_progress {} output_item.done {} output_item.done output_item.added function_call_arguments.delta \
         function_call_arguments.done output_item.done completed",
        of_text("reasoning_text"),
        of_text("output_text"),
    );
    assert_eq!(outline(&streamed, "response."), expected);
    assert!(streamed.iter().enumerate().all(|(index, event)| event["sequence_number"] == index));
    let deltas = strings(&streamed, "/delta");
    assert!(deltas.len() >= 6 && deltas.concat() == format!("Hm.Wait.{}", arguments(&long)), "{deltas:?}");

    let summary = response(json!({"reasoning": {"summary": "auto"}, "max_output_tokens": 4}));
    let cut = server.post(RESPONSES, &summary).json();
    assert_eq!([&cut["status"], &cut["output"][1]["status"]], ["incomplete"; 2]);
    assert_eq!(cut["output"][0]["summary"], json!([{"type": "summary_text", "text": "Hm."}]));
    let outline = outline(&events(&server, RESPONSES, summary), "response.");
    assert!(outline.contains("reasoning_summary_text.delta") && outline.ends_with("done incomplete"), "{outline}");
}

#[test]
fn a_message_has_a_thought_a_text_and_a_call_whole_and_streamed() {
    let server = caller("short", r#""}}</tool_call>"#);
    let text = server.post(MESSAGES, &message(json!({}))).text();
    assert!(text.contains(&format!(r#""name":"save","input":{}"#, arguments("short"))), "{text}");
    let whole: Value = text.parse().unwrap();
    let said = [&whole["content"][0]["thinking"], &whole["content"][1]["text"], &whole["stop_reason"]];
    assert_eq!(said, ["Hm.", "Wait.", "tool_use"]);

    let streamed = events(&server, MESSAGES, message(json!({})));
    let expected = format!("message_start {}message_delta message_stop", "start delta stop ".repeat(3));
    assert_eq!(outline(&streamed, "content_block_"), expected);
    let said = ["thinking", "text", "partial_json", "stop_reason"];
    let said = said.map(|field| strings(&streamed, &format!("/delta/{field}")).concat());
    assert_eq!(said, ["Hm.", "Wait.", &arguments("short"), "tool_use"]);
    let usage = &streamed[streamed.len() - 2]["usage"];
    let counted = server.post("/v1/messages/count_tokens", &message(json!({}))).json()["input_tokens"].take();
    assert_eq!([&whole["usage"]["input_tokens"], &streamed[0]["message"]["usage"]["input_tokens"]], [&counted; 2]);
    assert!(usage["input_tokens"] == 1 && usage["cache_read_input_tokens"] == counted.as_u64().unwrap() - 1, "{usage}");

    let ending = |more| {
        let mut whole = server.post(MESSAGES, &message(more)).json();
        json!([whole["stop_reason"].take(), whole["stop_sequence"].take(), whole["content"].take()[1]["text"]])
    };
    assert_eq!(ending(json!({"stop_sequences": ["t.\n", "it."]})), json!(["stop_sequence", "it.", "Wa"]));
    assert_eq!(ending(json!({"max_tokens": 4})), json!(["max_tokens", null, "Wait"]));
    let begun = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Wait"}]);
    let rest = server.post(MESSAGES, &message(json!({"messages": begun, "max_tokens": 1}))).json();
    assert_eq!(rest["content"], json!([{"type": "text", "text": ".\n"}]));
    let unasked = server.post(MESSAGES, &message(json!({"thinking": null, "max_tokens": 3}))).json();
    assert_eq!(unasked["content"][0]["type"], "text");
}

#[test]
fn a_tool_loop_has_the_same_prompt_in_every_protocol() {
    let source = "{{ tools | tojson }}{{ messages | tojson }}{{ reasoning_effort }}{{ enable_thinking }}";
    let server = Toy::new(&["Hi"], source).serve();
    let (schema, user) = (json!({"type": "object"}), json!({"role": "user", "content": "Hi"}));
    let call = json!({"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{\"a\": 1}"}});
    let chat = json!({
        "messages": [
            {"role": "system", "content": "One\n\nTwo"},
            user,
            {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": [call, call]},
            {"role": "tool", "tool_call_id": "c1", "content": "Error: no"},
            user,
        ],
        "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters": schema}}],
        "reasoning_effort": "medium",
    });
    let call = json!({"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{\"a\": 1}"});
    let response = json!({
        "instructions": "One",
        "input": [
            {"role": "developer", "content": [{"type": "input_text", "text": "Two"}]},
            user,
            {"type": "item_reference", "id": "rs_1"},
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
            call,
            call,
            {"type": "function_call_output", "call_id": "c1", "output": "Error: no"},
            user,
        ],
        "tools": [{"type": "function", "name": "f", "description": "d", "parameters": schema}],
        "reasoning": {"effort": "medium"},
    });
    let call = json!({"type": "tool_use", "id": "c1", "name": "f", "input": {"a": 1}});
    let result = json!({"type": "tool_result", "tool_use_id": "c1", "content": "no", "is_error": true});
    let said = [json!({"type": "thinking", "thinking": "Hm."}), json!({"type": "text", "text": "Wait."})];
    let message = json!({
        "system": [{"type": "text", "text": "One\n\nTwo", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            user,
            {"role": "assistant", "content": [said[0], said[1], call, call]},
            {"role": "user", "content": [result, {"type": "text", "text": "Hi"}]},
        ],
        "tools": [{"name": "f", "description": "d", "input_schema": schema}],
        "thinking": {"type": "enabled", "budget_tokens": 8000},
    });
    let count = server.post("/tokenize", &chat).json()["count"].as_u64().unwrap();
    assert_eq!(server.post("/v1/responses/input_tokens", &response).json()["input_tokens"], count);
    assert_eq!(server.post("/v1/messages/count_tokens", &message).json()["input_tokens"], count);
}

#[test]
fn a_broken_call_stays_text_and_is_never_reported_as_done() {
    let short = caller("short", r#"" oops}}</tool_call>"#);
    let chunks = short.post(CHAT, &chat(json!({"stream": true}))).chunks();
    assert_eq!(
        pieces(&chunks, 0, "/delta/content").concat(),
        format!(r#"Wait.{}shortmore" oops}}}}</tool_call>"#, "\n".to_owned() + OPENING)
    );
    assert!(
        pieces(&chunks, 0, "/delta/tool_calls/0/id").is_empty() && pieces(&chunks, 0, "/finish_reason") == ["stop"]
    );

    let long = caller(&"long".repeat(40), r#"" oops}}</tool_call>"#);
    let whole = long.post(CHAT, &chat(json!({}))).json()["choices"][0]["message"].take();
    assert!(whole["tool_calls"].is_null() && whole["content"].as_str().unwrap().ends_with("oops}}</tool_call>"));
    for (limit, cause) in [(99, "good form"), (8, "token limit")] {
        let chunks = long.post(CHAT, &chat(json!({"stream": true, "max_tokens": limit}))).chunks();
        let sent = pieces(&chunks, 0, "/delta/tool_calls/0/function/arguments").concat();
        assert!(!sent.is_empty() && sent.parse::<Value>().is_err() && pieces(&chunks, 0, "/finish_reason").is_empty());
        let error = &chunks.last().unwrap()["error"];
        assert!(error["code"] == "broken_tool_call" && error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    let ends = outline(&events(&long, RESPONSES, response(json!({}))), "response.");
    assert!(ends.ends_with("function_call_arguments.delta error failed"), "{ends}");
    let ends = outline(&events(&long, MESSAGES, message(json!({}))), "content_block_");
    assert!(ends.ends_with("start delta error"), "{ends}");
}

#[test]
fn forced_calls_and_schemas_reach_the_grammar() {
    let server = Toy::new(&["No."], &template(QWEN, "")).serve();
    let forced = server.post(RESPONSES, &response(json!({"tool_choice": {"type": "function", "name": "save"}}))).json();
    assert_eq!(forced["output"][0]["arguments"], "{}");
    let any = json!({"tool_choice": {"type": "any", "disable_parallel_tool_use": true}});
    assert_eq!(server.post(MESSAGES, &message(any)).json()["content"][0]["name"], "save");
    let format = |schema| json!({"format": {"type": "json_schema", "name": "n", "schema": schema}});
    let seven = response(json!({"text": format(json!({"const": 7})), "tools": []}));
    assert_eq!(server.post(RESPONSES, &seven).json()["output"][0]["content"][0]["text"], "7");
    let seven = message(json!({"output_config": format(json!({"const": 7})), "tool_choice": {"type": "none"}}));
    assert_eq!(server.post(MESSAGES, &seven).json()["content"][0]["text"], "7");
    let hard = response(json!({"text": format(json!({"contains": {"const": 1}})), "tools": []}));
    assert_eq!(server.post(RESPONSES, &hard).refused(400, &["contains"])["param"], "text.format");
}

#[test]
fn errors_have_their_protocols_shape_and_names() {
    let server = scripted("");
    let image = json!([{"role": "user", "content": [{"type": "input_image"}]}]);
    let cases = [
        (json!({"previous_response_id": "resp_1"}), "previous_response_id", "nothing is stored"),
        (json!({"input": [{"type": "item_reference", "id": "msg_1"}]}), "input[0]", "store: false"),
        (json!({"input": image}), "input[0].content", "images"),
        (json!({"input": []}), "input", "input: give at least one"),
        (json!({"max_output_tokens": 0}), "max_output_tokens", "at least 1"),
        (json!({"tools": [{"type": "web_search"}]}), "tools[0]", "web_search"),
        (json!({"n": 2}), "n", "one answer"),
        (json!({"metadata": vec![0; 40_000]}), "metadata", "at most 32768"),
    ];
    for (more, param, words) in cases {
        assert_eq!(server.post(RESPONSES, &with(json!({"input": "Hi"}), more)).refused(400, &[words])["param"], param);
    }
    let say = |content: Value| json!({"messages": [{"role": "user", "content": content}]});
    let cases = [
        (say(json!([{"type": "image"}])), "messages[0].content[0]"),
        (say(json!([])), "at least one block"),
        (say(json!([{"type": "tool_use"}])), "cannot have a `tool_use`"),
        (say("x".repeat(200_000).into()), "prompt is too long"),
        (json!({"stop_sequences": ["x".repeat(300)]}), "stop_sequences: "),
        (json!({"tools": [{"type": "bash_20250124", "name": "bash"}]}), "bash_20250124"),
    ];
    for (more, words) in cases {
        refused_as_anthropic(server.post(MESSAGES, &with(say("Hi".into()), more)), 400, "invalid_request_error", words);
    }
    refused_as_anthropic(server.post(MESSAGES, &json!({"model": "claude"})), 404, "not_found_error", "`tiny`");
    refused_as_anthropic(server.get(MESSAGES), 405, "invalid_request_error", "GET");
    server
        .get("/api/tags")
        .refused(404, &["/api/tags", CHAT, RESPONSES, "/v1/messages/count_tokens", "/v1/models/{id}"]);

    let locked = scripted("--api-key secret");
    let ask = |path: &str, headers| {
        Response::read(send(&locked.address, &format!("POST {path}"), headers, say("Hi".into()).to_string().as_bytes()))
    };
    ask(MESSAGES, "x-api-key: secret\r\n").json();
    ask(MESSAGES, "x-api-key: unused\r\nAuthorization: Bearer secret\r\n").json();
    refused_as_anthropic(ask(MESSAGES, "x-api-key: secre\r\n"), 401, "authentication_error", "x-api-key");
    let doubled = ask("/v1/v1/messages", "x-api-key: secret\r\nanthropic-version: 2023-06-01\r\n");
    refused_as_anthropic(doubled, 404, "not_found_error", "base URL");
}

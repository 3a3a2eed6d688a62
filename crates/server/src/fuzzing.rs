//! Entry points for fuzzers.

use serde_json::{Value, json};

use crate::request;

/// Translates `bytes` as the body of a request for `/v1/responses`, and as one for `/v1/messages`. Panics if a
/// translation gives messages that a chat would refuse, since that error would name fields that the client never sent.
/// Tells whether either took it.
pub fn requests(bytes: &[u8]) -> bool {
    let Ok(object @ Value::Object(_)) = serde_json::from_slice(bytes) else { return false };
    let chats = [request::responses, request::anthropic].map(|translate| translate(&object).ok());
    chats.iter().flatten().for_each(|chat| chat.check_messages().expect("the messages are sound"));
    chats.iter().any(Option::is_some)
}

/// Requests with every kind of item and block.
pub fn request_seeds() -> Vec<Vec<u8>> {
    let (schema, text) = (json!({"type": "object"}), |kind, text| json!({"type": kind, "text": text}));
    let responses = json!({
        "instructions": "Be brief.",
        "input": [
            {"role": "developer", "content": [text("input_text", "Be kind.")]},
            {"type": "message", "role": "user", "content": "Hi"},
            {"type": "reasoning", "summary": [], "content": [text("reasoning_text", "Hm.")]},
            {"type": "item_reference", "id": "rs_1"},
            {"role": "assistant", "content": [text("output_text", "Wait.")]},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{\"a\": 1}"},
            {"type": "function_call_output", "call_id": "1", "output": "3"},
        ],
        "tools": [{"type": "function", "name": "f", "parameters": schema, "strict": true}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "f"}]},
        "text": {"format": {"type": "json_schema", "schema": schema}},
        "reasoning": {"effort": "low"},
    });
    let messages = json!({
        "system": [text("text", "Be brief.")],
        "messages": [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm."},
                {"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "1", "content": [text("text", "3")], "is_error": true},
                text("text", "So?"),
            ]},
            {"role": "assistant", "content": "It is"},
        ],
        "tools": [{"name": "f", "input_schema": schema}],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": true},
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "output_config": {"format": {"type": "json_schema", "schema": schema}},
        "chat_template_kwargs": {"a": 1},
        "stop_sequences": ["."],
    });
    [responses, messages].map(|seed| seed.to_string().into_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pointers to every value within `value`, and those values.
    fn within<'a>(value: &'a Value, pointer: String, found: &mut Vec<(String, &'a Value)>) {
        let items = value.as_array().into_iter().flatten().enumerate().map(|(at, item)| (at.to_string(), item));
        let members = value.as_object().into_iter().flatten().map(|(key, member)| (key.clone(), member));
        items.chain(members).for_each(|(key, inner)| within(inner, format!("{pointer}/{key}"), found));
        found.push((pointer, value));
    }

    #[test]
    fn any_value_in_any_place_is_translated_or_refused() {
        let (mut taken, mut refused) = (0, 0);
        for seed in request_seeds() {
            assert!(requests(&seed));
            let (seed, mut places): (Value, _) = (serde_json::from_slice(&seed).unwrap(), Vec::new());
            within(&seed, String::new(), &mut places);
            let odd = [json!(null), json!(-1), json!(""), json!([]), json!({}), json!([[]])];
            for (index, (pointer, _)) in places.iter().enumerate() {
                for value in odd.iter().chain(places.iter().map(|&(_, value)| value).skip(index % 3).step_by(3)) {
                    let mut changed = seed.clone();
                    *changed.pointer_mut(pointer).unwrap() = value.clone();
                    *if requests(changed.to_string().as_bytes()) { &mut taken } else { &mut refused } += 1;
                }
            }
        }
        assert!(taken > 100 && refused > 100, "{taken} and {refused}");
    }
}

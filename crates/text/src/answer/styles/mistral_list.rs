//! `[TOOL_CALLS][{"name": ..., "arguments": ...}, ...]`: Mistral 7B v0.3, Mixtral and Mistral Nemo.

use super::mistral::MISTRAL;
use super::{Style, bracketed, json_calls};

pub(super) static STYLE: Style = Style {
    name: "Mistral list",
    samples: &[r#"[TOOL_CALLS][{"name":"probe","arguments":{"x":1}"#],
    read: json_calls::read_list,
    block: |_, call, several| format!(r#"" "? {}"#, bracketed(call, several)),
    ..MISTRAL
};

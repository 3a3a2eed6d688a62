//! Separates tool calls from an answer's text as it streams.
//!
//! The result does not depend on how the text was divided. Whatever is not a well-formed call of an offered tool stays
//! text, and only the white space around calls is dropped.

use serde_json::Value;

use super::{CLOSE, OPEN, Style};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) name: String,
    /// A JSON object.
    pub(crate) arguments: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Parser {
    style: Style,
    names: Vec<String>,
    /// Whether calls after the first are kept.
    several: bool,
    /// Text that may yet turn out to be a call, or white space beside one.
    held: String,
    /// How much of `held` has been searched for the end of a call.
    searched: usize,
    /// Whether any text was released, whether any call was, and whether the last of them was a call.
    spoke: bool,
    called: bool,
    after_call: bool,
}

impl Parser {
    pub(super) fn new(style: Style, names: Vec<String>, several: bool) -> Self {
        Self { style, names, several, held: String::new(), searched: 0, spoke: false, called: false, after_call: false }
    }

    /// Takes the next piece, and adds what is now certain to `text` and `calls`.
    pub(crate) fn push(&mut self, piece: &str, text: &mut String, calls: &mut Vec<Call>) {
        self.held += piece;
        match self.style {
            Style::Qwen => while self.next_tagged(text, calls) {},
            Style::Llama3 if self.spoke || !self.held.trim_start().chars().take(1).all(|first| first == '{') => {
                self.release(self.held.len(), text);
            }
            Style::Llama3 => {}
        }
    }

    /// Ends the answer.
    pub(crate) fn finish(&mut self, text: &mut String, calls: &mut Vec<Call>) {
        // A model may end its turn without the closing tag.
        let bare =
            if self.style == Style::Qwen { self.held.trim_start().strip_prefix(OPEN) } else { Some(&*self.held) };
        if let Some(found) = bare.and_then(|json| self.read_calls(json)) {
            self.accept(found, self.held.len(), calls);
        }
        if !(self.after_call && self.held.trim().is_empty()) {
            self.release(self.held.len(), text);
        }
    }

    /// Deals with the text up to the end of the next tag pair, and tells whether there was a whole one.
    fn next_tagged(&mut self, text: &mut String, calls: &mut Vec<Call>) -> bool {
        let partial = || (1..OPEN.len()).rev().find(|&len| self.held.ends_with(&OPEN[..len])).unwrap_or(0);
        let opening = self.held.find(OPEN).unwrap_or_else(|| self.held.len() - partial());
        self.release(self.held[..opening].trim_end().len(), text);
        let Some(start) = self.held.find(OPEN).map(|at| at + OPEN.len()) else { return false };
        self.searched = self.searched.max(start);
        while let Some(end) = self.held[self.searched..].find(CLOSE).map(|at| self.searched + at) {
            self.searched = end + CLOSE.len();
            let json = &self.held[start..end];
            if ends_within_string(json) {
                continue;
            }
            match self.read_calls(json) {
                Some(found) => self.accept(found, self.searched, calls),
                None => self.release(self.searched, text),
            }
            return true;
        }
        false
    }

    /// The calls in `json`, if it holds some and nothing else. Llama 3 puts semicolons between them.
    fn read_calls(&self, mut json: &str) -> Option<Vec<Call>> {
        let mut calls = Vec::new();
        while calls.is_empty() || !json.is_empty() {
            let mut values = serde_json::Deserializer::from_str(json).into_iter::<Value>();
            let value = values.next()?.ok()?;
            json = json[values.byte_offset()..].trim_start_matches(|c: char| c == ';' || c.is_whitespace());
            let name = self.names.iter().find(|&name| value["name"] == *name)?.clone();
            let arguments = match value.get("arguments").or(value.get("parameters")) {
                Some(Value::String(text)) => serde_json::from_str(text).ok()?,
                Some(arguments) => arguments.clone(),
                None if value.as_object()?.len() == 1 => serde_json::json!({}),
                None => return None,
            };
            calls.push(arguments.is_object().then(|| Call { name, arguments: arguments.to_string() })?);
        }
        Some(calls)
    }

    /// The first `len` held bytes were the calls `found`.
    fn accept(&mut self, found: Vec<Call>, len: usize, calls: &mut Vec<Call>) {
        calls.extend(found.into_iter().take(if self.several { usize::MAX } else { usize::from(!self.called) }));
        self.held.drain(..len);
        (self.searched, self.called, self.after_call) = (0, true, true);
    }

    /// The first `len` held bytes are text.
    fn release(&mut self, len: usize, text: &mut String) {
        if len > 0 {
            text.extend(self.held.drain(..len));
            (self.searched, self.spoke, self.after_call) = (0, true, false);
        }
    }
}

/// An argument may spell the closing tag.
fn ends_within_string(json: &str) -> bool {
    let (mut within, mut escaped) = (false, false);
    for byte in json.bytes() {
        within ^= byte == b'"' && !escaped;
        escaped = within && byte == b'\\' && !escaped;
    }
    within
}

/// Entry points for fuzzers.
#[cfg(any(test, feature = "unstable-fuzzing"))]
#[cfg_attr(not(feature = "unstable-fuzzing"), allow(unreachable_pub))]
pub mod fuzzing {
    use super::{Call, Parser, Style, Value};

    /// Parses `bytes` as an answer in each style, whole and in pieces, with the tools `f` and `g` on offer. Panics if
    /// the results differ, if arguments are no object, or if an answer with no call loses text. Counts the calls.
    pub fn tool_calls(bytes: &[u8]) -> usize {
        let answer = String::from_utf8_lossy(bytes);
        let count = |style| {
            let (text, calls) = parse(style, &answer, usize::MAX);
            for size in [1, 5] {
                assert_eq!(parse(style, &answer, size), (text.clone(), calls.clone()));
            }
            assert!(!calls.is_empty() || text == answer);
            assert!(calls.iter().all(|call| call.arguments.parse::<Value>().is_ok_and(|value| value.is_object())));
            calls.len()
        };
        count(Style::Llama3) + count(Style::Qwen)
    }

    /// Answers with calls.
    pub fn tool_call_seeds() -> Vec<Vec<u8>> {
        let seeds = [
            "Let me see.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"city\": \"Zürich\"}}\n</tool_call>\n",
            r#"<tool_call>{"name": "g", "arguments": "{\"a\": \"</tool_call>\"}"}</tool_call> <tool_call>{"name": "f"}"#,
            r#" {"name": "f", "parameters": {"x": [1, 2.5, null]}}; {"name": "g", "parameters": {}}"#,
        ];
        seeds.map(Vec::from).into()
    }

    pub(super) fn parse(style: Style, answer: &str, piece_chars: usize) -> (String, Vec<Call>) {
        let mut parser = Parser::new(style, vec!["f".into(), "g".into()], true);
        let (mut text, mut calls) = (String::new(), Vec::new());
        for piece in answer.chars().collect::<Vec<_>>().chunks(piece_chars) {
            parser.push(&String::from_iter(piece), &mut text, &mut calls);
        }
        parser.finish(&mut text, &mut calls);
        (text, calls)
    }
}

#[cfg(test)]
mod tests {
    use super::fuzzing::{parse, tool_call_seeds, tool_calls};
    use super::*;

    #[test]
    fn calls_are_taken_out_of_the_text() {
        let expected = [
            (Style::Qwen, "Let me see.", r#"f{"city":"Zürich"}"#),
            (Style::Qwen, "", r#"g{"a":"</tool_call>"}f{}"#),
            (Style::Llama3, "", r#"f{"x":[1,2.5,null]}g{}"#),
        ];
        for (seed, (style, text, calls)) in tool_call_seeds().iter().zip(expected) {
            let found = parse(style, str::from_utf8(seed).unwrap(), 3);
            let listed: String = found.1.into_iter().map(|call| call.name + &call.arguments).collect();
            assert_eq!((&*found.0, &*listed), (text, calls));
        }
    }

    #[test]
    fn what_is_no_call_stays_text() {
        let answers = [
            "a < b <tool ",
            r#"<tool_call>{"name": "unknown", "arguments": {}}</tool_call>"#,
            r#"<tool_call>{"name": "f", "arguments": [1]}</tool_call>"#,
            r#"<tool_call>{"name": "f", "argu"#,
            r#"{"name": "f", "age": 3}"#,
            r#"Say {"name": "f", "parameters": {}}"#,
            "<tool_call></tool_call> \n",
        ];
        assert_eq!(answers.map(|answer| tool_calls(answer.as_bytes())), [0; 7]);
    }

    #[test]
    fn any_splice_of_two_answers_parses_the_same_in_pieces() {
        let seeds = tool_call_seeds();
        let mut calls = 0;
        for (a, b) in seeds.iter().flat_map(|a| seeds.iter().map(move |b| (a, b))) {
            for (end, start) in (0..=a.len()).flat_map(|end| (0..b.len()).step_by(13).map(move |start| (end, start))) {
                calls += tool_calls(&[&a[..end], &b[start..]].concat());
            }
        }
        assert!(calls > 100);
    }
}

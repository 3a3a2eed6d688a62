//! Known answers, and random ones against the properties that the fuzzer checks.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fuzzing::{parse, parser, tool_call_seeds, tool_calls};
use super::styles::STYLES;
use super::thought::Thought;
use super::*;

fn style(name: &str) -> &'static Style {
    STYLES.into_iter().find(|style| style.name == name).unwrap()
}

fn listed(answer: &Answer) -> [String; 3] {
    let calls = answer.calls.iter().flat_map(|call| [&*call.name, &call.arguments]).collect();
    [answer.reasoning.clone(), answer.text.clone(), calls]
}

#[test]
fn thoughts_and_calls_are_taken_out_of_the_text() {
    let expected = [
        ("Qwen", ["", "Let me see.", r#"f{"city":"Zürich"}"#]),
        ("Qwen", ["", "", r#"g{"a":"</tool_call>"}f{}"#]),
        ("Llama 3", ["", "", r#"f{"x":[1,2.50,null]}g{}"#]),
        ("Qwen", [r#"Or <tool_call>{"name": "f"}</tool_call>?"#, "", "g{}"]),
        ("Llama 3", ["So.", "", r#"f{"id":94001112062133344455566,"s":"a\n\ufffd"}"#]),
        ("Qwen XML", ["", "", r#"f{"s":" 7\n</parameter> x","n":7,"l":["a",true],"o":null}"#]),
        ("Gemma 4", ["Hm.", "", r#"f{"l":[1,{"a":null}],"s":"\"\\d\""}"#]),
        ("Harmony", ["Hm.", "Wait.", r#"f{"n":1}"#]),
        ("Mistral", ["Hm.", "So", r#"f{"n":1}g{}"#]),
        ("Mistral list", ["", "", r#"f{"s":"😀"}g{}"#]),
        ("LFM2", ["", "Asking.", r#"f{"s":"it's \\dA","l":[null,{"a":false}]}g{}"#]),
        ("Granite", ["Hm.", "So.", r#"f{"n":-1e3}"#]),
    ];
    assert!(STYLES.iter().all(|style| expected.iter().any(|(name, _)| *name == style.name)));
    for (seed, (name, parts)) in tool_call_seeds().iter().zip(expected) {
        let thought = if seed.starts_with(b"So.") { Thought::Open } else { Thought::Optional };
        assert_eq!(listed(&parse(style(name), thought, [str::from_utf8(seed).unwrap()])), parts);
    }
}

#[test]
fn the_schema_types_a_parameter_in_xml() {
    let cases = [
        ("s", "007", r#""007""#),
        ("s", "{\"a\": 1}\n", r#""{\"a\": 1}\n""#),
        ("s", "", r#""""#),
        ("n", " 12 ", "12"),
        ("n", "twelve", r#""twelve""#),
        ("o", "null", "null"),
        ("o", "null and void", r#""null and void""#),
        ("o", "5", r#""5""#),
        ("p", "\"ab\"", r#""ab""#),
        ("p", "12", r#""12""#),
        ("unknown", "True", "true"),
        ("unknown", "1.2.3", r#""1.2.3""#),
    ];
    for (key, value, json) in cases {
        let answer = format!("<tool_call>\n<function=f>\n<parameter={key}>\n{value}\n</parameter>\n</function>");
        assert_eq!(listed(&parse(style("Qwen XML"), Thought::Closed, [answer]))[2], format!(r#"f{{"{key}":{json}}}"#));
    }
}

#[test]
fn channels_and_wrappers_are_markup() {
    let cases = [
        ("Harmony", "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b", "a", "b"),
        ("Harmony", "<|channel|>analysis<|message|>to=functions.f {}", "to=functions.f {}", ""),
        ("Harmony", " final words", "", " final words"),
        ("Gemma 4", "a<|channel>thought\n<|tool_call>call:g{}<channel|>b<channel|>", "<|tool_call>call:g{}", "ab"),
        ("Granite", "<response>a</response>", "", "<response>a</response>"),
        ("Granite", "<think>t</think>Use <response>a</response>", "t", "Use <response>a</response>"),
        (
            "Granite",
            "<think>t</think><response>a <response>b</response> c</response>",
            "t",
            "a <response>b</response> c",
        ),
    ];
    for (name, answer, reasoning, text) in cases {
        assert_eq!(listed(&parse(style(name), Thought::Optional, [answer])), [reasoning, text, ""]);
    }
}

#[test]
fn arguments_stream_in_every_style_once_they_are_long() {
    let mut streamed = Vec::new();
    for (style, seed) in STYLES.into_iter().flat_map(|style| tool_call_seeds().into_iter().map(move |s| (style, s))) {
        let pieces = |held| {
            let mut parser = parser(style, Thought::Optional).stream_calls(held);
            let characters = str::from_utf8(&seed).unwrap().split_inclusive(|_| true);
            let parts = characters.flat_map(|piece| parser.push(piece));
            parts.take_while(|part| !matches!(part, Part::Call(_))).filter(|p| matches!(p, Part::Arguments(_))).count()
        };
        assert!(pieces(100) <= 1);
        streamed.extend((pieces(0) > 3).then_some(style.name));
    }
    streamed.dedup();
    // With two tools on offer, Granite's seed names its tool too late.
    assert_eq!(streamed.len(), STYLES.len() - 1, "{streamed:?}");
    let mut alone = parser(style("Granite"), Thought::Closed).only_tools(&["f"]).stream_calls(0);
    let expected = [Part::CallStart("f".into()), Part::Arguments(r#"{"s":"a"#.into())];
    assert_eq!(alone.push(r#"<tool_call>[{"arguments": {"s": "ab"#), expected);
    assert_eq!(alone.push(r#""}, "name": "g"}]"#).last(), Some(&Part::CallBroken));
    let mut foreign = parser(style("Harmony"), Thought::Closed).only_tools(&["f"]).stream_calls(0);
    assert_eq!(foreign.push(r#"<|channel|>commentary to=browser.search<|message|>{"s": "ab"#), []);
}

#[test]
fn only_a_tag_at_the_start_opens_a_thought() {
    let cases = [
        (Thought::Optional, " <think> a b </think>\n\n  c\n", ["a b", "  c\n", ""]),
        (Thought::Optional, "Write <think>a</think>.", ["", "Write <think>a</think>.", ""]),
        (Thought::Optional, "\n<thin", ["", "\n<thin", ""]),
        (Thought::Optional, r#"<think><tool_call>{"name": "f"}"#, [r#"<tool_call>{"name": "f"}"#, "", ""]),
        (Thought::Open, "cut </thi", ["cut </thi", "", ""]),
        (Thought::Open, "<think>a</think>b</think>", ["a", "b</think>", ""]),
        (Thought::Closed, "<think>a", ["", "<think>a", ""]),
    ];
    for (thought, answer, parts) in cases {
        assert_eq!(listed(&parse(style("Qwen"), thought, [answer])), parts);
    }
}

#[test]
fn what_is_no_call_stays_text() {
    let deep = format!(r#"{{"name": "f", "parameters": {{"a": {}1{}}}}}"#, "[".repeat(110), "]".repeat(110));
    let answers = [
        "a < b <tool ",
        r#"<tool_call>{"name": "unknown", "arguments": {}}</tool_call>"#,
        r#"<tool_call>{"name": "f", "arguments": [1]}</tool_call>"#,
        r#"<tool_call>{"name": "f", "arguments": "{\"a\": 1 2}"}</tool_call>"#,
        r#"<tool_call>{"name": "f", "argu"#,
        r#"{"name": "f", "age": 3}"#,
        r#"Say {"name": "f", "parameters": {}}"#,
        "<tool_call></tool_call> \n",
        &deep,
        "<tool_call><function=f><parameter=s>\na\n<parameter=n>\n1\n</parameter></function></tool_call>",
        "<tool_call><function=f><parameter=l>\n[1, 2\n</parameter></function></tool_call>",
        "<tool_call><function=f><parameter=s>\ncut",
        "<tool_call><function=h><parameter=s><tool_call><function=g></function></tool_call></parameter></function>",
        "<tool_call><function=g><parameter=a>\nhi\n</function>\n</tool_call><function=f><parameter=s>x</parameter></function>",
        r#"<tool_call>{"name": "f", "arguments": {"s": "say "hi" <tool_call>{"name": "g"}</tool_call>"}}</tool_call>"#,
        "<|tool_call>call:f{s:bare}<tool_call|>",
        "<|channel|>commentary to=browser.f<|message|>{}",
        "<|channel|>commentary to=functions.f<|message|>{} and more",
        r#"[TOOL_CALLS]f[ARGS]{"n": 01}"#,
        r#"[TOOL_CALLS][{"name": "f"}, {"name": "unknown"}]"#,
        "<|tool_call_start|>[f(1)]<|tool_call_end|>",
        "<|tool_call_start|>[g(), f(n=1 + 1)]<|tool_call_end|>",
        r#"<|tool_call|>[{"name": "f", "arguments": {}}"#,
        "<|tool_call|>[]",
        r#"[TOOL_CALLS]f[ARGS]{"n": 1}, "s": "a"}"#,
    ];
    for answer in answers {
        assert_eq!(tool_calls(answer.as_bytes()), 0, "{answer}");
    }
}

/// Bits of answers, so that tags and calls come whole, broken and nested.
const FRAGMENTS: &[&str] = &[
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    r#"{"name": "f", "arguments": {"a": "é"}}"#,
    r#"<tool_call>{"name": "g"}</tool_call>"#,
    r#"{"name": "g", "parameters": {"a": ""#,
    r#""}}"#,
    "<",
    "</",
    "think>",
    "tool_call>",
    "\"",
    "\\",
    "{",
    ";",
    " ",
    "\n",
    "\r\n",
    "\u{3000}",
    "→",
    "word",
    "<tool_call><function=f><parameter=s>",
    "</parameter>",
    "<parameter=o>",
    "</function>",
    "<|tool_call>call:f{s:<|\"|>",
    "<|\"|>}",
    "<|channel>thought",
    "<channel|>",
    "<|channel|>analysis<|message|>",
    "<|end|>",
    " to=functions.g<|message|>",
    "{}",
    "[TOOL_CALLS]",
    "g[ARGS]",
    "[",
    "]",
    "<|tool_call_start|>[f(s='",
    "')]",
    "<response>",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_answer_parses_the_same_wherever_it_is_split(
        fragments in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..9),
        style in prop::sample::select(&STYLES[..]),
        thought in prop::sample::select(&[Thought::Optional, Thought::Open, Thought::Closed][..]),
    ) {
        let answer = fragments.concat();
        tool_calls(answer.as_bytes());
        let whole = parse(style, thought, [&answer]);
        // The detokenizer gives only whole characters.
        for (start, end) in (0..=answer.len()).filter_map(|at| answer.split_at_checked(at)) {
            prop_assert_eq!(&parse(style, thought, [start, "", end]), &whole);
        }
    }
}

#[test]
fn any_splice_of_two_answers_parses_the_same_in_pieces() {
    let (seeds, mut calls) = (tool_call_seeds(), 0);
    for (a, b) in seeds.iter().zip(seeds.iter().cycle().skip(1)) {
        for (end, start) in (0..=a.len()).step_by(5).map(|end| (end, end % 2 * end % b.len())) {
            calls += tool_calls(&[&a[..end], &b[start..]].concat());
        }
    }
    assert!(calls > 100);
}

//! Every style of tool calls, through the library: its grammars with small templates, and the publishers' own templates.

use std::fs;
use std::path::PathBuf;

use corewise_engine::{Answer, AnswerParser, Chat, EncodeOptions, Form, Generation, Message, Model, Options, Prompt};
use serde_json::{Value, json};

use super::toy::{LLAMA, QWEN, Toy, template};

struct Style {
    name: &'static str,
    /// How a template writes the past call `c`, whose function is `f`.
    written: &'static str,
    controls: &'static str,
    /// What a model answers: the thought `Hm.` if it has one, and a call of `weather` with [`arguments`].
    thought: &'static str,
    call: &'static str,
    /// Among llama.cpp's sources.
    published: &'static [&'static str],
}

const THINK: &str = "<think>\nHm.\n</think>\n\n";
const STYLES: [Style; 10] = [
    Style {
        name: "Qwen",
        written: QWEN,
        controls: "<tool_call> </tool_call> <think> </think>",
        thought: THINK,
        call: "<tool_call>\n{\"name\": \"weather\", \"arguments\": ARGUMENTS}\n</tool_call>",
        published: &["Qwen-Qwen3-0.6B", "Qwen-Qwen2.5-7B-Instruct", "ibm-granite-granite-4.0"],
    },
    Style {
        name: "Qwen XML",
        written: "<tool_call><function={{ f.name }}><parameter=x>1</parameter></function></tool_call>",
        controls: "<tool_call> </tool_call> <think> </think>",
        thought: THINK,
        call: "<tool_call>\n<function=weather>\n<parameter=city>\nZürich\n</parameter>\n<parameter=code>\n8001\n\
               </parameter>\n<parameter=days>\n[1, 2]\n</parameter>\n</function>\n</tool_call>",
        published: &["Qwen3.5-4B", "Qwen3-Coder"],
    },
    Style {
        name: "Gemma 4",
        written: "<|tool_call>call:{{ f.name }}{x:1}<tool_call|>{# <|channel>thought #}",
        controls: "<|tool_call> <tool_call|> <|\"|> <|channel> <channel|>",
        thought: "<|channel>thought\nHm.\n<channel|>",
        call: r#"<|tool_call>call:weather{city:<|"|>Zürich<|"|>,code:<|"|>8001<|"|>,days:[1,2]}<tool_call|>"#,
        published: &["google-gemma-4-31B-it"],
    },
    Style {
        name: "Harmony",
        written: "to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>",
        controls: "<|start|> <|channel|> <|constrain|> <|message|> <|end|> <|call|> <|return|>",
        thought: "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant",
        call: "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>ARGUMENTS",
        published: &["openai-gpt-oss-120b"],
    },
    Style {
        name: "Mistral",
        written: "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
        controls: "[TOOL_CALLS] [ARGS] [CALL_ID] [THINK] [/THINK]",
        thought: "[THINK]Hm.[/THINK]",
        call: "[TOOL_CALLS]weather[ARGS]ARGUMENTS",
        published: &["mistralai-Ministral-3-14B-Reasoning-2512", "unsloth-mistral-Devstral-Small-2507"],
    },
    Style {
        name: "Mistral",
        written: "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}",
        controls: "[TOOL_CALLS] [ARGS] [CALL_ID]",
        thought: "",
        call: "[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]ARGUMENTS",
        published: &["Mistral-Small-3.2-24B-Instruct-2506"],
    },
    Style {
        name: "Mistral list",
        written: "[TOOL_CALLS][{{ f | tojson }}]",
        controls: "[TOOL_CALLS]",
        thought: "",
        call: r#"[TOOL_CALLS][{"name": "weather", "arguments": ARGUMENTS}]"#,
        published: &["mistralai-Mistral-Nemo-Instruct-2407"],
    },
    Style {
        name: "LFM2",
        written: "<|tool_call_start|>[{{ f.name }}(x=1)]<|tool_call_end|>",
        controls: "<|tool_call_start|> <|tool_call_end|> <think> </think>",
        thought: THINK,
        call: r#"<|tool_call_start|>[weather(city="Zürich", code="8001", days=[1, 2])]<|tool_call_end|>"#,
        published: &["LFM2-8B-A1B", "LFM2.5-Instruct", "LFM2.5-8B-A1B"],
    },
    Style {
        name: "Granite",
        written: "<|tool_call|> followed by a JSON list",
        controls: "<|tool_call|>",
        thought: "",
        call: r#"<|tool_call|>[{"name": "weather", "arguments": ARGUMENTS}]"#,
        published: &["ibm-granite-granite-3.3-2B-Instruct"],
    },
    Style {
        name: "Llama 3",
        written: LLAMA,
        controls: "<|python_tag|>",
        thought: "",
        call: r#"{"name": "weather", "parameters": ARGUMENTS}"#,
        published: &["meta-llama-Llama-3.1-8B-Instruct", "meta-llama-Llama-3.2-3B-Instruct"],
    },
];
const ARGUMENTS: &str = r#"{"city": "Zürich", "code": "8001", "days": [1, 2]}"#;

fn arguments() -> Value {
    ARGUMENTS.parse().unwrap()
}

impl Style {
    /// A model whose tags are control tokens, or else ordinary text.
    fn model(&self, template: &str, has_controls: bool) -> Model {
        let controls: Vec<_> = self.controls.split(' ').filter(|_| has_controls).collect();
        let (_folder, path) = Toy::new(&controls, template).controls(&controls).write();
        Model::builder(path).threads(1).load().unwrap()
    }

    fn call(&self) -> String {
        self.call.replace("ARGUMENTS", ARGUMENTS)
    }
}

fn tool(name: &str, strict: bool, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "strict": strict, "parameters": parameters}})
}

fn weather(strict: bool) -> Value {
    let (text, days) = (json!({"type": "string"}), json!({"type": "array", "items": {"type": "integer"}}));
    let properties = json!({"city": text, "code": text, "days": days, "unit": {"type": "string", "enum": ["C"]}});
    tool("weather", strict, json!({"type": "object", "properties": properties, "required": ["city"]}))
}

fn asking(tools: impl IntoIterator<Item = Value>) -> Chat {
    Chat::new([Message::user("Hi")]).tools(tools)
}

/// The answer of a model that gives token `id` the logit `logit(place, id)`, and whether it always got its first choice.
fn generate(
    model: &Model,
    chat: &Chat,
    (forced, form): (bool, Option<Form>),
    mut logit: impl FnMut(usize, u32) -> f32,
) -> (Answer, bool) {
    let prompt = Prompt::chat(model.tokenizer(), chat).unwrap();
    let mut parser = AnswerParser::new(model.tokenizer(), chat, prompt.tokens()).unwrap().parallel_calls(false);
    let grammar = parser.grammar(model.tokenizer(), forced, form).unwrap().unwrap();
    let options = Options::new().max_tokens(3000).parsed_by(&parser).grammar(model, &grammar);
    let options = options.unwrap_or_else(|error| panic!("{error}\n{}", grammar.lark));
    let (mut generation, mut answer) = (Generation::new(model, &prompt, &options).unwrap(), Answer::default());
    let mut was_free = true;
    while generation.finish().is_none() {
        let logits: Vec<_> = (0..model.vocab_size() as u32).map(|id| logit(generation.answer().len(), id)).collect();
        let token = generation.advance(&logits).unwrap();
        was_free &= logits.iter().all(|&other| other <= logits[token.id as usize]);
        answer.extend(parser.push(&token.text));
    }
    answer.extend(parser.finish());
    (answer, was_free)
}

/// The same for a model that wants to say `script`, and then to end.
fn say(model: &Model, chat: &Chat, demand: (bool, Option<Form>), script: &str) -> (Answer, bool) {
    let tokenizer = model.tokenizer();
    let tokens = script.split(' ').map(|word| tokenizer.encode_with(word, EncodeOptions::default().add_special(false)));
    let tokens = tokens.map(Result::unwrap).collect::<Vec<_>>().join(&crate::tiny::id(b' '));
    let wanted = |place| tokens.get(place).copied().unwrap_or(tokenizer.end_tokens()[0]);
    let closes =
        |id| tokenizer.is_end(id) || tokenizer.is_control(id) || b"\"}]>)".contains(&tokenizer.token_bytes(id)[0]);
    generate(model, chat, demand, |place, id| if id == wanted(place) { 2.0 } else { f32::from(closes(id)) })
}

#[track_caller]
fn assert_calls_weather(answer: &Answer, context: &str) {
    let [call] = &answer.calls[..] else { panic!("{context}: {answer:?}") };
    assert_eq!((&*call.name, call.arguments.parse().ok()), ("weather", Some(arguments())), "{context}");
}

#[test]
fn grammars_let_a_model_write_its_own_style_after_its_thought() {
    for (style, has_controls) in STYLES.iter().flat_map(|style| [(style, true), (style, false)]) {
        let model = style.model(&template(style.written, ""), has_controls);
        assert_eq!(model.tokenizer().tool_style(), Some(style.name));
        let thought = if has_controls || style.name == "Harmony" { style.thought } else { "" };
        let (script, form) = (thought.to_owned() + &style.call(), Form::Schema(json!({"const": 7})));
        let other = tool("other", false, json!({"properties": {"a": {"type": "integer"}, "b": {}}}));
        let demands = [(false, true, None), (true, false, None), (false, false, None), (false, false, Some(form))];
        for (is_strict, forced, form) in
            demands.into_iter().filter(|demand| style.name != "Llama 3" || demand.2.is_none())
        {
            let context = format!("{} {has_controls} {is_strict} {forced} {form:?}", style.name);
            let chat = asking([weather(is_strict), other.clone(), tool("clock", true, Value::Null)]);
            let (answer, was_free) = say(&model, &chat, (forced, form), &script);
            assert_calls_weather(&answer, &context);
            assert!(was_free && answer.text.is_empty(), "{context}: {answer:?}");
            assert_eq!(answer.reasoning, if thought.is_empty() { "" } else { "Hm." }, "{context}");
        }

        let header = if style.name == "Harmony" { "<|channel|>final<|message|>" } else { "" };
        let (prose, was_free) =
            say(&model, &asking([weather(true)]), (false, None), &format!("{thought}{header}No {{."));
        assert!(was_free && prose.text == "No {.", "{}: {prose:?}", style.name);
        let seven = (false, Some(Form::Schema(json!({"const": 7}))));
        assert_eq!(say(&model, &asking([]), seven, &format!("{thought}{header}8")).0.text, "7", "{}", style.name);
    }
}

#[test]
fn a_forced_call_fits_its_schema_whatever_the_model_wants() {
    let short = json!({"type": "string", "minLength": 1, "maxLength": 3});
    let properties = json!({
        "short": short,
        "unit": {"$ref": "#/$defs/unit"},
        "maybe": {"anyOf": [{"$ref": "#/$defs/unit"}, {"type": "null"}]},
        "zip": {"type": "string", "pattern": "^[0-9]{4}$"},
        "on": {"type": "boolean"},
        "count": {"type": "integer", "minimum": 3, "maximum": 5},
        "units": {"type": "array", "items": {"$ref": "#/$defs/unit"}, "minItems": 1, "maxItems": 2},
        "place": {"type": "object", "properties": {"name": short}, "required": ["name"], "additionalProperties": false},
    });
    let required = ["short", "unit", "maybe", "zip", "count", "units", "place"];
    let definitions = json!({"unit": {"enum": ["1", "true"]}});
    let schema =
        json!({"properties": properties, "required": required, "additionalProperties": false, "$defs": definitions});
    let chat = asking([tool("f", false, schema)]);
    let is_short = |text: &Value| text.as_str().is_some_and(|text| (1..=3).contains(&text.chars().count()));
    let is_unit = |unit: &Value| unit == "1" || unit == "true";
    let mut state = 20u64;
    for (style, has_controls) in STYLES.iter().flat_map(|style| [(style, true), (style, false)]) {
        let model = style.model(&template(style.written, ""), has_controls);
        for _ in 0..4 {
            let random = |place, id| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                // A thought at random would not end.
                let first = model.tokenizer().token_bytes(id);
                let thinks = place < 12 && (first == b"a" || style.thought.as_bytes().starts_with(first));
                if thinks { -1.0 } else { (state >> 40) as f32 }
            };
            let answer = generate(&model, &chat, (true, None), random).0;
            let [call] = &answer.calls[..] else { panic!("{}: {answer:?}", style.name) };
            let given: Value = call.arguments.parse().unwrap();
            let zip = given["zip"].as_str().is_some_and(|zip| zip.len() == 4 && zip.parse::<u16>().is_ok());
            let units = given["units"].as_array().is_some_and(|units| units.len() <= 2 && units.iter().all(is_unit));
            let fits = [
                zip && units && is_short(&given["short"]) && is_short(&given["place"]["name"]),
                is_unit(&given["unit"]) && given.get("maybe").is_some_and(|maybe| maybe.is_null() || is_unit(maybe)),
                given.get("on").is_none_or(Value::is_boolean) && matches!(given["count"].as_u64(), Some(3..=5)),
            ];
            assert_eq!(fits, [true; 3], "{}: {given}", style.name);
        }
    }
}

#[test]
fn a_schema_that_a_style_cannot_enforce_is_refused_by_name() {
    let model = STYLES[1].model(&template(STYLES[1].written, ""), true);
    let chat = asking([tool("f", true, json!({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}))]);
    let mut parser = AnswerParser::new(model.tokenizer(), &chat, &[]).unwrap();
    let error = parser.grammar(model.tokenizer(), false, None).unwrap_err().to_string();
    assert!(error.contains("`anyOf`") && error.contains("`f`"), "{error}");
}

#[test]
fn a_call_that_the_template_leaves_out_is_written_with_real_tags_alone() {
    let source =
        "<|tool_call|> followed by a JSON list {{ tools | length }}{% for m in messages %}{{ m.content }}{% endfor %}";
    let model = STYLES[8].model(source, true);
    let call = json!({"function": {"name": "f", "arguments": {"a": "<|tool_call|>"}}});
    let chat = Chat::new([Message::assistant("So.").with("tool_calls", vec![call])]).tools([weather(false)]);
    let tokens = Prompt::chat(model.tokenizer(), &chat).unwrap().tokens().to_vec();
    assert_eq!(tokens.iter().filter(|&&id| id as usize == super::toy::FIRST).count(), 2);
    let text = model.tokenizer().decode(&tokens).replace('▁', " ");
    assert!(text.ends_with(r#"So.[{"name": "f", "arguments": {"a": "<|tool_call|>"}}]"#), "{text}");
}

fn templates() -> PathBuf {
    PathBuf::from(std::env::var_os("COREWISE_LLAMA_CPP").expect("set COREWISE_LLAMA_CPP")).join("models/templates")
}

/// The prompt's text after `answer`, whose calls have got results, and after one more message from the user if it `goes_on`.
fn sent_back(model: &Model, chat: &Chat, answer: &Answer, id: &str, goes_on: bool) -> String {
    let ids = (0..answer.calls.len()).map(|index| id.to_owned() + &"'".repeat(index));
    let calls = answer.calls.iter().zip(ids.clone()).map(|(call, id)| {
        let function = json!({"name": call.name, "arguments": call.arguments.parse::<Value>().unwrap()});
        json!({"id": id, "type": "function", "function": function})
    });
    let (mut chat, message) =
        (chat.clone(), Message::assistant(&answer.text).with("tool_calls", Value::from_iter(calls)));
    chat.push(message.with("reasoning_content", &*answer.reasoning));
    ids.enumerate().for_each(|(at, id)| chat.push(Message::new("tool", format!("Rain {at}")).with("tool_call_id", id)));
    if goes_on {
        chat.push(Message::user("So?"));
    }
    Prompt::chat(model.tokenizer(), &chat).unwrap();
    model.tokenizer().render_chat(&model.tokenizer().adapt_chat(&chat)).unwrap()
}

#[test]
#[ignore = "needs COREWISE_LLAMA_CPP"]
fn with_published_templates_a_call_parses_wherever_it_is_split_and_can_be_sent_back() {
    for (style, name) in STYLES.iter().flat_map(|style| style.published.iter().map(move |name| (style, *name))) {
        let source = fs::read_to_string(templates().join(format!("{name}.jinja"))).unwrap();
        let (model, mut weather) = (style.model(&source, true), weather(false));
        if style.name != "Harmony" {
            weather["function"]["description"] = "The forecast.".into();
        }
        let (tokenizer, chat) = (model.tokenizer(), asking([weather]).reasoning_effort("high"));
        assert_eq!(tokenizer.tool_style(), Some(style.name), "{name}");
        let parser = AnswerParser::new(tokenizer, &chat, Prompt::chat(tokenizer, &chat).unwrap().tokens()).unwrap();
        let thought = if parser.is_thinking() { &style.thought["<think>".len()..] } else { style.thought };
        let script = thought.to_owned() + &style.call();
        let mut answer = parser.clone().parse(&script);
        assert_calls_weather(&answer, name);
        assert_eq!([&*answer.reasoning, &answer.text], [if thought.is_empty() { "" } else { "Hm." }, ""], "{name}");
        // The detokenizer holds back the bytes of a character until it is whole.
        for (start, end) in (0..=script.len()).filter_map(|at| script.split_at_checked(at)) {
            let mut parser = parser.clone().stream_calls(0);
            let parts = [parser.push(start), parser.push(end), parser.finish()];
            assert_eq!(parts.into_iter().flatten().collect::<Answer>(), answer, "{name}");
        }

        // The template writes the call as the script has it, so the script is in the publisher's style.
        let text = sent_back(&model, &chat, &answer, "a1b2c3d4e", false);
        let expected = match style.name {
            "Harmony" => format!("to=functions.weather<|channel|>commentary json<|message|>{ARGUMENTS}"),
            "Mistral list" => style.call().replace("}]", r#", "id": "a1b2c3d4e"}]"#),
            "LFM2" if source.contains("tool_calls") => style.call().replace('"', "'"),
            _ => style.call(),
        };
        assert!(text.contains(&expected) && text.contains("Rain 0"), "{name}: {text}");
        let keeps_thoughts =
            ["reasoning_content", ".thinking", "['thinking']"].iter().any(|field| source.contains(field));
        assert_eq!(text.contains("Hm."), keeps_thoughts && !thought.is_empty(), "{name}: {text}");

        answer.text = "Wait.".into();
        let after_results = |text: &str| text.rsplit_once("Rain 0").unwrap().1.to_owned();
        assert_eq!(
            after_results(&sent_back(&model, &chat, &answer, "a1b2c3d4e", false)),
            after_results(&text),
            "{name}"
        );
        answer.calls.extend(answer.calls.clone());
        let text = sent_back(&model, &chat, &answer, "call_from_another_server", true);
        assert!(text.matches("Zürich").count() == 2 && text.contains("Rain 1"), "{name}: {text}");

        let prompt = |effort| Prompt::chat(tokenizer, &asking([]).reasoning_effort(effort)).unwrap();
        let off = AnswerParser::new(tokenizer, &asking([]).reasoning_effort("none"), prompt("none").tokens()).unwrap();
        let can_think = !style.thought.is_empty() || style.name == "Granite";
        assert_eq!(prompt("none") != prompt("high") || off.banned_token().is_some(), can_think, "{name}");
    }
}

#[test]
#[ignore = "needs COREWISE_LLAMA_CPP"]
fn every_published_template_of_a_known_style_takes_a_tool_loop() {
    let (mut known, mut unknown, mut without) = (Vec::new(), Vec::new(), 0);
    for path in fs::read_dir(templates()).unwrap().map(|entry| entry.unwrap().path()) {
        let Some(name) = path.file_name().unwrap().to_str().unwrap().strip_suffix(".jinja") else { continue };
        let model = STYLES[0].model(&fs::read_to_string(&path).unwrap(), false);
        let Some(style) = STYLES.iter().find(|style| model.tokenizer().tool_style() == Some(style.name)) else {
            let takes_tools = model.tokenizer().supports_tools().unwrap_or(false);
            unknown.extend(takes_tools.then(|| name.to_owned()));
            without += usize::from(!takes_tools);
            continue;
        };
        let mut weather = weather(false);
        weather["function"]["description"] = "The forecast.".into();
        let chat = asking([weather]);
        let answer = AnswerParser::new(model.tokenizer(), &chat, &[]).unwrap().parse(&style.call());
        assert_calls_weather(&answer, name);
        let text = sent_back(&model, &chat, &answer, "call_1", false);
        assert!(text.contains("8001") && text.contains("Rain 0"), "{name}: {text}");
        known.push(format!("{name} ({})", style.name));
    }
    println!(
        "tools from {}: {known:?}\nin other styles, {}: {unknown:?}\nno tools: {without}",
        known.len(),
        unknown.len()
    );
    assert!(known.len() >= STYLES.iter().map(|style| style.published.len()).sum());
}

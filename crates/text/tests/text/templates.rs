//! Comparisons with transformers and Jinja2: published templates, and every method and filter on awkward text.

use std::fs;

use corewise_text::{Chat, Error, Message, Tokenizer};
use corewise_weights::Array;
use serde_json::{Value, json};

use crate::chat::{IDIOMS, sample_value};
use crate::fixtures::{folder, gguf, strings, tokens, write_folder};
use crate::message_ends::marked;
use crate::peers::{SMOLLM2, ask_transformers, models, same_tokenizer};

/// Each template among llama.cpp's sources, its control tokens, and the one that closes a user's message.
const PUBLISHED: &[(&str, &str, &str)] = &[
    ("Qwen3.5-4B", CHATML, "<|im_end|>"),
    ("Qwen-Qwen3-0.6B", CHATML, "<|im_end|>"),
    ("Qwen-Qwen2.5-7B-Instruct", CHATML, "<|im_end|>"),
    ("HuggingFaceTB-SmolLM3-3B", CHATML, "<|im_end|>"),
    ("LFM2-8B-A1B", CHATML, "<|im_end|>"),
    ("LFM2.5-Instruct", CHATML, "<|im_end|>"),
    ("google-gemma-2-2b-it", "<start_of_turn> <end_of_turn>", "<end_of_turn>"),
    ("google-gemma-4-31B-it", "<|turn> <turn|> <|channel> <channel|> <|tool_response> <|\"|> <|tool>", "<turn|>"),
    ("microsoft-Phi-3.5-mini-instruct", "<|user|> <|assistant|> <|system|> <|end|>", "<|end|>"),
    ("ibm-granite-granite-3.3-2B-Instruct", GRANITE, "<|end_of_text|>"),
    ("ibm-granite-granite-4.0", GRANITE, "<|end_of_text|>"),
    ("ibm-granite-granite-4.1", GRANITE, "<|end_of_text|>"),
    ("mistralai-Ministral-3-14B-Reasoning-2512", MISTRAL, "[/INST]"),
    ("mistralai-Mistral-Nemo-Instruct-2407", MISTRAL, "[/INST]"),
    ("meta-llama-Llama-3.2-3B-Instruct", "<|start_header_id|> <|end_header_id|> <|eot_id|>", "<|eot_id|>"),
];
const CHATML: &str = "";
const GRANITE: &str = "<|start_of_role|> <|end_of_role|> <|end_of_text|>";
const MISTRAL: &str = "[INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CALLS] [TOOL_RESULTS] [/TOOL_RESULTS]";

fn source(name: &str) -> String {
    fs::read_to_string(models(&format!("templates/{name}.jinja"))).unwrap()
}

/// Arguments of `apply_chat_template`.
fn conversations() -> Vec<Value> {
    let turn = |role, content| json!({"role": role, "content": content});
    let (system, user) = (turn("system", " Be brief.\n"), turn("user", "Größe <b> & \"1  2\"? <"));
    let thought = turn("assistant", "<think>\nHm.\n</think>\n\nLarge.");
    let reasoned = json!({"role": "assistant", "reasoning_content": "Hm.", "content": "Large. "});
    let parts = json!({"role": "user", "content": [{"type": "text", "text": "É "}, {"type": "text", "text": "b"}]});
    let function = json!({"name": "weather", "arguments": {"town": "Zürich", "days": 2, "at": [0.5, null, true]}});
    let call = json!({"role": "assistant", "content": "",
                      "tool_calls": [{"id": "abcde1234", "type": "function", "function": function}]});
    let result = json!({"role": "tool", "tool_call_id": "abcde1234", "name": "weather", "content": "{\"°C\": 3}"});
    let properties = json!({"town": {"type": "string", "enum": ["Zürich"], "description": "Où"}, "At": {},
                            "days": {"type": "array", "items": {"type": "integer"}}});
    let tools = json!([{"type": "function", "function": {"name": "weather", "description": "It's <live>.",
        "parameters": {"type": "object", "properties": properties, "required": ["town"]}}}]);
    vec![
        json!({"conversation": [user], "add_generation_prompt": true}),
        json!({"conversation": [system, user, thought, user], "add_generation_prompt": true, "enable_thinking": false}),
        json!({"conversation": [user, reasoned, parts], "add_generation_prompt": true, "enable_thinking": true}),
        json!({"conversation": [user, thought], "add_generation_prompt": false}),
        json!({"conversation": [user, reasoned], "continue_final_message": true}),
        json!({"conversation": [user, user], "add_generation_prompt": true}),
        json!({"conversation": [system, user], "tools": tools, "add_generation_prompt": true}),
        json!({"conversation": [user, call, result, result], "tools": tools, "add_generation_prompt": true}),
    ]
}

fn to_chat(arguments: &Value) -> Chat {
    let messages: Vec<Message> = serde_json::from_value(arguments["conversation"].clone()).unwrap();
    let chat = Chat::new(messages).generation_prompt(arguments["add_generation_prompt"] == true);
    let chat = chat.tools(arguments["tools"].as_array().cloned().unwrap_or_default());
    let chat = chat.continue_final_message(arguments["continue_final_message"] == true);
    arguments.as_object().unwrap().iter().fold(chat, |chat, (name, value)| chat.variable(name, value.clone()))
}

#[test]
#[ignore = "needs COREWISE_LLAMA_CPP, COREWISE_PYTHON and the Hugging Face hub"]
fn published_templates_render_as_in_transformers() {
    let files = fs::read_dir(models("templates")).unwrap().map(|entry| entry.unwrap().file_name());
    let names: Vec<String> = files.filter_map(|name| Some(name.to_str()?.strip_suffix(".jinja")?.to_owned())).collect();
    assert!(PUBLISHED.iter().all(|(name, ..)| names.iter().any(|found| found == name)));
    let mut cases = Vec::new();
    for name in &names {
        cases.extend(conversations().into_iter().map(|mut case| {
            case["chat_template"] = source(name).into();
            case
        }));
    }
    let answer = &ask_transformers(&[SMOLLM2], &[], &cases)[0];
    let (mut tokenizer, mut faults) = (same_tokenizer(answer), Vec::new());
    for (index, case) in cases.iter().enumerate() {
        let (chat, expected, source) =
            (to_chat(case), &answer["chats"][index], case["chat_template"].as_str().unwrap());
        tokenizer.set_chat_template(source);
        let (name, number) = (&names[index / conversations().len()], index % conversations().len());
        let ours = tokenizer.render_chat(&chat);
        let agrees = match &ours {
            // minijinja loops over `None`, where Python stops.
            Ok(_) if expected["crashed"] == true && !PUBLISHED.iter().any(|published| published.0 == name) => true,
            // Python escapes, as HTML, what this one adds to a text that it has marked safe.
            Ok(_) if name == "meetkai-functionary-medium-v3.1" && case["tools"].is_array() => true,
            Ok(text) => json!({"text": text, "ids": tokenizer.encode_chat(&chat).unwrap()}) == *expected,
            Err(Error::ToolsUnsupported) => !expected["text"].as_str().is_some_and(|text| text.contains("<live>")),
            Err(_) => expected["refused"].is_string(),
        };
        if !agrees {
            faults.push(format!(
                "{name}, conversation {number}:\n{ours:?}\n{} {}",
                expected["text"], expected["refused"]
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The tiny vocabulary, with more control tokens.
fn with_controls(controls: &str, template: &str) -> Tokenizer {
    let all: Vec<String> = tokens().into_iter().chain(controls.split_whitespace().map(String::from)).collect();
    let types = (0..all.len()).map(|id| if id < 5 || id >= tokens().len() { 3 } else { 1 + 5 * i32::from(id < 261) });
    let types = Array::I32(types.collect());
    let tokenizer = gguf(|header| {
        header.set("tokenizer.ggml.scores", Array::F32(vec![0.0; all.len()])).set("tokenizer.ggml.token_type", types);
        header.set("tokenizer.ggml.tokens", strings(&all)).set("tokenizer.ggml.add_space_prefix", false);
        header.set("tokenizer.chat_template", template)
    });
    tokenizer.unwrap()
}

#[test]
#[ignore = "needs COREWISE_LLAMA_CPP"]
fn each_message_of_a_published_template_ends_with_its_closing_token() {
    for &(name, controls, closer) in PUBLISHED {
        let tokenizer = with_controls(controls, &source(name));
        let turns = [Message::user("One"), Message::assistant("Two"), Message::user(format!("Three{closer}Four"))];
        let text = marked(&tokenizer, &Chat::new(turns));
        assert!(
            text.contains(&format!("One{closer}¦")) && text.contains(&format!("Three{closer}Four{closer}‖")),
            "{text}"
        );
        let answer = text.split("Two").nth(1).unwrap().split("Three").next().unwrap();
        assert!(answer.matches('¦').count() == 1 && answer.contains(">¦"), "{text}");
        if tokenizer.supports_tools().unwrap() {
            let text = marked(&tokenizer, &to_chat(conversations().last().unwrap()));
            assert!(text.contains(&format!("? <{closer}‖")), "{text}");
        }
    }
}

#[test]
#[ignore = "needs COREWISE_LLAMA_CPP"]
fn a_chat_goes_on_after_an_empty_answer() {
    for &(name, controls, _) in PUBLISHED {
        let tokenizer = with_controls(controls, &source(name));
        for answer in [Message::assistant(""), Message::assistant("").with("reasoning_content", "")] {
            let mut chat = Chat::new([Message::user("One"), answer, Message::user("Two")]);
            assert!(tokenizer.render_chat(&tokenizer.adapt_chat(&chat)).is_ok(), "{name}");
            chat.push(Message::assistant("Three"));
            let chat = chat.continue_final_message(true);
            assert!(
                tokenizer.render_chat(&tokenizer.adapt_chat(&chat)).is_ok_and(|text| text.contains("Two")),
                "{name}"
            );
        }
    }
}

#[test]
#[ignore = "needs COREWISE_LLAMA_CPP"]
fn granites_tags_stay_out_of_an_answer_that_is_continued() {
    let tokenizer = with_controls("", &source("ibm-granite-granite-3.3-2B-Instruct"));
    for (begun, rest) in
        [("<think>t</think><response>Hel", "lo</response>"), ("<think>t</think>", "<response>lo</response>")]
    {
        let chat = Chat::new([Message::user("Hi"), Message::assistant(begun)]).continue_final_message(true);
        let parser = corewise_text::AnswerParser::new(&tokenizer, &chat, &tokenizer.encode_chat(&chat).unwrap());
        assert_eq!(parser.unwrap().parse(rest).text, "lo");
    }
}

#[test]
#[ignore = "needs COREWISE_PYTHON"]
fn the_expected_idioms_are_what_transformers_prints() {
    let case = |source| json!({"chat_template": source, "conversation": [Message::user(" Hé ")], "x": sample_value()});
    let cases: Vec<Value> = IDIOMS.iter().map(|(source, _)| case(source)).collect();
    let answer = &ask_transformers(&[write_folder(&[]).path().to_str().unwrap()], &[], &cases)[0];
    for (index, (source, expected)) in IDIOMS.iter().enumerate() {
        assert_eq!(answer["chats"][index]["text"], *expected, "{source}");
    }
}

const TEXTS: [&str; 20] = [
    "",
    " ",
    "é",
    "aéaéa",
    "  Ça va,\u{a0}l'été-ci (très)  ",
    "ΟΔΟΣ Σ ΑΣ.",
    "ǆungla ßa ﬁn İı ŉ ᾳᾷ ა",
    "Ǆa Title Case",
    "A1",
    "a1",
    "-42",
    " 1_0.5 ",
    "²³",
    "٣",
    "三½",
    "कि",
    "a\r\nb\rc\x1cd\u{2028}\n\ne\n",
    "🦀 é\u{301}\t<'&\">\u{ad}\u{378}",
    "a.b..é.",
    "one two three four five six",
];

/// Each follows `s`.
const EXPRESSIONS: &str = "\
    .strip(); .lstrip(); .rstrip(); .strip('aé '); .lstrip('a'); .rstrip('é.'); .strip(none); .split(); .split('é'); \
    .split('.', 1); .split(none, 1); .split(maxsplit=0); .split(sep='.', maxsplit=-1); .split(''); .rsplit(); \
    .rsplit('.', 2); .rsplit(none, 1); .splitlines(); .splitlines(true); .partition('é') | list; .rpartition('é') | list; \
    .find('é'); .find('a', 1); .find('a', -2); .find('', 99); .find('é', 1, 1); .rfind('é'); .rfind('a', 0, -1); .rfind(''); \
    .index(''); .index('é'); .rindex('', 0, 3); .count('é'); .count(''); .count('a', 1, 4); .startswith('é', 1); \
    .startswith(('é', 'a')); .startswith('', 2, 1); .endswith('é', 0, -1); .endswith(('.', 'a')); .replace('é', 'ee'); \
    .replace('', '-'); .replace('a', '', 2); .removeprefix('aé'); .removesuffix('é.'); .join(['é', 'b']); .join('aé'); \
    .join([1]); .center(8); .center(9, 'é'); .ljust(7, '.'); .rjust(7); .zfill(6); .lower(); .upper(); .casefold(); \
    .capitalize(); .title(); .swapcase(); .islower(); .isupper(); .istitle(); .isspace(); .isalpha(); .isalnum(); \
    .isdecimal(); .isdigit(); .isnumeric(); .isascii(); [1:]; [:-2]; [::-1]; [1:4:2]; [-1:]; [4:0:-2]; [-99::-1]; [:99]; [1] | default('-'); \
    | length; | list; | first | default('-'); | last | default('-'); | reverse; | sort; | sort(true, true); | min | default('-'); | unique | list; | trim; | trim('a'); \
    | lower; | upper; | capitalize; | title; | center(9); | indent; | indent(2, true); | indent(width='é ', blank=true); \
    | replace('é', 1); | replace('a', 'b', 1); | truncate(9); | truncate(4, true, '…', 0); | wordcount; | e ~ ''; | e | e ~ ''; \
    | join('é'); | string; | tojson; | tojson(ensure_ascii=true); | int; | int(-1, 16); | float; | max | default('-'); \
    ~ [s, none, 1.0]; * 2; is lower; is upper; in 'aé'; < 'b'; .split() | sort; .split() | map('title') | join(' '); \
    | length ~ {s: 2, 'É': 3, 'e': 1} | dictsort | map('first') | list; | length ~ '{a:>4}é'.format(a=s); \
    | length ~ [{'a': [s]}, {'a': ['É']}] | sort(attribute='a.0'); | length ~ '%5s|%-4s|%.1s' | format(s, s, s); | length ~ '{:>5}|{:^4}|{:.1}'.format(s, s, s)";

#[test]
#[ignore = "needs COREWISE_PYTHON"]
fn string_methods_and_filters_equal_jinja2s() {
    let expressions = EXPRESSIONS.split("; ").map(|expression| format!("{{{{ [s {expression}] }}}}"));
    let case = |source: &str, text| json!({"chat_template": source, "conversation": [Message::user("")], "s": text});
    let cases: Vec<Value> = expressions.flat_map(|source| TEXTS.map(|text| case(&source, text))).collect();
    let answer = &ask_transformers(&[write_folder(&[]).path().to_str().unwrap()], &[], &cases)[0];
    let (mut tokenizer, mut faults) = (folder(&[]).unwrap(), Vec::new());
    for (index, case) in cases.iter().enumerate() {
        tokenizer.set_chat_template(case["chat_template"].as_str().unwrap());
        let (ours, theirs) = (tokenizer.render_chat(&to_chat(case)), answer["chats"][index]["text"].as_str());
        if ours.as_deref().ok() != theirs {
            faults.push(format!("{} on {}: {ours:?}, not {theirs:?}", case["chat_template"], case["s"]));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

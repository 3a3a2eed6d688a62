//! `corewise chat`: a full context, the commands, saved chats and thoughts, from a pipe and in a terminal.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Call, corewise};
use crate::serve::toy::{QWEN, Toy, template};
use crate::tiny::{ANSWER, SMALL, Tiny};

/// A chat whose template is `source`.
fn templated(tiny: &Tiny, flags: &str, source: &str) -> Call {
    let file = tiny.path.with_file_name("template.jinja");
    fs::write(&file, source).unwrap();
    corewise(&format!("chat -t 1 {flags} --chat-template")).arg(file).model(&tiny.path)
}

fn thinker() -> (tempfile::TempDir, std::path::PathBuf) {
    Toy::new(&["<think>", "Hmm.", "</think>", "\n\n", "Yes."], &template(QWEN, "")).write()
}

#[test]
fn a_full_context_drops_the_oldest_turns_and_keeps_the_system_message() {
    // It refuses a conversation unless that is the system message and an unbroken run of the latest turns.
    let source = "{% if messages[0].content != 'Rules' %}{{ raise_exception('no system message') }}{% endif %}\
        {% for m in messages if m.role == 'user' %}\
        {% if m.content | int != messages[-1].content | int - loop.revindex0 %}{{ raise_exception('a gap') }}{% endif %}\
        {% endfor %}{% for m in messages %}{{ m.content }}{{ '\\n' }}{% endfor %}";
    let (tiny, input) = (Tiny::scripted(&SMALL), (100..200).map(|turn| format!("{turn}\n")).collect::<String>());
    let file = tiny.path.with_file_name("all.json");
    let (out, err) =
        templated(&tiny, "-c 256 -v -s Rules", source).input(format!("{input}/save {}\n", file.display())).exits(0);
    assert_eq!(out, format!("{ANSWER}\n").repeat(100));
    // The system message is 7 tokens with BOS, a turn 13, and a message 4. A prompt leaves a quarter for its answer,
    // and turns are dropped until half of the context is free.
    let prompts =
        err.lines().filter_map(|line| line.strip_prefix("prompt: ")?.split(' ').next()?.parse::<usize>().ok());
    let turns = (0..14).chain([9, 10, 11, 12, 13].into_iter().cycle());
    assert_eq!(prompts.collect::<Vec<_>>(), turns.map(|turns| 7 + 13 * turns + 4).take(100).collect::<Vec<_>>());
    assert_eq!(err.matches("dropped the oldest 5 turns, and kept the system message").count(), 18, "{err}");
    let saved: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert_eq!(saved["messages"].as_array().unwrap().len(), 201);
}

#[test]
fn an_answer_that_fills_the_context_goes_on_after_fewer_turns() {
    let (tiny, source) = (Tiny::scripted(&SMALL), "{% for m in messages %}{{ m.content }}{% endfor %}");
    let chat = |flags| templated(&tiny, flags, source).input("a".repeat(50) + "\nx\n").exits(0);
    let (out, err) = chat("-c 100 -n 90");
    assert_eq!(out, format!("\n{}\n", "yzx".repeat(30)));
    assert_eq!(err, "the context is full: dropped the oldest turn\n");
    let (out, err) = chat("-c 100");
    assert_eq!(out, format!("\n{}\n", "yzx".repeat(33)));
    assert!(err.contains("cut short"), "{err}");
    templated(&tiny, "-c 40", source).input("a".repeat(50)).fails(1, &["the context holds 40", "-c 51"]);
}

#[test]
fn commands_never_reach_the_model() {
    let tiny = Tiny::scripted(&SMALL);
    let chat = |input: &str| corewise("chat -t 1").arg(&tiny.path).input(input);
    chat("/sytem Be brief.\nHi\n").fails(1, &["no command /sytem", "/help"]);
    chat("/clear all\n").fails(1, &["takes nothing"]);
    chat("/save\n").fails(1, &["a file's name"]);
    let (out, err) = chat("/help\n/system\n/system One\\\ntwo\n/clear\n/system\n/system -\n/system\n").exits(0);
    assert_eq!((out.as_str(), err.matches("there is no system message").count()), ("", 2));
    assert!(err.contains("/load FILE") && err.contains("\nOne\ntwo\n"), "{err}");
    assert_eq!(chat("/etc/hosts is what?\n//help\n/* c */\n").text(), format!("{ANSWER}\n").repeat(3));
}

#[test]
fn a_saved_chat_goes_on_as_it_would_have() {
    let (tiny, home) = (Tiny::scripted(&SMALL), tempfile::tempdir().unwrap());
    let chat = |input: &str| corewise("chat -t 1 -v").model(&tiny.path).env("HOME", home.path()).input(input);
    let last_prompt =
        |input| chat(input).exits(0).1.rsplit_once("prompt: ").unwrap().1.split(' ').next().unwrap().to_owned();
    let unbroken = last_prompt("/system Be brief.\n//é\n/save \"~/my chat.json\"\n/save ~/my chat.json\nMore\n");
    assert_eq!(last_prompt("Forget this\n/load '~/my chat.json'\nMore\n"), unbroken);
    let saved: Value = serde_json::from_slice(&fs::read(home.path().join("my chat.json")).unwrap()).unwrap();
    let messages = [("system", "Be brief."), ("user", "/é"), ("assistant", ANSWER)];
    let messages = messages.map(|(role, content)| json!({"role": role, "content": content}));
    assert_eq!(saved, json!({"version": 1, "model": tiny.path, "messages": messages}));

    fs::write(home.path().join("notes.txt"), "mine").unwrap();
    chat("/save ~/notes.txt\n").fails(1, &["not a saved chat"]);
    chat("/save ~/my chat.json\n").fails(1, &["that this one continues"]);
    chat("/save ~/absent/chat.json\n").fails(1, &["no such folder"]);
    assert_eq!(fs::read_to_string(home.path().join("notes.txt")).unwrap(), "mine");
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 2, "a partial file was left");
}

#[test]
fn a_saved_system_message_is_not_replaced_by_another_chat() {
    let (tiny, home) = (Tiny::scripted(&SMALL), tempfile::tempdir().unwrap());
    let chat = |input: &str| corewise("chat -t 1").model(&tiny.path).env("HOME", home.path()).input(input);
    chat("/system Be brief.\n/save ~/p.json\n").exits(0);
    chat("/save ~/p.json\n").fails(1, &["not a saved chat that this one continues"]);
    chat("/load ~/p.json\nHi\n/save ~/p.json\n").exits(0);
}

#[test]
fn a_damaged_chat_names_its_fault() {
    let tiny = Tiny::scripted(&SMALL);
    let file = tiny.path.with_file_name("chat.json");
    let with = |messages: &str| format!("{{\"version\": 1,\n\"messages\": [{messages}]}}");
    let user = r#"{"role": "user", "content": "a"}"#;
    for (text, words) in [
        (with(user)[..30].to_owned(), &["cut short", "line 2"][..]),
        ("user: Hello".into(), &["not JSON", "line 1"]),
        (format!("[{user}]"), &["`version`"]),
        (r#"{"version": 2, "turns": []}"#.into(), &["version is 2"]),
        (r#"{"version": 1}"#.into(), &["missing field `messages`"]),
        (with(user), &["message 1 has no answer"]),
        (with(&format!("{user}, {user}")), &["message 2", "\"user\" where \"assistant\""]),
        (with(r#"{"role": "user", "content": 5}"#), &["expected a string", "line 2"]),
        (with(r#"{"role": "user", "content": "a", "content": "b"}"#), &["duplicate field `content`"]),
        (with(r#"{"role": "user", "content": "a", "images": []}"#), &["unknown field `images`"]),
    ] {
        fs::write(&file, text).unwrap();
        corewise("chat")
            .model(&tiny.path)
            .input(format!("/load {}\n", file.display()))
            .fails(1, &[&["chat.json"], words].concat());
    }
}

#[test]
fn a_thought_is_no_part_of_the_answer() {
    let (folder, model) = thinker();
    let file = folder.path().join("chat.json");
    let (out, err) =
        corewise("chat -t 1 --temp 0").model(&model).input(format!("Hi\n/save {}\n", file.display())).exits(0);
    assert!(out == "Yes.\n" && err.starts_with("Hmm.\n\n"), "{out:?} {err:?}");
    assert!(!fs::read_to_string(file).unwrap().contains("Hmm."));
    assert_eq!(corewise("run Hi --temp 0").model(&model).exits(0), ("Yes.\n".into(), "Hmm.\n\n".into()));
}

#[cfg(unix)]
#[test]
#[ignore = "needs COREWISE_PYTHON"]
fn in_a_terminal_a_chat_outlives_its_context_and_its_mistakes() {
    // The line editor turns on bracketed paste when it is ready for a line.
    let typed = |line: &str| ("\x1b[?2004h".to_owned(), format!("{line}\r"));
    let (tiny, mistakes) = (Tiny::scripted(&SMALL), ["/nonsense", "/load absent.json", &"a".repeat(300)].map(typed));
    let turns = (0..100).map(|turn| typed(&format!("Turn {turn}")));
    let steps: Vec<_> = mistakes.into_iter().chain(turns).chain([typed("/exit")]).collect();
    let (seen, _) = corewise("chat -t 1 -c 256").arg(&tiny.path).in_terminal(&steps).exits(0);
    assert_eq!([ANSWER, "error: "].map(|text| seen.matches(text).count()), [100, 3], "{seen}");
    assert!(seen.contains("\x1b[2mthe context is full: dropped the oldest"), "{seen}");

    let (_folder, model) = thinker();
    let (seen, _) = corewise("chat -t 1 --temp 0").model(&model).in_terminal(&["Hi", "/exit"].map(typed)).exits(0);
    assert!(seen.contains("\x1b[2mHmm.\x1b[22m") && seen.contains("\x1b[22mYes.\r\n"), "{seen:?}");
    let (seen, _) = corewise("run Hi").model(&tiny.path).in_terminal(&[]).exits(0);
    assert!(seen.contains(&format!("answering with {}", tiny.path.display())), "{seen:?}");
}

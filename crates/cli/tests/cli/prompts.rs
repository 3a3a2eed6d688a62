//! Where a prompt comes from, and what is no prompt.

use std::fs;

use crate::harness::{Call, corewise};
use crate::tiny::{ANSWER, SMALL, Tiny};

/// Runs a model whose template fails with the prompt as its message.
fn echo(tiny: &Tiny, words: &str) -> Call {
    let template = tiny.path.with_file_name("echo.jinja");
    fs::write(&template, "{{ raise_exception('<' + messages[0].content + '>') }}").unwrap();
    corewise(words).model(&tiny.path).arg("--chat-template").arg(template)
}

#[test]
fn the_prompt_the_file_and_the_pipe_are_joined() {
    let tiny = Tiny::scripted(&SMALL);
    let file = tiny.path.with_file_name("file.txt");
    fs::write(&file, "file").unwrap();
    echo(&tiny, "run ask").input("\u{feff}pipe\n").fails(1, &[r"<ask\n\npipe\n>"]);
    echo(&tiny, "run ask -f -").input("pipe").fails(1, &[r"<ask\n\npipe>"]);
    echo(&tiny, "run").arg("-f").arg(&file).input("pipe").fails(1, &[r"<file\n\npipe>"]);
    echo(&tiny, "run ask").arg("-f").arg(&file).input("pipe").fails(1, &[r"<ask\n\nfile\n\npipe>"]);
    echo(&tiny, "run ask").input(" \n").fails(1, &["<ask>"]);
    corewise("run --chat-template -").model(&tiny.path).fails(2, &["both the prompt and the template"]);
}

#[test]
fn a_prompt_far_beyond_the_context_is_not_counted_to_its_end() {
    let tiny = Tiny::scripted(&SMALL);
    for words in ["run -c 100", "run --raw -c 100"] {
        corewise(words).model(&tiny.path).input("word ".repeat(200_000)).fails(1, &["at least", "100"]);
    }
}

#[cfg(target_os = "linux")]
mod pipes {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::process::{Child, Command, Stdio};

    use super::{ANSWER, SMALL, Tiny, corewise, echo};

    /// Reads standard error until a line has `words`.
    fn wait_for(child: &mut Child, words: &str) {
        let mut lines = BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains(words)), "{words} never came");
    }

    #[test]
    fn a_device_is_not_read() {
        let tiny = Tiny::scripted(&SMALL);
        for device in ["/dev/null", "/dev/zero"] {
            let child = corewise("run ask").model(&tiny.path).spawn_on(std::fs::File::open(device).unwrap());
            assert_eq!(child.wait_with_output().unwrap().stdout, format!("{ANSWER}\n").as_bytes());
        }
    }

    #[test]
    fn a_slow_command_in_the_pipeline_is_waited_for() {
        let tiny = Tiny::scripted(&SMALL);
        let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut child = echo(&tiny, "run ask").spawn_on(cat.stdout.take().unwrap());
        wait_for(&mut child, "waiting for standard input");
        cat.stdin.take().unwrap().write_all(b"late").unwrap();
        wait_for(&mut child, r"<ask\n\nlate>");
        assert_eq!([cat, child].map(|mut child| child.wait().unwrap().code()), [Some(0), Some(1)]);
    }

    #[test]
    fn a_pipe_that_the_caller_leaves_open_neither_hangs_nor_loses_text_in_silence() {
        let tiny = Tiny::scripted(&SMALL);
        // A template in a named pipe holds the command back until the text has been sent.
        let template = tiny.path.with_file_name("template");
        assert!(Command::new("mkfifo").arg(&template).status().unwrap().success());
        let run = || corewise("run ask").model(&tiny.path);
        let mut idle = run().spawn_on(Stdio::piped());
        let mut late = run().arg("--chat-template").arg(&template).spawn_on(Stdio::piped());
        wait_for(&mut late, "open but silent");
        late.stdin.as_mut().unwrap().write_all(b"late").unwrap();
        std::fs::write(template, "x").unwrap();
        wait_for(&mut late, "came too late");

        let mut answer = String::new();
        idle.stdout.take().unwrap().read_to_string(&mut answer).unwrap();
        assert_eq!(answer, format!("{ANSWER}\n"));
        assert_eq!([idle, late].map(|mut child| child.wait().unwrap().code()), [Some(0), Some(1)]);
    }
}

#[test]
fn a_model_may_be_the_first_argument() {
    let (tiny, folder) = (Tiny::scripted(&SMALL), crate::kinds::bert::bert("Model", &[]));
    let call = |command| corewise(command).env("COREWISE_MODEL", &tiny.path);
    for (command, model) in
        [("run", &*tiny.path), ("perplexity --json", &tiny.path), ("tokenize", folder.path()), ("embed", folder.path())]
    {
        let expected = corewise(command).model(model).arg("a b").text();
        assert_eq!(call(command).arg(model).arg("a b").text(), expected);
        assert_eq!(call(command).arg(model).input("a b").text(), expected);
    }
    for command in ["plan -t 1", "simulate --machine 265kf -t 1 -n 1"] {
        assert_eq!(corewise(command).arg(&tiny.path).exits(0).0, corewise(command).model(&tiny.path).exits(0).0);
    }
    for command in
        ["run", "classify", "chat", "serve --port 0", "bench", "inspect", "profile", "quantize --type F16 -o unwritten"]
    {
        call(command).arg("absent.gguf").input("a").fails(1, &["absent.gguf: no such file"]);
        call(command).arg("hf.co/a/b:Q8_0").input("a").fails(1, &["a/b", "HF_HUB_OFFLINE"]);
    }
    call("run hello world").fails(2, &["unexpected argument 'world'"]);
    call("chat one.gguf -m two.gguf").fails(2, &["multiple times"]);
    assert!(corewise("run --help").text().contains("[MODEL] [PROMPT]"));
    call("run -f").arg(&tiny.path).fails(1, &["it is a model", "-m"]);
    for words in ["what is a.gguf", "either/or", "."] {
        assert_eq!(call("run").arg(words).text(), format!("{ANSWER}\n"));
    }
    assert_eq!(corewise("run").arg(&tiny.path).model(&tiny.path).text(), format!("{ANSWER}\n"));
}

#[test]
fn an_image_is_refused_by_name() {
    let tiny = Tiny::scripted(&SMALL);
    let (file, run) = (tiny.path.with_file_name("picture"), |words| corewise(words).model(&tiny.path));
    let images: [(&[u8], _); _] = [
        (b"\x89PNG\r\n\x1a\n", "PNG image"),
        (b"\xff\xd8\xff\xe0", "JPEG image"),
        (b"RIFF\x10\0\0\0WEBPVP8 ", "WebP image"),
    ];
    for (bytes, name) in images {
        fs::write(&file, bytes).unwrap();
        run("run").arg(&file).fails(2, &[name]);
        run("run Describe").arg("-f").arg(&file).fails(1, &["picture", name]);
        run("run Describe").input(bytes).fails(1, &["standard input", name]);
    }
    assert_eq!(run("run").input("GIF89a is a format").text(), format!("{ANSWER}\n"));
}

#[test]
fn a_template_that_does_not_parse_stops_the_start() {
    let tiny = Tiny::scripted(&SMALL);
    let template = tiny.path.with_file_name("broken.jinja");
    for (text, cause) in [("{% for m in messages %}{% end %}", "syntax"), ("\n", "is empty")] {
        fs::write(&template, text).unwrap();
        corewise("chat --chat-template").arg(&template).model(&tiny.path).fails(1, &["template", cause]);
    }
}

#[test]
fn chat_reads_a_file_as_editors_save_it() {
    let tiny = Tiny::scripted(&SMALL);
    echo(&tiny, "chat").input("\u{feff}a\\\r\nb\r\n").fails(1, &[r"<a\nb>"]);
    echo(&tiny, "chat").input("a\0\n\0").fails(1, &["NUL"]);
}

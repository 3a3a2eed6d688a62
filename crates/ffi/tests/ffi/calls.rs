//! Each function, and each way of calling it wrongly.
#![expect(clippy::undocumented_unsafe_blocks, reason = "every pointer here is null, or to a live local")]

use std::ffi::{CStr, CString, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use corewise::*;
use corewise_engine::{Input, Output, Passage};

use crate::bert::{bert, bert_with_positions};
use crate::tiny::{ANSWER, BOS, END_OF_TURN, SMALL, Tiny, id};

const HELLO: Message = Message { role: c"user".as_ptr(), content: c"Hello".as_ptr(), fields: null() };

/// A model on one thread, a session of it, and options for greedy answers.
struct Handles {
    model: *mut Model,
    session: *mut Session,
    options: *mut Options,
}

impl Handles {
    fn open(path: &Path, context: i64) -> Self {
        Self::open_with(path, context, None)
    }

    fn open_with(path: &Path, context: i64, template: Option<&CStr>) -> Self {
        let source = CString::new(path.to_str().unwrap()).unwrap();
        let mut new = Self { model: null_mut(), session: null_mut(), options: null_mut() };
        unsafe {
            ok(corewise_options_new(&mut new.options));
            ok(corewise_options_set_int(new.options, c"threads".as_ptr(), 1));
            ok(corewise_options_set_int(new.options, c"step_tokens".as_ptr(), 16));
            ok(corewise_options_set_int(new.options, c"context_length".as_ptr(), context));
            if let Some(template) = template {
                ok(corewise_options_set_string(new.options, c"chat_template".as_ptr(), template.as_ptr()));
            }
            ok(corewise_model_load(source.as_ptr(), new.options, &mut new.model));
            corewise_options_free(new.options);
            ok(corewise_options_new(&mut new.options));
            ok(corewise_options_set_float(new.options, c"temperature".as_ptr(), 0.0));
            ok(corewise_session_new(new.model, &mut new.session));
        }
        new
    }

    fn scripted() -> Self {
        Self::open(&Tiny::scripted(&SMALL).path, 256)
    }

    fn set(&self, name: &CStr, json: &CStr) {
        ok(unsafe { corewise_options_set_json(self.options, name.as_ptr(), json.as_ptr()) });
    }

    fn chat(&self, messages: &[Message]) -> (Status, String, Summary) {
        let Self { session, options, .. } = *self;
        collect(
            |_| true,
            |callback, data, summary| unsafe {
                corewise_chat(session, messages.as_ptr(), messages.len(), options, callback, data, summary)
            },
        )
    }

    fn generate(&self, prompt: &CStr, go_on: impl FnMut(&str) -> bool) -> (Status, String, Summary) {
        collect(go_on, |callback, data, summary| unsafe {
            corewise_generate(self.session, prompt.as_ptr(), self.options, callback, data, summary)
        })
    }

    fn held(&self) -> Vec<u32> {
        let (mut tokens, mut count) = ([0; 256], 0);
        ok(unsafe { corewise_session_tokens(self.session, tokens.as_mut_ptr(), tokens.len(), &mut count) });
        tokens[..count].to_vec()
    }
}

impl Drop for Handles {
    /// The model goes before its session, as the API allows.
    fn drop(&mut self) {
        unsafe {
            corewise_model_free(self.model);
            corewise_session_free(self.session);
            corewise_options_free(self.options);
        }
    }
}

/// `go_on` sees the text so far.
fn collect(
    mut go_on: impl FnMut(&str) -> bool,
    call: impl FnOnce(Callback, *mut c_void, *mut Summary) -> Status,
) -> (Status, String, Summary) {
    type Reader<'a> = &'a mut dyn FnMut(&str) -> bool;
    unsafe extern "C" fn read(piece: *const Piece, data: *mut c_void) -> bool {
        unsafe { (*data.cast::<Reader<'_>>())(CStr::from_ptr((*piece).text).to_str().unwrap()) }
    }
    let (mut text, mut summary) = (String::new(), Summary::default());
    let mut reader: Reader<'_> = &mut |piece| {
        text += piece;
        go_on(&text)
    };
    let status = call(Some(read), (&raw mut reader).cast(), &mut summary);
    (status, text, summary)
}

fn last_error() -> String {
    unsafe { CStr::from_ptr(corewise_last_error()) }.to_str().unwrap().to_owned()
}

#[track_caller]
fn ok(status: Status) {
    assert_eq!(status, Status::Ok, "{}", last_error());
}

#[track_caller]
fn fails(status: Status, expected: Status, words: &str) {
    assert!(status == expected && last_error().contains(words), "{status:?}: {}", last_error());
}

#[track_caller]
fn invalid(status: Status, words: &str) {
    fails(status, Status::InvalidArgument, words);
}

#[test]
fn a_chat_streams_whole_characters_and_reuses_its_prefix() {
    let handles = Handles::scripted();
    let (status, text, first) = handles.chat(&[HELLO]);
    assert_eq!((status, &*text, first.finish), (Status::Ok, ANSWER, Finish::Stop));
    assert_eq!((first.cached_tokens, first.answer_tokens), (0, ANSWER.len() + 1));

    let answer = CString::new(text).unwrap();
    let (_, text, second) =
        handles.chat(&[HELLO, Message { role: c"assistant".as_ptr(), content: answer.as_ptr(), ..HELLO }, HELLO]);
    assert_eq!((&*text, second.cached_tokens), (ANSWER, first.prompt_tokens + ANSWER.len()));
}

#[test]
fn an_answer_ends_by_its_limit_a_stop_string_a_grammar_or_the_callback() {
    let handles = Handles::scripted();
    let answer = |most: usize| {
        let (status, text, summary) = handles.generate(c"x", |text| text.len() < most);
        ok(status);
        (text, summary.finish)
    };
    assert_eq!(answer(4), ("yzxy".into(), Finish::Callback));
    handles.set(c"max_tokens", c"5");
    assert_eq!(answer(99), ("yzxyz".into(), Finish::Length));
    handles.set(c"stop", cr#"["q", "zx"]"#);
    assert_eq!(answer(99), ("y".into(), Finish::Stop));
    handles.set(c"json_schema", cr#"{"const": 42}"#);
    assert_eq!(answer(99), ("42".into(), Finish::Stop));
}

#[test]
fn a_feed_follows_the_tokens_that_an_answer_gave() {
    let handles = Handles::scripted();
    handles.set(c"speculate", c"7");
    for taken in 1..12 {
        let (_, text, _) = handles.generate(c"xyzxyzxyzxyzx", |text| text.len() < taken);
        let said = ["xyzxyzxyzxyzx", &text, "x"].concat();
        let expected: Vec<_> = [BOS].into_iter().chain(said.bytes().map(id)).collect();
        assert_eq!(handles.held(), expected[..expected.len() - 1]);
        ok(unsafe { corewise_feed(handles.session, &id(b'x'), 1) });
        assert_eq!(handles.held(), expected);
        let prompt = CString::new(said + "y").unwrap();
        assert_eq!(handles.generate(&prompt, |_| false).2.cached_tokens, expected.len(), "all were computed");
    }
}

#[test]
fn thoughts_and_tool_calls_come_apart_from_the_text() {
    unsafe extern "C" fn read(piece: *const Piece, data: *mut c_void) -> bool {
        let text = |pointer| unsafe { CStr::from_ptr(pointer) }.to_str().unwrap();
        let (piece, said) = unsafe { (&*piece, &mut *data.cast::<[String; 3]>()) };
        said[0] += text(piece.reasoning);
        said[1] += text(piece.text);
        for call in unsafe { std::slice::from_raw_parts(piece.calls, piece.call_count) } {
            said[2] += &[text(call.name), text(call.arguments)].concat();
        }
        true
    }
    let template = c"{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] %}\
        <tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}{% endfor %}\n";
    let handles = Handles::open_with(&Tiny::scripted(&SMALL).path, 256, Some(template));
    let answer = "<think>Hm.</think>Wait.<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";
    let grammar = CString::new(format!("start: {answer:?}")).unwrap();
    handles.set(c"tools", cr#"[{"type": "function", "function": {"name": "f"}}]"#);
    let mut said = <[String; 3]>::default();
    unsafe {
        ok(corewise_options_set_string(handles.options, c"grammar".as_ptr(), grammar.as_ptr()));
        ok(corewise_chat(handles.session, &HELLO, 1, handles.options, Some(read), (&raw mut said).cast(), null_mut()));
    }
    assert_eq!(said, ["Hm.", "Wait.", "f{}"]);
}

#[test]
fn a_session_in_use_is_busy_and_can_be_cancelled() {
    let handles = Handles::scripted();
    let mut inner = Status::Ok;
    let (status, text, _) = handles.generate(c"x", |text| unsafe {
        inner = corewise_truncate(handles.session, 0);
        text.len() < 3 || corewise_cancel(handles.session) == Status::Ok
    });
    assert_eq!((status, &*text, inner), (Status::Cancelled, "yzx", Status::Busy));
    assert_eq!(handles.chat(&[HELLO]).1, ANSWER, "a cancellation does not outlive its call");
}

#[test]
fn another_thread_cancels_a_feed_which_then_appends_nothing() {
    let handles = Handles::open(&Tiny::scripted(&SMALL).path, 100_000);
    let (tokens, done) = (vec![id(b'x'); 99_000], AtomicBool::new(false));
    ok(unsafe { corewise_feed(handles.session, tokens.as_ptr(), 2) });
    let session = unsafe { &*handles.session };
    let status = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                ok(unsafe { corewise_cancel(session) });
                thread::yield_now();
            }
        });
        let status = unsafe { corewise_feed(handles.session, tokens.as_ptr(), tokens.len()) };
        done.store(true, SeqCst);
        status
    });
    assert_eq!((status, handles.held()), (Status::Cancelled, tokens[..2].to_vec()));
}

#[test]
fn tokens_go_in_and_logits_come_out() {
    let handles = Handles::scripted();
    let Handles { model, session, .. } = handles;
    let (mut sizes, mut tokens, mut count, mut text) = (Sizes::default(), [0; 9], 0, [1; 3]);
    unsafe {
        ok(corewise_model_sizes(model, &mut sizes));
        assert_eq!((sizes.vocab_size, sizes.context_length, sizes.embedding_size, sizes.threads), (261, 256, 0, 1));
        let mut tokenize = |text: &CStr, special, capacity| {
            let status = corewise_tokenize(model, text.as_ptr(), special, tokens.as_mut_ptr(), capacity, &mut count);
            (status, count, tokens)
        };
        assert_eq!(tokenize(c"xy", true, 2), (Status::BufferTooSmall, 3, [0; 9]));
        assert_eq!(tokenize(c"<|im_end|>", true, 9).2[..2], [BOS, END_OF_TURN]);
        assert_eq!(tokenize(c"<s>", false, 9).2[..3], b"<s>".map(id));
        assert_eq!(tokenize(c"xy", true, 3).2[..3], [BOS, id(b'x'), id(b'y')]);

        let status = corewise_detokenize(model, tokens.as_ptr(), 3, text.as_mut_ptr(), 2, &mut count);
        assert_eq!((status, count, text), (Status::BufferTooSmall, 2, [1; 3]));
        ok(corewise_detokenize(model, tokens.as_ptr(), 3, text.as_mut_ptr(), 3, &mut count));
        assert_eq!(CStr::from_ptr(text.as_ptr()), c"xy");

        let mut logits = [0.0; 261];
        ok(corewise_feed(session, tokens.as_ptr(), 3));
        fails(corewise_logits(session, logits.as_mut_ptr(), 260), Status::BufferTooSmall, "logits has room for 260");
        ok(corewise_logits(session, logits.as_mut_ptr(), 261));
        assert_eq!((0..261).filter(|&token| logits[token as usize] > 0.0).collect::<Vec<_>>(), [id(b'z')]);
        ok(corewise_truncate(session, 2));
        assert_eq!(handles.held(), tokens[..2]);
        invalid(corewise_logits(session, logits.as_mut_ptr(), 261), "has no logits");
    }
}

#[test]
fn embeddings_are_the_engines() {
    let folder = bert("Model", &[]);
    let (handles, model) = (Handles::open(folder.path(), 16), corewise_engine::Model::load(folder.path()).unwrap());
    let long = CString::new("a ".repeat(40)).unwrap();
    // More than one step's worth.
    let texts: Vec<&CStr> = [c"a b c", &long, c"d"].repeat(30);
    let passage = |text: &&CStr| Passage::new(&model, Input::new(text.to_str().unwrap())).unwrap();
    let expected = model.encoder().unwrap().run(&texts.iter().map(passage).collect::<Vec<_>>()).unwrap();

    let (pointers, width): (Vec<_>, _) =
        (texts.iter().map(|text| text.as_ptr()).collect(), model.embedding_size().unwrap());
    let mut vectors = vec![0.0; 90 * width];
    let mut embed = |options: *const Options, capacity| unsafe {
        corewise_embed(handles.session, pointers.as_ptr(), 90, options, vectors.as_mut_ptr(), capacity)
    };
    fails(embed(null(), 90 * width - 1), Status::BufferTooSmall, "vectors");
    invalid(embed(handles.options, 90 * width), "\"temperature\" is no option");
    let mut strict = null_mut();
    unsafe {
        ok(corewise_options_new(&mut strict));
        ok(corewise_options_set_bool(strict, c"truncate".as_ptr(), false));
        fails(embed(strict, 90 * width), Status::TooLong, "texts[1]: ");
        corewise_options_free(strict);
    }
    ok(embed(null(), 90 * width));
    assert_eq!(vectors.chunks(width).map(|vector| Output::Embedding(vector.to_vec())).collect::<Vec<_>>(), expected);
    invalid(handles.chat(&[HELLO]).0, "an embedding model");
}

#[test]
fn a_text_that_is_longer_than_a_step_has_the_engines_embedding() {
    let folder = bert_with_positions(700, "Model", &[]);
    let (handles, model) = (Handles::open(folder.path(), 700), corewise_engine::Model::load(folder.path()).unwrap());
    let text = CString::new("a b ".repeat(300)).unwrap();
    let passage = Passage::new(&model, Input::new(text.to_str().unwrap())).unwrap();
    assert_eq!(passage.tokens().len(), 602);
    let mut vector = vec![0.0; model.embedding_size().unwrap()];
    for _ in 0..2 {
        ok(unsafe { corewise_embed(handles.session, &text.as_ptr(), 1, null(), vector.as_mut_ptr(), vector.len()) });
    }
    assert_eq!(model.encoder().unwrap().run(&[passage]).unwrap(), [Output::Embedding(vector)]);
}

#[test]
fn bad_pointers_and_texts_are_named() {
    let handles = Handles::scripted();
    let Handles { model, session, options } = handles;
    let (x, bad, mut count, mut tokens) = (c"x".as_ptr(), c"a\xff".as_ptr(), 0, [5, 999]);
    unsafe {
        let mut other = model;
        invalid(corewise_model_load(null(), null(), &mut other), "source is null");
        assert!(other.is_null());
        invalid(corewise_model_load(bad, null(), &mut other), "source is not UTF-8, from byte 1");
        invalid(corewise_model_load(x, null(), null_mut()), "model is null");
        fails(corewise_model_load(c"/no/such.gguf".as_ptr(), null(), &mut other), Status::NotFound, "such.gguf");
        invalid(corewise_model_sizes(model, null_mut()), "sizes is null");
        invalid(corewise_session_new(null(), &mut null_mut()), "model is null");
        invalid(corewise_options_new(null_mut()), "options is null");
        invalid(corewise_options_set_int(null_mut(), x, 1), "options is null");
        invalid(corewise_options_set_int(options, null(), 1), "name is null");
        invalid(corewise_options_set_float(options, x, f64::NAN), "x is NaN");
        invalid(corewise_options_set_string(options, x, bad), "the value of x is not UTF-8");
        invalid(corewise_options_set_json(options, x, x), "the value of x is not JSON");
        invalid(corewise_tokenize(model, bad, true, null_mut(), 0, &mut count), "text is not UTF-8");
        invalid(corewise_tokenize(model, x, true, null_mut(), 9, &mut count), "tokens is null");
        invalid(corewise_tokenize(model, x, true, tokens.as_mut_ptr(), 2, null_mut()), "count is null");
        invalid(corewise_detokenize(model, [999].as_ptr(), 1, null_mut(), 0, &mut count), "tokens[0] is 999");
        invalid(corewise_feed(null_mut(), tokens.as_ptr(), 1), "session is null");
        invalid(corewise_feed(session, null(), 1), "tokens is null");
        invalid(corewise_feed(session, null(), 0), "tokens: the prompt is empty");
        invalid(corewise_feed(session, tokens.as_ptr(), 2), "tokens: token 999");
        invalid(corewise_feed(session, tokens.as_ptr().byte_add(1), 1), "tokens is misaligned");
        invalid(corewise_feed(session, tokens.as_ptr(), usize::MAX), "tokens cannot have");
        fails(corewise_feed(session, [5; 257].as_ptr(), 257), Status::TooLong, "tokens: ");
        invalid(corewise_embed(session, [x, null()].as_ptr(), 2, null(), null_mut(), 0), "texts[1] is null");
        invalid(corewise_embed(session, [x].as_ptr(), 1, null(), null_mut(), 0), "cannot give embeddings");
        invalid(corewise_generate(session, x, null(), None, null_mut(), null_mut()), "callback is null");
        invalid(corewise_chat(session, null(), 1, null(), None, null_mut(), null_mut()), "messages is null");
        invalid(corewise_cancel(null()), "session is null");
        corewise_model_free(null_mut());
        corewise_session_free(null_mut());
        corewise_options_free(null_mut());
    }
    invalid(handles.chat(&[]).0, "messages is empty");
    invalid(handles.chat(&[HELLO, Message { content: bad, ..HELLO }]).0, "messages[1].content is not UTF-8");
    invalid(handles.chat(&[Message { role: null(), ..HELLO }]).0, "messages[0].role is null");
    invalid(handles.chat(&[Message { fields: c"[]".as_ptr(), ..HELLO }]).0, "messages[0].fields is not a JSON object");
    assert_eq!(handles.chat(&[HELLO]).1, ANSWER);
}

#[test]
fn bad_options_are_named() {
    let handles = Handles::scripted();
    for (name, json, words) in [
        (c"top_p", c"2", "top_p is 2, but must be from 0 to 1"),
        (c"max_tokens", c"-1", "max_tokens is -1, but must be from 0"),
        (c"max_tokens", c"1.5", "max_tokens must be an integer, not a float"),
        (c"stop", cr#"["a", 1]"#, "stop[1] must be a string, not an integer"),
        (c"stop_tokens", c"[999]", "stop_tokens[0] is 999"),
        (c"logit_bias", cr#"{"a": 1}"#, "logit_bias has the key \"a\""),
        (c"grammar", cr#""(""#, "grammar: "),
        (c"temprature", c"1", "\"temprature\" is no option here; those are beams, "),
    ] {
        handles.set(name, json);
        invalid(handles.chat(&[HELLO]).0, words);
        handles.set(name, c"null");
    }
    ok(handles.chat(&[HELLO]).0);
}

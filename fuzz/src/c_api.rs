//! Any sequence of calls of the C API, within its contract. Buffers are exactly as long as the calls are told, so that
//! AddressSanitizer sees a write past one.

#[path = "../../crates/cli/tests/cli/kinds/bert.rs"]
#[allow(dead_code)]
mod bert;
#[path = "../../crates/engine/tests/engine/tiny.rs"]
#[allow(dead_code)]
mod tiny;

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::sync::LazyLock;
use std::{ptr, slice};

use corewise::*;
use corewise_weights::DType;

/// Separates the calls in an input. It occurs in no UTF-8 text, and neither does the next.
const END_OF_CALL: u8 = 0xff;
/// Separates a call's strings.
const END_OF_STRING: u8 = 0xfe;
const MOST_CALLS: usize = 12;

/// A decoder and an embedding model. Loading one takes as long as many calls, so the inputs share them.
static MODELS: LazyLock<[&Model; 2]> = LazyLock::new(|| {
    let decoder = tiny::Tiny::random(&tiny::Shape { layers: 1, kv_heads: 1, ffn: 32, ..tiny::SMALL }, DType::Q8_0);
    [load(&decoder.path, 96), load(bert::bert("Model", &[]).path(), 16)]
});

fn load(path: &Path, context: i64) -> &'static Model {
    let source = CString::new(path.as_os_str().as_encoded_bytes()).expect("a path has no NUL");
    let (mut options, mut model) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the strings end in NUL, and the model is never freed.
    unsafe {
        corewise_options_new(&mut options);
        corewise_options_set_int(options, c"threads".as_ptr(), 1);
        corewise_options_set_int(options, c"context_length".as_ptr(), context);
        assert_eq!(corewise_model_load(source.as_ptr(), options, &mut model), Status::Ok);
        corewise_options_free(options);
        &*model
    }
}

/// The first byte chooses a model. Each call is a byte for its function, a byte whose bits make arguments null, a
/// number, and then strings. It returns whether every call succeeded.
pub fn c_api(bytes: &[u8]) -> bool {
    let Some((&model, calls)) = bytes.split_first() else { return false };
    let (model, mut session, mut options) = (MODELS[usize::from(model) % 2], ptr::null_mut(), ptr::null_mut());
    // SAFETY: the handles are freed once, after their last use.
    unsafe {
        assert_eq!([corewise_session_new(model, &mut session), corewise_options_new(&mut options)], [Status::Ok; 2]);
        if ptr::eq(model, MODELS[0]) {
            corewise_options_set_int(options, c"seed".as_ptr(), 0);
        }
        let mut accepted = true;
        for bytes in calls.split(|&byte| byte == END_OF_CALL).take(MOST_CALLS) {
            let status = call(model, session, options, bytes);
            let message = CStr::from_ptr(corewise_last_error()).to_str().expect("messages are UTF-8");
            assert!(status != Status::Panic && status != Status::Busy, "{message}");
            assert!(status == Status::Ok || !message.is_empty());
            accepted &= status == Status::Ok;
        }
        corewise_options_free(options);
        corewise_session_free(session);
        accepted
    }
}

/// # Safety
/// The handles are live, and nothing else uses the session or the options.
unsafe fn call(model: *const Model, session: *mut Session, options: *mut Options, bytes: &[u8]) -> Status {
    let &[function, nulls, number, ref rest @ ..] = bytes else { return Status::Ok };
    let without_nul = |bytes: &[u8]| CString::new(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
    let owned: Vec<_> = rest.split(|&byte| byte == END_OF_STRING).flat_map(without_nul).collect();
    let strings: Vec<_> = owned.iter().map(|string| string.as_ptr()).collect();
    let string = |index: usize| or_null(nulls >> (4 + index % 2), strings.get(index).copied().unwrap_or(ptr::null()));
    let tokens: Vec<u32> = rest.iter().map(|&byte| u32::from(byte) << (number % 32)).collect();
    let (model, session, options) = (or_null(nulls, model), or_null(nulls, session), or_null(nulls >> 1, options));
    let (capacity, mut count) = (3 * usize::from(number), 0);
    let (mut words, mut letters) = (Vec::<u32>::with_capacity(capacity), Vec::<c_char>::with_capacity(capacity));
    let (words, letters) = (or_null(nulls >> 2, words.as_mut_ptr()), or_null(nulls >> 2, letters.as_mut_ptr()));
    let (count, ids) = (or_null(nulls >> 3, &raw mut count), or_null(nulls >> 4, tokens.as_ptr()));
    let (mut reader, mut summary) = (Reader { session, left: number % 16, cancels: number >= 128 }, Summary::default());
    let (data, summary) = ((&raw mut reader).cast(), or_null(nulls >> 3, &raw mut summary));
    let callback: Callback = if nulls & 4 == 0 { Some(read) } else { None };
    let mut wide = [number, 0, 0, 0, 0, 0, 0, 0];
    owned.get(1).iter().flat_map(|text| text.as_bytes()).zip(&mut wide[1..]).for_each(|(byte, slot)| *slot = *byte);
    // SAFETY: each pointer is null, or to as many items as the count beside it.
    unsafe {
        match function % 14 {
            0 => corewise_options_set_bool(options, string(0), number % 2 == 1),
            1 => corewise_options_set_int(options, string(0), i64::from_le_bytes(wide)),
            2 => corewise_options_set_float(options, string(0), f64::from_be_bytes(wide)),
            3 => corewise_options_set_string(options, string(0), string(1)),
            4 => corewise_options_set_json(options, string(0), string(1)),
            5 => corewise_tokenize(model, string(0), number % 2 == 1, words, capacity, count),
            6 => corewise_detokenize(model, ids, tokens.len(), letters, capacity, count),
            7 => corewise_feed(session, ids, tokens.len()),
            8 => corewise_logits(session, words.cast(), capacity),
            9 => corewise_session_tokens(session, words, capacity, count),
            10 => corewise_truncate(session, number.into()),
            11 => corewise_embed(
                session,
                or_null(nulls >> 4, strings.as_ptr()),
                strings.len(),
                options,
                words.cast(),
                capacity,
            ),
            12 => corewise_generate(session, string(0), options, callback, data, summary),
            _ => {
                let message = |at| Message { role: string(at), content: string(at + 1), fields: string(at + 2) };
                let messages: Vec<_> = (0..strings.len()).step_by(3).map(message).collect();
                corewise_chat(session, messages.as_ptr(), messages.len(), options, callback, data, summary)
            }
        }
    }
}

/// Null if the lowest bit is set.
fn or_null<P: Default>(bits: u8, pointer: P) -> P {
    if bits & 1 == 1 { P::default() } else { pointer }
}

/// Takes `left` pieces, and then ends the answer in one of the two ways.
struct Reader {
    session: *mut Session,
    left: u8,
    cancels: bool,
}

unsafe extern "C" fn read(piece: *const Piece, data: *mut c_void) -> bool {
    // SAFETY: `call` passed a `Reader` with the session that is answering, and the API promises a piece and its NUL.
    unsafe {
        let (piece, reader) = (&*piece, &mut *data.cast::<Reader>());
        let text = slice::from_raw_parts(piece.text.cast::<u8>(), piece.length + 1);
        assert!(str::from_utf8(text).expect("pieces are UTF-8").ends_with('\0'));
        assert!(CStr::from_ptr(piece.reasoning).to_str().is_ok());
        for call in slice::from_raw_parts(piece.calls, piece.call_count) {
            assert!(CStr::from_ptr(call.name).to_str().is_ok() && CStr::from_ptr(call.arguments).to_str().is_ok());
        }
        assert_eq!(corewise_truncate(reader.session, 0), Status::Busy);
        reader.left = reader.left.saturating_sub(1);
        reader.left > 0 || (reader.cancels && corewise_cancel(reader.session) == Status::Ok)
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let call = |function: u8, number: u8, strings: &[&str]| {
        let strings: Vec<_> = strings.iter().map(|string| string.as_bytes()).collect();
        [vec![function, 0, number], strings.join(&END_OF_STRING)].concat()
    };
    let seed = |model: u8, calls: &[Vec<u8>]| [vec![model], calls.join(&END_OF_CALL)].concat();
    let (generate, chat) = (call(12, 4, &["Once é"]), call(13, 4, &["system", "Hi", "{}", "user", "<s>é"]));
    let options = [
        ("temperature", "1.5"),
        ("top_k", "3"),
        ("top_p", "0.5"),
        ("min_p", "0.2"),
        ("repetition_penalty", "1.1"),
        ("frequency_penalty", "-1"),
        ("presence_penalty", "1"),
        ("length_penalty", "1"),
        ("beams", "1"),
        ("speculate", "3"),
        ("stop", r#"["ab", "é"]"#),
        ("stop_tokens", "[7]"),
        ("logit_bias", r#"{"9": -1e99}"#),
        ("json_schema", r#"{"type": "array", "items": {"type": "integer"}}"#),
        ("reasoning_effort", r#""none""#),
        ("tool_choice", r#""auto""#),
        ("tools", "[]"),
        ("template_variables", r#"{"enable_thinking": false}"#),
    ];
    let mut seeds: Vec<_> =
        options.iter().map(|&(name, json)| seed(0, &[call(4, 0, &[name, json]), chat.clone()])).collect();
    seeds.extend([
        seed(0, &[call(0, 1, &["logprobs"]), call(1, 3, &["max_tokens"]), call(2, 0x3f, &["top_p"]), generate.clone()]),
        seed(0, &[call(3, 0, &["grammar", "start: /a+b/"]), generate.clone(), generate]),
        seed(0, &[call(5, 9, &["Some é"]), call(6, 32, &["text"])]),
        seed(0, &[call(7, 0, &["abc"]), call(8, 87, &[]), call(10, 1, &[]), call(9, 1, &[]), chat]),
        seed(1, &[call(0, 0, &["truncate"]), call(11, 99, &["a b", "c"]), call(5, 9, &["a b"])]),
    ]);
    seeds
}

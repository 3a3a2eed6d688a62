//! Loading a model, and its tokenizer.

use std::ffi::c_char;

use corewise_bindings::{Local, builder, detokenize, tokenize};

use crate::arguments::{create, fill, free, list, one, put, text};
use crate::options::named;
use crate::status::{Result, status};
use crate::{Options, Status};

/// A model in memory, with its worker threads. Any number of threads may use it at once.
#[derive(Debug)]
pub struct Model(Local<corewise_engine::Model>);

/// The engine's model, under the crate's contract.
pub(crate) unsafe fn loaded<'a>(model: *const Model) -> Result<&'a corewise_engine::Model> {
    // SAFETY: the caller vouches for the handle.
    Ok(unsafe { one(model, "model") }?.0.get()?)
}

/// A model's sizes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes {
    /// The number of token ids, and of logits.
    pub vocab_size: usize,
    /// The most tokens that a session holds.
    pub context_length: usize,
    /// The length of an embedding, or 0 if it gives none.
    pub embedding_size: usize,
    /// The number of workers.
    pub threads: usize,
}

/// Loads a GGUF file, a Hugging Face folder, "owner/repo" or "owner/repo:Q4_K_M". It downloads what is not cached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_model_load(
    source: *const c_char,
    options: *const Options,
    model: *mut *mut Model,
) -> Status {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        create(model, "model", || {
            let builder = builder(text(source, "source")?.as_ref(), named(options)?, |source| source)?;
            Ok(Model(Local::new(builder.load()?)))
        })
    })
}

/// Frees a model. Its sessions stay usable, and keep the weights until the last is freed. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_model_free(model: *mut Model) {
    // SAFETY: the crate's contract.
    unsafe { free(model) }
}

/// Writes the model's sizes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_model_sizes(model: *const Model, sizes: *mut Sizes) -> Status {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let model = loaded(model)?;
        let found = Sizes {
            vocab_size: model.vocab_size(),
            context_length: model.context_length(),
            embedding_size: model.embedding_size().unwrap_or(0),
            threads: model.executor().threads(),
        };
        put(sizes, found, "sizes")
    })
}

/// Writes the token ids of a text. Their number goes to `count`, even if `capacity` is too small.
///
/// With `special`, the tokenizer adds its own tokens, such as BOS, and control tokens that the text spells take effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_tokenize(
    model: *const Model,
    text: *const c_char,
    special: bool,
    tokens: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let ids = tokenize(loaded(model)?, self::text(text, "text")?, special)?;
        put(count, ids.len(), "count")?;
        fill(tokens, capacity, &ids, "tokens")
    })
}

/// Writes the text of `count` tokens, without control tokens, and then a NUL. Its length in bytes goes to `length`, even
/// if `capacity` is too small. `capacity` must be more than that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_detokenize(
    model: *const Model,
    tokens: *const u32,
    count: usize,
    text: *mut c_char,
    capacity: usize,
    length: *mut usize,
) -> Status {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let decoded = detokenize(loaded(model)?, list(tokens, count, "tokens")?)?;
        put(length, decoded.len(), "length")?;
        fill(text.cast(), capacity, (decoded + "\0").as_bytes(), "text")
    })
}

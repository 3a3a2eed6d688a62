//! Whether one model can draft for another.

use crate::{Error, Result, Tokenizer};

/// Each id must mean the same to both. Either may have more, as long as those are control tokens or padding.
pub(crate) fn check_vocabulary(target: &Tokenizer, draft: &Tokenizer) -> Result<()> {
    let is_extra =
        |with: &Tokenizer, without: &Tokenizer, id| with.is_control(id) && without.token_bytes(id).is_empty();
    let differs = |&id: &u32| {
        target.token_bytes(id) != draft.token_bytes(id) && !is_extra(target, draft, id) && !is_extra(draft, target, id)
    };
    let Some(token) = (0..target.vocab_size().max(draft.vocab_size()) as u32).find(differs) else { return Ok(()) };
    let [target, draft] = [target, draft].map(|tokenizer| tokenizer.token_bytes(token).to_vec());
    Err(Error::DraftVocabulary { token, target, draft })
}

/// A token, for a message.
pub(crate) fn spell(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok("") => "missing".into(),
        Ok(text) => format!("{text:?}"),
        Err(_) => format!("\"{}\"", bytes.escape_ascii()),
    }
}

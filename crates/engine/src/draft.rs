//! Whether one model can draft for another.

use crate::{Error, Result, Tokenizer};

/// Each id must mean the same to both. Either may have more, as long as those are control tokens or padding.
pub(crate) fn check_vocabulary(target: &Tokenizer, draft: &Tokenizer) -> Result<()> {
    let is_extra = |with: &Tokenizer, without: &Tokenizer, id: u32| {
        // Some converters to GGUF give their padding the type of an ordinary added token.
        let is_padding = with.token_bytes(id) == format!("[PAD{id}]").as_bytes();
        without.token_bytes(id).is_empty() && (with.is_control(id) || is_padding)
    };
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

#[cfg(test)]
mod tests {
    use corewise_weights::{Array, Checkpoint, GgufHeader};

    use super::{Tokenizer, check_vocabulary};

    /// Four tokens, and then those that are `added`.
    fn vocabulary(added: &[&str]) -> Tokenizer {
        let (tokens, types) =
            ([&["<unk>", "<s>", "</s>", "a"], added].concat(), [vec![2, 3, 3, 1], vec![4; added.len()]]);
        let mut header = GgufHeader::new();
        header.set("tokenizer.ggml.model", "llama").set("tokenizer.ggml.scores", Array::F32(vec![0.0; tokens.len()]));
        header.set("tokenizer.ggml.tokens", Array::String(tokens.into_iter().collect()));
        header.set("tokenizer.ggml.token_type", Array::I32(types.concat()));
        let file = tempfile::Builder::new().suffix(".gguf").tempfile().unwrap();
        header.write(file.as_file()).unwrap().finish().unwrap();
        Tokenizer::from_checkpoint(&Checkpoint::open(file.path()).unwrap()).unwrap()
    }

    #[test]
    fn of_added_tokens_only_padding_may_be_missing() {
        assert!(check_vocabulary(&vocabulary(&["[PAD4]", "[PAD5]"]), &vocabulary(&[])).is_ok());
        assert!(check_vocabulary(&vocabulary(&["<tool>"]), &vocabulary(&[])).is_err());
    }
}

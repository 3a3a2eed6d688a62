//! The files of `corewise chat`'s `/save`.

use corewise_text::{SavedChat, Turn};

use crate::scratch::accepted;

/// Parses a saved chat. One that is accepted must be saved as a file that reads the same.
pub fn saved_chat(bytes: &[u8]) -> bool {
    let Some(chat) = accepted(SavedChat::parse(bytes)) else { return false };
    assert_eq!(SavedChat::parse(chat.to_json().as_bytes()).expect("a saved chat parses"), chat);
    assert_eq!(chat.messages(0).count(), usize::from(chat.system.is_some()) + 2 * chat.turns.len());
    true
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut chat = SavedChat::default();
    let empty = chat.to_json();
    (chat.model, chat.system) = (Some("a/b".into()), Some("Be brief.".into()));
    chat.turns = vec![Turn { user: "Café?\n\0\"".into(), assistant: "🙂".into() }, Turn::default()];
    vec![empty.into(), chat.to_json().into()]
}

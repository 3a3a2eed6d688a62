//! A conversation as a file. One that is read has whole turns, in order, so that any template takes it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Message, decode_text};

/// What a user said, and what the model answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    /// The user's message.
    pub user: String,
    /// The answer, without any thought before it.
    pub assistant: String,
}

/// A conversation that can be saved, as `{"version": 1, "model": ..., "messages": [{"role", "content"}, ...]}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SavedChat {
    /// The name of the model that answered.
    pub model: Option<String>,
    /// The system message.
    pub system: Option<String>,
    /// Oldest first.
    pub turns: Vec<Turn>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    messages: Vec<Entry>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a message with `role` and `content`")]
struct Entry {
    role: String,
    content: String,
}

impl SavedChat {
    /// The version of the format that is written, and the only one that is read.
    pub const VERSION: u64 = 1;

    /// Reads a file's bytes, in any encoding that [`decode_text`] takes.
    ///
    /// # Errors
    /// [`Error::SavedChat`], with the line or the message at fault, or [`Error::TextEncoding`]. The caller adds the
    /// file's name.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (text, fault) = (decode_text(bytes)?, |problem: String| Error::SavedChat(format!("{problem:.300}")));
        let json: Value = serde_json::from_str(&text).map_err(|error| {
            fault(format!("{}: {error}", if error.is_eof() { "it is cut short" } else { "it is not JSON" }))
        })?;
        match json.get("version") {
            Some(version) if *version == Self::VERSION => {}
            Some(version) => {
                return Err(fault(format!("its version is {version}, and only {} is read", Self::VERSION)));
            }
            None => return Err(fault("it is not an object with a `version`".into())),
        }
        // From the text again, for the lines, and for the fields that it has twice.
        let File { model, messages, .. } = serde_json::from_str(&text).map_err(|error| fault(error.to_string()))?;
        let mut messages = messages.into_iter().zip(1..).peekable();
        let system = messages.next_if(|(entry, _)| entry.role == "system").map(|(entry, _)| entry.content);
        let said = |(entry, number): (Entry, usize), role: &str| match entry.role == role {
            true => Ok(entry.content),
            false => Err(fault(format!("message {number} has the role {:?} where {role:?} is due", entry.role))),
        };
        let mut turns = Vec::new();
        while let Some(message) = messages.next() {
            let (number, user) = (message.1, said(message, "user")?);
            let answer = messages.next().ok_or_else(|| fault(format!("message {number} has no answer after it")))?;
            turns.push(Turn { user, assistant: said(answer, "assistant")? });
        }
        Ok(Self { model, system, turns })
    }

    /// The file's text.
    pub fn to_json(&self) -> String {
        let entry = |(role, content): (&str, &String)| Entry { role: role.into(), content: content.clone() };
        let file =
            File { version: Self::VERSION, model: self.model.clone(), messages: self.said(0).map(entry).collect() };
        serde_json::to_string_pretty(&file).expect("texts and a number are JSON") + "\n"
    }

    /// The system message, and the turns from the one at `first` on.
    pub fn messages(&self, first: usize) -> impl Iterator<Item = Message> {
        self.said(first).map(|(role, content)| Message::new(role, content))
    }

    fn said(&self, first: usize) -> impl Iterator<Item = (&'static str, &String)> {
        let turns =
            self.turns.iter().skip(first).flat_map(|turn| [("user", &turn.user), ("assistant", &turn.assistant)]);
        self.system.iter().map(|text| ("system", text)).chain(turns)
    }
}

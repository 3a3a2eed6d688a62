//! Turns a conversation into a prompt's ids, and finds where its messages end among them.
//!
//! An end always follows a control token that the template wrote, so no message's text can add one or move one into
//! another message. Which token closes a message is learnt by rendering the conversation again, with a tag after each
//! message's text.

use std::collections::HashSet;

use serde_json::Value;

use crate::encoder::Controls;
use crate::escape::{END_TAG, tag, tags};
use crate::unicode::is_python_space;
use crate::{Chat, Error, Tokenizer};

/// The tokens of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChatEncoding {
    ids: Vec<u32>,
    message_ends: Vec<usize>,
    last_user_end: Option<usize>,
}

impl ChatEncoding {
    /// The ids, as [`Tokenizer::encode_chat`] gives them.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The ids, without a copy.
    pub fn into_ids(self) -> Vec<u32> {
        self.ids
    }

    /// The number of tokens up to the end of each message, its closing control token included, in ascending order.
    ///
    /// Messages that the template joins into one turn have one end. A template without control tokens gives none.
    pub fn message_ends(&self) -> &[usize] {
        &self.message_ends
    }

    /// Which of the [ends](Self::message_ends) is that of the last message with the role `user`.
    pub fn last_user_end(&self) -> Option<usize> {
        self.last_user_end
    }
}

impl Tokenizer {
    /// The prompt as text, for display. Encoding this text would let messages inject control tokens, so use
    /// [`encode_chat`](Self::encode_chat) for the model's input.
    ///
    /// # Errors
    /// If there is no template, if it fails or refuses the conversation, or if it would drop the tools.
    pub fn render_chat(&self, chat: &Chat) -> Result<String, Error> {
        self.render(&chat.to_json(None), chat.continues())
    }

    /// The prompt as ids. Only the template emits control tokens: their text in `chat` stays text.
    ///
    /// BOS is put first if the tokenizer adds it and the template did not write it.
    ///
    /// # Errors
    /// As for [`render_chat`](Self::render_chat) and [`encode`](Self::encode).
    pub fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>, Error> {
        self.prompt_ids(&chat.to_json(Some(&self.specials)), chat.continues(), usize::MAX)
    }

    /// The prompt as at most `limit` ids, and where its messages end.
    ///
    /// # Errors
    /// As for [`encode_chat`](Self::encode_chat), and [`Error::TooLong`] once more than `limit` tokens have been found.
    pub fn encode_chat_within(&self, chat: &Chat, limit: usize) -> Result<ChatEncoding, Error> {
        let variables = chat.to_json(Some(&self.specials));
        let ids = self.prompt_ids(&variables, chat.continues(), limit)?;
        let (mut ends, last_user_end) = self.tagged_ends(variables, chat.continues(), &ids).unwrap_or_default();
        // These also close a message that has no text, and one that the template made up. BOS may be EOS.
        ends.extend((2..=ids.len()).filter(|&end| self.closes_turn(ids[end - 1])));
        ends.sort_unstable();
        ends.dedup();
        Ok(ChatEncoding { ids, message_ends: ends, last_user_end })
    }

    fn render(&self, variables: &Value, continues: bool) -> Result<String, Error> {
        if !continues {
            return self.templates.render(variables);
        }
        let refused = |why: &str| Error::ChatRefused(format!("continue_final_message needs {why}"));
        let mut variables = variables.clone();
        let last = variables["messages"].as_array_mut().and_then(|messages| last_text(messages.last_mut()?));
        // The space shows whether the template trims the message.
        last.ok_or_else(|| refused("a last message with text"))?.extend([END_TAG, " "]);
        let text = self.templates.render(&variables)?;
        let (kept, rest) = text.rsplit_once(END_TAG).ok_or_else(|| refused("a template that writes that message"))?;
        Ok(if rest.starts_with(' ') { kept } else { kept.trim_end_matches(is_python_space) }.to_owned())
    }

    fn prompt_ids(&self, variables: &Value, continues: bool, limit: usize) -> Result<Vec<u32>, Error> {
        let head = self.head(&self.render(variables, continues)?, Controls::ParseUnescaped, false, limit)?;
        let mut ids = head.tokens.ids;
        if let Some(bos) = self.roles.bos
            && self.roles.prefix.contains(&bos)
            && ids.first() != Some(&bos)
        {
            ids.insert(0, bos);
        }
        Error::require_within(ids.len(), head.is_whole, limit).map(|()| ids)
    }

    fn closes_turn(&self, id: u32) -> bool {
        self.is_control(id) && self.is_end(id) && Some(id) != self.roles.unknown
    }

    /// The ends of the messages that have text, and that of the user's last one.
    fn tagged_ends(&self, mut variables: Value, continues: bool, ids: &[u32]) -> Option<(Vec<usize>, Option<usize>)> {
        let messages = variables["messages"].as_array_mut()?;
        let is_user: Vec<bool> = messages.iter().map(|message| message["role"] == "user").collect();
        for (index, message) in messages.iter_mut().enumerate() {
            if let Some(text) = last_text(message).filter(|text| is_user[index] || !text.is_empty()) {
                text.push_str(&tag(index)?);
            }
        }
        let text = self.render(&variables, continues).ok()?;
        let mut controls = self.specials.partition(&text, true);
        controls.retain(|&(_, id)| self.is_control(id) && Some(id) != self.roles.unknown);
        let ends_after = align(&controls.iter().map(|&(_, id)| id).collect::<Vec<_>>(), ids);

        let (mut ends, mut last_user_end) = (Vec::new(), None);
        let last_user = is_user.iter().rposition(|&is_user| is_user);
        let first_after = |offset| controls.partition_point(|(range, _)| range.start < offset);
        let mut tags = tags(&text).map(|(offset, index)| (first_after(offset), index)).peekable();
        while let Some((first, index)) = tags.next() {
            let mut own = first..tags.peek().map_or(controls.len(), |&(next, _)| next);
            // Calls and lists of tools may follow the text of a message, but not of the user's.
            let turn_end = own.clone().find(|&control| self.closes_turn(controls[control].1));
            let closer = turn_end.filter(|_| is_user.get(index) == Some(&false)).or(own.next());
            let end = closer.and_then(|control| ends_after[control]);
            ends.extend(end);
            if Some(index) == last_user {
                last_user_end = end.or(last_user_end);
            }
        }
        Some((ends, last_user_end))
    }
}

/// A message's content, or the last text among its parts.
fn last_text(message: &mut Value) -> Option<&mut String> {
    let text = match message.get_mut("content")? {
        Value::Array(parts) => parts.iter_mut().rev().find_map(|part| part.get_mut("text"))?,
        content => content,
    };
    if let Value::String(text) = text { Some(text) } else { None }
}

/// For each of the tagged prompt's `controls`, the length of `ids` up to the same token. A tag can make a template
/// take another branch, so only those before the first difference and after the last one are found.
fn align(controls: &[u32], ids: &[u32]) -> Vec<Option<usize>> {
    let known: HashSet<u32> = controls.iter().copied().collect();
    let real: Vec<usize> = (1..=ids.len()).filter(|&end| known.contains(&ids[end - 1])).collect();
    let agree = |(&id, &end): (&u32, &usize)| (id == ids[end - 1]).then_some(Some(end));
    let mut ends: Vec<_> = controls.iter().zip(&real).map_while(agree).collect();
    let last = controls[ends.len()..].iter().rev().zip(real[ends.len()..].iter().rev());
    let last: Vec<_> = last.map_while(agree).collect();
    ends.resize(controls.len() - last.len(), None);
    ends.extend(last.into_iter().rev());
    ends
}

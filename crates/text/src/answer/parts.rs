//! The pieces that an answer is parsed into, and their sum.

/// A well-formed call of a tool that was offered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool's name.
    pub name: String,
    /// A JSON object on one line, whatever the model's style. Numbers are spelled as the model spelled them.
    pub arguments: String,
}

/// More of an answer. Each call comes as a `CallStart`, one or more `Arguments`, and a `Call`, with nothing between.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// More of the model's thought.
    Reasoning(String),
    /// More of what it says to the user.
    Text(String),
    /// A call of this tool begins.
    CallStart(String),
    /// More of that call's JSON. The last brace comes only once the whole call is known to be well formed.
    Arguments(String),
    /// The whole call. Only now may it be run.
    Call(ToolCall),
    /// The call that began is none, and has just been given as `Text`. This can happen only after
    /// [`stream_calls`](crate::AnswerParser::stream_calls).
    CallBroken,
}

/// An answer by kind. Collect or extend it from [`Part`]s.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The model's thought, without its tags.
    pub reasoning: String,
    /// What it says to the user.
    pub text: String,
    /// The calls, in order.
    pub calls: Vec<ToolCall>,
}

impl Extend<Part> for Answer {
    fn extend<I: IntoIterator<Item = Part>>(&mut self, parts: I) {
        for part in parts {
            match part {
                Part::Reasoning(more) => self.reasoning += &more,
                Part::Text(more) => self.text += &more,
                Part::Call(call) => self.calls.push(call),
                Part::CallStart(_) | Part::Arguments(_) | Part::CallBroken => {}
            }
        }
    }
}

impl FromIterator<Part> for Answer {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        let mut answer = Self::default();
        answer.extend(parts);
        answer
    }
}

/// Whom the model's words are for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Channel {
    Reasoning,
    Text,
}

impl Channel {
    pub(super) fn say(self, words: String, parts: &mut Vec<Part>) {
        if !words.is_empty() {
            parts.push(if self == Self::Text { Part::Text(words) } else { Part::Reasoning(words) });
        }
    }
}

//! More of one answer, in no protocol's terms.

use std::sync::Arc;

use corewise_engine::{Logprobs, Part, Usage};

/// About what a token and its log-probability take in JSON.
const SCORE_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Delta {
    pub(super) index: usize,
    /// Whether it is the answer's first.
    pub(super) opens: bool,
    pub(super) parts: Vec<Part>,
    pub(super) earlier_calls: usize,
    /// Those of an echoed prompt, which its choices share.
    pub(super) prompt_scores: Arc<Vec<Score>>,
    pub(super) scores: Vec<Score>,
    pub(super) ending: Option<Ending>,
}

pub(super) struct Score {
    pub(super) token: u32,
    /// The characters in the answer before this token.
    pub(super) offset: usize,
    /// A prompt's first token has none.
    pub(super) logprobs: Option<Logprobs>,
}

pub(super) enum Ending {
    Stop,
    StopString(String),
    MaxTokens,
    ContextFull,
    Calls,
}

/// What a job has taken.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(super) usage: Usage,
    /// How many of the answers' tokens were thoughts.
    pub(super) reasoning_tokens: usize,
}

impl Delta {
    pub(super) fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }

    pub(super) fn append(&mut self, more: Self) {
        if more.opens {
            self.prompt_scores = more.prompt_scores;
        }
        for part in more.parts {
            match (self.parts.last_mut(), part) {
                (Some(Part::Text(text)), Part::Text(more)) | (Some(Part::Reasoning(text)), Part::Reasoning(more)) => {
                    *text += &more;
                }
                (_, part) => self.parts.push(part),
            }
        }
        self.scores.extend(more.scores);
        self.ending = more.ending;
    }

    pub(super) fn calls(&self) -> usize {
        self.parts.iter().filter(|part| matches!(part, Part::Call(_))).count()
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.opens && self.parts.is_empty() && self.scores.is_empty() && self.ending.is_none()
    }

    pub(super) fn all_scores(&self) -> impl Iterator<Item = &Score> {
        self.prompt_scores.iter().chain(&self.scores)
    }

    pub(super) fn estimated_bytes(&self) -> usize {
        let bytes = |part: &Part| match part {
            Part::Reasoning(text) | Part::Text(text) | Part::Arguments(text) => text.len(),
            _ => 0,
        };
        let alternatives = self.all_scores().find_map(|score| Some(score.logprobs.as_ref()?.top.len())).unwrap_or(0);
        let scores = (self.prompt_scores.len() + self.scores.len()) * (1 + alternatives) * SCORE_BYTES;
        scores + self.parts.iter().map(bytes).sum::<usize>()
    }
}

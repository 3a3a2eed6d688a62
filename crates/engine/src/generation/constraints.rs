//! Which of a request's constraints binds at each point of its answer: none within a thought, one for the whole answer
//! after it, or one for each section that the model opens.
//!
//! Invariant: every byte after a trigger goes through the constraint, also where a token runs past the trigger.

use llguidance::toktrie::SimpleVob;

use crate::constraint::Follower;
use crate::{Model, Options, Result, Tokenizer};

#[derive(Clone, Debug)]
pub(super) struct Constraints {
    /// The token with which the answer may still open a thought.
    opening: Option<u32>,
    thought_end: String,
    /// The constraint for what follows the thought, while there may be one.
    whole: Option<Follower>,
    /// The texts that open a section, and the constraint for what follows one.
    section: Option<(Vec<String>, Follower)>,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    /// These two hold the last bytes, which may be the start of their trigger.
    Thinking(Vec<u8>),
    Free(Vec<u8>),
    Whole(Follower),
    Section(Follower),
    Complete,
}

impl Constraints {
    /// `None` if the options have no constraint.
    pub(super) fn of(model: &Model, options: &Options) -> Result<Option<Self>> {
        let mut whole = options.constraint.as_ref().map(|constraint| constraint.follower(model)).transpose()?;
        let section = match &options.section {
            Some((open, constraint)) => Some((open.clone(), constraint.follower(model)?)),
            None if whole.is_none() => return Ok(None),
            None => None,
        };
        let answering = |whole: Option<Follower>| whole.map_or(State::Free(Vec::new()), State::Whole);
        let state = match &options.thought {
            None => answering(whole.take()),
            Some((Some(_), _)) => answering(whole.clone()),
            Some((None, _)) => State::Thinking(Vec::new()),
        };
        let (opening, thought_end) = options.thought.clone().unwrap_or_default();
        opening.map(|token| model.limits.check_token(token)).transpose()?;
        Ok(Some(Self { opening, thought_end, whole, section, state }))
    }

    /// The tokens that the constraint in force allows, if there is one.
    pub(super) fn allowed(&mut self) -> Result<Option<SimpleVob>> {
        let (State::Whole(follower) | State::Section(follower)) = &mut self.state else { return Ok(None) };
        let mut allowed = follower.allowed()?;
        if let Some(token) = self.opening {
            allowed.allow_token(token);
        }
        Ok(Some(allowed))
    }

    /// Takes an allowed token and returns true. Or it changes nothing and returns false: the token would end the
    /// answer before its constraint has bound, or runs past a trigger with text that does not fit.
    pub(super) fn accept(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<bool> {
        match &mut self.state {
            _ if self.opening == Some(token) => self.state = State::Thinking(Vec::new()),
            State::Thinking(_) if self.whole.is_some() && tokenizer.is_end(token) => return Ok(false),
            State::Whole(_) | State::Section(_) => follow(&mut self.state, token)?,
            state => {
                let (start, mut bytes) = (state.clone(), tokenizer.token_bytes(token).iter());
                match bytes.try_fold(start, |state, &byte| self.after(tokenizer, state, byte)) {
                    Some(state) => self.state = state,
                    None => return Ok(false),
                }
            }
        }
        self.opening = None;
        Ok(true)
    }

    /// Whether the answer fits its constraint, which allows nothing more.
    pub(super) fn is_complete(&self) -> bool {
        matches!(self.state, State::Complete)
    }

    /// The state after one more byte, unless it does not fit.
    fn after(&self, tokenizer: &Tokenizer, mut state: State, byte: u8) -> Option<State> {
        match &mut state {
            State::Thinking(tail) => {
                if completes(tail, byte, std::slice::from_ref(&self.thought_end)) {
                    state = self.whole.clone().map_or(State::Free(Vec::new()), State::Whole);
                }
            }
            State::Free(tail) => {
                if let Some((_, follower)) = self.section.as_ref().filter(|(open, _)| completes(tail, byte, open)) {
                    state = State::Section(follower.clone());
                }
            }
            State::Whole(_) | State::Section(_) => {
                let spells = |&token: &u32| tokenizer.token_bytes(token) == [byte] && !tokenizer.is_control(token);
                follow(&mut state, (0..tokenizer.vocab_size() as u32).find(spells)?).ok()?;
            }
            State::Complete => return None,
        }
        Some(state)
    }
}

/// Gives `token` to the constraint in force.
fn follow(state: &mut State, token: u32) -> Result<()> {
    let (follower, afterwards) = match state {
        State::Whole(follower) => (follower, State::Complete),
        State::Section(follower) => (follower, State::Free(Vec::new())),
        State::Thinking(_) | State::Free(_) | State::Complete => return Ok(()),
    };
    if follower.accept(token)? {
        *state = afterwards;
    }
    Ok(())
}

/// Adds `byte` to the last bytes, and tells whether they now spell one of `triggers`.
fn completes(tail: &mut Vec<u8>, byte: u8, triggers: &[String]) -> bool {
    tail.push(byte);
    tail.drain(..tail.len().saturating_sub(triggers.iter().map(String::len).max().unwrap_or(0)));
    triggers.iter().any(|trigger| tail.ends_with(trigger.as_bytes()))
}

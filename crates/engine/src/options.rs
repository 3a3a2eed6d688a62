//! What one request asks for: how tokens are chosen, and when to stop.

use crate::error::require;
use crate::{Constraint, Kind, Result, Sampling};

/// The options of one generation. The default is greedy, and runs until an end token or a full context.
///
/// Penalties and biases apply first, then temperature, top-k, top-p and min-p, as in transformers.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Options {
    pub(crate) temperature: f32,
    pub(crate) top_k: usize,
    pub(crate) top_p: f32,
    pub(crate) min_p: f32,
    pub(crate) repetition_penalty: f32,
    pub(crate) frequency_penalty: f32,
    pub(crate) presence_penalty: f32,
    pub(crate) logit_bias: Vec<(u32, f32)>,
    pub(crate) seed: Option<u64>,
    pub(crate) max_tokens: usize,
    pub(crate) stop: Vec<String>,
    pub(crate) stop_tokens: Vec<u32>,
    pub(crate) ignore_eos: bool,
    pub(crate) show_control: bool,
    pub(crate) logprobs: Option<usize>,
    pub(crate) constraint: Option<Constraint>,
    /// The token that may open a thought, unless the prompt has opened one, and the text that ends it.
    pub(crate) thought: Option<(Option<u32>, String)>,
    pub(crate) section: Option<(Vec<String>, Constraint)>,
    pub(crate) speculate: usize,
    pub(crate) beams: Option<usize>,
    pub(crate) length_penalty: Option<f32>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            logit_bias: Vec::new(),
            seed: None,
            max_tokens: usize::MAX,
            stop: Vec::new(),
            stop_tokens: Vec::new(),
            ignore_eos: false,
            show_control: false,
            logprobs: None,
            constraint: None,
            thought: None,
            section: None,
            speculate: Self::DRAFT_TOKENS,
            beams: None,
            length_penalty: None,
        }
    }
}

impl Options {
    /// The default for [`speculate`](Self::speculate).
    pub const DRAFT_TOKENS: usize = 7;

    /// The most [`beams`](Self::beams).
    pub(crate) const MAX_BEAMS: usize = 64;

    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The command's defaults: what the publisher has `stated`, or else a temperature of 0.7, top-k 40, top-p 0.95 and
    /// min-p 0.05. The temperature is 0 for an encoder-decoder, and for a search with several `beams`.
    pub fn recommended(kind: Kind, stated: &Sampling, beams: Option<usize>) -> Self {
        let samples = kind == Kind::Decoder && beams.is_none_or(|beams| beams == 1);
        Self {
            temperature: if samples { stated.temperature.unwrap_or(0.7) } else { 0.0 },
            top_k: stated.top_k.unwrap_or(40),
            top_p: stated.top_p.unwrap_or(0.95),
            min_p: stated.min_p.unwrap_or(0.05),
            repetition_penalty: stated.repetition_penalty.unwrap_or(1.0),
            beams,
            ..Self::default()
        }
    }

    /// The settings that a publisher may recommend, on one line.
    pub fn describe_sampling(&self) -> String {
        let Self { temperature, top_k, top_p, min_p, repetition_penalty: penalty, .. } = self;
        format!("temperature {temperature}, top-k {top_k}, top-p {top_p}, min-p {min_p}, repetition penalty {penalty}")
    }

    /// Divides the logits. At 0 the likeliest token is taken, and of equals the lowest id.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Keeps the `top_k` likeliest tokens. 0 keeps all.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Keeps the fewest tokens whose probabilities reach `top_p`, and at least one.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// Keeps the tokens that are at least `min_p` times as likely as the likeliest.
    pub fn min_p(self, min_p: f32) -> Self {
        Self { min_p, ..self }
    }

    /// Divides the positive logits, and multiplies the negative ones, of tokens in the prompt or the answer.
    pub fn repetition_penalty(self, repetition_penalty: f32) -> Self {
        Self { repetition_penalty, ..self }
    }

    /// Is subtracted from a token's logit for each time that it is in the answer.
    pub fn frequency_penalty(self, frequency_penalty: f32) -> Self {
        Self { frequency_penalty, ..self }
    }

    /// Is subtracted once from the logit of each token in the answer.
    pub fn presence_penalty(self, presence_penalty: f32) -> Self {
        Self { presence_penalty, ..self }
    }

    /// Adds `bias` to the logit of `token`. Negative infinity bans it.
    pub fn logit_bias(mut self, token: u32, bias: f32) -> Self {
        self.logit_bias.push((token, bias));
        self
    }

    /// Makes sampling repeatable. Without a seed, each generation draws its own.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The most tokens to generate, an end token included.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// Adds a string that ends the answer, and is left out of it. It may name control tokens.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Adds a token that ends the answer as the model's own end tokens do, even if those are ignored.
    pub fn stop_token(mut self, token: u32) -> Self {
        self.stop_tokens.push(token);
        self
    }

    /// Whether to go on after an end token.
    pub fn ignore_eos(self, ignore_eos: bool) -> Self {
        Self { ignore_eos, ..self }
    }

    /// Whether control tokens appear in the text under their names. The token that ends the answer never does.
    pub fn show_control(self, show_control: bool) -> Self {
        Self { show_control, ..self }
    }

    /// Gives each token its [`Logprobs`](crate::Logprobs), with the `top` likeliest alternatives.
    pub fn logprobs(self, top: usize) -> Self {
        Self { logprobs: Some(top), ..self }
    }

    /// Allows only answers that fit `constraint`. A token limit or a stop string can still cut one short.
    pub fn constraint(self, constraint: Constraint) -> Self {
        Self { constraint: Some(constraint), ..self }
    }

    /// For a prompt that opens a thought: constraints bind only once the answer has spelled `close`, such as
    /// `</think>`. An answer that has a [`constraint`](Self::constraint) cannot end before that.
    pub fn constraint_after(self, close: impl Into<String>) -> Self {
        Self { thought: Some((None, close.into())), ..self }
    }

    /// The same for a model that decides whether to think, by making `open` its first token.
    pub fn constraint_after_optional(self, open: u32, close: impl Into<String>) -> Self {
        Self { thought: Some((Some(open), close.into())), ..self }
    }

    /// Each time that the answer spells `open`, such as `<tool_call>`, what follows must fit `constraint`. Once it
    /// does, the answer is free again. It has no effect beside a [`constraint`](Self::constraint) on the whole answer.
    pub fn constraint_on(self, open: impl Into<String>, constraint: Constraint) -> Self {
        Self { section: Some((vec![open.into()], constraint)), ..self }
    }

    /// The most draft tokens that one step checks; more than 15 count as 15, and 0 turns speculation off. They come from
    /// where the text repeats itself, and from any [draft model](crate::ModelBuilder::draft). It changes the speed, never
    /// the answer.
    pub fn speculate(self, tokens: usize) -> Self {
        Self { speculate: tokens, ..self }
    }

    /// The width of an encoder-decoder's beam search, up to 64; 1 turns it off. By default it is the model's own,
    /// unless another option rules a search out. The answer comes whole, when the search is over.
    pub fn beams(self, beams: usize) -> Self {
        Self { beams: Some(beams), ..self }
    }

    /// A beam scores its log-probability over its length to this power. By default it is the model's own, or 1.
    pub fn length_penalty(self, power: f32) -> Self {
        Self { length_penalty: Some(power), ..self }
    }

    /// Whether the other options mean anything in a beam search.
    pub(crate) fn allow_search(&self) -> bool {
        (self.temperature, self.frequency_penalty, self.presence_penalty) == (0.0, 0.0, 0.0)
            && self.constraint.is_none()
            && self.section.is_none()
            && self.logprobs.is_none()
    }

    /// Checks each value's range, as starting a generation does.
    pub fn validate(&self) -> Result<()> {
        let Self { temperature, repetition_penalty, .. } = *self;
        require(temperature.is_finite() && temperature >= 0.0, "temperature", temperature, "0 or more")?;
        let positive = repetition_penalty.is_finite() && repetition_penalty > 0.0;
        require(positive, "repetition_penalty", repetition_penalty, "more than 0")?;
        for (name, value) in [("top_p", self.top_p), ("min_p", self.min_p)] {
            require((0.0..=1.0).contains(&value), name, value, "from 0 to 1")?;
        }
        for (name, value) in
            [("frequency_penalty", self.frequency_penalty), ("presence_penalty", self.presence_penalty)]
        {
            require(value.is_finite(), name, value, "finite")?;
        }
        let (beams, power) = (self.beams.unwrap_or(1), self.length_penalty.unwrap_or(1.0));
        require((1..=Self::MAX_BEAMS).contains(&beams), "beams", beams, "from 1 to 64")?;
        let alone = "1 with a temperature, a frequency or presence penalty, a constraint or log-probabilities";
        require(beams == 1 || self.allow_search(), "beams", beams, alone)?;
        require(power.is_finite(), "length_penalty", power, "finite")?;
        let triggers = [
            ("constraint_after", self.thought.as_ref().map(|(_, close)| close)),
            ("constraint_on", self.section.as_ref().and_then(|(opens, _)| opens.iter().min())),
        ];
        for (name, trigger) in triggers {
            require(trigger.is_none_or(|text| !text.is_empty()), name, "empty", "some text")?;
        }
        for &(_, bias) in &self.logit_bias {
            require(bias < f32::INFINITY, "logit_bias", bias, "finite or -inf")?;
        }
        Ok(())
    }
}

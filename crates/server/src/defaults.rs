//! The sampling of requests that do not choose their own.

use corewise_engine::{Model, Options, Sampling};

/// What a request gets where it says nothing. Each field that is set comes before the model's own recommendation.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Defaults {
    /// The temperature, the filters and the repetition penalty.
    pub sampling: Sampling,
    /// Subtracted from a logit for each use of its token in the answer.
    pub frequency_penalty: Option<f32>,
    /// Subtracted from a logit once its token is in the answer.
    pub presence_penalty: Option<f32>,
    /// The most tokens in an answer; at least 1.
    pub max_tokens: Option<usize>,
}

impl Defaults {
    /// The sampling for `model`.
    pub(crate) fn sampling_for(&self, model: &Model) -> Sampling {
        let (mut sampling, stated) = (self.sampling.clone(), model.sampling_defaults());
        sampling.temperature = sampling.temperature.or(stated.temperature);
        sampling.top_k = sampling.top_k.or(stated.top_k);
        sampling.top_p = sampling.top_p.or(stated.top_p);
        sampling.min_p = sampling.min_p.or(stated.min_p);
        sampling.repetition_penalty = sampling.repetition_penalty.or(stated.repetition_penalty);
        sampling
    }

    /// A value out of range would fail every request.
    pub(crate) fn check(&self) -> corewise_engine::Result<()> {
        let mut options = Options::new();
        options = self.sampling.temperature.into_iter().fold(options, Options::temperature);
        options = self.sampling.top_p.into_iter().fold(options, Options::top_p);
        options = self.sampling.min_p.into_iter().fold(options, Options::min_p);
        options = self.sampling.repetition_penalty.into_iter().fold(options, Options::repetition_penalty);
        options = self.frequency_penalty.into_iter().fold(options, Options::frequency_penalty);
        self.presence_penalty.into_iter().fold(options, Options::presence_penalty).validate()
    }
}

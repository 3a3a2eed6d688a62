//! How an encoder-decoder starts its answer, and how its publisher would have it searched.

use crate::config::Config;
use crate::error::Result;
use crate::limits;

/// When a beam search ends, once it has as many finished answers as beams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EarlyStopping {
    /// At once: `early_stopping` is true.
    AtOnce,
    /// When no beam would beat them at its present length: `early_stopping` is false, as by default.
    Heuristic,
    /// When no beam could beat them at any length: `early_stopping` is `"never"`.
    Never,
}

/// The settings of `generation_config.json`, or of `config.json` if there is no such file. Their names, meanings and
/// defaults are those of transformers. Lengths count the start token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GenerationConfig {
    /// The decoder's first input.
    pub decoder_start: u32,
    /// The token that must come first after that. A translation puts its target language here.
    pub forced_bos: Option<u32>,
    /// The token that must come last in an answer that reaches its limit.
    pub forced_eos: Option<u32>,
    /// The width of the search; 1 is greedy.
    pub num_beams: usize,
    /// A finished answer scores its log-probability over its length to this power.
    pub length_penalty: f32,
    /// When the search ends.
    pub early_stopping: EarlyStopping,
    /// The longest answer, if the model declares one.
    pub max_length: Option<usize>,
    /// No end token comes before this length.
    pub min_length: usize,
    /// No run of this many tokens occurs twice; 0 for no such rule.
    pub no_repeat_ngram_size: usize,
}

impl GenerationConfig {
    pub(crate) fn read(config: &Config<'_>, vocab: usize, default_start: u32) -> Result<Self> {
        let file = config.beside("generation_config.json")?;
        let settings = file.as_ref().unwrap_or(config);
        let token = |config: &Config<'_>, key| config.index(key, vocab - 1).map(|id| id.optional().map(|id| id as u32));
        let start = token(settings, "decoder_start_token_id")?.or(token(config, "decoder_start_token_id")?);
        let early_stopping = match settings.get("early_stopping") {
            Some(value) if value == "never" => EarlyStopping::Never,
            _ if settings.flag("early_stopping")?.or(false) => EarlyStopping::AtOnce,
            _ => EarlyStopping::Heuristic,
        };
        Ok(Self {
            decoder_start: start.unwrap_or(default_start),
            forced_bos: token(settings, "forced_bos_token_id")?,
            forced_eos: token(settings, "forced_eos_token_id")?,
            num_beams: settings.size("num_beams", limits::BEAMS)?.or(1),
            length_penalty: settings.number("length_penalty")?.or(1.0),
            early_stopping,
            max_length: settings.size("max_length", limits::CONTEXT)?.optional(),
            min_length: settings.index("min_length", limits::CONTEXT)?.or(0),
            no_repeat_ngram_size: settings.index("no_repeat_ngram_size", limits::CONTEXT)?.or(0),
        })
    }
}

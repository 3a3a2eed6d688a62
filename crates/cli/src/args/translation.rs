//! The languages of an encoder-decoder, and whether its source may be cut.

use anyhow::{Result, ensure};
use corewise_engine::{Kind, Model};

#[derive(clap::Args)]
#[command(next_help_heading = "Encoders and encoder-decoders")]
pub(crate) struct TranslationArgs {
    /// The language of the text, for a translation model [default: the model's own]
    #[arg(long, value_name = "CODE")]
    pub(crate) source_lang: Option<String>,
    /// The language to translate into
    #[arg(long, value_name = "CODE")]
    pub(crate) target_lang: Option<String>,
    /// Cut a text that is too long for the encoder, instead of refusing it
    #[arg(long)]
    pub(crate) truncate: bool,
}

impl TranslationArgs {
    /// Refuses what `model` cannot honour.
    pub(crate) fn check(&self, model: &Model) -> Result<()> {
        self.check_all(std::slice::from_ref(model))
    }

    /// The same for a server, whose options need only be of use to one of its `models`.
    pub(crate) fn check_all(&self, models: &[Model]) -> Result<()> {
        let translates = |model: &&Model| model.tokenizer().languages().len() > 0;
        for model in models.iter().filter(|model| translates(model) || !models.iter().any(|other| translates(&other))) {
            for code in self.source_lang.iter().chain(&self.target_lang) {
                model.tokenizer().language(code)?;
            }
        }
        let has_encoder = models.iter().any(|model| model.kind() != Kind::Decoder);
        ensure!(!self.truncate || has_encoder, "a decoder's prompt is never cut; drop --truncate");
        Ok(())
    }
}

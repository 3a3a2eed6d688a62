//! The table of architectures. A new one is a file in this folder and a row here.

mod bert;
mod distilbert;
pub(crate) mod gemma3;
mod gemma4;
mod gemma4_moe;
mod gpt2;
mod gpt_oss;
mod granite;
mod granite_moe;
mod lfm2;
mod lfm2_moe;
mod llama;
mod m2m100;
mod ministral3;
mod mixtral;
mod mpnet;
mod opt;
mod phi3;
mod qwen;
pub(crate) mod qwen3_5;
mod qwen3_5_moe;
mod qwen3_moe;
pub(crate) mod registry;
mod smollm3;
mod t5;

use crate::config::Config;
use crate::dialect::{Dialect, ExpertLayout, Names};
use crate::error::{Error, Result};
use crate::graphs::Graphs;
use crate::net::Net;

type Build = fn(&Config<'_>, &mut Net<'_>) -> Result<Graphs>;

/// `model_type` in `config.json`, the equations, and the files' conventions.
type Row = (&'static str, Build, &'static Dialect);

/// A GGUF file gets the first row of its name.
const ARCHITECTURES: &[Row] = &[
    ("llama", llama::build, &llama::LLAMA),
    ("mistral", llama::build, &llama::MISTRAL),
    ("mixtral", mixtral::build, &mixtral::DIALECT),
    ("qwen2", qwen::build_qwen2, &qwen::QWEN2),
    ("qwen3", qwen::build_qwen3, &qwen::QWEN3),
    ("qwen3_moe", qwen3_moe::build, &qwen3_moe::DIALECT),
    ("qwen3_5_text", qwen3_5::build, &qwen3_5::DIALECT),
    ("qwen3_5_moe_text", qwen3_5_moe::build, &qwen3_5_moe::DIALECT),
    ("gemma3_text", gemma3::build, &gemma3::DIALECT),
    ("gemma4_text", gemma4::build, &gemma4::DIALECT),
    ("gemma4_unified_text", gemma4::build, &gemma4::UNIFIED),
    ("lfm2", lfm2::build, &lfm2::DIALECT),
    ("lfm2_moe", lfm2_moe::build, &lfm2_moe::DIALECT),
    ("phi3", llama::build, &phi3::DIALECT),
    ("granite", granite::build, &granite::DIALECT),
    ("granitemoe", granite_moe::build, &granite_moe::DIALECT),
    ("ministral3", ministral3::build, &ministral3::DIALECT),
    ("smollm3", smollm3::build, &smollm3::DIALECT),
    ("gpt_oss", gpt_oss::build, &gpt_oss::DIALECT),
    ("gpt2", gpt2::build, &Dialect::PLAIN),
    ("opt", opt::build, &Dialect::PLAIN),
    ("bert", bert::build_bert, &bert::DIALECT),
    ("distilbert", distilbert::build, &Dialect::PLAIN),
    ("roberta", bert::build_roberta, &Dialect::PLAIN),
    ("xlm-roberta", bert::build_roberta, &Dialect::PLAIN),
    ("mpnet", mpnet::build, &Dialect::PLAIN),
    ("t5", t5::build, &Dialect::PLAIN),
    ("m2m_100", m2m100::build, &Dialect::PLAIN),
];

/// Multimodal models, of which only the decoder runs, and its `model_type` unless `text_config` names another.
const MULTIMODAL: Names = &[
    ("qwen3_5", "qwen3_5_text"),
    ("qwen3_5_moe", "qwen3_5_moe_text"),
    ("gemma3", "gemma3_text"),
    ("gemma4", "gemma4_text"),
    ("gemma4_unified", "gemma4_unified_text"),
    ("mistral3", "mistral"),
    ("lfm2_vl", "lfm2"),
];

/// What follows `For` in the names of the classes that generate text.
const GENERATIVE_TASKS: [&str; 2] = ["CausalLM", "ConditionalGeneration"];

/// A model's architecture, and its settings in that architecture's dialect.
pub(crate) struct Architecture<'a> {
    /// As the file names it.
    pub(crate) name: &'static str,
    pub(crate) config: Config<'a>,
    build: Build,
}

impl<'a> Architecture<'a> {
    pub(crate) fn identify(config: Config<'a>) -> Result<Self> {
        if config.is_gguf() {
            return Self::identify_gguf(config);
        }
        let table = registry::rows();
        let plain = table.iter().map(|(name, ..)| (*name, (*name, None)));
        let multimodal = MULTIMODAL.iter().map(|&(name, decoder)| (name, (name, Some(decoder))));
        let (name, decoder) = config.choice("model_type", &Vec::from_iter(plain.chain(multimodal)))?.required()?;
        let config = if decoder.is_some() { config.text()? } else { config };
        let rows: Vec<_> = table.iter().map(|row| (row.0, row)).collect();
        let &(_, build, dialect) = match table.iter().find(|row| Some(row.0) == decoder) {
            Some(default) => config.choice("model_type", &rows)?.or(default),
            None => config.choice("model_type", &rows)?.required()?,
        };
        Ok(Self { name, config: config.in_dialect(dialect), build })
    }

    fn identify_gguf(config: Config<'a>) -> Result<Self> {
        if config.find("model_type").is_some_and(|name| *name == "clip") {
            let supported = "text weights: this file is a vision or audio projector (mmproj), which goes beside them";
            return Err(config.unsupported("model_type", supported));
        }
        config.refuse_unless("general.type", "model", "all its weights in the file")?;
        let table = registry::rows();
        let mut rows: Vec<_> = table.iter().filter_map(|row| Some((row.2.gguf?.name, row))).collect();
        rows.dedup_by_key(|(name, _)| *name);
        let rows: Vec<_> = rows.into_iter().map(|(name, row)| (name, (name, row))).collect();
        let (name, &(_, build, dialect)) = config.choice("model_type", &rows)?.required()?;
        Ok(Self { name, config: config.in_dialect(dialect), build })
    }

    /// Writes the equations into `net`, or refuses a setting that they do not cover.
    pub(crate) fn build(&self, net: &mut Net<'_>) -> Result<Graphs> {
        let file = self.config.outermost();
        let reads_mxfp4 = self.config.dialect().experts == Some(ExpertLayout::Interleaved);
        for config in [&file, &self.config] {
            if reads_mxfp4 && config.find("quantization_config.quant_method").is_some_and(|method| *method == "mxfp4") {
                continue;
            }
            config.refuse("quantization_config.quant_method", "unquantised safetensors, or a GGUF file")?;
            config.refuse("quantization_config", "unquantised safetensors, or a GGUF file")?;
        }
        let graphs = (self.build)(&self.config, net)?;
        if let Some(problem) = registry::fault(&graphs, net) {
            return Err(Error::Architecture { name: self.name, problem });
        }
        if graphs.head.is_none() && file.task()?.is_some_and(|task| !GENERATIVE_TASKS.contains(&&*task)) {
            return Err(file.unsupported("architectures", "a head that generates, embeds or labels a text"));
        }
        Ok(graphs)
    }
}

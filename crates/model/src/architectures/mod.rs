//! The table of architectures. A new one is a file in this folder and a row here.

mod bert;
mod distilbert;
mod gpt2;
mod llama;
mod m2m100;
mod opt;
mod qwen;
mod t5;

use corewise_graph::RopePairs;

use crate::config::{Config, Dialect};
use crate::error::Result;
use crate::model::Built;
use crate::net::Net;

pub(crate) use llama::decoder as rotary_decoder;

type Build = fn(&Config<'_>, &mut Net<'_>) -> Result<Built>;

pub(crate) struct Architecture {
    /// `model_type` in `config.json`.
    pub(crate) name: &'static str,
    pub(crate) build: Build,
    dialect: Dialect,
}

const fn plain(name: &'static str, build: Build) -> Architecture {
    Architecture { name, build, dialect: Dialect::PLAIN }
}

const ARCHITECTURES: &[Architecture] = &[
    Architecture {
        name: "llama",
        build: llama::build,
        dialect: Dialect {
            defaults: &[("max_position_embeddings", 2048)],
            ignored: &["sliding_window", "layer_types"],
            gguf: Some(("llama", RopePairs::Adjacent)),
        },
    },
    Architecture {
        name: "mistral",
        build: llama::build,
        dialect: Dialect {
            defaults: &[("max_position_embeddings", 131_072), ("num_key_value_heads", 8), ("sliding_window", 4096)],
            ignored: &["attention_bias", "mlp_bias"],
            gguf: Some(("llama", RopePairs::Adjacent)),
        },
    },
    Architecture {
        name: "qwen2",
        build: qwen::build_qwen2,
        dialect: Dialect {
            defaults: &[("max_position_embeddings", 32_768), ("num_key_value_heads", 32)],
            ignored: &["sliding_window", "attention_bias", "mlp_bias"],
            gguf: Some(("qwen2", RopePairs::Halves)),
        },
    },
    Architecture {
        name: "qwen3",
        build: qwen::build_qwen3,
        dialect: Dialect {
            defaults: &[("max_position_embeddings", 32_768), ("num_key_value_heads", 32), ("head_dim", 128)],
            ignored: &["sliding_window", "mlp_bias"],
            gguf: Some(("qwen3", RopePairs::Halves)),
        },
    },
    plain("gpt2", gpt2::build),
    plain("opt", opt::build),
    plain("bert", bert::build_bert),
    plain("distilbert", distilbert::build),
    plain("roberta", bert::build_roberta),
    plain("xlm-roberta", bert::build_roberta),
    plain("t5", t5::build),
    plain("m2m_100", m2m100::build),
];

/// Finds the checkpoint's architecture, and has the configuration read in its dialect.
pub(crate) fn identify(config: Config<'_>) -> Result<(&'static Architecture, Config<'_>)> {
    let is_in_gguf = |row: &Architecture| row.dialect.gguf.is_some_and(|(name, _)| name == row.name);
    let known = ARCHITECTURES.iter().filter(|row| !config.is_gguf() || is_in_gguf(row));
    let choices: Vec<_> = known.map(|row| (row.name, row)).collect();
    let architecture = config.choice("model_type", &choices)?.required()?;
    Ok((architecture, config.in_dialect(architecture.dialect)))
}

/// The architectures that can be written as GGUF.
pub(crate) fn exportable() -> String {
    let names: Vec<_> = ARCHITECTURES.iter().filter(|row| row.dialect.gguf.is_some()).map(|row| row.name).collect();
    format!("one of: {}", names.join(", "))
}

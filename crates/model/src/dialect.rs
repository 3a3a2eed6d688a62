//! How one architecture's files differ from LLaMA's, whose names the crate speaks. None of it changes the equations.

use corewise_graph::RopePairs;

/// Pairs of our name and a file's.
pub(crate) type Names = &'static [(&'static str, &'static str)];

/// How an architecture's files differ from LLaMA's in their names and defaults.
#[derive(Clone, Copy)]
#[must_use]
pub struct Dialect {
    /// What transformers assumes for keys that `config.json` leaves out, as a JSON object.
    pub(crate) defaults: &'static str,
    /// Keys of `config.json` that transformers pays no heed to in this architecture.
    pub(crate) ignored: &'static [&'static str],
    /// Settings and modules that a folder has other names for. A module may have several, the usual one first.
    pub(crate) renamed: Names,
    /// Whether a folder stores each RMS norm's gain less one. GGUF never does.
    pub(crate) zero_centred_gains: bool,
    /// Whether RoPE may turn only a part of each head.
    pub(crate) partial_rope: bool,
    /// How a folder stores its experts, if the architecture has any.
    pub(crate) experts: Option<ExpertLayout>,
    pub(crate) gguf: Option<GgufDialect>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ExpertLayout {
    /// As any linear layer: a tensor for each expert, or all in one, with each expert's Wgate before its Wup.
    Plain,
    /// All in one tensor, in which the outputs of Wgate and Wup alternate. It is in MXFP4, or else transposed.
    Interleaved,
}

#[derive(Clone, Copy)]
pub(crate) struct GgufDialect {
    /// Its `general.architecture`.
    pub(crate) name: &'static str,
    /// The order that llama.cpp's converter leaves queries and keys in.
    pub(crate) pairs: RopePairs,
    /// The modules and tensors that LLaMA lacks, or that have other names than in LLaMA.
    pub(crate) modules: Names,
}

impl Dialect {
    pub(crate) const PLAIN: Self = Self {
        defaults: "{}",
        ignored: &[],
        renamed: &[],
        zero_centred_gains: false,
        partial_rope: false,
        experts: None,
        gguf: None,
    };

    /// LLaMA's names, no defaults, no experts, and no GGUF files.
    pub const fn new() -> Self {
        Self::PLAIN
    }

    /// What transformers assumes for the keys that `config.json` leaves out, as a JSON object.
    pub const fn defaults(self, json: &'static str) -> Self {
        Self { defaults: json, ..self }
    }

    /// Keys of `config.json` that count as absent, because transformers pays no heed to them in this architecture.
    pub const fn ignored(self, keys: &'static [&'static str]) -> Self {
        Self { ignored: keys, ..self }
    }

    /// Pairs of LLaMA's name for a setting or a module, and a folder's, such as `("mlp.up_proj", "mlp.fc1")`.
    pub const fn renamed(self, names: &'static [(&'static str, &'static str)]) -> Self {
        Self { renamed: names, ..self }
    }

    /// Says that a folder stores each RMS norm's gain less one.
    pub const fn zero_centred_gains(self) -> Self {
        Self { zero_centred_gains: true, ..self }
    }

    /// Honours `partial_rotary_factor`, which is otherwise refused.
    pub const fn partial_rope(self) -> Self {
        Self { partial_rope: true, ..self }
    }

    /// Says that it has experts, under `mlp.experts`. They are otherwise refused.
    pub const fn experts(self) -> Self {
        Self { experts: Some(ExpertLayout::Plain), ..self }
    }

    /// Loads the GGUF files whose `general.architecture` is `name`. `pairs` is the order that their queries and keys are
    /// in. `modules` pairs the names of those that LLaMA lacks, or names otherwise, with their GGUF names.
    pub const fn gguf(
        self,
        name: &'static str,
        pairs: RopePairs,
        modules: &'static [(&'static str, &'static str)],
    ) -> Self {
        Self { gguf: gguf(name, pairs, modules), ..self }
    }
}

impl Default for Dialect {
    fn default() -> Self {
        Self::new()
    }
}

/// The [`Dialect::gguf`] of an architecture that llama.cpp has.
pub(crate) const fn gguf(name: &'static str, pairs: RopePairs, modules: Names) -> Option<GgufDialect> {
    Some(GgufDialect { name, pairs, modules })
}

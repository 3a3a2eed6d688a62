//! Well-known LLaMA models as graphs without a checkpoint, for studying their plans.

use corewise_graph::{Activation, Graph, Mask, RopePairs};

use crate::architectures;
use crate::decoder::Decoder;
use crate::error::Result;
use crate::file_type::FileType;
use crate::net::{Bias, Net};
use crate::rope::Rope;

/// The sizes of a well-known LLaMA model. Its graph can be compiled and simulated, but there are no weights to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    name: &'static str,
    layers: usize,
    hidden: usize,
    ffn: usize,
    /// Query heads, and key/value heads.
    heads: [usize; 2],
    vocab: usize,
}

impl Shape {
    /// TinyLlama-1.1B.
    pub const TINYLLAMA: Self =
        Self { name: "tinyllama", layers: 22, hidden: 2048, ffn: 5632, heads: [32, 4], vocab: 32_000 };
    /// Llama-3.2-3B.
    pub const LLAMA_3B: Self =
        Self { name: "llama3b", layers: 28, hidden: 3072, ffn: 8192, heads: [24, 8], vocab: 128_256 };
    /// Llama-3-8B.
    pub const LLAMA_8B: Self =
        Self { name: "llama8b", layers: 32, hidden: 4096, ffn: 14_336, heads: [32, 8], vocab: 128_256 };
    /// Every shape.
    pub const ALL: &[Self] = &[Self::TINYLLAMA, Self::LLAMA_3B, Self::LLAMA_8B];

    /// Its short name, such as `tinyllama`.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// The graph of a GGUF file that has these sizes, this mix of types and an output projection of its own.
    pub fn graph(self, file_type: FileType) -> Result<Graph> {
        let Self { layers, hidden, ffn, heads: [heads, kv_heads], vocab, .. } = self;
        let head_dim = hidden / heads;
        let decoder = Decoder {
            vocab,
            // The graph does not depend on it.
            context: usize::MAX,
            layers,
            hidden,
            ffn,
            heads,
            kv_heads,
            head_dim,
            eps: 1e-5,
            activation: Activation::Silu,
            mask: Mask::Causal,
            rope: Rope::plain(head_dim, RopePairs::Adjacent),
            head_norms: false,
            qkv_bias: Bias::Never,
            output_bias: Bias::Never,
            mlp_bias: Bias::Never,
            may_tie: false,
        };
        Ok(architectures::rotary_decoder(&mut Net::new(None, Some(file_type)), &decoder)?.graph)
    }
}

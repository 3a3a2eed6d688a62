//! What rotary decoders are made of: the frame around their layers, attention, and a gated feed-forward network or a
//! mixture of them. Once read, each part's settings are in range and consistent with each other.

mod attention;
mod feed_forward;
mod layer_types;
mod mixture;

use corewise_graph::{Activation, Value};

use crate::config::Config;
use crate::error::Result;
use crate::graphs::Graphs;
use crate::head::Purpose;
use crate::limits;
use crate::net::{Bias, Net};

pub use attention::SelfAttention;
pub use feed_forward::FeedForward;
pub(crate) use layer_types::LayerTypes;
pub use mixture::Mixture;

/// Keys of GGUF files that have a supported architecture's name but other equations, and what is supported instead.
const VARIANTS: &[(&str, &str)] = &[
    ("prism.hadamard.version", "weights that are not rotated"),
    ("realtime_delay_tokens", "text as its only input"),
    ("decision.block_count", "a head that generates text"),
];

/// All of a decoder but what its layers do.
#[derive(Clone, Copy)]
pub struct Decoder {
    /// The number of token ids.
    pub vocab: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// The number of layers.
    pub layers: usize,
    /// The features of the residual stream.
    pub hidden: usize,
    /// The experts of each mixture; 0 if there are none.
    pub(crate) experts: usize,
    /// Added under each RMS norm's root.
    pub eps: f32,
    /// Whether one matrix may serve as both the embeddings and the output projection.
    pub may_tie: bool,
    /// The factor on the embeddings.
    pub embedding_scale: f32,
    /// The factor on what [`pre_norm`](Self::pre_norm) adds to the residual stream.
    pub residual_scale: f32,
    /// The factor on the logits.
    pub logit_scale: f32,
    /// Logits become `cap · tanh(logits / cap)`.
    pub logit_cap: Option<f32>,
}

impl Decoder {
    /// Reads LLaMA's settings. Each factor starts as 1.
    pub fn read(config: &Config<'_>) -> Result<Self> {
        if config.dialect().experts.is_none() {
            config.refuse("num_local_experts", "no experts, or an architecture that has them")?;
        }
        config.refuse_unless("is_causal", true, "causal attention")?;
        VARIANTS.iter().try_for_each(|(key, supported)| config.refuse(key, supported))?;
        let blocks = config.size("num_hidden_layers", limits::LAYERS)?.required()?;
        // GGUF counts the blocks that predict further tokens among the layers. Generating does not need them.
        let layers = blocks - config.index("nextn_predict_layers", blocks - 1)?.or(0);
        let eps = config.positive("rms_norm_eps")?;
        Ok(Self {
            vocab: config.vocab_size()?,
            context: config.size("max_position_embeddings", limits::CONTEXT)?.required()?,
            layers,
            hidden: config.size("hidden_size", limits::WIDTH)?.required()?,
            experts: config.preferring(mixture::COUNT).index("num_local_experts", limits::EXPERTS)?.or(0),
            eps: if config.is_gguf() { eps.required()? } else { eps.or(1e-6) } as f32,
            // GGUF has no key for tying: which tensors it stores says it all.
            may_tie: config.may_tie(config.is_gguf())?,
            embedding_scale: 1.0,
            residual_scale: 1.0,
            logit_scale: 1.0,
            logit_cap: None,
        })
    }

    /// The graph that embeds each token, passes it through every `layer`, and gives logits, or what its head reads.
    pub fn build(&self, net: &mut Net<'_>, layer: impl FnMut(&mut Net<'_>, Value) -> Result<Value>) -> Result<Graphs> {
        net.depth.experts = self.experts;
        let vocabulary = net.vocabulary(&["model.embed_tokens"], "lm_head", [self.vocab, self.hidden], self.may_tie);
        let x = net.embed(vocabulary)?;
        let x = net.scale(x, self.embedding_scale)?;
        let x = net.stack("model.layers", self.layers, x, layer)?;

        let x = net.ops.gather(x)?;
        let x = self.norm(net, "model.norm", x)?;
        let purpose = Purpose::read(net, [self.vocab, self.hidden])?;
        let (output, head) = purpose.finish(net, x, vocabulary.output(), |net, rows, role| {
            let logits = net.project(rows, x, Bias::Never, role)?;
            let logits = net.scale(logits, self.logit_scale / self.logit_cap.unwrap_or(1.0))?;
            let Some(cap) = self.logit_cap else { return Ok(logits) };
            let logits = net.ops.activate(logits, Activation::Tanh)?;
            net.scale(logits, cap)
        })?;
        let sizes = [("layers", self.layers.to_string()), ("hidden size", self.hidden.to_string())];
        let details = sizes.into_iter().chain(net.details.lines(self.layers)).collect();
        Ok(Graphs { head, ..Graphs::decoder(net.finish(output)?, self.context, self.vocab, details) })
    }

    /// The RMS norm of the residual stream whose gain is in `module`.
    pub fn norm(&self, net: &mut Net<'_>, module: &str, x: Value) -> Result<Value> {
        net.rms_norm(module, x, self.hidden, self.eps)
    }

    /// `x + layer(rms_norm(x))`.
    pub fn pre_norm(
        &self,
        net: &mut Net<'_>,
        norm: &str,
        x: Value,
        layer: impl FnOnce(&mut Net<'_>, Value) -> Result<Value>,
    ) -> Result<Value> {
        let n = self.norm(net, norm, x)?;
        let y = layer(net, n)?;
        let y = net.scale(y, self.residual_scale)?;
        Ok(net.ops.add(x, y)?)
    }
}

//! Rotary, grouped-query attention, whole and in the steps between which architectures insert their own.
//!
//! ```text
//! y = Wo · softmax(q · kᵀ · scale) · v    where q = rope(Wq · x), k = rope(Wk · x), v = Wv · x
//! ```

use corewise_graph::{Attention, Kv, Mask, Value};

use super::Decoder;
use crate::config::Config;
use crate::dialect::Names;
use crate::error::Result;
use crate::file_type::Role;
use crate::limits;
use crate::net::{Bias, Net};
use crate::projection::Projection;
use crate::recipe::Map;
use crate::rope::{Layers, Rope};

/// The keys that GGUF has for the layers with a window, where those differ.
const LOCAL_KEYS: Names = &[
    ("head_dim", "attention.key_length_swa"),
    ("v_head_dim", "attention.value_length_swa"),
    ("rope.dimension_count", "rope.dimension_count_swa"),
];

/// Rotary, grouped-query attention, in the module `self_attn`. [`apply`](Self::apply) is all of it, and the other methods
/// are its steps.
#[derive(Clone)]
pub struct SelfAttention {
    decoder: Decoder,
    /// Query heads.
    pub heads: usize,
    /// Key/value heads.
    pub kv_heads: usize,
    /// The features of one head.
    pub head_dim: usize,
    /// Which keys a query sees.
    pub mask: Mask,
    pub(crate) rope: Option<Rope>,
    /// In place of `1 / sqrt(head_dim)`.
    pub scale: Option<f32>,
    /// Whether each head of the queries and keys is normalised before it is rotated.
    pub head_norms: bool,
    /// Whether Wq has a gate's rows after those of each head.
    pub(crate) has_gate: bool,
    /// Whether each head's softmax has a learned score of its own beside those of the keys.
    pub has_sinks: bool,
    /// Whether Wq, Wk and Wv add biases.
    pub qkv_bias: Bias,
    /// Whether Wo adds one.
    pub output_bias: Bias,
}

impl SelfAttention {
    /// The attention of a model whose layers are all alike.
    pub fn uniform(config: &Config<'_>, decoder: &Decoder) -> Result<Self> {
        const UNIFORM: &str = "the same attention in every layer";
        config.refuse("sliding_window_pattern", UNIFORM)?;
        config.refuse("per_layer_config", UNIFORM)?;
        let this = Self::read(config, decoder, Layers::All)?;
        let layer_type = if this.mask == Mask::Causal { "full_attention" } else { "sliding_attention" };
        match config.find("layer_types") {
            Some(types) if !types.as_array().is_some_and(|types| types.iter().all(|kind| kind == layer_type)) => {
                Err(config.unsupported("layer_types", UNIFORM))
            }
            _ => Ok(this),
        }
    }

    pub(crate) fn read(config: &Config<'_>, decoder: &Decoder, layers: Layers) -> Result<Self> {
        let config = &if layers == Layers::Local { config.preferring(LOCAL_KEYS) } else { config.clone() };
        let heads = config.size("num_attention_heads", limits::HEADS)?.required()?;
        let head_dim = head_dim(config, decoder.hidden, heads)?;
        let has_window = layers == Layers::Local || layers == Layers::All && config.is_set("sliding_window");
        let window = has_window.then(|| config.size("sliding_window", limits::CONTEXT)?.required()).transpose()?;
        let bias = Bias::read(config, "attention_bias")?;
        Ok(Self {
            decoder: *decoder,
            heads,
            kv_heads: kv_heads(config, heads)?,
            head_dim,
            mask: window.map_or(Mask::Causal, Mask::Window),
            rope: Some(Rope::read(config, layers, head_dim, decoder.context)?),
            scale: None,
            head_norms: false,
            has_gate: false,
            has_sinks: false,
            qkv_bias: bias,
            output_bias: bias,
        })
    }

    /// Its result for `x`.
    pub fn apply(&self, net: &mut Net<'_>, x: Value) -> Result<Value> {
        let q = self.queries(net, x)?;
        let kv = self.cache(net, x)?;
        let mixed = self.attend(net, q, kv)?;
        self.output(net, mixed)
    }

    /// The same for a layer that has no positions.
    #[must_use]
    pub fn without_rope(self) -> Self {
        Self { rope: None, ..self }
    }

    /// Wq, Wk and Wv.
    pub(crate) fn projections(&self) -> [Projection<'static>; 3] {
        let (q, kv) = (self.heads * self.head_dim * (1 + usize::from(self.has_gate)), self.kv_heads * self.head_dim);
        let parts = [("self_attn.q_proj", q), ("self_attn.k_proj", kv), ("self_attn.v_proj", kv)];
        Projection::fusable("self_attn.qkv_proj", parts, self.decoder.hidden)
    }

    /// `Wq · x`, [rotated](Self::rotate).
    pub fn queries(&self, net: &mut Net<'_>, x: Value) -> Result<Value> {
        let q = net.project(self.projections()[0], x, self.qkv_bias, Role::Other)?;
        self.rotate(net, "self_attn.q_norm", q)
    }

    /// Stores the keys and values in a new layer of the cache.
    pub fn cache(&self, net: &mut Net<'_>, x: Value) -> Result<Kv> {
        let k = net.project(self.projections()[1], x, self.qkv_bias, Role::Keys)?;
        let k = self.rotate(net, "self_attn.k_norm", k)?;
        let v = self.values(net, x)?;
        Ok(net.ops.cache(k, v, self.kv_heads)?)
    }

    pub(crate) fn values(&self, net: &mut Net<'_>, x: Value) -> Result<Value> {
        net.project(self.projections()[2], x, self.qkv_bias, Role::Values { group: self.heads / self.kv_heads })
    }

    /// Applies the head's `norm`, if the model has those, and then RoPE.
    pub fn rotate(&self, net: &mut Net<'_>, norm: &str, mut x: Value) -> Result<Value> {
        if self.head_norms {
            x = net.rms_norm(norm, x, self.head_dim, self.decoder.eps)?;
        }
        let Some(rope) = &self.rope else { return Ok(x) };
        let (angles, pairs) = net.angles(rope.frequencies(self.context(net)), rope.magnitude as f32)?;
        Ok(net.ops.partial_rope(x, angles, pairs, self.head_dim)?)
    }

    /// The mix of the values in `kv` for each head of `q`.
    pub fn attend(&self, net: &mut Net<'_>, q: Value, kv: Kv) -> Result<Value> {
        let Self { heads, kv_heads, head_dim, .. } = *self;
        net.details.add("heads", format!("{heads} query, {kv_heads} key/value, of size {head_dim}"));
        if let Some(rope) = &self.rope {
            net.details.add("RoPE", rope.describe(head_dim, self.context(net)));
        }
        if let Mask::Window(window) = self.mask {
            net.details.add("sliding window", window.to_string());
        }
        let mut how = Attention::default().mask(self.mask);
        if self.has_sinks {
            how = how.sinks(net.vector("self_attn.sinks", heads, Map::Same)?);
        }
        Ok(net.ops.attention(q, kv, if let Some(scale) = self.scale { how.scale(scale) } else { how })?)
    }

    /// `Wo · mixed`.
    pub fn output(&self, net: &mut Net<'_>, mixed: Value) -> Result<Value> {
        let shape = [self.decoder.hidden, self.heads * self.head_dim];
        net.linear("self_attn.o_proj", mixed, shape, self.output_bias, Role::AttentionOutput)
    }

    fn context(&self, net: &Net<'_>) -> usize {
        net.context.unwrap_or(self.decoder.context)
    }
}

fn head_dim(config: &Config<'_>, hidden: usize, heads: usize) -> Result<usize> {
    let head_dim = config.size("head_dim", limits::HEAD_DIM)?.or(hidden / heads);
    if !(2..=limits::HEAD_DIM).contains(&head_dim) || head_dim % 2 != 0 {
        let expected =
            format!("an even number up to {} (it defaults to {hidden} features / {heads} heads)", limits::HEAD_DIM);
        return Err(config.invalid("head_dim", &expected));
    }
    config.refuse_unless("v_head_dim", head_dim, "keys and values of one size")?;
    Ok(head_dim)
}

fn kv_heads(config: &Config<'_>, heads: usize) -> Result<usize> {
    let kv_heads = config.size("num_key_value_heads", limits::HEADS)?.or(heads);
    if !heads.is_multiple_of(kv_heads) {
        return Err(config.invalid("num_key_value_heads", &format!("a divisor of the {heads} query heads")));
    }
    Ok(kv_heads)
}

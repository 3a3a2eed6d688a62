//! What the layers of the original transformer share, in every model that has no rotary positions: sizes, multi-head
//! attention and a two-layer feed-forward network. Their norms, and where those go, are left to each architecture.

use corewise_graph::{Activation, Attention, Kv, Value};

use crate::config::Config;
use crate::error::Result;
use crate::file_type::Role;
use crate::limits;
use crate::net::{Bias, Net};

/// The modules for queries, keys, values and the output.
pub(crate) type Projections = [&'static str; 4];

/// The keys of `config.json` that hold a stack's settings.
#[derive(Clone, Copy)]
pub struct Keys {
    /// The number of layers.
    pub layers: &'static str,
    /// The features of the residual stream.
    pub hidden: &'static str,
    /// The number of heads.
    pub heads: &'static str,
    /// The features within the feed-forward network.
    pub ffn: &'static str,
    /// With the function that applies if the key is absent.
    pub activation: (&'static str, Activation),
}

/// The sizes of the original transformer's layers, which have multi-head attention and a plain feed-forward network.
#[derive(Clone, Copy)]
pub struct Stack {
    /// The number of layers.
    pub layers: usize,
    /// The features of the residual stream.
    pub hidden: usize,
    /// The number of heads.
    pub heads: usize,
    /// The features of one head.
    pub head_dim: usize,
    /// The features within the feed-forward network.
    pub ffn: usize,
    /// Its non-linearity.
    pub activation: Activation,
    /// Whether the linear layers add biases.
    pub bias: Bias,
}

impl Stack {
    /// A stack with biases, whose heads divide its features among them. The feed-forward size defaults to four times
    /// the hidden size; the tensors' shapes expose a wrong guess.
    pub fn read(config: &Config<'_>, keys: Keys) -> Result<Self> {
        config.refuse("pruned_heads", "no pruned heads")?;
        config.refuse("add_cross_attention", "no added cross-attention")?;
        let hidden = config.size(keys.hidden, limits::WIDTH)?.required()?;
        let heads = config.size(keys.heads, limits::HEADS)?.required()?;
        if !hidden.is_multiple_of(heads) || hidden / heads > limits::HEAD_DIM {
            let expected = format!("a divisor of the {hidden} features, with at most {} for each", limits::HEAD_DIM);
            return Err(config.invalid(keys.heads, &expected));
        }
        Ok(Self {
            layers: config.size(keys.layers, limits::LAYERS)?.required()?,
            hidden,
            heads,
            head_dim: hidden / heads,
            ffn: config.size(keys.ffn, limits::WIDTH)?.or(4 * hidden),
            activation: config.activation(keys.activation.0)?.or(keys.activation.1),
            bias: Bias::Always,
        })
    }

    /// Its sizes, for a model's summary.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        vec![
            ("layers", self.layers.to_string()),
            ("hidden size", self.hidden.to_string()),
            ("feed-forward size", self.ffn.to_string()),
            ("heads", format!("{} of size {}", self.heads, self.head_dim)),
        ]
    }

    /// `Wo · attention(Wq · x, Wk · x, Wv · x)`. `names` are the modules of Wq, Wk, Wv and Wo.
    pub fn self_attention(&self, net: &mut Net<'_>, names: Projections, x: Value, how: Attention) -> Result<Value> {
        let q = self.queries(net, names, x)?;
        let kv = self.cache(net, names, x)?;
        self.attend(net, names, q, kv, how)
    }

    /// `Wo · attention(Wq · x, K, V)`, over the next layer of the cache that the encoder filled.
    pub(crate) fn cross_attention(
        &self,
        net: &mut Net<'_>,
        names: Projections,
        x: Value,
        how: Attention,
    ) -> Result<Value> {
        let q = self.queries(net, names, x)?;
        let kv = net.ops.context(self.heads, self.head_dim)?;
        self.attend(net, names, q, kv, how)
    }

    /// Passes over the layers of a context that hold this encoder's own keys and values.
    pub(crate) fn skip_context(&self, net: &mut Net<'_>) -> Result<()> {
        Ok((0..self.layers).try_for_each(|_| net.ops.context(self.heads, self.head_dim).map(drop))?)
    }

    /// Stores `Wk · x` and `Wv · x` in a new layer of the cache.
    pub(crate) fn cache(&self, net: &mut Net<'_>, [_, k, v, _]: Projections, x: Value) -> Result<Kv> {
        let shape = [self.heads * self.head_dim, self.hidden];
        let k = net.linear(k, x, shape, self.bias, Role::Other)?;
        let v = net.linear(v, x, shape, self.bias, Role::Values { group: 1 })?;
        Ok(net.ops.cache(k, v, self.heads)?)
    }

    /// `Wdown · activation(Wup · x)`.
    pub fn feed_forward(&self, net: &mut Net<'_>, [up, down]: [&str; 2], x: Value) -> Result<Value> {
        let x = net.linear(up, x, [self.ffn, self.hidden], self.bias, Role::Other)?;
        let x = net.ops.activate(x, self.activation)?;
        net.linear(down, x, [self.hidden, self.ffn], self.bias, Role::FeedForwardOutput)
    }

    fn queries(&self, net: &mut Net<'_>, [q, ..]: Projections, x: Value) -> Result<Value> {
        net.linear(q, x, [self.heads * self.head_dim, self.hidden], self.bias, Role::Other)
    }

    fn attend(&self, net: &mut Net<'_>, [.., out]: Projections, q: Value, kv: Kv, how: Attention) -> Result<Value> {
        let mixed = net.ops.attention(q, kv, how)?;
        net.linear(out, mixed, [self.hidden, self.heads * self.head_dim], self.bias, Role::AttentionOutput)
    }

    /// `x + layer(layer_norm(x))`.
    pub fn pre_norm(
        &self,
        net: &mut Net<'_>,
        (norm, eps): (&str, f32),
        x: Value,
        layer: impl FnOnce(&mut Net<'_>, Value) -> Result<Value>,
    ) -> Result<Value> {
        let n = net.layer_norm(norm, x, self.hidden, eps)?;
        let y = layer(net, n)?;
        Ok(net.ops.add(x, y)?)
    }

    /// `layer_norm(x + layer(x))`.
    pub fn post_norm(
        &self,
        net: &mut Net<'_>,
        (norm, eps): (&str, f32),
        x: Value,
        layer: impl FnOnce(&mut Net<'_>, Value) -> Result<Value>,
    ) -> Result<Value> {
        let y = layer(net, x)?;
        let sum = net.ops.add(x, y)?;
        net.layer_norm(norm, sum, self.hidden, eps)
    }
}

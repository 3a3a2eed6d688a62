//! The ops that keep state from one token to the next: caches and attention, convolutions, and the delta rule.

use corewise_kernels::{AttentionSpec, KvHalf, Mask, RelativeBias};

use super::{GraphBuilder, MAX_DIM, Result};
use crate::{AttentionOp, HeadOrder, KvLayer, KvSource, Layout, Node, Op, RecurrentLayer, RowSet, Value, Weight};

/// Keys and values that attention can read. Any number of layers may read the same ones.
#[derive(Clone, Copy, Debug)]
pub struct Kv {
    source: KvSource,
    layer: usize,
    writes: Option<[Value; 2]>,
}

/// How attention scores keys. The default is causal, scaled by `1 / sqrt(head_dim)`, with no bias.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attention {
    mask: Mask,
    scale: Option<f32>,
    bias: Option<RelativeBias>,
    sinks: Option<Weight>,
}

impl Attention {
    /// Sets which keys a query sees.
    pub fn mask(mut self, mask: Mask) -> Self {
        self.mask = mask;
        self
    }

    /// Sets the factor on the dot products.
    pub fn scale(mut self, scale: f32) -> Self {
        self.scale = Some(scale);
        self
    }

    /// Adds a bias that depends on the head and on the distance from query to key.
    pub fn bias(mut self, bias: RelativeBias) -> Self {
        self.bias = Some(bias);
        self
    }

    /// Adds to each query head's softmax its element of `sinks`, as the score of a key whose value is zeros.
    pub fn sinks(mut self, sinks: Weight) -> Self {
        self.sinks = Some(sinks);
        self
    }
}

/// The operands of [`GraphBuilder::delta_rule`].
#[derive(Clone, Copy, Debug)]
pub struct DeltaRule {
    /// `key_heads` heads.
    pub queries: Value,
    /// As wide as the queries.
    pub keys: Value,
    /// A head for each feature of `log_decay`.
    pub values: Value,
    /// For each value head, the logarithm of the factor on its state.
    pub log_decay: Value,
    /// For each value head, how far its state moves towards the value.
    pub beta: Value,
    /// A divisor of the number of value heads.
    pub key_heads: usize,
    /// Which key head each value head uses.
    pub order: HeadOrder,
}

impl GraphBuilder {
    /// Appends `keys` and `values`, each of `heads` heads, to a new layer of the sequence's cache.
    pub fn cache(&mut self, keys: Value, values: Value, heads: usize) -> Result<Kv> {
        let (width, other) = (self.token_width("cache", keys)?, self.token_width("cache", values)?);
        self.require("cache", width == other, || format!("keys have {width} features but values have {other}"))?;
        self.require("cache", width.is_multiple_of(heads), || format!("{width} features are not {heads} heads"))?;
        let layer = self.kv_layers.len();
        self.kv_layers.push(KvLayer { heads, head_dim: width / heads });
        let writes = [(keys, KvHalf::Keys), (values, KvHalf::Values)]
            .map(|(x, half)| self.push(Op::CacheWrite(layer, half), &[x], RowSet::Tokens, width));
        Ok(Kv { source: KvSource::Own, layer, writes: Some(writes) })
    }

    /// The next layer of the context cache, which another graph's [`cache`](Self::cache) calls have filled.
    pub fn context(&mut self, heads: usize, head_dim: usize) -> Result<Kv> {
        let usable = (1..=MAX_DIM).contains(&heads.saturating_mul(head_dim));
        self.require("context", usable, || format!("{heads} heads of {head_dim} are out of range"))?;
        self.context_layers.push(KvLayer { heads, head_dim });
        Ok(Kv { source: KvSource::Context, layer: self.context_layers.len() - 1, writes: None })
    }

    /// `softmax(queries · keysᵀ) · values`. Consecutive query heads share a key/value head.
    pub fn attention(&mut self, queries: Value, kv: Kv, options: Attention) -> Result<Value> {
        let width = self.token_width("attention", queries)?;
        let KvLayer { heads, head_dim } = self.kv_layer(kv)?;
        self.require("attention", width % (heads * head_dim) == 0, || {
            format!("{width} query features are not whole groups for {heads} key/value heads of {head_dim}")
        })?;
        self.require("attention", options.mask != Mask::Window(0), || "its window is empty".to_owned())?;
        self.require("attention", kv.source == KvSource::Own || options.mask == Mask::Full, || {
            "a context is not ordered with the queries, so its mask must be `Mask::Full`".to_owned()
        })?;
        let mut spec = AttentionSpec::new(head_dim, width / (heads * head_dim)).with_mask(options.mask);
        if let Some(scale) = options.scale {
            spec = spec.with_scale(scale);
        }
        if let Some(bias) = options.bias {
            let (have, want) = (bias.heads(), width / head_dim);
            self.require("attention", have == want, || format!("the bias has {have} heads, the queries {want}"))?;
            spec = spec.with_bias(bias);
        }
        if let Some(sinks) = options.sinks {
            let (have, want) = (self.info("attention", sinks, &[Layout::Vector])?.cols, width / head_dim);
            self.require("attention", have == want, || format!("there are {have} sinks for {want} query heads"))?;
        }
        let inputs: Vec<Value> = [queries].into_iter().chain(kv.writes.into_iter().flatten()).collect();
        let op =
            Op::Attention(AttentionOp { spec, source: kv.source, layer: kv.layer, sinks: options.sinks, budget: None });
        Ok(self.push(op, &inputs, RowSet::Tokens, width))
    }

    /// Sums each feature of `x` over a token and those just before it, by that channel's taps in a
    /// [`filter`](Self::filter). Tokens before the first count as zeros.
    pub fn convolve(&mut self, x: Value, filter: Weight) -> Result<Value> {
        let width = self.token_width("convolve", x)?;
        let (channels, taps) = self.matrix_shape("convolve", filter, &[Layout::Filter])?;
        let name = &self.weights[filter.0].name;
        self.require("convolve", channels == width, || {
            format!("the input has {width} features but {name} has {channels}")
        })?;
        self.recurrent_layers.push(RecurrentLayer::Convolution { channels, taps });
        Ok(self.push(Op::Convolve { filter, layer: self.recurrent_layers.len() - 1 }, &[x], RowSet::Tokens, width))
    }

    /// The gated delta rule. Each value head has a matrix `S`, at first zeros, and for each token in turn:
    ///
    /// ```text
    /// S = exp(log_decay) * S        S += key ⊗ (beta * (value - key·S))        result = query·S
    /// ```
    pub fn delta_rule(&mut self, operands: DeltaRule) -> Result<Value> {
        let DeltaRule { queries, keys, values, log_decay, beta, key_heads, order } = operands;
        let inputs = [queries, keys, values, log_decay, beta];
        let [queries, keys, width, heads, betas] = inputs.map(|x| self.token_width("delta", x));
        let (queries, keys, width, heads, betas) = (queries?, keys?, width?, heads?, betas?);
        self.require("delta", queries == keys, || format!("queries have {queries} features but keys have {keys}"))?;
        self.require("delta", heads == betas, || format!("the decay has {heads} heads but beta has {betas}"))?;
        self.require("delta", keys.is_multiple_of(key_heads), || format!("{keys} features are not {key_heads} heads"))?;
        self.require("delta", width.is_multiple_of(heads), || format!("{width} features are not {heads} heads"))?;
        self.require("delta", heads.is_multiple_of(key_heads), || {
            format!("{heads} value heads are not whole groups for {key_heads} key heads")
        })?;
        let (key_dim, value_dim) = (keys / key_heads, width / heads);
        self.require("delta", key_dim.saturating_mul(width) <= MAX_DIM, || {
            format!("a state of {heads} heads of {key_dim} by {value_dim} is over {MAX_DIM} numbers")
        })?;
        self.recurrent_layers.push(RecurrentLayer::Delta { heads, key_dim, value_dim });
        Ok(self.push(Op::DeltaRule { order, layer: self.recurrent_layers.len() - 1 }, &inputs, RowSet::Tokens, width))
    }

    /// For each layer of the cache that is read, and only through windows, the widest of them.
    pub(super) fn kv_windows(&self) -> Vec<Option<usize>> {
        let mut widest = vec![0; self.kv_layers.len()];
        for node in &self.nodes {
            if let Op::Attention(AttentionOp { spec, source: KvSource::Own, layer, .. }) = &node.op {
                let window = if let Mask::Window(window) = spec.mask() { window } else { usize::MAX };
                widest[*layer] = window.max(widest[*layer]);
            }
        }
        widest.into_iter().map(|window| (1..usize::MAX).contains(&window).then_some(window)).collect()
    }

    fn kv_layer(&self, kv: Kv) -> Result<KvLayer> {
        let layers = if kv.source == KvSource::Own { &self.kv_layers } else { &self.context_layers };
        let writes_layer = |write: &Value| matches!(self.nodes.get(write.0), Some(Node { op: Op::CacheWrite(layer, _), .. }) if *layer == kv.layer);
        let ours = kv.writes.iter().flatten().all(writes_layer);
        layers.get(kv.layer).filter(|_| ours).copied().ok_or_else(|| self.foreign("attention"))
    }
}

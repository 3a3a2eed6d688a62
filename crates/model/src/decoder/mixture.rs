//! A mixture of experts: a router picks a few gated feed-forward networks for each token, and weighs their results.
//!
//! ```text
//! y = Σ w[e] · Wdown[e] · (activation(Wgate[e] · x) ⊙ Wup[e] · x)    over the experts e with the largest Wr · x
//! ```

use corewise_graph::{Activation, MAX_ACTIVE_EXPERTS, Routing, Scoring, Value};

use super::Decoder;
use crate::config::Config;
use crate::dialect::Names;
use crate::error::Result;
use crate::file_type::Role;
use crate::limits;
use crate::net::{ExpertMatrix, ExpertSizes, Net};

/// transformers takes either name for the number of experts.
pub(super) const COUNT: Names = &[("num_local_experts", "num_experts")];

/// A router, in `mlp.gate`, and gated feed-forward networks, in `mlp.experts`, of which each token uses a few.
#[derive(Clone, Copy)]
pub struct Mixture {
    pub(crate) sizes: ExpertSizes,
    active: usize,
    pub(crate) activation: Activation,
    /// What is done to `Wup · x` before it is multiplied.
    pub(crate) up_activation: Option<Activation>,
    /// Whether the router and the experts' matrices add biases.
    pub(crate) has_biases: bool,
}

impl Mixture {
    /// `activation` applies unless the file names another.
    pub fn read(config: &Config<'_>, decoder: &Decoder, activation: Activation) -> Result<Self> {
        if config.index("expert_group_count", limits::EXPERTS)?.or(1) > 1 {
            return Err(config.unsupported("expert_group_count", "a router that chooses among all the experts"));
        }
        let count = config.preferring(COUNT).size("num_local_experts", limits::EXPERTS)?.required()?;
        let own_width = config.preferring(&[("intermediate_size", "moe_intermediate_size")]);
        let width = own_width.size("intermediate_size", limits::WIDTH)?.required()?;
        Ok(Self {
            sizes: ExpertSizes { count, hidden: decoder.hidden, width },
            active: config.size("num_experts_per_tok", count.min(MAX_ACTIVE_EXPERTS))?.required()?,
            activation: config.activation("hidden_act")?.or(activation),
            up_activation: None,
            has_biases: false,
        })
    }

    /// The weighted sum of what each token's experts make of `x`.
    pub fn apply(&self, net: &mut Net<'_>, x: Value, scoring: Scoring) -> Result<Value> {
        let routing = self.route(net, x, scoring)?;
        let y = self.experts(net, x, routing)?;
        Ok(net.ops.combine(y, routing)?)
    }

    pub(crate) fn route(&self, net: &mut Net<'_>, x: Value, scoring: Scoring) -> Result<Routing> {
        let ExpertSizes { count, hidden, width } = self.sizes;
        net.details.add("experts", format!("{} active of {count}, of size {width}", self.active));
        net.labelled("router", |net| {
            let logits = net.linear("mlp.gate", x, [count, hidden], self.has_biases.into(), Role::Kept)?;
            Ok(net.ops.route(logits, self.active, scoring)?)
        })
    }

    /// What each of a token's experts makes of it.
    pub(crate) fn experts(&self, net: &mut Net<'_>, x: Value, routing: Routing) -> Result<Value> {
        let gate = self.project(net, ExpertMatrix::Gate, x, routing)?;
        let mut up = self.project(net, ExpertMatrix::Up, x, routing)?;
        if let Some(activation) = self.up_activation {
            up = net.ops.activate(up, activation)?;
        }
        let gate = net.ops.activate(gate, self.activation)?;
        let gated = net.ops.mul(gate, up)?;
        self.project(net, ExpertMatrix::Down, gated, routing)
    }

    fn project(&self, net: &mut Net<'_>, matrix: ExpertMatrix, x: Value, routing: Routing) -> Result<Value> {
        let weights = net.experts(matrix, self.sizes)?;
        let y = net.ops.expert_matmul(x, weights, routing)?;
        if !self.has_biases {
            return Ok(y);
        }
        let biases = net.expert_biases(matrix, self.sizes)?;
        Ok(net.ops.add_expert_bias(y, biases, routing)?)
    }
}

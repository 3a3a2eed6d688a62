//! The gated feed-forward network.
//!
//! ```text
//! y = Wdown · (activation(Wgate · x) ⊙ Wup · x)
//! ```

use corewise_graph::{Activation, Value};

use super::Decoder;
use crate::config::Config;
use crate::error::Result;
use crate::file_type::Role;
use crate::limits;
use crate::net::{Bias, Net};
use crate::projection::Projection;

/// `Wdown · (activation(Wgate · x) ⊙ Wup · x)`, in the module `mlp`.
#[derive(Clone, Copy)]
pub struct FeedForward {
    /// The module that holds its three matrices.
    module: &'static str,
    hidden: usize,
    /// The features between its matrices.
    pub width: usize,
    /// What is applied to the gate.
    pub activation: Activation,
    /// Whether its matrices add biases.
    pub bias: Bias,
}

impl FeedForward {
    /// `activation` applies unless the file names another.
    pub fn read(config: &Config<'_>, decoder: &Decoder, activation: Activation) -> Result<Self> {
        Ok(Self {
            module: "mlp",
            hidden: decoder.hidden,
            width: config.size("intermediate_size", limits::WIDTH)?.required()?,
            activation: config.activation("hidden_act")?.or(activation),
            bias: Bias::read(config, "mlp_bias")?,
        })
    }

    /// The expert that every token goes through, beside those that it is routed to.
    pub fn shared_expert(config: &Config<'_>, decoder: &Decoder, activation: Activation) -> Result<Self> {
        let config = config.preferring(&[("intermediate_size", "shared_expert_intermediate_size")]);
        Ok(Self { module: "mlp.shared_expert", ..Self::read(&config, decoder, activation)? })
    }

    /// Its result for `x`.
    pub fn apply(&self, net: &mut Net<'_>, x: Value) -> Result<Value> {
        net.details.add("feed-forward size", self.width.to_string());
        let [gate, up, fused, down] = ["gate", "up", "gate_up", "down"].map(|it| format!("{}.{it}_proj", self.module));
        let [gate, up] = Projection::fusable(&fused, [(&gate, self.width), (&up, self.width)], self.hidden);
        let gate = net.project(gate, x, self.bias, Role::Other)?;
        let up = net.project(up, x, self.bias, Role::Other)?;
        let gate = net.ops.activate(gate, self.activation)?;
        let gated = net.ops.mul(gate, up)?;
        net.linear(&down, gated, [self.hidden, self.width], self.bias, Role::FeedForwardOutput)
    }
}

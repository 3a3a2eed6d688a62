//! Apertus: LLaMA with norms on its queries and keys, and no gate, but an activation that has learned weights.
//!
//! ```text
//! x ← x + Wo · attention(rope(rms_norm(Wq · n)), rope(rms_norm(Wk · n)), Wv · n)    where n = rms_norm(x)
//! x ← x + Wdown · xielu(Wup · n)                                                    where n = rms_norm(x)
//! ```
#![forbid(unsafe_code)]

use corewise_graph::{Footprint, Operands, Reads, RowsMut, TileOp, Value};
use corewise_model::Result;
use corewise_model::architecture::{self, Bias, Config, Decoder, Dialect, Graphs, Net, Role, SelfAttention};

const DEFAULTS: &str = r#"{
    "max_position_embeddings": 65536, "rms_norm_eps": 1e-5, "rope_theta": 12000000,
    "rope_parameters": {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 8192,
                        "low_freq_factor": 1, "high_freq_factor": 4}
}"#;

/// Lets this process load folders whose `model_type` is `apertus`. Call it once.
pub fn register() -> Result<()> {
    let dialect = Dialect::new().defaults(DEFAULTS).ignored(&["sliding_window", "layer_types"]);
    architecture::register("apertus", build, dialect)
}

fn build(config: &Config<'_>, net: &mut Net<'_>) -> Result<Graphs> {
    config.refuse_unless("hidden_act", "xielu", "the activation xielu")?;
    let (decoder, width) = (Decoder::read(config)?, config.size("intermediate_size", 1 << 20)?.required()?);
    let mut attention = SelfAttention::uniform(config, &decoder)?;
    attention.head_norms = true;
    decoder.build(net, |net, x| {
        let x = decoder.pre_norm(net, "attention_layernorm", x, |net, n| attention.apply(net, n))?;
        decoder.pre_norm(net, "feedforward_layernorm", x, |net, n| feed_forward(net, n, decoder.hidden, width))
    })
}

fn feed_forward(net: &mut Net<'_>, x: Value, hidden: usize, width: usize) -> Result<Value> {
    let up = net.linear("mlp.up_proj", x, [width, hidden], Bias::Never, Role::Other)?;
    let weights = [
        net.parameter("mlp.act_fn.alpha_p", &[1])?,
        net.parameter("mlp.act_fn.alpha_n", &[1])?,
        net.parameter("mlp.act_fn.beta", &[])?,
        net.parameter("mlp.act_fn.eps", &[])?,
    ];
    let active = net.ops.tile_op(Xielu, &[up], &weights, width)?;
    net.linear("mlp.down_proj", active, [hidden, width], Bias::Never, Role::FeedForwardOutput)
}

/// Quadratic above zero, and exponential below.
#[derive(Debug)]
struct Xielu;

impl TileOp for Xielu {
    fn name(&self) -> &str {
        "xielu"
    }

    /// It works element by element, so it fuses into the matmul before it.
    fn footprint(&self) -> Footprint {
        Footprint::new([Reads::Tile]).granule(1).cost(10)
    }

    fn run(&self, tile: &dyn Operands, mut output: RowsMut<'_, f32>, _: &mut [f32]) {
        let [alpha_p, alpha_n, beta, eps] = [0, 1, 2, 3].map(|weight| tile.vector(weight)[0]);
        let softplus = |x: f32| x.max(0.0) + (-x.abs()).exp().ln_1p();
        let (above, below, input) = (softplus(alpha_p), beta + softplus(alpha_n), tile.input(0));
        for row in 0..output.rows() {
            for (out, &x) in output.row(row).iter_mut().zip(input.row(row)) {
                *out = beta * x + if x > 0.0 { above * x * x } else { below * (x.min(eps).exp_m1() - x) };
            }
        }
    }
}

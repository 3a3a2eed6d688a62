//! The model's equations. A row is a patch of the image, but for the first, whose last state is classified.
//!
//! ```text
//! x = [class token; Wp · patches] + positions
//! x ← x + Wo · attention(Wq · n, Wk · n, Wv · n)    where n = layer_norm(x)
//! x ← x + Wdown · gelu(Wup · n)                     where n = layer_norm(x)
//! logits = Wc · layer_norm(x[0])
//! ```

use corewise_graph::{
    Activation, Attention, DType, Error, Footprint, Graph, GraphBuilder, Mask, Operands, Reads, RowsMut, TileOp, Value,
};

use crate::settings::Settings;

/// `dtype` is that of the layers' matrices. The few others stay in `f32`.
pub(crate) fn build(settings: &Settings, dtype: DType) -> Result<Graph, Error> {
    let (mut net, hidden) = (Network { g: GraphBuilder::new(), settings }, settings.hidden);
    let mut x = net.embed()?;
    for layer in 0..settings.layers {
        x = net.layer(&format!("vit.encoder.layer.{layer}"), x, dtype)?;
    }
    net.g.scope("head");
    let x = net.g.gather(x)?;
    let embedding = net.norm("vit.layernorm", x)?;
    let logits = net.linear("classifier", embedding, [settings.labels.len(), hidden], DType::F32)?;
    net.g.output("embedding", embedding)?;
    net.g.output("logits", logits)?;
    net.g.finish(logits)
}

struct Network<'a> {
    g: GraphBuilder,
    settings: &'a Settings,
}

impl Network<'_> {
    /// A convolution whose stride is its size is a linear layer on patches.
    fn embed(&mut self) -> Result<Value, Error> {
        let (hidden, patch_len) = (self.settings.hidden, self.settings.patch_len());
        let patches = self.g.input("patches", patch_len)?;
        let x = self.linear("vit.embeddings.patch_embeddings.projection", patches, [hidden, patch_len], DType::F32)?;
        let token = self.g.vector("vit.embeddings.cls_token", DType::F32, hidden)?;
        let x = self.g.tile_op(ClassToken, &[x], &[token], hidden)?;
        let table = self.g.matrix("vit.embeddings.position_embeddings", DType::F32, self.settings.rows(), hidden)?;
        let positions = self.g.embed_position(table, 0)?;
        self.g.add(x, positions)
    }

    fn layer(&mut self, name: &str, x: Value, dtype: DType) -> Result<Value, Error> {
        let Settings { hidden, heads, ffn, .. } = *self.settings;
        self.g.scope(name);
        let n = self.norm(&format!("{name}.layernorm_before"), x)?;
        let mut project = |part| self.linear(&format!("{name}.attention.attention.{part}"), n, [hidden; 2], dtype);
        let (q, k, v) = (project("query")?, project("key")?, project("value")?);
        let kv = self.g.cache(k, v, heads)?;
        let mixed = self.g.attention(q, kv, Attention::default().mask(Mask::Full))?;
        let change = self.linear(&format!("{name}.attention.output.dense"), mixed, [hidden; 2], dtype)?;
        let x = self.g.add(x, change)?;

        let n = self.norm(&format!("{name}.layernorm_after"), x)?;
        let up = self.linear(&format!("{name}.intermediate.dense"), n, [ffn, hidden], dtype)?;
        let up = self.g.activate(up, Activation::Gelu)?;
        let change = self.linear(&format!("{name}.output.dense"), up, [hidden, ffn], dtype)?;
        self.g.add(x, change)
    }

    fn linear(&mut self, module: &str, x: Value, [outputs, inputs]: [usize; 2], dtype: DType) -> Result<Value, Error> {
        let weight = self.g.matrix(&format!("{module}.weight"), dtype, outputs, inputs)?;
        let y = self.g.matmul(x, weight)?;
        self.bias(module, y, outputs)
    }

    fn norm(&mut self, module: &str, x: Value) -> Result<Value, Error> {
        let gain = self.g.vector(&format!("{module}.weight"), DType::F32, self.settings.hidden)?;
        let y = self.g.layer_norm(x, gain, self.settings.eps)?;
        self.bias(module, y, self.settings.hidden)
    }

    fn bias(&mut self, module: &str, x: Value, len: usize) -> Result<Value, Error> {
        let bias = self.g.vector(&format!("{module}.bias"), DType::F32, len)?;
        self.g.add_bias(x, bias)
    }
}

/// Puts its weight in the place of each sequence's first row.
#[derive(Debug)]
struct ClassToken;

impl TileOp for ClassToken {
    fn name(&self) -> &str {
        "class_token"
    }

    fn footprint(&self) -> Footprint {
        Footprint::new([Reads::Tile]).granule(1)
    }

    fn run(&self, tile: &dyn Operands, mut output: RowsMut<'_, f32>, _: &mut [f32]) {
        let (patches, token) = (tile.input(0), &tile.vector(0)[tile.columns()]);
        for row in 0..output.rows() {
            output.row(row).copy_from_slice(if tile.position(row) == Some(0) { token } else { patches.row(row) });
        }
    }
}

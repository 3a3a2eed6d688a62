//! Random graphs of every op, with random weights.

use std::collections::HashMap;
use std::sync::Arc;

use corewise_graph::*;

use super::custom_ops::{Blend, Centre, Fold, Project, Reverse};

pub(super) const VOCABULARY: usize = 37;

/// SplitMix64, whose first choices a fuzzer can dictate.
pub(super) struct Random {
    state: u64,
    script: std::vec::IntoIter<u8>,
}

impl Random {
    pub(super) fn new(state: u64) -> Self {
        Self::scripted(state, &[])
    }

    pub(super) fn scripted(state: u64, script: &[u8]) -> Self {
        Self { state, script: Vec::from(script).into_iter() }
    }

    fn next(&mut self) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb) >> 20) as usize
    }

    pub(super) fn below(&mut self, end: usize) -> usize {
        self.script.next().map_or_else(|| self.next(), usize::from) % end
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn unit(&mut self) -> f32 {
        (self.next() % 2001) as f32 / 1000.0 - 1.0
    }
}

/// The row of a graph's input number `index` that goes with a token.
pub(super) fn input_row(index: usize, width: usize, token: u32) -> impl Iterator<Item = f32> {
    let mut random = Random::new(((index as u64) << 32) + u64::from(token));
    (0..width).map(move |_| random.unit())
}

/// What a graph may ask of its steps beside token ids.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demands {
    Nothing,
    /// The floats of [`input_row`].
    Inputs,
    /// Those, and each sequence in one step.
    WholeSequences,
}

pub(super) struct Model {
    pub(super) graph: Arc<Graph>,
    pub(super) tensors: HashMap<String, Vec<u8>>,
}

impl Model {
    pub(super) fn random(random: &mut Random, quantized: bool) -> Self {
        Self::demanding(random, quantized, Demands::Nothing)
    }

    pub(super) fn demanding(random: &mut Random, quantized: bool, demands: Demands) -> Self {
        let mut maker = Maker { demands, ..Maker::new(random, quantized) };
        let output = maker.network().unwrap();
        maker.finish(output)
    }
}

pub(super) struct Maker<'a> {
    pub(super) g: GraphBuilder,
    random: &'a mut Random,
    quantized: bool,
    demands: Demands,
    tensors: HashMap<String, Vec<u8>>,
    /// Every value so far, with its width.
    values: Vec<(Value, usize)>,
    /// Every layer of the cache so far, with its heads and their size.
    caches: Vec<(Kv, usize, usize)>,
}

impl<'a> Maker<'a> {
    pub(super) fn new(random: &'a mut Random, quantized: bool) -> Self {
        Self {
            g: GraphBuilder::new(),
            random,
            quantized,
            demands: Demands::Nothing,
            tensors: HashMap::new(),
            values: Vec::new(),
            caches: Vec::new(),
        }
    }

    pub(super) fn finish(self, output: Value) -> Model {
        Model { graph: Arc::new(self.g.finish(output).unwrap()), tensors: self.tensors }
    }

    fn network(&mut self) -> Result<Value, Error> {
        let width = self.width();
        let (tokens, positions) = (self.matrix(VOCABULARY, width, 1.0)?, self.matrix(160, width, 1.0)?);
        self.values = vec![(self.g.embed_position(positions, 2)?, width), (self.g.embed(tokens)?, width)];
        if self.random.below(4) == 0 {
            let name = self.store(DType::F16, VOCABULARY * width, 1.0);
            let table = self.g.table(&name, DType::F16, VOCABULARY, width)?;
            self.values.push((self.g.embed(table)?, width));
        }
        for index in 0..if self.demands == Demands::Nothing { 0 } else { self.random.below(3) } {
            let width = self.random.pick(&[width, 43]);
            self.values.push((self.g.input(&format!("input {index}"), width)?, width));
        }
        for _ in 0..2 + self.random.below(14) {
            let value = if self.random.below(6) == 0 { self.tile_op()? } else { self.op()? };
            self.values.push(value);
        }
        for index in 0..self.random.pick(&[0, 0, 1, 3]) {
            let (x, _) = self.random.pick(&self.values);
            let x = if self.random.below(2) == 0 { self.g.gather(x)? } else { x };
            self.g.output(&format!("output {index}"), x)?;
        }
        Ok(self.values[self.values.len() - 1].0)
    }

    fn width(&mut self) -> usize {
        self.random.pick(&[6, 43, 64, 96, 172, 256, 256, 512])
    }

    /// Mostly the newest value, so that chains form, and sometimes an old one, so that values stay alive.
    fn operand(&mut self) -> (Value, usize) {
        if self.random.below(4) > 0 { self.values[self.values.len() - 1] } else { self.random.pick(&self.values) }
    }

    fn op(&mut self) -> Result<(Value, usize), Error> {
        let (x, width) = self.operand();
        let alike: Vec<Value> = self.values.iter().filter(|(_, w)| *w == width).map(|(value, _)| *value).collect();
        let part = if width % 32 == 0 && self.random.below(3) == 0 { 32 } else { width };
        let other_width = self.width();
        let value = match self.random.below(21) {
            0 if self.random.below(2) == 0 => return self.pruned(x, width),
            0..3 => return Ok((self.project(x, width, other_width)?, other_width)),
            3 | 4 => return self.attention(x, width),
            5 => return Ok((self.g.custom(x, Arc::new(Reverse), other_width)?, other_width)),
            6 => {
                let gain = self.vector(part)?;
                match self.random.below(4) {
                    0 => self.g.rms_norm(x, gain, 0.1)?,
                    1 => self.g.layer_norm(x, gain, 0.1)?,
                    2 => self.g.plain_rms_norm(x, part, 0.1)?,
                    _ => self.g.l2_norm(x, part, 0.1)?,
                }
            }
            7 | 11 => {
                let len = self.random.pick(&[part, part, 1]);
                let vector = self.vector(len)?;
                if self.random.below(2) == 0 { self.g.add_bias(x, vector)? } else { self.g.mul_vector(x, vector)? }
            }
            8 => self.g.add(x, self.random.pick(&alike))?,
            9 => {
                let gate = self.g.activate(self.random.pick(&alike), Activation::Tanh)?;
                self.g.mul(x, gate)?
            }
            10 => self.g.scale(x, -0.7)?,
            12 => self.g.scale_by_position(x, 0.2, 7)?,
            13 => {
                let first = self.random.below(width);
                let len = other_width.min(width - first);
                return Ok((self.g.columns(x, first..first + len)?, len));
            }
            14 => self.convolve(x, width)?,
            15 => return self.delta_rule(x, width),
            18 | 19 => return self.mixture(x, width),
            20 => {
                let gate = self.project(x, width, 1).and_then(|gate| self.g.activate(gate, Activation::Sigmoid))?;
                self.g.scale_rows(x, gate)?
            }
            16 if !self.caches.is_empty() => {
                let (kv, kv_heads, head_dim) = self.random.pick(&self.caches);
                let queries = self.project(x, width, 2 * kv_heads * head_dim)?;
                return self.attend(queries, 2 * kv_heads * head_dim, kv, Attention::default().scale(0.05));
            }
            _ => {
                use Activation::{ClampedLinear, ClampedSwish, Relu, Silu};
                self.g.activate(x, self.random.pick(&[Silu, Relu, ClampedSwish, ClampedLinear]))?
            }
        };
        Ok((value, width))
    }

    /// An op from outside, with each kind of read and of weight.
    fn tile_op(&mut self) -> Result<(Value, usize), Error> {
        let (x, width) = self.operand();
        let alike: Vec<Value> = self.values.iter().filter(|(_, w)| *w == width).map(|(value, _)| *value).collect();
        let other = self.random.pick(&alike);
        match self.random.below(if self.demands == Demands::WholeSequences { 6 } else { 3 }) {
            0 => Ok((self.blend(x, other, width)?, width)),
            1 => {
                let heads = (1..=self.random.pick(&[2, 8, 32])).rfind(|heads| width % heads == 0).unwrap();
                let (ours, theirs) = (self.random.pick(&[1, 6, 32, 40]), width / heads);
                Ok((self.g.tile_op(Fold { ours, theirs }, &[x], &[], heads * ours)?, heads * ours))
            }
            2 => {
                let to = self.random.pick(&[6, 43, 96]);
                let matrix = self.matrix(to, width, (3.0 / width as f32).sqrt())?;
                Ok((self.g.tile_op(Project { inputs: width }, &[x], &[matrix], to)?, to))
            }
            _ => Ok((self.g.tile_op(Centre, &[x, other], &[], width)?, width)),
        }
    }

    fn blend(&mut self, a: Value, b: Value, width: usize) -> Result<Value, Error> {
        let factors = self.vector(width)?;
        self.g.tile_op(Blend, &[a, b], &[factors], width)
    }

    pub(super) fn project(&mut self, x: Value, from: usize, to: usize) -> Result<Value, Error> {
        let weight = self.matrix(to, from, (3.0 / from as f32).sqrt())?;
        self.g.matmul(x, weight)
    }

    pub(super) fn attention(&mut self, x: Value, width: usize) -> Result<(Value, usize), Error> {
        let (head_dim, kv_heads) = (self.random.pick(&[6, 32, 64]), 1 + self.random.below(4));
        let heads = kv_heads * (1 + self.random.below(4));
        let mut queries = self.project(x, width, heads * head_dim)?;
        let (mut keys, values) =
            (self.project(x, width, kv_heads * head_dim)?, self.project(x, width, kv_heads * head_dim)?);
        let mut options = Attention::default().scale(0.3 / (head_dim as f32).sqrt());
        if self.random.below(3) > 0 {
            let frequencies: Vec<f32> =
                (0..self.random.pick(&[2, head_dim / 2])).map(|i| 0.8f32.powi(i as i32)).collect();
            let angles = self.g.scaled_rope_angles(&frequencies, self.random.pick(&[1.0, 1.2]))?;
            let pairs = self.random.pick(&[RopePairs::Adjacent, RopePairs::Halves]);
            queries = self.g.partial_rope(queries, angles, pairs, head_dim)?;
            keys = self.g.partial_rope(keys, angles, pairs, head_dim)?;
        } else {
            options =
                options.bias(RelativeBias::from_fn(heads, 5, |head, distance| (head as f32 + distance as f32).cos()));
        }
        if self.random.below(3) == 0 {
            options = options.sinks(self.vector(heads)?);
        }
        let kv = self.g.cache(keys, values, kv_heads)?;
        self.caches.push((kv, kv_heads, head_dim));
        self.attend(queries, heads * head_dim, kv, options)
    }

    fn attend(&mut self, queries: Value, width: usize, kv: Kv, options: Attention) -> Result<(Value, usize), Error> {
        let mask = self.random.pick(&[Mask::Causal, Mask::Causal, Mask::Window(1), Mask::Window(9), Mask::Window(65)]);
        Ok((self.g.attention(queries, kv, options.mask(mask))?, width))
    }

    pub(super) fn convolve(&mut self, x: Value, width: usize) -> Result<Value, Error> {
        let taps = self.random.pick(&[1, 3, 4, 4, MAX_TAPS]);
        let name = self.store(DType::F32, width * taps, (2.0 / taps as f32).sqrt());
        let filter = self.g.filter(&name, DType::F32, width, taps)?;
        self.g.convolve(x, filter)
    }

    /// With keys no longer than 1, and gates within their ranges, so that the state stays bounded.
    pub(super) fn delta_rule(&mut self, x: Value, width: usize) -> Result<(Value, usize), Error> {
        let (key_dim, value_dim) = (self.random.pick(&[5, 16, 32]), self.random.pick(&[6, 32, 40, 64]));
        let key_heads = 1 + self.random.below(3);
        let heads = key_heads * (1 + self.random.below(2));
        let mut unit = || self.project(x, width, key_heads * key_dim).and_then(|x| self.g.l2_norm(x, key_dim, 0.1));
        let (queries, keys) = (unit()?, unit()?);
        let mut gate = |function| self.project(x, width, heads).and_then(|x| self.g.activate(x, function));
        let (rate, beta) = (gate(Activation::Softplus)?, gate(Activation::Sigmoid)?);
        let log_decay = self.g.scale(rate, -0.2)?;
        let mut values = self.project(x, width, heads * value_dim)?;
        if self.random.below(2) == 0 {
            values = self.convolve(values, heads * value_dim)?;
        }
        let order = self.random.pick(&[HeadOrder::Grouped, HeadOrder::Tiled]);
        let result = self.g.delta_rule(DeltaRule { queries, keys, values, log_decay, beta, key_heads, order })?;
        Ok((result, heads * value_dim))
    }

    /// Its router waits for `x`, but gets its logits from a table: rounding must not change which experts are chosen.
    pub(super) fn mixture(&mut self, x: Value, width: usize) -> Result<(Value, usize), Error> {
        let (experts, inner, outer) =
            (1 + self.random.below(9), self.random.pick(&[16, 96, 256]), self.random.pick(&[48, 64]));
        let name = self.store(DType::F32, VOCABULARY * experts, 2.0);
        let logits = self.g.matrix(&name, DType::F32, VOCABULARY, experts).and_then(|table| self.g.embed(table))?;
        let zeros = self.project(x, width, experts).and_then(|x| self.g.scale(x, 0.0))?;
        let (logits, bias) = (self.g.add(logits, zeros)?, self.vector(experts)?);
        let sigmoid = Scoring::Sigmoid {
            bias: self.random.pick(&[None, Some(bias)]),
            normalize: self.random.pick(&[None, Some(0.1)]),
        };
        let scoring = self.random.pick(&[Scoring::Softmax, Scoring::TopSoftmax, sigmoid, sigmoid]);
        let routing = self.g.route(logits, 1 + self.random.below(experts.min(4)), scoring)?;

        let project = |this: &mut Self, x, from: usize, to| {
            let (name, dtype) = this.store_matrix(experts * to, from, (3.0 / from as f32).sqrt());
            this.g.experts(&name, dtype, experts, to, from).and_then(|weight| this.g.expert_matmul(x, weight, routing))
        };
        let gate = project(self, x, width, inner).and_then(|gate| self.g.activate(gate, Activation::Tanh))?;
        let up = project(self, x, width, inner)?;
        let blends = self.demands != Demands::Nothing && self.random.below(4) == 0;
        let mixed = if blends { self.blend(gate, up, inner)? } else { self.g.mul(gate, up)? };
        let mut changes = project(self, mixed, inner, outer)?;
        if self.random.below(2) == 0 {
            let (biases, factors) = (self.vector(experts * outer)?, self.vector(experts)?);
            changes = self.g.add_expert_bias(changes, biases, routing)?;
            changes = self.g.scale_by_expert(changes, factors, routing)?;
        }
        // A second reader of the routing, which may need rows that the first does not.
        self.values.push((self.g.combine(mixed, routing)?, inner));
        Ok((self.g.combine(changes, routing)?, outer))
    }

    /// What it prunes waits for `x`, but comes from a table: rounding must not change which inputs are kept.
    fn pruned(&mut self, x: Value, width: usize) -> Result<(Value, usize), Error> {
        let (inner, outer) = (self.random.pick(&[43, 64, 576]), self.width());
        let name = self.store(DType::F32, VOCABULARY * width, 1.0);
        let exact = self.g.matrix(&name, DType::F32, VOCABULARY, width).and_then(|table| self.g.embed(table))?;
        let exact = self.g.scale(x, 0.0).and_then(|zeros| self.g.add(exact, zeros))?;
        let kept = self.g.prune(exact, 1 + self.random.below(width))?;
        let mut project = |x, from: usize, to| {
            let weight = loop {
                let (name, dtype) = self.store_matrix(to, from, (3.0 / from as f32).sqrt());
                if let Ok(weight) = self.g.matrix_by_column(&name, dtype, to, from) {
                    break weight;
                }
            };
            self.g.sparse_matmul(x, weight)
        };
        let (first, second) = (project(kept, width, inner)?, project(kept, width, inner)?);
        let last = project(first, inner, outer)?;
        self.values.push((second, inner));
        Ok((last, outer))
    }

    /// Weights from `-size` to `size`.
    pub(super) fn matrix(&mut self, rows: usize, cols: usize, size: f32) -> Result<Weight, Error> {
        let (name, dtype) = self.store_matrix(rows, cols, size);
        self.g.matrix(&name, dtype, rows, cols)
    }

    fn store_matrix(&mut self, rows: usize, cols: usize, size: f32) -> (String, DType) {
        let usable =
            |dtype: &DType| cols.is_multiple_of(dtype.block_len()) && (self.quantized || dtype.block_len() == 1);
        let dtypes: Vec<DType> = DType::ALL.iter().copied().filter(usable).collect();
        let dtype = self.random.pick(&dtypes);
        (self.store(dtype, rows * cols, size), dtype)
    }

    fn vector(&mut self, len: usize) -> Result<Weight, Error> {
        let dtype = self.random.pick(&[DType::F32, DType::F16]);
        let name = self.store(dtype, len, 1.0);
        self.g.vector(&name, dtype, len)
    }

    pub(super) fn store(&mut self, dtype: DType, len: usize, size: f32) -> String {
        // Encoding is slow, so long tensors repeat an odd number of blocks.
        let values: Vec<f32> = (0..len.min(4099usize.div_ceil(dtype.block_len()) * dtype.block_len()))
            .map(|_| self.random.unit() * size)
            .collect();
        let mut bytes = vec![0; dtype.row_bytes(values.len()).unwrap()];
        if dtype.can_encode() {
            dtype.encode(&values, &mut bytes);
        } else {
            bytes.chunks_mut(dtype.block_bytes()).for_each(|block| self.draw_block(dtype, size, block));
        }
        let bytes = bytes.iter().copied().cycle().take(dtype.row_bytes(len).unwrap()).collect();
        let name = format!("w{}", self.tensors.len());
        self.tensors.insert(name.clone(), bytes);
        name
    }

    /// Floats from -1 to 1, in which no row is a copy of another.
    #[allow(dead_code, reason = "the fuzzer shares this file, and does without")]
    pub(super) fn store_unrepeated(&mut self, len: usize) -> String {
        let name = format!("w{}", self.tensors.len());
        let bytes = (0..len).flat_map(|_| (self.random.unit() * self.random.unit()).to_le_bytes()).collect();
        self.tensors.insert(name.clone(), bytes);
        name
    }

    /// Any bytes are a block, so they are drawn until its values are of about the right size.
    fn draw_block(&mut self, dtype: DType, size: f32, block: &mut [u8]) {
        let mut values = vec![0.0; dtype.block_len()];
        while !(values.iter().all(|x: &f32| x.abs() <= size) && values.iter().any(|x| x.abs() > size / 16.0)) {
            block.fill_with(|| (self.random.unit() * 128.0).floor() as i8 as u8);
            dtype.decode(block, &mut values);
        }
    }
}

//! Each kernel on each ISA against its scalar reference, on arbitrary bytes, shapes and extremes.

mod approximations;
mod recurrences;
mod sparse;

use corewise_kernels::{
    Activation, AttentionSpec, DType, Elementwise, Isa, KvHalf, KvHead, KvSlots, KvType, Mask, NormKind,
    PAGE_POSITIONS, PANEL_ROWS, Packed, Pages, Queries, RelativeBias, RopePairs, Rows, RowsMut, attention, elementwise,
    matmul, norm, quantize, rope,
};

use crate::input::Input;

/// The first byte picks the kernel.
pub fn kernels(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    match input.below(DType::ALL.len() + 9).checked_sub(9) {
        Some(index) => multiply(DType::ALL[index], &mut input),
        None => input.pick(&[
            attend,
            attend,
            map_rows,
            encode,
            recurrences::convolution,
            recurrences::delta,
            sparse::multiply,
            approximations::rotate,
            approximations::choose,
        ])(&mut input),
    }
    true
}

fn isas() -> impl Iterator<Item = Isa> {
    Isa::available().filter(|isa| !isa.rounds_to_bf16())
}

/// NaNs need not agree in their payloads.
fn same(a: &[f32], b: &[f32]) -> bool {
    a.iter().zip(b).all(|(a, b)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()))
}

fn decode(dtype: DType, stored: &[u8]) -> Vec<f32> {
    let mut values = vec![0.0; stored.len() / dtype.block_bytes() * dtype.block_len()];
    dtype.decode(stored, &mut values);
    values
}

/// The largest term in a block's weights, which is what rounding goes by. A stored minimum can cancel most of a weight.
fn largest_term(dtype: DType, block: &[u8]) -> f64 {
    let half = |at: usize| f64::from(decode(DType::F16, &block[at..at + 2])[0].abs());
    let minimum = match dtype {
        DType::Q4_1 | DType::Q5_1 => half(2),
        DType::Q4_K | DType::Q5_K => 63.0 * half(2),
        DType::Q2_K => 15.0 * half(82),
        _ => 0.0,
    };
    2.0 * minimum + f64::from(decode(dtype, block).iter().fold(0.0, |most, w| w.abs().max(most)))
}

fn multiply(dtype: DType, input: &mut Input<'_>) {
    let (features, tokens) = (1 + input.below(80), 1 + input.below(20));
    let (cols, size) =
        ((1 + 3 * input.below(256)).next_multiple_of(dtype.block_len()), input.pick(&[0.0, 1e-20, 1.0, 6e4]));
    let values = if size == 0.0 { input.any_floats(tokens * cols) } else { input.floats(tokens * cols, size) };
    let stored = input.bytes(dtype.row_bytes(features * cols).unwrap());
    let mut bytes = vec![0; Packed::size(dtype, features, cols)];
    let packed = Packed::pack(dtype, cols, &stored, &mut bytes);
    let (element, token, feature) = (dtype.activation_type(), input.below(tokens), input.below(features));

    let row = stored.chunks(stored.len() / features).nth(feature).unwrap();
    let (weights, mut unpacked) = (decode(dtype, row), vec![0.0; cols]);
    packed.decode_row(feature, &mut unpacked);
    assert!(same(&unpacked, &weights), "packing changed a {dtype} weight");

    for isa in isas() {
        let row_bytes = element.row_bytes(cols);
        let mut words = vec![0u32; tokens * row_bytes / 4];
        quantize(isa, element, Rows::new(&values, cols), RowsMut::new(&mut words, row_bytes / 4).cast());
        let (activations, mut out) = (Rows::new(&words, row_bytes / 4).cast(), vec![0.0; tokens * features]);
        matmul(isa, packed, activations, RowsMut::new(&mut out, features));

        let first = feature - feature % PANEL_ROWS;
        let (got, mut alone) = (&out[token * features..][first..features], vec![0.0; features - first]);
        let one_token = activations.slice(token..token + 1, 0..row_bytes);
        matmul(isa, packed.slice(first..features), one_token, RowsMut::new(&mut alone, features - first));
        assert!(same(got, &alone), "{isa} {dtype}: one token differs from {tokens}");

        let mut x = vec![0.0; cols];
        element.decode(activations.row(token), &mut x);
        let want: f64 = weights.iter().zip(&x).map(|(&w, &x)| f64::from(w) * f64::from(x)).sum();
        let blocks = row.chunks(dtype.block_bytes()).zip(x.chunks(dtype.block_len()));
        let size: f64 =
            blocks.map(|(w, x)| largest_term(dtype, w) * x.iter().map(|&x| f64::from(x.abs())).sum::<f64>()).sum();
        // The worst case of a rounding for each block and a few within it, and of underflow.
        let tolerance = (size * f64::from(f32::EPSILON) + 1e-30) * (8 + cols / dtype.block_len()) as f64;
        let got = f64::from(got[feature - first]);
        // Only MXFP4's scales reach so far that a block's sum overflows before the activations' scale is applied.
        if dtype == DType::MXFP4 && weights.iter().any(|weight| weight.abs() > f32::MAX / (32.0 * 127.0)) {
            continue;
        }
        if !want.is_finite() {
            assert!(!got.is_finite(), "{isa} {dtype} lost a NaN or an infinity");
        } else if size < 1e37 {
            assert!((got - want).abs() <= tolerance, "{isa} {dtype}: got {got}, want {want} within {tolerance}");
        }
    }
}

/// Runs `kernel` on each ISA, and holds the results to the first one's, which is the scalar one.
fn agree(tolerance: impl Fn(f32) -> f32, kernel: impl Fn(Isa) -> Vec<f32>) {
    let mut results = isas().map(|isa| (isa, kernel(isa)));
    let (_, reference) = results.next().unwrap();
    for (isa, result) in results {
        for (&got, &want) in result.iter().zip(&reference) {
            assert!((got - want).abs() <= tolerance(want), "{isa}: got {got}, want {want}");
        }
    }
}

fn attend(input: &mut Input<'_>) {
    let (head_dim, group, kv_type) = (1 + input.below(130), 1 + input.below(9), input.pick(KvType::ALL));
    let (tokens, before, window) =
        (1 + input.below(9), input.below(256) * input.pick(&[0, 1, 3]), 1 + input.below(200));
    let mut spec =
        AttentionSpec::new(head_dim, group).with_mask(input.pick(&[Mask::Causal, Mask::Full, Mask::Window(window)]));
    if let Some(reach) = input.below(200).checked_sub(100) {
        spec =
            spec.with_bias(RelativeBias::from_fn(group, reach, |head, distance| (head as f32 + distance as f32).sin()));
    }
    let (len, width, size) = (before + tokens, group * head_dim, input.pick(&[1e-6, 1.0, 6e4]));
    let (queries, keys, values) =
        (input.floats(tokens * width, 4.0), input.floats(len * head_dim, 2.0), input.floats(len * head_dim, size));
    let unwritten = input.bytes(kv_type.half_bytes(head_dim));
    let sinks = (input.below(2) == 1).then(|| input.floats(group, 30.0));

    let run = |isa: Isa, page: &dyn Fn(usize) -> [Vec<u8>; 2]| {
        let pages: Vec<_> = (0..len.div_ceil(PAGE_POSITIONS)).map(page).collect();
        let head = |index: usize| KvHead::new(&pages[index][0], &pages[index][1]);
        let (mut out, mut scratch) = (vec![0.0; queries.len()], vec![f32::NAN; spec.scratch_len()]);
        let queries = Queries::new(Rows::new(&queries, width), before, 0).with_sinks(sinks.as_deref());
        attention(isa, &spec, queries, Pages::new(kv_type, len, &head), RowsMut::new(&mut out, width), &mut scratch);
        out
    };
    let written = |isa: Isa, index: usize| {
        [(KvHalf::Keys, &keys), (KvHalf::Values, &values)].map(|(half, all)| {
            let (rows, mut bytes) = (all.chunks(PAGE_POSITIONS * head_dim).nth(index).unwrap(), unwritten.clone());
            KvSlots::new(kv_type, half, head_dim, &mut bytes, 0..rows.len() / head_dim)
                .write(isa, Rows::new(rows, head_dim));
            bytes
        })
    };
    agree(|_| 2e-4 * size, |isa| run(isa, &|index| written(isa, index)));
    // Pages of any bytes give any result, but must give one.
    run(Isa::best(), &|_| [unwritten.clone(), unwritten.clone()]);
}

fn map_rows(input: &mut Input<'_>) {
    let (len, op, size) = (2 + 2 * input.below(80), input.below(14), input.pick(&[1e-3, 1.0, 100.0, 1e15]));
    let (x, other) = (input.floats(2 * len, size), input.floats(2 * len, 1.0));
    let (rows, others) = (Rows::new(&x, len), Rows::new(&other, len));
    let functions = [Activation::Silu, Activation::Gelu, Activation::GeluTanh, Activation::Relu, Activation::Tanh];
    let kernel = |isa: Isa| {
        let mut result = vec![0.0; x.len()];
        let out = RowsMut::new(&mut result, len);
        match op {
            0..5 => elementwise(isa, Elementwise::Activate(functions[op]), rows, out),
            5 => elementwise(isa, Elementwise::Add(others), rows, out),
            6 => elementwise(isa, Elementwise::Mul(others), rows, out),
            7 => elementwise(isa, Elementwise::AddRow(&other[..len]), rows, out),
            8 | 9 => norm(isa, [NormKind::Rms, NormKind::Layer][op - 8], &other[..len], 1e-2 * size * size, rows, out),
            10 | 11 => rope(isa, [RopePairs::Adjacent, RopePairs::Halves][op - 10], others, rows, out),
            12 => elementwise(isa, Elementwise::Activate(Activation::ClampedSwish), rows, out),
            _ => elementwise(isa, Elementwise::Activate(Activation::ClampedLinear), rows, out),
        }
        result
    };
    agree(|want| 2e-5 * (1.0 + want.abs()), kernel);
}

/// Any floats must encode. Those of ordinary size must come back within a share of the largest.
fn encode(input: &mut Input<'_>) {
    let encodable: Vec<DType> = DType::ALL.iter().copied().filter(|dtype| dtype.can_encode()).collect();
    let (dtype, size) = (input.pick(&encodable), input.pick(&[1.0, 1e3]));
    let (values, mut stored) = (input.floats(256, size), vec![0; dtype.row_bytes(256).unwrap()]);
    dtype.encode(&input.any_floats(256), &mut stored);
    dtype.encode(&values, &mut stored);
    let squares: f32 = decode(dtype, &stored).iter().zip(&values).map(|(got, want)| (got - want).powi(2)).sum();
    assert!((squares / 256.0).sqrt() <= 0.3 * size, "{dtype} errs by {}", (squares / 256.0).sqrt());
}

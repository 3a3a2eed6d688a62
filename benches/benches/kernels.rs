//! Each format's decode and prefill kernel, and attention over each kind of page, on one thread.
//!
//! `COREWISE_ISA` names an instruction set other than the best.

use std::{env, hint::black_box, time::Duration};

use corewise_kernels::{
    ActivationType, AttentionSpec, DType, Isa, KvHalf, KvHead, KvSlots, KvType, PAGE_POSITIONS, Packed, Pages, Queries,
    Rows, RowsMut, attention, matmul, quantize,
};
use criterion::{Criterion, Throughput};

/// A tile's output and input features.
const ROWS: usize = 128;
const COLS: usize = 2048;
/// Larger than most caches, so that tiles come from memory as a model's do.
const WEIGHT_BYTES: usize = 256 << 20;
/// In every format, this byte over and over makes ordinary weights: no denormal, which would be slow.
const WEIGHT_BYTE: u8 = 0x2c;

fn floats(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index as f32).sin()).collect()
}

/// Decode counts bytes of weights, and the others multiply-adds.
fn matmuls(criterion: &mut Criterion, isa: Isa) {
    let memory = vec![WEIGHT_BYTE; WEIGHT_BYTES];
    let memory = &memory[memory.as_ptr().align_offset(64)..];
    for (name, tokens) in [("decode", 1), ("batch-4", 4), ("prefill", 96)] {
        let mut group = criterion.benchmark_group(name);
        for &dtype in DType::ALL {
            let (element, bytes) = (dtype.activation_type(), Packed::size(dtype, ROWS, COLS));
            let (values, words) = (floats(tokens * COLS), element.row_bytes(COLS) / size_of::<f32>());
            let (mut input, mut out) = (values[..tokens * words].to_vec(), vec![0.0; tokens * ROWS]);
            if element != ActivationType::F32 {
                quantize(isa, element, Rows::new(&values, COLS), RowsMut::new(&mut input, words).cast());
            }
            let multiplies = Throughput::Elements((tokens * ROWS * COLS) as u64);
            group.throughput(if tokens == 1 { Throughput::BytesDecimal(bytes as u64) } else { multiplies });
            let mut tiles = memory.chunks_exact(bytes).cycle();
            group.bench_function(dtype.name(), |bencher| {
                bencher.iter(|| {
                    let weights = Packed::new(dtype, ROWS, COLS, tiles.next().expect("a cycle has no end"));
                    matmul(isa, weights, Rows::new(&input, words).cast(), RowsMut::new(black_box(&mut out), ROWS));
                });
            });
        }
    }
}

/// One key/value head that serves eight query heads. It counts multiply-adds.
fn attend(criterion: &mut Criterion, isa: Isa) {
    const HEAD_DIM: usize = 64;
    let (spec, values) = (AttentionSpec::new(HEAD_DIM, 8), floats(PAGE_POSITIONS * HEAD_DIM));
    let (width, mut scratch) = (spec.group_width(), vec![0.0; spec.scratch_len()]);
    for (name, tokens, len) in [("decode-256", 1, 256), ("decode-4096", 1, 4096), ("prefill-4096", 16, 4096)] {
        let mut group = criterion.benchmark_group(format!("attention-{name}"));
        group.throughput(Throughput::Elements((2 * tokens * width * len) as u64));
        for &kv_type in KvType::ALL {
            let half = |half| {
                let mut bytes = vec![0; kv_type.half_bytes(HEAD_DIM)];
                let slots = KvSlots::new(kv_type, half, HEAD_DIM, &mut bytes, 0..PAGE_POSITIONS);
                slots.write(isa, Rows::new(&values, HEAD_DIM));
                bytes
            };
            let pages = vec![[KvHalf::Keys, KvHalf::Values].map(half); len / PAGE_POSITIONS];
            let page = |index: usize| KvHead::new(&pages[index][0], &pages[index][1]);
            let (queries, mut out) = (floats(tokens * width), vec![0.0; tokens * width]);
            group.bench_function(kv_type.name(), |bencher| {
                bencher.iter(|| {
                    let queries = Queries::new(Rows::new(&queries, width), len - tokens, 0);
                    let out = RowsMut::new(black_box(&mut out), width);
                    attention(isa, &spec, queries, Pages::new(kv_type, len, &page), out, &mut scratch);
                });
            });
        }
    }
}

/// Decode over pages that are too many for the caches, and lie as a model's do. It counts multiply-adds.
fn attend_from_memory(criterion: &mut Criterion, isa: Isa) {
    const PAGES: usize = 64;
    const PAGE_BYTES: usize = 2 << 20;
    let mut group = criterion.benchmark_group("attention-from-memory");
    for (head_dim, queries) in [(64, 1), (64, 2), (64, 4), (64, 8), (128, 3), (256, 4)] {
        let (spec, values) = (AttentionSpec::new(head_dim, queries), floats(PAGE_POSITIONS * head_dim));
        let (width, mut scratch) = (spec.group_width(), vec![0.0; spec.scratch_len()]);
        group.throughput(Throughput::Elements((2 * width * PAGES * PAGE_POSITIONS) as u64));
        for &kv_type in KvType::ALL {
            let (len, mut head) = (kv_type.half_bytes(head_dim), 0);
            let (queries, mut out, mut memory) = (floats(width), vec![0.0; width], None);
            let heads = PAGE_BYTES / (2 * len);
            group.bench_function(format!("{head_dim}x{}/{kv_type}", width / head_dim), |bencher| {
                let memory: &Vec<u8> = memory.get_or_insert_with(|| {
                    let mut bytes = vec![0; 2 * len];
                    for (half, bytes) in [KvHalf::Keys, KvHalf::Values].into_iter().zip(bytes.chunks_mut(len)) {
                        KvSlots::new(kv_type, half, head_dim, bytes, 0..PAGE_POSITIONS)
                            .write(isa, Rows::new(&values, head_dim));
                    }
                    bytes.repeat(PAGES * heads)
                });
                bencher.iter(|| {
                    head = (head + 1) % heads;
                    let page = |index: usize| {
                        let (keys, values) = memory[(index * heads + head) * 2 * len..][..2 * len].split_at(len);
                        KvHead::new(keys, values)
                    };
                    let queries = Queries::new(Rows::new(&queries, width), PAGES * PAGE_POSITIONS - 1, 0);
                    let (pages, out) = (Pages::new(kv_type, PAGES * PAGE_POSITIONS, &page), black_box(&mut out));
                    attention(isa, &spec, queries, pages, RowsMut::new(out, width), &mut scratch);
                });
            });
        }
    }
}

fn main() -> Result<(), corewise_kernels::Error> {
    let isa = env::var("COREWISE_ISA").map_or_else(|_| Ok(Isa::best()), |name| name.parse())?;
    let brief = Criterion::default().warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    let mut criterion = brief.sample_size(20).nresamples(10_000).configure_from_args();
    matmuls(&mut criterion, isa);
    attend(&mut criterion, isa);
    attend_from_memory(&mut criterion, isa);
    criterion.final_summary();
    Ok(())
}

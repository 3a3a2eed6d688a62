//! The kernels of rotated, budgeted and limited attention.

use corewise_kernels::{
    AttentionSpec, KvHead, KvType, PAGE_POSITIONS, Pages, Queries, Rows, RowsMut, bounds_bytes, hadamard, key_bounds,
    select_pages, selection_scratch_len, tally_attention, tally_scratch_len,
};

use super::{agree, isas};
use crate::input::Input;

pub(super) fn rotate(input: &mut Input<'_>) {
    let len = 16 << input.below(6);
    let x = input.floats(2 * len, 1.0);
    let kernel = |isa| {
        let mut out = vec![0.0; x.len()];
        hadamard(isa, len, Rows::new(&x, 2 * len), RowsMut::new(&mut out, 2 * len));
        out
    };
    agree(|_| 1e-5, kernel);
}

/// Keys of any bytes and queries of any floats must give distinct candidates, which become indices, and some tally.
pub(super) fn choose(input: &mut Input<'_>) {
    let (head_dim, group, kv_type) = (1 + input.below(70), 1 + input.below(10), input.pick(KvType::ALL));
    let (spec, pages) = (AttentionSpec::new(head_dim, group), 2 + input.below(140));
    let (count, queries) = (1 + input.below(pages - 1), input.any_floats(group * head_dim));
    let keys = [(); 3].map(|()| input.bytes(kv_type.half_bytes(head_dim)));
    for isa in isas() {
        let bounds = keys.each_ref().map(|keys| {
            let mut bounds = vec![0; bounds_bytes(head_dim)];
            key_bounds(isa, kv_type, head_dim, keys, &mut bounds);
            bounds
        });
        let (mut chosen, mut scratch) = (vec![0.0; count], vec![f32::NAN; selection_scratch_len(&spec, count)]);
        select_pages(isa, &spec, &queries, 1..pages, &|page| &bounds[page % 3], &mut chosen, &mut scratch);
        assert!(chosen[0] >= 1.0 && chosen.is_sorted_by(|a, b| a < b) && chosen[count - 1] < pages as f32);

        let (page, len) = (|page: usize| KvHead::new(&keys[page], &keys[page]), PAGE_POSITIONS + count.min(128));
        let (queries, pages) =
            (Queries::new(Rows::new(&queries, queries.len()), len - 1, 0), Pages::new(kv_type, len, &page));
        let mut scratch = vec![f32::NAN; tally_scratch_len(&spec, len)];
        tally_attention(isa, &spec, queries, pages, 0.5, &mut [0.0; PAGE_POSITIONS], &mut scratch);
    }
}

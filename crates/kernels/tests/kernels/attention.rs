//! Attention over pages.

use std::ops::Range;

use corewise_kernels::*;
use proptest::prelude::*;

use crate::guarded::Guarded;
use crate::support::{Random, assert_near, bits, cases, isas};

/// One head's keys and values, in pages whose unwritten slots hold NaN.
pub(crate) struct Cache {
    isa: Isa,
    kv_type: KvType,
    pub(crate) pages: Vec<[Guarded<u8>; 2]>,
    sinks: Option<Vec<f32>>,
}

impl Cache {
    pub(crate) fn new(isa: Isa, kv_type: KvType, head_dim: usize, keys: &[f32], values: &[f32]) -> Self {
        let write = |half, rows: &[f32]| {
            let mut bytes = Guarded::filled(kv_type.half_bytes(head_dim), 0xff);
            let slots = KvSlots::new(kv_type, half, head_dim, &mut bytes, 0..rows.len() / head_dim);
            assert!(slots.write(isa, Rows::new(rows, head_dim)));
            bytes
        };
        let pages = keys.chunks(PAGE_POSITIONS * head_dim).zip(values.chunks(PAGE_POSITIONS * head_dim));
        let pages = pages.map(|(k, v)| [write(KvHalf::Keys, k), write(KvHalf::Values, v)]).collect();
        Self { isa, kv_type, pages, sinks: None }
    }

    /// With `splits`, in calls of that many splits and a merge.
    pub(crate) fn attend(
        &self,
        spec: &AttentionSpec,
        queries: &[f32],
        first: usize,
        len: usize,
        splits: Option<usize>,
    ) -> Vec<f32> {
        let page = |index: usize| KvHead::new(&self.pages[index][0], &self.pages[index][1]);
        let (width, pages) = (spec.group_width(), Pages::new(self.kv_type, len, &page));
        let (mut out, mut scratch) =
            (Guarded::filled(queries.len(), f32::NAN), Guarded::filled(spec.scratch_len(), f32::NAN));
        let queries = &*Guarded::copy(queries);
        let (tokens, queries) = (queries.len() / width, Queries::new(Rows::new(queries, width), first, 1));
        let queries = queries.with_sinks(self.sinks.as_deref());
        let Some(step) = splits else {
            attention(self.isa, spec, queries, pages, RowsMut::new(&mut out, width), &mut scratch);
            return out.to_vec();
        };
        let each = spec.split_width();
        let mut states = Guarded::filled(tokens * KV_SPLITS * each, f32::NAN);
        for start in (0..KV_SPLITS).step_by(step) {
            let end = KV_SPLITS.min(start + step);
            let mut all = RowsMut::new(&mut states, KV_SPLITS * each);
            attention_splits(
                self.isa,
                spec,
                queries,
                pages,
                start..end,
                all.slice(0..tokens, start * each..end * each),
                &mut scratch,
            );
        }
        merge_splits(self.isa, spec, Rows::new(&states, KV_SPLITS * each), RowsMut::new(&mut out, width), &mut scratch);
        out.to_vec()
    }
}

/// Values that `kv_type` holds exactly, so that the oracle need not model its rounding.
pub(crate) fn exact(random: &mut Random, kv_type: KvType, head_dim: usize, len: usize) -> Vec<f32> {
    let top = if kv_type == KvType::Q4_0 { 8 } else { 127 };
    let mut rows = vec![0.0; len * head_dim];
    for block in rows.chunks_mut(head_dim).flat_map(|row| row.chunks_mut(32)) {
        let step = [1.0, -0.5, 0.25][random.below(3)] / (top as usize).next_power_of_two() as f32;
        block.fill_with(|| (random.below(2 * top as usize - 1) as i32 - top + 1) as f32 * step);
        block[random.below(block.len())] = top as f32 * step;
    }
    rows
}

fn bias(head: usize, distance: isize) -> f32 {
    (head as f32 + 0.3 * distance.clamp(-9, 9) as f32).sin()
}

fn visible(mask: Mask, position: usize, len: usize) -> Range<usize> {
    match mask {
        Mask::Causal => 0..position + 1,
        Mask::Window(window) => (position + 1).saturating_sub(window)..position + 1,
        _ => 0..len,
    }
}

fn masks() -> impl Strategy<Value = Mask> {
    prop_oneof![Just(Mask::Causal), Just(Mask::Full), (1..200usize).prop_map(Mask::Window)]
}

proptest! {
    #![proptest_config(cases(40))]

    #[test]
    fn attention_matches_the_oracle_however_it_is_shared_out(
        seed: u64,
        head_dim in prop_oneof![4 => Just(64usize), 4 => 1..140usize, 1 => Just(256), 1 => Just(512)],
        group in 1..10usize,
        before in prop_oneof![0..70usize, 0..1200usize],
        tokens in 1..20usize,
        mask in masks(),
        biased: bool,
        has_sinks: bool,
        kv_type in prop::sample::select(KvType::ALL),
    ) {
        let (mut random, len, width) = (Random(seed), before + tokens, group * head_dim);
        let (keys, values) = (exact(&mut random, kv_type, head_dim, len), exact(&mut random, kv_type, head_dim, len));
        let queries = random.floats(tokens * width, 6.0);
        let mut spec = AttentionSpec::new(head_dim, group).with_mask(mask);
        if biased {
            spec = spec.with_bias(RelativeBias::from_fn(2 * group, 9, bias));
        }

        let sinks = has_sinks.then(|| random.floats(2 * group, 8.0));

        let mut want = Vec::new();
        for (index, query) in queries.chunks(head_dim).enumerate() {
            let (position, head) = (before + index / group, group + index % group);
            let weight = |key: usize| {
                let dot: f64 = query.iter().zip(&keys[key * head_dim..]).map(|(&q, &k)| f64::from(q) * f64::from(k)).sum();
                let shift = if biased { bias(head, key as isize - position as isize) } else { 0.0 };
                (key, (dot / (head_dim as f64).sqrt() + f64::from(shift)).exp())
            };
            let weights: Vec<_> = visible(mask, position, len).map(weight).collect();
            let sink = sinks.as_ref().map_or(0.0, |sinks| f64::from(sinks[head]).exp());
            let total = sink + weights.iter().map(|(_, w)| w).sum::<f64>();
            want.extend((0..head_dim).map(|d| weights.iter().map(|(key, w)| w * f64::from(values[key * head_dim + d])).sum::<f64>() / total));
        }

        for &isa in isas() {
            let cache = Cache { sinks: sinks.clone(), ..Cache::new(isa, kv_type, head_dim, &keys, &values) };
            let whole = cache.attend(&spec, &queries, before, len, None);
            whole.iter().zip(&want).for_each(|(&got, &want)| assert_near(got, want, 5e-6, format_args!("{isa} {kv_type}")));
            prop_assert_eq!(bits(&cache.attend(&spec, &queries, before, len, Some(1 + random.below(KV_SPLITS)))), bits(&whole));
            for (token, (query, whole)) in queries.chunks(width).zip(whole.chunks(width)).enumerate() {
                let cached = visible(mask, before + token, len).end;
                prop_assert_eq!(bits(&cache.attend(&spec, query, before + token, cached, None)), bits(whole));
            }
        }
    }

    #[test]
    fn stored_values_err_by_at_most_a_step(seed: u64, head_dim in 1..100usize) {
        let values = Random(seed).floats(head_dim, 1.0);
        for (kv_type, step) in [(KvType::F32, 0.0), (KvType::F16, 1.0 / 2048.0), (KvType::Q8_0, 0.6 / 127.0), (KvType::Q4_0, 1.01 / 8.0)] {
            for &isa in isas() {
                let got = Cache::new(isa, kv_type, head_dim, &values, &values).attend(&AttentionSpec::new(head_dim, 1), &values, 0, 1, None);
                got.iter().zip(&values).for_each(|(&got, &x)| assert_near(got, x.into(), step, format_args!("{isa} {kv_type}")));
            }
        }
    }
}

#[test]
fn a_nan_or_an_infinity_reaches_just_the_queries_that_see_it() {
    [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].into_iter().for_each(spoils_just_the_queries_that_see_it);
}

fn spoils_just_the_queries_that_see_it(fault: f32) {
    let (sound, mut faulty) = ([1.0; 20], [1.0; 20]);
    faulty[9] = fault;
    for (&isa, &kv_type) in isas().iter().flat_map(|isa| KvType::ALL.iter().map(move |kv_type| (isa, kv_type))) {
        for (what, keys, values) in [("key", faulty, sound), ("value", sound, faulty), ("pair", faulty, faulty)] {
            let cache = Cache::new(isa, kv_type, 1, &keys, &values);
            for mask in [Mask::Causal, Mask::Window(3), Mask::Window(1)] {
                let spec = AttentionSpec::new(1, 1).with_mask(mask);
                for (position, got) in cache.attend(&spec, &[1.0; 20], 0, 20, None).into_iter().enumerate() {
                    let sees_it = visible(mask, position, 20).contains(&9);
                    assert_eq!(got.is_nan(), sees_it, "{isa}: a {kv_type} {what} under {mask:?} at {position}");
                }
            }
        }
    }
}

#[test]
fn a_number_at_the_limit_is_kept_and_one_beyond_it_is_reported() {
    for (&isa, &kv_type) in isas().iter().flat_map(|isa| KvType::ALL[1..].iter().map(move |kv_type| (isa, kv_type))) {
        for limit in [kv_type.limit(), -kv_type.limit()] {
            let cache = Cache::new(isa, kv_type, 2, &[0.0; 2], &[0.0, limit]);
            assert_eq!(cache.attend(&AttentionSpec::new(2, 1), &[1.0; 2], 0, 1, None), [0.0, limit], "{isa} {kv_type}");
            for half in [KvHalf::Keys, KvHalf::Values] {
                let (mut bytes, rows) = (vec![0; kv_type.half_bytes(2)], [0.0, 1.001 * limit, 1.0, 1.0]);
                assert!(!KvSlots::new(kv_type, half, 2, &mut bytes, 3..5).write(isa, Rows::new(&rows, 2)));
            }
        }
    }
}

#[test]
fn clearing_the_unfilled_slots_leaves_what_was_written_to_zeros() {
    for (&kv_type, half) in KvType::ALL.iter().flat_map(|kv_type| [(kv_type, KvHalf::Keys), (kv_type, KvHalf::Values)])
    {
        for (head_dim, filled) in [(6, 0), (40, 1), (64, 37), (96, PAGE_POSITIONS)] {
            let rows = Random(1).floats(PAGE_POSITIONS * head_dim, 1.0);
            let [mut got, want] = [PAGE_POSITIONS, filled].map(|slots| {
                let mut bytes = vec![0; kv_type.half_bytes(head_dim)];
                let rows = Rows::new(&rows[..slots * head_dim], head_dim);
                KvSlots::new(kv_type, half, head_dim, &mut bytes, 0..slots).write(Isa::best(), rows);
                bytes
            });
            kv_type.clear_unfilled(half, head_dim, &mut got, filled);
            assert!(got == want, "{kv_type} {half:?} of {head_dim}, with {filled} filled");
        }
    }
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() {
    let spec = AttentionSpec::new(2, 1).with_mask(Mask::Full);
    for (&isa, splits) in isas().iter().flat_map(|isa| [(isa, None), (isa, Some(3))]) {
        assert_eq!(Cache::new(isa, KvType::F16, 2, &[], &[]).attend(&spec, &[1.0; 2], 0, 0, splits), [0.0; 2], "{isa}");
    }
}

/// `e^200` is beyond an `f32`, so this holds only if every weight is relative to the largest score of all the pages.
#[test]
fn a_key_far_above_the_rest_takes_all_the_weight_in_any_page() {
    let len = 2 * PAGE_POSITIONS;
    let values: Vec<f32> = (0..len).map(|position| position as f32).collect();
    for peak in [5, PAGE_POSITIONS + 5] {
        let mut keys = vec![0.0; len];
        keys[peak] = 200.0;
        for (&isa, splits) in isas().iter().flat_map(|isa| [(isa, None), (isa, Some(1))]) {
            let cache = Cache::new(isa, KvType::F32, 1, &keys, &values);
            assert_eq!(cache.attend(&AttentionSpec::new(1, 1), &[1.0], len - 1, len, splits), [values[peak]], "{isa}");
        }
    }
}

#[test]
fn a_query_past_the_end_sees_only_what_is_cached() {
    for &isa in isas() {
        // The keys are alike, so the result is the mean of the values that it sees.
        let cache = Cache::new(isa, KvType::F32, 1, &[0.0; 5], &[1.0, 2.0, 3.0, 4.0, 5.0]);
        for (mask, mean) in [(Mask::Full, 3.0), (Mask::Causal, 3.0), (Mask::Window(8), 4.5), (Mask::Window(3), 0.0)] {
            let got = cache.attend(&AttentionSpec::new(1, 1).with_mask(mask), &[1.0], 10, 5, None);
            assert_near(got[0], mean, 1e-6, format_args!("{isa} {mask:?}"));
        }
    }
}

#[test]
fn keys_beyond_the_reach_of_a_bias_get_that_of_their_own_side() {
    let (len, position) = (41, 20);
    let values: Vec<f32> = (0..len).map(|key| key as f32 / len as f32).collect();
    let weight = |key: usize| f64::from(bias(1, key as isize - position as isize)).exp();
    let want =
        (0..len).map(|key| weight(key) * f64::from(values[key])).sum::<f64>() / (0..len).map(weight).sum::<f64>();
    let spec = AttentionSpec::new(1, 1).with_mask(Mask::Full).with_bias(RelativeBias::from_fn(2, 9, bias));
    for &isa in isas() {
        let got = Cache::new(isa, KvType::F32, 1, &vec![0.0; len], &values).attend(&spec, &[1.0], position, len, None);
        assert_near(got[0], want, 5e-6, format_args!("{isa}"));
    }
}

#[test]
#[should_panic(expected = "another type or head size")]
fn a_page_with_too_few_values_is_refused() {
    let mut cache = Cache::new(Isa::best(), KvType::F16, 2, &[1.0; 2], &[1.0; 2]);
    cache.pages[0][1] = Guarded::filled(KvType::F16.half_bytes(2) - 1, 0);
    cache.attend(&AttentionSpec::new(2, 1), &[1.0; 2], 0, 1, None);
}

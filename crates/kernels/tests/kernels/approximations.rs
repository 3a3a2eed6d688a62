//! The kernels of rotated, budgeted and limited attention.

use corewise_kernels::*;
use proptest::prelude::*;

use crate::attention::{Cache, exact};
use crate::guarded::Guarded;
use crate::support::{Random, assert_near, bits, cases, isas};

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// The best score with a page of `keys`, each at the middle of its quarter of the range. The query times the ranges is
/// rounded to bytes.
fn estimate(query: &[f32], keys: &[f32]) -> f64 {
    let (mut scores, scale) = ([0.0; PAGE_POSITIONS], (query.len() as f32).sqrt().recip());
    let feature = |d: usize| keys.chunks(query.len()).map(move |key| key[d]);
    let ends = |d: usize| (feature(d).fold(f32::MAX, f32::min), feature(d).fold(f32::MIN, f32::max));
    let spans: Vec<f32> = (0..query.len()).map(|d| query[d] * scale * (ends(d).1 - ends(d).0)).collect();
    let largest = spans.iter().fold(1e-30, |largest: f32, span| largest.max(span.abs()));
    for (d, span) in spans.into_iter().enumerate() {
        let ((low, high), byte) = (ends(d), f64::from((span * (127.0 / largest)).round_ties_even()));
        let (middle, inverse) = (low + (high - low) / 8.0, 4.0 / (high - low).max(1e-30));
        for (score, key) in scores.iter_mut().zip(feature(d)) {
            let quarter = f64::from(((key - middle) * inverse).round_ties_even().clamp(0.0, 3.0));
            *score +=
                f64::from(query[d] * scale) * f64::from(middle) + quarter / 4.0 * byte * f64::from(largest) / 127.0;
        }
    }
    scores.into_iter().fold(f64::MIN, f64::max)
}

fn bounds_of(isa: Isa, kv_type: KvType, head_dim: usize, keys: &[f32]) -> Vec<Guarded<u8>> {
    let bounds = Cache::new(isa, kv_type, head_dim, keys, keys).pages.into_iter().map(|[keys, _]| {
        let mut bounds = Guarded::filled(bounds_bytes(head_dim), 0xff);
        key_bounds(isa, kv_type, head_dim, &keys, &mut bounds);
        bounds
    });
    bounds.collect()
}

fn head_dims() -> impl Strategy<Value = usize> {
    prop_oneof![Just(64usize), 1..140usize]
}

fn kv_types() -> impl Strategy<Value = KvType> {
    prop::sample::select(KvType::ALL)
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn hadamard_matches_the_matrix(seed: u64, log_len in 4..10u32, runs in 1..4usize, rows in 1..4usize) {
        let len = 1 << log_len;
        let input = Guarded::copy(&Random(seed).floats(rows * runs * len, 1.0));
        for &isa in isas() {
            let mut out = Guarded::filled(input.len(), f32::NAN);
            hadamard(isa, len, Rows::new(&input, runs * len), RowsMut::new(&mut out, runs * len));
            for (index, &got) in out.iter().enumerate() {
                let terms = input[index / len * len..][..len].iter().enumerate();
                let want: f64 = terms.map(|(col, &x)| f64::from(x) * (-1f64).powi((col & index).count_ones() as i32)).sum();
                assert_near(got, want / (len as f64).sqrt(), 1e-6, format_args!("{isa}"));
            }
        }
    }

    #[test]
    fn the_chosen_pages_have_the_largest_shares_of_the_estimates(
        seed: u64,
        head_dim in prop_oneof![3 => head_dims(), 1 => Just(272)],
        group in 1..6usize,
        pages in prop_oneof![3 => 2..20usize, 1 => 60..140usize],
        kv_type in kv_types(),
    ) {
        let (mut random, page_len) = (Random(seed), PAGE_POSITIONS * head_dim);
        let keys = exact(&mut random, kv_type, head_dim, pages * PAGE_POSITIONS);
        let (queries, count) = (random.floats(group * head_dim, 4.0), 1 + random.below(pages - 1));

        // By page, the logarithm of its largest share.
        let mut shares = vec![f64::NEG_INFINITY; pages];
        for query in queries.chunks(head_dim) {
            let bound = |page: usize| estimate(query, &keys[page * page_len..][..page_len]);
            let mut best: Vec<_> = (1..pages).map(|page| (bound(page), page)).collect();
            best.sort_by(|a, b| b.0.total_cmp(&a.0));
            let total = best[..count].iter().map(|(bound, _)| bound.exp()).sum::<f64>().ln();
            best[..count].iter().for_each(|&(bound, page)| shares[page] = shares[page].max(bound - total));
            // A tie at the edge of a query's list leaves two right answers.
            prop_assume!(best.get(count).is_none_or(|next| next.0 < best[count - 1].0 - 1e-4));
        }

        let spec = AttentionSpec::new(head_dim, group);
        for &isa in isas() {
            let (bounds, mut chosen) = (bounds_of(isa, kv_type, head_dim, &keys), vec![f32::NAN; count]);
            let mut scratch = Guarded::filled(selection_scratch_len(&spec, count), f32::NAN);
            select_pages(isa, &spec, &queries, 1..pages, &|page| &bounds[page], &mut chosen, &mut scratch);
            prop_assert!(chosen[0] >= 1.0 && chosen.is_sorted_by(|a, b| a < b), "{chosen:?}");
            let worst = chosen.iter().map(|&page| shares[page as usize]).fold(f64::MAX, f64::min);
            let mut others = (1..pages).filter(|&page| !chosen.contains(&(page as f32)));
            prop_assert!(others.all(|page| shares[page] < worst + 1e-4), "{isa} chose {chosen:?} of {shares:?}");
        }
    }

    #[test]
    fn similarity_is_the_mean_cosine(seed: u64, head_dim in head_dims(), heads in 1..6usize) {
        let [a, b] = [seed, !seed].map(|seed| Random(seed).floats(heads * head_dim, 3.0));
        let cosines = a.chunks(head_dim).zip(b.chunks(head_dim)).map(|(a, b)| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt());
        let want = cosines.sum::<f64>() / heads as f64;
        isas().iter().for_each(|&isa| assert_near(query_similarity(isa, head_dim, &a, &b), want, 1e-6, format_args!("{isa}")));
    }

    #[test]
    fn a_tally_adds_the_softmax_weights(
        seed: u64,
        head_dim in head_dims(),
        group in 1..12usize,
        len in 1..400usize,
        has_sinks: bool,
        kv_type in kv_types(),
    ) {
        let mut random = Random(seed);
        let (keys, queries) = (exact(&mut random, kv_type, head_dim, len), random.floats(group * head_dim, 6.0));
        let (position, sinks) = (random.below(len), has_sinks.then(|| random.floats(2 * group, 3.0)));
        let tallied = random.below(position / PAGE_POSITIONS + 2) * PAGE_POSITIONS;
        let before = random.floats(tallied, 1.0);
        let mut want: Vec<f64> = before.iter().map(|&total| 0.75 * f64::from(total)).collect();
        for (head, query) in queries.chunks(head_dim).enumerate() {
            let weight = |key| (dot(query, key) / (head_dim as f64).sqrt()).exp();
            let weights: Vec<f64> = keys.chunks(head_dim).take(position + 1).map(weight).collect();
            let total = weights.iter().sum::<f64>() + sinks.as_ref().map_or(0.0, |sinks| f64::from(sinks[group + head]).exp());
            want.iter_mut().zip(weights).for_each(|(want, weight)| *want += weight / total);
        }

        let spec = AttentionSpec::new(head_dim, group);
        for &isa in isas() {
            let (cache, mut got) = (Cache::new(isa, kv_type, head_dim, &keys, &keys), before.clone());
            let page = |index: usize| KvHead::new(&cache.pages[index][0], &cache.pages[index][1]);
            let queries = Queries::new(Rows::new(&queries, queries.len()), position, 1).with_sinks(sinks.as_deref());
            let mut scratch = Guarded::filled(tally_scratch_len(&spec, len), f32::NAN);
            tally_attention(isa, &spec, queries, Pages::new(kv_type, len, &page), 0.75, &mut got, &mut scratch);
            got.iter().zip(&want).for_each(|(&got, &want)| assert_near(got, want, 5e-6, format_args!("{isa} {kv_type}")));
        }
    }

    #[test]
    fn a_copied_slot_is_as_if_it_were_written_there(seed: u64, head_dim in head_dims(), kv_type in kv_types()) {
        let mut random = Random(seed);
        let (ours, theirs) = (random.floats(PAGE_POSITIONS * head_dim, 1.0), random.floats(PAGE_POSITIONS * head_dim, 1.0));
        let (from, to, mut mixed) = (random.below(PAGE_POSITIONS), random.below(PAGE_POSITIONS), ours.clone());
        mixed[to * head_dim..][..head_dim].copy_from_slice(&theirs[from * head_dim..][..head_dim]);
        let [mut got, source, want] = [ours, theirs, mixed].map(|rows| Cache::new(Isa::best(), kv_type, head_dim, &rows, &rows).pages.remove(0));
        for (index, half) in [KvHalf::Keys, KvHalf::Values].into_iter().enumerate() {
            kv_type.copy_slot(half, head_dim, (&source[index], from), (&mut got[index], to));
            prop_assert!(got[index][..] == want[index][..], "{kv_type} {half:?}");
        }
    }
}

#[test]
fn a_refitted_scale_errs_less_than_the_largest_magnitude_s() {
    for &isa in isas() {
        let (mut random, mut ours, mut plain) = (Random(1), 0.0, 0.0);
        for _ in 0..200 {
            let block: Vec<f32> = (0..32).map(|_| random.floats(6, 1.0).iter().sum()).collect();
            let scale = -block.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap() / 8.0;
            let cache = Cache::new(isa, KvType::Q4_0, 32, &block, &block);
            let stored = cache.attend(&AttentionSpec::new(32, 1), &block, 0, 1, None);
            assert_ne!(bits(&stored), bits(&block));
            ours += stored.iter().zip(&block).map(|(stored, x)| (stored - x).powi(2)).sum::<f32>();
            plain += block.iter().map(|x| ((x / scale).round().min(7.0) * scale - x).powi(2)).sum::<f32>();
        }
        assert!(ours < 0.92 * plain, "{isa}: {ours} against {plain}");
    }
}

/// Other pages have the same extremes, so those alone could not tell.
#[test]
fn the_page_of_the_one_key_that_matches_is_chosen() {
    let (mut random, spec, pages) = (Random(1), AttentionSpec::new(64, 1), 40);
    let (mut keys, query) = (random.floats(pages * PAGE_POSITIONS * 64, 1.0), random.floats(64, 1.0));
    keys[(17 * PAGE_POSITIONS + 5) * 64..].iter_mut().zip(&query).for_each(|(key, x)| *key = 0.9 * x);
    for &isa in isas() {
        let (bounds, mut chosen) = (bounds_of(isa, KvType::F16, 64, &keys), [0.0]);
        let mut scratch = vec![0.0; selection_scratch_len(&spec, 1)];
        select_pages(isa, &spec, &query, 0..pages, &|page| &bounds[page], &mut chosen, &mut scratch);
        assert_eq!(chosen, [17.0], "{isa}");
    }
}

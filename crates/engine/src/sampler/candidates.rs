//! The tokens that survive top-k, top-p and min-p. They are found by selection, never by sorting.

use std::cmp::Ordering;

use super::logits::BlockMaxima;
use super::noise::Noise;
use crate::Options;

/// A million tokens this much less likely than the best would together be drawn once in a million times.
const NEGLIGIBLE: f32 = 1e-12;

#[derive(Clone, Copy, Debug)]
struct Candidate {
    token: u32,
    logit: f32,
    /// Its probability relative to the likeliest token's.
    weight: f32,
}

/// Never empty once selected: every filter keeps the likeliest token.
#[derive(Clone, Debug, Default)]
pub(super) struct Candidates(Vec<Candidate>);

impl Candidates {
    pub(super) fn select(&mut self, logits: &[f32], maxima: &BlockMaxima, options: &Options) {
        let Options { temperature, top_k, top_p, min_p, .. } = *options;
        // Top-p weighs the tokens that min-p will drop, so only without it can they be left out from the start.
        let least = if top_p < 1.0 { NEGLIGIBLE } else { min_p.max(NEGLIGIBLE) };
        let max = maxima.max();
        let floor = (max + temperature * least.ln()).max(maxima.floor_of_top(top_k)).max(f32::MIN);

        let all = &mut self.0;
        all.clear();
        maxima.at_least(logits, floor).for_each(|(token, logit)| all.push(Candidate { token, logit, weight: 0.0 }));
        if (1..all.len()).contains(&top_k) {
            all.select_nth_unstable_by(top_k, likeliest_first);
            all.truncate(top_k);
        }
        all.iter_mut().for_each(|candidate| candidate.weight = ((candidate.logit - max) / temperature).exp());
        if top_p < 1.0 {
            let len = gather_nucleus(all, top_p);
            all.truncate(len);
        }
        all.retain(|candidate| candidate.weight >= min_p);
    }

    /// The winner of a race in which each token takes an exponential time at the rate of its weight, which is the
    /// Gumbel-max trick. Two models that nearly agree then have the same winner, however they order their candidates.
    /// With it comes the logarithm of the runner-up's time over its own.
    pub(super) fn draw(&self, noise: Noise) -> (u32, Option<f32>) {
        let (mut winner, mut best, mut second) = (self.0[0].token, f64::INFINITY, f64::INFINITY);
        for &Candidate { token, weight, .. } in &self.0 {
            let (fraction, weight) = (noise.fraction(token), f64::from(weight));
            // -ln(x) is at least 1 - x, which spares most tokens the logarithm.
            if 1.0 - fraction < second * weight {
                let time = -fraction.ln() / weight;
                second = second.min(time.max(best));
                (winner, best) = if time < best { (token, time) } else { (winner, best) };
            }
        }
        (winner, second.is_finite().then(|| (second / best).ln() as f32))
    }
}

fn likeliest_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token))
}

fn mass(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| f64::from(candidate.weight)).sum()
}

/// Moves the fewest candidates that hold `share` of the mass to the front, by bisection, and counts them.
fn gather_nucleus(candidates: &mut [Candidate], share: f32) -> usize {
    let mut needed = f64::from(share) * mass(candidates);
    let (mut too_few, mut enough) = (0, candidates.len());
    while enough - too_few > 1 {
        let half = (enough - too_few) / 2;
        let (likelier, ..) = candidates[too_few..enough].select_nth_unstable_by(half, likeliest_first);
        let gained = mass(likelier);
        if gained >= needed {
            enough = too_few + half;
        } else {
            needed -= gained;
            too_few += half;
        }
    }
    enough
}

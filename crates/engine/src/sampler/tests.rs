use super::*;

fn sample(options: Options, prompt: &[u32], logits: &[f32], count: usize) -> Vec<u32> {
    options.validate().unwrap();
    let mut sampler = Sampler::new(&options, prompt);
    (0..count).map(|_| sampler.sample(logits, None).inspect(|&token| sampler.count(token)).unwrap()).collect()
}

/// Skewed, so that a few tokens lead, as in a real row.
fn random_logits(len: usize) -> Vec<f32> {
    let noise = Noise::new(len as u64, 0);
    (0..len as u32).map(|token| (-2.0 * noise.fraction(token).ln()) as f32 - 5.0).collect()
}

/// Each token's probability by the textbook: sort, then cut.
fn oracle(logits: &[f32], options: &Options) -> Vec<f64> {
    let weight = |logit: &f32| f64::from(logit / options.temperature).exp();
    let mut kept: Vec<(usize, f64)> = logits.iter().map(weight).enumerate().collect();
    kept.sort_by(|a, b| b.1.total_cmp(&a.1));
    kept.truncate(if options.top_k == 0 { usize::MAX } else { options.top_k });
    let total = |kept: &[(usize, f64)]| kept.iter().map(|entry| entry.1).sum::<f64>();
    let (best, needed) = (kept[0].1, f64::from(options.top_p) * total(&kept));
    kept.truncate((1..kept.len()).find(|&len| total(&kept[..len]) >= needed).unwrap_or(usize::MAX));
    kept.retain(|entry| entry.1 >= f64::from(options.min_p) * best);
    let mut probabilities = vec![0.0; logits.len()];
    kept.iter().for_each(|&(token, weight)| probabilities[token] = weight / total(&kept));
    probabilities
}

#[test]
fn draws_follow_the_textbook_distribution() {
    const DRAWS: usize = 4000;
    let logits = random_logits(1100);
    let warm = || Options::new().temperature(2.5).seed(1);
    let filters = [warm().top_k(3), warm().top_k(40), warm().top_p(0.3), warm().top_p(0.0), warm().min_p(0.1)];
    let others = [warm(), warm().temperature(0.6), warm().top_k(30).top_p(0.8).min_p(0.2), warm().top_k(5000)];
    for options in filters.into_iter().chain(others) {
        let mut counts = vec![0.0; logits.len()];
        sample(options.clone(), &[], &logits, DRAWS).into_iter().for_each(|token| counts[token as usize] += 1.0);
        for (token, (count, probability)) in counts.into_iter().zip(oracle(&logits, &options)).enumerate() {
            let mean = probability * DRAWS as f64;
            let slack = if probability == 0.0 { 0.0 } else { 3.0 + 4.5 * (mean * (1.0 - probability)).sqrt() };
            assert!((count - mean).abs() <= slack, "token {token}: {count} draws, not {mean}, with {options:?}");
        }
    }
}

/// No coupling can agree more often than 1 - d, where d is the total variation distance. This one is known to reach
/// (1 - d) / (1 + d) (Daliri, Musco and Suresh, 2024).
#[test]
fn near_distributions_draw_the_same_tokens() {
    let (logits, options) = (random_logits(1100), Options::new().temperature(2.5).top_k(40).top_p(0.95).seed(1));
    let near: Vec<f32> = (0..).zip(&logits).map(|(token, logit)| logit + (token as f32).sin()).collect();
    let pairs = oracle(&logits, &options).into_iter().zip(oracle(&near, &options));
    let distance = pairs.map(|(p, q)| (p - q).abs()).sum::<f64>() / 2.0;
    let [ours, theirs] = [&logits, &near].map(|logits| sample(options.clone(), &[], logits, 4000));
    let agreed = ours.iter().zip(&theirs).filter(|(a, b)| a == b).count() as f64 / 4000.0;
    assert!(distance > 0.05 && agreed > (1.0 - distance) / (1.0 + distance) - 0.02, "{agreed} at {distance}");
}

#[test]
fn a_guess_changes_just_when_its_lead_is_lost() {
    for (temperature, seed) in [(0.0, 0), (0.7, 1), (2.5, 2), (2.5, 3)] {
        let mut sampler = Sampler::new(&Options::new().temperature(temperature).seed(seed), &[]);
        let logits = random_logits(300);
        let (token, lead) = sampler.guess(&logits, None).unwrap();
        for (fall, stays) in [(lead - 0.01, true), (lead + 0.01, false)] {
            let mut lower = logits.clone();
            lower[token as usize] -= fall;
            assert_eq!(sampler.sample(&lower, None).unwrap() == token, stays, "at {temperature}, a lead of {lead}");
        }
    }
}

#[test]
fn greedy_finds_the_first_maximum_anywhere() {
    for at in [0, 15, 255, 256, 777, 998] {
        let mut logits = vec![-3.0; 1000];
        (logits[at], logits[999]) = (-1.0, -1.0);
        assert_eq!(sample(Options::new(), &[], &logits, 1), [at as u32]);
    }
}

#[test]
fn a_seed_repeats_and_its_absence_does_not() {
    let draw = |options: Options| sample(options.temperature(1.0), &[], &[0.0; 500], 20);
    assert_eq!(draw(Options::new().seed(7)), draw(Options::new().seed(7)));
    assert_ne!(draw(Options::new().seed(7)), draw(Options::new().seed(8)));
    assert_ne!(draw(Options::new()), draw(Options::new()));
}

#[test]
fn only_the_repetition_penalty_counts_the_prompt() {
    let logits = [4.0, 3.0, 1.5];
    assert_eq!(sample(Options::new().repetition_penalty(2.0), &[0], &logits, 3), [1, 0, 0]);
    assert_eq!(sample(Options::new().repetition_penalty(2.0), &[0], &[-1.0, -1.5], 2), [1, 0]);
    assert_eq!(sample(Options::new().presence_penalty(2.0), &[0], &logits, 4), [0, 1, 0, 0]);
    assert_eq!(sample(Options::new().frequency_penalty(2.0), &[0], &logits, 5), [0, 1, 0, 2, 1]);
}

#[test]
fn a_bias_promotes_or_bans() {
    assert_eq!(sample(Options::new().logit_bias(1, 1.5), &[], &[1.0, 0.0], 1), [1]);
    let banned = Options::new().logit_bias(0, f32::NEG_INFINITY);
    assert_eq!(sample(banned.clone().temperature(f32::MAX), &[], &[9.0, 0.0], 50), [1; 50]);
    assert!(matches!(
        Sampler::new(&banned, &[]).sample(&[1.0], None),
        Err(Error::InvalidOption { name: "logit_bias", .. })
    ));
}

#[test]
fn extreme_options_still_choose_a_token() {
    assert_eq!(sample(Options::new().temperature(1e-40), &[], &[1.0, 2.0], 2), [1, 1]);
    let extreme = Options::new().temperature(1.0).repetition_penalty(1e-44).frequency_penalty(f32::MIN);
    assert_eq!(sample(extreme.logit_bias(0, f32::MAX), &[0], &[1.0, 2.0], 3), [0, 0, 0]);
}

#[test]
fn a_logit_that_is_not_finite_is_an_error() {
    for (at, value) in [(0, f32::NAN), (300, f32::INFINITY), (512, f32::NEG_INFINITY), (514, -f32::NAN)] {
        let mut logits = random_logits(515);
        logits[at] = value;
        assert!(matches!(Sampler::new(&Options::new(), &[]).sample(&logits, None), Err(Error::NonFiniteLogits)));
        assert!(!all_finite(&logits));
    }
}

#[test]
fn log_probabilities_survive_large_logits() {
    assert!((logprobs(&[1000.0; 4], 2, 0).chosen - 0.25f64.ln()).abs() < 1e-12);
}

//! The cached models that a mistyped name may have meant.

use corewise_engine::CachedModel;

const MOST_SUGGESTIONS: usize = 3;
/// A name may be this many edits away, or one for each six characters if that is fewer.
const MOST_EDITS: usize = 3;
/// A start of a name that is shorter than this says too little.
const SHORTEST_START: usize = 4;

/// "did you mean ...?", unless the cache has the repository `name` itself, or nothing like it.
pub(crate) fn suggestion(name: &str) -> Option<String> {
    let cached = CachedModel::repositories().ok()?;
    let found: Vec<_> = nearest(name, &cached).iter().map(|name| format!("`{name}`")).collect();
    (!found.is_empty()).then(|| format!("did you mean {}?", found.join(" or ")))
}

fn nearest<'a>(name: &str, cached: &'a [String]) -> Vec<&'a str> {
    let name = name.split([':', '@']).next().unwrap_or(name);
    if cached.iter().any(|known| known == name) || name.len() > 200 {
        return Vec::new();
    }
    let without_owner = |name: &str| name.rsplit('/').next().unwrap_or(name).to_lowercase();
    let (whole, bare) = (name.to_lowercase(), without_owner(name));
    let distance = |known: &str| {
        let edits = |typed: &str, known: &str| {
            Some(strsim::osa_distance(typed, known)).filter(|&edits| edits <= MOST_EDITS.min(typed.len() / 6))
        };
        let is_start = bare == whole && bare.len() >= SHORTEST_START && without_owner(known).starts_with(&bare);
        let near =
            [edits(&whole, &known.to_lowercase()), edits(&bare, &without_owner(known))].into_iter().flatten().min();
        near.or(is_start.then_some(MOST_EDITS + 1))
    };
    let found: Vec<_> = cached.iter().filter_map(|known| Some((distance(known)?, known.as_str()))).collect();
    let least = found.iter().map(|&(distance, _)| distance).min();
    found
        .into_iter()
        .filter(|&(distance, _)| Some(distance) == least)
        .map(|(_, name)| name)
        .take(MOST_SUGGESTIONS)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_nearest_names_are_offered() {
        let cached =
            ["Org/Small-135M-Instruct", "Org/Small-360M-Instruct", "a/b", "openai-community/gpt2"].map(String::from);
        let cases: [(&str, &[usize]); _] = [
            ("Org/Small-135M-Instrcut", &[0]),
            ("org/small-360m-instruct:Q8_0", &[1]),
            ("Other/Small-360M-Instruct", &[1]),
            ("gpt2", &[3]),
            ("small", &[0, 1]),
            ("Org/Small-135M-Instruct:Q2_K", &[]),
            ("Org/Large-7B", &[]),
            ("a/c", &[]),
            ("either/or", &[]),
            ("sm", &[]),
        ];
        for (typed, expected) in cases {
            assert_eq!(
                super::nearest(typed, &cached),
                Vec::from_iter(expected.iter().map(|&at| &cached[at])),
                "{typed}"
            );
        }
    }
}

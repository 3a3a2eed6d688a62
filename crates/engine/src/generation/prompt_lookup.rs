//! Guesses the next tokens by finding the last ones earlier in the text.
//!
//! Every token is guessed, drafted or not, so the odds of a guess are learnt without spending a step on it.

use std::collections::HashMap;

use super::Guess;

/// By the least length of a match, the odds that it goes on, until this text shows better.
const PRIORS: [(usize, f32); 5] = [(2, 0.2), (3, 0.3), (4, 0.45), (6, 0.7), (12, 0.9)];
/// The weight of the latest outcome in the odds.
const LEARNING_RATE: f32 = 0.12;
/// How many earlier places are compared, and how far back. These bound the time for a token.
const PLACES: usize = 16;
const LONGEST: usize = 32;

#[derive(Clone, Debug)]
pub(crate) struct PromptLookup {
    /// The position that follows the latest occurrence of each pair of tokens.
    latest: HashMap<[u32; 2], usize>,
    /// For each such position, the one for the occurrence before; 0 if there is none.
    earlier: Vec<usize>,
    best: Option<Match>,
    odds: [f32; PRIORS.len()],
}

/// The `len` tokens before `next` are also the last ones of the text.
#[derive(Clone, Copy, Debug)]
struct Match {
    next: usize,
    len: usize,
}

impl PromptLookup {
    pub(crate) fn new(prompt: &[u32]) -> Self {
        let odds = PRIORS.map(|(_, odds)| odds);
        let mut lookup = Self { latest: HashMap::new(), earlier: vec![0; 2], best: None, odds };
        (2..=prompt.len()).for_each(|len| lookup.index(&prompt[..len]));
        lookup.best = lookup.search(prompt);
        lookup
    }

    /// Takes the text after each new token.
    pub(crate) fn observe(&mut self, tokens: &[u32]) {
        self.index(tokens);
        let mut continued = None;
        if let Some(Match { next, len }) = self.best {
            let hit = Some(&tokens[next]) == tokens.last();
            let odds = &mut self.odds[class(len)];
            *odds += LEARNING_RATE * (f32::from(hit) - *odds);
            continued = hit.then_some(Match { next: next + 1, len: len + 1 });
        }
        self.best = self.search(tokens).into_iter().chain(continued).max_by_key(|found| found.len);
    }

    pub(crate) fn guesses(&self, tokens: &[u32], most: usize) -> Vec<Guess> {
        let Some(Match { next, len }) = self.best else { return Vec::new() };
        // A match that reaches the end of the text is a loop.
        let guesses = tokens[next..].iter().cycle().zip(len..).take(most);
        guesses.map(|(&token, len)| Guess { token, odds: self.odds[class(len)] }).collect()
    }

    fn index(&mut self, tokens: &[u32]) {
        if let Some(&pair) = tokens.last_chunk() {
            self.earlier.push(self.latest.insert(pair, tokens.len()).unwrap_or(0));
        }
    }

    /// The longest match, and of equals the latest.
    fn search(&self, tokens: &[u32]) -> Option<Match> {
        let places = std::iter::successors(Some(tokens.len()), |&at| Some(self.earlier[at]).filter(|&at| at > 0));
        let matches = places.skip(1).take(PLACES).map(|next| {
            let pairs = tokens[..next].iter().rev().zip(tokens.iter().rev());
            Match { next, len: pairs.take(LONGEST).take_while(|(a, b)| a == b).count() }
        });
        matches.max_by_key(|found| (found.len, found.next))
    }
}

fn class(len: usize) -> usize {
    PRIORS.iter().rposition(|&(least, _)| len >= least).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of guesses that are likelier than not, while `answer` is given one token at a time.
    fn drafted(prompt: &[u32], answer: impl Iterator<Item = u32>) -> Vec<usize> {
        let (mut lookup, mut tokens) = (PromptLookup::new(prompt), prompt.to_vec());
        let lens = answer.map(|token| {
            tokens.push(token);
            lookup.observe(&tokens);
            lookup.guesses(&tokens, 7).iter().take_while(|guess| guess.odds > 0.5).count()
        });
        lens.collect()
    }

    #[test]
    fn a_copy_is_drafted_from_its_source() {
        let text: Vec<u32> = (0..40).chain(0..20).collect();
        assert!(PromptLookup::new(&text).guesses(&text, 3).iter().map(|guess| guess.token).eq([20, 21, 22]));
        assert_eq!(drafted(&text[..40], 0..30).last(), Some(&7));
        assert_eq!(drafted(&[5], 100..130), [0; 30]);
    }

    #[test]
    fn misses_end_the_drafts() {
        // Six tokens recur, and what follows them never does.
        let lens = drafted(&[9], (100..120).flat_map(|fresh| (0..6).chain([fresh])));
        let at_the_misses: Vec<usize> = lens.chunks(7).map(|round| round[5]).collect();
        assert!(at_the_misses[1] > 0 && at_the_misses[10..] == [0; 10], "{at_the_misses:?}");
    }
}

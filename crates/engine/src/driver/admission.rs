//! Who runs, who waits, and who gives up their place and pages.
//!
//! Places and pages are shared out evenly between groups, which take turns if there are too few. The oldest sequence is
//! never preempted, and one sequence alone always fits the pool, so all of them finish.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Completion, Driver, Goal, RequestId};
use crate::Group;
use crate::prefix::PrefixCache;

impl Driver {
    pub(crate) fn submit(&mut self, request: RequestId, mut completion: Completion) {
        completion.request = request;
        completion.history.decode_from(&self.model, Some(completion.history.tokens.len()));
        let asks_nothing = completion.goal.generation().is_some_and(|generation| generation.finish().is_some());
        if asks_nothing && completion.scoring.is_none() {
            let forks = completion.fork_choices();
            [completion].into_iter().chain(forks).for_each(|mut each| each.announce_finish(&mut self.events));
        } else {
            self.waiting.push_back(completion);
        }
    }

    /// Drops what is left of a request.
    pub(crate) fn cancel(&mut self, request: RequestId) {
        let before = self.running.len() + self.waiting.len();
        self.running.iter_mut().filter(|each| each.request == request).for_each(|each| each.active = false);
        self.retire();
        self.waiting.retain(|completion| completion.request != request);
        self.stats.cancellations += (before - self.running.len() - self.waiting.len()) as u64;
    }

    /// Keeps the pages of what is still running, for the disk cache's sake.
    pub(crate) fn stop(mut self) {
        self.running.iter_mut().for_each(|completion| save_prefix(completion, &mut self.prefixes));
    }

    /// Removes the sequences that have ended.
    pub(super) fn retire(&mut self) {
        for mut completion in self.running.extract_if(.., |completion| !completion.active && !completion.persistent) {
            self.stats.cancellations += u64::from(completion.has_failed);
            self.speculation.release(&mut completion);
            save_prefix(&mut completion, &mut self.prefixes);
            // Its group has had a turn, so the rest of it goes to the back.
            self.waiting.make_contiguous().sort_by_key(|other| other.group == completion.group);
        }
    }

    /// Starts sequences, while there are places, and pages for all the tokens that are known.
    pub(super) fn admit(&mut self) {
        // Another sequence may have computed more of the same prompt by now.
        for completion in self.running.iter_mut().filter(|each| each.active && each.history.pending().len() > 1) {
            reuse_prefix(completion, &mut self.prefixes);
        }
        while let Some((index, places)) = self.most_deserving() {
            let may_preempt = |driver: &Self| driver.greediest().filter(|&(_, held)| held >= places + 2);
            if self.running.len() >= self.limits.sequences && may_preempt(self).is_none() {
                break;
            }
            let mut completion = self.waiting.remove(index).expect("it was just found there");
            reuse_prefix(&mut completion, &mut self.prefixes);
            let mut behind = index;
            while !self.has_room(&completion) {
                let Some((victim, _)) = may_preempt(self) else {
                    completion.history.cache.truncate(0);
                    return self.waiting.insert(behind, completion);
                };
                self.preempt(victim);
                behind += 1;
            }
            let in_memory = completion.history.cache.len();
            if let Some(cache) = self.prefixes.restore(completion.query(), &completion.history.cache) {
                completion.history.cache = cache;
            }
            self.stats.disk_tokens += (completion.history.cache.len() - in_memory) as u64;
            completion.start();
            self.running.push(completion);
        }
    }

    /// Gives the coming step its pages. When they run out, draft tokens go first, and then whole sequences.
    pub(super) fn reserve(&mut self) {
        let mut next = 0;
        while let Some(completion) = self.running.get_mut(next) {
            let outcome = match &mut completion.goal {
                _ if !completion.active => Ok(()),
                Goal::Search(_, search) => search.reserve(),
                _ => self.prefixes.reserve(&mut completion.history.cache, completion.feed.len()),
            };
            let Err(error) = outcome else {
                next += 1;
                continue;
            };
            if completion.drafted > 0 {
                completion.drop_draft();
            } else if self.prefixes.is_enabled()
                && self.running.len() > 1
                && let Some((victim, _)) = self.greediest()
            {
                self.preempt(victim);
                next -= usize::from(victim < next);
            } else if !self.prefixes.clear() {
                // The budget has room, so the system has refused the memory.
                self.running[next].fail(Arc::new(error), &mut self.events);
            }
        }
    }

    fn has_room(&self, newcomer: &Completion) -> bool {
        let together = self.running.iter().chain([newcomer]);
        match &self.sources {
            _ if self.running.is_empty() => true,
            _ if self.running.len() >= self.limits.sequences => false,
            Some(sources) => sources.have_room(&self.model, together, self.limits.tokens),
            None => self.prefixes.has_room(together.map(|completion| self.pages_wanted(completion)).sum()),
        }
    }

    /// The pages that it needs for its pending tokens, and one to copy or to grow into.
    fn pages_wanted(&self, Completion { history, .. }: &Completion) -> usize {
        let most = self.pool().pages_for(history.tokens.len(), self.limits.tokens);
        history.cache.pages_needed(history.pending().len()).min(most) + 1
    }

    fn places(&self) -> HashMap<Group, usize> {
        let mut places = HashMap::new();
        self.running.iter().for_each(|completion| *places.entry(completion.group).or_default() += 1);
        places
    }

    /// The first waiting sequence whose group has the fewest places, and their number.
    fn most_deserving(&self) -> Option<(usize, usize)> {
        let places = (!self.waiting.is_empty()).then(|| self.places())?;
        let held = self.waiting.iter().map(|completion| places.get(&completion.group).copied().unwrap_or(0));
        held.enumerate().min_by_key(|&(_, held)| held)
    }

    /// The youngest running sequence whose group has the most places, and their number.
    fn greediest(&self) -> Option<(usize, usize)> {
        let places = self.places();
        self.running.iter().map(|completion| places[&completion.group]).enumerate().max_by_key(|&(_, held)| held)
    }

    /// Its pages stay in the prefix cache, so it later computes again only those that were evicted.
    fn preempt(&mut self, index: usize) {
        let mut completion = self.running.remove(index);
        self.stats.preemptions += 1;
        self.speculation.release(&mut completion);
        save_prefix(&mut completion, &mut self.prefixes);
        completion.start_over();
        self.waiting.push_front(completion);
    }
}

/// Replaces its cache if memory has more of its tokens.
fn reuse_prefix(completion: &mut Completion, prefixes: &mut PrefixCache) {
    let (shared, found) = prefixes.recall(completion.query(), &completion.history.cache);
    let Completion { history, reuse, .. } = completion;
    if let Some(cache) = found {
        history.cache = cache;
    }
    reuse.snapshot_branch(history.cache.len(), shared);
}

/// Hands its state to the prefix cache, as far as it is what a prompt would leave.
fn save_prefix(completion: &mut Completion, prefixes: &mut PrefixCache) {
    if completion.history.cache.len() > completion.history.prompt_like() {
        completion.history.cache.truncate(completion.history.prompt_like());
        // If that went back too far, memory may have a snapshot of the prompt.
        reuse_prefix(completion, prefixes);
    }
    let Completion { history, reuse, .. } = completion;
    let held = history.cache.len();
    reuse.own = reuse.own.max(held);
    prefixes.keep(reuse.scope, &history.tokens[..held], &reuse.ends, &reuse.snapshots, &history.cache);
    history.cache.truncate(0);
}

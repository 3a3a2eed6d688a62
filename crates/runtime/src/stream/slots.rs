//! Which unit is in which slot, and which to evict. It has no threads, and touches no weight.
//!
//! Invariant: a class has no more pinned units than slots, and a pinned unit keeps its slot.
//!
//! Each token goes through the layers in the same order, so the least recently used unit is just the one that is needed
//! soonest. The victim is instead the unit that the smallest share of recent tokens chose.

/// How much a token counts for in a unit's share, against the token after it.
const DECAY: f32 = 1.0 - 1.0 / 32.0;

/// A victim is the least used among this many, which are taken in turn. Looking at more finds hardly a better one.
const SAMPLE: usize = 256;

/// The same for units below a size, which are evicted by the thousand in each step.
const SMALL_SAMPLE: (usize, usize) = (32, 64 << 10);

#[derive(Clone, Copy, Debug, Default)]
struct Unit {
    class: usize,
    slot: Option<usize>,
    pins: usize,
    /// A moving average of whether a token chose it.
    share: f32,
}

/// The slots of one size.
#[derive(Debug)]
struct Class {
    start: usize,
    slot_bytes: usize,
    /// By slot, its unit, unless it is free.
    holders: Vec<usize>,
    free: Vec<usize>,
    pinned: usize,
    /// The slot at which the last search for a victim ended.
    hand: usize,
}

#[derive(Debug)]
pub(super) struct Slots {
    classes: Vec<Class>,
    units: Vec<Unit>,
}

impl Slots {
    /// Lays out, from offset 0, classes that each have slots of some size and number. `units` gives each one's size.
    pub(super) fn new(classes: impl Iterator<Item = (usize, usize)>, units: impl Iterator<Item = usize>) -> Self {
        let mut end = 0;
        let class = |(slot_bytes, slots): (usize, usize)| {
            let (start, holders, free) = (end, vec![0; slots], (0..slots).rev().collect());
            end += slot_bytes * slots;
            Class { start, slot_bytes, holders, free, pinned: 0, hand: 0 }
        };
        let classes: Vec<_> = classes.map(class).collect();
        let class_of = |bytes| classes.iter().position(|class| class.slot_bytes == bytes).expect("each has a class");
        Self { units: units.map(|bytes| Unit { class: class_of(bytes), ..Unit::default() }).collect(), classes }
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.classes.iter().map(|class| class.free.len() * class.slot_bytes).sum()
    }

    /// Pins all of `units`, which are distinct and of one class, or none if there is no room for them.
    pub(super) fn try_pin(&mut self, units: impl Iterator<Item = usize> + Clone) -> bool {
        let Some(first) = units.clone().next() else { return true };
        let class = &mut self.classes[self.units[first].class];
        let pinned = class.pinned + units.clone().filter(|&unit| self.units[unit].pins == 0).count();
        if pinned > class.holders.len() {
            return false;
        }
        class.pinned = pinned;
        units.for_each(|unit| self.units[unit].pins += 1);
        true
    }

    /// Whether `unit` is in the cache, or on its way.
    pub(super) fn holds(&self, unit: usize) -> bool {
        self.units[unit].slot.is_some()
    }

    pub(super) fn unpin(&mut self, unit: usize) {
        let unit = &mut self.units[unit];
        unit.pins -= 1;
        self.classes[unit.class].pinned -= usize::from(unit.pins == 0);
    }

    /// Notes how many of a step's `tokens` chose each unit of one matrix.
    pub(super) fn observe(&mut self, tokens: usize, choices: impl Iterator<Item = (usize, u32)>) {
        let kept = DECAY.powf(tokens as f32);
        for (unit, chosen) in choices {
            let share = &mut self.units[unit].share;
            *share = *share * kept + (1.0 - kept) * chosen as f32 / tokens as f32;
        }
    }

    /// Gives a pinned unit a slot, unless it has one. Returns the slot's offset, and the unit that had to leave it.
    pub(super) fn place(&mut self, unit: usize) -> Option<(usize, Option<usize>)> {
        let Unit { class, slot: None, .. } = self.units[unit] else { return None };
        let class = &mut self.classes[class];
        let (slot, evicted) = class.free.pop().map(|slot| (slot, None)).unwrap_or_else(|| {
            let slot = class.victim(&self.units);
            self.units[class.holders[slot]].slot = None;
            (slot, Some(class.holders[slot]))
        });
        (class.holders[slot], self.units[unit].slot) = (unit, Some(slot));
        Some((class.start + slot * class.slot_bytes, evicted))
    }

    /// After a step that failed: unpins every unit, and frees the slots of those that were not read to the end.
    pub(super) fn recover(&mut self, is_read: impl Fn(usize) -> bool) {
        self.classes.iter_mut().for_each(|class| class.pinned = 0);
        for (index, unit) in self.units.iter_mut().enumerate() {
            unit.pins = 0;
            self.classes[unit.class].free.extend(unit.slot.take_if(|_| !is_read(index)));
        }
    }
}

impl Class {
    /// No slot is free, and a pinned unit lacks one, so some slot's unit is not pinned.
    fn victim(&mut self, units: &[Unit]) -> usize {
        let (len, mut best) = (self.holders.len(), None::<(f32, usize)>);
        let unpinned = (self.hand + 1..len).chain(0..=self.hand).filter(|&slot| units[self.holders[slot]].pins == 0);
        for slot in unpinned.take(if self.slot_bytes < SMALL_SAMPLE.1 { SMALL_SAMPLE.0 } else { SAMPLE }) {
            let share = units[self.holders[slot]].share;
            best = best.filter(|&(least, _)| least <= share).or(Some((share, slot)));
            self.hand = slot;
        }
        best.expect("there are no more pinned units than slots").1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn favourites_stay_through_a_cycle_that_is_longer_than_the_cache() {
        // Eight layers of four experts. Each token takes expert 0 and one of the others, so LRU would never hit.
        let mut slots = Slots::new([(64, 10)].into_iter(), [64; 32].into_iter());
        for token in 0..40 {
            for first in (0..32).step_by(4) {
                let chosen = [first, first + 1 + token % 3];
                assert!(slots.try_pin(chosen.into_iter()));
                slots.observe(1, (first..first + 4).map(|unit| (unit, u32::from(chosen.contains(&unit)))));
                let missed = chosen.map(|unit| slots.place(unit).is_some());
                assert!(token < 10 || !missed[0], "token {token} missed unit {first}");
                chosen.into_iter().for_each(|unit| slots.unpin(unit));
            }
        }
        assert!(!slots.try_pin(0..11) && slots.try_pin(0..10) && slots.try_pin(3..5) && !slots.try_pin(10..11));
    }
}

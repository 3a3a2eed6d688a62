//! The policies that come with the crate.

use super::{Batch, Place, Policy, Thief, Victims};
use crate::Error;
use std::sync::Arc;

/// The names that [`by_name`] knows, the default first.
pub const NAMES: &[&str] = &["locality", "static", "dynamic", "steal", "critical-path", "no-prefetch"];

/// The built-in policy called `name`.
pub fn by_name(name: &str) -> Result<Arc<dyn Policy>, Error> {
    let all: [Arc<dyn Policy>; NAMES.len()] = [
        Arc::new(Locality),
        Arc::new(Static),
        Arc::new(Dynamic),
        Arc::new(Steal),
        Arc::new(CriticalPath),
        Arc::new(NoPrefetch),
    ];
    all.into_iter().find(|policy| policy.name() == name).ok_or_else(|| Error::UnknownPolicy(name.to_owned()))
}

/// The default: tasks go home, and thieves try the nearest worker first.
#[derive(Debug, Clone, Copy, Default)]
pub struct Locality;

impl Policy for Locality {
    fn name(&self) -> &str {
        "locality"
    }

    fn place(&self, group: &Batch<'_>) -> Place {
        // A phase of one task is a link in a chain: handing it over would cost more than its home could save.
        if group.phase_len == 1 { Place::Here } else { Place::Home }
    }
}

/// [`Locality`] without fetching ahead, to measure what that is worth.
#[derive(Debug, Clone, Copy)]
struct NoPrefetch;

impl Policy for NoPrefetch {
    fn name(&self) -> &str {
        "no-prefetch"
    }

    fn prefetches(&self) -> bool {
        false
    }
}

/// A baseline: every phase is split evenly, nobody steals, and a barrier follows.
#[derive(Debug, Clone, Copy, Default)]
pub struct Static;

impl Policy for Static {
    fn name(&self) -> &str {
        "static"
    }

    fn place(&self, _group: &Batch<'_>) -> Place {
        Place::Home
    }

    fn victims(&self, _thief: &Thief<'_>) -> Victims {
        Victims::Nobody
    }

    fn lock_step(&self) -> bool {
        true
    }
}

/// A baseline: workers take each phase's tasks from one shared counter, and a barrier follows.
#[derive(Debug, Clone, Copy)]
struct Dynamic;

impl Policy for Dynamic {
    fn name(&self) -> &str {
        "dynamic"
    }

    fn place(&self, _group: &Batch<'_>) -> Place {
        Place::Shared
    }

    fn lock_step(&self) -> bool {
        true
    }
}

/// Classic work stealing: tasks stay with the worker that made them ready, and victims are random.
#[derive(Debug, Clone, Copy)]
struct Steal;

impl Policy for Steal {
    fn name(&self) -> &str {
        "steal"
    }

    fn place(&self, _group: &Batch<'_>) -> Place {
        Place::Here
    }

    fn victims(&self, thief: &Thief<'_>) -> Victims {
        Victims::Random(thief.nearest_first.to_vec())
    }
}

/// List scheduling: a free worker takes from the ready group with the longest path still ahead of it.
#[derive(Debug, Clone, Copy)]
struct CriticalPath;

impl Policy for CriticalPath {
    fn name(&self) -> &str {
        "critical-path"
    }

    fn place(&self, _group: &Batch<'_>) -> Place {
        Place::Shared
    }

    fn priority(&self, group: &Batch<'_>) -> u64 {
        group.critical_path
    }
}

//! The choice of instruction set at run time.

mod self_check;
mod table;

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

pub(crate) use table::{Backend, DotKernel, SimdKernel};
use table::{Choice, Row, TABLE};

use crate::Error;

/// An instruction set that this CPU has. Every kernel takes one.
#[derive(Clone, Copy)]
pub struct Isa {
    name: &'static str,
    pub(crate) backend: &'static Backend,
}

/// What became of each row of the table, once it was first wanted.
enum Status {
    Missing,
    Failed(String),
    Usable(Isa),
}

static STATUS: [OnceLock<Status>; TABLE.len()] = [const { OnceLock::new() }; TABLE.len()];

fn status(index: usize) -> &'static Status {
    static BACKENDS: [OnceLock<Backend>; TABLE.len()] = [const { OnceLock::new() }; TABLE.len()];
    STATUS[index].get_or_init(|| examine(&TABLE[index], &BACKENDS[index]))
}

fn examine(row: &Row, home: &'static OnceLock<Backend>) -> Status {
    let Some(backend) = (row.detect)() else { return Status::Missing };
    let isa = Isa { name: row.name, backend: home.get_or_init(|| backend) };
    match if row.proven { Ok(()) } else { self_check::run(isa, scalar()) } {
        Ok(()) => Status::Usable(isa),
        Err(problem) => Status::Failed(problem),
    }
}

fn usable(index: usize) -> Option<Isa> {
    if let Status::Usable(isa) = status(index) { Some(*isa) } else { None }
}

fn scalar() -> Isa {
    usable(0).expect("every CPU has the first row")
}

impl Isa {
    /// The fastest that this CPU has, among those that keep full precision.
    ///
    /// An ISA with any code that has never run on real hardware is first checked against the scalar kernels, which takes a
    /// few milliseconds. If it fails, the next best is used, and [`warnings`](Self::warnings) says so.
    pub fn best() -> Self {
        static BEST: OnceLock<Isa> = OnceLock::new();
        *BEST.get_or_init(|| best_below(TABLE.len()))
    }

    /// All that this CPU has, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        (0..TABLE.len()).filter_map(usable)
    }

    /// The names of all that this build has code for, whether or not this CPU can run them.
    pub fn names() -> impl Iterator<Item = &'static str> {
        TABLE.iter().map(|row| row.name)
    }

    /// An error for each ISA that has failed its self-check so far, and is therefore not used.
    pub fn warnings() -> Vec<Error> {
        let failure = |(row, status): (&Row, &OnceLock<Status>)| match status.get()? {
            Status::Failed(problem) => Some(Error::SelfCheck { name: row.name, problem: problem.clone() }),
            _ => None,
        };
        TABLE.iter().zip(&STATUS).filter_map(failure).collect()
    }

    /// Its name, as [`FromStr`] takes it.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether it rounds activations to BF16 when the weights are BF16. Such an ISA is never the default.
    pub fn rounds_to_bf16(self) -> bool {
        self.backend.bf16.is_some()
    }

    pub(crate) fn run_dot<K: DotKernel>(self, kernel: K) -> K::Output {
        self.backend.token.run_dot(kernel)
    }

    pub(crate) fn run<K: SimdKernel>(self, kernel: K) -> K::Output {
        self.backend.token.run(kernel)
    }
}

fn best_below(end: usize) -> Isa {
    let candidates = (0..end).rev().filter(|&index| TABLE[index].choice != Choice::OptIn);
    match candidates.filter_map(|index| Some((index, usable(index)?))).next() {
        Some((index, isa)) if TABLE[index].choice == Choice::IfFaster => self_check::faster(isa, best_below(index)),
        Some((_, isa)) => isa,
        None => scalar(),
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let available = || Self::available().map(Self::name).collect::<Vec<_>>().join(", ");
        let Some(index) = TABLE.iter().position(|row| row.name.eq_ignore_ascii_case(name)) else {
            return Err(Error::UnknownName { what: "ISA", name: name.to_owned(), known: available() });
        };
        match status(index) {
            Status::Usable(isa) => Ok(*isa),
            Status::Missing => Err(Error::IsaMissing { name: name.to_owned(), available: available() }),
            Status::Failed(problem) => Err(Error::SelfCheck { name: TABLE[index].name, problem: problem.clone() }),
        }
    }
}

impl PartialEq for Isa {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Isa {}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

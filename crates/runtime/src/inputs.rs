//! What a sequence feeds to a step: token ids, rows of floats, or both.

use corewise_graph::{Graph, MAX_INPUTS};

use crate::Error;

/// A sequence's rows in one step, and their ids if they have any.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tokens<'a> {
    /// One for each row, or none.
    pub(crate) ids: &'a [u32],
    pub(crate) count: usize,
}

impl Tokens<'_> {
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }
}

/// Floats by name. They are held in place, so that making a sequence allocates nothing.
#[derive(Debug, Default)]
pub(crate) struct Inputs<'a> {
    given: [(&'a str, &'a [f32]); MAX_INPUTS],
    /// It counts those that did not fit too.
    count: usize,
}

impl<'a> Inputs<'a> {
    pub(crate) fn add(&mut self, name: &'a str, floats: &'a [f32]) {
        if let Some(slot) = self.given.get_mut(self.count) {
            *slot = (name, floats);
        }
        self.count += 1;
    }

    fn given(&self) -> &[(&'a str, &'a [f32])] {
        &self.given[..self.count.min(MAX_INPUTS)]
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a [f32]> {
        self.given().iter().find(|(given, _)| *given == name).map(|&(_, floats)| floats)
    }

    /// Whether they are just the inputs of `graph`, with `rows` rows each. `sequence` is their sequence's place in the step.
    pub(crate) fn check(&self, graph: &Graph, sequence: usize, rows: usize) -> Result<(), Error> {
        let refuse = |name: &str, problem: String| Err(Error::Input { sequence, name: name.to_owned(), problem });
        for (index, &(name, floats)) in self.given().iter().enumerate() {
            let Some(input) = graph.inputs().iter().find(|input| input.name == name) else {
                let known = list(graph.inputs().iter().map(|input| &*input.name));
                return refuse(name, format!("the graph has no such input; it has {known}"));
            };
            if self.given()[..index].iter().any(|(earlier, _)| *earlier == name) {
                return refuse(name, "it was given twice".to_owned());
            }
            if rows.checked_mul(input.width) != Some(floats.len()) {
                let (given, width) = (floats.len(), input.width);
                return refuse(name, format!("it has {given} floats, but needs {rows} rows of {width}"));
            }
        }
        if self.count > MAX_INPUTS {
            return Err(Error::Misuse("a sequence was given more inputs than the graph has"));
        }
        match graph.inputs().iter().find(|input| rows > 0 && self.get(&input.name).is_none()) {
            Some(missing) => refuse(&missing.name, "it is missing; give it with `Sequence::input`".to_owned()),
            None => Ok(()),
        }
    }
}

/// Names, for a message.
pub(crate) fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<String> = names.map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

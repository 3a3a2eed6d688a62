//! An answer as a list of thoughts, texts and calls, for the protocols that open and close each in turn.

use std::sync::Arc;

use corewise_engine::Part;

use crate::app::unique_id;
use crate::services::Service;

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Reasoning,
    Text,
    /// Of the tool with this name.
    Call(String),
}

pub(super) struct Block {
    pub(super) kind: Kind,
    /// Unique, and without a prefix.
    pub(super) id: String,
    /// A call's is its arguments.
    pub(super) text: String,
    pub(super) is_open: bool,
}

/// What has happened to a block.
pub(super) enum Change<'a> {
    /// It is still empty.
    Opened,
    Grew(&'a str),
    Closed,
}

pub(super) struct Blocks {
    pub(super) service: Arc<Service>,
    /// Only the last can be open.
    pub(super) all: Vec<Block>,
}

impl Blocks {
    pub(super) fn new(service: &Arc<Service>) -> Self {
        Self { service: service.clone(), all: Vec::new() }
    }

    /// The id by which a client is to answer the call `block`.
    pub(super) fn call_id(&self, prefix: &str, block: &Block) -> String {
        self.service.model().tokenizer().call_id(&format!("{prefix}{}", block.id))
    }

    /// Tells `watch` of each change, which is always to the last block.
    pub(super) fn extend(&mut self, parts: Vec<Part>, watch: &mut impl FnMut(&Self, Change)) {
        for part in parts {
            let (kind, more) = match part {
                Part::Reasoning(more) => (Some(Kind::Reasoning), more),
                Part::Text(more) => (Some(Kind::Text), more),
                Part::CallStart(name) => (Some(Kind::Call(name)), String::new()),
                Part::Arguments(more) => (None, more),
                Part::Call(_) => {
                    self.close(watch);
                    continue;
                }
                _ => continue,
            };
            if let Some(kind) = kind.filter(|kind| self.open().is_none_or(|open| open.kind != *kind)) {
                // A call that is still open has broken. It must not be reported as done, and an error will follow.
                if self.open().is_some_and(|open| matches!(open.kind, Kind::Call(_))) {
                    return;
                }
                self.close(watch);
                self.all.push(Block { kind, id: unique_id(""), text: String::new(), is_open: true });
                watch(self, Change::Opened);
            }
            if let Some(last) = self.all.last_mut().filter(|_| !more.is_empty()) {
                last.text += &more;
                watch(self, Change::Grew(&more));
            }
        }
    }

    /// Ends the answer. One that is empty gets an empty text, as clients take the first block unseen.
    pub(super) fn finish(&mut self, watch: &mut impl FnMut(&Self, Change)) {
        if self.all.is_empty() {
            self.extend(vec![Part::Text(String::new())], watch);
        }
        self.close(watch);
    }

    fn open(&self) -> Option<&Block> {
        self.all.last().filter(|block| block.is_open)
    }

    fn close(&mut self, watch: &mut impl FnMut(&Self, Change)) {
        if let Some(block) = self.all.last_mut().filter(|block| block.is_open) {
            block.is_open = false;
            watch(self, Change::Closed);
        }
    }

    /// The last block, with its index.
    pub(super) fn last(&self) -> (usize, &Block) {
        (self.all.len() - 1, &self.all[self.all.len() - 1])
    }
}

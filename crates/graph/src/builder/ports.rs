//! What a step takes beside token ids, and what it gives beside its main output.

use super::{GraphBuilder, MAX_DIM, Result};
use crate::{Input, Op, RowSet, Value};

/// The most float inputs of a graph.
pub const MAX_INPUTS: usize = 8;

impl GraphBuilder {
    /// A row of `width` floats for each token, which each sequence of a step supplies under `name`. A "token" is then
    /// whatever a row stands for, such as a patch of an image.
    pub fn input(&mut self, name: &str, width: usize) -> Result<Value> {
        self.require("input", (1..=MAX_DIM).contains(&width), || {
            format!("`{name}` has a width of {width}, which must be from 1 to {MAX_DIM}")
        })?;
        let is_new = self.inputs.iter().all(|input| input.name != name);
        self.require("input", is_new, || format!("`{name}` was declared before"))?;
        self.require("input", self.inputs.len() < MAX_INPUTS, || {
            format!("`{name}` is one more than the {MAX_INPUTS} that a graph may have; join some, and use `columns`")
        })?;
        self.inputs.push(Input { name: name.to_owned(), width });
        Ok(self.push(Op::Input(self.inputs.len() - 1), &[], RowSet::Tokens, width))
    }

    /// Keeps `x` to be read by `name` after each step, beside the output that [`finish`](Self::finish) names. It has a row
    /// for every token unless it was [gathered](Self::gather).
    pub fn output(&mut self, name: &str, x: Value) -> Result<()> {
        let is_routed = matches!(self.shape("output", x)?.0, RowSet::Pairs(_));
        self.require("output", !is_routed, || format!("`{name}` has routed rows; `combine` them first"))?;
        let is_new = self.named_outputs.iter().all(|(known, _)| known != name);
        self.require("output", is_new, || format!("`{name}` was declared before"))?;
        self.named_outputs.push((name.to_owned(), x));
        Ok(())
    }
}

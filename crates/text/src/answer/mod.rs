//! What a chat model writes besides text: thoughts and tool calls, each family in its own [style](styles).
//!
//! Invariants: the reasoning, text and calls of an answer do not depend on how it was divided into pieces; calls are
//! looked for only after the thought; and whatever is not a well-formed call of an offered tool stays text.

mod calls;
mod cursor;
#[cfg(any(test, feature = "unstable-fuzzing"))]
#[cfg_attr(not(feature = "unstable-fuzzing"), allow(unreachable_pub))]
pub mod fuzzing;
mod grammar;
mod history;
mod lark;
mod literal;
mod parser;
mod parts;
mod scanner;
mod schema;
mod styles;
mod syntax;
#[cfg(test)]
mod tests;
mod thought;

pub use grammar::{Form, Grammar};
pub(crate) use history::write_calls;
pub use parser::AnswerParser;
pub use parts::{Answer, Part, ToolCall};
pub(crate) use styles::Style;
pub(crate) use syntax::Syntax;

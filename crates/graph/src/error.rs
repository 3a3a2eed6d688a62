//! What can be wrong with a graph or a plan.

/// Why a graph could not be built, or a plan was not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An op was given operands that do not fit it.
    #[error("{op}{}{scope}: {problem}", if scope.is_empty() { "" } else { " in " })]
    #[non_exhaustive]
    Shape {
        /// The op's name.
        op: String,
        /// The part of the model that was being built.
        scope: String,
        /// What does not fit.
        problem: String,
    },
    /// A plan was asked for with capacities or a target that make no sense.
    #[error("cannot compile: {0}")]
    Options(String),
    /// An approximation is out of range, or does not fit the model.
    #[error("cannot use {name}: {problem}")]
    #[non_exhaustive]
    Approximation {
        /// What was asked for, such as `an attention budget of 10`.
        name: String,
        /// The cause and the remedy.
        problem: String,
    },
    /// The verifier found a fault in a plan.
    #[error("the plan failed verification: {0}")]
    Unverified(String),
}

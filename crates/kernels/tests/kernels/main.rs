//! Holds every kernel, on every ISA that this CPU has, to a naive oracle in `f64`.
//!
//! The tests loop over `DType::ALL`, `KvType::ALL` and `Isa::available()`, so one table row enrols a newcomer.

mod approximations;
mod attention;
mod encoding;
mod formats;
mod guarded;
mod matmul;
mod recurrences;
mod rowwise;
mod sparse;
mod support;

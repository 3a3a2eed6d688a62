//! The executor, tested through its public interface.

mod allocation;
mod executor;
mod files;
mod graph;
mod lending;
#[cfg(target_os = "linux")]
mod linux;
mod many_cores;
mod online;
mod prefetch;
mod simulate;
mod stress;
mod support;
mod suspension;
mod topology;

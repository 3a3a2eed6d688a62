//! The C API, called from Rust on tiny models, and from the example programs on real ones.

#[path = "../../../cli/tests/cli/kinds/bert.rs"]
#[allow(dead_code)]
mod bert;
mod calls;
#[cfg(target_os = "linux")]
mod programs;
#[path = "../../../engine/tests/engine/tiny.rs"]
#[allow(dead_code)]
mod tiny;

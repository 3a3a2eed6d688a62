//! Corewise's C API. `include/corewise.h` is generated from this crate, and `docs/c.md` is the guide.
//!
//! No function unwinds. Each checks what can be checked: null and misaligned pointers, UTF-8, sizes, and a session that
//! is already in use.
//!
//! # Safety
//! The rest is the caller's duty, and the same for every function. A pointer is null or points to what its type says:
//! a handle that has not been freed, a string that ends in NUL, or as many items as the count beside it. Nothing else
//! changes an argument during a call, and no handle is freed while a call uses it.
#![expect(clippy::missing_safety_doc, reason = "one contract covers every function")]

mod answer;
mod arguments;
mod model;
mod options;
mod session;
mod status;

pub use answer::*;
pub use model::*;
pub use options::*;
pub use session::*;
pub use status::*;

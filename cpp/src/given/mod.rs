//! The device pointers that a program has been given, and what becomes of them when an update moves
//! its value.
//!
//! The *pointee* is what `get()` points to. When it moves, its old place becomes its *proxy*: a copy
//! that kernels go on using in its stead, so that `get()` stays the same. Every other old pointer
//! leads to *canaries*, which are bytes that are no valid pointer. A kernel that follows them
//! crashes, and one that overwrites them is found at the next wait.
//!
//! | file | holds |
//! |---|---|
//! | `memory` | Device memory that an update has left |
//! | `proxy` | The copy of the pointee in its old place |
//! | `canaries` | Old memory that no kernel may use |
//! | `pointers` | Which pointers the program has, and so which old memory must stay |

mod canaries;
mod memory;
mod pointers;
mod proxy;

pub use canaries::explain_crash;
pub use memory::OtherUse;
pub use pointers::GivenPointers;
pub use proxy::Pointee;

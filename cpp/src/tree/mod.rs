//! Moves a value whose arrays neither touch nor overlap, which is the usual case.
//!
//! Such a value is a tree, apart from its shared objects, and the engine lays it out as it does any
//! other. A value that turns out to be no tree is left to `segments`. This folder may use `value`,
//! `walks`, `manifest` and `destination`. Each file uses only those above it.
//!
//! | file | holds |
//! |---|---|
//! | `routes` | Which bytes a download checks before it writes, and which it streams |
//! | `refusal` | The errors of a download whose walk finds a change |
//! | `passes` | What can be done with each host value and its planned bytes |
//! | `task` | The handle by which the engine knows a run |
//! | `measure`, `pack` | The engine's two walks |
//! | `row_loops` | The fast paths of `pack` |
//! | `source` | One job of `measure` or of `pack` |
//! | `upload`, `download` | An upload and a `download_into` from those walks |

mod download;
mod measure;
mod pack;
mod passes;
mod refusal;
mod routes;
mod row_loops;
mod source;
mod task;
mod upload;

pub use download::download_into;
pub use refusal::other_shape;
pub use upload::send;

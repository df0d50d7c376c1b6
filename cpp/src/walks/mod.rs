//! The walks over a C++ value.
//!
//! | walk | over | for |
//! |---|---|---|
//! | [`explore`] | the host | finding shared objects |
//! | [`measure`] | the host | the plan, and the checks of a description |
//! | [`pack`], with one of the [`passes`] | the host, beside its planned bytes | most of the rest |
//! | [`compare`] | the host, beside an image | the counts, before `download_into` writes |
//! | [`edges`] | a host mirror | `download` |

pub mod compare;
pub mod edges;
pub mod explore;
mod measure;
mod pack;
pub mod passes;
pub mod task;

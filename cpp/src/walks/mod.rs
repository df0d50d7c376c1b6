//! The walks over a C++ value.
//!
//! | walk | over | for |
//! |---|---|---|
//! | [`explore`] | the host | finding shared objects |
//! | [`measure`] | the host | the plan, and the checks of a description |
//! | [`pack`], with one of the [`passes`] | the host, beside its planned bytes | most of the rest |
//! | [`compare`] | the host, beside an image | the counts, before `download_into` writes |
//! | [`follow`] | an image | `download` |

pub mod compare;
pub mod explore;
pub mod follow;
pub mod measure;
pub mod pack;
pub mod passes;

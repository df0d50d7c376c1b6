//! What a walk saw on the host: the address and the size of each array, in the order of the walk.
//!
//! An upload keeps its manifest. It shows whether arrays touch or overlap, and whether the target
//! of a later `download_into` has the same counts and the same buffers. Rows of one size at a fixed
//! distance take no space in it, and other rows about four bytes each.
//!
//! This folder may use `value`. `page` has the encoding, and `reader` checks a walk against a page.
//! `merge` joins arrays that touch or overlap, `filter` spares most values that merge, and `target`
//! compares two manifests, with the help of the bytes that `sample` keeps.

mod filter;
mod merge;
mod page;
mod reader;
mod sample;
mod target;
mod whole;

pub use merge::{Merged, Span};
pub use page::{Flags, PageWriter, mix};
pub use reader::PageReader;
pub use sample::{SAMPLES, Sample, differ_unsampled, differing_offset, fingerprint};
pub use target::{Mismatch, SWAPPED, Sameness, Samples};
pub use whole::{Manifest, Recorder};

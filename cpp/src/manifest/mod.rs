//! What a walk saw on the host: the address and the size of each array, in the order of the walk.
//!
//! An upload keeps its manifest. It shows whether arrays touch or overlap, and whether the target
//! of a later `download_into` has the same counts and the same buffers. Rows of one size at a fixed
//! distance take no space in it, and other rows about four bytes each.
//!
//! An upload also notes where the pointer to each array was, which shows a swap to the transfer of a part.
//!
//! This folder may use `value`, `coverage` and `address_space`. `numbers`, `pointers` and `page` have the encoding,
//! `owned` is what a lookup gives, and `reader` checks a walk against a page. `merge` joins arrays that
//! touch or overlap, `filter` spares most values that merge, and `target` compares two manifests, with
//! the help of the bytes that `sample` keeps.

mod filter;
mod merge;
mod numbers;
mod owned;
mod page;
mod pointers;
mod reader;
mod sample;
mod target;
mod whole;

pub use merge::{Merged, Span};
pub use owned::{Owned, OwnedList};
pub use page::{Flags, PageWriter, mix};
pub use reader::PageReader;
pub use sample::{SAMPLES, Sample, differ_unsampled, differing_offset, fingerprint, looks_blank};
pub use target::{Mismatch, SWAPPED, Samples, TargetBuffers};
pub use whole::{Manifest, Recorder};

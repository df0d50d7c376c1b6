//! The fast layouts: the same host values, in another order on the device.
//!
//! Each is a wrapper around the host's container, which the derive puts on a field. It measures,
//! packs and unpacks through [`Repacked`](super::walk::Repacked) runs, and leaves every other walk to
//! the container. `strips` reads them as bare device bytes.

mod columns;
mod interleaved;
pub(super) mod line;
pub(super) mod matrix;
pub(super) mod pitched;
mod soa;
mod strips;
mod tile;
mod wrappers;

use std::sync::Arc;

use columns::Column;
pub use columns::{Columns, Split, Struct};
pub(crate) use nestra_engine::format::pitched::Header as PitchedHeader;
pub use pitched::PitchedContainer;
pub use soa::SoaContainer;
pub(crate) use strips::{Laid, Strip};
pub use wrappers::{Interleaved, Pitched, Soa};

/// How the elements of a container are arranged. A type refers to its columns through a function, so
/// that it can be recursive.
#[derive(Clone, Copy)]
pub(crate) enum Layout<C = fn() -> Arc<Columns>> {
    Soa(C),
    /// With its number of axes.
    Pitched(usize),
    Interleaved,
}

/// Writes the 64-bit words of a header.
#[inline(always)]
fn write_words(out: &mut [u8], words: &[usize]) {
    for (out, word) in out.chunks_exact_mut(8).zip(words) {
        out.copy_from_slice(&word.to_le_bytes());
    }
}

/// The members of a wrapper that pass a walk on to its container.
macro_rules! pass_on {
    () => {
        #[inline(always)]
        fn __placeholder() -> Self {
            Self(Nested::__placeholder())
        }

        #[inline(always)]
        fn __parts(this: &Self, visit: &mut impl $crate::shape::Visit) {
            visit.part(&this.0);
        }

        #[inline(always)]
        fn __parts_mut(this: &mut Self, visit: &mut impl $crate::shape::VisitMut) {
            visit.part(&mut this.0);
        }
    };
}
use pass_on;

//! The custom layouts: the same host values, in another order on the device.
//!
//! Each layout is a wrapper around the host's container, which the derive puts on a field. The wrapper
//! measures, packs and unpacks through a driver of [`nestra_engine::layouts`], and leaves every other
//! walk to the container. `cell`, `rows` and `columns` show the drivers the host's values. This folder
//! uses `walk` and `impls`.

pub(super) mod cell;
mod columns;
mod interleaved;
pub(super) mod pitched;
mod rows;
mod soa;

mod wrappers;

use columns::Column;
use columns::Columns;
pub use columns::{HostField, Struct};
pub use pitched::PitchedContainer;
pub use soa::SoaContainer;

pub use wrappers::{Interleaved, Pitched, Soa};

/// The members of `Nested` with which a wrapper leaves a walk to its container.
macro_rules! delegate_walks {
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
use delegate_walks;

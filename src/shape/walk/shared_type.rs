//! The types of shared values, with their own type erased.

use std::any::TypeId;
use std::cmp::Ordering;

use super::loops::discover_each;
use super::{GraphVisitor, Nested, SinkRun, SourceRun, dispose};
use crate::shape::impls::Indirect;

/// `Rc<T>` or `Arc<T>`.
pub trait Counted: Nested {
    type Target: Nested;

    /// A new pointer to a new blank.
    fn make() -> Self;
    fn into_raw(this: Self) -> *const Self::Target;
    /// # Safety
    /// `raw` came from `into_raw`, and this takes over one of its counts.
    unsafe fn from_raw(raw: *const Self::Target) -> Self;
}

/// One kind of counted pointer to one type.
#[derive(Clone, Copy)]
pub struct SharedType {
    id: TypeId,
    of: &'static Methods,
}

/// Each takes host addresses of shared values.
struct Methods {
    host_size: usize,
    stride: usize,
    explore: unsafe fn(&[usize], &mut GraphVisitor<'_>),
    reading: unsafe fn(&[usize]) -> SourceRun,
    writing: unsafe fn(&mut [usize]) -> SinkRun,
    placeholder: fn() -> usize,
    release: unsafe fn(usize),
}

impl SharedType {
    pub fn of<P: Counted>() -> Self {
        let of = &const {
            Methods {
                // The two counts lie in front of the value.
                host_size: 2 * size_of::<usize>() + size_of::<P::Target>(),
                stride: <P::Target>::__FORM.element.size,
                // SAFETY: the caller gives addresses of `P`'s targets.
                explore: |at, cx| discover_each(unsafe { Indirect::<P::Target>::all(at) }, cx),
                // SAFETY: as above.
                reading: |at| unsafe { SourceRun::of(Indirect::<P::Target>::all(at)) },
                // SAFETY: as above.
                writing: |at| unsafe { SinkRun::of(Indirect::<P::Target>::all_mut(at), 0) },
                placeholder: || P::into_raw(P::make()).expose_provenance(),
                release: |at| {
                    // SAFETY: the caller gives up the count that `placeholder` made.
                    dispose(unsafe { P::from_raw(std::ptr::with_exposed_provenance(at)) })
                },
            }
        };
        Self {
            id: TypeId::of::<P>(),
            of,
        }
    }

    /// The size of a value on the device.
    pub fn stride(self) -> usize {
        self.of.stride
    }

    /// # Safety
    /// Values of this class are at `addresses`, and stay as they are until the upload ends.
    pub(super) unsafe fn explore(self, addresses: &[usize], cx: &mut GraphVisitor<'_>) {
        // SAFETY: passed on to the caller.
        unsafe { (self.of.explore)(addresses, cx) }
    }

    /// # Safety
    /// As for [`explore`](Self::explore), and `addresses` last as long.
    pub(super) unsafe fn reading(self, addresses: &[usize]) -> SourceRun {
        // SAFETY: passed on to the caller.
        unsafe { (self.of.reading)(addresses) }
    }

    /// # Safety
    /// Each address is zero or from [`placeholder`](Self::placeholder). They last until the download ends, and
    /// until then nothing else reads or writes the values.
    pub(super) unsafe fn writing(self, addresses: &mut [usize]) -> SinkRun {
        // SAFETY: passed on to the caller.
        unsafe { (self.of.writing)(addresses) }
    }

    /// Makes a blank value with one owner.
    pub(super) fn placeholder(self) -> usize {
        (self.of.placeholder)()
    }

    /// # Safety
    /// `address` came from [`placeholder`](Self::placeholder), and is released once.
    pub(super) unsafe fn release(self, address: usize) {
        // SAFETY: passed on to the caller.
        unsafe { (self.of.release)(address) }
    }
}

impl nestra_engine::identity::TypeKey for SharedType {
    fn size(self) -> usize {
        self.of.host_size
    }
}

impl PartialEq for SharedType {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for SharedType {}

impl PartialOrd for SharedType {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for SharedType {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

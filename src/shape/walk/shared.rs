//! The kinds of shared pointer, with the type of their target erased.
//!
//! Invariant: the methods of a [`SharedType`] were chosen for one pointer type, and get only addresses
//! that came from pointers of that type.

#![allow(unsafe_code)]

use std::any::{TypeId, type_name};
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::rc::Rc;
use std::sync::Arc;

use super::deep::AnyValue;
use super::loops::discover_each;
use super::{
    DownloadState, GraphVisitor, Indirect, SinkRun, SourceRun, UploadState, dispose, in_own_frame,
    pod,
};
use crate::shape::nested::placeholder;
use crate::shape::{Nested, short_name};

/// The kind of pointer to a shared object, and the host address of that object.
pub type ObjectKey = (SharedType, usize);

/// `Rc<T>` or `Arc<T>`.
pub trait SharedPointer: Nested + Clone + Deref<Target: Nested> {
    /// A new pointer to a new placeholder.
    fn with_placeholder() -> Self;

    /// The address of the target, with its provenance exposed.
    fn address(this: &Self) -> usize;

    /// What tells the target from all other live objects.
    fn key(this: &Self) -> ObjectKey {
        (SharedType::of::<Self>(), Self::address(this))
    }

    /// The numbers of strong and of weak pointers to the target.
    fn counts(this: &Self) -> (usize, usize);

    /// The target, if this was the last strong pointer to it.
    fn into_inner(this: Self) -> Option<Self::Target>;

    /// # Safety
    /// `address` is that of a live target, and this takes over one of its strong counts.
    unsafe fn from_address(address: usize) -> Self;
}

macro_rules! shared_pointer {
    ($Pointer:ident, $zeroed:path) => {
        impl<T: Nested> SharedPointer for $Pointer<T> {
            fn with_placeholder() -> Self {
                match T::__FORM.pod {
                    true => $zeroed(),
                    false => in_own_frame(|| Self::new(placeholder())),
                }
            }

            #[inline(always)]
            fn address(this: &Self) -> usize {
                Self::as_ptr(this).expose_provenance()
            }

            fn counts(this: &Self) -> (usize, usize) {
                (Self::strong_count(this), Self::weak_count(this))
            }

            fn into_inner(this: Self) -> Option<T> {
                $Pointer::into_inner(this)
            }

            #[inline(always)]
            unsafe fn from_address(address: usize) -> Self {
                // SAFETY: passed on to the caller.
                unsafe { Self::from_raw(with_exposed_provenance(address)) }
            }
        }
    };
}

shared_pointer!(Rc, pod::zeroed_rc);
shared_pointer!(Arc, pod::zeroed_arc);

/// A new pointer to the object at `address`.
///
/// # Safety
/// Another `P` keeps that object alive.
#[inline]
pub(super) unsafe fn clone_at<P: SharedPointer>(address: usize) -> P {
    // SAFETY: passed on to the caller. The borrowed count is not given up.
    P::clone(&ManuallyDrop::new(unsafe { P::from_address(address) }))
}

/// One kind of shared pointer to one type.
#[derive(Clone, Copy)]
pub struct SharedType {
    id: TypeId,
    pub(super) methods: &'static Methods,
}

/// The operations on the objects of one [`SharedType`], each of which is known by its host address.
pub(super) struct Methods {
    name: fn() -> &'static str,
    host_size: usize,
    /// The size of an object on the device.
    pub stride: usize,
    /// Walks objects. They must keep the invariant of [`Indirect`], as for the next two methods.
    pub discover: for<'v> unsafe fn(&'v [usize], &mut GraphVisitor<'_, 'v>),
    pub source: for<'v> unsafe fn(&'v [usize], &'v UploadState) -> SourceRun<'v>,
    pub sink: for<'v> unsafe fn(&'v mut [usize], &'v DownloadState) -> SinkRun<'v>,
    /// The object at an address, with its type erased.
    pub erase: fn(usize) -> *mut dyn AnyValue,
    /// Makes a placeholder, and gives the caller its one strong count.
    pub placeholder: fn() -> usize,
    /// Gives up a strong count that the caller owns.
    pub release: unsafe fn(usize),
}

impl SharedType {
    pub fn of<P: SharedPointer>() -> Self {
        let methods = &const {
            Methods {
                // The two counts lie in front of the value.
                host_size: 2 * size_of::<usize>() + size_of::<P::Target>(),
                stride: <P::Target>::__FORM.element.size,
                // SAFETY: passed on to the caller.
                discover: |at, cx| discover_each(unsafe { Indirect::<P::Target>::all(at) }, cx),
                source: |at, state| {
                    // SAFETY: passed on to the caller.
                    SourceRun::of(unsafe { Indirect::<P::Target>::all(at) }, Some(state))
                },
                sink: |at, state| {
                    // SAFETY: passed on to the caller.
                    let objects = unsafe { Indirect::<P::Target>::all_mut(at) };
                    SinkRun::of(objects, 0, Some(state))
                },
                name: type_name::<P>,
                erase: |at| with_exposed_provenance_mut::<P::Target>(at),
                placeholder: || P::address(&ManuallyDrop::new(P::with_placeholder())),
                // SAFETY: passed on to the caller.
                release: |at| dispose(unsafe { P::from_address(at) }),
            }
        };
        let id = TypeId::of::<P>();
        Self { id, methods }
    }

    /// What messages call the pointer type.
    pub fn name(self) -> String {
        short_name((self.methods.name)())
    }
}

impl nestra_engine::identity::TypeKey for SharedType {
    fn size(self) -> usize {
        self.methods.host_size
    }
}

impl PartialEq for SharedType {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for SharedType {}

impl Hash for SharedType {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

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

//! The handle to an uploaded value.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use nestra_engine::{Buffer, Engine, Resident, error};

use crate::kernel::Bindings;
use crate::shape::{self, Pools, short_name};
use crate::{Nested, Result, heap};

/// A `T` in device memory, made by [`Device::upload`](crate::Device::upload).
///
/// Dropping it frees the memory once the launches queued so far have ended. If kernels that use
/// the heap have had it as `&mut`, the drop waits for them, and frees the blocks that it reaches.
pub struct OnDevice<T> {
    pub(crate) resident: Resident,
    pools: Pools,
    pub(crate) bindings: Bindings,
    value: PhantomData<fn() -> T>,
}

impl<T: Nested> OnDevice<T> {
    pub(crate) fn upload(engine: &Arc<Engine>, value: &T) -> Result<Self> {
        let (resident, pools) = shape::upload(value, engine.threads(), |root| {
            Resident::upload(engine, root)
        })?;
        heap::describe::<T>(resident.buffer(), 1, &pools);
        Ok(Self {
            resident,
            pools,
            bindings: Bindings::default(),
            value: PhantomData,
        })
    }

    /// Waits for queued launches, then builds the value as it is now.
    ///
    /// Every pointer, length, `bool`, `char` and string is checked. One that a kernel has made
    /// invalid is an error with the path to it.
    pub fn download(&self) -> Result<T> {
        shape::download_new(&self.resident, &self.pools)
    }

    /// Like [`download`](Self::download), but overwrites `value` and reuses its allocations,
    /// which is several times faster.
    ///
    /// `value` may have any shape. After an error it is valid, but may be partly overwritten.
    pub fn download_into(&self, value: &mut T) -> Result<()> {
        shape::download(&self.resident, &self.pools, value)
    }

    /// Replaces the value on the device. Launches queued before still see the old one.
    ///
    /// If `value` has the same shape as the last upload, every device address stays the same.
    /// A [`Symbol`](crate::Symbol) that holds this value gets the new one. If memory runs out,
    /// the old value stays. Otherwise its heap blocks are freed, and it is no longer poisoned.
    pub fn update(&mut self, value: &T) -> Result<()> {
        let before = self.resident.buffer().clone();
        let threads = before.engine().threads();
        ((), self.pools) = shape::upload(value, threads, |root| self.resident.update(root))?;
        heap::describe::<T>(self.resident.buffer(), 1, &self.pools);
        self.bindings.renew(&before, self.resident.buffer())
    }

    /// The device memory that the value takes, in bytes.
    pub fn bytes(&self) -> usize {
        self.resident.bytes()
    }

    /// The value's memory, if it is on `engine` and fit for use.
    #[inline]
    pub(crate) fn buffer_on(&self, engine: &Arc<Engine>) -> Result<&Arc<Buffer>> {
        let buffer = self.resident.buffer();
        if !Arc::ptr_eq(buffer.engine(), engine) {
            return Err(error!(
                WrongDevice,
                "this `{}` was uploaded to another `Device` ({}) than the one it is used on ({})",
                short_name(type_name::<T>()),
                buffer.engine().backend().about().name,
                engine.backend().about().name
            ));
        }
        self.resident.check().map(|()| buffer)
    }
}

impl<T> fmt::Debug for OnDevice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, bytes) = (short_name(type_name::<T>()), self.resident.bytes());
        let address = self.resident.buffer().address();
        write!(f, "OnDevice<{name}>({bytes} bytes at {address:#x})")
    }
}

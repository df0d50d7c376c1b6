//! `__global__` functions.

use std::fmt;
use std::marker::PhantomData;

use super::program::{Part, Wanted};
use super::{Entry, Launch, Parameters};
use crate::{Result, Stream};

/// A compiled `__global__` function whose parameters are `P`.
///
/// [`Device::kernel`](crate::Device::kernel) makes one.
pub struct Kernel<P> {
    part: Part,
    signature: PhantomData<fn() -> P>,
}

impl<P: Parameters> Kernel<P> {
    /// Asks [`Device::compile`](crate::Device::compile) for the kernel `name`.
    pub fn named(name: impl Into<String>) -> Entry<Self> {
        Entry {
            wanted: Wanted::Kernel(name.into(), P::__passing()),
            load: |loader| Self {
                part: loader.next(),
                signature: PhantomData,
            },
        }
    }

    /// Queues the kernel behind the device's earlier launches, and returns without waiting.
    ///
    /// A failure in the kernel is reported by the next download or
    /// [`synchronize`](crate::Device::synchronize).
    ///
    /// # Safety
    /// The kernel is C++, which Rust cannot check. It must be free of data races, and touch only
    /// memory that its arguments and symbols reach. Some systems let a GPU write to host memory,
    /// so a stray pointer may corrupt the program.
    pub unsafe fn launch(&self, launch: Launch, arguments: P::Arguments<'_>) -> Result<()> {
        // SAFETY: the compiler checked `P` against the kernel, and the caller promises the rest.
        unsafe {
            self.part
                .launch(None, launch, |to| P::__push(arguments, to))
        }
    }

    /// Like [`launch`](Self::launch), on a [`Stream`].
    ///
    /// # Safety
    /// As for [`launch`](Self::launch). Launches that may run at once must not race either.
    pub unsafe fn launch_on(
        &self,
        stream: &Stream,
        launch: Launch,
        arguments: P::Arguments<'_>,
    ) -> Result<()> {
        // SAFETY: as in `launch`.
        unsafe {
            self.part
                .launch(Some(stream), launch, |to| P::__push(arguments, to))
        }
    }
}

impl<P> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({:?})", self.part.name())
    }
}

//! `__global__` functions.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use nestra_kernel::{EntryKind, Launch};

use super::entries::Entry;
use super::parameters::Parameters;
use crate::Result;
use crate::stream::Stream;

/// A compiled `__global__` function whose parameters are `P`.
///
/// [`Device::kernel`](crate::Device::kernel) makes one.
pub struct Kernel<P> {
    inner: nestra_kernel::Kernel,
    signature: PhantomData<fn() -> P>,
}

impl<P: Parameters> Kernel<P> {
    /// Asks [`Device::compile`](crate::Device::compile) for the kernel `name`.
    pub fn named(name: impl Into<String>) -> Entry<Self> {
        Entry {
            name: name.into(),
            describe: |types| EntryKind::Kernel(P::__describe(types)),
            load: |program, number| {
                let (inner, signature) = (program.kernel(number)?, PhantomData);
                Some(Self { inner, signature })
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
        // SAFETY: the caller makes the same promises.
        unsafe { self.queue(None, launch, arguments) }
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
        // SAFETY: the caller makes the same promises.
        unsafe { self.queue(Some(stream), launch, arguments) }
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    unsafe fn queue(
        &self,
        stream: Option<&Stream>,
        launch: Launch,
        arguments: P::Arguments<'_>,
    ) -> Result<()> {
        let mut bytes = self.inner.arguments();
        P::__push(arguments, &mut bytes)?;
        let stream = stream.map(|stream| stream.on(bytes.engine())).transpose()?;
        // SAFETY: the compiler has checked `P` against the kernel, and the arguments and the stream
        // were found to be on its device. The caller promises the rest.
        unsafe { self.inner.launch(stream, launch, &bytes) }
    }
}

impl<P> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({:?})", self.inner.name())
    }
}

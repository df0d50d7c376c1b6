//! Launches of `__global__` functions, and calls of `__device__` functions.
//!
//! Invariant: a kernel's argument sizes are those that the compiler has checked its parameters to have.

#![allow(unsafe_code)]

use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::fault::KernelId;
use nestra_engine::resident::Resident;
use nestra_engine::traverse::Typed;
use nestra_engine::{LaunchRequest, Stream};
use nestra_schema::Element;

use crate::arguments::Arguments;
use crate::launch::Launch;
use crate::loaded::LoadedModule;
use crate::span;
use crate::spans::timed;

/// A compiled `__global__` function.
pub struct Kernel {
    loaded: Arc<LoadedModule>,
    index: usize,
    id: KernelId,
    /// Where each argument starts, and where the last one ends.
    bounds: Vec<usize>,
}

impl Kernel {
    pub(crate) fn new(
        loaded: Arc<LoadedModule>,
        index: usize,
        name: &str,
        sizes: impl Iterator<Item = usize>,
    ) -> Self {
        let mut bounds = vec![0];
        sizes.for_each(|size| bounds.push(bounds[bounds.len() - 1] + size));
        Self {
            id: loaded.link.kernel(index, name.into()),
            loaded,
            index,
            bounds,
        }
    }

    /// The kernel's name in the source.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The arguments for one launch, which are yet to be added.
    #[inline]
    pub fn arguments(&self) -> Arguments<'_> {
        Arguments::new(&self.loaded.engine, &self.bounds)
    }

    /// Queues the kernel on `stream`, or else on the main stream, and returns without waiting.
    ///
    /// # Safety
    /// `arguments` came from this kernel, and hold valid values of its parameters. They and `stream`
    /// are on the kernel's device. The kernel is free of data races, and touches only memory that its
    /// arguments and symbols reach.
    pub unsafe fn launch(
        &self,
        stream: Option<&Stream>,
        launch: Launch,
        arguments: &mut Arguments<'_>,
    ) -> Result<()> {
        let LoadedModule { module, engine, .. } = &*self.loaded;
        let limits = module.limits(self.index);
        let mut config = match launch.config(limits) {
            Ok(Some(config)) => config,
            Ok(None) => return Ok(()),
            Err(cause) => return Err(error!(Launch, "cannot launch `{}`: {cause}", self.name())),
        };
        (self.loaded.bound()).try_for_each(|value| value.poison_state().check())?;
        if self.id.allocates {
            let written = arguments.accesses.iter().filter(|(_, writes)| *writes);
            written.for_each(|(value, _)| value.may_grow());
            // Kernels can grow what lies behind a symbol's containers.
            self.loaded.bound().for_each(|value| value.may_grow());
        }
        (arguments.accesses).extend(self.loaded.bound().map(|value| (value, false)));

        let span = span!(
            DEBUG,
            "launch",
            kernel = self.name(),
            grid = debug(config.grid),
            block = debug(config.block),
            shared_bytes = config.shared_bytes
        );
        let request = LaunchRequest {
            kernel: &self.id,
            stream,
            shared_bytes: config.shared_bytes,
            shared_limit: limits.shared_bytes,
        };
        let queue = |shared_bytes| {
            config.shared_bytes = shared_bytes;
            let stream = stream.map(Stream::handle);
            // SAFETY: by the invariant the arguments have the sizes of the parameters, and the caller
            // promises that the kernel writes no host memory.
            arguments.with(|all| unsafe { module.launch(stream, self.index, &config, all) })
        };
        timed(span, |_| engine.launch(request, &arguments.accesses, queue))
    }
}

/// A compiled `__device__ R f(size_t i, ...)`, and the kernel that calls it for each `i`.
pub struct Function {
    pub(crate) kernel: Kernel,
    pub(crate) results: Typed,
}

impl Function {
    /// The function's name in the source.
    pub fn name(&self) -> &str {
        self.kernel.name()
    }

    /// Queues a call for each `i` in `0..count`, and gives the results, which stay on the device. They
    /// will be downloaded as a run of this element and length. `add` adds the arguments after the index.
    ///
    /// # Safety
    /// As for [`Kernel::launch`]. The run has the size of `count` results.
    pub unsafe fn call(
        &self,
        count: usize,
        (element, len): (Element, usize),
        add: impl FnOnce(&mut Arguments<'_>) -> Result<()>,
    ) -> Result<Resident> {
        let ty = Typed {
            count: Some(count),
            ..self.results.clone()
        };
        let results = Resident::reserve(&self.kernel.loaded.engine, ty, element, len)?;
        let (storage, mut arguments) = (results.storage(), self.kernel.arguments());
        arguments.pointer(storage, storage.address(), true);
        arguments.value().copy_from_slice(&count.to_le_bytes());
        add(&mut arguments)?;
        // SAFETY: the generated kernel takes room for the results, their count, and the function's own
        // arguments. The caller promises the rest.
        let launched =
            unsafe { (self.kernel).launch(None, Launch::threads(count), &mut arguments) };
        // Results that were never written hold anything, so they must not be searched for blocks.
        launched.inspect_err(|_| _ = storage.disown())?;
        drop(arguments);
        Ok(results)
    }
}

//! `__device__` functions that are called once for each index.

use std::fmt;
use std::marker::PhantomData;

use nestra_engine::Resident;

use super::program::{Part, Wanted};
use super::{Entry, Launch, Parameters};
use crate::shape::{Pools, download_many};
use crate::{Nested, Result, heap};

/// A compiled `__device__ R f(size_t i, P...)`. For a `void` function, `R` is `()`.
///
/// [`Device::function`](crate::Device::function) makes one.
pub struct Function<P, R> {
    part: Part,
    signature: PhantomData<fn() -> (P, R)>,
}

impl<P: Parameters, R: Nested> Function<P, R> {
    /// Asks [`Device::compile`](crate::Device::compile) for the function `name`.
    pub fn named(name: impl Into<String>) -> Entry<Self> {
        Entry {
            wanted: Wanted::Function(name.into(), P::__passing(), R::__type),
            load: |loader| Self {
                part: loader.next(),
                signature: PhantomData,
            },
        }
    }

    /// Calls the function for each `i` in `0..count`, all at once, and waits for the results.
    ///
    /// # Safety
    /// As for [`Kernel::launch`](crate::Kernel::launch): the calls run in parallel.
    pub unsafe fn call(&self, count: usize, arguments: P::Arguments<'_>) -> Result<Vec<R>> {
        let (element, root_count) = R::__FORM.run(count);
        let results = Resident::reserve(&self.part.program.engine, element, root_count)?;
        if self.part.identity.allocates {
            heap::describe::<R>(results.buffer(), count, &Pools::default());
        }
        // SAFETY: the generated kernel takes room for the results, their count and `P`. The
        // caller promises the rest.
        let launched = unsafe {
            self.part.launch(None, Launch::threads(count), |to| {
                to.value(&results.buffer().address());
                to.value(&count);
                // Another thread's wait may be the one that reports a failure.
                to.values.push((results.buffer().clone(), true));
                P::__push(arguments, to)
            })
        };
        // Results that were never written hold anything.
        launched.inspect_err(|_| _ = results.buffer().disown())?;

        download_many(
            &results,
            count,
            &format!("the results of {}", self.part.name()),
        )
    }
}

impl<P, R> fmt::Debug for Function<P, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({:?})", self.part.name())
    }
}

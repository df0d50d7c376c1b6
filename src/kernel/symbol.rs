//! `__constant__` and `__device__` variables that hold an uploaded value.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, Weak};

use nestra_backend::lock;
use nestra_engine::Buffer;

use super::Entry;
use super::program::{Part, Program, Wanted};
use crate::{Nested, OnDevice, Result};

/// A `__constant__` or `__device__` variable of the type `T` or `T[1]`.
///
/// Compile it together with the kernels that read it: see
/// [`Device::compile`](crate::Device::compile). Until it is set, its containers are empty.
pub struct Symbol<T> {
    part: Part,
    value: PhantomData<fn(T)>,
}

impl<T: Nested> Symbol<T> {
    /// Asks [`Device::compile`](crate::Device::compile) for the variable `name`.
    pub fn named(name: impl Into<String>) -> Entry<Self> {
        Entry {
            wanted: Wanted::Symbol(name.into(), T::__type),
            load: |loader| Self {
                part: loader.next(),
                value: PhantomData,
            },
        }
    }

    /// Puts `value` in the variable, for later launches.
    ///
    /// The variable gets a copy of the root's own fields, and shares all that lies behind its
    /// containers with `value`. It keeps that memory alive, and follows [`OnDevice::update`].
    pub fn set(&self, value: &OnDevice<T>) -> Result<()> {
        let Part { program, index, .. } = &self.part;
        let (buffer, bindings) = (value.buffer_on(&program.engine)?, value.bindings()?);
        let binding = Binding {
            program: Arc::downgrade(program),
            index: *index,
            bytes: T::__FORM.element.size,
        };
        binding.fill(program, &mut lock(&program.bound[*index]), buffer)?;
        let mut bindings = lock(&bindings.0);
        bindings.retain(|other| other.program.strong_count() > 0 && !other.is(&binding));
        bindings.push(binding);
        Ok(())
    }
}

impl<T> fmt::Debug for Symbol<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Symbol({:?})", self.part.name())
    }
}

/// The symbols that one uploaded value was put in.
#[derive(Default)]
pub(crate) struct Bindings(Mutex<Vec<Binding>>);

struct Binding {
    program: Weak<Program>,
    index: usize,
    bytes: usize,
}

impl Binding {
    fn is(&self, other: &Self) -> bool {
        self.program.ptr_eq(&other.program) && self.index == other.index
    }

    fn fill(
        &self,
        program: &Program,
        held: &mut Option<Arc<Buffer>>,
        buffer: &Arc<Buffer>,
    ) -> Result<()> {
        // The copy is on the main queue, which launches on streams do not hold up.
        if program.engine.has_streams() {
            program.engine.settle()?;
        }
        (program.module).set_symbol(self.index, buffer.address(), self.bytes)?;
        *held = Some(buffer.clone());
        Ok(())
    }
}

impl Bindings {
    /// Fills from `after` each symbol that still holds `before`. A failure poisons `after`, which
    /// stops launches until the next update fills them.
    pub fn renew(&self, before: &Arc<Buffer>, after: &Arc<Buffer>) -> Result<()> {
        let mut filled = Ok(());
        for binding in lock(&self.0).iter() {
            if let Some(program) = binding.program.upgrade() {
                let mut held = lock(&program.bound[binding.index]);
                if held.as_ref().is_some_and(|held| Arc::ptr_eq(held, before)) {
                    filled = filled.and_then(|()| binding.fill(&program, &mut held, after));
                    *held = Some(after.clone());
                }
            }
        }
        let poison = |cause: &_| format!("an update did not reach its symbol: {cause}");
        filled.inspect_err(|cause| after.health().poison(poison(cause)))
    }
}

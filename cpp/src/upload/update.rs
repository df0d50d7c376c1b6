//! The calls that replace a value, or tie it to other memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, Weak};

use nestra_backend::error::Result;
use nestra_backend::{error, lock};

use super::holding::Holding;
use super::send::{HostValue, Manner, send};
use super::value::{State, Value};
use crate::abi::Call;
use crate::destination::Destination;
use crate::device::Stream;
use crate::value::{Context, Describer, Run};

impl Value {
    /// Replaces the value with `host`. Without a new `describer` it has the description of the last upload.
    /// If it goes `as_recorded`, the user's function is not called.
    pub fn update(
        &self,
        call: &Call,
        describer: Option<Describer<'_>>,
        host: HostValue,
        as_recorded: bool,
    ) -> Result<()> {
        self.device.wait(call, Some(&self.usage))?;
        self.hand_over(false)?;
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let (engine, options) = (&self.device.engine, self.device.options);
        let manner = Manner {
            as_segments: state.seen.segments.is_some(),
            separate: options.separate_arrays,
        };
        let cx = &Context::new(call, engine);
        let given = describer.map_or_else(|| state.description.clone(), |it| Run::root(it, cx));
        let description = match as_recorded {
            true => state.resident.ty().root().clone(),
            false => given.clone(),
        };
        let (old_pointer, mut fresh) = (self.device_pointer(&state), None);
        // Memory that another value has borrowed must stay as it is.
        let destination = &mut match Arc::strong_count(&state.own) {
            1 => Destination::Old(&mut state.resident),
            _ => Destination::New(engine, options, &mut fresh),
        };
        let sent = send(cx, &description, host, manner, destination);
        if let Some(fresh) = fresh.filter(|_| sent.is_ok()) {
            state.resident = fresh;
        }
        let old_memory = state.own.clone();
        if !old_memory.is_of(state.resident.storage()) {
            state.own = Holding::of(state.resident.storage(), self.this.as_ptr().addr());
        }
        self.usage.updated(state.resident.storage());
        let root_bytes;
        (state.seen, root_bytes) = sent?;
        state.description = given;
        (state.borrowed, state.array_count, state.is_relinked) = Default::default();
        let poison = state.resident.storage().poison_state();
        (lock(&self.root).replace(state.root(), root_bytes))
            .inspect_err(|cause| poison.poison("an update failed: ", cause))?;
        let has_moved = self.device_pointer(&state) != old_pointer;
        drop(state);
        if has_moved {
            self.poison_dependents(&old_memory);
        }
        Ok(())
    }

    /// What `get()` gives.
    pub(super) fn device_pointer(&self, state: &State) -> u64 {
        let root = lock(&self.root);
        let pointer = root
            .bytes
            .first_chunk()
            .filter(|_| self.shape().ty.is_pointer);
        pointer.map_or(state.root().address, |word| u64::from_ne_bytes(*word))
    }

    /// Each value that `f.resident` has made point to this one still points into `old_memory`.
    fn poison_dependents(&self, old_memory: &Arc<Holding>) {
        let dependents = std::mem::take(&mut *lock(&self.dependents));
        for dependent in dependents.iter().filter_map(Weak::upgrade) {
            let state = dependent.state();
            if lock(&state.residents)
                .iter()
                .any(|it| it.this.ptr_eq(&self.this))
            {
                let cause = error!(
                    InvalidData,
                    "an update has moved the `{}` that this value points to by `f.resident`; update this one too",
                    self.shape().ty
                );
                state.resident.storage().poison_state().poison("", &cause);
                lock(&state.borrowed).add(old_memory, 0);
            }
            drop(state);
            dependent.release(Stream::ALL);
        }
    }

    /// Keeps `residents` alive, in place of the earlier ones if it `replaces` those. Each of `arrays` is
    /// the address of reserved memory, which is kept too, and the bytes to write there.
    pub fn attach<'a>(
        &self,
        residents: impl Iterator<Item = &'a Arc<Self>>,
        arrays: impl Iterator<Item = (u64, &'a [u8])>,
        replaces: bool,
    ) -> Result<()> {
        let (state, engine, mut kept) = (self.state(), &self.device.engine, Vec::new());
        let poison = |cause: &_| {
            state
                .resident
                .storage()
                .poison_state()
                .poison("an update failed: ", cause)
        };
        for resident in residents {
            if !Arc::ptr_eq(&resident.device, &self.device) || resident.this.ptr_eq(&self.this) {
                let reason = "the handle of `f.resident` must be another upload on the same device";
                return Err(error!(InvalidArgument, "{reason}")).inspect_err(poison);
            }
            let mut dependents = lock(&resident.dependents);
            if dependents.len() == dependents.capacity() {
                dependents.retain(|it| it.strong_count() > 0 && !it.ptr_eq(&self.this));
            }
            dependents.push(self.this.clone());
            kept.push(resident.clone());
        }
        let mut earlier = std::mem::take(&mut *lock(&state.residents));
        if !replaces {
            let is_new = |old: &mut Arc<Self>| !kept.iter().any(|it| Arc::ptr_eq(it, old));
            let still_needed = Vec::from_iter(earlier.extract_if(.., is_new));
            kept.extend(still_needed);
        }
        *lock(&state.residents) = kept;
        for (address, bytes) in arrays {
            Holding::at(engine, address).inspect(|memory| lock(&state.borrowed).add(memory, 1));
            state.is_relinked.store(true, Relaxed);
            engine
                .transfers()
                .write(address, bytes)
                .inspect_err(poison)?;
        }
        drop(state);
        earlier.into_iter().for_each(|it| it.release(Stream::ALL));
        Ok(())
    }
}

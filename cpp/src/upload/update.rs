//! The calls that replace a value, or tie it to other memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, Weak};

use nestra_backend::error::{Error, Result};
use nestra_backend::{error, lock};

use super::in_place::InPlace;
use super::memory::DeviceMemory;
use super::send::{HostValue, SendOptions, send};
use super::value::{State, Value};
use crate::abi::Call;
use crate::destination::Destination;
use crate::device::Stream;
use crate::value::{Context, Describer, Run};

impl State {
    fn poison_after_update(&self, cause: &Error) {
        (self.resident.storage().poison_state()).poison("an update failed: ", cause);
    }
}

impl Value {
    /// Replaces the value with `host`. Without a new `describer` it has the description of the last
    /// upload.
    pub fn update(
        &self,
        call: &Call,
        describer: Option<Describer<'_>>,
        host: HostValue,
    ) -> Result<()> {
        self.wait_for_device(call)?;
        self.reconcile_old_memory();
        self.hand_over(false)?;
        self.updates.fetch_add(1, Relaxed);
        if describer.is_none() && self.update_in_place(call, host)? {
            return Ok(());
        }
        let cx = || Context::new(call, &self.device.engine);
        let (old, old_storage, description) = {
            let state = self.state();
            let description = describer.map(|it| Run::root(it, &cx()));
            (
                self.pointee(&state),
                state.resident.storage().clone(),
                description.unwrap_or_else(|| state.description.clone()),
            )
        };
        let is_in_old_memory = || Arc::ptr_eq(self.state().resident.storage(), &old_storage);
        let has_moved = || self.device_pointer(&self.state()) != old.address;
        let mut old_memory = self.send_again(cx(), &description, host, false)?;
        let mut finish = || {
            // The pointer that the program holds must not lead to another part of the new value.
            if has_moved() && is_in_old_memory() && lock(&self.root).given.has_pointee {
                old_memory = self.send_again(cx(), &description, host, true)?;
            }
            if has_moved() {
                self.poison_dependents(&old_memory);
            }
            let (is_elsewhere, present) = (!is_in_old_memory(), self.pointee(&self.state()));
            let given = &mut lock(&self.root).given;
            if is_elsewhere {
                given.moved(old_storage.clone(), old, Arc::strong_count(&old_memory) > 1)?;
            }
            given.updated(present)
        };
        finish().inspect_err(|cause| self.state().poison_after_update(cause))
    }

    /// Sends `host` in place of the value, and returns the memory that the value had. That memory
    /// is used again if it suits, unless the value `must_move`.
    fn send_again(
        &self,
        cx: Context,
        description: &Run,
        host: HostValue,
        must_move: bool,
    ) -> Result<Arc<DeviceMemory>> {
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let (engine, options, mut fresh) = (&self.device.engine, self.device.options, None);
        let send_options = SendOptions {
            as_segments: state.seen.segments.is_some(),
            separate: options.separate_arrays,
        };
        let has_inner = lock(&self.root).given.has_inner;
        // Memory that another value has borrowed must stay as it is.
        let destination = &mut match must_move || Arc::strong_count(&state.own) > 1 {
            false => Destination::Old(&mut state.resident, has_inner),
            true => Destination::New(engine, options, &mut fresh),
        };
        let sent = send(cx, description, host, send_options, destination);
        if let Some(fresh) = fresh.filter(|_| sent.is_ok()) {
            state.resident = fresh;
        }
        let old_memory = state.own.clone();
        if !old_memory.is_of(state.resident.storage()) {
            state.own = DeviceMemory::of(state.resident.storage(), self.this.as_ptr().addr());
        }
        self.usage.updated(state.resident.storage());
        let (seen, root_bytes) = sent?;
        std::mem::replace(&mut state.seen, seen).note_resent();
        state.description = description.clone();
        (state.borrowed, state.array_count) = Default::default();
        (state.is_relinked, state.has_set_value) = Default::default();
        (lock(&self.root).replace(state.root(), root_bytes))
            .inspect_err(|cause| state.poison_after_update(cause))?;
        Ok(old_memory)
    }

    /// After `set_value`, the program holds the root's pointers as they are now, and a new plan
    /// would put them back. So a `host` value of the same shape is written where they lead. Tells
    /// whether it was.
    fn update_in_place(&self, call: &Call, host: HostValue) -> Result<bool> {
        let has_set_value = self.state().has_set_value.load(Relaxed);
        let Some(state) = has_set_value.then(|| self.usable().ok()).flatten() else {
            return Ok(false);
        };
        let transfer = InPlace {
            value: self,
            call,
            state: &state,
            ty: state.resident.ty(),
            host: state.description.at(host.root),
            only: None,
            is_update: true,
        };
        let Ok((mirror, paired)) = transfer.pair() else {
            return Ok(false);
        };
        transfer.copy(&mirror, paired)?;
        drop(state);
        self.state
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .seen
            .identity = host.identity;
        Ok(true)
    }

    /// Each value that `f.resident` has made point to this one still points into `old_memory`.
    fn poison_dependents(&self, old_memory: &Arc<DeviceMemory>) {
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

    /// Keeps `residents` alive, in place of the earlier ones if it `replaces` those. Each of
    /// `arrays` is the address of reserved memory, which is kept too, the host address of the
    /// array's pointer, and the bytes to write.
    pub fn attach<'a>(
        &self,
        residents: impl Iterator<Item = &'a Arc<Self>>,
        arrays: impl Iterator<Item = (u64, usize, &'a [u8])>,
        replaces: bool,
    ) -> Result<()> {
        let (state, engine, mut kept) = (self.state(), &self.device.engine, Vec::new());
        let poison = |cause: &_| state.poison_after_update(cause);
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
        for (address, pointer, bytes) in arrays {
            DeviceMemory::at(engine, address)
                .inspect(|memory| lock(&state.borrowed).add(memory, 1));
            state.is_relinked.store(true, Relaxed);
            lock(&state.seen.row_order).add_reserved(address, pointer, bytes.as_ptr().addr());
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

//! The calls that replace a value, or tie it to other memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, Weak};

use nestra_backend::error::{Error, Result};
use nestra_backend::{error, lock};

use super::in_place::InPlace;
use super::memory::DeviceMemory;
use super::moves::Change;
use super::send::{HostValue, SendOptions, send};
use super::value::{ResidentShare, State, Value};
use crate::abi::Call;
use crate::destination::Destination;
use crate::device::Stream;
use crate::given::{OtherUse, Pointee};
use crate::value::{Context, Describer, Run};

impl State {
    fn poison_by_update(&self, cause: &Error) {
        (self.resident.storage().poison_state()).poison_by_update(cause);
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
        self.hand_over(Change::Update)?;
        self.updates.fetch_add(1, Relaxed);
        if describer.is_none() && self.update_in_place(call, host)? {
            return Ok(());
        }
        let cx = || Context::new(call, &self.device.engine);
        let state = self.state();
        let description = describer.map(|it| Run::root(it, &cx()));
        let description = &description.unwrap_or_else(|| state.description.clone());
        let old = self.pointee(&state);
        drop(state);
        let old_pointer = self.pointer_for_kernels();

        let mut old_memory = self.send_again(cx(), description, host, old, false)?;
        let mut finish = || {
            // If the pointee has moved within its memory, the program's pointer leads to another part of
            // the new value.
            let has_pointee = lock(&self.state().given).has_pointee();
            if has_pointee && self.pointee(&self.state()).address != old.address {
                old_memory = self.send_again(cx(), description, host, old, true)?;
            }
            let state = self.state();
            let present = self.pointee(&state);
            lock(&state.given).updated(present)?;
            lock(&self.root).write_symbols(state.root())?;
            drop(state);
            Ok(self.pointer_for_kernels())
        };
        let pointer = finish().inspect_err(|cause| self.state().poison_by_update(cause));
        self.release_moved_residents();
        if pointer.as_ref().ok() != Some(&old_pointer) && self.has_dependents() {
            self.share_residents(Vec::from_iter(
                self.this.upgrade().map(|it| (old_pointer, it)),
            ));
            self.poison_dependents(&old_memory.unwrap_or_else(|| self.state().own.clone()));
        }
        pointer.map(drop)
    }

    /// Sends `host` in place of the value, whose pointee is `old`, and returns the memory that it has left,
    /// if any. The memory is used again if it suits, unless the value `must_move`.
    fn send_again(
        &self,
        cx: Context,
        description: &Run,
        host: HostValue,
        old: Pointee,
        must_move: bool,
    ) -> Result<Option<Arc<DeviceMemory>>> {
        let has_dependents = self.has_dependents();
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let (engine, options, mut fresh) = (&self.device.engine, self.device.options, None);
        let send_options = SendOptions {
            as_segments: state.seen.segments.is_some(),
            separate: options.separate_arrays,
        };
        let (reuse, old_storage) = (lock(&state.given).reuse(), state.resident.storage().clone());
        // Memory that another value has borrowed must stay as it is.
        let is_borrowed = Arc::strong_count(&state.own) > 1;
        let destination = &mut match must_move || is_borrowed {
            false => Destination::Old(&mut state.resident, reuse),
            true => Destination::New(engine, options, &mut fresh),
        };
        let sent = send(cx, description, host, send_options, destination);
        if let Some(fresh) = fresh.filter(|_| sent.is_ok()) {
            state.resident = fresh;
        }
        let (mut old_memory, mut moved) = (None, Ok(()));
        if !state.own.is_of(state.resident.storage()) {
            let own = DeviceMemory::of(state.resident.storage(), self.this.as_ptr().addr());
            old_memory = Some(std::mem::replace(&mut state.own, own));
            let other_use = match (is_borrowed, has_dependents) {
                (true, _) => OtherUse::Borrowed,
                (false, true) => OtherUse::Resident,
                (false, false) => OtherUse::None,
            };
            moved = lock(&state.given).moved(old_storage, old, other_use);
        }
        self.usage.updated(state.resident.storage());
        if sent.is_ok() || state.resident.storage().poison_state().check().is_err() {
            lock(&state.given).detach_proxy();
        }
        let (seen, root_bytes) = sent?;
        state.seen.replace(seen);
        state.description = description.clone();
        (state.borrowed, state.held_for_host) = Default::default();
        (state.array_count, state.walked_count) = Default::default();
        (state.is_relinked, state.has_set_value) = Default::default();
        lock(&self.root).bytes = root_bytes;
        moved.inspect_err(|cause| state.poison_by_update(cause))?;
        Ok(old_memory)
    }

    /// Replaces the root with `bytes`, whose pointers are device pointers.
    pub fn set_value(&self, call: &Call, bytes: &[u8]) -> Result<()> {
        let (ty, cx) = (self.shape().ty, Context::new(call, &self.device.engine));
        let state = self.wait(call)?;
        let (old, bytes) = (state.root().read()?, &state.root().for_upload(bytes));
        // A pointer to managed memory, which the root may have already, is the host's too.
        let is_new = |word: &[u8; 8]| !old.as_chunks().0.contains(word);
        let pointers = (ty.reflected().pointers.iter())
            .filter_map(|it| Some((it.offset, bytes[it.offset..].first_chunk()?)));
        // Reflection does not find the pointers of every type.
        let has_changed_pointers = match ty.reflected().pointers {
            [] => old != *bytes,
            _ => (pointers.clone()).any(|(offset, word)| !old[offset..].starts_with(word)),
        };
        for (offset, word) in pointers {
            if is_new(word) && cx.address_space.is_address(usize::from_ne_bytes(*word)) {
                return Err(error!(
                    InvalidArgument,
                    "this `{ty}` has a host pointer at byte offset {offset}. `set_value` takes a root \
                     that `value()` has given; for a host value, call `update`"
                ));
            }
        }
        // A pointer that the root has not had may come from another value, and lead on into any upload.
        let is_in_upload = |word: &[u8; 8]| {
            DeviceMemory::at(&self.device.engine, u64::from_ne_bytes(*word)).is_some()
        };
        let mut words = (bytes.as_chunks().0.iter()).zip(old.as_chunks().0);
        let is_exchange =
            words.any(|(word, old)| word != old && is_in_upload(word) && is_new(word));
        if is_exchange {
            *lock(&state.held_for_host) = state.missing_arrays()?.0.foreign;
        }
        self.write_everywhere(&state, state.root_address(), bytes)?;
        state.seen.has_read_parts.raise();
        state.is_relinked.store(true, Relaxed);
        state.has_set_value.store(true, Relaxed);
        // The host may have swapped its own pointers too, or not.
        lock(&state.seen.members).forget_buffers();
        state.seen.note_order(|| !has_changed_pointers);
        drop(state);
        match is_exchange {
            true => self.adopt_all(),
            false => Ok(()),
        }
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

    fn has_dependents(&self) -> bool {
        lock(&self.dependents)
            .iter()
            .any(|it| it.strong_count() > 0)
    }

    /// Each value that `f.resident` has made point to this one still points into `old_memory`.
    fn poison_dependents(&self, old_memory: &Arc<DeviceMemory>) {
        let dependents = std::mem::take(&mut *lock(&self.dependents));
        for dependent in dependents.iter().filter_map(Weak::upgrade) {
            let state = dependent.state();
            if lock(&state.residents)
                .iter()
                .any(|it| it.value.this.ptr_eq(&self.this))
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

    /// Keeps `residents` alive, in place of those of the `part` at that address, or of all if that is 0. Each
    /// comes with the host's pointer for it. Each of `arrays` is the address of reserved memory, which is
    /// kept too, the host address of the array's pointer, and the bytes to write.
    pub fn attach<'a>(
        &self,
        residents: impl Iterator<Item = (&'a Arc<Self>, usize)>,
        arrays: impl Iterator<Item = (u64, usize, &'a [u8])>,
        part: u64,
    ) -> Result<()> {
        let (state, engine, mut kept) = (self.state(), &self.device.engine, Vec::new());
        let poison = |cause: &_| state.poison_by_update(cause);
        for (resident, host) in residents {
            if !Arc::ptr_eq(&resident.device, &self.device) || resident.this.ptr_eq(&self.this) {
                let reason = "the handle of `f.resident` must be another upload on the same device";
                return Err(error!(InvalidArgument, "{reason}")).inspect_err(poison);
            }
            resident.add_dependent(self);
            kept.push(ResidentShare {
                value: resident.clone(),
                host,
                part: Some(part),
            });
        }
        let mut all = lock(&state.residents);
        let is_replaced =
            |it: &mut ResidentShare| it.part.is_some_and(|it| part == it || part == 0);
        let earlier = Vec::from_iter(all.extract_if(.., is_replaced));
        all.append(&mut kept);
        drop(all);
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
        earlier
            .into_iter()
            .for_each(|it| it.value.release(Stream::ALL));
        Ok(())
    }
}

//! Which device pointers to a value the program has, and the old memory that is kept for them.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use nestra_backend::error::Result;
use nestra_engine::mirror::Forwarding;
use nestra_engine::resident::Reuse;

use super::canaries::Canaries;
use super::memory::{OldMemory, OtherUse};
use super::proxy::{Pointee, Proxy};
use crate::abi::Given;

/// Old memory to which the program may have a pointer that it must not use.
struct Stale {
    canaries: Canaries,
    /// Whether that is the pointer from `get()`, which only a new one from there replaces.
    had_pointee: bool,
    /// Whether the program has asked for a new pointer. The memory is then freed after its next check.
    is_replaced: bool,
}

/// The pointers that the program has been given to one value.
#[derive(Default)]
pub struct GivenPointers {
    /// Whether it has been given an address in the pointee itself, and not in a proxy, since the value
    /// last moved.
    has_pointee: bool,
    /// Whether it has been given some other address in the value since then.
    has_inner: bool,
    proxy: Option<Proxy>,
    stale: Vec<Stale>,
}

impl GivenPointers {
    pub fn has_pointee(&self) -> bool {
        self.has_pointee
    }

    pub fn has_inner(&self) -> bool {
        self.has_inner
    }

    /// Whether the program may have any pointer to the value.
    pub fn is_any(&self) -> bool {
        self.has_pointee || self.has_inner || self.has_old_memory()
    }

    pub fn has_old_memory(&self) -> bool {
        self.proxy.is_some() || !self.stale.is_empty()
    }

    pub fn has_canaries(&self) -> bool {
        self.stale.iter().any(|it| !it.canaries.is_empty())
    }

    pub fn forwarding(&self) -> Forwarding {
        (self.proxy.as_ref()).map_or_else(Forwarding::default, Proxy::forwarding)
    }

    /// The size of the old memory that is kept.
    pub fn bytes(&self) -> usize {
        let stale = self.stale.iter().map(|it| &it.canaries.memory);
        let all = stale.chain(self.proxy.iter().map(|it| &it.memory));
        let allocations = all
            .flat_map(|it| it.addresses())
            .map(|it| (it.start, it.end));
        let distinct = BTreeSet::from_iter(allocations).into_iter();
        distinct.map(|(start, end)| (end - start) as usize).sum()
    }

    /// Notes that the program is `given` an `address` in the upload, and returns what it gets for that.
    pub fn give(&mut self, given: Given, address: u64) -> u64 {
        let for_kernels = self.forwarding().to_proxy(address);
        match given {
            Given::Nothing => return address,
            Given::Inner => self.give_inner(),
            Given::Pointee => {
                self.has_pointee |= for_kernels == address && address != 0;
                self.stale.iter_mut().for_each(|it| it.is_replaced = true);
            }
        }
        for_kernels
    }

    /// Notes that the program gets some pointers that lead elsewhere than to the pointee.
    pub fn give_inner(&mut self) {
        self.has_inner = true;
        (self.stale.iter_mut()).for_each(|it| it.is_replaced |= !it.had_pointee);
    }

    /// When an update may overwrite the value's memory. An inner pointer must not come to lead to
    /// another part of the new value, and the pointee needs no proxy while it can stay.
    pub fn reuse(&self) -> Reuse {
        match (self.has_inner, self.has_pointee) {
            (true, _) => Reuse::IfSameSize,
            (false, true) => Reuse::IfItFits,
            (false, false) => Reuse::IfHalfFull,
        }
    }

    /// Notes that an update has moved the value out of `memory`, where it had the pointee `old`.
    pub fn moved(
        &mut self,
        memory: Arc<dyn OldMemory>,
        old: Pointee,
        other_use: OtherUse,
    ) -> Result<()> {
        let (has_pointee, has_inner) = (take(&mut self.has_pointee), take(&mut self.has_inner));
        self.detach_proxy();
        if !(has_pointee || has_inner) || memory.first().was_freed() {
            return Ok(());
        }
        memory.vacate()?;
        let mut room = 0..0;
        if has_pointee {
            let mut allocations = memory.addresses().into_iter();
            let around = allocations.find(|it| it.contains(&old.address));
            room = old.address..around.map_or(old.address, |it| it.end);
            // The proxy may grow into the memory behind it only if nothing else leads there.
            if has_inner || other_use == OtherUse::Borrowed {
                room.end = room.end.min(room.start + old.bytes());
            }
            self.give_up_proxy()?;
            self.proxy = Some(Proxy {
                memory: memory.clone(),
                room: room.clone(),
                other_use,
                original: 0..0,
            });
        }
        if has_inner {
            let mut canaries = Canaries::none_in(memory, other_use);
            canaries.spread(&room)?;
            self.add_stale(canaries, false);
        }
        Ok(())
    }

    /// Notes that the pointee is gone. The proxy stands for nothing until an update succeeds.
    pub fn detach_proxy(&mut self) {
        if let Some(proxy) = &mut self.proxy {
            proxy.original = 0..0;
        }
    }

    /// Notes that an update has succeeded, after which the value has the pointee `present`.
    pub fn updated(&mut self, present: Pointee) -> Result<()> {
        self.stale.retain(|it| !it.is_replaced);
        (self.proxy).take_if(|it| it.memory.first().was_freed());
        let Some(proxy) = &mut self.proxy else {
            return Ok(());
        };
        // Kernels must not reach both the pointee and its proxy.
        match !self.has_pointee && proxy.follow(present)? {
            true => Ok(()),
            false => self.give_up_proxy(),
        }
    }

    fn give_up_proxy(&mut self) -> Result<()> {
        let Some(proxy) = self.proxy.take() else {
            return Ok(());
        };
        let is_elsewhere = |it: &Stale| !Arc::ptr_eq(&it.canaries.memory, &proxy.memory);
        self.stale.retain(is_elsewhere);
        let mut canaries = Canaries::none_in(proxy.memory, proxy.other_use);
        if !canaries.memory.first().was_freed() {
            canaries.spread(&(0..0))?;
            canaries.add(proxy.room)?;
        }
        self.add_stale(canaries, true);
        Ok(())
    }

    fn add_stale(&mut self, canaries: Canaries, had_pointee: bool) {
        self.stale.push(Stale {
            canaries,
            had_pointee,
            is_replaced: false,
        });
    }

    /// Fails if the program has freed the proxy, or if a kernel has written through a stale pointer.
    /// It frees the memory that the program needs no more. No kernel may be running.
    pub fn check(&mut self) -> Result<()> {
        (self.stale).retain(|it| !it.canaries.memory.first().was_freed());
        let checked = self.stale.iter().try_for_each(|it| it.canaries.check());
        self.stale.retain(|it| !it.is_replaced);
        let mut proxy = self.proxy.iter();
        checked.and_then(|()| proxy.try_for_each(|it| it.memory.first().check_not_freed()))
    }

    /// Gives the pointee what kernels have written to its proxy.
    pub fn copy_back(&self) -> Result<()> {
        let mut proxy = self
            .proxy
            .iter()
            .filter(|it| !it.memory.first().was_freed());
        proxy.try_for_each(Proxy::copy_back)
    }

    /// Gives the proxy its share of the `bytes` that are about to be written to `address`.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        (self.proxy.iter()).try_for_each(|it| it.write(address, bytes))
    }
}

//! Deals with the pointers of `f.resident` that kernels have moved. Their uploads stay alive, and a
//! `download_into` refuses a host value that has them elsewhere.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nestra_backend::error::Result;
use nestra_backend::lock;
use rustc_hash::FxHashSet;

use super::value::{ResidentShare, State, VALUES, Value};
use crate::device::Stream;
use crate::value::Context;
use crate::walks::edges::Fetch;

/// Whether the program has ever used `f.resident`.
static HAS_RESIDENTS: AtomicBool = AtomicBool::new(false);

/// A resident, and the pointer that values have to it.
pub(super) type Pointed = (u64, Arc<Value>);

impl State {
    /// Has a download with the context `cx` refuse a pointer of `f.resident` that leads to another resident
    /// on the device than on the host. If the target `is_same_root` as the upload had, a null pointer
    /// must be null on the device too.
    pub(super) fn expect_residents(&self, mut cx: Context, is_same_root: bool) -> Context {
        for ResidentShare { value, host, .. } in lock(&self.residents).iter() {
            let pointer = Some(value.pointer_for_kernels());
            // An update of the resident may have given it another host value.
            for host in [*host, value.state().seen.identity] {
                let known = cx.residents.entry(host).or_insert(pointer);
                *known = pointer.filter(|_| *known == pointer);
            }
        }
        cx.residents.insert(0, is_same_root.then_some(0));
        cx
    }
}

impl Value {
    /// The pointers of `f.resident` and `f.keep` that the value has now.
    fn outside_pointers(&self) -> Result<FxHashSet<u64>> {
        self.copy_back()?;
        let state = self.state();
        Ok(state.arrays(state.resident.ty(), Fetch::All)?.outside)
    }

    /// The residents that `pointers` do not lead to, of those that are `wanted`.
    fn lost_residents(
        &self,
        pointers: &FxHashSet<u64>,
        wanted: fn(&ResidentShare) -> bool,
    ) -> Vec<Pointed> {
        let all = lock(&self.state().residents).clone();
        let pointed =
            (all.into_iter().filter(wanted)).map(|it| (it.value.pointer_for_kernels(), it.value));
        pointed.filter(|it| !pointers.contains(&it.0)).collect()
    }

    /// Has other values keep the residents whose pointers this one has lost to them. Kernels have ended.
    /// `met` are pointers that the value is known to have. If they lead to all residents, it is not walked.
    pub(super) fn hand_over_residents(&self, met: &FxHashSet<u64>) -> Result<()> {
        if !self.lost_residents(met, |_| true).is_empty() {
            self.share_residents(self.lost_residents(&self.outside_pointers()?, |_| true));
        }
        Ok(())
    }

    /// Gives each exposed value a share in those of `residents` that it points to. Earlier such shares
    /// follow their pointers too, so that none pile up.
    pub(super) fn share_residents(&self, mut residents: Vec<Pointed>) {
        if residents.is_empty() {
            return;
        }
        let mut walked = Vec::new();
        self.device.for_each_exposed(VALUES.addresses(), |other| {
            // If this fails, the device is lost, and no value can use a resident any more.
            if let Ok(pointers) = other.outside_pointers() {
                let mut lost = other.lost_residents(&pointers, |it| it.part.is_none());
                let is_lost = |it: &Arc<Self>| lost.iter().any(|(_, one)| Arc::ptr_eq(one, it));
                lock(&other.state().residents)
                    .retain(|it| it.part.is_some() || !is_lost(&it.value));
                residents.append(&mut lost);
                walked.push((other.this.as_ptr().addr(), pointers));
            }
            true
        });
        for (address, pointers) in walked {
            self.device.for_each_exposed(vec![address], |other| {
                let found = residents.iter().filter(|it| pointers.contains(&it.0));
                found.for_each(|(_, resident)| other.keep_moved_resident(resident));
                true
            });
        }
        (residents.into_iter()).for_each(|(_, it)| it.release(Stream::ALL));
    }

    fn keep_moved_resident(&self, resident: &Arc<Self>) {
        let state = self.state();
        let mut all = lock(&state.residents);
        if !resident.this.ptr_eq(&self.this)
            && !all.iter().any(|it| Arc::ptr_eq(&it.value, resident))
        {
            all.push(ResidentShare {
                value: resident.clone(),
                host: 0,
                part: None,
            });
            drop(all);
            resident.add_dependent(self);
        }
    }

    /// Adds this copy to the exposed values if its `original` is one. A kernel may have moved a resident's
    /// pointer to the original, and only a search of the exposed values would find that in the copy.
    pub(super) fn inherit_exposure(&self, original: &Self) {
        if original.exposure.get().is_some() && HAS_RESIDENTS.load(Relaxed) {
            self.exposure.get_or_init(|| VALUES.add(&self.this));
        }
    }

    /// Lets go of the residents that kernels have moved here, after an update has replaced their pointers.
    pub(super) fn release_moved_residents(&self) {
        let moved =
            Vec::from_iter(lock(&self.state().residents).extract_if(.., |it| it.part.is_none()));
        (moved.into_iter()).for_each(|it| it.value.release(Stream::ALL));
    }

    /// Notes that `dependent` points to this value by `f.resident`.
    pub(super) fn add_dependent(&self, dependent: &Self) {
        HAS_RESIDENTS.store(true, Relaxed);
        let mut all = lock(&self.dependents);
        if all.len() == all.capacity() {
            all.retain(|it| it.strong_count() > 0 && !it.ptr_eq(&dependent.this));
        }
        all.push(dependent.this.clone());
    }
}

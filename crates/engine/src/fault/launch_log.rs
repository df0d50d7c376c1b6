//! The launches since the last wait. All that have the same kernel and values share one entry, so a
//! long loop of launches takes no more room than one round of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::DeviceValue;
use super::link::KernelId;

/// How many entries there may be before those of dropped values are cleared out.
const MANY: usize = 4096;

#[derive(Default)]
pub(crate) struct LaunchLog {
    /// The key is the kernel, its number, and the address of each value with a bit for writing.
    launches: BTreeMap<Box<[usize]>, Launched>,
    /// A key in the making, which spares a repeated launch an allocation.
    key: Vec<usize>,
    /// How many entries were left when those of dropped values were last cleared out.
    kept: usize,
}

/// How many words of a key come before those of the values.
const KERNEL_WORDS: usize = 2;

pub(super) struct Launched {
    pub kernel: KernelId,
    /// The number that the kernel records with a fault.
    pub number: u32,
    /// The values, each with whether the kernel may write it. A weak pointer keeps the address of a
    /// dropped value from being used again, and so the key from matching another.
    pub values: Vec<(Weak<dyn DeviceValue>, bool)>,
    /// The sequence number of the last such launch.
    last: u64,
}

fn word<V: ?Sized>(value: *const V, writes: bool) -> usize {
    value.addr() | usize::from(writes)
}

impl Launched {
    pub fn has(&self, value: &Arc<dyn DeviceValue>) -> bool {
        (self.values.iter()).any(|(own, _)| std::ptr::addr_eq(own.as_ptr(), Arc::as_ptr(value)))
    }
}

impl LaunchLog {
    /// Adds the launch with the sequence number `launch`.
    pub fn add<V: DeviceValue>(
        &mut self,
        launch: u64,
        kernel: &KernelId,
        number: u32,
        values: &[(Arc<V>, bool)],
    ) {
        self.key.clear();
        self.key.extend([kernel.key(), number as usize]);
        (self.key).extend(values.iter().map(|it| word(Arc::as_ptr(&it.0), it.1)));
        if let Some(known) = self.launches.get_mut(&self.key[..]) {
            known.last = launch;
            return;
        }
        let weak = |(value, writes): &(Arc<V>, bool)| (Arc::downgrade(value) as Weak<_>, *writes);
        let launched = Launched {
            kernel: kernel.clone(),
            number,
            values: values.iter().map(weak).collect(),
            last: launch,
        };
        self.launches.insert(self.key[..].into(), launched);
        if self.launches.len() > 2 * self.kept + MANY {
            self.clear_out();
        }
    }

    /// Merges the entries that differ only in dropped values. A program that never waits would
    /// otherwise collect them without bound.
    #[cold]
    fn clear_out(&mut self) {
        let mut all: Vec<_> = std::mem::take(&mut self.launches).into_values().collect();
        all.sort_by_key(|launched| launched.last);
        for mut launched in all {
            launched.values.retain(|it| it.0.strong_count() > 0);
            let values = launched.values.iter().map(|it| word(it.0.as_ptr(), it.1));
            let key = [launched.kernel.key(), launched.number as usize];
            (self.launches).insert(key.into_iter().chain(values).collect(), launched);
        }
        self.kept = self.launches.len();
    }

    /// Forgets the launches up to the sequence number `last`, which have ended.
    pub fn forget(&mut self, last: u64) {
        self.launches.retain(|_, launched| launched.last > last);
        self.kept = self.kept.min(self.launches.len());
    }

    /// Forgets the launches that could write `value`, which have ended.
    pub fn forget_writers(&mut self, value: &dyn DeviceValue) {
        (self.launches).retain(|key, _| !key[KERNEL_WORDS..].contains(&word(value, true)));
    }

    /// The entries, oldest first.
    pub(super) fn all(&self) -> Vec<&Launched> {
        let mut all: Vec<_> = self.launches.values().collect();
        all.sort_by_key(|launched| launched.last);
        all
    }
}

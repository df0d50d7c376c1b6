//! The launches since the last wait. All that have the same kernel and values share one entry, so a
//! long loop of launches takes no more room than one round of it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Weak};

use super::DeviceValue;
use super::launcher::{HostThread, Launcher};
use super::link::KernelId;

/// How many entries there may be before those of dropped values are cleared out.
const MANY: usize = 4096;

#[derive(Default)]
pub(crate) struct LaunchLog {
    /// The key is the kernel's number, the kernel, the stream, and the address of each value with a bit
    /// for writing. All entries with one number are from one thread.
    launches: BTreeMap<Box<[usize]>, Launched>,
    /// A key in the making, which spares a repeated launch an allocation.
    key: Vec<usize>,
    /// How many entries were left when those of dropped values were last cleared out.
    kept: usize,
    /// The number and the thread of the newest entry. No other thread can have that number.
    latest: Option<(u32, HostThread)>,
}

/// How many words of a key come before those of the values.
const KERNEL_WORDS: usize = 3;

pub(super) struct Launched {
    pub kernel: KernelId,
    /// The number that the kernel records with a fault.
    pub number: u32,
    pub launcher: Launcher,
    /// The values, each with whether the kernel may write it. A weak pointer keeps the address of a
    /// dropped value from being used again, and so the key from matching another.
    pub values: Vec<(Weak<dyn DeviceValue>, bool)>,
    /// The sequence number of the last such launch.
    last: u64,
}

fn word<V: ?Sized>(value: *const V, writes: bool) -> usize {
    value.addr() | usize::from(writes)
}

fn kernel_words(number: u32, kernel: &KernelId, stream: Option<u64>) -> [usize; KERNEL_WORDS] {
    let stream = stream.map_or(0, |number| number as usize + 1);
    [number as usize, kernel.key(), stream]
}

impl Launched {
    pub fn has(&self, value: &Arc<dyn DeviceValue>) -> bool {
        (self.values.iter()).any(|(own, _)| std::ptr::addr_eq(own.as_ptr(), Arc::as_ptr(value)))
    }
}

impl LaunchLog {
    /// The dynamic shared memory with which the calling thread can launch `kernel`, so that a fault in it is not
    /// taken for one in another thread's launch. It is `None` if all sizes are in use.
    #[inline]
    pub fn shared_bytes(&self, kernel: &KernelId, requested: usize, limit: usize) -> Option<usize> {
        kernel.shared_sizes(requested, limit).find(|&bytes| {
            let number = kernel.number(bytes);
            if self
                .latest
                .as_ref()
                .is_some_and(|(own, thread)| *own == number && thread.is_current())
            {
                return true;
            }
            let first = [number as usize];
            let from = (Bound::Included(&first[..]), Bound::Unbounded);
            let next = self.launches.range::<[usize], _>(from).next();
            next.is_none_or(|(_, it)| it.number != number || it.launcher.thread.is_current())
        })
    }

    /// Adds the calling thread's launch with the sequence number `launch`.
    pub fn add<V: DeviceValue>(
        &mut self,
        launch: u64,
        kernel: &KernelId,
        shared_bytes: usize,
        stream: Option<u64>,
        values: &[(Arc<V>, bool)],
    ) {
        let number = kernel.number(shared_bytes);
        self.key.clear();
        self.key.extend(kernel_words(number, kernel, stream));
        (self.key).extend(values.iter().map(|it| word(Arc::as_ptr(&it.0), it.1)));
        if let Some(known) = self.launches.get_mut(&self.key[..]) {
            known.last = launch;
            return;
        }
        let weak = |(value, writes): &(Arc<V>, bool)| (Arc::downgrade(value) as Weak<_>, *writes);
        let thread = HostThread::current();
        self.latest = Some((number, thread.clone()));
        let launched = Launched {
            kernel: kernel.clone(),
            number,
            launcher: Launcher { thread, stream },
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
            let key = kernel_words(launched.number, &launched.kernel, launched.launcher.stream);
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

    /// The numbers of the launched kernels, oldest first.
    pub fn kernel_numbers(&self) -> Vec<u32> {
        self.all().iter().map(|launched| launched.number).collect()
    }

    /// The entries, oldest first.
    pub(super) fn all(&self) -> Vec<&Launched> {
        let mut all: Vec<_> = self.launches.values().collect();
        all.sort_by_key(|launched| launched.last);
        all
    }
}

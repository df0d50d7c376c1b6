//! The launches since the last wait. All that have the same kernel and values are one entry.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::link::Identity;
use crate::{Access, Buffer};

/// How many entries there may be before those of dropped values are cleared out.
const MANY: usize = 4096;

#[derive(Default)]
pub(super) struct Books {
    /// By the kernel's number, and the address of each value with a bit for writing.
    launches: BTreeMap<Box<[usize]>, Launched>,
    /// Spares a repeated launch the allocation of a key.
    key: Vec<usize>,
    /// The entries that the last clearing out kept.
    kept: usize,
}

pub(super) struct Launched {
    pub kernel: Identity,
    /// Each with whether the kernel may write it. They keep their addresses from being reused.
    pub values: Vec<(Weak<Buffer>, bool)>,
    /// The number of the last such launch.
    last: u64,
}

fn word(buffer: *const Buffer, writes: bool) -> usize {
    buffer.addr() | usize::from(writes)
}

impl Launched {
    pub fn has(&self, buffer: &Arc<Buffer>) -> bool {
        (self.values.iter()).any(|(value, _)| value.as_ptr() == Arc::as_ptr(buffer))
    }
}

impl Books {
    pub fn note(&mut self, launch: u64, kernel: &Identity, values: &[Access]) {
        self.key.clear();
        self.key
            .push(kernel.name.as_ptr().addr() ^ (kernel.number as usize) << 48);
        (self.key).extend(values.iter().map(|it| word(Arc::as_ptr(&it.0), it.1)));
        if let Some(known) = self.launches.get_mut(&self.key[..]) {
            known.last = launch;
            return;
        }
        let launched = Launched {
            kernel: kernel.clone(),
            values: (values.iter().map(|it| (Arc::downgrade(&it.0), it.1))).collect(),
            last: launch,
        };
        self.launches.insert(self.key[..].into(), launched);
        if self.launches.len() > 2 * self.kept + MANY {
            self.clear_out();
        }
    }

    /// A program that never waits must not pile up the values that it has dropped.
    #[cold]
    fn clear_out(&mut self) {
        for mut launched in self.take() {
            launched.values.retain(|it| it.0.strong_count() > 0);
            let values = launched.values.iter().map(|it| word(it.0.as_ptr(), it.1));
            let key = [launched.kernel.number as usize].into_iter().chain(values);
            self.launches.insert(key.collect(), launched);
        }
        self.kept = self.launches.len();
    }

    /// Forgets the launches up to this one, which have ended.
    pub fn forget(&mut self, last: u64) {
        self.launches.retain(|_, launched| launched.last > last);
        self.kept = self.kept.min(self.launches.len());
    }

    /// Forgets the launches that could write `buffer`, which have ended.
    pub fn forget_writers(&mut self, buffer: &Buffer) {
        (self.launches).retain(|key, _| !key[1..].contains(&word(buffer, true)));
    }

    /// The entries, oldest first.
    pub fn all(&self) -> Vec<&Launched> {
        let mut all: Vec<_> = self.launches.values().collect();
        all.sort_by_key(|launched| launched.last);
        all
    }

    fn take(&mut self) -> Vec<Launched> {
        let mut all: Vec<_> = std::mem::take(&mut self.launches).into_values().collect();
        all.sort_by_key(|launched| launched.last);
        all
    }
}

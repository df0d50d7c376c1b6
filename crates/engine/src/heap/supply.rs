//! Decides how much memory the heap has, and answers kernels that ask for more.
//! `include/nestra/heap/growth.cuh` is the other end. Sizes are in slabs unless named as bytes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::layout::mailbox::{self, CEILING, GRANTED, STALLED, WANTED};
use super::layout::{BITMAP_BYTES, MAX_SLABS, SLAB_BYTES};
use super::space::{Addresses, Space};
use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_backend::settings::{is_sanitized, setting};
use nestra_backend::{Backend, GRANULE, MappedWords};

/// 8 MiB. With its bookkeeping, a new heap takes 12.
const FIRST_SLABS: usize = 128;

/// The heap doubles until a step would be larger than this: 4 GiB.
const MAX_STEP: usize = 1 << 16;

/// The size of a heap that cannot grow, unless a limit is set before it starts.
const FALLBACK_BYTES: usize = 1 << 30;

/// After this long, a device that was full is asked again.
const RETRY: Duration = Duration::from_millis(200);

pub(super) struct Supply {
    backend: Arc<dyn Backend>,
    mailbox: Box<dyn MappedWords>,
    pub addresses: Addresses,
    stock: Mutex<Stock>,
}

struct Stock {
    space: Space,
    limit_bytes: Option<usize>,
    /// When the mailbox's ceiling was lowered.
    refused: Option<Instant>,
    /// Why a kernel did not get what it asked for, since the last wait.
    trouble: Option<String>,
}

impl Supply {
    pub fn new(backend: Arc<dyn Backend>, limit_bytes: Option<usize>) -> Result<Self> {
        let info = backend.info();
        let most = (info.memory_bytes / SLAB_BYTES).min(MAX_SLABS);
        let chosen = setting("NESTRA_HEAP_MIB", (MAX_SLABS * SLAB_BYTES) >> 20)?;
        let (chosen, free) = (
            chosen.map(|mebibytes| mebibytes << 20),
            backend.free_bytes()?,
        );
        // compute-sanitizer takes memory that was mapped under a kernel to be out of its bounds.
        let sanitized = is_sanitized();
        let growing = match chosen.is_some() || sanitized {
            true => None,
            false => Space::growing(&*backend, most)?,
        };
        let limit = limit_bytes.filter(|&bytes| bytes < info.memory_bytes);
        let least = if sanitized { FALLBACK_BYTES } else { 0 };
        let fixed = chosen.unwrap_or(limit.unwrap_or(FALLBACK_BYTES).max(least).min(free / 2));
        let mut space = match growing {
            Some(space) => Some(space),
            None => Space::fixed(backend.clone(), (fixed / SLAB_BYTES).min(MAX_SLABS))?,
        };
        if let Some(started) = &mut space {
            let first = limit_bytes.map_or(FIRST_SLABS, |bytes| bytes / SLAB_BYTES);
            let first = first.min(FIRST_SLABS).min(started.addresses.slabs);
            if !started.grow(first)? && !(backend.trim().and(started.grow(first))?) {
                space = None;
            }
        }
        let space = space.ok_or_else(|| {
            error!(
                OutOfMemory,
                "cannot start the heap on {}: it needs {} bytes, and {free} are free",
                info.name,
                chosen.unwrap_or(FIRST_SLABS * SLAB_BYTES) + 2 * GRANULE
            )
        })?;
        let supply = Self {
            mailbox: backend.mapped_words(mailbox::WORDS)?,
            backend,
            addresses: space.addresses,
            stock: Mutex::new(Stock {
                space,
                limit_bytes,
                refused: None,
                trouble: None,
            }),
        };
        supply.offer(&mut lock(&supply.stock));
        Ok(supply)
    }

    pub fn mailbox_address(&self) -> u64 {
        self.mailbox.address()
    }

    fn get(&self, word: usize) -> usize {
        self.mailbox.words()[word].load(SeqCst) as usize
    }

    fn set(&self, word: usize, value: usize) {
        self.mailbox.words()[word].store(value as u64, SeqCst);
    }

    /// Tells kernels what there is, and that they may ask for more.
    fn offer(&self, stock: &mut Stock) {
        stock.refused = None;
        self.set(WANTED, 0);
        self.set(GRANTED, stock.space.slabs().min(stock.limit()));
        self.set(CEILING, stock.limit());
    }

    pub fn is_fixed(&self) -> bool {
        lock(&self.stock).space.is_fixed()
    }

    /// The most slabs that may be in use.
    pub fn limit(&self) -> usize {
        lock(&self.stock).limit()
    }

    /// The slabs that have memory.
    pub fn slabs(&self) -> usize {
        lock(&self.stock).space.slabs()
    }

    pub fn reserved_bytes(&self) -> usize {
        lock(&self.stock).space.bytes()
    }

    /// Takes a new limit. No kernel is running.
    pub fn set_limit(&self, bytes: Option<usize>) {
        let mut stock = lock(&self.stock);
        stock.limit_bytes = bytes;
        self.offer(&mut stock);
    }

    /// Hands back what lies beyond the first `slabs`, which are all that kernels now know of.
    pub fn shrink(&self, slabs: usize) {
        let mut stock = lock(&self.stock);
        stock.space.shrink(slabs);
        self.offer(&mut stock);
    }

    /// Forgets the troubles of kernels that have ended.
    pub fn rest(&self) {
        let mut stock = lock(&self.stock);
        if stock.trouble.take().is_some() || self.get(STALLED) != 0 {
            self.set(STALLED, 0);
            self.offer(&mut stock);
        }
    }

    /// Answers the mailbox. False if nothing was asked.
    pub fn serve(&self) -> bool {
        let mut stock = lock(&self.stock);
        self.note_stall(&mut stock);
        if stock.refused.is_some_and(|when| when.elapsed() > RETRY) {
            self.offer(&mut stock);
        }
        let (wanted, granted) = (self.get(WANTED), self.get(GRANTED));
        if wanted <= granted || wanted > self.get(CEILING).min(stock.limit()) {
            return false;
        }
        let grown = self.grow(&mut stock, wanted);
        self.set(GRANTED, stock.space.slabs().min(stock.limit()));
        if stock.space.slabs() < wanted {
            let (name, has) = (&self.backend.info().name, stock.space.bytes());
            stock.trouble = Some(match &grown {
                Ok(spare) => {
                    let free = spare * SLAB_BYTES;
                    format!("The heap holds {has} bytes, and {name} has only {free} more for it")
                }
                Err(cause) => format!("The heap holds {has} bytes, and cannot grow: {cause}"),
            });
            stock.refused = Some(Instant::now());
            let ceiling = stock.space.slabs() + grown.unwrap_or(0);
            self.set(CEILING, ceiling.min(wanted - 1));
        }
        true
    }

    /// Grows to at least `wanted` if the device has the memory. If not, gives what it has to spare.
    fn grow(&self, stock: &mut Stock, wanted: usize) -> Result<usize> {
        let has = stock.space.slabs();
        // Each area is rounded up, and the driver needs some for its page tables.
        let free = self.backend.free_bytes()?.saturating_sub(8 * GRANULE);
        let spare = free / (SLAB_BYTES + 2 * BITMAP_BYTES);
        if wanted > has + spare {
            return Ok(spare);
        }
        let step = has.clamp(FIRST_SLABS, MAX_STEP).min(spare / 2);
        let target = wanted.max(has + step).min(stock.limit());
        if !stock.space.grow(target)? {
            self.backend.trim()?;
            stock.space.grow(wanted)?;
        }
        Ok(0)
    }

    fn note_stall(&self, stock: &mut Stock) {
        if self.get(STALLED) != 0 {
            self.set(STALLED, 0);
            stock.trouble = Some(
                "The driver did not add memory to the heap within 10 s, while the kernel waited. \
                 NESTRA_HEAP_MIB gives the heap a fixed size from the start"
                    .into(),
            );
        }
    }

    /// A sentence on why an allocation failed.
    pub fn shortage(&self) -> String {
        let mut stock = lock(&self.stock);
        self.note_stall(&mut stock);
        let most = self.addresses.slabs * SLAB_BYTES;
        match (&stock.trouble, stock.limit_bytes) {
            (Some(trouble), _) => trouble.clone(),
            (_, Some(limit)) if limit < most => format!("The heap's limit is {limit} bytes"),
            _ if stock.space.is_fixed() => format!(
                "The heap cannot grow here, so it has a fixed size of {most} bytes. \
                 NESTRA_HEAP_MIB sets that size"
            ),
            _ => format!("{} has {most} bytes in all", self.backend.info().name),
        }
    }
}

impl Stock {
    fn limit(&self) -> usize {
        let most = self.space.addresses.slabs;
        (self.limit_bytes).map_or(most, |bytes| most.min(bytes / SLAB_BYTES))
    }
}

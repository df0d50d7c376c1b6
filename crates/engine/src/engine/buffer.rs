//! One allocation, and what is known of the value in it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use super::Engine;
use super::annexes::Annexes;
use super::streams::Uses;
use crate::fault::{Health, Locator, Site};
use crate::heap::{Heap, Tracer};
use nestra_backend::error::Result;
use nestra_backend::lock;

/// Device memory. Dropping it frees it, and the heap blocks of its value, once the launches queued
/// so far have ended.
pub struct Buffer {
    engine: Arc<Engine>,
    start: u64,
    reserved: usize,
    address: u64,
    health: Health,
    /// Whether the value may own heap blocks, and how to find them.
    is_owner: AtomicBool,
    pub(super) tracer: Mutex<Option<Tracer>>,
    locator: Mutex<Option<Locator>>,
    /// Its place in the checked mode's list of uploads.
    listed: Option<usize>,
    pub(super) uses: Uses,
    pub(super) annexes: Mutex<Annexes>,
}

impl Buffer {
    /// Takes over an allocation of the engine's backend.
    pub(super) fn new(
        engine: Arc<Engine>,
        start: u64,
        reserved: usize,
        align: usize,
    ) -> Result<Self> {
        engine.live_bytes.fetch_add(reserved, Relaxed);
        let mut buffer = Self {
            engine,
            start,
            reserved,
            address: start.next_multiple_of(align as u64),
            health: Health::default(),
            is_owner: AtomicBool::new(false),
            tracer: Mutex::default(),
            locator: Mutex::default(),
            listed: None,
            uses: Uses::default(),
            annexes: Mutex::default(),
        };
        buffer.listed = buffer.engine.heap().add_upload(start, reserved)?;
        Ok(buffer)
    }

    /// The device that the memory is on.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Whether the value is fit for use.
    #[inline]
    pub fn health(&self) -> &Health {
        &self.health
    }

    pub(super) fn room(&self) -> usize {
        self.reserved - (self.address - self.start) as usize
    }

    /// Whether the buffer can hold `bytes` at `align` without being more than half empty.
    pub(crate) fn suits(&self, bytes: usize, align: usize) -> bool {
        let room = self.room();
        (room / 2..=room).contains(&bytes) && self.address.is_multiple_of(align as u64)
    }

    /// Says how to find the heap blocks of the value. One without a tracer can own none.
    pub fn set_tracer(&self, tracer: Tracer) {
        *lock(&self.tracer) = Some(tracer);
    }

    /// Says how to find the path to a container of the value, after a check of it has failed.
    pub fn set_locator(&self, locator: Locator) {
        *lock(&self.locator) = Some(locator);
    }

    /// The path to the container of `site`, if that is in the value. No kernel is running.
    pub(crate) fn locate(&self, site: &Site) -> Option<String> {
        let image = self.whole_image().ok()?;
        let path = lock(&self.locator).as_ref()?(&image, site);
        image.check().ok().and(path)
    }

    /// Notes that a kernel is about to get the chance to grow the value.
    #[inline]
    pub fn may_grow(&self) {
        if lock(&self.tracer).is_some() && !self.is_owner.swap(true, SeqCst) {
            self.engine.heap().add_owner();
        }
    }

    /// Whether the value may own heap blocks.
    pub(crate) fn is_owner(&self) -> bool {
        self.is_owner.load(SeqCst)
    }

    /// Takes back [`Buffer::may_grow`], for a value that no kernel has written after all.
    pub fn disown(&self) -> Result<()> {
        match self.is_owner.swap(false, SeqCst) {
            true => self.engine.heap().remove_owner(|| Ok(())),
            false => Ok(()),
        }
    }

    /// Waits for queued launches if the value may own heap blocks, and frees them. Its pointers
    /// then dangle.
    pub fn free_blocks(&self) -> Result<()> {
        let tracer = lock(&self.tracer);
        let Some(trace) = tracer
            .as_ref()
            .filter(|_| self.is_owner.swap(false, SeqCst))
        else {
            return Ok(());
        };
        self.engine.heap().remove_owner(|| {
            let image = self.whole_image()?;
            Heap::free(&self.engine, &image, trace(&image))
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Err(error) = self.free_blocks() {
            tracing::debug!("while freeing heap blocks: {error}");
        }
        if let Some(entry) = self.listed {
            self.engine.heap().remove_upload(entry);
        }
        if !lock(&self.annexes).is_empty() {
            // They have no record of uses of their own. A failure has lost the device.
            let _ = self.uses.wait();
        }
        self.engine.free(self.start, &self.uses);
        self.engine.live_bytes.fetch_sub(self.reserved, Relaxed);
    }
}

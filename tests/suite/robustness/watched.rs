//! A backend around another, which keeps a [`Ledger`] and fails where that says so.
//!
//! A wait that is to fail waits first, since nothing runs on a device whose wait has failed.

mod lane;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use nestra::{Device, Result};
use nestra_engine::Engine;
use nestra_engine::backend::*;
use nestra_engine::compile::{Binary, Unit};
use nestra_engine::threads::lock;

use self::lane::WatchedLane;
use super::ledger::{Ledger, Ticket};

/// A device on `inner` whose transfers use `threads` threads, and its ledger.
pub fn watch(inner: &Arc<dyn Backend>, threads: usize) -> (Device, Ledger) {
    let ledger = Ledger::default();
    let backend = WatchedBackend {
        main: Watched(Queues::Main(inner.clone()), ledger.ticket("device", 0)),
        inner: inner.clone(),
        ledger: ledger.clone(),
    };
    let engine = Engine::with_threads(Arc::new(backend), threads);
    (nestra::__private::device_on(engine), ledger)
}

struct WatchedBackend {
    inner: Arc<dyn Backend>,
    main: Watched<Queues>,
    ledger: Ledger,
}

/// Something that the inner backend has made.
struct Watched<T>(T, Ticket);

enum Queues {
    Main(Arc<dyn Backend>),
    Other(Arc<dyn Queue>),
}

impl Backend for WatchedBackend {
    fn about(&self) -> &About {
        self.inner.about()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        if !self.ledger.has_memory("allocate")? {
            return Ok(None);
        }
        let address = self.inner.allocate(bytes)?;
        Ok(address.inspect(|address| self.ledger.add(*address, bytes)))
    }

    fn free(&self, queue: Option<Handle>, address: u64) {
        if self.ledger.remove(address) {
            self.inner.free(queue, address);
        }
    }

    fn free_bytes(&self) -> Result<usize> {
        self.ledger.call("free_bytes")?;
        self.inner.free_bytes()
    }

    fn trim(&self) -> Result<()> {
        self.ledger.call("trim")?;
        self.inner.trim()
    }

    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>> {
        if !self.ledger.has_memory("reserve")? {
            return Ok(None);
        }
        let ticket = self.ledger.ticket("reservation", 0);
        let inner = self.inner.reserve(bytes)?;
        Ok(inner.map(|inner| Box::new(Watched(inner, ticket)) as _))
    }

    fn shared_words(&self, count: usize) -> Result<Box<dyn SharedWords>> {
        self.ledger.call("shared_words")?;
        let ticket = self.ledger.ticket("shared words", 8 * count);
        Ok(Box::new(Watched(self.inner.shared_words(count)?, ticket)))
    }

    fn lane(&self, bytes: usize) -> Result<Box<dyn Lane>> {
        self.ledger.call("lane")?;
        let (lane, ticket) = (self.inner.lane(bytes)?, self.ledger.ticket("lane", bytes));
        let emulated = self.about().ordinal.is_none();
        Ok(Box::new(WatchedLane::new(lane, ticket, emulated)))
    }

    fn main_queue(&self) -> &dyn Queue {
        &self.main
    }

    unsafe fn queue(&self, adopted: Option<Handle>) -> Result<Arc<dyn Queue>> {
        self.ledger.call("queue")?;
        // SAFETY: passed on to the caller.
        let queue = Queues::Other(unsafe { self.inner.queue(adopted) }?);
        Ok(Arc::new(Watched(queue, self.ledger.ticket("queue", 0))))
    }

    fn wait(&self) -> Result<()> {
        self.inner.wait()?;
        self.ledger.call("wait")
    }

    fn is_idle(&self) -> bool {
        self.inner.is_idle()
    }

    fn set_stack_limit(&self, bytes: usize) -> Result<()> {
        self.ledger.call("set_stack_limit")?;
        self.inner.set_stack_limit(bytes)
    }

    fn compile(&self, unit: &Unit) -> Result<Binary> {
        // Even the disk cache is too slow for a thousand trials.
        static COMPILED: Mutex<BTreeMap<String, Binary>> = Mutex::new(BTreeMap::new());
        self.ledger.call("compile")?;
        let mut compiled = lock(&COMPILED);
        if !compiled.contains_key(&unit.text) {
            compiled.insert(unit.text.clone(), self.inner.compile(unit)?);
        }
        Ok(compiled[&unit.text].clone())
    }

    fn load(&self, unit: &Unit, binary: &Binary) -> Result<Box<dyn Module>> {
        self.ledger.call("load")?;
        let module = self.inner.load(unit, binary)?;
        Ok(Box::new(Watched(module, self.ledger.ticket("module", 0))))
    }
}

impl Watched<Queues> {
    fn queue(&self) -> &dyn Queue {
        match &self.0 {
            Queues::Main(backend) => backend.main_queue(),
            Queues::Other(queue) => &**queue,
        }
    }
}

impl Queue for Watched<Queues> {
    fn handle(&self) -> Handle {
        self.queue().handle()
    }

    fn wait(&self) -> Result<()> {
        self.queue().wait()?;
        self.1.ledger.call("Queue::wait")
    }

    fn is_idle(&self) -> bool {
        self.queue().is_idle()
    }

    fn mark(&self) -> Result<Arc<dyn Mark>> {
        self.1.ledger.call("Queue::mark")?;
        let mark = self.queue().mark()?;
        Ok(Arc::new(Watched(mark, self.1.ledger.ticket("mark", 0))))
    }

    fn follow(&self, mark: &dyn Mark) -> Result<()> {
        self.1.ledger.call("Queue::follow")?;
        self.queue().follow(mark)
    }
}

impl Mark for Watched<Arc<dyn Mark>> {
    fn handle(&self) -> Handle {
        self.0.handle()
    }

    fn wait(&self) -> Result<()> {
        self.0.wait()?;
        self.1.ledger.call("Mark::wait")
    }
}

impl Reservation for Watched<Box<dyn Reservation>> {
    fn address(&self) -> u64 {
        self.0.address()
    }

    fn map(&mut self, piece: Range<usize>) -> Result<bool> {
        let mapped = self.1.ledger.has_memory("Reservation::map")? && self.0.map(piece.clone())?;
        if mapped {
            (self.1.ledger).add(self.address() + piece.start as u64, piece.len());
        }
        Ok(mapped)
    }

    fn unmap(&mut self, piece: Range<usize>) {
        if self.1.ledger.remove(self.address() + piece.start as u64) {
            self.0.unmap(piece);
        }
    }
}

impl SharedWords for Watched<Box<dyn SharedWords>> {
    fn address(&self) -> u64 {
        self.0.address()
    }

    fn words(&self) -> &[AtomicU64] {
        self.0.words()
    }
}

impl Module for Watched<Box<dyn Module>> {
    fn limits(&self, kernel: usize) -> KernelLimits {
        self.0.limits(kernel)
    }

    unsafe fn launch(
        &self,
        queue: Option<Handle>,
        kernel: usize,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        self.1.ledger.call("Module::launch")?;
        // SAFETY: passed on to the caller.
        unsafe { self.0.launch(queue, kernel, geometry, arguments) }
    }

    fn set_symbol(&self, symbol: usize, address: u64, bytes: usize) -> Result<()> {
        self.1.ledger.call("Module::set_symbol")?;
        self.0.set_symbol(symbol, address, bytes)
    }
}

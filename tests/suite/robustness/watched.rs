//! A backend that wraps another, records what it hands out in a [`Ledger`], and fails the calls
//! that the ledger chooses.
//!
//! A wait that is to fail first waits for the inner backend, because nothing still runs on a real
//! device whose wait has failed.

mod staging;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use nestra::{Device, Result};
use nestra_backend::compile::{Binary, Unit};
use nestra_backend::lock;
use nestra_backend::*;
use nestra_engine::Engine;

use self::staging::WatchedStagingBuffer;
use super::ledger::{Ledger, LiveObject};

/// Returns a device on `inner` whose transfers use `threads` threads, and the device's ledger.
pub fn watch(inner: &Arc<dyn Backend>, threads: usize) -> (Device, Ledger) {
    let ledger = Ledger::default();
    let backend = WatchedBackend {
        main: Watched(Streams::Main(inner.clone()), ledger.track("device", 0)),
        inner: inner.clone(),
        ledger: ledger.clone(),
    };
    let engine = Engine::with_threads(Arc::new(backend), threads);
    (nestra::__private::device_on(engine), ledger)
}

struct WatchedBackend {
    inner: Arc<dyn Backend>,
    main: Watched<Streams>,
    ledger: Ledger,
}

/// An object of the inner backend, which the ledger counts while it lives.
struct Watched<T>(T, LiveObject);

enum Streams {
    Main(Arc<dyn Backend>),
    Other(Arc<dyn Stream>),
}

impl Backend for WatchedBackend {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn check_process(&self) -> Result<()> {
        self.inner.check_process()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        if !self.ledger.has_memory("allocate")? {
            return Ok(None);
        }
        let address = self.inner.allocate(bytes)?;
        Ok(address.inspect(|address| self.ledger.add(*address, bytes)))
    }

    fn free(&self, stream: Option<Handle>, address: u64) {
        if self.ledger.remove(address) {
            self.inner.free(stream, address);
        }
    }

    fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        self.ledger.call("zero")?;
        self.inner.zero(address, bytes)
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
        let guard = self.ledger.track("reservation", 0);
        let inner = self.inner.reserve(bytes)?;
        Ok(inner.map(|inner| Box::new(Watched(inner, guard)) as _))
    }

    fn mapped_words(&self, count: usize) -> Result<Box<dyn MappedWords>> {
        self.ledger.call("mapped_words")?;
        let guard = self.ledger.track("mapped_words", 8 * count);
        Ok(Box::new(Watched(self.inner.mapped_words(count)?, guard)))
    }

    fn staging_buffer(&self, bytes: usize) -> Result<Box<dyn StagingBuffer>> {
        self.ledger.call("staging_buffer")?;
        let (staging, guard) = (
            self.inner.staging_buffer(bytes)?,
            self.ledger.track("staging_buffer", bytes),
        );
        let emulated = self.info().ordinal.is_none();
        Ok(Box::new(WatchedStagingBuffer::new(
            staging, guard, emulated,
        )))
    }

    fn main_stream(&self) -> &dyn Stream {
        &self.main
    }

    unsafe fn stream(&self, adopted: Option<Handle>) -> Result<Arc<dyn Stream>> {
        self.ledger.call("stream")?;
        // SAFETY: the caller makes the same promise about `adopted` that the inner backend needs.
        let stream = Streams::Other(unsafe { self.inner.stream(adopted) }?);
        Ok(Arc::new(Watched(stream, self.ledger.track("stream", 0))))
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
        // Binaries are kept in memory, because even the disk cache is too slow for a thousand
        // runs of a scenario.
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
        Ok(Box::new(Watched(module, self.ledger.track("module", 0))))
    }
}

impl Watched<Streams> {
    fn stream(&self) -> &dyn Stream {
        match &self.0 {
            Streams::Main(backend) => backend.main_stream(),
            Streams::Other(stream) => &**stream,
        }
    }
}

impl Stream for Watched<Streams> {
    fn handle(&self) -> Handle {
        self.stream().handle()
    }

    fn wait(&self) -> Result<()> {
        self.stream().wait()?;
        self.1.ledger.call("Stream::wait")
    }

    fn is_idle(&self) -> bool {
        self.stream().is_idle()
    }

    fn record_event(&self) -> Result<Arc<dyn Event>> {
        self.1.ledger.call("Stream::record_event")?;
        let event = self.stream().record_event()?;
        Ok(Arc::new(Watched(event, self.1.ledger.track("event", 0))))
    }

    fn wait_event(&self, event: &dyn Event) -> Result<()> {
        self.1.ledger.call("Stream::wait_event")?;
        self.stream().wait_event(event)
    }
}

// SAFETY: the handle is that of the inner event, which this one owns.
unsafe impl Event for Watched<Arc<dyn Event>> {
    fn handle(&self) -> Handle {
        self.0.handle()
    }

    fn wait(&self) -> Result<()> {
        self.0.wait()?;
        self.1.ledger.call("Event::wait")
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

impl MappedWords for Watched<Box<dyn MappedWords>> {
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
        stream: Option<Handle>,
        kernel: usize,
        config: &LaunchConfig,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        self.1.ledger.call("Module::launch")?;
        // SAFETY: the caller makes the same promises that the inner module needs.
        unsafe { self.0.launch(stream, kernel, config, arguments) }
    }

    fn set_symbol(&self, symbol: usize, address: u64, bytes: usize) -> Result<()> {
        self.1.ledger.call("Module::set_symbol")?;
        self.0.set_symbol(symbol, address, bytes)
    }
}

//! Records what a watched backend has handed out, and decides which of its calls is to fail.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use nestra::Result;
use nestra_backend::Span;
use nestra_backend::error;
use nestra_backend::lock;

/// The message of every injected failure contains this text.
pub const INJECTED: &str = "an injected failure";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// One call fails, and later calls succeed.
    Once,
    /// The device is lost: that call and all later ones fail.
    Lost,
    /// One request for device memory finds the device full, and so do all later ones.
    Full,
}

/// The first call that failed.
#[derive(Clone, Copy, Debug)]
pub struct FailedCall {
    pub call: &'static str,
    /// True if the heap's thread made the call. That thread also works ahead of need, when no
    /// caller is waiting to be told of a failure.
    pub in_background: bool,
}

#[derive(Default)]
pub struct LedgerState {
    /// The failure to inject, and how many more calls succeed before it.
    pub armed: Option<(Failure, usize)>,
    pub failed_call: Option<FailedCall>,
    /// The size of each allocation and mapped piece, by its device address.
    pub device: BTreeMap<u64, usize>,
    pub pinned_bytes: usize,
    /// How many objects of each kind are alive.
    pub objects: BTreeMap<&'static str, usize>,
    /// Violations of the backend's contract. They are collected instead of asserted, because they
    /// may happen in a destructor, which must not panic.
    pub violations: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Ledger(pub Arc<Mutex<LedgerState>>);

/// Counts one backend object and its pinned memory as live, until this guard is dropped.
pub struct LiveObject {
    pub ledger: Ledger,
    kind: &'static str,
    pinned_bytes: usize,
}

impl Ledger {
    /// Counts one call toward the armed failure, if that is among `failures`. Returns the failure
    /// if this call is to suffer it.
    fn inject(&self, call: &'static str, failures: &[Failure]) -> Option<Failure> {
        let state = &mut *lock(&self.0);
        let (failure, calls_left) =
            (state.armed.as_mut()).filter(|armed| failures.contains(&armed.0))?;
        if *calls_left > 0 {
            *calls_left -= 1;
            return None;
        }
        let failure = *failure;
        state.armed.take_if(|_| failure == Failure::Once);
        state.failed_call.get_or_insert(FailedCall {
            call,
            in_background: std::thread::current().name() == Some("nestra-heap"),
        });
        Some(failure)
    }

    /// Counts one call, and fails if the armed failure is due.
    pub fn call(&self, call: &'static str) -> Result<()> {
        match self.inject(call, &[Failure::Once, Failure::Lost]) {
            Some(Failure::Lost) => Err(error!(DeviceLost, "device lost: {INJECTED} of {call}")),
            Some(_) => Err(error!(Backend, "{INJECTED} of {call}")),
            None => Ok(()),
        }
    }

    /// Like [`Ledger::call`], for a call that asks for device memory. Returns false if the device
    /// is to appear full.
    pub fn has_memory(&self, call: &'static str) -> Result<bool> {
        self.call(call)?;
        Ok(self.inject(call, &[Failure::Full]).is_none())
    }

    pub fn track(&self, kind: &'static str, pinned_bytes: usize) -> LiveObject {
        let mut state = lock(&self.0);
        *state.objects.entry(kind).or_default() += 1;
        state.pinned_bytes += pinned_bytes;
        LiveObject {
            ledger: self.clone(),
            kind,
            pinned_bytes,
        }
    }

    pub fn add(&self, address: u64, bytes: usize) {
        lock(&self.0).device.insert(address, bytes);
    }

    /// Forgets the memory at `address`. If there is none, records a violation and returns false.
    pub fn remove(&self, address: u64) -> bool {
        let mut state = lock(&self.0);
        let known = state.device.remove(&address).is_some();
        if !known {
            (state.violations).push(format!("{address:#x} was freed twice"));
        }
        known
    }

    /// Records a violation if a copy begins or ends outside live device memory.
    pub fn check(&self, spans: &[Span]) {
        let state = &mut *lock(&self.0);
        let is_live = |address: u64| {
            let before = state.device.range(..=address).next_back();
            before.is_some_and(|(start, bytes)| address - start < *bytes as u64)
        };
        for span in spans.iter().filter(|span| !span.staging.is_empty()) {
            if !is_live(span.address) || !is_live(span.address + span.staging.len() as u64 - 1) {
                (state.violations).push(format!("{span:x?} is not in live memory"));
            }
        }
    }

    /// Asserts that all memory and objects have been released, and that no violation was recorded.
    #[track_caller]
    pub fn assert_all_released(&self) {
        let state = lock(&self.0);
        assert!(state.violations.is_empty(), "{:#?}", state.violations);
        assert!(state.device.is_empty(), "leaked: {:x?}", state.device);
        let objects = &state.objects;
        assert!(objects.values().all(|n| *n == 0), "leaked: {objects:?}");
    }
}

impl Drop for LiveObject {
    fn drop(&mut self) {
        let mut state = lock(&self.ledger.0);
        state.objects.entry(self.kind).and_modify(|n| *n -= 1);
        state.pinned_bytes -= self.pinned_bytes;
    }
}

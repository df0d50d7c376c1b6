//! What a watched backend has handed out, and which of its calls is to fail.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use nestra::Result;
use nestra_backend::Span;
use nestra_backend::error;
use nestra_backend::lock;

/// In the message of every failure that is staged.
pub const STAGED: &str = "a staged failure";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// One call fails.
    Once,
    /// The device is lost: that call and all later ones fail.
    Lost,
    /// From one request for device memory on, there is none.
    Full,
}

/// The first call that failed.
#[derive(Clone, Copy, Debug)]
pub struct Strike {
    pub call: &'static str,
    /// The heap's thread also works ahead of need, where nobody waits for an answer.
    pub in_background: bool,
}

#[derive(Default)]
pub struct Books {
    /// What is to happen, after how many more calls.
    pub armed: Option<(Failure, usize)>,
    pub strike: Option<Strike>,
    /// Allocations and mapped pieces, by address.
    pub device: BTreeMap<u64, usize>,
    pub pinned_bytes: usize,
    /// How many objects of each kind are alive.
    pub objects: BTreeMap<&'static str, usize>,
    /// Breaches of the backend's contract. They may happen in a destructor, which must not panic.
    pub breaches: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Ledger(pub Arc<Mutex<Books>>);

/// Counts one object, and its pinned memory, until it is dropped.
pub struct Ticket {
    pub ledger: Ledger,
    kind: &'static str,
    pinned_bytes: usize,
}

impl Ledger {
    fn strikes(&self, call: &'static str, failures: &[Failure]) -> Option<Failure> {
        let books = &mut *lock(&self.0);
        let (failure, left) = (books.armed.as_mut()).filter(|it| failures.contains(&it.0))?;
        if *left > 0 {
            *left -= 1;
            return None;
        }
        let failure = *failure;
        books.armed.take_if(|_| failure == Failure::Once);
        books.strike.get_or_insert(Strike {
            call,
            in_background: std::thread::current().name() == Some("nestra-heap"),
        });
        Some(failure)
    }

    /// Fails if it is this call's turn.
    pub fn call(&self, call: &'static str) -> Result<()> {
        match self.strikes(call, &[Failure::Once, Failure::Lost]) {
            Some(Failure::Lost) => Err(error!(DeviceLost, "device lost: {STAGED} of {call}")),
            Some(_) => Err(error!(Backend, "{STAGED} of {call}")),
            None => Ok(()),
        }
    }

    /// Like [`Ledger::call`], for one that asks for device memory. False if there is none.
    pub fn has_memory(&self, call: &'static str) -> Result<bool> {
        self.call(call)?;
        Ok(self.strikes(call, &[Failure::Full]).is_none())
    }

    pub fn ticket(&self, kind: &'static str, pinned_bytes: usize) -> Ticket {
        let mut books = lock(&self.0);
        *books.objects.entry(kind).or_default() += 1;
        books.pinned_bytes += pinned_bytes;
        Ticket {
            ledger: self.clone(),
            kind,
            pinned_bytes,
        }
    }

    pub fn add(&self, address: u64, bytes: usize) {
        lock(&self.0).device.insert(address, bytes);
    }

    /// False, and a breach, if there is nothing at `address`.
    pub fn remove(&self, address: u64) -> bool {
        let mut books = lock(&self.0);
        let known = books.device.remove(&address).is_some();
        if !known {
            (books.breaches).push(format!("{address:#x} was freed twice"));
        }
        known
    }

    /// Notes a breach if a copy begins or ends outside the memory that is handed out now.
    pub fn check(&self, spans: &[Span]) {
        let books = &mut *lock(&self.0);
        let is_live = |at: u64| {
            let before = books.device.range(..=at).next_back();
            before.is_some_and(|(start, bytes)| at - start < *bytes as u64)
        };
        for span in spans.iter().filter(|span| !span.staging.is_empty()) {
            if !is_live(span.address) || !is_live(span.address + span.staging.len() as u64 - 1) {
                (books.breaches).push(format!("{span:x?} is not in live memory"));
            }
        }
    }

    /// Checks that everything has been handed back, in good order.
    #[track_caller]
    pub fn assert_settled(&self) {
        let books = lock(&self.0);
        assert!(books.breaches.is_empty(), "{:#?}", books.breaches);
        assert!(books.device.is_empty(), "leaked: {:x?}", books.device);
        let objects = &books.objects;
        assert!(objects.values().all(|n| *n == 0), "leaked: {objects:?}");
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut books = lock(&self.ledger.0);
        books.objects.entry(self.kind).and_modify(|n| *n -= 1);
        books.pinned_bytes -= self.pinned_bytes;
    }
}

//! Whether a value on the device is fit for use.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_backend::lock;

/// A value is poisoned when something that was writing it stopped half way.
#[derive(Default)]
pub struct Health {
    poisoned: AtomicBool,
    cause: Mutex<String>,
}

impl Health {
    /// Fails if the value is poisoned.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if !self.poisoned.load(Acquire) {
            return Ok(());
        }
        Err(error!(
            Poisoned,
            "the value on the device is unusable until the next `update`, because {}",
            lock(&self.cause)
        ))
    }

    /// Poisons the value. `cause` follows the word "because".
    pub fn poison(&self, cause: String) {
        *lock(&self.cause) = cause;
        self.poisoned.store(true, Release);
    }

    /// Notes that the whole value has been written anew.
    pub fn cure(&self) {
        self.poisoned.store(false, Release);
    }
}

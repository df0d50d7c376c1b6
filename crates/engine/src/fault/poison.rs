//! Whether a value on the device is fit for use.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use nestra_backend::error::{self, Error, ErrorKind, Result};
use nestra_backend::lock;

/// A value is poisoned when something that was writing it has stopped half way.
#[derive(Default)]
pub struct PoisonState {
    poisoned: AtomicBool,
    error: Mutex<Option<Error>>,
    /// The last symbol that the value was put in. A launch can write the value without being given
    /// it.
    symbol: Mutex<Option<String>>,
}

impl PoisonState {
    /// Fails if the value is poisoned.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.poisoned.load(Acquire) {
            true => lock(&self.error).clone().map_or(Ok(()), Err),
            false => Ok(()),
        }
    }

    /// Poisons the value. The message ends in the word "because", then `context`, then the `cause`.
    pub fn poison(&self, context: &str, cause: &Error) {
        let value = match &*lock(&self.symbol) {
            Some(name) => format!("the value of the symbol `{name}`"),
            None => "the value".into(),
        };
        let message = format!(
            "{value} on the device is unusable until the next `update`, because {context}{cause}"
        );
        *lock(&self.error) = Some(error::caused_by(ErrorKind::Poisoned, message, cause));
        self.poisoned.store(true, Release);
    }

    /// Poisons the value, since an update has stopped half way.
    pub fn poison_by_update(&self, cause: &Error) {
        self.poison("an update failed: ", cause);
    }

    /// Has later messages name the value by the symbol that it has been put in.
    pub fn note_symbol(&self, name: String) {
        *lock(&self.symbol) = Some(name);
    }

    /// Notes that the whole value has been written anew.
    pub(crate) fn clear(&self) {
        self.poisoned.store(false, Release);
    }
}

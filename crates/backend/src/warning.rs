//! Tells the user of something that is no error, but that they must not miss.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use tracing::Level;

/// Gives `message` to the program's `tracing` subscriber if that takes nestra's warnings, and
/// prints it on the standard error otherwise.
pub fn warn(message: &str) {
    if tracing::event_enabled!(Level::WARN) {
        return tracing::warn!("{message}");
    }
    // `eprintln!` would panic if the stream is closed. It would also take a lock, which another
    // thread may have held when this process was forked.
    if let Ok(stderr) = io::stderr().as_fd().try_clone_to_owned() {
        let _ = File::from(stderr).write_all(format!("nestra: {message}\n").as_bytes());
    }
}

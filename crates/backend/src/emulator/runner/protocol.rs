//! The messages to the runner. `emulator/runner/channel.hpp` declares the same format in C++.
//!
//! A message starts with [`HEADER_WORDS`] 64-bit words: the operation, the length of the payload,
//! and the operands. The payload follows, and one file descriptor may be attached.
//!
//! A reply is a 64-bit length and that many bytes of error text, so an empty reply means success.
//! When a kernel crashes, the runner sends a reply without being asked, and exits.

use std::time::Duration;

use crate::emulator::memory::BASE;
use crate::{Argument, LaunchConfig};

const HEADER_WORDS: usize = 12;

/// No reply is longer than this.
pub(super) const MAX_REPLY_BYTES: u64 = 1 << 16;

/// A message to the runner. The variants are in the order of `Operation` in `channel.hpp`.
pub enum Command<'a> {
    /// Maps this many bytes of the attached file as the device's memory. The runner replies.
    MapMemory(usize),
    /// Loads the attached shared object under this module number. The runner replies.
    Load(u64),
    Unload(u64),
    Launch {
        module: u64,
        kernel: usize,
        config: &'a LaunchConfig,
        arguments: &'a [Argument<'a>],
    },
    SetSymbol {
        module: u64,
        symbol: usize,
        address: u64,
        bytes: usize,
    },
    StackLimit(usize),
    /// Asks for a reply, which comes once all earlier commands have ended.
    Wait,
    /// Maps the attached file as the shadow memory. The runner replies.
    MapShadow,
    /// Limits the time of each later launch. Zero means no limit.
    TimeLimit(Duration),
}

impl Command<'_> {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut payload = Vec::new();
        let mut words = match *self {
            Self::MapMemory(bytes) => vec![0, BASE, bytes as u64],
            Self::Load(module) => vec![1, module],
            Self::Unload(module) => vec![2, module],
            Self::Launch {
                module,
                kernel,
                config,
                arguments,
            } => {
                payload = arguments.concat();
                let sizes = config.grid.into_iter().chain(config.block);
                let mut words = vec![3, module, kernel as u64];
                words.extend(sizes.map(u64::from));
                words.push(config.shared_bytes as u64);
                words
            }
            Self::SetSymbol {
                module,
                symbol,
                address,
                bytes,
            } => vec![4, module, symbol as u64, address, bytes as u64],
            Self::StackLimit(bytes) => vec![5, bytes as u64],
            Self::Wait => vec![6],
            Self::MapShadow => vec![7],
            Self::TimeLimit(limit) => vec![8, limit.as_nanos() as u64],
        };
        words.insert(1, payload.len() as u64);
        words.resize(HEADER_WORDS, 0);
        [bytemuck::cast_slice(&words), &payload[..]].concat()
    }
}

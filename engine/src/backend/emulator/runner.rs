//! The child process that runs kernels, and the messages to it. `emulator/runner.cpp` is the
//! other end.
//!
//! A message is [`WORDS`] 64-bit words (the operation, the length of a payload, and operands),
//! then the payload. It may carry one file. A reply is a length and that much text, which is
//! empty on success. When a kernel crashes, the runner sends one unasked and exits.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Child};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::compiler;
use super::memory::{BASE, Memory};
use crate::backend::{Argument, Geometry};
use crate::error;
use crate::error::{Error, Result};

const WORDS: usize = 12;

/// No reply is longer than this.
const MAX_REPLY_BYTES: u64 = 1 << 16;

/// What the runner is told, in the order of its `Operation`.
pub(super) enum Command<'a> {
    Map(usize),
    Load(u64),
    Unload(u64),
    Launch {
        module: u64,
        kernel: usize,
        geometry: &'a Geometry,
        arguments: &'a [Argument<'a>],
    },
    SetSymbol {
        module: u64,
        symbol: usize,
        address: u64,
        bytes: usize,
    },
    StackLimit(usize),
    Wait,
}

impl Command<'_> {
    fn encode(&self) -> Vec<u8> {
        let mut payload = Vec::new();
        let mut words = match *self {
            Self::Map(bytes) => vec![0, BASE, bytes as u64],
            Self::Load(module) => vec![1, module],
            Self::Unload(module) => vec![2, module],
            Self::Launch {
                module,
                kernel,
                geometry,
                arguments,
            } => {
                payload = arguments.concat();
                let sizes = geometry.grid.into_iter().chain(geometry.block);
                let mut words = vec![3, module, kernel as u64];
                words.extend(sizes.map(u64::from));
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
        };
        words.insert(1, payload.len() as u64);
        words.resize(WORDS, 0);
        [bytemuck::cast_slice(&words), &payload[..]].concat()
    }
}

/// A file that holds `code` and has no name on any disk.
pub(super) fn in_memory(code: &[u8]) -> Result<File> {
    let create = || -> io::Result<File> {
        let mut file = File::from(memfd_create("nestra-code", MemfdFlags::CLOEXEC)?);
        file.write_all(code).map(|()| file)
    };
    create().map_err(|cause| error!(Backend, "cannot hold the emulator's code: {cause}"))
}

pub(super) struct Runner {
    child: Child,
    socket: UnixStream,
    modules: u64,
    idle: bool,
}

impl Runner {
    pub fn start(memory: &Memory) -> Result<Self> {
        let program = in_memory(&compiler::runner()?.code)?;
        let spawn = || -> io::Result<Self> {
            let (socket, theirs) = UnixStream::pair()?;
            let child = process::Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()))
                .arg0("nestra-emulator")
                .stdin(OwnedFd::from(theirs))
                .spawn()?;
            Ok(Self {
                child,
                socket,
                modules: 0,
                idle: true,
            })
        };
        let failed = |cause: String| error!(Backend, "cannot start the emulator: {cause}");
        let mut runner = spawn().map_err(|cause| failed(cause.to_string()))?;
        let mapped = runner.ask(Command::Map(memory.len()), memory.file())?;
        mapped.map(|()| runner).map_err(failed)
    }

    /// Whether all queued work is known to have ended.
    pub fn idle(&self) -> bool {
        self.idle
    }

    /// Loads a shared object and gives its number. The inner error leaves the runner alive.
    pub fn load(&mut self, code: &File) -> Result<Result<u64, String>> {
        self.modules += 1;
        let loaded = self.ask(Command::Load(self.modules), code.as_fd())?;
        Ok(loaded.map(|()| self.modules))
    }

    /// Sends a command that has no reply.
    pub fn queue(&mut self, command: Command<'_>) -> Result<()> {
        self.idle = false;
        self.send(command, None)
    }

    pub fn wait(&mut self) -> Result<()> {
        if !self.idle {
            self.send(Command::Wait, None)?;
            self.reply()?.map_err(lost)?;
            self.idle = true;
        }
        Ok(())
    }

    /// Waits first, so that a crash is not taken for the reply.
    fn ask(&mut self, command: Command<'_>, file: BorrowedFd<'_>) -> Result<Result<(), String>> {
        self.wait()?;
        self.send(command, Some(file))?;
        self.reply()
    }

    fn send(&mut self, command: Command<'_>, mut file: Option<BorrowedFd<'_>>) -> Result<()> {
        let message = command.encode();
        let mut unsent = &message[..];
        while !unsent.is_empty() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if file.is_some() {
                control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
            }
            let slices = [IoSlice::new(unsent)];
            match sendmsg(&self.socket, &slices, &mut control, SendFlags::NOSIGNAL) {
                Ok(sent) => (unsent, file) = (&unsent[sent..], None),
                Err(rustix::io::Errno::INTR) => {}
                // The runner has gone; what it said last is why.
                Err(rustix::io::Errno::PIPE | rustix::io::Errno::CONNRESET) => {
                    return Err(lost(self.reply()?.err().unwrap_or_default()));
                }
                Err(cause) => return Err(lost(format!("cannot reach the emulator: {cause}"))),
            }
        }
        Ok(())
    }

    fn reply(&mut self) -> Result<Result<(), String>> {
        let (mut len, mut text) = ([0; 8], Vec::new());
        let read = self.socket.read_exact(&mut len).and_then(|()| {
            let len = u64::from_le_bytes(len).min(MAX_REPLY_BYTES);
            (&self.socket).take(len).read_to_end(&mut text)
        });
        match read {
            Ok(0) => Ok(Ok(())),
            Ok(_) => Ok(Err(String::from_utf8_lossy(&text).into_owned())),
            Err(_) => Err(lost(format!("the emulator ended ({})", self.end()))),
        }
    }

    fn end(&mut self) -> String {
        let status = self.child.kill().and_then(|()| self.child.wait());
        status.map_or_else(|cause| cause.to_string(), |status| status.to_string())
    }
}

fn lost(cause: String) -> Error {
    error!(DeviceLost, "device lost: {cause}")
}

impl Drop for Runner {
    /// Lets queued launches finish, as a GPU would, so that what they print is not lost.
    fn drop(&mut self) {
        let _ = self.wait();
        self.end();
    }
}

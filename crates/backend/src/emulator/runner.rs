//! The child process that runs kernels, and the messages to it. `emulator/runner/main.cpp` is
//! the other end.
//!
//! A message is [`WORDS`] 64-bit words (the operation, the length of a payload, and operands),
//! then the payload. It may carry one file. A reply is a length and that much text, which is
//! empty on success. When a kernel crashes, the runner sends one unasked and exits.

mod places;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IoSlice, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Child};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::compiler;
use super::memory::{BASE, Memory};
use crate::error;
use crate::error::{Error, Result};
use crate::{Argument, LaunchConfig};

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
        geometry: &'a LaunchConfig,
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
    MapMarks,
    TimeLimit(Duration),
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
                words.push(geometry.shared_bytes as u64);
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
            Self::MapMarks => vec![7],
            Self::TimeLimit(limit) => vec![8, limit.as_nanos() as u64],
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

/// How long one launch may run: `NESTRA_EMULATOR_SECONDS`, or zero for no limit.
fn time_limit() -> Result<Duration> {
    let Some(text) = std::env::var_os("NESTRA_EMULATOR_SECONDS").filter(|text| !text.is_empty())
    else {
        return Ok(Duration::ZERO);
    };
    match text.to_string_lossy().parse() {
        Ok(seconds @ 1e-3..=1e6) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(error!(
            InvalidArgument,
            "NESTRA_EMULATOR_SECONDS is {text:?}; it must be a number from 0.001 to 1000000"
        )),
    }
}

pub(super) struct Runner {
    child: Child,
    socket: UnixStream,
    loads: u64,
    /// The code of the modules that a crash may be in, and those to forget at the next wait.
    modules: BTreeMap<u64, Vec<u8>>,
    unloaded: Vec<u64>,
    idle: bool,
}

impl Runner {
    pub fn start(memory: &Memory) -> Result<Self> {
        let time_limit = time_limit()?;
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
                loads: 0,
                modules: BTreeMap::new(),
                unloaded: Vec::new(),
                idle: true,
            })
        };
        let failed = |cause: String| error!(Backend, "cannot start the emulator: {cause}");
        let mut runner = spawn().map_err(|cause| failed(cause.to_string()))?;
        let mapped = runner.ask(Command::Map(memory.len()), memory.file())?;
        mapped.map_err(failed)?;
        let mapped = runner.ask(Command::MapMarks, memory.marks())?;
        mapped.map_err(failed)?;
        runner.send(Command::TimeLimit(time_limit), None)?;
        Ok(runner)
    }

    /// Whether all queued work is known to have ended.
    pub fn idle(&self) -> bool {
        self.idle
    }

    /// Loads a shared object and gives its number. The inner error leaves the runner alive.
    pub fn load(&mut self, code: &File) -> Result<Result<u64, String>> {
        self.loads += 1;
        let loaded = self.ask(Command::Load(self.loads), code.as_fd())?;
        let (mut file, mut bytes) = (code, Vec::new());
        if loaded.is_ok()
            && file
                .rewind()
                .and_then(|()| file.read_to_end(&mut bytes))
                .is_ok()
        {
            self.modules.insert(self.loads, bytes);
        }
        Ok(loaded.map(|()| self.loads))
    }

    /// Sends a command that has no reply.
    pub fn stream(&mut self, command: Command<'_>) -> Result<()> {
        match command {
            // With nothing queued before it, an unload holds up no free, and no crash can follow.
            Command::Unload(module) if self.idle => drop(self.modules.remove(&module)),
            Command::Unload(module) => self.unloaded.push(module),
            _ => self.idle = false,
        }
        self.send(command, None)
    }

    pub fn wait(&mut self) -> Result<()> {
        if !self.idle {
            self.send(Command::Wait, None)?;
            self.reply()?.map_err(lost)?;
            self.idle = true;
            for module in self.unloaded.drain(..) {
                self.modules.remove(&module);
            }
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
            Ok(_) => Ok(Err(places::resolve(
                &String::from_utf8_lossy(&text),
                &self.modules,
            ))),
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

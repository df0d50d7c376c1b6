//! Cuts the bytes of a packed value into frames, and joins them again.
//!
//! The first frame of a value holds its header. The frames of the body follow, and all of those but the
//! last are full. So a reader knows where the value ends, and reads nothing that comes after it.

use std::sync::mpsc::{channel, sync_channel};
use std::thread;

use nestra_backend::error;
use nestra_backend::error::{Error, Result};

/// The size of a full frame. It is part of the file format.
pub(super) const FRAME_BYTES: usize = 1 << 20;

/// How many frames the writer of a pipe may be ahead of its reader.
const PIPE_FRAMES: usize = 2;

/// One end of a sequence of frames. An output takes the frame that it is given, and may leave any bytes in
/// its place. An input replaces the bytes that it is given with the next frame.
pub type Frames<'a> = dyn FnMut(&mut Vec<u8>) -> Result<()> + 'a;

/// The error for bytes that no writer has produced.
#[cold]
pub fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(InvalidData, "the file is damaged: {cause}")
}

/// Tells where a value ends, from the sizes of its frames.
#[derive(Default)]
pub(super) struct Progress {
    has_header: bool,
    pub has_ended: bool,
}

impl Progress {
    pub fn note(&mut self, frame: &[u8]) {
        self.has_ended = self.has_header && frame.len() < FRAME_BYTES;
        self.has_header = true;
    }
}

/// Writes the body of a value.
pub struct BodyWriter<'a, 'f> {
    output: &'a mut Frames<'f>,
    frame: Vec<u8>,
}

impl<'a, 'f> BodyWriter<'a, 'f> {
    /// Sends `header`, and starts the body.
    pub fn new(output: &'a mut Frames<'f>, mut header: Vec<u8>) -> Result<Self> {
        if header.len() > FRAME_BYTES {
            return Err(error!(
                InvalidArgument,
                "the description of its type takes more than {FRAME_BYTES} bytes"
            ));
        }
        output(&mut header)?;
        let frame = Vec::new();
        Ok(Self { output, frame })
    }

    /// Appends `bytes`.
    #[inline(always)]
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.frame.len() + bytes.len() >= FRAME_BYTES {
            return self.write_across(bytes);
        }
        self.frame.extend_from_slice(bytes);
        Ok(())
    }

    #[cold]
    fn write_across(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some((first, rest)) = bytes.split_at_checked(FRAME_BYTES - self.frame.len()) {
            self.frame.extend_from_slice(first);
            (self.output)(&mut self.frame)?;
            self.frame.clear();
            bytes = rest;
        }
        self.frame.extend_from_slice(bytes);
        Ok(())
    }

    /// Sends the last frame.
    pub fn finish(mut self) -> Result<()> {
        (self.output)(&mut self.frame)
    }
}

/// Reads the body of a value, whose header has been taken from the input.
pub struct BodyReader<'a, 'f> {
    input: &'a mut Frames<'f>,
    frame: Vec<u8>,
    position: usize,
    is_last: bool,
}

impl<'a, 'f> BodyReader<'a, 'f> {
    /// Starts to read. No frame is taken before it is needed.
    pub fn new(input: &'a mut Frames<'f>) -> Self {
        Self {
            input,
            frame: Vec::new(),
            position: 0,
            is_last: false,
        }
    }

    /// Fills `bytes` with what comes next.
    #[inline(always)]
    pub fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        match self.frame.get(self.position..self.position + bytes.len()) {
            Some(next) => bytes.copy_from_slice(next),
            None => return self.read_across(bytes),
        }
        self.position += bytes.len();
        Ok(())
    }

    /// What comes next, as far as it has arrived. [`skip`](Self::skip) passes over some of it.
    #[inline(always)]
    pub fn peek(&self) -> &[u8] {
        &self.frame[self.position..]
    }

    /// Passes over some of the `bytes` that [`peek`](Self::peek) gives.
    #[inline(always)]
    pub fn skip(&mut self, bytes: usize) {
        self.position += bytes;
    }

    #[cold]
    fn read_across(&mut self, mut bytes: &mut [u8]) -> Result<()> {
        while bytes.len() > self.frame.len() - self.position {
            let rest = &self.frame[self.position..];
            let first;
            (first, bytes) = bytes.split_at_mut(rest.len());
            first.copy_from_slice(rest);
            if self.is_last {
                return Err(damaged("its value needs more bytes than its frames hold"));
            }
            self.advance()?;
        }
        self.read(bytes)
    }

    fn advance(&mut self) -> Result<()> {
        (self.input)(&mut self.frame)?;
        (self.position, self.is_last) = (0, self.frame.len() < FRAME_BYTES);
        Ok(())
    }

    /// Fails unless the body ends here.
    pub fn finish(&mut self) -> Result<()> {
        if self.position == self.frame.len() && !self.is_last {
            self.advance()?;
        }
        match self.position == std::mem::take(&mut self.frame).len() {
            true => Ok(()),
            false => Err(damaged("its frames hold more bytes than its value")),
        }
    }
}

/// Passes the frames of `input` on to `output`, up to the end of the value.
pub(super) fn forward(
    mut progress: Progress,
    input: &mut Frames<'_>,
    output: &mut Frames<'_>,
) -> Result<()> {
    let mut frame = Vec::new();
    while !progress.has_ended {
        input(&mut frame)?;
        progress.note(&frame);
        output(&mut frame)?;
    }
    Ok(())
}

/// [`Frames`] that another thread can take.
type PipeEnd = Box<dyn FnMut(&mut Vec<u8>) -> Result<()> + Send>;

/// The two ends of a pipe between threads. Each fails with [`closed`] once the other has been dropped.
fn pipe() -> [PipeEnd; 2] {
    let ((put, take), (give_back, reuse)) = (sync_channel(PIPE_FRAMES), channel());
    let output = move |frame: &mut Vec<u8>| {
        let full = std::mem::replace(frame, reuse.try_recv().unwrap_or_default());
        put.send(full).map_err(|_| closed())
    };
    let input = move |frame: &mut Vec<u8>| {
        let used = std::mem::replace(frame, take.recv().map_err(|_| closed())?);
        // The writer needs no more buffers after its last frame.
        let _ = give_back.send(used);
        Ok(())
    };
    [Box::new(output), Box::new(input)]
}

const CLOSED: &str = "the other end of the pipe has failed";

fn closed() -> Error {
    error!(Backend, "{CLOSED}")
}

/// Runs `other` on a new thread, and `own` on this one. If one has failed only because the other did, the
/// error is that of the other.
fn side_by_side<A, B: Send>(
    own: impl FnOnce() -> Result<A>,
    other: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("nestra-pipe".into());
        let other = (builder.spawn_scoped(scope, other))
            .map_err(|cause| error!(Backend, "cannot start a thread: {cause}"))?;
        match (own(), other.join()) {
            (_, Err(panic)) => std::panic::resume_unwind(panic),
            (Err(own), Ok(Err(other))) if own.to_string().ends_with(CLOSED) => Err(other),
            (own, Ok(other)) => Ok((own?, other?)),
        }
    })
}

/// Gives `read` the frames that `write` makes meanwhile on another thread.
pub fn write_beside<R>(
    write: impl FnOnce(&mut Frames<'_>) -> Result<()> + Send,
    read: impl FnOnce(&mut Frames<'_>) -> Result<R>,
) -> Result<R> {
    let [mut output, mut input] = pipe();
    side_by_side(move || read(&mut input), move || write(&mut output)).map(|both| both.0)
}

/// Gives `output` the frames that `write` makes on another thread, which can make the next one meanwhile.
pub fn write_ahead(
    output: &mut Frames<'_>,
    write: impl FnOnce(&mut Frames<'_>) -> Result<()> + Send,
) -> Result<()> {
    write_beside(write, |piped| forward(Progress::default(), piped, output))
}

/// Gives `read` the frames of a body from `input`. `read` runs on another thread, so this one can take the
/// next frame meanwhile.
pub fn read_beside<R: Send>(
    input: &mut Frames<'_>,
    read: impl FnOnce(&mut Frames<'_>) -> Result<R> + Send,
) -> Result<R> {
    let ([mut output, mut piped], mut progress) = (pipe(), Progress::default());
    progress.note(&[]);
    let feed = move || forward(progress, input, &mut output);
    side_by_side(feed, move || read(&mut piped)).map(|both| both.1)
}

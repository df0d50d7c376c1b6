//! One compiled source, which its kernels, functions and symbols share.

use std::panic::Location;
use std::sync::{Arc, Mutex};

use nestra_backend::Module;
use nestra_backend::compile::{Binary, Unit};
use nestra_backend::error;
use nestra_backend::lock;
use nestra_engine::fault::{Identity, Link};
use nestra_engine::{Buffer, Engine};
use tracing::field::{Empty, debug};

use super::{Arguments, Entries, Launch, Passing, Source};
use crate::shape::TypeFn;
use crate::spans::{span, timed};
use crate::{Result, Stream, codegen, heap};

/// Something that the Rust side expects a source to define.
#[derive(Clone)]
pub enum Wanted {
    /// A `__global__` function with these parameters.
    Kernel(String, Vec<Passing>),
    /// A `__device__` function with an index and these parameters, and this result.
    Function(String, Vec<Passing>, TypeFn),
    /// A variable of this type.
    Symbol(String, TypeFn),
}

impl Wanted {
    pub(crate) fn name(&self) -> &str {
        let (Self::Kernel(name, _) | Self::Function(name, ..) | Self::Symbol(name, _)) = self;
        name
    }

    pub(crate) fn parameters(&self) -> &[Passing] {
        match self {
            Self::Kernel(_, parameters) | Self::Function(_, parameters, _) => parameters,
            Self::Symbol(..) => &[],
        }
    }
}

pub(super) struct Program {
    pub module: Box<dyn Module>,
    /// For each symbol, the upload that its pointers lead into.
    pub bound: Vec<Mutex<Option<Arc<Buffer>>>>,
    pub engine: Arc<Engine>,
}

impl Program {
    /// The uploads behind its symbols.
    fn bound(&self) -> impl Iterator<Item = Arc<Buffer>> {
        self.bound.iter().filter_map(|bound| lock(bound).clone())
    }
}

/// Hands out a program's entries in the order in which they were listed.
pub struct Loader {
    program: Arc<Program>,
    link: Link,
    names: std::vec::IntoIter<Wanted>,
    kernels: usize,
    symbols: usize,
}

/// One entry of a program.
#[derive(Clone)]
pub(super) struct Part {
    pub program: Arc<Program>,
    pub index: usize,
    /// Of a symbol's, only the name has a meaning.
    pub identity: Identity,
}

impl Loader {
    /// Loads `binary`, whose last symbol is its link.
    pub(super) fn new(
        engine: &Arc<Engine>,
        unit: &Unit,
        binary: &Binary,
        wanted: Vec<Wanted>,
    ) -> Result<Self> {
        let module = engine.backend().load(unit, binary)?;
        let link = heap::link(engine, engine.link(unit.kernels.len())?, binary)?;
        let symbols = unit.symbols.len() - 1;
        link.write(engine, &*module, symbols)?;
        let program = Program {
            module,
            bound: (0..symbols).map(|_| Mutex::default()).collect(),
            engine: engine.clone(),
        };
        Ok(Self {
            program: Arc::new(program),
            link,
            names: wanted.into_iter(),
            kernels: 0,
            symbols: 0,
        })
    }

    pub(super) fn next(&mut self) -> Part {
        let wanted = self.names.next().expect("each entry was listed");
        let counter = match wanted {
            Wanted::Symbol(..) => &mut self.symbols,
            _ => &mut self.kernels,
        };
        *counter += 1;
        Part {
            program: self.program.clone(),
            index: *counter - 1,
            identity: self.link.kernel(*counter - 1, wanted.name().into()),
        }
    }
}

impl Part {
    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// Queues a launch of this kernel.
    ///
    /// # Safety
    /// `push` pushes the kernel's arguments, and the kernel keeps the promises of
    /// [`Kernel::launch`](super::Kernel::launch).
    pub unsafe fn launch(
        &self,
        stream: Option<&Stream>,
        launch: Launch,
        push: impl FnOnce(&mut Arguments<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut arguments = Arguments::new(&self.program.engine);
        push(&mut arguments)?;
        // SAFETY: passed on to the caller.
        unsafe { self.queue(stream, launch, &mut arguments) }
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    unsafe fn queue(
        &self,
        stream: Option<&Stream>,
        launch: Launch,
        arguments: &mut Arguments<'_>,
    ) -> Result<()> {
        let program = &*self.program;
        let Program { module, engine, .. } = program;
        let stream = stream.map(|stream| stream.on(engine)).transpose()?;
        let mut geometry = match launch.geometry(module.limits(self.index)) {
            Ok(Some(geometry)) => geometry,
            Ok(None) => return Ok(()),
            Err(cause) => return Err(error!(Launch, "cannot launch `{}`: {cause}", self.name())),
        };
        if geometry.shared_bytes == 0 {
            geometry.shared_bytes = self.index.min(module.limits(self.index).shared_bytes);
        }
        let identity = self.identity.with_shared_bytes(geometry.shared_bytes);
        (program.bound()).try_for_each(|buffer| buffer.health().check())?;
        if self.identity.allocates {
            let written = arguments.values.iter().filter(|(_, writes)| *writes);
            written.for_each(|(buffer, _)| buffer.may_grow());
            // Kernels can grow what lies behind a symbol's containers.
            program.bound().for_each(|buffer| buffer.may_grow());
        }
        (arguments.values).extend(program.bound().map(|buffer| (buffer, false)));
        let handle = stream.map(|stream| stream.handle());
        // SAFETY: passed on to the caller.
        let bare =
            || arguments.with(|all| unsafe { module.launch(handle, self.index, &geometry, all) });
        let noted = || engine.launch_noted(&identity, &arguments.values, bare);
        let span = span!(
            DEBUG,
            "launch",
            kernel = self.name(),
            grid = debug(geometry.grid),
            block = debug(geometry.block),
            shared_bytes = geometry.shared_bytes
        );
        timed(span, |_| match engine.has_streams() {
            true => engine.enqueue(stream, &arguments.values, noted),
            false => noted(),
        })
    }
}

/// What `entries` ask for, in their order.
pub(super) fn list(entries: &impl Entries) -> Vec<Wanted> {
    let mut wanted = Vec::new();
    entries.__list(&mut wanted);
    wanted
}

/// Compiles `source` and loads `entries` from it. `caller` is where their signatures are written.
pub(crate) fn compile<E: Entries>(
    engine: &Arc<Engine>,
    source: &Source,
    entries: &E,
    caller: &Location<'_>,
) -> Result<E::Loaded> {
    fn loader(
        engine: &Arc<Engine>,
        source: &Source,
        wanted: Vec<Wanted>,
        caller: &Location<'_>,
    ) -> Result<Loader> {
        let unit = codegen::unit(source, &wanted, caller)?;
        let names = || debug(wanted.iter().map(Wanted::name).collect::<Vec<_>>());
        let span = span!(
            DEBUG,
            "compile",
            source = unit.name,
            entries = names(),
            bytes = Empty
        );
        timed(span, |span| {
            let binary = engine.backend().compile(&unit)?;
            span.record("bytes", binary.code.len());
            Loader::new(engine, &unit, &binary, wanted).map_err(|error| engine.explain(error))
        })
    }

    Ok(entries.__load(&mut loader(engine, source, list(entries), caller)?))
}

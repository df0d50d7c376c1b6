//! One compiled source, which its kernels, functions and symbols share.

use std::panic::Location;
use std::sync::{Arc, Mutex};

use nestra_engine::backend::Module;
use nestra_engine::compile::{Binary, Unit};
use nestra_engine::fault::Link;
use nestra_engine::threads::lock;
use nestra_engine::{Buffer, Engine, error};

use super::{Arguments, Entries, Launch, Passing, Source};
use crate::shape::TypeFn;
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
}

pub(super) struct Program {
    pub module: Box<dyn Module>,
    /// For each symbol, the upload that its pointers lead into.
    pub bound: Vec<Mutex<Option<Arc<Buffer>>>>,
    /// Only code that uses the heap has one.
    pub link: Option<Link>,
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
    names: std::vec::IntoIter<Wanted>,
    kernels: usize,
    symbols: usize,
}

/// One entry of a program.
#[derive(Clone)]
pub(super) struct Part {
    pub program: Arc<Program>,
    pub index: usize,
    pub name: Arc<str>,
}

impl Loader {
    /// Loads `binary`, whose last symbol is its link.
    pub(super) fn new(
        engine: &Arc<Engine>,
        unit: &Unit,
        binary: &Binary,
        wanted: Vec<Wanted>,
    ) -> Result<Self> {
        let (module, link) = (
            engine.backend().load(unit, binary)?,
            heap::link(engine, binary)?,
        );
        let symbols = unit.symbols.len() - 1;
        if let Some(link) = link {
            link.write(engine, &*module, symbols)?;
        }
        let program = Program {
            module,
            bound: (0..symbols).map(|_| Mutex::default()).collect(),
            link,
            engine: engine.clone(),
        };
        Ok(Self {
            program: Arc::new(program),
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
            name: wanted.name().into(),
        }
    }
}

impl Part {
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
        let mut arguments = Arguments::new(&self.program.engine, self.program.link.is_some());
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
        let geometry = match launch.geometry(module.limits(self.index)) {
            Ok(Some(geometry)) => geometry,
            Ok(None) => return Ok(()),
            Err(cause) => return Err(error!(Launch, "cannot launch `{}`: {cause}", self.name)),
        };
        let (accesses, handle) = (arguments.accesses.take(), stream.map(|it| it.handle()));
        // SAFETY: passed on to the caller.
        let bare =
            || arguments.with(|all| unsafe { module.launch(handle, self.index, &geometry, all) });
        let noted = || match (&program.link, &arguments.written) {
            (Some(link), Some(written)) => {
                // Kernels can grow what lies behind a symbol's containers.
                program.bound().for_each(|buffer| buffer.may_grow());
                engine.launch_noted(link, &self.name, written, bare)
            }
            _ => bare(),
        };
        let Some(mut accesses) = accesses else {
            return noted();
        };
        accesses.extend(program.bound().map(|buffer| (buffer, false)));
        engine.enqueue(stream, &accesses, noted)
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
        Loader::new(engine, &unit, &engine.backend().compile(&unit)?, wanted)
    }

    Ok(entries.__load(&mut loader(engine, source, list(entries), caller)?))
}

//! One compiled source, which its kernels, functions and symbols share.

use std::panic::Location;
use std::sync::{Arc, Mutex};

use nestra_engine::backend::Module;
use nestra_engine::fault::Link;
use nestra_engine::threads::lock;
use nestra_engine::{Buffer, Engine, error};

use super::{Arguments, Entries, Launch, Passing, Source};
use crate::shape::TypeFn;
use crate::{Result, codegen, heap};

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
    /// Kernels can grow what lies behind a symbol's containers.
    fn note_symbols(&self) {
        for bound in &self.bound {
            if let Some(buffer) = &*lock(bound) {
                buffer.may_grow();
            }
        }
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
    #[inline]
    pub unsafe fn launch(
        &self,
        launch: Launch,
        push: impl FnOnce(&mut Arguments<'_>) -> Result<()>,
    ) -> Result<()> {
        let program = &*self.program;
        let Program { module, engine, .. } = program;
        let mut arguments = Arguments::new(engine, program.link.is_some());
        push(&mut arguments)?;
        let geometry = match launch.geometry(module.limits(self.index)) {
            Ok(Some(geometry)) => geometry,
            Ok(None) => return Ok(()),
            Err(cause) => return Err(error!(Launch, "cannot launch `{}`: {cause}", self.name)),
        };
        // SAFETY: passed on to the caller.
        let queue = || arguments.with(|all| unsafe { module.launch(self.index, &geometry, all) });
        let (Some(link), Some(written)) = (&program.link, &arguments.written) else {
            return queue();
        };
        program.note_symbols();
        engine.launch_noted(link, &self.name, written, queue)
    }
}

/// Compiles `source` and loads `entries` from it. `caller` is where their signatures are written.
pub(crate) fn compile<E: Entries>(
    engine: &Arc<Engine>,
    source: &Source,
    entries: &E,
    caller: &Location<'_>,
) -> Result<E::Loaded> {
    let mut wanted = Vec::new();
    entries.__list(&mut wanted);
    let unit = codegen::unit(source, &wanted, caller)?;
    let backend = engine.backend();
    let binary = backend.compile(&unit)?;
    let (module, link) = (backend.load(&unit, &binary)?, heap::link(engine, &binary)?);
    let symbols = wanted
        .iter()
        .filter(|entry| matches!(entry, Wanted::Symbol(..)))
        .count();
    if let Some(link) = link {
        link.write(engine, &*module, symbols)?;
    }
    let program = Program {
        module,
        bound: (0..symbols).map(|_| Mutex::default()).collect(),
        link,
        engine: engine.clone(),
    };
    Ok(entries.__load(&mut Loader {
        program: Arc::new(program),
        names: wanted.into_iter(),
        kernels: 0,
        symbols: 0,
    }))
}

//! Compiles or loads a source, and hands out its entry points.

use std::ffi::CString;
use std::sync::Arc;

use nestra_backend::compile::{Binary, Unit};
use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::Engine;
use nestra_engine::fault::LINK_MANGLED;
use nestra_engine::traverse::Typed;
use nestra_schema::Path;
use tracing::field::{Empty, debug};

use crate::codegen::Generated;
use crate::function::Function;
use crate::interface::{EntryKind, EntryPoint, Interface};
use crate::kernel::Kernel;
use crate::loaded::LoadedModule;
use crate::source::Source;
use crate::spans::timed;
use crate::symbol::Symbol;
use crate::variables::Variable;
use crate::{codegen, passes, span};

/// Code on a device. Its entry points are numbered as in its [`Interface`], and each keeps the code
/// loaded.
pub struct Program {
    loaded: Arc<LoadedModule>,
    interface: Interface,
}

impl Program {
    /// Compiles `source`, and has the compiler check it against `interface`.
    pub fn compile(engine: &Arc<Engine>, source: &Source, interface: Interface) -> Result<Self> {
        let Generated {
            unit,
            uses,
            has_other_owners,
        } = codegen::generate(source, &interface)?;
        let types = interface
            .entries
            .iter()
            .filter_map(|entry| match &entry.kind {
                EntryKind::Symbol(variable) => Some(Typed {
                    path: Path::new(entry.name.as_str()),
                    ..Typed::new(interface.schema.clone(), variable.ty)
                }),
                _ => None,
            });
        let variables =
            (types.zip(uses).enumerate()).map(|(index, (ty, uses))| Variable::new(index, ty, uses));
        let names = || debug(Vec::from_iter(interface.entries.iter().map(|it| &it.name)));
        let span = span!(
            DEBUG,
            "compile",
            source = unit.name,
            entries = names(),
            bytes = Empty
        );
        let loaded = timed(span, |span| {
            let binary = passes::compile(engine.backend(), &unit, &interface)
                .map_err(|error| codegen::explain_missing_entry(error, &interface))?;
            span.record("bytes", binary.code().len());
            codegen::warn_of_unset_variables(source, &unit, binary.warnings());
            LoadedModule::new(
                engine,
                &unit,
                &binary,
                variables.collect(),
                has_other_owners,
            )
            .map_err(|error| engine.explain(error))
        })?;
        if loaded.has_other_owners && loaded.moves_containers && interface.can_give_memory() {
            return Err(error!(
                Compile,
                "{} moves or swaps containers, and has a `__device__` variable with containers that \
                 nestra knows nothing of. What a kernel moved there would be lost with its upload. \
                 Name the variable as a `Symbol` in this `compile`; it need not be set",
                unit.name
            ));
        }
        let loaded = Arc::new(loaded);
        Ok(Self { loaded, interface })
    }

    /// Loads a cubin or PTX that nvcc has built with the [`header`](crate::header) of `interface`.
    ///
    /// # Safety
    /// `code` is whole, as nvcc wrote it. The driver trusts the sizes in it.
    #[allow(unsafe_code)]
    pub unsafe fn load(engine: &Arc<Engine>, code: &[u8], interface: Interface) -> Result<Self> {
        for entry in &interface.entries {
            let fingerprint = codegen::fingerprint(&interface.schema, entry)?;
            if !(code.windows(fingerprint.len())).any(|bytes| bytes == fingerprint.as_bytes()) {
                return Err(error!(
                    Compile,
                    "the code was not built with today's header for `{}`; write `nestra::header` \
                     again, and build with `nvcc -cubin` or `-ptx`",
                    entry.name
                ));
            }
        }
        if engine.backend().info().is_emulator() {
            return Err(error!(
                Unavailable,
                "the emulator cannot run what nvcc has built; give it the source"
            ));
        }
        let unit = Unit {
            name: "the loaded code".into(),
            kernels: Vec::from_iter(interface.entries.iter().map(|it| it.name.clone())),
            symbols: vec![LINK_MANGLED.into()],
            ..Unit::default()
        };
        let names = unit.kernels.iter().chain(&unit.symbols);
        let names = names.flat_map(|name| CString::new(name.as_str())).collect();
        // SAFETY: the caller promises that the code is whole.
        let binary = unsafe { Binary::prebuilt(code, names) };
        let loaded = Arc::new(LoadedModule::new(
            engine,
            &unit,
            &binary,
            Vec::new(),
            false,
        )?);
        Ok(Self { loaded, interface })
    }

    /// The entry point `number`, and its index among the module's kernels or among its symbols.
    fn entry(&self, number: usize) -> Option<(&EntryPoint, usize)> {
        let entry = self.interface.entries.get(number)?;
        let before = self.interface.entries[..number].iter();
        let alike = before.filter(|it| it.is_symbol() == entry.is_symbol());
        Some((entry, alike.count()))
    }

    /// The compiled kernel of an entry point. nestra adds arguments of the sizes `before` in front.
    fn compiled(&self, entry: &EntryPoint, index: usize, before: &[usize]) -> Kernel {
        let own = entry.parameters().iter();
        let sizes = own.map(|parameter| parameter.element(&self.interface.schema).size);
        let sizes = before.iter().copied().chain(sizes);
        Kernel::new(self.loaded.clone(), index, &entry.name, sizes)
    }

    /// The entry point `number`, if it is a kernel.
    pub fn kernel(&self, number: usize) -> Option<Kernel> {
        let (entry, index) = self.entry(number)?;
        matches!(entry.kind, EntryKind::Kernel(_)).then(|| self.compiled(entry, index, &[]))
    }

    /// The entry point `number`, if it is a function.
    pub fn function(&self, number: usize) -> Option<Function> {
        let (entry, index) = self.entry(number)?;
        let EntryKind::Function { result, .. } = &entry.kind else {
            return None;
        };
        Some(Function {
            kernel: self.compiled(entry, index, &codegen::WRAPPER_ARGUMENTS),
            results: Typed {
                path: Path::new(format!("the results of {}", entry.name)),
                ..Typed::new(self.interface.schema.clone(), result.ty)
            },
        })
    }

    /// The entry point `number`, if it is a symbol.
    pub fn symbol(&self, number: usize) -> Option<Symbol> {
        let (entry, index) = self.entry(number)?;
        entry.is_symbol().then(|| Symbol {
            loaded: self.loaded.clone(),
            index,
            name: entry.name.clone(),
        })
    }
}

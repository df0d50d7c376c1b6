//! A host value with its shared objects: what an upload, an update and a `download_into` start from.

use std::sync::Arc;

use nestra_backend::error::{self, Error, ErrorKind, Result};
use nestra_backend::lock;
use nestra_engine::PlacedPlan;
use nestra_engine::identity::{Objects, Region};
use nestra_engine::resident::HostValue;

use crate::shape::ShapeKey;
use crate::value::{Context, Location, Run};
use crate::walks::edges::DescribedType;
use crate::walks::explore;
use crate::walks::passes::{Check, Locate, Pass, Write};
use crate::walks::task::{Packing, Task};

/// A value that a `describe` has been asked about as far as planning needs.
pub struct Described<'a> {
    root: &'a Run,
    ty: &'a DescribedType,
    packing: Packing<'a, Write>,
}

/// The runs of a plan: the root, the pools, and then those that are placed separately.
pub type Runs<'a> = [Task<'a, Write>];

/// Lends `body` the value at `host` as a tree. Only if planning finds that it is none are its shared
/// objects looked for, and `body` is called again. An error says that the value could not be `verb`ed.
pub fn with_described<R>(
    cx: &Context,
    ty: &DescribedType,
    host: *mut u8,
    verb: &str,
    mut body: impl FnMut(&Described<'_>) -> Result<R>,
) -> Result<R> {
    let root = &ty.root().at(host);
    let mut attempt = |objects| {
        let packing = Packing {
            cx,
            pass: Write::default(),
            objects,
        };
        body(&Described { root, ty, packing })
    };
    let explained = |error| explain(cx, root, verb, error);
    if let Some(words) = root.values.shape.hidden_pointer() {
        let failed = cx.fail(
            ErrorKind::InvalidArgument,
            Location::root(root.values.shape),
            words,
        );
        return Err(explained(failed.into()));
    }
    match attempt(None) {
        Err(_) if cx.shared.get().is_some() => {
            cx.take_fault();
            let objects = explore::discover(cx, root).map_err(explained)?;
            attempt(Some(Arc::new(objects))).map_err(explained)
        }
        as_tree => as_tree.map_err(explained),
    }
}

impl<'a> Described<'a> {
    /// The bytes of the root as they were last packed, unless it is large.
    pub fn take_root_bytes(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.packing.pass.0))
    }

    pub fn has_objects(&self) -> bool {
        self.packing.objects.is_some()
    }

    /// The shared objects, if some pointer to or into one has no address until a dry run finds it.
    fn unlocated(&self) -> Option<&Objects<ShapeKey>> {
        (self.packing.objects.as_deref()).filter(|objects| objects.needs_locating())
    }

    /// Has `step` walk `runs` with another pass than the one that writes.
    pub fn pass<P: Pass>(
        &self,
        pass: P,
        runs: &Runs<'_>,
        step: impl FnOnce(&[Task<'_, P>]) -> Result<()>,
    ) -> Result<()> {
        let packing = Packing {
            cx: self.packing.cx,
            pass,
            objects: self.packing.objects.clone(),
        };
        step(&Vec::from_iter(
            runs.iter().map(|task| packing.task(task.run.clone())),
        ))
    }
}

impl<'a> HostValue for &'a Described<'a> {
    type Run = Task<'a, Write>;
    type Type = DescribedType;

    fn roots(&self) -> Vec<Self::Run> {
        let pools = self
            .packing
            .objects
            .iter()
            .flat_map(|objects| objects.pools());
        let pools = pools.map(|(key, addresses)| Run::gather(key.0, addresses));
        let roots = [self.root.clone()].into_iter().chain(pools);
        roots.map(|run| self.packing.task(run)).collect()
    }

    /// Gives each shared object and each alias its device address.
    fn place(&self, plan: &PlacedPlan<'_>, runs: &[Self::Run]) -> Result<DescribedType> {
        let roots = || (runs.iter().zip(plan.roots())).map(|(task, at)| (task.run.values, at.0));
        if let Some(objects) = &self.packing.objects {
            objects.place_pools(roots().skip(1).map(|(pool, at)| (at, pool.shape.ty.size)));
        }
        if let Some(objects) = self.unlocated() {
            for (values, address) in roots() {
                let (type_key, size) = (ShapeKey(values.shape), values.shape.ty.size);
                for index in 0..values.count {
                    let host = values.at(index).addr();
                    let bytes = host..host + size;
                    objects.locate(&Region { bytes, type_key }, address + (index * size) as u64);
                }
            }
            self.pass(Locate(objects), runs, |tasks| plan.dry_run(tasks))?;
        }
        Ok(self.ty.clone())
    }

    /// Only an alias that points into nothing is not found by planning.
    fn check(&self, plan: &PlacedPlan<'_>, runs: &[Self::Run]) -> Result<()> {
        match self.unlocated() {
            Some(_) => self.pass(Check, runs, |tasks| plan.dry_run(tasks)),
            None => Ok(()),
        }
    }
}

/// The error to show for a walk from `root` that ended in `error` while it tried to `verb`.
pub fn explain(cx: &Context, root: &Run, verb: &str, error: Error) -> Error {
    let Some(fault) = cx.take_fault() else {
        return error;
    };
    let start = fault.location.object.map_or(String::new(), |object| {
        let traced = explore::trace(cx, root, object);
        traced.map_or_else(|| object.0.0.ty.to_string(), |found| found.path.to_string())
    });
    let path = format!("{start}{}", fault.location.path);
    let message = format!("cannot {verb} `{path}`: {}", fault.words);
    let facts = error::Facts {
        path: Some(path),
        bytes: fault.bytes,
        ..error::Facts::default()
    };
    error::with_facts(fault.kind, message, facts)
}

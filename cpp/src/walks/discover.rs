//! Finds the shared objects of a host value, and the path to a part of it.

use std::cell::OnceCell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use nestra_backend::error::{self, Error, Result};
use nestra_engine::identity::{self, GraphVisitor, Objects, Region};

use crate::shape::ShapeKey;
use crate::value::{ActiveRun, Context, Field, Link, Location, Outcome, Run, Values};

/// A host value, whose shared objects are looked for only once a walk has met one.
pub struct HostGraph<'a> {
    pub cx: &'a Context,
    pub root: Run,
    objects: OnceCell<Objects<ShapeKey>>,
}

impl<'a> HostGraph<'a> {
    pub fn new(cx: &'a Context, root: Run) -> Self {
        let objects = OnceCell::new();
        Self { cx, root, objects }
    }

    /// The shared objects, if they have been looked for.
    pub fn objects(&self) -> Option<&Objects<ShapeKey>> {
        self.objects.get()
    }

    /// Looks for the shared objects.
    pub fn discover(&self) -> Result<()> {
        let found = identity::discover(&Graph(self.cx), &self.root, 1, self.cx.threads)?;
        self.objects.get_or_init(|| found);
        Ok(())
    }

    /// Runs `walk`, which fails if it meets a shared object while [`objects`](Self::objects) gives
    /// none. In that case the objects are found, and `walk` runs again.
    pub fn attempt<R>(&self, mut walk: impl FnMut() -> Result<R>) -> Result<R> {
        match walk() {
            Err(_) if self.cx.has_objects.is_raised() && self.objects().is_none() => {
                self.cx.take_failure();
                self.discover()?;
                walk()
            }
            outcome => outcome,
        }
    }

    /// The root, and then one run for each type of the shared objects that lie in nothing else.
    /// The runs are not used after the graph has been dropped.
    pub fn roots(&self) -> Vec<Run> {
        let pools = self.objects().into_iter().flat_map(Objects::pools);
        let pools = pools.map(|(key, addresses)| objects_at(key, addresses));
        [self.root.clone()].into_iter().chain(pools).collect()
    }
}

#[allow(unsafe_code)]
fn objects_at(key: ShapeKey, addresses: &[usize]) -> Run {
    // SAFETY: a description has reported each address as that of an object of this type. The
    // addresses belong to the discovery, or to the graph, which outlive the walks over their runs.
    Run::by_type(unsafe { Values::pool(key.0, addresses) })
}

struct Graph<'a>(&'a Context);

/// The host memory of a run, unless it is a pool or scratch.
fn region(values: &Values) -> Option<Region<ShapeKey>> {
    let start = values.address();
    (start != 0 && values.count() > 0).then(|| Region {
        bytes: start..start + values.bytes(),
        type_key: ShapeKey(values.shape()),
    })
}

impl identity::Graph for Graph<'_> {
    type Key = ShapeKey;
    type Run = Run;

    fn values(&self, run: &Run, range: Range<usize>, visitor: &mut GraphVisitor<'_, Self>) {
        if let Some(root) = region(&run.values).filter(|_| run.values.depth == 0) {
            visitor.array(root);
        }
        if let Err(failed) = run.enter(self.0, &mut |run| visit(run, range.clone(), visitor)) {
            visitor.fail(failed.into());
        }
    }

    fn objects(
        &self,
        key: ShapeKey,
        _: usize,
        addresses: &[usize],
        visitor: &mut GraphVisitor<'_, Self>,
    ) {
        self.values(&objects_at(key, addresses), 0..addresses.len(), visitor);
    }
}

fn visit(
    run: &ActiveRun<'_>,
    indices: Range<usize>,
    visitor: &mut GraphVisitor<'_, Graph<'_>>,
) -> Outcome {
    if !run.values.has_fields() || run.values.shape().has_only_tables {
        return Ok(());
    }
    let is_root_pointer =
        run.values.depth == 0 && !run.values.is_pool() && run.values.shape().ty.is_pointer;
    let report = |visitor: &mut GraphVisitor<'_, Graph<'_>>, field: &Field<'_>, address| {
        if !is_root_pointer {
            run.cx.note_pointer(address);
        }
        visitor.object(ShapeKey(field.shape()), address);
    };
    for index in indices {
        run.values.prefetch_after(index);
        run.walk(index, |field| {
            if let Some(address) = field.object() {
                if address != 0 {
                    report(visitor, field, address);
                }
                return Ok(());
            }
            let mut outcome = Ok(());
            match field.link()? {
                Link::Child(child) => {
                    let Some(region) = region(&child.values) else {
                        return Ok(());
                    };
                    visitor.array(region);
                    if child.values.has_fields() {
                        let count = child.values.count();
                        let walk = |visitor: &mut _| outcome = visit(&child, 0..count, visitor);
                        visitor.child(count, || child.keep(), walk);
                    }
                }
                Link::Object(it) => report(visitor, field, it.values.address()),
                Link::Alias(_) | Link::Null | Link::Nothing => {}
            }
            outcome
        })?;
    }
    Ok(())
}

/// The error to show for a walk from `root` that ended in `error` while it tried to `verb`.
pub fn explain(cx: &Context, root: &Run, verb: &str, error: Error) -> Error {
    let Some(failure) = cx.take_failure() else {
        return error;
    };
    let start = (failure.location.object).map_or(String::new(), |object| {
        let is_object = |_: &Field<'_>, child: &ActiveRun<'_>| {
            let values = &child.values;
            let is_same = (ShapeKey(values.shape()), values.address()) == object;
            (is_same && values.is_single).then(|| child.location_of(0))
        };
        let found = search(cx, root, is_object);
        found.map_or_else(|| object.0.0.ty.to_string(), |found| found.path.to_string())
    });
    let path = format!("{start}{}", failure.location.path);
    let message = format!("cannot {verb} `{path}`: {}", failure.reason);
    let facts = error::Facts {
        path: Some(path),
        bytes: failure.bytes,
        ..error::Facts::default()
    };
    error::with_facts(failure.kind, message, facts)
}

/// The first location that `matches` gives for a field and its child, going from `root` breadth
/// first. The search passes over what fails on the way.
pub fn search(
    cx: &Context,
    root: &Run,
    matches: impl Fn(&Field<'_>, &ActiveRun<'_>) -> Option<Location>,
) -> Option<Location> {
    let (mut queue, mut seen) = (VecDeque::new(), BTreeSet::new());
    queue.extend(root.values.has_fields().then(|| root.clone()));
    let mut found = None;
    while let (None, Some(run)) = (&found, queue.pop_front()) {
        let _ = run.enter(cx, &mut |run| {
            for index in 0..run.values.count() {
                let _ = run.walk(index, |field| {
                    let (Link::Child(child) | Link::Object(child)) = field.link()? else {
                        return Ok(());
                    };
                    let values = &child.values;
                    if found.is_some() || values.count() == 0 {
                        return Ok(());
                    }
                    let key = (ShapeKey(values.shape()), values.address(), values.count());
                    found = matches(field, &child);
                    if values.has_fields() && seen.insert(key) {
                        queue.push_back(child.keep());
                    }
                    Ok(())
                });
            }
            Ok(())
        });
    }
    // What failed on the way is not the error that is being explained.
    cx.take_failure();
    found
}

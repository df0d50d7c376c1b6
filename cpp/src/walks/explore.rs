//! Finds the shared objects of a host value, and the way to one of them.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use nestra_backend::error::Result;
use nestra_engine::identity::{self, GraphVisitor, Objects, Region};

use crate::shape::ShapeKey;
use crate::value::{Context, Link, Live, Location, Outcome, Run, Values};

struct Graph<'a>(&'a Context);

pub fn discover(cx: &Context, root: &Run) -> Result<Objects<ShapeKey>> {
    identity::discover(&Graph(cx), root, 1, cx.threads)
}

/// The host memory of a run that is not gathered.
pub fn region(values: &Values) -> Option<Region<ShapeKey>> {
    let start = values.start.addr();
    (start != 0 && values.count > 0).then(|| Region {
        bytes: start..start + values.bytes(),
        type_key: ShapeKey(values.shape),
    })
}

impl identity::Graph for Graph<'_> {
    type Key = ShapeKey;
    type Run = Run;

    fn values(&self, run: &Run, range: Range<usize>, scout: &mut GraphVisitor<'_, Self>) {
        if run.values.depth == 0 {
            region(&run.values).into_iter().for_each(|r| scout.array(r));
        }
        if let Err(failed) = run.enter(self.0, &mut |live| explore(live, range.clone(), scout)) {
            scout.fail(failed.into());
        }
    }

    fn objects(
        &self,
        type_key: ShapeKey,
        _: usize,
        addresses: &[usize],
        scout: &mut GraphVisitor<'_, Self>,
    ) {
        self.values(
            &Run::gather(type_key.0, addresses),
            0..addresses.len(),
            scout,
        );
    }
}

fn explore(
    live: &Live<'_>,
    range: Range<usize>,
    scout: &mut GraphVisitor<'_, Graph<'_>>,
) -> Outcome {
    if !live.values.has_fields() {
        return Ok(());
    }
    for index in range {
        live.values.prefetch_after(index);
        live.walk(index, |field| {
            let mut outcome = Ok(());
            match field.link()? {
                Link::Child(child) => {
                    let Some(region) = region(&child.values) else {
                        return Ok(());
                    };
                    scout.array(region);
                    if child.values.has_fields() {
                        let count = child.values.count;
                        let walk = |scout: &mut _| outcome = explore(&child, 0..count, scout);
                        scout.child(count, || child.keep(), walk);
                    }
                }
                Link::Object(type_key, address) => scout.object(type_key, address),
                Link::Alias(type_key, address) => scout.alias(type_key, address),
                Link::Null | Link::Nothing => {}
            }
            outcome
        })?;
    }
    Ok(())
}

/// The shortest path from `root` to an object, for an error. It passes over what fails on the way.
pub fn trace(cx: &Context, root: &Run, goal: (ShapeKey, usize)) -> Option<Location> {
    search(cx, root, |child| {
        let Values { shape, start, .. } = child.values;
        ((ShapeKey(shape), start.addr()) == goal && child.values.single).then(|| child.path_of(0))
    })
}

/// The first path that `judge` gives for a run, going from `root` breadth first.
fn search(
    cx: &Context,
    root: &Run,
    judge: impl Fn(&Live<'_>) -> Option<Location>,
) -> Option<Location> {
    let (mut queue, mut seen) = (VecDeque::from([root.clone()]), BTreeSet::new());
    let mut found = None;
    while let (None, Some(run)) = (&found, queue.pop_front()) {
        let _ = run.enter(cx, &mut |live| {
            for index in 0..live.values.count {
                let _ = live.walk(index, |field| {
                    let child = match field.link()? {
                        Link::Child(child) if child.values.count > 0 => child,
                        Link::Object(_, at) => {
                            field.child(std::ptr::with_exposed_provenance_mut(at), 1)
                        }
                        _ => return Ok(()),
                    };
                    let Values { shape, start, .. } = child.values;
                    let key = (ShapeKey(shape), start.addr());
                    if let Some(path) = judge(&child) {
                        found.get_or_insert(path);
                    } else if child.values.has_fields() && seen.insert((key, child.values.count)) {
                        queue.push_back(child.keep());
                    }
                    Ok(())
                });
            }
            Ok(())
        });
    }
    found
}

//! Sends a host value as a tree.

use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::PlacedPlan;
use nestra_engine::resident::HostValue;

use super::passes::Write;
use super::routes::ChildrenByShape;
use super::task::{Task, Walk};
use crate::destination::{Destination, Sent};
use crate::placements::{Placements, PooledObjects};
use crate::value::{Failed, Outcome};
use crate::walks::described_type::DescribedType;
use crate::walks::discover::HostGraph;
use crate::walks::edges::ObjectPool;

/// Sends the value of `graph`. If the walk finds that the value is no tree, the call fails with the
/// context's `has_overlap` or `has_aliases` raised. A job sees only its own arrays, so after a
/// success the caller must still check the manifest for arrays that touch or overlap.
pub fn send(graph: &HostGraph<'_>, destination: &mut Destination<'_>) -> Result<Sent> {
    graph.attempt(|| {
        let tree = Tree::new(graph)?;
        destination.put(&&tree)?;
        let pools = graph.objects().into_iter().flat_map(|all| {
            all.pools().filter_map(|(key, addresses)| {
                Some(PooledObjects {
                    first: all.object(key, addresses[0])?,
                    size: key.0.ty.size,
                    host_addresses: addresses.into(),
                })
            })
        });
        Ok(Sent {
            placements: Placements::of_pools(pools.collect()),
            manifest: tree.walk.recorder.finish(),
            root_bytes: std::mem::take(&mut lock(&tree.walk.pass.root_bytes)),
        })
    })
}

/// A host value as the engine uploads it.
pub(super) struct Tree<'a> {
    graph: &'a HostGraph<'a>,
    walk: Walk<'a, Write>,
}

impl<'a> Tree<'a> {
    pub fn new(graph: &'a HostGraph<'a>) -> Outcome<Self> {
        // An object that lies in an array, or in another object, overlaps that.
        if graph.objects().is_some_and(|all| all.has_embedded()) {
            graph.cx.has_overlap.raise();
            return Err(Failed);
        }
        let walk = Walk::new(graph, Write::default());
        Ok(Self { graph, walk })
    }

    /// What planning the value has found.
    pub fn children(&self) -> &ChildrenByShape {
        &self.walk.children
    }
}

impl<'a> HostValue for &'a Tree<'a> {
    type Run = Task<'a, Write>;
    type Type = DescribedType;

    fn roots(&self) -> Vec<Self::Run> {
        self.walk.tasks(self.graph.roots())
    }

    fn place(&self, plan: &PlacedPlan<'_>, runs: &[Self::Run]) -> Result<DescribedType> {
        // A speculative upload that has failed leaves some pages behind.
        self.walk.recorder.finish();
        if let Some(objects) = self.walk.objects {
            let pools = runs.iter().zip(plan.roots()).skip(1);
            objects.place_pools(pools.map(|(pool, at)| (at.0, pool.run.values.shape().ty.size)));
        }
        let mut ty = DescribedType::new(&self.graph.root, 0, self.graph.cx);
        // A description may read objects of another type only once those have been walked.
        if let [_, (_, offsets)] = &Vec::from_iter(plan.roots())[..] {
            let (shape, offsets) = (runs[1].run.values.shape(), offsets.clone());
            ty.pool = Some(ObjectPool { shape, offsets });
        }
        Ok(ty)
    }
}

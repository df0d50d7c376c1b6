//! Decides which of the host's shared objects a download overwrites in place.
//!
//! Rust lets a shared object change only inside its cells. So an object stays if all that lies outside
//! them is unchanged, and is otherwise replaced by a new one, as `Rc::make_mut` would do.

use nestra_backend::error;
use nestra_engine::mirror::HostMirror;

use super::graph::{Fate, HostGraph, neighbours, spread};
use crate::Result;
use crate::shape::walk::{Pools, Reused, Unchanged};

/// Sets the fate of each object, and gives those that are kept. `reached` tells for each object of each
/// pool whether the value on the device leads to it. An error leaves the host value untouched.
pub(super) fn choose<'v>(
    graph: &'v mut HostGraph,
    pools: &Pools,
    mirror: &HostMirror,
    reached: &[Vec<bool>],
) -> Result<Reused<'v>> {
    let count = graph.objects.len();
    let (mut is_new, mut cells) = (vec![true; count], vec![Vec::new(); count]);
    // An immutable pointer cannot be relinked, so its owner is replaced if its target is.
    let mut owners = Vec::new();
    for number in 0..count {
        let object = &mut graph.objects[number];
        let Some((pool, index)) = object
            .on_device
            .filter(|&(pool, index)| reached[pool][index])
        else {
            continue;
        };
        object.fate = Fate::Replaced;
        let pool = &pools[pool].1;
        let offset = pool.offsets.start + index * pool.stride;
        let Some(Unchanged {
            pointers,
            cells: own,
        }) = object.held.pointer().compare(mirror, offset)
        else {
            continue;
        };
        is_new[number] = !pointers.iter().all(|(key, device)| {
            let target = graph.numbers.get(key).copied();
            owners.extend(target.map(|target| (target, number)));
            let on_device = target.and_then(|target| graph.objects[target].on_device);
            on_device.is_some_and(|(pool, index)| pools[pool].1.index_of(*device) == Some(index))
        });
        cells[number] = own;
    }
    mirror.check()?;
    owners.sort_unstable();
    spread(&mut is_new, |target| neighbours(&owners, target));
    for (object, _) in graph.objects.iter_mut().zip(is_new).filter(|it| !it.1) {
        object.fate = Fate::Kept;
    }
    if !graph.is_guessed {
        refuse_detaching(graph)?;
    }

    let mut reused = Reused::default();
    for (object, mut offsets) in graph.objects.iter_mut().zip(cells) {
        if let (Fate::Kept, Some((_, index))) = (object.fate, object.on_device) {
            reused
                .objects
                .push((object.held.pointer().clone_boxed(), index));
            offsets.sort_unstable();
            reused
                .cells
                .extend(object.held.cells().zip(offsets.into_iter().map(|it| it.1)));
        }
    }
    Ok(reused)
}

/// Fails if replacing an object would part it from something that only the old object has: owners
/// outside the value that share its cells, its skipped fields, or weak pointers.
fn refuse_detaching(graph: &HostGraph) -> Result<()> {
    if graph.objects.iter().all(|it| it.fate != Fate::Replaced) {
        return Ok(());
    }
    let mut inside = vec![[0; 2]; graph.objects.len()];
    (graph.edges.iter()).for_each(|edge| inside[edge.to][usize::from(edge.is_weak)] += 1);
    let counts = Vec::from_iter(graph.objects.iter().map(|it| it.held.pointer().counts()));
    // The graph itself holds one strong pointer to each object.
    let mut is_owned_outside =
        Vec::from_iter((counts.iter().zip(&inside)).map(|(all, inside)| all.0 > inside[0] + 1));
    spread(&mut is_owned_outside, |from| {
        let edges = graph.edges_of(from).iter();
        edges
            .filter(|it| it.is_immutable && !it.is_weak)
            .map(|it| it.to)
    });
    for (number, object) in graph.objects.iter().enumerate() {
        let (held, [strong, weak]) = (&object.held, inside[number]);
        let loss = match is_owned_outside[number] {
            _ if object.fate != Fate::Replaced => continue,
            true if held.has_cells => "its other owners would no longer share its cells",
            true if held.has_skipped => "its `skip` fields would stay with its other owners",
            true if strong == 0 => "the value's weak pointers to it would be dead",
            false if counts[number].1 > weak => "other weak pointers to it would be dead",
            _ => continue,
        };
        return Err(error!(
            InvalidArgument,
            "cannot download into a `{}` that has changed, or has a custom layout, outside its cells: \
             Rust forbids writing there, and if it were replaced, {loss}; put what kernels change in a `RefCell` or a \
             `Mutex`, or use `download`",
            held.pointer().key().0.name()
        ));
    }
    Ok(())
}

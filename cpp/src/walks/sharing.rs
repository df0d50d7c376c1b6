//! Finds out whether a part of a value shares memory with the rest of the value.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::shape::ShapeKey;
use crate::value::{Context, Link, Outcome, Run};

/// Whether the pointers in the bytes `part` of the value at `root` lead, directly or not, to memory that
/// the root is in, or that a pointer outside the part leads to as well.
pub fn is_shared(cx: &Context, root: &Run, part: Range<usize>) -> Outcome<bool> {
    let memory = |start: usize, bytes: usize| start..start + bytes;
    // What each pointer leads to, and whether the way to it goes through the part.
    let mut targets = vec![(memory(root.values.address(), root.values.bytes()), false)];
    let (mut jobs, mut seen) = (vec![(root.clone(), false)], BTreeSet::new());
    while let Some((run, is_behind_part)) = jobs.pop() {
        run.enter(cx, &mut |run| {
            (0..run.values.count()).try_for_each(|index| {
                run.walk(index, |field| {
                    let is_inside = is_behind_part
                        || field.host().is_some_and(|it| part.contains(&it.address()));
                    match field.link()? {
                        // An alias may point just past an array.
                        Link::Alias(at) if !is_inside => targets.push((at - 1..at + 1, false)),
                        Link::Child(child) | Link::Object(child) => {
                            let values = &child.values;
                            if values.count() == 0 || values.is_scratch() {
                                return Ok(());
                            }
                            let (shape, start) = (ShapeKey(values.shape()), values.address());
                            targets.push((memory(start, values.bytes()), is_inside));
                            if values.has_fields()
                                && seen.insert((shape, start, values.count(), is_inside))
                            {
                                jobs.push((child.keep(), is_inside));
                            }
                        }
                        _ => {}
                    }
                    Ok(())
                })
            })
        })?;
    }
    targets.sort_unstable_by_key(|(memory, _)| memory.start);
    // How far the targets outside the part, and those inside it, reach so far.
    let mut ends = [0; 2];
    Ok(targets.into_iter().any(|(memory, is_inside)| {
        let side = usize::from(is_inside);
        ends[side] = ends[side].max(memory.end);
        memory.start < ends[1 - side]
    }))
}

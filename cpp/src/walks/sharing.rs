//! Finds out whether a part of a value shares memory with the rest of the value.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::abi::FieldKind;
use crate::coverage::Coverage;
use crate::shape::ShapeKey;
use crate::value::{Context, Field, Link, Outcome, Run};

/// The memory of a root, or some that a pointer leads to.
pub struct Target {
    pub memory: Range<usize>,
    pub is_object: bool,
    is_plain: bool,
    /// Whether the path from the root to this memory goes through the part.
    pub is_in_part: bool,
}

/// The targets of the value at `root`, sorted by address. The part is the bytes `part` of that
/// value.
pub fn targets(cx: &Context, root: &Run, part: Range<usize>) -> Outcome<Vec<Target>> {
    walk(cx, root, part, |_| {})
}

/// The addresses of the pointers, and of the other fields that stay on the host, that lie in a plain
/// array of the value at `root`. The nodes in an arena of bytes have such fields.
pub fn holes_in_plain_arrays(cx: &Context, root: &Run) -> Outcome<Vec<Range<usize>>> {
    let mut holes = Vec::new();
    let targets = walk(cx, root, 0..0, |field| {
        let hole = field.host().filter(|_| field.stays_on_host());
        holes.extend(hole.map(|it| it.address()..it.address() + it.len()));
    })?;
    let plain = coverage(targets.iter().filter(|it| it.is_plain));
    holes.retain(|it| plain.contains(it.start));
    Ok(holes)
}

/// Like [`targets`], and shows `visit` each field on the way.
fn walk(
    cx: &Context,
    root: &Run,
    part: Range<usize>,
    mut visit: impl FnMut(&Field<'_>),
) -> Outcome<Vec<Target>> {
    let target = |start: usize, bytes: usize, is_object, is_in_part| Target {
        memory: start..start + bytes,
        is_object,
        is_plain: false,
        is_in_part,
    };
    let mut targets = vec![target(
        root.values.address(),
        root.values.bytes(),
        false,
        false,
    )];
    let (mut jobs, mut seen) = (vec![(root.clone(), false)], BTreeSet::new());
    while let Some((run, is_behind_part)) = jobs.pop() {
        let mut see = |field: &Field<'_>| {
            visit(field);
            let is_inside =
                is_behind_part || field.host().is_some_and(|it| part.contains(&it.address()));
            match field.link()? {
                // An alias may point just past an array.
                Link::Alias(at) if !is_inside => targets.push(target(at - 1, 2, false, false)),
                Link::Child(child) | Link::Object(child)
                    if child.values.count() > 0 && !child.values.is_scratch() =>
                {
                    let (values, is_object) = (&child.values, field.kind == FieldKind::Object);
                    targets.push(Target {
                        is_plain: !values.has_fields(),
                        ..target(values.address(), values.bytes(), is_object, is_inside)
                    });
                    let key = (
                        ShapeKey(values.shape()),
                        values.address(),
                        values.count(),
                        is_inside,
                    );
                    if values.has_fields() && seen.insert(key) {
                        jobs.push((child.keep(), is_inside));
                    }
                }
                _ => {}
            }
            Ok(())
        };
        if run.values.has_fields() {
            run.enter(cx, &mut |run| {
                (0..run.values.count()).try_for_each(|index| run.walk(index, &mut see))
            })?;
        }
    }
    targets.sort_unstable_by_key(|it| it.memory.start);
    Ok(targets)
}

/// Whether one of `targets` in the part overlaps one outside it.
pub fn is_shared(targets: &[Target]) -> bool {
    // How far the targets outside the part, and those inside it, reach so far.
    let mut ends = [0; 2];
    targets.iter().any(|it| {
        let side = usize::from(it.is_in_part);
        ends[side] = ends[side].max(it.memory.end);
        it.memory.start < ends[1 - side]
    })
}

/// The memory that some `targets` cover.
pub fn coverage<'a>(targets: impl Iterator<Item = &'a Target>) -> Coverage {
    Coverage::of(targets.map(|it| it.memory.clone()))
}

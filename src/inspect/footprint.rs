//! Where the bytes of a value on the device go.

use std::fmt;

use nestra_engine::HostMirror;
use rustc_hash::FxHashMap;

use super::tour::{Run, Step, Tour};
use crate::shape::schema::{Id, Schema, Shape};

/// The device memory of a value, field by field. It prints as a table.
///
/// [`OnDevice::footprint`](crate::OnDevice::footprint) makes one.
#[derive(Clone, Debug)]
pub struct Footprint {
    fields: Vec<FieldBytes>,
    padding_bytes: usize,
}

/// All the values at one path of a [`Footprint`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldBytes {
    /// As in `Table.rows[]`. A `[]` stands for all elements, and a `*` for a pointer's target. A type
    /// that holds itself is counted where it first comes up.
    pub path: String,
    /// How many values there are.
    pub count: usize,
    /// Their size, without what they point to.
    pub bytes: usize,
}

/// All the values behind one field.
struct Group {
    path: String,
    node: Option<Id>,
    parent: Option<usize>,
    count: usize,
}

impl Footprint {
    /// The fields, in the order of their paths. No byte is in two.
    pub fn fields(&self) -> &[FieldBytes] {
        &self.fields
    }

    /// The bytes of the upload that are in no field: those for alignment and for a layout's
    /// bookkeeping, and those of rows that kernels have shortened or moved to the heap.
    pub fn padding_bytes(&self) -> usize {
        self.padding_bytes
    }

    /// That of the value called `name` at the offset `root`. An upload of `bytes` is all its own.
    pub(crate) fn of(
        schema: &Schema,
        image: &HostMirror,
        name: String,
        root: usize,
        bytes: usize,
    ) -> Self {
        let (tour, root) = Tour::new(schema, image, root);
        let (groups, uploaded) = groups(&tour, root, name, bytes);
        let (mut fields, mut within_structs) = (Vec::new(), 0);
        for Group {
            path, node, count, ..
        } in groups
        {
            within_structs += list(schema, node, path, count, &mut fields);
        }
        fields.sort_by(|a, b| a.path.cmp(&b.path));
        Self {
            fields,
            padding_bytes: within_structs + bytes.saturating_sub(uploaded),
        }
    }
}

/// Counts the values, and the bytes of them that lie within the first `bytes` of the image.
fn groups(tour: &Tour, root: Run, path: String, bytes: usize) -> (Vec<Group>, usize) {
    let mut groups = vec![Group {
        path,
        node: root.node,
        parent: None,
        count: 1,
    }];
    let mut known: FxHashMap<(usize, String), usize> = FxHashMap::default();
    let (mut later, mut uploaded, mut steps) = (vec![(root, 0)], root.step, Vec::new());
    while let Some((run, parent)) = later.pop() {
        let Some(node) = run.node else { continue };
        let mut visit = |node, at, steps: &[Step]| {
            tour.behind(node, at, |behind| {
                let entry = known.entry((parent, pattern(steps, &behind)));
                let group = *entry
                    .or_insert_with_key(|(_, path)| group_of(&mut groups, parent, path, &behind));
                groups[group].count += behind.len;
                let element = behind.node.map(|node| tour.schema.nodes[node].element);
                if behind.start < bytes {
                    uploaded += behind.len * element.map_or(1, |element| element.size);
                }
                later.extend((!tour.indices(&behind).is_empty()).then_some((behind, group)));
            });
        };
        for index in tour.indices(&run) {
            tour.inside(node, run.start + index * run.step, &mut steps, &mut visit);
        }
    }
    (groups, uploaded)
}

/// The path along `steps` and on to the values of `run`, without its indices.
fn pattern(steps: &[Step], run: &Run) -> String {
    let last = Some(run.path(0)).filter(|path| !path.is_empty());
    let steps = steps.iter().map(|step| step.path());
    let mut path: String = steps.chain([last.unwrap_or("*".into())]).collect();
    let mut in_brackets = false;
    path.retain(|c| {
        let was = in_brackets;
        in_brackets = c == '[' || (was && c != ']');
        !(was && in_brackets)
    });
    path
}

/// The group for `run`, which is at `path` from a value of the group `parent`.
fn group_of(groups: &mut Vec<Group>, parent: usize, path: &str, run: &Run) -> usize {
    let mut ancestors = std::iter::successors(Some(parent), |&group| groups[group].parent);
    if let Some(first) = ancestors.find(|&group| groups[group].node == run.node) {
        return first;
    }
    groups.push(Group {
        path: groups[parent].path.clone() + path,
        node: run.node,
        parent: Some(parent),
        count: 0,
    });
    groups.len() - 1
}

/// Lists `count` values, or their fields, and gives the bytes between those fields.
fn list(
    schema: &Schema,
    node: Option<Id>,
    path: String,
    count: usize,
    fields: &mut Vec<FieldBytes>,
) -> usize {
    let size = |node: Id| schema.nodes[node].element.size;
    let bytes = count * node.map_or(1, size);
    match node.map(|node| &schema.nodes[node].shape) {
        Some(Shape::Record(parts)) if !parts.is_empty() => {
            parts.iter().fold(bytes, |rest, part| {
                let path = path.clone() + &Step::Field(part.name).path();
                rest + list(schema, Some(part.node), path, count, fields) - count * size(part.node)
            })
        }
        _ => {
            fields.push(FieldBytes { path, count, bytes });
            0
        }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.fields.iter().map(|it| it.bytes).sum::<usize>() + self.padding_bytes;
        let width = (self.fields.iter().map(|it| it.path.chars().count())).fold(7, usize::max);
        write!(
            f,
            "{:width$} {:>12} {:>14} {:>6}",
            "field", "count", "bytes", "share"
        )?;
        let fields = (self.fields.iter()).map(|it| (&*it.path, it.count.to_string(), it.bytes));
        let sums = [("padding", self.padding_bytes), ("total", total)];
        for (name, count, bytes) in fields.chain(sums.map(|it| (it.0, String::new(), it.1))) {
            let share = 100.0 * bytes as f64 / total.max(1) as f64;
            write!(f, "\n{name:width$} {count:>12} {bytes:>14} {share:>5.1}%")?;
        }
        Ok(())
    }
}

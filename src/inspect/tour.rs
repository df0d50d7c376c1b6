//! The two steps of a walk over all the containers of a value: into a value, and behind a container.
//!
//! It reads only what holds pointers, and passes over whatever is invalid or has been seen.

use std::ops::Range;

use nestra_engine::walk::{Element, Problem};
use nestra_engine::{Claims, HostMirror};

use crate::shape::enums;
use crate::shape::layouts::Strip;
use crate::shape::schema::{Id, Schema, Shape};

/// Values of one type at a fixed distance.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    /// Their type, or `None` for the bytes of text.
    pub node: Option<Id>,
    /// The offset of the first in the image.
    pub start: usize,
    pub step: usize,
    pub len: usize,
    name: Name<'a>,
}

#[derive(Clone, Copy)]
enum Name<'a> {
    /// The root, or the target of a pointer.
    Single,
    Elements,
    /// A row or a column of a layout.
    Strip(Strip<'a>),
}

impl Run<'_> {
    /// The path from its container to one of the values.
    pub fn path(&self, index: usize) -> String {
        match self.name {
            Name::Single => String::new(),
            Name::Elements => format!("[{index}]"),
            Name::Strip(strip) => strip.path(index),
        }
    }
}

/// One step from a value to another inside it.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Field(&'static str),
    Index(usize),
}

impl Step {
    pub fn path(self) -> String {
        match self {
            Self::Field("") => String::new(),
            Self::Field(name) => format!(".{name}"),
            Self::Index(index) => format!("[{index}]"),
        }
    }
}

pub(super) struct Tour<'a> {
    pub schema: &'a Schema,
    pub image: &'a HostMirror,
    /// An offset at which even values without pointers are looked into.
    pub target: Option<usize>,
    seen: Claims,
    /// For each type, whether it has pointers.
    leads_on: Vec<bool>,
}

/// Unlike `Element::has_children`, this counts shared pointers too.
fn has_pointers(schema: &Schema, node: Id) -> bool {
    match &schema.nodes[node].shape {
        Shape::Numbers | Shape::Checked(_) | Shape::Tags(_) => false,
        Shape::Array(of, _) => has_pointers(schema, *of),
        Shape::Record(parts) | Shape::Choice(_, parts) => {
            parts.iter().any(|part| has_pointers(schema, part.node))
        }
        _ => true,
    }
}

impl<'a> Tour<'a> {
    /// A tour of the value at the offset `root`, and the run that is that value.
    pub fn new(schema: &'a Schema, image: &'a HostMirror, root: usize) -> (Self, Run<'a>) {
        let (seen, step) = (image.claims(), schema.nodes[0].element.size);
        seen.take(root..root + step);
        let tour = Self {
            schema,
            image,
            target: None,
            seen,
            leads_on: (0..schema.nodes.len())
                .map(|node| has_pointers(schema, node))
                .collect(),
        };
        let run = Run {
            node: Some(0),
            start: root,
            step,
            len: 1,
            name: Name::Single,
        };
        (tour, run)
    }

    pub fn number(&self, offset: usize, bytes: usize) -> u64 {
        enums::read_tag(self.image.at(offset..offset + bytes)) as u64
    }

    /// Those of its values that are worth looking into.
    pub fn indices(&self, run: &Run) -> Range<usize> {
        (run.node).map_or(0..0, |node| {
            self.worthwhile(node, run.start, run.step, run.len)
        })
    }

    fn worthwhile(&self, node: Id, start: usize, step: usize, len: usize) -> Range<usize> {
        let element = self.schema.nodes[node].element;
        let distance = self.target.and_then(|target| target.checked_sub(start));
        match distance.map(|distance| (distance / step, distance % step)) {
            _ if self.leads_on[node] => 0..len,
            Some((index, within)) if index < len && within < element.size => index..index + 1,
            _ => 0..0,
        }
    }

    /// Shows `visit` the value at `at` and those inside it, each with the steps to it. It recurses
    /// only as deep as the type nests without a pointer.
    pub fn inside(
        &self,
        node: Id,
        at: usize,
        steps: &mut Vec<Step>,
        visit: &mut impl FnMut(Id, usize, &[Step]),
    ) {
        let size = self.schema.nodes[node].element.size;
        if self.worthwhile(node, at, size, 1).is_empty() {
            return;
        }
        visit(node, at, steps);
        let mut enter = |step, node, at| {
            steps.push(step);
            self.inside(node, at, steps, visit);
            steps.pop();
        };
        let parts = match &self.schema.nodes[node].shape {
            &Shape::Array(of, len) => {
                let step = self.schema.nodes[of].element.size;
                let indices = self.worthwhile(of, at, step, len);
                return indices.for_each(|index| enter(Step::Index(index), of, at + index * step));
            }
            Shape::Record(parts) => &parts[..],
            Shape::Choice(tag_bytes, variants) => {
                let variant = variants.get(self.number(at, *tag_bytes) as usize);
                variant.map_or(&[][..], std::slice::from_ref)
            }
            _ => &[],
        };
        for part in parts {
            enter(Step::Field(part.name), part.node, at + part.offset);
        }
    }

    /// Shows `each` the runs that the value at `at` points to.
    pub fn behind(&self, node: Id, at: usize, mut each: impl FnMut(Run<'a>)) {
        let (of, len, name) = match &self.schema.nodes[node].shape {
            Shape::Text => (None, self.number(at + 8, 8) as usize, Name::Elements),
            &Shape::Sequence(of) => (Some(of), self.number(at + 8, 8) as usize, Name::Elements),
            &Shape::Pointer { to, .. } => (Some(to), 1, Name::Single),
            Shape::Laid(laid) => {
                let header = self.image.at(at..at + self.schema.nodes[node].element.size);
                let find = |address, len, element| {
                    let start = self.first_sight(address, len, element, true);
                    start.ok_or(Problem::Outside { address, len })
                };
                let show = |strip: Strip<'a>| {
                    each(Run {
                        node: Some(strip.node),
                        start: strip.start,
                        step: strip.step,
                        len: strip.len,
                        name: Name::Strip(strip),
                    })
                };
                // The strips before a flaw still count.
                return drop(laid.strips(self.schema, self.image, header, find, show));
            }
            _ => return,
        };
        let element = of.map_or(Element::leaf(1, 1), |of| self.schema.nodes[of].element);
        let walked = of.is_some_and(|of| self.leads_on[of]);
        if let Some(start) = self.first_sight(self.number(at, 8), len, element, walked) {
            each(Run {
                node: of,
                start,
                step: element.size,
                len,
                name,
            });
        }
    }

    /// The offset of some elements, unless they are none, invalid or seen.
    fn first_sight(
        &self,
        address: u64,
        len: usize,
        element: Element,
        walked: bool,
    ) -> Option<usize> {
        let bytes = len.checked_mul(element.size).filter(|bytes| *bytes > 0)?;
        let start = self.image.offset(address, bytes)?;
        // Only what is walked can make the tour long, and the rest may be large.
        let marked = if walked { bytes } else { 1 };
        self.seen.take(start..start + marked).then_some(start)
    }
}

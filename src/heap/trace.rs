//! Finds the heap blocks that a value on the device owns, without building the value.
//!
//! It reads only what holds pointers, takes no stack for depth, and passes over whatever is
//! invalid, so that it also serves a value that is poisoned.

use std::any::TypeId;
use std::collections::HashMap;

use nestra_engine::walk::Element;
use nestra_engine::{Buffer, Claims, Image};

use crate::shape::{Kind, Type, TypeFn};

/// Notes that kernels may grow the `count` values at the start of `buffer`.
#[inline]
pub(crate) fn may_grow(buffer: &Buffer, ty: TypeFn, count: usize) {
    buffer.may_grow(|| Box::new(move |image| Map::of(ty).trace(image, count)));
}

/// Where the pointers of some types are. The root's type is the first.
#[derive(Default)]
struct Map {
    nodes: Vec<Node>,
    numbers: HashMap<TypeId, usize>,
}

struct Node {
    element: Element,
    steps: Vec<Step>,
}

/// A way from a value to others, whose type is the node `of`.
enum Step {
    /// They lie inside it.
    Inside {
        offset: usize,
        count: usize,
        of: usize,
    },
    /// It is a pointer to them and their count.
    Sequence { of: usize },
}

/// Values that are yet to be looked at.
struct Values {
    offset: usize,
    count: usize,
    of: usize,
}

struct Walk<'a> {
    map: &'a Map,
    image: &'a Image,
    claims: Claims,
    later: Vec<Values>,
    pointers: Vec<u64>,
}

impl Map {
    fn of(root: TypeFn) -> Self {
        let mut map = Self::default();
        map.add(root());
        map
    }

    fn add(&mut self, ty: Type) -> usize {
        let (number, element) = (self.nodes.len(), ty.element);
        if let Some(known) = self.numbers.get(&ty.id) {
            return *known;
        }
        self.numbers.insert(ty.id, number);
        let steps = Vec::new();
        self.nodes.push(Node { element, steps });
        if element.branch {
            self.nodes[number].steps = self.steps(&ty.kind);
        }
        number
    }

    fn steps(&mut self, kind: &Kind) -> Vec<Step> {
        match kind {
            Kind::Scalar(_) => Vec::new(),
            Kind::Text => vec![self.sequence(<u8 as crate::Nested>::__type)],
            Kind::Sequence(of) => vec![self.sequence(*of)],
            Kind::Array(of, count) => self.inside(0, *count, *of).into_iter().collect(),
            Kind::Record { fields, .. } => (fields.iter())
                .filter_map(|field| self.inside(field.offset, 1, field.ty))
                .collect(),
        }
    }

    fn sequence(&mut self, of: TypeFn) -> Step {
        Step::Sequence { of: self.add(of()) }
    }

    fn inside(&mut self, offset: usize, count: usize, of: TypeFn) -> Option<Step> {
        let of = of().element.branch.then(|| self.add(of()))?;
        Some(Step::Inside { offset, count, of })
    }

    fn trace(&self, image: &Image, count: usize) -> Vec<u64> {
        let mut walk = Walk {
            map: self,
            image,
            claims: image.claims(),
            later: Vec::new(),
            pointers: Vec::new(),
        };
        walk.claims.take(0..count * self.nodes[0].element.size);
        walk.defer(0, count, 0);
        while let Some(Values { offset, count, of }) = walk.later.pop() {
            let node = &self.nodes[of];
            walk.defer(offset + node.element.size, count - 1, of);
            node.steps.iter().for_each(|step| walk.step(step, offset));
        }
        walk.pointers
    }
}

impl Walk<'_> {
    fn defer(&mut self, offset: usize, count: usize, of: usize) {
        if count > 0 {
            self.later.push(Values { offset, count, of });
        }
    }

    fn word(&self, offset: usize) -> u64 {
        let bytes = self.image.at(offset..offset + 8);
        u64::from_le_bytes(bytes.try_into().expect("it has eight bytes"))
    }

    /// Takes `step` from the value at `at`.
    fn step(&mut self, step: &Step, at: usize) {
        match *step {
            Step::Inside { offset, count, of } => self.defer(at + offset, count, of),
            Step::Sequence { of } => self.follow(self.word(at), self.word(at + 8) as usize, of),
        }
    }

    /// Notes an owning pointer. Even with no values behind it, it may hold a block.
    fn follow(&mut self, address: u64, count: usize, of: usize) {
        if self.image.is_in_heap(address) {
            self.pointers.push(address);
        }
        let element = self.map.nodes[of].element;
        if element.branch
            && count > 0
            && let Ok(bytes) = self.image.claim(&self.claims, address, count, element)
        {
            self.defer(self.image.offset_of(bytes.as_ptr().addr()), count, of);
        }
    }
}

//! Finds the heap blocks and annexes that a value on the device owns, without building the value.
//!
//! It reads only what holds pointers, takes no stack for depth, and passes over whatever is
//! invalid, so that it also serves a value that is poisoned.

use nestra_engine::{Buffer, Claims, HostMirror};

use crate::Nested;
use crate::shape::layouts::{Laid, Strip};
use crate::shape::schema::{Id, Schema, Shape};
use crate::shape::{Owner, Pools, enums};

/// Tells `buffer` how to find the blocks of the `count` values at its start, and of its `pools`.
#[inline]
pub(crate) fn describe<T: Nested>(buffer: &Buffer, count: usize, pools: &Pools) {
    if !T::__FORM.pointer_free {
        let (schema, pools) = (Schema::of::<T>(), pools.clone());
        buffer.set_tracer(Box::new(move |image| {
            trace(schema, image, 0, count, &pools)
        }));
    }
}

/// The pointers that lead out of the allocation from the `count` values at `offset`.
/// Shared values are roots, so that those that nothing reaches any more count too.
pub(crate) fn trace(
    schema: &Schema,
    image: &HostMirror,
    offset: usize,
    count: usize,
    pools: &Pools,
) -> Vec<u64> {
    let shared = (pools.iter()).map(|pool| (pool.offset, pool.count, schema.target_of(pool.class)));
    let roots = shared.chain([(offset, count, 0)]);
    let mut walk = Walk {
        schema,
        image,
        claims: image.claims(),
        later: Vec::new(),
        pointers: Vec::new(),
    };
    for (offset, count, of) in roots {
        walk.claims
            .take(offset..offset + count * schema.nodes[of].element.size);
        walk.defer(offset, count, of);
    }
    while let Some((offset, count, step, of)) = walk.later.pop() {
        if count > 1 {
            walk.later.push((offset + step, count - 1, step, of));
        }
        walk.visit(offset, of);
    }
    walk.pointers
}

struct Walk<'a> {
    schema: &'a Schema,
    image: &'a HostMirror,
    claims: Claims,
    /// Runs that are yet to be looked at: the offset, the count, the distance and the type.
    later: Vec<(usize, usize, usize, Id)>,
    pointers: Vec<u64>,
}

impl Walk<'_> {
    fn defer(&mut self, offset: usize, count: usize, of: Id) {
        if count > 0 && self.schema.nodes[of].element.has_children {
            self.later
                .push((offset, count, self.schema.nodes[of].element.size, of));
        }
    }

    fn number(&self, offset: usize, bytes: usize) -> u64 {
        enums::read_tag(self.image.at(offset..offset + bytes)) as u64
    }

    fn visit(&mut self, at: usize, node: Id) {
        match &self.schema.nodes[node].shape {
            Shape::Text => self.note(self.number(at, 8)),
            Shape::Sequence(of) => {
                self.follow(self.number(at, 8), self.number(at + 8, 8) as usize, *of)
            }
            Shape::Pointer {
                owner: Owner::Box,
                to,
                ..
            } => self.follow(self.number(at, 8), 1, *to),
            Shape::Laid(laid) => self.follow_laid(at, node, laid),
            Shape::Array(of, count) => self.defer(at, *count, *of),
            Shape::Record(parts) => {
                (parts.iter()).for_each(|part| self.defer(at + part.offset, 1, part.node))
            }
            Shape::Choice(tag_bytes, variants) => {
                if let Some(variant) = variants.get(self.number(at, *tag_bytes) as usize) {
                    self.defer(at + variant.offset, 1, variant.node);
                }
            }
            _ => {}
        }
    }

    /// Notes an owning pointer. Even with no values behind it, it may hold a block.
    fn note(&mut self, address: u64) {
        if address != 0 && !self.image.is_in_allocation(address) {
            self.pointers.push(address);
        }
    }

    fn follow_laid(&mut self, at: usize, node: Id, laid: &Laid) {
        let (schema, image) = (self.schema, self.image);
        let has_children = |of: Id| schema.nodes[of].element.has_children;
        self.note(self.number(at, 8));
        if laid.cells.iter().any(|&of| has_children(of)) {
            let claim = |address, count, element| {
                let bytes = image.claim(&self.claims, address, count, element)?;
                Ok(image.offset_of(bytes.as_ptr().addr()))
            };
            let defer = |strip: Strip<'_>| {
                if strip.len > 0 && has_children(strip.node) {
                    self.later
                        .push((strip.start, strip.len, strip.step, strip.node));
                }
            };
            let header = image.at(at..at + schema.nodes[node].element.size);
            // The strips before a flaw still count.
            let _ = laid.strips(schema, image, header, claim, defer);
        }
    }

    fn follow(&mut self, address: u64, count: usize, of: Id) {
        self.note(address);
        let element = self.schema.nodes[of].element;
        if element.has_children
            && count > 0
            && let Ok(bytes) = self.image.claim(&self.claims, address, count, element)
        {
            self.defer(self.image.offset_of(bytes.as_ptr().addr()), count, of);
        }
    }
}

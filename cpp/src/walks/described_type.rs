//! The type of a C++ value, as the engine knows it.

use nestra_engine::mirror::HostMirror;
use nestra_engine::resident::ValueType;
use nestra_engine::traverse::{self, Site};
use nestra_schema::Path;

use super::edges::{DescribeEdges, ObjectPool, Place};
use crate::value::{Context, DeviceFacts, Run, ValuePointer};

/// The type of an upload: the description of its root, without a host value.
#[derive(Clone)]
pub struct DescribedType {
    root: Run,
    /// Where the root is in the upload. It is 0 unless the root lies inside one of the value's
    /// arrays.
    pub root_offset: usize,
    /// The device address of the root, if that is only a part of the value.
    part_address: Option<u64>,
    device_facts: DeviceFacts,
    /// The upload's shared objects, if they all have one type.
    pub pool: Option<ObjectPool>,
}

impl DescribedType {
    /// The type of a value that is described as `root` is.
    pub fn new(root: &Run, root_offset: usize, cx: &Context) -> Self {
        Self {
            root: root.at(ValuePointer::SCRATCH),
            root_offset,
            part_address: None,
            device_facts: cx.device_facts(),
            pool: None,
        }
    }

    /// The type of the part at a device `address`.
    pub fn of_part(root: &Run, address: u64, cx: &Context) -> Self {
        Self {
            part_address: Some(address),
            ..Self::new(root, 0, cx)
        }
    }

    /// Where the root is in `mirror`.
    pub fn offset_in(&self, mirror: &HostMirror) -> Option<usize> {
        self.root_place().offset(mirror, self.root.values.bytes())
    }

    fn root_place(&self) -> Place {
        (self.part_address).map_or(Place::Offset(self.root_offset), Place::Address)
    }

    pub fn root(&self) -> &Run {
        &self.root
    }

    pub fn edges<'a>(&'a self, cx: &'a Context) -> DescribeEdges<'a> {
        DescribeEdges::new(cx, &self.root, self.root_place())
    }
}

impl ValueType for DescribedType {
    fn can_own_blocks(&self) -> bool {
        self.root.values.shape().has_children()
    }

    fn heap_pointers(&self, mirror: &HostMirror, threads: usize) -> Vec<u64> {
        // Most uploads never get a block, and their `describe` need not run again.
        let (words, _) = mirror.at(0..mirror.upload_bytes()).as_chunks();
        if !(words.iter()).any(|word| mirror.is_in_heap(u64::from_le_bytes(*word))) {
            return Vec::new();
        }
        let cx = Context::without_call(self.device_facts).on_mirror();
        traverse::heap_pointers(mirror, &self.edges(&cx), threads)
    }

    fn locate(&self, mirror: &HostMirror, site: &Site) -> Option<Path> {
        let cx = Context::without_call(self.device_facts).on_mirror();
        traverse::locate(mirror, &self.edges(&cx), site)
    }
}

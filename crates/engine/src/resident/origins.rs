//! Reads and renews the origin tags of a value, by which a front end recognises a struct that has moved.

use nestra_backend::error::Result;

use super::part::Part;
use crate::builtins::scatter::SCATTER;
use crate::device::Buffer;
use crate::mirror::HostMirror;
use crate::traverse::origin_tags;

/// The [origin tags](nestra_schema::Role::Origin) that a part leads to, as far as its bytes are valid.
pub struct OriginTags<'a> {
    part: &'a Part,
    /// The whole value. Only the pages that lead to tags have been fetched.
    pub mirror: HostMirror,
    /// The part's offset in the mirror.
    pub root: usize,
    /// The tags, in any order.
    pub all: Vec<u64>,
}

impl Part {
    /// Waits for queued launches, and finds the origin tags.
    pub fn origin_tags(&self) -> Result<OriginTags<'_>> {
        self.storage.wait()?;
        let (mirror, root) = self.mirror()?;
        let threads = self.storage.engine().transfers().threads();
        let all = origin_tags(&mirror, &self.typed().edges_at(root), threads);
        mirror.check()?;
        Ok(OriginTags {
            part: self,
            mirror,
            root,
            all,
        })
    }
}

impl OriginTags<'_> {
    /// Writes each of `tags` to the device, at its offset in the mirror, and waits until they are there.
    ///
    /// # Panics
    /// If an offset is not that of an aligned word of the value's memory.
    pub fn renew(&self, tags: &[(usize, u64)]) -> Result<()> {
        if tags.is_empty() {
            return Ok(());
        }
        let (mirror, storage) = (&self.mirror, &self.part.storage);
        let pairs = Vec::from_iter(tags.iter().map(|&(offset, tag)| {
            let address = mirror.device_address(mirror.at(offset..offset + 8).as_ptr().addr());
            let address = address.filter(|&at| at % 8 == 0 && mirror.offset(at, 8).is_some());
            [address.expect("a tag lies in the value"), tag]
        }));
        let engine = storage.engine();
        let list = Buffer::new(engine, size_of_val(&*pairs), 8)?;
        (engine.transfers()).write(list.address(), bytemuck::cast_slice(&pairs))?;
        storage.note_write();
        let arguments = [&[list.address()][..], &[pairs.len() as u64]];
        (engine.scatter).launch(engine.transfers(), None, SCATTER, pairs.len(), &arguments)?;
        storage.synchronize()
    }
}

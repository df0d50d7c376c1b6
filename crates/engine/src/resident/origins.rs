//! Reads and renews the origin tags of a value, by which a front end recognises a struct that has moved.

use std::cell::OnceCell;

use nestra_backend::error::Result;

use super::part::Part;
use crate::builtins::scatter::SCATTER;
use crate::device::Buffer;
use crate::mirror::HostMirror;
use crate::traverse::origin_tags;

/// Tags that lie further apart than this are not worth copying all bytes between them.
const MAX_STREAMED_STRIDE: usize = 4096;

/// The [origin tags](nestra_schema::Role::Origin) that a part leads to, as far as its bytes are valid.
pub struct OriginTags<'a> {
    part: &'a Part,
    /// The whole value. Its pages are fetched when they are read.
    pub mirror: HostMirror,
    /// The part's offset in the mirror.
    pub root: usize,
    all: OnceCell<Vec<u64>>,
}

impl Part {
    /// Waits for queued launches, and gives access to the origin tags.
    pub fn origin_tags(&self) -> Result<OriginTags<'_>> {
        self.storage.wait()?;
        let (mirror, root) = self.mirror()?;
        let all = OnceCell::new();
        Ok(OriginTags {
            part: self,
            mirror,
            root,
            all,
        })
    }
}

impl OriginTags<'_> {
    /// How many threads may work on the tags.
    pub fn threads(&self) -> usize {
        self.part.storage.engine().transfers().threads()
    }

    /// The tags, in any order. They are void if the mirror's `check` fails afterwards.
    pub fn all(&self) -> &[u64] {
        let find = || {
            origin_tags(
                &self.mirror,
                &self.part.typed().edges_at(self.root),
                self.threads(),
            )
        };
        self.all.get_or_init(find)
    }

    /// Shows `visit` the `count` strides that start with the tag at `offset`, in pieces and on any thread,
    /// without keeping them in the mirror. Each piece comes with the index of its first stride. Returns
    /// false, and does nothing, unless the tags lie close together in one allocation.
    pub fn stream(
        &self,
        offset: usize,
        stride: usize,
        count: usize,
        visit: &(dyn Fn(usize, &[u8]) + Sync),
    ) -> Result<bool> {
        let is_close = (8..=MAX_STREAMED_STRIDE).contains(&stride);
        let is_inside = |&at: &u64| is_close && self.mirror.offset(at, stride * count).is_some();
        let Some(address) = self.address_of(offset).filter(is_inside) else {
            return Ok(false);
        };
        let transfers = self.part.storage.engine().transfers();
        transfers
            .inspect(address, stride, count, visit)
            .map(|()| true)
    }

    /// The device address of the tag at `offset` in the mirror.
    fn address_of(&self, offset: usize) -> Option<u64> {
        (self.mirror).device_address(self.mirror.at(offset..offset + 8).as_ptr().addr())
    }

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
            let address = self.address_of(offset);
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

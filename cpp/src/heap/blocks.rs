//! The heap blocks that an upload's pointers lead to: as part of a snapshot, and to be freed.

use std::ops::Range;
use std::sync::Mutex;

use memmap2::MmapRaw;
use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::HostMirror;
use nestra_engine::heap::Heap;

use crate::abi::Call;
use crate::device::Device;
use crate::memory::new_image;
use crate::upload::Upload;

/// A host copy of the blocks that a walk has come to.
pub struct Blocks {
    image: HostMirror,
    /// The device addresses of the owning pointers, if they are wanted.
    owned: Option<Mutex<Vec<u64>>>,
}

impl Blocks {
    /// `None` if the device has no heap.
    pub fn of(device: &Device) -> Result<Option<Self>> {
        let image = device
            .has_heap()
            .then(|| HostMirror::lazy(&device.engine, 0, 0));
        let owned = None;
        Ok(image.transpose()?.map(|image| Self { image, owned }))
    }

    /// The host memory from where a device or host pointer leads to the end of its live block.
    pub fn resolve(&self, address: usize) -> Option<Range<usize>> {
        let address = (self.image.device_address(address)).unwrap_or(address as u64);
        self.image.lend(address).or_else(|| {
            let before = self.image.lend(address.checked_sub(1)?)?;
            Some(before.end..before.end)
        })
    }

    /// Notes that the value owns what is at this host address, which may be in the upload too.
    #[inline]
    pub fn own(&self, host: usize) {
        if let Some(owned) = &self.owned {
            lock(owned).extend(self.image.device_address(host));
        }
    }

    /// Fails if a copy from the device has.
    pub fn check(&self) -> Result<()> {
        self.image.check()
    }

    pub fn into_memory(self) -> MmapRaw {
        self.image.into_memory()
    }

    /// Frees the blocks that were noted.
    pub fn free(self, device: &Device) -> Result<()> {
        let owned = self.owned.map(|owned| std::mem::take(&mut *lock(&owned)));
        Heap::free(&device.engine, &self.image, owned.unwrap_or_default())
    }
}

impl Upload {
    /// The blocks that the value owns, as far as it is valid. The caller has waited for kernels.
    pub fn owned_blocks(&self, call: &Call) -> Result<Option<Blocks>> {
        let (device, shape) = (&self.device, self.root.values.shape);
        if !shape.has_children() || !device.has_heap() {
            return Ok(None);
        }
        let (live, blocks) = (
            device.engine.heap().stats()?.live_bytes,
            Blocks::of(device)?,
        );
        let Some(mut blocks) = blocks.filter(|_| live > 0) else {
            return Ok(None);
        };
        let mut image = new_image(self.memory.bytes())?;
        self.memory.read(&device.engine, &mut image)?;
        // Most uploads never get a block, and their `describe` need not run again.
        let (words, _) = image.as_chunks();
        let in_heap = |word: &[u8; 8]| blocks.image.is_in_heap(u64::from_le_bytes(*word));
        if !words.iter().any(in_heap) {
            return Ok(None);
        }
        blocks.owned = Some(Mutex::default());
        // What lies behind a bad pointer or count stays allocated.
        let _ = self.follow(call, &mut image, Some(&blocks));
        Ok(Some(blocks))
    }
}

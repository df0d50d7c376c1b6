//! A snapshot of which heap blocks were live at one moment. Kernels can overwrite the metadata too, so nothing
//! read here is trusted to be in range.

use std::ops::Range;
use std::sync::OnceLock;

use super::layout::control::{CURSORS, PEAK, TOTAL};
use super::layout::{
    BITMAP_BYTES, HEADER_STRIDE, REGION_BYTES, REGION_HEADERS, REGION_SLABS, SLAB_BYTES, Slab,
};
use super::space::Addresses;
use super::supply::Supply;
use crate::transfer::Transfers;
use nestra_backend::error::Result;

pub(crate) struct LiveBlocks {
    addresses: Addresses,
    /// The start of the control block.
    pub(super) control: Vec<u32>,
    headers: Vec<u32>,
    /// The slabs of each large block, in order.
    large: Vec<Range<usize>>,
    /// Those of each region, fetched when first needed.
    bitmaps: Vec<OnceLock<Vec<u64>>>,
    pub(super) live_bytes: usize,
    /// The slab after the last one that is in use.
    pub(super) top: usize,
}

impl LiveBlocks {
    /// Reads the metadata. No kernel is running, and all cursors are closed.
    pub(super) fn read(transfers: &Transfers, supply: &Supply) -> Result<Self> {
        let addresses = supply.addresses;
        let control = transfers.read_vec::<u32>(addresses.control, CURSORS)?;
        let total = supply.slabs().min(control[TOTAL] as usize);
        let regions = total.div_ceil(REGION_SLABS);
        let words = transfers.read_vec::<u32>(addresses.regions, regions * REGION_BYTES / 4)?;
        let headers = words.chunks(REGION_BYTES / 4);
        let headers =
            headers.flat_map(|region| region[REGION_HEADERS..].iter().step_by(HEADER_STRIDE));
        let headers: Vec<u32> = headers.take(total).copied().collect();

        let (mut large, mut live_bytes, mut top) = (Vec::new(), 0, 0);
        for (index, &header) in headers.iter().enumerate() {
            match Slab::of(header) {
                _ if index < top => {}
                Slab::Unmarked => {}
                Slab::Small {
                    block_bytes,
                    freed_blocks,
                } => {
                    live_bytes +=
                        (SLAB_BYTES / block_bytes).saturating_sub(freed_blocks) * block_bytes;
                    top = index + 1;
                }
                Slab::Large { slabs } => {
                    top = total.min(index + slabs);
                    live_bytes += (top - index) * SLAB_BYTES;
                    large.push(index..top);
                }
            }
        }
        Ok(Self {
            addresses,
            control,
            headers,
            large,
            bitmaps: vec![OnceLock::new(); regions],
            live_bytes,
            top,
        })
    }

    pub(super) fn peak_bytes(&self) -> usize {
        self.control[PEAK] as usize * SLAB_BYTES
    }

    /// The live block that holds the byte `offset` of the heap, as offsets too.
    pub fn block_at(&self, transfers: &Transfers, offset: usize) -> Result<Option<Range<usize>>> {
        let (slab, within) = (offset / SLAB_BYTES, offset % SLAB_BYTES);
        let header = self.headers.get(slab).copied().map(Slab::of);
        let Some(Slab::Small { block_bytes, .. }) = header else {
            let after = self.large.partition_point(|slabs| slabs.end <= slab);
            let slabs = self.large.get(after).filter(|slabs| slabs.start <= slab);
            return Ok(slabs.map(|slabs| slabs.start * SLAB_BYTES..slabs.end * SLAB_BYTES));
        };
        let slot = (within as u32 / block_bytes as u32) as usize;
        let word = slab % REGION_SLABS * (BITMAP_BYTES / 8) + slot / 64;
        let freed = self.bitmaps(transfers, slab / REGION_SLABS)?[word] >> (slot % 64) & 1 != 0;
        let start = slab * SLAB_BYTES + slot * block_bytes;
        let exists = (slot + 1) * block_bytes <= SLAB_BYTES;
        Ok((exists && !freed).then_some(start..start + block_bytes))
    }

    fn bitmaps(&self, transfers: &Transfers, region: usize) -> Result<&[u64]> {
        const BYTES: usize = REGION_SLABS * BITMAP_BYTES;
        let kept = &self.bitmaps[region];
        if let Some(words) = kept.get() {
            return Ok(words);
        }
        let address = self.addresses.bitmaps + (region * BYTES) as u64;
        let words = transfers.read_vec(address, BYTES / 8)?;
        Ok(kept.get_or_init(|| words))
    }
}

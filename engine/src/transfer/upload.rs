//! Packs a planned value straight into the lanes.

use crate::Engine;
use crate::error::Result;
use crate::plan::Layout;
use crate::walk::{Pack, Source};

/// Writes `runs`, which `layout` was made from, to the allocation at `base`.
pub(crate) fn send<S: Source>(
    engine: &Engine,
    base: u64,
    layout: &Layout,
    runs: &[S],
) -> Result<()> {
    let threads = engine.threads();
    let parcels = layout.parcels(threads);
    engine.lanes.send(base, &parcels, threads, |parcel, bytes| {
        let (heads, tails) = bytes.split_at_mut(parcel.heads.len());
        for block in &layout.blocks[parcel.blocks.clone()] {
            let head = &mut heads[block.head.start - parcel.heads.start..][..block.head.len()];
            let tail = &mut tails[block.tail.start - parcel.tails.start..][..block.tail.len()];
            let far = &layout.extents[block.far.clone()];
            let cx = Pack::new(tail, base, block.tail.start, far);
            cx.block(&runs[block.run], block.values.clone(), head)?;
        }
        Ok(())
    })
}

//! Packs a planned value straight into the lanes.

use super::ring::{Direction, Ring};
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
    Ring::new(engine, Direction::Up, base, layout).run(|block, head, tail| {
        let far = &layout.extents[block.far.clone()];
        let cx = Pack::new(tail, base, block.tail.start, far);
        cx.block(&runs[block.run], block.values.clone(), head)
    })
}

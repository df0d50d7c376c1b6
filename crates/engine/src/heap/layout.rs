//! The host's view of `include/nestra/heap/layout.cuh`, which says what each field means.

pub(super) const SLAB_BYTES: usize = 64 << 10;
/// The largest slab number that fits in a cursor.
pub(super) const MAX_SLABS: usize = (1 << 23) - 1;
pub(super) const MAX_SHARDS: usize = 256;
pub(super) const CLASSES: usize = 40;

pub(super) const BITMAP_BYTES: usize = 512;
pub(super) const REGION_SLABS: usize = 64;
pub(super) const REGION_BYTES: usize = 2432;
/// Where a region's headers begin, and how far apart they are, in 32-bit words.
pub(super) const REGION_HEADERS: usize = 96;
pub(super) const HEADER_STRIDE: usize = 8;

/// The offsets of the fields of `Control`, in 32-bit words.
pub(super) mod control {
    pub const SHARD_MASK: usize = 0;
    pub const LIMIT: usize = 1;
    pub const TOTAL: usize = 32;
    /// The low half of `usage`, which counts the slabs in use.
    pub const USED: usize = 64;
    pub const PEAK: usize = 96;
    /// The words from here up to the cursors cache the results of searches for empty slabs.
    pub const SEARCH: usize = 192;
    pub const CURSORS: usize = 224;
    pub const WORDS: usize = CURSORS + 2 * super::MAX_SHARDS * super::CLASSES;
}

/// The words of `GrowthRequest`.
pub(super) mod growth_request {
    pub const WANTED: usize = 0;
    pub const STALLED: usize = 1;
    pub const GRANTED: usize = 2;
    pub const CEILING: usize = 3;
    pub const WORDS: usize = 4;
}

/// What a slab's header says.
#[derive(Clone, Copy)]
pub(super) enum Slab {
    /// Empty, or the continuation of a large block.
    Unmarked,
    Small {
        block_bytes: usize,
        freed_blocks: usize,
    },
    Large {
        slabs: usize,
    },
}

impl Slab {
    pub fn of(header: u32) -> Self {
        let count = header as usize & 0xff_ffff;
        let small = |block_bytes| Self::Small {
            block_bytes,
            freed_blocks: count,
        };
        match (header as usize >> 24).checked_sub(1) {
            Some(class @ ..8) => small(16 * (class + 1)),
            Some(class @ ..CLASSES) => small((class % 4 + 5) << (class / 4 + 3)),
            Some(0xfe) => Self::Large { slabs: count },
            _ => Self::Unmarked,
        }
    }
}

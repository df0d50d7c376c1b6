//! Where an upload has put the host memory that several pointers may share.
//!
//! The transfer of a part sees only some of those pointers. That transfer uses [`Placements`] to check
//! that each still leads to the same place on the host as on the device.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// Shared objects that lie side by side on the device.
pub struct PooledObjects {
    /// The device address of the first object.
    pub first: u64,
    pub size: usize,
    pub host_addresses: Vec<usize>,
}

/// The device address for each shared object, and for all memory of a value whose arrays overlap.
#[derive(Default)]
pub struct Placements {
    /// The host memory of each segment and its device address, sorted.
    segments: Vec<(Range<usize>, u64)>,
    /// Most uploads never have a part transferred, so the pools are turned into the table `objects`
    /// only on the first lookup.
    pools: Vec<PooledObjects>,
    objects: FxHashMap<usize, u64>,
}

impl Placements {
    pub fn of_pools(pools: Vec<PooledObjects>) -> Self {
        Self {
            pools,
            ..Self::default()
        }
    }

    /// `segments` are sorted by their host memory.
    pub fn of_segments(segments: Vec<(Range<usize>, u64)>) -> Self {
        Self {
            segments,
            ..Self::default()
        }
    }

    fn objects(&mut self) -> &mut FxHashMap<usize, u64> {
        for PooledObjects {
            first,
            size,
            host_addresses,
        } in self.pools.drain(..)
        {
            self.objects
                .extend(host_addresses.into_iter().zip((first..).step_by(size)));
        }
        &mut self.objects
    }

    /// The device address for the byte at a `host` address.
    pub fn device_address(&mut self, host: usize) -> Option<u64> {
        self.objects().get(&host).copied().or_else(|| {
            let after = self
                .segments
                .partition_point(|(memory, _)| memory.start <= host);
            let (memory, device) = self.segments[..after].last()?;
            (host < memory.end).then(|| device + (host - memory.start) as u64)
        })
    }

    /// The same for an alias, which may point just past a segment.
    pub fn alias_address(&mut self, host: usize) -> Option<u64> {
        (self.device_address(host)).or_else(|| {
            let at = self
                .segments
                .binary_search_by_key(&host, |(memory, _)| memory.end)
                .ok()?;
            let (memory, device) = &self.segments[at];
            Some(device + memory.len() as u64)
        })
    }

    /// Notes that the update of a part has put the object at `host` at the address `device`.
    pub fn add_object(&mut self, host: usize, device: u64) {
        self.objects().insert(host, device);
    }
}

//! The objects and aliases of a value, and where each is on the device.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::discover::ObjectTable;
use super::table::Table;
use super::{Region, TypeKey};
use crate::threads;
use crate::walk::memory::prefetch_child;
use nestra_backend::error::Result;

/// How many regions one job searches for objects.
const JOB_REGIONS: usize = 4096;

/// The best device address found so far. The two high bits rank it, and the least wins.
struct Spot(AtomicU64);

impl Spot {
    const RANK_SHIFT: u32 = 62;

    fn unknown(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self(u64::MAX.into())).collect()
    }

    fn offer(&self, rank: u64, address: u64) {
        self.0
            .fetch_min(rank << Self::RANK_SHIFT | address, Relaxed);
    }

    fn get(&self) -> Option<u64> {
        let bits = self.0.load(Relaxed);
        (bits != u64::MAX).then_some(bits << 2 >> 2)
    }
}

struct Pool<C> {
    type_key: C,
    table: Table,
    /// The device address and the stride of the pooled objects.
    run: [AtomicU64; 2],
    /// Only if some objects lie in something else: the others, and a spot for each of all.
    mixed: Option<(Vec<usize>, Vec<Spot>)>,
}

impl<C> Pool<C> {
    fn pooled(&self) -> &[usize] {
        (self.mixed.as_ref()).map_or(&self.table.addresses, |(pooled, _)| pooled)
    }
}

/// What [`discover`](super::discover()) found.
pub struct Objects<C> {
    pools: Vec<Pool<C>>,
    /// Sorted, without repeats.
    aliases: Vec<(usize, C)>,
    alias_spots: Vec<Spot>,
}

impl<C: TypeKey> Objects<C> {
    pub(super) fn new(
        kins: Vec<ObjectTable<C>>,
        arrays: &[Region<C>],
        mut aliases: Vec<(usize, C)>,
        threads: usize,
    ) -> Result<Self> {
        let held = kins.iter().map(|kin| held(kin, &kins, arrays, threads));
        let held = held.collect::<Result<Vec<_>>>()?;
        let pools = kins.into_iter().zip(held).map(|(kin, held)| Pool {
            mixed: (!held.is_empty()).then(|| {
                let mut pooled = kin.table.addresses.clone();
                held.iter().for_each(|&number| pooled[number] = 0);
                pooled.retain(|&address| address != 0);
                (pooled, Spot::unknown(kin.table.addresses.len()))
            }),
            type_key: kin.type_key,
            table: kin.table,
            run: Default::default(),
        });
        aliases.sort_unstable();
        aliases.dedup();
        Ok(Self {
            pools: pools.collect(),
            alias_spots: Spot::unknown(aliases.len()),
            aliases,
        })
    }

    /// For each class, the host addresses of the objects that lie in nothing else. None is empty.
    pub fn pools(&self) -> impl Iterator<Item = (C, &[usize])> {
        let all = self.pools.iter().map(|pool| (pool.type_key, pool.pooled()));
        all.filter(|(_, addresses)| !addresses.is_empty())
    }

    /// Takes the device address and the stride of each of the [`pools`](Self::pools).
    pub fn place_pools(&self, runs: impl IntoIterator<Item = (u64, usize)>) {
        let pools = self.pools.iter().filter(|p| !p.pooled().is_empty());
        for (pool, (address, stride)) in pools.zip(runs) {
            pool.run[0].store(address, Relaxed);
            pool.run[1].store(stride as u64, Relaxed);
        }
    }

    /// Whether some pointer has no device address until [`locate`](Self::locate) finds it.
    pub fn needs_locating(&self) -> bool {
        !self.aliases.is_empty() || self.pools.iter().any(|pool| pool.mixed.is_some())
    }

    /// Learns that an array, or one pooled object, is at `device`.
    ///
    /// Where two regions touch, an alias goes with the one of its own class, and then with the
    /// one that it points into.
    pub fn locate(&self, region: &Region<C>, device: u64) {
        let Range { start, end } = region.bytes;
        let moved = |address: usize| device + (address - start) as u64;
        for pool in &self.pools {
            let fits = region.type_key == pool.type_key || region.type_key.holds(pool.type_key);
            if let (true, Some((_, spots))) = (fits, &pool.mixed) {
                let Pool {
                    type_key, table, ..
                } = pool;
                table.within(&region.bytes, type_key.size(), |number| {
                    spots[number].offer(0, moved(table.addresses[number]));
                });
            }
        }
        let first = self.aliases.partition_point(|alias| alias.0 < start);
        let aliases = self.aliases[first..].iter().take_while(|a| a.0 <= end);
        for (&(address, type_key), spot) in aliases.zip(&self.alias_spots[first..]) {
            let rank = 2 * u64::from(type_key != region.type_key) + u64::from(address == end);
            spot.offer(rank, moved(address));
        }
    }

    /// The device address of an object. `None` means that it was not there to be discovered, or
    /// that it overlaps another of its class.
    #[inline]
    pub fn object(&self, type_key: C, address: usize) -> Option<u64> {
        let pool = self.pools.iter().find(|pool| pool.type_key == type_key)?;
        let number = pool.table.get(address)?;
        if type_key.may_overlap() && pool.table.addresses[number] != address {
            return None;
        }
        match &pool.mixed {
            None => Some(pool.run[0].load(Relaxed) + number as u64 * pool.run[1].load(Relaxed)),
            Some((_, spots)) => spots[number].get(),
        }
    }

    /// Asks the cache for what [`object`](Self::object) will read. Any address will do.
    #[inline]
    pub fn prefetch(&self, type_key: C, address: usize) {
        let pool = self.pools.iter().find(|pool| pool.type_key == type_key);
        if let Some(slot) = pool.and_then(|pool| pool.table.slot(address)) {
            prefetch_child(std::ptr::from_ref(slot).cast(), 0);
        }
    }

    /// The device address of an alias. `None` means that it points into nothing that is copied.
    pub fn alias(&self, type_key: C, address: usize) -> Option<u64> {
        self.alias_spots[self.aliases.binary_search(&(address, type_key)).ok()?].get()
    }
}

/// The numbers of the objects of `kin` that lie in an array or in a larger object. They may repeat.
fn held<C: TypeKey>(
    kin: &ObjectTable<C>,
    kins: &[ObjectTable<C>],
    arrays: &[Region<C>],
    threads: usize,
) -> Result<Vec<usize>> {
    enum Job<'a, C> {
        Arrays(&'a [Region<C>]),
        Objects(usize, &'a [usize]),
    }

    let (type_key, size) = (kin.type_key, kin.type_key.size());
    // Of two objects in the same bytes, only one may be taken for a part of the other.
    let outer = |other: C| other.holds(type_key) && (other.size() > size || !type_key.holds(other));
    let mut jobs: Vec<_> = arrays.chunks(JOB_REGIONS).map(Job::Arrays).collect();
    for other in kins.iter().filter(|other| outer(other.type_key)) {
        let chunks = other.table.addresses.chunks(JOB_REGIONS);
        jobs.extend(chunks.map(|addresses| Job::Objects(other.type_key.size(), addresses)));
    }
    let notes: Result<_> = threads::run_jobs(threads, jobs, |held: &mut Vec<usize>, job, _| {
        let mut search = |bytes: &_| kin.table.within(bytes, size, |number| held.push(number));
        match job {
            Job::Arrays(arrays) => (arrays.iter())
                .filter(|array| array.type_key == type_key || array.type_key.holds(type_key))
                .for_each(|array| search(&array.bytes)),
            Job::Objects(size, addresses) => {
                addresses.iter().for_each(|&at| search(&(at..at + size)));
            }
        }
        Ok(())
    });
    Ok(notes?.concat())
}

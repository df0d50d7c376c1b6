//! The objects and aliases of a value, and where each is on the device.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::table::{ObjectTable, Table};
use super::{Region, TypeKey};
use crate::threads;
use crate::walk::memory::prefetch_child;
use nestra_backend::error::Result;

/// How many regions one job searches for objects.
const JOB_REGIONS: usize = 4096;

/// The best device address that has been found for a pointer so far. The two high bits hold its
/// rank, and the lowest rank wins.
struct Candidate(AtomicU64);

impl Candidate {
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
    /// This is set only if some objects lie in an array or in another object. It holds the host
    /// addresses of the remaining objects, and a candidate address for every object.
    mixed: Option<(Vec<usize>, Vec<Candidate>)>,
}

impl<C> Pool<C> {
    fn pooled(&self) -> &[usize] {
        (self.mixed.as_ref()).map_or(&self.table.addresses, |(pooled, _)| pooled)
    }
}

/// What [`discover`](super::discover()) found.
pub struct Objects<C> {
    pools: Vec<Pool<C>>,
    /// The host address and the type of each alias, sorted and without repeats.
    aliases: Vec<(usize, C)>,
    alias_candidates: Vec<Candidate>,
}

impl<C: TypeKey> Objects<C> {
    pub(super) fn new(
        tables: Vec<ObjectTable<C>>,
        arrays: &[Region<C>],
        mut aliases: Vec<(usize, C)>,
        threads: usize,
    ) -> Result<Self> {
        let embedded = tables
            .iter()
            .map(|of_type| embedded(of_type, &tables, arrays, threads));
        let embedded = embedded.collect::<Result<Vec<_>>>()?;
        let pools = tables
            .into_iter()
            .zip(embedded)
            .map(|(of_type, embedded)| Pool {
                mixed: (!embedded.is_empty()).then(|| {
                    let mut pooled = of_type.table.addresses.clone();
                    embedded.iter().for_each(|&number| pooled[number] = 0);
                    pooled.retain(|&address| address != 0);
                    (pooled, Candidate::unknown(of_type.table.addresses.len()))
                }),
                type_key: of_type.type_key,
                table: of_type.table,
                run: Default::default(),
            });
        aliases.sort_unstable();
        aliases.dedup();
        Ok(Self {
            pools: pools.collect(),
            alias_candidates: Candidate::unknown(aliases.len()),
            aliases,
        })
    }

    /// Returns, for each type, the host addresses of the objects that lie in nothing else. No list
    /// is empty.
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

    /// Records that an array, or one pooled object, is at the device address `device`.
    ///
    /// An alias may point to where one region ends and another begins. It then goes with the region
    /// of its own type, or else with the region that it points into.
    pub fn locate(&self, region: &Region<C>, device: u64) {
        let Range { start, end } = region.bytes;
        let moved = |address: usize| device + (address - start) as u64;
        for pool in &self.pools {
            let fits = region.type_key == pool.type_key || region.type_key.holds(pool.type_key);
            if let (true, Some((_, candidates))) = (fits, &pool.mixed) {
                let Pool {
                    type_key, table, ..
                } = pool;
                table.within(&region.bytes, type_key.size(), |number| {
                    candidates[number].offer(0, moved(table.addresses[number]));
                });
            }
        }
        let first = self.aliases.partition_point(|alias| alias.0 < start);
        let aliases = self.aliases[first..].iter().take_while(|a| a.0 <= end);
        for (&(address, type_key), candidate) in aliases.zip(&self.alias_candidates[first..]) {
            let rank = 2 * u64::from(type_key != region.type_key) + u64::from(address == end);
            candidate.offer(rank, moved(address));
        }
    }

    /// Returns the device address of an object. `None` means that discovery did not find the
    /// object, or that it overlaps another of its type.
    #[inline]
    pub fn object(&self, type_key: C, address: usize) -> Option<u64> {
        let pool = self.pools.iter().find(|pool| pool.type_key == type_key)?;
        let number = pool.table.get(address)?;
        if type_key.may_overlap() && pool.table.addresses[number] != address {
            return None;
        }
        match &pool.mixed {
            None => Some(pool.run[0].load(Relaxed) + number as u64 * pool.run[1].load(Relaxed)),
            Some((_, candidates)) => candidates[number].get(),
        }
    }

    /// Prefetches what [`object`](Self::object) will read. Any address will do.
    #[inline]
    pub fn prefetch(&self, type_key: C, address: usize) {
        let pool = self.pools.iter().find(|pool| pool.type_key == type_key);
        if let Some(slot) = pool.and_then(|pool| pool.table.slot(address)) {
            prefetch_child(std::ptr::from_ref(slot).cast(), 0);
        }
    }

    /// The device address of an alias. `None` means that it points into nothing that is copied.
    pub fn alias(&self, type_key: C, address: usize) -> Option<u64> {
        self.alias_candidates[self.aliases.binary_search(&(address, type_key)).ok()?].get()
    }
}

/// Returns the numbers of the objects in `of_type` that lie in an array or in a larger object. A
/// number may repeat.
fn embedded<C: TypeKey>(
    of_type: &ObjectTable<C>,
    tables: &[ObjectTable<C>],
    arrays: &[Region<C>],
    threads: usize,
) -> Result<Vec<usize>> {
    enum Job<'a, C> {
        Arrays(&'a [Region<C>]),
        Objects(usize, &'a [usize]),
    }

    let (type_key, size) = (of_type.type_key, of_type.type_key.size());
    // Of two objects in the same bytes, only one may be taken for a part of the other.
    let outer = |other: C| other.holds(type_key) && (other.size() > size || !type_key.holds(other));
    let mut jobs: Vec<_> = arrays.chunks(JOB_REGIONS).map(Job::Arrays).collect();
    for other in tables.iter().filter(|other| outer(other.type_key)) {
        let chunks = other.table.addresses.chunks(JOB_REGIONS);
        jobs.extend(chunks.map(|addresses| Job::Objects(other.type_key.size(), addresses)));
    }
    let results: Result<_> =
        threads::run_jobs(threads, jobs, |embedded: &mut Vec<usize>, job, _| {
            let mut search = |bytes: &_| {
                of_type
                    .table
                    .within(bytes, size, |number| embedded.push(number))
            };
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
    Ok(results?.concat())
}

//! Keeps the bus and the threads busy at once: each thread alternates between two lanes, working
//! in one while the other travels.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use crate::backend::{Backend, Lane};
use crate::error::{Error, Result};
use crate::plan::{LANE_BYTES, Parcel};
use crate::threads::{self, MAX_THREADS, OnPanic, lock_briefly};

/// The lanes of one device. Pinning is slow, so they are made when first needed and then kept.
pub(crate) struct Lanes {
    backend: Arc<dyn Backend>,
    idle: Mutex<Vec<Box<dyn Lane>>>,
}

/// The parcels of one transfer, handed out in order.
pub(crate) struct Shift<'a> {
    parcels: &'a [Parcel],
    next: AtomicUsize,
    stopped: AtomicBool,
}

impl<'a> Shift<'a> {
    /// Ends the transfer early. Parcels that are under way are still waited for.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub fn stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    fn take(&self) -> Option<&'a Parcel> {
        let parcel = self.parcels.get(self.next.fetch_add(1, Relaxed));
        parcel.filter(|_| !self.stopped())
    }
}

/// The two lanes of one thread.
struct Pair<'a> {
    owner: &'a Lanes,
    bytes: usize,
    lanes: [Option<Box<dyn Lane>>; 2],
}

impl Pair<'_> {
    fn lane(&mut self, turn: usize) -> Result<&mut dyn Lane> {
        let slot = &mut self.lanes[turn % 2];
        let lane = match slot.take() {
            Some(lane) => lane,
            None => self.owner.take(self.bytes)?,
        };
        Ok(slot.insert(lane).as_mut())
    }

    /// Waits for both lanes and gives them back.
    fn finish(self) -> Result<()> {
        for mut lane in self.lanes.into_iter().flatten() {
            lane.buffer()?;
            self.owner.give(lane, self.bytes);
        }
        Ok(())
    }
}

impl Lanes {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let idle = Mutex::default();
        Self { backend, idle }
    }

    /// Has `fill` write each parcel, sends it to the allocation at `base`, and waits for all.
    pub fn send(
        &self,
        base: u64,
        parcels: &[Parcel],
        threads: usize,
        fill: impl Fn(&Parcel, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        self.run(parcels, threads, &|shift, pair| {
            for (turn, parcel) in std::iter::from_fn(|| shift.take()).enumerate() {
                let lane = pair.lane(turn)?;
                fill(parcel, &mut lane.buffer()?[..parcel.bytes()])?;
                lane.send(&parcel.spans(base))?;
            }
            Ok(())
        })
    }

    /// Fetches each parcel from the allocation at `base` and shows it to `read`. The earliest
    /// unread parcel is always being read, so `read` may wait for what earlier parcels hold.
    pub fn fetch(
        &self,
        base: u64,
        parcels: &[Parcel],
        threads: usize,
        read: impl Fn(&Parcel, &[u8], &Shift<'_>) + Sync,
    ) -> Result<()> {
        self.run(parcels, threads, &|shift, pair| {
            let mut arriving: Option<&Parcel> = None;
            for turn in 0.. {
                let next = shift.take();
                if let Some(parcel) = next {
                    pair.lane(turn)?.fetch(&parcel.spans(base))?;
                }
                if let Some(parcel) = arriving {
                    let bytes = pair.lane(turn + 1)?.buffer()?;
                    read(parcel, &bytes[..parcel.bytes()], shift);
                }
                arriving = next;
                if next.is_none() {
                    break;
                }
            }
            Ok(())
        })
    }

    fn run(
        &self,
        parcels: &[Parcel],
        threads: usize,
        work: &(dyn Fn(&Shift<'_>, &mut Pair<'_>) -> Result<()> + Sync),
    ) -> Result<()> {
        let bytes = parcels
            .iter()
            .map(Parcel::bytes)
            .fold(LANE_BYTES, usize::max);
        let affordable = MAX_THREADS * LANE_BYTES / bytes;
        let shift = Shift {
            parcels,
            next: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        };
        let failure = OnceLock::<Error>::new();
        threads::share(threads.min(parcels.len() / 2).min(affordable), &|| {
            let _guard = OnPanic(|| shift.stop());
            let mut pair = Pair {
                owner: self,
                bytes,
                lanes: [None, None],
            };
            if let Err(error) = work(&shift, &mut pair).and_then(|()| pair.finish()) {
                shift.stop();
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn take(&self, bytes: usize) -> Result<Box<dyn Lane>> {
        let kept = (bytes == LANE_BYTES).then(|| lock_briefly(&self.idle).pop());
        kept.flatten().map_or_else(|| self.backend.lane(bytes), Ok)
    }

    fn give(&self, lane: Box<dyn Lane>, bytes: usize) {
        let mut idle = lock_briefly(&self.idle);
        if bytes == LANE_BYTES && idle.len() < 2 * MAX_THREADS {
            idle.push(lane);
        }
    }
}

//! The pinned buffers of a device. Pinning is slow, so they are made when first needed and kept.

use std::sync::{Arc, Mutex};

use super::trials::Trials;
use crate::backend::{Backend, Lane};
use crate::error::Result;
use crate::plan::LANE_BYTES;
use crate::threads::lock_briefly;

/// The most lanes that one transfer uses.
pub(super) const RING: usize = 8;

/// The most of each size that are kept. Only transfers at the same time make more than one ring.
const KEPT: usize = 4 * RING;

/// The sizes that are kept. A program that moves only small values never pins a large lane.
const SIZES: [usize; 3] = [256 << 10, 3 << 19, LANE_BYTES];

pub(crate) struct Lanes {
    backend: Arc<dyn Backend>,
    idle: [Mutex<Vec<Box<dyn Lane>>>; SIZES.len()],
    pub(super) trials: Mutex<Trials>,
}

impl Lanes {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let (idle, trials) = Default::default();
        Self {
            backend,
            idle,
            trials,
        }
    }

    /// A lane of at least `bytes`.
    pub fn take(&self, bytes: usize) -> Result<Box<dyn Lane>> {
        let Some(class) = SIZES.iter().position(|&size| bytes <= size) else {
            return self.backend.lane(bytes);
        };
        let kept = lock_briefly(&self.idle[class]).pop();
        kept.map_or_else(|| self.backend.lane(SIZES[class]), Ok)
    }

    /// Waits for `lane`, and takes it back.
    pub fn give(&self, mut lane: Box<dyn Lane>) -> Result<()> {
        let bytes = lane.buffer()?.len();
        if let Some(class) = SIZES.iter().position(|&size| bytes == size) {
            let mut idle = lock_briefly(&self.idle[class]);
            if idle.len() < KEPT {
                idle.push(lane);
            }
        }
        Ok(())
    }
}

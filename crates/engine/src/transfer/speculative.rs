//! Sends a draft, measuring each guessed block just before it is packed.
//!
//! The bus then starts at once, and the host reads each row's header once and not twice. The bet is
//! that every such block is as the guess took it to be, and that together they fit the draft's room.

use nestra_backend::error::Result;
use nestra_backend::lock;

use super::Transfers;
use super::chain::Chain;
use super::ring::{Direction, Ring};
use super::upload::fill;
use crate::plan::{Chunk, Plan};
use crate::walk::Source;

impl Transfers {
    /// Whether `plan` is an estimated one that is worth sending speculatively.
    pub(crate) fn should_speculate(&self, plan: &Plan) -> bool {
        // Further roots are told their addresses once and for all.
        plan.is_estimated && plan.roots == 1 && lock(&self.autotuner).may_bet(plan.bytes)
    }

    /// Tries to send `runs` to the allocation at `base`, by their estimated `plan`. If that succeeds,
    /// the plan has become exact. Otherwise it is unchanged.
    pub(crate) fn send_speculatively<S: Source>(
        &self,
        base: u64,
        plan: &mut Plan,
        runs: &[S],
    ) -> Result<bool> {
        // An error only ends the attempt. Making the plan exact meets it again, and reports it.
        let measure = |chunk: &Chunk| chunk.measure(&runs[chunk.run]).ok().flatten();
        let chain = Chain::new(plan, &measure);
        let ring = Ring::new(self, Direction::Up, base, plan)?.chained(&chain);
        if !fill(ring, runs)? {
            lock(&self.autotuner).lost_bet(plan.bytes);
            return Ok(false);
        }
        let ends = chain.into_ends();
        for (chunk, ends) in plan.chunks.iter_mut().zip(ends.windows(2)) {
            chunk.place_tail(ends[0], 0);
            chunk.tail.end = ends[1];
        }
        plan.place_tails();
        plan.is_estimated = false;
        Ok(true)
    }
}

//! Makes several copies of the same bytes on a device agree, after kernels have written to them.

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::Transfers;

/// Changes are merged in pieces of this size, that of the smallest member that is commonly updated.
const PIECE_BYTES: usize = 4;

/// Passes each change in one of the copies at `addresses` on to the others, and to `known`, which
/// is what all held when they last agreed. No kernel may be running. If two copies have changed the
/// same piece, the error ends with `advice`.
pub fn merge(
    transfers: &Transfers,
    known: &mut Vec<u8>,
    addresses: impl Iterator<Item = u64>,
    advice: &str,
) -> Result<()> {
    let read = |address| {
        let mut bytes = vec![0; known.len()];
        transfers.read(address, &mut bytes)?;
        Ok((address, bytes))
    };
    let copies: Vec<_> = addresses.map(read).collect::<Result<_>>()?;
    let mut changed = copies.iter().map(|it| &it.1).filter(|it| *it != known);
    let Some(mut merged) = changed.next().cloned() else {
        return Ok(());
    };
    for copy in changed {
        let versions = copy.chunks(PIECE_BYTES).zip(known.chunks(PIECE_BYTES));
        let pieces = merged.chunks_mut(PIECE_BYTES).zip(versions).enumerate();
        for (number, (piece, (new, old))) in pieces.filter(|(_, (_, (new, old)))| new != old) {
            if piece != old {
                return Err(error!(
                    InvalidData,
                    "kernels have changed byte {} of the value in two copies of it, so one change was \
                     made to a stale copy. {advice}",
                    number * PIECE_BYTES
                ));
            }
            piece.copy_from_slice(new);
        }
    }
    for (address, _) in copies.iter().filter(|(_, bytes)| *bytes != merged) {
        transfers.write(*address, &merged)?;
    }
    *known = merged;
    Ok(())
}

//! Reads the pointers and tags on a path in as few trips over the bus as it can.
//!
//! Paths into one value mostly begin alike, so a number that the last walk read is taken on trust
//! at first, and read again along with the next one that is not known.

use nestra_engine::Part;

use crate::Result;

/// The most numbers that are remembered. Each costs a third of a trip to check.
const REMEMBERED: usize = 4;

/// The address, size and value of the first numbers on a path.
pub(super) type Memory = Vec<(u64, usize, u128)>;

#[derive(Default)]
pub(super) struct Reader {
    remembered: Memory,
    pub read: Memory,
    /// Taken on trust, and not yet checked.
    guesses: Vec<(Part, u128)>,
    misled: bool,
}

impl Reader {
    pub fn new(remembered: Memory) -> Self {
        Self {
            remembered,
            ..Self::default()
        }
    }

    /// The number in the first `bytes` of `part`.
    pub fn number(&mut self, part: &Part, bytes: usize) -> Result<u128> {
        let (part, address) = (part.inside(0, bytes), part.address());
        let value = match self
            .remembered
            .iter()
            .find(|it| (it.0, it.1) == (address, bytes))
        {
            Some(&(.., value)) => {
                self.guesses.push((part, value));
                value
            }
            None => self.check(Some(part))?,
        };
        if self.read.len() < REMEMBERED {
            self.read.push((address, bytes, value));
        }
        Ok(value)
    }

    /// The pointer and the length of a sequence.
    pub fn header(&mut self, part: &Part) -> Result<(u64, usize)> {
        self.number(part, 16)
            .map(|both| (both as u64, (both >> 64) as usize))
    }

    /// Whether all that it gave was true.
    pub fn was_right(&mut self) -> Result<bool> {
        self.check(None).map(|_| !self.misled)
    }

    /// Checks the guesses, and gives the number in `next`.
    fn check(&mut self, next: Option<Part>) -> Result<u128> {
        let (mut parts, guessed): (Vec<_>, Vec<_>) = self.guesses.drain(..).unzip();
        parts.extend(next);
        let numbers = Part::numbers(&parts)?;
        self.misled |= !numbers.starts_with(&guessed);
        Ok(numbers.last().copied().unwrap_or(0))
    }
}

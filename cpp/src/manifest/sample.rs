//! A few bytes of some host buffers, which tell a swap from buffers that were freed and allocated
//! again in another order. A swap leaves the bytes as they are.

use crate::shape::WORD;
use crate::value::HostBytes;

/// How many buffers are sampled.
pub const SAMPLES: usize = 16;

/// Buffers that start alike are compared in this many further words at their start, and in as many
/// that are spread over the rest.
const COMPARED_WORDS: usize = 32;

/// One word of the buffer at `address`.
#[derive(Clone, Copy)]
pub struct Sample {
    pub address: usize,
    offset: usize,
    word: u64,
}

impl Sample {
    /// Takes the word at `offset`, or the first one of a buffer that ends before that.
    pub fn of(buffer: HostBytes, offset: usize) -> Self {
        let offset = if offset < buffer.len() { offset } else { 0 };
        Self {
            address: buffer.address(),
            offset,
            word: word_at(buffer, offset),
        }
    }

    pub fn retake(&mut self, buffer: HostBytes) {
        self.word = word_at(buffer, self.offset);
    }

    pub fn matches(&self, buffer: HostBytes) -> bool {
        self.word == word_at(buffer, self.offset)
    }

    /// Zeros say nothing, since a new buffer has them too.
    pub fn is_zero(&self) -> bool {
        self.word == 0
    }
}

/// The eight bytes of `buffer` from `offset` on, or as many as it has.
pub fn word_at(buffer: HostBytes, offset: usize) -> u64 {
    let (start, mut word) = (offset.min(buffer.len()), [0; WORD]);
    let len = WORD.min(buffer.len() - start);
    buffer.part(start..start + len).copy_to(&mut word[..len]);
    u64::from_ne_bytes(word)
}

/// The offset of a word in which some of `buffers` differ, unless they look alike. Rows often start
/// with the same boundary or header, so the first word alone would not do.
pub fn differing_offset(buffers: &[HostBytes]) -> Option<usize> {
    let longest = buffers.iter().map(|it| it.len()).max()?;
    let near = (0..=COMPARED_WORDS).map(|word| word * WORD);
    let spread = (1..=COMPARED_WORDS).map(|part| longest * part / COMPARED_WORDS);
    let spread = spread.map(|end| end.saturating_sub(WORD));
    let mut offsets = near.take_while(|it| *it < longest).chain(spread);
    offsets.find(|&offset| {
        let has_word = |it: &&HostBytes| offset == 0 || offset + WORD <= it.len();
        let mut words = buffers
            .iter()
            .filter(has_word)
            .map(|it| word_at(*it, offset));
        words
            .next()
            .is_some_and(|first| words.any(|it| it != first))
    })
}

//! A few bytes of some host buffers, which tell a swap from buffers that were freed and allocated
//! again in another order. A swap leaves the bytes as they are.

use super::page::mix;
use crate::address_space::read_if_mapped;
use crate::shape::WORD;
use crate::value::HostBytes;

/// How many buffers are sampled.
pub const SAMPLES: usize = 16;

/// Buffers that start alike are compared in this many further words at their start, and in as many
/// that are spread over the rest.
const COMPARED_WORDS: usize = 32;

/// Two words of the buffer at `address`: the one at `offset`, and the first, which `free` overwrites.
#[derive(Clone, Copy)]
pub struct Sample {
    pub address: usize,
    offset: usize,
    words: [u64; 2],
}

impl Sample {
    /// Takes the word at `offset`, or the first one of a buffer that ends before that.
    pub fn of(buffer: HostBytes, offset: usize) -> Self {
        let offset = if offset < buffer.len() { offset } else { 0 };
        Self {
            address: buffer.address(),
            offset,
            words: words_at(buffer, offset),
        }
    }

    pub fn retake(&mut self, buffer: HostBytes) {
        self.words = words_at(buffer, self.offset);
    }

    pub fn matches(&self, buffer: HostBytes) -> bool {
        self.words == words_at(buffer, self.offset)
    }

    /// Like [`matches`](Self::matches), for a buffer of `bytes` that the program may have freed.
    pub fn is_intact(&self, bytes: usize) -> bool {
        [0, self.offset]
            .into_iter()
            .zip(self.words)
            .all(|(offset, expected)| {
                let mut word = [0; WORD];
                let len = WORD.min(bytes.saturating_sub(offset));
                read_if_mapped(self.address + offset, &mut word[..len])
                    && word == expected.to_ne_bytes()
            })
    }

    /// Zeros say nothing, since a new buffer has them too.
    pub fn is_zero(&self) -> bool {
        self.words == [0; 2]
    }
}

fn words_at(buffer: HostBytes, offset: usize) -> [u64; 2] {
    [0, offset].map(|it| word_at(buffer, it))
}

/// The eight bytes of `buffer` from `offset` on, or as many as it has.
fn word_at(buffer: HostBytes, offset: usize) -> u64 {
    let (start, mut word) = (offset.min(buffer.len()), [0; WORD]);
    let len = WORD.min(buffer.len() - start);
    buffer.part(start..start + len).copy_to(&mut word[..len]);
    u64::from_ne_bytes(word)
}

/// The offsets of the words by which buffers of up to `bytes` are told apart. Rows often start with
/// the same boundary or header, so the first word alone would not do.
fn compared_offsets(bytes: usize) -> impl Iterator<Item = usize> {
    let near = (0..=COMPARED_WORDS).map(|word| word * WORD);
    let parts = if bytes > COMPARED_WORDS * WORD {
        COMPARED_WORDS
    } else {
        1
    };
    let spread = (1..=parts).map(move |part| (bytes * part / parts).saturating_sub(WORD));
    near.take_while(move |it| *it < bytes).chain(spread)
}

/// A hash of the words by which `buffer` is told from others.
pub fn fingerprint(buffer: HostBytes) -> u64 {
    compared_offsets(buffer.len()).fold(0, |hash, offset| mix(hash, word_at(buffer, offset)))
}

/// Whether all words of `buffer` that its [`fingerprint`] reads are zeros.
pub fn looks_blank(buffer: HostBytes) -> bool {
    compared_offsets(buffer.len()).all(|offset| word_at(buffer, offset) == 0)
}

/// The offset of a word in which some of `buffers` differ, unless they look alike.
pub fn differing_offset(buffers: &[HostBytes]) -> Option<usize> {
    let mut offsets = compared_offsets(buffers.iter().map(|it| it.len()).max()?);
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

/// Whether `buffers` look alike, although two of one size are not. Sparse rows are like that, whereas
/// new memory is either all zeros or starts with what the allocator has left there.
pub fn differ_unsampled(mut buffers: Vec<HostBytes>) -> bool {
    buffers.sort_by_key(|it| it.len());
    let differ = |two: &[HostBytes]| two[0].len() == two[1].len() && !two[0].matches(two[1]);
    differing_offset(&buffers).is_none() && buffers.windows(2).any(differ)
}

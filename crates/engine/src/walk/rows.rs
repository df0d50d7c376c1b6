//! The loops for the commonest run: *rows*, each a pointer and a length of values that are copied
//! without being looked at.
//!
//! On short rows the general walks are bound by their instructions. These loops check a whole
//! group of rows at once, and place each row exactly as the general walk would. They stop at the
//! first group that needs more, and give the number of rows that they have done.

use std::mem::take;

use super::memory::{AHEAD, copy, prefetch_rows, prefetch_stretch, prefetch_write_ahead};
use super::{Element, Measure, Pack, TAIL_ALIGN, Unpack};

/// The rows of a group.
pub const GROUP: usize = 8;

/// The device bytes of a row's pointer and length.
pub const HEADER_BYTES: usize = 16;

/// A host value that is a row.
pub trait Row {
    /// The values in it. Their size is a multiple of their alignment.
    const ELEMENT: Element;

    /// Its values.
    fn bytes(&self) -> &[u8];

    /// Its values, for which any bytes are valid.
    fn bytes_mut(&mut self) -> &mut [u8];
}

#[inline(always)]
fn total<R: Row>(group: &[R]) -> usize {
    group.iter().map(|row| row.bytes().len()).sum()
}

/// Asks the cache for the rows that follow the group at `first`, and for their headers.
#[inline(always)]
fn look_ahead<R: Row>(rows: &[R], first: usize) {
    if let Some(later) = rows.get(first + AHEAD..first + AHEAD + GROUP) {
        prefetch_rows(later, |row| (row.bytes().as_ptr(), row.bytes().len()));
    }
}

impl<S> Measure<S> {
    /// Reports the first of `rows`.
    #[inline(always)]
    pub fn rows<R: Row>(&mut self, rows: &[R]) -> usize {
        let bytes = Element::leaf(1, R::ELEMENT.align);
        if bytes.align > TAIL_ALIGN {
            return 0;
        }
        let (bound, mut cursor, mut done) = (self.pause.min(self.limit), self.cursor, 0);
        for group in rows.chunks_exact(GROUP) {
            prefetch_stretch(group.as_ptr().cast(), size_of_val(group));
            let end = match total(group) {
                0 => cursor,
                total => bytes.place(cursor, total).end,
            };
            if end >= bound {
                break;
            }
            (cursor, done) = (end, done + GROUP);
        }
        self.cursor = cursor;
        done
    }
}

impl<S> Pack<'_, S> {
    /// Writes some of `rows` from `first` on, and their headers to the start of `out`.
    #[inline(always)]
    pub fn rows<R: Row>(&mut self, rows: &[R], first: usize, out: &mut [u8]) -> usize {
        if !self.address.is_multiple_of(R::ELEMENT.align) {
            return 0;
        }
        let (mut rest, mut address, mut done) = (take(&mut self.rest), self.address, 0);
        let outs = out.chunks_exact_mut(GROUP * HEADER_BYTES);
        for (group, out) in rows[first..].chunks_exact(GROUP).zip(outs) {
            let total = total(group);
            if total > rest.len() {
                break;
            }
            look_ahead(rows, first + done);
            prefetch_write_ahead(out.as_ptr(), out.len());
            if self.due == usize::MAX {
                prefetch_write_ahead(rest.as_ptr(), total);
            } else if address >= self.due {
                (self.rest, self.address) = (rest, address);
                self.pass_on();
                rest = take(&mut self.rest);
            }
            for (row, header) in group.iter().zip(out.chunks_exact_mut(HEADER_BYTES)) {
                let (from, to) = (row.bytes(), take(&mut rest));
                let (to, after) = to.split_at_mut(from.len());
                let pointer = if from.is_empty() { 0 } else { address };
                header[..8].copy_from_slice(&pointer.to_le_bytes());
                header[8..].copy_from_slice(&(from.len() / R::ELEMENT.size).to_le_bytes());
                copy(to, from);
                (rest, address) = (after, address + from.len());
            }
            done += GROUP;
        }
        (self.rest, self.address) = (rest, address);
        done
    }
}

impl<K> Unpack<'_, K> {
    /// Overwrites some of `rows` from `first` on, whose `headers` say that they are as long as on
    /// the host and have not moved.
    #[inline(always)]
    pub fn rows<R: Row>(&mut self, rows: &mut [R], first: usize, headers: &[u8]) -> usize {
        let mut address = self.address + self.cursor as u64;
        if !address.is_multiple_of(R::ELEMENT.align as u64) {
            return 0;
        }
        let (mut rest, mut at) = (&self.tail[self.cursor..], first);
        for headers in headers.chunks_exact(GROUP * HEADER_BYTES) {
            let (mut next, mut differences) = (address, 0);
            for (row, header) in rows[at..at + GROUP]
                .iter()
                .zip(headers.as_chunks::<HEADER_BYTES>().0)
            {
                let (both, bytes) = (u128::from_le_bytes(*header), row.bytes().len());
                let pointer = if bytes == 0 { 0 } else { next };
                differences |=
                    both as u64 ^ pointer | (both >> 64) as u64 ^ (bytes / R::ELEMENT.size) as u64;
                next += bytes as u64;
            }
            let total = (next - address) as usize;
            if differences != 0 || total > rest.len() {
                break;
            }
            look_ahead(rows, at);
            prefetch_stretch(headers.as_ptr(), headers.len());
            prefetch_stretch(rest.as_ptr(), total);
            for to in rows[at..at + GROUP].iter_mut().map(Row::bytes_mut) {
                let from;
                (from, rest) = rest.split_at(to.len());
                copy(to, from);
            }
            (address, at) = (next, at + GROUP);
        }
        self.cursor = self.tail.len() - rest.len();
        at - first
    }
}

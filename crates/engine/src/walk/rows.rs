//! The loops for the most common run, whose values are *rows*. A row is a pointer and a length, and
//! its elements are copied without being looked at.
//!
//! On short rows, the general walks are limited by their instruction count. These loops check a
//! whole group of rows at once, and place each row exactly as the general walk would. Each loop
//! stops at the first group that needs the general walk, and returns the number of rows that it has
//! done.

use std::mem::take;

use super::memory::{AHEAD, copy, prefetch_ahead, prefetch_rows, prefetch_write_ahead};
use super::{Element, Measure, OUT_OF_LINE_ALIGN, Pack, Unpack};

/// The number of rows in a group.
pub const GROUP: usize = 8;

/// The device bytes of a row's pointer and length.
pub const HEADER_BYTES: usize = 16;

/// A host value that is a row.
pub trait Row {
    /// How the row's elements lie. Their size is a multiple of their alignment.
    const ELEMENT: Element;

    /// Returns the bytes of the row's elements.
    fn bytes(&self) -> &[u8];

    /// Returns the bytes of the row's elements, for overwriting. Any bytes must be valid elements.
    fn bytes_mut(&mut self) -> &mut [u8];
}

#[inline(always)]
fn total<R: Row>(group: &[R]) -> usize {
    group.iter().map(|row| row.bytes().len()).sum()
}

/// Prefetches a group some way after the one at `first`: its elements, and later headers.
#[inline(always)]
fn look_ahead<R: Row>(rows: &[R], first: usize) {
    if let Some(later) = rows.get(first + AHEAD..first + AHEAD + GROUP) {
        prefetch_rows(later, |row| (row.bytes().as_ptr(), row.bytes().len()));
    }
}

impl<S> Measure<S> {
    /// Measures as many of the first `rows` as the fast path can, and returns their number.
    #[inline(always)]
    pub fn rows<R: Row>(&mut self, rows: &[R]) -> usize {
        let bytes = Element::leaf(1, R::ELEMENT.align);
        if bytes.align > OUT_OF_LINE_ALIGN {
            return 0;
        }
        let (bound, mut cursor, mut done) = (self.slow_path_at.min(self.limit), self.cursor, 0);
        for group in rows.chunks_exact(GROUP) {
            prefetch_ahead(group.as_ptr().cast(), size_of_val(group));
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
    /// Packs as many `rows` from `first` on as the fast path can, and returns their number. Their
    /// headers go to the start of `out`.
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
            if self.flush_at == usize::MAX {
                prefetch_write_ahead(rest.as_ptr(), total);
            } else if address >= self.flush_at {
                (self.rest, self.address) = (rest, address);
                self.flush_nontemporal();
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
    /// Overwrites `rows` from `first` on, for as long as their `headers` say that they have the
    /// host's lengths and have not moved. Returns the number of rows done.
    #[inline(always)]
    pub fn rows<R: Row>(&mut self, rows: &mut [R], first: usize, headers: &[u8]) -> usize {
        let mut address = self.address + self.cursor as u64;
        if !address.is_multiple_of(R::ELEMENT.align as u64) {
            return 0;
        }
        let (mut rest, mut at) = (&self.out_of_line[self.cursor..], first);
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
            prefetch_ahead(headers.as_ptr(), headers.len());
            prefetch_ahead(rest.as_ptr(), total);
            for to in rows[at..at + GROUP].iter_mut().map(Row::bytes_mut) {
                let from;
                (from, rest) = rest.split_at(to.len());
                copy(to, from);
            }
            (address, at) = (next, at + GROUP);
        }
        self.cursor = self.out_of_line.len() - rest.len();
        at - first
    }
}

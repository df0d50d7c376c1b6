//! Prefetching, short copies and huge pages, for host memory at the rate that a transfer needs.
//!
//! A core can wait for only so many cache lines at once. That limit, more than PCIe, bounds a
//! transfer of small rows, so the walks prefetch lines long before they use them.
//!
//! Invariant: no function here dereferences the addresses that it prefetches, so any address will
//! do.

#![allow(unsafe_code)]

/// How many values ahead a loop prefetches children.
pub const AHEAD: usize = 24;

/// How many bytes ahead a loop prefetches the values themselves. The hardware prefetcher is not
/// enough, because it stops at each page.
const OWN_AHEAD: usize = 2048;

#[inline(always)]
fn prefetch_read(_at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing, and accepts any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_at.cast());
    }
}

/// Like [`prefetch_read`], for a line that is about to be overwritten.
#[inline(always)]
fn prefetch_write(_at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch_read`. A processor that lacks the instruction skips it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _at, options(nostack, readonly, preserves_flags));
    }
}

/// Calls `fetch` for the lines of the first 256 of `bytes` at `start`, without a branch.
#[inline(always)]
fn first_lines(start: *const u8, bytes: usize, fetch: impl Fn(*const u8)) {
    let step = bytes.min(256) / 4;
    (0..=4).for_each(|steps| fetch(start.wrapping_add(steps * step)));
}

/// Calls `fetch` for the first lines of the `bytes` at `start`. The hardware prefetcher finds the
/// rest of a long range.
#[inline(always)]
fn lines(start: *const u8, bytes: usize, fetch: impl Fn(*const u8)) {
    if bytes <= 32 {
        return fetch(start);
    }
    first_lines(start, bytes, &fetch);
    let mut offset = 256;
    while offset < bytes.min(OWN_AHEAD) {
        offset += 64;
        fetch(start.wrapping_add(offset));
    }
}

/// Calls `fetch` for as many lines as `bytes` fill, [`OWN_AHEAD`] bytes after `start`. A loop that
/// calls this for each consecutive piece of an array prefetches all of the array.
#[inline(always)]
fn lines_ahead(start: *const u8, bytes: usize, fetch: impl Fn(*const u8)) {
    let mut offset = 0;
    while offset < bytes.min(4 * OWN_AHEAD) {
        fetch(start.wrapping_add(OWN_AHEAD + offset));
        offset += 64;
    }
}

/// Prefetches `bytes` for reading, some way after `start`.
#[inline(always)]
pub fn prefetch_ahead(start: *const u8, bytes: usize) {
    lines_ahead(start, bytes, prefetch_read);
}

/// Prefetches `bytes` of a staging buffer for writing, some way after `start`.
#[inline(always)]
pub(crate) fn prefetch_write_ahead(start: *const u8, bytes: usize) {
    lines_ahead(start, bytes, prefetch_write);
}

/// Prefetches the children of `rows`, and the rows that come later in their array. `child` gives
/// the address and the size of a row's child.
#[inline(always)]
pub fn prefetch_rows<R>(rows: &[R], child: impl Fn(&R) -> (*const u8, usize)) {
    prefetch_ahead(rows.as_ptr().cast(), size_of_val(rows));
    prefetch_children(rows, child);
}

/// Like [`prefetch_rows`], for the children alone.
#[inline(always)]
pub fn prefetch_children<R>(rows: &[R], child: impl Fn(&R) -> (*const u8, usize)) {
    let children = || rows.iter().map(&child);
    // One branch for the whole group is seldom mispredicted, whereas one for each row often is.
    match children().fold(0_usize, |total, (_, bytes)| total.wrapping_add(bytes)) {
        total if total <= 40 * rows.len() => children().for_each(|(start, _)| prefetch_read(start)),
        total if total <= 192 * rows.len() => {
            children().for_each(|(start, bytes)| first_lines(start, bytes, prefetch_read))
        }
        _ => children().for_each(|(start, bytes)| lines(start, bytes, prefetch_read)),
    }
}

/// How many rows one step of [`prefetches`] covers.
const STEP_ROWS: usize = 8;

/// Prefetches the children of `rows` in steps, which the caller takes between other work. A core
/// that prefetches many rows at once stalls until most of them have arrived.
#[inline(always)]
pub(crate) fn prefetches<R>(
    rows: &[R],
    child: impl Fn(&R) -> (*const u8, usize),
) -> impl Iterator<Item = ()> {
    (rows.chunks(STEP_ROWS)).map(move |rows| prefetch_rows(rows, &child))
}

/// Prefetches the start of a child of `bytes`.
#[inline(always)]
pub fn prefetch_child(start: *const u8, bytes: usize) {
    lines(start, bytes, prefetch_read);
}

/// Prefetches as many bytes of a staging buffer as `read` has, some way after `read`.
#[inline(always)]
pub(super) fn prefetch_staging(read: &[u8]) {
    lines(
        read.as_ptr().wrapping_add(OWN_AHEAD),
        read.len(),
        prefetch_read,
    );
}

/// Like [`prefetch_staging`], for writing. The GPU has read those lines since they were last
/// written, and a store that must first regain its line stalls all later stores.
#[inline(always)]
pub(super) fn prefetch_staging_write(written: &[u8]) {
    lines(
        written.as_ptr().wrapping_add(OWN_AHEAD),
        written.len(),
        prefetch_write,
    );
}

/// Prefetches the part of `value`'s array that lies some way after `value`.
#[inline(always)]
pub fn prefetch_beyond<T>(value: *const T) {
    prefetch_read(value.cast::<u8>().wrapping_add(OWN_AHEAD));
}

/// Prefetches the nodes that a walk over a list or a tree probably reaches some way after `node`. Nodes
/// that were allocated one after the other are usually adjacent. The walk may meet them in ascending or in
/// descending order, and in a tree one pointer does not tell which.
#[inline(always)]
pub fn prefetch_around(node: *const u8) {
    prefetch_read(node.wrapping_add(OWN_AHEAD));
    prefetch_read(node.wrapping_sub(OWN_AHEAD));
}

/// Asks Linux to back a new array of `bytes` at `start` with huge pages, if it is large. The array is
/// about to be filled, and a fault for each small page would take longer than that.
#[inline]
pub fn advise_huge_pages(start: *const u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes >= 2 * HUGE_PAGE {
        let skipped = start.align_offset(HUGE_PAGE);
        let (first, len) = (
            start.wrapping_add(skipped),
            (bytes - skipped) / HUGE_PAGE * HUGE_PAGE,
        );
        // SAFETY: this advice changes the contents of no memory.
        unsafe { libc::madvise(first.cast_mut().cast(), len, libc::MADV_HUGEPAGE) };
    }
}

/// `to.copy_from_slice(from)`, without a call for short rows.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    let len = from.len();
    if (16..=32).contains(&len) && to.len() == len {
        to[..16].copy_from_slice(&from[..16]);
        to[len - 16..].copy_from_slice(&from[len - 16..]);
    } else {
        to.copy_from_slice(from);
    }
}

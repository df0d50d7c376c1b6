//! Finds rows that the host has swapped, in a transfer that follows the device's pointers.
//!
//! Such a transfer has no plan by which it could compare its buffers with the manifest. But the
//! manifest has the pointer of each row, so a swap within an array shows as two rows that have
//! changed their order. For a row that has been sent since the upload, the host buffer is kept by the
//! row's device address. New rows may have got the addresses of freed ones in another order, and
//! their sizes and contents tell that from a swap.

use std::cell::OnceCell;
use std::iter::successors;

use nestra_engine::mirror::HostMirror;
use rustc_hash::{FxHashMap, FxHashSet};

use super::row_index::RowIndex;
use crate::coverage::Coverage;
use crate::manifest::{Owned, OwnedList, fingerprint};
use crate::walks::pairs::Child;

/// The host buffer of a row for which the manifest is out of date.
#[derive(Clone, Copy)]
struct HostRow {
    address: usize,
    /// The host address of the pointer that led to the buffer.
    pointer: usize,
    /// The buffer's size and its fingerprint after its last transfer, if those are known.
    contents: Option<(usize, u64)>,
}

impl HostRow {
    /// The buffer and its fingerprint, if its size is known.
    fn buffer(&self) -> Option<(Owned, u64)> {
        let ((bytes, hash), start, pointer) = (self.contents?, self.address, self.pointer);
        Some((
            Owned {
                start,
                bytes,
                pointer,
            },
            hash,
        ))
    }
}

fn contents(row: &Child) -> Option<(usize, u64)> {
    Some((row.host.len(), fingerprint(row.host)))
}

/// Each of `children` with its device address.
fn entries(mirror: &HostMirror, children: &[Child]) -> impl Iterator<Item = (u64, HostRow)> {
    children.iter().filter_map(|row| {
        let buffer = HostRow {
            address: row.host.address(),
            pointer: row.pointer,
            contents: contents(row),
        };
        Some((mirror.device_address(row.in_mirror)?, buffer))
    })
}

/// The rows that the manifest does not know, by their device addresses.
#[derive(Default)]
pub(super) struct RowOrder {
    /// Those that have been sent since the upload.
    resent: FxHashMap<u64, HostRow>,
    /// All rows of a copy, as its last download has left them. They are sorted, since that is
    /// much quicker than a hash table for so many.
    downloaded: Vec<(u64, HostRow)>,
    /// The first lookup by host memory makes it, and an update of many rows drops it.
    index: OnceCell<RowIndex>,
}

/// Two rows of which at least the first has another's buffer.
type Suspects<'a> = [&'a Child; 2];

impl RowOrder {
    pub fn is_empty(&self) -> bool {
        self.resent.is_empty() && self.downloaded.is_empty()
    }

    /// Notes that `children` are now the buffers of their rows in `mirror`.
    pub fn update(&mut self, mirror: &HostMirror, children: &[Child]) {
        if 2 * children.len() > self.resent.len() + self.downloaded.len() {
            self.index.take();
        }
        let Some(index) = self.index.get_mut() else {
            return self.resent.extend(entries(mirror, children));
        };
        for (device, row) in entries(mirror, children) {
            let [old, new] =
                [self.resent.insert(device, row), Some(row)].map(|it| Some(it?.buffer()?.0));
            if old != new {
                old.into_iter().for_each(|it| index.remove(device, it));
                new.into_iter().for_each(|it| index.insert(device, it));
            }
        }
    }

    /// Notes that `children` are now the buffers of all rows.
    pub fn replace(&mut self, mirror: &HostMirror, children: &[Child]) {
        self.resent.clear();
        self.index.take();
        self.downloaded.clear();
        self.downloaded.extend(entries(mirror, children));
        self.downloaded.sort_by_key(|(device, _)| *device);
    }

    /// Notes a growable array that has memory of its own at `device`. The host's `pointer` leads to
    /// `address`.
    pub fn add_reserved(&mut self, device: u64, pointer: usize, address: usize) {
        let contents = None;
        self.resent.insert(
            device,
            HostRow {
                address,
                pointer,
                contents,
            },
        );
    }

    /// Notes that a download has overwritten `children`.
    pub fn download(&mut self, mirror: &HostMirror, children: &[Child]) {
        if self.resent.is_empty() {
            return;
        }
        for row in children {
            let resent =
                (mirror.device_address(row.in_mirror)).and_then(|it| self.resent.get_mut(&it));
            if let Some(resent) = resent.filter(|it| it.address == row.host.address()) {
                resent.contents = contents(row);
            }
        }
    }

    fn index(&self) -> &RowIndex {
        self.index.get_or_init(|| {
            let mut index = RowIndex::default();
            let downloaded = self.downloaded.iter().map(|(device, row)| (device, row));
            for (device, row) in downloaded.chain(&self.resent) {
                row.buffer()
                    .into_iter()
                    .for_each(|(it, _)| index.insert(*device, it));
            }
            index
        })
    }

    /// The buffers that overlap `memory`, sorted, each with its fingerprint.
    pub fn around(&self, memory: &Coverage) -> Vec<(Owned, u64)> {
        let near = (memory.ranges().iter()).flat_map(|it| self.index().near(it.clone()));
        let buffers = near.filter_map(|device| self.at(device)?.buffer());
        let mut buffers = Vec::from_iter(buffers.filter(|(it, _)| memory.overlaps(it.memory())));
        buffers.sort();
        buffers.dedup();
        buffers
    }

    /// Whether the pointer at this host address has been transferred since the upload.
    pub fn has_pointer(&self, pointer: usize) -> bool {
        self.index().has_pointer(pointer)
    }

    /// The address of the host buffer that `child` had at its last transfer, unless that was the upload.
    pub fn last_address(&self, mirror: &HostMirror, child: &Child) -> Option<usize> {
        self.get(mirror, child).map(|it| it.address)
    }

    fn get(&self, mirror: &HostMirror, row: &Child) -> Option<&HostRow> {
        self.at(mirror.device_address(row.in_mirror)?)
    }

    fn at(&self, device: u64) -> Option<&HostRow> {
        self.resent.get(&device).or_else(|| {
            let found = self.downloaded.binary_search_by_key(&device, |it| it.0);
            Some(&self.downloaded[found.ok()?].1)
        })
    }

    /// One of `rows` that has the buffer which another of them had in a later transfer than the upload.
    pub fn find_swapped_since_upload<'a>(
        &self,
        mirror: &HostMirror,
        rows: &[&'a Child],
    ) -> Option<&'a Child> {
        if self.is_empty() {
            return None;
        }
        // The buffers that have left their rows.
        let left = FxHashMap::from_iter(rows.iter().filter_map(|&row| {
            let last = self.get(mirror, row)?;
            (last.address != row.host.address()).then_some((last.address, (last, row)))
        }));
        let suspects = Vec::from_iter(rows.iter().filter_map(|&row| {
            let &(last, other) = left.get(&row.host.address())?;
            let is_intact = last.contents.is_none() || last.contents == contents(row);
            (is_intact && last.pointer != row.pointer).then_some([row, other])
        }));
        // In a new target nearly all rows have other buffers, and a few small ones may match a freed
        // row by chance. Rows that have each other's buffers are no such chance.
        let is_new_target = !self.downloaded.is_empty()
            && 2 * suspects.len() <= left.len()
            && 2 * left.len() > rows.len();
        let suspects = if is_new_target {
            in_cycles(suspects)
        } else {
            suspects
        };
        first_unlike(rows, suspects.into_iter()).map(|[row, _]| row)
    }

    /// Two of `rows` that now follow each other in an array, and were uploaded in the other order.
    pub fn find_swapped_uploaded<'a>(
        &self,
        mirror: &HostMirror,
        uploaded: &OwnedList,
        rows: &[&'a Child],
    ) -> Option<Suspects<'a>> {
        if !self.downloaded.is_empty() {
            return None;
        }
        let with_pointer = |row: &&'a Child| match uploaded.of(row.host) {
            [one] if self.get(mirror, row).is_none() => Some((*row, one.pointer)),
            _ => None,
        };
        let suspects = arrays(rows).flat_map(|rows| {
            let known = rows.iter().filter_map(with_pointer);
            let pairs = known.scan(None, |last, now| Some(last.replace(now).zip(Some(now))));
            (pairs.flatten()).filter_map(|((a, a_before), (b, b_before))| {
                (a_before.cmp(&b_before) != a.pointer.cmp(&b.pointer)).then_some([a, b])
            })
        });
        first_unlike(rows, suspects)
    }
}

/// The rows of each array.
fn arrays<'r, 'a>(rows: &'r [&'a Child]) -> impl Iterator<Item = &'r [&'a Child]> {
    rows.chunk_by(|a, b| a.owner == b.owner)
}

/// Those of `suspects` that have only passed their buffers around among themselves.
fn in_cycles(mut suspects: Vec<Suspects<'_>>) -> Vec<Suspects<'_>> {
    let pointers = suspects
        .iter()
        .map(|[row, giver]| (row.pointer, giver.pointer));
    let mut givers = FxHashMap::from_iter(pointers);
    let has_given = FxHashSet::from_iter(givers.values().copied());
    // A chain that is no cycle starts at a row whose own buffer no suspect has.
    for [first, _] in suspects
        .iter()
        .filter(|it| !has_given.contains(&it[0].pointer))
    {
        let mut pointer = first.pointer;
        while let Some(giver) = givers.remove(&pointer) {
            pointer = giver;
        }
    }
    suspects.retain(|[row, _]| givers.contains_key(&row.pointer));
    suspects
}

/// The first `suspects` that differ. Equal rows may be new ones.
fn first_unlike<'a>(
    rows: &[&'a Child],
    suspects: impl Iterator<Item = Suspects<'a>>,
) -> Option<Suspects<'a>> {
    let mut suspects = suspects.peekable();
    suspects.peek()?;
    // A row of pointers looks like the first row that it leads to.
    let firsts = FxHashMap::from_iter(arrays(rows).map(|it| (it[0].owner, it[0])));
    let numbers = |row: &Child| {
        let inner = successors(Some(row), |it| firsts.get(&it.host.address()).copied());
        (inner.take(firsts.len() + 1).last()).map_or(row.host, |it| it.host)
    };
    suspects.find(|pair| {
        let [a, b] = pair.map(numbers);
        let common = 0..a.len().min(b.len());
        !a.part(common.clone()).matches(b.part(common))
    })
}

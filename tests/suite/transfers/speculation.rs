//! Speculative uploads, which start before the value has been measured, whether or not their
//! estimate holds.

use nestra::layout::Interleaved;
use nestra::{Device, OnDevice};

use crate::support::rows;

type Rows = Vec<Vec<u32>>;

fn addresses(device: &Device, rows: &OnDevice<Rows>, count: usize) -> Vec<usize> {
    let source = "__device__ size_t at(size_t i, const nestra::Vec<nestra::Vec<unsigned>>* rows) {
        return size_t((*rows)[i * 97].data());
    }";
    let at = device.function::<(&Rows,), usize>(source, "at").unwrap();
    // SAFETY: it only reads rows that exist.
    unsafe { at.call(count / 97, (rows,)) }.unwrap()
}

/// Checks that `value` comes back, and that an update keeps its addresses. Returns the memory that
/// its upload took, as a multiple of what it needs.
fn memory_ratio(value: &Rows) -> f64 {
    let device = Device::auto().unwrap();
    device.set_thread_limit(5).unwrap();
    let mut exact = device.upload(&Rows::new()).unwrap();
    exact.update(value).unwrap();
    let needed = device.uploaded_bytes();
    let mut uploaded = device.upload(value).unwrap();
    let taken = device.uploaded_bytes() - needed;
    assert!(uploaded.download().unwrap() == *value);
    let before = addresses(&device, &uploaded, value.len());
    uploaded.update(value).unwrap();
    assert!(addresses(&device, &uploaded, value.len()) == before);
    assert!(uploaded.download().unwrap() == *value);
    taken as f64 / needed as f64
}

#[test]
fn similar_rows_take_a_little_more_memory_than_they_need() {
    for value in [rows(100_000, 64), vec![vec![3; 7]; 400_000]] {
        let ratio = memory_ratio(&value);
        assert!(1.0 < ratio && ratio < 1.17, "{ratio}");
    }
}

#[test]
fn rows_that_the_sample_underestimated_are_sent_again_at_their_exact_size() {
    let spoiled = |places: &[usize], len: usize| {
        let mut value = vec![vec![5; 24]; 100_000];
        (places.iter()).for_each(|&place| value[place] = vec![place as u32; len]);
        memory_ratio(&value)
    };
    // In the first case one row is too long for its chunk. In the second, many rows overfill the
    // allocation.
    assert_eq!(spoiled(&[77_777], 1 << 20), 1.0);
    assert_eq!(
        spoiled(&Vec::from_iter((1..24).map(|i| i * 4001)), 30_000),
        1.0
    );
}

/// Tiles of 16 rows are aligned to 64 bytes, and the one tile of 32 rows to 128 bytes.
#[test]
fn a_rare_child_that_needs_more_alignment_does_not_spoil_the_estimate() {
    let len = |row: usize| {
        if row % 32 < 16 || row / 32 == 7777 {
            32
        } else {
            0
        }
    };
    let value = Interleaved(Vec::from_iter(
        (0..320_000).map(|row| vec![row as u32; len(row)]),
    ));
    let device = Device::auto().unwrap();
    let uploaded = device.upload(&value).unwrap();
    assert!(device.uploaded_bytes() > uploaded.bytes() + uploaded.bytes() / 100);
    assert!(uploaded.download().unwrap() == value);
}

#[test]
fn sorted_rows_are_measured_first() {
    let mut value = rows(100_000, 20);
    value.iter_mut().for_each(|row| row.extend([1; 40]));
    value.sort_by_key(Vec::len);
    assert_eq!(memory_ratio(&value), 1.0);
}

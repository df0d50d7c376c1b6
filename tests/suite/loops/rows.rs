//! A warp or a block for each row, and rows in shared memory.

use nestra::Launch;

use super::{assert_marks_all, kernel, rows_of};
use crate::support::device;

fn any_launches() -> [Launch; 3] {
    [
        Launch::new(2, 1),
        Launch::new(3, 50),
        Launch::new([1, 2, 2], [5, 3, 5]),
    ]
}

#[test]
fn a_warp_for_each_row_meets_each_element_once_in_any_launch() {
    assert_marks_all("warp_per_row", &any_launches());
}

#[test]
fn a_block_for_each_row_meets_each_element_once_in_any_launch() {
    assert_marks_all("block_per_row", &any_launches());
}

#[test]
fn staged_pieces_are_edited_and_stored_back() {
    assert_marks_all("mark_staged", &[Launch::new(3, [5, 3, 3])]);
}

#[test]
fn every_thread_reads_all_of_a_staged_row_in_order() {
    let rows = rows_of([0, 1, 49, 50, 51, 100, 1234]);
    let hash = |row: &Vec<u32>| (row.iter()).fold(0u32, |h, &x| h.wrapping_mul(31).wrapping_add(x));
    let hashes = rows.iter().map(|row| vec![hash(row); 40]).collect();
    let mut both = (device().upload(&[rows.clone(), vec![vec![1; 40]; 7]])).unwrap();
    kernel("hash_staged")(Launch::new(2, 40).shared_bytes(200), &mut both);
    assert_eq!(both.download().unwrap(), [rows, hashes]);
}

//! The loops on interleaved and pitched rows.

use nestra::layout::{Interleaved, Pitched};
use nestra::{Launch, Nested};

use super::{Rows, launches, marked, rows_of, shapes, source};
use crate::support::device;

/// Checks the balanced loop, staging and the reduction on each of `all`, in the layout `name`.
fn check<L: Nested>(
    name: &str,
    all: &[Rows],
    of: fn(&Rows) -> &L,
    of_mut: fn(&mut Rows) -> &mut L,
) {
    let named = |kernel| format!("{kernel}<nestra::{name}<unsigned>>");
    let marking = |kernel| device().kernel::<(&mut L,)>(source(), &named(kernel));
    let (balanced, staged) = (
        marking("balanced").unwrap(),
        marking("mark_staged").unwrap(),
    );
    let sum = device().kernel::<(&L, &mut Vec<u32>)>(source(), &named("sum"));
    let sum = sum.unwrap();
    let total = |row: &Vec<u32>| row.iter().copied().fold(0, u32::wrapping_add);
    for (number, rows) in all.iter().enumerate() {
        let (mut uploaded, mut expected) = (device().upload(of(rows)).unwrap(), marked(rows));
        // SAFETY: here and below, each element and each sum has one writer.
        unsafe { staged.launch(Launch::new(2, 32), (&mut uploaded,)) }.unwrap();
        for launch in launches() {
            let mut sums = device().upload(&vec![1; rows.len()]).unwrap();
            // SAFETY: see above.
            unsafe {
                balanced.launch(launch, (&mut uploaded,)).unwrap();
                sum.launch(launch, (&uploaded, &mut sums)).unwrap();
            }
            let mut found = Rows::new();
            uploaded.download_into(of_mut(&mut found)).unwrap();
            expected = marked(&expected);
            assert!(found == expected, "shape {number} in {launch:?}");
            let right = expected.iter().map(total).eq(sums.download().unwrap());
            assert!(right, "the sums of shape {number} in {launch:?}");
        }
    }
}

#[test]
fn the_loops_take_interleaved_rows() {
    check(
        "Interleaved",
        &shapes(),
        Interleaved::of,
        Interleaved::of_mut,
    );
}

#[test]
fn the_loops_take_pitched_rows() {
    let sizes = [(0, 0), (5, 0), (1, 1), (3, 9000), (70, 130), (2000, 3)];
    let all = sizes.map(|(rows, columns)| rows_of(vec![columns; rows]));
    check("Pitched", &all, Pitched::of, Pitched::of_mut);
}

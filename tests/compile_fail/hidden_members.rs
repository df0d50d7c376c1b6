use std::cmp::Ordering;

use nestra::__private::{Internal, Pack};
use nestra::{Key, Nested};

#[derive(Nested)]
struct Weight(f32, #[nestra(skip)] u8);

impl Key for Weight {
    fn __compare(_: &Self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

fn main() {
    Weight::__placeholder(Internal(()));
    Weight::__pack(&Weight(1.0, 0), &mut [0; 4], &mut Pack::for_leaves());
}

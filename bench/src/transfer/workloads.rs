//! The values that are moved. Every row is a host allocation of its own.

use std::ops::RangeInclusive;

use fastrand::Rng;
use nestra::Nested;

/// What the hand-written code sees of a value.
pub enum Piece<'a> {
    /// The contents of an innermost `Vec` or `String`.
    Row(&'a [u8]),
    /// A `Vec` of `Vec`s.
    Group,
    /// A field without pointers.
    Field(&'a [u8]),
}

/// A value that can also be walked by hand.
pub trait Workload: Nested + PartialEq {
    fn pieces(&self, see: &mut impl FnMut(Piece<'_>));
    /// Changes the contents, and keeps the allocations.
    fn spoil(&mut self);
}

macro_rules! row {
    ($($type:ty),*) => {$(
        impl Workload for Vec<$type> {
            fn pieces(&self, see: &mut impl FnMut(Piece<'_>)) {
                see(Piece::Row(bytemuck::cast_slice(self)));
            }

            fn spoil(&mut self) {
                self.fill(Default::default());
            }
        }
    )*};
}
row!(f32, u32);

impl<T: Workload> Workload for Vec<T> {
    fn pieces(&self, see: &mut impl FnMut(Piece<'_>)) {
        see(Piece::Group);
        self.iter().for_each(|part| part.pieces(see));
    }

    fn spoil(&mut self) {
        self.iter_mut().for_each(T::spoil);
    }
}

#[derive(Nested, PartialEq)]
pub struct Record {
    id: u64,
    name: String,
    values: Vec<f32>,
    links: Vec<u32>,
}

impl Workload for Record {
    fn pieces(&self, see: &mut impl FnMut(Piece<'_>)) {
        see(Piece::Field(&self.id.to_le_bytes()));
        see(Piece::Row(self.name.as_bytes()));
        self.values.pieces(see);
        self.links.pieces(see);
    }

    fn spoil(&mut self) {
        self.id = 0;
        self.name.make_ascii_uppercase();
        self.values.spoil();
        self.links.spoil();
    }
}

fn many<T>(rng: &mut Rng, len: RangeInclusive<usize>, one: impl Fn(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(len)).map(|_| one(rng)).collect()
}

fn seeded<T>(count: usize, one: impl Fn(&mut Rng) -> T) -> Vec<T> {
    many(&mut Rng::with_seed(7), count..=count, one)
}

/// `count` rows whose lengths are uniform in `len`.
pub fn rows(count: usize, len: RangeInclusive<usize>) -> Vec<Vec<f32>> {
    seeded(count, |rng| many(rng, len.clone(), Rng::f32))
}

/// The same rows, in an order that has nothing to do with their addresses.
pub fn shuffled(mut rows: Vec<Vec<f32>>) -> Vec<Vec<f32>> {
    Rng::with_seed(8).shuffle(&mut rows);
    rows
}

pub fn records(count: usize) -> Vec<Record> {
    seeded(count, |rng| Record {
        id: rng.u64(..),
        name: many(rng, 4..=24, Rng::lowercase).into_iter().collect(),
        values: many(rng, 0..=32, Rng::f32),
        links: many(rng, 0..=16, |rng| rng.u32(..)),
    })
}

/// `count` groups of 0 to 32 rows of 0 to 64 numbers.
pub fn groups(count: usize) -> Vec<Vec<Vec<f32>>> {
    seeded(count, |rng| {
        many(rng, 0..=32, |rng| many(rng, 0..=64, Rng::f32))
    })
}

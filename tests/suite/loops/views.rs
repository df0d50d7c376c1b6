//! The loops on rows that are not a plain `Vec<Vec<T>>`.

use nestra::{Launch, Nested};

use super::{Rows, marked, rows_of, skewed};
use crate::support::launched;

const MARK: &str = "template <class Rows> __device__ void mark(Rows&& rows) {
    nestra::for_each_element(rows, [](unsigned& x, size_t i, size_t j) {
        atomicAdd(&x, unsigned(1 + 1000 * i + j));
    });
}";

#[derive(Nested, PartialEq)]
struct Pair {
    left: Vec<u32>,
    right: Vec<u32>,
}

fn pairs(left: Rows, right: Rows) -> Vec<Pair> {
    let both = left.into_iter().zip(right);
    both.map(|(left, right)| Pair { left, right }).collect()
}

#[test]
fn two_members_of_the_same_structs_are_different_rows() {
    // Half of the blocks start with each, so that both are in loops at once.
    let source = format!(
        "{MARK} __global__ void run(nestra::Vec<Pair>* all) {{
            for (unsigned turn = 0; turn < 2; turn++)
                mark(nestra::view(*all, (turn + blockIdx.x) % 2 ? &Pair::left : &Pair::right));
        }}"
    );
    let (left, right) = (skewed(900, 4000), rows_of((0..900).map(|i| i / 30)));
    let expected = pairs(marked(&left), marked(&right));
    let found = launched(&pairs(left, right), Launch::new(8, 64), source);
    assert!(found.download().unwrap() == expected);
}

#[test]
fn a_table_of_pointers_is_rows_with_one_length_or_many() {
    let source = format!(
        "{MARK} __global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows) {{
            static __device__ unsigned* pointers[600];
            static __device__ int lengths[600];
            for (auto i : nestra::grid(600))
                pointers[i] = (*rows)[i].data(), lengths[i] = (*rows)[i].size();
            __syncthreads();
            mark(nestra::view(pointers, 600, lengths));
            mark(nestra::view(pointers, 500, 3));
            mark(nestra::view(pointers, -1, 3));
        }}"
    );
    let rows = rows_of((0..600).map(|i| 3 + i * i % 200));
    let mut expected = marked(&rows);
    let corner = expected[..500].iter().map(|row| row[..3].to_vec());
    for (row, twice) in marked(&corner.collect()).iter().enumerate() {
        expected[row][..3].copy_from_slice(twice);
    }
    let found = launched(&rows, Launch::new(1, 224), source);
    assert!(found.download().unwrap() == expected);
}

#[test]
fn fixed_arrays_are_rows_too() {
    let source = format!(
        "{MARK} __global__ void run(nestra::Vec<nestra::Array<unsigned, 3>>* rows) {{
            mark(*rows);
            mark(nestra::view(rows->data(), rows->size()));
        }}"
    );
    let found = launched(&vec![[0u32; 3]; 400], Launch::threads(400), source);
    let expected = marked(&marked(&vec![vec![0; 3]; 400])).concat();
    assert_eq!(found.download().unwrap().concat(), expected);
}

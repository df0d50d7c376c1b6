//! What goes up comes back, at every size at which a transfer works differently.

use std::rc::Rc;
use std::sync::{Arc, Mutex};

use nestra::layout::{Interleaved, Pitched, Soa};
use nestra::{ErrorKind, Nested};

use super::{Point, World, matrix, particles, world};
use crate::support::{assert_fails, device, on_small_stack, round_trip, round_trip_into, rows};

fn mapped<T>(rows: Vec<Vec<u32>>, one: impl Fn(u32) -> T) -> Vec<Vec<T>> {
    let row = |row: Vec<u32>| row.into_iter().map(&one).collect();
    rows.into_iter().map(row).collect()
}

#[test]
fn all_three_come_back_into_a_value_of_any_size() {
    let counts = [0, 1, 31, 32, 33, 1000, 150_001];
    for (count, other) in counts.into_iter().zip(counts.into_iter().rev()) {
        round_trip_into(&world(count), world(other));
    }
}

#[test]
fn columns_without_pointers_come_back_from_many_parcels() {
    let one = |i: u32| {
        (
            i as u8,
            u64::from(i) << 20,
            [i, 1, 2],
            Point {
                x: i as f32,
                y: 1.0,
            },
            i.is_multiple_of(2),
        )
    };
    round_trip(Soa(Vec::from_iter((0..700_003).map(one))));
    let each = |count| Soa(Vec::from_iter((0..count).map(one)));
    round_trip(Vec::from([3, 20_000, 0, 50_000, 33].map(each)));
}

#[test]
fn matrices_of_every_proportion_come_back() {
    for (rows, columns) in [
        (5, 0),
        (100_000, 0),
        (1, 1),
        (300, 1000),
        (3, 32_768),
        (3, 32_769),
        (2, 700_001),
    ] {
        round_trip_into(&Pitched(matrix(rows, columns)), Pitched(matrix(4, 9)));
        let odd = mapped(matrix(rows, columns), |n| (n % 2 == 0, [n as u8; 4]));
        round_trip(Pitched(odd));
    }
    for (rows, columns) in [(40, 50), (3, 20_000)] {
        round_trip(Pitched(mapped(matrix(rows, columns), |n| n.to_string())));
    }
}

#[test]
fn interleaved_rows_of_every_proportion_come_back() {
    for (count, longest) in [
        (70, 0),
        (70, 1),
        (100_000, 64),
        (45, 100_000),
        (3, 1_000_000),
    ] {
        round_trip_into(&Interleaved(rows(count, longest)), Interleaved(rows(50, 9)));
    }
    for (count, longest) in [(70, 9), (40, 5000)] {
        round_trip(Interleaved(mapped(rows(count, longest), |n| n.to_string())));
        round_trip(Interleaved(mapped(rows(count, longest), |n| {
            (n % 2 == 0, n)
        })));
    }
}

#[test]
fn a_few_very_long_rows_take_little_more_than_their_own_bytes() {
    let mut skewed = rows(20_000, 16);
    for row in (0..16).map(|nth| nth * 1000) {
        skewed[row] = vec![1; 200_000];
    }
    let plain = device().upload(&skewed).unwrap().bytes();
    let interleaved = device().upload(Interleaved::of(&skewed)).unwrap().bytes();
    assert!(interleaved < plain + plain / 20, "{interleaved} {plain}");
    round_trip(Interleaved(skewed));
}

#[test]
fn unequal_rows_are_an_error_that_names_the_first_and_keeps_the_old_value() {
    for (rows, columns, wrong) in [(5, 3, 4), (300_000, 3, 170_000), (4, 100_000, 2)] {
        let good = Pitched(matrix(rows, columns));
        let mut uploaded = device().upload(&good).unwrap();
        let mut ragged = good.clone();
        ragged.0[wrong..].iter_mut().for_each(|row| row.push(0));
        let phrase = format!(
            "row {wrong} has the length {}, and row 0 has {columns}",
            columns + 1
        );
        assert_fails(
            device().upload(&ragged),
            ErrorKind::InvalidArgument,
            &[&phrase],
        );
        assert_fails(
            uploaded.update(&ragged),
            ErrorKind::InvalidArgument,
            &[&phrase],
        );
        assert!(uploaded.download().unwrap() == good);
    }
}

#[test]
fn the_error_for_unequal_rows_has_their_path() {
    #[derive(Nested)]
    struct Layer {
        name: String,
        #[nestra(pitched)]
        cells: Vec<Vec<u8>>,
    }
    let layer = || Layer {
        name: String::new(),
        cells: vec![vec![1], vec![2], vec![]],
    };
    let only = device()
        .upload(&(7u8, Some(Box::new(layer()))))
        .unwrap_err();
    assert!(only.path().unwrap().ends_with(").1.cells[2]"), "{only}");
    let among_many = device().upload(&vec![layer()]).unwrap_err();
    assert_eq!(among_many.path(), Some("Vec<Layer> … Vec<Vec<u8>>[2]"));
}

#[test]
fn an_update_of_the_same_shape_keeps_addresses_and_another_shape_works() {
    let mut host = world(50_000);
    let mut uploaded = device().upload(&host).unwrap();
    let addresses = |of: &nestra::OnDevice<World>| {
        ["particles[40000].tag.0", "grid[40000][3]", "rows[40002][0]"].map(|path| match path {
            "particles[40000].tag.0" => of.part::<u16>(path).unwrap().address(),
            _ => of.part::<u32>(path).unwrap().address(),
        })
    };
    let before = addresses(&uploaded);
    (host.particles[9].mass, host.grid[9][1], host.rows[9][0]) = (-1.0, 0, 0);
    uploaded.update(&host).unwrap();
    assert_eq!(addresses(&uploaded), before);
    assert!(uploaded.download().unwrap() == host);
    uploaded.update(&world(77)).unwrap();
    assert_eq!(uploaded.download().unwrap(), world(77));
}

#[test]
fn download_into_reuses_the_hosts_allocations() {
    let mut host = world(3000);
    let pointers = |it: &World| {
        (
            it.particles.as_ptr(),
            it.particles[7].trail.as_ptr(),
            it.grid[7].as_ptr(),
            it.rows[7].as_ptr(),
        )
    };
    let before = pointers(&host);
    device()
        .upload(&host)
        .unwrap()
        .download_into(&mut host)
        .unwrap();
    assert_eq!(pointers(&host), before);
}

#[derive(Nested, Debug, PartialEq)]
struct Table<T> {
    #[nestra(soa, rename = "all")]
    items: Vec<T>,
}

#[derive(Nested, Debug, Default, PartialEq)]
struct Special {
    #[nestra(skip)]
    note: String,
    #[nestra(via = u32)]
    letter: Letter,
    shared: Rc<u32>,
    unit: (),
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Letter(u8);

impl From<u32> for Letter {
    fn from(number: u32) -> Self {
        Self(number as u8)
    }
}

impl From<Letter> for u32 {
    fn from(letter: Letter) -> Self {
        letter.0.into()
    }
}

#[test]
fn columns_keep_skipped_converted_and_shared_fields() {
    let shared = Rc::new(5);
    let one = |i: u8| Special {
        note: i.to_string(),
        letter: Letter(i),
        shared: shared.clone(),
        unit: (),
    };
    let items = Vec::from_iter((0..40).map(one));
    let uploaded = device().upload(&Table { items }).unwrap();
    let mut back = Table {
        items: vec![one(200)],
    };
    uploaded.download_into(&mut back).unwrap();
    let (first, last) = (&back.items[0], &back.items[39]);
    assert_eq!((&*first.note, &*last.note), ("200", ""));
    assert_eq!((&first.letter, &last.letter), (&Letter(0), &Letter(39)));
    assert!(Rc::ptr_eq(&first.shared, &last.shared) && *last.shared == 5);
    round_trip_into(
        &Table {
            items: particles(40),
        },
        Table { items: Vec::new() },
    );
}

#[test]
fn locks_in_cells_are_taken_like_any_other() {
    let cell = Arc::new(Mutex::new(3u32));
    let grid = Pitched(vec![vec![cell.clone(); 3]; 2]);
    let back = device().upload(&grid).unwrap().download().unwrap().0;
    assert!(Arc::ptr_eq(&back[0][0], &back[1][2]) && *back[1][1].lock().unwrap() == 3);
    let _guard = cell.lock().unwrap();
    assert_fails(
        device().upload(&grid),
        ErrorKind::InvalidArgument,
        &["locked"],
    );
}

#[derive(Nested, Default)]
struct Deep {
    #[nestra(soa)]
    columns: Vec<Deep>,
    #[nestra(pitched)]
    grid: Vec<Vec<Deep>>,
    #[nestra(interleaved)]
    rows: Vec<Vec<Deep>>,
}

#[test]
fn no_depth_of_layouts_takes_stack() {
    /// Takes the chain apart, and gives its length.
    fn unwind(mut link: Deep) -> usize {
        let inner = |it: &mut Deep| {
            it.columns
                .pop()
                .or_else(|| it.grid.pop().or(it.rows.pop())?.pop())
        };
        let mut depth = 0;
        while let Some(next) = inner(&mut link) {
            (link, depth) = (next, depth + 1);
        }
        depth
    }

    on_small_stack(|| {
        let chain = (0..30_000).fold(Deep::default(), |inner, level| {
            let mut outer = Deep::default();
            match level % 3 {
                0 => outer.columns.push(inner),
                1 => outer.grid.push(vec![inner]),
                _ => outer.rows.push(vec![inner]),
            }
            outer
        });
        let mut uploaded = device().upload(&chain).unwrap();
        assert_eq!(unwind(uploaded.download().unwrap()), 30_000);
        uploaded.update(&Deep::default()).unwrap();
        let mut replaced = chain;
        uploaded.download_into(&mut replaced).unwrap();
        assert_eq!(unwind(replaced), 0);
    });
}

//! Paths into layouts, and their memory as other libraries take it.

use nestra::layout::{Interleaved, Pitched, Soa};
use nestra::{DevicePtr, ErrorKind, Launch};

use super::{Particle, matrix, particles, world};
use crate::support::{assert_fails, device, rows};

#[test]
fn elements_and_fields_are_parts() {
    let mut host = world(100);
    let mut uploaded = device().upload(&host).unwrap();
    for (path, value) in [
        ("grid[99][6]", host.grid[99][6]),
        ("rows[71][2]", host.rows[71][2]),
    ] {
        assert_eq!(
            uploaded.part::<u32>(path).unwrap().download().unwrap(),
            value
        );
        uploaded.part_mut(path).unwrap().update(&7u32).unwrap();
    }
    let last = uploaded.part::<f32>("particles[99].trail[2]").unwrap();
    assert_eq!(last.download().unwrap(), 99.0);
    uploaded
        .part_mut("particles[40].at.y")
        .unwrap()
        .update(&7f32)
        .unwrap();
    uploaded
        .part_mut("particles[41].trail")
        .unwrap()
        .update(&vec![7f32; 50])
        .unwrap();
    (host.grid[99][6], host.rows[71][2]) = (7, 7);
    (host.particles[40].at.y, host.particles[41].trail) = (7.0, vec![7.0; 50]);
    assert_eq!(uploaded.download().unwrap(), host);
}

#[test]
fn a_whole_layout_is_a_part_that_takes_any_shape() {
    let mut uploaded = device().upload(&world(10)).unwrap();
    let other = world(30_000);
    uploaded
        .part_mut("particles")
        .unwrap()
        .update(Soa::of(&other.particles))
        .unwrap();
    uploaded
        .part_mut("grid")
        .unwrap()
        .update(Pitched::of(&other.grid))
        .unwrap();
    uploaded
        .part_mut("rows")
        .unwrap()
        .update(Interleaved::of(&other.rows))
        .unwrap();
    assert!(uploaded.download().unwrap() == other);
    let part = uploaded.part::<Soa<Vec<Particle>>>("particles").unwrap();
    assert!(part.download().unwrap().0 == particles(30_000));
    let part = uploaded.part::<Interleaved<Vec<Vec<u32>>>>("rows").unwrap();
    assert!(part.download().unwrap().0 == rows(30_000, 12));
}

#[test]
fn a_path_that_ends_inside_a_layout_says_where_and_why() {
    let uploaded = device().upload(&world(10)).unwrap();
    for (path, end, why) in [
        ("grid", "grid", "it is a `Pitched<Vec<Vec<u32>>>`"),
        ("grid[3]", "grid[3]", "go on to one of its elements"),
        ("rows[3].x", "rows[3]", "go on to one of its elements"),
        (
            "grid[10][0]",
            "grid",
            "index 10 is out of bounds for its length of 10",
        ),
        (
            "grid[3][7]",
            "grid[3]",
            "index 7 is out of bounds for its length of 7",
        ),
        (
            "rows[0][0]",
            "rows[0]",
            "index 0 is out of bounds for its length of 0",
        ),
        (
            "particles[10].mass",
            "particles",
            "index 10 is out of bounds",
        ),
        (
            "particles[2].at",
            "particles[2].at",
            "go on to one of its fields",
        ),
        (
            "particles[2].at.z",
            "particles[2].at",
            "it has no `z` on the device, only `x`, `y`",
        ),
    ] {
        let phrases = [&format!("ends at `World.{end}`"), why];
        assert_fails(
            uploaded.part::<u32>(path),
            ErrorKind::InvalidArgument,
            &phrases,
        );
    }
}

#[test]
fn a_column_and_a_matrix_are_raw_pointers_for_other_code() {
    let source = "__global__ void fill(float* column, unsigned* cells, size_t pitch) {
        column[threadIdx.x] = -1;
        ((unsigned*)((char*)cells + threadIdx.x * pitch))[6] = 0;
    }";
    let fill = device()
        .kernel::<(DevicePtr<f32>, DevicePtr<u32>, usize)>(source, "fill")
        .unwrap();
    let mut host = world(50);
    let uploaded = device().upload(&host).unwrap();
    let columns = uploaded.part::<Soa<Vec<Particle>>>("particles").unwrap();
    let grid = uploaded.part::<Pitched<Vec<Vec<u32>>>>("grid").unwrap();
    let grid = grid.matrix().unwrap();
    assert_eq!(
        (grid.rows(), grid.columns(), grid.stride(), grid.pitch()),
        (50, 7, 8, 32)
    );
    let arguments = (
        columns.column("speed.y").unwrap(),
        grid.data(),
        grid.pitch(),
    );
    // SAFETY: both have 50 rows.
    unsafe { fill.launch(Launch::new(1, 50), arguments) }.unwrap();
    host.particles.iter_mut().for_each(|it| it.speed.y = -1.0);
    host.grid.iter_mut().for_each(|row| row[6] = 0);
    assert_eq!(uploaded.download().unwrap(), host);

    let kind = ErrorKind::InvalidArgument;
    assert_fails(
        columns.column::<f32>("at"),
        kind,
        &["no column `at`, only `alive`, `at.x`"],
    );
    assert_fails(
        columns.column::<f32>("mass"),
        kind,
        &["holds `f64`, not `f32`"],
    );
}

#[test]
fn empty_layouts_give_null() {
    let columns = device().upload(&Soa(particles(0))).unwrap();
    assert_eq!(columns.column::<f64>("mass").unwrap().address(), 0);
    let grid = device()
        .upload(&Pitched(matrix(0, 0)))
        .unwrap()
        .matrix()
        .unwrap();
    assert_eq!((grid.data().address(), grid.rows()), (0, 0));
}

//! `soa`, `pitched` and `interleaved`.

#[cfg(feature = "ndarray")]
mod arrays;
mod damage;
mod faults;
mod heap;
mod kernels;
mod parts;
mod values;

use nestra::Nested;

#[derive(Nested, Clone, Copy, Debug, Default, PartialEq)]
struct Point {
    x: f32,
    y: f32,
}

#[derive(Nested, Clone, Debug, Default, PartialEq)]
struct Particle {
    alive: bool,
    at: Point,
    speed: Point,
    tag: (u16, [u8; 3]),
    mass: f64,
    trail: Vec<f32>,
}

fn particles(count: usize) -> Vec<Particle> {
    let point = |x: usize, y: usize| Point {
        x: x as f32,
        y: y as f32,
    };
    let one = |i: usize| Particle {
        alive: !i.is_multiple_of(3),
        at: point(i, 2 * i),
        speed: point(i % 7, 1),
        tag: (i as u16, [i as u8, 1, 2]),
        mass: i as f64 + 0.5,
        trail: vec![i as f32; i % 4],
    };
    (0..count).map(one).collect()
}

/// Rows of one length, in which all numbers differ.
fn matrix(rows: usize, columns: usize) -> Vec<Vec<u32>> {
    let row = |i: usize| (0..columns).map(|j| (i * columns + j) as u32).collect();
    (0..rows).map(row).collect()
}

#[derive(Nested, Clone, Debug, Default, PartialEq)]
struct World {
    #[nestra(soa)]
    particles: Vec<Particle>,
    #[nestra(pitched)]
    grid: Vec<Vec<u32>>,
    #[nestra(interleaved)]
    rows: Vec<Vec<u32>>,
}

fn world(count: usize) -> World {
    World {
        particles: particles(count),
        grid: matrix(count, 7),
        rows: crate::support::rows(count, 12),
    }
}

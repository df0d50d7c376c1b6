//! The kernels of `examples/atlas`, on the states of the US and random points.

use anyhow::{Context, Result};
use nestra::{Launch, Nested, Source};
use serde_json::Value;

use super::{both, compare};
use crate::Bench;

const STATES: &str = include_str!("../../../examples/atlas/data/us-states.geojson");
const SOURCE: &str = concat!(
    include_str!("../../../examples/atlas/contains.cuh"),
    include_str!("../../../examples/atlas/atlas.cu")
);

const BY_INDEX: &str = concat!(
    include_str!("by_index.cuh"),
    include_str!("../../../examples/atlas/atlas.cu")
);

#[derive(Nested, Clone, Copy, PartialEq)]
struct Point {
    x: f64,
    y: f64,
}

#[derive(Nested, PartialEq)]
struct Polygon {
    low: Point,
    high: Point,
    rings: Vec<Vec<Point>>,
}

#[derive(Nested, PartialEq)]
struct Region {
    polygons: Vec<Polygon>,
    count: u32,
}

#[derive(Nested, PartialEq)]
struct Map {
    corner: Point,
    step: Point,
    width: u32,
    height: u32,
    pixels: Vec<u32>,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let states: Value = serde_json::from_str(STATES)?;
    let features = states["features"].as_array().context("no features")?;
    let regions = features.iter().map(region).collect::<Result<Vec<_>>>()?;
    let source = Source::named("atlas.cu", SOURCE);
    let source = source.declare::<Map>().declare::<Point>();
    let shrink = bench.options.shrink;
    let corner = Point { x: -125.0, y: 49.0 };

    let (mut random, count) = (fastrand::Rng::with_seed(1), (1 << 20) >> shrink);
    let point = |_| Point {
        x: corner.x + 58.0 * random.f64(),
        y: corner.y - 24.0 * random.f64(),
    };
    let points = bench
        .device
        .upload(&(0..count).map(point).collect::<Vec<_>>())?;
    let by_index = Source::named("atlas.cu", BY_INDEX).declare::<Map>();
    for (row, source) in [("atlas, count", &source), ("the same by index", &by_index)] {
        let kernels = both::<(&mut Vec<Region>, &Vec<Point>)>(bench, source, "count")?;
        // SAFETY: the only writes are atomic.
        compare(bench, row, &kernels, &regions, |kernel, out| unsafe {
            kernel.launch(Launch::threads(count), (out, &points))
        })?;
    }

    let (width, height) = (600 >> (shrink / 2), 300 >> (shrink / 2));
    let map = Map {
        corner,
        step: Point {
            x: 58.0 / f64::from(width),
            y: 24.0 / f64::from(height),
        },
        width,
        height,
        pixels: vec![0; (width * height) as usize],
    };
    let launch = Launch::new(regions.len() as u32, [16, 16, 1]);
    let regions = bench.device.upload(&regions)?;
    let kernels = both::<(&mut Map, &Vec<Region>, u32)>(bench, &source, "draw")?;
    // SAFETY: the only writes are atomic, and are to pixels inside the map.
    compare(bench, "atlas, draw", &kernels, &map, |kernel, out| unsafe {
        kernel.launch(launch, (out, &regions, 1))
    })
}

fn region(feature: &Value) -> Result<Region> {
    let coordinates = feature["geometry"]["coordinates"].clone();
    let polygons: Vec<Vec<Vec<[f64; 2]>>> = match feature["geometry"]["type"].as_str() {
        Some("Polygon") => vec![serde_json::from_value(coordinates)?],
        _ => serde_json::from_value(coordinates)?,
    };
    let polygon = |rings: Vec<Vec<[f64; 2]>>| {
        let ring = |ring: Vec<[f64; 2]>| ring.into_iter().map(|[x, y]| Point { x, y }).collect();
        let rings: Vec<Vec<Point>> = rings.into_iter().map(ring).collect();
        let corner = |pick: fn(f64, f64) -> f64| {
            rings.iter().flatten().fold(rings[0][0], |a, b| Point {
                x: pick(a.x, b.x),
                y: pick(a.y, b.y),
            })
        };
        let (low, high) = (corner(f64::min), corner(f64::max));
        Polygon { low, high, rings }
    };
    Ok(Region {
        polygons: polygons.into_iter().map(polygon).collect(),
        count: 0,
    })
}

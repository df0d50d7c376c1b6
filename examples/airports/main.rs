//! Each state of the US collects its own airports on the GPU.
//!
//! Nobody knows beforehand how long each list will be, or each string in it. They go up empty, the
//! kernel grows them on the heap, and `download` brings them home.

#[allow(dead_code)]
#[path = "../atlas/input.rs"]
mod input;

use anyhow::Result;
use nestra::{Device, Launch, Nested, Source};

#[derive(Nested, Clone, Copy)]
struct Point {
    x: f64,
    y: f64,
}

#[derive(Nested)]
struct Polygon {
    low: Point,
    high: Point,
    rings: Vec<Vec<Point>>,
}

#[derive(Nested)]
struct Region {
    id: String,
    name: String,
    polygons: Vec<Polygon>,
    count: u32,
}

#[derive(Nested)]
struct Airport {
    code: String,
    name: String,
    place: Point,
}

#[derive(Nested)]
struct Catchment {
    region: Region,
    airports: Vec<String>,
}

fn airports() -> Result<Vec<Airport>> {
    let text = include_bytes!("../atlas/data/airports.csv");
    let rows = csv::Reader::from_reader(&text[..]).into_records();
    let airport = |(row, place): (csv::Result<csv::StringRecord>, _)| {
        let row = row?;
        let (code, name) = (row[0].into(), row[1].into());
        Ok(Airport { code, name, place })
    };
    rows.zip(input::points(text)?).map(airport).collect()
}

fn collect(device: &Device) -> Result<Vec<Catchment>> {
    let regions = input::regions(include_bytes!("../atlas/data/us-states.geojson"))?;
    let empty = regions.into_iter().map(|region| Catchment {
        region,
        airports: Vec::new(),
    });
    let airports = airports()?;

    let text = [
        include_str!("../atlas/contains.cuh"),
        include_str!("collect.cu"),
    ]
    .concat();
    let source = Source::named("collect.cu", text);
    let kernel = device.kernel::<(&mut Vec<Catchment>, &Vec<Airport>)>(source, "collect")?;
    let mut all = device.upload(&Vec::from_iter(empty))?;
    let arguments = (&mut all, &device.upload(&airports)?);
    // SAFETY: the only writes are appends that threads may make together.
    unsafe { kernel.launch(Launch::threads(airports.len()), arguments) }?;

    println!(
        "{} bytes are on the heap of {device}\n",
        device.heap_live_bytes()?
    );
    let mut all = all.download()?;
    // Threads append in any order.
    all.iter_mut().for_each(|each| each.airports.sort());
    Ok(all)
}

fn main() -> Result<()> {
    for Catchment { region, airports } in collect(&Device::auto()?)? {
        let first = &airports[..airports.len().min(2)];
        println!(
            "{:>28} {:4}  {}",
            region.name,
            airports.len(),
            first.join(", ")
        );
    }
    Ok(())
}

#[test]
fn each_state_gets_as_many_airports_as_lie_in_it() -> Result<()> {
    let device = Device::auto()?;
    // Lanes reach the append in many small groups, which meet differently in each run on a GPU.
    let runs = if device.to_string().starts_with("cuda") {
        30
    } else {
        1
    };
    (0..runs).try_for_each(|_| check(&device))
}

#[cfg(test)]
fn check(device: &Device) -> Result<()> {
    let all = collect(device)?;
    let expected = include_str!("../../tests/data/airports-per-state.csv");
    let line = |each: &Catchment| {
        let Region { id, name, .. } = &each.region;
        format!("{id},{name},{}", each.airports.len())
    };
    let found: Vec<_> = all.iter().map(line).collect();
    assert_eq!(found, Vec::from_iter(expected.lines().skip(1)));
    let georgia = all.iter().find(|each| each.region.name == "Georgia");
    let is_atlanta = |label: &String| label.starts_with("ATL William B Hartsfield");
    assert!(georgia.is_some_and(|state| state.airports.iter().any(is_atlanta)));
    assert_eq!(device.heap_live_bytes()?, 0);
    Ok(())
}

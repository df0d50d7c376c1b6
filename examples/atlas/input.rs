//! Reads regions from GeoJSON and points from CSV.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use geojson::{Feature, GeoJson, GeometryValue, JsonValue, PolygonType, feature::Id};

use crate::{Point, Polygon, Region};

pub fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T>) -> Result<T> {
    let parsed = std::fs::read(path).map(|bytes| parse(&bytes));
    (parsed.unwrap_or_else(|cause| Err(cause.into())))
        .with_context(|| format!("cannot read {}", path.display()))
}

pub fn regions(bytes: &[u8]) -> Result<Vec<Region>> {
    let text = str::from_utf8(bytes).context("it is not UTF-8 text")?;
    let features = match text
        .trim_start_matches('\u{feff}')
        .parse()
        .context("it is not GeoJSON")?
    {
        GeoJson::FeatureCollection(collection) => collection.features,
        GeoJson::Feature(feature) => vec![feature],
        GeoJson::Geometry(geometry) => vec![geometry.into()],
    };
    ensure!(!features.is_empty(), "it has no features");
    (1..)
        .zip(features)
        .map(|(number, feature)| region(&feature).with_context(|| format!("in feature {number}")))
        .collect()
}

fn region(feature: &Feature) -> Result<Region> {
    let property = |name| {
        let mut all = feature.properties_iter();
        match all.find(|(key, _)| key.eq_ignore_ascii_case(name)) {
            None | Some((_, JsonValue::Null)) => String::new(),
            Some((_, JsonValue::String(text))) => text.clone(),
            Some((_, other)) => other.to_string(),
        }
    };
    Ok(Region {
        id: match &feature.id {
            Some(Id::String(text)) => text.clone(),
            Some(Id::Number(number)) => number.to_string(),
            None => property("id"),
        },
        name: property("name"),
        polygons: (feature.geometry.as_ref()).map_or(Ok(Vec::new()), |g| polygons(&g.value))?,
        count: 0,
    })
}

fn polygons(geometry: &GeometryValue) -> Result<Vec<Polygon>> {
    match geometry {
        GeometryValue::Polygon { coordinates } => Ok(vec![polygon(coordinates)?]),
        GeometryValue::MultiPolygon { coordinates } => coordinates.iter().map(polygon).collect(),
        GeometryValue::GeometryCollection { geometries } => {
            let each = geometries.iter().map(|part| polygons(&part.value));
            Ok(each
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .flatten()
                .collect())
        }
        other => bail!(
            "a {} has no inside; regions must be polygons",
            other.type_name()
        ),
    }
}

fn polygon(rings: &PolygonType) -> Result<Polygon> {
    let corner = |position: &geojson::Position| match *position.as_slice() {
        [x, y, ..] if x.abs() <= 360.0 && y.abs() <= 90.001 => Ok(Point { x, y }),
        ref other => bail!("{other:?} is not a longitude and a latitude in degrees"),
    };
    let rings = rings.iter().map(|ring| ring.iter().map(corner).collect());
    let rings: Vec<Vec<Point>> = rings.collect::<Result<_>>()?;
    let bound = |pick: fn(f64, f64) -> f64| {
        let corners = rings.iter().flatten().copied();
        let bound = corners.reduce(|a, b| Point {
            x: pick(a.x, b.x),
            y: pick(a.y, b.y),
        });
        bound.unwrap_or(Point { x: 0.0, y: 0.0 })
    };
    Ok(Polygon {
        low: bound(f64::min),
        high: bound(f64::max),
        rings,
    })
}

/// The header is the first row that, with any usual separator, names both columns.
pub fn points(bytes: &[u8]) -> Result<Vec<Point>> {
    for separator in *b",;\t|" {
        let mut format = csv::ReaderBuilder::new();
        format
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All);
        let mut rows = format.from_reader(bytes).into_byte_records();
        while let Some(header) = rows.next().transpose()? {
            let y = column(&header, &["latitude", "lat"])?;
            let x = column(&header, &["longitude", "lon", "lng", "long"])?;
            let (Some(x), Some(y)) = (x, y) else { continue };
            let mut points = Vec::new();
            for row in rows {
                let row = row?;
                if !row.as_slice().is_empty() && row != header {
                    let line = row.position().map_or(0, csv::Position::line);
                    points.push(
                        point(&header, &row, x, y).with_context(|| format!("in line {line}"))?,
                    );
                }
            }
            return Ok(points);
        }
    }
    bail!("no row names a `latitude` and a `longitude` column; the file must be CSV in UTF-8")
}

/// The column with the first of `names` that the row has.
fn column(row: &csv::ByteRecord, names: &[&str]) -> Result<Option<usize>> {
    for name in names {
        let mut found = (0..row.len()).filter(|&i| row[i].eq_ignore_ascii_case(name.as_bytes()));
        if let Some(first) = found.next() {
            ensure!(found.next().is_none(), "two columns are called `{name}`");
            return Ok(Some(first));
        }
    }
    Ok(None)
}

fn point(header: &csv::ByteRecord, row: &csv::ByteRecord, x: usize, y: usize) -> Result<Point> {
    ensure!(
        row.iter().skip(header.len()).all(<[u8]>::is_empty),
        "it has more fields than the header; put quotes around a field that holds a separator"
    );
    let degrees = |index: usize, limit: f64| {
        let text = String::from_utf8_lossy(row.get(index).unwrap_or_default());
        // Degrees stay under 1,000, so a comma can only be the decimal one.
        let number = text.replace(',', ".").replace('−', "-").parse::<f64>().ok();
        number
            .filter(|number| number.abs() <= limit)
            .with_context(|| {
                let name = String::from_utf8_lossy(&header[index]);
                format!("the {name} {text:?} is not a number from -{limit} to {limit}")
            })
    };
    Ok(Point {
        x: degrees(x, 180.0)?,
        y: degrees(y, 90.0)?,
    })
}

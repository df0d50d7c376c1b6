//! Reads regions from GeoJSON.

use anyhow::{Context, Result, bail, ensure};
use geojson::{Feature, GeoJson, GeometryValue, JsonValue, PolygonType, feature::Id};

use super::antimeridian;
use crate::{Point, Polygon, Region};

pub fn regions(bytes: &[u8]) -> Result<Vec<Region>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "it is not {} text", encoding.name());
    let features = match text.parse().context("it is not GeoJSON")? {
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
    let parts: Result<Vec<_>> = match geometry {
        GeometryValue::Polygon { coordinates } => return polygon(coordinates),
        GeometryValue::MultiPolygon { coordinates } => coordinates.iter().map(polygon).collect(),
        GeometryValue::GeometryCollection { geometries } => {
            geometries.iter().map(|it| polygons(&it.value)).collect()
        }
        other => bail!(
            "a {} has no inside; regions must be polygons",
            other.type_name()
        ),
    };
    Ok(parts?.into_iter().flatten().collect())
}

/// Reads one polygon. If it reaches past 180°, the result has a copy of it for each side.
fn polygon(rings: &PolygonType) -> Result<Vec<Polygon>> {
    let corner = |position: &geojson::Position| match *position.as_slice() {
        [x, y, ..] if x.abs() <= 360.0 && y.abs() <= 90.001 => Ok(Point { x, y }),
        ref other => bail!("{other:?} is not a longitude and a latitude in degrees"),
    };
    let rings = rings.iter().map(|ring| ring.iter().map(corner).collect());
    let copies = antimeridian::on_both_sides(rings.collect::<Result<_>>()?);
    Ok(copies.into_iter().map(with_bounds).collect())
}

fn with_bounds(rings: Vec<Vec<Point>>) -> Polygon {
    let bound = |pick: fn(f64, f64) -> f64| {
        let corners = rings.iter().flatten().copied();
        let bound = corners.reduce(|a, b| Point {
            x: pick(a.x, b.x),
            y: pick(a.y, b.y),
        });
        bound.unwrap_or(Point { x: 0.0, y: 0.0 })
    };
    Polygon {
        low: bound(f64::min),
        high: bound(f64::max),
        rings,
    }
}

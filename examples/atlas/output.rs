//! Frames the map, and writes the results.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{Map, Point, Region};

/// The longer side of the map, in pixels.
const SIDE: f64 = 1200.0;

/// An empty map around nearly all points and regions, so that a far island does not shrink the rest.
pub fn blank_map(regions: &[Region], points: &[Point]) -> Map {
    let largest = regions.iter().filter_map(|region| {
        let polygons = region.polygons.iter();
        polygons.max_by_key(|polygon| polygon.rings.first().map(Vec::len))
    });
    let corners = largest.flat_map(|polygon| [&polygon.low, &polygon.high]);
    let all: Vec<_> = corners.chain(points).collect();
    let range = |axis: fn(&&Point) -> f64| {
        let mut values: Vec<_> = all.iter().map(axis).collect();
        values.sort_by(f64::total_cmp);
        let kept = &values[values.len() / 200..values.len() - values.len() / 200];
        let (low, high) = (kept.first().unwrap_or(&0.0), kept.last().unwrap_or(&0.0));
        let near = low - (high - low) * 0.15..=high + (high - low) * 0.15;
        let values: Vec<_> = values
            .iter()
            .copied()
            .filter(|v| near.contains(v))
            .collect();
        let (low, high) = (
            values.first().unwrap_or(&0.0),
            values.last().unwrap_or(&0.0),
        );
        let margin = ((high - low) * 0.03).max(1e-6);
        (low - margin, high + margin)
    };
    let ((west, east), (south, north)) = (range(|p| p.x), range(|p| p.y));
    let squeeze = ((south + north) / 2.0).to_radians().cos().max(0.1);
    let y = ((east - west) * squeeze).max(north - south) / SIDE;
    let step = Point { x: y / squeeze, y };
    let [width, height] = [(east - west) / step.x, (north - south) / y].map(|side| side as u32 + 1);
    Map {
        corner: Point { x: west, y: north },
        step,
        width,
        height,
        pixels: vec![0; (width * height) as usize],
    }
}

pub fn csv(regions: &[Region]) -> Result<Vec<u8>> {
    let mut out = csv::Writer::from_writer(Vec::new());
    out.write_record(["id", "name", "count"])?;
    for region in regions {
        out.write_record([
            as_text(&region.id),
            as_text(&region.name),
            region.count.to_string(),
        ])?;
    }
    Ok(out.into_inner()?)
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula. A negative number, such
/// as the usual ID -99, is no formula.
fn as_text(field: &str) -> String {
    let is_formula = field.starts_with(['\t', '\r'])
        || (field.trim_start()).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_negative = field.starts_with('-') && field.parse().is_ok_and(f64::is_finite);
    match is_formula && !is_negative {
        true => format!("'{field}"),
        false => field.into(),
    }
}

pub fn png(map: &Map) -> Result<Vec<u8>> {
    let pixels: Vec<_> = map.pixels.iter().flat_map(|p| p.to_le_bytes()).collect();
    let mut out = Vec::new();
    let mut encoder = png::Encoder::new(&mut out, map.width, map.height);
    encoder.set_color(png::ColorType::Rgba);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(out)
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

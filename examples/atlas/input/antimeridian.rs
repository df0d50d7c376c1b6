//! Lays polygons that cross the 180th meridian out in a plane, where the kernels test them.
//!
//! Files write such a polygon in two ways: its longitudes run on from 170 to 190, or they jump from
//! 170 to -170.

use std::ops::RangeInclusive;

use crate::Point;

type Ring = Vec<Point>;

/// Returns the polygon without jumps, once for each turn of 360° at which a part of it lies between
/// -180° and 180°. The first of `rings` is the outline.
pub fn on_both_sides(mut rings: Vec<Ring>) -> Vec<Vec<Ring>> {
    let Some((outline, holes)) = rings.split_first_mut() else {
        return vec![rings];
    };
    if jumps_across(outline) {
        unwrap(outline);
    }
    let span = longitudes(outline);
    if *span.start() >= -180.0 && *span.end() <= 180.0 {
        return vec![rings];
    }
    for hole in holes {
        unwrap(hole);
        let fits = |hole: &Ring| hole.iter().all(|corner| span.contains(&corner.x));
        let mut turned = [0.0, 360.0, -360.0].into_iter().map(|by| shifted(hole, by));
        if let Some(inside) = turned.find(fits) {
            *hole = inside;
        }
    }
    let shows = |by: &f64| span.start() + by < 180.0 && span.end() + by > -180.0;
    let copy = |by| rings.iter().map(|ring| shifted(ring, by)).collect();
    let turns = [0.0, 360.0, -360.0].into_iter();
    turns.filter(shows).map(copy).collect()
}

/// True if the edges of over 180° in `outline` go the short way round the globe.
///
/// GeoJSON takes every edge literally, so a box from -170 to 170 may really be 340° wide. The edges
/// are jumps if the short way is about as long as the outline's other edges. Where that says nothing,
/// as in a box, the reading wins in which the outline runs counterclockwise, as GeoJSON asks.
fn jumps_across(outline: &[Point]) -> bool {
    let edges = || outline.iter().zip(outline.iter().cycle().skip(1));
    let (long, other): (Vec<_>, Vec<_>) = edges().partition(|(a, b)| (b.x - a.x).abs() > 180.0);
    let eastward = long.iter().filter(|(a, b)| b.x > a.x).count();
    if long.is_empty() || 2 * eastward != long.len() {
        return false;
    }
    let width = |(a, b): &(&Point, &Point)| (b.x - a.x).abs();
    let usual = other.iter().map(width).fold(0.0, f64::max);
    let is_clockwise = edges().map(|(a, b)| a.x * b.y - b.x * a.y).sum::<f64>() < 0.0;
    let is_cut_at_180 = long.iter().any(|(a, _)| a.x.abs() == 180.0);
    long.iter().all(|edge| 360.0 - width(edge) < 2.0 * usual) || is_clockwise && !is_cut_at_180
}

/// Moves each corner by whole turns, to within 180° of the corner before it.
fn unwrap(ring: &mut [Point]) {
    for i in 1..ring.len() {
        ring[i].x -= ((ring[i].x - ring[i - 1].x) / 360.0).round_ties_even() * 360.0;
    }
}

fn longitudes(ring: &[Point]) -> RangeInclusive<f64> {
    let all = || ring.iter().map(|corner| corner.x);
    all().fold(f64::MAX, f64::min)..=all().fold(f64::MIN, f64::max)
}

fn shifted(ring: &[Point], by: f64) -> Ring {
    let shift = |&Point { x, y }| Point { x: x + by, y };
    ring.iter().map(shift).collect()
}

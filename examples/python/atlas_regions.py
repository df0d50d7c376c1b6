"""Reads regions from GeoJSON, and lays those that cross the 180th meridian out in a plane."""

import json
from dataclasses import dataclass
from typing import Any

from atlas_points import Point

from nestra import u32

Ring = list[Point]


@dataclass
class Polygon:
    #: The corners of its bounding box.
    low: Point
    high: Point
    #: The outline, then the holes.
    rings: list[Ring]


@dataclass
class Region:
    id: str
    name: str
    polygons: list[Polygon]
    count: u32 = 0


def read_regions(data: bytes) -> list[Region]:
    document = json.loads(data)
    if not isinstance(document, dict) or "type" not in document:
        raise ValueError("it is not GeoJSON")
    single = document if document["type"] == "Feature" else {"geometry": document}
    features = document.get("features") if document["type"] == "FeatureCollection" else [single]
    if not features or not isinstance(features, list):
        raise ValueError("it has no features")
    regions = []
    for number, feature in enumerate(features, 1):
        try:
            regions.append(_region(feature))
        except ValueError as cause:
            raise ValueError(f"in feature {number}: {cause}") from None
        except (AttributeError, LookupError, TypeError) as cause:
            raise ValueError(f"feature {number} is not GeoJSON: {cause!r}") from None
    return regions


def _region(feature: Any) -> Region:
    properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
    identifier = properties.get("id") if feature.get("id") is None else feature["id"]
    labels = ["" if value is None else str(value) for value in (identifier, properties.get("name"))]
    geometry = feature["geometry"]
    return Region(labels[0], labels[1], [] if geometry is None else _polygons(geometry))


def _polygons(geometry: Any) -> list[Polygon]:
    match geometry["type"]:
        case "GeometryCollection":
            return [polygon for part in geometry["geometries"] for polygon in _polygons(part)]
        case "MultiPolygon":
            shapes = geometry["coordinates"]
        case "Polygon":
            shapes = [geometry["coordinates"]]
        case other:
            raise ValueError(f"a {other} has no inside; regions must be polygons")
    read = ([[*map(_corner, ring)] for ring in rings] for rings in shapes)
    return [
        _with_bounds(copy) for rings in read if any(rings[:1]) for copy in _on_both_sides(rings)
    ]


def _corner(position: Any) -> Point:
    match position:
        case [int() | float() as x, int() | float() as y, *_] if abs(x) <= 360 and abs(y) <= 90.001:
            return Point(float(x), float(y))
    raise ValueError(f"{position} is not a longitude and a latitude in degrees")


def _with_bounds(rings: list[Ring]) -> Polygon:
    xs, ys = zip(*(corner for ring in rings for corner in ring), strict=True)
    return Polygon(Point(min(xs), min(ys)), Point(max(xs), max(ys)), rings)


def _on_both_sides(rings: list[Ring]) -> list[list[Ring]]:
    """The polygon without jumps, once for each turn of 360° at which some of it is on the map.

    Files let longitudes run on from 170 to 190, or jump from 170 to -170.
    """
    outline = _unwrapped(rings[0]) if _jumps_across(rings[0]) else rings[0]
    west, east = min(x for x, _ in outline), max(x for x, _ in outline)
    if west >= -180 and east <= 180:
        return [[outline, *rings[1:]]]
    turns, whole = (0, 360, -360), [outline]
    for hole in map(_unwrapped, rings[1:]):
        by = next((by for by in turns if all(west <= x + by <= east for x, _ in hole)), 0)
        whole.append(_shifted(hole, by))
    shown = (by for by in turns if west + by < 180 and east + by > -180)
    return [[_shifted(ring, by) for ring in whole] for by in shown]


def _jumps_across(outline: Ring) -> bool:
    """Whether the edges of over 180° go the short way round the globe.

    GeoJSON takes every edge literally, so a box from -170 to 170 may really be 340° wide. The edges
    are jumps if the short way is about as long as the other edges. Where that says nothing, the
    reading wins in which the outline runs counterclockwise, as GeoJSON asks.
    """
    edges = [*zip(outline, outline[1:] + outline[:1], strict=True)]
    long = [(a, b) for a, b in edges if abs(b.x - a.x) > 180]
    if not long or 2 * sum(b.x > a.x for a, b in long) != len(long):
        return False
    usual = max((width for a, b in edges if (width := abs(b.x - a.x)) <= 180), default=0)
    is_clockwise = sum(a.x * b.y - b.x * a.y for a, b in edges) < 0
    is_cut_at_180 = any(abs(a.x) == 180 for a, _ in long)
    is_short = all(360 - abs(b.x - a.x) < 2 * usual for a, b in long)
    return is_short or (is_clockwise and not is_cut_at_180)


def _unwrapped(ring: Ring) -> Ring:
    """Moves each corner by whole turns, to within 180° of the corner before it."""
    moved = ring[:1]
    for x, y in ring[1:]:
        moved.append(Point(x - round((x - moved[-1].x) / 360) * 360, y))
    return moved


def _shifted(ring: Ring, by: float) -> Ring:
    return [Point(x + by, y) for x, y in ring]

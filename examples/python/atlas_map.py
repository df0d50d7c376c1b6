"""Frames the map, and writes the results."""

import csv
import math
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
from atlas_points import Point
from atlas_regions import Region

from nestra import u32

#: The longer side of the map, in pixels.
SIDE = 1200


@dataclass
class Map:
    #: Where the top left pixel is, and the size of a pixel.
    corner: Point
    step: Point
    width: u32
    height: u32
    pixels: npt.NDArray[np.uint32]


def blank_map(regions: list[Region], points: list[Point]) -> Map:
    """An empty map around nearly everything, so that a far island does not shrink the rest."""
    filled = (region.polygons for region in regions if region.polygons)
    largest = [max(polygons, key=lambda it: len(it.rings[0])) for polygons in filled]
    corners = [corner for polygon in largest for corner in (polygon.low, polygon.high)]
    (west, east), (south, north) = map(_extent, np.array(corners + points or [Point(0, 0)]).T)
    squeeze = max(math.cos(math.radians((south + north) / 2)), 0.1)
    step = max((east - west) * squeeze, north - south) / SIDE
    width, height = int((east - west) * squeeze / step) + 1, int((north - south) / step) + 1
    pixels = np.zeros(width * height, np.uint32)
    return Map(Point(west, north), Point(step / squeeze, step), width, height, pixels)


def _extent(values: npt.NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.quantile(values, [0.005, 0.995], method="nearest")
    near = values[abs(values - (low + high) / 2) <= 0.65 * (high - low)]
    margin = max(0.03 * float(np.ptp(near)), 1e-6)
    return float(near.min()) - margin, float(near.max()) + margin


def write_csv(path: Path, regions: list[Region]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        out = csv.writer(file, lineterminator="\n")
        out.writerow(["id", "name", "count"])
        out.writerows([_as_text(it.id), _as_text(it.name), it.count] for it in regions)


def _as_text(field: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run. The usual ID -99 is no formula."""
    is_formula = re.match(r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]", field)
    return f"'{field}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", field) else field


def write_png(path: Path, picture: Map) -> None:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + row.tobytes() for row in picture.pixels.reshape(picture.height, -1))
    header = struct.pack(">IIBBBBB", picture.width, picture.height, 8, 6, 0, 0, 0)
    chunks = map(chunk, [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"])
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))

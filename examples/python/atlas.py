"""Counts the points in each region of a map on the GPU, and draws the result.

The regions go to the device as they are: region → polygons → rings → points. With no files, it
counts the airports in each state of the US. The kernels are those of the Rust example.
"""

import argparse
import io
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from atlas_map import Map, blank_map, write_csv, write_png
from atlas_points import Point, read_points
from atlas_regions import Region, read_regions

import nestra

SHARED = Path(__file__).resolve().parents[1] / "atlas"
T = TypeVar("T")


def count_and_draw(device: nestra.Device, regions: list[Region], points: list[Point]) -> Map:
    """Fills in each region's count, and returns the map."""
    picture, clock = blank_map(regions, points), time.perf_counter()

    def lap(step: str) -> None:
        nonlocal clock
        print(f"{step:>10} {(time.perf_counter() - clock) * 1e3:9.3f} ms")
        clock = time.perf_counter()

    source = "".join((SHARED / name).read_text() for name in ("contains.cuh", "atlas.cu"))
    code = device.compile(source)
    lap("compile")

    on_device, canvas = device.upload(regions), device.upload(picture)
    targets = device.upload(points, list[Point])
    lap("upload")

    code.count.launch(on_device, targets, threads=len(points))
    device.synchronize()
    lap("count")

    on_device.download_into(regions)
    lap("download")

    most = max(region.count for region in regions)
    code.draw.launch(canvas, on_device, most, grid=len(regions), block=(16, 16))
    canvas.download_into(picture)
    lap("draw")
    return picture


def read(path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(path.read_bytes())
    except (OSError, ValueError, RecursionError) as cause:
        sys.exit(f"cannot read {path}: {cause}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regions", nargs="?", type=Path, help="GeoJSON polygons, in degrees")
    parser.add_argument("points", nargs="?", type=Path, help="CSV with latitudes and longitudes")
    parser.add_argument("--csv", type=Path, metavar="OUT", help="writes id,name,count by region")
    parser.add_argument("--png", type=Path, metavar="OUT", help="writes the map")
    options = parser.parse_args()
    if options.regions and not options.points:
        parser.error("the regions need a file of points")
    regions = read(options.regions or SHARED / "data/us-states.geojson", read_regions)
    points = read(options.points or SHARED / "data/airports.csv", read_points)

    device = nestra.Device.auto()
    print(f"{len(points)} points in {len(regions)} regions, on {device}\n")
    picture = count_and_draw(device, regions, points)
    print()
    for region in sorted(regions, key=lambda region: -region.count)[:10]:
        print(f"{region.count:>10} {region.name} ({region.id})")
    if options.csv:
        write_csv(options.csv, regions)
    if options.png:
        write_png(options.png, picture)


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        main()
    except (OSError, nestra.Error) as error:
        sys.exit(str(error))

"""Reads points from CSV, in UTF-8 or UTF-16, with any usual separator and any titles above."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

#: What people, spreadsheets and databases write where they have no value.
MISSING = re.compile(r"|#?n/a|n\.a\.|na|nan|null|\\n|none|unknown|--?|—|\?", re.IGNORECASE)
#: Words that only confirm that a column holds degrees, as in `Latitude (deg N)`.
UNITS = re.compile(r"deg(rees?)?|dd|dec(imal)?|wgs|(wgs)?84|n(orth)?|e(ast)?|coord(inate)?")
#: Words that make a column something else than degrees to the north or to the east.
OTHER_MEANINGS = re.compile(r"rad(ians)?|s(outh)?|w(est)?|e[67]|error|dir(ection)?")
#: Words for the rest of an angle whose whole degrees are in another column.
FRACTIONS = re.compile(r"min(utes)?|sec(onds)?")
NAMES = (["longitude", "lon", "lng", "long", "x"], ["latitude", "lat", "y"])
#: The header is among this many rows at the top.
MAX_TITLE_ROWS = 1000


class Point(NamedTuple):
    """Longitude and latitude, in degrees."""

    x: float
    y: float


def read_points(data: bytes) -> list[Point]:
    # Malformed bytes do no harm in the columns that are not read.
    text = data.decode(json.detect_encoding(data), errors="replace")
    for looseness, separator in product(range(3), ",;\t|"):
        rows = _rows(text, separator)
        for _, header in islice(rows, MAX_TITLE_ROWS):
            if columns := _columns(header, looseness):
                return _points(rows, header, columns, separator)
    raise ValueError("no row names a `latitude` and a `longitude` column, or `x` and `y`")


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the number of the line on which it starts."""
    csv.field_size_limit(len(text) + 1)
    reader, line = csv.reader(io.StringIO(text, newline=None), delimiter=separator), 1
    for row in reader:
        yield line, [field.strip() for field in row]
        line = reader.line_num + 1


def _columns(header: list[str], looseness: int) -> list[int]:
    """The columns of the longitude and the latitude, if `header` names both.

    A `looseness` of 0 takes `Lat (deg)`, 1 takes `stop_lat` too, and 2 also `POINT_Y`.
    """
    candidates: list[list[tuple[int, int, int]]] = [[], []]
    fractions = []
    for (column, title), (axis, names) in product(enumerate(header), enumerate(NAMES)):
        words = re.findall(r"[a-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower())
        if name := next((name for name in names if name in words), None):
            others = [word for word in words if word != name and not UNITS.fullmatch(word)]
            kind = 2 if len(name) == 1 else min(len(others), 1)
            if any(map(FRACTIONS.fullmatch, others)):
                fractions.append(title)
            elif kind <= looseness and len(others) <= 2 - (kind == 2):
                is_other = any(map(OTHER_MEANINGS.fullmatch, others))
                candidates[axis] += [] if is_other else [(kind, names.index(name), column)]
    if not all(candidates) or min(candidates[0])[2] == min(candidates[1])[2]:
        return []
    for best, *others in map(sorted, candidates):
        if others and others[0][:2] == best[:2]:
            twins = f"`{header[best[2]]}` and `{header[others[0][2]]}`"
            raise ValueError(f"two columns are called {twins}; rename the one that is not meant")
        if fractions and not header[best[2]].isalpha():
            raise ValueError(f"`{fractions[0]}` holds a part of an angle; give decimal degrees")
    return [min(found)[2] for found in candidates]


def _points(
    rows: Iterator[tuple[int, list[str]]], header: list[str], columns: list[int], separator: str
) -> list[Point]:
    points: list[Point] = []
    left_out, filled = [], [(line, row) for line, row in rows if any(row) and row != header]
    for line, row in filled:
        x, y = (row[column] if column < len(row) else "" for column in columns)
        lines = separator.join(row).split("\n")
        try:
            if sum(each.count(separator) >= len(header) - 1 for each in lines) > 1:
                raise ValueError("a quote is not closed, so several rows read as one")
            if any(row[len(header) :]):
                raise ValueError("it has more fields than the header; quote those with a separator")
            if line == filled[-1][0] and _is_total(row, y, points):
                break
            if MISSING.fullmatch(x) or MISSING.fullmatch(y):
                left_out.append(line)
            else:
                east = _degrees(x, "EW", 360)
                points.append(Point(east - (east + 180) // 360 * 360, _degrees(y, "NS", 90)))
        except ValueError as cause:
            raise ValueError(f"in line {line}: {cause}") from None
    if left_out:
        count, first = len(left_out), left_out[0]
        print(
            f"rows left out for lack of a coordinate: {count}, from line {first}", file=sys.stderr
        )
    return points


def _is_total(row: list[str], latitude: str, points: list[Point]) -> bool:
    """Whether `row` holds the sums that a spreadsheet puts below. A place may be called Total too."""
    if len(points) < 2 or MISSING.fullmatch(latitude) or "total" not in " ".join(row).lower():
        return False
    return abs(_degrees(latitude, "NS", sys.maxsize) - sum(point.y for point in points)) < 0.01


def _degrees(text: str, hemispheres: str, limit: int) -> float:
    """Reads `-2.25`, `-2,25`, `-2.25°` or `2.25° W`."""
    # Degrees stay under 1,000, so a comma can only be the decimal one.
    plain = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    parts = re.fullmatch(
        rf"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)[° ]*([{hemispheres}]?)", plain
    )
    is_negated = bool(parts and parts[2] == hemispheres[1])
    if not parts or abs(number := float(parts[1])) > limit or (is_negated and number < 0):
        raise ValueError(f"{text!r} is not a number from -{limit} to {limit}")
    return -number if is_negated else number

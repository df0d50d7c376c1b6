"""The classes and the checks that several test files use."""

import dataclasses
import enum
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
import pytest

import nestra
from nestra import Shared, f32, i32


@dataclass
class Track:
    name: str
    mass: f32
    hits: list[f32]


@dataclass(slots=True)
class Particle:
    x: f32
    kind: nestra.u8
    id: int


class Point(NamedTuple):
    x: i32
    y: i32


class Row(TypedDict):
    id: i32
    tags: list[str]


class Colour(enum.Enum):
    RED = 1
    GREEN = -7
    BLUE = 40


@dataclass
class Link:
    value: i32
    next: "Link | None" = None


@dataclass(eq=False)
class Node:
    value: i32
    edges: "list[Shared[Node]]"


def assert_same(found, wanted):
    """Equal, and of the same classes and dtypes throughout. NaN equals NaN, and 0.0 is not -0.0."""
    assert type(found) is type(wanted)
    if isinstance(wanted, np.ndarray):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert_same(found.tolist(), wanted.tolist())
    elif dataclasses.is_dataclass(wanted):
        for field in dataclasses.fields(wanted):
            assert_same(getattr(found, field.name), getattr(wanted, field.name))
    elif isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        for key in wanted:
            assert_same(found[key], wanted[key])
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        assert (
            found == wanted if isinstance(wanted, set | frozenset) else repr(found) == repr(wanted)
        )


@contextmanager
def refused(*words, path=None, kind=nestra.InvalidArgumentError):
    """Expects an error of this `kind` and `path`, whose message has all `words`."""
    with pytest.raises(kind) as caught:
        yield
    for word in words:
        assert word in str(caught.value)
    assert path is None or caught.value.path == path


def start_python(code):
    """Starts `code` in a new interpreter, in which `device` is open."""
    program = "import nestra\ndevice = nestra.Device.auto()\n" + textwrap.dedent(code)
    return subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True)

"""A whole value on a device, and a place in it.

Python has no borrows that could keep a part from outliving its memory. So a place is only a path,
which is followed again at each use.
"""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from . import _native
from ._errors import InvalidArgumentError, refusal
from ._from_arrow import Origin
from ._layout import Layout
from ._streams import Context
from ._types import Type

_STEP = re.compile(r"""\[(-?\d+)\]|\[(["'])(.*?)\2\]|(?:^|\.)([^.\[\]]+)""")


@dataclass(eq=False)
class Whole:
    """An uploaded value. An update may give it another `root`."""

    context: Context
    layout: Layout
    root: _native.Part
    #: What the value was uploaded from, if that was columnar.
    origin: Origin | None = None
    #: The arrays in it that other libraries are using.
    exports: WeakSet[Any] = field(default_factory=WeakSet)

    def wait_for_consumers(self) -> None:
        """Waits for whatever those libraries have queued, on streams that nestra cannot know."""
        if self.exports:
            self.context.engine.synchronize_context()


@dataclass(frozen=True, eq=False)
class Place:
    """The value of some `type` at the end of a `path`, which is in the engine's notation."""

    whole: Whole
    type: Type
    path: str = ""

    @classmethod
    def of(cls, whole: Whole) -> Place:
        return cls(whole, whole.layout.root)

    @property
    def name(self) -> str:
        """What messages call the place."""
        return self.whole.layout.name + self.path

    @property
    def is_root(self) -> bool:
        return not self.path and self.type is self.whole.layout.root

    def find(self) -> _native.Part:
        """The part that is at the place now. For any but the root, this waits for launches."""
        root, index = self.whole.root, self.whole.layout.indices[self.type]
        return root if self.is_root else root.find(self.path, index)

    def unwrapped(self) -> Place:
        """The place of the value inside any options and pointers."""
        return Place(self.whole, self.type.unwrapped(), self.path)

    def shape(self) -> tuple[int, ...]:
        """The length of a container, or that along each axis in the pitched layout."""
        place = self.unwrapped()
        if place.type.kind not in ("list", "map", "set"):
            raise refusal("take the length of", self.name, f"a `{self.type.name}` has none")
        header = place.find().read()
        words = struct.unpack(f"<{len(header) // 8}Q", header)
        return words[2:] if place.type.detail == "pitched" else words[1:]

    def at(self, path: str) -> Place:
        """The place that `path` leads to from here. If it leads nowhere, `find` says why."""
        steps = [*_STEP.finditer(path)]
        if "".join(step[0] for step in steps) != path:
            raise InvalidArgumentError(f"{path!r} is not a path such as `[3].name`")
        own, followed, indices_left = self.type, self.path, 0
        for index, _, key, name in (step.groups() for step in steps):
            holder = own if indices_left else own.unwrapped()
            label = next(part for part in (index, key, name) if part is not None)
            if index is not None and int(index) < 0 and holder.kind == "list" and not indices_left:
                length = Place(self.whole, holder, followed).shape()[0]
                if int(index) + length < 0:
                    cause = f"index {index} is out of bounds for its length of {length}"
                    raise refusal("find a part of", self.whole.layout.name + followed, cause)
                label = str(int(index) + length)
            if indices_left:
                followed, indices_left = f"{followed}[{label}]", indices_left - 1
            elif holder.kind in ("struct", "union") and label in holder.labels:
                own = holder.parts[holder.labels.index(label)]
                followed += f".{label}.0" if holder.kind == "union" else f".{label}"
            elif index is not None and holder.kind in ("list", "array", "map", "set"):
                own, followed = holder.item, f"{followed}[{label}]"
                indices_left = (holder.numbers or [2])[0] - 1 if holder.has_rows else 0
            else:
                followed += f".{label}" if index is None else f"[{label}]"
        return Place(self.whole, own, followed)

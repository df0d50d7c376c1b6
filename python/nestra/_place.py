"""A whole value on a device, and a place in it.

Python has no borrows that could keep a part from outliving its memory. So a place is only a path,
which is followed again at each use.
"""

from __future__ import annotations

import re
import struct
from ast import literal_eval
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from . import _native
from ._context import Context
from ._errors import InvalidArgumentError, refusal
from ._from_arrow import Origin
from ._normalize import normalize
from ._type_table import TypeTable
from ._types import Type

#: A step of a path: an index or a key in brackets, or a name.
_STEP = re.compile(r"""\[((?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\]"'])+)\]|\.([^.\[\]]+)""")


@dataclass(eq=False)
class Whole:
    """An uploaded value. An update may give it another `root`."""

    context: Context
    table: TypeTable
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
    #: The path as the user wrote it, with keys in place of the positions of a map's entries.
    shown: str = ""

    @classmethod
    def of(cls, whole: Whole) -> Place:
        return cls(whole, whole.table.root)

    @property
    def name(self) -> str:
        """What messages call the place."""
        return self.whole.table.name + (self.shown or self.path)

    @property
    def is_root(self) -> bool:
        return not self.path and self.type is self.whole.table.root

    def find(self) -> _native.Part:
        """The part that is at the place now. For any but the root, this waits for launches."""
        root, index = self.whole.root, self.whole.table.indices[self.type]
        return root if self.is_root else root.find(self.path, index)

    def unwrapped(self) -> Place:
        """The place of the value inside any options and pointers."""
        return Place(self.whole, self.type.unwrapped(), self.path, self.shown)

    def shape(self) -> tuple[int, ...]:
        """The length of a container, or that along each axis in the pitched layout."""
        place = self.unwrapped()
        if place.type.kind not in ("list", "map", "set"):
            raise refusal("take the length of", self.name, f"a `{self.type.name}` has none")
        header = place.find().read()
        words = struct.unpack(f"<{len(header) // 8}Q", header)
        return words[2:] if place.type.detail == "pitched" else words[1:]

    def at(self, path: str) -> Place:
        """The place that `path` leads to from here now. If it leads nowhere, `find` says why."""
        if not path:
            return self
        steps = [*_STEP.finditer(path)]
        if "".join(step[0] for step in steps) != path:
            raise InvalidArgumentError(f"{path!r} is not a path such as `[3].name`")
        own, followed = self.type, self.path
        # The indices so far into a list of rows, whose layout takes all its indices together.
        indices: list[int] = []
        for step in steps:
            holder, label = own.unwrapped(), step[1] or step[2]
            place = Place(self.whole, holder, followed, self._after(path[: step.start()]))
            is_index = bool(step[1] and re.fullmatch(r"-?\d+", label))
            if holder.kind == "map" and step[1]:
                own, followed = holder.item.parts[1], f"{followed}[{place._rank(label)}].value"
            elif is_index and holder.kind in ("list", "array", "set"):
                indices.append(place._from_start(int(label), indices))
                if not holder.has_rows or len(indices) == (holder.numbers or [2])[0]:
                    own, followed, indices = holder.item, followed + _brackets(indices), []
            elif not indices and (at := _position(holder, step)) is not None:
                own, followed = holder.parts[at], f"{followed}.{holder.path_labels[at]}"
                followed += ".0" * (holder.kind == "union")
            else:
                followed += _brackets(indices) + (step[0] if is_index else "." + label.strip("\"'"))
                indices = []
        return Place(self.whole, own, followed + _brackets(indices), self._after(path))

    def _after(self, path: str) -> str:
        return (self.shown or self.path) + path

    def _from_start(self, index: int, before: list[int]) -> int:
        """What `index` is if it counts from the start, along the axis after the indices `before`."""
        if index >= 0:
            return index
        if before and self.type.detail == "interleaved":
            cause = "the rows of an `Interleaved` take no negative index"
            raise refusal("find a part of", self.name, cause)
        length = self.type.numbers[0] if self.type.kind == "array" else self.shape()[len(before)]
        if index + length < 0:
            cause = f"index {index} is out of bounds for its length of {length}"
            raise refusal("find a part of", self.name, cause)
        return index + length

    def _rank(self, text: str) -> int:
        """The position in this map of the key that `text` spells, by a binary search on the device."""
        whole, own, (length,) = self.whole, self.type.item.parts[0], self.shape()

        def ordered(key: object) -> Any:
            return normalize(whole.table, own, key, text, whole.context.memory_bytes)[0]

        def key_at(rank: int) -> Any:
            return ordered(Place(whole, own, f"{self.path}[{rank}].key").find().download())

        try:
            is_enum = own.kind == "enum"
            key = ordered(own.cls[text.rpartition(".")[2]] if is_enum else literal_eval(text))
        except (KeyError, SyntaxError, TypeError, ValueError):
            raise refusal("find a part of", self.name, f"{text} is no `{own.name}`") from None
        rank = bisect_left(range(length), key, key=key_at)
        if rank == length or key_at(rank) != key:
            raise refusal("find a part of", self.name, f"it has no key {text}")
        return rank


def _brackets(indices: list[int]) -> str:
    return "".join(f"[{index}]" for index in indices)


def _position(holder: Type, step: re.Match[str]) -> int | None:
    """Which field or variant of `holder` a step names, if any."""
    label = step[2] or step[1]
    with suppress(SyntaxError, ValueError):
        key: Any = literal_eval(label) if step[1] else label
        is_from_end = holder.cls is not dict and type(key) is int and -len(holder.parts) <= key < 0
        label = holder.labels[key] if holder.kind == "struct" and is_from_end else str(key)
    names = [holder.labels, holder.path_labels] if holder.kind in ("struct", "union") else []
    return next((each.index(label) for each in names if label in each), None)

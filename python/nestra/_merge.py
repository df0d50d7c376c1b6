"""Moves a downloaded value into the objects that the user already has.

Each list, dict, set, array and dataclass of the host value is overwritten in place. Anything else is
replaced by the downloaded object, and so is an object that occurs twice without being `Shared`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from . import _types
from ._classes import is_frozen, is_same_class
from ._errors import refusal
from ._from_arrow import is_columnar
from ._normalize import variant_of
from ._numbers import Array
from ._type_table import TypeTable
from ._types import Type

_LEAVES = ("number", "vector", "str", "enum", "array")


def merge(
    table: TypeTable, root: Type, host: object, download: Callable[[], Any], name: str
) -> None:
    """Makes `host` equal to what `download` gives. Paths call `host` by `name`."""
    overlapping: dict[int, Any] = {}
    while True:
        merger, fresh = _Merger(table, overlapping), download()
        if merger.merged(root, host, fresh) is not host:
            cause = f"{_describe(host)} cannot be made into {_describe(fresh)} in place"
            if is_columnar(host) or _describe(host) == _describe(fresh):
                cause = f"{_describe(host)} cannot be changed in place"
            raise refusal("download into", name, f"{cause}. Use `download()`")
        while merger.unfilled:
            merger.fill(*merger.unfilled.popleft())
        # Arrays that share memory have overwritten each other. They get memory of their own.
        lost = {id(old): old for old, new in merger.arrays if not _holds(old, new)}
        if not lost:
            return
        overlapping.update(lost)


def _describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        access = "an" if value.flags.writeable else "a read-only"
        return f"{access} array of {value.dtype} with the shape {value.shape}"
    return f"a `{type(value).__name__}`"


def _stacked(wanted: Type, new: Any, shape: tuple[int, ...]) -> Any:
    """`new` as an array, if it is a list of numbers, or lists of numbers that fill `shape`."""
    item = wanted
    while item.kind == "list" or (
        item.detail == "tuple" and len({it.cpp for it in item.parts}) == 1
    ):
        item = item.item
    if item.kind == "number":
        # Ragged rows make no array.
        with suppress(ValueError):
            array = np.array([*new], item.detail)
            if array.shape == shape or (item is wanted.item and not wanted.has_rows):
                return array
    return new


def _holds(old: Array, new: Array) -> bool:
    """Whether `old` still has the values of `new`, bit for bit."""
    if old.dtype.names:
        return all(_holds(old[name], new[name]) for name in old.dtype.names)
    return old.tobytes() == new.astype(old.dtype).tobytes()


def _is_unchanged(old: object, new: object) -> bool:
    """Whether an immutable object may keep `old` in place of `new`. NaN and -0.0 need the `repr`."""
    if isinstance(new, float | complex | np.inexact):
        return type(old) is type(new) and repr(old) == repr(new)
    is_leaf = isinstance(new, int | str | bytes | np.generic)
    return old is new or (is_leaf and type(old) is type(new) and bool(old == new))


class _Merger:
    """One pass over a host value. The arrays in `overlapping` are replaced, and not overwritten."""

    def __init__(self, table: TypeTable, overlapping: dict[int, Any]) -> None:
        #: The objects that are yet to be overwritten, each with its type and its new value.
        self.unfilled: deque[tuple[Type, Any, Any]] = deque()
        #: The arrays that have been overwritten and may overlap others, and their new values.
        self.arrays: list[tuple[Array, Array]] = []
        self._table, self._taken = table, dict(overlapping)
        #: For each downloaded shared object, that object and the one that stands for it.
        self._shared: dict[int, tuple[Any, Any]] = {}
        # A named tuple in a cycle cannot be made to point to the host's own objects.
        is_rigid = any(each.detail == "named" for each in table.recursive)
        self._keeps_shared = table.has_shared and not is_rigid

    def merged(self, wanted: Type, old: Any, new: Any) -> Any:
        """What is to stand where `old` is: `old` itself if it can be overwritten with `new`."""
        if new is None or wanted.kind in _LEAVES or is_columnar(new):
            return new
        if wanted.kind == "shared":
            if self._keeps_shared and id(new) not in self._shared:
                self._shared[id(new)] = new, self.merged(wanted.item, old, new)
            return self._shared[id(new)][1] if self._keeps_shared else new
        if wanted.kind in ("option", "box", "union"):
            index = variant_of(wanted, new) if wanted.kind == "union" else 0
            return self.merged(wanted.parts[index or 0], old, new)
        is_frozen_class = is_frozen(type(new))
        if isinstance(new, tuple) or is_frozen_class:
            if wanted not in self._table.recursive:
                return self._immutable(wanted, old, new)
            old = None
        if isinstance(old, np.ndarray) and old.dtype != object and isinstance(new, list | bytes):
            new = _stacked(wanted, new, old.shape)
        elif isinstance(old, list) and isinstance(new, np.ndarray) and wanted.item.kind == "number":
            new = new.tolist()
        if id(old) in self._taken or not _can_overwrite(old, new):
            if not self._keeps_shared or isinstance(new, np.ndarray | bytes | frozenset):
                return new
            # The new object's own shared pointers must lead to the objects that were kept.
            old = new
        self._taken[id(old)] = old
        self.unfilled.append((wanted, old, new))
        return old

    def _immutable(self, wanted: Type, old: Any, new: Any) -> Any:
        """Overwrites what a tuple or a frozen dataclass holds, and keeps it if that is enough."""
        source = old if is_same_class(type(new), type(old)) else new
        if isinstance(new, tuple):
            parts = wanted.parts * len(new) if wanted.kind == "list" else wanted.parts
            before, after = source if len(source) == len(new) else new, new
            source = before
        else:
            parts = wanted.parts
            before = tuple(getattr(source, label, None) for label in wanted.labels)
            after = tuple(getattr(new, label) for label in wanted.labels)
        if source is new and not self._keeps_shared:
            return new
        values = [*map(self.merged, parts, before, after)]
        if all(map(_is_unchanged, before, values)):
            return source
        if isinstance(new, tuple):
            return tuple.__new__(type(new), values)
        for label, value in zip(wanted.labels, values, strict=True):
            object.__setattr__(new, label, value)
        return new

    def fill(self, wanted: Type, old: Any, new: Any) -> None:
        """Overwrites `old` with `new`."""
        if isinstance(old, np.ndarray):
            old[...] = new
            self.arrays.append((old, new))
        elif wanted.kind == "list":
            item = _types.sequence(wanted.item) if wanted.has_rows else wanted.item
            if item.kind not in _LEAVES:
                before = [*old, *[None] * (len(new) - len(old))]
                new = [self.merged(item, *pair) for pair in zip(before, new, strict=False)]
            old[:] = new
        elif wanted.kind == "set":
            old.intersection_update(new)
            old.update(new)
        elif isinstance(old, dict):
            fields = dict(zip(wanted.labels, wanted.parts, strict=False))
            for key in old.keys() - new.keys():
                del old[key]
            for key, value in [*new.items()]:
                part = fields[key] if wanted.kind == "struct" else wanted.item.parts[1]
                old[key] = self.merged(part, old.get(key), value)
        else:
            for label, part in zip(wanted.labels, wanted.parts, strict=True):
                value = self.merged(part, getattr(old, label, None), getattr(new, label))
                object.__setattr__(old, label, value)


def _would_round(values: Array, dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` would round some of `values`. NumPy calls a cast from int64 to double safe."""
    if dtype.names:
        return any(_would_round(values[name], dtype[name].base) for name in dtype.names)
    is_cast = values.dtype.kind in "iu" and dtype.kind in "fc" and values.size > 0
    return is_cast and max(int(values.max()), -int(values.min())) > 2**53


def _can_overwrite(old: Any, new: Any) -> bool:
    if isinstance(new, np.ndarray):
        return (
            isinstance(old, np.ndarray)
            and old.flags.writeable
            and (old.shape, old.dtype.names) == (new.shape, new.dtype.names)
            and np.can_cast(new.dtype, old.dtype)
            and not _would_round(new, old.dtype)
        )
    if isinstance(new, list | dict | set | bytearray):
        return isinstance(old, type(new))
    return not isinstance(new, bytes | frozenset) and is_same_class(type(new), type(old))

"""Tells other ranks what a value is in Python: arrays or lists, and which classes.

A *note* in the header of the message says so, as a Python literal. It stands in a name that Rust's
ranks ignore. The note holds no code, and names only classes that the receiver has already imported.
"""

from __future__ import annotations

import sys
from ast import literal_eval
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ._errors import InvalidDataError
from ._file_entries import FileEntry
from ._from_arrow import Origin
from ._place import Place
from ._resolve import rebuild
from ._types import Type, reachable

#: A note starts with this.
_MARK = "python "
#: The most bytes in the header of a message.
_MAX_HEADER = 1 << 20
#: The class for each of the native half's containers.
_CONTAINERS = {1: list, 2: tuple, 4: np.ndarray, 8: bytes, 16: bytearray, 32: np.ndarray}
#: The fields of a `Type` that are literals.
_FIELDS = (
    "kind",
    "name",
    "labels",
    "detail",
    "numbers",
    "declared",
    "is_anonymous",
    "unit",
    "omitted",
)


def kinds_of(place: Place) -> tuple[Type, Origin | None]:
    """The type of `place` with the containers that were uploaded, as far as a note can tell them."""
    whole, copies = place.whole, {each: replace(each) for each in reachable([place.type])}
    met = whole.root.containers()
    for original, own in copies.items():
        own.parts = [copies[part] for part in own.parts]
        container = met[whole.table.indices[original]] if met else 0
        if own.restore:
            own.restore = _restorer(_describe_restorer(own.restore))
        elif own.kind == "list" and own.cls is not np.ndarray and container in _CONTAINERS:
            own.cls = _CONTAINERS[container]
            # The rows of a pitched list were separate arrays.
            own.restore = list if (own.detail, container) == ("pitched", 4) else None
    for own in copies.values():
        own.cls = own.unwrapped().cls
    return copies[place.type], Origin(whole.origin.kind) if place.is_root and whole.origin else None


def _describe_restorer(restore: Any) -> tuple[str, Any] | None:
    function = getattr(restore, "func", restore)
    # NumPy cannot describe a dtype whose fields overlap.
    with suppress(ValueError):
        if function is rebuild:
            return "rebuild", dtype_to_descr(restore.args[0])
        if function is np.asarray:
            return "convert", dtype_to_descr(restore.keywords["dtype"])
    return ("list", None) if function is list else None


def _restorer(described: tuple[str, Any] | None) -> Any:
    match described:
        case "rebuild", dtype:
            return partial(rebuild, descr_to_dtype(dtype))
        case "convert", dtype:
            return partial(np.asarray, dtype=descr_to_dtype(dtype))
    return described and list


def write_note(root: Type, origin: Origin | None) -> bytes:
    indices = {each: index for index, each in enumerate(reachable([root]))}
    types = [
        (
            [getattr(each, name) for name in _FIELDS],
            [indices[part] for part in each.parts],
            (each.cls.__module__, each.cls.__qualname__),
            _describe_restorer(each.restore),
        )
        for each in indices
    ]
    return f"{_MARK}{(types, origin and origin.kind)!a}".encode()


def read_note(entries: list[FileEntry]) -> tuple[Type | None, Origin | None]:
    """What `write_note` was given, if `entries` have a note."""
    notes = (name for kind, name, _ in entries if not _has_name(kind) and name.startswith(_MARK))
    if not (note := next(notes, None)):
        return None, None
    try:
        described, origin = literal_eval(note.removeprefix(_MARK))
        types = [
            Type(
                cls=_imported(*cls),
                restore=_restorer(restore),
                **dict(zip(_FIELDS, fields, strict=True)),
            )
            for fields, _, cls, restore in described
        ]
        for own, (_, parts, _, _) in zip(types, described, strict=True):
            own.parts = [types[at] for at in parts]
        return types[0], origin and Origin(origin)
    except (SyntaxError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        cause = "the message is damaged: its note on Python's types cannot be read"
        raise InvalidDataError(f"cannot receive a value: {cause}") from None


def _imported(module: str, path: str) -> Any:
    """The class at `path` in `module`, or `object` if this process has not imported one."""
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else object


def _has_name(kind: str) -> bool:
    return kind.partition(" ")[0] in ("struct", "union", "enum", "array")


def is_header(message: bytes) -> bool:
    """Whether `message` is a header, if none has come before. The messages before it are texts."""
    return message[4:8] == bytes(4)


def with_note(header: bytes, note: bytes) -> bytes:
    """`header` with the `note` as the name of the first type that has none of its own."""

    def number(at: int) -> int:
        return int.from_bytes(header[at : at + 8], "little")

    def after_text(at: int) -> int:
        return at + 8 + number(at)

    at = 8
    for _ in range(number(0) if len(header) + len(note) <= _MAX_HEADER else 0):
        name = after_text(at)
        if not _has_name(header[at + 8 : name].decode()):
            return header[:name] + len(note).to_bytes(8, "little") + note + header[name + 8 :]
        members = after_text(name)
        at = members + 8
        for _ in range(number(members)):
            at = after_text(at) + 8
        at += 3 * 8
    return header

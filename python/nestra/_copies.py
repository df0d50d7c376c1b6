"""Copies of a value: on a device, in a file, or in a pickle."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from . import _native
from ._context import Context
from ._errors import BackendError, InvalidArgumentError, MissingFileError
from ._file_entries import FileEntry
from ._file_types import table_of
from ._from_arrow import Origin
from ._place import Place, Whole
from ._resolve import resolve_open
from ._type_table import TypeTable
from ._types import Type

#: The open devices, oldest first, each with the process that has opened it and a name that no other has.
_OPEN: WeakKeyDictionary[Context, tuple[int, str]] = WeakKeyDictionary()


def opened(engine: _native.Engine) -> Context:
    """The context for a device that has just been opened. Unpickled values may go there."""
    context = Context(engine)
    _OPEN[context] = os.getpid(), uuid4().hex
    return context


class Destination:
    """Where a new value goes, and its type table. If there is none yet, it comes from the file and the `hint`."""

    def __init__(
        self, context: Context, table: TypeTable | None = None, hint: object = None
    ) -> None:
        self._context, self._table = context, table
        self._stated = None if hint is None else resolve_open(hint)

    def choose(
        self, entries: list[FileEntry] | None = None, sent: Type | None = None
    ) -> tuple[_native.Engine, _native.Types, str]:
        """What the native half needs, for a file with the types `entries`, whose sender has `sent`."""
        uploaded = self._context.uploaded
        self._table = self._table or table_of(entries or [], uploaded, self._stated, sent)
        return self._context.engine, self._table.native, self._table.name

    def place(self, root: _native.Part, origin: Origin | None = None) -> Place:
        """The place of the value that the native half has made."""
        assert self._table, "the native half has chosen the destination"
        self._context.remember(self._table.types)
        return Place.of(Whole(self._context, self._table, root, origin))


def open_contexts() -> dict[str, Context]:
    """The devices that this process has opened, by their names, with the oldest first."""
    return {
        name: context for context, (process, name) in [*_OPEN.items()] if process == os.getpid()
    }


def own_table(place: Place) -> TypeTable:
    """The type table of the value at `place`, as a whole value."""
    return place.whole.table if place.is_root else TypeTable(place.type)


def readable(place: Place) -> _native.Part:
    """The part at `place`, once other libraries have done their work on it."""
    place.whole.wait_for_consumers()
    return place.find()


def _containers(place: Place, table: TypeTable) -> bytes:
    """For each type of `table`, the containers in which the lists of `place` were uploaded."""
    met, indices = place.whole.root.containers(), place.whole.table.indices
    return bytes(met[indices[each]] for each in table.types) if met else b""


def copy(place: Place, context: Context) -> Place:
    table = own_table(place)
    destination = Destination(context, table)
    root = _native.copy(readable(place), destination.choose(), _containers(place, table))
    return destination.place(root, place.whole.origin if place.is_root else None)


def _method(file: object, name: str) -> Any:
    if isinstance(file, io.TextIOBase) or not hasattr(file, name):
        cause = f"it must be a path, or a file that is open in the mode `{name[0]}b`"
        raise InvalidArgumentError(f"cannot {name} a `{type(file).__name__}`: {cause}")
    return getattr(file, name)


def save(place: Place, file: Any) -> None:
    if isinstance(file, str | os.PathLike):
        try:
            _native.save_to_path(readable(place), os.fsdecode(file))
        except BackendError as error:
            if f"(os error {errno.ENOENT})" not in str(error):
                raise
            raise MissingFileError(*error.args) from None
        return
    _native.save(readable(place), _method(file, "write"))
    if hasattr(file, "flush"):
        file.flush()


def restore(context: Context, file: Any, hint: object) -> Place:
    destination = Destination(context, hint=hint)
    if not isinstance(file, str | os.PathLike):
        return destination.place(_native.restore(_method(file, "read"), destination.choose, b""))
    with _reading(file, open, file, "rb") as opened_file:
        read = partial(_reading, file, opened_file.read)
        return destination.place(_native.restore(read, destination.choose, b""))


def _reading(path: Any, function: Callable[..., Any], *arguments: object) -> Any:
    """Calls a `function` that opens or reads `path`, and raises its failure as a save would."""
    try:
        return function(*arguments)
    except (OSError, ValueError) as cause:
        kind = MissingFileError if isinstance(cause, FileNotFoundError) else BackendError
        reason = getattr(cause, "strerror", None) or cause
        raise kind(f'"{os.fsdecode(path)}" cannot be read: {reason}') from cause


def pickled(place: Place) -> tuple[Any, ...]:
    """The arguments of `unpickled`. Unlike a file, they have the classes and the containers of the value."""
    file, origin = io.BytesIO(), place.whole.origin if place.is_root else None
    save(place, file)
    # The function that makes a data frame again cannot be pickled.
    origin = origin and replace(origin, restore=None)
    device = _OPEN.get(place.whole.context, (0, ""))[1]
    return file.getvalue(), place.type, _containers(place, own_table(place)), origin, device


def unpickled(
    file: bytes, root: Type, containers: bytes, origin: Origin | None, device: str
) -> Place:
    """Puts a value on the device that it came from, or else on the oldest of this process, or a new one."""
    own = open_contexts()
    context = (
        own.get(device) or next(iter(own.values()), None) or opened(_native.Engine(False, None))
    )
    destination = Destination(context, TypeTable(root))
    return destination.place(
        _native.restore(io.BytesIO(file).read, destination.choose, containers), origin
    )

"""Uploads, updates and downloads: which way a value takes, and what happens if that way refuses it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from . import _native
from ._context import Context
from ._errors import (
    InvalidArgumentError,
    OutOfMemoryError,
    PoisonedError,
    refusal,
)
from ._from_arrow import Columns, NotColumnarError, is_columnar
from ._merge import merge
from ._normalize import Pools, normalize
from ._place import Place, Whole
from ._resolve import resolve
from ._to_arrow import to_arrow
from ._type_table import TypeTable
from ._types import has_pointers, reachable

#: A type is first inferred from this many values in each place. The upload checks all the others.
SAMPLE_SIZE = 16


def upload(context: Context, value: object, hint: object) -> Place:
    """Uploads `value` with the type for `hint`, which is `Any` if it is to be inferred."""
    if is_columnar(value):
        columns = Columns(value)
        root = columns.type() if hint is Any else resolve(hint, [columns])[0]
        whole = _send_columns(context, TypeTable(root), columns)
    else:
        whole = _send_inferred(context, value, hint)
    context.remember(whole.table.types)
    return Place.of(whole)


def _send_inferred(context: Context, value: object, hint: object) -> Whole:
    """Tries the type that a sample of the values gives, and then the one that all of them give."""
    try:
        root, has_inferred = resolve(hint, [value], SAMPLE_SIZE)
    except InvalidArgumentError:
        pass
    else:
        table = TypeTable(root)
        if not has_inferred:
            return _send(context, table, value)
        if whole := _send_directly(context, table, value):
            return whole
    return _send(context, TypeTable(resolve(hint, [value])[0]), value, is_new=True)


def _send_directly(context: Context, table: TypeTable, value: object) -> Whole | None:
    """Uploads `value` as it is, or returns None if it must be normalized first."""
    # Only the normalizer can find a cycle.
    if table.recursive:
        return None
    root = _native.upload_objects(context.engine, table.native, table.name, value, None)
    return root and Whole(context, table, root)


def _send_normal(context: Context, table: TypeTable, form: object, pools: Pools) -> Whole:
    root = _native.upload_objects(context.engine, table.native, table.name, form, pools)
    assert root, "a normal form is never refused"
    return Whole(context, table, root)


def _send(context: Context, table: TypeTable, value: object, is_new: bool = False) -> Whole:
    if whole := _send_directly(context, table, value):
        return whole
    form, pools = normalize(table, table.root, value, table.name, context.memory_bytes, is_new)
    return _send_normal(context, table, form, pools)


def _send_columns(context: Context, table: TypeTable, columns: Columns) -> Whole:
    try:
        chunks = columns.buffers(table.root)
    except NotColumnarError:
        whole = _send(context, table, columns.objects(as_arrays=False))
        columns.note_encoding(table.root)
    else:
        root = _native.upload_columns(context.engine, table.native, table.name, chunks)
        whole = Whole(context, table, root)
    whole.origin = columns.origin
    return whole


def update(place: Place, value: object) -> None:
    """Replaces the value at `place`. A value that is refused leaves the old one as it was."""
    whole, columns = place.whole, Columns(value) if is_columnar(value) else None
    context, table = whole.context, whole.table
    if place.is_root and not whole.exports:
        # New memory takes the value in one pass, with no need to check it first.
        with suppress(OutOfMemoryError):
            new = (
                _send_columns(context, table, columns) if columns else _send(context, table, value)
            )
            whole.root, whole.origin = new.root, new.origin
            return
    if columns:
        value = columns.objects(as_arrays=False) if place.is_root else columns
    form, pools = normalize(table, place.type, value, place.name, context.memory_bytes)
    whole.wait_for_consumers()
    if place.is_root:
        _update_in_place(place, form, pools)
        if columns:
            columns.note_encoding(table.root)
        whole.origin = columns.origin if columns else None
    else:
        _update_part(place, form)


def _update_in_place(place: Place, form: object, pools: Pools) -> None:
    """Updates a whole value in its own memory, and refuses to move an array that is exported."""
    whole = place.whole
    with suppress(PoisonedError):
        if whole.exports and whole.root.update_elements(form):
            return
    if exports := [*whole.exports]:
        # A plan depends on the shape alone, so a trial upload shows where everything would go.
        trial = _send_normal(whole.context, whole.table, form, pools)
        is_as_large = trial.root.value_bytes() == whole.root.value_bytes()
        for export in exports:
            if not (is_as_large and export.is_alike_in(Place.of(trial))):
                raise export.refusal("an update with another shape would move")
    whole.root = whole.root.update_whole(form, pools)


def _update_part(place: Place, form: object) -> None:
    part = place.find()
    if part.is_in_key():
        cause = "a key would leave its place in the order. Update the whole set"
        raise refusal("update", place.name, cause)
    if any(each.kind == "shared" for each in reachable([place.type])):
        raise refusal("update", place.name, "it holds shared objects. Update the whole value")
    if part.update_elements(form):
        return
    for export in [*place.whole.exports] if has_pointers(place.type) else []:
        if f"{export.place.path}.".startswith((f"{place.path}.", f"{place.path}[")):
            raise export.refusal(f"an update of `{place.name}` would move")
    part.update(form)


def download(place: Place) -> Any:
    whole, own = place.whole, place.type
    whole.wait_for_consumers()
    if place.is_root and whole.origin:
        return to_arrow(place.find(), own, place.name, whole.origin)
    part = place.find()
    dtype = own.item.dtype if own.cls is np.ndarray and own.detail == "rows" else None
    if dtype is not None and own.is_inferred and not own.restore:
        # A large array arrives fastest in its own memory. The length is not trusted.
        (length,) = place.shape()
        if length * dtype.itemsize <= part.value_bytes():
            numbers = np.empty(length, dtype)
            if part.overwrite_arrays(numbers):
                return numbers
    return part.download()


def download_into(place: Place, host: object) -> None:
    place.whole.wait_for_consumers()
    part = place.find()
    if not part.overwrite_arrays(host):
        merge(place.whole.table, place.type, host, part.download, place.name)

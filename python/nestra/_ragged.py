"""Converts between rows and the two flat arrays that other libraries use, without leaving the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._compiler import Source, package_source
from ._context import Context
from ._device_arrays import Column, host_array, import_array, is_array, is_on_host
from ._errors import InvalidArgumentError, KernelError, refusal
from ._from_arrow import is_columnar
from ._launch import Entry
from ._module import Module
from ._place import Place
from ._resolve import of_dtype
from ._transfer import download, upload
from ._type_table import definitions
from ._types import Type, has_pointers, reachable

#: How many rows one thread adds up.
GROUP = 128


def _entries(context: Context, file: str, **types: Type) -> dict[str, Entry]:
    """The functions in one of the package's own sources, compiled once for these `types`."""
    key = f"{file} {[it.cpp for it in types.values()]} {definitions(reachable(types.values()))}"
    if key not in context.modules:
        module = Module(context, Source(package_source(file), [], [], []), types)
        context.modules[key] = {name: Entry(module, name) for name in module.names()}
    entries: dict[str, Entry] = context.modules[key]
    return entries


def to_ragged(rows: Place) -> tuple[Place, Place]:
    context, own = rows.whole.context, rows.type
    is_rows = own.detail == "rows" and own.item.detail == "rows"
    if not is_rows or has_pointers(own.item.item):
        cause = f"a `{own.name}` is no list of lists of numbers in the default layout"
        raise refusal("make ragged arrays of", rows.name, cause)
    code, (count,) = _entries(context, "to_ragged.cu", T=own.item.item), rows.shape()
    totals = download(code["total"].map(count // GROUP + 1, [rows, GROUP], None, None))
    starts = upload(context, np.cumsum(totals) - totals, Any)
    offsets = code["offset"].map(count + 1, [rows, GROUP, starts], None, None)
    return code["value"].map(int(totals.sum()), [rows, offsets], own.item.item, None), offsets


def _flat(context: Context, array: Any, what: str) -> tuple[Any, Type, int]:
    """`array` as an argument for a pointer, with the type and the number of its elements."""
    if is_columnar(array) or isinstance(array, np.ndarray):
        array = upload(context, array, Any)
    elif not isinstance(array, Place | Column) and (not is_array(array) or is_on_host(array)):
        array = upload(context, host_array(array), Any)
    item: Type | None
    if isinstance(array, Place):
        is_flat = array.type.detail == "rows" and not has_pointers(array.type.item)
        item, shape = (array.type.item, array.shape()) if is_flat else (None, ())
    else:
        is_own = isinstance(array, Column)
        geometry = (
            array._geometry() if is_own else import_array(array, context, None, what).geometry
        )
        item, shape = of_dtype(geometry.dtype), geometry.shape
    if item is None or len(shape) != 1:
        raise InvalidArgumentError(f"{what} must be an array of numbers with one axis")
    return array, item, shape[0]


def from_ragged(context: Context, values: Any, offsets: Any) -> Place:
    values, item, count = _flat(context, values, "`values`")
    offsets, offset, length = _flat(context, offsets, "`offsets`")
    if "int" not in offset.detail or length == 0:
        raise InvalidArgumentError("`offsets` must be integers, one more than there are rows")
    # A failure of an earlier launch must not be taken for one of the offsets.
    context.engine.synchronize()
    row = _entries(context, "from_ragged.cu", T=item, Offset=offset)["row"]
    try:
        rows = row.map(length - 1, [values, count, offsets], None, None)
        context.engine.synchronize()
    except KernelError as error:
        raise InvalidArgumentError(f"`offsets` do not fit `values`: {error}") from None
    return rows

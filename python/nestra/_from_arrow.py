"""Takes Arrow and Awkward arrays apart into the buffers that the engine's `columnar` uploads.

Buffers are passed on as they are wherever Arrow's format is the engine's. pyarrow does the rest: it
imports other libraries' arrays, and decodes dictionaries and views.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _types
from ._errors import InvalidArgumentError, UnavailableError, refusal
from ._numbers import Array, Misfit, convert_array
from ._types import Type

Buffers = list[tuple[Array, int]]
#: Gives the path of the value with some index in an array.
Where = Callable[[int], str]


def optional_package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as cause:
        raise UnavailableError(f"this needs {name}. Run `pip install {name}`") from cause


def is_columnar(value: object) -> bool:
    cls = type(value)
    return (
        _is_awkward(cls) or hasattr(cls, "__arrow_c_array__") or hasattr(cls, "__arrow_c_stream__")
    )


def _is_awkward(cls: type) -> bool:
    return any(it.__module__ == "awkward.highlevel" and it.__name__ == "Array" for it in cls.mro())


@dataclass
class Form:
    """What an uploaded array was in Arrow, so that a download can make the same again."""

    #: The type of the array, and of each array that it was then decoded to.
    types: list[Any]
    dictionary: Any = None
    children: list[Form] = field(default_factory=list)


@dataclass
class Origin:
    """The kind of object that an upload came from: array, chunked, batch, table or awkward."""

    kind: str
    metadata: Any = None
    form: Form | None = None


class NotColumnar(Exception):
    """The stated type has another structure than the array, so the array goes value by value."""


class Columns:
    """A columnar value, as chunks of one Arrow type."""

    def __init__(self, value: Any) -> None:
        pa = optional_package("pyarrow")
        if _is_awkward(type(value)):
            kind = "awkward"
            value = optional_package("awkward").to_arrow(value, categorical_as_dictionary=True)
        elif isinstance(value, pa.Table | pa.RecordBatch):
            kind = "table" if isinstance(value, pa.Table) else "batch"
        elif hasattr(value, "__arrow_c_array__"):
            kind, value = "array", value if isinstance(value, pa.Array) else pa.array(value)
        elif isinstance(value, pa.ChunkedArray):
            kind = "chunked"
        else:
            value = pa.chunked_array(value)
            kind = "table" if pa.types.is_struct(value.type) else "chunked"
        self.origin = Origin(kind)
        if isinstance(value, pa.Table | pa.RecordBatch):
            self.origin.metadata = value.schema.metadata
            batches = value.to_batches() if isinstance(value, pa.Table) else [value]
            value = pa.chunked_array(
                [it.to_struct_array() for it in batches], pa.struct(value.schema)
            )
        self.chunks = value.chunks if isinstance(value, pa.ChunkedArray) else [value]
        self.chunks = self.chunks or [pa.nulls(0, value.type)]
        try:
            for chunk in self.chunks:
                chunk.validate()
        except pa.ArrowException as cause:
            raise InvalidArgumentError(f"cannot upload the damaged array: {cause}") from cause

    def type(self) -> Type:
        """The type that the schema gives."""
        return _types.sequence(_type_of(self.chunks[0].type, "value[0]"))

    def objects(self) -> list[Any]:
        return [value for chunk in self.chunks for value in chunk.to_pylist()]

    def buffers(self, root: Type) -> list[tuple[int, Buffers]]:
        """The length and the buffers of each chunk, as the elements of a `root`."""
        if (root.kind, root.detail) != ("list", "rows"):
            raise NotColumnar
        chunks, first, forms = [], 0, []
        for chunk in self.chunks:
            splitter = _Splitter(root)
            where = _indexed(lambda _: "value", np.array([-first]))
            forms.append(splitter.add(chunk, root.item, where, None))
            chunks.append((len(chunk), splitter.buffers))
            first += len(chunk)
        self.origin.form = forms[0]
        return chunks


def _decoded_type(arrow: Any) -> Any:
    """The type that an extension, a dictionary or a run-end encoding stands for, or else None."""
    pa = optional_package("pyarrow")
    if isinstance(arrow, pa.BaseExtensionType):
        return arrow.storage_type
    return arrow.value_type if isinstance(arrow, pa.DictionaryType | pa.RunEndEncodedType) else None


def _family(arrow: Any) -> str:
    """str, bytes, list, struct, union, or the name of a dtype. It is empty for any other type."""
    kind = str(arrow).replace("<", "[").partition("[")[0]
    for word, family in [("string", "str"), ("binary", "bytes"), ("list", "list"), ("map", "list")]:
        if word in kind:
            return family
    if kind.endswith(("struct", "union")):
        return kind.rpartition("_")[2]
    if kind.startswith(("time", "date", "duration")):
        return f"int{arrow.bit_width}"
    name = {"halffloat": "float16", "float": "float32", "double": "float64"}.get(kind, kind)
    return name if name in _types.NUMBERS else ""


def _type_of(arrow: Any, path: str) -> Type:
    while (decoded := _decoded_type(arrow)) is not None:
        arrow = decoded
    family, fields = _family(arrow), [arrow.field(i) for i in range(arrow.num_fields)]
    if family == "list":
        return _types.sequence(_type_of(fields[0].type, f"{path}[0]"))
    if family in ("struct", "union"):
        labels = [field.name for field in fields]
        if len({*labels}) < len(labels):
            raise refusal("upload", path, f"two fields of its Arrow type `{arrow}` have one name")
        parts = [_type_of(field.type, f"{path}.{field.name}") for field in fields]
        return _types.record(labels, parts) if family == "struct" else _types.union(parts)
    if family in ("str", "bytes"):
        return _types.text() if family == "str" else _types.binary()
    if not family:
        cause = f"the device has nothing like the Arrow type `{arrow}`. Cast it, or state a type"
        raise refusal("upload", path, cause)
    return _types.number(family)


def _numbers(array: Any, buffer: int, dtype: Any, count: int) -> Array:
    """`count` numbers of one of `array`'s own buffers, from where `array` begins."""
    if not len(array):
        return np.zeros(count, dtype)
    return np.frombuffer(array.buffers()[buffer], dtype, array.offset + count)[array.offset :]


def _indexed(where: Where, offsets: Array) -> Where:
    """The paths of the elements of lists that have `offsets`, which count from the first element."""

    def path(index: int) -> str:
        row = int(np.searchsorted(offsets, index, "right")) - 1
        return f"{where(row)}[{index - offsets[row]}]"

    return path


def _named(where: Where, label: str) -> Where:
    return lambda index: f"{where(index)}.{label}"


def _owned(where: Where, owners: Array) -> Where:
    return lambda index: where(owners[index])


class _Splitter:
    def __init__(self, root: Type) -> None:
        self.buffers: Buffers = []
        self._root = root

    def _put(self, numbers: Array) -> None:
        self.buffers.append((np.ascontiguousarray(numbers).view(np.uint8), numbers.itemsize))

    def add(self, array: Any, wanted: Type, where: Where, used: Array | None) -> Form:
        """Adds the buffers of `array`. A slot that is not `used` lies under a null, and may be null."""
        pa, form = optional_package("pyarrow"), Form([array.type])
        while _decoded_type(array.type) is not None:
            if isinstance(array.type, pa.DictionaryType):
                form.dictionary, array = array.dictionary, array.dictionary_decode()
            elif isinstance(array.type, pa.RunEndEncodedType):
                array = optional_package("pyarrow.compute").run_end_decode(array)
            else:
                array = array.storage
            form.types.append(array.type)
        family = _family(array.type)
        if wanted.kind == "option" and family != "union":
            valid = array.is_valid().to_numpy(zero_copy_only=False)
            self._put(valid)
            wanted, used = wanted.item, valid if used is None else valid & used
        elif array.null_count:
            nulls = array.is_null().to_numpy(zero_copy_only=False)
            if (nulls := nulls if used is None else nulls & used).any():
                raise self._null(wanted, where(int(nulls.argmax())))

        if wanted.kind == "number" and family in _types.NUMBERS:
            self._add_numbers(array, wanted, where, used)
        elif family in ("str", "bytes") and family == wanted.cls.__name__ and not wanted.has_rows:
            self._add_strings(array, family)
        elif family == "list" and (wanted.kind, wanted.detail) == ("list", "rows"):
            form.children = [self._add_lists(array, wanted.item, where, used)]
        elif family == wanted.kind == "struct" and sorted(wanted.labels) == sorted(
            field.name for field in array.type
        ):
            for label, part in zip(wanted.labels, wanted.parts, strict=True):
                form.children.append(self.add(array.field(label), part, _named(where, label), used))
        elif family == wanted.kind == "union" and _type_of(array.type, "").cpp == wanted.cpp:
            form.children = self._add_unions(array, wanted, where, used)
        else:
            raise NotColumnar
        return form

    def _null(self, wanted: Type, path: str) -> Exception:
        optional = _renamed(self._root, wanted)
        return refusal("upload", path, f"it is null. Fill the nulls, or state `{optional}`")

    def _add_numbers(self, array: Any, wanted: Type, where: Where, used: Array | None) -> None:
        if (dtype := _family(array.type)) == "bool":
            numbers = array.fill_null(False).to_numpy(zero_copy_only=False)
        else:
            numbers = _numbers(array, 1, dtype, len(array))
        if dtype != wanted.detail and used is not None:
            numbers = np.where(used, numbers, np.zeros(1, dtype))
        try:
            converted = convert_array(wanted, numbers)
        except Misfit as misfit:
            raise refusal("upload", where(int(misfit.steps[1:-1])), str(misfit)) from None
        self._put(numbers if converted is None else converted)

    def _add_strings(self, array: Any, family: str) -> None:
        if str(array.type) not in ("string", "binary", "large_string", "large_binary"):
            array = array.cast("large_string" if family == "str" else "large_binary")
        dtype = np.int64 if str(array.type).startswith("large") else np.int32
        offsets = _numbers(array, 1, dtype, len(array) + 1)
        self._put(offsets)
        self._put(np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] :])

    def _add_lists(self, array: Any, item: Type, where: Where, used: Array | None) -> Form:
        pa = optional_package("pyarrow")
        if isinstance(array, pa.ListArray | pa.LargeListArray):
            dtype = np.int32 if isinstance(array, pa.ListArray) else np.int64
            offsets = _numbers(array, 1, dtype, len(array) + 1)
            items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
        else:
            lengths = optional_package("pyarrow.compute").list_value_length(array).fill_null(0)
            offsets = np.concatenate([[0], np.cumsum(lengths.to_numpy(), dtype=np.int64)])
            items = array.flatten()
        self._put(offsets)
        used = None if used is None else np.repeat(used, np.diff(offsets))
        return self.add(items, item, lambda at: _indexed(where, offsets - offsets[0])(at), used)

    def _add_unions(self, array: Any, wanted: Type, where: Where, used: Array | None) -> list[Form]:
        positions = np.full(256, -1, np.int32)
        positions[array.type.type_codes] = range(len(wanted.parts))
        tags = positions[_numbers(array, 1, np.uint8, len(array))]
        is_dense = array.type.mode == "dense"
        indices = _numbers(array, 2, np.int32, len(array)) if is_dense else np.arange(len(array))
        self._put(tags)
        self._put(indices)
        forms = []
        for tag, part in enumerate(wanted.parts):
            owners = np.full(len(array.field(tag)), -1)
            own = np.flatnonzero((tags == tag) if used is None else (tags == tag) & used)
            owners[indices[own]] = own
            forms.append(self.add(array.field(tag), part, _owned(where, owners), owners >= 0))
        return forms


def _renamed(root: Type, optional: Type) -> str:
    """How to state `root` so that its part `optional` may be None."""
    if root is optional:
        return f"{root.name} | None"
    if optional not in _types.reachable([root]):
        return root.name
    parts = [
        _renamed(part, optional) for part in root.parts if root not in _types.reachable([part])
    ]
    if root.kind == "struct" and root.is_anonymous:
        fields = ", ".join(f"{label!r}: {it}" for label, it in zip(root.labels, parts, strict=True))
        return f"{{{fields}}}"
    if root.kind in ("list", "option") and parts:
        return f"list[{parts[0]}]" if root.kind == "list" else f"{parts[0]} | None"
    return f"{root.name} | None" if root.kind == "union" else f"{optional.name} | None"

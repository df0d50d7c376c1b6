"""Checks a value against its type, and converts it to the *normal form* that the native half takes.

The native half reads exact built-in classes directly, and refuses anything else. This is the slower
way for what it refuses. It may run any Python code, since it works on a copy of each container, and
it words the errors. It keeps a stack of its own, so data may have any depth.

| type | normal form |
|---|---|
| number, string | An exact built-in that fits |
| enum | The discriminant |
| list | A list or a tuple of normal forms, an array with the elements' dtype, or bytes |
| struct, fixed array, vector | A list of the parts |
| map, set | A sorted list of `[key, value]`, or of keys |
| option | None, or the value |
| union | `[index of the variant, value]` |
| box | `[value]` |
| shared pointer | The index of the object in the pool of that pointer type |
"""

from __future__ import annotations

import array
import reprlib
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence, ValuesView
from collections.abc import Set as AbstractSet
from dataclasses import MISSING, dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from . import _types
from ._classes import default_of, is_same_class
from ._errors import InvalidArgumentError, refusal
from ._from_arrow import Columns, Entries, is_columnar
from ._numbers import (
    ConversionError,
    all_fit,
    check_not_narrowed,
    check_units,
    convert_array,
    convert_number,
    mismatch,
    units_of,
)
from ._type_table import TypeTable
from ._types import Type

#: A longer path loses its middle.
MAX_STEPS = 24

#: An index, a key in a tuple of its own, or the text of any other step.
Step = int | tuple[Any] | str
#: Converts one container. It yields each child, and is sent that child's normal form.
Conversion = Generator[tuple[Step, Type, Any], Any, Any]
Pools = list[tuple[int, list[Any]]]


def normalize(
    table: TypeTable, root: Type, value: object, name: str, memory_bytes: int, is_new: bool = False
) -> tuple[Any, Pools]:
    """The normal form of `value`, whose path is `name`, and the pools of its shared objects.

    If the value `is_new`, the inferred types come from this very value, so they may narrow nothing.
    """
    normalizer = _Normalizer(table, memory_bytes, is_new)
    form = normalizer.convert(root, value, (None, [name]))
    while normalizer.waiting:
        pointer, target, trail = normalizer.waiting.popleft()
        normalizer.pools[pointer].append(normalizer.convert(pointer.item, target, trail, pointer))
    normalizer.check_sharing()
    return form, [(table.indices[pointer], pool) for pointer, pool in normalizer.pools.items()]


def variant_of(union: Type, value: object) -> int | None:
    """Which variant of `union` the `value` is: that of its very class, or else the first that fits."""
    tests: list[Callable[[Type], bool]] = [
        lambda part: (
            is_same_class(part.cls, type(value))
            and (part.detail != "dict" or (isinstance(value, dict) and {*part.labels} == {*value}))
        ),
        lambda part: (
            part.detail == "dict" and isinstance(value, dict) and {*part.labels} >= {*value}
        ),
        lambda part: isinstance(value, part.cls),
        lambda part: part.kind == "list" and isinstance(value, list | tuple | np.ndarray),
        lambda part: isinstance(value, np.generic) and isinstance(value.item(), part.cls),
        lambda part: part.cls is float and isinstance(value, int),
    ]
    targets = [part.unwrapped() for part in union.parts]
    return next((at for test in tests for at, part in enumerate(targets) if test(part)), None)


#: The way to a shared object: the trail of the object that led to it, and the steps from there.
Trail = tuple[Any, list[Step]]


def _path(trail: Trail | None) -> str:
    pieces = []
    while trail:
        trail, steps = trail
        pieces.append(steps)
    every = [step for steps in reversed(pieces) for step in steps if step != ""]
    if len(every) > MAX_STEPS:
        half = MAX_STEPS // 2
        every[half:-half] = [f" … {len(every) - MAX_STEPS} more steps … "]
    return "".join(
        step
        if isinstance(step, str)
        else f"[{step if isinstance(step, int) else reprlib.repr(step[0])}]"
        for step in every
    )


@dataclass(slots=True)
class _Container:
    """A container that is being converted, or has been. It keeps its `value`, and so its `id`."""

    value: Any
    conversion: Conversion | None
    form: Any = None
    #: The number of values in it, counting each as often as it will be copied.
    weight: int = 1


class _Normalizer:
    """The state of one conversion to the normal form."""

    def __init__(self, table: TypeTable, memory_bytes: int, is_new: bool) -> None:
        self.pools: dict[Type, list[Any]] = {}
        self.waiting: deque[tuple[Type, Any, Trail]] = deque()
        self._memory_bytes, self._is_new = memory_bytes, is_new
        self._containers: dict[tuple[int, Type], _Container] = {}
        #: For each shared pointer type, the index and the object for each `id`.
        self._shared: dict[Type, dict[int, tuple[int, Any]]] = {}
        #: The shared pointer type for each class that has one, and where it is held without one.
        self._pointers = {it.item: it for it in table.types if it.kind == "shared"}
        self._copies: list[tuple[Type, Any, Trail]] = []

    def convert(self, wanted: Type, value: Any, start: Trail, pointer: Type | None = None) -> Any:
        """The normal form of `value`, which may be the target of a shared `pointer`."""
        stack: list[_Container] = []
        steps: list[Step] = []
        try:
            while True:
                form: Any = None
                weight = 1
                while wanted.kind == "option" and value is not None:
                    wanted = wanted.item
                if self._is_new and wanted.is_inferred:
                    check_not_narrowed(wanted, value)
                if wanted.kind == "shared":
                    form = self._share(wanted, value, (start, steps))
                elif wanted.kind in _LEAVES:
                    form = _LEAVES[wanted.kind](wanted, value)
                else:
                    if wanted in self._pointers and (stack or pointer is None):
                        self._copies.append((wanted, value, (start, [*steps])))
                    known = self._containers.get((id(value), wanted))
                    if known is None:
                        stack.append(_Container(value, _CONTAINERS[wanted.kind](wanted, value)))
                        self._containers[id(value), wanted] = stack[-1]
                        steps.append("")
                        weight = 0
                    elif known.conversion:
                        name = wanted.unwrapped().name
                        raise ConversionError(
                            f"it contains itself. To keep a cycle, state `Shared[{name}]`"
                        )
                    else:
                        form, weight = known.form, known.weight
                while stack and (conversion := (top := stack[-1]).conversion):
                    top.weight += weight
                    steps[-1] = ""
                    try:
                        steps[-1], wanted, value = conversion.send(form)
                        break
                    except StopIteration as finished:
                        top.form, top.conversion = finished.value, None
                    form, weight = top.form, top.weight
                    if weight > self._memory_bytes:
                        raise ConversionError(
                            "it holds the same objects so often that their copies exceed the "
                            "device's memory. To copy each once, state `Shared[...]` for them"
                        )
                    del stack[-1], steps[-1]
                else:
                    return form
        except ConversionError as error:
            raise refusal("upload", _path((start, steps)) + error.steps, str(error)) from None
        except MemoryError:
            raise
        except Exception as cause:
            raise refusal(
                "upload", _path((start, steps)), f"reading it raised {cause!r}"
            ) from cause

    def _share(self, pointer: Type, value: Any, trail: Trail) -> int:
        known = self._shared.setdefault(pointer, {})
        if id(value) not in known:
            known[id(value)] = len(known), value
            self.pools.setdefault(pointer, [])
            self.waiting.append((pointer, value, (trail[0], [*trail[1]])))
        return known[id(value)][0]

    def check_sharing(self) -> None:
        """Refuses an object that is held both by a shared pointer and directly, as a second copy."""
        for target, value, trail in self._copies:
            pointer = self._pointers[target]
            if id(value) in self._shared.get(pointer, ()):
                cause = f"it is shared elsewhere, and would be a copy here. State `{pointer.name}`"
                raise refusal("upload", _path(trail), cause)


def _text(wanted: Type, value: Any) -> str:
    if not isinstance(value, str):
        raise mismatch(value, wanted)
    try:
        return str.encode(value).decode()
    except UnicodeEncodeError as error:
        raise ConversionError(
            f"its character {error.start} is a surrogate, which UTF-8 lacks"
        ) from None


def _member(wanted: Type, value: Any) -> int:
    if not is_same_class(wanted.cls, type(value)):
        raise mismatch(value, wanted)
    if value.name not in wanted.labels:
        raise ConversionError(
            f"{value!r} is not a single member of `{wanted.name}`. State `int` for flags"
        )
    return wanted.numbers[wanted.labels.index(value.name)]


def _vector(wanted: Type, value: Any) -> list[Any]:
    parts = _sized(wanted, value, wanted.numbers[0])
    return [convert_number(_types.number(wanted.detail), part) for part in parts]


def _as_array(value: Any) -> np.ndarray[Any, Any] | None:
    """`value` as a plain array, if it is some kind of array."""
    if is_columnar(value) or (isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)):
        return None
    is_array = hasattr(type(value), "__array__") or isinstance(value, array.array | memoryview)
    return np.asarray(value) if is_array and np.ndim(value) else None


def _decoded(wanted: Type, value: Any) -> Any:
    """The values of an Arrow array or its kin. NumPy's conversion would make floats of nulls."""
    try:
        columns = Columns.inside(value, str)
        if units_of(wanted):
            check_units(wanted, units_of(columns.type()))
        return columns.objects()
    except InvalidArgumentError as error:
        raise ConversionError(str(error).partition(": ")[2]) from error


def _elements(wanted: Type, value: Any) -> list[Any]:
    """A copy of the elements of `value`, which no other code can change."""
    if isinstance(value, np.ma.MaskedArray) and value.ndim:
        return list(value.tolist())
    if is_columnar(value):
        return list(_decoded(wanted, value))
    if (plain := _as_array(value)) is not None:
        return list(plain)
    if not isinstance(value, Sequence | ValuesView) or isinstance(value, str):
        raise mismatch(value, wanted)
    return list(value)


def _sized(wanted: Type, value: Any, length: int) -> list[Any]:
    parts = _elements(wanted, value)
    if len(parts) != length:
        raise ConversionError(f"it has {len(parts)} elements, and a `{wanted.name}` has {length}")
    return parts


def _each(item: Type, values: list[Any]) -> Conversion:
    if not all_fit(item, values):
        for index, value in enumerate(values):
            values[index] = yield index, item, value
    return values


def _list(wanted: Type, value: Any) -> Conversion:
    value = _decoded(wanted, value) if is_columnar(value) else value
    plain, rank = _as_array(value), wanted.numbers[0] if wanted.detail == "pitched" else 1
    if plain is not None and plain.ndim == rank and wanted.detail != "interleaved":
        converted = convert_array(wanted.item, plain)
        if converted is not None:
            return converted.view(wanted.item.dtype)
    if wanted.has_rows:
        return (yield from _rows(wanted, value))
    if isinstance(value, bytes | bytearray) and wanted.item.detail == "uint8":
        return (bytes if isinstance(value, bytes) else bytearray)(memoryview(value))
    if wanted.cls in (bytes, bytearray) and isinstance(value, list | tuple):
        raise mismatch(value, wanted)
    forms = yield from _each(wanted.item, _elements(wanted, value))
    return tuple(forms) if isinstance(value, tuple) else forms


def _rows(wanted: Type, value: Any) -> Conversion:
    if wanted.numbers == [3]:
        raise ConversionError(
            f"it must be an array with three axes, as the other `{wanted.name}` are"
        )
    rows, row_type = _elements(wanted, value), _types.sequence(wanted.item)
    yield from _each(row_type, rows)
    if len({isinstance(row, list | tuple) for row in rows}) > 1:
        yield from _each(row_type, rows := [list(row) for row in rows])
    for index, row in enumerate(rows if wanted.detail == "pitched" else ()):
        if len(row) != len(rows[0]):
            cause = f"it has {len(row)} elements and row 0 has {len(rows[0])}, but the rows of a "
            raise ConversionError(f"{cause}`{wanted.name}` have one length", f"[{index}]")
    return rows


def _fixed_array(wanted: Type, value: Any) -> Conversion:
    return _each(wanted.item, _sized(wanted, value, wanted.numbers[0]))


def _missing(wanted: Type, label: str, part: Type) -> Any:
    """What stands for a key that a dict lacks: the default of that field, or else None."""
    if (default := default_of(wanted.cls, label)) is not MISSING:
        return default
    if part.kind != "option":
        cure = f"If it may be missing, state `{part.operand} | None` for it"
        raise ConversionError(f"it lacks the key {label!r} of a `{wanted.name}`. {cure}")
    return None


def _fields(wanted: Type, value: Any) -> list[Any] | None:
    """The values of a struct's fields, or None if they are the attributes of `value`."""
    if isinstance(value, np.void) and value.dtype.names:
        named = {name: value[name] for name in value.dtype.names}
        value = [*named.values()] if wanted.detail == "tuple" else named
    if wanted.detail == "object" and is_same_class(wanted.cls, type(value)):
        return None
    if isinstance(value, Mapping) and wanted.detail != "tuple":
        entries = dict(value)
        for label, part in zip(wanted.labels, wanted.parts, strict=True):
            if label not in entries:
                entries[label] = _missing(wanted, label, part)
        for key in entries.keys() - wanted.labels:
            raise ConversionError(
                f"it has the key {reprlib.repr(key)}, which a `{wanted.name}` lacks"
            )
        return [entries[label] for label in wanted.labels]
    if wanted.detail == "object" and type(value).__name__ == wanted.cls.__name__:
        raise ConversionError(
            f"its class is another `{wanted.name}`, which has been defined again since"
        )
    if wanted.detail == "object" and isinstance(value, wanted.cls):
        name = type(value).__name__
        raise ConversionError(
            f"it is a `{name}`, and would come back as a `{wanted.name}`. State a union"
        )
    has_names = wanted.detail != "tuple" and type(value) is not wanted.cls
    if has_names and list(getattr(value, "_fields", wanted.labels)) != wanted.labels:
        raise mismatch(value, wanted)
    return _sized(wanted, value, len(wanted.parts))


def _struct(wanted: Type, value: Any) -> Conversion:
    fields, forms = _fields(wanted, value), []
    for index, (label, part) in enumerate(zip(wanted.labels, wanted.parts, strict=True)):
        step = index if wanted.detail == "tuple" else f".{label}"
        try:
            field = getattr(value, label) if fields is None else fields[index]
        except Exception as cause:
            raise ConversionError(f"reading it raised {cause!r}", f".{label}") from cause
        forms.append((yield step, part, field))
    return forms


def _sorted(forms: list[Any], key: Callable[[Any], Any]) -> list[Any]:
    forms.sort(key=key)
    for first, second in pairwise(map(key, forms)):
        if first == second:
            raise ConversionError(f"two of its keys are {reprlib.repr(first)} on the device")
    return forms


def _map(wanted: Type, value: Any) -> Conversion:
    if isinstance(value, Entries):
        entries = [[*entry.values()] for entry in value]
    elif isinstance(value, Mapping):
        entries = [[*entry] for entry in [*value.items()]]
    else:
        raise mismatch(value, wanted)
    for position, part in enumerate(wanted.item.parts):
        if not all_fit(part, [entry[position] for entry in entries]):
            for entry in entries:
                entry[position] = yield (entry[0],), part, entry[position]
    return _sorted(entries, itemgetter(0))


def _set(wanted: Type, value: Any) -> Conversion:
    if not isinstance(value, AbstractSet):
        raise mismatch(value, wanted)
    return _sorted((yield from _each(wanted.item, [*value])), lambda key: key)


def _union(wanted: Type, value: Any) -> Conversion:
    index = variant_of(wanted, value)
    if index is None:
        raise mismatch(value, wanted)
    return [index, (yield "", wanted.parts[index], value)]


def _box(wanted: Type, value: Any) -> Conversion:
    return [(yield "", wanted.item, value)]


_LEAVES: dict[str, Callable[[Type, Any], Any]] = {
    "number": convert_number,
    "str": _text,
    "enum": _member,
    "vector": _vector,
    "option": lambda *_: None,
}
_CONTAINERS: dict[str, Callable[[Type, Any], Conversion]] = {
    "list": _list,
    "array": _fixed_array,
    "struct": _struct,
    "map": _map,
    "set": _set,
    "union": _union,
    "box": _box,
}

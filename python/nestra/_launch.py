"""Checks the arguments of a launch against the kernel's parameters, and orders it with other work."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from . import _native, _types
from ._classes import is_enum, style_of
from ._compiler import Parameter, Signature
from ._device_arrays import Column, Export, Geometry, import_array, is_array
from ._errors import InvalidArgumentError
from ._module import Module
from ._normalize import normalize
from ._numbers import ConversionError, convert_number
from ._place import Place, Whole
from ._queues import Queue
from ._resolve import resolve
from ._streams import queue_of
from ._type_table import TypeTable, definitions
from ._types import Type, reachable

R = TypeVar("R")
Argument = bytes | tuple[_native.Part, int, bool]

_RESHAPES = (
    r"(push_back|atomic_push_back|emplace_back|pop_back|resize|reserve|clear|insert|erase|retain)"
)


class Entry:
    """One function of a module. Uploads are given to it as `Place`s."""

    def __init__(self, module: Module, name: str) -> None:
        self.module, self.name = module, name
        self._compiled: dict[Any, tuple[_native.Entry, Signature, dict[str, str]]] = {}

    def _find(
        self, arguments: Sequence[Any], is_kernel: bool, result: Type | None = None
    ) -> tuple[_native.Entry, Signature, dict[str, str]]:
        results = (result.cpp, *definitions(reachable([result])).values()) if result else None
        key = (is_kernel, results, *map(_key_of, arguments))
        if key not in self._compiled:
            types = [*map(_type_of, arguments)]
            self._compiled[key] = self.module.entry(self.name, is_kernel, types, result)
            self.module.context.loaded.append(self._compiled[key][0])
        return self._compiled[key]

    def launch(self, arguments: Sequence[Any], size: Any, shared_bytes: int, stream: Any) -> None:
        native, signature, known = self._find(arguments, True)
        call = _Call(self, known, queue_of(self.module.context, stream))
        call.run(signature, arguments, lambda *it: native.launch(it[0], size, shared_bytes, it[1]))

    def map(self, count: int, arguments: Sequence[Any], result: Type | None, stream: Any) -> Place:
        native, signature, known = self._find(arguments, False, result)
        real, context = signature.result, self.module.context
        assert real, "a function has a result"
        if result and (result.cpp != real.cpp or not _is_defined_as(result, known)):
            raise InvalidArgumentError(
                f"`{self.name}` returns a `{real.cpp}`, and `returns={result.name}` stands for a "
                f"`{result.cpp}`. State `returns={real.name}`"
            )
        item = result or real
        results = _types.sequence(item, np.ndarray if item.kind == "number" else list)
        results.is_inferred = item.kind == "number"
        table = TypeTable(results)
        call = _Call(self, known, queue_of(context, stream))
        name = (table.native, table.name)
        root = call.run(signature, arguments, lambda *it: native.map(it[0], count, name, it[1]))
        return Place.of(Whole(context, table, root))


def _key_of(argument: object) -> object:
    """A key that two arguments share if the same build of a source can take both."""
    if isinstance(argument, Place):
        return argument.whole.table.key, argument.is_root or argument.type.cpp
    return type(argument)


def _type_of(argument: object) -> Type | None:
    """The type of an upload, or of a value whose class the source may name."""
    if isinstance(argument, Place):
        return argument.type
    is_declared = style_of(type(argument)) or is_enum(type(argument))
    return resolve(Any, [argument])[0] if is_declared else None


def _is_defined_as(own: Type, known: dict[str, str]) -> bool:
    return definitions(reachable([own])).items() <= known.items()


class _Call:
    """The arguments of one launch, and what must be done around it."""

    def __init__(self, entry: Entry, known: dict[str, str], queue: Queue | None) -> None:
        self._entry, self._known, self._queue = entry, known, queue
        self._context = entry.module.context
        self._borrowed: list[object] = []
        #: The uploads that other libraries use too, and those of their arrays that may be reshaped.
        self._shared: list[Whole] = []
        self._at_risk: list[Export] = []

    def run(
        self,
        signature: Signature,
        arguments: Sequence[Any],
        queue: Callable[[list[Argument], _native.Stream | None], R],
    ) -> R:
        parameters, name = signature.parameters, self._entry.name
        if len(arguments) != len(parameters):
            listed = ", ".join(f"{it.cpp} {it.name}".strip() for it in parameters)
            raise InvalidArgumentError(
                f"`{name}` takes {len(parameters)} arguments ({listed}), and was given "
                f"{len(arguments)}"
            )
        converted = [*map(self._convert, range(len(parameters)), parameters, arguments)]
        if self._shared and not self._queue:
            self._shared[0].wait_for_consumers()
        self._entry.module.has_run = True
        queued = queue(converted, self._queue.native if self._queue else None)
        if self._queue:
            if self._borrowed:
                self._queue.keep(self._borrowed)
        elif self._borrowed or self._shared:
            # Nothing else could make the other library's later work wait for this launch.
            self._context.engine.synchronize()
        for export in self._at_risk:
            if not export.is_alike_in(Place.of(export.place.whole)):
                raise export.refusal(f"`{name}` has reshaped")
        return queued

    def _what(self, position: int, parameter: Parameter) -> str:
        name = f" (`{parameter.name}`)" if parameter.name else ""
        return f"argument {position + 1}{name} of `{self._entry.name}`"

    def _convert(self, position: int, parameter: Parameter, argument: Any) -> Argument:
        if isinstance(argument, Place) and parameter.writes is not None:
            return self._upload(position, parameter, argument)
        if parameter.writes is None and parameter.type.kind == "number":
            try:
                return np.array(
                    convert_number(parameter.type, argument), parameter.type.detail
                ).tobytes()
            except ConversionError:
                pass
        what, wanted = self._what(position, parameter), parameter.type
        if parameter.writes is None:
            if isinstance(argument, Place | Column):
                raise InvalidArgumentError(f"{what} is a `{wanted.cpp}`, so it cannot be an upload")
            return self._value(what, parameter, argument)
        if isinstance(argument, Column):
            address = self._numbers(what, parameter, argument._geometry())
            return self._pointer(what, argument._place, address, parameter, may_reshape=False)
        if argument is None:
            return bytes(8)
        if not is_array(argument):
            raise InvalidArgumentError(
                f"{what} is a `{parameter.cpp}`, and was given a `{type(argument).__name__}`. "
                f"Upload it first, with the type `{wanted.name}`"
            )
        array = import_array(argument, self._context, self._queue, what)
        if array.is_read_only and parameter.writes:
            raise InvalidArgumentError(f"{what} is a read-only array. Take a `const {wanted.cpp}*`")
        self._borrowed.append(array.owner)
        return self._numbers(what, parameter, array.geometry).to_bytes(8, "little")

    def _value(self, what: str, parameter: Parameter, argument: object) -> bytes:
        table, name = parameter.table, parameter.name or "value"
        if parameter.type.detail in ("complex64", "complex128") and isinstance(argument, tuple):
            argument = complex(*argument)
        try:
            form, _ = normalize(table, table.root, argument, name, self._context.memory_bytes)
        except InvalidArgumentError as error:
            inner = "" if error.path == name else f", at `{error.path}`"
            error.args = (f"cannot pass {what}{inner}: {str(error).partition('`: ')[2]}",)
            raise
        return _native.pack(table.native, form)

    def _numbers(self, what: str, parameter: Parameter, array: Geometry) -> int:
        """The address of `array`, if a pointer of the type `parameter` can point to its numbers."""
        wanted, dtype = parameter.type, array.dtype
        is_number = wanted.kind in ("number", "vector")
        # `float2` is a complex number, and also two floats.
        is_pair = {"complex64": "float32", "complex128": "float64"}.get(wanted.detail) == dtype.name
        if not is_number or not dtype.isnative or not (dtype.name == wanted.detail or is_pair):
            cure = f"Convert it to {wanted.detail}" if is_number else "Pass an upload"
            raise InvalidArgumentError(
                f"{what} is a `{parameter.cpp}`, and was given an array of {dtype}. {cure}"
            )
        if not array.is_contiguous:
            raise InvalidArgumentError(
                f"{what} is an array that is not contiguous. Copy it, or for a column state `Soa`"
            )
        parts = 2 if is_pair else (wanted.numbers or [1])[0]
        if array.address % (dtype.itemsize if parts == 3 else min(parts * dtype.itemsize, 16)):
            raise InvalidArgumentError(f"{what} is an array that is not aligned for `{wanted.cpp}`")
        return array.address

    def _upload(self, position: int, parameter: Parameter, place: Place) -> Argument:
        what, wanted, given = self._what(position, parameter), parameter.type.cpp, place.type
        self._context.check_owns(place.whole.context, what)
        if place.whole.table.definitions and not _is_defined_as(given, self._known):
            if given.cpp == wanted:
                raise InvalidArgumentError(
                    f"{what} has another definition of `{given.name}` than the other arguments or "
                    "the source. If a class has been defined again, upload the value again"
                )
        elif given.cpp == wanted:
            return self._pointer(what, place, place.find().address(), parameter)
        elif given.unwrapped().cpp == wanted:
            return self._pointer(what, place, place.unwrapped().find().address(), parameter)
        elif (given.kind, given.detail) == ("list", "rows") and given.item.cpp == wanted:
            address = place.at("[0]").find().address() if place.shape()[0] else 0
            return self._pointer(what, place, address, parameter, may_reshape=False)
        stated = parameter.type.name
        if given.kind == "list" and parameter.type.kind not in ("list", "str", "map", "set"):
            stated = f"list[{stated}]"
        cure = f"Upload it with the type `{stated}`, or change the parameter"
        for each in reachable([parameter.type], lambda it: not it.declared):
            if each.kind == "vector":
                cure = f"No annotation stands for `{each.cpp}`, so change the parameter"
                break
            if each.kind == "array" and each.dtype:
                dtype = f"np.dtype(({each.dtype.base.name!r}, {each.dtype.shape}))"
                cure = cure.replace(each.name, dtype)
        raise InvalidArgumentError(
            f"{what} is a `{parameter.cpp}`, and was given a `{given.name}`, which is a "
            f"`{given.cpp}`. {cure}"
        )

    def _pointer(
        self, what: str, place: Place, address: int, parameter: Parameter, may_reshape: bool = True
    ) -> Argument:
        whole = place.whole
        self._context.check_owns(whole.context, what)
        if exports := [*whole.exports]:
            self._shared.append(whole)
            for export in exports if parameter.writes and may_reshape else ():
                self._check_export(export, place, parameter)
        return whole.root, address, bool(parameter.writes)

    def _check_export(self, export: Export, place: Place, parameter: Parameter) -> None:
        """Refuses a kernel whose text shows that it reshapes `export`.

        Any other kernel that could reshape it is checked after its launch.
        """
        if not export.place.path.startswith(place.path):
            return
        declaration = self._entry.module.outline.functions.get(self._entry.name.partition("<")[0])
        body = declaration.body if declaration else ""
        label = re.findall(r"\w+", export.place.path[len(place.path) :] or parameter.name or "_")[
            -1
        ]
        if re.search(rf"\b{label}\s*\)?\s*(\.|->)\s*{_RESHAPES}\b", body):
            raise export.refusal(f"`{self._entry.name}` would reshape")
        self._at_risk.append(export)

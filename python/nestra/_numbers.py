"""Converts numbers and arrays to the types that were stated for them, and refuses what does not fit."""

import math
import operator
import reprlib
from typing import Any

import numpy as np

from ._types import NUMBERS, Type, reachable

Array = np.ndarray[Any, Any]

_RANGES = {
    name: range(np.iinfo(name).min, np.iinfo(name).max + 1) for name in NUMBERS if "int" in name
}
#: The least magnitude that rounds to infinity in each narrow type.
_OVERFLOWS = {"float16": 65520.0, "float32": 2.0**128 - 2.0**103, "complex64": 2.0**128 - 2.0**103}
#: For each kind of dtype, the kinds that convert to it.
_SOURCES = {"b": "b", "i": "biumM", "u": "biu", "f": "biuf", "c": "biufc"}


class ConversionError(Exception):
    """A value that does not have its type. `steps` lead from the value in question to the mistake."""

    def __init__(self, cause: str, steps: str = "") -> None:
        super().__init__(cause)
        self.steps = steps


def mismatch(value: object, wanted: Type) -> ConversionError:
    if value is None:
        cure = f"State `{wanted.operand} | None`"
        return ConversionError(f"it is None, but the type there is `{wanted.name}`. {cure}")
    cause = f"its class is `{type(value).__name__}`, but the type there is `{wanted.name}`"
    if isinstance(value, float) and wanted.detail in _RANGES:
        cause += ". Convert it with `int` or `round`"
    if wanted.kind == "number" and (isinstance(value, list) or bool(getattr(value, "ndim", 0))):
        cause += f". The type of a list of those is `list[{wanted.name}]`"
    return ConversionError(cause)


def check_not_narrowed(inferred: Type, value: Any) -> None:
    """Refuses a `value` that would be rounded to a type which was `inferred` from other values.

    That happens to a field of a class, which has one type wherever the class occurs.
    """
    if inferred.kind == "number" and type(value) is not inferred.cls:
        _check_dtype(inferred, np.asarray(value))
    elif inferred.cls is np.ndarray:
        _check_dtype(inferred.item, np.asarray(value))


def _check_dtype(item: Type, given: Array) -> None:
    if item.kind == "array":
        _check_dtype(item.item, given)
    for label, part in zip(item.labels, item.parts, strict=False):
        if label in (given.dtype.names or ()):
            _check_dtype(part, given[label])
    is_float = item.kind == "number" and np.dtype(item.detail).kind in "fc"
    if is_float and given.size and given.dtype.kind in "iufc" and given.dtype.name != item.detail:
        cause = f"it holds {given.dtype.name}, but this field holds {item.detail} elsewhere"
        raise ConversionError(f"{cause}. Annotate the field in full")


def check_units(wanted: Type, given: list[str]) -> None:
    """Refuses dates or times in other units than those that a download would give them."""
    if (units := units_of(wanted)) and given and units != given:
        raise ConversionError(
            f"it counts in {', '.join(given)}, and not in {', '.join(units)}. Convert it"
        )


def units_of(root: Type) -> list[str]:
    return [each.unit for each in reachable([root]) if each.unit]


def _too_large(value: object, wanted: Type, steps: str = "") -> ConversionError:
    is_huge = isinstance(value, int) and value.bit_length() > 256
    shown = "an integer of this size" if is_huge else reprlib.repr(value)
    return ConversionError(f"{shown} does not fit in `{wanted.name}`", steps)


def convert_number(wanted: Type, value: Any) -> Any:
    """`value` as one of Python's own numbers that fits in `wanted`."""
    dtype, cls = wanted.detail, NUMBERS[wanted.detail][1]
    if type(value) is not cls:
        value = _as_builtin(wanted, cls, value)
    if cls is int and value not in _RANGES[dtype]:
        raise _too_large(value, wanted)
    if dtype in _OVERFLOWS and any(
        _OVERFLOWS[dtype] <= abs(part) < math.inf for part in (value.real, value.imag)
    ):
        raise _too_large(value, wanted)
    return np.float16(value) if dtype == "float16" else value


def _as_builtin(wanted: Type, cls: type, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        is_plain = value.ndim == 0 and not np.ma.is_masked(value)
        if not is_plain or value.dtype.kind not in _SOURCES[np.dtype(wanted.detail).kind]:
            raise mismatch(value, wanted)
        value = cls(
            _convert_numbers(wanted, np.asarray(value)) if value.dtype.kind in "mM" else value
        )
    methods = {int: ["__index__"], float: ["__index__", "__float__"], bool: []}.get(
        cls, ["__index__", "__float__", "__complex__"]
    )
    if type(value) is cls:
        return value
    if not any(hasattr(type(value), method) for method in methods):
        raise mismatch(value, wanted)
    try:
        if isinstance(value, float):
            value = float.__float__(value)
        return int(operator.index(value)) if cls is int else cls(value)
    except OverflowError:
        raise _too_large(value, wanted) from None


def all_fit(wanted: Type, values: list[Any]) -> bool:
    """True if `values` surely need no conversion. This is far quicker than converting each."""
    if wanted.kind != "number" or not values:
        return not values
    dtype, cls = wanted.detail, NUMBERS[wanted.detail][1]
    if {*map(type, values)} != {cls} or wanted.cls is not cls or dtype in ("float16", "complex64"):
        return False
    if cls is int:
        return min(values) in _RANGES[dtype] and max(values) in _RANGES[dtype]
    return dtype != "float32" or max(map(abs, values)) < _OVERFLOWS[dtype]


def convert_array(item: Type, values: Array) -> Array | None:
    """`values` with the dtype of `item`, or None if they must be converted one by one."""
    dtype = item.dtype
    if dtype is None or dtype.subdtype:
        return None
    if values.dtype == dtype or not values.size:
        return values if values.size else np.empty(values.shape, dtype)
    if item.kind == "number":
        return _convert_numbers(item, values) if values.dtype.kind != "O" else None
    names = values.dtype.names or ()
    sources = names if item.detail == "tuple" else item.labels
    if sorted(names) != sorted(sources) or len(names) != len(item.labels):
        return None
    converted = np.zeros(values.shape, dtype)
    for source, label, part in zip(sources, item.labels, item.parts, strict=True):
        while part.kind == "array":
            part = part.item
        try:
            field = convert_array(part, values[source])
        except ConversionError as error:
            indices = error.steps.split("]", values.ndim)
            error.steps = "]".join(indices[:-1]) + f"].{label}{indices[-1]}"
            raise
        if field is None or field.shape != converted[label].shape:
            return None
        converted[label] = field
    return converted


def _convert_numbers(item: Type, values: Array) -> Array:
    dtype = np.dtype(item.detail)
    if values.dtype.kind not in _SOURCES[dtype.kind]:
        cause = f"it is in an array of {values.dtype}, but the type there is `{item.name}`"
        raise ConversionError(cause, "[0]" * values.ndim)
    if values.dtype.kind in "mM":
        check_units(item, [values.dtype.name])
        values = values.astype(np.int64)
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        if np.can_cast(values.dtype, dtype):
            return converted
        if dtype.kind in "fc":
            lost = np.isfinite(values) & ~np.isfinite(converted)
        else:
            lost = (converted.astype(values.dtype) != values) | ((converted < 0) != (values < 0))
    if lost.any():
        at = np.unravel_index(lost.argmax(), lost.shape)
        raise _too_large(values[at].item(), item, "".join(f"[{index}]" for index in at))
    return converted

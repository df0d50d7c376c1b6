"""Types as nestra sees them: what a value is on the device, and what it is in Python."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from . import _native

#: For each dtype of numbers, what messages call it, and Python's class for it.
NUMBERS: dict[str, tuple[str, type]] = {
    "bool": ("bool", bool),
    "int8": ("i8", int),
    "int16": ("i16", int),
    "int32": ("i32", int),
    "int64": ("int", int),
    "uint8": ("u8", int),
    "uint16": ("u16", int),
    "uint32": ("u32", int),
    "uint64": ("u64", int),
    "float16": ("f16", float),
    "float32": ("f32", float),
    "float64": ("float", float),
    "complex64": ("c64", complex),
    "complex128": ("complex", complex),
}
_SCALARS = {dtype: names for dtype in NUMBERS if (names := _native.cpp_names(dtype))}
#: What C++ calls each dtype of numbers. A complex number is a vector of two there.
CPP_NUMBERS = {dtype: name for dtype, (name, _) in _SCALARS.items()} | {
    "complex64": "float2",
    "complex128": "double2",
}
#: The dtype of the parts of CUDA's vectors, by their names without the length.
VECTORS = {stem: dtype for dtype, (_, stem) in _SCALARS.items() if stem}
#: The kinds of type that hold one value, and that a path goes through by itself.
WRAPPERS = ("option", "box", "shared")
_TEMPLATES = {"rows": "Vec", "shared": "Rc", "struct": "Tuple"}


@dataclass(eq=False, repr=False)
class Type:
    """One type. A class that contains itself makes a cycle of these."""

    #: number, vector, str, array, list, map, set, option, box, shared, struct, union or enum.
    kind: str
    #: The class of the values that a download makes.
    cls: Any
    #: What messages call the type.
    name: str
    #: The types of the elements, the fields or the variants.
    parts: list[Type] = field(default_factory=list)
    #: The names of the fields, the variants or the members.
    labels: list[str] = field(default_factory=list)
    #: The dtype of a number or of a vector's parts, the layout of a list, or how a struct holds its
    #: fields: as a tuple, a named tuple, a dict or an object.
    detail: str = ""
    #: The length of an array or a vector, the rank of a pitched list, or an enum's discriminants.
    numbers: list[int] = field(default_factory=list)
    #: What kernels call a struct, a union or an enum. A tuple has no such name.
    declared: str | None = None
    #: Whether nestra made up that name.
    is_anonymous: bool = False
    #: Whether the type comes from some values, so that values of another class are a mistake.
    is_inferred: bool = False
    #: Whether an annotation leaves it to a file: any type in place of a number, the rank of an array,
    #: or a struct in place of a map.
    is_open: bool = False
    #: The type of NumPy or of Arrow, for an integer that was inferred from dates or times.
    unit: str = ""
    #: The keys that a `TypedDict` does not require. A download omits them where they are None.
    omitted: list[str] = field(default_factory=list)
    #: Turns a downloaded list or array into the kind of array that was uploaded.
    restore: Callable[[Any], Any] | None = None

    @property
    def item(self) -> Type:
        """The only part."""
        return self.parts[0]

    @property
    def cpp(self) -> str:
        """How C++ writes the type."""
        if self.declared:
            return self.declared
        if self.kind == "number":
            return CPP_NUMBERS[self.detail]
        if self.kind == "vector":
            return self.name
        if self.kind == "str":
            return "nestra::String"
        word = self.detail if self.kind == "list" else self.kind
        parts = self.item.parts if self.kind == "map" else self.parts
        arguments = [*(part.cpp for part in parts), *map(str, self.numbers)]
        return f"nestra::{_TEMPLATES.get(word, word.title())}<{', '.join(arguments)}>"

    @property
    def definition(self) -> str:
        """What kernels see inside a declared type. Types that agree in this are one in C++."""
        return f"{self.kind} {self.labels} {[part.cpp for part in self.parts]} {self.numbers}"

    @property
    def has_rows(self) -> bool:
        """Whether the type is a list whose layout holds rows of `item`, and not `item` itself."""
        return self.kind == "list" and self.detail in ("pitched", "interleaved")

    @cached_property
    def dtype(self) -> np.dtype[Any] | None:
        """The dtype whose values have the type's device bytes, if there is one."""
        laid_out = _lay_out(self)
        return laid_out[0] if laid_out else None

    @property
    def operand(self) -> str:
        """The name as it can stand beside `|`, which Python does not allow for a bare dict."""
        return f"dict[{self.name}]" if self.kind == "struct" and self.is_anonymous else self.name

    @cached_property
    def path_labels(self) -> list[str]:
        """The labels as the engine's paths have them: that of C++ if a label holds a `.` or a `[`."""
        pairs = zip(self.labels, identifiers(self.labels), strict=True)
        return [label if re.fullmatch(r"\w[^.\[]*", label) else name for label, name in pairs]

    def unwrapped(self) -> Type:
        """The type inside any options and pointers."""
        return self.item.unwrapped() if self.kind in WRAPPERS else self


def number(dtype: str, cls: type | None = None, unit: str = "") -> Type:
    """A number, whose values are Python's own unless `cls` is NumPy's class for them."""
    name, builtin = NUMBERS[dtype]
    return Type("number", cls or builtin, name, detail=dtype, unit=unit)


def vector(dtype: str, length: int) -> Type | None:
    """CUDA's vector of `length` numbers, if there is one."""
    names = [
        f"{stem}{length}" for stem, own in VECTORS.items() if own == dtype and 2 <= length <= 4
    ]
    return Type("vector", tuple, names[0], detail=dtype, numbers=[length]) if names else None


def text() -> Type:
    return Type("str", str, "str")


def sequence(item: Type, cls: type = list, layout: str = "rows", rank: int = 2) -> Type:
    """A list of `item`, or of rows of `item` in the pitched and the interleaved layout."""
    if layout != "rows":
        name = f"{layout.title()}[{item.name}]"
    elif cls in (bytes, bytearray):
        name = cls.__name__
    else:
        name = f"tuple[{item.name}, ...]" if cls is tuple else f"list[{item.name}]"
    numbers = [rank] if layout == "pitched" else []
    return Type("list", cls, name, [item], detail=layout, numbers=numbers)


def binary(cls: type = bytes) -> Type:
    return sequence(number("uint8"), cls)


def fixed_array(item: Type, length: int) -> Type:
    return Type("array", list, f"{item.name}[{length}]", [item], numbers=[length])


def mapping(key: Type, value: Type) -> Type:
    entry = tuple_of([key, value])
    entry.labels = ["key", "value"]
    return Type("map", dict, f"dict[{key.name}, {value.name}]", [entry])


def set_of(key: Type, cls: type = set) -> Type:
    return Type("set", cls, f"{cls.__name__}[{key.name}]", [key])


def wrapper(kind: str, item: Type) -> Type:
    """An option of `item`, or a pointer to it."""
    names = {"option": f"{item.operand} | None", "shared": f"Shared[{item.name}]"}
    return Type(kind, item.cls, names.get(kind, item.name), [item])


def optional(item: Type) -> Type:
    return item if item.kind == "option" else wrapper("option", item)


def tuple_of(parts: list[Type]) -> Type:
    name = f"tuple[{', '.join(part.name for part in parts) or '()'}]"
    return Type("struct", tuple, name, parts, [str(i) for i in range(len(parts))], "tuple")


def record(labels: Sequence[str], parts: list[Type]) -> Type:
    """A struct that has no class of its own. Its values are dicts."""
    fields = ", ".join(f"{label!r}: {part.name}" for label, part in zip(labels, parts, strict=True))
    return _anonymous("Record", Type("struct", dict, f"{{{fields}}}", parts, [*labels], "dict"))


def union(parts: list[Type]) -> Type:
    labels = identifiers(re.sub(r"\W+", " ", part.name).strip() for part in parts)
    name = " | ".join(part.operand for part in parts)
    return _anonymous("Union", Type("union", object, name, parts, labels))


def _anonymous(stem: str, unnamed: Type) -> Type:
    unnamed.declared = f"{stem}_{zlib.crc32(unnamed.definition.encode()):08x}"
    unnamed.is_anonymous = True
    return unnamed


def identifiers(labels: Iterable[str]) -> list[str]:
    """Makes distinct identifiers of `labels`. A number stays, since a tuple's fields are numbers."""
    made: dict[str, None] = {}
    labels = [*labels]
    given = {*labels}
    for label in labels:
        name = re.sub(r"\W", "_", label)
        if not (name.isidentifier() or (name.isascii() and name.isdigit())):
            name = f"_{name}"
        suffix = ""
        while name in made or (name != label and name in given):
            name, suffix = f"_{name}_{suffix}", str(len(made))
        made[name] = None
    return [*made]


def reachable(roots: Iterable[Type], follow: Callable[[Type], bool] | None = None) -> list[Type]:
    """`roots`, and all types that they lead to through those that `follow` accepts."""
    found = list(dict.fromkeys(roots))
    known = set(found)
    for each in found:
        if follow is None or follow(each):
            new = [part for part in dict.fromkeys(each.parts) if part not in known]
            known.update(new)
            found += new
    return found


def is_inline(holder: Type) -> bool:
    """Whether the parts of `holder` lie inside it, with no pointer between."""
    return holder.kind in ("struct", "union", "option", "array")


def has_pointers(root: Type) -> bool:
    plain = ("number", "vector", "enum")
    return not all(is_inline(each) or each.kind in plain for each in reachable([root], is_inline))


def _lay_out(item: Type) -> tuple[np.dtype[Any], int] | None:
    """The dtype of `item`, and its alignment on the device, which is not always NumPy's."""
    if item.kind == "number":
        dtype = np.dtype(item.detail)
        return dtype, dtype.itemsize
    if item.kind == "array" and item.numbers[0] and (inner := _lay_out(item.item)):
        return np.dtype((inner[0].base, (item.numbers[0], *inner[0].shape))), inner[1]
    if item.kind != "struct" or not item.parts or "" in item.labels:
        return None
    formats, offsets, end, align = [], [], 0, 1
    for part in item.parts:
        if not (inner := _lay_out(part)):
            return None
        formats.append(inner[0])
        offsets.append(end + -end % inner[1])
        end, align = offsets[-1] + inner[0].itemsize, max(align, inner[1])
    size = end + -end % align
    fields: Any = {"names": item.labels, "formats": formats, "offsets": offsets, "itemsize": size}
    return np.dtype(fields), align

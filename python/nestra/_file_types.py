"""Works out Python's type for a file or a message, neither of which is trusted.

The file tells what is on the device. A *hint* tells what that is in Python, such as an array or a list.
Hints come from a stated type, from the annotations of a class that the file names, or from a sender.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from . import _types
from ._classes import field_names, is_enum, style_of
from ._errors import InvalidDataError
from ._file_entries import COMPLEX, DTYPES, FileEntry, count_uses, matches, parts_of, reached
from ._made_classes import made_class
from ._resolve import rebuild, resolve_open
from ._scope import namespaces
from ._type_table import TypeTable
from ._types import WRAPPERS, Type, reachable

#: The most types in a file, the most fields and variants of all together, and the most types that there
#: are if each is written out wherever it is used.
MAX_TYPES, MAX_PARTS, MAX_USES = 1000, 5000, 100_000
#: The most characters in the names of all types. A name spells out the types inside.
MAX_TEXT = 1 << 22

_TOO_LARGE = "it is too large, unless it is stated in full"


def table_of(
    entries: list[FileEntry],
    uploaded: dict[str, Type],
    stated: Type | None,
    sent: Type | None = None,
) -> TypeTable:
    """The type table for `entries`. A class of that name is looked for in the caller's code, then in `uploaded`.

    Where the `stated` type is not the file's, the type table has the stated one, which the engine then refuses.
    """
    if entries and entries[0][0].startswith("c++"):
        raise InvalidDataError(
            "cannot restore a value: the file holds another type: it was saved from C++"
        )
    hints = reachable([stated] if stated else [])
    is_full = not any(each.is_open for each in hints)
    try:
        is_too_large = _is_too_large(entries)
        # Python has other ways than Rust's to state these kinds.
        is_plain = not any(kind.startswith(("array", "box", "union")) for kind, _, _ in entries)
        if stated and is_full and (is_plain or is_too_large):
            return TypeTable(stated)
        if is_too_large:
            raise ValueError(_TOO_LARGE)
        table = TypeTable(_Reader(entries, uploaded, {*hints}).type(0, False, stated or sent))
        if not (stated and is_full):
            _check_unambiguous(table)
        return table
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as cause:
        # Most of these come from `enum` and `dataclasses`, which are given the file's names.
        message = f"cannot restore a value: the file holds a type that Python has not: {cause}"
        raise InvalidDataError(message) from None


def _is_too_large(entries: list[FileEntry]) -> bool:
    parts = sum(len(parts_of(entry)) for entry in entries)
    return len(entries) > MAX_TYPES or parts > MAX_PARTS or count_uses(entries, 0, {}) > MAX_USES


def _check_unambiguous(table: TypeTable) -> None:
    """Refuses an option or a union of which two different values would be equal in Python."""
    paths = {table.root: table.name}
    for holder in table.types:
        for at, part in enumerate(holder.parts):
            step = "" if holder.kind in WRAPPERS else "[]"
            paths.setdefault(
                part, paths[holder] + (f".{holder.labels[at]}" if holder.labels else step)
            )
        if holder.kind == "option" and (type(None), None) in _looks(holder.item):
            raise ValueError(
                f"`{paths[holder]}` is an option of an option, whose `None` and `Some(None)` would "
                "both be `None`. In Rust, put the inner option in a struct"
            )
        owners: dict[object, str] = {}
        for label, part in zip(holder.labels, holder.parts, strict=False):
            for look in _looks(part) if holder.kind == "union" else ():
                if owners.setdefault(look, label) != label:
                    raise ValueError(
                        f"the variants `{owners[look]}` and `{label}` of `{holder.name}` can both be "
                        f"of the class `{look[0].__name__}`. State a type that tells them apart, or in Rust "
                        f"name the field of one, as in `{label} {{ value: … }}`"
                    )


def _looks(root: Type) -> list[tuple[type, object]]:
    """What a value of `root` can be in Python: each class, with its keys if that is `dict`."""
    inside = reachable([root], lambda each: each.kind in (*WRAPPERS, "union"))
    return [
        (type(None), None)
        if each.kind == "option"
        else (each.cls, frozenset(each.labels) if each.cls is dict else None)
        for each in inside
        if each.kind not in ("box", "shared", "union")
    ]


def _sequence(item: Type, layout: str, rank: int, is_key: bool, hint: Type | None) -> Type:
    """A list of `item` in the container that `hint` has, if that can hold it."""
    fits_array = item.dtype is not None and item.kind != "array"
    if hint and hint.is_open and layout == "rows" and item.detail in ("object", "named"):
        # An array that was uploaded with a dtype of records has no class for them.
        fits_array = False
    is_bytes = (item.kind, item.detail) == ("number", "uint8")
    allowed: list[type]
    if is_key:
        allowed = [bytes, tuple] if is_bytes else [tuple]
    elif layout == "pitched" and fits_array and rank == 3:
        allowed = [np.ndarray]
    else:
        allowed = [list, tuple, *[bytes, bytearray] * is_bytes, *[np.ndarray] * fits_array]
    if hint and hint.cls in allowed:
        cls = hint.cls
    else:
        cls = np.ndarray if layout == "pitched" and item.kind == "number" else allowed[0]
    made = _types.sequence(item, cls, layout, rank)
    if hint and not is_key:
        made.restore, made.is_inferred = hint.restore, cls is np.ndarray and item.kind == "number"
        if hint.cls is np.ndarray and not fits_array and layout == "rows":
            dtype = item.dtype if item.kind == "array" else None
            made.restore = partial(
                rebuild, dtype or np.dtype(str if item.kind == "str" else object)
            )
    return made


def _array(item: Type, length: int, is_vector: bool, is_key: bool, hint: Type | None) -> Type:
    """An array of a fixed length, or one of CUDA's vectors if C++ has such a one."""
    if is_vector and item.kind == "number" and (vector := _types.vector(item.detail, length)):
        return vector
    made = _types.fixed_array(item, length)
    made.cls = tuple if is_key or (hint and hint.cls is tuple) else list
    return made


class _Reader:
    def __init__(
        self, entries: list[FileEntry], uploaded: dict[str, Type], stated: set[Type]
    ) -> None:
        self._entries, self._uploaded, self._stated = entries, uploaded, stated
        self._made: dict[tuple[int, bool, Type | None], Type] = {}
        #: For each name in C++, the index of the type that has it.
        self._declared_names: dict[str, int] = {}
        self._text = 0
        self._variants = {at for entry in entries if entry[0] == "union" for at in parts_of(entry)}
        keys = [at for entry in entries if entry[0] == "set" for at in parts_of(entry)]
        pairs = [entries[at] for entry in entries if entry[0] == "map" for at in parts_of(entry)]
        #: The types that some key holds.
        self._in_keys = reached(entries, keys + [at for pair in pairs for at in parts_of(pair)[:1]])

    def type(self, index: int, is_key: bool, hint: Type | None) -> Type:
        """The type with this `index`. If it `is_key`, its values can be hashed."""
        kind, name, members = self._entries[index]
        # Python places its boxes by itself, so they need not be where the file has them.
        hint = hint.item if hint and hint.kind == "box" else hint
        if hint and hint.is_open and hint.kind == "number":
            hint = None
        elif hint and hint.is_open and hint.kind == "map" and kind == "struct":
            hint = _types.record([label for label, _ in members], [hint.item.item] * len(members))
        elif hint and kind != "box" and not matches(self._entries, index, hint):
            if hint in self._stated:
                return hint
            hint = None
        # These are one type wherever they are used.
        if kind == "shared" or (not hint and kind in ("union", "enum", "struct") and name):
            is_key = index in self._in_keys
        key = index, is_key, None if kind == "shared" else hint
        if key not in self._made:
            made = self._make(index, is_key, hint)
            # The types inside may have led back to this one.
            self._made.setdefault(key, made)
        return self._made[key]

    def _is_recursive(self, index: int) -> bool:
        return index in reached(self._entries, parts_of(self._entries[index]))

    def _parts(self, index: int, is_key: bool, hint: Type | None) -> list[Type]:
        kind, _, members = self._entries[index]
        indices = [at for _, at in members]
        hints: list[Type | None] = [*hint.parts] if hint else []
        if kind == "map":
            (pair,) = indices
            key, value = parts_of(self._entries[pair])
            of_key, of_value = hint.item.parts if hint else (None, None)
            return [self.type(key, True, of_key), self.type(value, False, of_value)]
        is_bare_array = hint and hint.is_open and hint.cls is np.ndarray and hint.item.is_open
        if kind == "box" or (is_bare_array and indices and self._entries[indices[0]][0] == "list"):
            hints = [hint]
        hints += [None] * len(indices)
        is_key |= kind == "set"
        return [self.type(at, is_key, own) for at, own in zip(indices, hints, strict=False)]

    def _make(self, index: int, is_key: bool, hint: Type | None) -> Type:
        kind, name, members = self._entries[index]
        if len({label for label, _ in members}) < len(members):
            raise ValueError(f"two members of a `{kind}` have one name")
        if is_key and (kind == "map" or self._is_recursive(index)):
            raise ValueError("a key that holds a dict, or its own type")
        if kind == "enum":
            return self._enum(index, hint)
        is_class = hint.declared and not hint.is_anonymous if hint else name
        if kind == "union" or (kind == "struct" and is_class):
            return self._declared(index, is_key, hint)
        parts = self._parts(index, is_key, hint)
        self._text += sum(len(part.name) for part in parts)
        if self._text > MAX_TEXT:
            raise ValueError(_TOO_LARGE)
        match kind.split(" "), parts:
            case [number], [] if number in DTYPES:
                scalar = np.dtype(DTYPES[number]).type
                cls = scalar if hint and hint.cls is scalar else None
                return _types.number(DTYPES[number], cls, hint.unit if hint else "")
            case ["string"], []:
                return _types.text()
            case ["struct"], _ if hint and hint.is_anonymous and not is_key:
                return _types.record(hint.labels, parts)
            case ["struct"], _:
                made = _types.tuple_of(parts)
                made.labels = [label for label, _ in members]
                return made
            case ["array", "2"], [_] if (part := self._entries[members[0][1]][0]) in COMPLEX and (
                hint.kind == "number" if hint else name == "vector"
            ):
                scalar = np.dtype(COMPLEX[part]).type
                return _types.number(COMPLEX[part], scalar if hint and hint.cls is scalar else None)
            case ["array", length], [item] if length.isdigit():
                return _array(item, int(length), name == "vector", is_key, hint)
            case ["list"], [item]:
                return _sequence(item, "rows", 1, is_key, hint)
            case ["soa" | "interleaved" as layout], [item] if not is_key:
                return _sequence(item, layout, 2, False, hint)
            case ["pitched", "2" | "3" as rank], [item] if not is_key:
                return _sequence(item, "pitched", int(rank), False, hint)
            case ["map"], [key_type, value_type]:
                return _types.mapping(key_type, value_type)
            case ["set"], [item]:
                is_frozen = is_key or (hint and hint.cls is frozenset)
                return _types.set_of(item, frozenset if is_frozen else set)
            case ["option" | "box" | "shared" as wrapper], [item]:
                return _types.wrapper(wrapper, item)
        raise ValueError(f"`{kind}`")

    def _class(self, name: str, fits: Callable[[Any], bool], hint: Type | None) -> Any:
        if hint and fits(hint.cls):
            return hint.cls
        known = [self._uploaded[name].cls] if name in self._uploaded else []
        named = [*(scope[name] for scope in namespaces() if name in scope), *known]
        return next(filter(fits, named), None)

    def _declare(self, index: int, made: Type, hint: Type | None) -> Type:
        """Gives `made` a C++ name that is an identifier, and that no other type of the file has."""
        if hint and hint.declared and made.kind != "union":
            made.name, made.declared = hint.name, hint.declared
        made.declared = re.sub(r"\W|^(?=\d|$)", "_", made.declared or made.name)
        while self._declared_names.setdefault(made.declared, index) != index:
            made.declared += f"_{index}"
        made.is_anonymous = bool(re.fullmatch(r"(Record|Union)_[0-9a-f]{8}", made.name))
        return made

    def _enum(self, index: int, hint: Type | None) -> Type:
        _, name, members = self._entries[index]
        labels = hint.labels if hint else [label for label, _ in members]
        numbers = hint.numbers if hint and hint in self._stated else [it for _, it in members]

        def fits(it: Any) -> bool:
            return is_enum(it) and [each.name for each in it] == labels

        cls = self._class(name, fits, hint)
        cls = cls or made_class("enum", name, (*zip(labels, numbers, strict=True),))
        if not fits(cls):
            raise ValueError(f"the members of `{name}` are not those of an enum")
        return self._declare(index, Type("enum", cls, name, labels=labels, numbers=numbers), hint)

    def _declared(self, index: int, is_key: bool, hint: Type | None) -> Type:
        kind, name, members = self._entries[index]
        labels = hint.labels if hint and kind == "struct" else [label for label, _ in members]
        made = self._declare(index, Type(kind, object, name, [], labels), hint)
        self._made[index, is_key, hint] = made
        if kind == "struct":
            cls = self._struct_class(made, index, is_key, hint)
            made.detail = style_of(cls) or cls.__name__
            made.cls = dict if made.detail == "dict" else cls
            # A class whose annotations nestra cannot follow still holds the file's values.
            with suppress(TypeError, AttributeError, SyntaxError):
                hint = hint or (resolve_open(cls).unwrapped() if style_of(cls) else None)
            self._made.setdefault((index, is_key, hint), made)
            made.omitted = [label for label in labels if hint and label in hint.omitted]
        made.parts += self._parts(index, is_key, hint)
        return made

    def _struct_class(self, struct: Type, index: int, is_key: bool, hint: Type | None) -> Any:
        def fits(it: Any) -> bool:
            is_struct = bool(style_of(it)) and field_names(it) == struct.labels
            return is_struct and not (is_key and it.__hash__ is None)

        if hint and hint.cls is dict and not is_key:
            return dict
        if cls := self._class(struct.name, fits, hint):
            return cls
        is_tuple = bool(struct.labels) and all(map(str.isdigit, struct.labels))
        # Only its class tells which variant a value is.
        is_variant = index in self._variants and not struct.is_anonymous
        # A dict cannot be hashed, and a plain tuple cannot be made before the values inside it.
        if is_key or (is_tuple and (is_variant or self._is_recursive(index))):
            return made_class("named", struct.declared or "", (*struct.labels,))
        if is_variant:
            if any(label.startswith("__") for label in struct.labels):
                raise ValueError(f"a field of `{struct.name}` has a name that Python reserves")
            return made_class("object", struct.name, (*struct.labels,))
        return tuple if is_tuple else dict

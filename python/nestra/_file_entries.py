"""The table of types in a file, and how its entries compare with Python's types."""

from __future__ import annotations

from collections.abc import Iterable

from ._types import Type, identifiers

#: One type of a file: its kind, its name, and its members, each with a label and a number.
FileEntry = tuple[str, str, list[tuple[str, int]]]

#: The dtype for each kind of number that Python has.
DTYPES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
#: The complex dtype for a pair of each kind of float.
COMPLEX = {"f32": "complex64", "f64": "complex128"}


def parts_of(entry: FileEntry) -> list[int]:
    """The indices of the types that `entry` refers to."""
    return [] if entry[0] == "enum" else [at for _, at in entry[2]]


def count_uses(entries: list[FileEntry], index: int, known: dict[int, int]) -> int:
    """How many types there are in that with this `index`, if each is written out wherever it is used."""
    if index not in known:
        known[index] = 1
        known[index] += sum(count_uses(entries, part, known) for part in parts_of(entries[index]))
    return known[index]


def reached(entries: list[FileEntry], starts: list[int]) -> set[int]:
    """`starts`, and the types that they lead to."""
    found = {*starts}
    while starts:
        starts = [*{at for index in starts for at in parts_of(entries[index])} - found]
        found.update(starts)
    return found


def matches(entries: list[FileEntry], index: int, hint: Type) -> bool:
    """Whether `hint` can stand for the type with this `index`, if its parts can for theirs."""
    kind, _, members = entries[index]
    (word, _, count), labels = kind.partition(" "), [label for label, _ in members]
    match hint.kind:
        case "number" if hint.detail in COMPLEX.values():
            return kind == "array 2" and COMPLEX.get(entries[members[0][1]][0]) == hint.detail
        case "number":
            return DTYPES.get(kind) == hint.detail
        case "str":
            return kind == "string"
        case "array" | "vector":
            return kind == f"array {hint.numbers[0]}"
        case "list" if hint.detail == "pitched":
            return word == "pitched" and (hint.is_open or count == str(hint.numbers[0]))
        case "list" if hint.is_open:
            # An array without axes is uploaded as a number.
            return word in ("list", "pitched") or (hint.item.is_open and kind in DTYPES)
        case "list" if hint.detail == "rows":
            is_sequence = hint.cls in (list, tuple)
            has_layout = word in ("soa", "pitched", "interleaved")
            is_bare = hint.item.is_open and hint.item.kind == "number"
            return kind == "list" or (is_sequence and (word == "array" or (has_layout and is_bare)))
        case "list":
            return kind == hint.detail
        case "struct" if word == "array":
            is_uniform = len({part.cpp for part in hint.parts}) == 1
            return not hint.declared and is_uniform and count == str(len(hint.parts))
        case "struct":
            return kind == "struct" and labels == hint.path_labels
        case "enum":
            return kind == "enum" and _letters(labels) == _letters(identifiers(hint.labels))
        case "union" if kind == "union" and len(labels) == len(hint.parts):
            # Python names a variant after its type, which says something only if that is a class.
            named = zip(_letters(labels), _letters(hint.labels), hint.parts, strict=True)
            return all(theirs == own or not _is_class(part) for theirs, own, part in named)
    return kind == hint.kind != "union"


def _letters(labels: Iterable[str]) -> list[str]:
    """`labels` without what differs between the styles of languages."""
    return [label.replace("_", "").lower() for label in labels]


def _is_class(part: Type) -> bool:
    return bool(part.unwrapped().declared) and not part.unwrapped().is_anonymous

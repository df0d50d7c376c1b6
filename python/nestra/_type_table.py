"""Hands types to the native half, which lays them out and builds the engine's schema."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from . import _native
from ._classes import slots
from ._types import Type, identifiers, reachable

_COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}


class Spec(NamedTuple):
    """One `Type`, in the form that the native half reads. Its parts are indices."""

    kind: str
    shown: str
    declared: str | None
    parts: list[int]
    labels: list[str]
    path_labels: list[str]
    cpp_labels: list[str]
    numbers: list[int]
    #: An enum's members, the classes of a union's variants, the slots of a dataclass, or the keys
    #: that a dict omits.
    members: list[object]
    cls: type
    dtype: object
    restore: object
    is_inferred: bool
    is_recursive: bool


class TypeTable:
    """Some types and all that they lead to. The first is the type of the value, if there is one."""

    def __init__(self, *roots: Type) -> None:
        self.types = reachable(roots)
        self.indices = {each: index for index, each in enumerate(self.types)}
        self.recursive = {
            each
            for each in self.types
            if each.kind == "struct" and each.declared and each in reachable(each.parts)
        }
        self.has_shared = any(each.kind == "shared" for each in self.types)
        self.native = _native.Types([*map(self._spec, self.types)])

    @property
    def root(self) -> Type:
        return self.types[0]

    @property
    def name(self) -> str:
        """What paths call the root."""
        root = self.root.unwrapped()
        return root.name if root.declared and not root.is_anonymous else "value"

    @cached_property
    def definitions(self) -> dict[str, str]:
        """The definition of each declared type, by its name in C++."""
        return definitions(self.types)

    @cached_property
    def key(self) -> str:
        """A text that two type tables share if kernels cannot tell them apart."""
        return f"{self.root.cpp} {self.definitions}"

    def _spec(self, each: Type) -> Spec:
        kind, numbers = f"{each.kind} {each.detail}".strip(), each.numbers
        if each.detail in _COMPLEX_PARTS:
            kind, numbers = f"vector {_COMPLEX_PARTS[each.detail]}", [2]
        members: list[Any] = [*each.omitted]
        if each.kind == "enum":
            members = [each.cls[label] for label in each.labels]
        elif each.kind == "union":
            members = [part.cls for part in each.parts]
            # Only their keys tell several kinds of dict apart, and only the normalizer reads those.
            if members.count(dict) > 1:
                members = [None if cls is dict else cls for cls in members]
        elif each.detail == "object":
            members = slots(each.cls, each.labels)
        return Spec(
            kind,
            each.name,
            each.declared,
            [self.indices[part] for part in each.parts],
            each.labels,
            each.path_labels,
            identifiers(each.labels),
            numbers,
            members,
            each.cls,
            None if each.kind == "array" else each.dtype,
            each.restore,
            each.is_inferred,
            each in self.recursive,
        )


def definitions(types: list[Type]) -> dict[str, str]:
    """The definition of each declared one of `types`, by its name in C++."""
    return {each.declared: each.definition for each in types if each.declared}

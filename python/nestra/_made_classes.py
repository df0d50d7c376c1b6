"""The classes that nestra makes for those types of a file for which the program has none.

No module has such a class, so a pickle holds the arguments from which it is made again.
"""

from __future__ import annotations

import copyreg
import enum
import unicodedata
from collections import namedtuple
from dataclasses import make_dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

_CLASSES: WeakValueDictionary[tuple[Any, ...], type] = WeakValueDictionary()
_ARGUMENTS: WeakKeyDictionary[type, tuple[Any, ...]] = WeakKeyDictionary()


class _StructMeta(type):
    """The metaclass by which `pickle` knows a made class."""


class _EnumMeta(enum.EnumMeta):
    """The metaclass by which `pickle` knows a made enum."""


class _Struct(metaclass=_StructMeta):
    __slots__ = ()


class _Enum(enum.Enum, metaclass=_EnumMeta):
    pass


def made_class(style: str, name: str, members: tuple[Any, ...]) -> Any:
    """An "enum" of labels and numbers, or a "named" tuple or an "object" with these labels.

    Equal arguments give the same class, so the values of two restores can be equal.
    """
    arguments = style, name, members
    cls: Any = _CLASSES.get(arguments)
    if cls is None:
        # The labels become source code, in which Python normalises every name.
        for label in members if style != "enum" else ():
            if (normal := unicodedata.normalize("NFKC", label)) != label:
                raise ValueError(f"Python would read the field `{label}` of `{name}` as `{normal}`")
        if style == "enum":
            make_enum: Any = _Enum
            cls = make_enum(name, [*members])
        elif style == "named":
            cls = _StructMeta(name, (namedtuple(name, members, rename=True),), {"__slots__": ()})
        else:
            cls = make_dataclass(name, members, bases=(_Struct,))
        _CLASSES[arguments], _ARGUMENTS[cls] = cls, arguments
    return cls


def _reduce(cls: type) -> Any:
    return (made_class, _ARGUMENTS[cls]) if cls in _ARGUMENTS else cls.__qualname__


copyreg.pickle(_StructMeta, _reduce)
copyreg.pickle(_EnumMeta, _reduce)

"""Annotations that tell nestra more than Python's own types do.

A type checker sees through each of them: to it, an `f32` is a `float`, and a `Soa[T]` a `list[T]`.
"""

# ruff: noqa: PYI042

from dataclasses import dataclass
from typing import Annotated, TypeAlias, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Marker:
    """The name of a dtype or of a layout, or "shared"."""

    name: str

    def __repr__(self) -> str:
        return f"nestra:{self.name}"


f16: TypeAlias = Annotated[float, Marker("float16")]
f32: TypeAlias = Annotated[float, Marker("float32")]
f64: TypeAlias = Annotated[float, Marker("float64")]
c64: TypeAlias = Annotated[complex, Marker("complex64")]
c128: TypeAlias = Annotated[complex, Marker("complex128")]
i8: TypeAlias = Annotated[int, Marker("int8")]
i16: TypeAlias = Annotated[int, Marker("int16")]
i32: TypeAlias = Annotated[int, Marker("int32")]
i64: TypeAlias = Annotated[int, Marker("int64")]
u8: TypeAlias = Annotated[int, Marker("uint8")]
u16: TypeAlias = Annotated[int, Marker("uint16")]
u32: TypeAlias = Annotated[int, Marker("uint32")]
u64: TypeAlias = Annotated[int, Marker("uint64")]

#: An object that several places may refer to. It is copied once, and may be part of a cycle.
Shared: TypeAlias = Annotated[T, Marker("shared")]
#: A list of structs that the device holds as one array for each field.
Soa: TypeAlias = Annotated[list[T], Marker("soa")]
#: Rows of one length, which the device holds at a fixed, aligned distance.
Pitched: TypeAlias = Annotated[list[list[T]], Marker("pitched")]
#: Rows of any lengths, whose elements alternate on the device so that a warp reads them together.
Interleaved: TypeAlias = Annotated[list[list[T]], Marker("interleaved")]

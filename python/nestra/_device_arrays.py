"""Arrays of numbers that nestra shares with other libraries, in both directions and without a copy."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._context import Context
from ._errors import Error, InvalidArgumentError, WrongDeviceError, refusal
from ._numbers import Array
from ._place import Place
from ._queues import Queue

#: DLPack's numbers for the kinds of device, and for the kinds of number.
CPU, CUDA, CUDA_MANAGED = 1, 2, 13
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
#: The sizes in which NumPy and nestra have each kind of number.
_BITS = {"i": (8, 16, 32, 64), "u": (8, 16, 32, 64), "f": (16, 32, 64), "c": (64, 128), "b": (8,)}


class Geometry(NamedTuple):
    """Where the numbers of an array are. Its strides count bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def is_contiguous(self) -> bool:
        sizes = (math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        axes = zip(self.shape, self.strides, sizes, strict=False)
        return 0 in self.shape or all(
            length == 1 or stride == size * self.dtype.itemsize for length, stride, size in axes
        )


class Column:
    """One field of all structs in a list, made by `OnDevice.column`.

    Pass it to another library's `from_dlpack`, or to a kernel that takes a pointer to its numbers.
    """

    def __init__(self, start: Place, field: str, path: str = "") -> None:
        self._start, self._path, self._field = start, path, field
        holder = self._place.type
        is_array = holder.kind == "list" and holder.detail != "interleaved"
        self._rank = holder.numbers[0] if holder.detail == "pitched" else 1
        number = self._element((0,) * self._rank).type if is_array else holder
        if not is_array or number.kind != "number":
            raise refusal("share", self._name, _why_no_array(self._place, field))
        self._dtype = np.dtype(number.detail)

    @property
    def _place(self) -> Place:
        return self._start.at(self._path).unwrapped()

    @property
    def _name(self) -> str:
        return self._place.name + (f"[:].{self._field}" if self._field else "")

    def _element(self, indices: tuple[int, ...]) -> Place:
        path = "".join(f"[{index}]" for index in indices)
        place = self._place
        if self._field in place.type.item.unwrapped().labels:
            return place.at(f"{path}[{self._field!r}]")
        return place.at(f"{path}.{self._field}" if self._field else path)

    def _geometry(self) -> Geometry:
        shape, size = self._place.shape(), self._dtype.itemsize
        if 0 in shape:
            return Geometry(0, shape, (size,) * self._rank, self._dtype)

        def address(axis: int | None) -> int:
            return (
                self._element(tuple(int(it == axis) for it in range(self._rank))).find().address()
            )

        first = address(None)
        strides = tuple(address(at) - first if shape[at] > 1 else size for at in range(self._rank))
        return Geometry(first, shape, strides, self._dtype)

    def __len__(self) -> int:
        return self._place.shape()[0]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._place.whole.context.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError(f"`{self._name}` can only be shared where it is. Use `download()`")
        # Finding the numbers waits for the launches that write them, so they are ready on any stream.
        export = Export(Column(self._place, self._field))
        address, shape, strides, dtype = export.geometry
        if any(stride % dtype.itemsize for stride in strides):
            raise BufferError(f"DLPack cannot express the strides of `{self._name}`. State `Soa`")
        if device[0] == CPU:
            address = self._place.whole.context.engine.host_address(address or export.root) or 0
        numbers = _CODES[dtype.kind], 8 * dtype.itemsize
        steps = [stride // dtype.itemsize for stride in strides]
        is_versioned = max_version is not None and max_version[0] >= 1
        return _native.export_tensor(export, (address, device, numbers, shape, steps), is_versioned)

    def __repr__(self) -> str:
        context = self._place.whole.context
        return f"<nestra.Column {self._name} of {self._dtype} on {context.name}>"


def _why_no_array(place: Place, field: str) -> str:
    holder = place.type
    if holder.kind != "list" or holder.item.kind != "struct":
        cure = "Use `to_ragged()` for rows, or `part` for a list inside it"
        return f"a `{holder.name}` is no list of {'structs' if field else 'numbers'}. {cure}"
    fields = zip(holder.item.labels, holder.item.parts, strict=True)
    names = [label for label, part in fields if part.kind == "number"]
    return f"pass `column` the name of a field that is a number: one of {names}"


class Export:
    """An array that another library is using. It lives until that library releases the array."""

    def __init__(self, column: Column) -> None:
        whole = column._place.whole
        self.column, self.geometry, self.root = column, column._geometry(), whole.root.address()
        self._engine, self._memory = whole.context.engine, whole.root
        whole.exports.add(self)

    @property
    def place(self) -> Place:
        return self.column._place

    def is_alike_in(self, root: Place) -> bool:
        """Whether the value `root` has this array at the same distance from its start."""
        moved = Place(root.whole, self.place.type, self.place.path)
        try:
            now = Column(moved, self.column._field)._geometry()
        except InvalidArgumentError:
            return False
        shift = root.whole.root.address() - self.root if now.address else 0
        return now._replace(address=now.address - shift) == self.geometry

    def refusal(self, action: str) -> BufferError:
        return BufferError(
            f"{action} `{self.column._name}`, which another library is using through DLPack. "
            "Delete that library's arrays first"
        )

    def __del__(self) -> None:
        # The library may have released the array while its kernels on it are still queued.
        with suppress(Error, AttributeError):
            self._engine.synchronize_context()


class Imported(NamedTuple):
    """An array of another library. Its `owner` keeps the memory."""

    geometry: Geometry
    is_read_only: bool
    owner: object


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def is_on_host(array: Any) -> bool:
    is_dlpack = hasattr(array, "__dlpack_device__")
    return is_dlpack and array.__dlpack_device__()[0] not in (CUDA, CUDA_MANAGED)


def import_array(array: Any, context: Context, queue: Queue | None, what: str) -> Imported:
    """Borrows a device array. The work that its library has queued comes before that of `queue`."""
    if is_on_host(array):
        raise InvalidArgumentError(f"{what} is an array on the host. Upload it first")
    stream = queue.native.handle() if queue else context.engine.main_stream()
    if not hasattr(array, "__dlpack__"):
        imported = _import_interface(array, context, stream or 1, what)
        is_here = context.engine.host_address(imported.geometry.address) is not None
        if context.ordinal is not None or is_here or not imported.geometry.address:
            return imported
    elif array.__dlpack_device__()[1] == context.ordinal:
        return _import_dlpack(array, stream or 1, what)
    raise WrongDeviceError(f"{what} is an array on another device than {context.name}")


def _import_dlpack(array: Any, stream: int, what: str) -> Imported:
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    (address, _, (code, bits), shape, steps), is_read_only = _native.read_tensor(capsule)
    kind = next((kind for kind, own in _CODES.items() if own == code), None)
    if kind is None or bits not in _BITS[kind]:
        raise InvalidArgumentError(f"{what} has a dtype that nestra lacks. Convert it, or view it")
    dtype = np.dtype(f"{kind}{bits // 8}")
    strides = tuple(step * dtype.itemsize for step in steps)
    return Imported(Geometry(address, tuple(shape), strides, dtype), is_read_only, capsule)


def _import_interface(array: Any, context: Context, stream: int, what: str) -> Imported:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise InvalidArgumentError(f"{what} has a mask, which a pointer cannot carry")
    # An interface before version 3 says nothing of the work that may still be writing the array.
    if interface.get("stream", 0) not in (None, stream):
        context.engine.synchronize_context()
    (address, is_read_only), strides = interface["data"], tuple(interface.get("strides") or ())
    geometry = Geometry(address, tuple(interface["shape"]), strides, np.dtype(interface["typestr"]))
    return Imported(geometry, is_read_only, array)


def host_array(array: Any) -> Array:
    return np.from_dlpack(array) if is_on_host(array) else np.asarray(array)

"""The public handle to a value on a device."""

from __future__ import annotations

from dataclasses import replace
from os import PathLike
from typing import IO, TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from . import _copies, _ragged, _transfer
from ._device_arrays import Column
from ._errors import InvalidArgumentError
from ._from_arrow import Origin
from ._place import Place
from ._to_arrow import to_arrow

if TYPE_CHECKING:
    from ._device import Device

T = TypeVar("T")


class OnDevice(Generic[T]):
    """A value on a device, or a part of one. `Device.upload` makes it.

    The memory is freed when the last handle to it is gone. Each method waits for the launches that
    use the value, and raises an error if one of them has failed.
    """

    def __init__(self, root: Place, path: str = "") -> None:
        self._root, self._path = root, path
        self._type = self._place.type

    @property
    def _place(self) -> Place:
        return self._root.at(self._path)

    def download(self) -> T:
        """Copies the value to new objects of the kinds that were uploaded."""
        value: T = _transfer.download(self._place)
        return value

    def download_into(self, host: T) -> None:
        """Makes `host` equal to the value, and keeps its lists, arrays and objects where it can."""
        _transfer.download_into(self._place, host)

    def update(self, host: T) -> None:
        """Replaces the value by `host`, which has the same type and any shape.

        If `host` is refused, the old value stays as it was.
        """
        _transfer.update(self._place, host)

    def part(self, path: str) -> OnDevice[Any]:
        """The part at `path`, such as `"[0].hits"`, to be moved or passed without the rest.

        The part stands for its path: it is whatever lies there at each use.
        """
        if not isinstance(path, str):
            raise InvalidArgumentError(f'a path is a `str` such as "[3].name", and not {path!r}')
        dot = "" if path[:1] in ".[" else "."
        part: OnDevice[Any] = OnDevice(self._root, self._path + dot + path)
        part._place.find()
        return part

    def clone(self) -> OnDevice[T]:
        """Copies the value to new memory on the same device. The copy of a part is a whole value."""
        return OnDevice(_copies.copy(self._place, self._root.whole.context))

    def copy_to(self, device: Device) -> OnDevice[T]:
        """Copies the value to `device`."""
        if not hasattr(device, "_context"):
            raise InvalidArgumentError(f"a value is copied to a `Device`, and not to {device!r}")
        return OnDevice(_copies.copy(self._place, device._context))

    def save(self, file: IO[bytes] | str | PathLike[str]) -> None:
        """Writes the value to a binary file or to a path, from which `Device.restore` can read it.

        Whatever was at a path stays there until the new file is complete and on disk.
        """
        _copies.save(self._place, file)

    def bytes(self) -> int:
        """The size on the device at the last upload or update of the whole value.

        For a part, it is the size of the part's own type, such as 16 for a list of any length.
        """
        return self._place.find().own_bytes() if self._path else self._root.whole.root.value_bytes()

    def column(self, field: str) -> Column:
        """The numbers in one `field` of a list of structs, as an array that stays on the device."""
        return Column(self._root, field, self._path)

    def to_arrow(self) -> Any:
        """Copies a list to a pyarrow array, or to a table if it was uploaded from one."""
        return self._to_columns(is_awkward=False)

    def to_awkward(self) -> Any:
        """Copies a list to an Awkward array."""
        return self._to_columns(is_awkward=True)

    def _to_columns(self, is_awkward: bool) -> Any:
        place, origin = self._place.unwrapped(), self._place.whole.origin
        if not (place.is_root and origin and (origin.kind == "awkward") == is_awkward):
            origin = Origin("awkward" if is_awkward else "array")
        place.whole.wait_for_consumers()
        return to_arrow(place.find(), place.type, place.name, replace(origin, restore=None))

    def to_ragged(self) -> tuple[OnDevice[Any], OnDevice[Any]]:
        """Copies a list of lists, on the device, to its values and its 64-bit offsets."""
        values, offsets = _ragged.to_ragged(self._place.unwrapped())
        return OnDevice(values), OnDevice(offsets)

    def __dlpack__(self, **options: Any) -> object:
        try:
            column = Column(self._place, "")
        except InvalidArgumentError as cause:
            raise BufferError(str(cause)) from None
        return column.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._root.whole.context.dlpack_device

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InvalidArgumentError("the value is on a device. Use its `download()`")

    def __len__(self) -> int:
        if self._place.type.unwrapped().kind == "str":
            return len(_transfer.download(self._place))
        return self._place.shape()[0]

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, _copies.pickled(self._place)

    def __copy__(self) -> OnDevice[T]:
        return self.clone()

    def __deepcopy__(self, _: object) -> OnDevice[T]:
        return self.clone()

    def __repr__(self) -> str:
        whole, where = self._root.whole, self._root.name + self._path
        what = f"at {where}" if self._path else f"{self.bytes():,} bytes"
        return f"<nestra.OnDevice {self._type.name}, {what} on {whole.context.name}>"


def _unpickle(*state: Any) -> OnDevice[Any]:
    return OnDevice(_copies.unpickled(*state))


def unwrap(argument: object) -> object:
    """The place of an upload, or any other argument as it is."""
    return argument._place if isinstance(argument, OnDevice) else argument

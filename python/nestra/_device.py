"""Opening a device, and everything that starts from one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import IO, Any, NamedTuple, TypeVar, get_origin

from . import _copies, _native, _ragged, _transfer
from ._compiler import Source
from ._errors import InvalidArgumentError
from ._module import Module
from ._on_device import OnDevice, unwrap
from ._program import Program
from ._resolve import resolve
from ._streams import Stream
from ._types import Type

T = TypeVar("T")


def _checked(name: str, number: int, allowed: range = range(2**63)) -> int:
    if not hasattr(number, "__index__") or int(number) not in allowed:
        raise InvalidArgumentError(f"{name} must be in {allowed}, and is {number!r}")
    return number


class HeapStats(NamedTuple):
    """The sizes of the heap from which kernels allocate."""

    #: The blocks that have not been freed, at their rounded sizes.
    live_bytes: int
    #: The most memory that has been in use at once.
    peak_bytes: int
    #: The device memory that the heap has taken, metadata included.
    reserved_bytes: int


class Device:
    """A GPU, or the emulator. Open one with `auto`, `cuda` or `emulator`.

    Opening a device twice gives two devices whose uploads do not mix. Any thread may use one.
    """

    def __init__(self, engine: _native.Engine | None = None) -> None:
        if not isinstance(engine, _native.Engine):
            raise InvalidArgumentError(
                "open a device with `Device.auto()`, `.cuda(n)` or `.emulator()`"
            )
        self._context = _copies.opened(engine)

    @classmethod
    def auto(cls) -> Device:
        """Opens the device that `NESTRA_DEVICE` names: `cuda`, `cuda:N` or `emulator`.

        If the variable is unset, the device is the first GPU. Where there is no CUDA driver or no
        GPU, it is the emulator, and a warning says so. A driver that does not work is an error.
        """
        return cls(_native.Engine(False, None))

    @classmethod
    def cuda(cls, ordinal: int = 0) -> Device:
        """Opens the GPU with this number."""
        return cls(_native.Engine(False, _checked("a GPU's number", ordinal, range(2**31))))

    @classmethod
    def emulator(cls) -> Device:
        """Makes a device that runs kernels on the CPU. Kernels need a C++ compiler."""
        return cls(_native.Engine(True, None))

    @property
    def cuda_ordinal(self) -> int | None:
        """The number of the GPU, or None on the emulator."""
        return self._context.ordinal

    def upload(self, value: T, type: object = None) -> OnDevice[T]:
        """Copies `value`, and all that it holds, to the device.

        `type` is an annotation such as `list[list[f32]]`. Without one, the type comes from the
        annotations of classes, then from dtypes and Arrow schemas, then from the values.
        """
        return OnDevice(_transfer.upload(self._context, value, Any if type is None else type))

    def restore(
        self, file: IO[bytes] | str | os.PathLike[str], type: object = None
    ) -> OnDevice[Any]:
        """Reads one value that `save` has written, in Python or in Rust, from a binary file or a path.

        The file tells whatever `type` leaves open. Without one, a struct becomes the caller's class of that
        name if that has the same fields, and a dict otherwise. Annotations choose between lists, arrays and
        bytes. The file is not trusted: if it is cut short, damaged, of another type or of a later version,
        an `InvalidDataError` says which.
        """
        return OnDevice(_copies.restore(self._context, file, type))

    def from_ragged(self, values: object, offsets: object) -> OnDevice[Any]:
        """Makes a list of lists on the device, whose row `i` is `values[offsets[i]:offsets[i + 1]]`.

        Both are arrays with one axis: uploads, device arrays of other libraries, or host arrays.
        """
        return OnDevice(_ragged.from_ragged(self._context, unwrap(values), unwrap(offsets)))

    def compile(
        self,
        source: str,
        *,
        types: Iterable[object] | Mapping[str, object] = (),
        entries: Iterable[str] = (),
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        options: Iterable[str] = (),
    ) -> Program:
        """Compiles CUDA C++. The definitions of the classes that it names go in front of it.

        Those classes are found among the caller's variables and the device's uploads. `types` adds
        others, or gives names to any annotations or uploads: `types={"Row": rows.part("[0]")}`.
        `entries` names instances of templates, or functions from included files, to compile now.
        `defines` are macros, and `options` go to NVRTC.
        """
        if not isinstance(source, str):
            raise InvalidArgumentError(f"the source must be a `str`, and is {source!r}")
        entries, include_dirs, options = map(_listed, (entries, include_dirs, options))
        if isinstance(types, Mapping):
            stated = {name: _type_of(hint) for name, hint in types.items()}
        else:
            stated = {own.declared: own for own in map(_type_of, _listed(types)) if own.declared}
        for name in stated:
            if not name.isidentifier():
                raise InvalidArgumentError(f"{name!r} cannot be the name of a type")
        macros = [
            (name, str(int(value) if isinstance(value, bool) else value))
            for name, value in (defines or {}).items()
        ]
        folders = [os.fspath(folder) for folder in include_dirs]
        text = Source(source.removeprefix("\ufeff"), macros, folders, [*options])
        return Program(Module(self._context, text, stated, [*entries]))

    def stream(self) -> Stream:
        """Makes a stream, whose launches may run beside those of other streams."""
        return Stream(self._context)

    def synchronize(self) -> None:
        """Waits for every launch so far, and raises the first failure among them."""
        self._context.engine.synchronize()
        self._context.queues.synchronize()

    def uploaded_bytes(self) -> int:
        """The device memory that this device's uploads hold now."""
        return self._context.engine.uploaded_bytes()

    def heap_live_bytes(self) -> int:
        """Waits for launches, and adds up the memory that kernels have allocated and not freed."""
        return self.heap_stats().live_bytes

    def heap_stats(self) -> HeapStats:
        """Waits for launches, and tells how much memory the heap holds."""
        return HeapStats(*self._context.engine.heap_stats())

    def trim_heap(self) -> None:
        """Waits for launches, and frees the heap's memory beyond its last live block.

        Other libraries on the same GPU can then use that memory.
        """
        self._context.engine.trim_heap()

    def set_heap_limit(self, bytes: int) -> None:
        """Keeps what kernels allocate within `bytes`. Without a limit, they can fill the device."""
        self._context.engine.set_heap_limit(_checked("the limit", bytes))

    def set_stack_limit(self, bytes: int) -> None:
        """Gives each thread of later launches `bytes` of stack, for kernels that recurse."""
        self._context.engine.set_stack_limit(_checked("the limit", bytes))

    def set_thread_limit(self, threads: int) -> None:
        """Lets later transfers use up to `threads` threads. They use no more than 16."""
        self._context.engine.set_thread_limit(_checked("the limit", threads))

    def __str__(self) -> str:
        return self._context.name

    def __repr__(self) -> str:
        return f"<nestra.Device {self._context.name}>"


def _listed(items: Any) -> list[Any]:
    """`items`, or a list of it if it is a single one. A string must not fall into its letters."""
    is_single = (
        isinstance(items, str | type) or get_origin(items) or not isinstance(items, Iterable)
    )
    return [items] if is_single else [*items]


def _type_of(hint: object) -> Type:
    return hint._type if isinstance(hint, OnDevice) else resolve(hint, [])[0].unwrapped()

"""Nested data on the GPU and back, in one call, at the speed of the bus.

    device = nestra.Device.auto()
    rows = device.upload([[1.0, 2.0], []], list[list[nestra.f32]])
    code = device.compile('''
        __global__ void twice(nestra::Vec<nestra::Vec<float>>* rows) {
            for (auto i : nestra::grid(rows->size()))
                for (float& x : (*rows)[i]) x *= 2;
        }''')
    code.twice.launch(rows, threads=len(rows))
    assert rows.download() == [[2.0, 4.0], []]

`docs/reference/python.md` is the manual.
"""

import atexit

from . import _copies, _native, mpi
from ._device import Device, HeapStats
from ._device_arrays import Column
from ._errors import (
    BackendError,
    CompileError,
    DeviceLostError,
    Error,
    InvalidArgumentError,
    InvalidDataError,
    KernelError,
    LaunchError,
    OutOfMemoryError,
    PoisonedError,
    UnavailableError,
    WrongDeviceError,
)
from ._markers import (
    Interleaved,
    Pitched,
    Shared,
    Soa,
    c64,
    c128,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)
from ._on_device import OnDevice
from ._program import Kernel, Program
from ._streams import Stream

__version__: str = _native.VERSION
__all__ = [
    "BackendError",
    "Column",
    "CompileError",
    "Device",
    "DeviceLostError",
    "Error",
    "HeapStats",
    "Interleaved",
    "InvalidArgumentError",
    "InvalidDataError",
    "Kernel",
    "KernelError",
    "LaunchError",
    "OnDevice",
    "OutOfMemoryError",
    "Pitched",
    "PoisonedError",
    "Program",
    "Shared",
    "Soa",
    "Stream",
    "UnavailableError",
    "WrongDeviceError",
    "c64",
    "c128",
    "f16",
    "f32",
    "f64",
    "i8",
    "i16",
    "i32",
    "i64",
    "mpi",
    "u8",
    "u16",
    "u32",
    "u64",
]

# Tracebacks and `help` then show the names by which users know the classes.
for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__


@atexit.register
def _at_exit() -> None:
    _native.note_exit()
    for context in _copies.open_contexts().values():
        context.engine.print_unreported_fault()

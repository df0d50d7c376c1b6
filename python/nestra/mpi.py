"""Passes values between the devices of MPI ranks, on mpi4py's communicators.

MPI need not be CUDA-aware, and a value may have any size. If a collective fails on one rank, it
raises on all. A value arrives as the kinds that were sent, such as arrays, unless a `type` is stated.
That is as for `Device.restore`.
"""

from __future__ import annotations

from operator import index
from typing import Any, TypeVar

from . import _copies, _native, _sent_kinds
from ._device import Device
from ._errors import InvalidArgumentError
from ._file_entries import FileEntry
from ._from_arrow import Origin
from ._on_device import OnDevice
from ._place import Place
from ._type_table import TypeTable

__all__ = ["TAG", "broadcast", "gather", "receive", "scatter", "send"]

T = TypeVar("T")

#: The tag of the messages of `send`. No other receive on that communicator may match it.
TAG = _native.MPI_TAG


def send(comm: Any, d: OnDevice[Any], to: int) -> None:
    """Sends `d` to the rank `to`, which calls `receive`. Like `MPI_Send`, it may wait for that call."""
    _Exchange(comm, None, d, None).run("send", to)


def receive(comm: Any, device: Device, source: int, type: object = None) -> OnDevice[Any]:
    """Puts the next value that the rank `source` sends on `device`. It may be `MPI.ANY_SOURCE`."""
    if source == _mpi().ANY_SOURCE:
        status = _mpi().Status()
        comm.Probe(source, TAG, status)
        source = status.Get_source()
    return _arrived(_Exchange(comm, device, None, type).run("receive", source))


def broadcast(
    comm: Any, device: Device, d: OnDevice[T] | None, root: int = 0, type: object = None
) -> OnDevice[T]:
    """Gives every rank, the `root` included, a copy of the root's `d`. The other ranks pass None."""
    return _arrived(_collective("broadcast", comm, device, d, root, type))


def scatter(
    comm: Any, device: Device, d: OnDevice[T] | None, root: int = 0, type: object = None
) -> OnDevice[T]:
    """Cuts the root's list `d` into consecutive pieces, and gives each rank one. The others pass None.

    The lengths of the pieces differ by at most one, and the longer come first.
    """
    return _arrived(_collective("scatter", comm, device, d, root, type))


def gather(comm: Any, d: OnDevice[T], root: int = 0) -> OnDevice[T] | None:
    """Joins the lists `d` of all ranks in their order, on the device of the root's. The others get None."""
    return _collective("gather", comm, None, d, root, None)


def _mpi() -> Any:
    # Importing this starts MPI, which whoever has a communicator has done.
    from mpi4py import MPI

    return MPI


def _arrived(value: OnDevice[Any] | None) -> OnDevice[Any]:
    assert value is not None, "every rank gets a value"
    return value


def _collective(
    name: str, comm: Any, device: object, d: object, root: int, hint: object
) -> OnDevice[Any] | None:
    # The messages on a duplicate meet no others.
    own = comm.Dup()
    try:
        has_value = name == "gather" or own.Get_rank() == root
        return _Exchange(own, device, d if has_value else None, hint).run(name, root)
    finally:
        own.Free()


class _Exchange:
    """One rank's part. Its arguments are checked where the other ranks hear of an exception."""

    def __init__(self, comm: Any, device: object, d: object, hint: object) -> None:
        self._comm, self._device, self._d, self._hint = comm, device, d, hint
        self._destination: _copies.Destination | None = None
        self._origin: Origin | None = None
        self._is_gather = False
        #: What this rank tells others of its value, and the ranks that it has told.
        self._note, self._told = b"", set[int]()

    def run(self, name: str, peer: int) -> OnDevice[Any] | None:
        comm, self._is_gather = self._comm, name == "gather"
        communicator = comm.Get_rank(), comm.Get_size(), self._send, self._receive
        number = max(-(2**63), min(index(peer), 2**63 - 1)) if hasattr(peer, "__index__") else -1
        root = _native.exchange(name, communicator, number, self._value, self._choose)
        if not (root and self._destination):
            return None
        return OnDevice(self._destination.place(root, self._origin))

    def _value(self) -> _native.Part:
        if not self._is_gather:
            self._note = _sent_kinds.write_note(*_sent_kinds.kinds_of(self._place()))
        return _copies.readable(self._place())

    def _place(self) -> Place:
        if not isinstance(self._d, OnDevice):
            raise InvalidArgumentError(
                f"the caller must pass a value on a device, and has passed a `{type(self._d).__name__}`"
            )
        return self._d._place

    def _choose(self, entries: list[FileEntry] | None) -> tuple[_native.Engine, _native.Types, str]:
        if self._is_gather:
            context = self._place().whole.context
        elif isinstance(self._device, Device):
            context = self._device._context
        else:
            raise InvalidArgumentError(
                f"the caller must pass a `Device`, and has passed {self._device!r}"
            )
        table = sent = None
        if self._hint is None and self._d is not None:
            own, self._origin = _sent_kinds.kinds_of(self._place())
            table = TypeTable(own)
        elif self._hint is None:
            sent, self._origin = _sent_kinds.read_note(entries or [])
        self._destination = _copies.Destination(context, table, self._hint)
        return self._destination.choose(entries, sent)

    def _send(self, to: int, message: bytes) -> None:
        if self._note and to not in self._told and _sent_kinds.is_header(message):
            self._told.add(to)
            message = _sent_kinds.with_note(message, self._note)
        self._comm.Send([message, _mpi().BYTE], to, TAG)

    def _receive(self, source: int) -> bytearray:
        status = _mpi().Status()
        matched = self._comm.Mprobe(source, TAG, status)
        message = bytearray(status.Get_count(_mpi().BYTE))
        matched.Recv([message, _mpi().BYTE])
        return message

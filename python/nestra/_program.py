"""The public handles to a compiled source and to its functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._errors import InvalidArgumentError, LaunchError
from ._launch import Entry
from ._module import Module
from ._on_device import OnDevice, unwrap
from ._resolve import resolve


def _count(name: str, value: Any, end: int = 2**63) -> int:
    if not hasattr(value, "__index__"):
        raise InvalidArgumentError(f"`{name}` must be an integer, and is {value!r}")
    if not 0 <= (count := operator.index(value)) < end:
        raise LaunchError(f"`{name}` must be at least 0 and below {end}, and is {count}")
    return count


def _dimensions(name: str, value: Any) -> list[int]:
    lengths = [*value] if isinstance(value, Sequence) else [value]
    if not 1 <= len(lengths) <= 3:
        raise InvalidArgumentError(f"`{name}` must have 1 to 3 numbers, and has {len(lengths)}")
    return [_count(name, length, 2**32) for length in [*lengths, 1, 1][:3]]


class Kernel:
    """A function of a `Program`: `launch` a `__global__` one, and `call` or `map` a `__device__` one.

    An upload is passed for a pointer to its type, and a device array of another library for a
    pointer to its numbers. Any other argument is converted to the type of its parameter.
    """

    def __init__(self, entry: Entry) -> None:
        self._entry = entry

    def launch(
        self,
        *arguments: object,
        threads: int | None = None,
        grid: int | Sequence[int] | None = None,
        block: int | Sequence[int] | None = None,
        shared_bytes: int = 0,
        stream: object = None,
    ) -> None:
        """Queues the kernel with at least `threads` threads, or with `grid` blocks of `block`.

        `threads` is rounded up to whole blocks, whose size nestra chooses unless `block` is given.
        A failure in the kernel is raised by the next call that waits for it. `stream` is one of
        `Device.stream`, or any object with `__cuda_stream__`.
        """
        size: int | tuple[list[int], list[int]]
        if threads is not None and grid is None and block is None:
            size = _count("threads", threads)
        elif threads is not None and grid is None and block is not None:
            shape = _dimensions("block", block)
            blocks = -(-_count("threads", threads) // max(math.prod(shape), 1))
            size = (_dimensions("grid", blocks), shape) if threads else 0
        elif threads is None and grid is not None and block is not None:
            size = _dimensions("grid", grid), _dimensions("block", block)
        else:
            raise InvalidArgumentError(
                "a launch needs either `threads`, or both `grid` and `block`"
            )
        shared_bytes = _count("shared_bytes", shared_bytes)
        self._entry.launch([*map(unwrap, arguments)], size, shared_bytes, stream)

    def map(
        self, count: int, *arguments: object, returns: object = None, stream: object = None
    ) -> OnDevice[Any]:
        """Queues `f(i, *arguments)` for each `i` below `count`. The results stay on the device.

        `returns` states their type in Python. It must agree with the function's, which is the
        default.
        """
        result = None if returns is None else resolve(returns, [])[0]
        places = [*map(unwrap, arguments)]
        return OnDevice(self._entry.map(_count("count", count), places, result, stream))

    def call(
        self, count: int, *arguments: object, returns: object = None, stream: object = None
    ) -> Any:
        """Like `map`, but downloads the results: numbers as an array, and others as a list."""
        results = self.map(count, *arguments, returns=returns, stream=stream)
        values, item = results.download(), results._place.type.item
        return None if item.kind == "struct" and item.cls is tuple and not item.parts else values

    # Other libraries launch in these two ways. Type checkers must go on refusing them.
    if not TYPE_CHECKING:

        def __call__(self, *_arguments: object, **_options: object) -> None:
            raise TypeError(f"write `{self._entry.name}.launch(..., threads=n)` to start a kernel")

        __getitem__ = __call__

    def __repr__(self) -> str:
        return f"<nestra.Kernel {self._entry.name} on {self._entry.module.context.name}>"


class Program:
    """A compiled source, made by `Device.compile`. Its functions are its attributes.

    A name with a namespace or template arguments is an item: `code["physics::step<float, 3>"]`.
    """

    def __init__(self, module: Module) -> None:
        self._module = module
        self._kernels: dict[str, Kernel] = {}

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            self._kernels[name] = Kernel(Entry(self._module, self._module.check(name)))
        return self._kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        # Tools probe for private names, even before `__init__` has run.
        if name.startswith("_") and (name == "_module" or name not in self._module.names()):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as missing:
            raise AttributeError(missing.args[0]) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *filter(str.isidentifier, self._module.names())]

    def __repr__(self) -> str:
        module = self._module
        return f"<nestra.Program with {', '.join(module.names())} on {module.context.name}>"

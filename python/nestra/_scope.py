"""Looks names up where the user's code can see them.

A string annotation and a kernel source both name classes that may be local to some function.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping
from types import FrameType, ModuleType
from typing import Any


def _user_frames() -> Iterator[FrameType]:
    """The frames of the calling thread that are not nestra's own, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__package__") != __package__:
            yield frame
        frame = frame.f_back


def namespaces() -> Iterator[Mapping[str, Any]]:
    """The caller's locals and globals, then those of its callers, then the modules that it uses."""
    frames = list(_user_frames())
    for frame in frames:
        yield _locals(frame)
        yield frame.f_globals
    for frame in frames[:1]:
        for value in [*_locals(frame).values(), *frame.f_globals.values()]:
            if type(value) is ModuleType and _is_users(value):
                yield vars(value)


def _locals(frame: FrameType) -> Mapping[str, Any]:
    code, snapshot = frame.f_code, frame.f_locals
    if sys.version_info >= (3, 13) or not code.co_flags & inspect.CO_OPTIMIZED:
        return snapshot
    # A function's frame keeps this snapshot of its variables, so `del` would no longer free an
    # upload. The snapshot is emptied, unless the function has asked for its `locals()` itself.
    variables = dict(snapshot)
    if sys.getrefcount(snapshot) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return variables


def _is_users(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] not in {*sys.stdlib_module_names, "numpy"}

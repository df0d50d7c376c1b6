"""A source whose types and functions become known over time, and the builds that are made of it.

All functions of a source are compiled together, so that they share its variables. That happens at
once, unless only a launch can tell what some name in a signature stands for.
"""

from __future__ import annotations

import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from threading import RLock
from typing import Any

import numpy as np

from . import _native
from ._classes import is_enum, style_of
from ._compiler import Build, Compiler, Signature, Source
from ._context import Context
from ._cpp import bind, outline
from ._errors import CompileError, InvalidArgumentError
from ._resolve import resolve
from ._scope import namespaces
from ._type_table import definitions
from ._types import Type, reachable

_NAME = re.compile(r"(::)?[^\W\d][\w:]*(<[\w:<>,*& -]*>)?")


def _is_type(name: str, value: object) -> bool:
    """Whether a source that has the word `name` probably means the Python object `value`."""
    is_union = typing.get_origin(value) in (typing.Union, types.UnionType)
    is_alias = is_union or (isinstance(value, np.dtype) and value.names is not None)
    return bool(style_of(value)) or is_enum(value) or (is_alias and name[0].isupper())


def _consistent(candidates: Iterable[tuple[str, Type]]) -> dict[str, Type]:
    """The first type for each name, without the types whose definitions clash with earlier ones."""
    named: dict[str, Type] = {}
    defined: dict[str, str] = {}
    for name, candidate in candidates:
        own = definitions(reachable([candidate]))
        is_shadowed = name in named or (name in defined and name != candidate.declared)
        if not is_shadowed and _agree(own, defined):
            named[name] = candidate
            defined |= own
    return named


def _agree(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    return all(second.get(name, definition) == definition for name, definition in first.items())


class Module:
    """One source, which is compiled again if a launch needs another function or other types."""

    def __init__(
        self, context: Context, source: Source, stated: dict[str, Type], entries: Sequence[str] = ()
    ) -> None:
        self.context, self.outline = context, outline(source.code)
        self.has_run = False
        self._source, self._lock = source, RLock()
        self._words = {*re.findall(r"\w+", " ".join([self.outline.code, *chain(*source.defines)]))}
        self._named = _consistent(chain(stated.items(), self._types_in_scope(stated)))
        #: The functions that are compiled, and whether each is a kernel.
        self._functions = {
            name: it.is_kernel
            for name, it in self.outline.functions.items()
            if it.is_certain and (it.is_kernel or self._takes_index(name))
        }
        self._functions |= {name: self._is_kernel(name, True) for name in map(self.check, entries)}
        self._builds: dict[str, Build] = {}
        self._latest: Build | None = None

        signatures = (it.signature or [] for it in self._declarations(self._functions))
        used = {name for spelled in chain(*signatures) for name in spelled.names()}
        known = {*definitions(reachable(self._named.values())), *self._named, *dict(source.defines)}
        #: The names in signatures that nothing defines. They stand for the types of arguments.
        self._open = {name for name in used - known if not self.outline.defines(name)}
        has_includes = bool(re.search(r"#\s*include\b(?!\s*<nestra/)", self.outline.code))
        if not self._open or has_includes:
            try:
                self._latest, self._open = self._build(), set()
            except CompileError as error:
                if not any(re.search(rf"[\"'`]{name}[\"'`]", str(error)) for name in self._open):
                    raise

    def _declarations(self, names: Iterable[str]) -> list[Any]:
        return [self.outline.functions[name] for name in names if name in self.outline.functions]

    def _takes_index(self, name: str) -> bool:
        first = (self.outline.functions[name].signature or [])[1:2]
        return any(it.name in ("size_t", "uint64_t") and not it.suffix for it in first)

    def _is_kernel(self, name: str, default: bool) -> bool:
        return next((it.is_kernel for it in self._declarations([name.partition("<")[0]])), default)

    def _types_in_scope(self, stated: dict[str, Type]) -> Iterable[tuple[str, Type]]:
        """The types for the words of the source: the caller's, uploaded ones, and then others."""
        words, uploaded = sorted(self._words - stated.keys()), self.context.uploaded
        scopes = namespaces()
        for scope in chain(islice(scopes, 2), [uploaded], scopes):
            for name in [word for word in words if word in scope]:
                value = scope[name]
                if not (scope is uploaded or _is_type(name, value)) or self.outline.defines(name):
                    continue
                if name in uploaded and (scope is uploaded or uploaded[name].cls is value):
                    yield name, uploaded[name]
                else:
                    try:
                        yield name, resolve(value, [])[0].unwrapped()
                    except InvalidArgumentError:
                        # Some of its fields need values. An upload will bring them.
                        continue
                words.remove(name)

    def check(self, name: str) -> str:
        """Gives `name` back if the source may have such a function, and raises KeyError if not."""
        bare = name.partition("<")[0].rpartition(":")[2]
        may_be_hidden = "##" in self.outline.code or re.search(r"#\s*include", self.outline.code)
        if not _NAME.fullmatch(name) or not (bare in self._words or may_be_hidden):
            known = ", ".join(self.names()) or "none"
            raise KeyError(f"the source has no function `{name}`. Its functions are: {known}")
        return name

    def names(self) -> list[str]:
        templates = [name for name, it in self.outline.functions.items() if it.template_parameters]
        return [*dict.fromkeys([*self._functions, *templates])]

    def _build(self) -> Build:
        aliases = {name: own.cpp for name, own in self._named.items()}
        key = f"{definitions(reachable(self._named.values()))} {aliases} {self._functions}"
        if key not in self._builds:
            if self.has_run and self.outline.has_state:
                raise CompileError(
                    "the source would have to be compiled again for this function or these types, "
                    "and its `__device__` variables would lose their values. Name all functions and "
                    "types at once, with `compile(source, entries=[...], types=[...])`"
                )
            compiler = Compiler(self.context, self._source, self.outline, self._named)
            try:
                self._builds[key] = compiler.build(self._functions)
            except CompileError as error:
                self._refuse_second_definition(error)
                raise
        return self._builds[key]

    def _refuse_second_definition(self, error: CompileError) -> None:
        """Raises a short error if `error` comes from the source's own definition of a class."""
        for name in definitions(reachable(self._named.values())):
            if self.outline.defines(name) and re.search("ambiguous|redefinition", str(error)):
                cause = f"the source defines `{name}`, which nestra writes from the Python class"
                raise CompileError(f"{cause}. Delete that definition") from None

    def entry(
        self, name: str, is_kernel: bool, arguments: list[Type | None], result: Type | None
    ) -> tuple[_native.Entry, Signature, dict[str, str]]:
        """The function `name` for uploads of the types `arguments`, and the definitions it sees."""
        if self._is_kernel(name, self._functions.get(name, is_kernel)) != is_kernel:
            kind, cure = ("__device__", "call` or `map") if is_kernel else ("__global__", "launch")
            raise InvalidArgumentError(f"`{name}` is a `{kind}` function. Use `{cure}`")
        given = reachable(filter(None, [*arguments, result]))
        with self._lock:
            name, bound = self._bind(name, [result, *[None] * (not is_kernel), *arguments])
            build, before = self._latest, (self._named, self._functions)
            if (
                build is None
                or name not in self._functions
                or not _agree(definitions(given), build.definitions)
                or any(self._named.get(it, own).cpp != own.cpp for it, own in bound.items())
            ):
                declared = [(it.declared, it) for it in given if it.declared]
                own = [it for it in declared if not self.outline.defines(it[0])]
                self._named = _consistent(chain(bound.items(), own, self._named.items()))
                self._functions = self._functions | {name: is_kernel}
                try:
                    build = self._latest = self._build()
                except BaseException:
                    self._named, self._functions = before
                    raise
        if name in build.refused:
            raise InvalidArgumentError(f"cannot use `{name}` from Python: {build.refused[name]}")
        return *build.entries[name], build.definitions

    def _bind(self, name: str, actual: list[Type | None]) -> tuple[str, dict[str, Type]]:
        """The name with its template arguments, and the types that open names stand for."""
        bound: dict[str, Type] = {}
        for declaration in self._declarations([name]):
            parameters = declaration.template_parameters
            for spelled, own in zip(declaration.signature or [], actual, strict=False):
                if own:
                    bind(spelled, own, bound, self._open | {*parameters})
            if missing := [it for it in parameters if it not in bound]:
                cure = f'Write them out, as in `code["{name}<float>"]`'
                cause = f"the arguments of `{name}` do not tell its template arguments {missing}"
                raise InvalidArgumentError(f"{cause}. {cure}")
            if parameters:
                name += f"<{', '.join(bound.pop(it).cpp for it in parameters)}>"
        # A class has a name of its own, so another name for it is a typo, and stays an error.
        return name, {it: own for it, own in bound.items() if own.is_anonymous or own.cls is tuple}

"""Compiles a source with the definitions of some types, and finds its functions' real signatures."""

from __future__ import annotations

import ctypes
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from . import _native, _types
from ._context import Context
from ._cpp import CppType, Outline, UnreadableError, mentions, read_signature, to_type
from ._errors import CompileError
from ._type_table import TypeTable
from ._types import Type, has_pointers, reachable

#: The most characters in which the compiler may spell one signature.
SIGNATURE_ROOM = 4096


class Source(NamedTuple):
    """A source and its settings, in the form that the native half reads."""

    code: str
    defines: list[tuple[str, str]]
    include_dirs: list[str]
    options: list[str]


@dataclass
class Parameter:
    type: Type
    #: Whether the kernel may write through the pointer, or None if it takes the value itself.
    writes: bool | None
    name: str

    @property
    def cpp(self) -> str:
        pointer = "" if self.writes is None else "*"
        return f"{'const ' * (self.writes is False)}{self.type.cpp}{pointer}"

    @cached_property
    def table(self) -> TypeTable:
        return TypeTable(self.type)


@dataclass
class Signature:
    parameters: list[Parameter]
    #: The result of a `__device__` function, whose index is not among the parameters.
    result: Type | None


@dataclass
class Build:
    """One compiled module."""

    definitions: dict[str, str]
    entries: dict[str, tuple[_native.Entry, Signature]]
    #: For each function that Python cannot call, the reason.
    refused: dict[str, str]


def package_source(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


@cache
def load_nvrtc() -> None:
    """Loads the NVRTC of this interpreter's environment, which the engine then finds by its name."""
    if os.environ.get("NESTRA_NVRTC"):
        return
    # If this fails, the engine searches by itself, and its error lists where.
    with suppress(ImportError, RuntimeError, OSError):
        from cuda.pathfinder import load_nvidia_dynamic_lib

        library = load_nvidia_dynamic_lib("nvrtc").abs_path
        for builtins in Path(library).parent.glob("libnvrtc-builtins.so.*") if library else ():
            ctypes.CDLL(str(builtins))


class Compiler:
    """Builds `source` with the types that it knows by the names in `named`."""

    def __init__(self, context: Context, source: Source, outline: Outline, named: dict[str, Type]):
        self._context, self._source, self._outline = context, source, outline
        declared = {it.declared: it for it in reachable(named.values()) if it.declared}
        self._named = declared | named
        self._aliases = {name: it for name, it in named.items() if name != it.declared}

    def build(self, functions: dict[str, bool]) -> Build:
        """Compiles the source for `functions`, each of which is a kernel or is not."""
        known, spelled = self._outline.functions, {}
        for name in functions:
            signature = known[name].signature if name in known and known[name].is_certain else None
            if signature and all(it.names() <= self._named.keys() for it in signature):
                spelled[name] = signature
        if len(spelled) == len(functions):
            try:
                return self._build(functions, spelled)
            except CompileError as error:
                # The compiler has found another signature than the one that the text shows.
                if not re.search(r"to match .* in Python|must be the index", str(error)):
                    raise
        return self._build(functions, self._real_signatures([*functions]))

    def _build(self, functions: dict[str, bool], spelled: dict[str, list[CppType]]) -> Build:
        signatures, refused = {}, {}
        for name, is_kernel in functions.items():
            try:
                signatures[name] = self._signature(name, spelled[name], is_kernel)
            except UnreadableError as cause:
                refused[name] = str(cause)
        table, entries = self._compile(self._source, signatures, [*functions])
        compiled = zip(signatures, zip(entries, signatures.values(), strict=True), strict=True)
        return Build(table.definitions, dict(compiled), refused)

    def _signature(self, name: str, spelled: list[CppType], is_kernel: bool) -> Signature:
        if not spelled:
            raise UnreadableError("Python has no values of its parameters' types")
        result, *parameters = spelled
        if not is_kernel and [it.name for it in parameters[:1]] not in (["size_t"], ["uint64_t"]):
            raise UnreadableError("its first parameter must be the index, a `size_t`")
        if result.suffix or (not is_kernel and parameters[0].suffix):
            raise UnreadableError(
                "its index and its result must be values, not pointers or references"
            )
        declared = self._outline.functions.get(name.partition("<")[0])
        written = (declared.signature or [])[1:] if declared else []
        names = [it.parameter for it in written] if len(written) == len(parameters) else []
        made = [
            self._parameter(each, names[at] if names else "", is_kernel)
            for at, each in enumerate(parameters)
        ]
        if is_kernel:
            return Signature(made, None)
        return Signature(made[1:], self._type(result))

    def _type(self, spelled: CppType) -> Type:
        try:
            return to_type(spelled, self._named)
        except UnreadableError as unknown:
            cure = "Make it a dataclass, whose definition nestra then writes for the kernel"
            if re.fullmatch(
                r"dim3|u?long[1-4]|(u?(char|short|int|longlong)|float|double)1", str(unknown)
            ):
                cure = "Take a number, or a vector such as `uint3`, `longlong2` or `float4`"
            raise UnreadableError(f"Python has no type for `{unknown}`. {cure}") from None

    def _parameter(self, spelled: CppType, name: str, is_kernel: bool) -> Parameter:
        own = self._type(spelled)
        if spelled.suffix == "*" and spelled.name != "void":
            return Parameter(own, not spelled.is_const, name)
        is_value = not spelled.suffix or (
            spelled.suffix == "&" and spelled.is_const and not is_kernel
        )
        if not is_value or has_pointers(own):
            shown = "void" if spelled.name == "void" else own.cpp
            raise UnreadableError(
                f"it takes a `{shown}{spelled.suffix}`. Take a pointer to the type of an upload, such "
                "as `nestra::Vec<nestra::Vec<float>>*` for rows of floats, or to the numbers of an "
                "array, or take a value that holds no containers"
            )
        return Parameter(own, None, name)

    def _compile(
        self, source: Source, signatures: dict[str, Signature], names: list[str]
    ) -> tuple[TypeTable, list[_native.Entry]]:
        """Compiles `source`, in which the functions `names` are used with their template arguments."""
        code = ";".join([self._outline.code, *names, *(text for _, text in source.defines)])
        types = [*self._named.values()]
        for signature in signatures.values():
            types += [it.type for it in signature.parameters] + [*filter(None, [signature.result])]
        # These types exist in C++ only if the schema has them, even as local variables.
        for spelled in mentions(code, "Tuple|Soa|Pitched|Interleaved|Map|Set"):
            with suppress(UnreadableError):
                types.append(to_type(spelled, self._named))
        table = TypeTable(*types)

        def spec(own: Type, writes: bool | None = None) -> tuple[int, bool | None, str]:
            return table.indices[own], writes, own.name

        entries = []
        for name, signature in signatures.items():
            parameters = [spec(it.type, it.writes) for it in signature.parameters]
            entries.append((name, parameters, spec(signature.result) if signature.result else None))
        lines = [f"using {name} = {own.cpp};" for name, own in self._aliases.items()]
        if re.search(r"\b(Soa|Pitched|Interleaved)\b", code):
            lines.append("#include <nestra/layouts.cuh>")
        if lines:
            source = source._replace(code="\n".join([*lines, "#line 1", source.code]))
        if self._context.ordinal is not None or os.environ.get("NESTRA_ALSO_COMPILE"):
            load_nvrtc()
        return table, _native.compile(self._context.engine, table.native, source, entries)

    def _real_signatures(self, names: list[str]) -> dict[str, list[CppType]]:
        """Compiles the source once more, and runs a function that gives the compiler's spellings."""
        pointers = ", ".join(f"decltype(&{name})" for name in names)
        probe = f"\n\n#define NESTRA_FUNCTIONS {pointers}\n{package_source('signatures.cuh')}"
        size, byte = Parameter(_types.number("uint64"), None, ""), _types.binary()
        source = self._source._replace(code=self._source.code + probe)
        try:
            signatures = {"nestra_signatures": Signature([size], byte.item)}
            _, (entry,) = self._compile(source, signatures, names)
        except CompileError:
            # If the source itself is wrong, its errors read better without those of the probe.
            self._compile(self._source, {}, names)
            raise
        room, results = SIGNATURE_ROOM.to_bytes(8, "little"), (TypeTable(byte).native, "signatures")
        spellings = entry.map([room], SIGNATURE_ROOM * len(names), results, None).download()
        found: dict[str, list[CppType]] = {name: [] for name in names}
        for name, spelling in zip(names, filter(None, spellings.split(b"\0")), strict=True):
            function = re.search(
                r"Function = (.*?)\(\*\)\((.*)\)", spelling.decode(errors="replace")
            )
            with suppress(UnreadableError):
                found[name] = read_signature(*function.groups()) if function else []
        return found

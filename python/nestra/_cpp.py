"""Reads just enough C++: which kernels and functions a source defines, and the types in a signature.

Nothing depends on this reading being right. The compiler checks each signature that comes from it,
and tells the real one where macros or aliases hide it.
"""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from . import _types
from ._types import Type

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | "(?:\\.|[^"\\\n])*" | (?<!\w)'(?:\\.|[^'\\\n])*'""",
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE_OR_DELIMITER = re.compile(r"^[ \t]*#[ \t]*(\w*)(?:\\\n|.)*|[{};]", re.MULTILINE)
_ATTRIBUTE = re.compile(r"__\w+__\s*\((?:[^()]|\([^()]*\))*\)|\[\[.*?\]\]")
_FUNCTION = re.compile(
    r"\s*(?:template\s*<(.*?)>)?([^(]*?)(?<![:\w])(\w+)\s*\((.*)\)[^()]*", re.DOTALL
)
_VARIABLE = re.compile(r"(?!.*\bconst(expr)?\b)[^(]*\b__(device|managed)__\b[^(]*(=.*)?", re.DOTALL)
_TOKEN = re.compile(r"\w+|::|\S")
_SPECIFIERS = re.compile(r"\b(__\w+__|static|inline|extern|constexpr)\b")

_INTEGER_WORDS = {"unsigned", "signed", "long", "short", "int", "char"}
_QUALIFIERS = {"const", "volatile", "struct", "class", "enum", "typename", "__restrict"}
_NUMBERS = {
    **{name.removeprefix("nestra::"): dtype for dtype, name in _types.CPP_NUMBERS.items()},
    **{f"{name}_t": name for name in _types.NUMBERS if "int" in name},
    "size_t": "uint64",
    "ptrdiff_t": "int64",
    "char32_t": "uint32",
}


class UnreadableError(Exception):
    """A signature that only the compiler can read, or a type that Python has no value for."""


@dataclass
class CppType:
    """A type as C++ spells it. A number among the arguments is a type with digits for a name."""

    name: str
    arguments: list[CppType] = field(default_factory=list)
    is_const: bool = False
    #: The `*` and `&` after the name.
    suffix: str = ""
    #: The name of the parameter that has this type.
    parameter: str = ""

    def names(self) -> set[str]:
        """The names in the type that are neither C++'s nor nestra's own."""
        if self.arguments:
            return {name for argument in self.arguments for name in argument.names()}
        is_known = self.name in ("void", "String") or self.name.isdigit() or _builtin(self.name)
        return set() if is_known else {self.name}


@dataclass
class Declaration:
    """A `__global__` function, or a `__device__` function."""

    is_kernel: bool
    #: The result and the parameters, if they could be read.
    signature: list[CppType] | None
    template_parameters: list[str]
    body: str
    #: Whether the name surely stands for this one function.
    is_certain: bool


@dataclass
class Outline:
    """What a source defines."""

    #: The text without comments and literals.
    code: str
    functions: dict[str, Declaration]
    #: Whether there are variables in which kernels can keep something from launch to launch.
    has_state: bool

    def defines(self, name: str) -> bool:
        """Whether the source itself gives `name` to a type or to a macro."""
        introduced = rf"\b(struct|class|union|enum|using|define)\s+{name}\b\s*[^\s*&,)>]"
        return bool(re.search(rf"{introduced}|\btypedef\b[^;]*\b{name}\s*;", self.code))


def outline(source: str) -> Outline:
    """Finds the functions and the variables that `source` defines outside any class."""
    code = _COMMENT_OR_LITERAL.sub(" ", source)
    found, counts = Outline(code, {}, False), Counter[str]()
    #: For each open brace, the namespace that it opens, or None.
    scopes: list[str | None] = []
    start = conditions = 0
    pending: tuple[Declaration, int] | None = None
    for mark in _DIRECTIVE_OR_DELIMITER.finditer(code):
        head, start = _ATTRIBUTE.sub(" ", code[start : mark.start()]), mark.end()
        if mark[1] is not None:
            conditions += mark[1].startswith("if") - (mark[1] == "endif")
        elif mark[0] == "}":
            del scopes[-1:]
            if pending and None not in scopes:
                pending[0].body, pending = code[pending[1] : start], None
        elif None in scopes:
            scopes += [None] * (mark[0] == "{")
        else:
            found.has_state |= bool(_VARIABLE.fullmatch(head))
            space = re.fullmatch(r"\s*(?:extern|(?:inline\s+)?namespace\s*([\w:]*))\s*", head)
            function = _FUNCTION.fullmatch(head)
            if mark[0] == "{" and function and re.search("__(global|device)__", function[2]):
                name = "::".join([*filter(None, scopes), function[3]])
                counts[name] += 1
                declaration = _declaration(function, not conditions and counts[name] == 1)
                found.functions[name], pending = declaration, (declaration, start)
            scopes += [(space[1] or "") if space else None] * (mark[0] == "{")
    return found


def _declaration(function: re.Match[str], is_certain: bool) -> Declaration:
    template, result, _, parameters = function.groups()
    try:
        signature = read_signature(_SPECIFIERS.sub(" ", result), parameters)
    except UnreadableError:
        signature = None
    names = re.findall(r"(\w+)\s*(?:=[^,]*)?(?:,|$)", template or "")
    is_kernel = "__global__" in result
    return Declaration(is_kernel, signature, names, "", is_certain and template is None)


def read_signature(result: str, parameters: str) -> list[CppType]:
    """The types of a function's result and of its parameters."""
    parameters = re.sub(r"=[^,]*|\b__\w+__\b", "", parameters).strip()
    tokens = deque(_TOKEN.findall(f"{result}, {parameters}" if parameters else result))
    spelled = _read_list(tokens)
    if tokens:
        raise UnreadableError
    return spelled[:1] if parameters == "void" else spelled


def mentions(code: str, templates: str) -> list[CppType]:
    """The uses in `code` of the templates whose names match the pattern `templates`."""
    found = []
    for use in re.finditer(rf"\b({templates})\s*<[^;{{}}()]*", code):
        try:
            spelled = _read(deque(_TOKEN.findall(use[0])))
        except UnreadableError:
            continue
        found.append(CppType(spelled.name, spelled.arguments))
    return found


def _read_list(tokens: deque[str]) -> list[CppType]:
    spelled = [_read(tokens)]
    while tokens and tokens[0] == ",":
        tokens.popleft()
        spelled.append(_read(tokens))
    return spelled


def _read(tokens: deque[str]) -> CppType:
    spelled, words = CppType(""), []
    while tokens and tokens[0] not in (",", ">"):
        token = tokens.popleft()
        if token in _QUALIFIERS:
            spelled.is_const |= token == "const" and not spelled.suffix
        elif token in _INTEGER_WORDS:
            words.append(token)
        elif token == "::" and not spelled.arguments:
            spelled.name = ""
        elif token == "<" and tokens:
            spelled.arguments = [] if tokens[0] == ">" else _read_list(tokens)
            if not tokens:
                raise UnreadableError
            tokens.popleft()
        elif token in "*&[]":
            spelled.suffix += {"[": "*", "]": ""}.get(token, token)
        elif not re.match(r"\w", token) or spelled.parameter:
            raise UnreadableError
        elif spelled.name or words:
            spelled.parameter = token
        else:
            spelled.name = re.sub(r"(?<=\d)[uUlL]+$", "", token) if token[0].isdigit() else token
    if words:
        bits = next((n for it, n in [("char", 8), ("short", 16), ("long", 64)] if it in words), 32)
        spelled.name = f"{'u' * ('unsigned' in words)}int{bits}_t"
    if not spelled.name:
        raise UnreadableError
    return spelled


def _builtin(name: str) -> Type | None:
    if name in _NUMBERS:
        return _types.number(_NUMBERS[name])
    is_vector = name[:-1] in _types.VECTORS and name[-1] in "234"
    return _types.vector(_types.VECTORS[name[:-1]], int(name[-1])) if is_vector else None


def to_type(spelled: CppType, named: Mapping[str, Type]) -> Type:
    """The type that `spelled` names, without its own `*` or `&`."""
    name = spelled.name
    if not spelled.arguments:
        own = {"String": _types.text(), "void": _types.tuple_of([])}
        if found := named.get(name) or own.get(name) or _builtin(name):
            return found
        raise UnreadableError(name)
    if any(argument.suffix for argument in spelled.arguments):
        raise UnreadableError(f"{name}<…*>")
    numbers = [int(it.name) for it in spelled.arguments if it.name.isdigit()]
    parts = [to_type(it, named) for it in spelled.arguments if not it.name.isdigit()]
    match name, parts, numbers:
        # This is how the compiler spells `nestra::Half`.
        case "Float16", [], [10]:
            return _types.number("float16")
        case "Tuple", _, []:
            return _types.tuple_of(parts)
        case "Vec" | "Soa" | "Interleaved" | "Pitched", [item], [] | [_]:
            return _types.sequence(item, list, "rows" if name == "Vec" else name.lower(), *numbers)
        case "Option" | "Box" | "Rc" | "Arc", [item], []:
            return _types.wrapper(name.lower() if name in ("Option", "Box") else "shared", item)
        case "Array", [item], [length]:
            return _types.fixed_array(item, length)
        case "Map", [key, value], []:
            return _types.mapping(key, value)
        case "Set", [key], []:
            return _types.set_of(key)
    raise UnreadableError(f"{name}<…>")


def bind(spelled: CppType, actual: Type, bound: dict[str, Type], open_names: set[str]) -> None:
    """Gives each of `open_names` in `spelled` the type that `actual` has in its place."""
    if spelled.name in open_names and not spelled.arguments:
        bound.setdefault(spelled.name, actual)
    parts = actual.item.parts if actual.kind == "map" else actual.parts
    for argument, part in zip(spelled.arguments, parts, strict=False):
        bind(argument, part, bound, open_names)

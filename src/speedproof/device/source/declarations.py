"""The kernels and type aliases that a source declares outside its functions and classes."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from speedproof.device.source.preprocessor import CACHED_SOURCES, preprocess

_PUNCTUATION = re.compile(r"[{};]")
# Its group is the name, which is empty for an unnamed namespace.
_NAMESPACE = re.compile(r"\s*(?:inline\s+)?namespace\b\s*([\w:]*)\s*")
_EXTERN_C = re.compile(r'\s*extern\s*"C"\s*')
# Its groups are the type, and the names with their stars.
_TYPEDEF = re.compile(r"\s*typedef\s+([\w\s:]+?)\s*(\*[\w\s*,]+|\b\w+\s*(?:,[\w\s*,]+)?)")
# Its groups are the name and the type.
_USING = re.compile(r"\s*using\s+(\w+)\s*=(.+)", re.DOTALL)
_TEMPLATE = re.compile(r"\btemplate\s*<([^<>]*)>")
_ATTRIBUTE = re.compile(r"\b(__launch_bounds__|__maxnreg__|__cluster_dims__|__attribute__)\s*\(")
_FUNCTION_NAME = re.compile(r"\bvoid\s[\w\s]*?\b(\w+)\s*\(")

Namespaces = tuple[str, ...]
"""The namespaces around a declaration, from the outermost in. An unnamed one is an empty text."""


@dataclass(frozen=True)
class Function:
    """The definition of a `__global__` function. Its parts are C text."""

    name: str
    namespaces: Namespaces
    parameters: tuple[str, ...]
    template_parameters: tuple[str, ...]
    launch_bounds: str | None
    keeps_name: bool
    """Whether compiled code has it under its plain name. C++ adds the parameters' types to other names."""

    @property
    def full_name(self) -> str:
        """Its name from outside all namespaces."""
        return qualified(self.namespaces, self.name)


@dataclass(frozen=True)
class Alias:
    """A name that `typedef` or `using` gives to a type."""

    name: str
    namespaces: Namespaces
    type_text: str


@dataclass(frozen=True)
class Declarations:
    """What a source declares, in its order."""

    kernels: tuple[Function, ...]
    aliases: tuple[Alias, ...]


@dataclass(frozen=True)
class _Statement:
    text: str
    has_body: bool
    namespaces: Namespaces
    is_in_extern_c: bool


@functools.lru_cache(CACHED_SOURCES)
def declarations(source: str) -> Declarations:
    """Return the kernels and aliases of `source`."""
    kernels = []
    aliases: list[Alias] = []
    for statement in _statements(preprocess(source).code):
        if not statement.has_body:
            aliases += _read_aliases(statement)
        elif "__global__" in statement.text and (function := _read_function(statement)):
            kernels.append(function)
    return Declarations(tuple(kernels), tuple(aliases))


def qualified(namespaces: Namespaces, name: str) -> str:
    """Return `name` behind its namespaces, as in "physics::step"."""
    return "::".join([*filter(None, namespaces), name])


def split_list(text: str) -> tuple[str, ...]:
    """Split a list of parameters or arguments at the commas that are outside all brackets."""
    items = [""]
    depth = 0
    # A < counts only if it is closed, as in "pair<int, int>". Otherwise it is an operator.
    for piece in re.findall(r"<[\w\s:,*]*>|.", text, re.DOTALL):
        if piece in ("(", "["):
            depth += 1
        elif piece in (")", "]"):
            depth -= 1
        if piece == "," and depth == 0:
            items.append("")
        else:
            items[-1] += piece
    return tuple(" ".join(item.split()) for item in items if item.strip())


def _statements(code: str) -> Iterator[_Statement]:
    """Yield the text before each `;` or `{`. Namespaces and `extern "C"` blocks are entered, and other braces not."""
    blocks: list[str | None] = []  # A namespace's name, or None for `extern "C"`.
    body_depth = 0
    start = 0
    for mark in _PUNCTUATION.finditer(code):
        text = code[start : mark.start()]
        start = mark.end()
        if "__global__" in text:
            body_depth = 0  # No function holds a kernel. A brace is missing, or both branches of an #if opened one.
        if body_depth:
            body_depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        elif mark[0] == "}":
            del blocks[-1:]
        elif mark[0] == "{" and (namespace := _NAMESPACE.fullmatch(text)):
            blocks.append(namespace[1])
        elif mark[0] == "{" and _EXTERN_C.fullmatch(text):
            blocks.append(None)
        else:
            has_body = mark[0] == "{"
            namespaces = tuple(part for name in blocks if name is not None for part in name.split("::"))
            yield _Statement(text, has_body, namespaces, None in blocks)
            body_depth = int(has_body)


def _read_aliases(statement: _Statement) -> Iterator[Alias]:
    if using := _USING.fullmatch(statement.text):
        yield Alias(using[1], statement.namespaces, using[2])
    elif typedef := _TYPEDEF.fullmatch(statement.text):
        for declarator in split_list(typedef[2]):
            name = re.split(r"[\s*]", declarator)[-1]
            yield Alias(name, statement.namespaces, f"{typedef[1]} {declarator.removesuffix(name)}")


def _read_function(statement: _Statement) -> Function | None:
    text = statement.text
    launch_bounds = None
    while attribute := _ATTRIBUTE.search(text):
        arguments, rest = _split_at_closing_bracket(text[attribute.end() :])
        if attribute[1] == "__launch_bounds__":
            launch_bounds = " ".join(arguments.split())
        text = f"{text[: attribute.start()]} {rest}"

    name = _FUNCTION_NAME.search(text)
    if name is None:
        return None
    specifiers = text[: name.start(1)]
    parameters = split_list(_split_at_closing_bracket(text[name.end() :])[0])
    if parameters == ("void",):
        parameters = ()
    template_parameters: tuple[str, ...] = ()
    if template := _TEMPLATE.search(specifiers):
        template_parameters = split_list(template[1])

    is_extern_c = statement.is_in_extern_c or _EXTERN_C.search(specifiers) is not None
    is_private = "static" in specifiers.split() or "" in statement.namespaces
    keeps_name = is_extern_c and not is_private
    return Function(name[1], statement.namespaces, parameters, template_parameters, launch_bounds, keeps_name)


def _split_at_closing_bracket(text: str) -> tuple[str, str]:
    """Return what stands before and after the `)` that closes a bracket which was opened before `text`."""
    depth = 1
    for bracket in re.finditer(r"[()]", text):
        depth += {"(": 1, ")": -1}[bracket[0]]
        if depth == 0:
            return text[: bracket.start()], text[bracket.end() :]
    return text, ""

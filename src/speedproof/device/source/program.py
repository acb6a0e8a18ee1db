"""The text that a compiler gets for a source, and the kernels that can be launched from the result.

A launch checks its arguments against a signature that was read without a compiler. So that a misreading can never pass
a float for a double, the text ends with an assertion of each signature.
"""

import functools
import json
import re
from contextlib import suppress
from dataclasses import dataclass

from speedproof.core.messages import unknown_name
from speedproof.device.source import float16, library
from speedproof.device.source.declarations import Alias, Function, Namespaces, declarations, split_list
from speedproof.device.source.parameters import Parameter, read_parameter
from speedproof.device.source.preprocessor import CACHED_SOURCES, preprocess, substitute
from speedproof.errors import KernelError

_HOST_CODE = re.compile(r"<<<|\bint\s+main\s*\(")
# `speedproof_test` returns a char only for a function of type F.
_SIGNATURE_TEST = (
    "template <class F> struct speedproof_signature "
    "{ __device__ static char speedproof_test(F*); __device__ static int speedproof_test(...); };"
)


@dataclass(frozen=True)
class Entry:
    """A kernel that can be launched."""

    name: str
    """With its namespaces and template arguments, as in "physics::step<float>"."""
    namespaces: Namespaces
    parameters: tuple[Parameter, ...]
    function_type: str
    """Such as "void(const float*, int)"."""
    launch_bounds: str | None
    """The arguments of `__launch_bounds__`, as C text."""
    keeps_name: bool
    is_template: bool

    @property
    def address(self) -> str:
        """A C++ expression for the kernel. The cast tells it from a library function of the same name, such as norm."""
        return f"static_cast<{self.function_type.replace('void', 'void(*)', 1)}>(&::{self.name})"


@dataclass(frozen=True)
class Program:
    """A source, and the kernels of it that are compiled together."""

    source: str
    entries: tuple[Entry, ...]

    def text(self, file_name: str) -> str:
        """Return what is compiled. Messages give the source's lines their own numbers, under `file_name`."""
        lines = [
            '#line 1 "speedproof-library"',
            library.definitions(self.source, [entry.name for entry in self.entries]),
            _SIGNATURE_TEST,
            f"#line 1 {json.dumps(file_name)}",
            library.without_known_headers(self.source),
            '\n#line 1 "speedproof-signatures"',
        ]
        for entry in self.entries:
            message = f"kernel {entry.name} was read as {entry.function_type}; write out its parameter types"
            test = f"speedproof_signature<{entry.function_type}>::speedproof_test(&::{entry.name})"
            lines.append(f"static_assert(sizeof({test}) == 1, {json.dumps(message)});")
        return "\n".join(lines) + "\n"


def require_device_code(source: str, file_name: str) -> None:
    """Raise `KernelError` if `source` needs a header that isn't available, or is a whole program for nvcc."""
    library.require_known_headers(source, file_name)
    if _HOST_CODE.search(preprocess(source).code):
        raise KernelError(
            f"{file_name}: has host code (main, or a launch with <<<); "
            "keep only the __global__ and __device__ functions, and call device.launch from Python."
        )


@functools.lru_cache(CACHED_SOURCES)
def program_for(source: str, name: str) -> Program:
    """Return the program that holds a kernel. A source's kernels share one, but a template's instance has its own."""
    entry = find_entry(source, name)
    if entry.is_template:
        return Program(source, (entry,))
    return Program(source, plain_entries(source))


@functools.lru_cache(CACHED_SOURCES)
def plain_entries(source: str) -> tuple[Entry, ...]:
    """Return the kernels of `source` that can be launched and are not templates."""
    entries = []
    for function in declarations(source).kernels:
        with suppress(KernelError):  # It is raised for whoever asks for that kernel.
            entries.append(find_entry(source, function.full_name))
    return tuple(dict.fromkeys(entries))


@functools.lru_cache(CACHED_SOURCES)
def find_entry(source: str, name: str) -> Entry:
    """Return the kernel that `name` means. Its namespaces may be left out, but not its template arguments.

    Raises
    ------
    KernelError
        If there is not exactly one such kernel, or a launch couldn't check its arguments.
    """
    function_name, _, argument_list = name.partition("<")
    function = _find_function(source, function_name.strip())
    arguments = _template_arguments(function, split_list(argument_list.rstrip().removesuffix(">")))

    full_name = function.full_name
    if arguments:
        full_name += f"<{', '.join(arguments.values())}>"
    launch_bounds = function.launch_bounds
    if launch_bounds is not None:
        launch_bounds = substitute(launch_bounds, arguments)
    # A template's type parameter is one more alias, and the innermost.
    aliases = [
        *declarations(source).aliases,
        *(Alias(parameter, function.namespaces, argument) for parameter, argument in arguments.items()),
    ]
    try:
        parameters = [
            read_parameter(declaration, position, function.namespaces, aliases)
            for position, declaration in enumerate(function.parameters, start=1)
        ]
        for parameter, _ in parameters:
            float16.require_header(source, parameter.c_type)
    except KernelError as error:
        raise KernelError(f"kernel {name}: {error}") from None
    return Entry(
        name=full_name,
        namespaces=function.namespaces,
        parameters=tuple(parameter for parameter, _ in parameters),
        function_type=f"void({', '.join(type_text for _, type_text in parameters)})",
        launch_bounds=launch_bounds,
        keeps_name=function.keeps_name,
        is_template=bool(arguments),
    )


def _find_function(source: str, name: str) -> Function:
    kernels = declarations(source).kernels
    matches = [function for function in kernels if function.full_name == name]
    if not matches:
        matches = [function for function in kernels if function.full_name.endswith(f"::{name}")]
    if not kernels:
        raise KernelError(
            f"there is no kernel {name!r}; define it as `__global__ void {name}(...) {{ ... }}`, "
            "and not through a macro with arguments."
        )
    if not matches:
        raise KernelError(unknown_name("kernel", name, [function.full_name for function in kernels]))

    full_names = sorted({function.full_name for function in matches})
    if len(full_names) > 1:
        raise KernelError(f"several kernels are called {name!r}; ask for {' or '.join(full_names)}.")
    # Both branches of an #if may have been read, so equal signatures are one kernel.
    if len({function.parameters for function in matches}) > 1:
        raise KernelError(f"kernel {name} is overloaded; give each version a name of its own.")
    return matches[0]


def _template_arguments(function: Function, given: tuple[str, ...]) -> dict[str, str]:
    """Return the argument for each template parameter of `function`, by the parameter's name."""
    parameters = function.template_parameters
    if given and not parameters:
        raise KernelError(f"kernel {function.name} is not a template; name it without <...>.")
    advice = (
        f"kernel {function.name} is a template of <{', '.join(parameters)}>; "
        f"give one argument for each in its name, as in '{function.name}<float>'."
    )
    if len(given) > len(parameters):
        raise KernelError(advice)

    arguments: dict[str, str] = {}
    for index, parameter in enumerate(parameters):
        declaration, _, default = parameter.partition("=")
        if index < len(given):
            argument = given[index]
        elif default:
            argument = substitute(default.strip(), arguments)
        else:
            raise KernelError(advice)
        arguments[declaration.split()[-1]] = argument
    return arguments

"""Whose code a function is, and what its bytecode says that it touches."""

import dis
import functools
import sys
import types
from typing import Any, NamedTuple

from typednn.core.running import is_our_code
from typednn.core.structure import Structure

# What these give depends on their arguments alone, or on a generator of random numbers.
PLAIN_PACKAGES = frozenset(
    """typednn numpy scipy einops jaxtyping beartype builtins abc argparse bisect cmath collections
    contextlib copy dataclasses enum fractions functools heapq itertools json logging math numbers
    operator random re statistics string types typing typing_extensions warnings""".split()  # noqa: SIM905
)
# Names that tell what a function may do.
BLIND_BUILT_INS = {"open", "input", "eval", "exec", "globals", "__import__"}
WRITERS = {"setattr", "delattr", "__setattr__", "vars", "__dict__", "globals", "exec"}
FILE_READERS = {"load", "loadtxt", "genfromtxt", "fromfile", "memmap", "loadmat", "glob", "iterdir"}
FILE_READERS |= {"read", "read_text", "read_bytes", "exists", "is_file", "stat"}
READS_ALL = {"vars", "dir", "getattr", "setattr", "__dict__", "__getattribute__", "attrgetter"}
READS_ALL |= {"asdict", "astuple", "replace", "globals", "eval", "exec", "format", "str", "repr"}

_IMMUTABLE = 1 << 8  # the flag of a class that is written in C
_STORES = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"}


def package_of(thing: Any) -> str:
    """For a function, class or module. A C module such as `_operator` counts as its package."""
    if isinstance(thing, types.FunctionType):  # `functools.wraps` overwrites `__module__`
        name = "typednn" if is_our_code(thing.__code__) else thing.__globals__.get("__name__")
    else:
        name = getattr(thing, "__name__" if type(thing) is types.ModuleType else "__module__", None)
    package = str(name).partition(".")[0]
    if package in ("builtins", "types", "abc") and _is_made_at_run_time(thing):
        return "__main__"
    return package.lstrip("_") if package in sys.stdlib_module_names else package


def _is_made_at_run_time(thing: Any) -> bool:
    """A class from `exec` or `make_dataclass` bears the name of a module that lacks it."""
    if not isinstance(thing, type) or thing.__flags__ & _IMMUTABLE:
        return False
    return getattr(sys.modules.get(thing.__module__), thing.__name__, None) is not thing


def is_installed(package: str) -> bool:
    if package == "__main__":  # which may be pytest's or a notebook's
        return False
    module = sys.modules.get(package)
    places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    is_standard = package in sys.stdlib_module_names and not any(places)
    return is_standard or any(
        "-packages" in str(place) or str(place).startswith(_STANDARD) for place in places
    )


_STANDARD = str(types.__file__).removesuffix("c").removesuffix("types.py")


def users_code(function: object, arguments: Structure) -> list[object]:
    """The functions, classes and other objects in a call that are not the kit's."""
    return [function] * (not _is_ours(function)) + _users_parts(arguments)


@functools.lru_cache(maxsize=512)
def _users_parts(layout: Structure) -> list[object]:
    return [x for x in (*layout.containers, *layout.settings) if not _is_ours(x)]


def _is_ours(thing: Any) -> bool:
    if thing is None or type(thing) in (bool, int, float, str):
        return True
    if isinstance(thing, type):
        return package_of(thing) in ("typednn", "builtins")
    is_our_function = isinstance(thing, types.FunctionType) and is_our_code(thing.__code__)
    return is_our_function and _is_ours(getattr(thing, "__wrapped__", None))


class Uses(NamedTuple):
    """Of a function and those defined in it."""

    variables: frozenset[str]  # globals, and those of closures
    read: frozenset[str]  # less those that it only adds to, as in `calls += 1` or `log.append(x)`
    attributes: frozenset[str]
    strings: frozenset[str]
    numbers: frozenset[int]
    imports: frozenset[str]
    assigns: bool  # to an attribute or a global
    assigned_cells: frozenset[str]


@functools.lru_cache(maxsize=2048)
def uses_of(code: types.CodeType) -> Uses:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]

    def named(*kinds: str) -> frozenset[Any]:
        return frozenset(step.argval for step in steps if step.opname.endswith(kinds))

    def start(step: dis.Instruction) -> object:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    additions = {start(step) for step in steps if step.argrepr == "+="} - {None}
    read = frozenset(
        step.argval
        for step, following in zip(steps, steps[1:])  # noqa: RUF007
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
        and not (start(step) in additions or following.argval == "append")
    )
    constants = [x for c in code.co_consts for x in (c if type(c) in (tuple, frozenset) else [c])]
    own = Uses(
        named("_GLOBAL", "LOAD_NAME", "_DEREF"),
        read,
        named("_ATTR", "_METHOD", "IMPORT_FROM")
        | ({"__dict__"} if named("MATCH_CLASS") else set()),
        frozenset(x for x in constants if isinstance(x, str)),
        frozenset(x for x in constants if type(x) is int) | named("LOAD_SMALL_INT"),
        named("IMPORT_NAME"),
        any(step.opname in _STORES for step in steps),
        named("STORE_DEREF", "DELETE_DEREF"),
    )
    for inner in constants:
        if isinstance(inner, types.CodeType):
            own = Uses(*(a | b for a, b in zip(own, uses_of(inner))))  # type: ignore[operator]
    return own


def modules_for(uses: Uses, scope: dict[str, Any]) -> list[str]:
    """The names of all that its `import` statements could mean, relative ones too."""
    parts = str(scope.get("__package__") or "").split(".")
    starts = {".".join(parts[:depth]) for depth in range(len(parts) + 1)}
    return sorted({f"{start}.{name}".strip(".") for start in starts for name in uses.imports})

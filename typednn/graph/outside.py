"""What users' code can reach by name outside its arguments: globals, closures and attributes.

A trace bakes those in. What this cannot see into, it says so, and does not guess.
"""

import argparse
import functools
import gc
import inspect
import io
import logging
import numbers
import pathlib
import random
import re
import sys
import types
import weakref
from collections.abc import Container, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from typednn.core.dispatch import Symbolic
from typednn.core.nodes import children, is_record
from typednn.graph.code import (
    BLIND_BUILT_INS,
    FILE_READERS,
    PLAIN_PACKAGES,
    READS_ALL,
    WRITERS,
    is_installed,
    modules_for,
    package_of,
    uses_of,
)
from typednn.graph.watch import MISSING, MUTABLE, PLAIN, Watch, items_of

_INERT: tuple[type, ...] = (*PLAIN, numbers.Number, np.dtype, np.finfo, np.iinfo, np.ufunc, range)
_INERT += (slice, re.Pattern, pathlib.PurePath, types.EllipsisType, types.GenericAlias)
_GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
_NAMESPACES = (object, types.SimpleNamespace, argparse.Namespace)
_BARE = ("typednn", "typing", "abc", "enum")  # whose classes give their subclasses no hidden state
_BOOKKEEPING = {"_abc_impl", "_array_fields", "_field_names", "_local_names", "_seal"}
CACHE = "cache"  # names an entry whose change is no effect: more results of a pure function
_MOST_OBJECTS, _MOST_OF_LIBRARIES = 1024, 48  # in one container; functions


class Outside:
    """Given the ids of the code that `ran`, it notes only what that code reads."""

    def __init__(self, roots: list[object], ran: Container[int] | None = None) -> None:
        self.watch, self._ran = Watch(takes_large_arrays=ran is not None), ran
        self.generators: list[Any] = []  # of random numbers
        self.iterator: str | None = None  # which gives no sign of having been advanced
        self.names: set[str] = set()  # objects go from hand to hand, so any function's names count
        self.is_changeable = self.keeps_a_tally = self.holds_symbolic_array = False
        self._is_foreign = False  # it reaches a library's object or C code
        self.reached: dict[int, object] = {}
        self._holders: list[tuple[object, set[str], str]] = []
        self._library_functions = 0
        # Users may well have installed their own package.
        self._own = {package_of(x) for x in roots if isinstance(x, type | types.FunctionType)}
        self._pending = [(root, getattr(root, "__name__", "an argument")) for root in roots]
        while self._pending or self._follow_attributes():
            self._follow(*self._pending.pop())

    @property
    def is_opaque(self) -> bool:
        return self._is_foreign or self.watch.has_gaps

    def is_current(self) -> bool:
        return not self._is_foreign and self.watch.is_unchanged()

    @property
    def may_draw(self) -> bool:
        homes = [getattr(x, "__module__", None) for x in self.reached.values() if callable(x)]
        words = " ".join(map(str, [*homes, *self.names])).replace(".", " ").split()
        return bool(self.generators) or not {"random", "rvs", "stats"}.isdisjoint(words)

    def is_users(self, thing: object) -> bool:
        package = package_of(thing)
        return package not in PLAIN_PACKAGES and (package in self._own or not is_installed(package))

    def _note(self, holder: object, name: str, read: Any, label: str) -> None:
        self._pending.append((self.watch.note(holder, name, read, label), label))

    def _hold(self, parts: Iterable[object], label: str) -> None:
        objects = [(part, label) for part in parts if type(part) not in PLAIN]
        self.watch.has_gaps |= len(objects) > _MOST_OBJECTS
        self._pending += objects[:_MOST_OBJECTS]

    def _hold_attributes(self, holder: object, slots: Iterable[str], label: str) -> None:
        """They are followed once some function is seen to name them."""
        self.watch.note(holder, "size", lambda: len(getattr(holder, "__dict__", ())), label)
        self._holders.append((holder, {*slots, *getattr(holder, "__dict__", ())}, label))

    def _hold_numbers(self, holder: object, label: str) -> None:
        """Users may hang a setting on anything."""
        plain = {name for name, value in vars(holder).items() if type(value) in PLAIN}
        self._holders.append((holder, plain, label))

    def _follow_attributes(self) -> bool:
        reads_all = not self.names.isdisjoint(READS_ALL)
        for holder, left, label in self._holders:
            is_open = reads_all and (type(holder) is not types.ModuleType or self.is_users(holder))
            for name in sorted(x for x in left if x in self.names or (is_open and x[:2] != "__")):
                left.remove(name)
                self._note(holder, name, partial(getattr, holder, name, MISSING), f"{label}.{name}")
        return bool(self._pending)

    def _follow(self, value: Any, label: str) -> None:
        if isinstance(value, Symbolic):
            self.holds_symbolic_array = True
            return
        if isinstance(value, _INERT) or value is MISSING or id(value) in self.reached:
            return
        self.reached[id(value)] = value
        if isinstance(value, random.SystemRandom):  # which has no state
            self.names.add("random")
        elif isinstance(value, _GENERATORS):
            self.generators.append(value)
            self._hold([type(value)], label)
            if self.is_users(type(value)):
                self._hold_attributes(value, (), label)
        elif isinstance(value, weakref.ref):
            self._hold([value()], label)
        elif isinstance(value, logging.Logger):
            self.watch.note(value, "", value.getEffectiveLevel, label)
            self._hold_numbers(value, label)
        elif isinstance(value, types.FunctionType):
            self._follow_function(value)
        elif isinstance(value, type):
            self._follow_class(value)
        elif isinstance(value, types.ModuleType):
            self.names.add(value.__name__.rpartition(".")[2])
            if package_of(value) not in PLAIN_PACKAGES:
                self._hold([vars(value).get("__getattr__")], label)
                self._hold_attributes(value, (), value.__name__)
            else:
                self._hold_numbers(value, value.__name__)
        elif is_record(value):
            self._hold([type(value), *(child for _, child in children(value) or ())], label)
        elif isinstance(value, partial):
            self._hold([value.func, value.args, value.keywords], label)
        elif isinstance(value, property | functools.cached_property | np.vectorize):
            self._hold([getattr(value, x, None) for x in ("fget", "fset", "func", "pyfunc")], label)
        elif not self.is_users(type(value)) and (
            inspect.isroutine(value) or inspect.isdatadescriptor(value) or _wraps(value)
        ):
            self._follow_routine(value, label)
        elif not any(value is stream for stream in (sys.stdout, sys.stderr)):
            self._follow_object(value, label)

    def _follow_routine(self, value: Any, label: str) -> None:
        self._hold([getattr(value, f"__{x}__", None) for x in ("self", "func", "wrapped")], label)
        self.is_changeable |= getattr(value, "__name__", None) in WRITERS
        if hasattr(value, "cache_info"):
            self.is_changeable = True
            self._hold(self.watch.note_items(value, partial(_cached, value), label, CACHE), label)
            self.watch.note_items(
                value, lambda: [x for x in _cached(value) if not _is_data(x)], label
            )
        elif not (inspect.ismethod(value) or _wraps(value)):
            self._is_foreign |= package_of(value) not in {*PLAIN_PACKAGES, "None"}

    def _follow_function(self, function: types.FunctionType) -> None:
        code, scope, label = function.__code__, function.__globals__, function.__code__.co_name
        for name in vars(function).keys() & {"__wrapped__", "registry"}:  # as of `singledispatch`
            self._note(function, name, partial(getattr, function, name), label)
        if package_of(function) in PLAIN_PACKAGES:
            return
        self._hold_attributes(function, (), label)
        if self._ran is not None and id(code) not in self._ran:
            return
        self._library_functions += not self.is_users(function)
        if self._library_functions > _MOST_OF_LIBRARIES and not self.is_users(function):
            self._is_foreign = True
            return
        uses, cells = uses_of(code), dict(zip(code.co_freevars, function.__closure__ or ()))
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            value = self.watch.note(function, name, partial(getattr, function, name), label)
            self._hold([value] * (value is not code), f"a default of {label}")
        for name in sorted(uses.variables if self._ran is None else uses.read):
            if name in cells:
                self._note(cells[name], name, partial(_contents, cells[name]), name)
            else:
                self._note(scope, name, partial(scope.get, name, MISSING), name)
        for name in modules_for(uses, scope):
            self._note(sys.modules, name, partial(sys.modules.get, name), name)
        mentioned, outer = uses.variables | uses.attributes, scope.keys() | cells.keys()
        self.names |= mentioned | uses.strings
        self.keeps_a_tally |= not outer.isdisjoint(uses.variables - uses.read)
        self.is_changeable |= uses.assigns or not uses.assigned_cells.isdisjoint(cells)
        self.is_changeable |= bool(uses.imports or mentioned & WRITERS)
        self.watch.has_gaps |= bool((uses.read - outer) & BLIND_BUILT_INS)
        self.watch.has_gaps |= bool((uses.read | uses.attributes) & FILE_READERS)
        if "globals" in uses.read:
            self._hold([sys.modules.get(scope.get("__name__", ""))], "")

    def _follow_class(self, cls: type) -> None:
        self._hold([type(cls)] * self.is_users(type(cls)), cls.__name__)
        # These build a model, and seldom run in a step.
        unlikely = {"init", "__annotate_func__"}
        if hasattr(cls, "_field_names"):
            unlikely |= {"__init__", "__setattr__", "__delattr__"}
        for base in cls.__mro__:
            if not self.is_users(base):
                self._is_foreign |= package_of(base) not in PLAIN_PACKAGES
                continue
            members = vars(base)
            self.watch.note(base, "", members.keys().__len__, base.__name__)
            for name, member in list(members.items()):
                is_wanted = inspect.isroutine(member) or name[:2] != "__"
                if is_wanted and name not in _BOOKKEEPING and (self._ran or name not in unlikely):
                    read = partial(members.get, name, MISSING)
                    self._note(base, name, read, f"{base.__name__}.{name}")

    def _follow_object(self, value: Any, label: str) -> None:
        kind, is_fixed = type(value), isinstance(value, tuple | frozenset)
        bases = [base for base in kind.__mro__ if not self.is_users(base)]
        is_open = all(base in _NAMESPACES or package_of(base) in _BARE for base in bases)
        self.is_changeable |= not is_fixed
        if is_fixed:
            self._hold(value, label)
        elif isinstance(value, MUTABLE):
            self._hold(self.watch.note_items(value, partial(items_of, value), label), label)
            self._hold([getattr(value, "default_factory", None)], label)
        elif not is_open:
            self._is_foreign |= kind is not np.ndarray or value.dtype.hasobject
            self.watch.note_contents(value, label)
            if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
                self.iterator = label
        if is_open or len(bases) < len(kind.__mro__):
            self._note(value, "__class__", partial(type, value), label)
            members = [pair for base in kind.__mro__ for pair in vars(base).items()]
            slots = [name for name, member in members if inspect.ismemberdescriptor(member)]
            self._hold_attributes(value, slots, label)


def _wraps(value: object) -> bool:
    return callable(value) and inspect.getattr_static(value, "__wrapped__", None) is not None


def _is_data(value: object) -> bool:
    return isinstance(value, (*_INERT, np.ndarray, type)) or (
        type(value) is tuple and all(map(_is_data, value))
    )


def _cached(function: Any) -> list[object]:
    """Among them, the results that `functools.cache` holds."""
    held = [x for x in gc.get_referents(function) if x is not vars(function)]
    found = [item for x in held for item in (x.values() if type(x) is dict else [x])]
    return sorted(
        (x for x in found if type(x) is not object and package_of(type(x)) != "functools"), key=id
    )


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return MISSING

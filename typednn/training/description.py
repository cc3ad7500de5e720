"""A tree as JSON and named arrays, and back. docs/checkpoints.md defines the format."""

import dataclasses
import enum
import importlib
import inspect
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from typednn.core.annotations import Array
from typednn.core.freeze import freeze_array
from typednn.core.nodes import children, is_array, is_record
from typednn.core.record import BUILT_IN, assemble
from typednn.core.switch import checks

MAX_DEPTH = 100
_OURS = "typednn."
_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIqQefdF"}
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class Description:
    """`structure` is ready for JSON; it refers to `arrays` and to the user's `classes` by name."""

    def __init__(self, tree: object) -> None:
        self.arrays: dict[str, Array] = {}
        self.classes: dict[str, Any] = {}
        self.structure = self._describe(tree, "", 0)

    def _describe(self, node: Any, path: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"cannot save this: {_TOO_DEEP}")
        if is_array(node) and node.dtype.name in _DTYPES:
            # safetensors ignores strides, and ascontiguousarray would give a 0-d array an axis.
            self.arrays[path.lstrip(".")] = np.asarray(node, _DTYPES[node.dtype.name], order="C")
            return {"array": path.lstrip(".")}
        parts = children(node)
        if parts is None:
            return self._setting(node, path)
        items = [self._describe(child, path + step, depth + 1) for step, child in parts]
        if _has_fields(type(node)):
            fields = {step[1:]: item for (step, _), item in zip(parts, items)}
            return {"record": self._name(type(node)), "fields": fields}
        if isinstance(node, dict):
            return {"dict": [[self._key(key, path), item] for key, item in zip(node, items)]}
        return {"tuple" if isinstance(node, tuple) else "list": items}

    def _key(self, key: object, path: str) -> Any:
        if type(key) is tuple:
            return {"tuple": [self._key(part, path) for part in key]}
        return self._setting(key, f"a key of {path.lstrip('.') or 'the dictionary'}")

    def _setting(self, value: Any, path: str) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, np.dtype) and value.name in _DTYPES:
            return {"dtype": value.name}
        if isinstance(value, enum.Enum):
            return {"enum": self._name(type(value)), "member": value.name}
        name = getattr(value, "__name__", "")
        if callable(value) and name.isidentifier() and not inspect.ismethod(value):
            return {"function": self._name(value)}
        found = f"an array of {value.dtype}" if is_array(value) else name or type(value).__name__
        raise TypeError(
            f"cannot save {path.lstrip('.') or 'this'} ({found}): a file holds arrays of numbers, "
            "numbers, text, named functions, and records, tuples, lists and dictionaries of them"
        )

    def _name(self, thing: Any) -> str:
        name: str = thing.__name__
        if BUILT_IN.get(name) is thing:
            return _OURS + name
        _add_class(self.classes, thing)
        return name


def _add_class(classes: dict[str, Any], thing: Any) -> None:
    if not (callable(thing) and hasattr(thing, "__name__")):
        raise TypeError(f"classes= takes classes and functions, not a {type(thing).__name__}")
    if classes.setdefault(thing.__name__, thing) is not thing:
        raise ValueError(
            f"two different classes are called {thing.__name__}, and a file knows them only by name"
        )


def _has_fields(cls: Any) -> bool:
    is_named_tuple = isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or dataclasses.is_dataclass(cls)


class Builder:
    """Makes a tree from a description that is not trusted. It can reach only `classes` and ours."""

    def __init__(self, classes: Iterable[Any]) -> None:
        package = importlib.import_module("typednn")
        for name in package.__all__:  # our records are known only once their modules have loaded
            getattr(package, name)
        self._classes = {_OURS + name: cls for name, cls in BUILT_IN.items()}
        for thing in classes:
            _add_class(self._classes, thing)

    def build(self, structure: Any, arrays: dict[str, Array]) -> Any:
        """Takes each array out of `arrays` as it is used, so that no two copies pile up."""
        self._arrays = arrays
        with checks(True):
            tree = self._build(structure, 0)
        if arrays:
            raise ValueError(f"its array {min(arrays)!r} belongs nowhere")
        return tree

    def _build(self, node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        depth += 1
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"array": str(name)} if name in self._arrays:
                return freeze_array(self._arrays.pop(name))
            case {"record": str(name), "fields": dict(fields)}:
                cls = self._find(name)
                return _instance(cls, {k: self._build(v, depth) for k, v in fields.items()})
            case {"tuple": list(items)}:
                return tuple(self._build(item, depth) for item in items)
            case {"list": list(items)}:
                return [self._build(item, depth) for item in items]
            case {"dict": list(pairs)}:
                return {self._build(key, depth): self._build(item, depth) for key, item in pairs}
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"dtype": str(name)} if name in _DTYPES:
                return _DTYPES[name]
            case {"enum": str(name), "member": str(member)}:
                return self._find(name).__members__[member]
            case {"function": str(name)}:
                return self._find(name)
        raise ValueError(f"this part of its structure means nothing: {str(node)[:80]}")

    def _find(self, name: str) -> Any:
        if name in self._classes:
            return self._classes[name]
        if name.startswith(_OURS):
            raise ValueError(f"it holds {name!r}, which this release lacks: upgrade typednn")
        raise ValueError(
            f"it holds {name!r}, which is unknown. Loading imports nothing, so pass your own "
            "classes and functions in classes=[...]"
        )


def _instance(cls: Any, values: dict[str, Any]) -> Any:
    """A user's constructor is not run: it may do something that must happen only once."""
    if not _has_fields(cls):
        raise ValueError(f"{cls.__name__} was saved as a record, but is not one")
    names, defaults = _fields_and_defaults(cls, values)
    values = defaults | values
    if values.keys() != set(names):
        raise ValueError(
            f"{cls.__name__} has the fields {names}, but was saved with {list(values)}"
        )
    if issubclass(cls, tuple):
        return tuple.__new__(cls, map(values.get, names))
    if cls in BUILT_IN.values():
        cls(**values)  # checks the settings, and that an optimizer's state fits its model
    made = object.__new__(cls)
    if is_record(made):
        return assemble(cls, map(values.get, names))
    for name in names:
        object.__setattr__(made, name, values[name])
    return made


def _fields_and_defaults(cls: Any, saved: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """A field that was added since the file was saved takes its default."""
    if issubclass(cls, tuple):
        named: Any = cls
        return list(named._fields), named._field_defaults
    fields, defaults = dataclasses.fields(cls), {}
    for field in fields:
        if field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING and field.name not in saved:
            defaults[field.name] = field.default_factory()
    return [field.name for field in fields], defaults

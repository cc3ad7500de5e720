"""A model or a training state in one safetensors file."""

import hashlib
import json
import os
import time
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar, overload

from typednn.core.annotations import Array
from typednn.core.errors import ShapeError, TypeCheckError
from typednn.core.memo import Memo
from typednn.training.description import Builder, Description

T = TypeVar("T")
FilePath: TypeAlias = str | os.PathLike[str]

VERSION = 2
MAX_HEADER_BYTES = 16 << 20
_KEY = "typednn"  # the only one, as safetensors writes several in a random order
_RUN = "run/"  # no path in a tree starts so
_PAUSES = (0.01, 0.03, 0.1, 0.3, *[0.5] * 10)  # seconds
_DAMAGED = "it is damaged, cut short, or not a safetensors file"

_classes_used: Memo[str, dict[str, Any]] = Memo(64)


def save(path: FilePath, tree: object) -> None:
    """Write a model, a `TrainState` or any other tree of records and arrays.

    The file appears whole or not at all, and is on the disk when this returns.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the path comes first, but a {type(path).__name__} was given for it")
    save_run(path, tree, None)


def save_run(path: FilePath, tree: object, run: object) -> None:
    """`run` is a second tree, which `load` passes over."""
    from safetensors.numpy import save as serialize

    found = _loadable_description(tree)
    entry, arrays = {"structure": found.structure}, found.arrays
    if run is not None:
        beside = Description(run)
        entry["run"] = beside.structure
        _note_classes(path, beside.classes.values())
        arrays |= {_RUN + name: array for name, array in beside.arrays.items()}
    entry = {
        "version": VERSION,
        "sha256": _checksum(found.structure, arrays, entry.get("run")),
        **entry,
    }
    content = serialize(arrays, {_KEY: _json(entry)})
    if _header_bytes(content) > MAX_HEADER_BYTES:
        raise ValueError(
            f"cannot save this: its header would pass the limit of {MAX_HEADER_BYTES >> 20} MiB. "
            "Keep long lists of numbers in arrays."
        )
    replace_file(Path(path).resolve(), content)


def require_savable(path: FilePath, tree: object) -> None:
    """Raise now what `save` would raise later, and leave the file as it is."""
    _loadable_description(tree)
    with _open_beside(Path(path).resolve()) as file:
        pass
    os.unlink(file.name)


@overload
def load(path: FilePath, kind: type[T], *, classes: Iterable[object] = ()) -> T: ...
@overload
def load(path: FilePath, *, classes: Iterable[object] = ()) -> Any: ...
def load(path: FilePath, kind: Any = object, *, classes: Iterable[object] = ()) -> Any:
    """Read what `save` wrote, which must be of type `kind`.

    Nothing that the file names is imported: pass your own records in `classes`. Raises
    `ValueError` for a file that is damaged, foreign or from a newer format.
    """
    kind = typing.get_origin(kind) or kind
    classes = list(classes)
    builder = Builder([kind, *classes])
    _note_classes(path, classes)
    try:
        entry, arrays, _ = _read(path)
        tree = builder.build(entry.get("structure"), arrays)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # whatever a hostile structure provokes
        category = ShapeError if isinstance(error, ShapeError) else ValueError
        raise category(f"cannot load {os.fspath(path)}: {error}") from error
    if not isinstance(tree, kind):
        advice = ": load that, and take its .model" * isinstance(getattr(tree, "model", None), kind)
        raise TypeCheckError(
            f"{os.fspath(path)} holds a {type(tree).__name__}, not a {kind.__name__}{advice}"
        )
    return tree


def load_run(path: FilePath, like: object) -> tuple[Any, Any]:
    """Both trees of `save_run`, with the classes of `like` and those last used with the file."""
    named = _classes_used.get(os.path.realpath(path), {}) | Description(like).classes
    builder = Builder(named.values())
    entry, arrays, of_run = _read(path)
    return builder.build(entry.get("structure"), arrays), builder.build(entry.get("run"), of_run)


def _note_classes(path: FilePath, classes: Iterable[Any]) -> None:
    """A run's best state may need some that its latest does not."""
    if named := {thing.__name__: thing for thing in classes}:
        _classes_used.remember(os.path.realpath(path), named)


def checksum_of(tree: object) -> str:
    found = Description(tree)
    return _checksum(found.structure, found.arrays)


def _loadable_description(tree: object) -> Description:
    """A tree that `load` would refuse, such as one built with checks off, is refused now."""
    found = Description(tree)
    Builder(found.classes.values()).build(found.structure, dict(found.arrays))
    return found


def _read(path: FilePath) -> tuple[dict[str, Any], dict[str, Array], dict[str, Array]]:
    """The header's entry, the arrays of the tree, and those of the run."""
    from safetensors import SafetensorError, safe_open

    with open(path, "rb") as raw:
        start = raw.read(9)
    if start[8:] != b"{":
        raise ValueError(_DAMAGED)
    if _header_bytes(start) > MAX_HEADER_BYTES:
        raise ValueError(f"it is damaged, or its header is over {MAX_HEADER_BYTES >> 20} MiB")
    opener: Any = safe_open
    try:
        # Unlike a memory map, `pread` survives a file that shrinks while it is read.
        with opener(path, framework="np", backend="pread") as file:
            entry = _entry((file.metadata() or {}).get(_KEY))
            arrays = file.get_tensors()
    except (SafetensorError, TypeError, AttributeError) as error:  # or a dtype that NumPy lacks
        raise ValueError(f"{_DAMAGED} ({error})") from error
    if entry.get("sha256") != _checksum(entry.get("structure"), arrays, entry.get("run")):
        raise ValueError("it is damaged: its checksum does not match its contents")
    names = [name for name in arrays if name.startswith(_RUN)]
    return entry, arrays, {name.removeprefix(_RUN): arrays.pop(name) for name in names}


def _entry(text: str | None) -> dict[str, Any]:
    if text is None:
        raise ValueError(
            "it does not describe its structure, so tn.save did not write it. To use another "
            "library's arrays, read them with safetensors and pass them to tn.with_leaves."
        )
    try:
        entry = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too many levels deep") from None
    except ValueError as error:
        raise ValueError(f"it is damaged: its structure is not JSON ({error})") from error
    version = entry.get("version") if isinstance(entry, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it is damaged: it has no format version")
    if version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads up to {VERSION}: "
            "upgrade typednn"
        )
    return dict(entry)


def _header_bytes(content: bytes) -> int:
    return int.from_bytes(content[:8], "little")


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _checksum(structure: object, arrays: dict[str, Array], run: object = None) -> str:
    names = sorted(arrays)
    table = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    digest = hashlib.sha256(_json([structure, table] + [run] * (run is not None)).encode())
    for name in names:
        digest.update(arrays[name].reshape(-1).data)
    return digest.hexdigest()


def _open_beside(path: Path) -> BinaryIO:
    """A new file in the same folder, since only there is renaming atomic."""
    if path.exists() and not path.is_file():
        raise FileExistsError(f"cannot save to {path}, which is a folder or a device")
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(path.with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.tmp"), "xb")


def retried(change: Callable[[], object]) -> None:
    """Windows refuses to change a file while a scanner, a backup or a reader has it open."""
    for pause in _PAUSES:
        try:
            change()
            return
        except PermissionError:
            time.sleep(pause)
    change()


def replace_file(path: Path, content: bytes) -> None:
    file = _open_beside(path)
    try:
        with file:
            if path.exists():
                os.chmod(file.name, path.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        retried(lambda: os.replace(file.name, path))
    finally:
        Path(file.name).unlink(missing_ok=True)
    if os.name == "posix":  # the new name lasts only once its folder is synced
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

"""The files that `fit` writes: each has a state, and all else that its run needs to go on."""

import contextlib
import itertools
import os
import re
import time
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from typednn.training.checkpoint import (
    FilePath,
    checksum_of,
    load_run,
    require_savable,
    retried,
    save_run,
)
from typednn.training.runner import Position
from typednn.training.state import TrainState
from typednn.training.traces import warn

# What is still to do for the epoch that was trained last.
Pending: TypeAlias = Literal["scores", "callback"] | None

_FIELD = re.compile(r"\{(\w+)(?::([^{}]*))?\}")
_LEAST_SECONDS, _SAVES_APART = 5.0, 50  # between saves within an epoch; times what a save takes


class Standing(NamedTuple):
    """Of a run, apart from its state."""

    rows: list[dict[str, float]]  # each epoch's scores
    pending: Pending
    watched: tuple[object, int] | None  # what early stopping monitors, and from which row on
    best: TrainState[Any] | None
    began: str | None = None  # the checksum of an error's `.state`, from the epoch's start

    def as_tree(self, state: TrainState[Any]) -> dict[str, Any]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        history = {name: np.array([row.get(name, np.nan) for row in self.rows]) for name in names}
        best = "latest" if self.best is state else self.best
        return self._asdict() | {"rows": history, "best": best}

    @staticmethod
    def of(tree: dict[str, Any], state: TrainState[Any]) -> "Standing":
        history, saved = tree["rows"], Standing(**tree)
        rows = [dict(zip(history, row)) for row in zip(*(x.tolist() for x in history.values()))]
        best = state if tree["best"] == "latest" else saved.best
        return saved._replace(rows=rows, best=best)


class Saver:
    """In the path, "{epoch}" stands for the epoch count, or the number of the epoch under way."""

    def __init__(self, path: FilePath, every: int, names: list[str]) -> None:
        self._path, self.every = os.fspath(path), every
        for name, _ in _FIELD.findall(self._path):
            if name in ("step", "accuracy", *names) or name.startswith("val_"):
                raise ValueError(f"a checkpoint's path may hold {{epoch}}, but not {{{name}}}")
        self._own: set[Path] = set()  # the files that this run may write over
        self._partial: Path | None = None  # one that holds part of an epoch
        self._saved_at, self._apart = time.monotonic(), _LEAST_SECONDS

    def require_savable(self, state: TrainState[Any]) -> None:
        require_savable(self._path_for(int(state.epoch) + self.every), state)

    def resume(self, state: TrainState[Any]) -> Standing | None:
        """Of the run that saved this state, or went on from it to save part of the next epoch."""
        for path in dict.fromkeys(self._path_for(int(state.epoch) + n) for n in (0, 1)):
            if not path.is_file():
                continue
            try:
                saved, tree = load_run(path, state)
            except (ValueError, TypeError):  # not this run's, and so to be kept aside
                continue
            standing = Standing.of(tree, saved) if tree else None
            if saved == state:
                self._own.add(path)
                self._partial = path if Position.of(state).steps else None
                return standing
            if standing and standing.rows and standing.began == checksum_of(state):
                self._own.add(path)
                return standing
        return None

    def restart_clock(self) -> None:
        self._saved_at = time.monotonic()

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._saved_at > self._apart

    def save(self, state: TrainState[Any], standing: Standing) -> None:
        start, is_partial = time.monotonic(), bool(Position.of(state).steps)
        path = self._path_for(int(state.epoch) + is_partial)
        if path not in self._own:
            _keep_aside(path, state)
            self._own.add(path)
        save_run(path, state, standing.as_tree(state))
        if self._partial and self._partial != path:
            retried(partial(self._partial.unlink, missing_ok=True))
        self._partial = path if is_partial else None
        self.restart_clock()
        self._apart = max(_LEAST_SECONDS, _SAVES_APART * (self._saved_at - start))

    def _path_for(self, epoch: int) -> Path:
        def filled(field: re.Match[str]) -> str:
            return format(epoch, field[2] or "") if field[1] == "epoch" else field[0]

        return Path(_FIELD.sub(filled, self._path)).resolve()


def _keep_aside(path: Path, state: TrainState[Any]) -> None:
    """Rename what another run has left at `path`, unless `state` is just that again."""
    if not (path.is_file() and path.stat().st_size):
        return
    with contextlib.suppress(ValueError, TypeError):
        if load_run(path, state)[0] == state:
            return
    names = (path.with_name(f"{path.stem}.old-{n}{path.suffix}") for n in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    retried(partial(path.rename, aside))
    warn(f"{path.name} held something other than this run, which is now {aside}")

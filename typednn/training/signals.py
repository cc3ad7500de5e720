"""Ctrl-C and SIGTERM during a run. They wait while its record of where it stands is half made."""

import contextlib
import contextvars
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


class Signals:
    """Inside `with signals:`, they wait. A second Ctrl-C does not."""

    def __init__(self) -> None:
        self.are_caught = False
        self._depth = 0
        self._waiting: list[int] = []
        self._usual: dict[int, Any] = {}

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        while self._waiting and not self._depth:
            self._act(self._waiting.pop(), None)

    @contextlib.contextmanager
    def caught(self, before_ending: Callable[[], object] | None) -> Iterator[None]:
        """SIGTERM calls `before_ending`, and then does what it would have done."""
        self._before_ending, self._process = before_ending, os.getpid()
        if threading.current_thread() is threading.main_thread():
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                self._usual[signal.SIGINT] = signal.signal(signal.SIGINT, self._receive)
            if before_ending and signal.getsignal(signal.SIGTERM) not in (signal.SIG_IGN, None):
                self._usual[signal.SIGTERM] = signal.signal(signal.SIGTERM, self._receive)
        self.are_caught = bool(self._usual)
        try:
            yield
        finally:
            for number, handler in self._usual.items():
                if signal.getsignal(number) == self._receive:
                    signal.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        is_urgent = number == signal.SIGINT and number in self._waiting
        if is_urgent:
            self._waiting.remove(number)
        if is_urgent or not self._depth or os.getpid() != self._process:
            self._act(number, frame)
        elif number not in self._waiting:
            self._waiting = sorted([*self._waiting, number])

    def _act(self, number: int, frame: FrameType | None) -> None:
        try:
            # A loader's forked workers inherit this handler.
            if number == signal.SIGTERM and self._before_ending and os.getpid() == self._process:
                contextvars.Context().run(self._before_ending)  # apart from any trace under way
        finally:
            if callable(usual := self._usual[number]):
                usual(number, frame)
            else:
                signal.signal(number, usual)
                signal.raise_signal(number)
                os._exit(128 + number)  # a container's first process is immune to the signal

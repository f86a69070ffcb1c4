"""A group's native handle, guarded against other threads, forked children and finalisers."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from mgi import _native
from mgi.errors import Error, InvalidError, TimedOutError

Value = TypeVar("Value")

# How long close() waits for another thread's call to be cancelled, and for the GPU to be idle.
CLOSING_SECONDS = 10
IDLE_MS = 1000


class _Reading(threading.local):
    for_thread: int | None = None


# On a prefetch thread, holds the id of the thread whose call waits for that input.
reading = _Reading()


class Closable(Protocol):
    def close(self) -> None: ...


def _reason_for(error: BaseException) -> str:
    return ascii(f"{type(error).__name__}: {error}".removesuffix(": "))[1:-1][:800]


class Connection:
    def __init__(self, native: _native.Group) -> None:
        self.native = native
        self.streams: weakref.WeakSet[Closable] = weakref.WeakSet()
        self._process = os.getpid()
        # Reentrant, since an operator's input may be another's lazy result.
        self._lock = threading.RLock()
        self._depth = 0
        self._caller: int | None = None

    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def lock(self, may_be_inherited: bool = False) -> AbstractContextManager[object]:
        if self._depth and reading.for_thread == self._caller:
            raise InvalidError(
                "the streams of a list are read at the same time, so they cannot use the group that"
                " reads them; chain them into one iterator"
            )
        if not self.is_inherited():
            return self._lock
        if may_be_inherited:  # The lock's owner may not exist in a forked child.
            return contextlib.nullcontext()
        raise InvalidError(
            "the group was made before fork(), and belongs to the parent process; use it there,"
            " or make a new group in the child"
        )

    def run_step(self, step: Callable[[], Value]) -> Value:
        """Runs `step`. The caller holds the lock."""
        self._caller = threading.get_ident()
        self._depth += 1
        try:
            return step()
        finally:
            self._depth -= 1

    def call(self, function: Callable[[], Value], steps: int = 1) -> Value:
        """Runs `function`, which makes up to `steps` native collective calls.

        Calls that it does not reach are abandoned. An error in one process therefore fails the
        other processes at once, and their call is never matched with this process's next one.
        """
        with self.lock():
            end = self.native.begin() + steps
            reason = "it made a different call"
            try:
                return self.run_step(function)
            except BaseException as error:
                reason = _reason_for(error)
                raise
            finally:
                self.native.abandon_until(end, reason)

    def start(self, function: Callable[[], Value], id: int) -> Value:
        """Like call(), but prepares an operator with an id, and does not wait for other calls."""
        self.lock()
        try:
            return function()
        except BaseException as error:
            with contextlib.suppress(Error):
                _native.abandon(self.native, id, _reason_for(error))
            raise

    def close(self) -> None:
        if self.is_inherited():
            return
        if not self._lock.acquire(blocking=False):
            self.native.cancel()
            if not self._lock.acquire(timeout=CLOSING_SECONDS):
                raise TimedOutError("another thread's call on the group has not ended")
        try:
            if self._depth:
                raise InvalidError("a call on the group is reading its input; close it after that")
            for stream in list(self.streams):
                stream.close()
            self.native.close()
        finally:
            self._lock.release()
        with contextlib.suppress(TimedOutError):
            _native.trim_memory(IDLE_MS)

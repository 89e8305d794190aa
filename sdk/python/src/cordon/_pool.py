"""Bridges to the library. Each has a zygote, and serves one thread or one event loop at a time."""

from __future__ import annotations

import json
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _native
from ._errors import ConcurrencyError, RunError

MAX_IDLE_BRIDGES = 8
DEFAULT_MAX_WORKERS = 256

Event = dict[str, Any]


class Bridge:
    def __init__(self, store_path: bytes, is_default_store: bool) -> None:
        try:
            self.native = _native.Bridge(store_path, is_default_store)
        except OSError as error:
            raise RunError(str(error.strerror)) from None
        self.fd = self.native.fileno()
        self.pid = os.getpid()
        every_bridge.add(self)

    def exchange(self, commands: bytes, appetite: int) -> list[Event]:
        if self.pid != os.getpid():
            raise RunError("This run belongs to the process that forked this one.")
        try:
            events: list[Event] = json.loads(self.native.exchange(commands, appetite))
        except OSError as error:
            raise RunError(str(error.strerror)) from None
        return events


class Pool:
    """The idle bridges of one store, or of none. A list's own operations are its only lock."""

    def __init__(self, store_path: bytes = b"", *, is_default_store: bool = False) -> None:
        self.store_path = store_path
        self.is_default_store = is_default_store
        self.idle: list[Bridge] = []
        self.is_closed = False

    def take_idle(self) -> Bridge | None:
        try:
            while (bridge := self.idle.pop()).pid != os.getpid():
                pass
        except IndexError:
            return None
        return bridge

    def take(self) -> Bridge:
        return self.take_idle() or Bridge(self.store_path, self.is_default_store)

    def keep(self, bridge: Bridge) -> bool:
        """Take back a bridge that has no runs, if there is room. Otherwise, close it yourself."""
        has_room = not self.is_closed and len(self.idle) < MAX_IDLE_BRIDGES
        if has_room:
            self.idle.append(bridge)
        return has_room

    @contextmanager
    def borrow(self) -> Iterator[Bridge]:
        bridge = self.take()
        is_kept = False
        try:
            yield bridge
            is_kept = self.keep(bridge)
        finally:
            # After Ctrl-C it could be in any state. Closing it kills its worker.
            if not is_kept:
                bridge.native.close()

    def close(self) -> None:
        self.is_closed = True
        while bridge := self.take_idle():
            bridge.native.close()


every_bridge: weakref.WeakSet[Bridge] = weakref.WeakSet()
storeless = Pool()

max_workers = DEFAULT_MAX_WORKERS
admitted: set[object] = set()
admitting = threading.Lock()


def set_max_workers(count: int = DEFAULT_MAX_WORKERS) -> None:
    """Set how many runs this process may have under way. One more raises ConcurrencyError."""
    global max_workers
    if type(count) is not int or count < 1:
        raise ValueError("max_workers must be a positive integer")
    max_workers = count


@contextmanager
def admission() -> Iterator[None]:
    ticket = object()
    try:
        with admitting:
            if len(admitted) >= max_workers:
                raise ConcurrencyError(f"The max_workers limit was reached ({max_workers}).")
            admitted.add(ticket)
        yield
    finally:
        admitted.discard(ticket)


def leave_parent() -> None:
    """A child that kept these would hold its parent's runs claimed, and confuse SQLite's locks."""
    global admitting
    admitting = threading.Lock()
    admitted.clear()
    for bridge in list(every_bridge):
        bridge.native.disown()


os.register_at_fork(after_in_child=leave_parent)

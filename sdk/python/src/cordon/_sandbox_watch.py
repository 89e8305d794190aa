"""Waiting for a folder's changes, and for held requests."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import AsyncGenerator

from ._sandbox_connection import Connection, Cutter, Members, Request
from ._sandbox_types import FileChange, HeldRequest, from_json


class AsyncWatcher:
    """The changes in a folder since watch() returned. Close it, or use it in `with`."""

    def __init__(self, connection: Connection, request: Request) -> None:
        self._connection, self._request = connection, request
        self._cutter = Cutter()
        self._events = self._follow()
        # A generator cannot be closed while it runs, so then its reader does that.
        self._in_use = threading.Lock()

    def __aiter__(self) -> AsyncWatcher:
        return self

    async def __anext__(self) -> FileChange:
        if not self._in_use.acquire(blocking=False):
            if self._cutter.has_cut:
                raise StopAsyncIteration
            raise RuntimeError("a watcher can have only one reader at a time")
        try:
            event = await anext(self._events)
        except BaseException as error:
            # A cancellation or a Ctrl-C has ended the generator, but not the watch.
            if not isinstance(error, Exception):
                self._events = self._follow()
            raise
        finally:
            self._in_use.release()
            if self._cutter.has_cut:
                await self.close()
        # It is ready again only after a connection has ended.
        if event["event"] == "ready":
            return FileChange("missed", "")
        return FileChange(event["event"], event.get("path", ""))

    async def close(self) -> None:
        """A loop over it then ends, also in another task or thread."""
        self._cutter.cut()
        if self._in_use.acquire(blocking=False):
            try:
                await self._events.aclose()
            finally:
                self._in_use.release()

    def _follow(self) -> AsyncGenerator[Members, None]:
        return self._connection.follow(self._request, cutter=self._cutter)

    async def __aenter__(self) -> AsyncWatcher:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def follow_held(connection: Connection, route: str) -> AsyncGenerator[HeldRequest, None]:
    expiries: dict[str, int] = {}
    following = connection.follow(Request("GET", route, {"follow": True}))
    async with contextlib.aclosing(following) as events:
        async for event in events:
            request = from_json(HeldRequest, event["request"])
            # A new connection begins with all that still wait.
            if request.id in expiries:
                continue
            expiries = {id: ms for id, ms in expiries.items() if ms >= request.created_at_ms}
            expiries[request.id] = request.expires_at_ms
            yield request

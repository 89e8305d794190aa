"""Waiting for a folder's changes, and for held requests."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator

from ._sandbox_connection import Connection, Members, Request
from ._sandbox_types import FileChange, HeldRequest, from_json


class AsyncWatcher:
    """The changes in a folder since watch() returned. Close it, or use it in `with`."""

    def __init__(self, events: AsyncGenerator[Members, None]) -> None:
        self._events = events

    def __aiter__(self) -> AsyncWatcher:
        return self

    async def __anext__(self) -> FileChange:
        event = await anext(self._events)
        # It is ready again only after a connection has broken.
        if event["event"] == "ready":
            return FileChange("missed", "")
        return FileChange(event["event"], event.get("path", ""))

    async def close(self) -> None:
        await self._events.aclose()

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

"""A sandbox's commands and terminals."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator
from signal import SIGKILL

from ._sandbox_connection import Connection, Members, Request, segment
from ._sandbox_output import STREAMS, OnOutput, OutputReader
from ._sandbox_types import (
    CommandInfo,
    CutShortError,
    Data,
    ExecResult,
    Output,
    SandboxError,
    bytes_of,
    from_json,
)
from ._sandbox_waiting import Lock, alongside

MAX_FED_BYTES = 128 << 10
MAX_WAKE_TRIES = 3


async def wake(connection: Connection, path: str, command_id: str) -> None:
    """For a sandbox that has paused by itself. Unlike resume(), it starts none that has stopped."""
    for count in range(1, MAX_WAKE_TRIES + 1):
        try:
            await connection.json(Request("GET", path))
            return
        except SandboxError as error:
            # It may have paused again before it could answer.
            if error.code == "SANDBOX_ENDED" and count < MAX_WAKE_TRIES:
                continue
            is_unknown = error.code in ("SANDBOX_FAILED", "SANDBOX_UNAVAILABLE")
            problem = f"The sandbox paused under command {command_id}, and was not woken: {error}"
            code = "SANDBOX_FAILED" if is_unknown else "SANDBOX_ENDED"
            raise SandboxError(problem, code) from error


async def feed_piece(connection: Connection, request: Request) -> None:
    async with (
        connection.send(request) as exchange,
        contextlib.aclosing(connection.events_of(exchange, request)) as events,
    ):
        kind = None
        async for event in events:
            if (kind := event["event"]) == "paused":
                await wake(connection, request.path.removesuffix("/input"), event["id"])
    if kind != "end":
        raise CutShortError


async def feed(connection: Connection, request: Request, data: bytes, closes: bool) -> None:
    for start in range(0, max(len(data), 1), MAX_FED_BYTES):
        end = start + MAX_FED_BYTES
        query = {**request.query, "close": closes and end >= len(data)}
        await feed_piece(connection, request._replace(query=query, body=data[start:end]))


async def run_command(
    connection: Connection, sandbox_path: str, members: Members, data: bytes
) -> AsyncGenerator[Members, None]:
    """The events of a command that lasts only as long as they are read."""
    request = Request("POST", f"{sandbox_path}/exec", members=members | {"stdin": bool(data)})
    failures = []

    async def give_input(command_id: str) -> None:
        path = f"{sandbox_path}/commands/{segment(command_id)}/input"
        codes = {"input_closed": "SANDBOX_ENDED"}
        try:
            await feed(connection, Request("POST", path, {"wake": False}, codes=codes), data, True)
        except SandboxError as error:
            # A command need not read all of its input, and its output tells of the sandbox's end.
            if error.code != "SANDBOX_ENDED":
                # It must not take part of its input for all of it, so it is killed.
                failures.append(error)
                exchange.cut()

    async with contextlib.AsyncExitStack() as stack:
        exchange = await stack.enter_async_context(connection.send(request))
        events = connection.events_of(exchange, request)
        stack.push_async_callback(events.aclose)
        try:
            async for event in events:
                if event["event"] == "paused":
                    path = f"{sandbox_path}/commands/{segment(event['id'])}"
                    await wake(connection, path, event["id"])
                if event["event"] == "started" and data:
                    stack.enter_context(alongside(give_input(event["id"])))
                yield event
        except SandboxError:
            if failures:
                raise SandboxError(f"The command's input was cut off: {failures[0]}") from None
            raise


class AsyncCommand:
    """A command or a terminal that runs in the background. It outlives this object."""

    def __init__(self, connection: Connection, sandbox_path: str, id: str) -> None:
        self.id = id
        """For `sandbox.command(id)`, also in another program."""
        self._connection = connection
        self._path = f"{sandbox_path}/commands/{segment(id)}"
        self._writing = Lock()

    async def info(self) -> CommandInfo:
        return from_json(CommandInfo, await self._connection.json(Request("GET", self._path)))

    def output(self) -> AsyncGenerator[Output, None]:
        """From its first byte to its end. Leaving the loop leaves the command running."""
        return OutputReader(self._events()).outputs()

    async def wait(
        self, *, max_output_bytes: int | None = None, on_output: OnOutput | None = None
    ) -> ExecResult:
        """Cancelling this ends only the wait."""
        return await OutputReader(self._events()).result(max_output_bytes, on_output)

    async def write(self, data: Data) -> None:
        """Return once the sandbox has room for it. The writes of this object do not mix."""
        await self._feed(bytes_of(data), False)

    async def close_stdin(self) -> None:
        await self._feed(b"", True)

    async def kill(self, signal: int = SIGKILL) -> None:
        """SIGKILL ends all that it has started. Any other signal goes to its process group."""
        members = {"signal": signal}
        await self._connection.json(Request("POST", f"{self._path}/signal", members=members))

    async def resize(self, *, rows: int, columns: int) -> None:
        members = {"rows": rows, "columns": columns}
        await self._connection.json(Request("POST", f"{self._path}/resize", members=members))

    async def _feed(self, data: bytes, closes: bool) -> None:
        async with self._writing.held():
            await feed(self._connection, Request("POST", f"{self._path}/input"), data, closes)

    async def _events(self) -> AsyncGenerator[Members, None]:
        offsets = {f"{stream}Offset": 0 for stream in STREAMS} | {"wake": False}
        request = Request("GET", f"{self._path}/output")
        following = self._connection.follow(request, request._replace(query=offsets))
        async with contextlib.aclosing(following) as events:
            async for event in events:
                if event["event"] == "paused":
                    await wake(self._connection, self._path, self.id)
                for stream in STREAMS:
                    digits = event["data"].rstrip("=") if event["event"] == stream else ""
                    missing_bytes = event.get(f"{stream}Bytes", 0)
                    offsets[f"{stream}Offset"] += len(digits) * 3 // 4 + missing_bytes
                yield event

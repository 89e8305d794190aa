"""Copies, of which sdk/bridge/host_copy.h does the host's half."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import AsyncGenerator, Awaitable, Callable

from . import _native
from ._sandbox_connection import Connection, Request
from ._sandbox_types import CutShortError, Path, SandboxError, invalid, visible
from ._sandbox_waiting import ready

READ_BYTES = 256 << 10
# As for `cordon sandbox cp`, whatever the guest cannot copy is a refusal.
CODES = {"not_found": "SANDBOX_REFUSED"}


async def read_all(fd: int) -> AsyncGenerator[bytes, None]:
    while True:
        await ready(fd)
        if not (piece := os.read(fd, READ_BYTES)):
            return
        yield piece


async def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        await ready(fd, to_write=True)
        rest = rest[os.write(fd, rest) :]


def path_of(name: str, path: Path) -> bytes:
    if not (encoded := os.fsencode(path)) or b"\0" in encoded:
        raise invalid(f"{name} is empty, or has a NUL")
    return encoded


async def run(
    source: Path, destination: Path, max_bytes: int, carry: Callable[[int], Awaitable[None]]
) -> None:
    """Only a copy out has `max_bytes`. When one half fails, the other sees only a cut."""
    paths = path_of("source", source), path_of("destination", destination)
    stream_fd, result_fd = _native.start_copy(*paths, max_bytes > 0, max_bytes)
    failure = None
    try:
        try:
            os.set_blocking(stream_fd, False)
            await carry(stream_fd)
        except SandboxError as error:
            failure = error
        finally:
            os.close(stream_fd)
        await ready(result_fd)
        line = os.read(result_fd, READ_BYTES)
    finally:
        os.close(result_fd)

    result = json.loads(line) if line else {"code": "SANDBOX_FAILED", "message": "out of memory"}
    if result and result["code"] != "CUT_SHORT":
        raise SandboxError(visible(result["message"]), result["code"])
    if failure or result:
        raise failure or CutShortError(visible(result["message"]))


async def copy_in(connection: Connection, route: str, source: Path, destination: Path) -> None:
    async def carry(fd: int) -> None:
        name = os.path.basename(os.fspath(source).rstrip("/")) or "."
        query = {"path": destination, "name": name}
        async with contextlib.aclosing(read_all(fd)) as body:
            await connection.json(Request("PUT", route, query, body=body, codes=CODES))

    await run(source, destination, 0, carry)


async def copy_out(
    connection: Connection, route: str, source: Path, destination: Path, max_bytes: int
) -> None:
    async def carry(fd: int) -> None:
        request = Request("GET", route, {"path": source}, codes=CODES)
        async with contextlib.aclosing(connection.pieces(request)) as pieces:
            with contextlib.suppress(BrokenPipeError):
                async for piece in pieces:
                    await write_all(fd, piece)

    await run(source, destination, max_bytes, carry)

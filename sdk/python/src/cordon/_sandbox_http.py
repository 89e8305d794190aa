"""One HTTP request on a connection of its own, which no fork or thread can share by mistake.

The standard library has no client that works on asyncio too. A failure here is an OSError,
except for a silence, after which it is no use to connect again.
"""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from typing import Any, TypeVar

from ._sandbox_types import SandboxError
from ._sandbox_waiting import off_the_loop, ready

T = TypeVar("T")

READ_BYTES = 256 << 10
MAX_LINE_BYTES = 64 << 10
MAX_HEADERS = 200


@functools.cache
def tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


async def connect_to(family: int, address: Any) -> socket.socket:
    wire = socket.socket(family)
    try:
        wire.setblocking(False)
        try:
            wire.connect(address)
        except BlockingIOError:
            await ready(wire.fileno(), to_write=True)
        if code := wire.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
    except BaseException:
        wire.close()
        raise
    return wire


async def connect_by_name(host: str, port: int) -> socket.socket:
    found = await off_the_loop(lambda: socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    for family, _, _, _, address in found[:-1]:
        with contextlib.suppress(OSError):
            return await connect_to(family, address)
    return await connect_to(found[-1][0], found[-1][4])


class Exchange:
    def __init__(self, wire: socket.socket) -> None:
        self.wire = wire
        self.owner = os.getpid()
        self.received = bytearray()
        self.status = 0
        self.headers: dict[str, str] = {}
        self.max_silent_seconds: float | None = None

    @classmethod
    async def on_socket(cls, path: str) -> Exchange:
        return cls(await connect_to(socket.AF_UNIX, path))

    @classmethod
    async def on_network(cls, host: str, port: int, is_secure: bool) -> Exchange:
        wire = await connect_by_name(host, port)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        if not is_secure:
            return cls(wire)

        tls = tls_context().wrap_socket(wire, server_hostname=host, do_handshake_on_connect=False)
        exchange = cls(tls)
        try:
            await exchange.once_ready(tls.do_handshake)
        except BaseException:
            exchange.close()
            raise
        return exchange

    def cut(self) -> None:
        """Any thread may call this. Unlike a close, it wakes whoever waits."""
        # A fork that ends must leave its parent's connections alone.
        if self.owner == os.getpid():
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.wire, socket.SHUT_RDWR)

    def close(self) -> None:
        self.wire.close()

    async def wait(self, to_write: bool = False) -> None:
        if not await ready(self.wire.fileno(), to_write=to_write, seconds=self.max_silent_seconds):
            raise SandboxError(f"Cordon has sent nothing for {self.max_silent_seconds} seconds.")

    async def once_ready(self, step: Callable[[], T], to_write: bool = False) -> T:
        while True:
            try:
                return step()
            except BlockingIOError:
                await self.wait(to_write)
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wish:
                await self.wait(isinstance(wish, ssl.SSLWantWriteError))

    async def write(self, data: bytes) -> None:
        flags = 0 if isinstance(self.wire, ssl.SSLSocket) else socket.MSG_NOSIGNAL
        rest = memoryview(data)
        while rest:
            send = functools.partial(self.wire.send, rest[:READ_BYTES], flags)
            rest = rest[await self.once_ready(send, to_write=True) :]

    def has_answer(self) -> bool:
        with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError):
            self.received += self.wire.recv(READ_BYTES)
        return bool(self.received)

    async def try_to_write(self, data: bytes) -> bool:
        """A server may answer before it has read all. Any real failure shows in the read."""
        try:
            await self.write(data)
            return not self.has_answer()
        except OSError:
            return False

    async def send(self, head: str, body: bytes | AsyncIterable[bytes]) -> None:
        """What the body's source raises passes through, and leaves the request unfinished."""
        if isinstance(body, bytes):
            await self.try_to_write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            return
        if not await self.try_to_write(f"{head}Transfer-Encoding: chunked\r\n\r\n".encode()):
            return
        async for piece in body:
            if piece and not await self.try_to_write(b"%x\r\n%b\r\n" % (len(piece), piece)):
                return
        await self.try_to_write(b"0\r\n\r\n")

    async def receive_more(self) -> None:
        await self.take_turns()
        if not (more := await self.once_ready(lambda: self.wire.recv(READ_BYTES))):
            raise ConnectionError("the answer was cut short")
        self.received += more

    async def take_turns(self) -> None:
        """Even if there is always more to read, other tasks run, and a cancellation is seen."""
        if not (isinstance(self.wire, ssl.SSLSocket) and self.wire.pending()):
            await self.wait()

    async def read_line(self) -> str:
        while (end := self.received.find(b"\r\n")) < 0:
            if len(self.received) > MAX_LINE_BYTES:
                raise ConnectionError("the answer is not HTTP")
            await self.receive_more()
        line = self.received[:end].decode(errors="replace")
        del self.received[: end + 2]
        return line

    @staticmethod
    def number_of(text: str, base: int = 10) -> int:
        with contextlib.suppress(ValueError):
            if (number := int(text, base)) >= 0:
                return number
        raise ConnectionError("the answer is not HTTP")

    async def read_head(self) -> None:
        self.status = self.number_of((await self.read_line())[9:12])
        for _ in range(MAX_HEADERS):
            name, _colon, value = (await self.read_line()).partition(":")
            if not name:
                return
            self.headers[name.lower()] = value.strip()
        raise ConnectionError("the answer has too many headers")

    async def read_piece(self, max_bytes: int) -> bytes:
        if not self.received:
            await self.receive_more()
        piece = bytes(self.received[:max_bytes])
        del self.received[:max_bytes]
        return piece

    async def read_body(self) -> AsyncGenerator[bytes, None]:
        """A body with no stated end is refused, since a cut could pass for its end."""
        is_chunked = self.headers.get("transfer-encoding", "").lower() == "chunked"
        while True:
            if is_chunked:
                size = self.number_of((await self.read_line()).partition(";")[0], 16)
            else:
                size = self.number_of(self.headers.get("content-length", ""))
            is_last = not is_chunked or not size
            while size:
                piece = await self.read_piece(size)
                size -= len(piece)
                yield piece
            if is_last:
                return
            await self.read_line()

"""Requests to the API of sandboxes, on a server or on this program's private one."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterator,
    Mapping,
)
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import SplitResult, quote, urlsplit

from ._sandbox_http import Exchange
from ._sandbox_server import Launcher, PrivateServer
from ._sandbox_types import (
    CutShortError,
    Mount,
    Path,
    SandboxError,
    bytes_of,
    in_camel_case,
    invalid,
    visible,
)
from ._sandbox_waiting import sleep

Members: TypeAlias = dict[str, Any]

MAX_RATE_RETRIES = 30
MAX_RECONNECTIONS = 60
RETRY_SECONDS = 1
# Six of the server's heartbeats.
MAX_SILENT_SECONDS = 90

# Any other code of the server's is SANDBOX_FAILED, which leaves the outcome unknown.
CODES = {
    "SANDBOX_INVALID": "bad_request unsupported too_large",
    "SANDBOX_NOT_FOUND": "not_found program_not_found",
    "SANDBOX_EXISTS": "already_exists",
    "SANDBOX_FORBIDDEN": "unauthorized forbidden tenant_suspended",
    "SANDBOX_UNAVAILABLE": "sandboxes_unavailable",
    "SANDBOX_ENDED": "sandbox_not_found sandbox_stopped command_lost",
    "SANDBOX_REFUSED": "guest_failed file_error input_closed in_use already_decided "
    "quota_exceeded rate_limited",
}


class Server(NamedTuple):
    url: SplitResult
    key: str

    def __repr__(self) -> str:
        return f"Server({self.url.geturl()!r})"


def host_of(url: str | None, key: str | None, program: Path | None) -> Launcher | Server:
    """Only `url` chooses a server, so that no variable can send a program's sandboxes elsewhere."""
    if url is None:
        if key is not None:
            raise invalid("key goes with url")
        name = os.fspath(program or os.environ.get("CORDON_PROGRAM") or "cordon")
        return Launcher(os.path.abspath(name) if "/" in name else name, dict(os.environ))

    if program is not None:
        raise invalid("give either url or program")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
        raise invalid("url must be http or https, with no user")
    secret = (key or os.environ.get("CORDON_KEY", "")).strip()
    if not secret or not secret.isprintable():
        raise ValueError("Give a key, or set CORDON_KEY: `cordon key create` makes one.")
    return Server(parts, secret)


def segment(value: Path | int | bool) -> str:
    text = json.dumps(value) if isinstance(value, int | float) else os.fspath(value)
    return quote(bytes_of(text), safe="")


def as_json(value: Any) -> Any:
    if isinstance(value, Mount):
        return in_camel_case(vars(value))
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__fspath__"):
        return value.__fspath__()
    raise TypeError(f"a sandbox cannot be given a {type(value).__name__} here")


def parse(text: bytes) -> Members:
    with contextlib.suppress(ValueError):
        if isinstance(said := json.loads(text), dict):
            return said
    raise SandboxError("The answer is not from Cordon.")


class Request(NamedTuple):
    method: str
    path: str
    query: Mapping[str, Path | int | bool | None] = {}
    members: Mapping[str, Any] | None = None
    """For a body of JSON. Their keys are in snake case."""
    body: bytes | AsyncIterable[bytes] = b""
    codes: Mapping[str, str] = {}
    """What some of the server's codes mean for this request."""

    def target(self) -> str:
        pairs = [f"{key}={segment(it)}" for key, it in self.query.items() if it is not None]
        return f"{self.path}?{'&'.join(pairs)}" if pairs else self.path

    def content(self) -> bytes | AsyncIterable[bytes]:
        if self.members is None:
            return self.body
        given = {key: value for key, value in self.members.items() if value is not None}
        return json.dumps(in_camel_case(given), allow_nan=False, default=as_json).encode()

    def error_of(self, said: Members) -> SandboxError:
        given = said.get("code", "")
        usual = (code for code, theirs in CODES.items() if given in theirs.split())
        code = self.codes.get(given) or next(usual, "SANDBOX_FAILED")
        return SandboxError(visible(said["message"]), code)


class Cutter:
    """Ends a follow() from any thread or task."""

    def __init__(self) -> None:
        self.exchange: Exchange | None = None
        self.has_cut = False

    def hold(self, exchange: Exchange) -> None:
        self.exchange = exchange
        if self.has_cut:
            exchange.cut()

    def cut(self) -> None:
        self.has_cut = True
        if self.exchange:
            self.exchange.cut()


class Connection:
    def __init__(self, host: Launcher | Server, server: PrivateServer | None) -> None:
        self.host, self.server = host, server
        self.exchanges: set[Exchange] = set()
        self.is_closed = False
        self.on_memory_loss: Callable[[str, str], None] = lambda session, reason: None

    @classmethod
    async def open(cls, host: Launcher | Server) -> Connection:
        return cls(host, await PrivateServer.start(host) if isinstance(host, Launcher) else None)

    @classmethod
    @contextlib.asynccontextmanager
    async def briefly(cls, host: Launcher | Server) -> AsyncIterator[Connection]:
        """For calls that need no sandbox."""
        connection = await cls.open(host)
        try:
            yield connection
        finally:
            await connection.close()

    async def close(self) -> None:
        """What was under way fails."""
        was_closed, self.is_closed = self.is_closed, True
        try:
            if self.server and not was_closed:
                await self.server.close()
        finally:
            for exchange in self.exchanges.copy():
                exchange.cut()

    def check_open(self) -> None:
        if self.is_closed:
            raise SandboxError("the sandbox is closed", "SANDBOX_ENDED")

    @contextlib.contextmanager
    def explaining_cuts(self) -> Iterator[None]:
        try:
            yield
        except OSError as cause:
            self.check_open()
            raise CutShortError(f"The connection to Cordon broke: {cause}.") from cause

    async def connect(self, request: Request) -> tuple[Exchange, str]:
        """Gives the start of the request's head too."""
        self.check_open()
        method, target = request.method, request.target()
        try:
            if isinstance(self.host, Server):
                url, is_secure = self.host.url, self.host.url.scheme == "https"
                port = url.port or (443 if is_secure else 80)
                exchange = await Exchange.on_network(url.hostname or "", port, is_secure)
                line = f"{method} {quote(url.path.rstrip('/'), safe='/%')}{target} HTTP/1.1\r\n"
                fields = f"Host: {url.netloc}\r\nAuthorization: Bearer {self.host.key}\r\n"
                return exchange, line + fields
            assert self.server
            exchange = await Exchange.on_socket(self.server.socket_path)
            return exchange, f"{method} {target} HTTP/1.1\r\nHost: localhost\r\n"
        except OSError as cause:
            if self.server:
                raise SandboxError("The cordon process has ended.", "SANDBOX_ENDED") from cause
            problem = f"The server cannot be reached: {cause}."
            raise SandboxError(problem, "SANDBOX_UNAVAILABLE") from cause

    async def read_refusal(self, exchange: Exchange) -> Members:
        if exchange.headers.get("content-type") != "application/json":
            return {"message": f"The server answered {exchange.status}."}
        said = parse(b"".join([piece async for piece in exchange.read_body()]))
        return said.get("error") or {"message": f"The server answered {exchange.status}."}

    @contextlib.asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Exchange]:
        """It repeats only a request that the server has refused for its rate, to no effect."""
        content = request.content()
        for count in range(MAX_RATE_RETRIES + 1):
            exchange, head = await self.connect(request)
            self.exchanges.add(exchange)
            try:
                await exchange.send(head, content)
                with self.explaining_cuts():
                    await exchange.read_head()
                    said = await self.read_refusal(exchange) if exchange.status >= 300 else None
                if loss := exchange.headers.get("cordon-memory-loss"):
                    self.on_memory_loss(*loss.partition(" ")[::2])
                if not said:
                    yield exchange
                    return
            finally:
                self.exchanges.discard(exchange)
                exchange.cut()
                exchange.close()
            can_repeat = isinstance(content, bytes) and count < MAX_RATE_RETRIES
            if said.get("code") != "rate_limited" or not can_repeat:
                raise request.error_of(said)
            await sleep(RETRY_SECONDS)

    async def pieces_of(self, exchange: Exchange) -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(exchange.read_body()) as pieces:
            with self.explaining_cuts():
                async for piece in pieces:
                    yield piece

    async def events_of(
        self, exchange: Exchange, request: Request
    ) -> AsyncGenerator[Members, None]:
        rest = b""
        exchange.max_silent_seconds = MAX_SILENT_SECONDS
        async with contextlib.aclosing(self.pieces_of(exchange)) as pieces:
            async for piece in pieces:
                *lines, rest = (rest + piece).split(b"\n")
                for event in map(parse, filter(None, lines)):
                    if event["event"] == "error":
                        raise request.error_of(event)
                    yield event

    async def pieces(self, request: Request) -> AsyncGenerator[bytes, None]:
        async with (
            self.send(request) as exchange,
            contextlib.aclosing(self.pieces_of(exchange)) as pieces,
        ):
            async for piece in pieces:
                yield piece

    async def json(self, request: Request) -> Members:
        return parse(b"".join([piece async for piece in self.pieces(request)]))

    async def all_events(self, request: Request) -> list[Members]:
        """Those before the event that ends them."""
        async with self.send(request) as exchange:
            events = [event async for event in self.events_of(exchange, request)]
        if not events or events.pop()["event"] != "end":
            raise CutShortError
        return events

    async def all_pages(self, path: str, key: str) -> list[Members]:
        items, cursor = [], None
        while True:
            page = await self.json(Request("GET", path, {"limit": 100, "cursor": cursor}))
            items += page[key]
            if not (cursor := page["pagination"]["next"]):
                return items

    async def follow(
        self, request: Request, again: Request | None = None, cutter: Cutter | None = None
    ) -> AsyncGenerator[Members, None]:
        """Events until their reader leaves, across a restart of the server.

        The request only reads, so asking again repeats nothing. `again` then takes its place, and
        the query of that may change meanwhile.
        """
        failures, cutter = None, cutter or Cutter()
        while not cutter.has_cut:
            try:
                async with (
                    self.send(request) as exchange,
                    contextlib.aclosing(self.events_of(exchange, request)) as events,
                ):
                    failures = 0
                    cutter.hold(exchange)
                    async for event in events:
                        yield event
                raise CutShortError
            except SandboxError as error:
                if cutter.has_cut:
                    return
                may_pass = error.code in ("SANDBOX_FAILED", "SANDBOX_UNAVAILABLE")
                # The server has never answered, or has said that it failed.
                if failures is None or not (failures or isinstance(error, CutShortError)):
                    raise
                if not may_pass or failures == MAX_RECONNECTIONS:
                    raise
                failures += 1
            request = again or request
            await sleep(RETRY_SECONDS)

"""A microVM, on this machine or on a server. Sandbox makes each of these calls block."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import sys
import warnings
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from types import FrameType
from typing import Any, Literal, cast

from . import _sandbox_copy as copies
from ._options import HostFunction
from ._sandbox_command import AsyncCommand, run_command
from ._sandbox_connection import Connection, Members, Request, Server, host_of, segment
from ._sandbox_functions import Call, Offer, awaiting
from ._sandbox_output import OnOutput, OutputReader
from ._sandbox_server import Launcher
from ._sandbox_types import (
    MAX_HELD_BYTES,
    CommandInfo,
    CutShortError,
    Data,
    EmulationWarning,
    ExecResult,
    FileInfo,
    HeldRequest,
    MemoryLossWarning,
    Mount,
    Path,
    Policy,
    SandboxError,
    SandboxInfo,
    SnapshotInfo,
    VolumeInfo,
    bytes_of,
    count_of,
    from_json,
    invalid,
    sandbox_info_of,
    visible,
)
from ._sandbox_watch import AsyncWatcher, follow_held

SANDBOXES = "/v1/native/sandboxes"
SNAPSHOTS = "/v1/snapshots"
VOLUMES = "/v1/volumes"

has_warned = False


def warn(message: str, category: type[Warning]) -> None:
    """At the line that has called this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_emulation(reason: str) -> None:
    global has_warned
    if not has_warned:
        # A filter may make this an error, which must then stop every later start too.
        problem = "Sandboxes use software emulation, which is slow and no security boundary"
        warn(f"{problem} ({visible(reason)}).", EmulationWarning)
    has_warned = True


def without_self(arguments: Members) -> Members:
    return {name: value for name, value in arguments.items() if name != "self"}


def check_command(command: object) -> None:
    if isinstance(command, str):
        raise invalid('the command must be a list, such as ["sh", "-c", "ls | wc -l"]')


async def pieces_of(source: Iterable[Data] | AsyncIterable[Data]) -> AsyncGenerator[bytes, None]:
    if isinstance(source, AsyncIterable):
        async for piece in source:
            yield bytes_of(piece)
    elif isinstance(source, io.RawIOBase | io.BufferedIOBase | io.TextIOBase):
        # Not by lines, of which one could be the whole file.
        while piece := source.read(copies.READ_BYTES):
            yield bytes_of(piece)
    else:
        for piece in source:
            yield bytes_of(piece)


class BaseSandbox:
    def __init__(
        self,
        *,
        name: str | None = None,
        image: str | None = None,
        snapshot: str | None = None,
        cpus: int | None = None,
        memory_bytes: int | None = None,
        disk_bytes: int | None = None,
        lifetime_ms: int | None = None,
        idle_ms: int | None = None,
        auto_pause: bool | None = None,
        env: Mapping[str, str] | None = None,
        allow: Sequence[str] | None = None,
        policy: Policy | None = None,
        ports: Sequence[int] | None = None,
        volumes: Mapping[str, str | Mount] | None = None,
        url: str | None = None,
        key: str | None = None,
        program: Path | None = None,
    ) -> None:
        """By default it has the image "base", 1 CPU, 512 MiB and a disk of 8 GiB.

        With a `name` it outlives this program. Each command gets `env`, and no other variable.
        Without `allow` or `policy` there is no network. With `url` it is on that server, whose
        `key` is by default $CORDON_KEY. Otherwise `program` is the `cordon` command:
        $CORDON_PROGRAM, or else the one on $PATH.
        """
        self._settings = without_self(locals())


class AsyncSandbox(BaseSandbox):
    """It boots as `with` begins. Without a name, it ends with that block."""

    name: str | None = None
    emulated: bool | None = None
    """It has no hardware virtualisation, and so is no security boundary. None until started."""
    memory_loss: str | None = None
    """Why it last had to start again from its files, without its processes, if it ever had to."""
    _opened: Connection | None = None
    _bind: Callable[[Call], HostFunction] = staticmethod(awaiting)
    _has_started = False
    _loss_session = ""

    async def start(self) -> AsyncSandbox:
        if self._has_started:
            raise RuntimeError("a sandbox can be started only once")
        settings = dict(self._settings)
        host = host_of(settings.pop("url"), settings.pop("key"), settings.pop("program"))
        return await self._open(host, Request("POST", SANDBOXES, members=settings))

    @staticmethod
    async def connect(
        name: str, *, url: str | None = None, key: str | None = None, program: Path | None = None
    ) -> AsyncSandbox:
        """One that exists. This neither wakes it nor starts it."""
        codes = {"sandbox_not_found": "SANDBOX_NOT_FOUND"}
        request = Request("GET", f"{SANDBOXES}/{segment(name)}", codes=codes)
        return await AsyncSandbox()._open(host_of(url, key, program), request)

    @staticmethod
    async def list(
        *, url: str | None = None, key: str | None = None, program: Path | None = None
    ) -> builtins.list[SandboxInfo]:
        async with Connection.briefly(host_of(url, key, program)) as host:
            return [sandbox_info_of(each) for each in await host.all_pages(SANDBOXES, "sandboxes")]

    @staticmethod
    async def list_snapshots(
        *, url: str | None = None, key: str | None = None, program: Path | None = None
    ) -> builtins.list[SnapshotInfo]:
        async with Connection.briefly(host_of(url, key, program)) as host:
            found = await host.all_pages(SNAPSHOTS, "snapshots")
        return [from_json(SnapshotInfo, each) for each in found]

    @staticmethod
    async def remove_snapshot(
        id: str, *, url: str | None = None, key: str | None = None, program: Path | None = None
    ) -> None:
        async with Connection.briefly(host_of(url, key, program)) as host:
            await host.json(Request("DELETE", f"{SNAPSHOTS}/{segment(id)}"))

    @staticmethod
    async def create_volume(
        name: str,
        *,
        size_bytes: int | None = None,
        url: str | None = None,
        key: str | None = None,
        program: Path | None = None,
    ) -> VolumeInfo:
        """A named disk that outlives sandboxes. The keyword `volumes` mounts it."""
        request = Request("POST", VOLUMES, members={"name": name, "size_bytes": size_bytes})
        async with Connection.briefly(host_of(url, key, program)) as host:
            return from_json(VolumeInfo, await host.json(request))

    @staticmethod
    async def list_volumes(
        *, url: str | None = None, key: str | None = None, program: Path | None = None
    ) -> builtins.list[VolumeInfo]:
        async with Connection.briefly(host_of(url, key, program)) as host:
            found = await host.all_pages(VOLUMES, "volumes")
        return [from_json(VolumeInfo, each) for each in found]

    @staticmethod
    async def remove_volume(
        name: str, *, url: str | None = None, key: str | None = None, program: Path | None = None
    ) -> None:
        async with Connection.briefly(host_of(url, key, program)) as host:
            await host.json(Request("DELETE", f"{VOLUMES}/{segment(name)}"))

    # ---- Commands ----

    async def exec(
        self,
        command: Sequence[Path],
        *,
        stdin: Data = b"",
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        timeout_ms: int | None = None,
        max_output_bytes: int | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecResult:
        """Run a program with its arguments. No shell reads them, unless the program is one.

        By default it runs in /workspace as user 1000, who has sudo. After 5 minutes it is killed
        with all that it started, and the first and the last 8 MiB of each stream are kept.
        `on_output` gets all of the output as it comes. Cancelling the call kills the command.
        """
        check_command(command)
        members = dict(command=command, env=env, cwd=cwd, user=user, timeout_ms=timeout_ms)
        events = run_command(self._connection, self._path, members, bytes_of(stdin))
        return await OutputReader(events).result(max_output_bytes, on_output)

    async def spawn(
        self,
        command: Sequence[Path],
        *,
        stdin: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        timeout_ms: int | None = None,
    ) -> AsyncCommand:
        """Start a program in the background. With `stdin`, its input stays open for write()."""
        return await self._spawn(without_self(locals()))

    async def open_terminal(
        self,
        *,
        command: Sequence[Path] = (),
        rows: int = 24,
        columns: int = 80,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        timeout_ms: int | None = None,
    ) -> AsyncCommand:
        """The same on a terminal, whose output is all "stdout". By default it is a login shell."""
        members = without_self(locals())
        members["terminal"] = {"rows": members.pop("rows"), "columns": members.pop("columns")}
        members["env"] = {"TERM": "xterm-256color", **(env or {})}
        return await self._spawn(members)

    def command(self, id: str) -> AsyncCommand:
        """One that any program has started."""
        return AsyncCommand(self._connection, self._path, id)

    async def commands(self) -> builtins.list[CommandInfo]:
        said = await self._ask("GET", "/commands")
        return [from_json(CommandInfo, each) for each in said["commands"]]

    # ---- Files ----

    async def read_file(self, path: Path, *, max_bytes: int | None = None) -> bytes:
        """A file of more than `max_bytes`, by default 64 MiB, is refused."""
        limit = count_of("max_bytes", max_bytes, 64 << 20, 0, MAX_HELD_BYTES)
        content = bytearray()
        async with contextlib.aclosing(self.read_stream(path)) as pieces:
            async for piece in pieces:
                content += piece
                if len(content) > limit:
                    problem = f"the file is larger than {limit} bytes"
                    raise SandboxError(problem, "SANDBOX_TOO_LARGE")
        return bytes(content)

    async def read_text(self, path: Path, *, max_bytes: int | None = None) -> str:
        """As read_file(), in UTF-8, where a stray byte becomes U+FFFD."""
        return (await self.read_file(path, max_bytes=max_bytes)).decode(errors="replace")

    async def read_stream(self, path: Path) -> AsyncGenerator[bytes, None]:
        """A file of any size, in pieces."""
        pieces = self._connection.pieces(self._on_path("GET", "/file", path))
        async with self._explaining_cuts(), contextlib.aclosing(pieces):
            async for piece in pieces:
                yield piece

    async def write_file(
        self,
        path: Path,
        data: Data | Iterable[Data] | AsyncIterable[Data],
        *,
        mode: int | None = None,
    ) -> None:
        """Create missing folders, and replace a file only once its successor is whole.

        The data may also be an open file, or pieces. Without `mode`, an existing file keeps its
        own, and a new one gets 0o644.
        """
        request = self._on_path("PUT", "/file", path, mode=mode)
        is_whole = isinstance(data, str | bytes | bytearray | memoryview)
        if is_whole or not isinstance(data, Iterable | AsyncIterable):
            await self._connection.json(request._replace(body=bytes_of(cast(Data, data))))
            return
        async with contextlib.aclosing(pieces_of(cast(Iterable[Data], data))) as pieces:
            await self._connection.json(request._replace(body=pieces))

    async def stat(self, path: Path) -> FileInfo:
        """It describes a link, and not what that leads to."""
        (entry,) = await self._connection.all_events(self._on_path("GET", "/stat", path))
        return from_json(FileInfo, entry)

    async def list_dir(self, path: Path) -> builtins.list[FileInfo]:
        """A folder's entries, in order of name."""
        entries = await self._connection.all_events(self._on_path("GET", "/folder", path))
        return [from_json(FileInfo, entry) for entry in entries]

    async def mkdir(self, path: Path) -> None:
        """Create its parents too. A folder that exists is no error."""
        await self._connection.json(self._on_path("PUT", "/folder", path))

    async def remove(self, path: Path, *, recursive: bool = False) -> None:
        await self._connection.json(self._on_path("DELETE", "/file", path, recursive=recursive))

    async def rename(self, path: Path, to: Path) -> None:
        await self._connection.json(self._on_path("POST", "/rename", path, to=to))

    async def watch(self, path: Path, *, recursive: bool = False) -> AsyncWatcher:
        """Return once the folder is being watched, so that no later change is missed."""
        request = self._on_path("GET", "/changes", path, recursive=recursive)
        watcher = AsyncWatcher(self._connection, request)
        await anext(watcher)
        return watcher

    async def copy_in(self, source: Path, destination: Path) -> None:
        """Copy a file or a folder of this machine, as `cordon sandbox cp` does."""
        await copies.copy_in(self._connection, f"{self._path}/tree", source, destination)

    async def copy_out(
        self, source: Path, destination: Path, *, max_bytes: int | None = None
    ) -> None:
        """Copy a file or a folder to this machine. It stops at `max_bytes`, by default 8 GiB."""
        limit = count_of("max_bytes", max_bytes, 8 << 30, 1, (1 << 53) - 1)
        connection, route = self._connection, f"{self._path}/tree"
        async with self._explaining_cuts():
            await copies.copy_out(connection, route, source, destination, limit)

    # ---- The network ----

    async def url(self, port: int) -> str:
        """The address of one of its `ports`. Ask again after a wake."""
        ports = (await self.info()).ports
        if port not in ports:
            raise invalid(f"port {port} is not among the sandbox's ports")
        if not (address := ports[port]):
            raise SandboxError("the sandbox is not running", "SANDBOX_ENDED")
        return address

    async def held_requests(self) -> builtins.list[HeldRequest]:
        """The requests that wait for a person's decision."""
        events = await self._connection.all_events(Request("GET", f"{self._path}/held-requests"))
        return [from_json(HeldRequest, event["request"]) for event in events]

    def watch_held_requests(self) -> AsyncGenerator[HeldRequest, None]:
        """Each of those once, and then each new one as it comes."""
        return follow_held(self._connection, f"{self._path}/held-requests")

    async def approve(self, id: str, *, note: str | None = None) -> None:
        """On a server, this needs an approver's or an admin's key."""
        await self._decide(id, "approve", note)

    async def deny(self, id: str, *, note: str | None = None) -> None:
        await self._decide(id, "deny", note)

    # ---- Its life ----

    async def info(self) -> SandboxInfo:
        return sandbox_info_of(await self._ask("GET", ""))

    async def update(
        self,
        *,
        lifetime_ms: int | None = None,
        idle_ms: int | None = None,
        auto_pause: bool | None = None,
        env: Mapping[str, str] | None = None,
        allow: Sequence[str] | None = None,
        policy: Policy | None = None,
        ports: Sequence[int] | None = None,
        volumes: Mapping[str, str | Mount] | None = None,
    ) -> SandboxInfo:
        """Replace each setting that is given. `allow` and `policy` replace the whole policy."""
        return sandbox_info_of(await self._ask("PATCH", "", without_self(locals())))

    async def extend(self, duration_ms: int) -> SandboxInfo:
        """Move the end of its lifetime."""
        return sandbox_info_of(await self._ask("POST", "/extend", {"duration_ms": duration_ms}))

    async def pause(self) -> SandboxInfo:
        """Keep its processes and memory on disk. The next command or file request wakes it."""
        return sandbox_info_of(await self._ask("POST", "/pause"))

    async def resume(self) -> SandboxInfo:
        """Wake one that is paused, or start one that has stopped."""
        return sandbox_info_of(await self._ask("POST", "/resume"))

    async def stop(self) -> SandboxInfo:
        """Keep only its files. A server refuses if it has no name, since it would remove it."""
        return sandbox_info_of(await self._ask("POST", "/stop"))

    async def snapshot(
        self, *, files_only: bool = False, ttl_ms: int | None = None
    ) -> SnapshotInfo:
        """Its files, processes and memory, for the keyword `snapshot`. It keeps running."""
        members = without_self(locals())
        return from_json(SnapshotInfo, await self._ask("POST", "/snapshots", members))

    async def fork(
        self,
        *,
        name: str | None = None,
        files_only: bool = False,
        lifetime_ms: int | None = None,
        idle_ms: int | None = None,
        auto_pause: bool | None = None,
        env: Mapping[str, str] | None = None,
        allow: Sequence[str] | None = None,
        policy: Policy | None = None,
        ports: Sequence[int] | None = None,
        volumes: Mapping[str, str | Mount] | None = None,
    ) -> AsyncSandbox:
        """Another sandbox, with a copy of its files, processes, memory and settings."""
        members = without_self(locals())
        self._connection.check_open()
        request = Request("POST", f"{self._path}/fork", members=members)
        return await AsyncSandbox()._open(self._connection.host, request)

    def host_functions(
        self,
        *,
        require_approval: bool | Collection[Literal["exec", "readFile", "writeFile"]] = False,
        timeout_ms: int = 300_000,
        max_output_bytes: int = 256 << 10,
        max_file_bytes: int = 512 << 10,
    ) -> dict[str, HostFunction]:
        """A group for a run's `host_functions`, through which a script reaches only this sandbox.

        It can lower the timeout of a command, and change none of the other limits.
        """
        offer = Offer(timeout_ms, max_output_bytes, max_file_bytes)
        return offer.group(self, self._bind, require_approval)

    async def destroy(self) -> None:
        """Remove it with its files, and close this object. Its snapshots stay."""
        await self._ask("DELETE", "")
        self._is_temporary = False
        await self.close()

    async def close(self) -> None:
        """End what is under way. Without a name of its own, it and its disk are then gone."""
        # In a fork, the sandbox is still the parent's.
        if not self._opened or self._owner != os.getpid():
            return
        try:
            # A private server removes its own, and first says what the policy has blocked.
            if self._is_temporary and isinstance(self._opened.host, Server):
                await self._ask("DELETE", "")
        except SandboxError as error:
            if error.code != "SANDBOX_ENDED":
                raise
        finally:
            await self._opened.close()

    async def __aenter__(self) -> AsyncSandbox:
        return self if self._opened else await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _connection(self) -> Connection:
        if not self._opened:
            raise RuntimeError("the sandbox has not started: use it in `with`, or call start()")
        return self._opened

    @property
    def _path(self) -> str:
        return f"{SANDBOXES}/{segment(self.name or '')}"

    async def _open(self, host: Launcher | Server, request: Request) -> AsyncSandbox:
        """Each has its own connection, so that it lasts no longer and no shorter than another."""
        self._has_started, self._is_temporary, self._owner = True, False, os.getpid()
        self._opened = await Connection.open(host)
        try:
            self._opened.on_memory_loss = self._note_memory_loss
            said = await self._opened.json(request)
            self.name, self.emulated = said["name"], "emulation" in said
            self._is_temporary = request.members is not None and request.members["name"] is None
            if self.emulated:
                warn_of_emulation(said["emulation"])
        except BaseException:
            await self.close()
            raise
        return self

    async def _ask(self, method: str, tail: str, members: Members | None = None) -> Members:
        return await self._connection.json(Request(method, self._path + tail, members=members))

    async def _spawn(self, members: Members) -> AsyncCommand:
        check_command(members["command"])
        return self.command((await self._ask("POST", "/commands", members))["id"])

    async def _decide(self, id: str, verb: str, note: str | None) -> None:
        path = f"/v1/approvals/{segment(id)}/{verb}"
        await self._connection.json(Request("POST", path, members={"note": note}))

    def _on_path(self, method: str, tail: str, path: Path, **query: Any) -> Request:
        codes = {"too_large": "SANDBOX_TOO_LARGE"}
        return Request(method, self._path + tail, {"path": path, **query}, codes=codes)

    @contextlib.asynccontextmanager
    async def _explaining_cuts(self) -> AsyncIterator[None]:
        """Plain bytes have no room for a reason, so the sandbox is asked how it stands."""
        try:
            yield
        except CutShortError as cut:
            if (await self.info()).status == "running":
                raise SandboxError("the transfer was cut short", "SANDBOX_REFUSED") from cut
            problem = "the sandbox paused or ended during the transfer"
            raise SandboxError(problem, "SANDBOX_ENDED") from cut

    def _note_memory_loss(self, session: str, reason: str) -> None:
        if session != self._loss_session:
            self._loss_session, self.memory_loss = session, visible(reason)
            warn(f"A sandbox has lost its processes: {self.memory_loss}", MemoryLossWarning)

"""This side of src/cli/sandbox/piped.h, where the command checks every member of a request."""

from __future__ import annotations

import contextlib
import json
import re
import select
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

VERSION = 1
READ_BYTES = 256 << 10
LOOK_EVERY_MS = 50
HOW_TO_INSTALL = (
    "Sandboxes need the cordon command. In a clone of Cordon's repository, run "
    "`make && sudo make install`. If it is not on PATH, name it in CORDON_PROGRAM."
)


class SandboxError(Exception):
    """Cordon could not do what was asked. A command that ran and failed is a result instead."""

    def __init__(self, message: str, code: str = "SANDBOX_FAILED") -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.stdout = ""
        """What a command had printed when its sandbox ended under it."""
        self.stderr = ""


class Launcher(NamedTuple):
    program: str
    env: Mapping[str, str]


class Reply(NamedTuple):
    head: dict[str, Any]
    body: bytes


def in_camel_case(members: Mapping[str, Any]) -> dict[str, Any]:
    return {re.sub("_(.)", lambda m: m[1].upper(), key): value for key, value in members.items()}


def as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__fspath__"):
        return value.__fspath__()
    raise TypeError(f"a sandbox cannot be given a {type(value).__name__} here")


class Pipe:
    """A process of `cordon sandbox`, whose stdin and stdout are one socket.

    Unlike closing a pipe, shutting a socket down works even if a fork has a copy of it.
    """

    def __init__(self, launcher: Launcher, action: str, request: object, data: bytes | None):
        """Without `data` the input stays open, and the process outlasts its reply."""
        # Importing these takes longer than a first run, which needs neither.
        import socket
        import subprocess

        text = json.dumps(request, allow_nan=False, default=as_json).encode()
        self.unsent = memoryview(struct.pack("<BI", VERSION, len(text)) + text + (data or b""))
        self.received = bytearray()
        self.program = launcher.program
        self.is_held = data is None
        self.is_at_end = False
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        try:
            # Its own session keeps it from the terminal, and from the terminal's Ctrl-C.
            self.process = subprocess.Popen(
                [launcher.program, "sandbox", action],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                env=launcher.env,
                start_new_session=True,
            )
        except OSError as error:
            self.socket.close()
            problem = f"{self.program} cannot be run ({error.strerror})."
            if isinstance(error, FileNotFoundError | PermissionError):
                raise SandboxError(f"{problem} {HOW_TO_INSTALL}", "SANDBOX_UNAVAILABLE") from None
            raise SandboxError(problem) from error
        finally:
            theirs.close()

    def let_go(self) -> None:
        """End its input."""
        from socket import SHUT_WR

        self.is_held = False
        self.socket.shutdown(SHUT_WR)

    def advance(self) -> bool:
        """Do what needs no waiting, and say whether all is done."""
        from socket import MSG_NOSIGNAL

        if self.unsent:
            try:
                self.unsent = self.unsent[self.socket.send(self.unsent, MSG_NOSIGNAL) :]
            except BlockingIOError:
                pass
            except ConnectionError:
                # A command need not read all of its input. Any real failure shows in the reply.
                self.unsent = self.unsent[:0]
            if not self.unsent and not self.is_held:
                self.let_go()
        try:
            chunk = self.socket.recv(READ_BYTES)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            chunk = b""
        self.received += chunk
        self.is_at_end = not chunk
        return self.is_at_end or (self.is_held and chunk.endswith(b"\n"))

    def drive(self, is_unwanted: Callable[[], bool] | None = None) -> None:
        ready = select.poll()
        while not self.advance():
            if is_unwanted and is_unwanted():
                raise SandboxError("the run has ended")
            ready.register(self.socket, select.POLLIN | (select.POLLOUT if self.unsent else 0))
            ready.poll(LOOK_EVERY_MS if is_unwanted else None)

    async def drive_async(self) -> None:
        import asyncio

        loop, ready, fd = asyncio.get_running_loop(), asyncio.Event(), self.socket.fileno()
        loop.add_reader(fd, ready.set)
        loop.add_writer(fd, ready.set)
        try:
            while not self.advance():
                if not self.unsent:
                    loop.remove_writer(fd)
                ready.clear()
                await ready.wait()
        finally:
            loop.remove_reader(fd)
            loop.remove_writer(fd)

    def reply(self) -> Reply:
        end = self.received.find(b"\n")
        head = None
        with contextlib.suppress(ValueError):
            head = json.loads(self.received[: end + 1])
        if not isinstance(head, dict) or head.get("bytes") != len(self.received) - end - 1:
            raise self.explain_silence()
        body = bytes(memoryview(self.received)[end + 1 :])
        if "error" in head:
            error = SandboxError(head["error"]["message"], head["error"]["code"])
            stdout_bytes = head.get("stdoutBytes", 0)
            error.stdout = body[:stdout_bytes].decode(errors="replace")
            error.stderr = body[stdout_bytes:].decode(errors="replace")
            raise error
        return Reply(head, body)

    def explain_silence(self) -> SandboxError:
        self.close()
        # This is how it refuses a command that it does not have.
        if (code := self.process.returncode) == 2:
            problem = f"{self.program} is too old. {HOW_TO_INSTALL}"
            return SandboxError(problem, "SANDBOX_UNAVAILABLE")
        return SandboxError(f"{self.program} ended ({code}) without a reply. See its stderr.")

    def close(self) -> None:
        """Whatever the process was still doing ends with it."""
        self.socket.close()
        if not self.is_at_end:
            self.process.kill()
        self.process.wait()

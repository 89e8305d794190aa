"""This side of src/server/private_server.h."""

from __future__ import annotations

import contextlib
import json
import socket
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from ._sandbox_types import SandboxError
from ._sandbox_waiting import ready

HOW_TO_INSTALL = (
    "Sandboxes need the cordon command. In a clone of Cordon's repository, run "
    "`make && sudo make install`. If it is not on PATH, name it in CORDON_PROGRAM."
)


class Launcher(NamedTuple):
    program: str
    env: Mapping[str, str]


class PrivateServer:
    """It ends with close() or with this process, and takes its temporary sandboxes along.

    Its stdin and stdout are one socket. Unlike closing a pipe, shutting a socket down works even if
    a fork has a copy of it.
    """

    def __init__(self, launcher: Launcher) -> None:
        self.program = launcher.program
        self.socket_path = ""
        self.wire, theirs = socket.socketpair()
        try:
            # Its own session keeps it from the terminal, and from the terminal's Ctrl-C.
            self.process = subprocess.Popen(
                [launcher.program, "serve", "--private"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                env=launcher.env,
                start_new_session=True,
            )
        except OSError as error:
            self.wire.close()
            problem = f"{self.program} cannot be run ({error.strerror})."
            if isinstance(error, FileNotFoundError | PermissionError):
                raise SandboxError(f"{problem} {HOW_TO_INSTALL}", "SANDBOX_UNAVAILABLE") from None
            raise SandboxError(problem) from error
        finally:
            theirs.close()

    @classmethod
    async def start(cls, launcher: Launcher) -> PrivateServer:
        server = cls(launcher)
        try:
            server.socket_path = await server.read_socket_path()
        except BaseException:
            server.kill()
            raise
        return server

    async def read(self) -> bytes:
        await ready(self.wire.fileno())
        return self.wire.recv(4096)

    async def read_socket_path(self) -> str:
        text = b""
        while b"\n" not in text:
            if not (more := await self.read()):
                raise self.explain_silence()
            text += more
        with contextlib.suppress(ValueError, TypeError, KeyError):
            return str(json.loads(text)["socket"])
        raise SandboxError(f"{self.program} is not Cordon. {HOW_TO_INSTALL}", "SANDBOX_UNAVAILABLE")

    def explain_silence(self) -> SandboxError:
        # This is how it refuses an option that it does not have.
        if (code := self.process.wait()) == 2:
            problem = f"{self.program} is too old. {HOW_TO_INSTALL}"
            return SandboxError(problem, "SANDBOX_UNAVAILABLE")
        return SandboxError(f"{self.program} ended ({code}) without a reply. See its stderr.")

    def kill(self) -> None:
        self.wire.close()
        self.process.kill()
        self.process.wait()

    async def close(self) -> None:
        try:
            self.wire.shutdown(socket.SHUT_WR)
            while await self.read():
                pass
        finally:
            self.kill()

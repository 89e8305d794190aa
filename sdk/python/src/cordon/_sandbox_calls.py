"""What can be asked of a sandbox. Sandbox and AsyncSandbox each make a method of every function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Generic, TypeAlias, TypeVar

from ._sandbox_pipe import Reply, SandboxError

T = TypeVar("T")
Path: TypeAlias = str | PathLike[str]
Data: TypeAlias = str | bytes | bytearray | memoryview


@dataclass(frozen=True, kw_only=True)
class ExecResult:
    exit_code: int
    """The program's. As in a shell, a signal gives 128 plus its number, and the timeout 124."""
    stdout: str
    stderr: str
    timed_out: bool
    out_of_memory: bool
    """The guest's kernel killed it for memory."""
    truncated: bool
    """A stream was longer than `max_output_bytes`. A line in its middle says how much is cut."""
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    stdout_total_bytes: int = field(default=0, repr=False)
    """How much the command wrote, with what was cut."""
    stderr_total_bytes: int = field(default=0, repr=False)


@dataclass(frozen=True)
class Request(Generic[T]):
    method: str
    arguments: dict[str, Any]
    decode: Callable[[Reply], T]
    data: bytes = b""


def bytes_of(data: Data) -> bytes:
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise TypeError(f"the data must be str or bytes, not {type(data).__name__}")
    if not isinstance(data, str):
        return bytes(data)
    try:
        return data.encode()
    except UnicodeEncodeError:
        problem = (
            "The text has a lone surrogate, which UTF-8 cannot hold. Remove it, or give bytes."
        )
        raise SandboxError(problem, "SANDBOX_INVALID") from None


def decode_ending(reply: Reply) -> ExecResult:
    head, body = reply
    stdout, stderr = body[: head["stdoutBytes"]], body[head["stdoutBytes"] :]
    return ExecResult(
        exit_code=head["exitCode"],
        stdout=stdout.decode(errors="replace"),
        stderr=stderr.decode(errors="replace"),
        timed_out="timedOut" in head,
        out_of_memory="outOfMemory" in head,
        truncated="truncated" in head,
        stdout_bytes=stdout,
        stderr_bytes=stderr,
        stdout_total_bytes=head.get("stdoutTotalBytes", len(stdout)),
        stderr_total_bytes=head.get("stderrTotalBytes", len(stderr)),
    )


def exec(
    command: Sequence[Path],
    *,
    stdin: Data = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    user: str | None = None,
    timeout_ms: int | None = None,
    max_output_bytes: int | None = None,
) -> Request[ExecResult]:
    """Run a program with its arguments. No shell reads them, unless the program is one.

    By default it runs in /workspace as user 1000, who has sudo. After 5 minutes it is killed with
    all that it started, and the first and the last 8 MiB of each stream are kept.
    """
    arguments = dict(locals())
    if isinstance(command, str):
        problem = 'the command must be a list, such as ["sh", "-c", "ls | wc -l"]'
        raise SandboxError(problem, "SANDBOX_INVALID")
    return Request("exec", arguments, decode_ending, bytes_of(arguments.pop("stdin")))


def read_file(path: Path, *, max_bytes: int | None = None) -> Request[bytes]:
    """A file of more than `max_bytes`, by default 64 MiB, is refused."""
    return Request("readFile", {"path": path, "max_bytes": max_bytes}, lambda reply: reply.body)


def read_text(path: Path, *, max_bytes: int | None = None) -> Request[str]:
    """As read_file(), in UTF-8, where a stray byte becomes U+FFFD."""
    arguments = read_file(path, max_bytes=max_bytes).arguments
    return Request("readFile", arguments, lambda reply: reply.body.decode(errors="replace"))


def write_file(path: Path, data: Data, *, mode: int | None = None) -> Request[None]:
    """Create missing folders, and replace a file only once its successor is whole.

    Without `mode`, an existing file keeps its own, and a new one gets 0o644.
    """
    return Request("writeFile", {"path": path, "mode": mode}, lambda _: None, bytes_of(data))


def copy_in(source: Path, destination: Path) -> Request[None]:
    """Copy a file or a folder of the host, as `cordon sandbox cp` does."""
    return Request("copyIn", dict(locals()), lambda _: None)


def copy_out(source: Path, destination: Path, *, max_bytes: int | None = None) -> Request[None]:
    """Copy a file or a folder to the host. It stops at `max_bytes`, by default 8 GiB."""
    return Request("copyOut", dict(locals()), lambda _: None)

"""What a sandbox takes, gives and raises."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, Literal, TypeAlias, TypeVar

T = TypeVar("T")
Path: TypeAlias = str | PathLike[str]
Data: TypeAlias = str | bytes | bytearray | memoryview
Policy: TypeAlias = Literal["deny-all", "allow-all"] | Mapping[str, Any]

MAX_HELD_BYTES = 256 << 20
"""What is held in memory whole."""


class SandboxError(Exception):
    """Cordon could not do what was asked. A command that ran and failed is a result instead."""

    def __init__(self, message: str, code: str = "SANDBOX_FAILED") -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.stdout = ""
        """What a command had printed when its sandbox ended under it."""
        self.stderr = ""


class CutShortError(SandboxError):
    """An answer stopped short, so what became of its request is not known."""

    def __init__(self, message: str = "The connection to Cordon broke.") -> None:
        super().__init__(message)


class EmulationWarning(RuntimeWarning):
    """Without hardware virtualisation, a sandbox is no security boundary."""


class MemoryLossWarning(RuntimeWarning):
    """A sandbox has started again from its files, without its processes."""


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
    """Some of a stream was not kept. A line in its middle says how much is cut."""
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    stdout_total_bytes: int = field(default=0, repr=False)
    """How much the command wrote, with what was cut."""
    stderr_total_bytes: int = field(default=0, repr=False)


@dataclass(frozen=True)
class Output:
    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str
    """The same as UTF-8. A character that is split comes whole, with its last byte."""
    missing_bytes: int = 0
    """Unless zero, so many bytes were not kept here, and `data` is empty."""


@dataclass(frozen=True, kw_only=True)
class CommandInfo:
    id: str
    command: Sequence[str]
    """Up to 8 KiB of it. Empty for a terminal's login shell."""
    started_at_ms: int
    ended_at_ms: int | None = None
    exit_code: int | None = None
    timed_out: bool = False
    out_of_memory: bool = False


@dataclass(frozen=True, kw_only=True)
class FileInfo:
    name: str
    type: Literal["file", "directory", "symlink", "other"]
    size_bytes: int
    mode: int
    """Its permissions, such as 0o644."""
    uid: int
    gid: int
    modified_at_ms: int
    target: str | None = None
    """A link's."""


@dataclass(frozen=True)
class FileChange:
    type: Literal["created", "modified", "removed", "missed"]
    """After "missed", any file may have changed. A rename is a removal and a creation."""
    path: str
    """From the folder that is watched."""


@dataclass(frozen=True, kw_only=True)
class HeldRequest:
    id: str
    method: str
    url: str
    headers: Sequence[Sequence[str]] = ()
    injected_headers: Sequence[str] = ()
    body: str | None = None
    headers_base64: str | None = None
    body_base64: str | None = None
    """These two stand in for bytes that are not text."""
    created_at_ms: int
    expires_at_ms: int


@dataclass(frozen=True)
class Mount:
    name: str
    """A volume's."""
    read_only: bool = False


@dataclass(frozen=True, kw_only=True)
class SandboxInfo:
    name: str
    status: Literal["running", "paused", "stopped"]
    image: str
    cpus: int
    memory_bytes: int
    disk_bytes: int
    created_at_ms: int
    expires_at_ms: int | None = None
    """The end of its lifetime, while it runs."""
    stop_reason: str | None = None
    memory_loss: str | None = None
    """Why its latest wake had only its files, and not its processes."""
    emulation: str | None = None
    """Why it is no security boundary. Lists leave this out."""
    ports: Mapping[int, str | None]
    """The address of each, if anything leads there now."""
    volumes: Mapping[str, Mount]


@dataclass(frozen=True, kw_only=True)
class SnapshotInfo:
    id: str
    image: str
    has_memory: bool
    stored_bytes: int
    created_at_ms: int
    expires_at_ms: int


@dataclass(frozen=True, kw_only=True)
class VolumeInfo:
    name: str
    size_bytes: int
    stored_bytes: int
    created_at_ms: int


def camel_case(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def in_camel_case(members: Mapping[str, Any]) -> dict[str, Any]:
    return {camel_case(key): value for key, value in members.items()}


def from_json(kind: type[T], said: Mapping[str, Any]) -> T:
    """It passes over what a later server has added."""
    names = (each.name for each in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: said[camel_case(name)] for name in names if camel_case(name) in said})


def sandbox_info_of(said: dict[str, Any]) -> SandboxInfo:
    ports = {each["port"]: each.get("url") for each in said["ports"]}
    volumes = {path: from_json(Mount, each) for path, each in said["volumes"].items()}
    return from_json(SandboxInfo, said | {"ports": ports, "volumes": volumes})


def invalid(problem: str) -> SandboxError:
    return SandboxError(problem, "SANDBOX_INVALID")


def visible(text: str) -> str:
    """A message may quote a guest, and is likely to reach a terminal."""
    return "".join(each if each.isprintable() else f"\\u{{{ord(each):x}}}" for each in text)


def count_of(name: str, value: int | None, default: int, least: int, most: int) -> int:
    if value is None:
        return default
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
        raise invalid(f"{name} must be a whole number")
    if not least <= value <= most:
        raise invalid(f"{name} must be from {least} to {most}")
    return int(value)


def bytes_of(data: Data) -> bytes:
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise TypeError(f"the data must be str or bytes, not {type(data).__name__}")
    if not isinstance(data, str):
        return bytes(data)
    try:
        return data.encode()
    except UnicodeEncodeError:
        raise invalid(
            "The text has a lone surrogate, which UTF-8 cannot hold. Remove it, or give bytes."
        ) from None

"""A sandbox, as a script gets it. Every argument is hostile, and none names a thing on the host."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Coroutine, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from ._context import get_context, require_approval
from ._errors import HostFunctionError, OutcomeUnknownError
from ._options import HostFunction
from ._sandbox_types import SandboxError, bytes_of, in_camel_case
from ._sandbox_waiting import block

if TYPE_CHECKING:
    from ._sandbox_async import AsyncSandbox

Call: TypeAlias = Callable[..., Coroutine[Any, Any, Any]]


def check(is_right: bool, problem: str) -> None:
    if not is_right:
        raise HostFunctionError(problem, "SANDBOX_INVALID")


def is_text(value: object) -> bool:
    return isinstance(value, str)


def decode_text(content: bytes) -> str:
    """Strictly, since a script that wrote U+FFFD back would corrupt the file."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        problem = 'The file is not UTF-8 text. Read it with readFile(path, "bytes").'
        raise HostFunctionError(problem, "SANDBOX_INVALID") from None


@contextlib.contextmanager
def telling_script() -> Iterator[None]:
    """Cordon's own failures can name the host's paths, so the script is not told their words."""
    try:
        yield
    except SandboxError as error:
        if error.code == "SANDBOX_UNAVAILABLE":
            raise
        # The host can fail after the guest has done the work.
        if error.code == "SANDBOX_FAILED":
            raise OutcomeUnknownError(error.message) from error
        message = "The sandbox has ended." if error.code == "SANDBOX_ENDED" else error.message
        raise HostFunctionError(message, error.code) from error


def awaiting(call: Call) -> HostFunction:
    async def function(*arguments: object) -> Any:
        with telling_script():
            return await call(*arguments)

    return function


def blocking_until_run_ends(call: Call) -> HostFunction:
    def function(*arguments: object) -> Any:
        with telling_script():
            return block(call(*arguments), get_context()._is_over)

    return function


@dataclass(frozen=True)
class Offer:
    """Its methods take a script's arguments, of which JavaScript ignores any that are spare."""

    timeout_ms: int
    max_output_bytes: int
    max_file_bytes: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is not int or value <= 0:
                raise ValueError(f"{name} must be a positive integer")

    async def exec(
        self, sandbox: AsyncSandbox, command: Any = None, options: Any = None, *_: object
    ) -> Any:
        check(
            isinstance(command, list) and all(map(is_text, command)),
            'The command must be an array of strings, like ["sh", "-c", "ls"].',
        )
        check(isinstance(options, dict | None), "The options must be an object.")
        given = {"stdin": "", "cwd": "", "env": {}, "timeoutMs": self.timeout_ms}
        check(
            all(key in given for key in options or ()),
            "The only options are stdin, cwd, env and timeoutMs.",
        )
        given |= {key: value for key, value in (options or {}).items() if value is not None}
        settings: list[Any] = list(given.values())
        stdin, cwd, env, timeout_ms = settings
        check(isinstance(stdin, str | bytes), "stdin must be a string or a Uint8Array.")
        check(is_text(cwd), "cwd must be a string.")
        check(
            isinstance(env, dict) and all(map(is_text, [*env, *env.values()])),
            "env must be an object of strings.",
        )
        check(
            type(timeout_ms) is int and timeout_ms <= self.timeout_ms,
            f"timeoutMs must be a number up to {self.timeout_ms}.",
        )
        result = await sandbox.exec(
            command,
            stdin=stdin,
            cwd=cwd,
            env=env,
            timeout_ms=timeout_ms,
            max_output_bytes=self.max_output_bytes,
        )
        members = vars(result).items()
        return in_camel_case(
            {name: value for name, value in members if not name.endswith("_bytes")}
        )

    async def read_file(
        self, sandbox: AsyncSandbox, path: Any = None, encoding: Any = None, *_: object
    ) -> Any:
        check(is_text(path), "The path must be a string.")
        check(encoding in (None, "utf8", "bytes"), 'The encoding must be "utf8" or "bytes".')
        content = await sandbox.read_file(path, max_bytes=self.max_file_bytes)
        return content if encoding == "bytes" else decode_text(content)

    async def write_file(
        self, sandbox: AsyncSandbox, path: Any = None, data: Any = None, *_: object
    ) -> None:
        check(is_text(path), "The path must be a string.")
        check(isinstance(data, str | bytes), "The data must be a string or a Uint8Array.")
        content = bytes_of(data)
        if len(content) > self.max_file_bytes:
            problem = f"The file is larger than {self.max_file_bytes} bytes."
            raise HostFunctionError(problem, "SANDBOX_TOO_LARGE")
        await sandbox.write_file(path, content)

    def group(
        self,
        sandbox: AsyncSandbox,
        bind: Callable[[Call], HostFunction],
        wanted: bool | Collection[str],
    ) -> dict[str, HostFunction]:
        calls: dict[str, Call] = {
            "exec": self.exec,
            "readFile": self.read_file,
            "writeFile": self.write_file,
        }
        group = {name: bind(functools.partial(call, sandbox)) for name, call in calls.items()}
        for name in list(group) if wanted is True else () if wanted is False else wanted:
            if name not in group:
                raise ValueError(f"require_approval is a bool, or a list from {', '.join(group)}")
            group[name] = require_approval(group[name])
        return group

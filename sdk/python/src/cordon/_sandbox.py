"""A microVM on this machine, through the installed `cordon`."""

from __future__ import annotations

import abc
import contextlib
import os
import warnings
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from . import _sandbox_calls as calls
from ._context import get_context
from ._options import HostFunction
from ._sandbox_calls import Path, Request
from ._sandbox_functions import Offer, telling_script
from ._sandbox_pipe import Launcher, Pipe, SandboxError, in_camel_case

T = TypeVar("T")
P = ParamSpec("P")

has_warned = False


class EmulationWarning(RuntimeWarning):
    """Without hardware virtualisation, a sandbox is no security boundary."""


class BaseSandbox(abc.ABC):
    def __init__(
        self,
        *,
        image: str | None = None,
        cpus: int | None = None,
        memory_bytes: int | None = None,
        disk_bytes: int | None = None,
        lifetime_ms: int | None = None,
        env: Mapping[str, str] | None = None,
        allow: Sequence[str] | None = None,
        policy: Literal["deny-all", "allow-all"] | Mapping[str, Any] | None = None,
        program: Path | None = None,
    ) -> None:
        """By default it has the image "base", 1 CPU, 512 MiB, a disk of 8 GiB and 24 hours.

        Each command gets `env`, and no other variable. Without `allow` or `policy` there is no
        network. `program` is the `cordon` command: $CORDON_PROGRAM, or else the one on $PATH.
        """
        self._settings = dict(locals())
        del self._settings["self"], self._settings["program"]
        self._env = dict(env or {})
        program = os.fspath(program or os.environ.get("CORDON_PROGRAM") or "cordon")
        self._program = os.path.abspath(program) if "/" in program else program
        self._holder: Pipe | None = None
        self._machine: str | None = None
        self._has_started = False
        self.emulated: bool | None = None
        """It has no hardware virtualisation, and so is no security boundary. None until started."""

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
        return offer.group(self._bind, require_approval)

    @abc.abstractmethod
    def _bind(self, prepare: Callable[..., Request[Any]]) -> HostFunction: ...

    @contextlib.contextmanager
    def _starting(self) -> Iterator[Pipe]:
        global has_warned
        if self._has_started:
            raise RuntimeError("a sandbox can be started only once")
        self._has_started = True
        launcher = Launcher(self._program, dict(os.environ))
        holder = Pipe(launcher, "hold", in_camel_case(self._settings), None)
        try:
            yield holder
            held = holder.reply().head
            self.emulated = "emulation" in held
            if self.emulated and not has_warned:
                # A filter may make this an error, which must then stop every later start too.
                warnings.warn(
                    "Sandboxes use software emulation, which is slow and no security boundary "
                    f"({held['emulation']}).",
                    EmulationWarning,
                    stacklevel=4,
                )
                has_warned = True
        except BaseException:
            holder.close()
            raise
        self._launcher = Launcher(self._program, {**launcher.env, "CORDON_HOME": held["home"]})
        self._holder, self._machine, self._owner = holder, held["machine"], os.getpid()

    def _calling(self, request: Request[Any]) -> contextlib.closing[Pipe]:
        if self._machine is None:
            raise RuntimeError("the sandbox has not started: use it in `with`, or call start()")
        if not self._holder:
            raise SandboxError("the sandbox is closed", "SANDBOX_ENDED")
        arguments = in_camel_case(request.arguments)
        if "env" in arguments:
            arguments["env"] = {**self._env, **(arguments["env"] or {})}
        message = {"machine": self._machine, request.method: arguments}
        return contextlib.closing(Pipe(self._launcher, "call", message, request.data))

    def _let_go(self) -> Pipe | None:
        """In a fork this gives nothing, because the sandbox is still the parent's."""
        if not self._holder or self._owner != os.getpid():
            return None
        holder, self._holder = self._holder, None
        holder.let_go()
        return holder


def blocking(prepare: Callable[P, Request[T]]) -> Callable[Concatenate[Sandbox, P], T]:
    def method(self: Sandbox, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self._call(prepare(*arguments, **keywords))

    method.__name__, method.__doc__ = prepare.__name__, prepare.__doc__
    return method


def awaited(
    prepare: Callable[P, Request[T]],
) -> Callable[Concatenate[AsyncSandbox, P], Coroutine[Any, Any, T]]:
    async def method(self: AsyncSandbox, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return await self._call(prepare(*arguments, **keywords))

    method.__name__, method.__doc__ = prepare.__name__, prepare.__doc__
    return method


class Sandbox(BaseSandbox):
    """It boots as `with` begins. It and its files end with that block, or with this process."""

    exec = blocking(calls.exec)
    read_file = blocking(calls.read_file)
    read_text = blocking(calls.read_text)
    write_file = blocking(calls.write_file)
    copy_in = blocking(calls.copy_in)
    copy_out = blocking(calls.copy_out)

    def start(self) -> Sandbox:
        with self._starting() as holder:
            holder.drive()
        return self

    __enter__ = start

    def close(self) -> None:
        """Return once the machine and its disk are gone. What was under way fails."""
        if holder := self._let_go():
            with contextlib.closing(holder):
                holder.drive()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, request: Request[T], is_unwanted: Callable[[], bool] | None = None) -> T:
        with self._calling(request) as pipe:
            pipe.drive(is_unwanted)
            return request.decode(pipe.reply())

    def _bind(self, prepare: Callable[..., Request[Any]]) -> HostFunction:
        def function(*arguments: object) -> Any:
            with telling_script():
                return self._call(prepare(*arguments), get_context()._is_over)

        return function


class AsyncSandbox(BaseSandbox):
    """As Sandbox, on asyncio. Cancelling a call kills its command."""

    exec = awaited(calls.exec)
    read_file = awaited(calls.read_file)
    read_text = awaited(calls.read_text)
    write_file = awaited(calls.write_file)
    copy_in = awaited(calls.copy_in)
    copy_out = awaited(calls.copy_out)

    async def start(self) -> AsyncSandbox:
        with self._starting() as holder:
            await holder.drive_async()
        return self

    __aenter__ = start

    async def close(self) -> None:
        if holder := self._let_go():
            with contextlib.closing(holder):
                await holder.drive_async()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, request: Request[T]) -> T:
        with self._calling(request) as pipe:
            await pipe.drive_async()
            return request.decode(pipe.reply())

    def _bind(self, prepare: Callable[..., Request[Any]]) -> HostFunction:
        async def function(*arguments: object) -> Any:
            with telling_script():
                return await self._call(prepare(*arguments))

        return function

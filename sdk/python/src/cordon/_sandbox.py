"""The blocking classes. Each runs the calls of its asynchronous namesake, with no event loop."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._sandbox_async import AsyncSandbox, BaseSandbox
from ._sandbox_command import AsyncCommand
from ._sandbox_functions import blocking_until_run_ends
from ._sandbox_types import FileChange
from ._sandbox_waiting import block, block_on_each
from ._sandbox_watch import AsyncWatcher

T = TypeVar("T")
U = TypeVar("U")
P = ParamSpec("P")


def static(
    call: Callable[P, Coroutine[Any, Any, T]], convert: Callable[[T], U]
) -> staticmethod[P, U]:
    @functools.wraps(call)
    def function(*arguments: P.args, **keywords: P.kwargs) -> U:
        return convert(block(call(*arguments, **keywords)))

    return staticmethod(function)


def forwarding(
    call: Callable[Concatenate[Any, P], T], convert: Callable[[T], U]
) -> Callable[Concatenate[Any, P], U]:
    @functools.wraps(call)
    def method(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> U:
        return convert(call(self._inner, *arguments, **keywords))

    return method


def converting(
    call: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], convert: Callable[[T], U]
) -> Callable[Concatenate[Any, P], U]:
    return forwarding(call, lambda pending: convert(block(pending)))


def blocking(
    call: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    return forwarding(call, block)


def iterating(
    call: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    return forwarding(call, block_on_each)


def unchanged(value: T) -> T:
    return value


class Command:
    """A command or a terminal that runs in the background. It outlives this object."""

    def __init__(self, inner: AsyncCommand) -> None:
        self._inner = inner
        self.id = inner.id
        """For `sandbox.command(id)`, also in another program."""

    info = blocking(AsyncCommand.info)
    output = iterating(AsyncCommand.output)
    wait = blocking(AsyncCommand.wait)
    write = blocking(AsyncCommand.write)
    close_stdin = blocking(AsyncCommand.close_stdin)
    kill = blocking(AsyncCommand.kill)
    resize = blocking(AsyncCommand.resize)


class Watcher:
    """The changes in a folder since watch() returned. Close it, or use it in `with`."""

    def __init__(self, inner: AsyncWatcher) -> None:
        self._inner = inner

    close = blocking(AsyncWatcher.close)

    def __iter__(self) -> Watcher:
        return self

    def __next__(self) -> FileChange:
        try:
            return block(self._inner.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self) -> Watcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def sandbox_around(inner: AsyncSandbox) -> Sandbox:
    sandbox = Sandbox()
    sandbox._inner = with_blocking_functions(inner)
    return sandbox


def with_blocking_functions(inner: AsyncSandbox) -> AsyncSandbox:
    inner._bind = blocking_until_run_ends
    return inner


class Sandbox(BaseSandbox):
    """It boots as `with` begins. Without a name, it ends with that block."""

    @functools.cached_property
    def _inner(self) -> AsyncSandbox:
        return with_blocking_functions(AsyncSandbox(**self._settings))

    @property
    def name(self) -> str | None:
        return self._inner.name

    @property
    def emulated(self) -> bool | None:
        """It has no hardware virtualisation, and so is no security boundary. None until started."""
        return self._inner.emulated

    @property
    def memory_loss(self) -> str | None:
        """Why it last had to start again from its files, without its processes."""
        return self._inner.memory_loss

    connect = static(AsyncSandbox.connect, sandbox_around)
    list = static(AsyncSandbox.list, unchanged)
    list_snapshots = static(AsyncSandbox.list_snapshots, unchanged)
    remove_snapshot = static(AsyncSandbox.remove_snapshot, unchanged)
    create_volume = static(AsyncSandbox.create_volume, unchanged)
    list_volumes = static(AsyncSandbox.list_volumes, unchanged)
    remove_volume = static(AsyncSandbox.remove_volume, unchanged)

    exec = blocking(AsyncSandbox.exec)
    spawn = converting(AsyncSandbox.spawn, Command)
    open_terminal = converting(AsyncSandbox.open_terminal, Command)
    command = forwarding(AsyncSandbox.command, Command)
    commands = blocking(AsyncSandbox.commands)

    read_file = blocking(AsyncSandbox.read_file)
    read_text = blocking(AsyncSandbox.read_text)
    read_stream = iterating(AsyncSandbox.read_stream)
    write_file = blocking(AsyncSandbox.write_file)
    stat = blocking(AsyncSandbox.stat)
    list_dir = blocking(AsyncSandbox.list_dir)
    mkdir = blocking(AsyncSandbox.mkdir)
    remove = blocking(AsyncSandbox.remove)
    rename = blocking(AsyncSandbox.rename)
    watch = converting(AsyncSandbox.watch, Watcher)
    copy_in = blocking(AsyncSandbox.copy_in)
    copy_out = blocking(AsyncSandbox.copy_out)

    url = blocking(AsyncSandbox.url)
    held_requests = blocking(AsyncSandbox.held_requests)
    watch_held_requests = iterating(AsyncSandbox.watch_held_requests)
    approve = blocking(AsyncSandbox.approve)
    deny = blocking(AsyncSandbox.deny)

    info = blocking(AsyncSandbox.info)
    update = blocking(AsyncSandbox.update)
    extend = blocking(AsyncSandbox.extend)
    pause = blocking(AsyncSandbox.pause)
    resume = blocking(AsyncSandbox.resume)
    stop = blocking(AsyncSandbox.stop)
    snapshot = blocking(AsyncSandbox.snapshot)
    fork = converting(AsyncSandbox.fork, sandbox_around)
    host_functions = forwarding(AsyncSandbox.host_functions, unchanged)
    destroy = blocking(AsyncSandbox.destroy)
    close = blocking(AsyncSandbox.close)

    def start(self) -> Sandbox:
        block(self._inner.start())
        return self

    def __enter__(self) -> Sandbox:
        block(self._inner.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

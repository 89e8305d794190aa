"""The waits of a sandbox's calls.

Each call is written once, as a coroutine. On asyncio these waits suspend it. Under block() they
block instead, so it runs to its end in one step, and needs no event loop.
"""

from __future__ import annotations

import contextlib
import select
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from ._sandbox_types import SandboxError

T = TypeVar("T")

LOOK_EVERY_MS = 50


def never() -> bool:
    return False


# None on asyncio. Under block(), what tells that the call is no longer wanted.
blocker: ContextVar[Callable[[], bool] | None] = ContextVar("blocker", default=None)


def block(call: Coroutine[Any, Any, T], is_unwanted: Callable[[], bool] = never) -> T:
    token = blocker.set(is_unwanted)
    try:
        call.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    finally:
        blocker.reset(token)
        call.close()
    raise TypeError("Sandbox cannot wait for anything asynchronous: use AsyncSandbox")


def block_on_each(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield block(items.__anext__())
    except StopAsyncIteration:
        return
    finally:
        block(items.aclose())


async def ready(fd: int, *, to_write: bool = False, seconds: float | None = None) -> bool:
    """False if it is still not ready after that long."""
    poller = select.poll()
    poller.register(fd, select.POLLOUT if to_write else select.POLLIN)
    if is_unwanted := blocker.get():
        step_ms = LOOK_EVERY_MS if is_unwanted is not never else seconds and seconds * 1000
        until = None if seconds is None else time.monotonic() + seconds
        while not is_unwanted():
            if poller.poll(step_ms):
                return True
            if until is not None and time.monotonic() >= until:
                return False
        raise SandboxError("the run has ended")

    import asyncio

    loop, event = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if to_write else loop.add_reader)(fd, event.set)
    timer = None if seconds is None else loop.call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(fd)
        if timer:
            timer.cancel()
    # It may be this loop that was held up.
    return seconds is None or bool(poller.poll(0))


async def sleep(seconds: float) -> None:
    if blocker.get():
        return time.sleep(seconds)

    import asyncio

    await asyncio.sleep(seconds)


async def off_the_loop(work: Callable[[], T]) -> T:
    """For what has no way but to block."""
    if blocker.get():
        return work()

    import asyncio

    return await asyncio.to_thread(work)


class Lock:
    """For the threads of a blocking object, or the tasks of an asynchronous one."""

    def __init__(self) -> None:
        self.for_threads = threading.Lock()
        self.for_tasks: contextlib.AbstractAsyncContextManager[None] | None = None

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        if blocker.get():
            with self.for_threads:
                yield
            return

        import asyncio

        self.for_tasks = self.for_tasks or asyncio.Lock()
        async with self.for_tasks:
            yield


@contextlib.contextmanager
def alongside(call: Coroutine[Any, Any, None]) -> Iterator[None]:
    """Runs a call that raises nothing, and gives it up at the end of the block."""
    if blocker.get():
        is_over = threading.Event()
        threading.Thread(target=block, args=(call, is_over.is_set), daemon=True).start()
        give_up: Callable[[], object] = is_over.set
    else:
        import asyncio

        give_up = asyncio.ensure_future(call).cancel
    try:
        yield
    finally:
        give_up()

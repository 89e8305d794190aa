"""Drives runs, and the host functions that they await, on an event loop."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ._attempt import Attempt
from ._call import HostCall, abandon
from ._errors import OutcomeUnknownError, RunError
from ._native import ALL_EVENTS, NO_EVENTS, pack
from ._pool import Bridge, Event, Pool


def answer_of(call: HostCall, task: asyncio.Future[bytes]) -> bytes:
    if task.cancelled():
        return call.fail(OutcomeUnknownError("Its function was cancelled."))
    return task.result()


class PrivateLoop:
    """For run(). It turns only between plain functions, which thus never find a loop running."""

    def __init__(self, first: Awaitable[Any]) -> None:
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            abandon(first)
            raise TypeError("inside an event loop, async host functions need run_async()")
        self.loop = asyncio.new_event_loop()
        self.tasks: dict[asyncio.Future[bytes], HostCall] = {}

    def start(self, call: HostCall, pending: Awaitable[Any]) -> None:
        task = self.loop.create_task(call.finish(pending))
        task.add_done_callback(lambda _: abandon(pending))
        self.tasks[task] = call

    def wait(self, fd: int) -> bytes:
        """Until the descriptor is readable or there are answers, which it returns."""
        readable = self.loop.create_future()
        self.loop.add_reader(fd, readable.cancel)
        self.loop.run_until_complete(
            asyncio.wait([readable, *self.tasks], return_when=asyncio.FIRST_COMPLETED)
        )
        self.loop.remove_reader(fd)
        done = [task for task in self.tasks if task.done()]
        return b"".join(answer_of(self.tasks.pop(task), task) for task in done)

    def close(self) -> None:
        with contextlib.closing(self.loop):
            if left := asyncio.all_tasks(self.loop):
                for task in left:
                    task.cancel()
                self.loop.run_until_complete(asyncio.wait(left))
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())


class Channel:
    """One bridge for all the runs that a loop has under way with one store, or with none."""

    def __init__(self, loop: asyncio.AbstractEventLoop, pool: Pool) -> None:
        self.loop = loop
        self.pool = pool
        self.bridge: Bridge = pool.take()
        self.inboxes: dict[int, Callable[[Event], object]] = {}
        self.commands: list[bytes] = []
        self.is_busy = False
        # Its own thread, because blocked host functions can fill the loop's executor.
        self.disk = ThreadPoolExecutor(1, "cordon-store") if pool.store_path else None
        channels[loop, pool] = self
        loop.add_reader(self.bridge.fd, self.flush, ALL_EVENTS)

    @property
    def is_retired(self) -> bool:
        return channels.get((self.loop, self.pool)) is not self

    def send(self, commands: bytes) -> None:
        self.commands.append(commands)
        self.flush(NO_EVENTS)

    def flush(self, appetite: int) -> None:
        if self.is_busy or self.is_retired:
            return
        commands = b"".join(self.commands)
        self.commands.clear()
        if not self.disk:
            self.deliver(lambda: self.bridge.exchange(commands, appetite))
            return
        self.is_busy = True
        # The descriptor stays readable until the other thread gets to it.
        self.loop.remove_reader(self.bridge.fd)
        work = self.loop.run_in_executor(self.disk, self.bridge.exchange, commands, ALL_EVENTS)
        work.add_done_callback(self.after_disk)

    def after_disk(self, work: asyncio.Future[list[Event]]) -> None:
        self.is_busy = False
        if not self.is_retired:
            self.loop.add_reader(self.bridge.fd, self.flush, ALL_EVENTS)
            self.deliver(work.result)
        else:
            work.exception()
        if self.commands:
            self.flush(ALL_EVENTS)

    def deliver(self, exchange: Callable[[], list[Event]]) -> None:
        try:
            events = exchange()
        except RunError as error:
            self.retire(is_clean=False)
            events = [
                {"type": "refused", "id": id, "message": error.message} for id in self.inboxes
            ]
        for event in events:
            if inbox := self.inboxes.get(event["id"]):
                inbox(event)

    def leave(self, attempt: Attempt) -> None:
        del self.inboxes[int(attempt.id)]
        if self.inboxes and not attempt.last_event:
            self.send(pack("drop", attempt.id))
        elif not self.inboxes:
            # The loop may never turn again, so nothing is left for later.
            self.retire(
                is_clean=bool(attempt.last_event) and not self.commands and not self.is_busy
            )

    def retire(self, *, is_clean: bool) -> None:
        if self.is_retired:
            return
        if not channels.pop((self.loop, self.pool), None):
            return
        self.loop.remove_reader(self.bridge.fd)
        if not (is_clean and self.pool.keep(self.bridge)):
            if self.disk:
                self.disk.submit(self.bridge.native.close)
            else:
                self.bridge.native.close()
        if self.disk:
            self.disk.shutdown(wait=False)


channels: dict[tuple[asyncio.AbstractEventLoop, Pool], Channel] = {}


def retire_abandoned() -> None:
    """A loop that was closed with runs under way will never end them. Their tasks then go too."""
    for (loop, _), channel in channels.copy().items():
        if loop.is_closed():
            channel.retire(is_clean=False)


async def make(call: HostCall) -> bytes:
    if inspect.iscoroutinefunction(call.function):
        answer = call.begin()
    else:
        call.is_on_thread = True
        answer = await asyncio.get_running_loop().run_in_executor(None, call.begin)
        call.is_on_thread = False
    return answer if isinstance(answer, bytes) else await call.finish(answer)


class Driver:
    """Makes one attempt's calls, each in a task, and passes on their answers."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.loop = asyncio.get_running_loop()
        self.channel = channels.get((self.loop, attempt.pool)) or Channel(self.loop, attempt.pool)
        self.inbox: asyncio.Queue[Event | asyncio.Future[bytes]] = asyncio.Queue()
        self.tasks: dict[asyncio.Future[bytes], HostCall] = {}
        self.channel.inboxes[int(attempt.id)] = self.inbox.put_nowait

    async def serve(self) -> None:
        while not self.attempt.last_event:
            news = await self.inbox.get()
            if not isinstance(news, dict):
                self.channel.send(answer_of(self.tasks.pop(news), news))
            elif call := self.attempt.receive(news):
                task = self.loop.create_task(make(call))
                task.add_done_callback(self.inbox.put_nowait)
                self.tasks[task] = call

    def close(self) -> None:
        self.attempt.ended.set()
        self.channel.leave(self.attempt)
        for task in self.tasks:
            task.cancel()

    def suspend(self) -> None:
        """A thread cannot be stopped. Its run stays claimed until its answer has been recorded."""
        self.attempt.ended.set()
        self.channel.send(pack("suspend", self.attempt.id))
        for task, call in self.tasks.items():
            if not call.is_on_thread:
                task.cancel()
        rest = self.loop.create_task(self.serve())
        suspending.add(rest)
        rest.add_done_callback(suspending.discard)
        rest.add_done_callback(lambda _: self.close())


suspending: set[asyncio.Future[None]] = set()


async def drive(attempt: Attempt) -> None:
    driver = Driver(attempt)
    finish = driver.close
    try:
        driver.channel.send(attempt.start)
        await driver.serve()
    except asyncio.CancelledError:
        if attempt.pool.store_path and any(call.is_on_thread for call in driver.tasks.values()):
            finish = driver.suspend
        raise
    finally:
        finish()


async def store_pause(attempt: Attempt) -> None:
    # Its own thread, because blocked host functions can fill the loop's executor.
    disk = ThreadPoolExecutor(1, "cordon-store")
    try:
        await asyncio.get_running_loop().run_in_executor(disk, attempt.store_pause)
    finally:
        disk.shutdown(wait=False)

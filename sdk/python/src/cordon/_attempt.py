"""One stay of a run in a worker, apart from any waiting: events go in, and commands come out."""

from __future__ import annotations

import contextvars
import itertools
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from ._context import ActiveCall, CallContext, InterruptSignal, Resume, active_call
from ._errors import HostFunctionError, OutcomeUnknownError, RunError, SerializationError
from ._native import pack
from ._options import Options
from ._pool import Event, Pool, storeless
from ._results import Completed, Interrupted, Log, result_of
from ._values import decode, encode

attempt_ids = itertools.count(1)


def text_of(value: object) -> bytes:
    return str(value).encode("utf-8", "replace")


class Attempt:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.id = str(next(attempt_ids))
        description, self.functions = options.describe()
        self.start = description + pack("start", self.id)
        self.pool: Pool = options.store._open_pool() if options.store else storeless
        self.ended = threading.Event()
        self.raised: dict[int, Exception] = {}
        self.last_event: Event | None = None

    def receive(self, event: Event) -> HostCall | None:
        """Returns a call that has to be made."""
        if event["type"] == "call":
            return HostCall(self, event)
        if event["type"] == "log" and self.options.on_log:
            self.options.on_log(Log(event["level"], event["text"]))
        elif event["type"] == "log":
            print(
                event["printable"],
                file=sys.stderr if event["level"] in ("warn", "error") else sys.stdout,
            )
        elif event["type"] in ("end", "refused"):
            self.last_event = event
        return None

    def result(self) -> Completed | Interrupted:
        assert self.last_event
        if self.last_event["type"] == "refused":
            raise (ValueError if "isMisuse" in self.last_event else RunError)(
                self.last_event["message"]
            )
        return result_of(self.last_event["outcome"], self.raised)


class HostCall:
    """Each method that gives bytes gives the call's answer."""

    def __init__(self, attempt: Attempt, event: Event) -> None:
        self.attempt = attempt
        self.event = event
        self.name: str = event["name"]
        # Each call sees the caller's context variables, and keeps its changes to itself.
        self.variables = contextvars.copy_context()
        self.active: ActiveCall | None = None

    @property
    def function(self) -> Callable[..., Any]:
        loader = self.attempt.options.module_loader
        if not loader or "isLoader" not in self.event:
            return self.attempt.functions[self.name]
        if self.name.endswith(".load"):
            return loader.load
        return loader.normalize or (lambda specifier, importer: specifier)

    def begin(self) -> bytes | Awaitable[Any]:
        """Call the function. If it gives something to await, pass that to finish()."""
        try:
            arguments = self.prepare()
            output = self.variables.run(self.function, *arguments)
        except (Exception, InterruptSignal) as raised:
            return self.fail(raised)
        return output if isinstance(output, Awaitable) else self.fulfil(output)

    async def finish(self, pending: Awaitable[Any]) -> bytes:
        """Run this in a task of its own."""
        active_call.set(self.active)
        try:
            output = await pending
        except (Exception, InterruptSignal) as raised:
            return self.fail(raised)
        return self.fulfil(output)

    def prepare(self) -> Any:
        event = self.event
        resume = event.get("resume")
        context = CallContext(
            self.name,
            event["runId"],
            event["index"],
            event["idempotencyKey"],
            resume
            and Resume(
                resume["interruptionId"],
                decode(resume["payload"], "The interruption's payload"),
                decode(resume["resolution"], "The resolution"),
            ),
            self.attempt.ended,
        )
        self.active = ActiveCall(context, "isApproved" in event)
        self.variables.run(active_call.set, self.active)
        return decode(event["arguments"], f"The arguments of {self.name}")

    def answer(self, verb: str, *fields: bytes | None) -> bytes:
        if self.active:
            self.active.is_answered = True
        return pack(verb, self.attempt.id, str(self.event["index"]), *fields)

    def fulfil(self, output: Any) -> bytes:
        try:
            return self.answer("return", encode(output, f"The output of {self.name}"))
        except SerializationError as error:
            return self.fail(error)

    def fail(self, raised: Exception | InterruptSignal) -> bytes:
        if isinstance(raised, InterruptSignal):
            return self.answer("interrupt", raised.payload)
        if isinstance(raised, OutcomeUnknownError):
            return self.answer("lost", text_of(raised))
        self.attempt.raised[self.event["index"]] = raised
        if isinstance(raised, HostFunctionError | SerializationError):
            name = raised.name or type(raised).__name__
            return self.answer("fail", None, *map(text_of, (raised.message, raised.code, name)))
        return self.answer("fail", text_of(f"{type(raised).__name__}: {raised}"), None, None, None)

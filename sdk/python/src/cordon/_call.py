"""One call to a host function, from its event to its answer."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from ._context import ActiveCall, CallContext, InterruptSignal, Resume, active_call, marks_of
from ._errors import HostFunctionError, OutcomeUnknownError, SerializationError
from ._native import pack
from ._pool import Event
from ._values import decode, encode

if TYPE_CHECKING:
    from ._attempt import Attempt

# A traceback holds its call's arguments.
MAX_KEPT_EXCEPTIONS = 32


def abandon(pending: Awaitable[Any]) -> None:
    """Spares the application a warning about a coroutine that was never awaited."""
    if inspect.iscoroutine(pending):
        pending.close()


def text_of(text: str) -> bytes:
    return str(text).encode("utf-8", "replace")


def words_of(raised: BaseException) -> str:
    """Never str(): a function may raise what a script gave it, which can take for ever to print."""
    return " ".join(part for part in raised.args if isinstance(part, str))


def leaves_of(raised: BaseException) -> list[BaseException]:
    """A task group wraps whatever its tasks raise."""
    inner = getattr(raised, "exceptions", None)
    return (
        [leaf for part in inner for leaf in leaves_of(part)]
        if inner and type(inner) is tuple
        else [raised]
    )


class HostCall:
    """Each method that gives bytes gives the call's answer."""

    def __init__(self, attempt: Attempt, event: Event) -> None:
        self.attempt = attempt
        self.event = event
        self.name: str = event["name"]
        # Each call sees the caller's context variables, and keeps its changes to itself.
        self.variables = contextvars.copy_context()
        self.active: ActiveCall | None = None
        self.is_on_thread = False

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
        if self.attempt.is_too_late():
            return b""
        try:
            arguments = self.prepare()
            output = self.variables.run(self.function, *arguments)
        except BaseException as raised:
            return self.fail(raised)
        return output if isinstance(output, Awaitable) else self.fulfil(output)

    async def finish(self, pending: Awaitable[Any]) -> bytes:
        """Run this in a task of its own."""
        if self.attempt.is_too_late():
            abandon(pending)
            return b""
        active_call.set(self.active)
        try:
            output = await pending
        except BaseException as raised:
            return self.fail(raised)
        return self.fulfil(output)

    def prepare(self) -> Any:
        event = self.event
        resume = event.get("resume")
        context = CallContext(
            self.name,
            self.attempt.terms["runId"],
            event["index"],
            event["idempotencyKey"],
            resume
            and Resume(
                resume["interruptionId"],
                decode(resume["payload"], "The interruption's payload"),
                decode(resume["resolution"], "The resolution"),
            ),
            self.attempt.ended,
            self.attempt.terms["maxBytes"],
            self.attempt.is_over,
        )
        self.active = ActiveCall(
            context, marks_of(self.function).guards if "isApproved" in event else ()
        )
        self.variables.run(active_call.set, self.active)
        return decode(event["arguments"], f"The arguments of {self.name}")

    def answer(self, verb: str, *fields: bytes | None) -> bytes:
        if self.active:
            self.active.is_answered = True
        return pack(verb, self.attempt.id, str(self.event["index"]), *fields)

    def fulfil(self, output: Any) -> bytes:
        try:
            return self.answer(
                "return",
                encode(output, f"The output of {self.name}", self.attempt.terms["maxBytes"]),
            )
        except Exception as error:
            # The function has done its work, so this is no failure that a script may catch.
            return self.fail(error) if "isLoader" in self.event else self.lose(error)

    def lose(self, cause: BaseException) -> bytes:
        return self.answer("lost", text_of(words_of(cause) or type(cause).__name__))

    def fail(self, raised: BaseException) -> bytes:
        """Raises again what is no failure of the call, such as KeyboardInterrupt."""
        leaves = leaves_of(raised)
        if isinstance(leaves[0], InterruptSignal) and len(leaves) == 1:
            return self.answer("interrupt", leaves[0].payload)
        if not all(isinstance(leaf, Exception | InterruptSignal) for leaf in leaves):
            raise raised
        for leaf in leaves:
            # Once the run is cancelled, an error may only mean that the function stopped waiting.
            if isinstance(leaf, OutcomeUnknownError) or self.attempt.ended.is_set():
                return self.lose(leaf)
        kept = self.attempt.raised
        kept[self.event["index"]] = raised
        if len(kept) > MAX_KEPT_EXCEPTIONS:
            kept.pop(min(kept.copy()), None)
        if isinstance(raised, HostFunctionError | SerializationError):
            name = raised.name or type(raised).__name__
            return self.answer("fail", None, *map(text_of, (raised.message, raised.code, name)))
        return self.answer(
            "fail", text_of(f"{type(raised).__name__}: {words_of(raised)}"), None, None, None
        )

"""What a host function can know and say about its calls."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from ._values import encode

Function = TypeVar("Function", bound=Callable[..., Any])

# As enum cordon_function_flag.
SYNC = 1
IDEMPOTENT = 2
APPROVAL = 4


class InterruptSignal(BaseException):
    """Not an Exception, so that a function's own `except Exception` lets it pass."""

    def __init__(self, payload: bytes) -> None:
        self.payload = payload


@dataclass(frozen=True)
class Resume:
    interruption_id: str
    payload: Any
    resolution: Any


@dataclass(frozen=True)
class CallContext:
    host_function_name: str
    run_id: str
    """The same in every attempt at the run."""
    index: int
    """From 1, in the order that the script made its calls."""
    idempotency_key: str
    """Unique to this call of this run, and the same on every retry."""
    resume: Resume | None
    """Set when the function is called again after it interrupted."""
    cancelled: threading.Event = field(repr=False)
    """Set once the attempt has ended. A function on a thread should then stop."""
    _max_bytes: int = field(repr=False)
    _is_over: Callable[[], bool] = field(repr=False)
    """Also past the timeout, which run() cannot act on while a function has its thread."""

    def interrupt(self, payload: Any = None) -> NoReturn:
        """Pause the run. Do this before any effect: the function is called again on the resume."""
        raise InterruptSignal(encode(payload, "The interruption's payload", self._max_bytes))


@dataclass
class ActiveCall:
    context: CallContext
    approved: tuple[object, ...]
    """The guards of require_approval that this call's approval opens."""
    # Work that a function leaves behind still finds the call, but may no longer act for it.
    is_answered: bool = False


active_call: ContextVar[ActiveCall | None] = ContextVar("cordon_call", default=None)


def get_context() -> CallContext:
    """Describe the call that this host function is answering."""
    call = active_call.get()
    if call is None or call.is_answered:
        raise RuntimeError("get_context() can only be called while executing a host function")
    return call.context


class Marks(NamedTuple):
    flags: int = 0
    guards: tuple[object, ...] = ()
    """One for each layer of marks on the function."""


def marks_of(function: Callable[..., Any]) -> Marks:
    while isinstance(function, functools.partial):
        function = function.func
    marks = getattr(function, "_cordon_marks", None)
    return marks if isinstance(marks, Marks) else Marks()


def mark(function: Function, flag: int) -> Function:
    if not callable(function):
        raise TypeError("a host function must be callable")

    def check() -> None:
        # Another wrapper around this one can hide the mark, and must not switch the guard off.
        call = active_call.get()
        if flag == APPROVAL and (call is None or call.is_answered or check not in call.approved):
            raise RuntimeError(
                "this function needs approval, and was called without it: "
                "put require_approval outside any other wrapper"
            )

    def plain(*arguments: Any, **keywords: Any) -> Any:
        check()
        return function(*arguments, **keywords)

    async def awaited(*arguments: Any, **keywords: Any) -> Any:
        return await plain(*arguments, **keywords)

    marked = functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)
    flags, guards = marks_of(function)
    vars(marked)["_cordon_marks"] = Marks(flags | flag, (*guards, check))
    return cast(Function, marked)


def require_approval(function: Function) -> Function:
    """Each call pauses the run, and reaches the function only once it is approved."""
    return mark(function, APPROVAL)


def idempotent(function: Function) -> Function:
    """If a crash hides a stored call's outcome, make it again with the same key, unasked."""
    return mark(function, IDEMPOTENT)

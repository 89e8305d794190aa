"""What a run gives back, made from the library's outcome."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ._errors import CLASSES, HostFunctionError, RunError, SerializationError
from ._values import decode


@dataclass(frozen=True)
class Log:
    level: Literal["log", "info", "debug", "warn", "error"]
    text: str
    """Chosen by the script: escape it before you show it."""


@dataclass(frozen=True)
class CallError:
    code: str
    message: str
    """What the script was told."""
    cause: str | None = None


@dataclass(frozen=True)
class Call:
    host_function_name: str
    _arguments_json: str = field(repr=False)
    status: Literal["fulfilled", "rejected", "denied", "interrupted", "cancelled", "pending"]
    idempotency_key: str
    started: bool
    """It reached its function. A cancelled call that had started may have had its effect."""
    replayed: bool
    """It had ended before this attempt."""
    error: CallError | None

    @cached_property
    def arguments(self) -> list[Any] | None:
        """None past the first 4 MiB in the list, or if Python has no such values."""
        arguments: list[Any] | None = decode_or_none(self._arguments_json)
        return arguments


@dataclass(frozen=True)
class Interruption:
    id: str
    kind: Literal["host", "approval", "unknown-outcome"]
    host_function_name: str
    arguments: list[Any] | None
    """None if Python has no such values. Deny a call that nobody can read."""
    payload: Any
    idempotency_key: str


@dataclass(frozen=True, kw_only=True)
class Report:
    logs: list[Log] = field(default_factory=list, compare=False, repr=False)
    """The output since the last pause."""
    logs_truncated: bool = field(default=False, compare=False, repr=False)
    calls: list[Call] = field(default_factory=list, compare=False, repr=False)
    """Every call since the run began."""
    repeated: bool = field(default=False, compare=False, repr=False)
    """Nothing ran: the store already held this outcome."""
    already_resolved: list[Call] = field(default_factory=list, compare=False, repr=False)
    """The calls for which your resolution came too late."""


@dataclass(frozen=True)
class Completed(Report):
    value: Any
    status: Literal["completed"] = field(default="completed", init=False, repr=False)


@dataclass(frozen=True)
class Interrupted(Report):
    interruptions: list[Interruption]
    continuation: str = field(repr=False)
    """Whoever holds it can resume the run."""
    status: Literal["interrupted"] = field(default="interrupted", init=False, repr=False)


def decode_or_none(text: str) -> Any:
    """For what only describes a run, which a value that Python lacks should not spoil."""
    try:
        return decode(text, "The value")
    except SerializationError:
        return None


def call_of(raw: dict[str, Any]) -> Call:
    return Call(
        raw["hostFunctionName"],
        raw["arguments"],
        raw["status"],
        raw["idempotencyKey"],
        raw["started"],
        "replayed" in raw,
        CallError(**raw["error"]) if "error" in raw else None,
    )


def interruption_of(raw: dict[str, Any]) -> Interruption:
    return Interruption(
        raw["id"],
        raw["kind"],
        raw["hostFunctionName"],
        decode_or_none(raw["arguments"]),
        decode_or_none(raw["payload"]),
        raw["idempotencyKey"],
    )


def error_of(raw: dict[str, Any], raised: Mapping[int, BaseException]) -> RunError:
    # A host function can give a code of its own.
    error = CLASSES.get(raw["code"], HostFunctionError if "call" in raw else RunError)(
        raw["message"]
    )
    error.code, error.name, error.stack = raw["code"], raw.get("name"), raw.get("stack")
    error.details = decode_or_none(raw.get("details", "null"))
    error.__cause__ = raised.get(raw.get("call", 0))
    return error


def result_of(
    outcome: dict[str, Any], raised: Mapping[int, BaseException]
) -> Completed | Interrupted:
    """`raised` holds what each host function raised, by the index of its call."""
    report: dict[str, Any] = {
        "logs": [Log(**log) for log in outcome["logs"]],
        "logs_truncated": "logsTruncated" in outcome,
        "calls": [call_of(call) for call in outcome["calls"]],
        "repeated": "repeated" in outcome,
        "already_resolved": [call_of(call) for call in outcome.get("alreadyResolved", ())],
    }
    if outcome["status"] == "interrupted":
        interruptions = [interruption_of(raw) for raw in outcome["interruptions"]]
        return Interrupted(interruptions, outcome["continuation"], **report)
    try:
        if outcome["status"] == "failed":
            raise error_of(outcome["error"], raised)
        return Completed(decode(outcome["value"], "The result"), **report)
    except RunError as error:
        error.logs, error.calls = report["logs"], report["calls"]
        error.continuation = outcome.get("continuation")
        raise

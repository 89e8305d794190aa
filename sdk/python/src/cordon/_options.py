"""What describes a run, and the commands that say it to the library."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias

from ._context import SYNC, marks_of
from ._native import pack
from ._results import Log
from ._store import Store
from ._values import encode

HostFunction: TypeAlias = Callable[..., Any]
HostFunctions: TypeAlias = Mapping[str, HostFunction | Mapping[str, HostFunction]]
"""By "name" or "group.name", or in a mapping for each group."""

Field: TypeAlias = str | bytes | None
Secret: TypeAlias = str | bytes


@dataclass(frozen=True, kw_only=True)
class Limits:
    """None takes the default, or on a resume the value that the run started with."""

    timeout_ms: int | None = None
    cpu_time_ms: int | None = None
    memory_limit_bytes: int | None = None
    max_stack_size_bytes: int | None = None
    max_source_bytes: int | None = None
    max_result_bytes: int | None = None
    max_console_output_bytes: int | None = None
    max_host_function_arguments_bytes: int | None = None
    max_host_function_output_bytes: int | None = None
    max_bridge_requests: int | None = None
    max_in_flight_bridge_requests: int | None = None
    max_continuation_bytes: int | None = None
    max_value_depth: int | None = None


@dataclass(frozen=True)
class ModuleLoader:
    load: Callable[[str], str | Awaitable[str]]
    """Gives the source of the module with this name."""
    normalize: Callable[[str, str], str | Awaitable[str]] | None = None
    """Gives the name for a specifier and its importer. Without it, the specifier is the name."""
    identity: str = ""
    """Names this set of modules. A resume must give the same."""


@dataclass(frozen=True)
class Resolution:
    """Made by approve(), deny() or resolve()."""

    interruption_id: str
    decision: Literal["approve", "deny", "resolve"]
    value: Any = None


def approve(interruption_id: str) -> Resolution:
    """Make the call: again, if its outcome is unknown. A function that interrupted gets True."""
    return Resolution(interruption_id, "approve")


def deny(interruption_id: str, reason: str | None = None) -> Resolution:
    """Reject the call in the script, which is told the reason."""
    return Resolution(interruption_id, "deny", reason)


def resolve(interruption_id: str, value: Any) -> Resolution:
    """Answer a function that interrupted, or give the result of a call whose outcome is unknown."""
    return Resolution(interruption_id, "resolve", value)


def flatten(functions: HostFunctions | None) -> Iterator[tuple[str, HostFunction | None]]:
    """A group that is empty comes as "group." with None."""
    for name, member in (functions or {}).items():
        is_group = isinstance(member, Mapping)
        if is_group and not member:
            yield f"{name}.", None
        for key, function in member.items() if isinstance(member, Mapping) else [("", member)]:
            full_name = f"{name}.{key}" if is_group else name
            if not callable(function):
                raise TypeError(f"host function {full_name!r} is not callable")
            if full_name.endswith("."):
                raise ValueError(f"host function {full_name!r} has no name")
            yield full_name, function


@dataclass(kw_only=True)
class Options:
    """The arguments of run()."""

    source: str | None
    input: Any
    host_functions: HostFunctions | None
    sync_host_functions: HostFunctions | None
    module_loader: ModuleLoader | None
    source_type: Literal["function-body", "module"]
    file_name: str | None
    locale: str | None
    time_zone: str | None
    limits: Limits | None
    store: Store | None
    secret: Secret | Sequence[Secret] | None
    reusable_tokens: bool
    max_age: timedelta | None
    audience: str | None
    context: Any
    continuation: str | None
    resolutions: Iterable[Resolution]
    on_log: Callable[[Log], object] | None

    def __post_init__(self) -> None:
        given = self.secret if self.secret is not None else os.environb.get(b"CORDON_SECRET") or ()
        self.secrets = [given] if isinstance(given, str | bytes) else list(given)

    def describe(self) -> tuple[bytes, dict[str, HostFunction]]:
        """The commands, and each function by its name."""
        fields = [*self.text_fields(), *self.limit_fields(), *self.keeping_fields()]
        functions = {}
        for offered, flags in ((self.host_functions, 0), (self.sync_host_functions, SYNC)):
            for name, function in flatten(offered):
                fields += [
                    "function",
                    name,
                    str(flags | (marks_of(function).flags if function else 0)),
                ]
                if function:
                    functions[name] = function
        return pack(*fields), functions

    def text_fields(self) -> Iterator[Field]:
        if self.source_type not in ("function-body", "module"):
            raise ValueError('source_type is "function-body" or "module"')
        texts: dict[str, Field] = {
            "source": self.source,
            "sourceType": "module" if self.source_type == "module" else None,
            "fileName": self.file_name,
            "locale": self.locale,
            "timeZone": self.time_zone,
            "loaderIdentity": self.module_loader.identity if self.module_loader else None,
            "audience": self.audience,
            "continuation": self.continuation,
        }
        if self.input is not None:
            texts["input"] = encode(self.input, "The input")
        if self.context is not None:
            texts["context"] = encode(self.context, "The context")
        if self.max_age is not None:
            texts["maxAgeMs"] = str(self.max_age // timedelta(milliseconds=1))
        for name, text in texts.items():
            if text is not None:
                if not isinstance(text, str | bytes):
                    raise TypeError(f"{name} must be a str, not {type(text).__name__}")
                yield from ("option", name, text)

    def limit_fields(self) -> Iterator[Field]:
        if not isinstance(self.limits, Limits | None):
            raise TypeError("limits must be a cordon.Limits")
        for name, value in vars(self.limits).items() if self.limits else ():
            if value is not None:
                yield from ("limit", re.sub("_(.)", lambda m: m[1].upper(), name), repr(value))

    def keeping_fields(self) -> Iterator[Field]:
        if not isinstance(self.store, Store | None):
            raise TypeError("store must be a cordon.Store")
        for secret in self.secrets:
            yield from ("secret", secret)
        if self.reusable_tokens:
            if not self.secrets:
                raise ValueError("reusable_tokens needs a secret")
            yield from ("option", "tokens", "reusable")
        for resolution in self.resolutions:
            # The library would take no id for every interruption.
            if not isinstance(resolution, Resolution) or not isinstance(
                resolution.interruption_id, str
            ):
                raise TypeError("make a resolution with approve(), deny() or resolve(), from an id")
            value = resolution.value
            if resolution.decision == "resolve":
                value = encode(value, "The resolution")
            yield from ("resolution", resolution.interruption_id, resolution.decision, value)

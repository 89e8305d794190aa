"""The plain forms of Python's values that JavaScript has no type for."""

from __future__ import annotations

import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from functools import partial
from typing import Any

NO_PLAIN_FORM: Any = object()

SECRET_MASK = "**********"

# These cross as their str(). Each is looked up only among the modules already loaded: no value of
# a class can exist before that, so importing the package stays quick and needs no pydantic.
TEXT_CLASSES = (
    ("decimal", "Decimal"),
    ("uuid", "UUID"),
    ("pathlib", "PurePath"),
    ("ipaddress", "IPv4Address"),
    ("ipaddress", "IPv6Address"),
    ("ipaddress", "IPv4Network"),
    ("ipaddress", "IPv6Network"),
    ("pydantic.networks", "AnyUrl"),
)


class Unsupported(Exception):
    """It gathers its path on the way out."""

    path = ""


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def iso_duration(delta: timedelta) -> str:
    """Such as "P1DT2H30.5S"."""
    size = abs(delta)
    minutes, seconds = divmod(size.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    fraction = f".{size.microseconds:06}".rstrip("0") if size.microseconds else ""

    days = f"{size.days}D" if size.days else ""
    clock = "".join(f"{count}{unit}" for count, unit in ((hours, "H"), (minutes, "M")) if count)
    if seconds or fraction or not size:
        clock += f"{seconds}{fraction}S"
    sign = "-" if delta < timedelta(0) else ""
    return f"{sign}P{days}T{clock}" if clock else f"{sign}P{days}"


def find_binary(value: object) -> str | None:
    """The path to the first bytes in a pydantic dump that are not UTF-8."""
    if isinstance(value, (bytes, bytearray)):
        try:
            value.decode()
        except UnicodeDecodeError:
            return ""
    elif isinstance(value, (Mapping, list, tuple, deque, Set)):
        entries = value.items() if isinstance(value, Mapping) else enumerate(value)
        for step, item in entries:
            if (rest := find_binary(item)) is not None:
                return f"[{step!r}]{rest}"
    return None


def pydantic_form(dump: Callable[..., Any]) -> Any:
    """Pydantic's JSON form leaves out private and excluded fields, and masks secret ones."""
    try:
        return dump(mode="json")
    except UnicodeDecodeError as error:
        problem = Unsupported(
            "pydantic writes bytes as UTF-8 text unless its config has "
            'ser_json_bytes="base64", and there are bytes that are not UTF-8'
        )
        problem.path = find_binary(dump(mode="python")) or ""
        raise problem from error


def record_form(value: Any) -> Any:
    """A declared field is data, whatever its name."""
    kind = type(value)
    if hasattr(kind, "model_dump"):
        return pydantic_form(value.model_dump)
    if serializer := getattr(kind, "__pydantic_serializer__", None):
        return pydantic_form(partial(serializer.to_python, value))
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in kind.__attrs_attrs__}
    return NO_PLAIN_FORM


def plain_form(value: object) -> Any:
    """One step only: what the form holds may need converting in turn."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, timedelta):
        return iso_duration(value)
    if any(is_instance(value, module, name) for module, name in TEXT_CLASSES):
        return str(value)
    if hasattr(type(value), "get_secret_value"):
        return SECRET_MASK
    # An exception's fields are private, like its words.
    if isinstance(value, BaseException):
        return NO_PLAIN_FORM
    return record_form(value)

"""The plain forms of Python's values that JavaScript has no type for."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Collection, Mapping
from datetime import date, time, timedelta
from enum import Enum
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


def drop_private_fields(value: Any, dump: Any) -> Any:
    """Pydantic dumps every field of a dataclass that a model holds. This prunes the dump."""
    if isinstance(value, Mapping) and isinstance(dump, dict):
        for item, dumped in zip(value.values(), dump.values(), strict=False):
            drop_private_fields(item, dumped)
    elif isinstance(value, Collection) and isinstance(dump, list):
        for item, dumped in zip(value, dump, strict=False):
            drop_private_fields(item, dumped)
    elif is_instance(value, "pydantic.root_model", "RootModel"):
        drop_private_fields(value.root, dump)
    elif isinstance(dump, dict):
        is_dataclass = dataclasses.is_dataclass(value)
        for name, dumped in list(dump.items()):
            if is_dataclass and name.startswith("_"):
                del dump[name]
            elif isinstance(dumped, (dict, list)):
                drop_private_fields(getattr(value, name, None), dumped)
    return dump


def record_form(value: Any) -> Any:
    """Pydantic's JSON form leaves out private and excluded fields, and masks secret ones."""
    if hasattr(type(value), "model_dump"):
        return drop_private_fields(value, value.model_dump(mode="json"))
    if serializer := getattr(type(value), "__pydantic_serializer__", None):
        return drop_private_fields(value, serializer.to_python(value, mode="json"))
    if dataclasses.is_dataclass(type(value)):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if not name.startswith("_")}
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

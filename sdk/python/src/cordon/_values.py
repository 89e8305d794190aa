"""Python's values to and from the JSON of docs/reference/values.md."""

from __future__ import annotations

import base64
import json
import math
import re
import struct
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, TypeVar

from ._errors import SerializationError
from ._plain import NO_PLAIN_FORM, Unsupported, plain_form

T = TypeVar("T")
# By id, each object that has been converted, and its plain form.
Forms = dict[int, tuple[object, Any]]

TAG = "$cordon"
RESEMBLES_TAG = re.compile(r"\$+cordon\Z").match
MAX_SAFE_INTEGER = 2**53 - 1
BYTE_VIEWS = ("Uint8Array", "Uint8ClampedArray", "DataView")
ELEMENT_FORMATS = {
    "Int8Array": "b",
    "Int16Array": "h",
    "Uint16Array": "H",
    "Int32Array": "i",
    "Uint32Array": "I",
    "Float16Array": "e",
    "Float32Array": "f",
    "Float64Array": "d",
    "BigInt64Array": "q",
    "BigUint64Array": "Q",
}


@dataclass(frozen=True)
class RegExp:
    """A JavaScript regular expression, whose syntax is not that of `re`."""

    source: str
    flags: str = ""


@dataclass
class ErrorValue:
    """A JavaScript Error that is passed as a value rather than thrown."""

    name: str
    message: str
    cause: Any = None
    errors: Any = None


def tag(*parts: Any) -> dict[str, Any]:
    return {TAG: list(parts)}


def escape(key: str) -> str:
    return "$" + key if RESEMBLES_TAG(key) else key


def is_flat(row: dict[Any, Any]) -> bool:
    """Whether json can write it as it is, which most rows are, and much sooner than a copy."""
    for key, item in row.items():
        kind = type(item)
        if type(key) is not str or "$" in key:
            return False
        if kind is int or kind is float:
            if not -MAX_SAFE_INTEGER <= item <= MAX_SAFE_INTEGER:
                return False
        elif kind is not str and kind is not bool and item is not None:
            return False
    return True


def property_name(key: object) -> str | None:
    """What JavaScript makes of a copied key in `object[key]`. None if a dict cannot have it."""
    if isinstance(key, str):
        return key
    if key is None or isinstance(key, int):
        return json.dumps(key)
    # The two languages start to write exponents at different sizes.
    if isinstance(key, float) and not key.is_integer() and "e" not in json.dumps(key):
        return json.dumps(key)
    return None


class Encoder:
    def __init__(self, shared: Set[int], max_bytes: float, forms: Forms) -> None:
        self.shared = shared
        self.forms = forms
        self.max_bytes = max_bytes
        self.spent = 0
        self.ids: dict[int, int] = {}
        self.seen: dict[int, object] = {}  # Holding each object keeps its id its own.
        self.repeated: set[int] = set()

    def copy(self, value: Any) -> Any:
        if value is None or isinstance(value, (str, bool)):
            return value
        if isinstance(value, int):
            return value if abs(value) <= MAX_SAFE_INTEGER else tag("bigint", int.__repr__(value))
        if isinstance(value, float):
            return value if math.isfinite(value) else tag("number", json.dumps(value))
        # Python reuses immutable values freely, which says nothing about their meaning.
        if not isinstance(value, (dict, list, set, ErrorValue, Mapping)):
            return self.copy_object(value)

        key = id(value)
        if key in self.seen:
            self.repeated.add(key)
            return tag("ref", self.ids.get(key))
        self.seen[key] = value
        if key not in self.shared:
            return self.copy_object(value)
        self.ids[key] = number = len(self.ids)
        return tag("shared", number, self.copy_object(value))

    def spend(self, size: int) -> None:
        """For what is written again each time that it occurs, which a script can arrange."""
        self.spent += size
        if self.spent > self.max_bytes:
            raise Unsupported(f"data past the {self.max_bytes} byte size limit")

    def copy_at(self, step: object, value: Any) -> Any:
        try:
            return self.copy(value)
        except Unsupported as problem:
            problem.path = f"[{step!r}]{problem.path}"
            raise

    def copy_object(self, value: Any) -> Any:
        if type(value) is dict and is_flat(value):
            return value
        if isinstance(value, Mapping):
            return self.copy_mapping(value)
        if isinstance(value, (list, tuple, deque)):
            return [self.copy_at(index, item) for index, item in enumerate(value)]
        if isinstance(value, (set, frozenset)):
            return tag("set", *map(self.copy, value))
        if isinstance(value, (bytes, bytearray, memoryview)):
            data = bytes(value)
            self.spend(len(data))
            buffer = tag("bytes", base64.b64encode(data).decode())
            return tag("view", "Uint8Array", buffer, 0, len(data))
        if isinstance(value, datetime) and value.utcoffset() is not None:
            moment = value.astimezone(timezone.utc).replace(tzinfo=None)
            return tag("date", moment.isoformat(timespec="milliseconds") + "Z")
        if isinstance(value, RegExp):
            self.spend(len(value.source))
            return tag("regexp", value.source, "".join(sorted(value.flags)))
        if isinstance(value, ErrorValue):
            extras = {"cause": value.cause, "errors": value.errors}
            present = {
                key: self.copy_at(key, part) for key, part in extras.items() if part is not None
            }
            return tag("error", value.name, value.message, present)
        return self.copy(self.convert(value))

    def convert(self, value: object) -> Any:
        """Once for each object, so that one which occurs twice, or in a cycle, is still one."""
        if id(value) not in self.forms:
            self.forms[id(value)] = value, plain_form(value)
        _, form = self.forms[id(value)]
        if form is NO_PLAIN_FORM:
            raise Unsupported(f"an instance of {type(value).__name__}")
        return form

    def copy_mapping(self, mapping: Mapping[Any, Any]) -> Any:
        if all(isinstance(key, str) for key in mapping):
            return {escape(key): self.copy_at(key, item) for key, item in mapping.items()}

        entries = [[self.copy_key(key), self.copy_at(key, item)] for key, item in mapping.items()]
        keys = [key for key, _ in entries]
        names = {property_name(key) for key in keys}
        if all(isinstance(key, str) for key in keys):
            if len(names) < len(keys):
                raise Unsupported("two keys that become the same string")
            return {escape(key): item for key, item in entries}
        # In an object, the key "7" could not be told from 7.
        fits_an_object = None not in names and len(names) == len(keys)
        return tag("dict" if fits_an_object else "map", *entries)

    def copy_key(self, key: object) -> Any:
        """A dict's whole keys are bare digits, however large."""
        if isinstance(key, float) and key.is_integer() and abs(key) <= MAX_SAFE_INTEGER:
            return int(key)
        return key if isinstance(key, int) else self.copy(key)


def encode(value: Any, what: str, max_bytes: float = math.inf) -> bytes:
    """`what` opens the message if the value cannot cross."""
    try:
        encoder = Encoder(frozenset(), max_bytes, {})
        copy = encoder.copy(value)
        # Which objects are shared shows only on the way, and each needs its mark where it first is.
        if encoder.repeated:
            copy = Encoder(encoder.repeated, max_bytes, encoder.forms).copy(value)
        text = json.dumps(copy, ensure_ascii=False, check_circular=False, separators=(",", ":"))
    except Unsupported as problem:
        where = f" at {problem.path[:400]}" if problem.path else ""
        raise SerializationError(f"{what} is not serializable: {problem}{where}") from None
    except RecursionError:
        raise SerializationError(f"{what} is not serializable: it is nested too deeply") from None
    except Exception as error:
        # Its words are private, like those of any exception in a host function.
        raise SerializationError(
            f"{what} is not serializable: reading it raised an error"
        ) from error
    # A lone surrogate comes out as the escape that JSON has for it.
    return text.encode("utf-8", "backslashreplace")


def unshared(value: T) -> T:
    return value


class Decoder:
    """The library has checked the text, so tags are well formed and references have targets."""

    def __init__(self, text_length: int) -> None:
        self.shared: dict[int, Any] = {}
        # Holes and views let a short text describe a huge value.
        self.room = 2**16 + 4 * text_length

    def expand(self, count: int) -> int:
        self.room -= count
        if self.room < 0:
            raise ValueError("its holes or views expand to too much")
        return count

    def revive(self, raw: Any, keep: Callable[[Any], Any] = unshared) -> Any:
        """An object goes through `keep` before its contents are read, so they can refer to it."""
        kind = type(raw)
        if kind is list:
            return self.revive_list(raw, keep([]))
        if kind is not dict:
            return raw
        if TAG in raw:
            return self.revive_tag(raw[TAG], keep)
        members = keep({})
        for key, item in raw.items():
            members[key[1:] if RESEMBLES_TAG(key) else key] = self.revive(item)
        return members

    def revive_list(self, items: list[Any], revived: list[Any]) -> list[Any]:
        for item in items:
            if type(item) is dict and TAG in item and item[TAG][0] == "holes":
                revived += [None] * self.expand(item[TAG][1])
            else:
                revived.append(self.revive(item))
        return revived

    def revive_tag(self, parts: list[Any], keep: Callable[[Any], Any]) -> Any:
        match parts:
            case ["number", name]:
                return float(name)
            case ["bigint", digits]:
                return int(digits)
            case ["ref", number]:
                return self.shared[number]
            case ["shared", number, inner]:
                return self.revive(inner, lambda made: self.shared.setdefault(number, made))
            case ["date", text]:
                return keep(text and datetime.fromisoformat(text[:-1]).replace(tzinfo=timezone.utc))
            case ["regexp", source, flags]:
                return keep(RegExp(source, flags))
            case ["map" | "dict", *entries]:
                mapping = keep({})
                pairs = [(self.revive(key), self.revive(item)) for key, item in entries]
                check_keys([key for key, _ in pairs], "a Map's keys")
                mapping.update(pairs)
                return mapping
            case ["set", *items]:
                members = keep(set())
                members.update(check_keys([self.revive(item) for item in items], "a Set's members"))
                return members
            case ["bytes", text]:
                return keep(base64.b64decode(text))
            case ["view", name, buffer, offset, length]:
                data = self.revive(buffer)[offset : offset + self.expand(length)]
                if name in BYTE_VIEWS:
                    return keep(data)
                return keep(
                    [number for (number,) in struct.iter_unpack(ELEMENT_FORMATS[name], data)]
                )
            case ["error", name, message, *extras]:
                error = keep(ErrorValue(name, message))
                for key, item in dict(*extras).items():
                    setattr(error, key, self.revive(item))
                return error
        return None


def check_keys(keys: list[Any], what: str) -> Iterable[Any]:
    try:
        hashes = {hash(key) for key in keys}
    except TypeError:
        raise ValueError(
            f"{what} include an object or an array, which Python cannot hash"
        ) from None
    # A script can choose integers that all hash alike, which would take quadratic time to insert.
    if len(hashes) + 100 < len(keys) or len(set(keys)) < len(keys):
        raise ValueError(f"{what} include some that Python takes for the same, like 1 and true")
    return keys


def decode(text: str, what: str) -> Any:
    """`what` opens the message if Python has no such value."""
    try:
        return Decoder(len(text)).revive(json.loads(text))
    except RecursionError:
        raise SerializationError(f"{what} cannot be read: it is nested too deeply") from None
    except (ValueError, OverflowError) as problem:
        raise SerializationError(f"{what} cannot be read: {problem}") from None

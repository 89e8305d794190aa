import dataclasses
import enum
import json
import math
import re
from collections import OrderedDict, deque, namedtuple
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import attrs
import cordon
import pydantic
import pytest
from conftest import SECRET, cause_of_loss, output_of
from cordon import ErrorValue, RegExp

NOON = datetime(2026, 1, 31, 12, 0, 0, 123000, timezone.utc)
DESCRIBE = "const v = input[0]; return typeof v === 'object' && v ? v.constructor.name : typeof v"


@pytest.mark.parametrize(
    ("value", "in_script"),
    [
        (None, "object"),
        (True, "boolean"),
        (2**53 - 1, "number"),
        (-(2**53), "bigint"),
        (1234567890123456789, "bigint"),
        (2.0**53, "number"),
        (1e21, "number"),
        (0.1, "number"),
        (-0.0, "number"),
        (-math.inf, "number"),
        (math.nan, "number"),
        ("é\ud800\0\\ud800", "string"),
        (b"\0\xff", "Uint8Array"),
        (b"", "Uint8Array"),
        (NOON, "Date"),
        (datetime(1, 1, 1, tzinfo=timezone.utc), "Date"),
        ({1, 2}, "Set"),
        ([[], {}], "Array"),
        ({"$cordon": ["undefined"], "$$cordon": 1, "__proto__": {"a": 1}}, "Object"),
        ({"n": 2**53}, "Object"),
        ({"n": math.nan}, "Object"),
        ({"$cordon": 1}, "Object"),
        ({7: "a", -3: "b", 2**64: "c", "total": 3}, "Object"),
        ({1: "a", None: "b"}, "Object"),
        ({1: "a", "2": "b", "null": "c"}, "Object"),
        ({True: "a", False: "b", 0.95: "c", -0.0001: "d"}, "Object"),
        ({1: "a", "1": "b"}, "Map"),
        ({None: "a", "null": "b"}, "Map"),
        ({1e-7: "a", 2: "b"}, "Map"),
        ({2.0**53: "a"}, "Map"),
        ({math.inf: "a"}, "Map"),
        ({b"a": 1}, "Map"),
        (RegExp("a+", "gi"), "RegExp"),
        (ErrorValue("TypeError", "m", cause=[1]), "TypeError"),
    ],
)
def test_a_value_comes_back_the_same(value, in_script):
    assert repr(cordon.run("return input", input=[value]).value) == repr([value])
    assert cordon.run(DESCRIBE, input=[value]).value == in_script


class Level(enum.IntEnum):
    HIGH = 3


class Price(enum.Enum):
    LOW = Decimal("0.10")


@pytest.mark.parametrize(
    ("value", "back"),
    [
        ((1, 2), [1, 2]),
        (frozenset([1]), {1}),
        (bytearray(b"a"), b"a"),
        (memoryview(b"secret a")[7:], b"a"),
        (OrderedDict(a=Level.HIGH), {"a": 3}),
        (2.0, 2),
        (deque([1]), [1]),
        (Decimal("12345678901234567890.10"), "12345678901234567890.10"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Path("a/b"), "a/b"),
        (Price.LOW, "0.10"),
        (date(2026, 1, 31), "2026-01-31"),
        (time(9, 30, 0, 5), "09:30:00.000005"),
        (datetime(2026, 1, 31, 9, 30), "2026-01-31T09:30:00"),
        (timedelta(0), "PT0S"),
        (timedelta(days=2), "P2D"),
        (timedelta(days=1, hours=2, seconds=30.5), "P1DT2H30.5S"),
        (timedelta(minutes=-90), "-PT1H30M"),
        ({date(2026, 1, 31): 1, Price.LOW: 2}, {"2026-01-31": 1, "0.10": 2}),
        ({Level.HIGH: 1}, {3: 1}),
        ({2.0: 1, 2.5: 2}, {2: 1, 2.5: 2}),
        (NOON.replace(microsecond=123999).astimezone(timezone(timedelta(hours=9))), NOON),
    ],
)
def test_some_come_back_as_their_kin(value, back):
    assert repr(cordon.run("return input", input=value).value) == repr(back)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[undefined, , 5n]", [None, None, 5]),
        ("2 ** 60", 2.0**60),
        ("new Date(NaN)", None),
        ("new Map([['a', 1]])", {"a": 1}),
        ("new Uint8Array([1, 2, 3]).subarray(1)", b"\2\3"),
        ("[new ArrayBuffer(1), new DataView(new ArrayBuffer(2))]", [b"\0", b"\0\0"]),
        ("[new Float16Array([0.5]), new BigInt64Array([-1n])]", [[0.5], [-1]]),
    ],
)
def test_what_only_javascript_has(source, expected):
    assert repr(cordon.run(f"return {source}").value) == repr(expected)


def test_shared_objects_and_cycles_keep_their_identity():
    row = {"n": 1}
    graph = {"rows": [row, row], "by_id": {1: row}}
    graph["self"] = graph
    back = cordon.run("input.rows[0].n = 2; return input", input=graph).value
    assert back["self"] is back and back["rows"][0] is back["rows"][1] is back["by_id"][1]
    assert back["rows"][1] == {"n": 2}


def test_a_dict_with_integer_keys_is_indexed_either_way():
    source = "return [input[7], input.get(7), Object.entries(input), JSON.stringify(input)]"
    assert cordon.run(source, input={7: "a"}).value == ["a", "a", [["7", "a"]], '{"7":"a"}']


def test_so_is_one_with_none_booleans_and_floats_among_its_keys():
    given = {None: 1, 2: 3, True: 4, 0.5: 5}
    source = """return [input[null], input[2], input[true], input[0.5], input.get(null),
        [...input.keys()], JSON.parse(JSON.stringify(input))]"""
    back = cordon.run(source, input=given).value
    assert back == [1, 3, 4, 5, 1, list(given), json.loads(json.dumps(given))]


@dataclasses.dataclass
class Order:
    total: Decimal
    parent: "Order | None" = None
    _id: int = 7


def test_a_dataclass_crosses_with_its_fields_and_nothing_else():
    order = Order(Decimal("1.50"))
    order.token = "hunter2"
    order.parent = order
    first, second = cordon.run("return input", input=[order, order]).value
    assert first is second is first["parent"]
    assert (list(first), first["total"]) == (["total", "parent", "_id"], "1.50")


@attrs.define
class WithAttrs:
    _id: int


@pydantic.dataclasses.dataclass
class Validated:
    _id: int


class Aliased(pydantic.BaseModel):
    id: int = pydantic.Field(alias="_id")


class ByAlias(Aliased, serialize_by_alias=True):
    pass


@pydantic.dataclasses.dataclass(config={"serialize_by_alias": True})
class DataclassByAlias:
    id: int = pydantic.Field(serialization_alias="_id")


@pytest.mark.parametrize(
    ("value", "back"),
    [
        (WithAttrs(7), {"_id": 7}),
        (Validated(7), {"_id": 7}),
        (Aliased(_id=7), {"id": 7}),
        (ByAlias(_id=7), {"_id": 7}),
        (DataclassByAlias(7), {"_id": 7}),
        (namedtuple("Row", ["_id", "name"], rename=True)(7, "a"), [7, "a"]),
    ],
)
def test_a_declared_field_is_data_whatever_its_name(value, back):
    assert cordon.run("return input", input=value).value == back


@pydantic.dataclasses.dataclass
class Card:
    brand: str
    number: str = pydantic.Field(default="hunter2", exclude=True)


class User(pydantic.BaseModel):
    id: int
    joined: date
    card: Card
    key: pydantic.SecretStr = pydantic.SecretStr("hunter2")
    password: str = pydantic.Field(default="hunter2", exclude=True)
    phone: str = "hunter2"
    _session: str = pydantic.PrivateAttr(default="hunter2")

    @pydantic.field_serializer("phone", when_used="json")
    def mask(self, _):
        return "hidden"


def test_a_pydantic_model_crosses_without_its_secrets():
    user = User(id=2**64 + 1, joined=date(2026, 1, 31), card=Card("visa"))
    given = [user, user.card, user.key, pydantic.RootModel[int](5)]
    shown = {"id": 2**64 + 1, "joined": "2026-01-31", "card": {"brand": "visa"}}
    assert cordon.run("return input", input=given).value == [
        shown | {"key": "**********", "phone": "hidden"},
        {"brand": "visa"},
        "**********",
        5,
    ]


def test_a_dataclass_in_a_pydantic_model_keeps_all_its_fields():
    class Basket(pydantic.BaseModel):
        orders: dict[str, list[Order]]
        last: pydantic.RootModel[Order]

    order = Order(Decimal(1), Order(Decimal(2)))
    basket = Basket(orders={"_open": [order]}, last=order)
    shown = {"total": "1", "parent": {"total": "2", "parent": None, "_id": 7}, "_id": 7}
    back = cordon.run("return input", input=basket).value
    assert back == {"orders": {"_open": [shown]}, "last": shown}


class Upload(pydantic.BaseModel):
    parts: list[bytes]


class Base64Upload(Upload, ser_json_bytes="base64"):
    pass


@pydantic.dataclasses.dataclass
class Blob:
    data: bytes


@pytest.mark.parametrize(
    ("value", "path"),
    [(Upload(parts=[b"text", b"\xff"]), "[0]['parts'][1]"), (Blob(b"\xff"), "[0]['data']")],
)
def test_bytes_that_pydantic_cannot_write_are_refused_with_the_way_out(value, path):
    with pytest.raises(cordon.SerializationError, match='ser_json_bytes="base64"') as caught:
        cordon.run("return input", input=[value])
    assert str(caught.value).endswith(f"bytes that are not UTF-8 at {path}")


def test_bytes_that_pydantic_can_write_cross_as_text():
    given = [Upload(parts=["é".encode()]), Base64Upload(parts=[b"\xff"])]
    assert cordon.run("return input", input=given).value == [{"parts": ["é"]}, {"parts": ["_w=="]}]


def test_the_package_does_not_import_pydantic():
    code = """
        import decimal
        print(cordon.run("return input", input=decimal.Decimal(1)).value, "pydantic" in sys.modules)
    """
    assert output_of(code) == "1 False\n"


def test_a_run_that_the_last_release_paused_keeps_its_rules_and_its_context():
    fixture = Path(__file__).parents[3] / "tests/formats/values-ledger-2/token.json"
    paused = json.loads(fixture.read_text())
    result = cordon.run(
        continuation=paused["continuation"],
        resolutions=[cordon.approve(paused["interruption"])],
        host_functions={"note": print, "lookUp": cordon.require_approval(lambda: {7: "a"})},
        secret=SECRET,
        context={"by_id": {7: "a", 2**64: "b", "x": "c"}, "float": 2.0**60, "int": 2**60},
    )
    assert result.value == [["number", "TypeError", False, "TypeError", "TypeError"], True, "a"]


def test_such_a_run_still_gets_a_map_with_its_keys_as_they_are():
    fixture = Path(__file__).parents[3] / "tests/formats/values-ledger-2/token.json"
    paused = json.loads(fixture.read_text())
    result = cordon.run(
        continuation=paused["continuation"],
        resolutions=[cordon.approve(paused["interruption"])],
        host_functions={
            "note": print,
            "lookUp": cordon.require_approval(lambda: {None: 0, True: 1, 0.5: 2, 7: "a"}),
        },
        secret=SECRET,
        context={"by_id": {7: "a", 2**64: "b", "x": "c"}, "float": 2.0**60, "int": 2**60},
    )
    assert result.value[1:] == [True, "a"]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [0, object()]}, r"an instance of object at \['a'\]\[1\]$"),
        (Order(1j), r"an instance of complex at \['total'\]$"),
        (Order, "an instance of type$"),
        ({Path("a"): 1, "a": 2}, "two keys that become the same string"),
        (ValueError("private"), "an instance of ValueError$"),
        (nested(5000), "nested too deeply"),
    ],
)
def test_anything_else_is_refused_with_its_path(value, message):
    paused = cordon.run("await get()", host_functions={"get": lambda: value})
    assert re.search(message, cause_of_loss(paused))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("new Set([{}])", "cannot hash"),
        ("new Set([1, true])", "takes for the same"),
        ("new Map([[null, 1], [undefined, 2]])", "takes for the same"),
        ("new Set(Array.from({length: 500}, (_, n) => BigInt(n) * (2n ** 61n - 1n)))", "the same"),
        ("new Array(2 ** 32 - 1)", "expand to too much"),
        (
            "((b) => Array.from({length: 99}, () => new Uint8Array(b)))(new ArrayBuffer(1e5))",
            "too much",
        ),
        ("new Date(8e15)", "cannot be read"),
        ("10n ** 5000n", "4300"),
        ("Array(999).fill().reduce((v) => [v], 1)", "nested too deeply"),
    ],
)
def test_a_value_that_python_lacks_fails_its_call_or_its_result(source, message):
    with pytest.raises(cordon.SerializationError, match=message):
        cordon.run(f"return {source}")
    made = []
    result = cordon.run(
        f"return await take({source}).catch((e) => e.code)", host_functions={"take": made.append}
    )
    assert (result.value, made, result.calls[0].arguments) == ("RUN_SERIALIZATION_ERROR", [], None)


@pytest.mark.parametrize("value", ["new Uint8Array(3e5)", "new RegExp('a'.repeat(3e5))"])
def test_a_script_cannot_make_the_host_repeat_a_value_without_bound(value):
    source = f"return (await echo(Array(input).fill({value}))).length"
    assert cordon.run(source, input=2, host_functions={"echo": lambda x: x}).value == 2
    paused = cordon.run(source, input=3000, host_functions={"echo": lambda x: x})
    assert "size limit at [13]" in cause_of_loss(paused)

"""Avro messages, with their schemas in a registry."""

import io
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import avro_cases
import fastavro
import pytest
from avro_cases import array, encode, fixed, logical, mapping, record
from kafka_jobs import OFTEN
from serializers import Serializers
from support import engines
from typed_tables import Expected, Json, Loader, assert_same, column_types, differences
from typed_values import SCHEMAS

POINT = {"type": "record", "name": "Point", "fields": [{"name": "x", "type": "int"}]}
MOMENT = datetime(1969, 7, 20, 20, 17, 40, 123456, UTC)

# Each field's Avro type, its Iceberg type, and a value.
PRIMITIVES = {
    "id": ("long", "long", 2**63 - 1),
    "small": ("int", "int", -(2**31)),
    "flag": ("boolean", "boolean", True),
    "single": ("float", "float", 1.5),
    "wide": ("double", "double", 0.1 + 0.2),
    "endless": ("double", "double", float("-inf")),
    "name": ("string", "string", 'é "q"\n'),
    "blank": ("string", "string", ""),
    "absent": (["null", "string"], "string", None),
    "present": (["null", "long"], "long", 7),
    "raw": ("bytes", "binary", b"\0\xff\n"),
    "hash": ({"type": "fixed", "name": "Hash", "size": 2}, "fixed[2]", b"\xca\xfe"),
    "suit": ({"type": "enum", "name": "Suit", "symbols": ["A", "B"]}, "string", "B"),
    "price": (
        logical("bytes", "decimal", precision=25, scale=2),
        "decimal(25, 2)",
        Decimal("-12345678901234567890.12"),
    ),
    "key": (logical("string", "uuid"), "uuid", UUID(int=2**127 + 5)),
    "day": (logical("int", "date"), "date", date(1969, 12, 31)),
    "clock_ms": (logical("int", "time-millis"), "time", time(23, 59, 59, 999000)),
    "clock_us": (logical("long", "time-micros"), "time", time(0, 0, 0, 1)),
    "at_ms": (logical("long", "timestamp-millis"), "timestamptz", MOMENT.replace(microsecond=5000)),
    "at_us": (logical("long", "timestamp-micros"), "timestamptz", MOMENT),
    "local": (logical("long", "local-timestamp-micros"), "timestamp", MOMENT.replace(tzinfo=None)),
}


@pytest.fixture
def topic(new_topic):
    return new_topic(partitions=1)


@pytest.fixture
def command(topic, table, registry):
    return ("ingest", topic.url, table, "--format", "avro", "--schema-registry", registry.url)


@pytest.fixture
def loader(start, topic, table, letters, registry):
    return Loader(start, topic, table, letters, "--format=avro", "--schema-registry", registry.url)


@pytest.fixture
def send(topic, registry):
    """Registers a schema, and produces each value. A value of bytes is taken as encoded."""

    def send(schema, *values):
        prefix = registry.add(schema).prefix
        topic.send(prefix + (v if isinstance(v, bytes) else encode(schema, v)) for v in values)

    return send


def test_primitive_and_logical_types(topic, table, registry, command, start):
    avro, iceberg, row = ({k: v[at] for k, v in PRIMITIVES.items()} for at in range(3))
    topic.send([registry.encode(registry.register(**avro), row)])
    start(*command, "--until-end").ends()
    assert column_types(table.path) == iceberg
    assert engines.PyIceberg().rows(table.path) == [row]


def test_nested_types(topic, table, registry, command, start):
    schema = registry.register(
        id="long",
        origin=["null", POINT],
        path={"type": "array", "items": "Point"},
        tags={"type": "map", "values": "long"},
    )
    records = [
        {"id": 1, "origin": {"x": 1}, "path": [{"x": 2}, {"x": 3}], "tags": {"a": 1, "b": 2}},
        {"id": 2, "origin": None, "path": [], "tags": {}},
    ]
    topic.send(registry.encode(schema, row) for row in records)
    start(*command, "--until-end").ends()
    assert table.select() == [tuple(row.values()) for row in records]


def test_evolve_follows_the_writers_schemas(topic, table, registry, command, start):
    old = registry.register(id="long", count="int")
    new = registry.register(id="long", count="long", day=["null", logical("int", "date")])
    topic.send([registry.encode(old, {"id": 1, "count": 1})])
    job = start(*command, *OFTEN, "--evolve")
    job.fills(table, 1)
    assert column_types(table.path) == {"id": "long", "count": "int"}

    day = date(2024, 2, 29)
    topic.send([registry.encode(new, {"id": 2, "count": 2**40, "day": day})])
    topic.send([registry.encode(old, {"id": 3, "count": 3})])
    job.fills(table, 3)
    job.stop()
    assert column_types(table.path) == {"id": "long", "count": "long", "day": "date"}
    assert table.select() == [(1, 1, None), (2, 2**40, day), (3, 3, None)]


def test_a_new_field_without_evolve_stops_the_job(topic, table, registry, command, start):
    topic.send([registry.encode(registry.register(id="long"), {"id": 1})])
    start(*command, "--until-end").ends()
    topic.send([registry.encode(registry.register(id="long", extra="int"), {"id": 2, "extra": 5})])
    assert "extra" in start(*command, "--until-end").ends(1)
    table.assert_holds([1])


def test_bad_messages_are_dead_letters(topic, table, letters, registry, command, start):
    schema = registry.register(id="long", name="string")
    first, last = (registry.encode(schema, {"id": id, "name": "abc"}) for id in (1, 2))
    bad = {
        b"\0\0\0\0\x63\x02": "there is no schema 99",
        b'{"id": 3}': "does not start with a zero byte",
        first[:-2]: "not Avro of its schema",
        first + b"\1": "not Avro of its schema",
    }
    topic.send([first, *bad, last])
    start(*command, "--until-end", "--dead-letter", letters).ends()

    table.assert_holds([1, 2])
    found = letters.select("position, record, reason")
    assert [letter[:2] for letter in found] == list(enumerate(bad, start=1))
    for _, message, reason in found:
        assert bad[message] in reason


def test_generated_schemas(loader, topic, registry):
    cases = [avro_cases.generate(number) for number in range(SCHEMAS)]
    serializers = Serializers(registry, topic)
    encoded = [[*map(serializers.avro(case.schema), case.records)] for case in cases]
    # Each message has another schema than the one before it.
    topic.send(message for turn in zip(*encoded, strict=True) for message in turn)
    loader.assert_routes({case.name: case.expected for case in cases})


def test_schemas_that_other_parsers_refuse(loader, send):
    price = logical("bytes", "decimal", precision=5, scale=2)
    defaulted = record("Defaulted", price=price)
    defaulted["fields"][0]["default"] = "\0"
    hyphen = record("Value", first=POINT, second="my-shop.public.Point")
    uuid, long = UUID(int=2**127 + 5), Decimal("-" + "9" * 36 + ".25")
    wide = fixed("Wide", 20, logicalType="decimal", precision=38, scale=2)
    odd = record(
        "Odd",
        unknown=logical("long", "fortnights"),
        misplaced=logical("string", "date"),
        wrapped={"type": {"type": "int"}},
        span=fixed("Span", 12, logicalType="duration"),
    )
    send(defaulted, encode(price, Decimal("1.25")))
    send(hyphen | {"namespace": "my-shop.public"}, b"\2\4")
    send(record("Key", id=fixed("Uuid", 16, logicalType="uuid")), uuid.bytes)
    send(record("Long", price=wide), {"price": long})
    send(odd, b"\2" + b"\2a" + b"\4" + bytes(range(12)))
    point = {"x": "int"}
    loader.assert_routes(
        {
            "Defaulted": Expected({"price": "decimal(5, 2)"}, [{"price": Decimal("1.25")}]),
            "my-shop.public.Value": Expected(
                {"first": point, "second": point}, [{"first": {"x": 1}, "second": {"x": 2}}]
            ),
            "Key": Expected({"id": "uuid"}, [{"id": uuid}]),
            "Long": Expected({"price": "decimal(38, 2)"}, [{"price": long}]),
            "Odd": Expected(
                dict(unknown="long", misplaced="string", wrapped="int", span="binary"),
                [dict(unknown=1, misplaced="a", wrapped=2, span=bytes(range(12)))],
            ),
        }
    )


def test_a_decimal_of_more_than_38_digits_is_a_string(loader, send):
    digits = ["1." + "5" * 40, "-0." + "0" * 39 + "1", "9" * 10 + "." + "9" * 40]
    schema = record("Event", price=logical("bytes", "decimal", precision=50, scale=40))
    send(schema, *({"price": Decimal(each)} for each in digits))
    loader.run()
    loader.assert_table({"price": "string"}, [{"price": each} for each in digits])


def test_a_value_that_its_column_cannot_hold_is_refused(loader, send):
    schema = record("Event", price=logical("bytes", "decimal", precision=9, scale=3), count="long")
    rows = [("1.500", 1), ("1.505", 1), ("1000.000", 1), ("1.500", 2**31), ("-999.990", -1)]
    send(schema, *({"price": Decimal(price), "count": count} for price, count in rows))
    assert [*loader.rejects("--schema", "price decimal(5,2), count int")] == [1, 2, 3]
    assert loader.table.select() == [(Decimal("-999.99"), -1), (Decimal("1.5"), 1)]


def test_rules_for_text_leave_typed_values_alone(loader, send):
    price, suit = logical("bytes", "decimal", precision=9, scale=3), PRIMITIVES["suit"][0]
    at = logical("long", "timestamp-micros")
    schema = record("Event", price=price, ratio="double", name="string", suit=suit, n="int", at=at)
    row = dict(price=Decimal("1.500"), ratio=1.125, name="B", suit="B", n=0, at=MOMENT)
    send(schema, row, row | {"name": ""})
    rules = ("--decimal-separator=,", "--null=B", "--null=0", "--time-format=epoch-s")
    loader.run(*rules, "--timezone=Europe/Oslo")
    assert loader.rows() == [row, row | {"name": ""}]


def test_strings_and_bytes_evolve_into_each_other(loader, send):
    send(record("Event", text="string", raw="bytes"), {"text": "a", "raw": b"\xff"})
    loader.run()
    swapped = record("Event", text="bytes", raw="string")
    send(swapped, {"text": "é".encode(), "raw": "cafe"}, {"text": b"\xff", "raw": ""})
    assert [*loader.rejects("--evolve")] == [2]
    assert column_types(loader.table.path) == {"text": "string", "raw": "binary"}
    assert loader.table.select() == [("a", b"\xff"), ("é", b"cafe")]


CARD = record("shop.Card", number="string", expires=logical("int", "date"))
CASH = record("shop.Cash", amount=logical("bytes", "decimal", precision=5, scale=2), note="bytes")
PAYMENT = record("Payment", by=["null", CARD, CASH, "string", array("long"), mapping("boolean")])
PAYMENTS = [
    ("shop.Card", {"number": "4", "expires": date(2030, 1, 31)}),
    ("shop.Cash", {"amount": Decimal("1.50"), "note": b"\xca\xfe"}),
    "gift",
    [1, 2],
    ("map", {"b": True, "a": False}),
    None,
]


def test_a_union_of_records_keeps_each_branch(loader, send):
    send(PAYMENT, *({"by": each} for each in PAYMENTS))
    loader.run()
    branches = {
        "Card": {"number": "string", "expires": "date"},
        "Cash": {"amount": "decimal(5, 2)", "note": "binary"},
        "string": "string",
        "array": ["long"],
        "map": ("string", "boolean"),
    }
    cells = [each[1] if isinstance(each, tuple) else each for each in PAYMENTS[:-1]]
    rows = [dict.fromkeys(branches) | dict([pair]) for pair in zip(branches, cells, strict=True)]
    loader.assert_table({"by": branches}, [{"by": each} for each in [*rows, None]])


def test_a_table_that_holds_a_union_as_a_string_goes_on(calve, loader, send):
    calve.run("ingest", "-", loader.table, "--format=json", stdin='{"by": "cheque"}')
    send(PAYMENT, *({"by": each} for each in PAYMENTS))
    loader.run("--evolve")
    assert column_types(loader.table.path) == {"by": "string"}
    assert {by for (by,) in loader.table.select()} == {
        '{"number":"4","expires":"2030-01-31"}',
        '{"amount":"1.50","note":"cafe"}',
        *("cheque", "gift", "[1,2]", '{"a":false,"b":true}', None),
    }


def test_branches_with_the_same_short_name_stay_apart(loader, send):
    schema = record("Event", u=[record("a.Item", x="int"), record("b.Item", x="string")])
    send(schema, {"u": ("a.Item", {"x": 1})}, {"u": ("b.Item", {"x": "one"})})
    loader.run()
    found = [[*row["u"].values()] for row in loader.rows()]
    assert found == [[{"x": 1}, None], [None, {"x": "one"}]]


def test_nested_values_go_into_string_columns_as_json(loader, send):
    schema = record("Event", point=POINT, path=array("Point"), tags=mapping(["null", "string"]))
    row = {"point": {"x": 1}, "path": [{"x": 2}], "tags": {'"\n': "é\\\0", "b": None}}
    send(schema, row)
    loader.run("--schema", "point string, path string, tags string")
    loader.assert_table(dict.fromkeys(row, "string"), [{k: Json(v) for k, v in row.items()}])


def chain(length):
    return {"n": length, "next": chain(length - 1)} if length else None


def test_a_recursive_type_is_three_structs_and_then_json(loader, send):
    node = record("Node", n="int", next=["null", "Node"])
    # The last message nests deeply enough to overflow the stack of a decoder with no limit.
    chains = [{"head": chain(length)} for length in (1, 3, 4, 90, 110)]
    send(record("Event", head=node), *chains, b"\0\2" * 200_000 + b"\0\0")
    assert [*loader.rejects()] == [4, 5]

    def cell(node, levels=3):
        return node and (node | {"next": cell(node["next"], levels - 1)} if levels else Json(node))

    column = {"n": "int", "next": {"n": "int", "next": {"n": "int", "next": "string"}}}
    loader.assert_table({"head": column}, [{"head": cell(each["head"])} for each in chains[:4]])


def test_a_top_level_union_is_routed_by_its_branch(loader, send):
    placed, paid = record("shop.Placed", id="long"), record("shop.Paid", id="long", by="string")
    rows = [{"id": 1}, {"id": 1, "by": "card"}, {"id": 2}]
    send([placed, paid], *zip(["shop.Placed", "shop.Paid", "shop.Placed"], rows, strict=True))
    loader.assert_routes(
        {
            "shop.Placed": Expected({"id": "long"}, rows[::2]),
            "shop.Paid": Expected({"id": "long", "by": "string"}, [rows[1]]),
        }
    )
    loader.run("--evolve")
    assert loader.table.select('id, "by"') == [(1, "card"), (1, None), (2, None)]


@pytest.mark.parametrize(
    ("schema", "column", "value"), [("string", "string", "é"), (array("long"), ["long"], [1, 2])]
)
def test_a_schema_that_is_no_record_makes_one_column(loader, send, schema, column, value):
    send(schema, value)
    loader.run()
    loader.assert_table({"value": column}, [{"value": value}])


def test_an_empty_record_is_a_string(loader, send):
    schema = record("Event", id="int", mark=["null", record("Mark")])
    send(schema, {"id": 1, "mark": {}}, {"id": 2, "mark": None})
    loader.run()
    assert loader.table.select() == [(1, "{}"), (2, None)]


def test_blocks_with_sizes_and_repeated_keys(loader, send):
    """A negative count is followed by the block's size in bytes."""
    schema = record("Event", items=array("int"), tags=mapping("int"))
    body = b"\3\4\2\4" + b"\2\6" + b"\0" + b"\1\6\2a\2" + b"\4\2b\4\2a\6" + b"\0"
    send(schema, body)
    loader.run()
    expected = fastavro.schemaless_reader(io.BytesIO(body), schema)
    assert expected == {"items": [1, 2, 3], "tags": {"a": 3, "b": 2}}
    assert_same(differences(loader.rows(), [expected], "rows"))


def test_a_bad_message_leaves_nothing_in_the_rows_around_it(loader, send):
    suit, nulls = PRIMITIVES["suit"][0], array("null")
    item = record("Item", name="string", suit=["null", suit])
    schema = record("Event", id="int", items=array(item), flag="boolean")
    rows = [dict(id=id, items=[{"name": "a", "suit": "B"}] * id, flag=True) for id in (1, 2)]
    first, last = (encode(schema, row) for row in rows)
    huge = encode("long", 2**62)
    bad = [
        *(last[:cut] for cut in range(len(last))),
        b"\2\2\2\xff\0\0\1",  # A string that is not UTF-8
        b"\2\2\1\0\0\1",  # A string of negative length
        b"\2\2\0\4\0\0\1",  # A third branch
        b"\2\2\0\2\4\0\1",  # A third symbol
        b"\2\0\2",  # A boolean of 2
        encode("long", 2**31) + b"\0\1",
        b"\x80" * 11 + b"\0\0\1",
        b"\2" + huge + b"\0\1",
        b"\2\2" + huge + b"\0\1",
    ]
    send(schema, first, *bad, last)
    # Items of no bytes cannot be counted against the message's length.
    send(record("Event", id="int", nothing=nulls), b"\2" + huge + b"\0")
    items = "items list<struct<name string, suit string>>"
    rejected = loader.rejects("--schema", f"id int, {items}, flag boolean, nothing list<string>")
    assert [*rejected] == [*range(1, len(bad) + 1), len(bad) + 2]
    assert loader.rows() == [row | {"nothing": None} for row in rows]


def test_nanoseconds_are_not_dropped_silently(loader, send):
    schema = record("Event", at=logical("long", "timestamp-nanos"))
    send(schema, *(encode("long", nanos) for nanos in (1000, -1)))
    assert [*loader.rejects()] == [1]
    send(schema, encode("long", -1))
    loader.run("--truncate-times")
    assert loader.table.select('epoch_us("at")') == [(-1,), (1,)]

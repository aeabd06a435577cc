"""Protobuf messages, with their schemas in a registry or in a file."""

from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

import pytest
from google.protobuf.message import DecodeError
from protobuf_cases import SYNTAXES, Generator, encodings, expect
from protobuf_files import Compiled, indexes, varint
from serializers import Serializers
from support import engines
from typed_tables import Expected, Json, Loader, column_types
from typed_values import SCHEMAS

PROTO2, PROTO3 = (f'syntax = "proto{version}"; package shop;' for version in (2, 3))


@pytest.fixture
def topic(new_topic):
    return new_topic(partitions=1)


@pytest.fixture
def bare(start, topic, table, letters):
    """Runs jobs that have no registry."""
    return Loader(start, topic, table, letters)


@pytest.fixture
def loader(start, topic, table, letters, registry):
    flags = ("--format=protobuf", "--schema-registry", registry.url)
    return Loader(start, topic, table, letters, *flags)


@pytest.fixture
def send(tmp_path, topic, registry):
    """Registers a file, produces messages of its first type, `shop.Event`, and gives that class.

    A message is a dict of fields, or bytes.
    """
    versions = count()

    def send(text, *messages):
        event = Compiled(tmp_path / f"v{next(versions)}", {"event.proto": text})["shop.Event"]
        prefix = registry.add(text, f"{topic.name}-value", "PROTOBUF").prefix + indexes(0)
        encoded = (m if isinstance(m, bytes) else event(**m).SerializeToString() for m in messages)
        topic.send(prefix + body for body in encoded)
        return event

    return send


def delimited(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def generate(folder, syntaxes, count, *, has_groups=True):
    """Pairs of a generated file and the class of its root message."""
    files = [Generator(n, syntaxes[n % len(syntaxes)], has_groups=has_groups) for n in range(count)]
    compiled = Compiled(folder, {f"{file.package}.proto": file.text for file in files})
    return [(file, compiled[f"{file.package}.Root"]) for file in files]


def test_generated_files(tmp_path, loader, topic, registry):
    tables, encoded = {}, []
    for file, root in generate(tmp_path / "protos", SYNTAXES, SCHEMAS):
        prefix = registry.add(file.text, type="PROTOBUF").prefix + indexes(file.root_index)
        bodies = encodings(file.package, root)
        encoded.append([prefix + body for body in bodies])
        tables[root.DESCRIPTOR.full_name] = expect(root, bodies)
    # Each message has another schema than the one before it.
    topic.send(message for turn in zip(*encoded, strict=True) for message in turn)
    loader.assert_routes(tables)


def test_generated_files_through_confluents_serializer(tmp_path, loader, topic, registry):
    tables, serializers = {}, Serializers(registry, topic)
    for file, root in generate(tmp_path / "protos", SYNTAXES[:2], SCHEMAS // 2, has_groups=False):
        bodies, serialize = encodings(file.package, root), serializers.protobuf(root)
        topic.send(serialize(root.FromString(body)) for body in bodies)
        tables[root.DESCRIPTOR.full_name] = expect(root, bodies)
    loader.assert_routes(tables)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_generated_descriptor_sets(tmp_path, bare, topic, syntax):
    file, root = generate(tmp_path / "protos", [syntax], 1 + SYNTAXES.index(syntax))[-1]
    bodies = encodings(file.package, root)
    topic.send(bodies)
    bare.run("--proto=protos/compiled.binpb", "--message", root.DESCRIPTOR.full_name)
    expected = expect(root, bodies)
    bare.assert_table(expected.types, expected.rows)


ORDERS = {
    "common/money.proto": 'syntax = "proto3"; package common; message Money { sint64 cents = 1; }',
    "common/all.proto": 'syntax = "proto3"; import public "common/money.proto";',
    "shop/v1/line.proto": f"""{PROTO3} import "common/money.proto";
        message Line {{ common.Money price = 1; }}""",
    "shop/v1/order.proto": f"""{PROTO3}
        import "common/all.proto"; import "shop/v1/line.proto"; import "google/type/money.proto";
        option java_package = "com.example.shop";
        service Orders {{ rpc Get (Order) returns (stream Order) {{ option deprecated = true; }} }}
        message Order {{
          reserved 4, 9 to 11; reserved "old";
          repeated Line lines = 0x1; common.Money total = 02; google.type.Money tip = 3;
        }}""",
}
ORDER = {
    "lines": [{"price": {"cents": -1}}],
    "total": {"cents": 5},
    "tip": {"currency_code": "NOK", "units": 1, "nanos": 0},
}


def test_a_files_imports_are_found_in_the_folders_above_it(tmp_path, bare, topic):
    order = Compiled(tmp_path / "protos", ORDERS)["shop.Order"]
    topic.send([order(**ORDER).SerializeToString(), b""])
    bare.run("--proto=protos/shop/v1/order.proto", "--message=shop.Order")
    assert bare.rows() == [ORDER, {"lines": [], "total": None, "tip": None}]


def test_a_registrys_imports_are_its_references(tmp_path, loader, topic, registry):
    sources = ORDERS | {"common/all.proto": 'syntax = "proto3";'}
    sources["shop/v1/order.proto"] = ORDERS["shop/v1/order.proto"].replace("all.", "money.")
    order = Compiled(tmp_path / "protos", sources)["shop.Order"]
    topic.send([Serializers(registry, topic).protobuf(order)(ORDER)])
    assert len(registry.versions[-1].references) == 2
    loader.run()
    assert loader.rows() == [ORDER]


def test_a_wrong_file_or_name_is_explained(calve, bare, table):
    def fails(text, message="shop.Event", code=1):
        file = calve.write("event.proto", text)
        return bare.run("--proto", file, "--message", message, code=code)

    assert "shop.Evnt" in fails(f"{PROTO3} message Event {{ int32 id = 1; }}", "shop.Evnt", 2)
    assert "Missing" in fails(f"{PROTO3} message Event {{ Missing a = 1; }}")
    assert "line 3" in fails(f"{PROTO3}\nmessage Event {{\n int32 id 1; }}", code=2)
    assert not table.path.exists()


def test_a_missing_import_is_named(calve, bare):
    text = f'{PROTO3} import "gone.proto"; message Event {{ Gone a = 1; }}'
    flags = ("--proto", calve.write("event.proto", text), "--message=shop.Event")
    assert "gone.proto" in bare.run(*flags, code=1)


NESTED = f"""{PROTO3}
    enum Unused {{ UNUSED = 0; }}
    message First {{ int32 first = 1; }}
    message Outer {{
      map<string, int32> tags = 1;
      enum Kind {{ KIND = 0; }}
      message Early {{ int32 early = 1; }}
      message Late {{ message Inner {{ int32 inner = 1; }} int32 late = 1; }}
    }}"""


def one_int(name, rows=1):
    return Expected({name: "int"}, [{name: 7}] * rows)


def test_indexes_count_the_messages_that_the_text_declares(loader, topic, registry):
    prefix = registry.add(NESTED, type="PROTOBUF").prefix
    paths = [indexes(0), b"\2\0", indexes(1, 0), indexes(1, 1), indexes(1, 1, 0)]
    topic.send(prefix + path + b"\x08\7" for path in paths)
    loader.assert_routes(
        {
            "shop.First": one_int("first", rows=2),
            "shop.Outer.Early": one_int("early"),
            "shop.Outer.Late": one_int("late"),
            "shop.Outer.Late.Inner": one_int("inner"),
        }
    )


def test_indexes_count_map_entries_that_the_text_declares(tmp_path, loader, topic, registry):
    early = Compiled(tmp_path / "protos", {"nested.proto": NESTED})["shop.Outer.Early"]
    message = Serializers(registry, topic).protobuf(early)({"early": 7})
    assert message[5:] == indexes(1, 1) + b"\x08\7"
    topic.send([message])
    loader.assert_routes({"shop.Outer.Early": one_int("early")})


def test_indexes_of_a_file_that_only_passes_on_an_import(loader, topic, registry):
    imported = registry.add(NESTED, "nested", "PROTOBUF").reference("nested.proto")
    text = 'syntax = "proto3"; import public "nested.proto";'
    topic.send([registry.add(text, "", "PROTOBUF", [imported]).prefix + indexes(1, 1) + b"\x08\7"])
    loader.assert_routes({"shop.Outer.Late": one_int("late")})


def test_bad_indexes_are_dead_letters(loader, topic, registry):
    prefix = registry.add(NESTED, type="PROTOBUF").prefix
    bad = [b"", indexes(2), indexes(1, 2), b"\2\1", b"\1", b"\6\2", varint(2**40), b"\x80"]
    topic.send(prefix + rest for rest in [*bad, b"\0\x08\7"])
    assert [*loader.rejects()] == [*range(len(bad))]
    assert loader.rows() == [{"first": 7}]


def test_proto2(loader, send):
    text = f"""{PROTO2}
        message Event {{
          required int32 id = 1;
          optional int32 size = 2 [default = 5];
          optional Kind kind = 3 [default = LARGE];
          repeated group Part = 4 {{ required string name = 5; }}
          extensions 100 to max;
          enum Kind {{ option allow_alias = true; SMALL = 1; LARGE = 2; BIG = 2; }}
        }}
        extend Event {{ optional string note = 100; }}"""
    full = {"id": 2, "size": 5, "kind": "LARGE", "part": [{"name": "a"}]}
    no_id, no_name = b"\x10\1", b"\x08\4\x23\x24"
    send(text, {"id": 1}, full, b"\x08\3" + delimited(100, b"hi"), no_id, no_name)
    loader.run()
    absent = {"id": None, "size": None, "kind": None, "part": [], "note": None}
    rows = [{"id": 1}, full, {"id": 3, "note": "hi"}]
    # Like Google's parser for Python, Calve takes a message that lacks a required field.
    rows += [{"size": 1}, {"id": 4, "part": [{"name": None}]}]
    assert loader.rows() == [absent | row for row in rows]


WIRE = f"""{PROTO3}
    message Event {{
      int32 id = 1; repeated sint32 numbers = 2; Part part = 3; map<string, Part> parts = 4;
      oneof choice {{ string text = 5; Part chosen = 6; }}
      bool flag = 7; uint32 small = 8; Kind kind = 9; double ratio = 10;
      repeated fixed32 codes = 11;
    }}
    message Part {{ int32 a = 1; repeated int32 b = 2; }}
    enum Kind {{ NONE = 0; }}"""


def test_encodings_that_a_parser_must_accept(loader, send):
    a, b, key = b"\x08\1", b"\x10\2", delimited(1, b"k")
    bodies = [
        b"",
        b"\x38\1\x08\1\x08\2",  # Out of order, and a scalar twice
        b"\x10\1" + delimited(2, b"\2\3") + a + b"\x10\4" + delimited(2, b""),
        delimited(3, a + b) + a + delimited(3, b),
        delimited(4, key + delimited(2, a)) + a + delimited(4, delimited(2, b) + key),
        delimited(4, b"") + delimited(4, key),
        delimited(4, key + delimited(2, a) + delimited(2, b)),
        delimited(6, a) + delimited(5, b"text"),
        delimited(6, a) + delimited(5, b"text") + delimited(6, b),
        delimited(6, a) + delimited(6, b),
        delimited(5, b""),
        b"\x88\x80\0\x81\x80\x80\0",  # Varints that are longer than they need be
        b"\x08" + varint(2**32 + 5) + b"\x38" + varint(2**40) + b"\x40" + varint(-1),
        b"\x48" + varint(-3),
    ]
    expected = expect(send(WIRE, *bodies), bodies)
    loader.run()
    loader.assert_table(expected.types, expected.rows)


def test_the_parts_of_a_json_value_merge(loader, send):
    text = f"""{PROTO3} import "google/protobuf/struct.proto";
        message Event {{ google.protobuf.Value any = 1; }}"""
    true, false = b"\x20\1", b"\x20\0"
    lists = [delimited(6, delimited(1, item)) for item in (true, false)]
    entries = [delimited(1, key) + delimited(2, true) for key in (b"a", b"b")]
    objects = [delimited(5, delimited(1, entry)) for entry in entries]
    bodies = [b"".join(delimited(1, part) for part in parts) for parts in (lists, objects)]
    expected = expect(send(text, *bodies), bodies)
    loader.run()
    loader.assert_table(expected.types, expected.rows)


def test_a_bad_message_leaves_nothing_in_the_rows_around_it(loader, send):
    good = b"\x08\1\x10\1" + delimited(3, b"\x10\2") + delimited(4, delimited(1, b"k"))
    endings = [
        *(b"\x08", b"\x08" + b"\x80" * 11, b"\0\0", b"\x0e", b"\x0c", b"\x51\0", b"\x2a\5a"),
        *(delimited(5, b"\xff"), delimited(3, b"\x08"), delimited(2, b"\x80")),
        *(delimited(11, b"12345"), delimited(4, delimited(1, b"\xff")), b"\x2a" + varint(2**62)),
    ]
    bad = [good + ending for ending in endings]
    event = send(WIRE, good, *bad, good)
    for body in bad:
        with pytest.raises(DecodeError):
            event.FromString(body)
    assert [*loader.rejects("--ignore-unknown")] == [*range(1, len(bad) + 1)]
    assert loader.rows() == expect(event, [good, good]).rows


def test_a_field_that_the_schema_lacks_needs_ignore_unknown(loader, send):
    group = varint(20 << 3 | 3) + b"\x08\1" + varint(20 << 3 | 4)
    unknown = [b"\x78\1", b"\x7d1234", b"\x7912345678", delimited(15, b"a"), group]
    bodies = [*(each + b"\x08\1" for each in unknown), delimited(3, b"\x78\1")]
    event = send(WIRE, b"", *bodies)
    assert [*loader.rejects()] == [*range(1, len(bodies) + 1)]
    send(WIRE, *bodies)
    loader.run("--ignore-unknown")
    found = sorted(loader.rows(), key=repr)
    assert found == sorted(expect(event, [b"", *bodies]).rows, key=repr)


TIMES = f"""{PROTO3}
    import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
    import "google/type/date.proto"; import "google/type/timeofday.proto";
    message Event {{
      google.protobuf.Timestamp sent = 1; google.protobuf.Duration took = 2;
      google.type.Date day = 3; google.type.TimeOfDay clock = 4;
    }}"""


def test_times_that_their_columns_cannot_hold_are_refused(loader, send):
    fine = {"sent": {"seconds": -1, "nanos": 999_999_999}}
    bad = [
        *(fine, {"sent": {"seconds": 2**62}}, {"sent": {"nanos": 10**9}}, {"clock": {"hours": 25}}),
        *({"day": {"year": 2023, "month": 2, "day": 29}}, {"day": {"year": 2023}}),
        {"took": {"seconds": 2**62}},
    ]
    send(TIMES, {"took": {"seconds": -1, "nanos": -5}}, *bad)
    assert [*loader.rejects()] == [*range(1, len(bad) + 1)]
    send(TIMES, fine)
    loader.run("--truncate-times")
    assert {(row["sent"], row["took"]) for row in loader.rows()} == {
        (None, Decimal("-1.000000005")),
        (datetime(1969, 12, 31, 23, 59, 59, 999999, UTC), None),
    }


def test_format_version_3_keeps_nanoseconds(calve, loader, send):
    send(TIMES, {"sent": {"seconds": 1, "nanos": 5}})
    loader.run("--format-version=3")
    assert calve.rows(loader.table)[0]["sent"].startswith("1970-01-01T00:00:01.000000005")


def test_confluents_decimals(loader, send):
    text = f"""{PROTO3} import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        message Event {{
          confluent.type.Decimal price = 1 [(confluent.field_meta) = {{
            params: [{{ value: "5", key: "precision" }}, {{ value: "2", key: "scale" }}]
          }}];
          confluent.type.Decimal free = 2;
        }}"""

    def both(unscaled, scale):
        value = {"value": unscaled.to_bytes(3, signed=True), "scale": scale}
        return {"price": value, "free": value}

    send(text, both(-125, 2), both(5, 1), both(5, 3), both(100_000, 2), {})
    assert [*loader.rejects()] == [2, 3]
    rows = [{"price": Decimal(digits), "free": digits} for digits in ("-1.25", "0.5")]
    types = {"price": "decimal(5, 2)", "free": "string"}
    loader.assert_table(types, [*rows, dict.fromkeys(types)])


def test_recursive_and_empty_messages(loader, send):
    text = f"""{PROTO3} import "google/protobuf/empty.proto";
        message Event {{ Node head = 1; google.protobuf.Empty mark = 2; }}
        message Node {{ int32 n = 1; Node next = 2; }}"""

    def chain(length):
        body = b""
        for _ in range(length):
            body = delimited(2, b"\x08\1" + body)
        return b"\x0a" + body[1:]

    send(text, {"mark": {}}, chain(4), chain(110), chain(20_000))
    assert [*loader.rejects()] == [2, 3]
    column, cell = "string", Json({"n": 1, "next": None})
    for _ in range(3):
        column, cell = {"n": "int", "next": column}, {"n": 1, "next": cell}
    rows = [{"head": None, "mark": "{}"}, {"head": cell, "mark": None}]
    loader.assert_table({"head": column, "mark": "string"}, rows)


def event(fields, part="int32 size = 1;"):
    return f"{PROTO3} message Event {{ int32 id = 1; {fields} }} message Part {{ {part} }}"


@pytest.mark.parametrize("runs", [1, 2])
def test_a_renamed_field_keeps_its_column(loader, send, runs):
    old = event("string name = 2; string city = 3; repeated Part parts = 4;")
    new = event("string city = 2; string town = 3; repeated Part pieces = 4;", "int32 length = 1;")
    send(old, {"id": 1, "name": "ada", "city": "oslo", "parts": [{"size": 1}]})
    if runs == 2:
        loader.run()
    send(new, {"id": 2, "city": "bo", "town": "lima", "pieces": [{"length": 2}]})
    loader.run("--evolve")
    assert [*column_types(loader.table.path)] == ["id", "name", "city", "parts"]
    rows = [(1, "ada", "oslo", [{"size": 1}]), (2, "bo", "lima", [{"size": 2}])]
    assert loader.table.select() == rows
    comment = engines.open_table(loader.table.path).schema().find_field("city").doc
    assert "shop.Event" in comment and "3" in comment


@pytest.mark.parametrize("runs", [1, 2])
def test_a_stated_column_follows_a_rename_once_the_table_evolves(loader, send, runs):
    flags = ("--schema=id int, name string", "--evolve")
    send(event("string name = 2;"), {"id": 1, "name": "ada"})
    if runs == 2:
        loader.run(*flags)
    send(event("string full = 2;"), {"id": 2, "full": "bo"})
    loader.run(*flags)
    assert loader.table.select() == [(1, "ada"), (2, "bo")]


def test_a_new_field_with_a_taken_name_gets_its_number(loader, send):
    send(event("string code = 2;"), {"id": 1, "code": "a"})
    loader.run()
    for id in (2, 3):
        send(event("reserved 2; int64 code = 3;"), {"id": id, "code": 7})
        loader.run("--evolve")
    assert column_types(loader.table.path) == {"id": "int", "code": "string", "code_3": "long"}
    assert loader.table.select() == [(1, "a", None), (2, None, 7), (3, None, 7)]


def test_columns_with_no_field_number_are_matched_by_name(loader, send):
    send(event("uint64 big = 2; string name = 3;"), {"id": 1, "big": 5}, {"big": 2**63})
    assert [*loader.rejects("--schema", "name string, big long, id long")] == [1]
    assert loader.table.select() == [("", 5, 1)]

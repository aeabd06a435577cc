"""The spec's rules for finding columns in a file, in each format."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from imported import FORMATS, MAPPING, Imported, column, columns
from support.engines import CalveReader, assert_finds
from support.model import Data, assert_rows, probes

each_format = pytest.mark.parametrize("format", FORMATS)

POINT = pa.struct([("x", pa.int32()), ("y", pa.string())])


def table_of(**named):
    return pa.table({name: pa.array(values, type) for name, (type, values) in named.items()})


def ids(*values):
    return pa.int32(), values


@each_format
def test_the_name_mapping_follows_renames_at_every_level(calve, format):
    point = "struct<x int, y string>"
    schema = f"id int, p {point}, ps list<{point}>, m map<string, {point}>, q {point}, gone int"
    table = Imported(calve, schema).mapped()
    one = {"x": 1, "y": "a"}
    rows = table_of(
        stray=ids(7, 8),
        gone=ids(5, 6),
        q=(POINT, [one, None]),
        m=(pa.map_(pa.string(), POINT), [{"k": one, "n": None}, None]),
        ps=(pa.list_(POINT), [[one, None], []]),
        p=(POINT, [one, None]),
        id=ids(0, 1),
    )
    table.add(format, rows)
    with table.edit() as metadata:
        _, p, ps, m, q, gone = columns(metadata)
        for at, type in enumerate([p["type"], ps["type"]["element"], m["type"]["value"]]):
            x, _ = type["fields"]
            type["fields"] = [column(100 + at, "y", "string"), x | {"name": "z", "type": "long"}]
        q["type"]["fields"] = [column(110, "x", "int", initial_default=9)]
        p["name"], gone["id"] = "place", 120

    new = {"y": None, "z": 1}
    first = {"place": new, "ps": [new, None], "m": {"k": new, "n": None}, "q": {"x": 9}}
    second = {"place": None, "ps": [], "m": None, "q": None}
    assert_rows(table.rows(), [{"id": 0, "gone": None} | first, {"id": 1, "gone": None} | second])
    reader = CalveReader(calve)
    assert reader.matches(table.folder, "q.x = 9") == [0]
    assert reader.matches(table.folder, "q.x is null") == [1]
    assert reader.matches(table.folder, "place.z = 1 and gone is null") == [0]


@each_format
def test_a_partition_value_goes_before_the_mapping_and_the_default(calve, format):
    table = Imported(calve, "id int, loc string, p struct<x int>", "--partition-by=loc").mapped()
    table.add(format, table_of(id=ids(0)), ["oslo"])
    table.add(format, table_of(id=ids(1), loc=(pa.string(), ["stale"])), ["bern"])
    table.add(format, table_of(id=ids(2)), [None])
    with table.edit() as metadata:
        columns(metadata)[1]["initial-default"] = "rome"
    assert [row["loc"] for row in table.rows()] == ["oslo", "bern", None]
    assert CalveReader(calve).matches(table.folder, "loc = 'bern' or loc is null") == [1, 2]


def test_initial_defaults_of_every_type(calve):
    moment = datetime(1969, 12, 31, 23, 59, 59, 500000)
    uuid = UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
    point = {"type": "struct", "fields": [column(50, "x", "int", initial_default=3)]}
    empty = {"type": "struct", "fields": [column(51, "x", "int", initial_default=3)]}
    items = {"type": "list", "element-id": 52, "element": "int", "element-required": False}
    pairs = {"type": "map", "key-id": 53, "key": "string", "value-id": 54, "value": "long"}
    defaults = {
        "flag": ("boolean", True, True),
        "big": ("long", 2**53 + 1, 2**53 + 1),
        "real": ("float", 1.5, 1.5),
        "price": ("decimal(38, 2)", "-" + "9" * 36 + ".20", Decimal("-" + "9" * 36 + ".20")),
        "day": ("date", "1969-12-31", date(1969, 12, 31)),
        "clock": ("time", "22:31:08.123456", time(22, 31, 8, 123456)),
        "ts": ("timestamp", moment.isoformat(), moment),
        "zulu": ("timestamptz", moment.isoformat() + "Z", moment.replace(tzinfo=UTC)),
        "text": ("string", "é", "é"),
        "uid": ("uuid", str(uuid), uuid),
        "fix": ("fixed[2]", "00FF", b"\0\xff"),
        "bin": ("binary", "", b""),
        "point": (point, {}, {"x": 3}),
        "nothing": (empty, None, None),
        "items": (items, [1, None], [1, None]),
        "pairs": (pairs | {"value-required": True}, {"keys": ["a"], "values": [1]}, {"a": 1}),
    }
    table = Imported(calve, "id int").mapped()
    table.add("parquet", table_of(id=ids(0, 1)))
    with table.edit() as metadata:
        for id, (name, (type, stated, _)) in enumerate(defaults.items(), 2):
            columns(metadata).append(column(id, name, type, initial_default=stated))
    values = {name: value for name, (_, _, value) in defaults.items()}
    assert_rows(table.rows(), [{"id": 0} | values, {"id": 1} | values])
    reader = CalveReader(calve)
    assert reader.matches(table.folder, "text = 'é' and big > 5 and point.x = 3") == [0, 1]
    assert reader.matches(table.folder, "text is null or day > '1969-12-31'") == []


def test_defaults_that_json_has_no_number_for(calve):
    """Java writes them as strings."""
    items = {"type": "list", "element-id": 9, "element": "double", "element-required": False}
    table = Imported(calve, "id int").mapped()
    table.add("parquet", table_of(id=ids(0)))
    with table.edit() as metadata:
        columns(metadata).extend(
            [
                column(2, "d", "double", initial_default="NaN", write_default="Infinity"),
                column(3, "f", "float", initial_default="-Infinity", write_default="NaN"),
                column(4, "l", items, initial_default=["NaN", 1.5]),
            ]
        )
        metadata["last-column-id"] = 9
    old = {"id": 0, "d": "NaN", "f": "-Infinity", "l": ["NaN", 1.5]}
    assert calve.rows(table.folder) == calve.rows(table.folder, "--where=d > 1e300") == [old]


@each_format
def test_filters_find_promoted_and_mapped_columns_in_every_block(calve, format):
    table = Imported(calve, "id int, n int, f float, day date, fine date").mapped()
    days = [date(1969, 12, 30), date(1970, 1, 2), None, date(2026, 1, 1)] * 2
    numbers, reals = [-7, 3, 900, None] * 2, [None, -1.5, 0.25, 8.0] * 2
    rows = table_of(
        f=(pa.float32(), reals),
        day=(pa.date32(), days),
        fine=(pa.date32(), days),
        n=ids(*numbers),
        id=ids(*range(8)),
    )
    options = {"parquet": {"row_group_size": 1}, "orc": {"stripe_size": 1, "batch_size": 1}}
    table.add(format, rows, **options.get(format, {}))
    with table.edit() as metadata:
        types = ["int", "long", "double", "timestamp", "timestamp_ns"]
        for field, type in zip(columns(metadata), types, strict=True):
            field["type"] = type

    times = [day and datetime.combine(day, time()) for day in days]
    data = Data.of(
        {
            "n": ("long", numbers),
            "f": ("double", reals),
            "day": ("timestamp", times),
            "fine": ("timestamp_ns", times),
        }
    )
    assert_rows(table.rows(), data.rows)
    conditions = [probe for name in ("n", "f", "day", "fine") for probe in probes(data, name)]
    assert_finds(CalveReader(calve), table.folder, data, conditions)


def test_a_date_beyond_nanoseconds_is_an_error(calve):
    table = Imported(calve, "day date").mapped()
    table.add("parquet", table_of(day=(pa.date32(), [date(9999, 1, 1)])))
    with table.edit() as metadata:
        columns(metadata)[0]["type"] = "timestamp_ns"
    assert 'column "day"' in table.fails()


@each_format
@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (table_of(id=ids(1)), 'required column "n" is missing'),
        (table_of(id=ids(1), n=ids(None)), "n"),
        (table_of(id=ids(1), n=(pa.int64(), [2**40])), 'column "n"'),
        (table_of(id=ids(1), n=(pa.string(), ["1"])), "string cannot be read as int"),
        (table_of(id=ids(1), n=(POINT, [None])), "struct cannot be read as int"),
        (table_of(a=ids(1), b=ids(1)), "the table knows none of its column names"),
    ],
)
def test_a_file_that_does_not_fit_is_named(calve, format, rows, words):
    table = Imported(calve, "id int, n int not null").mapped()
    table.add(format, rows)
    message = table.fails()
    assert words in message
    assert table.files[0].name in message


def test_with_no_mapping_parquet_goes_by_position(calve):
    table = Imported(calve, "id int, renamed int")
    table.add("parquet", table_of(id=ids(1), n=ids(2)))
    assert table.rows() == [{"id": 1, "renamed": 2}]
    table.add("parquet", table_of(n=ids(2), id=ids(1)))
    assert MAPPING in table.fails()


@pytest.mark.parametrize("format", ["orc", "avro"])
def test_with_no_mapping_orc_and_avro_go_by_name(calve, format):
    table = Imported(calve, "id int, n int")
    table.add(format, table_of(n=ids(2), id=ids(1)))
    assert table.rows() == [{"id": 1, "n": 2}]


def test_a_mapping_may_give_a_field_several_names_or_no_id(calve):
    mapping = [{"field-id": 1, "names": ["id", "a.b"]}, {"names": ["n"], "fields": None}]
    table = Imported(calve, "id int, n int", f"--property={MAPPING}={json.dumps(mapping)}")
    table.add("parquet", table_of(n=ids(5), id=ids(1)))
    table.add("parquet", table_of(**{"a.b": ids(2)}))
    assert table.rows() == [{"id": 1, "n": None}, {"id": 2, "n": None}]
    with table.edit() as metadata:
        metadata["properties"][MAPPING] = "[{"
    assert MAPPING in table.fails()


def test_the_mapping_serves_a_member_of_a_struct_that_has_its_own_id(calve):
    table = Imported(calve, "id int, s struct<a int>").mapped()
    types = {"id": pa.int32(), "s": pa.struct([("a", pa.int32())])}
    fields = [
        pa.field(name, type, metadata={"PARQUET:field_id": str(id)})
        for id, (name, type) in enumerate(types.items(), 1)
    ]
    rows = [{"id": 1, "s": {"a": 7}}]
    table.add("parquet", pa.Table.from_pylist(rows, pa.schema(fields)))
    assert table.rows() == rows

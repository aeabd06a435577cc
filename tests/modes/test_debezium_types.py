"""Debezium's encodings, with and without the schema that explains them."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from support import engines
from support.debezium import decimal, encoded, event, lines, struct, typed, unscaled

INGEST = ("ingest", "-", "t", "--format", "debezium", "--key", "id")
CONNECT = "org.apache.kafka.connect.data."
MOMENT = datetime(2018, 6, 20, 15, 13, 16, 945104)
EARLY = datetime(1969, 12, 31, 23, 59, 59, 999000)
VARIABLE = struct({"scale": "int32", "value": "bytes"}, "data.VariableScaleDecimal")
DAY = typed("int32", "time.Date")

# Each column's Connect type and encoded value, and its Iceberg type and value.
COLUMNS = {
    "id": (typed("int64"), 2**63 - 1, "long", 2**63 - 1),
    "small": (typed("int16"), -7, "int", -7),
    "flag": (typed("boolean"), True, "boolean", True),
    "single": (typed("float"), 1.5, "float", 1.5),
    "wide": (typed("double"), "Infinity", "double", float("inf")),
    "name": (typed("string"), 'é "q"\n', "string", 'é "q"\n'),
    "absent": (typed("int32", "time.Date"), None, "date", None),
    "day": (DAY, -1, "date", date(1969, 12, 31)),
    "connect_day": (typed("int32", CONNECT + "Date"), 17702, "date", date(2018, 6, 20)),
    "iso_day": (typed("string", "time.IsoDate"), "2018-06-20Z", "date", date(2018, 6, 20)),
    "clock_ms": (typed("int32", "time.Time"), 86_399_999, "time", time(23, 59, 59, 999000)),
    "connect_clock": (typed("int32", CONNECT + "Time"), 1, "time", time(0, 0, 0, 1000)),
    "clock_us": (typed("int64", "time.MicroTime"), 1, "time", time(0, 0, 0, 1)),
    "clock_ns": (typed("int64", "time.NanoTime"), 3600 * 10**9, "time", time(1)),
    "zoned_clock": (typed("string", "time.ZonedTime"), "00:15:30+01:00", "time", time(23, 15, 30)),
    "at_ms": (typed("int64", "time.Timestamp"), -1, "timestamp", EARLY),
    "connect_at": (typed("int64", CONNECT + "Timestamp"), -1, "timestamp", EARLY),
    "at_us": (typed("int64", "time.MicroTimestamp"), 1529507596945104, "timestamp", MOMENT),
    "at_ns": (typed("int64", "time.NanoTimestamp"), 1529507596945104000, "timestamp", MOMENT),
    "zoned_at": (
        typed("string", "time.ZonedTimestamp"),
        "2018-06-20T15:13:16.945104Z",
        "timestamptz",
        MOMENT.replace(tzinfo=UTC),
    ),
    "price": (decimal(10, 2), unscaled(-5), "decimal(10, 2)", Decimal("-0.05")),
    "huge": (decimal(38, 0), unscaled(1 - 10**38), "decimal(38, 0)", Decimal(1 - 10**38)),
    "raw": (typed("bytes"), encoded(b"\0\xff\xfe/"), "binary", b"\0\xff\xfe/"),
    "uuid": (typed("string", "data.Uuid"), str(UUID(int=2**127)), "uuid", UUID(int=2**127)),
    "doc": (typed("string", "data.Json"), '{"a": 1}', "string", '{"a": 1}'),
    "days": (typed("array", items=DAY), [0, None], "list<date>", [date(1970, 1, 1), None]),
    "inner": (struct({"day": DAY}), {"day": 1}, "struct<day: date>", {"day": date(1970, 1, 2)}),
}
FIELDS = {name: column[0] for name, column in COLUMNS.items()}
ENCODED = {name: column[1] for name, column in COLUMNS.items()}
EXPECTED = {name: column[3] for name, column in COLUMNS.items()}


def schema(calve):
    return calve.json("inspect", "t")[0]["schema"]


def test_the_envelope_gives_types_and_values(calve, table):
    calve.run(*INGEST, stdin=lines(event("r", ENCODED, fields=FIELDS)))
    assert engines.PyIceberg().rows(table) == [EXPECTED]
    found = {f.name: str(f.field_type) for f in engines.open_table(table).schema().fields}
    flat = {name: column[2] for name, column in COLUMNS.items() if "<" not in column[2]}
    assert {name: found[name] for name in flat} == flat


def test_without_the_envelope_the_table_guides(calve, table):
    columns = ", ".join(f"{name} {column[2]}" for name, column in COLUMNS.items())
    units = {"clock_ms": "ms", "connect_clock": "ms", "at_ms": "ms", "connect_at": "ms"}
    units |= {"clock_ns": "ns", "at_ns": "ns"}
    flags = [f"--time-unit={name}={unit}" for name, unit in units.items()]
    flags += ["--scale=price=2", "--scale=huge=0"]
    rows = lines(event("c", ENCODED))
    calve.run(*INGEST, "--schema", columns, "--time-unit=us", *flags, stdin=rows)
    assert engines.PyIceberg().rows(table) == [EXPECTED]


@pytest.mark.parametrize("scale", [-2, 0, 3, 45])
def test_decimals_of_any_size_keep_every_digit(calve, select, scale):
    numbers = [
        0,
        *(s * (2**bits + d) for bits in range(0, 220, 7) for d in (-1, 0) for s in (1, -1)),
    ]
    fields = {"id": "int32", "fixed": decimal(70, scale), "free": VARIABLE}
    rows = (
        {"id": id, "fixed": unscaled(n), "free": {"scale": scale, "value": unscaled(n)}}
        for id, n in enumerate(numbers)
    )
    calve.run(*INGEST, stdin=lines(*(event("c", row, fields=fields) for row in rows)))
    digits = [f"{Decimal(f'{n}e{-scale}'):f}" if n or scale > 0 else "0" for n in numbers]
    assert select() == [(id, text, text) for id, text in enumerate(digits)]


@pytest.mark.parametrize(
    ("value", "flags", "expected"),
    [
        ("12.5", (), "12.50"),
        (12.5, (), "12.50"),
        (unscaled(1250), ("--decimals=base64",), "12.50"),
        (unscaled(125), ("--scale=v=1",), "12.50"),
        ({"scale": 1, "value": unscaled(125)}, (), "12.50"),
        ("1234", ("--decimals=string",), "1234.00"),
        ("1234", ("--decimals=base64",), "-26588.24"),
    ],
)
def test_each_decimal_mode_without_the_envelope(calve, select, value, flags, expected):
    rows = lines(event("c", {"id": 1, "v": value}))
    calve.run(*INGEST, "--schema", "id int, v decimal(9, 2)", *flags, stdin=rows)
    assert select("v") == [(Decimal(expected),)]


@pytest.mark.parametrize(
    ("type", "stated", "value", "words"),
    [
        ("timestamp", None, 1529507596945104, "--time-unit"),
        ("time", None, 1000, "--time-unit"),
        ("decimal(9, 2)", None, "1234", "--decimals"),
        ("decimal(9, 2)", None, unscaled(1250), "--scale"),
        ("decimal(9, 2)", None, "n/a", "not a decimal"),
        ("decimal(9, 2)", VARIABLE, {"scale": 3, "value": unscaled(1)}, "0.001"),
        ("decimal(9, 2)", VARIABLE, {"scale": 2**40, "value": "AQ=="}, "not a decimal"),
        ("timestamp", typed("int64", "time.NanoTimestamp"), 1, "--truncate-times"),
        ("timestamp", typed("int64", "time.MicroTimestamp"), 9223372036825200000, "--type"),
        ("time", typed("int64", "time.MicroTime"), -1, "--type"),
        ("date", DAY, 2**31 - 1, "--type"),
        ("binary", typed("bytes"), "!", "not base64"),
    ],
)
def test_what_is_unclear_or_inexact_is_refused(calve, table, type, stated, value, words):
    fields = stated and {"id": "int32", "v": stated}
    rows = lines(event("c", {"id": 0}), event("c", {"id": 1, "v": value}, fields=fields))
    message = calve.fails(*INGEST, "--schema", f"id int, v {type}", stdin=rows)
    assert 'line 2, column "v"' in message and words in message
    assert not table.exists()


def test_epoch_formats_and_nulls_apply(calve, select):
    rows = lines(event("c", {"id": 1, "v": -1}), event("c", {"id": 2, "v": 9223372036825200000}))
    flags = ("--time-format", "epoch-ms", "--null", "9223372036825200000")
    calve.run(*INGEST, "--schema", "id int, v timestamp", *flags, stdin=rows)
    assert select() == [(1, EARLY), (2, None)]


def test_nanoseconds_are_kept_in_version_3(calve, select):
    fields = {"id": "int32", "v": typed("int64", "time.NanoTimestamp")}
    rows = lines(event("c", {"id": 1, "v": 1529507596945104123}, fields=fields))
    calve.run(*INGEST, "--format-version", 3, stdin=rows)
    assert select("epoch_ns(v)") == [(1529507596945104123,)]


def test_maps_whose_keys_are_not_strings(calve, select):
    fields = {"id": "int32", "v": typed("map", keys=typed("int32"), values=DAY)}
    calve.run(*INGEST, stdin=lines(event("c", {"id": 1, "v": [[5, 0], [6, None]]}, fields=fields)))
    assert select("v") == [({5: date(1970, 1, 1), 6: None},)]


def test_an_encoded_key_is_deleted(calve, select):
    fields = {"id": decimal(9, 1), "day": DAY}
    one, two = ({"id": unscaled(n), "day": 3} for n in (10, 20))
    changes = [("c", one, None), ("c", two, None), ("d", None, one)]
    rows = lines(*(event(*change, fields=fields) for change in changes))
    calve.run(*INGEST[:-1], "id, day", stdin=rows)
    assert select() == [(Decimal(2), date(1970, 1, 4))]


@pytest.mark.parametrize("flags", [(), ("--commit-every", "1h")])
def test_evolve_follows_the_envelope(calve, select, flags):
    old = {"id": "int32", "v": "float"}
    new = {"id": "int64", "v": "double", "day": DAY, "price": decimal(5, 2)}
    calve.run(
        *INGEST, stdin=lines(*(event("c", {"id": id, "v": 0.5}, fields=old) for id in (1, 2)))
    )
    changes = lines(
        event("c", {"id": 3, "v": 1.5}, fields=old),
        event("u", {"id": 1, "v": 0.1, "day": 1, "price": None}, fields=new),
        event("d", before={"id": 3}, fields=new),
    )
    assert "--evolve" in calve.fails(*INGEST, stdin=changes)
    calve.run(*INGEST, "--evolve", *flags, stdin=changes)
    assert schema(calve) == "id long not null, v double, day date, price decimal(5, 2)"
    assert select() == [(1, 0.1, date(1970, 1, 2), None), (2, 0.5, None, None)]


def test_without_any_schema_the_rows_are_inferred(calve, select):
    done = calve.run(*INGEST, stdin=lines({"ts_ms": 1}, event("c", {"id": 1, "v": "a"})))
    assert "stay as they are encoded" in done.stderr
    calve.run(*INGEST, "--evolve", stdin=lines(event("c", {"id": 2, "w": 5})))
    assert select() == [(1, "a", None), (2, None, 5)]

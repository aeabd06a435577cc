"""A value is stored as the source has it, or refused with the flag that lets the job go on."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from support.debezium import decimal, encoded, event, struct, typed, unscaled

NOON = datetime(2026, 3, 1, 12)
VARIABLE = struct({"scale": "int32", "value": "bytes"}, "data.VariableScaleDecimal")


def insert(value, type=None):
    return [event("c", {"id": 1, "v": value}, fields=type and {"id": "int32", "v": type})]


def test_bytes_in_a_decimal_column_need_a_scale(mirror):
    schema = "--schema=id int, fee decimal(10, 2)"
    assert "--scale" in mirror.refuses("bytes_as_decimal", schema)
    mirror.load("bytes_as_decimal", schema, "--scale=fee=2")
    assert mirror.select() == [(1, Decimal("123.45"))]


@pytest.mark.parametrize(
    ("type", "flag"), [("decimal(38, 9)", "--scale=fee=2"), ("decimal(9, 2)", "--decimals=base64")]
)
def test_a_decimal_without_a_schema_needs_a_scale(mirror, type, flag):
    schema = f"--schema=id int, fee {type}"
    message = mirror.refuses("scale_no_envelope", schema)
    assert "--scale" in message and "--decimals base64" in message
    mirror.load("scale_no_envelope", schema, flag)
    assert mirror.select() == [(1, Decimal("123.45"))]


def test_a_scale_never_drops_digits(mirror):
    mirror.refuses("scale_no_envelope", "--schema=id int, fee decimal(9, 1)", "--scale=fee=2")


def test_the_schema_gives_the_scale_for_a_wider_column(mirror):
    mirror.load(insert(unscaled(12345), decimal(5, 2)), "--type=v=decimal(38, 9)")
    assert mirror.select() == [(1, Decimal("123.45"))]


@pytest.mark.parametrize(
    ("mode", "photo"), [("hex", b"\xc0\xff\xee\0"), ("base64", b"sG\xdfy\xed4")]
)
def test_text_that_is_both_hex_and_base64(mirror, mode, photo):
    schema = "--schema=id int, photo binary"
    assert "--binary" in mirror.refuses("hex_no_envelope", schema)
    mirror.load("hex_no_envelope", schema, f"--binary={mode}")
    assert mirror.select() == [(1, photo)]


@pytest.mark.parametrize(
    ("type", "text", "flags"),
    [
        (None, "+/8=", ()),
        (None, "-_8=", ("--binary=base64",)),
        ("string", "fbff", ()),
        ("string", "+/8=", ("--binary=base64",)),
        ("string", "-_8=", ("--binary=base64",)),
        ("bytes", "+/8=", ("--binary=hex",)),
    ],
)
def test_each_encoding_of_bytes(mirror, type, text, flags):
    mirror.load(insert(text, type), "--schema=id int, v binary", *flags)
    assert mirror.select() == [(1, b"\xfb\xff")]


def test_base64_in_a_string_field_asks_for_the_flag(mirror):
    assert "--binary" in mirror.refuses(insert("+/8=", "string"), "--type=v=binary")


@pytest.mark.parametrize(
    ("input", "expected"),
    [
        ("sqlserver_datetime2", NOON.replace(microsecond=123456)),
        ("sqlserver_datetimeoffset", datetime(2026, 3, 1, 11, 0, 0, 123456, UTC)),
        ("sqlserver_time7", time(12, 0, 0, 123456)),
    ],
)
def test_a_seventh_digit_needs_truncate_times(mirror, input, expected):
    assert "--truncate-times" in mirror.refuses(input)
    mirror.load(input, "--truncate-times")
    assert mirror.select() == [(1, expected)]


def test_truncation_before_1970_keeps_the_first_six_digits(mirror):
    mirror.load(insert(-100, typed("int64", "time.NanoTimestamp")), "--truncate-times")
    assert mirror.select() == [(1, datetime(1969, 12, 31, 23, 59, 59, 999999))]


@pytest.mark.parametrize(
    ("input", "choice", "expected"),
    [
        ("mysql_time", "shift=long", (1, 129600000000)),
        ("mysql_time", "shift=string", (1, "36:00:00")),
        ("pg_time24", "closes=long", (1, 86400000000)),
        ("pg_time24", "closes=string", (1, "24:00:00")),
        ("pg_infinity", "until=string", (1, "infinity", "infinity")),
    ],
)
def test_a_time_that_does_not_fit_needs_another_type(mirror, input, choice, expected):
    assert "--type" in mirror.refuses(input)
    assert "--type" in mirror.refuses(input, "--truncate-times")
    mirror.load(input, "--type", choice)
    assert mirror.select() == [expected]


def test_null_names_a_time_out_of_range_and_spares_text(mirror):
    mirror.load("pg_infinity", "--null=infinity")
    assert mirror.select() == [(1, None, "infinity")]


def test_null_does_not_apply_to_typed_values(mirror):
    fields = {"id": "int32", "n": "int32", "day": typed("int32", "time.Date"), "s": "string"}
    row = {"id": 1, "n": 0, "day": 0, "s": ""}
    mirror.load([event("c", row, fields=fields)], "--null=0")
    assert mirror.select() == [(1, 0, date(1970, 1, 1), "")]


def test_a_zone_does_not_move_a_wall_clock_time(mirror):
    mirror.load("iso_timestamp", "--timezone=Europe/Oslo")
    assert mirror.select() == [(1, NOON, NOON)]


def test_a_zone_places_a_wall_clock_time_in_a_timestamptz_column(mirror):
    schema = "--schema=id int, a timestamptz, b timestamptz"
    mirror.load("iso_timestamp", schema, "--timezone=Europe/Oslo")
    instant = datetime(2026, 3, 1, 11, tzinfo=UTC)
    assert mirror.select() == [(1, instant, instant)]


def test_type_applies_to_a_column_that_comes_later(mirror):
    flags = ("--evolve", "--type=v=string")
    first = event("c", {"id": 0}, fields={"id": "int32"})
    mirror.load([first, *insert(129600000000, typed("int64", "time.MicroTime"))], *flags)
    assert mirror.select() == [(0, None), (1, "36:00:00")]


@pytest.mark.parametrize(
    ("micros", "text"),
    [(-(838 * 3600 + 3599) * 10**6, "-838:59:59"), (-1, "-00:00:00.000001"), (0, "00:00:00")],
)
def test_the_range_of_mysqls_time(mirror, micros, text):
    mirror.load(insert(micros, typed("int64", "time.MicroTime")), "--type=v=string")
    assert mirror.select() == [(1, text)]


WKB = bytes.fromhex("0101000000000000000000f03f0000000000000040")
POINT = struct(
    {"x": "double", "y": "double", "wkb": "bytes", "srid": "int32"}, "data.geometry.Point"
)
SPARSE = struct(
    {"dimensions": "int16", "vector": typed("map", keys=typed("int16"), values=typed("double"))},
    "data.SparseDoubleVector",
)
ZONED = typed("string", "time.ZonedTimestamp")

# For each column of a connector: its Connect type, its encoded value, and the stored value.
CONNECTOR_TYPES = {
    "mysql": {
        "year": (typed("int32", "time.Year"), 2155, 2155),
        "set": (typed("string", "data.EnumSet", parameters={"allowed": "a,b"}), "a,b", "a,b"),
        "enum": (typed("string", "data.Enum", parameters={"allowed": "a,b"}), "", ""),
        "bits": (typed("bytes", "data.Bits", parameters={"length": "10"}), "AwI=", b"\3\2"),
        "unsigned": (decimal(20, 0), unscaled(2**64 - 1), Decimal(2**64 - 1)),
        "widest": (decimal(65, 30), unscaled(10**64 + 1), f"1{'0' * 34}.{'0' * 29}1"),
        "first": (typed("int64", "time.Timestamp"), -30610224000000, datetime(1000, 1, 1)),
        "last": (typed("int64", "time.MicroTimestamp"), 253402300799999999, datetime.max),
        "stamp": (ZONED, "2026-03-01T12:00:00Z", NOON.replace(tzinfo=UTC)),
        "vector": (typed("array", "data.FloatVector", items=typed("float")), [0.5], [0.5]),
        "point": (
            POINT,
            {"x": 1.0, "y": 2.0, "wkb": encoded(WKB), "srid": None},
            {"x": 1.0, "y": 2.0, "wkb": WKB, "srid": None},
        ),
    },
    "sqlserver": {
        "tiny": (typed("int16"), 255, 255),
        "money": (decimal(19, 4), unscaled(-(2**63)), Decimal("-922337203685477.5808")),
        "guid": (typed("string"), *["6F9619FF-8B86-D011-B42D-00C04FC964FF"] * 2),
        "time3": (typed("int32", "time.Time"), 43200001, time(12, 0, 0, 1000)),
        "time7": (typed("int64", "time.NanoTime"), 43200000001000, time(12, 0, 0, 1)),
        "datetime2": (typed("int64", "time.NanoTimestamp"), 1772366400 * 10**9, NOON),
        "offset": (ZONED, "2026-03-02T02:00:00.0000000+14:00", NOON.replace(tzinfo=UTC)),
        "first": (typed("int32", "time.Date"), -719162, date.min),
        "xml": (typed("string", "data.Xml"), "<a/>", "<a/>"),
    },
    "oracle": {
        "number2": (typed("int8"), -99, -99),
        "number": (VARIABLE, {"scale": -3, "value": unscaled(12)}, "12000"),
        "rounded": (decimal(20, -2), unscaled(123), Decimal(12300)),
        "fraction": (decimal(2, 5), unscaled(12), Decimal("0.00012")),
        "date": (typed("int64", "time.Timestamp"), 1772366400000, NOON),
        "zoned": (ZONED, "2026-03-01T01:00:00.000000-11:00", NOON.replace(tzinfo=UTC)),
        "interval": (typed("int64", "time.MicroDuration"), -(10**15), -(10**15)),
        "period": (typed("string", "time.Interval"), *["P-3Y-6M0DT0H0M0S"] * 2),
    },
    "postgresql": {
        "vector": (typed("array", "data.DoubleVector", items=typed("double")), [0.1], [0.1]),
        "sparse": (
            SPARSE,
            {"dimensions": 9, "vector": [[2, 0.5]]},
            {"dimensions": 9, "vector": {2: 0.5}},
        ),
        "path": (typed("string", "data.Ltree"), "a.b", "a.b"),
        "unknown": (typed("string", "data.OfALaterVersion"), "007", "007"),
    },
}


@pytest.mark.parametrize("connector", CONNECTOR_TYPES)
def test_the_types_of_each_connector(mirror, connector):
    columns = {"id": (typed("int32"), 1, 1), **CONNECTOR_TYPES[connector]}
    fields, row, expected = (
        {name: parts[at] for name, parts in columns.items()} for at in range(3)
    )
    mirror.load([event("c", row, fields=fields)])
    assert mirror.rows() == [expected]

"""The columns of the source tables: how to fill each one, and what a mirror must hold."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Any
from uuid import UUID

# Makes a value, as text that PostgreSQL takes for the column's type.
Generator = Callable[[Random], str]


@dataclass(frozen=True)
class Column:
    """`read` is SQL for the value that the mirror must hold, and `convert` finishes the job."""

    name: str
    postgres: str
    iceberg: str
    generate: Generator
    read: str = "{}"
    convert: Callable[[Any], Any] = lambda value: value
    constraint: str = ""

    @property
    def nullable(self) -> bool:
        return "not null" not in self.constraint


def one_of(*values: str) -> Generator:
    return lambda rng: rng.choice(values)


def integer(bits: int) -> Generator:
    limit = 2 ** (bits - 1)
    return lambda rng: str(rng.choice([-limit, limit - 1, 0, rng.randrange(-limit, limit)]))


def number(digits: int, scale: int) -> Generator:
    def generate(rng: Random) -> str:
        limit = 10 ** rng.randint(1, digits)
        return f"{Decimal(f'{rng.randrange(1 - limit, limit)}e-{scale}'):f}"

    return generate


def real(rng: Random) -> str:
    return rng.choice(["NaN", "Infinity", "-Infinity", "1e-30", *[repr(rng.gauss(0, 1e6))] * 4])


def day(rng: Random) -> str:
    return str(date.fromordinal(rng.randint(date(1600, 1, 1).toordinal(), date.max.toordinal())))


def moment(rng: Random) -> str:
    since = timedelta(microseconds=rng.randrange(300 * 365 * 86400 * 10**6))
    return (datetime(1900, 1, 1) + since).isoformat(" ", "microseconds")


def clock(rng: Random) -> str:
    return moment(rng)[11:]


def zoned(generate: Generator) -> Generator:
    return lambda rng: generate(rng) + rng.choice(["+00", "+05:30", "-08", "+13"])


def uuid(rng: Random) -> str:
    return str(UUID(int=rng.getrandbits(128)))


def binary(size: int) -> Generator:
    return lambda rng: "\\x" + rng.randbytes(rng.randint(size // 2, size)).hex()


def array(generate: Generator, size: int = 0) -> Generator:
    def element(rng: Random) -> str:
        quoted = generate(rng).replace("\\", "\\\\").replace('"', '\\"')
        return "null" if rng.random() < 0.1 else f'"{quoted}"'

    return lambda rng: "{" + ",".join(element(rng) for _ in range(size + rng.randrange(4))) + "}"


def long_text(rng: Random) -> str:
    return rng.randbytes(1100).hex()


# Some of these would be nulls, numbers or times to a reader of text.
words = one_of("", " ", "null", "NULL", "\\N", "007", "1e3", "2026-03-01", 'é "q"\n\\', "🐋", "a,b")
document = one_of('{"a": [1, 2.50, null], "é": {}}', "[]", '"text"', "null", "12")
pairs = one_of("", "a=>1", 'a=>NULL, "b c"=>"é"')
span = one_of("0", "1 year 2 mons 3 days 04:05:06.789012", "-36 hours", "0.000001 seconds")

# Debezium counts a month as a twelfth of 365.25 days, where PostgreSQL counts 30 days.
MICROSECONDS = "((extract(epoch from {0}) + extract(month from {0}) * 37800) * 1e6)::bigint"
TEXT = "{}::text"

KINDS = [
    Column("small", "smallint", "int", integer(16)),
    Column("medium", "integer", "int", integer(32)),
    Column("large", "bigint", "long", integer(64)),
    Column("flag", "boolean", "boolean", one_of("true", "false")),
    Column("single", "real", "float", real, "{}::float8"),
    Column("twice", "double precision", "double", real),
    Column("price", "numeric(12, 2)", "decimal(12, 2)", number(12, 2)),
    Column("whole", "numeric(9)", "decimal(9, 0)", number(9, 0)),
    Column("wide", "numeric(38, 10)", "decimal(38, 10)", number(38, 10)),
    Column("unscaled", "numeric", "decimal(24, 8)", number(12, 5)),
    Column("digits", "numeric", "string", lambda rng: number(50, 20)(rng) + "1", TEXT),
    Column("cash", "money", "decimal(19, 2)", number(12, 2), "{}::numeric"),
    Column("note", "text", "string", words),
    Column("label", "varchar(20)", "string", words),
    Column("code", "char(4)", "string", one_of("", "a", "abcd")),
    Column("born", "date", "date", day),
    Column("clock_ms", "time(3)", "time", lambda rng: clock(rng)[:-3]),
    Column("clock_us", "time", "time", clock),
    Column("clock_zoned", "timetz", "time", zoned(clock), "({} at time zone 'UTC')::time"),
    Column("at_ms", "timestamp(3)", "timestamp", moment),
    Column("at_us", "timestamp", "timestamp", moment),
    Column("at_zoned", "timestamptz", "timestamptz", zoned(moment)),
    Column("span", "interval", "long", span, MICROSECONDS),
    Column("token", "uuid", "uuid", uuid),
    Column("doc", "json", "string", document, TEXT),
    Column("docb", "jsonb", "string", document, TEXT),
    Column("page", "xml", "string", one_of("<a/>", '<a b="c">é</a>')),
    Column("raw", "bytea", "binary", lambda rng: binary(rng.randrange(9))(rng), convert=bytes),
    Column("one_bit", "bit(1)", "boolean", one_of("0", "1"), "{} = '1'"),
    Column(
        "bits",
        "bit(12)",
        "binary",
        lambda rng: f"{rng.randrange(256, 4096):012b}",
        "{}::int",
        lambda bits: bits.to_bytes(2, "little"),
    ),
    Column("mood", "mood", "string", one_of("sad", "fine")),
    Column("counts", "integer[]", "list<int>", array(integer(32))),
    Column("notes", "text[]", "list<string>", array(words)),
    Column("prices", "numeric(7, 2)[]", "list<decimal(7, 2)>", array(number(7, 2))),
    Column("days", "date[]", "list<date>", array(day)),
    Column("tokens", "uuid[]", "list<uuid>", array(uuid)),
    Column("tags", "hstore", "string", pairs, "hstore_to_json({})"),
    Column("seats", "int4range", "string", one_of("empty", "[1,5]", "(,3)"), TEXT),
    Column("stay", "daterange", "string", one_of("[2026-01-01,2026-02-01)"), TEXT),
    Column("address", "inet", "string", one_of("192.0.2.1", "2001:db8::/32")),
    Column("hardware", "macaddr", "string", one_of("08:00:2b:01:02:03")),
]
_KINDS = {column.name: column for column in KINDS}

ADDED = [
    Column("added_note", "text", "string", words),
    Column("added_price", "numeric(8, 3)", "decimal(8, 3)", number(8, 3)),
    Column("added_day", "date", "date", day),
]

# In the `before` of a delete, Debezium makes up a value for each of these.
REQUIRED = [replace(column, constraint="not null") for column in KINDS]

DEFAULTS = [
    replace(_KINDS["medium"], constraint="default 7"),
    replace(_KINDS["note"], constraint="default 'none'"),
    replace(_KINDS["price"], constraint="default 1.5"),
    replace(_KINDS["born"], constraint="default '2000-01-01'"),
    replace(_KINDS["small"], constraint="not null default 3"),
    replace(_KINDS["label"], constraint="not null default 'new'"),
]

# Values too large to be stored in the row, for which Debezium has a placeholder.
LARGE = [
    _KINDS["medium"],
    Column("body", "text", "string", long_text),
    Column("docb", "jsonb", "string", lambda rng: json.dumps([long_text(rng)]), TEXT),
    Column("photo", "bytea", "binary", binary(4400), convert=bytes),
    replace(_KINDS["tags"], generate=lambda rng: f"a=>{long_text(rng)}"),
    replace(_KINDS["notes"], generate=array(words, 400)),
    replace(_KINDS["counts"], generate=array(integer(32), 700)),
    replace(_KINDS["tokens"], generate=array(uuid, 170)),
    Column("totals", "bigint[]", "list<long>", array(integer(64), 350)),
    Column("large_days", "date[]", "list<date>", array(day, 700)),
]
# For these it sends null, unless the replica identity is full.
LARGE_WITHOUT_PLACEHOLDER = [
    Column("weights", "float8[]", "list<double>", array(number(9, 3), 350)),
    replace(_KINDS["prices"], generate=array(number(7, 2), 250)),
]

ID = Column("id", "integer", "int", lambda rng: str(rng.randrange(1, 60)))
# A header names the old key in a form of its own, which differs from JSON for most of these.
MIXED_KEY = [
    ID,
    replace(_KINDS["note"], generate=one_of("a", 'é "q"\n\\', "1,}")),
    *(_KINDS[name] for name in ("born", "at_ms", "token")),
    replace(_KINDS["price"], generate=one_of("1.50", "-1234.00", "0.01")),
    replace(_KINDS["raw"], generate=binary(6)),
]

"""Good inputs for each fuzz target, from which libFuzzer makes bad ones."""

import io
import json
import subprocess
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fastavro
import pyarrow as pa
from pyarrow import orc

ROOT = Path(__file__).parent.parent

CSV = [
    '\ufeffid,name,at\r\n1,"A ""b""\nc",2026-03-31 03:17:37.5\r\n-2.5,é,\r\n',
    "Title\n\nn;on;ok\n1;25/04/2026;TRUE\n2;3/4/2026;false",
    "sep=|\na|b\n1|x\n",
]
RECORD = r'{"a":-1.5e3,"s":"\ud83d\ude00\n","l":[{"k":[1,null]},{}],"t":"2026-03-31"}'
FLAGS = [
    "id int not null, `a b` map<string, list<struct<x decimal(9, 2)>>>, f fixed(4)",
    "s, day(ts), bucket(16, i), truncate(4, p.`r s`)",
    "i desc nulls last, hour(tz)",
    "not (i between 1 and 5 or s like 'a''%') and n in (1.5, -2) and p.q is not null",
    "tz >= '2026-03-31 03:17:37.5+02:00' and day < '2026-01-01' and d <> 1e3",
    "2026-03-31T03:17:37.123456789Z",
    "-12.5e3",
]
SQL = [
    "create catalog c with ('type'='iceberg', 'catalog-type'='hadoop', 'warehouse'='w'); use c;",
    "create table if not exists d.`t` (id int not null comment 'é', m map<string, row<x date>>,"
    " n decimal(9, 2), primary key (id) not enforced) using iceberg"
    " partitioned by (bucket(4, id)) tblproperties ('a'='b'); -- c\nshow tables; describe t;",
    "alter table t add columns (a array<varchar(9)>); alter table t rename column a to b;"
    " alter table t add partition field days(ts); alter table t set ('a'='b'); drop table t;",
    "insert overwrite t /*+ options('a'='b') */ partition (p=1) select * from u version as of 1;",
    "merge into t using s on t.id = s.id when matched and s.x then delete when matched then"
    " update set * when not matched then insert (a) values (1); update t set a = 1 where b;"
    " delete from t where a in (select a from `t$files`);",
]

PROTO = """syntax = "proto2"; package p; import "a.proto";
message M {
  optional uint64 id = 1 [default = 3]; repeated E e = 2; map<string, M> m = 3;
  oneof o { google.protobuf.Timestamp at = 4; google.protobuf.Struct s = 6; }
  optional group G = 5 { optional confluent.type.Decimal d = 1; }
  enum E { A = 1; }
}"""

# A file with the one message `M { repeated int32 a = 1; }`.
DESCRIPTOR = "220e 0a014d 1209 0a0161 1801 2003 2805"

# A reply to `m` whose result has a string, a number, a list of structs and a map.
THRIFT = (
    "80010002 000000016d 00000000 0c0000 0b0001 000000026869 080002 00000007"
    " 0f0003 0c00000001 02000101 00 0d0004 0b0b00000001 000000016b 0000000176 00 00"
)

# The columns of `COLUMNS` in src/stored.rs, as Arrow's and as Avro's.
POINT = [{"name": "x", "type": "int"}, {"name": "y", "type": "string"}]
TYPES: dict[str, tuple[Any, Any]] = {
    "id": (pa.int64(), "long"),
    "ok": (pa.bool_(), "boolean"),
    "f": (pa.float32(), "float"),
    "d": (pa.float64(), "double"),
    "n": (
        pa.decimal128(20, 2),
        {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2},
    ),
    "day": (pa.date32(), {"type": "int", "logicalType": "date"}),
    "at": (pa.timestamp("us"), {"type": "long", "logicalType": "timestamp-micros"}),
    "s": (pa.string(), "string"),
    "b": (pa.binary(), "bytes"),
    "l": (pa.list_(pa.int32()), {"type": "array", "items": "int"}),
    "m": (pa.map_(pa.string(), pa.int64()), {"type": "map", "values": "long"}),
    "p": (
        pa.struct({"x": pa.int32(), "y": pa.string()}),
        {"type": "record", "name": "p", "fields": POINT},
    ),
}


def row(n: int) -> dict[str, Any]:
    at = datetime(1960 + 5 * n, 3, 1, microsecond=n * 1000, tzinfo=UTC)
    simple = [n**9, n % 3 == 0, n / 2, n / 3, Decimal(n) / 4, date(2026, 1, n + 1), at]
    values = [*simple, "é" * (n % 4), bytes(n % 3), [n] * (n % 3), {"k": n}, {"x": n, "y": "y"}]
    return {name: None if n == 7 else value for name, value in zip(TYPES, values, strict=True)}


def orc_files() -> Iterator[bytes]:
    schema = pa.schema({name: ty for name, (ty, _) in TYPES.items()})
    rows = pa.Table.from_pylist([row(n) for n in range(20)], schema)
    for codec, version, dictionary in [
        ("uncompressed", "0.12", 0.0),
        ("uncompressed", "0.12", 1.0),
        ("uncompressed", "0.11", 1.0),
        *((codec, "0.12", 1.0) for codec in ("zlib", "snappy", "lz4", "zstd")),
    ]:
        out = io.BytesIO()
        options = {"file_version": version, "dictionary_key_size_threshold": dictionary}
        orc.write_table(rows, out, compression=codec, **options)
        yield out.getvalue()


def avro_files() -> Iterator[bytes]:
    fields = [{"name": name, "type": ["null", ty]} for name, (_, ty) in TYPES.items()]
    for codec in "null", "deflate":
        out = io.BytesIO()
        schema = {"type": "record", "name": "r", "fields": fields}
        fastavro.writer(out, schema, map(row, range(20)), codec, sync_marker=bytes(16))
        yield out.getvalue()


def events() -> Iterator[str]:
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    day = {"type": "int32", "name": "io.debezium.time.Date"}
    fields = [
        {"type": "int32", "field": "id"},
        {"type": "bytes", "field": "n", **decimal},
        {"type": "map", "field": "m", "keys": {"type": "int32"}, "values": day},
        {"type": "int64", "field": "t", "name": "io.debezium.time.MicroTime"},
        {"type": "string", "field": "at", "name": "io.debezium.time.ZonedTimestamp"},
    ]
    schema = {"type": "struct", "fields": [{"type": "struct", "field": "after", "fields": fields}]}
    after = {"id": 2, "n": "/4M=", "m": [[3, 4]], "t": 5, "at": "2026-03-31T03:17:37Z"}
    yield json.dumps({"schema": schema, "payload": {"before": None, "after": after, "op": "c"}})
    yield '{"op":"u","before":{"id":1},"after":{"id":2,"b":"AA==","l":[{"x":1.5}]}}'
    yield '{"op":"d","before":{"id":3}}\nnull'


def typed_messages() -> dict[str, list[bytes]]:
    """For each format, a schema, a line of two hyphens, and a message."""
    price = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    types = {
        "price": price,
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "tags": {"type": "map", "values": {"type": "array", "items": "double"}},
        "suit": {"type": "enum", "name": "Suit", "symbols": ["A"]},
        "next": ["null", "string", "Node"],
    }
    fields = [{"name": name, "type": type} for name, type in types.items()]
    avro = json.dumps({"type": "record", "name": "Node", "fields": fields})
    day = {"oneOf": [{"type": "null"}, {"$ref": "#/day"}]}
    row = {"type": "object", "properties": {"d": day, "l": {"type": "array", "items": day}}}
    event = {
        "type": "object",
        "properties": {"after": row},
        "day": {"type": "integer", "connect.type": "int32", "title": "io.debezium.time.Date"},
    }
    pairs = {
        "avro-message": (avro.encode(), bytes.fromhex("0201 02 02026100 00 00 020261")),
        "descriptor": (bytes.fromhex(DESCRIPTOR), bytes.fromhex("0801 0802")),
        "json-schema": (json.dumps(event).encode(), b'{"op":"c","after":{"d":1,"l":[2,null]}}'),
        "protobuf": (
            PROTO.encode(),
            bytes.fromhex("0801 1202 0102 1a05 0a0161 1200 2202 0801 2b2c"),
        ),
    }
    return {name: [b"\n--\n".join(pair)] for name, pair in pairs.items()}


def table_files(calve: Path) -> dict[str, list[bytes]]:
    """The documents and the uncompressed manifests of a table in each format version."""
    found: dict[str, list[bytes]] = {"metadata": [], "manifest": []}
    for version in "123":
        with TemporaryDirectory() as folder:
            table = Path(folder, "t")
            load: list[str | Path] = [calve, "ingest", ROOT / "examples/events.csv", table]
            load += ["--job=j", f"--format-version={version}"]
            load += ["--partition-by=loc", "--property=write.manifest.compression-codec=none"]
            subprocess.run(load, check=True, capture_output=True)
            found["metadata"] += [path.read_bytes() for path in table.glob("metadata/v*.json")]
            found["manifest"] += [path.read_bytes() for path in table.glob("metadata/*.avro")]
    return found


def seeds(calve: Path) -> dict[str, list[bytes]]:
    """The seeds of each target."""
    texts = {
        "csv": CSV,
        "json": [f"{RECORD}\n{RECORD}\n", f"[{RECORD},\n{RECORD}]"],
        "debezium": list(events()),
        "flags": FLAGS,
        "sql": SQL,
    }
    return {
        **{name: [text.encode() for text in own] for name, own in texts.items()},
        **table_files(calve),
        **typed_messages(),
        "avro": list(avro_files()),
        "orc": list(orc_files()),
        "thrift": [bytes.fromhex(THRIFT)],
    }

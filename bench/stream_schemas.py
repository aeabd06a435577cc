"""The rows of stream_formats.py, as Iceberg, Avro, Protobuf and Debezium describe them."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    """The rows of one of the datasets. In each schema the first field is `id`."""

    name: str
    dataset: str
    columns: str
    avro: Json
    proto: str


def record(name: str, /, **fields: Any) -> Json:
    listed = [{"name": field, "type": type} for field, type in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


MICROS = {"type": "long", "logicalType": "timestamp-micros"}
PROTO3 = 'syntax = "proto3"; import "google/protobuf/timestamp.proto";'

FLAT = Shape(
    "flat",
    "events.jsonl",
    "id long, ts timestamptz, user_id long, name string, age int, loc string, path string,"
    " amount double, ok boolean",
    record(
        "Event",
        **{"id": "long", "ts": MICROS, "user_id": "long", "name": "string", "age": "int"},
        **{"loc": "string", "path": "string", "amount": ["null", "double"], "ok": "boolean"},
    ),
    PROTO3
    + """message Event {
      int64 id = 1; google.protobuf.Timestamp ts = 2; int64 user_id = 3; string name = 4;
      int32 age = 5; string loc = 6; string path = 7; optional double amount = 8; bool ok = 9;
    }""",
)

NESTED = Shape(
    "nested",
    "nested.jsonl",
    "id long, ts timestamptz, loc string,"
    " buyer struct<id long, name string, place struct<lat double, lon double>>,"
    " tags list<string>, items list<struct<sku string, count long, price double>>",
    record(
        "Event",
        id="long",
        ts=MICROS,
        loc="string",
        buyer=record(
            "Buyer", id="long", name="string", place=record("Place", lat="double", lon="double")
        ),
        tags={"type": "array", "items": "string"},
        items={
            "type": "array",
            "items": record("Item", sku="string", count="long", price="double"),
        },
    ),
    PROTO3
    + """message Event {
      int64 id = 1; google.protobuf.Timestamp ts = 2; string loc = 3; Buyer buyer = 4;
      repeated string tags = 5; repeated Item items = 6;
    }
    message Buyer { int64 id = 1; string name = 2; Place place = 3; }
    message Place { double lat = 1; double lon = 2; }
    message Item { string sku = 1; int64 count = 2; double price = 3; }""",
)


def connect(type: str, **attributes: Any) -> Json:
    """A schema of Kafka Connect's. A type that ends in a question mark is optional."""
    return {"type": type.rstrip("?"), "optional": type.endswith("?"), **attributes}


def struct(name: str, type: str, /, **fields: str | Json) -> Json:
    listed = [
        (connect(schema) if isinstance(schema, str) else schema) | {"field": field}
        for field, schema in fields.items()
    ]
    return {"type": "struct", "fields": listed} | connect(type, name=name)


# What Debezium's PostgreSQL connector says of a table of the flat rows.
KEY = struct("shop.public.events.Key", "struct", id="int64")
VALUE = struct(
    "shop.public.events.Value",
    "struct?",
    id="int64",
    ts=connect("string?", name="io.debezium.time.ZonedTimestamp", version=1),
    **{"user_id": "int64?", "name": "string?", "age": "int32?", "loc": "string?"},
    **{"path": "string?", "amount": "double?", "ok": "boolean?"},
)
SNAPSHOTS = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"
SOURCE = struct(
    "io.debezium.connector.postgresql.Source",
    "struct",
    **{"version": "string", "connector": "string", "name": "string", "ts_ms": "int64"},
    snapshot=connect(
        "string?",
        name="io.debezium.data.Enum",
        version=1,
        parameters={"allowed": SNAPSHOTS},
        default="false",
    ),
    **{"db": "string", "sequence": "string?", "ts_us": "int64?", "ts_ns": "int64?"},
    **{"schema": "string", "table": "string", "txId": "int64?", "lsn": "int64?", "xmin": "int64?"},
)
ENVELOPE = struct(
    "shop.public.events.Envelope",
    "struct",
    before=VALUE,
    after=VALUE,
    source=SOURCE,
    transaction=struct(
        "event.block", "struct?", id="string", total_order="int64", data_collection_order="int64"
    ),
    **{"op": "string", "ts_ms": "int64?", "ts_us": "int64?", "ts_ns": "int64?"},
) | {"version": 2}

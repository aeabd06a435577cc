"""Keys, change events, headers and SQL sources, in each format that a registry can name."""

import base64
from datetime import datetime
from decimal import Decimal

import pytest
from avro_cases import logical, record
from protobuf_files import Compiled
from serializers import Serializers
from test_kafka_sql import declare
from typed_tables import Loader, column_types

FORMATS = ["avro", "protobuf", "json"]
MICROS = "io.debezium.time.MicroTimestamp"
DECIMAL = "org.apache.kafka.connect.data.Decimal"
PARAMETERS = {"scale": "2", "connect.decimal.precision": "5"}

# The schemas that Kafka Connect's converters write for one table of Debezium's.
AVRO_VALUE = record(
    "Value",
    id="long",
    name=["null", "string"],
    price=logical("bytes", "decimal", precision=5, scale=2)
    | {"connect.name": DECIMAL, "connect.parameters": PARAMETERS},
    seen={"type": "long", "connect.name": MICROS},
)
AVRO = {
    "Key": record("Key", id="long"),
    "Row": record("Row", id="long", name="string"),
    "Envelope": record(
        "Envelope", before=["null", AVRO_VALUE], after=["null", "Value"], op="string"
    ),
}
PROTO = """syntax = "proto3"; package shop; option java_package = "com.example";
    message Key { int64 id = 1; }
    message Row { int64 id = 1; string name = 2; }"""
PROTO_ENVELOPE = """syntax = "proto3"; package shop;
    import "confluent/meta.proto"; import "confluent/type/decimal.proto";
    message Envelope {
      Value before = 1; Value after = 2; string op = 3;
      message Value {
        int64 id = 1; optional string name = 2;
        confluent.type.Decimal price = 3 [(confluent.field_meta) = {
          params: [{ value: "5", key: "precision" }, { value: "2", key: "scale" }]
        }];
        int64 seen = 4;
      }
    }"""


def described(title, **properties):
    indexed = {name: properties[name] | {"connect.index": at} for at, name in enumerate(properties)}
    return {"type": "object", "title": title, "properties": dict(sorted(indexed.items()))}


def optional(schema):
    return {"oneOf": [{"type": "null"}, schema]}


INT64, STRING = {"type": "integer", "connect.type": "int64"}, {"type": "string"}
JSON_VALUE = described(
    "shop.Value",
    id=INT64,
    name=optional(STRING),
    price=STRING | {"title": DECIMAL, "connect.type": "bytes", "connect.parameters": PARAMETERS},
    seen=INT64 | {"title": MICROS},
)
JSON = {
    "Key": described("shop.Key", id=INT64),
    "Row": described("shop.Row", id=INT64, name=STRING),
    "Envelope": described(
        "shop.Envelope", before=optional(JSON_VALUE), after=optional(JSON_VALUE), op=STRING
    ),
}
# The price 1.25 in each format.
PRICES = {
    "avro": Decimal("1.25"),
    "protobuf": {"value": bytes([125]), "precision": 5, "scale": 2},
    "json": base64.b64encode(bytes([125])).decode(),
}


@pytest.fixture
def topic(new_topic):
    return new_topic(partitions=1)


@pytest.fixture
def loader(start, topic, table, letters, registry):
    return Loader(start, topic, table, letters, "--schema-registry", registry.url)


@pytest.fixture
def compiled(tmp_path):
    return Compiled(tmp_path, {"shop.proto": PROTO, "envelope.proto": PROTO_ENVELOPE})


@pytest.fixture
def serializer(registry, topic, compiled):
    """Gives Confluent's serializer of a format for one of the types above."""

    def make(format, name, headers=None):
        if (format, name) == ("protobuf", "Envelope"):
            # The fake registry would drop the decimal's options from a descriptor.
            prefix = registry.add(PROTO_ENVELOPE, type="PROTOBUF").prefix + b"\0"
            return lambda value: prefix + compiled["shop.Envelope"](**value).SerializeToString()
        serializers = Serializers(registry, topic, "key" if name == "Key" else "value", headers)
        schemas = {"avro": AVRO[name], "json": JSON[name], "protobuf": compiled[f"shop.{name}"]}
        return getattr(serializers, format)(schemas[format])

    return make


@pytest.mark.parametrize("format", FORMATS)
def test_a_tombstones_key_may_be_in_any_format(loader, topic, serializer, format):
    row = serializer(format, "Row")
    topic.send(row({"id": id, "name": "a"}) for id in range(7))
    for id, key_format in enumerate(FORMATS):
        topic.send([None], key=serializer(key_format, "Key")({"id": id}))
        headers = []
        key = serializer(key_format, "Key", headers)({"id": id + 3})
        assert [name for name, _ in headers] == ["__key_schema_id"]
        topic.send([None], key=key, headers=headers)
    loader.run("--format", format, "--mode=upsert", "--key=id")
    assert loader.table.select() == [(6, "a")]


def send_changes(topic, serializer, format):
    """Leaves the rows 2 and 3, of which the first was updated."""
    key, envelope = serializer(format, "Key"), serializer(format, "Envelope")
    for op, id, name in [*(("c", id, None) for id in range(4)), ("u", 2, "b"), ("d", 0, None)]:
        row = {"id": id, "name": name, "price": PRICES[format], "seen": 1_000_001}
        event = {"before": None, "after": None, "op": op, "before" if op == "d" else "after": row}
        topic.send([envelope(event)], key=key({"id": id}))
    topic.send([None], key=key({"id": 1}))


@pytest.mark.parametrize("format", FORMATS)
def test_debezium_events(loader, topic, serializer, format):
    send_changes(topic, serializer, format)
    loader.run("--format=debezium")
    # Connect's Protobuf converter does not write the names of logical types.
    seen = 1_000_001 if format == "protobuf" else datetime(1970, 1, 1, 0, 0, 1, 1)
    price = Decimal("1.25")
    assert loader.table.select() == [(2, "b", price, seen), (3, None, price, seen)]
    assert column_types(loader.table.path)["price"] == "decimal(5, 2)"


def test_debeziums_protobuf_fields_are_known_by_name(tmp_path, loader, topic, registry):
    """Connect numbers fields by position, so a dropped column renumbers the later ones."""
    for id, names in enumerate([("dropped", "kept"), ("kept",)]):
        fields = "".join(f"string {name} = {at};" for at, name in enumerate(names, start=2))
        text = f"""syntax = "proto3"; message Envelope {{ Value before = 1; Value after = 2;
            string op = 3; message Value {{ int64 id = 1; {fields} }} }}"""
        envelope = Compiled(tmp_path / str(id), {"envelope.proto": text})["Envelope"]
        event = envelope(op="c", after={"id": id} | {name: name for name in names})
        topic.send([Serializers(registry, topic).protobuf(envelope)(event)])
        loader.run("--format=debezium", "--key=id", "--evolve")
    assert loader.table.select() == [(0, "dropped", "kept"), (1, None, "kept")]


HEADERS = [("trace", b"\xff"), ("empty", b""), ("trace", None)]
HEADER_CELLS = [[{"key": key, "value": value} for key, value in HEADERS], []]


@pytest.mark.parametrize("format", FORMATS)
def test_with_headers_adds_a_column(loader, topic, serializer, format):
    row = serializer(format, "Row")
    topic.send([row({"id": 1, "name": "a"})], headers=HEADERS)
    topic.send([row({"id": 2, "name": "a"})])
    loader.run("--format", format, "--with-headers")
    column = column_types(loader.table.path)["kafka_headers"]
    assert column == [{"key": "string", "value": "binary"}]
    assert [row["kafka_headers"] for row in loader.rows()] == HEADER_CELLS


def test_with_metadata_fills_a_headers_column_but_adds_none(calve, topic, table):
    topic.add(1, headers=HEADERS)
    topic.add(1)
    columns = "id long, kafka_offset long, kafka_headers list<struct<key string, value binary>>"
    calve.run("ingest", topic.url, table, "--until-end", "--with-metadata", "--schema", columns)
    assert [row["kafka_headers"] for row in table.rows()] == HEADER_CELLS
    calve.run("ingest", topic.url, "db/plain", "--until-end", "--with-metadata")
    assert "kafka_headers" not in column_types(calve.folder / "db/plain")


@pytest.fixture
def source(broker, topic):
    """Declares the table `events`. The names of the options lack the format's prefix."""

    def source(format, options, columns="id bigint, name string"):
        options = {f"{format}.{key}": value for key, value in options.items()}
        bounded = {"scan_bounded_mode": "latest-offset"}
        return declare(broker, topic, columns, format=format, **bounded, **options)

    return source


ROW = {"id": 1, "name": "a"}


def test_sql_signs_in_to_the_registry(calve, topic, registry, serializer, source):
    topic.send([serializer("avro", "Row")(ROW)])
    registry.credentials = "reader:brash-ice"
    basic = {
        "basic-auth.credentials-source": "USER_INFO",
        "basic-auth.user-info": "reader:brash-ice",
    }
    script = source("avro-confluent", {"url": registry.url} | basic)
    assert calve.json("sql", script + "select * from events") == [ROW]

    registry.tokens = {"growler": float("inf")}
    bearer = {"bearer-auth.credentials-source": "STATIC_TOKEN", "bearer-auth.token": "growler"}
    script = source("avro-confluent", {"url": registry.url} | bearer, "name string")
    assert calve.json("sql", script + "select * from events") == [{"name": "a"}]


def test_sql_reads_protobuf_with_a_registry(calve, topic, registry, serializer, source):
    topic.send([serializer("protobuf", "Row")(ROW)])
    script = source("protobuf-confluent", {"url": registry.url}, "name string")
    assert calve.json("sql", script + "select * from events") == [{"name": "a"}]


@pytest.mark.parametrize("file", ["shop.proto", "compiled.binpb"])
def test_sql_reads_protobuf_with_a_file(calve, topic, compiled, source, file):
    topic.send([compiled["shop.Row"](**ROW).SerializeToString()])
    script = source("protobuf", {"message-class-name": "shop.Row", "descriptor-file": file})
    assert calve.json("sql", script + "select * from events") == [ROW]


def test_sql_mirrors_debezium_in_avro(calve, topic, table, registry, serializer, source):
    send_changes(topic, serializer, "avro")
    columns = "id bigint, name string, primary key (id) not enforced"
    script = source("debezium-avro-confluent", {"url": registry.url}, columns)
    script += f"create table '{table}' ({columns}); insert into '{table}' select * from events"
    calve.run("sql", script)
    assert table.select() == [(2, "b"), (3, None)]

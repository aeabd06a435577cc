"""Fills the topics of stream_formats.py.

Encoding every row in Python would take longer than the runs. So a pool of rows is encoded once in
each format, without the leading `id`, and a message is an id followed by one of those.
"""

import io
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import fastavro
from datasets import DATASETS
from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc
from stream_live import PARTITIONS, create_topic
from stream_schemas import ENVELOPE, FLAT, KEY, Json, Shape

POOL = 100_000

PAYLOAD = (
    b'"payload":{"before":null,"after":{"id":%d%b,"source":{"version":"3.0.0.Final",'
    b'"connector":"postgresql","name":"shop","ts_ms":%d,"snapshot":"false","db":"shop",'
    b'"sequence":"[\\"%d\\",\\"%d\\"]","ts_us":%d000,"ts_ns":%d000000,"schema":"public",'
    b'"table":"events","txId":%d,"lsn":%d,"xmin":null},"transaction":null,"op":"%b",'
    b'"ts_ms":%d,"ts_us":%d000,"ts_ns":%d000000}}'
)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def compact(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=datetime.isoformat).encode()


def draw_pool(shape: Shape, rows: int) -> list[Json]:
    query = replace(DATASETS[shape.dataset], rows=min(rows, POOL)).query()
    pool = [dict(zip(query.columns[1:], row[1:], strict=True)) for row in query.fetchall()]
    return [row | {"ts": row["ts"].replace(tzinfo=UTC)} for row in pool]


def json_tails(pool: list[Json]) -> list[bytes]:
    return [b"," + compact(row)[1:].replace(b"+00:00", b"Z") for row in pool]


def avro_tails(shape: Shape, pool: list[Json]) -> list[bytes]:
    schema = fastavro.parse_schema(shape.avro | {"fields": shape.avro["fields"][1:]})

    def encode(row: Json) -> bytes:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, row)
        return body.getvalue()

    return [*map(encode, pool)]


def protobuf_tails(shape: Shape, pool: list[Json]) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "event.proto").write_text(shape.proto)
        output = Path(folder, "event.binpb")
        paths = [f"-I{folder}", f"-I{files('grpc_tools') / '_proto'}"]
        assert (
            protoc.main(["protoc", *paths, "--include_imports", f"-o{output}", "event.proto"]) == 0
        )
        compiled = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes())
    event: Any = message_factory.GetMessages(compiled.file)["Event"]
    return [event(**row).SerializeToString() for row in pool]


def produce(broker: str, topic: str, messages: Iterator[tuple[int, bytes | None, bytes]]) -> None:
    """Produces messages, each given as its row's id, its key and its value."""
    producer = create_topic(broker, topic)
    for number, (id, key, value) in enumerate(messages):
        producer.produce(topic, value, key, partition=id // 1000 % PARTITIONS)
        if number % 20_000 == 0:
            producer.flush()
    producer.flush()


def produce_appends(broker: str, shape: Shape, rows: int, prefixes: dict[str, bytes]) -> None:
    pool = draw_pool(shape, rows)
    formats: dict[str, tuple[Callable[[int], bytes], list[bytes]]] = {
        "json": (lambda id: b'{"id":%d' % id, json_tails(pool)),
        "avro": (lambda id: varint(2 * id), avro_tails(shape, pool)),
        "protobuf": (lambda id: b"\x08" + varint(id), protobuf_tails(shape, pool)),
    }
    for format, (head, tails) in formats.items():
        prefix = prefixes[format]
        messages = ((id, None, prefix + head(id) + tails[id % len(tails)]) for id in range(rows))
        produce(broker, f"{shape.name}-{format}", messages)


def produce_changes(broker: str, changes: int, keys: int) -> None:
    """Creates a row for each key, and then updates the rows in turn."""
    tails = json_tails(draw_pool(FLAT, changes))
    key_schema, envelope = (b'{"schema":%b,' % compact(schema) for schema in (KEY, ENVELOPE))

    def change(number: int) -> tuple[int, bytes]:
        # The offset gives an update other values than its row had.
        return number % keys, tails[(number + number // keys) % len(tails)]

    def plain(number: int) -> tuple[int, bytes, bytes]:
        id, tail = change(number)
        return id, b'{"id":%d}' % id, b'{"id":%d%b' % (id, tail)

    def event(number: int) -> tuple[int, bytes, bytes]:
        id, tail = change(number)
        ms, lsn = 1_772_323_200_000 + number, 10**9 + 200 * number
        op = b"c" if number < keys else b"u"
        source = (ms, lsn - 200, lsn, ms, ms, 1000 + number // 10, lsn)
        payload = PAYLOAD % (id, tail, *source, op, ms, ms, ms)
        return id, key_schema + b'"payload":{"id":%d}}' % id, envelope + payload

    produce(broker, "changes-json", map(plain, range(changes)))
    produce(broker, "changes-debezium", map(event, range(changes)))

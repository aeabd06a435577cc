"""Upserts, tombstones, Debezium, overwrites and branches, from a real broker."""

import json
import random
from datetime import date
from decimal import Decimal

import pytest
from kafka_jobs import IDS, OFTEN
from support import debezium, engines, upserts
from support.debezium import event
from support.registry import Registry

UPSERT = ("--mode", "upsert", "--schema", "id long, v string", "--key", "id")


def produce(topic, *messages):
    """Sends pairs of a key and a value, each to the partition of its key."""
    for key, value in messages:
        topic.producer.produce(
            topic.name, json.dumps(value) if isinstance(value, dict) else value, key
        )
    assert topic.producer.flush(60) == 0


def drain(calve, topic, table, *flags, **options):
    return calve.run("ingest", topic.url, table, "--until-end", *flags, **options).stderr


def assert_pyiceberg_reads(table, columns, expected):
    upserts.assert_no_equality_deletes(table.path)
    rows = engines.PyIceberg().rows(table.path)
    assert sorted(tuple(row[column] for column in columns) for row in rows) == expected


@pytest.mark.parametrize("format", ["json", "csv"])
def test_tombstones_delete_their_keys(calve, new_topic, table, letters, format):
    topic = new_topic(partitions=1)

    def row(id, v="a"):
        return str(id), {"id": id, "v": v} if format == "json" else f"{id},{v}"

    produce(topic, *map(row, range(7)))
    drain(calve, topic, table, *UPSERT, "--format", format)
    keys = ["0", '"1"', debezium.key({"id": 2, "v": "x"}), debezium.key({"id": 3}, {"id": "int32"})]
    keys += [json.dumps({"schema": {"type": "int32"}, "payload": 4}), None, "5"]
    produce(topic, *((key, None) for key in keys), row(5, "back"), ("x", None), ("7", "{,,"))
    produce(topic, ('{"other": 6}', None), row(8), ("8", None))
    assert "offset 15" in drain(calve, topic, table, "--mode=upsert", "--format", format, code=1)
    assert table.select() == [(5, "back"), (6, "a")]
    drain(calve, topic, table, *UPSERT, "--format", format, "--dead-letter", letters)
    assert table.select() == [(5, "back"), (6, "a")]
    assert letters.select("position, record_text") == [(15, "x"), (16, "{,,"), (17, '{"other": 6}')]
    assert_pyiceberg_reads(table, ["id", "v"], [(5, "back"), (6, "a")])


def test_the_message_key_as_the_table_key(calve, topic, table, letters):
    produce(topic, (b"\xff", "one"), (b"b", "two"), (b"\xff", None), (b"b", "three"))
    produce(topic, (None, "four"))
    flags = ("--format=text", "--with-metadata", "--key=kafka_key", "--mode=upsert")
    drain(calve, topic, table, *flags, "--schema", "value string", "--dead-letter", letters)
    assert letters.select("record_text") == [("four",)]
    assert table.select("kafka_key, value") == [("b", "three")]


def test_debezium_through_kills(topic, table, start):
    rng, model, fields = random.Random(1), {}, {"id": "int32", "the key": "string", "v": "int32"}

    def change(count):
        messages = []
        for _ in range(count):
            id = {"id": rng.randrange(50), "the key": "k"}
            key, row = debezium.key(id, fields), id | {"v": rng.randrange(10**6)}
            if model.pop(id["id"], None) and rng.random() < 0.4:
                messages += [(key, event("d", None, id, fields)), (key, None)]
            else:
                messages.append((key, event("u", row, None, fields)))
                model[id["id"]] = tuple(row.values())
        produce(topic, *messages)

    command = ("ingest", topic.url, table, "--format=debezium", "--with-metadata", *OFTEN)
    for run in range(2):
        change(300)
        # A group of its own does not wait for the member that was killed.
        job = start(*command, "--group", f"{topic.name}-{run}", "--metrics", "127.0.0.1:0")
        job.until(lambda job=job: job.metric("deletes_total") > 0, "a commit of deletes")
        change(300)
        job.kill()
    start(*command, "--until-end").ends()
    assert table.select('id, "the key", v') == sorted(model.values())
    assert_pyiceberg_reads(table, fields, sorted(model.values()))
    (schema,) = table.metadata()["schemas"]
    assert sorted(schema["identifier-field-ids"]) == [1, 2]


def test_avro_keys(calve, topic, table):
    with Registry() as registry:
        key, value = registry.register(id="long"), registry.register(id="long", v="string")
        keys = [registry.encode(key, {"id": id}) for id in range(2)]
        values = [registry.encode(value, {"id": id, "v": "a"}) for id in range(2)]
        produce(topic, *zip(keys, values, strict=True), (keys[0], None))
        flags = ("--schema-registry", registry.url, "--mode=upsert", "--key=id")
        drain(calve, topic, table, *flags)
    assert table.select() == [(1, "a")]


def test_debezium_in_avro(calve, topic, table):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    price |= {
        "connect.name": "org.apache.kafka.connect.data.Decimal",
        "connect.parameters": {"scale": "2", "connect.decimal.precision": "5"},
    }
    day = {"type": "int", "connect.name": "io.debezium.time.Date"}
    columns = {"day": day, "price": ["null", price], "raw": "bytes"}
    fields = [{"name": name, "type": type} for name, type in columns.items()]
    record = {"type": "record", "name": "Value", "fields": fields}
    with Registry() as registry:
        key = registry.register(day=day)
        value = registry.register(before=["null", record], after=["null", "Value"], op="string")
        rows = [{"day": n, "price": Decimal("-1.25"), "raw": b"\xff"} for n in range(3)]
        keys = [registry.encode(key, row) for row in rows]
        values = [registry.encode(value, event("c", row)) for row in rows]
        gone = registry.encode(value, event("d", before=rows[0]))
        produce(topic, *zip(keys, values, strict=True), (keys[0], gone), (keys[1], None))
        drain(calve, topic, table, "--format=debezium", "--schema-registry", registry.url)
    assert table.select() == [(date(1970, 1, 3), Decimal("-1.25"), b"\xff")]


def test_two_processes_overwrite_once(calve, topic, table, start):
    calve.run("ingest", "-", table, *IDS, stdin='{"id": -1}')
    command = ("ingest", topic.url, table, *IDS, *OFTEN, "--mode", "overwrite")
    start(*command, "--until-end").ends()
    table.assert_holds([-1])
    # In groups of their own, both read every record, and the table decides.
    jobs = [start(*command, "--group", f"{topic.name}-{at}").consuming() for at in range(2)]
    topic.add(30)
    jobs[0].fills(table, 30)
    for job in jobs:
        job.kill()
    topic.add(30)
    start(*command, "--until-end").ends()
    table.assert_holds(topic.ids)


def test_a_branch_has_its_own_group_and_offsets(calve, topic, table):
    topic.add(3)
    drain(calve, topic, table, *IDS)
    topic.add(3)
    drain(calve, topic, table, "--branch", "audit")
    table.assert_holds(topic.ids[:3])
    assert sorted(row["id"] for row in calve.rows(table, "--ref", "audit")) == topic.ids
    group = f"calve-{table.metadata()['table-uuid']}-audit-{topic.name}"
    assert topic.committed(group) == topic.ends()


def test_a_tombstone_whose_key_is_a_printed_struct_is_bad(calve, topic, table):
    produce(topic, ("Struct{id=ada}", None))
    flags = ("--schema", "id string", "--key", "id", "--mode", "upsert")
    assert "neither JSON nor a plain value" in drain(calve, topic, table, *flags, code=1)

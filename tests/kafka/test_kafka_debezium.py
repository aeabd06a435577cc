"""A real Debezium's messages through a real broker, with their keys, headers and tombstones."""

import json
import random
import time
import zlib

import pytest
from kafka_jobs import OFTEN
from support import engines
from support.cdc.shop import CHANGES, CONNECTORS, SNAPSHOT, STAGES, TRUNCATE
from support.debezium import PLACEHOLDER, SOURCE, event, lines, typed
from support.registry import Registry

DEBEZIUM = "--format=debezium"


@pytest.fixture
def registry(shop):
    with Registry() as registry:
        for id, schema in shop.recording.avro_schemas().items():
            assert registry.add(schema).id == id
        yield registry


@pytest.fixture
def drain(calve, table):
    def drain(topic, *flags, code=0):
        command = ("ingest", topic.url, table, DEBEZIUM, "--until-end", *flags)
        return calve.run(*command, code=code).stderr

    return drain


def produce(topic, messages):
    for message in messages:
        partition = zlib.crc32(message.key or b"") % topic.partitions
        topic.producer.produce(
            topic.name, message.value, message.key, partition, headers=message.headers
        )
    assert topic.producer.flush(60) == 0


def rows(table):
    return engines.PyIceberg().rows(table.path)


def follow(topic, table, drain, feed, *flags):
    """Gives no --key, so the message keys decide it."""
    keyed = ["--key", ",".join(c.name for c in feed.table.key)] * ("bare" in feed.rendering)
    for stage in feed.stages if topic.partitions == 1 else STAGES[:TRUNCATE]:
        produce(topic, feed.messages[stage])
        drain(topic, *feed.flags(), *keyed, *flags)
        feed.assert_same(rows(table), feed.table.rows[stage])


@pytest.mark.parametrize(
    ("source", "rendering", "connector"),
    [
        *(("kinds", "avro", connector) for connector in CONNECTORS),
        ("kinds", "flat-avro", "defaults"),
        ("required", "avro", "defaults"),
        ("required", "flat-avro", "defaults"),
        ("documents", "avro", "defaults"),
        ("documents", "avro", "connect"),
        ("documents", "avro", "text"),
        ("documents", "flat-avro", "defaults"),
        ("mixed_key", "avro", "defaults"),
    ],
)
def test_avro(shop, registry, new_topic, table, drain, source, rendering, connector):
    feed = shop.feed(source, rendering, connector)
    follow(new_topic(partitions=1), table, drain, feed, "--schema-registry", registry.url)
    assert {name for row in rows(table) for name in row} == {c.name for c in feed.columns}


@pytest.mark.parametrize(
    ("source", "rendering", "connector"),
    [
        ("kinds", "envelope", "defaults"),
        ("documents", "bare", "defaults"),
        ("documents", "flat-nulls", "defaults"),
        ("documents", "flat-bare-nulls", "defaults"),
        ("documents", "flat-tombstones", "defaults"),
        ("mixed_key", "envelope", "defaults"),
        ("mixed_key", "envelope", "connect"),
        ("mixed_key", "envelope", "text"),
        ("mixed_key", "envelope-json-headers", "defaults"),
        ("mixed_key", "bare", "defaults"),
        ("mixed_key", "flat-tombstones", "defaults"),
    ],
)
def test_json(shop, new_topic, table, drain, source, rendering, connector):
    follow(new_topic(partitions=1), table, drain, shop.feed(source, rendering, connector))


def test_several_partitions(shop, topic, table, drain):
    follow(topic, table, drain, shop.feed("kinds"))


def first_key_change(feed):
    """The messages before one that has an unchanged value, its delete and tombstone, and it."""
    messages = feed.messages[SNAPSHOT] + feed.messages[CHANGES]
    at = next(
        at
        for at, message in enumerate(messages)
        if "__debezium.oldkey" in message.headers and PLACEHOLDER.encode() in message.value
    )
    return messages[: at - 2], messages[at - 2 : at], messages[at], messages[at + 1 :]


@pytest.mark.parametrize("source", ["documents", "mixed_key"])
def test_a_run_that_ends_inside_a_key_change_loses_nothing_silently(
    shop, new_topic, table, drain, source
):
    feed, topic = shop.feed(source), new_topic(partitions=1)
    earlier, delete, insert, later = first_key_change(feed)
    for part in (earlier, delete):
        produce(topic, part)
        drain(topic, *feed.flags())
    produce(topic, [insert, *later])
    assert f"offset {len(earlier) + 2}" in drain(topic, *feed.flags(), code=1)


def send(topic, partition, id, value, **headers):
    named = {f"__debezium.{name}": json.dumps({"id": id}) for name, id in headers.items()}
    topic.send([value], partition, key=json.dumps({"id": id}), headers=named)


def key_change(topic, old, new, lsn, partition_of, **values):
    """The two halves, each as a function that sends it."""
    source = {"source": SOURCE | {"lsn": lsn}}

    def delete():
        send(topic, partition_of(old), old, event("d", before={"id": old}) | source, newkey=new)
        send(topic, partition_of(old), old, None, newkey=new)

    def insert():
        row = {"id": new, "v": PLACEHOLDER, **values}
        send(topic, partition_of(new), new, event("c", row) | source, oldkey=old)

    return delete, insert


@pytest.mark.parametrize("first", ["delete", "insert"])
def test_a_key_change_across_partitions_and_commits(topic, table, start, first):
    delete, insert = key_change(topic, 1, 2, 5, lambda id: id - 1)
    send(topic, 0, 1, event("c", {"id": 1, "v": "old"}))
    job = start("ingest", topic.url, table, DEBEZIUM, *OFTEN)
    job.fills(table, 1)
    if first == "insert":
        insert()
        time.sleep(1)
    send(topic, 0, 1, event("u", {"id": 1, "v": "long"}))
    delete()
    if first == "delete":
        job.until(lambda: table.select() == [], "no rows")
        insert()
    job.until(lambda: table.select() == [(2, "long")], "the moved row")
    job.stop()


@pytest.mark.parametrize("rendering", ["envelope", "flat-fields"])
def test_a_backlog_of_key_changes_in_several_partitions(shop, topic, table, drain, rendering):
    follow(topic, table, drain, shop.feed("documents", rendering))


def test_key_changes_in_a_backlog_that_outgrows_the_memory(topic, table, drain):
    rng, model = random.Random(1), {id: [0, f"value {id}"] for id in range(500)}

    def put(id, value, **headers):
        named = {f"__debezium.{name}": json.dumps({"id": id}) for name, id in headers.items()}
        key, value = json.dumps({"id": id}), value and json.dumps(value)
        topic.producer.produce(topic.name, value, key, id % topic.partitions, headers=named)

    for id, (n, v) in model.items():
        put(id, event("r", {"id": id, "n": n, "v": v}))
    ids = list(model)
    for step in range(1000, 21_000):
        at, source = rng.randrange(len(ids)), {"source": SOURCE | {"lsn": step}}
        id = ids[at]
        model[id][0] = step
        if rng.random() < 0.002:
            ids[at], model[step] = step, model.pop(id)
            put(id, event("d", before={"id": id}) | source, newkey=step)
            put(step, event("c", {"id": step, "n": step, "v": PLACEHOLDER}) | source, oldkey=id)
        else:
            put(id, event("u", {"id": id, "n": step, "v": PLACEHOLDER}) | source)
    assert topic.producer.flush(60) == 0
    drain(topic, "--memory=128MB", "--key=id", "--schema=id int, n int, v string", *OFTEN)
    assert table.select() == sorted((id, *values) for id, values in model.items())


def test_a_flattened_update_does_not_take_a_deleted_rows_value(new_topic, table, drain):
    topic = new_topic(partitions=1)
    for id, v, is_deleted in [(1, "secret", False), (1, None, True), (2, PLACEHOLDER, False)]:
        send(topic, 0, id, {"id": id, "v": v, "__deleted": is_deleted})
    assert "offset 2" in drain(topic, code=1)
    assert table.select() == []


def test_a_flattened_row_may_have_a_column_op(new_topic, table, drain):
    topic, ops = new_topic(partitions=1), ["m", "t", "d", "add"]
    for id, op in enumerate(ops):
        send(topic, 0, id, {"id": id, "op": op}, context=0)
    drain(topic)
    assert table.select() == list(enumerate(ops))


def test_a_source_key_that_grows_stops_the_job(new_topic, table, drain):
    topic = new_topic(partitions=1)
    for line, key in [(1, {"id": 1}), (2, {"id": 1, "line": 2})]:
        topic.send([event("c", {"id": 1, "line": line})], key=json.dumps(key))
    assert "offset 1" in drain(topic, code=1)
    assert table.select() == [(1, 1)]
    drain(topic, "--key=id")
    assert table.select() == [(1, 2)]


def test_a_default_is_not_taken_for_a_key(new_topic, table, drain):
    topic = new_topic(partitions=1)
    for id, berth in [(1, 7), (2, 8)]:
        send(topic, 0, id, event("c", {"id": id, "berth": berth}))
    send(topic, 0, 2, event("d", before={"id": 2, "berth": 7}))
    assert "offset 2" in drain(topic, "--key=berth", code=1)
    assert table.select() == [(1, 7), (2, 8)]


def test_a_replay_needs_the_format_and_brings_back_no_deleted_row(
    calve, new_topic, table, letters, drain
):
    topic, flags = new_topic(partitions=1), ("--soft-delete", "--with-metadata")
    send(topic, 0, 1, event("c", {"id": 1, "n": 1}))
    drain(topic, *flags)
    send(topic, 0, 1, event("u", {"id": 1, "n": "NA"}))
    send(topic, 0, 1, event("d", before={"id": 1}))
    drain(topic, *flags, "--dead-letter", letters)
    replay = ("replay", letters, table, "--null=NA")
    assert "--format debezium" in calve.run(*replay, code=1).stderr
    assert "deleted after it" in calve.run(*replay, DEBEZIUM, code=1).stderr
    assert table.select("id, n, _deleted_at is null") == [(1, 1, False)]


def test_events_with_and_without_schemas_mix_and_a_dead_letter_is_whole(
    new_topic, table, letters, drain
):
    topic, days = new_topic(partitions=1), {"id": "int32", "day": typed("int32", "time.Date")}
    events = [
        event("c", {"id": 1, "day": 1}, fields=days),
        event("c", {"id": 2, "day": "1970-01-03"}),
        event("c", {"id": "three", "day": 3}, fields=days),
        event("c", {"id": 4, "day": "1970-01-05"}, fields={"id": "int32", "day": "string"}),
        event("c", {"id": 5, "day": 5}, fields=days),
    ]
    texts = lines(*events).splitlines()
    topic.send(texts)
    drain(topic, "--key=id", "--dead-letter", letters, "--max-bad-percent=100")
    assert table.select("id, day - date '1970-01-01'") == [(1, 1), (2, 2), (4, 4), (5, 5)]
    assert letters.select("record_text") == [(texts[2],)]


def test_a_binary_key_is_not_read_as_text(calve, new_topic, table):
    topic = new_topic(partitions=1)
    topic.send([{"id": "abc"}, None], key=b"\n\3abc")
    command = ("ingest", topic.url, table, "--until-end", "--mode=upsert", "--key=id")
    assert "tombstone's key" in calve.run(*command, code=1).stderr


def test_the_records_before_a_placeholder_with_no_row_are_committed(new_topic, table, drain):
    topic = new_topic(partitions=1)
    for id, v in enumerate(["a", PLACEHOLDER, "c"]):
        send(topic, 0, id, event("u", {"id": id, "v": v}))
    assert "offset 1" in drain(topic, code=1)
    assert table.select() == [(0, "a")]


def test_the_message_key_vouches_for_a_key_of_zero(shop, new_topic, table, drain):
    """The delete's `before` holds the column's default, which the stored row does not."""
    topic = new_topic(partitions=1)
    produce(topic, shop.fixed("piers"))
    drain(topic)
    assert table.select() == [(1, 4)]


def test_a_key_that_is_not_the_sources(shop, new_topic, table, drain):
    topic = new_topic(partitions=1)
    produce(topic, shop.fixed("berths"))
    assert "offset 3" in drain(topic, "--key=depth", code=1)
    assert table.select("id") == [(0,), (1,), (2,)]


def test_an_update_without_before_needs_the_sources_key(new_topic, table, letters, drain):
    topic = new_topic(partitions=1)
    old, new, newer = ({"id": 1, "berth": berth} for berth in (5, 6, 7))
    for change in (event("c", old), event("u", new, old), event("u", newer)):
        send(topic, 0, 1, change)
    drain(topic, "--key=berth", "--dead-letter", letters)
    assert table.select() == [(1, 6)]
    assert letters.select("position") == [(2,)]


def test_a_truncate_on_several_partitions_is_a_bad_record(topic, table, letters, drain):
    send(topic, 0, 1, event("c", {"id": 1}))
    topic.send([event("t")], 0)
    assert "partition" in drain(topic, code=1)
    drain(topic, "--dead-letter", letters)
    assert table.select() == [(1,)] and letters.select("position") == [(1,)]


@pytest.mark.parametrize("rendering", ["envelope", "flat-nulls", "flat-tombstones"])
def test_soft_delete(shop, new_topic, table, drain, rendering):
    feed, topic = shop.feed("documents", rendering), new_topic(partitions=1)
    for stage in feed.stages:
        produce(topic, feed.messages[stage])
        drain(topic, *feed.flags(), "--soft-delete")
        found = rows(table)
        feed.assert_same((row for row in found if not row["_deleted_at"]), feed.table.rows[stage])
        feed.assert_same((row for row in found if row["_deleted_at"]), feed.table.deleted[stage])


def test_a_tombstone_does_not_move_the_time_of_a_soft_delete(new_topic, table, drain):
    topic = new_topic(partitions=1)
    for messages in ([event("c", {"id": 1}), event("d", before={"id": 1}), None], [None]):
        for message in messages:
            send(topic, 0, 1, message)
        drain(topic, "--soft-delete")
        assert table.select("id, epoch_ms(_deleted_at)") == [(1, 1)]


@pytest.mark.parametrize("rendering", ["envelope", "avro"])
def test_a_history_has_a_row_for_each_event(shop, registry, topic, table, drain, rendering):
    feed = shop.feed("documents", rendering)
    produce(topic, (message for stage in feed.messages for message in stage))
    avro = ("--schema-registry", registry.url) if rendering == "avro" else ()
    drain(topic, *feed.flags(), "--mode=append", *avro)
    events = map(json.loads, shop.feed("documents", "bare").lines(*STAGES).splitlines())
    expected = sorted((event["op"], event["source"]["lsn"]) for event in events)
    found = table.select("_op, _source_position")
    assert sorted((op, json.loads(position)["lsn"]) for op, position in found) == expected

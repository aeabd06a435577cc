"""Upserts from compacted topics, whose tombstones last for only a while."""

import json
import time

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from kafka_jobs import IDS, OFTEN, PATIENCE, Table, follow_advice, until
from kafka_topics import results

UPSERT = (*IDS, "--mode=upsert", "--key=id")
# A running job may be this many seconds behind, however soon tombstones go.
ALLOWED_LAG = 10


def keep_tombstones(topic, seconds):
    settings = {
        "cleanup.policy": "compact",
        "delete.retention.ms": int(seconds * 1000),
        "segment.ms": 1,
        "min.cleanable.dirty.ratio": 0,
    }
    entries = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    resource = ConfigResource(ResourceType.TOPIC, topic.name, incremental_configs=entries)
    results(topic.admin.incremental_alter_configs([resource]))

    def is_set():
        (config,) = results(topic.admin.describe_configs([resource]))
        return config["delete.retention.ms"].value == str(settings["delete.retention.ms"])

    until(is_set, "the topic's settings")


def put(topic, *ids, deletes=False):
    for id in ids:
        topic.send([None if deletes else {"id": id}], key=json.dumps({"id": id}))
        time.sleep(0.005)


def await_removal(topic, offset, last_id):
    """Waits for compaction, which runs only while records come, to remove `offset`."""
    settings = {"bootstrap.servers": topic.address, "group.id": topic.name, "fetch.wait.max.ms": 10}
    consumer = Consumer(settings)

    def is_gone():
        put(topic, last_id)
        consumer.assign([TopicPartition(topic.name, 0, offset)])
        return consumer.poll(PATIENCE).offset() > offset

    until(is_gone, f"the removal of offset {offset}", pause=0.1)
    consumer.close()


@pytest.fixture
def topic(new_topic):
    """It has the ids 1 to 3 at the offsets 0 to 2."""
    topic = new_topic(partitions=1)
    put(topic, 1, 2, 3)
    return topic


def lose_a_delete(topic):
    keep_tombstones(topic, 0.2)
    put(topic, 2, deletes=True)
    put(topic, 4, 5)
    await_removal(topic, 3, 5)


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_delete_that_was_removed_unread_is_a_gap(calve, duck, topic, table, start, is_routed):
    keep_tombstones(topic, 3600)
    command = ("ingest", topic.url, "w/{topic}" if is_routed else table, *UPSERT, "--until-end")
    start(*command).ends()
    lose_a_delete(topic)

    log = start(*command).ends(1)
    assert f"deletes may be missing: offsets 3 to 3 of topic {topic.name} partition 0" in log
    assert start(*command).ends(1).count("deletes may be missing") == 1
    follow_advice(calve, "w/calve_job" if is_routed else table, log)
    start(*command).ends()
    if is_routed:
        table = Table(calve, duck, calve.folder / "w" / topic.name.replace("-", "_"))
    table.assert_holds([1, 2, 3, 4, 5])


def test_a_running_job_that_falls_behind_finds_the_gap(calve, topic, table, start):
    keep_tombstones(topic, 0.2)
    # It keeps its partition through the pause, so it does not resume from the table.
    command = ("ingest", topic.url, table, *UPSERT, "-Xsession.timeout.ms=120000")
    job = start(*command, *OFTEN)
    job.fills(table, 3)
    job.pause()
    # The fetch that was under way is answered before the tombstone is written.
    time.sleep(ALLOWED_LAG + 0.5)
    lose_a_delete(topic)
    job.resume()

    log = job.ends(1)
    assert f"deletes may be missing: offsets 3 to 3 of topic {topic.name} partition 0" in log
    assert log.count("consuming") == 1
    follow_advice(calve, table, log)
    start("ingest", topic.url, table, *UPSERT, "--until-end").ends()
    table.assert_holds([1, 2, 3, 4, 5])


def test_a_running_job_that_keeps_up_passes_an_empty_offset(topic, table, start):
    keep_tombstones(topic, 0.2)
    producer = Producer(topic.settings | {"transactional.id": topic.name})
    producer.init_transactions(PATIENCE)
    job = start("ingest", topic.url, table, *UPSERT, *OFTEN)
    job.fills(table, 3)
    time.sleep(ALLOWED_LAG + 0.5)

    producer.begin_transaction()
    producer.produce(topic.name, None, key=json.dumps({"id": 2}))
    assert producer.flush(PATIENCE) == 0
    put(topic, 4)
    producer.abort_transaction(PATIENCE)
    job.fills(table, 4)
    job.stop()
    table.assert_holds([1, 2, 3, 4])


def test_a_new_job_and_an_append_miss_nothing(calve, duck, topic, table, start):
    keep_tombstones(topic, 3600)
    history = Table(calve, duck, calve.folder / "history")
    append = ("ingest", topic.url, history, *IDS, "--until-end")
    start(*append).ends()
    lose_a_delete(topic)
    start(*append).ends()
    assert set(history.select("id")) == {(id,) for id in range(1, 6)}
    start("ingest", topic.url, table, *UPSERT, "--until-end").ends()
    table.assert_holds([1, 3, 4, 5])


def test_a_long_stop_is_no_gap_if_no_offset_is_empty(topic, table, start):
    keep_tombstones(topic, 0.001)
    command = ("ingest", topic.url, table, *UPSERT, "--until-end")
    for ids in [], [], [4, 5]:
        put(topic, *ids)
        start(*command).ends()
    table.assert_holds([1, 2, 3, 4, 5])


def test_time_in_which_the_topic_was_quiet_does_not_count(new_topic, topic, calve, duck, start):
    """Each job last had a record too long ago, and only young records have been compacted."""
    seconds, other = 8, new_topic("other", partitions=1)
    put(other, 1, 2, 3)
    idle, stopped = (Table(calve, duck, calve.folder / name) for name in ("idle", "stopped"))
    for each in topic, other:
        keep_tombstones(each, seconds)
    start("ingest", other.url, stopped, *UPSERT, "--until-end").ends()
    job = start("ingest", topic.url, idle, *UPSERT, *OFTEN)
    job.fills(idle, 3)
    snapshots = idle.metadata()["snapshots"]
    time.sleep(seconds)
    job.stop()
    assert idle.metadata()["snapshots"] == snapshots

    put(topic, 4, 4, 5)
    put(other, 4, 5, 5, 6)
    await_removal(topic, 3, 5)
    start("ingest", topic.url, idle, *UPSERT, "--until-end").ends()
    idle.assert_holds([1, 2, 3, 4, 5])
    await_removal(other, 4, 6)
    start("ingest", other.url, stopped, *UPSERT, "--until-end").ends()
    stopped.assert_holds([1, 2, 3, 4, 5, 6])

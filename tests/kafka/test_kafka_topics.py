"""Which topics and partitions are read, and which of their offsets are rows."""

import pytest
from kafka_jobs import IDS, OFTEN, PATIENCE
from kafka_topics import await_markers, begin


@pytest.mark.parametrize(
    ("topics", "expected"),
    [
        ("{0}-a1,{0}-b1", [0, 2]),
        ("{0}-a*", [0, 1]),
        ("{0}-a2,{0}-b?", [1, 2]),
        ("^{0}-(a2|b.+)$", [1, 2]),
    ],
)
def test_lists_and_patterns(broker, new_topic, prefix, table, start, topics, expected):
    for id, name in enumerate(["a1", "a2", "b1"]):
        new_topic(name, partitions=1).send([{"id": id}])
    topics = topics.format(prefix)
    start("ingest", f"kafka://{broker.address}/{topics}", table, *IDS, "--until-end").ends()
    table.assert_holds(expected)
    assert list(table.jobs()) == [topics]


def test_a_new_topic_that_matches_is_read_from_its_beginning(new_topic, prefix, table, start):
    old = new_topic("old")
    old.send([{"id": 1}])
    url = f"kafka://{old.address}/{prefix}-*"
    job = start("ingest", url, table, *IDS, *OFTEN, "--start", "latest").consuming()
    new_topic("new").send([{"id": 2}, {"id": 3}])
    job.fills(table, 2)
    old.send([{"id": 4}])
    job.fills(table, 3)
    job.stop()
    table.assert_holds([2, 3, 4])


def test_a_pattern_waits_for_its_first_topic(broker, new_topic, prefix, table, start):
    url = f"kafka://{broker.address}/{prefix}-*"
    job = start("ingest", url, table, *IDS, *OFTEN, "--start", "latest")
    job.says("no topic matches yet")
    ids = new_topic().add(10)
    job.fills(table, 10)
    table.assert_holds(ids)


def test_a_missing_topic_is_an_error(broker, prefix, table, start):
    log = start("ingest", f"kafka://{broker.address}/{prefix}", table, *IDS).ends(1)
    assert f'no topic "{prefix}"' in log


def test_a_partition_added_while_running_is_read_from_its_beginning(topic, table, start):
    job = start("ingest", topic.url, table, *IDS, *OFTEN, "--start", "latest").consuming()
    topic.add(30)
    topic.grow(5)
    topic.add(50)
    job.fills(table, 80)
    job.stop()
    table.assert_holds(topic.ids)
    assert table.offsets(topic) == topic.ends()


@pytest.mark.parametrize("last", ["commit", "abort"])
def test_only_committed_transactions_are_rows(topic, table, start, last):
    begin(topic, range(10)).abort_transaction(PATIENCE)
    begin(topic, range(10, 20)).commit_transaction(PATIENCE)
    getattr(begin(topic, range(20, 30)), f"{last}_transaction")(PATIENCE)
    ends = {0: 13, 1: 13, 2: 13}
    await_markers(topic, ends)
    start("ingest", topic.url, table, *IDS, "--until-end").ends()
    table.assert_holds(range(10, 30 if last == "commit" else 20))
    assert table.offsets(topic) == ends


def test_until_end_stops_before_an_open_transaction(new_topic, table, start):
    topic = new_topic(partitions=1)
    before = topic.add(5)
    producer = begin(topic, range(100, 105))
    topic.add(5)
    command = ("ingest", topic.url, table, *IDS, "--until-end")
    start(*command).ends()
    table.assert_holds(before)

    producer.commit_transaction(PATIENCE)
    await_markers(topic, {0: 16})
    start(*command).ends()
    table.assert_holds([*topic.ids, *range(100, 105)])


def test_a_running_job_passes_over_aborted_records(topic, table, start):
    job = start("ingest", topic.url, table, *IDS, *OFTEN).consuming()
    begin(topic, range(100, 130)).abort_transaction(PATIENCE)
    job.fills(table, len(topic.add(30)))
    job.stop()
    table.assert_holds(topic.ids)


def test_tombstones_are_not_rows(topic, table, start):
    topic.send([{"id": 1}, None, {"id": 2}, None], partition=0, key="k")
    topic.send([None], partition=1, key="k")
    start("ingest", topic.url, table, *IDS, "--until-end").ends()
    table.assert_holds([1, 2])
    assert table.offsets(topic) == {0: 4, 1: 1, 2: 0}


@pytest.mark.parametrize("content", ["nothing", "tombstones", "aborted records"])
def test_until_end_ends_if_there_is_no_record_to_infer_from(topic, table, start, content):
    if content == "tombstones":
        topic.send([None] * 5, key="k")
    elif content == "aborted records":
        begin(topic, range(3)).abort_transaction(PATIENCE)
        await_markers(topic, {0: 2, 1: 2, 2: 2})
    assert "--schema" in start("ingest", topic.url, table, "--until-end").ends(1)
    assert not table.path.exists()


def test_a_job_that_has_only_tombstones_says_what_it_waits_for(topic, table, start):
    topic.send([None] * 5, key="k")
    job = start("ingest", topic.url, table, *OFTEN)
    job.says("waiting for a message")
    job.fills(table, len(topic.add(3)))
    table.assert_holds(topic.ids)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_compression_codec(new_topic, table, start, codec):
    topic = new_topic(partitions=1, compression_type=codec, linger_ms=100)
    topic.add(2000)
    start("ingest", topic.url, table, *IDS, "--until-end").ends()
    table.assert_holds(topic.ids)

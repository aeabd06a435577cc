"""A job's life: it starts, commits, ends and resumes."""

import json
import re
import signal
import time

import pytest
from kafka_jobs import HOLDING, IDS, OFTEN, until
from kafka_topics import members
from support import engines

PEOPLE = [
    (1, "zs", 18, "beijing"),
    (2, "ls", 19, "shanghai"),
    (3, "ww", 20, "beijing"),
    (4, "ml", 21, "shanghai"),
    (5, "s1", 30, "guangzhou"),
    (6, "s2", 31, "tianjin"),
]


def test_csv_lines_reach_a_partitioned_table_and_its_follower(topic, table, start):
    lines = [",".join(map(str, person)) for person in PEOPLE]
    schema = "id int not null, name string, age int, loc string"
    options = ("--format", "csv", "--no-header", "--schema", schema, "--partition-by", "loc")
    options += ("--commit-every", "1s")
    topic.send(lines[:4])
    job = start("ingest", topic.url, table, *options)
    job.fills(table, 4)
    follower = start("read", table, "--follow", "--format", "csv")
    follower.until(lambda: len(follower.log.splitlines()) >= 5, "the first rows")

    topic.send(lines[4:])
    follower.until(lambda: len(follower.log.splitlines()) >= 7, "the new rows")
    job.stop()

    header, *printed = follower.stop().splitlines()
    assert (header, sorted(printed)) == ("id,name,age,loc", lines)
    assert table.select() == PEOPLE
    partitions = {file.partition[0] for file in engines.data_files(table.path)}
    assert partitions == {loc for *_, loc in PEOPLE}


def test_the_same_command_resumes(topic, table, start):
    for count in (100, 1, 50):
        topic.add(count)
        job = start("ingest", topic.url, table, *IDS, *OFTEN)
        job.fills(table, len(topic.ids))
        job.stop()
        table.assert_holds(topic.ids)
    assert list(table.jobs()) == [topic.name]
    assert table.offsets(topic) == topic.ends()


def test_a_job_resumes_through_another_list_of_brokers(topic, table, start):
    for brokers in (topic.address, f"{topic.address},{topic.address}"):
        topic.add(10)
        start("ingest", f"kafka://{brokers}/{topic.name}", table, *IDS, "--until-end").ends()
    table.assert_holds(topic.ids)


def test_until_end_ends_and_then_finds_nothing_to_commit(topic, table, start):
    topic.add(30_000)
    start("ingest", topic.url, table, *IDS, "--until-end").ends()
    table.assert_holds(topic.ids)
    before = table.metadata()["snapshots"]
    start("ingest", topic.url, table, *IDS, "--until-end").ends()
    assert table.metadata()["snapshots"] == before


def test_until_end_ends_on_an_empty_topic(topic, table, start):
    start("ingest", topic.url, table, *IDS, "--until-end").ends()
    assert table.count() == 0
    assert table.offsets(topic) == {0: 0, 1: 0, 2: 0}


def test_until_end_ends_while_the_producer_goes_on(topic, table, start):
    first = topic.add(100)
    with topic.flowing():
        start("ingest", topic.url, table, *IDS, "--until-end").ends()
    assert set(first) <= {id for (id,) in table.select()}
    start("ingest", topic.url, table, *IDS, "--until-end").ends()
    table.assert_holds(topic.ids)


def test_an_interrupted_until_end_commits_and_fails(new_topic, table, start):
    topic = new_topic(partitions=1, batch_num_messages=1)
    topic.add(500)
    command = ("ingest", topic.url, table, *IDS, "--until-end")
    # Each fetch waits for bytes that never come, and then brings one record.
    slow = ("-Xmax.partition.fetch.bytes=1", "-Xfetch.min.bytes=100000", "-Xfetch.wait.max.ms=200")
    job = start(*command, *HOLDING, *slow)
    job.reads(topic.ids[:3])
    job.stop(signal.SIGINT, code=1)

    assert 3 <= table.count() < 500
    table.assert_holds(topic.ids[: table.offsets(topic)[0]])
    start(*command).ends()
    table.assert_holds(topic.ids)


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM], ids=lambda sign: sign.name)
def test_a_signal_commits_what_was_read(topic, table, start, sign):
    job = start("ingest", topic.url, table, *IDS, *HOLDING)
    job.reads(topic.add(1000))
    assert table.count() == 0
    job.stop(sign)
    table.assert_holds(topic.ids)


def test_an_idle_job_commits_nothing(topic, table, start):
    job = start("ingest", topic.url, table, *IDS, *OFTEN)
    job.fills(table, len(topic.add(10)))
    before = table.metadata()
    time.sleep(1)
    job.stop()
    assert table.metadata() == before


def test_an_outage_of_the_broker_is_waited_out(broker, new_topic, table, start, prefix):
    topic = new_topic()
    command = ("ingest", topic.url, table, *IDS, *OFTEN, "--metrics", "127.0.0.1:0")
    running, stopped = start(*command), start(*command, "--group", f"{prefix}-stopped")
    running.fills(table, len(topic.add(100)))
    stopped.consuming()

    broker.stop()
    try:
        running.says("trying again: Kafka")
        late = start(*command, "--group", f"{prefix}-late")
        late.says("trying again: Kafka")
        stopped.stop()
    finally:
        broker.start()

    late.consuming().stop()
    topic.add(100)
    running.fills(table, 200)
    assert running.metric("retries_total") > 0
    running.stop()
    table.assert_holds(topic.ids)


def test_an_outage_of_the_store_may_outlast_the_membership(calve, topic, table, admin, start):
    blocker = calve.folder / calve.write("store", "")
    place = f"--property=write.data.path={blocker.as_uri()}/files"
    flags = (place, "--memory=32MiB", "--group", topic.name, "-Xmax.poll.interval.ms=6000")
    job = start("ingest", topic.url, table, *IDS, *OFTEN, *flags).consuming()
    topic.add(30)
    job.says("trying again: .*store")
    # Once the flow has filled the job's memory, the job stops polling.
    with topic.flowing():
        job.until(lambda: not members(admin, topic.name), "the job to leave its group", pause=0.2)
    blocker.unlink()
    topic.add(30)
    job.fills(table, len(topic.ids))
    job.stop()
    table.assert_holds(topic.ids)


def test_a_job_that_fails_leaves_its_group(topic, table, admin, start):
    topic.send(["not json"])
    flags = ("--group", topic.name, "-Xsession.timeout.ms=290000")
    start("ingest", topic.url, table, *IDS, *flags).ends(1)
    until(lambda: not members(admin, topic.name), "an empty group")


def test_lag_is_what_the_table_lacks(topic, table, start):
    job = start("ingest", topic.url, table, *IDS, *HOLDING)
    topic.add(77)
    job.until(lambda: job.metric("lag_records") == 77, "a lag of 77")
    assert job.metric("rows_total") == 0
    assert job.get("/health") == (200, "ok\n")


def test_metrics_count_what_was_committed(topic, table, letters, start):
    options = ("--dead-letter", letters, "--metrics", "127.0.0.1:0")
    job = start("ingest", topic.url, table, *IDS, *OFTEN, *options)
    topic.send(["not json"])
    topic.add(77)
    job.until(lambda: job.metric("rows_total") == 77, "77 rows counted")
    job.until(lambda: job.metric("lag_records") == 0, "no lag")
    assert job.metric("dead_letters_total") == 1
    sizes = [file.file_size_in_bytes for file in engines.data_files(table.path)]
    assert job.metric("written_bytes_total") == sum(sizes)
    assert job.metric("commit_seconds_sum") > 0


def test_logs_can_be_json(topic, table, start):
    topic.add(10)
    log = start("ingest", topic.url, table, *IDS, "--until-end", "--log-format", "json").ends()
    events = [json.loads(line) for line in log.splitlines()]
    assert any(re.search(r"consuming \S+=0", str(event)) for event in events)

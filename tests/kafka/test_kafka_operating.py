"""What a Kafka job tells its operator: its complete time, its readiness, and whose job it is."""

import json
import signal
import time

from confluent_kafka import Producer
from kafka_jobs import IDS, OFTEN, PATIENCE
from support import debezium
from support.alerts import watching
from support.live import snapshots

METRICS = ("--metrics", "127.0.0.1:0")


def now_ms():
    return time.time_ns() // 1_000_000


def test_idle_partitions_do_not_hold_the_time_back(topic, table, start, calve):
    job = start("ingest", topic.url, table, *IDS, *OFTEN).consuming()
    topic.add(10, partition=0)
    calve.run("wait", table, "--through", now_ms(), "--timeout=100s")
    table.assert_holds(topic.ids)
    commits = len(snapshots(table.path))
    job.stop()
    through = now_ms()
    calve.fails("wait", table, "--through", through, "--timeout=0s")
    start("ingest", topic.url, table, *IDS, "--until-end").ends()
    calve.run("wait", table, "--through", through, "--timeout=0s")
    assert len(snapshots(table.path)) == commits


def test_a_frozen_broker_is_told_from_an_idle_one(topic, table, start, broker, calve):
    job = start("ingest", topic.url, table, *IDS, *OFTEN, *METRICS).consuming()
    job.until(lambda: job.metric("lag_records") == 0, "no lag")
    assert job.get("/ready") == (200, "ok\n")
    with watching(job.says(r"metrics on http://(\S+)/")[1], calve.folder) as alerts:
        assert alerts.firing() == set()
        broker.process.send_signal(signal.SIGSTOP)
        try:
            frozen_at = now_ms()
            job.until(lambda: job.get("/ready")[0] == 503, "unreadiness")
            assert "source cannot be reached" in job.get("/ready")[1]
            assert job.metric("lag_records") is None and job.get("/health") == (200, "ok\n")
            job.until(lambda: alerts.firing() == {"CalveSourceUnreachable"}, "the alert")
            calve.fails("wait", table, "--through", frozen_at + 1, "--timeout=0s")
        finally:
            broker.process.send_signal(signal.SIGCONT)
        job.until(lambda: job.get("/ready")[0] == 200 and not alerts.firing(), "readiness")


def test_a_record_behind_an_open_transaction_holds_the_time_back(topic, table, start, calve):
    command = ("ingest", topic.url, table, *IDS, "--until-end")
    producer = Producer(topic.settings | {"transactional.id": topic.name})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(topic.name, '{"id": -1}', partition=0)
    assert producer.flush(PATIENCE) == 0
    topic.add(5, partition=0)
    through = now_ms()
    start(*command).ends()
    calve.fails("wait", table, "--through", through, "--timeout=0s")
    job = start(*command[:-1], *OFTEN, *METRICS).consuming()
    job.until(lambda: job.metric("lag_records") == 6, "the lag")
    job.stop()
    calve.fails("wait", table, "--through", through, "--timeout=0s")
    producer.abort_transaction(PATIENCE)
    start(*command[:-1], *OFTEN)
    calve.run("wait", table, "--through", through, "--timeout=100s")
    table.assert_holds(topic.ids)


def test_a_topic_that_is_no_longer_read_holds_the_time_back(new_topic, table, start, calve):
    first, second = new_topic("first"), new_topic("second")
    flags = (table, *IDS, "--until-end", "--job=j")
    start("ingest", f"{first.url},{second.name}", *flags).ends()
    through = now_ms()
    assert f"topic {second.name} holds" in start("ingest", first.url, *flags).ends()
    calve.fails("wait", table, "--through", through, "--timeout=0s")
    calve.run("job", table, "drop", "j", second.name)
    start("ingest", first.url, *flags).ends()
    calve.run("wait", table, "--through", through, "--timeout=0s")


def test_another_list_of_topics_is_not_a_new_job(new_topic, table, start):
    first, second = new_topic("first"), new_topic("second")
    first.add(5)
    start("ingest", first.url, table, *IDS, "--until-end").ends()
    both = ("ingest", f"{second.url},{first.name}", table, *IDS, "--until-end")
    assert f"--job {first.name}" in start(*both).ends(1)
    second.send([{"id": 5}])
    start(*both, "--job", first.name).ends()
    table.assert_holds(range(6))


def test_a_snapshot_stays_small_at_any_number_of_partitions(new_topic, table, start):
    topic = new_topic(partitions=200)
    topic.add(200)
    start("ingest", topic.url, table, *IDS, "--until-end").ends()
    assert table.offsets(topic) == topic.ends()
    assert len(json.dumps(snapshots(table.path)[-1]["summary"])) < 700


def test_a_replayed_upsert_never_replaces_a_newer_row(new_topic, table, letters, start, calve):
    topic = new_topic(partitions=1)
    changes = [(1, 0), (2, 0), (1, "?"), (2, "?"), (2, 7)]
    for id, n in changes:
        topic.send([{"id": id, "n": n}], key=json.dumps({"id": id}), headers={"h": "v"})
    flags = ("--schema=id long not null, n long", "--key=id", "--mode=upsert", "--with-metadata")
    start("ingest", topic.url, table, *flags, "--dead-letter", letters, "--until-end").ends()
    assert letters.select("decode(key), len(headers)") == [('{"id": 1}', 1), ('{"id": 2}', 1)]
    log = calve.run("replay", letters, table, "--null", "?").stderr
    assert "1 older than the table's row" in log
    assert table.select("id, n, kafka_offset") == [(1, None, 2), (2, 7, 4)]


def test_a_change_of_key_that_is_half_out_of_date_is_refused(new_topic, table, letters, start):
    topic, flags = new_topic(partitions=1), ("--format=debezium",)
    moved = debezium.event("u", {"id": 2, "n": "?"}, before={"id": 1, "n": 1})
    created = [debezium.event("c", {"id": 1, "n": n}) for n in (1, 9)]
    topic.send([created[0], moved, created[1]])
    schema = ("--schema=id long not null, n long", "--key=id", "--with-metadata")
    start(
        "ingest", topic.url, table, *flags, *schema, "--dead-letter", letters, "--until-end"
    ).ends()
    assert "refused 1" in start("replay", letters, table, *flags, "--null=?").ends(1)
    assert table.select("id, n") == [(1, 9)]

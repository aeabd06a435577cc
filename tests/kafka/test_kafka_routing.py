"""One job from Kafka into many tables. CALVE_KILLS and CALVE_SEED vary the random kills."""

import json
import os
import random
import re
import shlex
import time
from collections import defaultdict

import pytest
from kafka_jobs import OFTEN, Table
from support import debezium
from support.live import roll_back, snapshots

KILLS = int(os.environ.get("CALVE_KILLS", "10"))
SEED = int(os.environ.get("CALVE_SEED", "1"))
BY_TYPE = "w/{field:type}"


@pytest.fixture
def routed(calve, duck):
    return lambda name: Table(calve, duck, calve.folder / "w" / name.replace("-", "_"))


def test_topics_and_headers_name_tables(new_topic, routed, start, prefix):
    first, second = new_topic("first"), new_topic("second")
    first.add(5, headers={"tenant": "acme"})
    first.add(2, headers={"tenant": "globex"})
    second.add(3, headers={"tenant": "acme"})
    url = f"kafka://{first.address}/{prefix}-*"
    for _ in range(2):
        start("ingest", url, "w/{header:tenant}/{topic}", "--until-end").ends()
    routed(f"acme/{first.name}").assert_holds(range(5))
    routed(f"globex/{first.name}").assert_holds([5, 6])
    routed(f"acme/{second.name}").assert_holds(range(3))


def test_debezium_topics_get_their_own_keys_and_tombstones(new_topic, routed, start, prefix):
    for name, key in ("users", "id"), ("orders", "number"):
        topic = new_topic(f"shop.public.{name}", partitions=1)
        for op, id in ("c", 1), ("c", 2), ("u", 2), ("d", 1):
            row = {key: id, "op": op}
            event = debezium.event(op, before=row) if op == "d" else debezium.event(op, row)
            event["source"] = event["source"] | {"table": name}
            topic.send([event, *[None] * (op == "d")], key=json.dumps({key: id}))
    url = f"kafka://{topic.address}/{prefix}-shop.*"
    start("ingest", url, "w/{schema}/{table}", "--format=debezium", "--until-end").ends()
    assert routed("public/users").select("id, op") == [(2, "u")]
    assert routed("public/orders").select("number, op") == [(2, "u")]


def test_a_running_job_reads_again_for_a_table_that_was_rolled_back(topic, routed, start):
    job = start("ingest", topic.url, BY_TYPE, *OFTEN).consuming()
    for round in range(3):
        topic.send([{"id": round, "type": "a"}, {"id": round, "type": "b"}], partition=round)
        job.fills(routed("a"), round + 1)
        job.fills(routed("b"), round + 1)
    roll_back(routed("a").path, snapshots(routed("a").path)[0]["snapshot-id"])
    topic.send([{"id": 3, "type": "a"}])
    job.fills(routed("a"), 4)
    job.stop()
    routed("a").assert_holds(range(4))
    routed("b").assert_holds(range(3))


def test_a_table_of_an_earlier_job_is_taken_over_and_not_loaded_twice(topic, routed, start, calve):
    table = routed(topic.name)
    topic.add(5)
    start("ingest", topic.url, table, "--until-end").ends()
    topic.add(5)
    command = ("ingest", topic.url, "w/{topic}", "--job=all", "--until-end")
    log = start(*command).ends(1)
    table.assert_holds(range(5))
    for arguments in re.findall(r"`calve job TABLE (.*?)`", log):
        calve.run("job", table, *shlex.split(arguments))
    start(*command).ends()
    table.assert_holds(topic.ids)
    calve.run("wait", table, "--through=2026-01-01", "--timeout=0s")


def test_a_later_start_leaves_no_gap_after_a_tables_own_offsets(topic, routed, start):
    table = routed(topic.name)
    topic.add(5)
    start("ingest", topic.url, table, "--until-end").ends()
    topic.add(5)
    command = ("ingest", topic.url, "w/{topic}", "--start=latest", "--until-end")
    start(*command).ends()
    topic.add(5)
    assert "may lack the records in between" in start(*command).ends(1)
    table.assert_holds(range(5))


def test_the_tables_follow_a_job_that_is_set_back(new_topic, routed, start, calve):
    topic = new_topic(partitions=1)
    topic.add(5)
    command = ("ingest", topic.url, "w/{topic}", "--job=j", "--until-end")
    start(*command).ends()
    calve.run("job", "w/calve_job", "set", "j", f"{topic.name}/0=3")
    for _ in range(2):
        start(*command).ends()
        routed(topic.name).assert_holds([0, 1, 2, 3, 3, 4, 4])


def test_a_tombstone_with_a_binary_key_deletes_its_row(new_topic, routed, start):
    topic = new_topic(partitions=1)
    for id, key in enumerate([b"\xff\x00", b"\xfe\x00"]):
        topic.send([{"id": id}], key=key)
    topic.send([None], key=b"\xff\x00")
    flags = ("--with-metadata", "--key=kafka_key", "--mode=upsert", "--until-end")
    start("ingest", topic.url, "w/{topic}", *flags).ends()
    routed(topic.name).assert_holds([1])


def test_a_query_takes_a_run_that_has_only_deletes(new_topic, routed, start):
    topic = new_topic(partitions=1)
    flags = ("--select=select id, n + 1 as n from source", "--key=id", "--mode=upsert")
    command = ("ingest", topic.url, "w/{topic}", *flags, "--until-end")
    topic.send([{"id": 1, "n": 1}, {"id": 2, "n": 2}])
    start(*command).ends()
    topic.send([None], key='{"id": 1}')
    start(*command).ends()
    assert routed(topic.name).select("id, n") == [(2, 3)]


def test_random_kills_lose_and_double_nothing_in_any_table(topic, routed, letters, start, prefix):
    chance, types = random.Random(SEED), random.Random(SEED + 1)
    model, bad = defaultdict(list), []
    command = ("ingest", topic.url, BY_TYPE, "--commit-every=50ms", "--dead-letter", letters)

    def produce():
        """Three tables are busy, and rare ones keep appearing."""
        sent = sum(map(len, model.values()))
        names = [f"busy{id % 3}" for id in range(6)]
        names += [f"rare{types.randrange(len(model) + 1)}"] * (types.random() < 0.04)
        records = [{"id": id, "type": name} for id, name in enumerate(names, sent)]
        for record in records:
            model[record["type"]].append(record["id"])
        if types.random() < 0.02:
            bad.append(f'{{"untyped": {sent}}}')
            records.append(bad[-1])
        topic.send(records, partition=types.randrange(topic.partitions))

    with topic.flowing(produce):
        other = None
        for kill in range(KILLS):
            # A group of its own makes each process read what the one before it still reads.
            job = start(*command, "--group", f"{prefix}-{kill}")
            if kill % 4 != 2:
                job.fills(routed("busy0"), routed("busy0").count() + 1)
            time.sleep(chance.uniform(0, 0.3))
            if other:
                other.kill()
            other = job if kill % 3 == 0 else job.kill()
        if other:
            other.kill()
    start(*command, "--group", f"{prefix}-last", "--until-end").ends()

    for name, ids in model.items():
        routed(name).assert_holds(ids)
    letters.assert_holds(bad, "record_text")
    assert routed("calve_job").offsets(topic) == topic.ends()
    print(f"{KILLS} kills, {sum(map(len, model.values()))} records, {len(model)} tables")

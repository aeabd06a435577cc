"""Where a job starts, and what it does when its stored positions no longer hold."""

import json
import re
from datetime import UTC, datetime

import pytest
from kafka_jobs import HOLDING, IDS, OFTEN, follow_advice
from kafka_topics import await_markers, begin
from support import engines

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
NOON_MS = int(NOON.timestamp() * 1000)


@pytest.fixture
def drain(topic, table, start):
    """Loads the topic to its end, and gives the log."""

    def run(*options, code=0):
        return start("ingest", topic.url, table, *IDS, "--until-end", *options).ends(code)

    return run


def test_start_latest_is_kept_through_a_crash_before_the_first_rows(topic, table, start, drain):
    topic.add(30)
    start("ingest", topic.url, table, *IDS, *HOLDING, "--start", "latest").consuming().kill()
    later = topic.add(30)
    drain("--start", "latest", "--group", f"{topic.name}-again")
    table.assert_holds(later)


def test_start_latest_infers_a_schema_without_loading_old_records(topic, table, start):
    topic.add(30)
    job = start("ingest", topic.url, table, "--format", "json", *OFTEN, "--start", "latest")
    job.consuming()
    later = topic.add(30)
    job.fills(table, 30)
    job.stop()
    table.assert_holds(later)


def test_start_latest_on_an_empty_topic_keeps_the_records_it_infers_from(topic, table, start):
    job = start("ingest", topic.url, table, "--format", "json", *OFTEN, "--start", "latest")
    job.says("waiting for a message")
    job.fills(table, len(topic.add(30)))
    job.stop()
    table.assert_holds(topic.ids)


def test_start_committed_takes_over_from_a_group(topic, table, drain, prefix):
    first, second, third = (topic.add(10, partition=at) for at in range(3))
    topic.commit(prefix, {0: 4, 1: 10})
    drain("--start", "committed", "--group", prefix)
    table.assert_holds(first[4:] + second[10:] + third)


@pytest.mark.parametrize("time", [NOON.isoformat(), NOON_MS])
def test_start_at_a_time(topic, table, drain, time):
    topic.add(30, timestamp=NOON_MS - 1)
    later = topic.add(5, partition=0, timestamp=NOON_MS)
    later += topic.add(5, partition=1, timestamp=NOON_MS + 1)
    drain("--start", time)
    table.assert_holds(later)


def test_stored_positions_win_over_start(topic, table, drain):
    for where in ("earliest", "latest", "earliest"):
        topic.add(10)
        drain("--start", where)
        table.assert_holds(topic.ids)


def test_earliest_is_the_first_offset_that_is_left(topic, table, drain):
    ids = topic.add(10, partition=0)
    topic.trim({0: 6})
    drain()
    table.assert_holds(ids[6:])


def roll_back(table, snapshot):
    """Commits what Java's `rollback_to_snapshot` does: a move of the branch, and nothing else."""
    metadata, newest = table.metadata(), engines.newest_metadata(table.path)
    metadata["current-snapshot-id"] = metadata["refs"]["main"]["snapshot-id"] = snapshot
    entry = {"snapshot-id": snapshot, "timestamp-ms": metadata["last-updated-ms"]}
    metadata["snapshot-log"].append(entry)
    version = int(re.match(r"v(\d+)", newest.name)[1]) + 1
    staged = newest.with_name("staged")
    staged.write_text(json.dumps(metadata))
    staged.rename(newest.with_name(f"v{version}.metadata.json"))


def test_rolled_back_records_are_loaded_again(topic, table, drain):
    kept = topic.add(10)
    drain()
    snapshot = table.metadata()["current-snapshot-id"]
    for _ in range(3):
        topic.add(10)
        assert "rolled back" not in drain()
    roll_back(table, snapshot)
    table.assert_holds(kept)

    assert "the table was rolled back" in drain()
    table.assert_holds(topic.ids)
    assert "rolled back" not in drain()


def test_a_running_job_follows_a_rollback(topic, table, start):
    job = start("ingest", topic.url, table, *IDS, *OFTEN)
    job.fills(table, len(topic.add(10)))
    snapshot = table.metadata()["current-snapshot-id"]
    topic.add(10)
    job.fills(table, 20)
    roll_back(table, snapshot)
    topic.add(10)
    job.fills(table, 30)
    assert "rolled back" in job.stop()
    table.assert_holds(topic.ids)


@pytest.mark.parametrize("count", [3, 30, 60], ids=["shorter", "as long", "longer"])
def test_a_recreated_topic_stops_the_job(calve, topic, table, drain, count):
    old = topic.add(30)
    drain()
    topic.recreate()
    topic.add(count)

    log = drain(code=1)
    assert f"topic {topic.name} was deleted and created again" in log
    table.assert_holds(old)
    follow_advice(calve, table, log)
    drain()
    table.assert_holds(topic.ids)


def test_a_topic_recreated_under_a_running_job_stops_it(calve, topic, table, start, drain):
    job = start("ingest", topic.url, table, *IDS, *OFTEN)
    job.fills(table, len(topic.add(30)))
    job.pause()
    topic.recreate()
    topic.add(60)
    job.resume()

    log = job.ends(1)
    table.assert_holds(range(30))
    follow_advice(calve, table, log)
    drain()
    table.assert_holds(topic.ids)


def test_a_trimmed_topic_stops_the_job(calve, topic, table, drain):
    read = topic.add(10, partition=1)
    drain()
    unread, others = topic.add(10, partition=1), topic.add(5, partition=2)
    topic.trim({1: 14})

    log = drain(code=1)
    assert f"offsets 10 to 13 of topic {topic.name} partition 1 were deleted" in log
    follow_advice(calve, table, log)
    drain()
    table.assert_holds(read + unread[4:] + others)


def test_a_topic_trimmed_up_to_the_stored_offset_has_no_gap(topic, table, drain):
    topic.add(30)
    drain()
    topic.trim(topic.ends())
    topic.add(30)
    drain()
    table.assert_holds(topic.ids)


def test_an_aborted_transaction_that_was_passed_and_then_deleted_is_no_gap(
    topic, table, start, drain
):
    job = start("ingest", topic.url, table, *IDS, *OFTEN)
    job.fills(table, len(topic.add(3)))
    begin(topic, range(100, 106)).abort_transaction()
    ends = {0: 4, 1: 4, 2: 4}
    await_markers(topic, ends)
    job.until(lambda: table.offsets(topic) == ends, "a commit past the markers", pause=0.3)
    job.kill()
    topic.trim(ends)
    topic.add(3)
    drain("--group", f"{topic.name}-again")
    table.assert_holds(topic.ids)


def test_each_job_has_positions_of_its_own(calve, topic, table, drain):
    topic.add(7)
    drain("--job", "first")
    topic.add(3)
    drain("--job", "second")

    assert table.offsets(topic, "first") == {0: 3, 1: 2, 2: 2}
    assert table.offsets(topic, "second") == {0: 4, 1: 3, 2: 3}
    table.assert_holds(topic.ids[:7] + topic.ids)
    shown = calve.run("inspect", table, "jobs").stdout.decode()
    assert re.search(rf"first .*{topic.name}/0=3 {topic.name}/1=2", shown)


def test_job_set_and_drop_move_a_job(calve, topic, table, drain):
    ids = topic.add(10, partition=0)
    drain()
    calve.run("job", table, "set", topic.name, f"{topic.name}/0=7")
    drain()
    table.assert_holds(ids + ids[7:])

    calve.run("job", table, "drop", topic.name)
    assert table.jobs() == {}
    drain()
    table.assert_holds(ids + ids[7:] + ids)


def test_an_offset_past_the_end_stops_the_job(calve, topic, table, drain):
    topic.add(10, partition=0)
    drain()
    calve.run("job", table, "set", topic.name, f"{topic.name}/0=50")
    assert "ends at offset 10, before the stored offset 50" in drain(code=1)

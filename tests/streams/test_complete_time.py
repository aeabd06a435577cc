"""The time through which a folder job is complete, and `calve wait`."""

import json
import time
from datetime import UTC, datetime

from support.live import FAST, lines, metadata, numbered, roll_back, snapshots

JOB = ("ingest", "in", "t", "--job", "j")


def now_ms():
    return time.time_ns() // 1_000_000


def is_complete(calve, through, table="t"):
    with calve.start("wait", table, "--through", through, "--timeout=0s") as waiting:
        assert waiting.wait() in (0, 1)
    return waiting.returncode == 0


def test_a_load_is_complete_through_its_listing(calve, table):
    calve.write("in/a.json", numbered([1]))
    before = now_ms()
    assert not is_complete(calve, before)
    calve.run(*JOB)
    assert is_complete(calve, before) and not is_complete(calve, now_ms())
    (job,) = calve.json("inspect", "t", "jobs")
    copy = json.loads(metadata(table)["properties"]["calve.positions.main"])
    through = copy["positions"]["complete"]["j"]["through"]
    assert round(datetime.fromisoformat(job["complete_through"]).timestamp() * 1000) == through


def test_a_run_with_nothing_new_moves_the_time_with_no_snapshot(calve, table):
    calve.write("in/a.json", numbered([1]))
    calve.run(*JOB)
    before = now_ms()
    calve.run(*JOB)
    assert is_complete(calve, before) and len(snapshots(table)) == 1


def test_a_rollback_takes_the_time_back(calve, table):
    calve.write("in/a.json", numbered([1]))
    calve.run(*JOB)
    calve.write("in/b.json", numbered([2]))
    before = now_ms()
    calve.run(*JOB)
    roll_back(table, snapshots(table)[0]["snapshot-id"])
    assert not is_complete(calve, before)
    calve.run(*JOB)
    assert is_complete(calve, before)


def test_the_slowest_job_of_a_table_decides(calve):
    calve.write("in/a.json", numbered([1]))
    calve.run(*JOB)
    calve.write("other/a.json", numbered([2]))
    before = now_ms()
    calve.run("ingest", "other", "t", "--job", "k")
    assert 'job "j"' in calve.fails("wait", "t", "--through", before, "--timeout=0s")
    calve.run("wait", "t", "--through", before, "--job=k")


def test_wait_ends_when_a_stream_gets_there(calve, start):
    calve.write("in/a.json", numbered([1]))
    waiting = start("wait", "t", "--through", datetime.now(UTC).isoformat())
    waiting.logged("does not exist")
    start(*JOB, "--watch", "--settle=0s", *FAST)
    waiting.ends()
    assert calve.rows("t") == [{"id": 1}]


def test_every_table_of_a_routed_job_has_the_jobs_time(calve):
    job = ("ingest", "in", "w/{field:id}", "--job", "j")
    calve.write("in/a.json", numbered([1, 2]))
    calve.run(*job)
    calve.write("in/b.json", numbered([2]))
    before = now_ms()
    calve.run(*job)
    assert all(is_complete(calve, before, name) for name in ("w/t_1", "w/t_2", "w/{field:id}"))
    assert len(snapshots(calve.folder / "w/t_1")) == 1
    roll_back(calve.folder / "w/t_2", snapshots(calve.folder / "w/t_2")[0]["snapshot-id"])
    assert not any(is_complete(calve, before, name) for name in ("w/t_2", "w/{field:id}"))


def test_a_routed_table_waits_for_a_job_that_has_yet_to_write_to_it(calve):
    calve.write("one/a.json", numbered([1]))
    calve.write("two/a.json", numbered([2]))
    calve.run("ingest", "two", "w/{field:id}", "--job=two")
    before = now_ms()
    calve.run("ingest", "one", "w/{field:id}", "--job=one")
    assert not is_complete(calve, before, "w/t_1")
    calve.run("ingest", "two", "w/{field:id}", "--job=two")
    assert is_complete(calve, before, "w/t_1")


def test_a_file_that_is_still_growing_holds_the_time_back(calve, start):
    calve.run("create", "t", "--schema", "id long")
    calve.write("in/a.json", numbered([1]))
    through = now_ms()
    job = start(*JOB, "--watch", "--settle=1s", *FAST)
    for id in range(2, 30):
        with (calve.folder / "in/a.json").open("a") as file:
            file.write(numbered([id]))
        time.sleep(0.1)
    job.stop()
    assert is_complete(calve, through) == bool(calve.rows("t"))


def test_event_time_follows_a_column_and_counts_late_rows(calve):
    job = (*JOB, "--event-time=at", "--lateness=1h", "--report=json")
    calve.write("in/a.json", lines({"at": "2026-03-02T03:00:00Z"}, {"at": "2026-03-01T00:00:00Z"}))
    calve.run(*job)
    assert is_complete(calve, "2026-03-02T02:00:00Z")
    assert not is_complete(calve, "2026-03-02T02:10:00Z")
    calve.write("in/b.json", lines({"at": "2026-03-02T01:00:00Z"}, {"at": "2026-03-02T05:00:00Z"}))
    (report,) = json.loads(calve.run(*job).stdout)["tables"]
    assert (report["rows"], report["late_rows"]) == (2, 1)
    assert is_complete(calve, "2026-03-02T04:00:00Z")
    assert "no column" in calve.fails(*JOB, "--event-time=missing", code=2)

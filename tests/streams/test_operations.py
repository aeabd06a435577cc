"""Running a stream for long: the clock, signals, outages, metrics, logs and upkeep."""

import json
import os
import re
import select
import signal
import threading
from http.client import HTTPConnection

import pytest
from support import engines
from support.live import FAST, NEVER, PATIENCE, idle, ids, metadata, numbered, row_count, snapshots

STREAM = ("ingest", "-", "t", "--format", "json", "--schema", "id long")
METRICS = ("--metrics", "127.0.0.1:0")


def get(job, path):
    port = job.logged(r"serving metrics on http://127.0.0.1:(\d+)/")[1]
    connection = HTTPConnection("127.0.0.1", int(port), timeout=PATIENCE)
    connection.request("GET", path)
    with connection.getresponse() as reply:
        found = reply.status, reply.read().decode()
    connection.close()
    return found


def figures(job):
    samples = re.findall(r"^calve_(\w+) (\S+)$", get(job, "/metrics")[1], re.MULTILINE)
    return {name: float(value) for name, value in samples}


def properties(settings):
    return [f"--property={name}={value}" for name, value in settings.items()]


def test_idle_stream_commits_nothing(start, table):
    job = start(*STREAM, *FAST)
    job.logged("created ")
    idle()
    assert snapshots(table) == []
    job.send(numbered([1]))
    job.committed(1)
    before = metadata(table)
    job.send("\n")
    idle()
    job.stop()
    assert metadata(table) == before


def test_flood_does_not_hold_commits_back(start, table):
    job = start(*STREAM, *FAST)
    enough, blocks = threading.Event(), []

    def flood():
        block = numbered(range(1000))
        while not enough.is_set():
            job.send(block)
            blocks.append(1000)

    sender = threading.Thread(target=flood)
    sender.start()
    try:
        job.until(lambda: len(snapshots(table)) >= 3)
    finally:
        enough.set()
        sender.join()
    job.close()
    assert row_count(table) == sum(blocks)


def test_end_of_input_commits_the_last_record(calve):
    calve.run(*STREAM, *NEVER, stdin=numbered(range(1000)).rstrip())
    assert ids(calve) == list(range(1000))


def test_signal_loses_nothing_that_lies_in_the_pipe(calve, start, table):
    job = start(*STREAM, *NEVER)
    job.logged("created ")
    # The write returns as its last bytes enter the pipe, which is then nearly full.
    job.send(numbered(range(200_000)))
    job.stop()
    assert row_count(table) == 200_000


def test_signal_leaves_out_a_record_that_is_not_whole(calve, start):
    job = start("ingest", "-", "t", "--format", "csv", "--schema", "id long", *NEVER)
    job.logged("created ")
    job.send("id\n1\n2\n34")
    job.process.send_signal(signal.SIGINT)
    job.ends()
    assert ids(calve) == [1, 2]


def test_signal_ends_a_stream_whose_named_pipe_has_no_writer(calve, start):
    os.mkfifo(calve.folder / "pipe")
    job = start("ingest", "pipe", *STREAM[2:], *FAST)
    job.logged("created ")
    job.stop()
    assert ids(calve) == []


@pytest.fixture(params=["data", "metadata"])
def outage(request, calve):
    """A file that stands where the table's data or its manifests must go, until it is removed."""
    blocker = calve.folder / calve.write("store", "")
    place = {f"write.{request.param}.path": f"{blocker.as_uri()}/files"}
    calve.run("create", "t", "--schema", "id long", *properties(place))
    return blocker


def test_outage_of_the_store_is_waited_out(calve, start, outage):
    job = start(*STREAM, "--dead-letter", "bad", *FAST)
    job.send(numbered([1, 2]))
    job.logged("trying again: .*store")
    job.send(numbered([3]))
    outage.unlink()
    job.committed(3)
    job.close()
    assert ids(calve) == [1, 2, 3]
    assert calve.rows("bad") == []


def test_outage_holds_the_source_back(start, table, outage):
    job = start(*STREAM, "--memory", "32MiB", *FAST)
    block, sent = numbered(range(40)).encode(), 0
    job.send(block)
    job.logged("trying again")
    # A block is small enough to enter the pipe whole, once the pipe has any room.
    while select.select([], [job.process.stdin], [], 1)[1]:
        job.send(block)
        sent += 1
        assert sent * len(block) < 32 << 20
    outage.unlink()
    job.close()
    assert row_count(table) == 40 * (sent + 1)


@pytest.mark.usefixtures("outage")
def test_outage_shows_in_the_metrics(start):
    job = start(*STREAM, *METRICS, *FAST)
    job.send(numbered([1]))
    job.logged("(?s)trying again.*trying again")
    assert figures(job)["retries_total"] >= 1
    assert figures(job)["rows_total"] == 0


@pytest.mark.usefixtures("outage")
def test_second_signal_gives_up_on_an_outage(calve, start):
    job = start(*STREAM, *FAST)
    job.send(numbered([1]))
    job.logged("trying again")
    job.process.send_signal(signal.SIGINT)
    job.logged("a second signal exits at once")
    job.stop(signal.SIGTERM, code=130)
    assert ids(calve) == []


def test_metrics_count_what_was_sent(calve, start):
    job = start(*STREAM, *METRICS, "--dead-letter", "bad", *FAST)
    assert get(job, "/health") == (200, "ok\n")
    assert get(job, "/")[0] == 404
    assert {name for name, value in figures(job).items() if value} == {"ready", "source_up"}
    sent = numbered([1, "x", 3])
    job.send(sent)
    job.until(lambda: figures(job)["commit_seconds_sum"] and figures(job)["read_bytes_total"])
    found = figures(job)
    assert found.pop("commit_seconds_sum") > 0 and found.pop("memory_bytes") >= 0
    (file,) = calve.json("inspect", "t", "files")
    assert found == {
        "rows_total": 2,
        "deletes_total": 0,
        "inserted_rows_total": 0,
        "updated_rows_total": 0,
        "deleted_rows_total": 0,
        "read_bytes_total": len(sent),
        "written_bytes_total": file["file_size_in_bytes"],
        "dead_letters_total": 1,
        "late_rows_total": 0,
        "retries_total": 0,
        "fences_total": 0,
        "ready": 1,
        "source_up": 1,
        "commit_seconds_count": 1,
    }


def test_json_logs_are_one_object_to_a_line(calve):
    flags = (*METRICS, *NEVER, "--log-format", "json")
    log = calve.fails(*STREAM, *flags, stdin=numbered([1, "x\n\x1b"]))
    *earlier, error = map(json.loads, log.splitlines())
    assert [(entry["level"], entry["message"].split()[0]) for entry in earlier] == [
        ("INFO", "serving"),
        ("INFO", "created"),
        ("INFO", "committed"),
    ]
    assert (error["level"], error["kind"]) == ("ERROR", "BadInput")
    assert "stdin line 2" in error["message"]
    assert "--dead-letter" in error["hint"]
    assert all(entry["timestamp"].endswith("Z") for entry in [*earlier, error])


SMALL_RETENTION = {
    "history.expire.min-snapshots-to-keep": 5,
    "history.expire.max-snapshot-age-ms": 1,
    "write.metadata.previous-versions-max": 3,
    "commit.manifest.min-count-to-merge": 4,
}


def commit_each(job, ids):
    for before, id in enumerate(ids):
        job.send(numbered([id]))
        job.until(lambda before=before: job.log.count("committed 1 row") > before)


def test_history_levels_off(start, table, duck):
    sizes = []
    for first in (0, 30, 60):
        job = start(*STREAM, *properties(SMALL_RETENTION), "--commit-every", "1ms")
        commit_each(job, range(first, first + 30))
        # Compaction runs beside the commits, so the table is at rest only once the job has ended.
        job.close()
        operations = [snapshot["summary"]["operation"] for snapshot in snapshots(table)]
        # A commit keeps five snapshots beside its own. A compaction after it expires none.
        assert operations[5] == "append" and set(operations[6:]) <= {"replace"}
        versions = [file for file in table.glob("metadata/v*.json") if file.stat().st_size]
        assert len(versions) == 4
        assert len(list(table.glob("metadata/snap-*.avro"))) == len(operations)
        assert len(list(table.glob("metadata/*-m*.avro"))) <= 3 * len(operations)
        sizes.append(engines.newest_metadata(table).stat().st_size / len(operations))
    assert sizes[-1] < 1.5 * sizes[0]
    assert sorted(row["id"] for row in engines.DuckDb(duck).rows(table)) == list(range(90))
    opened = engines.open_table(table)
    counts = [opened.scan(snapshot_id=s["snapshot-id"]).count() for s in snapshots(table)]
    assert sorted(set(counts))[-4:] == [87, 88, 89, 90]


@pytest.mark.parametrize("name", ["calve.maintain", "gc.enabled"])
def test_table_can_forbid_expiry(start, table, name):
    job = start(*STREAM, *properties(SMALL_RETENTION | {name: "false"}), "--commit-every", "1ms")
    commit_each(job, range(10))
    assert len(snapshots(table)) == 10

"""What a table stores of its jobs, `inspect jobs` and `calve job`."""

import json

import fastavro
import pyarrow as pa
import pytest
from support.live import expire, ids, load, metadata, numbered, publish, roll_back, snapshots

JOB = ("ingest", "in", "t", "--job", "files")


def jobs(calve):
    return {job["job"]: job["positions"] for job in calve.json("inspect", "t", "jobs")}


def load_file(calve, id):
    calve.write(f"in/{id}.json", numbered([id]))
    calve.run(*JOB)


def append_as_another_engine(calve, table, id):
    """A snapshot with no positions, which leaves the table's properties as they were."""
    before = metadata(table)["properties"]
    load(calve, [id])
    history = snapshots(table)
    del history[-1]["summary"]["calve.positions"]
    history[-1]["summary"]["engine-name"] = "spark"
    publish(table, {"snapshots": history, "properties": before})


def test_stored_form_of_a_folder_job(calve, table):
    load_file(calve, 1)
    (snapshot,) = snapshots(table)
    (segment,) = table.glob("_calve/ledgers/*")
    positions = {"files": {"ledger": segment.name}}
    assert jobs(calve) == positions
    assert json.loads(snapshot["summary"]["calve.positions"]) == {"version": 2}
    with open(snapshot["manifest-list"].removeprefix("file://"), "rb") as manifests:
        listed = json.loads(fastavro.reader(manifests).metadata["calve.positions"])
    through = listed["complete"]["files"]["through"]
    assert listed == {"version": 2, "jobs": positions, "complete": {"files": {"through": through}}}
    assert json.loads(metadata(table)["properties"]["calve.positions.main"]) == {
        "snapshot-id": str(snapshot["snapshot-id"]),
        "sequence-number": 1,
        "timestamp-ms": snapshot["timestamp-ms"],
        "positions": listed,
    }
    (pin,) = metadata(table)["statistics"]
    assert pin["statistics-path"].endswith(str(segment.resolve())) and pin["snapshot-id"] < -1
    file = (calve.folder / "in/1.json").resolve()
    stamp = [file.stat().st_size, file.stat().st_mtime_ns // 1000]
    blob = segment.read_bytes()[len(b"PFA1") : -pin["file-footer-size-in-bytes"]]
    with pa.input_stream(pa.py_buffer(blob), compression="zstd") as ledger:
        stored = json.loads(ledger.read())
    loaded_at = stored["files"][0][1][1]
    assert stamp[1] // 1000 <= through <= loaded_at <= snapshot["timestamp-ms"]
    assert stored == {"version": 2, "files": [[str(file), [stamp, loaded_at]]], "absorbed": {}}


def test_table_with_no_job_stores_no_positions(calve, table):
    load(calve, [1])
    assert jobs(calve) == {}
    assert "calve.positions" not in json.dumps(metadata(table))


def test_set_moves_only_the_named_positions(calve):
    load(calve, [1])
    calve.run("job", "t", "set", "a", "x/0=5", "x/1=6")
    calve.run("job", "t", "set", "b", "x/0=7")
    calve.run("job", "t", "set", "a", "x/1=2")
    load(calve, [2])
    assert jobs(calve) == {"a": {"x/0": "5", "x/1": "2"}, "b": {"x/0": "7"}}
    assert b"x/0=5 x/1=2" in calve.run("inspect", "t", "jobs").stdout
    assert ids(calve) == [1, 2]


def test_drop_takes_a_topic_or_a_whole_job(calve):
    load(calve, [1])
    calve.run("job", "t", "set", "a", "x/0=1", "x/1=2", "xy/0=3")
    calve.run("job", "t", "set", "b", "x/0=4")
    calve.run("job", "t", "drop", "a", "x")
    assert jobs(calve) == {"a": {"xy/0": "3"}, "b": {"x/0": "4"}}
    calve.run("job", "t", "drop", "a")
    assert jobs(calve) == {"b": {"x/0": "4"}}


def test_dropped_folder_job_loads_its_files_again(calve):
    load_file(calve, 1)
    calve.run("job", "t", "drop", "files")
    assert jobs(calve) == {}
    calve.run(*JOB)
    assert ids(calve) == [1, 1]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("drop other", 1, 'no job "other"'),
        ("drop a y", 1, 'no topic "y"'),
        ("set a x=1", 2, "TOPIC/PARTITION=OFFSET"),
        ("set a x/0=-1", 2, "TOPIC/PARTITION=OFFSET"),
        ("set a x/0=soon", 2, "TOPIC/PARTITION=OFFSET"),
    ],
)
def test_wrong_job_command_changes_nothing(calve, table, words, code, message):
    load(calve, [1])
    calve.run("job", "t", "set", "a", "x/0=1")
    before = metadata(table)
    assert message in calve.fails("job", "t", *words.split(), code=code)
    assert metadata(table) == before


def test_property_stands_in_when_another_engine_expires_our_snapshots(calve, table):
    load_file(calve, 1)
    append_as_another_engine(calve, table, 2)
    expire(table, keep=1)
    load_file(calve, 3)
    assert ids(calve) == [1, 2, 3]


def forget_earlier_versions(table):
    publish(table, {"metadata-log": []})


def roll_back_and_expire(calve, table):
    """Leaves ids 0 to 2 in another engine's snapshot. The job's last commit had id 3."""
    load(calve, [0])
    load_file(calve, 1)
    append_as_another_engine(calve, table, 2)
    load_file(calve, 3)
    kept = snapshots(table)[2]
    roll_back(table, kept["snapshot-id"])
    publish(table, {"snapshots": [kept], "snapshot-log": metadata(table)["snapshot-log"][-1:]})


def test_earlier_versions_show_the_positions_after_a_rollback_and_an_expiry(calve, table):
    roll_back_and_expire(calve, table)
    calve.run(*JOB)
    assert ids(calve) == [0, 1, 2, 3]


def test_job_stops_when_its_positions_cannot_be_known(calve, table):
    roll_back_and_expire(calve, table)
    forget_earlier_versions(table)
    assert jobs(calve) == {"files": None}
    assert "calve job" in calve.fails(*JOB)
    assert ids(calve) == [0, 1, 2]
    calve.run("job", "t", "drop", "files")
    calve.run(*JOB)
    assert ids(calve) == [0, 1, 1, 2, 3]


def test_confirm_goes_on_from_the_last_commit(calve, table):
    load_file(calve, 1)
    assert "nothing to confirm" in calve.fails("job", "t", "confirm", "files")
    before = metadata(table)["properties"]
    calve.run("ingest", "-", "t", "--mode", "overwrite", stdin=numbered([1]))
    publish(table, {"properties": before})
    append_as_another_engine(calve, table, 2)
    expire(table, keep=1)
    forget_earlier_versions(table)
    assert "calve job TABLE confirm" in calve.fails(*JOB)
    calve.run("job", "t", "confirm", "files")
    load_file(calve, 3)
    assert ids(calve) == [1, 2, 3]

"""Opens and resumes what each release wrote, and refuses what a newer one may write.

`make.py` says what is in each table.
"""

import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from pyiceberg.table import StaticTable
from released import jobs
from released.jobs import FOLDER_JOB, FOLLOW, LETTERS, OVERWRITE, SOURCE, TABLE, rows
from support.fakes.bucket import Bucket
from support.kafka import Broker

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/people.cursor"))
assert RELEASES
IDS = [2, 3, 10, 11, 12, 20, 30, 31, 32, 33]


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(autouse=True)
def bucket(release, calve, monkeypatch):
    """Puts the release's files back."""
    with Bucket() as bucket:
        for name in [name for name in os.environ if name.startswith(("AWS_", "PYICEBERG_"))]:
            monkeypatch.delenv(name)
        for name, value in jobs.environment(bucket).items():
            monkeypatch.setenv(name, value)
        for file in filter(Path.is_file, (release / "lake").rglob("*")):
            bucket.put(str(file.relative_to(release / "lake")), file.read_bytes())
        shutil.copy(release / "people.cursor", calve.folder)
        inbox = shutil.copytree(release / "inbox", calve.folder / "inbox")
        jobs.set_times(inbox)
        jobs.move_inbox(bucket, jobs.INBOX, inbox.resolve())
        yield bucket


@pytest.fixture(scope="module")
def broker(release, tmp_path_factory):
    """The broker that the release read, with two more records."""
    folder = tmp_path_factory.mktemp("kafka")
    with tarfile.open(release / "kafka.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    with Broker(folder) as broker:
        jobs.produce(broker, 13, 14)
        yield broker


def newest(bucket, table=TABLE):
    """The key of a table's metadata file."""
    folder = f"{table.removeprefix('s3://lake/')}/metadata"
    return f"{folder}/v{int(bucket.objects[f'{folder}/version-hint.text'][0])}.metadata.json"


def column(bucket, name="id", table=TABLE):
    """As PyIceberg reads it."""
    properties = {"s3.endpoint": bucket.url, "s3.region": "us-east-1"}
    opened = StaticTable.from_metadata(f"s3://lake/{newest(bucket, table)}", properties)
    return sorted(opened.scan().to_arrow()[name].to_pylist())


def expire_elsewhere(bucket):
    """As if another engine had committed no rows, and then expired all of Calve's snapshots."""
    metadata = json.loads(bucket.objects[newest(bucket)][0])
    head = max(metadata["snapshots"], key=lambda snapshot: snapshot["sequence-number"])
    number, time = head["sequence-number"] + 1, head["timestamp-ms"] + 1
    entry = {"snapshot-id": 7, "timestamp-ms": time}
    other = {"parent-snapshot-id": head["snapshot-id"], "sequence-number": number}
    metadata |= {
        "snapshots": [head | entry | other | {"summary": {"operation": "append"}}],
        "snapshot-log": [entry],
        "current-snapshot-id": 7,
        "refs": {"main": {"snapshot-id": 7, "type": "branch"}},
        "last-sequence-number": number,
        "last-updated-ms": time,
    }
    bucket.put(newest(bucket), json.dumps(metadata).encode())


@pytest.fixture(params=["history", "copy", "maintained"])
def positions(request, calve, bucket):
    """Each way in which a job may find its positions."""
    if request.param == "copy":
        expire_elsewhere(bucket)
    elif request.param == "maintained":
        calve.run("compact", TABLE)
        calve.run("expire", TABLE, "--older-than=0s", "--keep=1")


def test_it_opens(calve, bucket):
    assert sorted(row["id"] for row in calve.rows(TABLE)) == column(bucket) == IDS
    calve.run("verify", TABLE)


def test_the_follower_resumes(calve):
    assert calve.json(*FOLLOW) == [{"id": 33, "loc": "inbox"}]
    calve.run("ingest", "-", TABLE, stdin=rows("oslo", 4))
    assert calve.json(*FOLLOW) == [{"id": 4, "loc": "oslo"}]


def test_the_folder_job_resumes_and_delivers_its_dead_letter(calve, bucket, positions):
    def letters():
        return [json.loads(text)["id"] for text in column(bucket, "record_text", LETTERS)]

    assert letters() == ["delivered"]
    calve.write("inbox/e.jsonl", rows("inbox", 34))
    for _ in range(2):
        calve.run(*FOLDER_JOB)
        assert column(bucket) == [*IDS, 34]
        assert letters() == ["delivered", "pending"]


def test_the_kafka_job_resumes(calve, bucket, broker, positions):
    calve.run(*jobs.kafka_job(broker))
    assert column(bucket) == sorted([*IDS, 13, 14])


def test_the_overwrite_replaces_only_what_it_had_not(calve, bucket, positions):
    calve.run(*OVERWRITE, stdin=rows("oslo", 4) + rows("lima", 5) + rows("kafka", 6))
    assert column(bucket) == sorted({*IDS, 4, 5, 6} - {2})


def test_the_relay_resumes(calve, start, bucket, positions):
    calve.run("ingest", "-", SOURCE, stdin=rows("relay", 21))
    relay = start(*jobs.RELAY)
    relay.logged("committed 1 row")
    relay.stop()
    assert column(bucket) == sorted([*IDS, 21])


def test_a_newer_ledger_stops_its_job(calve, bucket):
    jobs.edit(bucket, "_calve/ledgers/", '"version":', '"version":9')
    calve.write("inbox/e.jsonl", rows("inbox", 34))
    assert re.search(r"of version 9\d", calve.fails(*FOLDER_JOB))
    assert column(bucket) == IDS


@pytest.mark.parametrize("release", RELEASES[:1], ids=["0.1.0"], indirect=True)
def test_a_newer_overwrite_file_stops_its_job(calve, bucket):
    jobs.edit(bucket, "_calve/overwrites/", '"version":', '"version":9')
    assert re.search(r"of version 9\d", calve.fails(*OVERWRITE, stdin=rows("lima", 5)))
    assert column(bucket) == IDS


@pytest.mark.parametrize("only_the_copy", [False, True])
def test_newer_positions_stop_every_writer_and_no_reader(calve, bucket, only_the_copy):
    if only_the_copy:
        expire_elsewhere(bucket)
    jobs.edit(bucket, newest(bucket), r"\"version\":", r"\"version\":9")
    before = newest(bucket)
    for command in FOLDER_JOB, ("ingest", "-", TABLE), ("compact", TABLE):
        assert re.search(r"of version 9\d", calve.fails(*command, stdin=rows("lima", 5)))
    assert newest(bucket) == before
    assert sorted(row["id"] for row in calve.rows(TABLE)) == IDS


def test_a_newer_copy_is_not_replaced_by_what_the_history_says(calve, bucket):
    copy = r"\"positions\":{\"version\":"
    jobs.edit(bucket, newest(bucket), copy, copy + r"9,\"unclear\":0,\"was\":")
    before = newest(bucket)
    assert "of version 9" in calve.fails("ingest", "-", TABLE, stdin=rows("lima", 5))
    assert newest(bucket) == before


def test_a_newer_cursor_is_refused_and_left_alone(calve):
    cursor = calve.folder / "people.cursor"
    newer = '{"version": 9, "places": []}'
    cursor.write_text(newer)
    assert "needs a newer Calve" in calve.fails(*FOLLOW)
    assert cursor.read_text() == newer

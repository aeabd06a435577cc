"""What upserts leave in a table's metadata, read without Calve."""

from collections import Counter
from functools import cache
from typing import NamedTuple

import fastavro
import pyarrow.parquet as pq
import pytest

from support.live import metadata, snapshots

BY_EQUALITY = "--property=calve.upsert.deletes=equality"
BY_POSITION = "--property=calve.upsert.deletes=position"
EACH_KIND_OF_DELETE = pytest.mark.parametrize(
    "deletes", [BY_POSITION, BY_EQUALITY], ids=["position", "equality"]
)

# These are the values of `content` in a manifest, and of `status` for a file that was removed.
DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)
REMOVED = 2


class Counts(NamedTuple):
    inserted: int = 0
    updated: int = 0
    deleted: int = 0


def counts_of(snapshot):
    """The counts in the summary of an upsert, or `None` for any other snapshot."""
    found = [snapshot["summary"].get(f"calve.{name}-rows") for name in Counts._fields]
    return None if found == [None] * 3 else Counts(*map(int, found))


def upsert_counts(table):
    """The counts of each upsert, from the oldest to the newest."""
    return [counts for counts in map(counts_of, snapshots(table)) if counts is not None]


def total_counts(table):
    return Counts(*map(sum, zip(*upsert_counts(table), strict=True)))


def commit(job, table, text):
    """Sends text to a stream, and waits for its upsert. A short text arrives in one piece."""
    before = len(upsert_counts(table))
    job.send(text)
    job.until(lambda: len(upsert_counts(table)) > before)


def local(location):
    return location.removeprefix("file:").removeprefix("//")


@cache
def avro_records(location):
    with open(local(location), "rb") as file:
        return list(fastavro.reader(file))


def live_files(snapshot, content):
    return [
        entry["data_file"]
        for manifest in avro_records(snapshot["manifest-list"])
        for entry in avro_records(manifest["manifest_path"])
        if entry["status"] != REMOVED and entry["data_file"]["content"] == content
    ]


def head(table):
    found = metadata(table)
    return next(s for s in found["snapshots"] if s["snapshot-id"] == found["current-snapshot-id"])


@cache
def named_data_files(location):
    return set(pq.ParquetFile(local(location)).read(["file_path"])["file_path"].to_pylist())


def delete_files_per_data_file(snapshot):
    """Counts the position delete files or vectors of each data file. Each must name only one."""
    found = Counter()
    for file in live_files(snapshot, POSITION_DELETES):
        if file["file_format"].lower() == "puffin":
            found[file["referenced_data_file"]] += 1
        else:
            (data_file,) = named_data_files(file["file_path"])
            found[data_file] += 1
    return found


def assert_no_equality_deletes(table):
    """Checks the manifests of every snapshot that the table has."""
    assert snapshots(table)
    for snapshot in snapshots(table):
        assert not live_files(snapshot, EQUALITY_DELETES), snapshot

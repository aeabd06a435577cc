"""Compaction stays near `--memory` when the keys that are deleted are many times as large."""

import hashlib

from support.upserts import BY_EQUALITY

KEYS = 300_000


def key(number):
    return hashlib.sha256(b"%d" % number).hexdigest() * 8


def test_more_equality_deletes_than_fit_in_memory(calve, lake):
    lake.create(BY_EQUALITY, schema="id string not null, age int")
    for age, step in enumerate([1, 2, 3, 5]):
        lines = "".join(f"{key(number)},{age}\n" for number in range(0, KEYS, step))
        options = ("--format=csv", "--no-header", "--mode", "upsert" if age else "append")
        calve.run("ingest", "-", lake.path, *options, stdin=lines)
    deleted_mb = sum(file["record_count"] for file in lake.files("deletes")) * len(key(0)) / 1e6
    assert deleted_mb > 150

    # A debug build peaks at 155 to 175 MB. Holding the keys would add 150.
    assert calve.peak_mb("compact", lake.path, "--memory=32MB") < 230
    assert not lake.files("deletes")
    assert sum(file["record_count"] for file in lake.files()) == KEYS
    assert int(lake.run("read", "--where", "age = 3", "--count").stdout) == KEYS // 5


def test_large_row_groups_are_read_one_at_a_time(calve, lake):
    lake.create("--property=write.parquet.compression-codec=none", schema="id string not null")
    for first in range(0, 480_000, 80_000):
        lines = "".join(f"{key(number)}\n" for number in range(first, first + 80_000))
        calve.run("ingest", "-", lake.path, "--format=csv", "--no-header", stdin=lines)
    assert min(file["file_size_in_bytes"] for file in lake.files()) > 40e6
    # It peaks near 170 MB, or 200 if the allocator is slow to reuse a row group's memory. Reading
    # two ahead would add 80.
    assert calve.peak_mb("compact", lake.path, "--memory=32MB", "--sort-by=id") < 225

"""Which engine reads which kind of delete. The manual's table must say what these tests show."""

import pytest
from support import upserts
from support.lake import people, person
from upsert_model import apply
from upsert_readers import ENGINES, Reading

pytestmark = [
    pytest.mark.parametrize("version", [2, 3]),
    pytest.mark.parametrize("partitioning", [None, "loc"]),
]


def upsert(lake, version, partitioning, *options):
    """Replaces, moves, deletes and adds rows in two commits. Returns what a reader must find."""
    layout = [f"--partition-by={partitioning}"] if partitioning else []
    rows = lake.create(f"--format-version={version}", *layout, *options).append_each([range(30)])
    for changes in [
        [("u", person(1, 30)), ("u", person(2) | {"loc": "rome"}), ("d", person(3))],
        [("u", row) for row in people([1, 4, 40], 50)] + [("d", person(6)), ("d", person(99))],
    ]:
        lake.change(changes)
        rows, _ = apply(rows, changes)
    return Reading.of(rows)


def test_every_engine_reads_the_default(lake, readers, version, partitioning):
    expected = upsert(lake, version, partitioning)
    upserts.assert_no_equality_deletes(lake.path)
    deletes = upserts.live_files(upserts.head(lake.path), upserts.POSITION_DELETES)
    assert {file["file_format"].lower() for file in deletes} == {
        {2: "parquet", 3: "puffin"}[version]
    }
    for engine in ENGINES:
        assert readers.read(engine, lake.path) == expected, engine


def test_only_some_engines_read_equality_deletes(lake, readers, version, partitioning):
    expected = upsert(lake, version, partitioning, upserts.BY_EQUALITY)
    assert upserts.live_files(upserts.head(lake.path), upserts.EQUALITY_DELETES)
    for engine in ("spark", "duckdb"):
        assert readers.read(engine, lake.path) == expected, engine
    for engine in ("pyiceberg", "polars"):
        with pytest.raises(ValueError, match="does not yet support equality deletes"):
            readers.read(engine, lake.path)

    found = readers.read("clickhouse", lake.path)
    if partitioning:
        # ClickHouse ignores an equality delete that applies to all partitions, with no error.
        assert found.rows > expected.rows and found.count > expected.count
    else:
        assert found == expected

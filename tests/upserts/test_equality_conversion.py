"""A table that already has equality deletes takes upserts, and upkeep makes it readable."""

import json
import os
from pathlib import Path

import pytest
from relocation import relocate
from support import upserts
from support.lake import Lake, bag, json_lines, people, person
from support.live import snapshots
from support.model import jsonable
from upsert_model import apply, events
from upsert_readers import pyiceberg_rows

# Each table that Flink wrote has its key, a change that keeps a row's key, and one that does not.
FLINK_TABLES = {
    "v2_delete_equality": (["id"], {"data": "new"}, {"id": 77}),
    "v2_delete_equality_partitioned": (["s", "d"], {"i": 77}, {"s": "new"}),
    "v2_delete_equality_partition_evolution": (["s", "d"], {"i": 77}, {"s": "new"}),
}


def equality_deletes(snapshot):
    return {file["file_path"] for file in upserts.live_files(snapshot, upserts.EQUALITY_DELETES)}


def upsert_and_convert(lake, start, rows, key, first, second, *flags):
    """Commits `first` in a load with no upkeep, and `second` in a stream that has upkeep."""
    old = upserts.head(lake.path)
    old_deletes = equality_deletes(old)
    with pytest.raises(ValueError, match="equality deletes"):
        pyiceberg_rows(lake.path)

    lake.change(first)
    rows, counts = apply(rows, first, key)
    assert upserts.upsert_counts(lake.path) == [counts]
    assert lake.rows() == bag(rows)

    job = start("ingest", "-", lake.path, "--format=debezium", "--commit-every=10ms", *flags)
    # A stream starts its upkeep after its third commit.
    for _ in range(3):
        upserts.commit(job, lake.path, json_lines(events(second)))
        rows, counts = apply(rows, second, key)
        assert upserts.upsert_counts(lake.path)[-1] == counts
    job.until(lambda: not equality_deletes(upserts.head(lake.path)))
    job.close()
    assert bag(jsonable(pyiceberg_rows(lake.path))) == bag(rows)
    for snapshot in snapshots(lake.path):
        if snapshot["sequence-number"] > old["sequence-number"]:
            assert equality_deletes(snapshot) <= old_deletes


def upsert_people_and_convert(lake, start):
    """The table has the ids 0 to 29. Then 1 and 2 were replaced, and 3 and 4 were deleted."""
    rows = [*people([0, *range(5, 30)]), person(1, 30), person(2, 30) | {"loc": "rome"}]
    first = [("u", person(1, 40)), ("u", person(3, 40)), ("d", person(4)), ("d", person(5))]
    upsert_and_convert(lake, start, rows, ["id"], first, [("u", person(2, 50)), ("d", person(6))])


def test_a_table_from_before_position_deletes_were_the_default(lake, start):
    """Calve wrote the kept table when all its upserts were by equality. Never regenerate it."""
    relocate(Path(__file__).with_name("equality-table"), lake.path)
    upsert_people_and_convert(lake, start)


@pytest.mark.parametrize("version", [2, 3])
def test_a_table_that_leaves_the_equality_mode(calve, lake, start, version):
    lake.create("--partition-by=loc", f"--format-version={version}", upserts.BY_EQUALITY)
    lake.ingest(people(range(30)))
    lake.upsert([person(1, 30), person(2, 30) | {"loc": "rome"}])
    lake.delete([3, 4])
    calve.run("sql", f"alter table '{lake.path}' reset ('calve.upsert.deletes')")
    upsert_people_and_convert(lake, start)


@pytest.mark.skipif("CALVE_TEST_TABLES" not in os.environ, reason="CALVE_TEST_TABLES is not set")
@pytest.mark.parametrize("name", FLINK_TABLES)
def test_a_table_that_flink_wrote(calve, start, name):
    samples, lake = Path(os.environ["CALVE_TEST_TABLES"]), Lake(calve, calve.folder / "t")
    relocate(samples / name, lake.path)
    rows = [json.loads(line) for line in (samples / f"{name}.jsonl").read_text().splitlines()]
    key, new_value, new_key = FLINK_TABLES[name]
    first = [("u", rows[0] | new_value)]
    second = [("u", rows[0] | new_key)]
    upsert_and_convert(lake, start, rows, key, first, second, "--maintain")

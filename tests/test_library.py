"""The crates' examples, checked against PyIceberg."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from support.calve import Calve
from support.engines import open_table
from support.live import Running

ROOT = Path(__file__).parent.parent
PEOPLE = [{"id": 1, "name": "Ada"}, {"id": 2, "name": "Grace"}, {"id": 3, "name": None}]
PLACES = pa.schema([("id", pa.int64()), ("loc", pa.string())])


@pytest.fixture
def example(tmp_path):
    """Gives an example by its name. `scripts/dev test` builds them."""
    folder = Path(os.environ["CARGO_TARGET_DIR"]) / "debug" / "examples"
    return lambda name: Calve(folder / name, tmp_path)


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """PyIceberg's table `db.places`, in a catalog that is also the examples' default."""
    settings = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": tmp_path.as_uri()}
    for name, value in settings.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__DEFAULT__{name.upper()}", value)
    catalog = SqlCatalog("default", **settings)
    catalog.create_namespace("db")
    table = catalog.create_table("db.places", PLACES)
    with table.update_spec() as spec:
        spec.add_identity("loc")
    return table


def add(table, ids):
    """Appends rows, and gives the lines that a follower prints for them, sorted."""
    rows = [{"id": id, "loc": ["oslo", "lima", None][id % 3]} for id in ids]
    table.append(pa.Table.from_pylist(rows, PLACES))
    return sorted([*map(str, ids), f"snapshot {table.current_snapshot().snapshot_id}"])


def test_append_creates_a_table_and_then_adds_to_it(example, tmp_path):
    for runs in (1, 2):
        printed = example("append").run("db/people").stdout.decode()
        table = open_table(tmp_path / "db" / "people")
        assert table.scan().to_arrow().to_pylist() == PEOPLE * runs
        assert printed == f"snapshot {table.current_snapshot().snapshot_id}\n"
        assert len(table.snapshots()) == runs
        assert table.schema().find_field("id").required


def test_append_refuses_a_table_with_other_columns(example, theirs):
    assert "its schema is `id long, loc string`" in example("append").fails("db.places")
    assert theirs.refresh().snapshots() == []


def test_follow_prints_each_commit_and_resumes(example, theirs, tmp_path):
    def prints(running, lines, after=0):
        running.until(lambda: len(running.printed) >= after + len(lines))
        assert sorted(running.printed[after:]) == lines
        assert running.printed[-1].startswith("snapshot")

    first = add(theirs, range(5))
    follower = Running(example("follow"), ["db.places"], tmp_path)
    try:
        prints(follower, first)
        prints(follower, add(theirs, range(5, 9)), after=len(first))
    finally:
        follower.kill()

    missed = add(theirs, range(9, 12))
    follower = Running(example("follow"), ["db.places", follower.printed[-1].split()[1]], tmp_path)
    try:
        prints(follower, missed)
    finally:
        follower.kill()


def test_manifests_counts_what_pyiceberg_reads(example, theirs):
    for first in (0, 10, 20):
        add(theirs, range(first, first + 10))
    theirs.delete("loc = 'lima' or id = 3")

    expected = []
    for manifest in theirs.current_snapshot().manifests(theirs.io):
        partitions = defaultdict(list)
        for entry in manifest.fetch_manifest_entry(theirs.io):
            partitions[entry.data_file.partition[0] or "NULL"].append(entry.data_file)
        expected.append(f"data {manifest.manifest_path}")
        for loc, files in sorted(partitions.items()):
            records = sum(file.record_count for file in files)
            size = sum(file.file_size_in_bytes for file in files)
            expected.append(f"  files={len(files)} records={records} bytes={size} loc={loc}")

    printed = example("manifests").run(theirs.metadata_location).stdout.decode()
    assert printed.splitlines() == expected
    assert sum(map(int, re.findall(r"records=(\d+)", printed))) == len(theirs.scan().to_arrow())


def test_a_source_of_its_own_loads_each_line_once(example, tmp_path):
    log = tmp_path / "people.jsonl"
    lines = [json.dumps(person) + "\n" for person in PEOPLE]
    whole = "".join(lines)
    for text, new in [(lines[0], 1), (lines[0], 0), (whole[:-3], 1), (whole, 1), (whole, 0)]:
        log.write_text(text)
        assert example("source").run(log.name, "db/log").stdout.decode() == f"loaded {new} rows\n"
    rows = open_table(tmp_path / "db" / "log").scan().to_arrow().sort_by("id").to_pylist()
    assert rows == PEOPLE


def test_the_page_shows_the_example_as_it_is():
    shown = re.search(
        r"```rust\n(.*?)```", (ROOT / "docs/reference/rust.md").read_text(), re.DOTALL
    )[1]
    assert (ROOT / "crates/connect/examples/append.rs").read_text().endswith(shown)

"""Tags, branches and rollbacks, as PyIceberg and Spark see them."""

import pytest
from past import EXPIRE_ALL, ids, load, snapshot_ids, stored
from support.engines import newest_metadata, open_table, spark_name


def load_inbox(calve, table, *flags):
    return calve.run("ingest", "inbox", table, "--job", "j", *flags).stderr


def test_tag_is_made_moved_and_dropped(calve, table):
    first, second = load(calve, table, [1]), load(calve, table, [2])
    calve.run("tag", table, "create", "v1", "--snapshot", first, "--max-age", "1day")
    assert ids(table, "v1") == [1]
    calve.run("tag", table, "replace", "v1")
    tag = open_table(table).refs()["v1"]
    assert (tag.snapshot_id, tag.snapshot_ref_type, tag.max_ref_age_ms) == (second, "tag", 86400000)
    calve.run("tag", table, "drop", "v1")
    assert list(open_table(table).refs()) == ["main"]
    assert snapshot_ids(table) == [first, second]


def test_load_is_checked_on_a_branch_and_then_published(calve, table):
    calve.write("inbox/a.csv", "id\n1\n")
    load_inbox(calve, table)
    calve.run("branch", table, "create", "audit", "--keep", 3)
    calve.run("branch", table, "retain", "audit", "--older-than", "2h")
    calve.write("inbox/b.csv", "id\n2\n")
    load_inbox(calve, table, "--branch", "audit")
    assert (ids(table), ids(table, "audit")) == ([1], [1, 2])
    audit = open_table(table).refs()["audit"]
    assert (audit.min_snapshots_to_keep, audit.max_snapshot_age_ms) == (3, 7_200_000)

    calve.run("branch", table, "fast-forward", "main", "audit")
    assert "rolled back" not in load_inbox(calve, table)
    assert ids(table) == [1, 2]
    # Main did not have the rows at the time of their commit.
    written = open_table(table).snapshot_by_name("audit").timestamp_ms
    assert calve.rows(table, "--as-of", written) == [{"id": 1}]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("tag create b", 1, 'already has a branch "b"'),
        ("branch create t", 1, 'already has a tag "t"'),
        ("tag create main", 2, "cannot be called"),
        ("tag create u --snapshot 5", 1, "no snapshot 5"),
        ("tag create u --max-age 0s", 2, "cannot be zero"),
        ("tag create u --keep 1", 2, "--keep"),
        ("tag replace b", 1, "is a branch, and not a tag"),
        ("tag drop u", 1, 'no tag "u"'),
        ("branch drop t", 1, "is a tag, and not a branch"),
        ("branch drop main", 2, "cannot be dropped"),
        ("branch retain main --max-age 1h", 2, "never expires"),
        ("branch fast-forward main b", 1, "not in the kept history"),
        ("branch fast-forward t b", 1, "is a tag"),
        ("branch fast-forward main c", 1, 'no branch or tag "c"'),
        ("rollback --ref b", 1, "not in the kept history"),
        ("rollback --as-of 0", 1, "no snapshot as old"),
        ("rollback --as-of 0 --branch b", 1, "no snapshot as old"),
        ("rollback", 2, "--snapshot"),
        ("job --branch c set j x/0=1", 1, 'no branch "c"'),
    ],
)
def test_refusal_changes_nothing(calve, table, words, code, message):
    load(calve, table, [1])
    calve.run("tag", table, "create", "t")
    load(calve, table, [2], "--branch", "b")
    load(calve, table, [3])
    before, (command, *rest) = stored(table), words.split()
    assert message in calve.fails(command, table, *rest, code=code)
    assert stored(table) == before


def test_rolled_back_files_are_loaded_again(calve, table):
    for id in range(3):
        calve.write(f"inbox/{id}.csv", f"id\n{id}\n")
        load_inbox(calve, table)
    first = snapshot_ids(table)[0]
    calve.run("rollback", table, "--snapshot", first)
    assert (open_table(table).current_snapshot().snapshot_id, ids(table)) == (first, [0])
    assert "rolled back" in load_inbox(calve, table)
    assert ids(table) == [0, 1, 2]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_bad_file_is_not_loaded_again_with_keep_positions(calve, spark, lake_table, version):
    for id in range(2):
        calve.write(f"inbox/{id}.csv", f"id\n{id}\n")
        load_inbox(calve, lake_table, "--format-version", version)
    calve.run("rollback", lake_table, "--snapshot", snapshot_ids(lake_table)[0], "--keep-positions")
    name = spark_name(lake_table)
    assert [row.id for row in spark.table(name).collect()] == [0]
    calve.write("inbox/2.csv", "id\n2\n")
    load_inbox(calve, lake_table)
    assert sorted(row["id"] for row in calve.rows(lake_table)) == [0, 2]
    if version == 3:
        found = spark.sql(f"select id, _row_id from {name}").collect()
        assert sorted(map(tuple, found)) == [(0, 0), (2, 2)]


def test_job_and_rollback_take_a_branch(calve, table):
    first = load(calve, table, [1])
    load(calve, table, [2], "--branch", "b")
    calve.run("job", table, "--branch", "b", "set", "j", "x/0=7")
    expected = [{"job": "j", "positions": {"x/0": "7"}, "complete_through": None}]
    assert calve.json("inspect", table, "jobs", "--ref", "b") == expected
    assert calve.json("inspect", table, "jobs") == []
    calve.run("rollback", table, "--branch", "b", "--snapshot", first, "--keep-positions")
    assert ids(table, "b") == [1]
    assert calve.json("inspect", table, "jobs", "--ref", "b") == expected


def reject(calve, table, record, *flags):
    options = ("--schema", "id long", "--dead-letter", "./bad", *flags)
    calve.run("ingest", calve.write("a.csv", f"id\n1\n{record}\n"), table, *options)


def test_two_branches_share_a_dead_letter_table(calve, table):
    bad = calve.folder / "bad"
    reject(calve, table, "w")
    reject(calve, table, "x", "--branch", "audit")
    # As it is if the process is killed between the two commits.
    newest_metadata(bad).unlink()
    (bad / "metadata/version-hint.text").unlink()
    reject(calve, table, "y")
    reject(calve, table, "z", "--branch", "audit")
    assert sorted(row["record_text"] for row in calve.rows(bad)) == ["w", "x", "y", "z"]


def test_a_dead_letter_table_is_not_moved_back_by_replace(calve, table):
    for record in "xy":
        reject(calve, table, record)
    first = snapshot_ids(calve.folder / "bad")[0]
    words = ("branch", "./bad", "replace", "main", "--snapshot", first)
    assert "calve rollback" in calve.fails(*words, code=2)


def test_main_is_followed_from_its_start_after_a_branch_was_written_first(calve, table):
    load(calve, table, [1], "--branch", "audit")
    load(calve, table, [2])
    assert calve.rows(table, "--since", 0) == [{"id": 2}]


def test_a_rollback_to_before_a_job_began_has_it_start_again(calve, table):
    before = [load(calve, table, [id]) for id in range(2)][-1]
    calve.run("expire", table, *EXPIRE_ALL)
    calve.write("inbox/a.csv", "id\n2\n")
    calve.run("ingest", "inbox", table, "--job", "j")
    calve.run("rollback", table, "--snapshot", before)
    calve.run("ingest", "inbox", table, "--job", "j")
    assert ids(table) == [0, 1, 2]

"""Expiry and orphan removal delete what nothing uses, and nothing else."""

import shutil
import subprocess
import time

import pytest
from past import EXPIRE_ALL, age, edit_metadata, ids, load, snapshot_ids, stored, unused
from pyiceberg.catalog.sql import SqlCatalog
from support.engines import newest_metadata, open_table, spark_name
from support.web import static_host

OVERWRITE = ("--mode", "overwrite")
ALL_ORPHANS = ("--orphans", "--older-than", "0s", "--no-writers")


def plant(table, path):
    (table / path).parent.mkdir(parents=True, exist_ok=True)
    (table / path).write_text(path)
    return table / path


def add_statistics(table, snapshot_id):
    """Gives a snapshot both kinds of statistics file."""
    files = [plant(table, f"metadata/{snapshot_id}.{ending}") for ending in ("stats", "pstats")]

    def edit(document):
        for field, file in zip(("statistics", "partition-statistics"), files, strict=True):
            entry = {"snapshot-id": snapshot_id, "statistics-path": f"file:{file}"}
            entry |= {"file-size-in-bytes": 1, "file-footer-size-in-bytes": 1, "blob-metadata": []}
            document.setdefault(field, []).append(entry)

    edit_metadata(table, edit)
    return set(files)


def test_snapshot_expires_only_if_both_limits_allow(calve, table):
    history = [load(calve, table, [id], *OVERWRITE) for id in range(4)]
    for flags in [(), ("--keep", 1), ("--older-than", "0s")]:
        assert "expired 0 snapshots" in calve.run("expire", table, *flags).stderr
    before, flags = stored(table), ("--keep", 2, "--older-than", "0s")
    planned = calve.run("expire", table, *flags, "--dry-run").stdout.decode().split()
    assert stored(table) == before
    calve.run("expire", table, *flags)
    assert sorted(planned) == sorted(path.as_uri() for path in before - stored(table))
    assert (snapshot_ids(table), unused(table), ids(table)) == (history[2:], set(), [3])


def test_same_snapshots_and_refs_are_kept_as_by_java(calve, spark, lake_table):
    def make(table):
        history = [load(calve, table, [id], *OVERWRITE) for id in range(4)]
        calve.run("tag", table, "create", "kept", "--snapshot", history[0])
        calve.run("tag", table, "create", "old", "--snapshot", history[1], "--max-age", "1ms")
        calve.run("branch", table, "create", "b", "--keep", 2)
        history += [load(calve, table, [id], "--branch", "b") for id in (4, 5, 6)]
        history += [load(calve, table, [id]) for id in (7, 8)]
        calve.run("rollback", table, "--snapshot", history[-2])
        return history

    def outcome(table, history):
        kept = sorted(history.index(id) for id in snapshot_ids(table))
        rows = {name: ids(table, name) for name in open_table(table).refs()}
        return kept, rows, len(list(table.glob("data/*.parquet"))), unused(table)

    ours = calve.folder / "t"
    history, theirs = make(ours), make(lake_table)
    calve.run("expire", ours, *EXPIRE_ALL)
    name = spark_name(lake_table)
    spark.sql(
        f"call lake.system.expire_snapshots('{name}', timestamp '2999-01-01 00:00:00', 1)"
    ).collect()
    assert outcome(ours, history) == outcome(lake_table, theirs)
    assert outcome(ours, history)[0] == [0, 5, 6, 7]


def test_puffin_file_goes_with_the_last_of_its_vectors(calve, spark, lake_table):
    name = spark_name(lake_table)
    properties = "'format-version'='3', 'write.delete.mode'='merge-on-read'"
    spark.sql(f"create table {name} (id long) using iceberg tblproperties ({properties})")
    load(calve, lake_table, [0, 1, 2])
    load(calve, lake_table, [10, 11, 12])
    spark.sql(f"delete from {name} where id in (0, 10)")
    (shared,) = lake_table.glob("data/*.puffin")
    for id, left in [(1, [2, 11, 12]), (11, [2, 12])]:
        assert shared.exists()
        spark.sql(f"delete from {name} where id = {id}")
        calve.run("expire", lake_table, *EXPIRE_ALL)
        assert sorted(row.id for row in spark.table(name).collect()) == left
    assert not shared.exists()


def test_statistics_go_with_their_snapshot(calve, table):
    old, new = (add_statistics(table, load(calve, table, [id])) for id in range(2))
    calve.run("expire", table, *EXPIRE_ALL)
    assert stored(table) & (old | new) == new


def test_job_resumes_after_compaction_and_expiry(calve, table):
    for id in range(7):
        calve.write(f"inbox/{id}.csv", f"id\n{id}\n")
        calve.run("ingest", "inbox", table, "--job", "j")
    calve.run("compact", table)
    calve.run("expire", table, *EXPIRE_ALL)
    age(table, 4)
    calve.run("expire", table, "--orphans")
    assert (len(snapshot_ids(table)), len(list(table.glob("data/*")))) == (1, 1)
    (job,) = calve.json("inspect", table, "jobs")
    segments = {path.name for path in stored(table / "_calve")}
    assert segments == set(job["positions"]["ledger"].split())
    calve.write("inbox/7.csv", "id\n7\n")
    calve.run("ingest", "inbox", table, "--job", "j")
    assert ids(table) == list(range(8))


def test_commits_delete_superseded_ledgers(calve, table):
    retention = ["min-snapshots-to-keep=1", "max-snapshot-age-ms=0"]
    flags = [f"--property=history.expire.{setting}" for setting in retention]
    for id in range(8):
        calve.write(f"inbox/{id}.csv", f"id\n{id}\n")
        calve.run("ingest", "inbox", table, "--job", "j", "--maintain", *flags)
    named = set()
    for snapshot in calve.json("inspect", table, "snapshots"):
        named |= set(snapshot["positions"]["j"]["ledger"].split())
    (job,) = calve.json("inspect", table, "jobs")
    segments = {path.name for path in stored(table / "_calve")}
    assert set(job["positions"]["ledger"].split()) <= segments <= named
    assert len(named) < 8
    assert ids(table) == list(range(8))


def test_follower_resumes_unless_what_it_has_not_read_expired(calve, table):
    load(calve, table, [1])
    assert calve.rows(table, "--cursor", "c") == [{"id": 1}]
    load(calve, table, [2])
    calve.run("expire", table, *EXPIRE_ALL)
    assert calve.rows(table, "--cursor", "c") == [{"id": 2}]
    load(calve, table, [3])
    load(calve, table, [4])
    calve.run("expire", table, *EXPIRE_ALL)
    assert "has expired" in calve.fails("read", table, "--cursor", "c")


@pytest.mark.parametrize("flags", [EXPIRE_ALL, ALL_ORPHANS])
def test_shared_or_copied_table_is_refused(calve, table, flags):
    for id in range(2):
        load(calve, table, [id], *OVERWRITE)
    copy = shutil.copytree(table, calve.folder / "copy")
    edit_metadata(table, lambda document: document["properties"].update({"gc.enabled": "false"}))
    before = stored(calve.folder)
    assert "gc.enabled" in calve.fails("expire", table, *flags)
    assert "copied or moved" in calve.fails("expire", copy, *flags, code=2)
    assert stored(calve.folder) == before


def test_only_old_unused_files_are_orphans(calve, table):
    add_statistics(table, load(calve, table, [1]))
    edit_metadata(table, lambda document: document["metadata-log"].pop(0))
    load(calve, table, [2], "--branch", "b")
    load(calve, table, [3], *OVERWRITE)
    for nested in ("inner", "data/inner", "metadata/inner"):
        load(calve, table / nested, [9])
    for other in ("notes.txt", "data/_SUCCESS", "data/.a.crc"):
        plant(table, other)
    paths = ("data/a.parquet", "data/_p=1/b.orc", "metadata/c.avro", "_calve/ledgers/d.json.zst")
    # The first version was taken out of the log.
    orphans = {plant(table, path) for path in paths} | {table / "metadata/v1.metadata.json"}
    age(table, 4)
    young = plant(table, "data/young.parquet")
    before = stored(table)
    planned = calve.run("expire", table, "--orphans", "--dry-run").stdout.decode().split()
    assert (sorted(planned), stored(table)) == (sorted(f"file://{p}" for p in orphans), before)
    calve.run("expire", table, "--orphans")
    assert before - stored(table) == orphans
    calve.run("expire", table, *ALL_ORPHANS)
    assert before - stored(table) == orphans | {young}


def test_old_versions_go_oldest_first_and_only_when_days_old(calve, table):
    for id in range(6):
        load(calve, table, [id], "--property", "write.metadata.previous-versions-max=1")

    def versions():
        return sorted(int(path.name[1]) for path in table.glob("metadata/v*.json"))

    calve.run("expire", table, *ALL_ORPHANS)
    assert versions() == [1, 2, 3, 4, 5, 6]
    age(table, 4)
    (table / "metadata/v3.metadata.json").touch()
    calve.run("expire", table, "--orphans")
    assert versions() == [3, 4, 5, 6]
    assert (table / "metadata/version-hint.text").read_text() == "6"


def respell(table, old, new):
    """Changes how the table spells its own folder, so that earlier files are spelled otherwise."""
    edit_metadata(table, lambda found: found.update(location=found["location"].replace(old, new)))


def test_other_spellings_of_a_local_file_are_in_use(calve, table):
    load(calve, table, [1])
    respell(table, "file://", "file:")
    load(calve, table, [2])
    (calve.folder / "link").symlink_to(table)
    respell(table, str(table), str(calve.folder / "link"))
    load(calve, table, [3])
    orphan = plant(table, "data/orphan.parquet")
    age(table, 2)
    before = stored(table)
    calve.run("expire", table, "--orphans", "--older-than", "1day")
    assert before - stored(table) == {orphan}
    calve.run("expire", table, *EXPIRE_ALL)
    assert ids(table) == [1, 2, 3]


@pytest.mark.parametrize("kind", ["scheme", "link"])
def test_file_that_may_be_in_use_stops_the_removal(calve, table, kind):
    (file, _) = sorted(add_statistics(table, load(calve, table, [1])))
    if kind == "scheme":
        newest = newest_metadata(table)
        newest.write_text(newest.read_text().replace(f"file:{file}", f"oss://bucket{file}"))
    else:
        (file,) = table.glob("data/*")
        file.symlink_to(file.rename(file.with_name("real.parquet")))
    plant(table, "data/orphan.parquet")
    age(table, 2)
    before = stored(table)
    message = calve.fails("expire", table, "--orphans", "--older-than", "1day")
    assert "may be the same file" in message and file.name in message
    assert stored(table) == before


def test_file_with_the_key_of_a_used_one_in_a_store_is_kept(calve, table, monkeypatch):
    (file, _) = sorted(add_statistics(table, load(calve, table, [1])))
    newest = newest_metadata(table)
    newest.write_text(newest.read_text().replace(f"file:{file}", f"s3a://bucket{file}"))
    orphan = plant(table, "data/orphan.parquet")
    age(table, 2)
    before = stored(table)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with static_host(calve.folder) as (url, _):
        store = f"--catalog-property=s3.endpoint={url}"
        calve.run("expire", table, "--orphans", "--older-than", "1day", store)
    assert before - stored(table) == {orphan}


def test_undelivered_dead_letters_are_not_orphans(calve, table):
    flags = ("--schema", "id long", "--dead-letter", "./bad")
    calve.run("ingest", calve.write("a.csv", "id\n1\nx\n"), table, *flags)
    bad = calve.folder / "bad"
    # As it is if the process is killed between the two commits.
    newest_metadata(bad).unlink()
    (bad / "metadata/version-hint.text").unlink()
    age(bad, 4)
    calve.run("expire", bad, "--orphans")
    assert calve.rows(bad) == []
    calve.run("ingest", calve.write("b.csv", "id\n2\n"), table, *flags)
    assert [row["record_text"] for row in calve.rows(bad)] == ["x"]


def test_cleaning_beside_a_stream_loses_no_row(calve, table):
    load(calve, table, [0])
    flags = ("--format", "json", "--commit-every", "20ms")
    with calve.start("ingest", "-", table, *flags, stdin=subprocess.PIPE, bufsize=0) as stream:
        orphan, count = plant(table, "data/orphan.parquet"), 1
        for words, code in [(EXPIRE_ALL, 0), (ALL_ORPHANS, 1), (["--orphans"], 0), (EXPIRE_ALL, 0)]:
            with calve.start("expire", table, *words, stderr=subprocess.PIPE) as cleaner:
                while cleaner.poll() is None:
                    stream.stdin.write(b'{"id": %d}\n' % count)
                    count += 1
                    time.sleep(0.05)
                assert cleaner.returncode == code, cleaner.stderr.read()
    assert (stream.returncode, orphan.exists()) == (0, True)
    assert ids(table) == list(range(count))


def test_young_files_are_taken_only_on_a_promise_of_no_writers(calve, table):
    history = [load(calve, table, [id]) for id in range(2)]
    uncommitted = plant(table, "data/of-a-running-load.parquet")
    assert "--no-writers" in calve.fails("expire", table, "--orphans", *EXPIRE_ALL, code=2)
    assert (uncommitted.exists(), snapshot_ids(table)) == (True, history)


def test_a_linked_folder_outside_the_table_is_left_alone(calve, table):
    load(calve, table, [1])
    other = plant(calve.folder, "elsewhere/theirs.parquet")
    (table / "data/linked").symlink_to(other.parent)
    own = plant(table, "data/orphan.parquet")
    age(calve.folder, 4)
    calve.run("expire", table, "--orphans")
    assert (other.exists(), own.exists()) == (True, False)


def test_a_stray_file_among_the_journals_is_passed_over(calve, table):
    history = [load(calve, table, [id]) for id in range(2)]
    plant(table, "_calve/expiring/.DS_Store")
    calve.run("expire", table, *EXPIRE_ALL)
    assert snapshot_ids(table) == history[1:]


def test_a_branch_keeps_a_file_that_an_engine_with_a_slow_clock_removed(calve, table):
    for id in range(2):
        load(calve, table, [id])
    calve.run("branch", table, "create", "b", "--keep", 100)
    overwrite = load(calve, table, [2], *OVERWRITE)

    def edit(document):
        document["snapshots"][-1]["timestamp-ms"] -= 20_000
        document["snapshots"][-1]["summary"]["engine-name"] = "spark"
        document["properties"]["history.expire.min-snapshots-to-keep"] = "1"
        document["properties"]["history.expire.max-snapshot-age-ms"] = "0"

    edit_metadata(table, edit)
    for id in (3, 4, 5):
        load(calve, table, [id], "--maintain")
    assert overwrite not in snapshot_ids(table)
    assert ids(table, "b") == [0, 1]


def test_a_gap_after_a_tagged_snapshot_is_named(calve, table):
    first, *_ = [load(calve, table, [id]) for id in range(3)]
    calve.run("tag", table, "create", "first", "--snapshot", first)
    calve.run("expire", table, *EXPIRE_ALL)
    assert "has expired" in calve.fails("read", table, "--after-snapshot", first)


def test_orphan_removal_spares_another_table_in_the_same_folder(calve):
    uri = f"sqlite:///{calve.folder}/c.db"
    flags = ["--catalog", uri, "--catalog-property", f"warehouse={calve.folder.as_uri()}/wh"]
    calve.run("ingest", "-", "db.a", *flags, stdin="id\n1\n")
    SqlCatalog("default", uri=uri).rename_table("db.a", "db.old")
    calve.run("ingest", "-", "db.a", *flags, stdin="id\n2\n")
    assert "another table shares" in calve.fails("expire", "db.a", *ALL_ORPHANS, *flags)
    assert calve.rows("db.old", *flags) == [{"id": 1}]

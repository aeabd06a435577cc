"""A running stream compacts, folds deletes away and expires by itself."""

import json

import pytest
from support.lake import bag, json_lines, people, person
from support.live import idle, metadata, snapshots
from support.upserts import EACH_KIND_OF_DELETE

COMMITS = 40

# The first 20 files or more are merged, and those that follow may be too few for a second merge.
FEW = COMMITS - 15
STREAM = ("--format=json", "--commit-every=10ms")


def commit(job, lake, rows):
    """Sends rows, and waits until a snapshot that is no upkeep has been committed."""

    def last_write():
        writes = (s for s in snapshots(lake.path) if is_write(s["summary"]))
        return max((snapshot["sequence-number"] for snapshot in writes), default=0)

    before = last_write()
    job.send(json_lines(rows))
    job.until(lambda: last_write() > before)


def is_write(summary):
    return summary["operation"] != "replace" and int(summary.get("added-records", 0)) > 0


def stream(jobs, lake):
    for id in range(COMMITS):
        commit(jobs[id % len(jobs)], lake, [person(id)])
    return bag(people(range(COMMITS)))


def test_a_stream_merges_its_files_and_a_follower_sees_each_row_once(spark, duck, lake, start):
    lake.create().append_each([[-1]])
    follower = start("read", lake.path, "--follow", "--format=json")
    follower.until(lambda: follower.printed)
    job = start("ingest", "-", lake.path, *STREAM)
    rows = stream([job], lake)
    job.until(lambda: len(lake.files()) < FEW)
    commit(job, lake, [person(99)])
    job.close()
    rows += bag(people([-1, 99]))
    follower.until(lambda: '"id":99' in follower.printed[-1])
    assert bag(map(json.loads, follower.printed)) == rows
    assert lake.rows() == lake.spark_rows(spark) == lake.duck_rows(duck) == rows


def test_several_processes_do_not_repeat_each_others_work(lake, start):
    lake.create()
    jobs = [start("ingest", "-", lake.path, *STREAM) for _ in range(3)]
    rows = stream(jobs, lake)
    jobs[0].until(lambda: len(lake.files()) < FEW)
    for job in jobs:
        job.close()
    assert lake.rows() == rows
    summaries = [snapshot["summary"] for snapshot in snapshots(lake.path)]
    rewritten = sum(int(s["added-records"]) for s in summaries if s["operation"] == "replace")
    assert rewritten <= 2 * COMMITS
    committed = sum(int(summary.get("added-data-files", 0)) for summary in summaries)
    assert len(list(lake.path.glob("data/*.parquet"))) == committed


@EACH_KIND_OF_DELETE
@pytest.mark.parametrize("version", [2, 3])
def test_delete_files_stay_few_and_changes_are_seen_once(spark, lake, start, version, deletes):
    lake.create("--partition-by=loc", f"--format-version={version}", deletes)
    lake.append_each([range(100)])
    options = ("--follow", "--changes", "--format=json", "--after-snapshot", lake.head())
    follower = start("read", lake.path, *options)
    job = start("ingest", "-", lake.path, *STREAM, "--mode=upsert")
    for id in range(COMMITS):
        commit(job, lake, [person(id, 30)])
    job.until(lambda: len(lake.files("deletes")) < FEW)
    commit(job, lake, [person(999, 30)])
    job.close()
    new = people([*range(COMMITS), 999], 30)
    assert lake.rows() == lake.spark_rows(spark) == bag(new + people(range(COMMITS, 100)))
    follower.until(lambda: any('"id":999' in line for line in follower.printed))
    seen = bag({name: json.loads(line)[name] for name in new[0]} for line in follower.printed)
    assert seen == bag(new + people(range(COMMITS)))


def test_merged_files_are_deleted_as_their_snapshots_expire(lake, start):
    retention = ("min-snapshots-to-keep=2", "max-snapshot-age-ms=1")
    lake.create(*(f"--property=history.expire.{setting}" for setting in retention))
    job, sent = start("ingest", "-", lake.path, *STREAM), COMMITS
    stream([job], lake)

    def is_clean():
        nonlocal sent
        commit(job, lake, [person(sent)])
        sent += 1
        return len(list(lake.path.glob("data/*.parquet"))) < FEW

    job.until(is_clean)
    job.close()
    assert len(metadata(lake.path)["snapshots"]) < 10
    assert lake.rows() == bag(people(range(sent)))


def assert_only_appends(job, lake):
    rows = stream([job], lake)
    idle()
    job.close()
    assert (set(lake.operations()), lake.rows()) == ({"append"}, rows)


def test_no_maintain_only_appends(lake, start):
    lake.create()
    assert_only_appends(start("ingest", "-", lake.path, *STREAM, "--no-maintain"), lake)


def test_another_engines_table_needs_maintain(spark, lake, start):
    spark.sql(f"create table {lake.name} (id long, loc string, age int) using iceberg")
    assert_only_appends(start("ingest", "-", lake.path, *STREAM), lake)

    job = start("ingest", "-", lake.path, *STREAM, "--maintain")
    rows = stream([job], lake)
    job.until(lambda: len(lake.files()) < FEW)
    job.close()
    assert lake.spark_rows(spark) == rows + rows

"""Compaction that is split into steps, killed, or raced by other writers."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.lake import bag, json_lines, people, person
from support.live import FAST
from support.upserts import EACH_KIND_OF_DELETE

BY_LOC = ("--partition-by", "loc")
BATCHES = [range(first, first + 6) for first in range(0, 24, 6)]


def run_tasks(lake):
    """Plans, and runs each task. Nothing is committed."""
    return lake.run("compact", "--run-task", "-", stdin=lake.run("compact", "--plan").stdout).stdout


def commit(lake, results, code=0):
    """The exit code is 1 if a result is left out because its files have changed."""
    lake.run("compact", "--commit", "-", stdin=results, code=code)


def test_a_result_lands_once_however_often_it_is_made_or_committed(lake):
    rows = lake.create(*BY_LOC).append_each(BATCHES)
    first, second = run_tasks(lake), run_tasks(lake)
    assert len(lake.files()) == 12
    commit(lake, first + second + first)
    head = lake.head()
    for results, code in [(first, 0), (second, 1)]:
        commit(lake, results, code)
        assert (lake.head(), len(lake.files()), lake.rows()) == (head, 3, bag(rows))


def test_a_result_committed_again_later_deletes_no_file_of_a_kept_snapshot(lake):
    rows = lake.create().append_each(BATCHES)
    commit(lake, results := run_tasks(lake))
    compacted = lake.head()
    more = lake.append_each([[50], [51]])
    lake.run("compact")
    commit(lake, results, code=1)
    assert lake.rows() == bag(rows + more)
    assert lake.rows("--snapshot", compacted) == bag(rows)


def test_a_result_for_another_table_or_a_damaged_one_is_refused(calve, lake):
    rows = lake.create().append_each(BATCHES)
    results = run_tasks(lake)
    calve.run("ingest", "-", "other", "--format=json", stdin=json_lines(rows))
    calve.fails("compact", "other", "--commit", "-", stdin=results, code=2)
    lake.run("compact", "--commit", "-", stdin=results[:-20], code=1)
    assert len(lake.files()) == 4
    commit(lake, results)
    assert (len(lake.files()), lake.rows()) == (1, bag(rows))


@pytest.mark.parametrize(
    ("version", "mode"), [(2, "merge-on-read"), (3, "merge-on-read"), (2, "copy-on-write")]
)
def test_spark_deletes_between_the_plan_and_the_commit(spark, lake, version, mode):
    lake.create(*BY_LOC, f"--format-version={version}", f"--property=write.delete.mode={mode}")
    rows = lake.append_each(BATCHES)
    results = run_tasks(lake)
    spark.sql(f"delete from {lake.name} where id = 0")
    spark.sql(f"insert into {lake.name} values (99, 'oslo', 20)")
    # What is checked must be the table's state, because its history is gone.
    lake.run("expire", "--keep=1", "--older-than=0s")
    # A delete by position moves to the new file. A file that Spark rewrote fails its task.
    commit(lake, results, code=1 if mode == "copy-on-write" else 0)
    assert sum(file["partition"] != {"loc": "oslo"} for file in lake.files()) == 2
    assert mode == "copy-on-write" or len(lake.files()) == 4
    wanted = bag([*rows[1:], person(99)])
    assert lake.rows() == lake.spark_rows(spark) == wanted
    lake.run("compact")
    assert (len(lake.files("")), lake.rows()) == (3, wanted)


def test_spark_compacts_first_and_calve_doubles_nothing(spark, lake):
    rows = lake.create().append_each(BATCHES)
    results = run_tasks(lake)
    options = "options => map('min-input-files', '2')"
    spark.sql(f"call lake.system.rewrite_data_files('{lake.name}', {options})")
    commit(lake, results, code=1)
    assert (len(lake.files()), lake.rows()) == (1, bag(rows))


@EACH_KIND_OF_DELETE
def test_compaction_runs_beside_live_upserts_and_other_compactions(lake, start, deletes):
    lake.create(*BY_LOC, deletes)
    job = start("ingest", "-", lake.path, "--format=json", "--mode=upsert", "--no-maintain", *FAST)
    rows = {}
    with ThreadPoolExecutor(2) as pool:
        runs = []
        for age in range(30):
            batch = people(range(age % 7, 40, 1 + age % 4), age)
            rows |= {row["id"]: row for row in batch}
            job.send(json_lines(batch))
            time.sleep(0.06)
            if age % 5 == 4:
                runs += [pool.submit(lake.run, "compact") for _ in range(2)]
        for run in runs:
            run.result()
    job.close()
    operations = lake.operations()
    assert "overwrite" in operations[operations.index("replace") :]
    assert lake.rows() == bag(rows.values())


def test_a_killed_run_changes_no_row_and_the_next_finishes(lake, start):
    lake.create("--partition-by", "bucket(40, id)")
    rows = lake.append_each(range(first, 6000, 3) for first in range(3))
    lake.delete(range(100))
    wanted = bag(row for row in rows if row["id"] >= 100)

    def written():
        return sum(1 for _ in lake.path.glob("data/**/*.parquet"))

    for more in (1, 15, 39):
        goal, run = written() + more, start("compact", lake.path)
        while run.process.poll() is None and written() < goal:
            pass
        run.kill()
        assert lake.rows() == wanted
    lake.run("compact")
    assert (len(lake.files("")), lake.rows()) == (40, wanted)


def test_a_job_resumes_exactly_after_compaction_and_expiry(calve, lake):
    lake.create(*BY_LOC)
    load = ("ingest", "inbox", lake.path, "--job", "inbox")
    for number, ids in enumerate(BATCHES):
        calve.write(f"inbox/{number}.jsonl", json_lines(people(ids)))
        calve.run(*load)
    lake.run("compact")
    lake.run("expire", "--keep=1", "--older-than=0s")
    assert lake.operations() == ["replace"]
    assert len(list(lake.path.glob("data/**/*.parquet"))) == 3

    calve.write("inbox/late.jsonl", json_lines(people([24])))
    calve.run(*load)
    assert lake.rows() == bag(people(range(25)))


def test_appends_every_tenth_of_a_second_cost_no_second_rewrite(lake, start):
    rows = lake.create().append_each(range(first, 100_000, 4) for first in range(4))
    job = start("ingest", "-", lake.path, "--format=json", "--no-maintain", *FAST)
    run = start("compact", lake.path)
    while run.process.poll() is None:
        rows.append(person(len(rows)))
        job.send(json_lines(rows[-1:]))
        time.sleep(0.1)
    run.ends()
    job.close()
    assert lake.operations().count("replace") == 1
    assert len(list(lake.path.glob("data/*.parquet"))) == len(lake.snapshots())
    assert lake.rows() == bag(rows)

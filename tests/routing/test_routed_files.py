"""Loads and streams of files and pipes, into the tables that their records name."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from support import engines
from support.live import FAST, lines, metadata, roll_back, schema, snapshots

BY_TYPE = "w/{field:type}"
LETTERS = ("--dead-letter", "rejected")
RECORDS = [{"id": 1, "type": "a"}, {"id": 2, "type": "b"}, {"id": 3, "type": "a"}]


def typed(*types, first=1):
    return lines(*({"id": id, "type": type} for id, type in enumerate(types, first)))


def reasons(calve):
    return {row["position"]: row["reason"] for row in calve.rows("rejected")}


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_each_format_is_routed_by_a_field(calve, tables, format):
    calve.write("in.jsonl", lines(*RECORDS))
    calve.write("in.csv", 'id,type\r\n1,a\r\n2,"b"\r\n3,a')
    pq.write_table(pa.Table.from_pylist(RECORDS), calve.folder / "in.parquet")
    for runs in 1, 2:
        calve.run("ingest", f"in.{format}", BY_TYPE)
        assert tables() == {"a": [1] * runs + [3] * runs, "b": [2] * runs}
    assert len(snapshots(calve.folder / "w/a")) == 2


def test_tables_appear_in_a_catalog(calve):
    uri = f"sqlite:///{calve.folder}/catalog.db"
    SqlCatalog("default", uri=uri, warehouse=(calve.folder / "w").as_uri())
    catalog = ("--catalog", uri)
    warehouse = ("--catalog-property", f"warehouse={calve.folder}/w")
    calve.run("ingest", "-", "lake.{field:type}", *catalog, *warehouse, stdin=lines(*RECORDS))
    assert sorted(row["id"] for row in calve.rows("lake.a", *catalog)) == [1, 3]
    assert [row["id"] for row in calve.rows("lake.b", *catalog)] == [2]


def test_each_table_infers_and_evolves_its_own_schema(calve):
    first = lines({"type": "a", "x": 1}, {"type": "b", "x": "one"})
    calve.run("ingest", "-", BY_TYPE, stdin=first)
    calve.run("ingest", "-", BY_TYPE, "--evolve", stdin=lines({"type": "b", "y": True}))
    assert schema(calve, "w/a") == "type string, x long"
    assert schema(calve, "w/b") == "type string, x string, y boolean"


def test_a_bad_record_leaves_every_table_of_a_load_as_it_was(calve, tables):
    calve.run("ingest", "-", BY_TYPE, stdin=typed("a", "b"))
    records = typed("a", "c", first=3) + lines({"id": "x", "type": "b"})
    message = calve.fails("ingest", "-", BY_TYPE, stdin=records)
    assert "table b" in message and "line 3" in message
    assert tables() == {"a": [1], "b": [2]}


def test_a_name_from_data_stays_a_name(calve, tables):
    values = ["../../up", "/etc/x", "Order.Paid", "größe", 2026, "..", "", None, "x" * 200, ["a"]]
    records = typed(*values, "calve_job", "REJECTED") + '{"id": 13}\n{"id": \n'
    calve.run("ingest", "-", BY_TYPE, "--dead-letter", "w/rejected", stdin=records)
    letters = sorted(row["position"] for row in calve.rows("w/rejected"))
    assert letters == list(range(6, 15))
    shutil.rmtree(calve.folder / "w/rejected")
    assert tables() == {
        "t_______up": [1],
        "t__etc_x": [2],
        "order_paid": [3],
        "gru00f6u00dfe": [4],
        "t_2026": [5],
    }
    assert [path.name for path in calve.folder.iterdir()] == ["w"]


def test_two_values_never_share_a_table_unless_merged(calve, tables):
    assert "--merge-sources" in calve.fails("ingest", "-", BY_TYPE, stdin=typed("a-b", "A.B"))
    calve.run("ingest", "-", BY_TYPE, stdin=typed("a-b"))
    calve.run("ingest", "-", BY_TYPE, *LETTERS, stdin=typed("A.B", "a-b", first=2))
    assert tables() == {"a_b": [1, 3]}
    assert '["a-b"]' in reasons(calve)[1]
    calve.run("ingest", "-", BY_TYPE, "--merge-sources", stdin=typed("A.B", first=4))
    assert tables() == {"a_b": [1, 3, 4]}


def test_a_field_of_ids_is_stopped(calve, tables):
    records = typed(*(f"user{id}" for id in range(5000)))
    assert "more than 1000 tables" in calve.fails("ingest", "-", BY_TYPE, *LETTERS, stdin=records)
    assert "--max-tables" in calve.fails("ingest", "-", BY_TYPE, "--max-tables=1", stdin=records)
    assert tables() == {}


def test_doubled_braces_are_braces(calve, tables):
    calve.run("ingest", "-", "w/{{a}}", stdin=typed("b"))
    assert [row["id"] for row in calve.rows("w/{a}")] == [1]
    assert "{{" in calve.fails("ingest", "-", "w/{kind}", stdin=typed("b"), code=2)
    assert "{topic}" in calve.fails("ingest", "-", "w/{topic}", stdin=typed("b"), code=2)


def test_the_jobs_file_sets_some_tables_apart(calve):
    settings = """
        [property]
        owner = "all"
        [route."user*"]
        key = "id"
        mode = "upsert"
        property = { owner = "users" }
        [route.users_eu]
        partition-by = "loc"
        [route.clicks]
        select = "select id * 10 as id from source"
    """
    rows = [{"id": 1, "type": type, "loc": "oslo"} for type in ("users", "users_eu", "clicks")]
    config = calve.write("job.toml", settings)
    calve.run("ingest", "-", BY_TYPE, "--config", config, stdin=lines(*rows * 2))
    assert calve.rows("w/users") == rows[:1] and calve.rows("w/users_eu") == rows[1:2]
    assert calve.rows("w/clicks") == [{"id": 10}] * 2
    opened = [engines.open_table(calve.folder / "w" / row["type"]) for row in rows]
    assert [table.properties["owner"] for table in opened] == ["users", "users", "all"]
    assert [len(table.spec().fields) for table in opened] == [0, 1, 0]


def test_a_folder_job_loads_each_file_once_and_again_after_a_rollback_or_a_drop(calve, tables):
    job = ("ingest", "in", BY_TYPE, "--job", "j")
    for number, types in enumerate(["ab", "ac", "ab"]):
        calve.write(f"in/{number}.jsonl", typed(*types, first=10 * number))
        calve.run(*job)
    expected = {"a": [0, 10, 20], "b": [1, 21], "c": [11]}
    calve.run(*job)
    assert tables() == expected
    roll_back(calve.folder / "w/a", snapshots(calve.folder / "w/a")[0]["snapshot-id"])
    shutil.rmtree(calve.folder / "w/b")
    assert "read again" in calve.run(*job).stderr
    assert tables() == expected


def test_a_quiet_table_makes_no_commits(calve, start, tables):
    job = start("ingest", "-", BY_TYPE, "--format=json", *FAST)
    job.send(typed("quiet"))
    job.committed(1, "w/quiet")
    before = metadata(calve.folder / "w/quiet")
    for id in range(3):
        job.send(typed("busy", first=id))
        job.committed(id + 1, "w/busy")
    job.close()
    assert metadata(calve.folder / "w/quiet") == before
    assert tables() == {"quiet": [1], "busy": [0, 1, 2]}


def test_the_report_has_each_table_and_the_error(calve):
    calve.write("in/0.jsonl", typed("a", "b", "a"))
    job = ("ingest", "in", BY_TYPE, "--job=j", "--report=json")
    report = json.loads(calve.run(*job).stdout)
    found = {table["table"]: table for table in report["tables"]}
    assert report["error"] is None
    assert {name: it["rows"] for name, it in found.items()} == {"a": 2, "b": 1, "calve_job": 0}
    assert found["a"]["snapshot_id"] == str(metadata(calve.folder / "w/a")["current-snapshot-id"])
    assert found["a"]["positions"] == calve.json("inspect", "w/a", "jobs")[0]["positions"]

    calve.write("in/1.jsonl", lines({"id": "x", "type": "a"}))
    report = json.loads(calve.run(*job, code=1).stdout)
    assert report["error"]["kind"] == "BadInput" and "1.jsonl" in report["error"]["message"]
    assert sum(table["rows"] for table in report["tables"]) == 0


def test_a_job_keeps_its_placeholders(calve, tables):
    calve.write("in/0.jsonl", typed("a"))
    calve.run("ingest", "in", BY_TYPE, "--job=j")
    assert "{field:type}" in calve.fails("ingest", "in", "w/{field:id}", "--job=j", code=2)
    assert tables() == {"a": [1]}


def test_a_file_that_changed_after_only_some_tables_took_it_stops_the_job(calve, tables):
    job = ("ingest", "in", BY_TYPE, "--job=j")
    calve.write("in/0.jsonl", typed("a"))
    calve.run(*job)
    shutil.rmtree(calve.folder / "w/calve_job")
    calve.write("in/0.jsonl", typed("a", "a"))
    assert "has changed since it was loaded" in calve.fails(*job)
    assert tables() == {"a": [1]}


def test_a_dropped_table_needs_its_files_among_those_of_the_run(calve, tables):
    calve.run("ingest", calve.write("0.jsonl", typed("a")), BY_TYPE, "--job=j")
    shutil.rmtree(calve.folder / "w/a")
    calve.write("1.jsonl", typed("a", first=2))
    assert "0.jsonl" in calve.fails("ingest", "1.jsonl", BY_TYPE, "--job=j")
    calve.run("ingest", "0.jsonl", "1.jsonl", BY_TYPE, "--job=j")
    assert tables() == {"a": [1, 2]}


def test_many_records_with_no_table_are_set_aside_once(calve, tables):
    records = lines(*({"id": id, "type": "a" if id % 2 else None} for id in range(40_000)))
    flags = ("--job=j", "--memory=64MiB", "--max-bad-percent=100", *LETTERS)
    calve.run("ingest", calve.write("in.jsonl", records), BY_TYPE, *flags)
    assert tables() == {"a": list(range(1, 40_000, 2))}
    assert sorted(row["position"] for row in calve.rows("rejected")) == list(range(1, 40_000, 2))
    assert "takes no rows" in calve.fails("replay", "rejected", "w/calve_job", code=2)


def test_an_overwrite_is_repeated_only_in_the_table_that_was_rolled_back(calve, tables):
    job = ("ingest", "in", BY_TYPE, "--job=j", "--mode=overwrite")
    for number, types in enumerate(["a", "ab", "ab"]):
        calve.write(f"in/{number}.jsonl", typed(*types, first=10 * number))
        calve.run(*job)
    roll_back(calve.folder / "w/a", snapshots(calve.folder / "w/a")[1]["snapshot-id"])
    calve.run(*job)
    assert tables() == {"a": [20], "b": [21]}
    shutil.rmtree(calve.folder / "w/a")
    calve.run(*job)
    assert tables()["b"] == [21]


def test_a_table_that_is_dropped_under_the_job_that_made_it_is_filled_again(calve, start, tables):
    calve.write("in/0.jsonl", typed("a"))
    job = start("ingest", "in", BY_TYPE, "--job=j", "--watch", "--settle=0s", *FAST)
    job.logged("keeps its positions")
    calve.run("wait", "w/a", "--through=2026-01-01", "--timeout=100s")
    shutil.rmtree(calve.folder / "w/a")
    calve.write("1.jsonl", typed("a", first=2))
    (calve.folder / "1.jsonl").rename(calve.folder / "in/1.jsonl")
    job.committed(2, "w/a")
    job.stop()
    assert tables() == {"a": [1, 2]}


def test_a_record_cannot_name_the_dead_letters_of_another_job(calve):
    calve.run("ingest", "-", BY_TYPE, "--dead-letter=w/bad", stdin=typed("a", None))
    assert "another job" in calve.fails("ingest", "-", BY_TYPE, "--evolve", stdin=typed("bad"))
    assert len(calve.rows("w/bad")) == 1


def test_a_replay_merges_two_values_only_on_request(calve, tables):
    calve.run("ingest", "-", BY_TYPE, *LETTERS, stdin=typed("a", "A"))
    assert "1 still rejected" in calve.run("replay", "rejected", "w/a").stderr
    assert tables() == {"a": [1]}
    calve.run("replay", "rejected", "w/a", "--merge-sources")
    assert tables() == {"a": [1, 2]}

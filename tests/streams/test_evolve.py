"""--evolve, and changes that others make to a table under a running stream."""

import signal
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import engines
from support.live import FAST, NEVER, ids, lines, metadata, schema, snapshots

STREAM = ("ingest", "-", "t", "--format", "json", "--evolve")


def create(calve, columns):
    calve.run("create", "t", "--schema", columns)


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a int", 1, 2**40, "a long"),
        ("a int", 1, -(2**31), "a int"),
        ("a float", 1.5, 1e300, "a double"),
        ("a list<int>", [1], [2, 2**40], "a list<long>"),
        ("a struct<b: int>", {"b": 1}, {"b": 2**40}, "a struct<b long>"),
        ("a map<string, int>", {"k": 1}, {"k": 2**40}, "a map<string, long>"),
    ],
)
def test_type_is_widened_when_a_value_needs_it(calve, before, old, new, after):
    create(calve, f"id int, {before}")
    rows = [{"id": 1, "a": old}, {"id": 2, "a": new}]
    for row in rows:
        calve.run(*STREAM, stdin=lines(row))
    assert schema(calve) == f"id int, {after}"
    assert by_id(calve.rows("t")) == rows


def test_decimal_gains_digits_and_keeps_its_scale(calve, table, duck):
    create(calve, "id int, a decimal(4, 2)")
    values = ["12.34", "12345.67", "123456789012.34", "1234567890123456789012.34"]
    for id, (value, precision) in enumerate(zip(values, [4, 9, 18, 38], strict=True)):
        calve.run("ingest", "-", "t", "--evolve", stdin=f"id,a\n{id},{value}\n")
        assert schema(calve) == f"id int, a decimal({precision}, 2)"
    assert '"1.234"' in calve.fails("ingest", "-", "t", "--evolve", stdin="id,a\n9,1.234\n")
    assert [row["a"] for row in by_id(engines.DuckDb(duck).rows(table))] == list(
        map(Decimal, values)
    )


@pytest.mark.parametrize("value", [1.5, "text", [1], {"b": 1}, 2**70])
def test_value_that_no_promotion_holds_is_a_bad_record(calve, value):
    create(calve, "id int, a int")
    assert 'column "a"' in calve.fails(
        *STREAM, stdin=lines({"id": 1, "new": 1}, {"id": 2, "a": value})
    )
    assert schema(calve) == "id int, a int"
    assert calve.rows("t") == []


def test_new_columns_land_in_the_commit_of_their_rows(calve, table, duck):
    create(calve, "id int, user struct<name: string>")
    old = {"id": 1, "user": {"name": "Ada"}}
    new = {"id": 2, "user": {"name": "Bo", "home": {"zip": 7}}, "tags": ["x"]}
    calve.run(*STREAM, stdin=lines(old))
    versions = len(list(table.glob("metadata/v*.json")))
    calve.run(*STREAM, stdin=lines(new))
    assert len(list(table.glob("metadata/v*.json"))) == versions + 1
    assert [snapshot["schema-id"] for snapshot in snapshots(table)] == [0, 1]
    expected = [{"id": 1, "user": {"name": "Ada", "home": None}, "tags": None}, new]
    for reader in [engines.PyIceberg(), engines.DuckDb(duck), engines.CalveReader(calve)]:
        assert by_id(reader.rows(table)) == expected, reader.name


def test_new_field_in_a_list_of_structs_and_then_a_wrong_shape(calve, start):
    job = start(*STREAM, "--schema", "id long, items list<struct<n: long>>", *FAST)
    job.send(lines({"id": 1, "items": None}, {"id": 2, "items": [None, {"n": 1, "sku": "a"}]}))
    job.committed(2)
    job.send(lines({"id": 3, "items": [{"n": [1]}]}))
    assert "stdin line 3" in job.ends(1)
    assert schema(calve) == "id long, items list<struct<n long, sku string>>"
    assert by_id(calve.rows("t")) == [
        {"id": 1, "items": None},
        {"id": 2, "items": [None, {"n": 1, "sku": "a"}]},
    ]


def test_new_key_waits_for_a_value_to_show_its_type(calve, start):
    job = start(*STREAM, "--schema", "id long", *FAST)
    job.send(lines({"id": 1, "a": None, "b": []}))
    job.committed(1)
    assert schema(calve) == "id long"
    job.send(lines({"id": 2, "a": 5, "b": [True]}))
    job.close()
    assert schema(calve) == "id long, a long, b list<boolean>"


def test_inferred_stream_evolves(calve, start):
    job = start(*STREAM, *FAST)
    job.send(lines({"id": 1}))
    job.committed(1)
    job.send(lines({"id": 2, "a": "x"}))
    job.close()
    assert by_id(calve.rows("t")) == [{"id": 1, "a": None}, {"id": 2, "a": "x"}]


def test_csv_headers_add_columns(calve):
    create(calve, "id int")
    calve.write("in/a.csv", "id,city\n1,Oslo\n")
    calve.write("in/b.csv", "born,ID\n2001-02-03,2\n")
    calve.run("ingest", "in", "t", "--evolve")
    assert schema(calve) == "id int, city string, born date"
    assert by_id(calve.rows("t")) == [
        {"id": 1, "city": "Oslo", "born": None},
        {"id": 2, "city": None, "born": "2001-02-03"},
    ]


def test_new_column_of_a_file_fits_all_its_rows(calve):
    create(calve, "id int")
    calve.write("a.csv", "id,a\n" + "1,1\n" * 200_000 + "2,x\n")
    calve.run("ingest", "a.csv", "t", "--evolve")
    assert schema(calve) == "id int, a string"
    assert calve.rows("t", "--where", "id = 2") == [{"id": 2, "a": "x"}]


def test_parquet_brings_its_own_types(calve):
    calve.run("ingest", "-", "t", "--schema", "id int, x float", stdin="id,x\n1,0.5\n")
    columns = {"id": [2], "x": [0.1], "small": pa.array([3], pa.int32()), "s": [{"a": "b"}]}
    pq.write_table(pa.table(columns), calve.folder / "a.parquet")
    calve.run("ingest", "a.parquet", "t", "--evolve")
    assert schema(calve) == "id long, x double, small int, s struct<a string>"
    assert by_id(calve.rows("t")) == [
        {"id": 1, "x": 0.5, "small": None, "s": None},
        {"id": 2, "x": 0.1, "small": 3, "s": {"a": "b"}},
    ]


def test_widened_partition_column_keeps_its_old_files(calve, table):
    flags = ("--schema", "id int, k int", "--partition-by", "k, bucket(4, id)")
    rows = [{"id": 1, "k": 1}, {"id": 2**40, "k": 2**40}]
    for row in rows:
        calve.run(*STREAM, *flags, stdin=lines(row))
    assert by_id(engines.PyIceberg().rows(table)) == rows
    for row in rows:
        assert calve.rows("t", "--where", f"k = {row['k']} and id = {row['id']}") == [row]


def test_same_command_starts_again_after_evolving(calve):
    for row in [{"id": 1, "a": "x"}, {"id": 2**40}, {"id": 3, "a": "z", "b": True}]:
        calve.run(*STREAM, "--schema", "id int", *FAST, stdin=lines(row))
    assert schema(calve) == "id long, a string, b boolean"
    assert ids(calve) == [1, 3, 2**40]
    assert "its schema is" in calve.fails(*STREAM, "--schema", "id string", code=2)


def test_new_columns_of_one_run_are_limited(calve, start):
    job = start(*STREAM, "--schema", "id int", "--max-new-columns", "2", *FAST)
    for id in (1, 2):
        job.send(lines({"id": id, f"key{id}": 1}))
        job.committed(id)
    job.send(lines({"id": 3, "key3": 1}))
    assert "--max-new-columns" in job.ends(1)
    assert schema(calve) == "id int, key1 long, key2 long"
    assert ids(calve) == [1, 2]


def test_limit_on_new_columns_is_finite_by_default(calve):
    create(calve, "id int")
    assert "limit of 100" in calve.fails(*STREAM, stdin=lines({f"k{n}": n for n in range(101)}))
    assert schema(calve) == "id int"


def test_two_streams_that_evolve_differently_lose_nothing(calve, start):
    create(calve, "id int")
    jobs = {name: start(*STREAM, *FAST) for name in "ab"}
    sent = []
    for round in range(10):
        for name, job in jobs.items():
            sent += [{"id": len(sent)}, {"id": len(sent) + 1, f"{name}{round}": round}]
            job.send(lines(*sent[-2:]))
        jobs["a"].committed(len(sent))
    for job in jobs.values():
        job.close()
    found = [{k: v for k, v in row.items() if v is not None} for row in by_id(calve.rows("t"))]
    assert found == sent


def test_folder_job_that_loses_a_race_to_evolve_reads_its_files_again(calve, start):
    create(calve, "id int")
    calve.write("in/a.json", lines({"id": 1, "ours": "x"}))
    command = ("ingest", "in", "t", "--job", "j", "--evolve")
    job = start(*command, "--watch", "--settle", "0s", *NEVER)
    job.logged("evolving the schema")
    calve.run(*STREAM, stdin=lines({"id": 2, "theirs": 5}))
    job.stop()
    calve.run(*command)
    assert by_id(calve.rows("t")) == [
        {"id": 1, "theirs": None, "ours": "x"},
        {"id": 2, "theirs": 5, "ours": None},
    ]


def test_kill_before_the_commit_leaves_the_schema_alone(calve, start, table):
    create(calve, "id int")
    calve.write("in/a.json", lines({"id": 1}, {"id": 2, "a": "x"}))
    command = ("ingest", "in", "t", "--job", "j", "--evolve")
    job = start(*command, "--watch", "--settle", "0s", *NEVER)
    job.logged("evolving the schema")
    job.stop(signal.SIGKILL, code=-9)
    assert len(metadata(table)["schemas"]) == 1
    calve.run(*command)
    assert by_id(calve.rows("t")) == [{"id": 1, "a": None}, {"id": 2, "a": "x"}]


def test_changes_made_by_spark_are_picked_up(start, spark, lake_table):
    name = engines.spark_name(lake_table)
    job = start(
        "ingest", "-", lake_table, "--format", "json", "--schema", "id int, loc string", *FAST
    )
    rows = [(1, "a", None), (2, "a", "new"), (2**40, "b", None), (4, "c", None), (5, "d", None)]
    changes = ["add column note string", "alter column id type bigint", "add partition field loc"]
    for count, (id, loc, note) in enumerate(rows, 1):
        job.send(lines({"id": id, "loc": loc} | ({"note": note} if note else {})))
        job.committed(count, lake_table)
        if changes:
            spark.sql(f"alter table {name} {changes.pop(0)}")
    job.close()
    assert sorted(map(tuple, spark.table(name).collect())) == sorted(rows)
    found = spark.sql(f"select record_count from {name}.files where partition.loc = 'd'").collect()
    assert [file.record_count for file in found] == [1]


@pytest.mark.parametrize(
    ("name", "words"), [("ts_day", "a partition field is called"), ("_row_id", "is reserved")]
)
def test_a_name_that_the_table_reserves_is_not_added(calve, name, words):
    layout = ("--partition-by", "day(ts)", "--format-version", 3)
    calve.run("ingest", "-", "t", *layout, stdin="ts\n2026-01-01T00:00:00\n")
    more = f"ts,{name}\n2026-01-01T00:00:00,7\n"
    assert words in calve.fails("ingest", "-", "t", "--evolve", stdin=more, code=2)
    assert len(calve.rows("t")) == 1


def test_a_rewrite_keeps_a_column_that_another_writer_added_beside_ours(calve, start):
    rewrites = ("--key=id", "--property", "write.merge.mode=copy-on-write")
    calve.run("create", "t", "--schema", "id int not null", *rewrites)
    upsert = ("ingest", "-", "t", "--format=json", "--mode=upsert", "--evolve")
    slow = start(*upsert)
    slow.send(b'{"id":1,"x":"slow"}\n' * 100_000)
    slow.logged("evolving")
    calve.run(*upsert, stdin='{"id":1,"x":"a","y":"b"}\n{"id":2,"x":"a","y":"kept"}\n')
    slow.close()
    assert {row["id"]: row["y"] for row in calve.rows("t")} == {1: None, 2: "kept"}

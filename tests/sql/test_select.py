"""`calve ingest --select`."""

import socket

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.live import ids, lines, schema, snapshots

PEOPLE = "Id,Name,Age\n1,zs,18\n2,ls,0\n3,ww,20\n4,ml,0\n5,s1,30\n"
DIVIDE = "select id, 60 / age as share from source"


def test_the_result_is_what_duckdb_computes_and_its_columns_make_the_table(calve, duck):
    rows = "".join(f"{id},name {id % 7},{id % 90}\n" for id in range(60_000))
    path = calve.folder / calve.write("in.csv", "id,name,age\n" + rows)
    query = (
        "select cast(id as int) as id, upper(name) as loud, age * 2 + 1 as odd,"
        " case when age > 60 then 'old' end as band from source where age % 3 = 0 and id > 10"
    )
    calve.run("ingest", path, "t", "--select", query, "--partition-by", "band")
    assert schema(calve) == "id int, loud string, odd long, band string"
    expected = duck.sql(query.replace("source", f"'{path}'") + " order by id").fetchall()
    assert sorted(tuple(row.values()) for row in calve.rows("t")) == expected


def test_lines_explode_into_words(calve):
    query = "select unnest(string_to_array(value, ' ')) as value from source"
    calve.run("ingest", "-", "t", "--format=text", "--select", query, stdin="a b\nc\n")
    assert calve.rows("t") == [{"value": word} for word in "abc"]


def test_fields_come_out_of_json_text_and_out_of_structs(calve):
    record = {"user": {"id": 7}, "body": '{"items": [{"sku": "x"}]}'}
    query = "select user.id, json_value(body, '$.items[0].sku') as sku from source"
    calve.run("ingest", "-", "t", "--format=json", "--select", query, stdin=lines(record))
    assert calve.rows("t") == [{"id": 7, "sku": "x"}]


def test_schema_describes_the_source_and_the_table_may_exist(calve):
    calve.run("create", "t", "--schema", "note string, total int")
    flags = ["--no-header", "--schema", "a int, b int", "--set", "c=5"]
    query = "select a + b + c as TOTAL from source"
    calve.run("ingest", calve.write("in.csv", "1,2\n"), "t", *flags, "--select", query)
    assert calve.rows("t") == [{"note": None, "total": 8}]


def test_what_is_text_in_the_table_is_not_inferred_to_be_a_number(calve):
    calve.run("create", "t", "--schema", "version string")
    source = calve.write("in.csv", "version\n1.10\n")
    calve.run("ingest", source, "t", "--select", "select * from source")
    assert calve.rows("t") == [{"version": "1.10"}]


def test_a_result_that_does_not_fit_is_refused_unless_the_table_may_evolve(calve):
    calve.run("create", "t", "--schema", "id long")
    args = ["ingest", calve.write("in.csv", PEOPLE), "t", "--select", "select id, age from source"]
    assert 'the table has no column "Age"' in calve.fails(*args, code=2)
    calve.run(*args, "--evolve")
    assert schema(calve) == "id long, Age long"


def test_a_query_that_does_not_fit_the_source_is_told_its_columns(calve):
    args = ["ingest", calve.write("in.csv", "n\n1\nNA\n"), "t", "--select"]
    assert "The source has: n string" in calve.fails(*args, "select n * 2 from source", code=2)


def test_a_failing_row_stops_a_load_with_its_line(calve):
    message = calve.fails("ingest", calve.write("in.csv", PEOPLE), "t", "--select", DIVIDE)
    assert "in.csv line 3: division by zero" in message
    assert not (calve.folder / "t").exists()


@pytest.mark.parametrize("format", ["csv", "json", "parquet"])
def test_failing_rows_are_dead_letters_with_their_places(calve, format):
    people = [{"id": id, "age": 0 if id % 997 == 5 else 20} for id in range(30_000)]
    path, first = calve.folder / f"in.{format}", 1
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(people), path)
    elif format == "json":
        calve.write(path.name, lines(*people))
    else:
        calve.write(path.name, "id,age\r\n" + "".join(f"{p['id']},{p['age']}\r\n" for p in people))
        first = 2
    calve.run("ingest", path, "t", "--select", DIVIDE, "--dead-letter", "bad")
    assert ids(calve) == [person["id"] for person in people if person["age"]]
    places = sorted(row["position"] for row in calve.rows("bad"))
    assert places == [person["id"] + first for person in people if not person["age"]]


def test_a_null_for_a_required_column_is_a_bad_record(calve):
    query = "select nullif(id, 3) as id from source"
    args = ["ingest", calve.write("in.csv", PEOPLE), "t", "--key", "id", "--select", query]
    assert "in.csv line 4: " in calve.fails(*args)


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("select count(*) from source", "the aggregate count"),
        ("select a from source group by a", "GROUP BY"),
        ("select * from source a join source b on a.x = b.x", "a join"),
        ("select row_number() over (order by a) from source", "the window function"),
        ("select * from (select * from source limit 1) t", "LIMIT"),
        ("select distinct a from source", "DISTINCT"),
        ("select a from source order by a", "ORDER BY"),
    ],
)
def test_state_is_refused_before_the_source_is_opened(calve, query, reason):
    with socket.create_server(("127.0.0.1", 0)) as quiet:
        source = f"tcp://127.0.0.1:{quiet.getsockname()[1]}"
        message = calve.fails("ingest", source, "t", "--select", query)
    assert reason in message
    assert "needs state across batches" in message


def test_a_file_whose_rows_are_all_filtered_out_is_still_loaded_once(calve):
    calve.write("in/a.csv", PEOPLE)
    args = ["ingest", "in", "t", "--job", "j", "--select"]
    calve.run(*args, "select id from source where id > 9")
    calve.write("in/b.csv", "Id,Name,Age\n6,x,1\n")
    calve.run(*args, "select id from source")
    assert [row["Id"] for row in calve.rows("t")] == [6]
    assert len(snapshots(calve.folder / "t")) == 2


def test_the_clock_moves_in_a_stream(calve, start):
    query = "select id, now() as seen from source"
    job = start("ingest", "-", "t", "--format=json", "--commit-every=50ms", "--select", query)
    for id in 1, 2:
        job.send(lines({"id": id}))
        job.committed(id)
    job.close()
    first, second = calve.rows("t")
    assert first["seen"] < second["seen"]


def test_deletes_pass_a_query_that_keeps_the_key_and_every_row(calve):
    events = lines(
        {"op": "c", "after": {"id": 1, "name": "a"}},
        {"op": "c", "after": {"id": 2, "name": "b"}},
        {"op": "d", "before": {"id": 1}},
    )
    args = ["ingest", calve.write("in.json", events), "t", "--format=debezium", "--key=k"]
    query = "select id as k, upper(name) as name from source"
    assert "a delete cannot pass" in calve.fails(*args, "--select", query + " where id > 0")
    calve.run(*args, "--select", query)
    assert calve.rows("t") == [{"k": 2, "name": "B"}]


@pytest.mark.parametrize("is_new", [True, False])
def test_every_run_of_a_job_gives_the_source_the_same_types(calve, is_new):
    if not is_new:
        calve.run("create", "t", "--schema", "half double")
    job = ("ingest", "in", "t", "--job", "j", "--select", "select n / 2 as half from source")
    for name, text in [("a", "n\n1.5\n7\n"), ("b", "n,extra\n7,x\n"), ("c", "n\n7\n")]:
        path = calve.folder / calve.write(f"in/{name}.csv", text)
        calve.run(*job)
        path.unlink()
    assert sorted(row["half"] for row in calve.rows("t")) == [0.75, 3.5, 3.5, 3.5]


def test_a_value_that_the_first_runs_types_cannot_hold_names_the_way_on(calve):
    query = "select cast(n as double) as n from source"
    job = ("ingest", "in", "t", "--job", "j", "--select", query)
    calve.write("in/a.csv", "n\n7\n")
    calve.run(*job)
    calve.write("in/b.csv", "n\n1.5\n")
    assert "--schema can choose" in calve.fails(*job)
    calve.run(*job, "--schema", "n double")
    assert sorted(row["n"] for row in calve.rows("t")) == [1.5, 7]

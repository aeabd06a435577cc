"""`calve sql` as a command: where statements come from, and what goes where."""

import os
import pty
import select
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import load_catalog
from support import engines
from support.live import until

JOB_B = """
-- 创建 catalog; it's Hadoop's
CREATE CATALOG hadoop_catalog WITH (
  'type'='iceberg',
  'catalog-type'='hadoop',
  'clients'='5',
  'warehouse'='{warehouse}'
);
create table if not exists hadoop_catalog.ods_db.test (
  `etl_date` varchar(200), -- дата
  `id` int,
  `name` varchar,
  primary key (id) not enforced
) partitioned by (etl_date) with (
  'write.format.default'='ORC',
  'format-version'='2',
  'write.update.mode'='copy-on-write',
  'write.delete.mode'='copy-on-write',
  'write.update.isolation-level'='serializable',
  'write.delete.isolation-level'='serializable'
);
Create Table Source_File (id Int, name String) With (
  'connector'='filesystem', 'path'='people.csv', 'format'='csv');
INSERT INTO HADOOP_CATALOG.ODS_DB.TEST SELECT '20220320', ID, NAME FROM source_file; -- 完
"""


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16"])
def test_job_b_runs_as_a_flink_user_saved_it(calve, saved_as):
    calve.write("people.csv", "1,zhangsan\n2,lisi\n3,wangwu\n4,zhaoliu\n")
    script = JOB_B.format(warehouse=calve.folder / "w").replace("\n", "\r\n")
    calve.run("sql", "-f", calve.write("job.sql", script.encode(saved_as)))
    table = calve.folder / "w/ods_db/test"
    rows = engines.PyIceberg().rows(table)
    assert [tuple(row.values()) for row in rows] == [
        ("20220320", id, name)
        for id, name in enumerate(["zhangsan", "lisi", "wangwu", "zhaoliu"], 1)
    ]
    assert [path.suffix for path in table.glob("data/*/*")] == [".orc"]
    assert engines.open_table(table).schema().identifier_field_ids == [2]


def test_a_script_stops_at_its_first_error_and_exits_1(calve):
    script = "select 1 as a;\nselect\n  nope;\nselect 2 as b"
    done = calve.run("sql", "-f", calve.write("s.sql", script), "--format=csv", code=1)
    assert done.stdout == b"a\n1\n"
    assert 's.sql: line 3, column 3: there is no column "nope"' in done.stderr


def test_statements_come_from_stdin_or_an_argument_that_starts_with_a_comment(calve):
    script = "-- two\nselect 1 + 1 as n"
    assert calve.run("sql", "--format=csv", stdin=script).stdout == b"n\n2\n"
    assert calve.json("sql", script) == [{"n": 2}]
    calve.fails("sql", "--frmat", code=2)


def test_a_name_needs_a_catalog(calve):
    assert "there is no catalog in use" in calve.fails("sql", "create table db.t (id int)")
    assert not list(calve.folder.iterdir())


def test_filters_and_columns_are_pushed_down_and_whole_files_go_unread(calve):
    def sql(text):
        return calve.json("sql", "--catalog", "./w", text)

    sql("create table db.t (id int, name string, day date) partitioned by (month(day))")
    for month in 1, 2, 3:
        sql(f"insert into db.t values ({month}, 'x', '2026-0{month}-02')")
    plan = sql("explain select id from db.t where day >= '2026-02-01' and id < 3")
    assert plan[-1]["plan"].endswith("columns=[id, day], files=1")
    (january,) = (calve.folder / "w/db/t/data").glob("*2026-01/*")
    january.write_bytes(b"")
    sql("delete from db.t where day < '2026-02-01'")
    assert sql("select id from db.t") == [{"id": 2}, {"id": 3}]


def test_time_travel_and_incremental_reads(calve):
    def ids(clause):
        return [row["id"] for row in calve.json("sql", f"select id from './t' {clause}")]

    calve.run("sql", "create table './t' (id int)")
    for id in 1, 2, 3:
        calve.run("sql", f"insert into './t' values ({id})")
    first, second, _ = calve.json("inspect", "t", "snapshots")
    assert ids(f"version as of {second['snapshot_id']}") == [1, 2]
    assert ids(f"timestamp as of '{first['committed_at']}'") == [1]
    assert ids(f"/*+ OPTIONS('start-snapshot-id'='{first['snapshot_id']}') */") == [2, 3]


def test_a_statement_that_show_create_table_prints_makes_the_same_table(calve):
    def sql(text):
        return calve.json("sql", "--catalog", "./w", text)

    sql(
        "create table db.t (`a b` int primary key not enforced, ts timestamp_ltz comment 'it''s',"
        " m map<string, array<row<x decimal(5, 1)>>>)"
        " partitioned by (hours(ts), truncate(2, `a b`))"
    )
    shown = sql("show create table db.t")
    sql("drop table db.t;" + "\n".join(row["statement"] for row in shown))
    assert sql("show create table db.t") == shown


def test_the_shell_completes_remembers_and_outlives_an_error(calve):
    calve.run("sql", "--catalog", "./w", "create table default.people (identity int)")
    ours, theirs = pty.openpty()
    env = {**os.environ, "XDG_STATE_HOME": str(calve.folder), "TERM": "xterm"}
    ends = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.STDOUT}
    shell, screen = calve.start("sql", "--catalog", "./w", env=env, **ends), bytearray()

    def send(keys, then):
        def has_shown():
            if select.select([ours], [], [], 0.05)[0]:
                screen.extend(os.read(ours, 4096))
            return then in screen and screen.rindex(then) <= screen.rfind(b"> ")

        screen.clear()
        os.write(ours, keys)
        until(has_shown, lambda: screen)

    try:
        send(b"", b"calve")
        send(b"selec\t nope;\r", b'there is no column "nope"')
        send(b"insert into peo\t (ident\t)\r", b"    -")
        send(b"values (7);\r", b"1 row inserted")
        send(b"select 'my password' as a;\r", b"---")
        send(b"\x1b[A\r", b"1 row inserted")
        os.write(ours, b"\x04")
        assert shell.wait(60) == 0
    finally:
        shell.kill()
    assert calve.rows("w/default/people") == [{"identity": 7}] * 2
    history = (calve.folder / "calve/sql-history").read_text()
    assert "select nope;" in history
    assert "password" not in history


def test_a_long_chain_of_operators_runs_or_is_refused(calve):
    terms = [f"value = {n}" for n in range(0, 6000, 2)]
    query = "select count(*) as n from generate_series(1, 10) where "
    assert calve.json("sql", query + " or ".join(terms[:400])) == [{"n": 5}]
    assert "more than 1000 operators" in calve.fails("sql", query + " or ".join(terms))


def test_files_with_no_field_ids_can_be_added_after_a_rename(calve):
    uri, warehouse = f"sqlite:///{calve.folder}/catalog.db", calve.folder.as_uri()
    catalog = load_catalog("default", uri=uri, warehouse=warehouse)

    def add(name, columns):
        pq.write_table(pa.table(columns), calve.folder / name)
        catalog.load_table("db.t").add_files([f"{warehouse}/{name}"])

    flags = ["--catalog", uri, f"--catalog-property=warehouse={warehouse}"]
    calve.run("sql", *flags, "create table db.t (a long)")
    add("old.parquet", {"a": [1]})
    calve.run("sql", *flags, "alter table db.t rename a to z; alter table db.t add b long")
    add("new.parquet", {"z": [2], "b": [3]})
    rows = calve.json("sql", *flags, "select * from db.t order by z")
    assert rows == [{"z": 1, "b": None}, {"z": 2, "b": 3}]


def test_a_scan_that_the_cores_share_gives_what_duckdb_gives(calve, duck):
    calve.run(
        "sql",
        """create table './t' partitioned by (k) with ('write.delete.mode'='merge-on-read')
        as select value as id, value % 8 as k from generate_series(1, 250000);
        delete from './t' where id % 7 = 0""",
    )
    query = "select k, count(*) as n, sum(id) as total from {} where id > 9 group by k order by k"
    expected = duck.sql(query.format(engines.DuckDb(duck).scan(calve.folder / "t"))).fetchall()
    assert [tuple(row.values()) for row in calve.json("sql", query.format("'./t'"))] == expected


def test_a_closed_pipe_does_not_skip_the_statements_after_it(calve):
    calve.run("create", "t", "--schema", "id int")
    reader, writer = os.pipe()
    os.close(reader)
    script = "select 1; insert into `./t` values (7)"
    assert calve.start("sql", script, stdout=writer).wait() == 0
    os.close(writer)
    assert calve.rows("t") == [{"id": 7}]

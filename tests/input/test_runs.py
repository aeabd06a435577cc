"""A record's fate depends on the record and the table's schema, and not on which run read it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.live import FAST, lines, schema

ASIDE = ("--dead-letter", "bad")


def test_stream_that_inferred_its_schema_judges_as_a_later_run_does(calve, start):
    command = ("ingest", "-", "t", "--format=json", *FAST, *ASIDE)
    later = lines({"n": 5.0}, {"n": "42"}, {"n": 1.5}, {"n": "007"}, {"N": 6})
    job = start(*command)
    job.send(lines({"n": 1}))
    job.committed(1)
    job.send(later)
    job.close()
    calve.run(*command, stdin=later)
    assert sorted(row["n"] for row in calve.rows("t")) == [1, 5, 5, 6, 6, 42, 42]
    bad = sorted(row["record_text"] for row in calve.rows("bad"))
    assert bad == ['{"n": "007"}'] * 2 + ['{"n": 1.5}'] * 2


def test_pipe_judges_a_late_row_as_an_existing_table_does(calve):
    text = lines({"n": 1, "pad": "x" * 200}) * 25_000 + lines({"n": 5.0}, {"n": "42"})
    calve.run("ingest", "-", "t", stdin=text)
    assert [row["n"] for row in calve.rows("t", "--where", "n > 1")] == [5, 42]


@pytest.mark.parametrize("exists", [False, True])
def test_each_file_shows_its_own_order_of_dates_however_late(calve, exists):
    if exists:
        calve.run("create", "t", "--schema", "day date, pad string")
    early = f"03/04/2026,{'x' * 200}\n" * 3000
    calve.run("ingest", calve.write("a.csv", f"day,pad\n{early}25/04/2026,x\n"), "t")
    assert {row["day"] for row in calve.rows("t")} == {"2026-04-03", "2026-04-25"}
    unsettled = calve.write("b.csv", "day,pad\n03/04/2026,x\n")
    for names in [unsettled], ["a.csv", unsettled]:
        message = calve.fails("ingest", *names, "t")
        assert "b.csv line 2" in message and "--time-format" in message


@pytest.mark.parametrize(
    "flags", [[], ["--evolve"], ["--select", "select * from source", "--evolve"]]
)
@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.parquet"])
def test_former_name_fills_the_renamed_column(calve, name, flags):
    calve.write("a.csv", "id,customer,more\n1,7,x\n")
    calve.write("a.json", lines({"id": 1, "customer": 7, "more": "x"}))
    pq.write_table(
        pa.table({"id": [1], "customer": [7], "more": ["x"]}), calve.folder / "a.parquet"
    )
    calve.run("create", "t", "--schema", "id long, customer long" + ", more string" * (not flags))
    calve.run("sql", "alter table `./t` rename column customer to customer_id")
    assert 'go to column "customer_id"' in calve.run("ingest", name, "t", *flags).stderr
    assert calve.rows("t") == [{"id": 1, "customer_id": 7, "more": "x"}]


def test_folder_named_after_a_renamed_column_does_not_turn_null(calve):
    calve.run("create", "t", "--schema", "id long, day string")
    calve.run("sql", "alter table `./t` rename column day to weekday")
    name = calve.write("in/day=mon/a.csv", "id\n1\n")
    assert "--set day=mon" in calve.fails("ingest", name, "t")
    calve.run("ingest", name, "t", "--set", "day=mon")
    assert calve.rows("t") == [{"id": 1, "weekday": "mon"}]


def test_key_named_like_a_partition_field_is_a_dead_letter(calve):
    calve.run("create", "t", "--schema", "ts timestamp", "--partition-by", "day(ts)")
    ts = "2026-01-01T00:00:00"
    text = lines({"ts": ts, "ts_day": 1}, {"ts": ts, "other": 2})
    calve.run("ingest", "-", "t", "--evolve", *FAST, *ASIDE, stdin=text)
    assert schema(calve) == "ts timestamp, other long"
    assert calve.rows("t") == [{"ts": ts, "other": 2}]
    assert [row["position"] for row in calve.rows("bad")] == [1]


def test_dead_letters_do_not_hide_that_a_file_has_escapes(calve):
    calve.write("a.csv", 'id,t\n1,"say \\"hi\\""\n2,"a \\"b\\" c"\n3,"a\\\\b"\n')
    command = ("ingest", "a.csv", "t", "--dead-letter", "bad")
    assert "--escape" in calve.fails(*command)
    calve.run(*command, "--escape", "\\")
    assert [row["t"] for row in calve.rows("t")] == ['say "hi"', 'a "b" c', "a\\b"]


def test_a_column_that_one_number_settles_gets_a_note(calve):
    calve.write("a.csv", "id;kg\n1;1.100\n2;1.250.125\n")
    assert "'.' is taken to group thousands" in calve.run("ingest", "a.csv", "t").stderr
    assert [row["kg"] for row in calve.rows("t")] == [1100, 1250125]


def test_a_live_row_is_not_judged_by_those_that_arrive_with_it(calve):
    flags = ("--schema", "id string, a string, b string", "--commit-every", "1s")
    calve.run("ingest", "-", "t", *flags, stdin="id,a,b\nA,pending,pending\nB,1,2\nC,2,3\n")
    assert [row["id"] for row in calve.rows("t")] == ["A", "B", "C"]

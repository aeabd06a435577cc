"""Each way to send an upsert deletes by position. Kafka's is in `test_kafka_modes.py`."""

import socket

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import upserts
from support.lake import bag, json_lines, people, person, sql_values
from support.live import FAST, PATIENCE
from upsert_model import apply, events
from upsert_readers import pyiceberg_rows

ROWS = [person(1, 30), person(2) | {"loc": "rome"}, person(50)]
CHANGES = [("u", row) for row in ROWS]
UPSERT = ("--mode=upsert", "--format=json")


def parquet_file(lake, start):
    pq.write_table(pa.Table.from_pylist(ROWS), lake.calve.folder / "in.parquet")
    lake.calve.run("ingest", "in.parquet", lake.path, "--mode=upsert")


def watched_folder(lake, start):
    lake.calve.write("inbox/a.jsonl", json_lines(ROWS))
    job = start("ingest", "inbox", lake.path, *UPSERT, *FAST, "--watch", "--settle=10ms", "--job=j")
    job.until(lambda: upserts.upsert_counts(lake.path))
    job.stop()


def stdin_stream(lake, start):
    lake.ingest(ROWS, "--mode=upsert", *FAST)


def tcp_socket(lake, start):
    job = start("ingest", "tcp://127.0.0.1:0", lake.path, *UPSERT, "--listen", "--until-end")
    port = int(job.logged(r"listening on tcp://127.0.0.1:(\d+)\n")[1])
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(json_lines(ROWS).encode())
    job.ends()


def change_events(lake, start):
    lake.ingest(events(CHANGES), format="debezium")


def query_of_the_source(lake, start):
    lake.ingest(ROWS, "--mode=upsert", "--select", "select id, loc, age from source")


def sql_hint(lake, start):
    hint = "/*+ options('upsert-enabled'='true') */"
    lake.calve.run("sql", f"insert into '{lake.path}' {hint} {sql_values(ROWS)}")


def sql_property(lake, start):
    enable = f"alter table '{lake.path}' set ('write.upsert.enabled'='true')"
    lake.calve.run("sql", f"{enable}; insert into '{lake.path}' {sql_values(ROWS)}")


def sql_stream(lake, start):
    lake.calve.run("ingest", "-", "source", "--format=json", stdin=json_lines(ROWS))
    job = start(
        "sql",
        f"""insert into '{lake.path}' /*+ options('upsert-enabled'='true') */
        select id, loc, age from './source' /*+ options('streaming'='true') */""",
    )
    job.until(lambda: upserts.upsert_counts(lake.path))
    job.stop()


SOURCES = [parquet_file, watched_folder, stdin_stream, tcp_socket, change_events]
SOURCES += [query_of_the_source, sql_hint, sql_property, sql_stream]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("send", SOURCES)
def test_pyiceberg_reads_the_upsert(lake, start, send, version):
    lake.create("--partition-by=loc", f"--format-version={version}").ingest(people(range(30)))
    send(lake, start)
    rows, counts = apply(people(range(30)), CHANGES)
    upserts.assert_no_equality_deletes(lake.path)
    assert bag(pyiceberg_rows(lake.path)) == bag(rows)
    assert upserts.total_counts(lake.path) == counts

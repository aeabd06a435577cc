"""The five engines of the manual's table, each as a reader of rows and of a count."""

import json
import subprocess
import sys
from typing import NamedTuple

from support import engines
from support.lake import bag

ENGINES = ["pyiceberg", "polars", "duckdb", "spark", "clickhouse"]


class Reading(NamedTuple):
    rows: object
    count: int

    @classmethod
    def of(cls, rows):
        return cls(bag(rows), len(rows))


def pyiceberg_rows(table, snapshot_id=None):
    return engines.open_table(table).scan(snapshot_id=snapshot_id).to_arrow().to_pylist()


class Readers:
    """The count is a query of its own, because engines try to answer it from the metadata."""

    def __init__(self, spark, duck):
        self.session, self.duck = spark, duck

    def read(self, engine, table):
        rows, count = getattr(self, engine)(table)
        return Reading(bag(rows), count)

    def pyiceberg(self, table):
        return pyiceberg_rows(table), engines.open_table(table).scan().count()

    def polars(self, table):
        # Only the worker that runs these tests pays for the import.
        import polars as pl

        scan = pl.scan_iceberg(str(engines.newest_metadata(table)))
        return scan.collect().to_dicts(), scan.select(pl.len()).collect().item()

    def duckdb(self, table):
        reader = engines.DuckDb(self.duck)
        (count,) = self.duck.sql(f"select count(*) from {reader.scan(table)}").fetchone()
        return reader.rows(table), count

    def spark(self, table):
        frame = self.session.table(engines.spark_name(table))
        return [row.asDict() for row in frame.collect()], frame.count()

    def clickhouse(self, table):
        def select(columns):
            # ClickHouse reads only the files below its working folder.
            query = f"select {columns} from icebergLocal('{table}')"
            command = [sys.executable, "-m", "chdb", query, "JSONEachRow"]
            done = subprocess.run(command, cwd=table, capture_output=True, text=True, timeout=600)
            assert done.returncode == 0, done.stderr
            return [json.loads(line) for line in done.stdout.splitlines()]

        return select("*"), select("count(*) as n")[0]["n"]

"""The peers' side of `read.py` and `compact.py`, and the checks of every engine's rows.

All of it runs in a process apart, and imports what it needs only there: a child's peak memory
starts at its parent's, and a peer that takes too long must be stopped.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

from measure import CALVE, DATA
from tables import TABLE, WAREHOUSE

sys.path.append(str(Path(__file__).parent.parent / "tests"))

T = TypeVar("T")

COLUMNS = "id, ts, user_id, name, age, loc, path, amount, ok"

# The number of rows, and a sum of their hashes.
Digest = tuple[int, int]


class Apart:
    """One other process, which stays warm between calls."""

    def __enter__(self) -> Self:
        self.pool = multiprocessing.Pool(1)
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.terminate()

    def __call__(self, function: Callable[..., T], *args: object, limit: float | None = None) -> T:
        """Raises `multiprocessing.TimeoutError` after `limit` seconds."""
        return self.pool.apply_async(function, args).get(limit)


def apart(function: Callable[..., T], *args: object) -> T:
    with Apart() as call:
        return call(function, *args)


@cache
def duck() -> Any:
    from datasets import MACROS
    from support.engines import start_duckdb

    db = start_duckdb(DATA / "duckdb")
    db.execute(MACROS + "SET enable_progress_bar = false; SET preserve_insertion_order = false")
    return db


def events(numbers: str) -> str:
    """The query for the events whose numbers a DuckDB `range` gives."""
    from datasets import EVENTS

    return f"SELECT {EVENTS} FROM {numbers} t(i)"


def export(query: str, path: Path) -> None:
    partial = path.with_name(f"partial-{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    duck().execute("SET preserve_insertion_order = true")
    duck().execute(f"COPY ({query}) TO '{partial}' (FORMAT csv)")
    partial.rename(path)


def from_csv(path: Path) -> str:
    return f"read_csv('{path}', quote = '\"', types = {{id: BIGINT, age: INT}})"


def digest(source: str, columns: str = COLUMNS) -> Digest:
    count, total = duck().sql(f"SELECT count(*), sum(hash({columns})) FROM {source}").fetchone()
    return count, total


def metadata_file(table: Path = TABLE) -> str:
    from support.engines import newest_metadata

    return str(newest_metadata(table))


def arrow(engine: str) -> Any:
    """All of `TABLE`, as an Arrow table or as a stream of batches."""
    import pyarrow as pa
    from pyiceberg.table import StaticTable

    if engine.startswith("duckdb"):
        rows = duck().sql(f"FROM iceberg_scan('{metadata_file()}')")
        return rows.to_arrow_reader(65_536) if engine.endswith("stream") else rows.to_arrow_table()
    if engine.startswith("pyiceberg"):
        scan = StaticTable.from_metadata(metadata_file()).scan()
        return scan.to_arrow_batch_reader() if engine.endswith("stream") else scan.to_arrow()
    command: list[str | Path] = [CALVE, "read", TABLE, "--format", "arrow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        return pa.ipc.open_stream(process.stdout).read_all()


def digest_scan(engine: str) -> Digest:
    import pyarrow as pa

    rows = arrow(engine)
    duck().register("scanned", rows if isinstance(rows, pa.Table) else rows.read_all())
    found = digest("scanned")
    duck().unregister("scanned")
    return found


def time_scan(engine: str) -> float:
    start = time.perf_counter()
    rows = arrow(engine)
    for _ in rows if engine.endswith("stream") else ():
        pass
    return time.perf_counter() - start


def time_plan(engine: str, where: str) -> float:
    """DuckDB cannot only plan, so it also reads the one small file that matches, as Calve does."""
    from pyiceberg.table import StaticTable

    db, file = duck(), metadata_file()
    start = time.perf_counter()
    if engine == "duckdb":
        found = db.sql(f"SELECT id FROM iceberg_scan('{file}') WHERE {where}").fetchall()
    else:
        found = list(StaticTable.from_metadata(file).scan(where).plan_files())
    seconds = time.perf_counter() - start
    assert len(found) == 1, f"{engine} found {len(found)}"
    return seconds


@cache
def spark() -> Any:
    from pyspark.sql import SparkSession
    from support.engines import SPARK_RUNTIME
    from support.maven import jars

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings: dict[str, Any] = {
        "spark.driver.extraClassPath": str(jars(SPARK_RUNTIME, dependencies=False)[0]),
        "spark.driver.memory": "8g",
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(DATA / "spark"),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": WAREHOUSE.as_uri(),
        "spark.sql.catalog.lake.cache-enabled": "false",
    }
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def time_rewrite() -> float:
    session = spark()
    start = time.perf_counter()
    session.sql(f"CALL lake.system.rewrite_data_files('db.{TABLE.name}')").collect()
    return time.perf_counter() - start

"""The table of `upsert.py`, the changes to it, and the model against which it is checked.

A row is a pure function of its number and its version. The key depends on the number alone. The
version is 0 as loaded, and otherwise the number of the last commit that changed the row.
"""

import shutil
import subprocess
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from measure import CALVE, measure
from readers import Digest, digest, duck, metadata_file
from tables import TABLE, WAREHOUSE, check_out, live_files

SCHEMA = "id string not null, version long, user_id long, ts timestamp, amount double, loc string"
COLUMNS = "id, version, user_id, ts, amount, loc"
ROW = """
    md5(i::VARCHAR)::UUID::VARCHAR AS id, v::BIGINT AS version, draw(i, 2, 1000000) AS user_id,
    moment(i::BIGINT) + to_seconds(v) AS ts, draw(i, 100 + v, 100000) / 100.0 AS amount,
    city(hash(i, v)) AS loc
"""


@dataclass(frozen=True)
class Workload:
    """A table of `rows` rows, and `commits` commits that each update `changes` of those rows."""

    rows: int
    changes: int
    commits: int
    format_version: int

    def __str__(self) -> str:
        commits = f"{self.commits:,} commits" if self.commits > 1 else "One commit"
        return f"{commits} of {self.changes:,} updates into {self.rows:,} rows"

    def numbers(self, commit: int) -> Any:
        """The numbers of the rows that a commit changes. They are distinct and uniform."""
        random = np.random.default_rng(commit)
        return random.choice(self.rows, self.changes, replace=False).astype(np.int32)

    def write_changes(self, commit: int, path: Path) -> None:
        """Writes JSON lines, in the order of `numbers`."""
        versions = np.full(self.changes, commit, np.int32)
        duck().register("changed", pa.table({"i": self.numbers(commit), "v": versions}))
        # A query on one batch runs on one thread, so it keeps the order.
        duck().execute(f"COPY (SELECT {ROW} FROM changed) TO '{path}' (FORMAT json)")

    def final_rows(self) -> str:
        """Returns a query for the rows after the last commit. It is valid until the next call."""
        versions = np.zeros(self.rows, np.int32)
        for commit in range(1, self.commits + 1):
            versions[self.numbers(commit)] = commit
        numbers = np.arange(self.rows, dtype=np.int32)
        duck().register("model", pa.table({"i": numbers, "v": versions}))
        return f"SELECT {ROW} FROM model"

    def load(self, table: Path, query: str) -> None:
        """Makes `table` anew, and pipes the rows of `query` into it in one commit."""
        shutil.rmtree(table, ignore_errors=True)
        options = ["--schema", SCHEMA, "--key=id", f"--format-version={self.format_version}"]
        measure([CALVE, "create", table, *options])
        command: list[str | Path] = [CALVE, "ingest", "-", table, "--format=csv", "--mode=append"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as job:
            assert job.stdin is not None
            try:
                pipe = f"/dev/fd/{job.stdin.fileno()}"
                duck().execute(f"COPY ({query}) TO '{pipe}' (FORMAT csv, USE_TMP_FILE false)")
            finally:
                _, log = job.communicate()
                assert job.returncode == 0, log.decode()

    def check_out(self, *, equality: bool = False) -> None:
        """Makes `TABLE` a fresh copy of the loaded table."""
        loaded = f"SELECT {ROW} FROM (SELECT i::INT AS i, 0 AS v FROM range({self.rows}) t(i))"
        check_out(f"keyed-{self.rows}-v{self.format_version}", lambda: self.load(TABLE, loaded))
        if equality:
            change = "set tblproperties ('calve.upsert.deletes' = 'equality')"
            measure([CALVE, "sql", "--catalog", WAREHOUSE, f"alter table db.{TABLE.name} {change}"])


@cache
def expected(workload: Workload) -> Digest:
    return digest(f"({workload.final_rows()})", COLUMNS)


def check(workload: Workload) -> None:
    """Checks that `TABLE` has the model's rows, by their count and the sum of their hashes."""
    if live_files("equality-deletes"):
        # DuckDB takes too long over many equality deletes, so Calve applies them.
        command: list[str | Path] = [CALVE, "read", TABLE, "--format=arrow"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
            duck().register("scanned", pa.ipc.open_stream(reader.stdout))
            found = digest("scanned", COLUMNS)
    else:
        found = digest(f"iceberg_scan('{metadata_file()}')", COLUMNS)
    assert found == expected(workload), f"the table has {found}, not {expected(workload)}"


def time_duckdb(metadata: str, rows: int) -> float:
    """Times a scan of all columns as a stream of Arrow batches."""
    start = time.perf_counter()
    batches = duck().sql(f"FROM iceberg_scan('{metadata}')").to_arrow_reader(65_536)
    found = sum(batch.num_rows for batch in batches)
    seconds = time.perf_counter() - start
    assert found == rows, f"DuckDB found {found} rows in {metadata}"
    return seconds

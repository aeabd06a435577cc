"""Compacts copies of one table with Calve and with Spark, and prints medians beside the targets.

Calve is timed as a whole process with its default flags. Spark is timed only in
`rewrite_data_files`, after it has compacted a fifth of the same table twice. The files that each
leaves are checked against the input. The figure `stream` is in `upkeep.py`.
"""

import argparse
import multiprocessing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import upkeep
from measure import CALVE, DATA, measure
from readers import COLUMNS, Apart, apart, digest, events, export, from_csv, time_rewrite
from tables import EQUALITY, TABLE, check_out, create, ingest, live_files, report

# An append writes one file in each of 16 partitions.
APPENDS = 125
APPEND_ROWS = 160_000

# The rows of this many appends are generated. Later ones have the same with other ids.
DISTINCT = 25
DIGITS = 7


def export_padded(rows: int, path: Path) -> None:
    padded = f"* REPLACE (lpad(id::TEXT, {DIGITS}, '0') AS id)"
    export(f"SELECT {padded} FROM ({events(f'range({rows})')})", path)


@dataclass(frozen=True)
class Input:
    """A table of small files. Each append may be followed, at the end, by a delete of a tenth."""

    copies: int
    append_rows: int
    has_deletes: bool

    @property
    def source(self) -> Path:
        rows = DISTINCT * self.append_rows
        path = DATA / "x1" / f"padded-{rows}.csv"
        if not path.exists():
            apart(export_padded, rows, path)
        return path

    def check_out(self) -> None:
        name = f"{self.copies * DISTINCT}-appends-of-{self.append_rows}"
        if self.has_deletes:
            check_out(f"{name}-deleted", self.delete)
        else:
            check_out(name, self.append)

    def append(self) -> None:
        create("--partition-by", "loc", "--key", "id", *EQUALITY)
        with self.source.open("rb") as file:
            header = next(file)
            parts = [b"\n" + b"".join(islice(file, self.append_rows))[:-1] for _ in range(DISTINCT)]
        for copy in range(1, self.copies + 1):
            for part in parts:
                ingest(header[:-1] + part.replace(b"\n", b"\n%d" % copy), "--format=csv")

    def delete(self) -> None:
        """A delete file's bounds match one append's files, which is the best case for Spark."""
        Input(self.copies, self.append_rows, False).check_out()
        for copy in range(1, self.copies + 1):
            for part in range(DISTINCT):
                first = copy * 10**DIGITS + part * self.append_rows
                ids = range(first, first + self.append_rows, 10)
                changes = b"".join(b'{"op":"d","before":{"id":%d}}\n' % id for id in ids)
                ingest(changes, "--format=debezium", "--mode=upsert")

    def verify(self, columns: str = COLUMNS) -> float:
        """Checks that the live data files by themselves hold the rows. Gives their megabytes."""
        rows = f"SELECT e.* REPLACE (copy * {10**DIGITS} + id AS id)"
        rows += f" FROM {from_csv(self.source)} e, range(1, {self.copies + 1}) c(copy)"
        rows += " WHERE e.id % 10 > 0" if self.has_deletes else ""
        files = live_files()
        found = apart(digest, f"read_parquet({list(files)}, hive_partitioning = false)", columns)
        assert found == apart(digest, f"({rows})", columns), "the compacted rows are wrong"
        return sum(files.values()) / 1e6


def fill(table: Input) -> None:
    """Makes the table apart, because that takes memory, and a child's peak starts at ours."""
    maker = multiprocessing.Process(target=table.check_out)
    maker.start()
    maker.join()
    assert maker.exitcode == 0


def with_calve(table: Input, runs: int, columns: str = COLUMNS) -> float:
    done = []
    for _ in range(runs):
        fill(table)
        done.append(measure([CALVE, "compact", TABLE]))
    assert not live_files("deletes"), "delete files are left"
    seconds, cpu = median(run.seconds for run in done), median(run.cpu_seconds for run in done)
    left = f"{len(live_files())} files of {table.verify(columns):.0f} MB"
    print(f"  calve{seconds:8.2f} s, {cpu:.1f} CPU s, {left}")
    report("peak memory in MB", max(run.peak_mb for run in done), most=512)
    return seconds


def with_spark(call: Apart, table: Input, runs: int) -> float:
    seconds = []
    for each in [Input(1, table.append_rows, table.has_deletes)] * 2 + [table] * runs:
        fill(each)
        seconds.append(call(time_rewrite))
    left = f"{len(live_files())} files of {table.verify():.0f} MB"
    print(f"  spark{median(seconds[2:]):8.2f} s, {left}")
    return median(seconds[2:])


def compact(copies: int, has_deletes: bool, call: Apart, args: argparse.Namespace) -> None:
    table = Input(copies, 10 * max(1, round(APPEND_ROWS * args.scale / 10)), has_deletes)
    fill(table)
    appends = copies * DISTINCT
    title = f"\n{16 * appends:,} small files, {appends * table.append_rows:,} rows"
    print(title + (", a tenth deleted by equality" if has_deletes else ""), flush=True)
    if appends > APPENDS:
        with_calve(table, 1, "id")
        return
    ours = with_calve(table, args.runs)
    if not args.alone:
        report("times as fast as Spark", with_spark(call, table, args.spark_runs) / ours, least=5)


FIGURES = {
    "small": partial(compact, APPENDS // DISTINCT, False),
    "deletes": partial(compact, APPENDS // DISTINCT, True),
    "tenfold": partial(compact, 10 * APPENDS // DISTINCT, False),
    "tenfold-deletes": partial(compact, 10 * APPENDS // DISTINCT, True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", help=f"any of {', '.join(FIGURES)} and stream")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--spark-runs", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="a share of the rows and appends")
    parser.add_argument("--alone", action="store_true", help="leave Spark out")
    parser.add_argument("--partition-by", help="for the stream's table, which has no partitions")
    args = parser.parse_args()
    with Apart() as call:
        for name in args.figures or [*FIGURES, "stream"]:
            if name == "stream":
                upkeep.stream(args.scale, args.partition_by)
            else:
                FIGURES[name](call, args)


if __name__ == "__main__":
    main()

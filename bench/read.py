"""Scans, plans and upserts with Calve and with each peer, and prints medians beside the targets.

Calve is timed as a whole process that writes an Arrow stream to /dev/null. The peers are timed
inside a warm process, both collecting a table and dropping each batch of a stream. The faster way
counts. Every engine's rows are checked against the input.
"""

import argparse
import json
import multiprocessing
import random
import struct
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from measure import CALVE, DATA, measure
from readers import (
    Apart,
    Digest,
    apart,
    digest,
    digest_scan,
    events,
    export,
    from_csv,
    time_plan,
    time_scan,
)
from tables import EQUALITY, TABLE, check_out, create, ingest, live_files, report

ROWS = 5_000_000
FILES = 100_000
COMMITS = 100
MANIFESTS = 100

# The rows that are replaced get an age that no other has. Commit N replaces ids that end in N.
REPLACED = f"id % {10 * COMMITS} < {COMMITS}"


@dataclass(frozen=True)
class Options:
    runs: int
    scale: float
    alone: bool
    patience: float

    @property
    def rows(self) -> int:
        return round(ROWS * self.scale)


def export_events(rows: int, path: Path) -> None:
    export(events(f"range({rows})"), path)


def source(rows: int) -> Path:
    """At full scale it is the input of `load.py`."""
    path = DATA / "x1" / ("events.csv" if rows == ROWS else f"events-{rows}.csv")
    if not path.exists():
        apart(export_events, rows, path)
    return path


def loaded(rows: int) -> None:
    def make() -> None:
        create("--partition-by", "loc", "--key", "id")
        measure([CALVE, "ingest", source(rows), TABLE])

    check_out(f"loaded-{rows}", make)


def loaded_for_equality(rows: int) -> None:
    create("--partition-by", "loc", "--key", "id", *EQUALITY)
    measure([CALVE, "ingest", source(rows), TABLE])


def replaced(rows: int) -> None:
    def make() -> None:
        loaded_for_equality(rows)
        changes = DATA / "changes.csv"
        query = f"SELECT * REPLACE (0 AS age) FROM {from_csv(source(rows))} WHERE {REPLACED}"
        apart(export, query, changes)
        header, *lines = changes.read_bytes().splitlines(keepends=True)
        for commit in range(COMMITS):
            ingest(b"".join([header, *lines[commit::COMMITS]]), "--format=csv", "--mode=upsert")
        changes.unlink()

    check_out(f"replaced-{rows}", make)


def time_calve(*options: str) -> float:
    start = time.perf_counter()
    command: list[str | Path] = [CALVE, "read", TABLE, "--format", "arrow", *options]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def show(seconds: dict[str, list[float]]) -> float:
    """Prints each median, and gives how many times as fast as the fastest peer Calve is."""
    medians = {engine: median(each) for engine, each in seconds.items()}
    for engine, middle in medians.items():
        print(f"  {engine:18}{middle:8.3f} s", flush=True)
    ours = medians.pop("calve")
    return min(medians.values(), default=ours) / ours


def compare_scans(peers: list[str], expected: Digest, target: float, options: Options) -> None:
    ways = [] if options.alone else [peer + way for peer in peers for way in ("", " stream")]
    with Apart() as call:
        assert call(digest_scan, "calve") == expected, "Calve's rows are wrong"
        try:
            for way in ways:
                found = call(digest_scan, way, limit=options.patience)
                assert found == expected, f"{way} found {found}, not {expected}"
        except multiprocessing.TimeoutError:
            pass
        else:
            seconds: dict[str, list[float]] = {engine: [] for engine in ["calve", *ways]}
            for _ in range(options.runs):
                for engine, each in seconds.items():
                    each.append(time_calve() if engine == "calve" else call(time_scan, engine))
            ratio = show(seconds)
            if ways:
                report("times as fast as the faster peer", ratio, least=target)
            return
    ours = [time_calve() for _ in range(options.runs)]
    show({"calve": ours})
    print(f"  {way} was stopped after {options.patience:.0f} s")
    report("times as fast, at the least", options.patience / median(ours), least=target)


def scan(options: Options) -> None:
    loaded(options.rows)
    print(f"\nA full scan of {options.rows:,} rows to Arrow")
    expected = apart(digest, from_csv(source(options.rows)))
    compare_scans(["duckdb", "pyiceberg"], expected, 1, options)


def deletes(options: Options) -> None:
    replaced(options.rows)
    print(f"\nThe scan with a tenth of the rows replaced by equality over {COMMITS} commits")
    ages = f"* REPLACE (if({REPLACED}, 0, age) AS age)"
    expected = apart(digest, f"(SELECT {ages} FROM {from_csv(source(options.rows))})")
    compare_scans(["duckdb"], expected, 2, options)


def rewrite_avro(source: Path, target: Path, records: list[Any]) -> None:
    """Writes `records` under the header of `source`, with Java's codec and size of block."""
    import fastavro

    with source.open("rb") as file:
        header = fastavro.reader(file).metadata
    own = {key: value for key, value in header.items() if not key.startswith("avro.")}
    with target.open("wb") as file:
        schema = json.loads(header["avro.schema"])
        fastavro.writer(file, schema, records, codec="deflate", sync_interval=64_000, metadata=own)


def multiply_entries(files: int) -> None:
    """Adds entries for files that do not exist, with later ids, to a table of one file."""
    import fastavro

    def only_record(path: Path) -> Any:
        with path.open("rb") as file:
            [record] = fastavro.reader(file)
        return record

    [listing] = TABLE.glob("metadata/snap-*.avro")
    listed = only_record(listing)
    manifest = Path(listed["manifest_path"].removeprefix("file://"))
    real, draw = only_record(manifest), random.Random(1)

    def entry(number: int) -> Any:
        file = dict(real["data_file"])
        file["file_path"] = f"{TABLE.as_uri()}/data/{draw.getrandbits(128):032x}.parquet"
        file["file_size_in_bytes"] += draw.randrange(10_000)
        sizes = file["column_sizes"]
        file["column_sizes"] = [s | {"value": s["value"] + draw.randrange(999)} for s in sizes]
        # The bounds of `id`, `ts` and `user_id`.
        shifts = {1: 1000 * number, 2: 50_000_000 * number, 3: draw.randrange(1000)}
        for bounds in ("lower_bounds", "upper_bounds"):
            file[bounds] = [
                b | {"value": struct.pack("<q", struct.unpack("<q", b["value"])[0] + shift)}
                if (shift := shifts.get(b["key"]))
                else b
                for b in file[bounds]
            ]
        return real | {"data_file": file}

    manifests = [listed]
    for first in range(1, files, size := files // MANIFESTS):
        path = manifest.with_name(f"more-{first}.avro")
        entries = [entry(number) for number in range(first, min(files, first + size))]
        rewrite_avro(manifest, path, entries)
        facts = {
            "manifest_path": path.as_uri(),
            "manifest_length": path.stat().st_size,
            "added_files_count": len(entries),
            "added_rows_count": 1000 * len(entries),
        }
        manifests.append(listed | facts)
    rewrite_avro(listing, listing, manifests)


def many_files(files: int) -> None:
    def make() -> None:
        create()
        measure([CALVE, "ingest", source(1000), TABLE])
        apart(multiply_entries, files)

    check_out(f"files-{files}", make)


def plan(options: Options) -> None:
    files, where = max(MANIFESTS, round(FILES * options.scale)), "id = 500"
    many_files(files)
    print(f"\nPlanning a read of one of {files:,} files, which only their bounds tell apart")
    peers = [] if options.alone else ["duckdb", "pyiceberg"]
    seconds: dict[str, list[float]] = {engine: [] for engine in ["calve", *peers]}
    with Apart() as call:
        for _ in range(1 + options.runs):
            run = measure([CALVE, "read", TABLE, "--where", where, "--count"])
            assert run.stdout == "1\n"
            seconds["calve"].append(run.seconds)
            for peer in peers:
                seconds[peer].append(call(time_plan, peer, where))
    ratio = show({engine: each[1:] for engine, each in seconds.items()})
    if peers:
        report("times as fast as the faster peer", ratio, least=5)


def upsert(options: Options) -> None:
    seconds: dict[str, list[float]] = {"append": [], "upsert": []}
    peaks = {}
    for _ in range(options.runs):
        for mode, each in seconds.items():
            loaded(options.rows)
            run = measure([CALVE, "ingest", source(options.rows), TABLE, "--mode", mode])
            each.append(run.seconds)
            peaks[mode] = run.peak_mb
    assert apart(digest_scan, "calve") == apart(digest, from_csv(source(options.rows)))
    print(f"\nLoading {options.rows:,} rows into a table that has each of their keys")
    rates = {mode: options.rows / median(each) for mode, each in seconds.items()}
    for mode, rate in rates.items():
        print(f"  {mode:18}{rate:12,.0f} rows/s{peaks[mode]:7.0f} MB peak")
    report("upsert against append", rates["upsert"] / rates["append"], least=0.5)


def all_replaced(rows: int) -> None:
    def make() -> None:
        loaded_for_equality(rows)
        measure([CALVE, "ingest", source(rows), TABLE, "--mode=upsert", "--no-maintain"])

    check_out(f"all-replaced-{rows}", make)


def growth(options: Options) -> None:
    sizes = [options.rows // 5, options.rows * 2]
    print("\nCounting a table whose keys were all replaced by equality deletes")
    for memory in ("256MiB", "32MiB"):
        seconds = []
        for rows in sizes:
            all_replaced(rows)
            assert live_files("equality-deletes")
            command: list[str | Path] = [CALVE, "read", TABLE, "--count", "--memory", memory]
            runs = [measure(command) for _ in range(options.runs)]
            assert all(run.stdout == f"{rows}\n" for run in runs)
            seconds.append(median(run.seconds for run in runs))
            peak = max(run.peak_mb for run in runs)
            print(f"  {rows:12,} keys in {memory:8}{seconds[-1]:8.3f} s{peak:7.0f} MB peak")
        report("time for ten times the keys", seconds[1] / seconds[0], most=15)


FIGURES = {figure.__name__: figure for figure in (scan, deletes, plan, upsert, growth)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", help=f"any of {', '.join(FIGURES)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a share of the rows and files")
    parser.add_argument("--alone", action="store_true", help="time no peer")
    parser.add_argument("--patience", type=float, default=60, help="seconds that a peer may scan")
    args = parser.parse_args()
    for name in args.figures or FIGURES:
        FIGURES[name](Options(args.runs, args.scale, args.alone, args.patience))


if __name__ == "__main__":
    main()

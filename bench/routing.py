"""Routes a Kafka topic to many tables, and prints figures beside their targets.

tables    rows per CPU second into 100 tables, against one table and against Flink's dynamic sink
memory    peak memory with default flags, at 1,000 tables
metadata  the size of metadata.json in a long stream from 1,000 partitions

The broker shares the cores, so each consumer's own CPU time is counted.
"""

import argparse
import json
import multiprocessing
import random
import sys
import tempfile
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import median

from flink import flink_command
from job import Job
from measure import CALVE, DATA, Run, measure
from readers import metadata_file
from stream import SCHEMA
from stream_live import PARTITIONS, create_topic
from tables import report

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.kafka import Broker


def produce(broker: str, topic: str, folder: Path, rows: int, tables: int) -> None:
    """The events, each with a random one of `tables` types."""
    from datasets import DATASETS

    producer, chance = create_topic(broker, topic), random.Random(1)
    with replace(DATASETS["events.jsonl"], rows=rows).make(folder).open("rb") as lines:
        for number, line in enumerate(lines):
            typed = b'{"type":"t%d",%s' % (chance.randrange(tables), line.rstrip()[1:])
            producer.produce(topic, typed, partition=number // 1000 % PARTITIONS)
            if number % 50_000 == 0:
                producer.flush()
    producer.flush()


def fill(broker: str, topic: str, folder: Path, rows: int, tables: int) -> None:
    # A child's peak memory starts at its parent's, so this process must stay small.
    with multiprocessing.Pool(1) as pool:
        pool.apply(produce, (broker, topic, folder, rows, tables))


def drain(broker: str, topic: str, table: Path, rows: int) -> Run:
    flags = ["--schema", f"type string, {SCHEMA}", "--until-end", "--report=json"]
    run = measure([CALVE, "ingest", f"kafka://{broker}/{topic}", table, *flags])
    assert sum(table["rows"] for table in json.loads(run.stdout)["tables"]) == rows
    return run


def show(name: str, seconds: float, cpu_seconds: float, peak_mb: float) -> float:
    print(f"  {name:22}{seconds:6.1f} s{cpu_seconds:7.1f} CPU s{peak_mb:6.0f} MB peak", flush=True)
    return cpu_seconds


def tables(broker: str, folder: Path, args: argparse.Namespace) -> None:
    print(f"\ndrain of {args.rows:,} events")
    fill(broker, "events", folder, args.rows, 100)
    costs: dict[str, list[float]] = {"one": [], "{field:type}": []}
    for number in range(args.runs):
        for name, each in costs.items():
            run = drain(broker, "events", folder / f"run{number}" / name, args.rows)
            each.append(show(f"calve, {name}", run.seconds, run.cpu_seconds, run.peak_mb))
    one, many = map(median, costs.values())
    report("100 tables against one", one / many, least=0.7)
    if args.no_peer:
        return
    fill(broker, "warm", folder, args.rows // 2, 100)
    command = [*flink_command("RoutingFlink", folder / "classes"), broker, folder / "flink"]
    lines = measure([*command, "warm", *["events"] * args.runs]).stdout.splitlines()
    _, *theirs = (json.loads(line) for line in lines if line.startswith("{"))
    assert [run["rows"] for run in theirs] == [args.rows] * args.runs, theirs
    peer = [show("flink", run["seconds"], run["cpu_seconds"], run["peak_mb"]) for run in theirs]
    report("100 tables against Flink", median(peer) / many, least=6)


def memory(broker: str, folder: Path, args: argparse.Namespace) -> None:
    print(f"\ndrain of {args.rows:,} events into 1,000 tables")
    fill(broker, "thousand", folder, args.rows, 1000)
    run = drain(broker, "thousand", folder / "thousand/{field:type}", args.rows)
    show("calve", run.seconds, run.cpu_seconds, run.peak_mb)
    report("peak memory in MB", run.peak_mb, most=400)


def metadata(broker: str, folder: Path, args: argparse.Namespace) -> None:
    """At the default interval an hour has fewer snapshots than the 1,000 that a new table keeps.

    So a stream with a short interval and no minimum age keeps as many as the default one does.
    """
    print(f"\n{args.commits:,} commits from 1,000 partitions")
    producer, table = create_topic(broker, "wide", 1000), folder / "wide"
    flags = ["--commit-every=20ms", "--property=history.expire.max-snapshot-age-ms=0"]
    largest, ids = b"", count()
    with Job(f"kafka://{broker}/wide", table, "--schema=id long", *flags) as job:
        job.wait_for("consuming")
        for _ in range(args.commits):
            for id in next(ids), next(ids):
                producer.produce("wide", json.dumps({"id": id}), partition=id % 1000)
            producer.flush()
            job.wait_for("committed")
            largest = max(largest, Path(metadata_file(table)).read_bytes(), key=len)
    whole = json.loads(largest)
    share = sum(
        len(json.dumps(whole[key], separators=(",", ":"))) for key in ("snapshots", "snapshot-log")
    )
    report("bytes for each snapshot", share / len(whole["snapshots"]), most=900)
    report(
        f"largest file in MB, of {len(whole['snapshots']):,} snapshots", len(largest) / 1e6, most=1
    )


FIGURES = {figure.__name__: figure for figure in (tables, memory, metadata)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figures", nargs="*", help=f"any of {', '.join(FIGURES)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rows", type=int, default=5_000_000, help="how many events are drained")
    parser.add_argument("--commits", type=int, default=1500, help="the commits of metadata")
    parser.add_argument("--no-peer", action="store_true", help="leave Flink out")
    args = parser.parse_args()
    if unknown := set(args.figures) - set(FIGURES):
        parser.error(f"there is no figure {unknown.pop()}")
    DATA.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=DATA) as scratch,
        Broker(Path(scratch, "broker"), heap="512m", java_options=()) as broker,
    ):
        for name in args.figures or FIGURES:
            FIGURES[name](broker.address, Path(scratch), args)


if __name__ == "__main__":
    main()

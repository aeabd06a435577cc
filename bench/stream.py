"""Measures streams against a real Kafka broker.

drain    one topic of JSON events, with Calve and with each JVM peer
formats  the same rows as JSON, Avro, Protobuf and Debezium's events
latency  from produce to the output of --follow
restart  from the start after a kill -9 to consuming again
folder   the commit time of a folder job that has loaded few files, and many

The broker shares the cores, so each consumer's own CPU time is counted beside the wall clock.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from statistics import median

import stream_formats
import stream_live
from flink import flink_command
from measure import CALVE, DATA, measure

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))
from support.kafka import Broker  # noqa: E402
from support.maven import jars  # noqa: E402

PARTS = ["drain", "formats", "latency", "restart", "folder"]
PEERS = ["flink", "spark"]
SCHEMA = (
    "id long, ts timestamp, user_id long, name string, age int, loc string, path string,"
    " amount double, ok boolean"
)


def fill(broker: str, folder: Path, rows: int) -> None:
    """Makes a tiny topic, one to warm a JVM up with, and the one that is measured."""
    from datasets import DATASETS

    source = replace(DATASETS["events.jsonl"], rows=rows).make(folder)
    for topic, count in [("first", 1000), ("warm", rows // 2), ("events", rows)]:
        producer = stream_live.create_topic(broker, topic)
        with source.open("rb") as lines:
            for number, line in enumerate(islice(lines, count)):
                partition = number // 1000 % stream_live.PARTITIONS
                producer.produce(topic, line.rstrip(), partition=partition)
                if number % 50_000 == 0:
                    producer.flush()
        producer.flush()
    source.unlink()


def spark(broker: str, warehouse: Path) -> list[str | Path]:
    own = version("pyspark")
    libraries = jars("org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0", dependencies=False)
    libraries += jars(
        f"org.apache.spark:spark-sql-kafka-0-10_2.13:{own}",
        f"org.apache.spark:spark-token-provider-kafka-0-10_2.13:{own}",
        "org.apache.kafka:kafka-clients:3.9.1",
        "org.apache.commons:commons-pool2:2.12.1",
        dependencies=False,
    )
    classes = os.pathsep.join(map(str, libraries))
    return [sys.executable, HERE / "stream_spark.py", broker, warehouse, classes]


def flink(broker: str, warehouse: Path) -> list[str | Path]:
    return [*flink_command("StreamFlink", warehouse.with_name("classes")), broker, warehouse]


def drain(broker: str, folder: Path, rows: int, runs: int, peers: list[str]) -> None:
    # A child's peak memory starts at its parent's, so this process must stay small.
    with multiprocessing.Pool(1) as pool:
        pool.apply(fill, (broker, folder, rows))

    def command(topic: str, table: str) -> list[str | Path]:
        flags = ["--schema", SCHEMA, "--partition-by", "loc", "--until-end"]
        return [CALVE, "ingest", f"kafka://{broker}/{topic}", folder / table, *flags]

    def show(name: str, seconds: float, cpu: float, peak: float, first: float) -> None:
        figures = f"{seconds:6.1f} s{cpu:7.1f} CPU s{peak:6.0f} MB peak"
        print(f"  {name:6}{figures}{first:6.2f} s from start to first commit", flush=True)

    print(f"drain of {rows:,} events")
    first = measure(command("first", "first")).seconds
    ours = [measure(command("events", f"run{number}")) for number in range(runs)]
    for number in range(runs):
        assert int(measure([CALVE, "read", folder / f"run{number}", "--count"]).stdout) == rows
    cpu, peak = median(run.cpu_seconds for run in ours), max(run.peak_mb for run in ours)
    show("calve", median(run.seconds for run in ours), cpu, peak, first)

    for name in peers:
        peer = {"flink": flink, "spark": spark}[name](broker, folder / name)
        started = time.time()
        lines = measure([*peer, "first", "warm", *["events"] * runs]).stdout.splitlines()
        cold, _, *theirs = (json.loads(line) for line in lines if line.startswith("{"))
        assert [run["rows"] for run in theirs] == [rows] * runs, f"{name} wrote {theirs}"
        seconds, their_cpu, their_peak = (
            median(run[figure] for run in theirs)
            for figure in ("seconds", "cpu_seconds", "peak_mb")
        )
        show(name, seconds, their_cpu, their_peak, cold["ended_at"] - started)
        print(f"{'':8}Calve does {their_cpu / cpu:.1f} times its rows per CPU second", end=", ")
        print(f"in {peak / their_peak:.2f} of its memory", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rows", type=int, default=5_000_000, help="how many events are drained")
    parser.add_argument("--seconds", type=int, default=20, help="how long latency is measured")
    parser.add_argument("--files", type=int, default=100_000, help="how many files are many")
    args = parser.parse_args()
    parts = args.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        folder = Path(scratch)
        if set(parts) - {"folder"}:
            with Broker(folder / "broker", heap="512m", java_options=()) as broker:
                if "drain" in parts:
                    drain(broker.address, folder, args.rows, args.runs, args.peers)
                if "formats" in parts:
                    stream_formats.formats(broker.address, folder, args.rows, args.runs)
                if "latency" in parts:
                    stream_live.latency(broker.address, folder / "live", args.seconds)
                if "restart" in parts:
                    stream_live.restart(broker.address, folder / "restarted", args.runs)
        if "folder" in parts:
            for files in (100, args.files):
                stream_live.folder_commits(folder / f"files{files}", files)


if __name__ == "__main__":
    main()

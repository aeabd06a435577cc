"""Streams updates of random text keys into a large table, and prints figures beside their targets.

equality  changes per CPU second, against Calve's equality mode with its upkeep
flink     changes per CPU second from Kafka, against Flink's upsert sink
memory    peak memory, in a table of ten times the rows
growth    the time of a commit in that table, against the time in the usual table
start     from a start with no key cache to the first commit, against a scan of the keys
scan      DuckDB's scan after many commits, against the same rows loaded at once

Each stream is one process, which starts with no key cache and runs its default upkeep. It gets the
next changes when it has committed the last. Every table's rows are checked against a model.
"""

import argparse
import json
import os
import shutil
import sys
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import mean, median

from flink import flink_command
from job import Job
from measure import DATA, measure
from read import time_calve
from readers import metadata_file
from tables import TABLE, WAREHOUSE, live_files, report
from upsert_stream import (
    KEY_CACHE,
    KafkaFeed,
    Stream,
    drop_key_cache,
    run_stream,
    scratch,
    time_first_commit,
)
from upsert_table import Workload, check, time_duckdb

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.kafka import Broker

ROWS = 20_000_000
CHANGES = 50_000

# The first commit scans the keys, and the second builds the index of the keys.
COLD_COMMITS = 2
SCAN_SAMPLES = 10


@dataclass(frozen=True)
class Options:
    scale: float
    format_version: int
    runs: int
    streams: int
    commits: int
    large_commits: int
    scan_commits: int
    flink_checkpoint: str

    def workload(self, commits: int, rows: int = ROWS) -> Workload:
        changes = round(CHANGES * min(self.scale, 1))
        return Workload(round(rows * self.scale), changes, commits, self.format_version)


def show_cost(name: str, workload: Workload, cpu_seconds: float, peak: float, commits: int) -> None:
    rate = workload.commits * workload.changes / cpu_seconds
    figures = f"{cpu_seconds:7.1f} CPU s{rate:11,.0f} changes/CPU s{peak:6.0f} MB peak"
    print(f"  {name:10}{figures}{commits:6,} commits", flush=True)


def show(name: str, workload: Workload, stream: Stream) -> Stream:
    show_cost(name, workload, stream.cpu_seconds, stream.peak_mb, stream.commits)
    first, second, *steady = (1000 * seconds for seconds in stream.commit_seconds)
    print(f"{'':14}first commit {first:,.0f} ms, second {second:,.0f} ms,", end=" ")
    print(f"then mean {mean(steady):,.0f} ms, median {median(steady):,.0f} ms,", end=" ")
    print(f"longest {max(steady):,.0f} ms; key cache {stream.cache_mb:,.0f} MB", flush=True)
    return stream


def equality(options: Options) -> None:
    workload = options.workload(options.commits)
    print(f"\n{workload}, by position and by equality")
    seconds: dict[str, list[float]] = {"position": [], "equality": []}
    for _ in range(options.streams):
        for mode, each in seconds.items():
            stream = run_stream(workload, equality=mode == "equality")
            each.append(show(mode, workload, stream).cpu_seconds)
    ratio = median(seconds["equality"]) / median(seconds["position"])
    report("changes per CPU second against equality mode", ratio, least=0.7)


def flink(options: Options) -> None:
    """Flink drains the topic that Calve was fed, so it is never idle and does no upkeep."""
    workload = options.workload(options.commits)
    print(f"\n{workload}, from Kafka")
    with scratch() as folder, Broker(folder / "broker", heap="512m", java_options=()) as broker:
        ours = []
        for number in range(options.streams):
            topic = f"changes{number}"
            feed = partial(KafkaFeed, broker=broker.address, topic=topic)
            ours.append(show("calve", workload, run_stream(workload, feed)).cpu_seconds)
        workload.check_out()
        command = flink_command("UpsertFlink", folder / "classes")
        command += [broker.address, WAREHOUSE, topic, TABLE.name, str(1 + options.streams)]
        lines = measure([*command, options.flink_checkpoint]).stdout.splitlines()
    check(workload)
    # The first run warms the JVM up.
    _, *theirs = (json.loads(line) for line in lines if line.startswith("{"))
    for run in theirs:
        show_cost("flink", workload, run["cpu_seconds"], run["peak_mb"], run["commits"])
    ratio = median(run["cpu_seconds"] for run in theirs) / median(ours)
    report("changes per CPU second against Flink", ratio, least=4)


@cache
def large_stream(options: Options) -> Stream:
    workload = options.workload(options.large_commits, 10 * ROWS)
    print(f"\n{workload}")
    return show("position", workload, run_stream(workload))


def memory(options: Options) -> None:
    report("peak memory in MB", large_stream(options).peak_mb, most=350)


def growth(options: Options) -> None:
    large = large_stream(options).commit_seconds[COLD_COMMITS:]
    workload = options.workload(options.large_commits)
    print(f"\n{workload}")
    small = show("position", workload, run_stream(workload)).commit_seconds[COLD_COMMITS:]
    report("mean commit in ten times the rows", mean(large) / mean(small), most=2)
    report("median commit in ten times the rows", median(large) / median(small), most=2)


def start(options: Options) -> None:
    workload = options.workload(1)
    print(f"\n{workload}, with no key cache")
    scans, starts = [], []
    for _ in range(options.runs):
        workload.check_out()
        # The first scan brings the keys into the page cache for both.
        time_calve("--columns=id")
        scans.append(time_calve("--columns=id"))
        starts.append(time_first_commit(workload))
    check(workload)
    print(f"  from start to first commit {median(starts):.2f} s,", end=" ")
    print(f"and a scan of the keys {median(scans):.2f} s")
    report("first commit against the scan", median(starts) / median(scans), most=2)


def scan(options: Options) -> None:
    workload = options.workload(options.scan_commits)
    print(f"\nDuckDB's scan during and after {workload}")
    with scratch() as folder:
        workload.load(folder / "at-once", workload.final_rows())
        at_once, samples = metadata_file(folder / "at-once"), []
        time_duckdb(at_once, workload.rows)

        def compare(when: str, streamed: str) -> float:
            pairs = [
                (time_duckdb(streamed, workload.rows), time_duckdb(at_once, workload.rows))
                for _ in range(options.runs)
            ]
            ours, base = median(pair[0] for pair in pairs), median(pair[1] for pair in pairs)
            print(f"  {when:20}{ours:7.2f} s against{base:6.2f} s{ours / base:7.2f}", flush=True)
            return ours / base

        def sample(job: Job, commit: int) -> None:
            """Scans the table as the commit left it, once upkeep no longer takes a core."""
            if commit % max(1, workload.commits // SCAN_SAMPLES) == 0:
                streamed = metadata_file()
                job.wait_until_idle()
                samples.append(compare(f"at commit {commit:,}", streamed))

        show("position", workload, run_stream(workload, after_commit=sample))
        ratio = compare("after the stream", metadata_file())
    print(f"  {len(live_files()):,} data files and {len(live_files('deletes')):,} delete files")
    print(f"  the samples range from {min(samples):.2f} to {max(samples):.2f}")
    report("streamed against loaded at once", ratio, most=1.5)


FIGURES = {figure.__name__: figure for figure in (equality, flink, memory, growth, start, scan)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("figures", nargs="*", help=f"any of {', '.join(FIGURES)}")
    add("--scale", type=float, default=1, help="a share of the rows, and below 1 of the changes")
    add("--format-version", type=int, choices=[2, 3], default=2)
    add("--runs", type=int, default=3, help="how often a start or a scan is timed")
    add("--streams", type=int, default=1, help="how often equality and flink run each stream")
    add("--commits", type=int, default=200, help="the commits of equality and flink")
    add("--large-commits", type=int, default=100, help="the commits of memory and growth")
    add("--scan-commits", type=int, default=1000, help="the commits of scan")
    add("--flink-checkpoint", default="1s", help="how often Flink commits")
    args = vars(parser.parse_args())
    figures, options = args.pop("figures") or FIGURES, Options(**args)
    if unknown := set(figures) - set(FIGURES):
        parser.error(f"there is no figure {unknown.pop()}")
    if min(options.commits, options.large_commits, options.scan_commits) <= COLD_COMMITS:
        parser.error(f"a stream needs more than {COLD_COMMITS} commits")
    DATA.mkdir(parents=True, exist_ok=True)
    os.environ["CALVE_KEY_CACHE"] = str(KEY_CACHE)
    try:
        for name in figures:
            FIGURES[name](options)
    finally:
        drop_key_cache()
    # The table's history holds every file that upkeep has replaced. A failed run leaves the table.
    shutil.rmtree(TABLE)


if __name__ == "__main__":
    main()

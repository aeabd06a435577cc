"""Streams upserts from Kafka to S3 under kills, pauses and dropped replies, and checks the table.

docs/internals/soak.md has the method. It exits 1 if a check fails, and then keeps its logs.
"""

import argparse
import csv
import json
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import soak_checks as checks
import soak_faults as faults
from measure import CALVE, DATA, measure
from soak_checks import Check
from soak_faults import Lane, Pair
from soak_lake import TABLE, Lake, Route
from soak_model import SCHEMA, TOPIC, Model, offsets
from soak_process import PATIENCE, Process, Sample
from soak_writers import LOST_APPENDS, append, create_topic, produce


class Soak:
    def __init__(self, args: argparse.Namespace, folder: Path, stack: ExitStack) -> None:
        self.args, self.stack, self.seconds = args, stack, 60 * args.minutes
        self.lake, self.model = Lake(folder, stack), Model(args.seed, args.keys)
        self.counts = Counter[str]()
        self.tasks: list[Future[None]] = []

        def pair(name: str, *command: str) -> Pair:
            names = f"steady-{name}", f"killed-{name}"
            return Pair(*(Process(each, [*command], self.lake, stack) for each in names))

        source = f"kafka://{self.lake.broker}/{TOPIC}"
        flags = "--mode=upsert", f"--commit-every={args.commit_every}", "--metrics=127.0.0.1:0"
        self.ingests = pair("ingest", "ingest", source, TABLE, *flags)
        flags = "--follow", "--changes", "--cursor=cursor"
        self.followers = pair("follower", "read", TABLE, *flags, "--format=csv")
        self.processes = [*self.ingests, *self.followers]

    def watch(self) -> None:
        """Notes new snapshots, and fails if a process or a thread has."""
        for process in self.processes:
            process.check()
            for proxy in (process.route.store, process.route.catalog):
                del proxy.log[:-100]
        for task in self.tasks:
            if task.done():
                task.result()
        self.lake.look()

    def until(self, what: str, check: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        self.watch()
        while not check():
            if time.monotonic() > deadline:
                raise RuntimeError(f"waited {PATIENCE} s for {what}")
            time.sleep(0.5)
            self.watch()

    def ingests_are_up(self) -> bool:
        return all("consuming" in ingest.logs[-1].read_text() for ingest in self.ingests)

    def followers_are_at_head(self) -> bool:
        # One that has printed its header is ready for a signal.
        if not all(follower.outputs[-1].stat().st_size for follower in self.followers):
            return False
        return self.places() == [self.lake.kept[-1]["snapshot-id"]] * 2

    def places(self) -> list[int | None]:
        """The snapshot in each follower's cursor."""
        files = (follower.folder / "cursor" for follower in self.followers)
        return [
            int(json.loads(f.read_text())["snapshot-id"]) if f.exists() else None for f in files
        ]

    def progress(self) -> str:
        ids = [snapshot["snapshot-id"] for snapshot in reversed(self.lake.history())]
        behind = max(ids.index(id) if id in ids else 0 for id in self.places())
        return f"{self.model.records:,} records, {len(ids):,} snapshots, a follower {behind} behind"

    def begin(self) -> None:
        """Starts every process on an empty table, so that a follower prints all its history."""
        create_topic(self.lake)
        retention = "min-snapshots-to-keep=20", f"max-snapshot-age-ms={1000 * self.args.retention}"
        layout = [f"--schema={SCHEMA}", "--key=id", "--partition-by=region"]
        layout += [f"--property=history.expire.{setting}" for setting in retention]
        layout.append(f"--property=calve.upsert.deletes={self.args.deletes}")
        measure([CALVE, "create", TABLE, *layout, *self.lake.flags()])
        for ingest in self.ingests:
            ingest.start()
        self.until("the ingests", self.ingests_are_up)
        for follower in self.followers:
            follower.start()
        self.until("the followers", self.followers_are_at_head)

    def run(self) -> None:
        args, lake, model, stop = self.args, self.lake, self.model, Event()
        route = Route(lake, self.stack)
        ingests = Lane(f"{args.seed} ingests", args.calm, stop)
        followers = Lane(f"{args.seed} followers", args.calm, stop)
        replies = Lane(f"{args.seed} replies", args.calm / 3, stop)
        lanes = {
            ingests: faults.of_ingests(ingests, self.ingests, args.retention),
            followers: faults.of_followers(followers, self.followers, args.retention),
            replies: faults.of_replies(replies, self.ingests),
        }
        with ThreadPoolExecutor(2 + len(lanes)) as pool, ExitStack() as ending:
            ending.callback(stop.set)
            producing = pool.submit(produce, lake, model, args.rate, self.seconds, stop)
            self.tasks = [producing, pool.submit(append, lake, route, model, self.counts, stop)]
            # One that was paused from the start would seem to grow when it first did some work.
            for lane, own in lanes.items():
                self.tasks.append(pool.submit(lane.run, own, after=args.retention))
            start, minutes = time.monotonic(), 0
            while not producing.done():
                time.sleep(1)
                self.watch()
                second = time.monotonic() - start
                for pair in (self.ingests, self.followers):
                    pair.steady.sample(second, is_alone=pair.killed.is_silent())
                if second // 60 > minutes:
                    minutes += 1
                    say(f"{minutes} min: {self.progress()}")
        for lane in lanes:
            self.counts += lane.counts

    def drain(self) -> None:
        def is_loaded() -> bool:
            return self.ingests_are_up() and self.model.ends() in map(offsets, self.lake.kept)

        self.until("the last records to be committed", is_loaded)
        for ingest in self.ingests:
            ingest.stop()
        self.until("the followers to reach the last snapshot", self.followers_are_at_head)
        for follower in self.followers:
            follower.stop()

    def judge(self) -> Iterator[Check]:
        lives = sum(len(process.outputs) for process in self.processes)
        panics = sum(len(process.logged("panicked")) for process in self.processes)
        yield Check("No process ends by itself or panics", f"{lives} started", not panics)
        yield from checks.of_table(self.lake, self.model)
        for follower in self.followers:
            yield from checks.of_follower(follower, self.lake, self.model)
        yield from checks.of_history(self.lake, self.model, self.ingests)
        for kind in (*faults.KINDS, LOST_APPENDS):
            yield checks.happened(kind, self.counts[kind])
        # The table's metadata grows until snapshots start to expire.
        warm = max(self.args.retention, self.seconds / 6)
        for field in checks.LEVELS:
            yield checks.level(self.ingests.steady, field, warm, self.seconds)
        for field in ("memory_mb", "open_files"):
            yield checks.level(self.followers.steady, field, warm, self.seconds)

    def save(self) -> None:
        """Writes down what only this process knows."""
        (self.lake.folder / "history.json").write_text(json.dumps(self.lake.history()))
        for process in (self.ingests.steady, self.followers.steady):
            with (process.folder / "samples.csv").open("w") as file:
                csv.writer(file).writerows([Sample._fields, *process.samples])


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--minutes", type=positive, default=30, help="how long records and faults go on")
    add("--seed", type=int, default=1, help="of the records and the order of the faults")
    add("--rate", type=positive, default=500, help="records a second")
    add("--keys", type=positive, default=10_000, help="how many keys are updated")
    add("--deletes", choices=["position", "equality"], default="position", help="of the upserts")
    add("--commit-every", default="1s", help="of each ingest")
    add("--retention", type=positive, default=60, help="seconds for which snapshots are kept")
    add("--calm", type=positive, default=15, help="mean seconds between faults of an ingest")
    add("--keep", action="store_true", help="keep the logs and the samples of a run that passes")
    return parser.parse_args()


def main() -> None:
    args, results = arguments(), list[Check]()
    if not shutil.which(CALVE):
        sys.exit(f"{CALVE} is not a program. Set CALVE_BIN.")
    # No client may find the user's own accounts, or ask a cloud for one.
    for name in [name for name in os.environ if name.startswith(("AWS_", "PYICEBERG_"))]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    DATA.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="soak.", dir=DATA))
    say(f"logs are in {folder}")
    try:
        with ExitStack() as stack:
            soak = Soak(args, folder, stack)
            stack.callback(soak.save)
            soak.begin()
            soak.run()
            soak.drain()
            results.extend(soak.judge())
    except (Exception, KeyboardInterrupt) as error:
        traceback.print_exc()
        reason = str(error).partition("\n")[0] or type(error).__name__
        results.append(Check("The run reaches its end", reason, False))

    print(f"{args.minutes} minutes at {args.rate:,} records a second, with seed {args.seed}.\n")
    print("| Check | Found | Result |\n|---|---|---|")
    for name, found, passes in results:
        print(f"| {name} | {found} | {'pass' if passes else '**FAIL**'} |")
    if not all(check.passes for check in results):
        sys.exit(f"The soak failed. Its logs and its servers' data are in {folder}")
    if not args.keep:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()

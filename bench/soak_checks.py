"""Judges a soak that has ended. Each check is a line of the report."""

import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise, zip_longest
from statistics import median
from typing import NamedTuple

from measure import CALVE
from soak_faults import Pair
from soak_lake import TABLE, Lake
from soak_model import BATCH_MARK, Change, Model, Row, Snapshot, offsets
from soak_process import Process

# For each field of a sample: its name, its unit, and how many times its early value it may reach.
LEVELS = {
    "memory_mb": ("Memory", " MB", 1.25),
    "open_files": ("Open files", "", 1.25),
    "commit_ms": ("Commit time", " ms", 1.5),
}
LEAST_SAMPLES = 5


class Check(NamedTuple):
    name: str
    found: str
    passes: bool


def happened(name: str, count: int) -> Check:
    return Check(name, f"{count:,}", count > 0)


def same_rows(name: str, found: Iterable[Row], expected: Iterable[Row]) -> Check:
    have, want = Counter(found), Counter(expected)
    faults = [
        f"{rows.total():,} {fault}, such as {tuple(min(rows))}"
        for fault, rows in (("missing", want - have), ("too many", have - want))
        if rows
    ]
    return Check(name, "; ".join([f"{have.total():,} rows", *faults]), not faults)


def total(snapshots: Iterable[Snapshot], field: str) -> int:
    return sum(int(snapshot["summary"].get(field, 0)) for snapshot in snapshots)


def of_table(lake: Lake, model: Model) -> Iterator[Check]:
    yield same_rows("DuckDB reads the model's rows", lake.rows(), model.rows())
    done = subprocess.run([CALVE, "verify", TABLE, *lake.flags()], capture_output=True, text=True)
    (lake.folder / "verify.log").write_text(done.stdout + done.stderr)
    yield Check("`calve verify`", " ".join(done.stderr.split()), done.returncode == 0)


def of_history(lake: Lake, model: Model, ingests: Pair) -> Iterator[Check]:
    history = lake.history()
    parents = [snapshot.get("parent-snapshot-id") for snapshot in history]
    is_line = parents == [None, *(snapshot["snapshot-id"] for snapshot in history[:-1])]
    yield Check("The snapshots form one line", f"{len(history):,} snapshots", is_line)

    # An upsert that is applied twice leaves the same rows, so the rows alone would not show it.
    ours = [(snapshot, ends) for snapshot in history if (ends := offsets(snapshot))]
    steps = [(snapshot, before, after) for (_, before), (snapshot, after) in pairwise(ours)]
    loads = [snapshot for snapshot, before, after in steps if before != after]
    rewinds = sum(any(map(int.__gt__, before, after)) for _, before, after in steps)
    written, sent = total(loads, "added-records"), model.records - model.tombstones
    found = f"{written:,} of {sent:,} in {len(loads):,} commits; offsets went back {rewinds} times"
    yield Check("Each record with a value is written once", found, written == sent and not rewinds)

    marks = [int(s["summary"][BATCH_MARK]) for s in history if BATCH_MARK in s["summary"]]
    is_each_once = bool(marks) and marks == [*range(model.batches)]
    yield Check("PyIceberg's appends land once", f"{len(marks)} of {model.batches}", is_each_once)

    rest = [snapshot for snapshot, before, after in steps if before == after]
    rewrites = [s for s in rest if s["summary"]["operation"] == "replace"]
    folds = [s for s in rest if "calve.folds-deletes" in s["summary"]]
    merges = [s for s in rewrites if "deleted-data-files" in s["summary"]]
    # Upkeep falls to one process at a time, and a leak in it shows only in the steady one.
    own = set(map(int, ingests.steady.logged(r"committed .* snapshot (\d+)")))
    writers = {s["summary"]["calve.writer-id"] for s in loads if s["snapshot-id"] in own}
    upkeep = {"Compactions": merges}
    if total(history, "added-equality-deletes"):
        upkeep["Folds of equality deletes"] = folds
    for name, rounds in upkeep.items():
        steady = sum(s["summary"]["calve.writer-id"] in writers for s in rounds)
        found = f"{len(rounds):,}, {steady:,} by `{ingests.steady.name}`"
        yield Check(name, found, 10 * steady >= len(rounds) > 0)
    yield happened("Snapshots expired", len(history) - len(lake.kept))
    files = total(history, "added-data-files") + total(history, "added-delete-files")
    left = lake.parquet_files()
    yield Check("Expiry deletes files", f"{files:,} committed, {left:,} left in S3", left < files)

    # The race to commit the job's start is fenced too, but drops no rows.
    fence = r"note: (?!.*cluster-id).*; reading on from the table's positions"
    yield happened("Batches fenced", sum(len(each.logged(fence)) for each in ingests))


def printed(follower: Process) -> Iterator[tuple[int, list[tuple[str, Row]], bool]]:
    """Each snapshot's id and rows, and whether a kill had it printed twice.

    The last snapshot of one life gives way to the first of the next, if they are the same. No other
    repeat is promised, so any other stays in.
    """
    held: tuple[int, list[tuple[str, Row]], bool] | None = None
    for output in follower.outputs:
        with output.open() as file:
            # A kill may cut the last line.
            lines = (line.split(",") for line in file if line.endswith("\n"))
            next(lines, None)
            for at, (id, group) in enumerate(groupby(lines, lambda fields: int(fields[4]))):
                rows = [(f[3], Row(int(f[0]), int(f[1]), f[2])) for f in group]
                is_repeat = at == 0 and held is not None and held[0] == id
                if held and not is_repeat:
                    yield held
                held = id, rows, is_repeat
    if held:
        yield held


def of_follower(follower: Process, lake: Lake, model: Model) -> Iterator[Check]:
    table, count, repeats, wrong = Counter[Row](), 0, 0, list[int]()
    for step, expected in zip_longest(printed(follower), model.changes(lake.history())):
        if step is None:
            wrong.append(expected[0])
            continue
        id, rows, is_repeat = step
        deleted, inserted = ([r for k, r in rows if k == kind] for kind in ("DELETE", "INSERT"))
        table.subtract(deleted)
        table.update(inserted)
        count, repeats = count + 1, repeats + is_repeat
        is_in_order = [row for _, row in rows] == deleted + inserted
        if not is_in_order or (id, Change(sorted(deleted), sorted(inserted))) != expected:
            wrong.append(id)
    found = f"{count:,} snapshots"
    found += f"; {len(wrong):,} differ, the first being {wrong[0]}" if wrong else ""
    yield Check(f"`{follower.name}` prints each snapshot's changes", found, not wrong)
    # A row that was deleted more often than inserted is a fault too.
    replayed = [*table.elements(), *(-table).elements()]
    yield same_rows(f"`{follower.name}`, replayed, has the model's rows", replayed, model.rows())
    if len(follower.outputs) > 1:
        yield happened("Snapshots printed again after a kill", repeats)


def level(process: Process, field: str, warm: float, end: float) -> Check:
    """Compares the medians of the first and the last third of the time from `warm` to `end`."""
    (name, unit, most), third = LEVELS[field], (end - warm) / 3
    name = f"{name} of `{process.name}`"
    # A writer that is alone commits much faster, and the thirds have unlike shares of such time.
    samples = (s for s in process.samples if not (field == "commit_ms" and s.is_alone))
    series = [(s.second, value) for s in samples if (value := getattr(s, field))]
    early, late = (
        [value for second, value in series if start <= second < start + third]
        for start in (warm, end - third)
    )
    if min(len(early), len(late)) < LEAST_SAMPLES:
        return Check(name, f"only {len(early)} samples early and {len(late)} late", False)
    before, after = median(early), median(late)
    found = f"{before:.0f}{unit} early, {after:.0f}{unit} late"
    return Check(
        name, f"{found}: {after / before:.2f} times, at most {most}", after <= most * before
    )

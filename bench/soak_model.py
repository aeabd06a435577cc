"""What the soak writes, and what the table must hold after each of its snapshots."""

import json
import random
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

TOPIC = "people"
PARTITIONS = 4
SCHEMA = "id long not null, version long, region string"
REGIONS = ("east", "west")

TOMBSTONE_SHARE = 0.1
# Keys that come once, so that no later update can hide their loss.
LONE_SHARE = 0.02
# The other engine's keys are negative, and this many to a batch.
BATCH_ROWS = 20
# In the summary of the other engine's snapshots.
BATCH_MARK = "soak.batch"

# A snapshot as the table's metadata file has it, with this entry of its manifest list's header.
POSITIONS = "calve.positions"
Snapshot = dict[str, Any]


class Row(NamedTuple):
    id: int
    version: int
    region: str


# A key, and its new row or `None` for a tombstone.
Record = tuple[int, Row | None]


class Change(NamedTuple):
    """The rows that one snapshot removes and adds, each sorted."""

    deleted: list[Row]
    inserted: list[Row]


def batch(number: int) -> list[Row]:
    """The rows of the other engine's append of that number."""
    ids = range(number * BATCH_ROWS + 1, (number + 1) * BATCH_ROWS + 1)
    return [Row(-id, number, REGIONS[number % len(REGIONS)]) for id in ids]


def offsets(snapshot: Snapshot) -> list[int] | None:
    """The job's next offset in each partition, if Calve wrote the snapshot."""
    positions = snapshot.get(POSITIONS)
    return list(json.loads(positions)["jobs"][TOPIC][f"{TOPIC}/"]) if positions else None


class Model:
    """The records of each partition, by offset, and the number of the other engine's appends."""

    def __init__(self, seed: int, keys: int) -> None:
        self.chance, self.keys = random.Random(seed), keys
        self.partitions: list[list[Record]] = [[] for _ in range(PARTITIONS)]
        self.records = self.tombstones = self.batches = 0

    def draw(self) -> tuple[int, Record]:
        """The next record, and its partition. Its version is its number among all records."""
        self.records += 1
        kind, key = self.chance.random(), self.chance.randrange(self.keys)
        if kind < LONE_SHARE:
            key = self.keys + self.records
        is_tombstone = kind > 1 - TOMBSTONE_SHARE
        self.tombstones += is_tombstone
        record = key, None if is_tombstone else Row(key, self.records, self.chance.choice(REGIONS))
        self.partitions[key % PARTITIONS].append(record)
        return key % PARTITIONS, record

    def ends(self) -> list[int]:
        return [len(records) for records in self.partitions]

    def rows(self) -> list[Row]:
        """The table once it has everything. No snapshot has a say in this."""
        last = {key: row for records in self.partitions for key, row in records}
        appended = (row for number in range(self.batches) for row in batch(number))
        return [*filter(None, last.values()), *appended]

    def changes(self, history: Iterable[Snapshot]) -> Iterator[tuple[int, Change]]:
        """For each snapshot that must change rows, its id and what its offsets say that it did."""
        table: dict[int, Row | None] = {}
        starts = [0] * PARTITIONS
        for snapshot in history:
            ends, news = offsets(snapshot) or starts, dict[int, Row | None]()
            for records, start, end in zip(self.partitions, starts, ends, strict=True):
                news.update(records[start:end])
            if BATCH_MARK in snapshot["summary"]:
                news.update((row.id, row) for row in batch(int(snapshot["summary"][BATCH_MARK])))
            deleted = sorted(filter(None, map(table.get, news)))
            inserted = sorted(filter(None, news.values()))
            table.update(news)
            starts = ends
            if deleted or inserted:
                yield snapshot["snapshot-id"], Change(deleted, inserted)

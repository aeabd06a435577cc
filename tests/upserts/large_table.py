"""A table of random text keys that is large enough for its indexes to go to the disk cache."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
from support import upserts
from support.engines import DuckDb
from support.lake import json_lines
from support.upserts import Counts


class LargeTable:
    """Every loaded row has 0 in `v`. The model holds only the rows that were upserted since."""

    def __init__(self, calve, duck, files, rows_per_file):
        self.calve, self.duck, self.path = calve, duck, calve.folder / "t"
        self.random, self.loaded = random.Random(1), []
        for _ in range(files):
            self.loaded += (keys := self.new_keys(rows_per_file))
            rows = pa.table({"id": keys, "v": [0] * rows_per_file})
            pq.write_table(rows, calve.folder / "in.parquet")
            calve.run("ingest", "in.parquet", self.path, "--key=id", "--mode=append")
        # With more memory, an index of this size would never leave it.
        self.command = ("ingest", "-", self.path, "--format=json", "--mode=upsert", "--memory=32MB")
        self.base = upserts.head(self.path)["snapshot-id"]
        self.changed, self.inserted = {}, 0

    def reset(self):
        if upserts.head(self.path)["snapshot-id"] != self.base:
            self.calve.run("rollback", self.path, "--snapshot", self.base)
        self.changed, self.inserted = {}, 0

    def new_keys(self, count):
        return [f"{self.random.getrandbits(64):016x}" for _ in range(count)]

    def batch(self, present, absent):
        """Adds an upsert to the model, and returns its input and its counts."""
        keys = self.random.sample(self.loaded, present) + self.new_keys(absent)
        rows = [{"id": key, "v": self.random.randrange(1, 10**9)} for key in keys]
        self.changed |= {row["id"]: row["v"] for row in rows}
        self.inserted += absent
        return json_lines(rows), Counts(absent, present)

    def upsert(self, present=2000, absent=100, **options):
        text, counts = self.batch(present, absent)
        self.calve.run(*self.command, stdin=text, **options)
        assert upserts.upsert_counts(self.path)[-1] == counts

    def check(self):
        """Checks with DuckDB that no key is lost or doubled, and that each has its last value."""
        scan = DuckDb(self.duck).scan(self.path)
        found = self.duck.sql(f"select count(*), count(distinct id) from {scan}").fetchone()
        assert found == (len(self.loaded) + self.inserted,) * 2
        changed = self.duck.sql(f"select id, v from {scan} where v != 0").fetchall()
        assert dict(changed) == self.changed

"""Random changes through the command line, against a plain list. Spark reads every snapshot.

The larger test of the same kind, with no Spark, is `crates/table/tests/table/history`.
"""

import random

import pytest
from support.lake import CITIES, bag
from support.upserts import BY_EQUALITY, EACH_KIND_OF_DELETE

COPY_ON_WRITE = "--property=write.merge.mode=copy-on-write"
ORC = "--property=write.format.default=orc"
V3 = "--format-version=3"

# Partitioning, the partition of a row, and other options.
LAYOUTS = {
    "plain": (None, lambda row: None, []),
    "by-key-sorted": ("truncate(8, id)", lambda row: row["id"] // 8, ["--sort-by=age desc"]),
    "by-other-orc": ("loc", lambda row: row["loc"], [ORC]),
    "by-other-v3": ("loc", lambda row: row["loc"], [V3]),
    "by-key-v3-orc": ("truncate(8, id)", lambda row: row["id"] // 8, [V3, ORC]),
    "equality-by-key": ("truncate(8, id)", lambda row: row["id"] // 8, [BY_EQUALITY]),
    "equality-by-other-v3-orc": ("loc", lambda row: row["loc"], [BY_EQUALITY, V3, ORC]),
    "copy-on-write": ("loc", lambda row: row["loc"], [COPY_ON_WRITE]),
}


class Run:
    def __init__(self, spark, lake, seed, partition):
        self.spark, self.lake, self.partition = spark, lake, partition
        self.random, self.rows, self.numbers = random.Random(seed), [], ["age"]

    def draw(self, most=12):
        pick = self.random
        return [
            {"id": pick.randrange(24), "loc": pick.choice(CITIES)}
            | {name: pick.randrange(1000) for name in self.numbers}
            for _ in range(pick.randint(most // 2, most))
        ]

    def apply(self, changes):
        for op, row in changes:
            self.rows = [old for old in self.rows if old["id"] != row["id"]] + [row] * (op == "u")

    def append(self):
        self.lake.ingest(rows := self.draw(), "--evolve")
        self.rows = self.rows + rows

    def upsert(self):
        self.lake.upsert(rows := self.draw())
        self.apply(("u", row) for row in rows)

    def change(self):
        self.lake.change(changes := [(self.random.choice("uud"), row) for row in self.draw()])
        self.apply(changes)

    def overwrite(self):
        self.lake.ingest(rows := self.draw(), "--mode=overwrite")
        self.rows = rows

    def overwrite_partitions(self):
        self.lake.ingest(rows := self.draw(2), "--mode=overwrite-partitions")
        replaced = set(map(self.partition, rows))
        self.rows = [row for row in self.rows if self.partition(row) not in replaced] + rows

    def add_column(self):
        self.numbers.append(f"n{len(self.numbers)}")
        self.append()

    def rename_column(self):
        old, new = self.numbers[-1], self.numbers[-1] + "x"
        self.spark.sql(f"alter table {self.lake.name} rename column {old} to {new}")
        self.numbers[-1] = new
        self.rows = [{new if k == old else k: v for k, v in row.items()} for row in self.rows]

    def spark_delete(self):
        self.spark.sql(f"delete from {self.lake.name} where id % 5 = 0")
        self.rows = [row for row in self.rows if row["id"] % 5]

    def compact(self):
        self.lake.run("compact")


@pytest.mark.parametrize("name", LAYOUTS)
def test_spark_agrees_with_the_model_at_every_snapshot(spark, lake, name):
    partitioning, partition, options = LAYOUTS[name]
    options = options + ([f"--partition-by={partitioning}"] if partitioning else [])
    lake.create(*options, "--property=write.delete.mode=merge-on-read")
    run, history = Run(spark, lake, name, partition), {}
    steps = [run.append, run.upsert, run.change, run.compact] * 2
    steps += [run.overwrite, run.overwrite_partitions, run.add_column, run.rename_column]
    run.random.shuffle(steps)
    for step in [run.append, *steps, run.change, run.spark_delete, run.upsert]:
        step()
        assert lake.rows() == bag(run.rows), step.__name__
        for snapshot in lake.snapshots():
            history.setdefault(snapshot["snapshot_id"], bag(run.rows))
    assert lake.spark_history(spark, history) == list(history.values())

    lake.run("expire", "--keep=1", "--older-than=0s")
    assert len(lake.snapshots()) == 1
    assert lake.rows() == lake.spark_rows(spark) == bag(run.rows)


@EACH_KIND_OF_DELETE
def test_spark_applies_deletes_of_uuids_in_both_halves_of_their_range(spark, lake, deletes):
    """Java orders UUIDs as signed numbers, and Parquet as bytes."""
    low, high = (f"{digit * 8}-0000-4000-8000-000000000000" for digit in "1e")
    lake.create(deletes, schema="id uuid not null, age int")
    for id in (low, high):
        lake.ingest([{"id": id, "age": 1}])
    lake.upsert(rows := [{"id": id, "age": 2} for id in (low, high)])
    assert lake.spark_rows(spark) == lake.rows() == bag(rows)

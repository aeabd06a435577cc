"""Random histories on the binary, against a plain list. PyIceberg reads every commit.

`CALVE_SEED` chooses another history.
"""

import os
import random

import pytest
from support import upserts
from support.lake import CITIES, bag, json_lines
from support.live import snapshots
from upsert_model import apply, events
from upsert_readers import ENGINES, Reading, pyiceberg_rows

SEED = int(os.environ.get("CALVE_SEED", "1"))
KEYS = 400
# This is more than the 20 small files that make a stream's upkeep merge them.
STREAM_COMMITS = 24
MAX_DELETE_FILES = {2: 3, 3: 1}


class History:
    """The model's rows keep each column's first name. `names` maps that to its present name."""

    def __init__(self, lake, start, version):
        self.lake, self.start, self.version = lake, start, version
        self.random = random.Random(f"{SEED}/{version}")
        self.names = {name: name for name in ("id", "loc", "age")}
        self.rows, self.checked, self.ancestors = [], set(), []

    def named(self, rows):
        return [{new: row.get(old) for old, new in self.names.items()} for row in rows]

    def row(self, id):
        numbers = {name: self.random.randrange(1000) for name in self.names}
        return numbers | {"id": id, "loc": self.random.choice(CITIES)}

    def draw(self, count=None):
        """Small batches are found by the index and large ones by a scan. A few keys are hot."""
        count = count or self.random.choice([1, 4, 12, 80])
        return [
            self.row(self.random.randrange(self.random.choice([8, KEYS]))) for _ in range(count)
        ]

    def draw_changes(self, count=None):
        """The last change is an upsert, so that there is always something to commit."""
        *rows, last = self.draw(count)
        return [*((self.random.choice("uud"), row) for row in rows), ("u", last)]

    def text(self, changes):
        return json_lines(events((op, *self.named([row])) for op, row in changes))

    def new_snapshots(self):
        return [s for s in snapshots(self.lake.path) if s["snapshot-id"] not in self.checked]

    def check(self, *batches):
        """Checks each new snapshot. The upserts among them must be `batches`, in order."""
        batches = list(batches)
        for snapshot in self.new_snapshots():
            id, counts = snapshot["snapshot-id"], upserts.counts_of(snapshot)
            if counts is not None:
                self.rows, expected = apply(self.rows, batches.pop(0))
                assert counts == expected
            assert not upserts.live_files(snapshot, upserts.EQUALITY_DELETES)
            per_file = upserts.delete_files_per_data_file(snapshot)
            assert max(per_file.values(), default=0) <= MAX_DELETE_FILES[self.version]
            assert bag(pyiceberg_rows(self.lake.path, id)) == bag(self.named(self.rows)), snapshot
            self.checked.add(id)
            self.ancestors.append((id, self.rows))
        assert not batches

    def check_head(self):
        assert bag(pyiceberg_rows(self.lake.path)) == bag(self.named(self.rows))

    def append(self, rows=None):
        rows = rows or self.draw(30)
        self.lake.ingest(self.named(rows), "--mode=append")
        self.rows = self.rows + rows
        self.check()

    def upsert(self):
        self.lake.upsert(self.named(rows := self.draw()))
        self.check([("u", row) for row in rows])

    def change_command(self, text):
        return (
            "ingest",
            self.lake.calve.write("in.jsonl", text),
            self.lake.path,
            "--format=debezium",
        )

    def change(self, changes=None):
        changes = changes or self.draw_changes()
        self.lake.calve.run(*self.change_command(self.text(changes)))
        self.check(changes)

    def delete(self):
        self.change([("d", row) for row in [self.random.choice(self.rows), *self.draw()]])

    def change_key(self):
        old, (new,) = self.random.choice(self.rows), self.draw(1)
        before, after = self.named([old, new])
        event = {"op": "u", "before": before, "after": after}
        self.lake.calve.run(*self.change_command(json_lines([event])))
        self.check([("d", old), ("u", new)])

    def stream(self):
        batches = [self.draw_changes(6) for _ in range(STREAM_COMMITS)]
        job = self.start("ingest", "-", self.lake.path, "--format=debezium", "--commit-every=10ms")
        for changes in batches:
            upserts.commit(job, self.lake.path, self.text(changes))
        job.close()
        self.check(*batches)

    def compact(self):
        self.lake.run("compact")
        self.check()

    def sort(self):
        self.lake.run("compact", f"--sort-by={self.names['id']} desc")
        self.check()

    def kill(self, *command):
        """Kills a command once it has written a few files, unless it has ended by then."""

        def written():
            return sum(len(files) for _, _, files in os.walk(self.lake.path))

        goal, run = written() + self.random.randint(1, 8), self.start(*command)
        while run.process.poll() is None and written() < goal:
            pass
        run.kill()

    def kill_change(self):
        changes = self.draw_changes(40)
        self.kill(*self.change_command(self.text(changes)))
        if self.new_snapshots():
            self.check(changes)
        else:
            self.check_head()
            self.change(changes)

    def kill_compaction(self):
        self.kill("compact", self.lake.path)
        self.check()

    def roll_back(self):
        # The number of snapshots depends on timing, so the choice is among states of the rows.
        for _ in range(self.random.randint(1, 3)):
            while self.ancestors[-1][1] is self.rows and len(self.ancestors) > 1:
                self.ancestors.pop()
            id, self.rows = self.ancestors[-1]
        if id != self.lake.head():
            self.lake.run("rollback", "--snapshot", id)
        self.check_head()

    def alter(self, change):
        self.lake.calve.run("sql", f"alter table '{self.lake.path}' {change}")
        self.check_head()

    def add_column(self):
        self.names["score"] = "score"
        self.alter("add column score int")

    def drop_column(self):
        del self.names["age"]
        self.alter("drop column age")

    def rename_key(self):
        self.names["id"] = "person"
        self.alter("rename column id to person")

    def widen_key(self):
        self.alter(f"alter column {self.names['id']} type bigint")

    def add_partition_field(self):
        self.alter(f"add partition field bucket(2, {self.names['id']}) as half")

    def steps(self):
        steps = [self.upsert, self.change, self.delete] * 4
        steps += [self.append, self.change_key, self.roll_back, self.kill_change] * 3
        steps += [self.compact, self.sort, self.kill_compaction, self.stream]
        steps += [self.add_column, self.drop_column, self.rename_key, self.widen_key]
        steps += [self.add_partition_field]
        self.random.shuffle(steps)
        # The engines must find deletes to apply at the end.
        return [*steps, self.upsert, self.change, self.delete]


@pytest.mark.parametrize("version", [2, 3])
def test_every_engine_reads_the_models_rows(lake, start, readers, version):
    schema = "id int not null, loc string, age int"
    lake.create("--partition-by=loc", f"--format-version={version}", schema=schema)
    history = History(lake, start, version)
    history.append([history.row(id) for id in range(KEYS * 3 // 4)])
    for step in history.steps():
        print(step.__name__)
        step()

    assert upserts.live_files(upserts.head(lake.path), upserts.POSITION_DELETES)
    expected = Reading.of(history.named(history.rows))
    assert lake.rows() == expected.rows
    for engine in ENGINES:
        assert readers.read(engine, lake.path) == expected, engine

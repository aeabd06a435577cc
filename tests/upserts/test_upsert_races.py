"""Several streams upsert the same keys while Calve or Spark compacts the table."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from support import upserts
from support.lake import CITIES, bag, json_lines
from support.live import snapshots
from upsert_readers import pyiceberg_rows

SCHEMA = "id long not null, loc string, writer int, batch int"
LOADED, KEYS, WRITERS = 600, 640, 3

pytestmark = pytest.mark.parametrize("version", [2, 3])


class Race:
    """Half of each batch is keys that all writers want. Some of those keys are new to the table."""

    def __init__(self, lake, start, version, *flags):
        self.lake = lake.create("--partition-by=loc", f"--format-version={version}", schema=SCHEMA)
        self.loaded = {id: {"id": id, "loc": CITIES[id % 3]} for id in range(LOADED)}
        for first in range(2):
            lake.ingest(list(self.loaded.values())[first::2])
        command = (
            "ingest",
            "-",
            lake.path,
            "--format=json",
            "--mode=upsert",
            "--commit-every=10ms",
        )
        self.jobs = [start(*command, *flags) for _ in range(WRITERS)]
        self.randoms = [random.Random(writer) for writer in range(WRITERS)]
        self.last_sent = [{} for _ in range(WRITERS)]
        self.batches = [0] * WRITERS

    def write(self, writer):
        """Sends one batch, and waits until the writer reports its commit."""
        pick, job = self.randoms[writer], self.jobs[writer]
        self.batches[writer] += 1
        ids = pick.sample(range(LOADED - 8, LOADED + 8), 6) + pick.sample(range(KEYS), 6)
        marks = {"writer": writer, "batch": self.batches[writer]}
        rows = {id: {"id": id, "loc": pick.choice(CITIES)} | marks for id in ids}
        self.last_sent[writer] |= rows
        job.send(json_lines(rows.values()))
        job.until(lambda: job.log.count("committed ") >= self.batches[writer])

    @contextmanager
    def writing(self):
        """Every writer commits before the block, all through the block, and after it."""
        done = threading.Event()

        def keep_writing(writer):
            while not done.wait(0.05):
                self.write(writer)
            self.write(writer)

        with ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(self.write, range(WRITERS)))
            writers = pool.map(keep_writing, range(WRITERS))
            try:
                yield
            finally:
                done.set()
            list(writers)

    def finish(self):
        """Checks that each key has the last row of one of its writers, and returns the rows."""
        for job in self.jobs:
            job.close()
        table = self.lake.path
        rows, keys = pyiceberg_rows(table), set(self.loaded).union(*self.last_sent)
        assert sorted(row["id"] for row in rows) == sorted(keys)
        for row in rows:
            candidates = [sent[row["id"]] for sent in self.last_sent if row["id"] in sent]
            assert bag([row]) <= bag(candidates or [self.loaded[row["id"]]])

        # A later upsert would mend a key that was doubled or lost, but its counts would show it.
        total = upserts.total_counts(table)
        assert (total.inserted, total.deleted) == (len(keys) - LOADED, 0)
        upserts.assert_no_equality_deletes(table)
        return bag(rows)

    def compactions(self):
        return [s for s in snapshots(self.lake.path) if s["summary"]["operation"] == "replace"]


@pytest.mark.parametrize("upkeep", ["--maintain", "--no-maintain"])
def test_calve_compacts_while_upserts_land(lake, start, version, upkeep):
    race = Race(lake, start, version, upkeep)
    for options in [(), ("--sort-by=batch desc, id",), ()]:
        before = len(race.compactions())
        with race.writing():
            lake.run("compact", *options)
        assert upkeep == "--maintain" or len(race.compactions()) > before
    assert race.finish() == lake.rows()


def test_spark_compacts_while_upserts_land(spark, lake, start, version):
    race = Race(lake, start, version, "--no-maintain")
    rewrite = (
        f"call lake.system.rewrite_data_files('{lake.name}', options => map('rewrite-all', 'true'))"
    )
    with race.writing():
        try:
            spark.sql(rewrite)
        except Exception as error:
            # Spark gives up if a file that it rewrote has lost a row since it was read.
            assert "Cannot commit" in str(error)

    # Now Spark succeeds, and every file that the waiting writers know of is gone.
    before = len(race.compactions())
    spark.sql(rewrite)
    assert len(race.compactions()) > before
    with race.writing():
        pass
    assert race.finish() == lake.spark_rows(spark)

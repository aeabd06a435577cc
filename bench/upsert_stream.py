"""Feeds the changes of a workload to one `calve ingest`, a commit at a time, and measures it."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from job import Job
from measure import DATA, folder_mb
from stream_live import PARTITIONS, create_topic
from tables import TABLE, live_files
from upsert_table import Workload, check

KEY_CACHE = DATA / "keys"
FLAGS = ["--mode=upsert", "--metrics=127.0.0.1:0"]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        yield Path(folder)


def drop_key_cache() -> None:
    shutil.rmtree(KEY_CACHE, ignore_errors=True)


class FolderFeed:
    """Delivers each commit's changes as one file, which Calve never splits between commits."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        self.workload, self.inbox = workload, folder / "inbox"
        self.inbox.mkdir()
        self.source: str | Path = self.inbox
        self.flags = ["--job=inbox", "--watch", "--settle=0s", "--commit-every=50ms"]

    def deliver(self, commit: int) -> None:
        (self.inbox / f"{commit - 1}.json").unlink(missing_ok=True)
        draft = self.inbox.with_name("draft.json")
        self.workload.write_changes(commit, draft)
        draft.rename(self.inbox / f"{commit}.json")


class KafkaFeed:
    """Delivers each commit's changes as one burst of messages, partitioned by key."""

    def __init__(self, workload: Workload, folder: Path, broker: str, topic: str) -> None:
        self.workload, self.draft, self.topic = workload, folder / "draft.json", topic
        self.producer = create_topic(broker, topic)
        self.source: str | Path = f"kafka://{broker}/{topic}"
        # A burst has at least half of this interval in which to arrive whole.
        self.flags = ["--commit-every=1s"]

    def deliver(self, commit: int) -> None:
        self.workload.write_changes(commit, self.draft)
        partitions = (self.workload.numbers(commit) % PARTITIONS).tolist()
        for line, partition in zip(self.draft.read_bytes().splitlines(), partitions, strict=True):
            self.producer.produce(self.topic, line, partition=partition)
        self.producer.flush()


Feed = FolderFeed | KafkaFeed


@dataclass(frozen=True)
class Stream:
    """What one stream cost, from the start of its process to the end of its upkeep."""

    cpu_seconds: float
    peak_mb: float
    cache_mb: float
    # Calve's own count, which is above the workload's if a burst of messages was split.
    commits: int
    commit_seconds: list[float]


def run_stream(
    workload: Workload,
    make_feed: Callable[[Workload, Path], Feed] = FolderFeed,
    *,
    equality: bool = False,
    after_commit: Callable[[Job, int], None] = lambda job, commit: None,
) -> Stream:
    """Runs a workload on a fresh `TABLE` with no key cache, and checks the rows."""
    with scratch() as folder:
        workload.check_out(equality=equality)
        drop_key_cache()
        feed = make_feed(workload, folder)
        with Job(feed.source, TABLE, *FLAGS, *feed.flags) as job:
            if isinstance(feed, KafkaFeed):
                job.wait_for("consuming")
            metrics = at_start = job.metrics()
            commit_seconds = []
            for commit in range(1, workload.commits + 1):
                # Only a commit starts a round of upkeep, and only if no round is running. The last
                # commit waits for that, so that the stream leaves no work that is due undone.
                if commit == workload.commits:
                    job.wait_until_idle()
                feed.deliver(commit)
                before = metrics["commit_seconds_sum"]
                while metrics["rows_total"] < commit * workload.changes:
                    job.wait_for("committed")
                    metrics = job.metrics()
                commit_seconds.append(metrics["commit_seconds_sum"] - before)
                after_commit(job, commit)
            job.wait_until_idle()
            peak_mb, cache_mb = job.peak_mb(), folder_mb(KEY_CACHE)
            cpu_seconds = job.stop()
    check(workload)
    if not equality and live_files("equality-deletes"):
        print("  WRONG MODE: this stream has left equality deletes")
    commits = round(metrics["commit_seconds_count"] - at_start["commit_seconds_count"])
    return Stream(cpu_seconds, peak_mb, cache_mb, commits, commit_seconds)


def time_first_commit(workload: Workload) -> float:
    """Times a stream on a fresh `TABLE` with no key cache, from its start to its first commit."""
    with scratch() as folder:
        workload.check_out()
        drop_key_cache()
        feed = FolderFeed(workload, folder)
        feed.deliver(1)
        start = time.perf_counter()
        with Job(feed.source, TABLE, *FLAGS, *feed.flags) as job:
            job.wait_for("committed")
            return time.perf_counter() - start

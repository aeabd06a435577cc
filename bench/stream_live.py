"""The parts of stream.py that watch a job while it runs."""

import subprocess
import threading
import time
from itertools import islice
from pathlib import Path
from statistics import median

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from job import Job
from measure import CALVE

PARTITIONS = 4
RATE = 20_000


def create_topic(broker: str, topic: str, partitions: int = PARTITIONS) -> Producer:
    admin = AdminClient({"bootstrap.servers": broker})
    admin.create_topics([NewTopic(topic, partitions)])[topic].result()
    settings = {"linger.ms": 20, "compression.type": "lz4", "enable.idempotence": True}
    return Producer({"bootstrap.servers": broker, **settings})


def latency(broker: str, table: Path, seconds: int) -> None:
    producer, total = create_topic(broker, "live"), RATE * seconds
    # A tombstone is no row. It gets the producer's own start-up out of the way.
    producer.produce("live", None)
    producer.flush()

    def produce() -> None:
        start = time.time()
        for number in range(total):
            if number % 100 == 0:
                producer.poll(0)
                time.sleep(max(0.0, start + number / RATE - time.time()))
            producer.produce("live", f'{{"id":{number},"sent":{time.time()}}}')
        producer.flush()

    flags = ["--schema", "id long, sent double", "--commit-every", "1s"]
    follow = ["--follow", "--columns", "sent", "--format", "csv", "--limit", str(total)]
    with Job(f"kafka://{broker}/live", table, *flags) as job:
        job.wait_for("consuming")
        with subprocess.Popen([CALVE, "read", table, *follow], stdout=subprocess.PIPE) as follower:
            assert follower.stdout is not None
            threading.Thread(target=produce).start()
            delays = sorted(time.time() - float(line) for line in islice(follower.stdout, 1, None))
    assert len(delays) == total
    print(f"produce to --follow: p50 {median(delays):.2f} s, p99 {delays[total * 99 // 100]:.2f} s")


def restart(broker: str, table: Path, runs: int) -> None:
    """Times each start up to the commit of a record that was produced after the kill."""
    producer, times = create_topic(broker, "restarted"), []
    flags = ["--schema", "id long", "--commit-every", "100ms"]
    for number in range(runs + 1):
        producer.produce("restarted", f'{{"id":{number}}}')
        producer.flush()
        start = time.perf_counter()
        with Job(f"kafka://{broker}/restarted", table, *flags) as job:
            job.wait_for("committed 1 row")
            times.append(time.perf_counter() - start)
    after = times[1:]
    print(f"restart after kill -9: median {median(after):.1f} s, longest {max(after):.1f} s")


def folder_commits(folder: Path, files: int) -> None:
    """Times the commits of one file each that follow the load of `files`."""
    inbox = folder / "inbox"
    inbox.mkdir(parents=True)

    def deliver(number: int) -> None:
        (inbox / ".draft").write_text(f'{{"id":{number}}}\n')
        (inbox / ".draft").rename(inbox / f"{number}.json")

    for number in range(files):
        deliver(number)
    flags = ["--job", "inbox", "--watch", "--settle", "0s", "--commit-every", "200ms"]
    flags += ["--schema", "id long", "--metrics", "127.0.0.1:0"]
    with Job(inbox, folder / "table", *flags) as job:
        loaded, times = 0, []
        while loaded < files:
            loaded += int(job.wait_for(r"committed (\d+) row")[1])
        for number in range(files, files + 9):
            before = job.metrics()["commit_seconds_sum"]
            deliver(number)
            job.wait_for("committed 1 row")
            times.append(1000 * (job.metrics()["commit_seconds_sum"] - before))
    print(
        f"commit after {files:,} files: median {median(times):.0f} ms, longest {max(times):.0f} ms"
    )

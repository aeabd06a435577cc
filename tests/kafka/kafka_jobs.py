"""Running jobs and the tables that they fill, watched by polling."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
from collections import Counter
from http.client import HTTPConnection

from support import engines

# How many seconds anything may take. Only a test that fails waits this long.
PATIENCE = int(os.environ.get("CALVE_PATIENCE", "120"))

IDS = ("--format", "json", "--schema", "id long not null")
OFTEN = ("--commit-every", "100ms")
# A job with these commits rows only when it ends or gives up its partitions.
HOLDING = ("--commit-every", "1h", "--metrics", "127.0.0.1:0")


def until(condition, what, pause=0.02):
    """Polls `condition` until it gives something true, and gives that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return found


def follow_advice(calve, table, log):
    """Runs the `calve job` command that an error names."""
    words = shlex.split(re.search(r"run `calve (job .*)`", log)[1])
    calve.run(*(table if word == "TABLE" else word for word in words))


class Job:
    def __init__(self, calve, log_file, args, options):
        self.log_file = log_file
        with log_file.open("wb") as log:
            self.process = calve.start(
                *args, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )

    @property
    def log(self):
        """All that it has printed."""
        return self.log_file.read_text(errors="replace")

    def until(self, condition, what, pause=0.02):
        """Polls as `until` does, but fails at once if the job ends."""

        def check():
            has_ended = self.process.poll() is not None
            found = condition()
            assert found or not has_ended, f"the job ended before {what}"
            return found

        try:
            return until(check, what, pause)
        except AssertionError as error:
            error.add_note(self.log[-4000:])
            raise

    def says(self, pattern):
        return self.until(lambda: re.search(pattern, self.log), f"a line with {pattern!r}")

    def consuming(self):
        self.says(r"consuming \S+=\d")
        return self

    def share(self):
        """The partitions that it last took on."""
        lines = re.findall(r"consuming (.*)", self.log)
        return {int(at) for line in lines[-1:] for at in re.findall(r"/(\d+)=", line)}

    def fills(self, table, rows):
        self.until(lambda: table.count() >= rows, f"{rows} rows in {table.path.name}")

    def get(self, route):
        """The status and the body of a route of --metrics."""
        connection = HTTPConnection(self.says(r"metrics on http://(\S+)/")[1], timeout=PATIENCE)
        connection.request("GET", route)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def metric(self, name):
        """It is None while the job does not know it."""
        found = re.search(rf"^calve_{re.escape(name)} (\S+)$", self.get("/metrics")[1], re.M)
        return found and float(found[1])

    def reads(self, ids):
        """Waits until it has read as many bytes as the records with these ids have."""
        size = sum(len(json.dumps({"id": id})) for id in ids)
        self.until(lambda: self.metric("read_bytes_total") >= size, f"{size} bytes read")

    def ends(self, code=0):
        """Waits for the end, checks the exit code, and gives the log."""
        self.until(lambda: self.process.poll() is not None, "the end of the job")
        assert self.process.returncode == code, self.log[-4000:]
        return self.log

    def stop(self, sign=signal.SIGTERM, code=0):
        self.process.send_signal(sign)
        return self.ends(code)

    def kill(self):
        self.stop(signal.SIGKILL, -signal.SIGKILL)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        _, status = os.waitpid(self.process.pid, os.WUNTRACED)
        assert os.WIFSTOPPED(status), self.log

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class Table:
    """A table folder, read with DuckDB."""

    def __init__(self, calve, duck, path):
        self.calve, self.duck, self.path = calve, duck, path

    def __str__(self):
        return str(self.path)

    def files(self, pattern):
        return set(self.path.glob(pattern))

    def metadata(self):
        return json.loads(engines.newest_metadata(self.path).read_bytes())

    def count(self):
        """The rows by the newest snapshot's summary, which is cheap enough to poll."""
        metadata = self.metadata() if self.files("metadata/v*.metadata.json") else {}
        return sum(
            int(snapshot["summary"]["total-records"])
            for snapshot in metadata.get("snapshots", [])
            if snapshot["snapshot-id"] == metadata["current-snapshot-id"]
        )

    def select(self, columns="*"):
        scan = engines.DuckDb(self.duck).scan(self.path)
        return self.duck.sql(f"select {columns} from {scan} order by all").fetchall()

    def rows(self):
        return sorted(engines.DuckDb(self.duck).rows(self.path), key=lambda row: row["id"])

    def jobs(self):
        return {job["job"]: job["positions"] for job in self.calve.json("inspect", self, "jobs")}

    def offsets(self, topic, job=None):
        """The stored offset of each partition of `topic`."""
        positions = self.jobs()[job or topic.name]
        return {at: int(positions[f"{topic.name}/{at}"]) for at in range(topic.partitions)}

    def assert_holds(self, ids, column="id"):
        """Checks that each of `ids` is there once, and nothing else is."""
        __tracebackhide__ = True
        found, wanted = Counter(id for (id,) in self.select(column)), Counter(ids)
        lost, extra = sorted(wanted - found), sorted(found - wanted)
        assert not (lost or extra), (
            f"{len(lost)} lost, such as {lost[:10]}; {len(extra)} extra, such as {extra[:10]}"
        )

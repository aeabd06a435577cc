"""A `calve ingest` that runs while a benchmark feeds and watches it."""

import os
import re
import signal
import subprocess
import time
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from measure import CALVE

# A job that uses less than this share of one core for a second has no upkeep running.
IDLE_SHARE = 0.05


class Job:
    """A job that still runs at the end of its `with` block gets a kill -9."""

    def __init__(self, *args: str | Path) -> None:
        self.process = subprocess.Popen([CALVE, "ingest", *args], stderr=subprocess.PIPE, text=True)
        assert self.process.stderr is not None
        self.log = self.process.stderr
        self.lines: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def wait_for(self, pattern: str) -> re.Match[str]:
        """Reads the log up to the next line that matches. This costs the job no CPU time."""
        for line in self.log:
            self.lines.append(line)
            # A job outlives a failure of its upkeep, but the figures would then be wrong.
            if "could not" in line:
                print(f"  {line}", end="", flush=True)
            if found := re.search(pattern, line):
                return found
        raise RuntimeError(f"the job ended before {pattern!r}:\n{''.join(self.lines[-5:])}")

    @cached_property
    def metrics_address(self) -> str:
        pattern = r"metrics on http://(\S+)/"
        return (re.search(pattern, "".join(self.lines)) or self.wait_for(pattern))[1]

    def metrics(self) -> dict[str, float]:
        """The metrics of a job that has `--metrics`, by their names without `calve_`."""
        connection = HTTPConnection(self.metrics_address)
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
        connection.close()
        return {name: float(value) for name, value in re.findall(r"(?m)^calve_(\w+) (\S+)$", text)}

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = map(int, fields[11:13])
        return (user + system) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        """Unlike the peak that `wait4` gives, this peak does not start at that of the parent."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def wait_until_idle(self) -> None:
        while True:
            before = self.cpu_seconds()
            time.sleep(1)
            if self.cpu_seconds() - before < IDLE_SHARE:
                return

    def stop(self) -> float:
        """Stops the job in order, and returns the CPU seconds of its whole life."""
        self.process.send_signal(signal.SIGTERM)
        rest = self.log.read()
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        assert self.process.returncode == 0, rest
        return usage.ru_utime + usage.ru_stime

"""Runs the real binary."""

import contextlib
import json
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Calve:
    binary: Path
    folder: Path

    def command(self, *args):
        return [str(self.binary), *map(str, args)]

    def run(self, *args, stdin=b"", code=0, **options):
        """Runs to the end, and checks the exit code. `stderr` is text and `stdout` bytes."""
        stdin = stdin.encode() if isinstance(stdin, str) else stdin
        done = subprocess.run(
            self.command(*args),
            input=stdin,
            capture_output=True,
            cwd=self.folder,
            timeout=600,
            **options,
        )
        done.stderr = done.stderr.decode()
        assert "panicked" not in done.stderr, done.stderr
        assert done.returncode == code, done.stderr
        return done

    def start(self, *args, **options):
        return subprocess.Popen(self.command(*args), cwd=self.folder, **options)

    def peak_mb(self, *args):
        """The most memory that a command takes. Its output is dropped.

        The kernel's own count for a child starts at the size of this process, so it is polled.
        """
        peak = 0
        with self.start(*args, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with contextlib.suppress(OSError, TypeError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000
                time.sleep(0.005)
        assert process.returncode == 0 and peak > 0
        return peak

    def fails(self, *args, code=1, **options):
        """The message of a command that must fail."""
        return self.run(*args, code=code, **options).stderr

    def json(self, *args):
        lines = self.run(*args, "--format", "json").stdout.splitlines()
        return [json.loads(line) for line in lines]

    def rows(self, table, *args):
        return self.json("read", table, *args)

    def write(self, name, content):
        """Saves an input file, and gives its name."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

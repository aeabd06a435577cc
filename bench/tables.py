"""Tables that are made once and kept. Delete `bench/tables` in the cache to remake them.

A table's files name its folder, so it is always made and used in one place, `TABLE`. Run one
benchmark at a time.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from measure import CALVE, DATA, measure

KEPT = DATA / "tables"
WAREHOUSE = DATA / "warehouse"
TABLE = WAREHOUSE / "db" / "events"

SCHEMA = (
    "id long not null, ts timestamp, user_id long, name string, age int, loc string, path string,"
    " amount double, ok boolean"
)


# The flags with which a new table takes equality deletes.
EQUALITY = ("--property", "calve.upsert.deletes=equality")


def create(*options: str) -> None:
    """Makes `TABLE` an empty table of events."""
    shutil.rmtree(TABLE, ignore_errors=True)
    measure([CALVE, "create", TABLE, "--schema", SCHEMA, *options])


def ingest(records: bytes, *options: str) -> None:
    command: list[str | Path] = [CALVE, "ingest", "-", TABLE, *options]
    done = subprocess.run(command, input=records, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def check_out(name: str, make: Callable[[], None]) -> None:
    """Makes `TABLE` a fresh copy of a kept table. If there is none, `make` builds it in `TABLE`."""
    kept = KEPT / name
    if not kept.exists():
        print(f"(making {name})", flush=True)
        make()
        KEPT.mkdir(parents=True, exist_ok=True)
        TABLE.rename(kept)
    shutil.rmtree(TABLE, ignore_errors=True)
    # Spark may change the hint in place.
    shutil.copytree(kept, TABLE, copy_function=link_unless_hint)


def link_unless_hint(source: str, target: str) -> None:
    (shutil.copy if "version-hint" in source else os.link)(source, target)


def live_files(content: str = "data") -> dict[str, int]:
    """The size of each live file of `TABLE` whose kind ends in `content`, by its path."""
    listing = measure([CALVE, "inspect", TABLE, "files", "--format", "json"]).stdout
    return {
        "/" + file["file_path"].removeprefix("file:").lstrip("/"): file["file_size_in_bytes"]
        for file in map(json.loads, listing.splitlines())
        if file["content"].endswith(content)
    }


def report(figure: str, value: float, *, least: float = 0, most: float = 0) -> None:
    """Prints a figure beside its target."""
    target, is_met = (
        (f"least {least}", value >= least) if least else (f"most {most}", value <= most)
    )
    print(f"  {figure}: {value:.2f} (at {target}: {'met' if is_met else 'MISSED'})", flush=True)

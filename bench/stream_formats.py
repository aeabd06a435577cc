"""Measures what each message format costs, on the same rows from a real Kafka broker.

Avro and Protobuf appends are compared with JSON, and Debezium's JSON with a plain upsert. The
formats take turns, each figure is a median, and the tables of a comparison must be equal.
"""

import argparse
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from statistics import median

from measure import CALVE, DATA, Run, measure
from stream_schemas import FLAT, NESTED, Shape

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.kafka import Broker
from support.registry import Registry

# A change event is about twenty times the size of its row.
ROWS_PER_CHANGE = 5


def fill_appends(broker: str, shape: Shape, rows: int, prefixes: dict[str, bytes]) -> None:
    import stream_messages

    stream_messages.produce_appends(broker, shape, rows, prefixes)


def fill_changes(broker: str, changes: int, keys: int) -> None:
    import stream_messages

    stream_messages.produce_changes(broker, changes, keys)


def fingerprint(table: Path) -> tuple[int, int]:
    """The number of rows, and a checksum that does not depend on their order."""
    count = checksum = 0
    with subprocess.Popen([CALVE, "read", table, "--format=json"], stdout=subprocess.PIPE) as read:
        assert read.stdout is not None
        for line in read.stdout:
            count, checksum = count + 1, checksum + zlib.crc32(line)
    assert read.returncode == 0
    return count, checksum


def compare(jobs: dict[str, list[str]], folder: Path, runs: int, rows: int) -> None:
    """Runs each job, given as its source and its flags, and shows it against the first."""
    measured: dict[str, list[Run]] = {name: [] for name in jobs}
    fingerprints = {}
    for _ in range(runs):
        for name, (source, *flags) in jobs.items():
            table = Path(tempfile.mkdtemp(dir=folder)) / "table"
            measured[name].append(measure([CALVE, "ingest", source, table, "--until-end", *flags]))
            if name not in fingerprints:
                fingerprints[name] = fingerprint(table)
            shutil.rmtree(table.parent)
    baseline = next(iter(jobs))
    assert set(fingerprints.values()) == {(rows, fingerprints[baseline][1])}, fingerprints

    cpu = {name: median(run.cpu_seconds for run in each) for name, each in measured.items()}
    peak = {name: median(run.peak_mb for run in each) for name, each in measured.items()}
    for name, each in measured.items():
        seconds = median(run.seconds for run in each)
        line = f"  {name:9}{seconds:6.1f} s{cpu[name]:7.2f} CPU s{peak[name]:6.0f} MB peak"
        if name != baseline:
            line += f"{cpu[name] / cpu[baseline]:6.2f} of {baseline}'s CPU time,"
            line += f" {peak[name] / peak[baseline]:.2f} of its memory"
        print(line, flush=True)


def appends(broker: str, folder: Path, shape: Shape, rows: int, runs: int) -> None:
    with Registry() as registry:
        proto = registry.add(shape.proto, f"{shape.name}-protobuf-value", "PROTOBUF")
        avro = registry.add(shape.avro, f"{shape.name}-avro-value")
        prefixes = {"json": b"", "avro": avro.prefix, "protobuf": proto.prefix + b"\0"}
        # A child's peak memory starts at its parent's, so this process must stay small.
        with multiprocessing.Pool(1) as pool:
            pool.apply(fill_appends, (broker, shape, rows, prefixes))
        jobs = {
            format: [
                f"kafka://{broker}/{shape.name}-{format}",
                *("--format", format, "--schema", shape.columns, "--partition-by", "loc"),
                *(["--schema-registry", registry.url] if prefix else []),
            ]
            for format, prefix in prefixes.items()
        }
        print(f"append of {rows:,} {shape.name} rows")
        compare(jobs, folder, runs, rows)


def upserts(broker: str, folder: Path, changes: int, runs: int) -> None:
    keys = changes // 2
    with multiprocessing.Pool(1) as pool:
        pool.apply(fill_changes, (broker, changes, keys))
    flags = ["--mode", "upsert", "--key", "id", "--schema", FLAT.columns]
    jobs = {
        format: [f"kafka://{broker}/changes-{format}", "--format", format, *flags]
        for format in ("json", "debezium")
    }
    print(f"upsert of {changes:,} changes to {keys:,} rows")
    compare(jobs, folder, runs, keys)


def formats(broker: str, folder: Path, rows: int, runs: int) -> None:
    appends(broker, folder, FLAT, rows, runs)
    appends(broker, folder, NESTED, rows // 2, runs)
    upserts(broker, folder, rows // ROWS_PER_CHANGE, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000, help="how many flat rows there are")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    DATA.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=DATA) as scratch,
        Broker(Path(scratch) / "broker", heap="512m", java_options=()) as broker,
    ):
        formats(broker.address, Path(scratch), args.rows, args.runs)


if __name__ == "__main__":
    main()

"""Builds the Flink peers, which are the Java files of this folder."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))
from support.maven import jars  # noqa: E402


def flink_command(peer: str, built: Path) -> list[str | Path]:
    """Compiles the class `peer` into the folder `built`, and returns the command that runs it."""
    libraries = jars("org.apache.iceberg:iceberg-flink-runtime-2.1:1.12.0", dependencies=False)
    modules = "clients connector-base connector-files json table-api-java-bridge table-runtime"
    libraries += jars(
        *(f"org.apache.flink:flink-{name}:2.1.1" for name in modules.split()),
        "org.apache.flink:flink-table-planner-loader:2.1.1",
        "org.apache.flink:flink-connector-kafka:5.0.0-2.1",
        "org.apache.hadoop:hadoop-client-api:3.4.3",
        "org.apache.hadoop:hadoop-client-runtime:3.4.3",
    )
    classes = os.pathsep.join(map(str, [built, *libraries]))
    sources = [HERE / "FlinkPeer.java", HERE / f"{peer}.java"]
    subprocess.run(["javac", "-cp", classes, "-d", built, *sources], check=True)
    # The heap is Spark's default. The collector is the one that spends the least CPU time.
    options = ["-Xmx1g", "-XX:+UseParallelGC"]
    options += [
        f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "nio", "util")
    ]
    return ["java", *options, "-cp", classes, peer]

"""The examples that spread a compaction over several machines."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest
from support.lake import bag

EXAMPLES = Path(__file__).parents[2] / "examples"

# Notes the folder of each task's executor. The first task dies once it has written its files.
MORTAL = """#!/bin/sh
case "$*" in *--run-task*)
    pwd >> '{folder}/executors'
    if mkdir '{folder}/killed' 2> /dev/null; then
        '{binary}' "$@" > /dev/null
        kill -9 $$
    fi
esac
exec '{binary}' "$@"
"""


@pytest.fixture
def rows(lake):
    lake.create("--partition-by", "bucket(6, id)")
    rows = lake.append_each([range(60), range(60, 120)])
    lake.delete(range(10))
    return bag(rows[10:])


def test_spark_runs_the_tasks_on_two_executors_and_repeats_a_killed_one(calve, lake, rows):
    mortal = calve.folder / calve.write("mortal", MORTAL.format(**vars(calve)))
    mortal.chmod(0o755)
    # A local cluster's workers write under SPARK_HOME.
    home = calve.folder / "spark"
    home.mkdir()
    (home / "RELEASE").touch()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    settings = [
        "spark.cores.max=2",
        "spark.scheduler.minRegisteredResourcesRatio=1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime=300s",
        "spark.ui.enabled=false",
        "spark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1",
        "spark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1",
    ]
    environment = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.13",
        "PYSPARK_PYTHON": sys.executable,
    }
    command = [home / "bin/spark-submit", "--master", "local-cluster[2,1,1024]"]
    command += [word for setting in settings for word in ("--conf", setting)]
    command += [EXAMPLES / "spark_compact.py", "--calve", mortal, lake.path, "--target-size=1MiB"]
    subprocess.run(command, env=environment, cwd=calve.folder, check=True, timeout=600)

    executors = (calve.folder / "executors").read_text().splitlines()
    assert (len(executors), len(set(executors))) == (7, 2)
    assert (len(lake.files("")), lake.rows()) == (6, rows)


@pytest.mark.parametrize("pods", [4, 8])
def test_the_script_of_the_kubernetes_job_runs_every_task(calve, lake, rows, pods):
    [script] = re.findall(r"- \|\n((?: {14}.*\n)+)", (EXAMPLES / "compact-job.yaml").read_text())
    calve.write("plan.jsonl", lake.run("compact", "--plan").stdout)
    # The first pod is run twice.
    for number, index in enumerate([0, *range(pods)]):
        environment = {
            "PATH": f"{calve.binary.parent}:{os.environ['PATH']}",
            "CALVE_KEY_CACHE": os.environ["CALVE_KEY_CACHE"],
            "TABLE": str(lake.path),
            "PODS": str(pods),
            "JOB_COMPLETION_INDEX": str(index),
            "HOSTNAME": f"pod-{number}",
        }
        subprocess.run(["sh", "-ec", script], env=environment, cwd=calve.folder, check=True)
    results = b"".join(file.read_bytes() for file in calve.folder.glob("result-*.jsonl"))
    lake.run("compact", "--commit", "-", stdin=results)
    assert (len(lake.files("")), lake.rows()) == (6, rows)

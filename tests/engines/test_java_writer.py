"""Calve and Java's `HadoopTables` commit to one local folder at once.

CALVE_RACE_COMMITS sets how many commits Calve makes.
"""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import engines, maven
from support.live import load, numbered, until
from support.servers.hadoop import HIVE_HADOOP
from support.servers.process import FRUGAL, java

COMMITS = int(os.environ.get("CALVE_RACE_COMMITS", "150"))
JAVA_ID = -1
# Short waits make the two collide more often. The rest keeps the metadata small.
PROPERTIES = [
    "commit.retry.min-wait-ms=1",
    "commit.retry.max-wait-ms=20",
    "history.expire.min-snapshots-to-keep=100",
    "history.expire.max-snapshot-age-ms=10000",
]


def test_no_reported_commit_is_lost(calve, start, tmp_path):
    table = calve.folder / "t"
    flags = [f"--property={setting}" for setting in PROPERTIES]
    calve.run("ingest", "-", "t", *flags, stdin=numbered([0]))
    load(calve, [JAVA_ID], "sample")
    (sample,) = calve.folder.glob("sample/data/*")
    jars = maven.jars(engines.SPARK_RUNTIME, dependencies=False) + maven.jars(*HIVE_HADOOP)
    source = Path(__file__).with_name("JavaWriter.java")
    command, printed = java(jars, *FRUGAL, str(source), str(table), str(sample)), tmp_path / "java"
    ids = range(1, COMMITS + 1)

    def paced(ids):
        """Leaves gaps for Java, which is slower, and would otherwise lose nearly every race."""
        draw = random.Random(ids[0])
        for id in ids:
            if (id - ids[0]) % 4 == 0:
                size = printed.stat().st_size
                until(lambda size=size: printed.stat().st_size > size or rival.poll() is not None)
            time.sleep(draw.uniform(0, 0.05))
            yield id

    def load_each(ids):
        for id in paced(ids):
            calve.run("ingest", "-", "t", stdin=numbered([id]))

    with (
        printed.open("wb") as out,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, bufsize=0) as rival,
        ThreadPoolExecutor() as pool,
    ):
        try:
            loads = pool.submit(load_each, ids[: COMMITS // 3])
            stream = start("ingest", "-", "t", "--format=json", "--commit-every=1ms")
            for count, id in enumerate(paced(ids[COMMITS // 3 :]), 1):
                stream.send(numbered([id]))
                stream.until(lambda count=count: stream.log.count("committed 1 row") >= count)
            loads.result()
            log = stream.close()
        finally:
            rival.stdin.write(b"\n")
    assert rival.returncode == 0
    by_java = len(printed.read_text().split())
    print(f"Calve made {COMMITS} commits, and Java {by_java}")
    assert "added again" not in log, "a commit was reported before it was safe"
    found = sorted(row["id"] for row in engines.PyIceberg().rows(table))
    assert found == [JAVA_ID] * by_java + [0, *ids]

"""Keeps a table that the binary in CALVE_BIN has written, in a new folder.

Run it once for each version of what is stored, and never change the folder afterwards:

    PYTHONPATH=tests scripts/dev python -m released.make format-2

The table is in the bucket `lake` of the tests' own server, so its locations hold anywhere. The
broker's data is kept with it, since offsets belong to the ids of one cluster and one topic.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from released import jobs
from released.jobs import FOLDER_JOB, LETTERS, SOURCE, TABLE, rows
from support.calve import Calve
from support.fakes.bucket import Bucket
from support.kafka import Broker
from support.live import Running


def write(calve, bucket, broker):
    few = "--property=write.metadata.previous-versions-max=1"
    calve.run("create", TABLE, "--schema", "id long, loc string", "--partition-by=loc", few)

    # The overwrite replaces one partition, and has the other still to do.
    calve.run("ingest", "-", TABLE, stdin=rows("oslo", 1) + rows("lima", 2))
    calve.run(*jobs.OVERWRITE, stdin=rows("oslo", 3))

    jobs.produce(broker, 10, 11, 12)
    calve.run(*jobs.kafka_job(broker))

    calve.run("ingest", "-", SOURCE, stdin=rows("relay", 20))
    relay = Running(calve, jobs.RELAY, calve.folder)
    try:
        relay.logged("committed 1 row")
        relay.stop()
    finally:
        relay.kill()

    for name, id in ("a", 30), ("b", 31), ("c", 32):
        calve.write(f"inbox/{name}.jsonl", rows("inbox", id))
    calve.write("inbox/c.jsonl", rows("inbox", 32, "delivered"))
    jobs.set_times(calve.folder / "inbox")
    calve.run(*FOLDER_JOB)

    # The follower has not seen what comes after this.
    calve.run(*jobs.FOLLOW)

    # The ledger gets a second segment, and its bad record is recorded but not delivered.
    calve.write("inbox/d.jsonl", rows("inbox", 33, "pending"))
    jobs.set_times(calve.folder / "inbox")
    letters = f"/{LETTERS.removeprefix('s3://')}/metadata/"
    bucket.admits = lambda asked: asked.method != "PUT" or not asked.target.startswith(letters)
    calve.fails(*FOLDER_JOB)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    with tempfile.TemporaryDirectory() as scratch, Bucket() as bucket:
        calve = Calve(Path(os.environ["CALVE_BIN"]).resolve(), Path(scratch).resolve())
        kept = Path(__file__).with_name(sys.argv[1])
        assert not kept.exists(), f"{kept} is what that release wrote, and must stay"
        os.environ |= jobs.environment(bucket)
        with Broker(calve.folder / "kafka", settings={"num.partitions": "2"}) as broker:
            write(calve, bucket, broker)
            broker.stop()

        jobs.move_inbox(bucket, calve.folder / "inbox", jobs.INBOX)
        for key, (body, *_) in bucket.objects.items():
            (kept / "lake" / key).parent.mkdir(parents=True, exist_ok=True)
            (kept / "lake" / key).write_bytes(body)
        shutil.copytree(calve.folder / "inbox", kept / "inbox")
        shutil.copyfile(calve.folder / "people.cursor", kept / "people.cursor")
        with tarfile.open(kept / "kafka.tar.xz", "w:xz") as archive:
            archive.add(broker.folder / "data", "data", filter=anonymous)


if __name__ == "__main__":
    main()

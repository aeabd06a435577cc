"""The commands of the released table's jobs, which later releases must go on taking."""

import json
import os
from pathlib import Path

import zstandard
from confluent_kafka import Producer
from support.live import PATIENCE, lines

TABLE, LETTERS, SOURCE = (f"s3://lake/db/{name}" for name in ("people", "letters", "source"))
FOLDER_JOB = ("ingest", "inbox", TABLE, "--job", "inbox", "--dead-letter", LETTERS)
OVERWRITE = ("ingest", "-", TABLE, "--mode", "overwrite-partitions", "--commit-every", "1h")
FOLLOW = ("read", TABLE, "--cursor", "people.cursor")
RELAY = (
    "sql",
    f"INSERT INTO '{TABLE}' SELECT * FROM '{SOURCE}' /*+ OPTIONS('streaming'='true') */",
)
# A ledger knows a file by its absolute path and its time. The kept one has these.
INBOX, DELIVERED_NS = Path("/data/inbox"), 1_774_927_057_260_514_000


def kafka_job(broker):
    return ("ingest", f"kafka://{broker.address}/people", TABLE, "--until-end")


def environment(bucket):
    keys = {"AWS_ACCESS_KEY_ID": "calve", "AWS_SECRET_ACCESS_KEY": "calve-secret"}
    return {"AWS_ENDPOINT_URL": bucket.url, "AWS_EC2_METADATA_DISABLED": "true", **keys}


def rows(loc, *ids):
    return lines(*({"id": id, "loc": loc} for id in ids))


def produce(broker, *ids):
    producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
    for id in ids:
        producer.produce("people", rows("kafka", id), partition=id % 2)
    assert producer.flush(PATIENCE) == 0
    producer.close()


def set_times(inbox):
    for file in inbox.iterdir():
        os.utime(file, ns=(DELIVERED_NS, DELIVERED_NS))


def edit_puffin(body, change):
    """The Puffin file `body`, with its one blob changed."""
    footer_start = len(body) - 12 - int.from_bytes(body[-12:-8], "little")
    footer, blob = json.loads(body[footer_start:-12]), change(body[4 : footer_start - 4])
    footer["blobs"][0]["length"] = len(blob)
    text = json.dumps(footer).encode()
    return b"".join([body[:4], blob, body[:4], text, len(text).to_bytes(4, "little"), body[-8:]])


def edit(bucket, part, old, new):
    """Replaces text in the objects whose keys hold `part`."""
    found = []

    def plain(body):
        found.append(old.encode() in body)
        return body.replace(old.encode(), new.encode())

    def packed(body):
        return zstandard.compress(plain(zstandard.decompress(body)))

    changes = {".zst": packed, ".puffin": lambda body: edit_puffin(body, packed)}
    for key in [key for key in bucket.objects if part in key]:
        bucket.put(key, changes.get(Path(key).suffix, plain)(bucket.objects[key][0]))
    assert any(found), f"{old} is not in {part}"


def move_inbox(bucket, old, new):
    """This is the one change that is made to what a release wrote."""
    edit(bucket, "_calve/ledgers/", f'"{old}/', f'"{new}/')
    for key in [key for key in bucket.objects if key.endswith(".metadata.json")]:
        metadata = json.loads(bucket.objects[key][0] or "{}")
        for pin in metadata.get("statistics", []):
            body, *_ = bucket.objects[pin["statistics-path"].removeprefix("s3://lake/")]
            pin["file-size-in-bytes"] = len(body)
            pin["file-footer-size-in-bytes"] = 16 + int.from_bytes(body[-12:-8], "little")
            bucket.put(key, json.dumps(metadata, separators=(",", ":")).encode())

"""Runs embedded Debezium connectors in one JVM, and reads back the messages that they made."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg2
import psycopg2.extras

from support import maven
from support.servers import postgres
from support.servers.process import FRUGAL, java, running

DEBEZIUM = (
    "io.debezium:debezium-embedded:3.7.1.Final",
    "io.debezium:debezium-connector-postgres:3.7.1.Final",
    "org.apache.avro:avro:1.12.0",
    "org.slf4j:slf4j-simple:1.7.36",
)
# Only its AvroData class is used, which maps Connect's types as Confluent's converter does.
AVRO_CONVERTER = "io.apicurio:apicurio-registry-utils-converter:3.2.5"

NO_DEFAULTS = {"replace.null.with.default": "false"}
REWRITE = NO_DEFAULTS | {"delete.tombstone.handling.mode": "rewrite"}
TOMBSTONE = NO_DEFAULTS | {"delete.tombstone.handling.mode": "tombstone"}
NULL_VALUE = NO_DEFAULTS | {"delete.tombstone.handling.mode": "delete-to-tombstone"}
WITH_FIELDS = REWRITE | {"add.fields": "op,table,lsn,source.ts_ms"}

# How Kafka Connect is set up. `flatten` holds the settings of ExtractNewRecordState. Without
# `headers`, the header converter is Connect's default.
RENDERINGS: dict[str, dict[str, Any]] = {
    "envelope": {"converter": "schemas"},
    "envelope-json-headers": {"converter": "schemas", "headers": "schemas"},
    "bare": {"converter": "plain"},
    "avro": {"converter": "avro"},
    "flat": {"converter": "schemas", "flatten": REWRITE},
    "flat-bare": {"converter": "plain", "flatten": REWRITE},
    "flat-fields": {"converter": "schemas", "flatten": WITH_FIELDS},
    "flat-avro": {"converter": "avro", "flatten": REWRITE},
    # In these two, a delete is not a tombstone of Kafka's, but a JSON null.
    "flat-nulls": {"converter": "schemas", "flatten": TOMBSTONE},
    "flat-bare-nulls": {"converter": "plain", "flatten": TOMBSTONE},
    "flat-tombstones": {"converter": "schemas", "flatten": NULL_VALUE},
}
# The first connector gets every rendering, and the others get these.
FEW = ("envelope", "bare", "avro", "flat")

# A row in this table ends a stage of the capture.
STAGES_TOPIC = "shop.public.stages"


@dataclass(frozen=True)
class Message:
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes | None]


@dataclass(frozen=True)
class Recording:
    folder: Path

    def stages(self, connector: str, rendering: str, table: str) -> list[list[Message]]:
        """The messages of one source table, in a list for each stage."""
        stages: list[list[Message]] = [[]]
        wanted = tuple(f'{{"topic":"{topic}"' for topic in (f"shop.public.{table}", STAGES_TOPIC))
        with (self.folder / connector / f"{rendering}.jsonl").open(encoding="utf-8") as file:
            for line in (json.loads(line) for line in file if line.startswith(wanted)):
                if line["topic"] == STAGES_TOPIC:
                    stages.append([])
                    continue
                headers = {name: _bytes(value) for name, value in line["headers"].items()}
                key, value = _bytes(line["key"]), _bytes(line["value"])
                stages[-1].append(Message(key, value, headers))
        return stages[:-1]

    def avro_schemas(self) -> dict[int, Any]:
        lines = (self.folder / "avro-schemas.jsonl").read_bytes().splitlines()
        return {id: json.loads(json.loads(line)) for id, line in enumerate(lines, 1)}


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


class Source:
    """The database. `connectors` gives the name and the own settings of each connector."""

    def __init__(self, folder: Path, url: str, connectors: Mapping[str, Mapping[str, str]]) -> None:
        self.folder, self.url, self.connectors = folder, url, connectors
        connection = psycopg2.connect(url)
        connection.autocommit = True
        self.cursor = connection.cursor()
        psycopg2.extras.register_uuid(conn_or_curs=connection)
        self.run("create table stages (id serial primary key)")
        self.run("create publication changes for all tables")
        self.stage_count = 0

    def run(self, statement: str, *values: object) -> None:
        self.cursor.execute(statement, values or None)

    def query(self, statement: str) -> list[dict[str, Any]]:
        self.run(statement)
        names = [column.name for column in self.cursor.description]
        return [dict(zip(names, row, strict=True)) for row in self.cursor]

    @contextmanager
    def captured(self) -> Iterator[None]:
        """Enters once every connector has taken its snapshot and streams, which ends a stage."""
        plan = {
            name: {
                "settings": self._settings(name) | dict(own),
                "renderings": {key: RENDERINGS[key] for key in (FEW if at else RENDERINGS)},
            }
            for at, (name, own) in enumerate(self.connectors.items())
        }
        (self.folder / "plan.json").write_text(json.dumps({"connectors": plan}))
        jars = maven.jars(*DEBEZIUM) + maven.jars(AVRO_CONVERTER, without=("*:*",))
        options = (
            "-Xmx384m",
            "-Duser.timezone=UTC",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        )
        command = java(jars, *FRUGAL, *options, str(Path(__file__).with_name("Capture.java")))

        def streaming() -> bool:
            streams = self.query("select pid from pg_stat_replication where sent_lsn is not null")
            return len(streams) == len(plan)

        with running("Debezium", command, self.folder, streaming):
            self.end_stage()
            yield

    def end_stage(self) -> None:
        """Waits until every connector has written all the changes made so far."""
        self.run("insert into stages default values")
        self.stage_count += 1
        deadline = time.monotonic() + 120
        for name in self.connectors:
            topics = self.folder / name / "topics.jsonl"
            while not topics.exists() or topics.read_text().count(STAGES_TOPIC) < self.stage_count:
                log = (self.folder / "debezium.log").read_text(errors="replace")
                if time.monotonic() > deadline or "A connector ended" in log:
                    raise RuntimeError(f"The connector {name} stopped:\n{log[-8000:]}")
                time.sleep(0.05)

    def _settings(self, name: str) -> dict[str, str]:
        url = urlsplit(self.url)
        return {
            "name": name,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "database.hostname": str(url.hostname),
            "database.port": str(url.port),
            "database.user": str(url.username),
            "database.password": str(url.password),
            "database.dbname": "postgres",
            "topic.prefix": "shop",
            # Connectors with one prefix would wait for each other's names in JMX.
            "custom.metric.tags": f"connector={name}",
            "plugin.name": "pgoutput",
            "slot.name": name,
            "publication.name": "changes",
            "publication.autocreate.mode": "disabled",
            # By default, truncates are skipped.
            "skipped.operations": "none",
            "poll.interval.ms": "50",
            "record.processing.threads": "1",
        }


@contextmanager
def source(folder: Path, connectors: Mapping[str, Mapping[str, str]]) -> Iterator[Source]:
    with postgres(folder / "postgres", wal_level="logical") as server:
        database = Source(folder, server.url, connectors)
        try:
            yield database
        finally:
            database.cursor.connection.close()

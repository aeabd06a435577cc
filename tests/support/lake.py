"""A small table of people that Calve and Spark both change, and what each reader sees of it."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from support.calve import Calve
from support.debezium import whole_row_event
from support.engines import newest_metadata, spark_name

SCHEMA = "id long not null, loc string, age int"
CITIES = ["oslo", "lima", None]


def person(id, age=20):
    return {"id": id, "loc": CITIES[id % 3], "age": age}


def people(ids, age=20):
    return [person(id, age) for id in ids]


def bag(rows):
    """Rows in no order. A null and a missing column are alike."""
    return Counter(frozenset((k, v) for k, v in row.items() if v is not None) for row in rows)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def sql_values(rows):
    def literal(value):
        return "null" if value is None else repr(value)

    return "values " + ", ".join(f"({', '.join(map(literal, row.values()))})" for row in rows)


@dataclass
class Lake:
    calve: Calve
    path: Path

    @property
    def name(self):
        return spark_name(self.path)

    def run(self, command, *args, **options):
        return self.calve.run(command, self.path, *args, **options)

    def create(self, *options, schema=SCHEMA):
        self.run("create", "--schema", schema, "--key", "id", *options)
        return self

    def ingest(self, rows, *options, format="json"):
        args = ("ingest", "-", self.path, "--format", format, *options)
        self.calve.run(*args, stdin=json_lines(rows))

    def append_each(self, batches):
        """Commits each batch of ids on its own, and gives all the rows."""
        batches = [people(ids) for ids in batches]
        for rows in batches:
            self.ingest(rows)
        return [row for rows in batches for row in rows]

    def upsert(self, rows):
        self.ingest(rows, "--mode", "upsert")

    def change(self, changes):
        """Applies (`u` or `d`, row) pairs in one commit."""
        events = (whole_row_event(op, row) for op, row in changes)
        self.ingest(events, "--mode", "upsert", format="debezium")

    def delete(self, ids):
        self.change(("d", {"id": id}) for id in ids)

    def rows(self, *options):
        return bag(self.calve.rows(self.path, *options))

    def files(self, content="data"):
        """The live files whose kind ends in `content`."""
        files = self.calve.json("inspect", self.path, "files")
        return [file for file in files if file["content"].endswith(content)]

    def paths(self):
        return {file["file_path"] for file in self.files()}

    def metadata(self):
        return json.loads(newest_metadata(self.path).read_bytes())

    def head(self):
        return self.metadata()["current-snapshot-id"]

    def snapshots(self):
        return self.calve.json("inspect", self.path, "snapshots")

    def operations(self):
        return [snapshot["operation"] for snapshot in self.snapshots()]

    def spark_history(self, spark, snapshots, columns="*"):
        """The rows of each snapshot, in one query. `None` is the table as it is now."""
        scans = (
            f"select {at}, to_json(struct({columns})) from {self.name}"
            + (f" version as of {id}" if id else "")
            for at, id in enumerate(snapshots)
        )
        found = spark.sql(" union all ".join(scans)).collect()
        return [
            bag(json.loads(row) for scan, row in found if scan == at)
            for at in range(len(snapshots))
        ]

    def spark_rows(self, spark, columns="*"):
        return self.spark_history(spark, [None], columns)[0]

    def duck_rows(self, duck):
        scan = duck.sql(f"from iceberg_scan('{newest_metadata(self.path)}')")
        return bag(scan.to_arrow_table().to_pylist())

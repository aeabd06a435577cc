"""A table in some store or catalog, and another engine's way to it."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace

from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import FileIO
from pyiceberg.serializers import FromByteStream
from pyiceberg.table import StaticTable
from support.calve import Calve
from support.lake import json_lines

SECRET = "calve-secret"
IMPATIENT = {
    "s3.request-timeout": "3",
    "rest.client.socket-timeout-ms": "3000",
    "hive.metastore.client.socket.timeout": "3",
}


@dataclass
class Place:
    calve: Calve
    table: str
    properties: dict[str, str]
    # In a store: gives the bytes at a location, through a client that is not Calve's.
    fetch: Callable[[str], bytes] | None = None

    @property
    def flags(self):
        own = dict(self.properties)
        catalog = ["--catalog", own.pop("uri")] if "uri" in own else []
        return catalog + [f"--catalog-property={key}={value}" for key, value in own.items()]

    def but(self, properties):
        return replace(self, properties=self.properties | properties)

    def at(self, table):
        return replace(self, table=table)

    def run(self, command, *args, **options):
        done = self.calve.run(command, self.table, *args, *self.flags, **options)
        assert SECRET not in done.stderr and SECRET.encode() not in done.stdout
        return done

    def json(self, command, *args):
        return self.calve.json(command, self.table, *args, *self.flags)

    def ingest_args(self, *options):
        return ("ingest", "-", self.table, "--format", "json", *options, *self.flags)

    def ingest(self, rows, *options, code=0):
        done = self.calve.run(*self.ingest_args(*options), stdin=json_lines(rows), code=code)
        assert SECRET not in done.stderr
        return done.stderr

    def append(self, ids, *options, code=0):
        return self.ingest(({"id": id} for id in ids), *options, code=code)

    def catalog(self):
        return load_catalog("default", **self.properties)

    def other(self):
        """The table as PyIceberg finds it."""
        if not self.fetch:
            return self.catalog().load_table(self.table)
        hint = int(self.fetch(f"{self.table}/metadata/version-hint.text"))
        location = f"{self.table}/metadata/v{hint}.metadata.json"
        metadata = FromByteStream.table_metadata(io.BytesIO(self.fetch(location)))
        return StaticTable(("t",), metadata, location, Fetcher(self.fetch), NoopCatalog("none"))

    def rows(self):
        return self.other().scan().to_arrow().to_pylist()

    def ids(self):
        return sorted(row["id"] for row in self.rows())


class Fetcher(FileIO):
    new_output = delete = None

    def __init__(self, fetch):
        super().__init__()
        self.fetch = fetch

    def new_input(self, location):
        return Fetched(location, self.fetch(location))


@dataclass
class Fetched:
    location: str
    content: bytes

    def open(self, seekable=True):
        return io.BytesIO(self.content)


def s3_properties(url):
    keys = {"s3.access-key-id": "calve", "s3.secret-access-key": SECRET}
    return {"s3.endpoint": url, "s3.region": "us-east-1", **keys}


def through(proxy, table, **options):
    key = "uri" if "uri" in table.properties else "s3.endpoint"
    link = proxy(table.properties[key], **options)
    return link, table.but({key: link.url})

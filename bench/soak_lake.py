"""The soak's servers and its table, as clients other than Calve reach them."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import fastavro
import psycopg2
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow.fs import FileSelector, S3FileSystem
from soak_model import POSITIONS, Row, Snapshot

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.engines import start_duckdb
from support.kafka import Broker
from support.proxy import Proxy
from support.servers import postgres, seaweed
from support.servers.process import reaper

TABLE = "db.people"


class Route:
    """One client's own proxies to the store and the catalog."""

    def __init__(self, lake: "Lake", stack: ExitStack) -> None:
        self.store = stack.enter_context(Proxy(lake.s3.s3))
        self.catalog = stack.enter_context(Proxy(lake.catalog))
        self.flags = lake.flags(self.catalog.url, self.store.url)


class S3(ArrowFSWrapper):  # type: ignore[misc]
    """Lets DuckDB read `s3://` with no extension."""

    protocol = "s3"


class Lake:
    """Kafka, S3 and a SQL catalog on PostgreSQL, in which writers may commit at the same time."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.s3 = stack.enter_context(seaweed(folder / "s3"))
        self.catalog: str = stack.enter_context(postgres(folder / "postgres")).url
        broker = stack.enter_context(Broker(folder / "kafka"))
        stack.enter_context(reaper(broker.process.pid))
        self.broker: str = broker.address
        self.files = S3FileSystem(
            access_key=self.s3.key,
            secret_key=self.s3.secret,
            region=self.s3.s3_properties["s3.region"],
            endpoint_override=self.s3.s3,
        )
        self.sql = stack.enter_context(closing(psycopg2.connect(self.catalog)))
        self.sql.autocommit = True
        # Every snapshot that `look` has seen, by its id, and those that the table had last.
        self.seen: dict[int, Snapshot] = {}
        self.kept: list[Snapshot] = []

    def flags(self, catalog: str | None = None, store: str | None = None) -> list[str]:
        own = {"warehouse": f"s3://{self.s3.bucket}", "s3.endpoint": store or self.s3.s3}
        properties = self.s3.s3_properties | own | {"s3.request-timeout": "10"}
        pairs = (f"--catalog-property={key}={value}" for key, value in properties.items())
        return [f"--catalog={catalog or self.catalog}", *pairs]

    def location(self) -> str:
        with self.sql.cursor() as cursor:
            cursor.execute("select metadata_location from iceberg_tables")
            return str(cursor.fetchone()[0])

    def look(self) -> None:
        """Notes the table's snapshots. Call it often enough that none expires unseen."""
        with self.files.open_input_stream(self.location().removeprefix("s3://")) as file:
            snapshots = json.loads(file.read()).get("snapshots", [])
        snapshots.sort(key=lambda snapshot: snapshot["sequence-number"])
        for snapshot in snapshots:
            if snapshot["snapshot-id"] not in self.seen:
                path = snapshot["manifest-list"].removeprefix("s3://")
                with self.files.open_input_stream(path) as file:
                    positions = fastavro.reader(file).metadata.get(POSITIONS)
                self.seen[snapshot["snapshot-id"]] = snapshot | {POSITIONS: positions}
        self.kept = [self.seen[snapshot["snapshot-id"]] for snapshot in snapshots]

    def history(self) -> list[Snapshot]:
        """All snapshots ever seen, oldest first."""
        return sorted(self.seen.values(), key=lambda snapshot: snapshot["sequence-number"])

    def parquet_files(self) -> int:
        listing = self.files.get_file_info(FileSelector(self.s3.bucket, recursive=True))
        return sum(file.extension == "parquet" for file in listing)

    def rows(self) -> list[Row]:
        """The table as DuckDB reads it."""
        with start_duckdb(self.folder / "duckdb") as duck:
            duck.register_filesystem(S3(self.files))
            query = f"select {', '.join(Row._fields)} from iceberg_scan('{self.location()}')"
            return [Row(*row) for row in duck.sql(query).fetchall()]

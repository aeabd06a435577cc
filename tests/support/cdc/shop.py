"""A database that changes at random under Debezium, and its rows at the end of each stage."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from support.cdc import columns
from support.cdc.columns import Column
from support.cdc.engine import Message, Recording, Source, source

SEED = int(os.environ.get("CALVE_SEED", "1"))
Row = dict[str, Any]

SNAPSHOT, CHANGES, NEW_COLUMNS, TRUNCATE = STAGES = range(4)


@dataclass(frozen=True)
class Connector:
    """`bare` is what Calve must be told about events that have no schema.

    `lost` names the columns whose values Debezium itself does not keep in these modes.
    """

    times: str
    decimals: str
    binary: str
    bare: tuple[str, ...]
    hstore: str = "json"
    lost: tuple[str, ...] = ()

    def settings(self) -> dict[str, str]:
        return {
            "time.precision.mode": self.times,
            "decimal.handling.mode": self.decimals,
            "binary.handling.mode": self.binary,
            "hstore.handling.mode": self.hstore,
            "column.exclude.list": ",".join(rf".*\.{name}" for name in self.lost),
        }


MILLISECONDS = ("--time-unit=clock_ms=ms", "--time-unit=at_ms=ms")
BASE64 = ("--decimals=base64", "--binary=base64")
CONNECTORS = {
    "defaults": Connector("adaptive", "precise", "bytes", ("--time-unit=us", *BASE64)),
    "connect": Connector(
        "connect",
        "double",
        "base64",
        ("--time-unit=ms", "--binary=base64"),
        hstore="map",
        lost=("wide", "digits", "clock_us", "at_us", "photo", "large_days"),
    ),
    "text": Connector(
        "isostring",
        "string",
        "hex",
        ("--decimals=string", "--binary=hex", "--binary=bits=base64"),
        lost=("large_days",),
    ),
    "micros": Connector(
        "microseconds", "precise", "base64-url-safe", ("--time-unit=us", *BASE64), lost=("photo",)
    ),
    "nanos": Connector("nanoseconds", "precise", "bytes", ("--time-unit=ns", *BASE64)),
}


@dataclass
class Table:
    """`rows` and `deleted` have an item for each stage. A deleted row has its last values."""

    name: str
    values: Sequence[Column]
    key: Sequence[Column] = (columns.ID,)
    identity: str = "default"
    changes: int = 40
    rows: list[list[Row]] = field(default_factory=list)
    deleted: list[list[Row]] = field(default_factory=list)

    def key_of(self, row: Row) -> tuple[Any, ...]:
        return tuple(row[column.name] for column in self.key)


def tables() -> list[Table]:
    everything_large = columns.LARGE + columns.LARGE_WITHOUT_PLACEHOLDER
    return [
        Table("kinds", columns.KINDS),
        Table("kinds_full", columns.KINDS, identity="full", changes=15),
        Table("required", columns.REQUIRED, changes=15),
        Table("defaults", columns.DEFAULTS, changes=15),
        Table("documents", columns.LARGE, changes=25),
        Table("documents_full", everything_large, identity="full", changes=8),
        Table("mixed_key", columns.LARGE[:2], columns.MIXED_KEY, changes=15),
    ]


class Writer:
    """Changes one table of the source."""

    def __init__(self, database: Source, table: Table) -> None:
        self.database, self.table, self.name = database, table, table.name
        self.values = list(table.values)
        self.rng = Random(f"{SEED} {table.name}")
        self.deleted: dict[tuple[Any, ...], Row] = {}
        self.key = ", ".join(column.name for column in table.key)
        listed = (f"{c.name} {c.postgres} {c.constraint}" for c in (*table.key, *self.values))
        database.run(f"create table {self.name} ({', '.join(listed)}, primary key ({self.key}))")
        database.run(f"alter table {self.name} replica identity {table.identity}")
        for column in self.values:
            if column.postgres.endswith(("[]", "text", "jsonb", "bytea", "hstore")):
                # Without compression, every value above 2 kB leaves the row.
                database.run(f"alter table {self.name} alter {column.name} set storage external")

    def read(self, where: str = "true") -> list[Row]:
        every = (*self.table.key, *self.values)
        listed = ", ".join(f"{c.read.format(c.name)} as {c.name}" for c in every)
        return [
            {c.name: None if row[c.name] is None else c.convert(row[c.name]) for c in every}
            for row in self.database.query(f"select {listed} from {self.name} where {where}")
        ]

    def value(self, column: Column) -> str | None:
        return None if column.nullable and self.rng.random() < 0.15 else column.generate(self.rng)

    def ids(self) -> list[int]:
        return [row["id"] for row in self.database.query(f"select id from {self.name} order by 1")]

    def free_id(self) -> int:
        return self.rng.choice(sorted(set(range(1, 40)) - set(self.ids())))

    def insert(self) -> None:
        row = [self.free_id(), *(column.generate(self.rng) for column in self.table.key[1:])]
        row += map(self.value, self.values)
        self.database.run(f"insert into {self.name} values %s", tuple(row))

    def update(self, where: str, **fixed: object) -> None:
        changed = self.rng.sample(self.values, self.rng.randint(1, max(1, len(self.values) // 3)))
        new = {column.name: self.value(column) for column in changed} | fixed
        listed = ", ".join(f"{name} = %s" for name in new)
        self.database.run(f"update {self.name} set {listed} where {where}", *new.values())

    def remember(self, where: str = "true") -> None:
        self.deleted |= {self.table.key_of(row): row for row in self.read(where)}

    def change(self, count: int) -> None:
        kinds = ["insert", "update", "move", "delete", "update", "insert", "update two"]
        kinds = (kinds * count)[:count]
        self.rng.shuffle(kinds)
        self.database.run("begin")
        for kind in kinds:
            ids = self.ids()
            if len(ids) < 2 or (kind == "insert" and len(ids) < 30):
                self.insert()
                continue
            one, other = self.rng.sample(ids, 2)
            if kind == "delete":
                self.remember(f"id = {one}")
                self.database.run(f"delete from {self.name} where id = {one}")
            elif kind == "move":
                self.remember(f"id = {one}")
                self.update(f"id = {one}", id=self.free_id())
            else:
                self.update(f"id in ({one}, {other if kind == 'update two' else one})")
            if self.rng.random() < 0.3:
                self.database.run("commit; begin")
        self.database.run("commit")

    def play(self, stage: int) -> None:
        if stage == SNAPSHOT:
            for _ in range(8):
                self.insert()
        elif stage == TRUNCATE:
            self.change(4)
            self.remember()
            self.database.run(f"truncate {self.name}")
            self.change(8)
        else:
            for column in columns.ADDED if stage == NEW_COLUMNS else ():
                self.database.run(f"alter table {self.name} add {column.name} {column.postgres}")
                self.values.append(column)
            self.change(self.table.changes)
        rows = self.read()
        live = set(map(self.table.key_of, rows))
        self.table.rows.append(rows)
        self.table.deleted.append([row for key, row in self.deleted.items() if key not in live])


# Values that Iceberg's type of the same name cannot hold, and a key that looks like a filler.
FIXED_TABLES = """
    create table edges (id int primary key, born date, at_ms timestamp(3), at_us timestamp,
        at_zoned timestamptz, closes time, amount numeric);
    create table berths (id int primary key, boat text not null, depth int not null);
    create table piers (id int primary key, depth int not null default 7);
"""
FIXED_CHANGES = """
    insert into edges values
        (1, 'infinity', 'infinity', 'infinity', 'infinity', '24:00:00', 'NaN'),
        (2, '-infinity', '-infinity', '-infinity', '-infinity', '00:00:00', 1.5);
    insert into berths values (0, 'Tern', 5), (1, 'Skua', 0), (2, 'Auk', 9);
    delete from berths where id = 2;
    delete from berths where id = 0;
    insert into piers values (0, 3), (1, 4);
    delete from piers where id = 0;
"""


@dataclass(frozen=True)
class Feed:
    """One source table, as one connector and one rendering give it."""

    table: Table
    connector: Connector
    rendering: str
    messages: list[list[Message]]

    @property
    def stages(self) -> range:
        """Flattening drops a truncate, so no mirror can follow the source past one."""
        return STAGES[:TRUNCATE] if self.rendering.startswith("flat") else STAGES

    @property
    def columns(self) -> list[Column]:
        every = (*self.table.key, *self.table.values, *columns.ADDED)
        return [column for column in every if column.name not in self.connector.lost]

    def iceberg_type(self, column: Column) -> str:
        is_map = column.postgres == "hstore" and self.connector.hstore == "map"
        return "map<string, string>" if is_map else column.iceberg

    def flags(self) -> list[str]:
        """What gives the mirror the same types, whatever the connector's modes."""
        connector, names = self.connector, {column.name for column in self.columns}
        if "bare" in self.rendering:
            schema = ", ".join(f"{c.name} {self.iceberg_type(c)}" for c in self.columns)
            units = MILLISECONDS if connector.times == "adaptive" else ()
            units_here = (unit for unit in units if unit.split("=")[1] in names)
            return [f"--schema={schema}", *connector.bare, *units_here]
        flags = ["--evolve"]
        for column in self.columns:
            is_decimal = "decimal" in column.iceberg
            if (
                (is_decimal and connector.decimals != "precise")
                or (is_decimal and column.postgres in ("numeric", "money"))
                or (column.postgres == "bytea" and connector.binary != "bytes")
            ):
                flags.append(f"--type={column.name}={column.iceberg}")
        return flags + ["--binary=base64"] * connector.binary.startswith("base64")

    def lines(self, *stages: int) -> bytes:
        return value_lines(message for stage in stages for message in self.messages[stage])

    def assert_same(self, found: Iterable[Row], expected: Iterable[Row]) -> None:
        """Compares the source's columns. One that a side does not have yet counts as null."""
        ours, theirs = (
            sorted(rows, key=lambda row: repr(self.table.key_of(row))) for rows in (found, expected)
        )
        keys = [[self.table.key_of(row) for row in rows] for rows in (ours, theirs)]
        assert keys[0] == keys[1], f"found the keys {keys[0]}, expected {keys[1]}"
        wrong = [
            f"row {got['id']}, {c.name}: found {got.get(c.name)!r:.200}, "
            f"expected {wanted.get(c.name)!r:.200}"
            for got, wanted in zip(ours, theirs, strict=True)
            for c in self.columns
            if _comparable(c, got.get(c.name)) != _comparable(c, wanted.get(c.name))
        ]
        assert not wrong, "\n".join(wrong[:20])


def _comparable(column: Column, value: Any) -> Any:
    if column.postgres == "hstore" and isinstance(value, str):
        return json.loads(value)
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def value_lines(messages: Iterable[Message]) -> bytes:
    """The messages as a file, which has no keys, headers or tombstones."""
    return b"".join(message.value + b"\n" for message in messages if message.value)


@dataclass(frozen=True)
class Shop:
    recording: Recording
    tables: dict[str, Table]

    def feed(self, table: str, rendering: str = "envelope", connector: str = "defaults") -> Feed:
        messages = self.recording.stages(connector, rendering, table)
        return Feed(self.tables[table], CONNECTORS[connector], rendering, messages)

    def fixed(
        self, table: str, rendering: str = "envelope", connector: str = "defaults"
    ) -> list[Message]:
        """The messages of one of FIXED_TABLES."""
        return self.recording.stages(connector, rendering, table)[CHANGES]


def record_shop(folder: Path) -> Shop:
    settings = {name: connector.settings() for name, connector in CONNECTORS.items()}
    for name in list(settings)[1:]:
        settings[name]["table.exclude.list"] = ".*_full"
    # In this mode, Debezium fails to make up a value for a required timestamp.
    settings["nanos"]["table.exclude.list"] += ",public.required"
    with source(folder, settings) as database:
        database.run("create extension hstore; create type mood as enum ('sad', 'fine')")
        database.run(FIXED_TABLES)
        writers = [Writer(database, table) for table in tables()]
        for writer in writers:
            writer.play(SNAPSHOT)
        with database.captured():
            database.run(FIXED_CHANGES)
            for stage in STAGES[CHANGES:]:
                for writer in writers:
                    writer.play(stage)
                database.end_stage()
    return Shop(Recording(folder), {writer.name: writer.table for writer in writers})

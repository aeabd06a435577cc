"""Loading messages that have a schema, and comparing tables with them, type by type.

In an expected type, a dict is a struct, a list of one type is a list, and a pair is a map.
"""

import json
import re
from dataclasses import dataclass

import pyarrow.parquet as pq
from pyiceberg.types import ListType, MapType, StructType
from support import engines
from support.model import arrow_rows

BY_TYPE = "types/{type}"


@dataclass
class Json:
    """Expects a string that holds `value` as JSON."""

    value: object


@dataclass
class Expected:
    """The columns of a table, and its rows in the order of the messages."""

    types: dict
    rows: list


def outline(type):
    match type:
        case StructType():
            return {field.name: outline(field.field_type) for field in type.fields}
        case ListType():
            return [outline(type.element_type)]
        case MapType():
            return outline(type.key_type), outline(type.value_type)
    return str(type)


def column_types(path):
    return outline(engines.open_table(path).schema().as_struct())


def differences(found, wanted, path):
    """Describes each place where the two differ. Floats must agree in sign and in being NaN."""
    match found, wanted:
        case str(), Json(value):
            if json.loads(found) != value:
                yield f"{path}: found {found}, expected the JSON of {value!r}"
        case dict(), dict() if found.keys() == wanted.keys():
            for key in wanted:
                yield from differences(found[key], wanted[key], f"{path}.{key}")
        case list(), list() if len(found) == len(wanted):
            for at, pair in enumerate(zip(found, wanted, strict=True)):
                yield from differences(*pair, f"{path}[{at}]")
        case float(), float():
            if repr(found) != repr(wanted):
                yield f"{path}: found {found!r}, expected {wanted!r}"
        case _ if found != wanted:
            yield f"{path}: found {found!r}, expected {wanted!r}"


def stored_rows(path):
    """The rows of the data files. PyIceberg's scan reads a null list of structs as an empty one."""
    files = map(engines.local_path, engines.data_files(path))
    return [row for file in files for row in arrow_rows(pq.read_table(file))]


def table_differences(path, expected):
    yield from differences(column_types(path), expected.types, f"the type of {path.name}")
    yield from differences(stored_rows(path), expected.rows, path.name)


def assert_same(found):
    __tracebackhide__ = True
    found = [line[:600] for line in found]
    assert not found, f"{len(found)} differences:\n" + "\n".join(found[:20])


class Loader:
    """Runs jobs from one topic of one partition, with `flags` for each of them."""

    def __init__(self, start, topic, table, letters, *flags):
        self.start, self.topic, self.table, self.letters = start, topic, table, letters
        self.flags = flags

    def run(self, *flags, into=None, code=0):
        """Loads what the topic holds, and gives the log."""
        command = ("ingest", self.topic.url, into or self.table, "--until-end")
        return self.start(*command, *self.flags, *flags).ends(code)

    def rejects(self, *flags):
        """Loads what the topic holds, and gives the reason of each dead letter by its offset."""
        self.run("--dead-letter", self.letters, *flags)
        return dict(self.letters.select("position, reason")) if self.letters.count() else {}

    def rows(self):
        return engines.PyIceberg().rows(self.table.path)

    def assert_table(self, types, rows):
        __tracebackhide__ = True
        assert_same(table_differences(self.table.path, Expected(types, rows)))

    def assert_routes(self, tables, *flags):
        """Loads each record type into a table, and compares those with `tables`, by type name."""
        __tracebackhide__ = True
        self.run(*flags, into=BY_TYPE)
        folder = self.table.calve.folder / "types"
        paths = {folder / re.sub(r"\W", "_", name.lower()): each for name, each in tables.items()}
        assert {*folder.iterdir()} == {*paths, folder / "calve_job"}
        assert_same(line for pair in paths.items() for line in table_differences(*pair))

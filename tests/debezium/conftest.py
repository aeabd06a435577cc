"""A table that change events are loaded into."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from support import engines
from support.calve import Calve
from support.debezium import lines

INPUTS = Path(__file__).with_name("inputs")


@dataclass
class Mirror:
    """`events` is the name of a file in inputs/, the bytes of a file, or a list of events."""

    calve: Calve
    path: Path

    def load(self, events, *flags, key="id", code=0):
        """Returns what Calve printed."""
        if isinstance(events, str):
            events = (INPUTS / f"{events}.jsonl").read_bytes()
        file = self.calve.write(
            "events.jsonl", lines(*events) if isinstance(events, list) else events
        )
        keyed = ("--key", key) if key else ()
        command = ("ingest", file, self.path, "--format=debezium", *keyed, *flags)
        return self.calve.run(*command, code=code).stderr

    def refuses(self, events, *flags, **options):
        return self.load(events, *flags, code=1, **options)

    def rows(self):
        return engines.PyIceberg().rows(self.path)

    def select(self, *columns):
        """The rows as tuples, ordered by their first column."""
        rows = (tuple(row[name] for name in columns or row) for row in self.rows())
        return sorted(rows, key=lambda row: (row[0] is None, row[0]))

    def types(self):
        fields = engines.open_table(self.path).schema().fields
        return {field.name: str(field.field_type) for field in fields}


@pytest.fixture
def mirror(calve):
    return Mirror(calve, calve.folder / "t")


@pytest.fixture
def letters(calve):
    """The dead-letter table."""
    return Mirror(calve, calve.folder / "letters")

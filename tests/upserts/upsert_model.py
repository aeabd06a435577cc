"""A table as a plain list of rows, and what changes by key do to that list."""

from support.debezium import whole_row_event
from support.upserts import Counts


def apply(rows, changes, key=("id",)):
    """Applies (`u` or `d`, row) pairs as one commit. Returns the new rows and the counts."""

    def key_of(row):
        return tuple(row[column] for column in key)

    last = {key_of(row): row if op == "u" else None for op, row in changes}
    kept = [row for row in rows if key_of(row) not in last]
    written = [row for row in last.values() if row is not None]
    updated = len(set(map(key_of, rows)) & set(map(key_of, written)))
    return kept + written, Counts(len(written) - updated, updated, len(rows) - len(kept) - updated)


def events(changes):
    """The same pairs as Debezium's events."""
    return [whole_row_event(op, row) for op, row in changes]

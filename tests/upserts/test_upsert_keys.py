"""Keys of every type, alone and together, are found both by a scan and by the index."""

import pytest
from support import upserts
from support.debezium import encoded
from support.engines import open_table
from support.lake import bag
from support.model import exact, json_lines
from support.samples import PRIMITIVES, without
from upsert_model import apply, events

# Iceberg allows no key of floating point.
KEYS = {
    name: (type, [value for value in values if value is not None])
    for name, (type, values) in without(PRIMITIVES, ["f32", "f64"]).items()
}
NANOSECONDS = [
    "1969-12-31T23:59:59.999999999",
    *(f"2026-03-31T03:17:37.00000000{n}" for n in "123"),
]
V3_KEYS = {
    "ns": ("timestamp_ns", NANOSECONDS),
    "nstz": ("timestamptz_ns", [f"{moment}+00:00" for moment in NANOSECONDS]),
}
# A batch of one key then has fewer than a sixteenth as many keys as the file has rows.
COPIES = 20


def in_base64(row):
    return {name: encoded(v) if isinstance(v, bytes) else v for name, v in row.items()}


def stored(table):
    """The rows as PyIceberg reads them. Python's own times would lose the nanoseconds."""
    rows = open_table(table).scan().to_arrow().to_pylist()
    return [row | {name: row[name].isoformat() for name in row.keys() & V3_KEYS} for row in rows]


def change_each_key(calve, start, types, keys, version):
    """Appends copies of each key. A stream then replaces or deletes one key in each commit."""
    table, schema = calve.folder / "t", ", ".join(f"{name} {type}" for name, type in types.items())
    rows = [key | {"v": v} for v in range(COPIES) for key in keys]
    options = (f"--schema={schema}, v int", "--key", ",".join(types), "--format-version", version)
    calve.run("ingest", "-", table, "--format=json", *options, stdin=json_lines(rows))

    flags = ("--format=debezium", "--decimals=string", "--commit-every=10ms", "--no-maintain")
    job = start("ingest", "-", table, *flags)
    first = [("ud"[at % 2], key | {"v": -1}) for at, key in enumerate(keys)]
    second = [("u", key | {"v": -2}) for key in keys[:2]]
    for op, row in first + second:
        upserts.commit(job, table, json_lines(events([(op, in_base64(row))])))
        rows, counts = apply(rows, [(op, row)], types)
        assert upserts.upsert_counts(table)[-1] == counts, row
    job.close()
    assert bag(exact(stored(table))) == bag(exact(rows))

    changes = [("u", key | {"v": -3}) for key in keys[1:]]
    text = json_lines(row for _, row in changes)
    calve.run("ingest", "-", table, "--format=json", "--mode=upsert", stdin=text)
    rows, counts = apply(rows, changes, types)
    assert upserts.upsert_counts(table)[-1] == counts
    assert bag(exact(stored(table))) == bag(exact(rows))
    upserts.assert_no_equality_deletes(table)


@pytest.mark.parametrize("name", KEYS | V3_KEYS)
def test_a_key_of_one_column(calve, start, name):
    type, values = (KEYS | V3_KEYS)[name]
    keys = [{name: value} for value in values]
    change_each_key(calve, start, {name: type}, keys, 3 if name in V3_KEYS else 2)


@pytest.mark.parametrize("version", [2, 3])
def test_keys_that_differ_in_only_one_of_many_columns(calve, start, version):
    columns = KEYS | (V3_KEYS if version == 3 else {})
    base = {name: values[0] for name, (_, values) in columns.items()}
    keys = [base, *(base | {name: values[1]} for name, (_, values) in columns.items())]
    change_each_key(
        calve, start, {name: type for name, (type, _) in columns.items()}, keys, version
    )


@pytest.mark.parametrize(
    ("type", "pairs"),
    [
        ("string", [("ab", "c"), ("a", "bc"), ("abc", ""), ("", "abc"), ("c", "ab")]),
        ("long", [(1, 2), (2, 1), (0, 3), (3, 0), (1, 1), (2, 2)]),
    ],
)
def test_the_same_values_in_other_columns_are_another_key(calve, start, type, pairs):
    change_each_key(calve, start, {"a": type, "b": type}, [{"a": a, "b": b} for a, b in pairs], 2)

"""Bounds never prune a matching row, whatever the values and whichever engine reads them."""

from math import nan
from uuid import UUID

import pytest
from support.engines import assert_finds
from support.model import Condition, Data, assert_rows

TOP = "\U0010ffff"


def load_each(calve, table, types, files):
    """Writes each list of values as a file of its own, with the value in every column."""
    values = [value for file in files for value in file]
    data = Data.of({name: (type, values) for name, type in types.items()})
    rows = iter(data.rows)
    for file in files:
        data.load(calve, table, rows=[next(rows) for _ in file])
    return data


def test_nan(calve, engine, lake_table):
    files = [[nan, 1.0, 2.0], [-3.0, nan, None], [4.0]]
    # Spark holds NaN greatest, yet skips a file of nothing else for `>`, even one of its own.
    if engine.name != "spark":
        files.append([nan])
    data = load_each(calve, lake_table, {"f": "float", "d": "double"}, files)
    assert_rows(engine.rows(lake_table), data.rows)
    tests = [("=", 2.0), ("<", 0.5), (">", 1.5), (">", 100.0), ("<=", 1.0), ("!=", 4.0)]
    assert_finds(engine, lake_table, data, [Condition(c, *test) for c in "fd" for test in tests])


def test_signed_zeros(calve, engine, lake_table):
    files = [[-0.0], [0.0], [-1.0, -0.0], [0.0, 1.0], [-0.0, 0.0]]
    data = load_each(calve, lake_table, {"f": "float", "d": "double"}, files)
    assert_rows(engine.rows(lake_table), data.rows)
    tests = [(op, zero) for op in ("=", "<=", ">=") for zero in (0.0, -0.0)]
    assert_finds(engine, lake_table, data, [Condition(c, *test) for c in "fd" for test in tests])


@pytest.mark.parametrize(("type", "value"), [("double", 1.5), ("string", "a"), ("long", 1)])
def test_a_column_of_nulls(calve, engine, lake_table, type, value):
    data = load_each(calve, lake_table, {"v": type}, [[None, None], [None, value], [value]])
    conditions = [Condition("v", "is null"), Condition("v", "is not null")]
    assert_finds(engine, lake_table, data, [*conditions, Condition("v", "=", value)])


@pytest.mark.parametrize("layout", [[], ["--partition-by=v"]])
def test_uuids_on_both_sides_of_each_sign_bit(calve, engine, lake_table, layout):
    """Java compares the two halves of a UUID as signed numbers, and the others compare bytes."""
    if layout and engine.name == "pyiceberg":
        pytest.skip("PyIceberg cannot filter on a UUID partition")
    values = [UUID(f"{high * 16}{low * 16}") for high in "1e" for low in "1e"]
    data = Data.of({"v": ("uuid", [*values, *values[:2]])})
    for rows in data.rows[:4], data.rows[4:]:
        data.load(calve, lake_table, *layout, rows=rows)
    assert_finds(engine, lake_table, data, [Condition("v", "=", value) for value in values])


def test_long_strings(calve, engine, lake_table):
    strings = [
        "é" * 15 + "冰山" * 40,
        "🧊" * 100,
        "a" * 15 + TOP + "z",
        TOP * 16 + "z",
        TOP * 100,
        # The code point after this one is a surrogate.
        "b" * 15 + "\ud7ff" + "z",
        # The code points after these take one more byte.
        "c" * 15 + "\x7f" + "z",
        "d" * 15 + "\uffff" + "z",
        "e" * 16,
        "f" * 5000,
    ]
    data = load_each(calve, lake_table, {"v": "string"}, [[string] for string in strings])
    conditions = [Condition("v", op, string) for string in strings for op in ("=", ">=")]
    conditions += [Condition("v", "like", string[:17]) for string in strings]
    assert_finds(engine, lake_table, data, conditions)


def test_long_binaries(calve, engine, lake_table):
    values = [b"\xff" * 100, b"\1" + b"\xff" * 100, b"\x7f" * 17, b"\0" * 17, b"\xff" * 16]
    data = load_each(calve, lake_table, {"v": "binary"}, [[value] for value in values])
    conditions = [Condition("v", op, value) for value in values for op in ("=", ">=", "<=")]
    assert_finds(engine, lake_table, data, conditions)

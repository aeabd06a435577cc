"""Every engine reads partitioned tables, and its pruning by Calve's partitions loses no row."""

from pathlib import Path

import pytest
from support import limits
from support.engines import assert_finds, data_files, local_path
from support.model import Condition, Data, assert_rows, probes
from support.samples import ODD_NAMES, TRANSFORMS, partition_sources

AWKWARD = ["a/b", "a b", "a+b", "%2F", "/", "#", "?", ".", "..", "../../../out", "é", "è", ""]
AWKWARD += [None, "null", "a=b", "A=B", "a\\b", "a:b*", "a\nb", "x" * 1000, "x" * 999 + "y"]
AWKWARD += ["冰" * 1000]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_on_every_type_that_it_takes(calve, engine, lake_table, transform):
    columns, spec = partition_sources(transform, limits.unreadable(engine.name, transform))
    data = Data.of(columns)
    data.load(calve, lake_table, "--partition-by", spec)
    assert_rows(engine.rows(lake_table), data.rows)
    assert_finds(engine, lake_table, data, limits.usable_probes(engine.name, data, transform))


def test_partitions_in_format_v1(calve, engine, lake_table):
    columns, _ = partition_sources("bucket(7, {})")
    data = Data.of({name: columns[name] for name in ("i32", "str", "ts", "dec9")})
    spec = "bucket(4, i32), truncate(2, str), day(ts), dec9"
    for rows in (data.rows[:4], data.rows[4:]):
        data.load(calve, lake_table, "--format-version=1", "--partition-by", spec, rows=rows)
    assert_rows(engine.rows(lake_table), data.rows)
    assert_finds(engine, lake_table, data, [probes(data, name)[0] for name in data.types])


def test_partition_columns_with_odd_names(calve, engine, lake_table):
    data = Data.of(ODD_NAMES)
    spec = "`first name`, bucket(2, `größe`), `城市`, truncate(2, `1st-place (%)`)"
    data.load(calve, lake_table, "--partition-by", spec)
    assert_rows(engine.rows(lake_table), data.rows)
    assert_finds(engine, lake_table, data, [probes(data, name)[0] for name in ODD_NAMES])


def test_a_partition_source_inside_a_struct(calve, engine, lake_table):
    places = [{"city": "oslo", "n": 1}, {"city": None, "n": 25}, None, {"city": "bern", "n": None}]
    data = Data.of({"place": ("struct<city string, n int>", places)})
    data.load(calve, lake_table, "--partition-by", "place.city, truncate(10, place.n)")
    partitions = {(file.partition[0], file.partition[1]) for file in data_files(lake_table)}
    assert partitions == {("oslo", 0), (None, 20), (None, None), ("bern", None)}
    assert_rows(engine.rows(lake_table), data.rows)


def test_awkward_partition_values(calve, engine, lake_table):
    data = Data.of({"loc": ("string", AWKWARD)})
    data.load(calve, lake_table, "--partition-by", "loc")
    assert_rows(engine.rows(lake_table), data.rows)
    conditions = [Condition("loc", "is null" if v is None else "=", v) for v in AWKWARD]
    assert_finds(engine, lake_table, data, conditions)


def test_awkward_partition_values_stay_inside_the_table(calve):
    table = calve.folder / "a/b/c/table"
    Data.of({"loc": ("string", AWKWARD)}).load(calve, table, "--partition-by", "loc")
    files = data_files(table)
    assert sorted((file.partition[0] for file in files), key=repr) == sorted(AWKWARD, key=repr)
    paths = {Path(local_path(file)).resolve() for file in files}
    assert paths == set(calve.folder.resolve().rglob("*.parquet"))
    assert {path.parent.parent for path in paths} == {table.resolve() / "data"}


def test_a_column_has_the_usual_name_of_a_partition_field(calve, engine, lake_table):
    data = Data.of({"n": ("int", [1, 25, 300]), "n_trunc": ("string", ["a", "b", "c"])})
    data.load(calve, lake_table, "--partition-by", "truncate(10, n), n_trunc")
    assert_rows(engine.rows(lake_table), data.rows)
    assert_finds(engine, lake_table, data, [probes(data, name)[0] for name in data.types])

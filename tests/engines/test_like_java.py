"""Calve and Spark load the same rows, and Spark's metadata tables show the same for both."""

from math import copysign, nan
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import limits
from support.engines import (
    CalveReader,
    assert_finds,
    data_files,
    local_path,
    open_table,
    spark_append,
    spark_name,
)
from support.model import Data, arrow_rows, properties
from support.samples import NESTED, PRIMITIVES, TRANSFORMS, partition_sources, without

COUNTS = ["record_count", "value_counts", "null_value_counts", "nan_value_counts"]
METRICS = [*COUNTS, "lower_bounds", "upper_bounds"]


class Twins:
    """Two tables of one definition: Calve appends to `ours`, and Spark to `theirs`."""

    def __init__(self, calve, spark, table):
        self.calve, self.spark = calve, spark
        self.ours, self.theirs = table, table.with_name(table.name + "_java")

    def load(self, data, *options, commits=1):
        self.calve.run("create", self.theirs, "--schema", data.schema, *options)
        for start in range(commits):
            rows = data.rows[start::commits]
            data.load(self.calve, self.ours, *options, rows=rows)
            spark_append(self.spark, self.theirs, rows)

    def select(self, query):
        """The rows of a query on our table and on theirs. `{}` stands for the table."""
        return [
            arrow_rows(self.spark.sql(query.format(spark_name(table))).toArrow())
            for table in (self.ours, self.theirs)
        ]


@pytest.fixture
def twins(calve, spark, lake_table):
    return Twins(calve, spark, lake_table)


def assert_same_metrics(twins, metrics=METRICS):
    (ours,), (theirs,) = twins.select(f"select {', '.join(metrics)} from {{}}.files")
    assert ours == theirs


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_partition_values_agree_and_calve_prunes_by_javas(twins, transform):
    columns, spec = partition_sources(transform, limits.unreadable("spark", transform))
    data = Data.of(columns)
    twins.load(data, "--partition-by", spec)
    assert_finds(CalveReader(twins.calve), twins.theirs, data, limits.usable_probes("calve", data))
    # PyIceberg decodes the manifests here, since Spark's `files` table fails on a UUID partition.
    ours, theirs = (
        sorted(repr((file.partition, file.record_count)) for file in data_files(table))
        for table in (twins.ours, twins.theirs)
    )
    assert ours == theirs
    if transform == "identity({})":
        # Java orders these UUIDs otherwise than their bytes, so no summary suits every engine.
        table = open_table(twins.ours)
        assert [file.partitions for file in table.current_snapshot().manifests(table.io)] == [None]
    else:
        ours, theirs = twins.select("select partition_summaries from {}.manifests")
        assert ours == theirs


def test_metrics_of_primitive_types(twins):
    twins.load(Data.of(without(PRIMITIVES, limits.unreadable("spark") | {"uid"}), 30))
    assert_same_metrics(twins)


def test_summaries_of_identity_partitions(twins):
    left_out = limits.unreadable("spark", "identity({})") | {"uid"}
    columns, spec = partition_sources("identity({})", left_out)
    twins.load(Data.of(columns), "--partition-by", spec)
    ours, theirs = twins.select("select partition_summaries from {}.manifests")
    assert ours == theirs


def test_metrics_of_nested_types(twins):
    twins.load(Data.of(NESTED, 30))
    assert_same_metrics(twins)


def test_metrics_of_long_and_missing_values(twins):
    columns = {
        "cut": ("string", ["é" * 20, "冰" * 20]),
        "carry": ("string", ["a" * 15 + "\U0010ffff" * 2]),
        "top": ("string", ["\U0010ffff" * 17]),
        "surrogate": ("string", ["a" * 15 + "\ud7ff" + "a"]),
        "raw": ("binary", [b"\1" + b"\xff" * 20]),
        "nothing": ("double", [None]),
    }
    twins.load(Data.of(columns))
    assert_same_metrics(twins)


def test_float_bounds_are_wider_than_javas(twins):
    twins.load(Data.of({"some_nan": ("double", [1.0, nan, 2.0]), "zero": ("float", [0.0])}))
    assert_same_metrics(twins, COUNTS)
    (ours,), (theirs,) = twins.select("select readable_metrics.* from {}.files")
    assert (theirs["some_nan"]["lower_bound"], theirs["some_nan"]["upper_bound"]) == (1.0, 2.0)
    assert (ours["some_nan"]["lower_bound"], ours["some_nan"]["upper_bound"]) == (1.0, None)
    zeros = [ours["zero"]["lower_bound"], ours["zero"]["upper_bound"]]
    assert [(zero, copysign(1, zero)) for zero in zeros] == [(0, -1), (0, 1)]


MODES = {
    "by column": {
        "default": "counts",
        "column.a": "none",
        "column.b": "full",
        "column.c": "truncate(2)",
        "column.place.city": "truncate(3)",
    },
    "none": {"default": "none"},
    "first columns": {"max-inferred-column-defaults": 3},
}


@pytest.mark.parametrize("modes", MODES)
def test_metrics_modes(twins, modes):
    strings = ("string", ["a" * 30, "z" * 30, None])
    place = ("struct<city string, lat double>", [{"city": "trondheim", "lat": 63.4}])
    data = Data.of({name: strings for name in "abcde"} | {"place": place})
    settings = {f"write.metadata.metrics.{name}": mode for name, mode in MODES[modes].items()}
    twins.load(data, "--sort-by=e", *properties(settings))
    assert_same_metrics(twins)
    ours, theirs = twins.select("select sort_array(map_keys(column_sizes)) from {}.files")
    assert ours == theirs


def test_split_offsets_are_where_row_groups_start(twins):
    data = Data.of({"n": ("long", [at**5 % 2**61 for at in range(12_000)])})
    twins.load(data, *properties({"write.parquet.row-group-size-bytes": 32 << 10}))
    for table in (twins.ours, twins.theirs):
        (file,) = data_files(table)
        footer = pq.read_metadata(local_path(file))
        groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
        firsts = [group.column(0) for group in groups]
        assert len(groups) > 1
        assert file.split_offsets == [
            c.dictionary_page_offset or c.data_page_offset for c in firsts
        ]
        assert file.file_size_in_bytes == Path(local_path(file)).stat().st_size
        assert dict(file.column_sizes) == {
            at + 1: sum(group.column(at).total_compressed_size for group in groups) for at in (0, 1)
        }

    # Spark cuts the file at those offsets, and still finds each row once.
    split = twins.spark.read.option("split-size", 1024).option("file-open-cost", 0)
    ids = split.table(spark_name(twins.ours)).toArrow()["id"].to_pylist()
    assert sorted(ids) == list(range(12_000))


def is_about_the_writer(key):
    return key.startswith(("calve.", "spark.", "app-", "engine-")) or key == "iceberg-version"


@pytest.mark.parametrize("version", [1, 2])
def test_snapshots_and_merged_manifests(twins, version):
    data = Data.of({"loc": ("string", ["oslo", "bern", None])}, 20)
    merging = properties({"commit.manifest.min-count-to-merge": 3})
    twins.load(data, "--partition-by=loc", "--format-version", version, *merging, commits=4)

    ours, theirs = twins.select("select operation, summary from {}.snapshots order by committed_at")
    sizes = [file.file_size_in_bytes for file in data_files(twins.ours)]
    assert int(ours[-1]["summary"]["total-files-size"]) == sum(sizes)
    assert sum(int(snapshot["summary"]["added-files-size"]) for snapshot in ours) == sum(sizes)
    for snapshot in ours + theirs:
        snapshot["summary"] = {
            key: "a size" if key.endswith("files-size") else value
            for key, value in snapshot["summary"].items()
            if not is_about_the_writer(key) and key != "manifests-replaced"
        }

    manifests = twins.select(
        "select added_data_files_count, existing_data_files_count, deleted_data_files_count,"
        " partition_summaries from {}.manifests"
    )
    assert len(manifests[0]) == 2
    assert manifests[0] == manifests[1]
    entries = twins.select(
        "select status, sequence_number, file_sequence_number, data_file.partition.loc,"
        " data_file.record_count, data_file.sort_order_id from {}.entries order by all"
    )
    assert entries[0] == entries[1]
    assert ours == theirs


def test_field_ids_and_partition_names(calve, spark, lake_table):
    theirs = lake_table.with_name(lake_table.name + "_java")
    schema = "id int not null, p struct<a int, b array<string>>, m map<string, struct<x date>>"
    schema += ", ts timestamp_ntz, s string"
    spec = "bucket(4, id), day(ts), truncate(2, s), s"
    calve.run("create", lake_table, "--schema", schema, "--partition-by", spec)
    spark.sql(f"create table {spark_name(theirs)} ({schema}) using iceberg partitioned by ({spec})")
    ours, theirs = open_table(lake_table), open_table(theirs)
    assert ours.schema().model_dump() == theirs.schema().model_dump()
    assert ours.spec() == theirs.spec()

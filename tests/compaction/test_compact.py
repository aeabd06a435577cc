"""`calve compact` on a table that nothing else is changing."""

import random

import pyarrow.parquet as pq
import pytest
from support.lake import bag, people, person
from support.upserts import BY_EQUALITY, EACH_KIND_OF_DELETE

BY_LOC = ("--partition-by", "loc")
BATCHES = [range(first, first + 6) for first in range(0, 36, 6)]


def stored(lake):
    return {path: path.stat().st_size for path in lake.path.rglob("*") if path.is_file()}


def parquet(file):
    return pq.ParquetFile(file["file_path"].removeprefix("file://"))


def assert_settled(lake, *options):
    """A further run writes nothing."""
    before = stored(lake)
    lake.run("compact", *options)
    assert stored(lake) == before


@pytest.mark.parametrize(("format", "version"), [("parquet", 2), ("parquet", 3), ("orc", 2)])
def test_engines_read_the_same_rows_before_and_after(spark, duck, lake, format, version):
    options = (f"--format-version={version}", f"--property=write.format.default={format}")
    lake.create(*BY_LOC, *options, BY_EQUALITY, "--property=write.delete.mode=merge-on-read")
    lake.append_each(BATCHES)
    lake.upsert([person(1, 30), person(1, 31), person(2) | {"loc": "oslo"}])
    lake.delete([3, 4])
    spark.sql(f"delete from {lake.name} where id = 5")
    wanted = bag([*people([0, *range(6, 36)]), person(1, 31), person(2) | {"loc": "oslo"}])
    kinds = {file["content"] for file in lake.files("deletes")}
    assert kinds == {"position-deletes", "equality-deletes"}

    for is_compacted in (False, True):
        if is_compacted:
            lake.run("compact")
        assert lake.rows() == lake.spark_rows(spark) == wanted
        # DuckDB reads no ORC.
        assert format == "orc" or lake.duck_rows(duck) == wanted
    assert [file["file_format"] for file in lake.files("")] == [format] * 3
    assert sum(file["record_count"] for file in lake.files()) == wanted.total()
    assert lake.operations()[-1] == "replace"
    assert_settled(lake)


def test_version_1_is_compacted(duck, lake):
    rows = lake.create(*BY_LOC, "--format-version=1").append_each(BATCHES)
    lake.run("compact")
    assert len(lake.files()) == 3
    assert lake.rows() == lake.duck_rows(duck) == bag(rows)


@pytest.mark.parametrize("is_repetitive", [False, True])
def test_files_come_near_the_target_size(lake, is_repetitive):
    """Small files of repeated text shrink greatly when they are merged."""
    lake.create(schema="id long not null, text string")
    draw, rows, target = random.Random(1), [], 256 << 10
    texts = [draw.randbytes(50).hex() for _ in range(1000 if is_repetitive else 30_000)]
    for first in range(0, 30_000, 1000):
        batch = [{"id": id, "text": texts[id % len(texts)]} for id in range(first, first + 1000)]
        lake.ingest(batch)
        rows += batch
    lake.run("compact", "--target-size", "256KiB")
    sizes = sorted(file["file_size_in_bytes"] for file in lake.files())
    assert all(0.6 * target <= size <= 1.3 * target for size in sizes[1:]), sizes
    assert sizes[0] <= 1.3 * target
    assert lake.rows() == bag(rows)
    assert_settled(lake, "--target-size", "256KiB")


def test_small_files_do_not_become_small_row_groups(lake):
    lake.create().append_each(BATCHES)
    lake.run("compact")
    assert [parquet(file).num_row_groups for file in lake.files()] == [1]


def test_sort_by_orders_more_rows_than_fit_in_memory(lake):
    lake.create(*BY_LOC, schema="id long not null, loc string, age int, text string")
    draw, ages = random.Random(2), {}
    for first in range(0, 60_000, 20_000):
        batch = {id: draw.randrange(1000) for id in range(first, first + 20_000)}
        lake.ingest(person(id, age) | {"text": "x" * 600} for id, age in batch.items())
        ages |= batch
    options = ("--sort-by", "age desc, id", "--memory", "16MiB")
    lake.run("compact", *options)
    columns = ["id", "loc", "age"]
    files = [parquet(file).read(columns).to_pylist() for file in lake.files()]
    assert len(files) == 3
    for rows in files:
        assert rows == sorted(rows, key=lambda row: (-row["age"], row["id"]))
    assert bag(row for rows in files for row in rows) == bag(map(person, ages, ages.values()))
    assert_settled(lake, *options)


def test_sort_by_reorders_a_table_that_is_already_compact(lake):
    lake.create().append_each([[2, 3, 1]])
    lake.run("compact", "--sort-by", "id desc")
    [file] = lake.files()
    assert parquet(file).read()["id"].to_pylist() == [3, 2, 1]
    assert_settled(lake, "--sort-by", "id desc")


@EACH_KIND_OF_DELETE
def test_where_chooses_files_and_drops_no_row(lake, deletes):
    rows = lake.create(*BY_LOC, deletes).append_each(BATCHES)
    lake.delete([0, 1])
    others = {file["file_path"] for file in lake.files() if file["partition"] != {"loc": "oslo"}}
    lake.run("compact", "--where", "loc = 'oslo' and id != 9")
    assert len(lake.paths() - others) == 1 and others < lake.paths()
    # The delete of 1, in another partition, is still needed.
    assert lake.rows() == bag(rows[2:])
    lake.run("compact")
    assert not lake.files("deletes")
    assert lake.rows() == bag(rows[2:])


@pytest.mark.parametrize("flag", ["--dry-run", "--plan"])
def test_looking_writes_nothing(lake, flag):
    lake.create(*BY_LOC).append_each(BATCHES)
    before = stored(lake)
    done = lake.run("compact", flag)
    assert stored(lake) == before
    assert done.stdout.count(b"loc=oslo" if flag == "--dry-run" else b'"partition":"loc=oslo"') == 1


@EACH_KIND_OF_DELETE
def test_old_files_move_to_the_current_schema_spec_and_format(spark, duck, lake, deletes):
    orc = "--property=write.format.default=orc"
    lake.create(orc, deletes, schema="id int not null, loc string, age int, note string")
    lake.ingest(row | {"note": "dropped"} for row in people(range(6)))
    lake.delete([0])
    for change in [
        "rename column age to years",
        "alter column id type bigint",
        "drop column note",
        "add column note string",
        "add partition field loc",
        "set tblproperties ('write.format.default' = 'parquet')",
    ]:
        spark.sql(f"alter table {lake.name} {change}")
    new = {"id": 1, "loc": "oslo", "years": 9, "note": "new"}
    lake.upsert([new])
    old = [{"id": row["id"], "loc": row["loc"], "years": 20} for row in people(range(2, 6))]

    lake.run("compact")
    files, spec = lake.files(""), lake.metadata()["default-spec-id"]
    assert sorted(str(file["partition"]["loc"]) for file in files) == ["None", "lima", "oslo"]
    assert {file["spec_id"] for file in files} == {spec}
    for schema in (parquet(file).schema_arrow for file in files):
        assert (schema.names, schema.types[0]) == (["id", "loc", "years", "note"], "int64")
    assert lake.rows() == lake.spark_rows(spark) == lake.duck_rows(duck) == bag([new, *old])
    assert_settled(lake)


@EACH_KIND_OF_DELETE
def test_a_table_whose_rows_are_all_deleted_keeps_no_file(lake, deletes):
    lake.create(*BY_LOC, deletes).append_each(BATCHES[:2])
    lake.delete(range(12))
    lake.run("compact")
    assert (lake.files(""), lake.rows()) == ([], bag([]))
    assert_settled(lake)


def test_deletes_that_match_nothing_are_dropped(lake):
    rows = lake.create(BY_EQUALITY).append_each([range(5)])
    lake.delete([100])
    lake.run("compact")
    assert (lake.files("deletes"), lake.rows()) == ([], bag(rows))


def test_an_empty_table_is_left_alone(lake):
    assert_settled(lake.create())


def test_a_branch_is_compacted_without_main(lake):
    rows = lake.create().append_each(BATCHES[:2])
    lake.ingest(people([50]), "--branch", "audit")
    head = lake.head()
    lake.run("compact", "--branch", "audit")
    assert lake.head() == head
    assert len(lake.calve.json("inspect", lake.path, "files", "--ref", "audit")) == 1
    assert lake.rows("--ref", "audit") == bag([*rows, person(50)])


@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_a_damaged_input_is_named_and_nothing_is_committed(lake, damage):
    lake.create().append_each(BATCHES)
    head, victim = lake.head(), sorted(lake.path.glob("data/*.parquet"))[3]
    if damage == "cut":
        victim.write_bytes(victim.read_bytes()[:-9])
    else:
        victim.unlink()
    before = stored(lake)
    assert victim.name in lake.run("compact", code=1).stderr
    assert (lake.head(), stored(lake)) == (head, before)


@pytest.mark.parametrize(
    ("flag", "value", "code", "cause"),
    [
        ("--where", "height > 3", 2, "height"),
        ("--sort-by", "height", 2, "height"),
        ("--target-size", "0", 2, "target"),
    ],
)
def test_a_wrong_option_is_named(lake, flag, value, code, cause):
    lake.create().append_each(BATCHES[:2])
    before = stored(lake)
    assert cause in lake.run("compact", flag, value, code=code).stderr
    assert stored(lake) == before

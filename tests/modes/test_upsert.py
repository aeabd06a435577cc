"""`--mode upsert`, and the flags that do not go together."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import engines
from support.debezium import event, lines
from support.upserts import BY_EQUALITY, EACH_KIND_OF_DELETE

KEYED = ("--schema", "id int, loc string, v int", "--key", "id")
UPSERT = ("--mode", "upsert")
COPY = ("--property", "write.merge.mode=copy-on-write")


def load(calve, rows, *flags):
    text = "id,loc,v\n" + "".join(f"{id},{loc},{v}\n" for id, loc, v in rows)
    return calve.run("ingest", "-", "t", *KEYED, *flags, stdin=text)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("flags", [(), (BY_EQUALITY,), COPY], ids=["default", "equality", "copy"])
def test_a_key_that_moves_between_partitions_leaves_no_row(calve, table, select, version, flags):
    rng, model = random.Random(version), {}
    for count in (200, 1, 500, 30):
        rows = [(rng.randrange(100), rng.choice("abc"), v) for v in range(count)]
        load(calve, rows, *UPSERT, "--partition-by=loc", "--format-version", version, *flags)
        model |= {row[0]: row for row in rows}
        assert select() == sorted(model.values())
    if BY_EQUALITY not in flags:
        found = engines.PyIceberg().rows(table)
        assert sorted(tuple(row.values()) for row in found) == sorted(model.values())


@EACH_KIND_OF_DELETE
@pytest.mark.parametrize("keys", [[0], [-(2**63), 2**63 - 1], [-1, 5], [2**63 - 1], [1, 2, 3]])
def test_keys_at_the_edges_of_files_are_replaced(calve, select, keys, deletes):
    model, layout = {}, ("--schema=id long, v int", "--key=id", deletes)
    for v, ids in enumerate([[-(2**63), -1], [0], [1, 2, 5], [3, 2**63 - 1], keys]):
        text = "id,v\n" + "".join(f"{id},{v}\n" for id in ids)
        mode = UPSERT if ids is keys else ()
        calve.run("ingest", "-", "t", *layout, *mode, stdin=text)
        model |= dict.fromkeys(ids, v)
    assert select() == sorted(model.items())


@pytest.mark.parametrize(
    "locs", [["aa", "a", "aaa"], ["", None, ""], ["", "", "a"], ["ab", "ab", "ba"], ["ab"] * 3]
)
def test_strings_that_are_nearly_all_alike_find_their_partitions(calve, locs):
    pq.write_table(pa.table({"id": [0, 1, 2], "loc": locs}), calve.folder / "a.parquet")
    calve.run("ingest", "a.parquet", "t", "--partition-by=loc", "--key=id", *UPSERT)
    for loc in set(locs):
        where = "loc is null" if loc is None else f"loc = '{loc}'"
        assert calve.rows("t", "--where", where) == [
            {"id": id, "loc": loc} for id, own in enumerate(locs) if own == loc
        ]


def test_copy_on_write_applies_deletes(calve, table):
    load(calve, [(1, "a", 1), (2, "a", 2)], *COPY)
    calve.run("ingest", "-", "t", "--format=debezium", stdin=lines(event("d", before={"id": 1})))
    assert engines.PyIceberg().rows(table) == [{"id": 2, "loc": "a", "v": 2}]


def test_a_keyed_table_is_appended_to_unless_it_says_otherwise(calve, select):
    load(calve, [(1, "a", 1)])
    load(calve, [(1, "a", 2)])
    assert select("v") == [(1,), (2,)]
    load(calve, [(1, "a", 3)], *UPSERT)
    assert select("v") == [(3,)]


def test_the_table_property_chooses_upserts(calve, select):
    load(calve, [(1, "a", 0), (1, "a", 1)], "--property", "write.upsert.enabled=true")
    assert select("v") == [(1,)]
    load(calve, [(1, "a", 2)])
    load(calve, [(1, "a", 3)], "--mode", "append")
    assert select("v") == [(2,), (3,)]


def test_later_files_win(calve, select):
    pq.write_table(pa.table({"id": [1, 2, 1], "v": [1, 2, 3]}), calve.folder / "a.parquet")
    calve.run("ingest", "a.parquet", calve.write("b.csv", "id,v\n2,4\n"), "t", *UPSERT, "--key=id")
    assert select() == [(1, 3), (2, 4)]


def test_a_table_with_no_key_is_refused(calve, select):
    calve.run("ingest", "-", "t", stdin="id\n1\n")
    assert "has no key" in calve.fails("ingest", "-", "t", *UPSERT, stdin="id\n1\n", code=2)
    assert select() == [(1,)]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (UPSERT, "--key"),
        (("--format=debezium",), "--key"),
        ((*UPSERT, "--key=id", "--format-version=1"), "version"),
        (("--format=debezium", "--mode=append", "--key=id"), "history"),
        (("--time-unit=ms",), "--format debezium"),
        (("--format=debezium", "--key=id", "--schema=id int", "--time-unit=at=ms"), '"at"'),
        (("--allow-empty",), "--allow-empty"),
        (("--mode=overwrite", "--commit-every=1s"), "--job"),
        (("--branch=",), "--branch"),
    ],
)
def test_wrong_calls(calve, table, flags, words):
    assert words in calve.fails("ingest", calve.write("a.csv", "id\n1\n"), "t", *flags, code=2)
    assert not table.exists()

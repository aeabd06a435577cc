"""`--soft-delete` keeps deleted rows, and `--mode append` keeps every event."""

import json
from datetime import UTC, datetime

import pytest
from support.debezium import PLACEHOLDER, SOURCE, event

SOFT = "--soft-delete"


def at(second, op, id=None, v=None, **source):
    row = None if id is None else {"id": id, "v": v}
    change = event(op, before=row) if op == "d" else event(op, row)
    return change | {"source": SOURCE | {"ts_ms": second * 1000, "lsn": second} | source}


def moment(second):
    return datetime.fromtimestamp(second, UTC)


def load_in_runs(mirror, events, runs, *flags):
    for part in [events] if runs == "one run" else [[one] for one in events]:
        mirror.load(part, *flags)


RUNS = pytest.mark.parametrize("runs", ["one run", "a run each"])


@RUNS
def test_a_deleted_row_keeps_its_last_values(mirror, runs):
    events = [at(1, "c", 1, "a"), at(2, "c", 2, "b"), at(3, "u", 1, "last"), at(4, "d", 1)]
    load_in_runs(mirror, events, runs, SOFT)
    assert mirror.types()["_deleted_at"] == "timestamptz"
    assert mirror.select("id", "v", "_deleted_at") == [(1, "last", moment(4)), (2, "b", None)]


@RUNS
def test_a_later_insert_clears_the_mark(mirror, runs):
    load_in_runs(mirror, [at(1, "c", 1, "a"), at(2, "d", 1), at(3, "c", 1)], runs, SOFT)
    assert mirror.select("id", "v", "_deleted_at") == [(1, None, None)]


@RUNS
def test_a_truncate_marks_the_rows_that_were_live(mirror, runs):
    events = [*(at(1, "c", id, "a") for id in (1, 2, 3)), at(2, "d", 1), at(3, "t"), at(4, "c", 3)]
    load_in_runs(mirror, events, runs, SOFT)
    expected = [(1, "a", moment(2)), (2, "a", moment(3)), (3, None, None)]
    assert mirror.select("id", "v", "_deleted_at") == expected


def test_a_key_change_marks_the_old_key(mirror):
    moved = at(3, "u", 3, PLACEHOLDER) | {"before": {"id": 2}}
    mirror.load([at(1, "c", 1, "long"), at(2, "d", 1), at(2, "c", 2, PLACEHOLDER), moved], SOFT)
    expected = [(1, "long", moment(2)), (2, "long", moment(3)), (3, "long", None)]
    assert mirror.select("id", "v", "_deleted_at") == expected


def test_soft_delete_on_a_table_that_was_made_without_it(mirror):
    mirror.load([at(1, "c", 1, "a"), at(1, "c", 2, "b")])
    mirror.load([at(2, "d", 1)], SOFT, "--evolve")
    assert mirror.select("id", "v", "_deleted_at") == [(1, "a", moment(2)), (2, "b", None)]


def test_a_flattened_delete_is_soft_too(mirror):
    mirror.load("flattened_deleted", SOFT)
    assert mirror.select("id", "boat") == [(1, "Tern"), (2, "Skua")]
    assert [id for id, deleted in mirror.select("id", "_deleted_at") if deleted] == [1]


def test_a_history_has_no_soft_deletes(mirror):
    assert SOFT in mirror.load([at(1, "c", 1)], SOFT, "--mode=append", key=None, code=2)


@pytest.mark.parametrize("flags", [(), ("--schema=id int, v string",)], ids=["inferred", "stated"])
def test_a_history_keeps_every_event(mirror, flags):
    events = [at(1, "r", 1, "a"), at(2, "u", 1, PLACEHOLDER), at(3, "d", 1, "a"), at(4, "t")]
    mirror.load([*events[:2], {"ts_ms": 9}], "--mode=append", *flags, key=None)
    mirror.load([*events[2:], at(5, "c", 1, "b")], "--mode=append", key=None)
    assert mirror.select("_source_time", "_op", "id", "v") == [
        (moment(1), "r", 1, "a"),
        (moment(2), "u", 1, None),
        (moment(3), "d", 1, "a"),
        (moment(4), "t", None, None),
        (moment(5), "c", 1, "b"),
    ]
    assert [(op, names) for op, names in mirror.select("_op", "_unchanged") if names] == [
        ("u", ["v"])
    ]
    assert mirror.select("_source_position") == [(f'{{"lsn":{lsn}}}',) for lsn in range(1, 6)]


@pytest.mark.parametrize(
    ("connector", "position"),
    [
        ("mysql", {"file": "binlog.000003", "pos": 154, "row": 2}),
        ("sqlserver", {"commit_lsn": "27:758:5", "change_lsn": "27:758:3", "event_serial_no": 2}),
        ("oracle", {"scn": "2868546", "commit_scn": "2868550"}),
    ],
)
def test_the_position_of_each_connector(mirror, connector, position):
    source = {"connector": connector, "db": "shop", "ts_ms": 1, "ts_us": 1002} | position
    mirror.load([event("c", {"id": 1}) | {"source": source}], "--mode=append", key=None)
    (row,) = mirror.rows()
    assert json.loads(row["_source_position"]) == position
    assert row["_source_time"] == moment(0).replace(microsecond=1002)


def test_soft_delete_with_a_stated_schema(mirror):
    for change in (at(1, "c", 1, "a"), at(2, "d", 1)):
        mirror.load([change], SOFT, "--schema=id int, v string")
    assert mirror.select() == [(1, "a", moment(2))]


def test_a_history_gains_the_columns_of_a_delete(mirror):
    flags = ("--mode=append", "--evolve")
    mirror.load([{"id": 1, "__deleted": "false"}], *flags, key=None)
    mirror.load([{"id": 2, "extra": 5, "__deleted": "true"}], *flags, key=None)
    assert mirror.select("id", "extra") == [(1, None), (2, 5)]

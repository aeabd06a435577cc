"""`calve replay`."""

import random
import time

import pytest
from support import engines
from support.live import ids, lines, numbered

REPLAY = ("replay", "bad", "t")
UPSERTS = ("--key=id", "--property=write.upsert.enabled=true")


def reject(calve, records, *flags, table="t"):
    calve.run("create", table, "--schema", "id long not null, n long", *flags)
    calve.run("ingest", "-", table, "--dead-letter=bad", "--max-bad-percent=100", stdin=records)


def test_what_fits_now_is_loaded_once(calve, table):
    reject(calve, lines({"id": 1}, {"id": 2, "new": 5}, {"id": 3, "n": "n/a"}) + "{broken\n")
    reject(calve, lines({"id": 4, "new": 6}), table="other")
    for _ in range(2):
        assert "2 still rejected" in calve.run(*REPLAY, "--evolve").stderr
        assert ids(calve) == [1, 2]
    log = calve.run(*REPLAY, "--null", "n/a").stderr
    assert "replayed 1 dead letter; 1 still rejected" in log and "1 replayed before" in log
    rows = sorted(engines.PyIceberg().rows(table), key=lambda row: row["id"])
    assert [tuple(row.values()) for row in rows] == [(1, None, None), (2, None, 5), (3, None, None)]
    assert len(calve.rows("bad")) == 4


def test_a_line_of_csv_is_read_under_its_own_header(calve):
    calve.run("create", "t", "--schema", "id long, n long")
    for text in "n,id\n?,1\n5,2\n", "id;n\n3;?\n4;6\n":
        calve.run("ingest", calve.write("in.csv", text), "t", "--dead-letter=bad")
    calve.run(*REPLAY, "--null", "?")
    rows = sorted((row["id"], row["n"]) for row in calve.rows("t"))
    assert rows == [(1, None), (2, 5), (3, None), (4, 6)]


def test_where_chooses_the_letters(calve):
    reject(calve, lines(*({"id": id, "new": 0} for id in (1, 2, 3))))
    calve.run(*REPLAY, "--ignore-unknown", "--where", "position > 1")
    assert ids(calve) == [2, 3]
    calve.run(*REPLAY, "--ignore-unknown")
    assert ids(calve) == [1, 2, 3]


def test_equal_records_are_different_letters(calve):
    reject(calve, lines({"id": 1, "new": 0}) * 2)
    calve.run("ingest", "-", "t", "--dead-letter=bad", stdin=lines({"id": 1, "new": 0}))
    calve.run(*REPLAY, "--evolve")
    assert ids(calve) == [1, 1, 1]


def test_kills_races_and_maintenance_double_nothing(calve, start):
    reject(calve, lines(*({"id": id, "new": 0} for id in range(3000))))
    chance = random.Random(1)
    for number in range(8):
        replays = [start(*REPLAY, "--evolve", f"--where=position < {400 * number}") for _ in "ab"]
        time.sleep(chance.uniform(0, 0.3))
        replays[0].kill()
        replays[1].ends()
    for table in "t", "bad":
        calve.run("compact", table)
        calve.run("expire", table, "--older-than=0s", "--keep=1")
    calve.run(*REPLAY)
    assert ids(calve) == list(range(3000))


def test_a_rollback_lets_the_letters_be_replayed_again(calve):
    reject(calve, numbered([1]) + lines({"id": 2, "new": 0}))
    (before,) = calve.json("inspect", "t", "snapshots")
    calve.run(*REPLAY, "--ignore-unknown")
    calve.run("rollback", "t", "--snapshot", before["snapshot_id"])
    calve.run(*REPLAY, "--ignore-unknown")
    assert ids(calve) == [1, 2]


@pytest.mark.parametrize("job", [(), ("--job=j",)], ids=["load", "job"])
def test_a_letter_whose_load_was_rolled_back_is_refused(calve, job):
    reject(calve, numbered([1]))
    (before,) = calve.json("inspect", "t", "snapshots")
    load = ("ingest", calve.write("in.json", lines({"id": 2, "new": 0})), "t", *job)
    calve.run(*load, "--dead-letter=bad")
    calve.run("rollback", "t", "--snapshot", before["snapshot_id"])
    calve.run(*load, "--ignore-unknown")
    if job:
        calve.run("expire", "t", "--older-than=0s", "--keep=1")
    assert "may have been loaded since" in calve.fails(*REPLAY, "--evolve")
    assert ids(calve) == [1, 2]
    calve.run(*REPLAY, "--evolve", "--include-rolled-back")
    assert ids(calve) == [1, 2, 2]


def test_only_the_letters_of_the_last_overwrite_are_replayed(calve):
    calve.run("create", "t", "--schema", "id long")
    for id in 1, 2:
        records = lines({"id": 0}, {"id": id, "new": 0})
        calve.run("ingest", "-", "t", "--mode=overwrite", "--dead-letter=bad", stdin=records)
    assert "an overwrite" in calve.fails(*REPLAY, "--ignore-unknown")
    assert ids(calve) == [0, 2]


@pytest.mark.parametrize(
    "flags",
    [("--set=n=7",), ("--select=select id, 7 as n from source", "--schema=id long")],
    ids=["set", "select"],
)
def test_a_replay_must_reshape_rows_as_their_job_did(calve, flags):
    calve.run("create", "t", "--schema", "id long, n long")
    records = lines({"id": 1}, {"id": 2, "new": 0})
    calve.run("ingest", "-", "t", *flags, "--dead-letter=bad", stdin=records)
    assert flags[0].split("=")[0] in calve.fails(*REPLAY, "--ignore-unknown")
    calve.run(*REPLAY, "--ignore-unknown", *flags)
    assert sorted((row["id"], row["n"]) for row in calve.rows("t")) == [(1, 7), (2, 7)]


def test_a_row_that_sql_has_deleted_does_not_come_back(calve):
    records = lines({"id": 1, "n": "?"}, {"id": 1, "n": 5}, {"id": 2, "n": 5})
    reject(calve, records, *UPSERTS)
    calve.run("sql", "delete from './t' where id = 1")
    calve.run("ingest", "-", "t", stdin=numbered([3]))
    calve.run("expire", "t", "--older-than=0s", "--keep=1")
    assert "may have been deleted" in calve.fails(*REPLAY, "--null", "?")
    assert ids(calve) == [2, 3]


def test_letters_of_one_key_from_two_files_have_no_order(calve):
    calve.run("create", "t", "--schema", "id long not null, n long", *UPSERTS)
    names = [calve.write(f"{n}.json", lines({"id": 1, "n": n, "new": 0})) for n in (1, 2)]
    calve.run("ingest", *names, "t", "--dead-letter=bad")
    assert "also has a letter" in calve.fails(*REPLAY, "--ignore-unknown")
    assert ids(calve) == [1]


def test_a_table_with_a_key_must_say_whether_it_is_upserted(calve):
    reject(calve, lines({"id": 1}, {"id": 1, "new": 0}), "--key=id")
    assert "--mode" in calve.fails(*REPLAY, "--evolve", code=2)
    calve.run(*REPLAY, "--evolve", "--mode=append")
    assert ids(calve) == [1, 1]


def test_an_upsert_whose_order_is_not_known_is_refused(calve):
    records = lines({"id": 1, "n": "?"}, {"id": 2, "n": "?"}, {"id": 1, "n": 5})
    reject(calve, records, *UPSERTS)
    assert "may be newer" in calve.fails(*REPLAY, "--null", "?")
    assert sorted((row["id"], row["n"]) for row in calve.rows("t")) == [(1, 5), (2, None)]


def test_an_older_dead_letter_table_gains_the_columns(calve):
    columns = (
        "rejected_at timestamptz, target string, source string, position long, reason string,"
        " record binary, record_text string"
    )
    calve.run("create", "bad", "--schema", columns)
    reject(calve, lines({"id": 1, "new": 0}))
    assert {"key", "headers", "timestamp"} <= calve.rows("bad")[0].keys()
    calve.run(*REPLAY, "--evolve")
    assert ids(calve) == [1]

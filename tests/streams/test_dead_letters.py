"""--dead-letter: each bad record is kept once, and its neighbours are loaded."""

import json
import shutil
from datetime import UTC, datetime

import pytest
from support import engines
from support.live import (
    FAST,
    idle,
    ids,
    lines,
    load,
    metadata,
    numbered,
    row_count,
    schema,
    snapshots,
)

ASIDE = ("--dead-letter", "bad")
STDIN = ("ingest", "-", "t", "--format", "json", "--schema", "id long", *ASIDE)
JOB = ("ingest", "in", "t", "--job", "j", "--schema", "id long", *ASIDE)


def letters(calve):
    rows = engines.PyIceberg().rows(calve.folder / "bad")
    return sorted(rows, key=lambda row: (row["source"], row["position"]))


def places(calve):
    return [(letter["source"], letter["position"]) for letter in letters(calve)]


def test_letter_has_the_bytes_the_place_and_the_reason(calve, table):
    calve.write("a.csv", 'id,name\n1,a\nn/a,"b\nc"\n3,d\n')
    began = datetime.now(UTC).replace(microsecond=0)
    log = calve.run("ingest", "a.csv", "t", "--schema", "id int, name string", *ASIDE).stderr
    assert "2 rows, 1 dead letter" in log
    assert ids(calve) == [1, 3]
    (letter,) = letters(calve)
    assert letter.pop("rejected_at") >= began
    assert 'a.csv line 3, column "id": "n/a" is not an int' in letter.pop("reason")
    assert json.loads(letter.pop("load"))["branch"] == "main"
    assert letter == {
        "key": None,
        "headers": [],
        "timestamp": None,
        "is_tombstone": False,
        "csv_header": '"id","name"',
        "target": metadata(table)["location"],
        "source": "a.csv",
        "position": 3,
        "record": b'n/a,"b\nc"',
        "record_text": 'n/a,"b\nc"',
    }


def test_good_bad_good_and_then_silence(calve, start, table):
    job = start(*STDIN, *FAST)
    job.send(numbered([1, "x", 3]))
    job.committed(2)
    job.committed(1, "bad")
    before = snapshots(table), snapshots(calve.folder / "bad")
    idle()
    job.stop()
    assert (snapshots(table), snapshots(calve.folder / "bad")) == before
    assert ids(calve) == [1, 3]
    assert places(calve) == [("stdin", 2)]


BROKEN_JSON = [
    b'{"id": 2',
    b'{"id": 2, "name": "never closed',
    b'{"id": [2',
    b'{"id": 2,}',
    b'{"id":',
    b"not json",
    b"42",
    b'{"id": 2, "name": "\xff\xfe"}',
    b'{"id": 2, "unknown": 1}',
    b'{"name": "no id"}',
]


@pytest.mark.parametrize("broken", BROKEN_JSON)
def test_broken_json_line_spares_its_neighbours(calve, start, broken):
    flags = ("--format", "json", "--schema", "id long not null, name string", *ASIDE, *FAST)
    job = start("ingest", "-", "t", *flags)
    job.send(b'{"id": 1}\n' + broken + b'\n{"id": 3}\n{"id": 4}\n')
    job.committed(3)
    job.close()
    assert ids(calve) == [1, 3, 4]
    assert [(letter["position"], letter["record"]) for letter in letters(calve)] == [(2, broken)]


@pytest.mark.parametrize(
    "bad",
    [
        '{"id":"x","items":[\n{"id":201},\n{"id":202}\n]}',
        '{"id":2,"items":[\n{"id":201},\n{"id":202}',
        '{"id":1 x,"items":[\n{"id":201},\n{"id":202}\n]}',
        '{\n  "s": "a\nb",\n  "items": [\n    {\n      "id": 201\n    }\n  ]\n}',
        '{\n  "s": "a,\n  "items": [\n    {\n      "id": 201\n    }\n  ]\n}',
    ],
)
def test_objects_inside_a_bad_record_are_not_rows(calve, bad):
    flags = ("--schema", "id long, s string, items list<struct<id long>>", *ASIDE)
    calve.run("ingest", "-", "t", *flags, stdin=f'{{"id":1}}\n{bad}\n{{"id":3}}\n')
    assert ids(calve) == [1, 3]
    assert [letter["record_text"] for letter in letters(calve)] == [bad]


def test_too_many_bad_records_stop_a_load_whose_last_file_is_clean(calve):
    files = calve.write("a.json", numbered(["x"] * 990)), calve.write("b.json", numbered(range(20)))
    flags = ("--schema", "id long", *ASIDE, "--max-bad-percent=1")
    assert "990 of the last 1010" in calve.fails("ingest", *files, "t", *flags)


def test_text_after_a_whole_object_is_a_record_of_its_own(calve):
    calve.run("ingest", "-", "t", "--schema", "id long", *ASIDE, stdin='{"id": 1}}\n{"id": 2}\n')
    assert ids(calve) == [1, 2]
    assert [(letter["position"], letter["record"]) for letter in letters(calve)] == [(1, b"}")]


@pytest.mark.parametrize("broken", [b"2,b,extra", b"2", b"2,\xff", b",b", b'2,"b"c'])
def test_broken_csv_line_spares_its_neighbours(calve, broken):
    calve.write("a.csv", b"id,name\n1,a\n" + broken + b"\n3,c\n")
    calve.run("ingest", "a.csv", "t", "--schema", "id int not null, name string", *ASIDE)
    assert ids(calve) == [1, 3]
    assert [(letter["position"], letter["record"]) for letter in letters(calve)] == [(3, broken)]


def test_text_that_is_not_utf8_is_kept_as_bytes_only(calve):
    calve.run("ingest", "-", "t", "--format", "text", *ASIDE, stdin=b"a\nb\xff\nc\n")
    assert calve.rows("t") == [{"value": "a"}, {"value": "c"}]
    assert [(row["record"], row["record_text"]) for row in letters(calve)] == [(b"b\xff", None)]


def test_schema_is_inferred_from_the_good_records(calve):
    calve.write("a.json", 'oops\n{"id": 1}\n{"id": \n{"id": 2}\n')
    calve.run("ingest", "a.json", "t", *ASIDE)
    assert schema(calve) == "id long"
    assert ids(calve) == [1, 2]
    assert places(calve) == [("a.json", 1), ("a.json", 3)]


def test_places_are_right_throughout_a_large_file(calve):
    bad = range(0, 100_000, 997)
    calve.write("in/a.json", numbered("x" if id in bad else id for id in range(100_000)))
    calve.run(*JOB)
    assert ids(calve) == [id for id in range(100_000) if id not in bad]
    assert places(calve) == [("in/a.json", id + 1) for id in bad]


def test_evolve_takes_what_it_can_and_the_rest_is_set_aside(calve):
    sent = lines({"id": 1, "a": "x"}, {"id": [2]}, {"id": 3, "b": True})
    calve.run(*STDIN, "--evolve", *FAST, stdin=sent)
    assert schema(calve) == "id long, a string, b boolean"
    assert ids(calve) == [1, 3]
    assert places(calve) == [("stdin", 2)]


def test_file_of_only_bad_records_is_not_read_twice(calve):
    calve.write("in/a.json", numbered(["x", "y"]))
    for _ in range(2):
        calve.run(*JOB)
    assert ids(calve) == []
    assert places(calve) == [("in/a.json", 1), ("in/a.json", 2)]


def test_kill_between_the_two_commits_is_made_good_once(calve, start):
    calve.write("in/a.json", numbered([1, "x"]))
    calve.run(*JOB)
    current, saved = calve.folder / "bad/metadata", calve.folder / "saved"
    shutil.copytree(current, saved)
    calve.write("in/b.json", numbered(["y", 2]))
    calve.run(*JOB)
    shutil.rmtree(current)
    saved.rename(current)
    assert places(calve) == [("in/a.json", 2)]

    for job in [start(*JOB) for _ in range(3)]:
        job.ends()
    calve.run(*JOB)
    assert ids(calve) == [1, 2]
    assert places(calve) == [("in/a.json", 2), ("in/b.json", 1)]


def test_racing_runs_keep_each_letter_once(calve, start):
    for id in range(50):
        calve.write(f"in/{id:02}.json", numbered([id, "x"]))
    for job in [start(*JOB) for _ in range(3)]:
        job.ends()
    assert ids(calve) == list(range(50))
    assert places(calve) == [(f"in/{id:02}.json", 2) for id in range(50)]


def test_two_tables_share_one_dead_letter_table(calve):
    for name in ["t", "u", "t"]:
        calve.run("ingest", "-", name, "--schema", "id int", *ASIDE, stdin=numbered([1, "x"]))
    assert sorted(letter["target"][-2:] for letter in letters(calve)) == ["/t", "/t", "/u"]


def test_load_with_no_bad_record_creates_no_dead_letter_table(calve):
    calve.run(*STDIN, stdin=numbered([1]))
    assert [path.name for path in calve.folder.iterdir()] == ["t"]


@pytest.mark.parametrize(
    ("bad", "flags", "is_allowed"),
    [
        (500, (), True),
        (501, (), False),
        (10, ("--max-bad-percent", "1"), True),
        (11, ("--max-bad-percent", "1"), False),
        (1000, ("--max-bad-percent", "100"), True),
    ],
)
def test_share_of_bad_records_is_limited(calve, table, bad, flags, is_allowed):
    calve.write("in/a.json", numbered(["x"] * bad + [1] * (1000 - bad)))
    log = calve.run(*JOB, *flags, code=0 if is_allowed else 1).stderr
    assert ("--max-bad-percent" in log) != is_allowed
    counts = row_count(table), row_count(calve.folder / "bad")
    assert counts == ((1000 - bad, bad) if is_allowed else (0, 0))


def test_long_good_run_does_not_hide_a_producer_gone_wrong(calve, start):
    job = start(*STDIN, *FAST)
    job.send(numbered(range(4000)))
    job.committed(4000)
    job.send(numbered(["x"] * 2000))
    assert "records are bad" in job.ends(1)
    assert ids(calve) == list(range(4000))


@pytest.mark.parametrize("name", ["t", "other"])
def test_ordinary_table_is_refused_as_the_dead_letter_table(calve, name):
    calve.run("create", name, "--schema", "id long")
    message = calve.fails("ingest", "-", "t", "--schema", "id long", "--dead-letter", name, code=2)
    assert "is not a dead-letter table" in message


def test_a_rollback_doubles_no_letter(calve, table):
    calve.write("in/a.json", lines({"id": 1}, {"id": "x"}))
    calve.run(*JOB)
    first = snapshots(table)[0]["snapshot-id"]
    calve.write("in/b.json", lines({"id": "y"}, {"id": 2}, {"id": "y"}))
    calve.write("in/c.json", lines({"id": "z"}))
    calve.run(*JOB)
    calve.run("rollback", "t", "--snapshot", first)
    # Neither another writer's commit nor the job's own first one may hide the rollback.
    load(calve, [3])
    calve.write("in/c.json", lines({"id": "other"}))
    calve.run("ingest", "in/c.json", *JOB[2:])
    assert "not set aside again" in calve.run("ingest", "./in/b.json", *JOB[2:]).stderr
    calve.write("in/d.json", lines({"id": "y"}))
    calve.run(*JOB)
    assert ids(calve) == [1, 2, 3]
    assert sorted(
        (row["source"], row["position"], row["record_text"]) for row in letters(calve)
    ) == [
        (f"in/{name}.json", line, f'{{"id": "{text}"}}')
        for name, line, text in [
            ("a", 2, "x"),
            ("b", 1, "y"),
            ("b", 3, "y"),
            ("c", 1, "other"),
            ("c", 1, "z"),
            ("d", 1, "y"),
        ]
    ]


def test_records_that_only_look_alike_are_both_kept(calve):
    calve.write("in/a.json", lines({"id": 1}, {"id": "x"}))
    calve.run(*JOB)
    calve.run(*(word if word != "j" else "other" for word in JOB))
    assert ids(calve) == [1, 1]
    assert places(calve) == [("in/a.json", 2)] * 2

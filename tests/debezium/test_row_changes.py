"""Events that say less than the whole row: partial deletes, placeholders and truncates."""

import json
from datetime import date

import pytest
from support.debezium import PLACEHOLDER, SOURCE, encoded, event, flat, lines, typed

FIELDS = {"id": "int32", "v": "string"}
LETTERS = ("--dead-letter=letters", "--max-bad-percent=100")


def at(lsn, *change, **parts):
    return event(*change, **parts) | {"source": SOURCE | {"lsn": lsn}}


def create(id, v="a"):
    return event("c", {"id": id, "v": v})


def test_a_blank_key_does_not_delete_another_row(mirror, letters):
    assert "line 3" in mirror.refuses("blank_before", key="berth")
    mirror.load("blank_before", *LETTERS, key="berth")
    assert mirror.select() == [(1, 0), (2, 5)]
    assert letters.select("position") == [(3,)]


@pytest.mark.parametrize(("blank", "other"), [(0, 5), ("", "b"), (False, True)])
@pytest.mark.parametrize("commits", [1, 2])
def test_a_blank_key_is_deleted_only_if_its_row_agrees(mirror, letters, blank, other, commits):
    rows = [{"id": 1, "k": blank}, {"id": 2, "k": other}]
    inserts = [event("c", row) for row in rows]
    if commits == 2:
        mirror.load(inserts, key="k")
        inserts = []
    mirror.load([*inserts, event("d", before={"id": 2, "k": blank})], *LETTERS, key="k")
    assert mirror.select("id") == [(1,), (2,)] and len(letters.rows()) == 1
    mirror.load([event("d", before=rows[0])], key="k")
    assert mirror.select("id") == [(2,)]


def test_columns_that_differ_only_in_case(mirror):
    mirror.load("case_key", "--schema=ID int, id int", key="id")
    assert mirror.rows() == [{"ID": 1, "id": 2}]


def test_flattened_rows(mirror):
    mirror.load("flattened_deleted")
    assert mirror.rows() == [{"id": 2, "boat": "Skua"}]


@pytest.mark.parametrize(
    ("name", "kept", "gone"),
    [("__op", "u", "d"), ("__deleted", "false", "true"), ("__deleted", False, True)],
)
def test_each_marker_deletes_and_is_no_column(mirror, name, kept, gone):
    mirror.load([{"id": 1, name: kept}, {"id": 2, name: kept}, {"id": 1, name: gone}], "--evolve")
    assert mirror.rows() == [{"id": 2}]


def test_a_flattened_row_may_have_columns_named_as_an_events_fields(mirror):
    row = {"id": 1, "op": "d", "before": "b", "after": "a", "source": "web"}
    mirror.load([row | {"__deleted": "false"}])
    assert mirror.rows() == [row]


def test_a_row_with_no_marker_needs_a_schema(mirror):
    mirror.refuses([{"id": 1, "boat": "Tern"}], "--schema=id int, boat string")
    mirror.load("connect_envelope")
    assert mirror.rows() == [{"id": 1, "boat": "Tern"}]


def test_json_unwraps_connects_envelope(calve, mirror):
    fields = {"id": "int32", "day": typed("int32", "time.Date"), "raw": "bytes"}
    rows = lines(*[flat({"id": 1, "day": 1, "raw": "/w=="}, fields)] * 2)
    calve.run("ingest", "-", "t", "--format=json", stdin=rows)
    assert mirror.types() == {"id": "int", "day": "date", "raw": "binary"}
    assert mirror.select() == [(1, date(1970, 1, 2), b"\xff")] * 2


def test_json_keeps_other_rows_with_a_schema_and_a_payload(calve, mirror):
    row = {"schema": "public", "payload": "text"}
    calve.run("ingest", "-", "t", "--format=json", stdin=lines(row))
    assert mirror.rows() == [row]


@pytest.mark.parametrize(
    ("flags", "photo"), [((), "c0ffee"), (("--type=photo=binary",), b"\xc0\xff\xee")]
)
def test_the_placeholder_in_hex(mirror, flags, photo):
    mirror.load("hex_placeholder", *flags)
    assert mirror.select() == [(1, 2, photo)]


def test_the_placeholder_of_a_blob_in_base64(mirror):
    fields = {"id": "int32", "v": "string"}
    changes = [("c", "+/8="), ("u", encoded(PLACEHOLDER.encode()))]
    events = [event(op, {"id": 1, "v": v}, fields=fields) for op, v in changes]
    mirror.load(events, "--type=v=binary", "--binary=base64")
    assert mirror.select() == [(1, b"\xfb\xff")]


def test_a_placeholder_in_before_is_no_value(mirror):
    """SQL Server and Oracle leave a large value out of both sides."""
    old, new = ({"id": 0, "n": n, "v": PLACEHOLDER} for n in (1, 2))
    mirror.load([event("c", old | {"v": "long"}), event("u", new, old)])
    assert mirror.select() == [(0, 2, "long")]
    mirror.load([event("d", before=new)])
    assert mirror.select() == []


def test_a_key_change_keeps_an_unchanged_value(mirror):
    mirror.load("pk_change_toast")
    assert mirror.select() == [(2, "long text")]


def test_a_key_change_in_one_update(mirror):
    mirror.load([create(1, "long")])
    mirror.load([event("u", {"id": 2, "v": PLACEHOLDER}, {"id": 1})])
    assert mirror.select() == [(2, "long")]


def key_change(lsn, old, new):
    return [at(lsn, "d", before={"id": old}), at(lsn, "c", {"id": new, "v": PLACEHOLDER})]


def test_keys_that_swap_keep_their_values(mirror):
    mirror.load([create(1, "one"), create(2, "two")])
    mirror.load([*key_change(1, 1, 3), *key_change(2, 2, 1), *key_change(3, 3, 2)])
    assert mirror.select() == [(1, "two"), (2, "one")]


def test_a_commit_between_the_halves_of_a_key_change(mirror, start):
    delete, insert = key_change(1, 1, 2)
    mirror.load([create(1, "long")])
    job = start("ingest", "-", "t", "--format=debezium", "--commit-every=50ms")
    job.send(lines(delete))
    job.until(lambda: not mirror.rows())
    job.send(lines(insert))
    job.close()
    assert mirror.select() == [(2, "long")]


@pytest.mark.parametrize(
    "events",
    [
        [event("u", {"id": 2, "v": PLACEHOLDER})],
        [at(1, "d", before={"id": 1}), at(2, "c", {"id": 2, "v": PLACEHOLDER})],
        [at(1, "d", before={"id": 1}), at(2, "u", {"id": 1, "v": PLACEHOLDER})],
        [at(1, "t"), at(2, "u", {"id": 1, "v": PLACEHOLDER})],
        key_change(1, 7, 2),
    ],
    ids=["unknown key", "another change's delete", "deleted", "truncated", "unknown old key"],
)
def test_a_placeholder_with_no_row_is_a_bad_record(mirror, letters, events):
    mirror.load([create(1, "long")])
    assert f"line {len(events)}" in mirror.refuses(events)
    assert mirror.select() == [(1, "long")]
    mirror.load([*events, create(9)], *LETTERS)
    assert [json.loads(text) for (text,) in letters.select("record_text")] == events[-1:]
    assert set(mirror.select()) - {(1, "long")} == {(9, "a")}


def test_an_unchanged_value_comes_from_the_newest_row(mirror):
    unchanged = event("u", {"id": 1, "v": PLACEHOLDER})
    mirror.load([create(1, "old")])
    mirror.load([unchanged, event("u", {"id": 1, "v": "new"}), unchanged, unchanged])
    assert mirror.select() == [(1, "new")]


def test_a_null_vector_gets_a_warning(mirror):
    message = mirror.load("toast_vector")
    assert "REPLICA IDENTITY" in message and '"v"' in message
    assert mirror.select() == [(1, 2, None)]


def test_a_null_vector_beside_before_gets_none(mirror):
    fields = {"id": "int32", "v": typed("array", "data.DoubleVector", items=typed("double"))}
    old, new = {"id": 1, "v": [0.5]}, {"id": 1, "v": None}
    events = [event("c", old, fields=fields), event("u", new, old, fields)]
    assert "REPLICA IDENTITY" not in mirror.load(events)


@pytest.mark.parametrize("layout", [(), ("--partition-by=v",), ("--format-version=3",)])
def test_a_truncate_empties_the_table_at_that_point(mirror, layout):
    mirror.load([create(1), create(2, "b"), create(3)], *layout)
    mirror.load([event("d", before={"id": 3})])
    mirror.load([create(4), create(2, "c"), event("t"), create(1, "d"), create(5)])
    assert mirror.select() == [(1, "d"), (5, "a")]
    mirror.load([create(1, "e"), create(2)])
    assert mirror.select() == [(1, "e"), (2, "a"), (5, "a")]
    mirror.load([event("t")])
    assert mirror.select() == []


def test_a_truncate_may_come_first_or_twice(mirror):
    truncate = event("t", fields=FIELDS)
    first, second = (event("c", {"id": id, "v": "a"}, fields=FIELDS) for id in (1, 2))
    mirror.load([truncate, first, truncate, truncate, second])
    assert mirror.select() == [(2, "a")]


def test_a_load_that_fails_after_a_truncate_commits_nothing(mirror):
    mirror.load([create(1)])
    mirror.refuses([event("t"), create(2), create("x")])
    assert mirror.select() == [(1, "a")]


def test_a_truncate_of_one_shard_is_a_bad_record_and_stays_one(calve, mirror, letters):
    mirror.load([create(1)])
    assert "truncate" in mirror.refuses([event("t")], "--merge-sources")
    mirror.load([event("t"), create(2)], "--merge-sources", *LETTERS)
    assert len(letters.rows()) == 1
    assert "1 still rejected" in calve.run("replay", "letters", "t", "--format=debezium").stderr
    assert mirror.select("id") == [(1,), (2,)]


def test_a_truncate_of_another_source_table_stops_the_job(mirror):
    boats, piers = ({"source": SOURCE | {"table": name}} for name in ("boats", "piers"))
    mirror.load([create(1) | boats])
    mirror.refuses([event("t") | piers])
    assert mirror.select("id") == [(1,)]


@pytest.mark.parametrize("method", ["copy-on-write", "merge-on-read"])
def test_a_truncate_among_upserts(mirror, method):
    mirror.load([create(1), create(2)], f"--property=write.delete.mode={method}")
    mirror.load([event("t"), create(2, "b"), create(3), create(3, "c")])
    assert mirror.select() == [(2, "b"), (3, "c")]


def test_a_truncate_does_not_remove_the_rows_of_other_sources(mirror, calve):
    def of(table, change):
        return change | {"source": SOURCE | {"table": table}}

    mirror.load([of("a", create(1)), of("b", create(2))], "--merge-sources")
    assert "other sources" in mirror.refuses([of("a", event("t"))])
    assert mirror.select("id") == [(1,), (2,)]
    shards = type(mirror)(calve, calve.folder / "shards")
    shards.load([create(1)], "--set=region=eu", key="region,id")
    assert "region" in shards.refuses([event("t")], "--set=region=us", key="region,id")


def test_a_rejected_update_changes_neither_of_its_keys(mirror):
    mirror.load([create(0, "zero")])
    mirror.load([event("u", {"id": 5, "v": "b"}, {"id": 0, "v": "b"})], *LETTERS)
    assert mirror.select() == [(0, "zero")]


def test_a_key_with_one_zero_may_be_deleted_twice(mirror):
    row = {"id": 1, "line": 0, "v": "a"}
    mirror.load([event("c", row), *[event("d", before=row)] * 2], key="id,line")
    assert mirror.rows() == []


def test_a_row_ends_at_its_own_brace(mirror):
    values = ["}", 'a"}', "{", "\\", '"},"op":"d"}']
    mirror.load([create(id, v) for id, v in enumerate(values)])
    assert mirror.select() == list(enumerate(values))
    assert "line 1" in mirror.refuses(lines(create(9)).replace('"id":9,', '"id":9 ').encode())


def test_a_source_that_differs_in_one_digit_is_another_table(mirror):
    events = [create(n) | {"source": SOURCE | {"table": f"t{n // 3}", "lsn": n}} for n in range(4)]
    assert "public.t1" in mirror.refuses(events)

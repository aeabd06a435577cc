"""A real Debezium's events, read from files, leave the table equal to PostgreSQL's.

`CALVE_SEED` chooses other changes.
"""

import json
from collections import Counter

import pytest
from support import engines
from support.cdc.shop import CHANGES, CONNECTORS, NEW_COLUMNS, STAGES, value_lines


def follow(mirror, feed, *flags):
    """Loads each stage in a run of its own, and compares the table with the source after each."""
    key = ",".join(column.name for column in feed.table.key)
    for stage in feed.stages:
        mirror.load(feed.lines(stage), *feed.flags(), *flags, key=key)
        feed.assert_same(mirror.rows(), feed.table.rows[stage])


def payloads(feed):
    return [json.loads(line)["payload"] for line in feed.lines(*STAGES).splitlines()]


def test_the_capture_has_every_kind_of_change(shop):
    feed = shop.feed("documents")
    assert {event["op"] for event in payloads(feed)} == set("rcudt")
    moved = [m for stage in feed.messages for m in stage if "__debezium.oldkey" in m.headers]
    assert any(b"__debezium_unavailable_value" in message.value for message in moved)
    assert any(message.value is None for message in feed.messages[CHANGES])
    assert all(feed.table.rows) and feed.table.deleted[NEW_COLUMNS]


@pytest.mark.parametrize("rendering", ["envelope", "bare", "flat"])
@pytest.mark.parametrize("connector", CONNECTORS)
def test_every_type_in_every_mode(shop, mirror, connector, rendering):
    feed = shop.feed("kinds", rendering, connector)
    follow(mirror, feed)
    assert mirror.types() == {column.name: feed.iceberg_type(column) for column in feed.columns}


@pytest.mark.parametrize(
    ("table", "rendering"),
    [
        ("kinds", "flat-bare"),
        ("kinds_full", "envelope"),
        ("kinds_full", "flat"),
        ("defaults", "envelope"),
        ("defaults", "flat"),
        ("documents_full", "envelope"),
        ("mixed_key", "envelope"),
        ("mixed_key", "bare"),
    ],
)
def test_other_tables(shop, mirror, table, rendering):
    follow(mirror, shop.feed(table, rendering))


@pytest.mark.parametrize(
    ("connector", "rendering"),
    [
        ("defaults", "envelope"),
        ("defaults", "bare"),
        ("defaults", "flat"),
        ("connect", "envelope"),
        ("text", "flat"),
    ],
)
def test_the_fillers_of_required_columns_are_not_read(shop, mirror, connector, rendering):
    follow(mirror, shop.feed("required", rendering, connector))


@pytest.mark.parametrize(
    ("connector", "rendering"),
    [
        *((name, "envelope") for name in ("defaults", "connect", "text")),
        *((name, "bare") for name in ("defaults", "connect", "text")),
    ],
)
def test_unchanged_large_values_are_kept(shop, mirror, connector, rendering):
    follow(mirror, shop.feed("documents", rendering, connector))


@pytest.mark.parametrize("rendering", ["flat", "flat-bare"])
def test_a_file_that_does_not_show_its_key_changes_is_refused(shop, mirror, rendering):
    feed = shop.feed("documents", rendering)
    assert "no row to take" in mirror.refuses(feed.lines(*feed.stages), *feed.flags())


def test_added_fields_do_not_change_the_rows(shop, mirror):
    follow(mirror, shop.feed("documents", "flat-fields"))
    assert not {"__op", "__deleted"} & mirror.types().keys()


@pytest.mark.parametrize("table", ["kinds", "documents"])
@pytest.mark.parametrize("last", [NEW_COLUMNS, STAGES[-1]], ids=["no truncate", "truncate"])
def test_all_stages_in_one_run(shop, mirror, table, last):
    feed = shop.feed(table)
    mirror.load(feed.lines(*STAGES[: last + 1]), *feed.flags())
    feed.assert_same(mirror.rows(), feed.table.rows[last])


@pytest.mark.parametrize(
    "layout",
    [
        ("--format-version=3",),
        ("--partition-by=bucket(4, medium)",),
        ("--partition-by=bucket(3, id)", "--property=write.delete.mode=copy-on-write"),
    ],
    ids=["version 3", "rows change partition", "copy on write"],
)
def test_unchanged_values_in_other_layouts(shop, mirror, duck, layout):
    feed = shop.feed("documents")
    follow(mirror, feed, *layout)
    ids = [row["id"] for row in engines.DuckDb(duck).rows(mirror.path)]
    assert sorted(ids) == sorted(row["id"] for row in feed.table.rows[-1])


@pytest.mark.parametrize("table", ["kinds", "required", "documents"])
def test_soft_delete_keeps_the_last_values(shop, mirror, table):
    feed = shop.feed(table)
    for stage in STAGES:
        mirror.load(feed.lines(stage), *feed.flags(), "--soft-delete")
        rows = mirror.rows()
        feed.assert_same((r for r in rows if not r["_deleted_at"]), feed.table.rows[stage])
        feed.assert_same((r for r in rows if r["_deleted_at"]), feed.table.deleted[stage])

    deleted_ms = {}
    for event in payloads(feed):
        if event["op"] == "t":
            deleted_ms = {id: ms or event["source"]["ts_ms"] for id, ms in deleted_ms.items()}
        elif event["op"] == "d":
            deleted_ms[event["before"]["id"]] = event["source"]["ts_ms"]
        else:
            deleted_ms[event["after"]["id"]] = None
    assert {row["id"]: epoch_ms(row["_deleted_at"]) for row in rows} == deleted_ms


def epoch_ms(moment):
    return moment and int(moment.timestamp()) * 1000 + moment.microsecond // 1000


@pytest.mark.parametrize("table", ["kinds", "required", "documents"])
def test_a_history_can_rebuild_the_source(shop, mirror, table):
    feed = shop.feed(table)
    mirror.load(feed.lines(*STAGES), *feed.flags(), "--mode=append", key=None)
    history = mirror.rows()
    for row in history:
        row["lsn"] = json.loads(row["_source_position"])["lsn"]
    assert Counter((row["_op"], row["lsn"], epoch_ms(row["_source_time"])) for row in history) == (
        Counter((e["op"], e["source"]["lsn"], e["source"]["ts_ms"]) for e in payloads(feed))
    )

    rows, moved, states = {}, None, []
    # The delete and the insert of a key change share a position.
    for row in sorted(history, key=lambda row: (row["_op"] != "r", row["lsn"], row["_op"] != "d")):
        unchanged = row["_unchanged"] or []
        assert all(row[name] is None for name in unchanged)
        if row["_op"] == "t":
            rows = {}
        elif row["_op"] == "d":
            moved = rows.pop(row["id"])
        else:
            old = moved if row["_op"] == "c" else rows.get(row["id"])
            rows[row["id"]] = row | {name: old[name] for name in unchanged}
        states.append(list(rows.values()))
    for stage in STAGES:
        count = feed.lines(*STAGES[: stage + 1]).count(b"\n")
        feed.assert_same(states[count - 1], feed.table.rows[stage])


TIMES = ("born", "at_ms", "at_us", "at_zoned")


@pytest.mark.parametrize("connector", CONNECTORS)
def test_infinity_is_refused_or_kept_as_text(shop, mirror, connector):
    events = value_lines(shop.fixed("edges", connector=connector))
    names = [name for name in TIMES if name not in CONNECTORS[connector].lost]
    flags = {name: f"--type={name}=string" for name in (*names, "closes")}
    for name in names:
        message = mirror.refuses(events, *(flags[other] for other in flags if other != name))
        assert f'column "{name}"' in message and "--type" in message
    mirror.load(events, *flags.values())
    assert mirror.select(*names) == [("-infinity",) * len(names), ("infinity",) * len(names)]
    # As a string, Debezium itself sends the end of the day as its start.
    closes = ["00:00:00Z"] * 2 if connector == "text" else ["24:00:00", "00:00:00"]
    assert mirror.select("id", "closes") == list(enumerate(closes, 1))


@pytest.mark.parametrize("rendering", ["envelope", "bare", "flat"])
def test_a_key_of_zero_is_deleted_beside_blank_fillers(shop, mirror, rendering):
    mirror.load(value_lines(shop.fixed("berths", rendering)))
    assert mirror.select() == [(1, "Skua", 0)]


@pytest.mark.parametrize("rendering", ["envelope", "flat"])
def test_a_filler_is_not_taken_for_a_key(shop, mirror, rendering):
    *inserts, delete = shop.fixed("berths", rendering)[:4]
    mirror.load(value_lines(inserts), key="depth")
    mirror.refuses(value_lines([delete]), key="depth")
    assert mirror.select("id") == [(0,), (1,), (2,)]


@pytest.mark.parametrize("rendering", ["flat-nulls", "flat-bare-nulls"])
def test_a_file_whose_deletes_have_no_key_is_refused(shop, mirror, rendering):
    mirror.refuses(value_lines(shop.fixed("berths", rendering)))

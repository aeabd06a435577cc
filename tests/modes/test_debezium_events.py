"""What each kind of Debezium's messages does to a table."""

import json
import random
import socket

import pytest
from support import engines
from support.debezium import PLACEHOLDER, SOURCE, encoded, event, lines, typed

DEBEZIUM = ("--format", "debezium", "--key", "id")
INGEST = ("ingest", "-", "t", *DEBEZIUM)
FIELDS = {"id": "int32", "v": "string"}


def history(seed, count, fields):
    """Random events, and the rows that they leave."""
    rng, rows, events = random.Random(seed), {}, []
    for step in range(count):
        id, other = rng.randrange(300), rng.randrange(300)
        row, old = {"id": id, "v": f"v{step}"}, {"id": id, "v": rows.get(id)}
        if id not in rows:
            events.append(event(rng.choice("cr"), row, fields=fields))
        elif rng.random() < 0.3:
            events.append(event("d", None, rng.choice([old, {"id": id}]), fields))
            del rows[id]
            continue
        elif other not in rows:
            row["id"] = other
            events.append(event("u", row, old, fields))
            del rows[id]
        else:
            events.append(event("u", row, rng.choice([None, {"id": id}, old]), fields))
        rows[row["id"]] = row["v"]
    return events, sorted(rows.items())


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("fields", [None, FIELDS], ids=["bare", "enveloped"])
def test_a_history_leaves_what_a_dict_does(calve, select, fields, version):
    events, expected = history(version, 9000, fields)
    for part in (events[:6000], events[6000:6010], events[6010:]):
        file = calve.write("part.json", lines(*part))
        calve.run("ingest", file, "t", *DEBEZIUM, "--format-version", version)
    assert select() == expected
    assert sorted((row["id"], row["v"]) for row in calve.rows("t")) == expected


def test_insert_update_and_delete_of_a_key_in_one_commit(calve, select):
    row = {"id": 1, "v": "a"}
    changes = [event("c", row), event("u", row | {"v": "b"}, row), event("d", before=row)]
    done = calve.run(*INGEST, stdin=lines(*changes, event("c", {"id": 2, "v": "c"})))
    assert "3 rows, 1 delete (1 inserted, 0 updated, 0 deleted)," in done.stderr
    assert select() == [(2, "c")]


def test_deletes_alone_are_a_commit(calve, select):
    calve.run(*INGEST, stdin=lines(*(event("c", {"id": id}) for id in (1, 2))))
    assert (
        "0 rows, 1 delete (0 inserted, 0 updated, 1 deleted),"
        in calve.run(*INGEST, stdin=lines(event("d", before={"id": 1}))).stderr
    )
    assert select() == [(2,)]


def test_a_key_may_hold_a_constant(calve, select):
    def load(shop, *changes):
        calve.run(*INGEST[:-1], "id, shop", "--set", f"shop={shop}", stdin=lines(*changes))

    load("a", event("c", {"id": 1}))
    load("b", event("c", {"id": 1}))
    load("a", event("d", before={"id": 1}))
    assert select() == [(1, "b")]


def test_messages_that_change_no_row_are_passed_over(calve, select):
    notices = [
        {"ts_ms": 5},
        {"status": "BEGIN", "id": "571:5319", "event_count": None, "data_collections": None},
        {"source": SOURCE, "databaseName": "shop", "ddl": "DROP TABLE x", "tableChanges": []},
        {"source": SOURCE, "op": "m", "ts_ms": 1, "message": {"prefix": "p", "content": "YQ=="}},
        None,
    ]
    wrapped = [{"schema": notice and typed("struct"), "payload": notice} for notice in notices]
    change = event("c", {"id": 1, "v": "a"}, fields=FIELDS)
    backwards = json.dumps(dict(reversed(change.items())), indent=2) + "\n"
    calve.run(*INGEST, stdin=lines(*notices, *wrapped) + backwards + lines(*notices))
    assert select() == [(1, "a")]


BAD = {
    "not an op": event("x", {"id": 1}),
    'no "op"': {"id": 1, "v": "a", "ts_ms": 1},
    "not a Debezium event": {"id": 2, "status": "END", "ddl": "x"},
    "For flattened rows": {"payload": None, "id": 2},
    'no "after"': event("u", before={"id": 1}),
    'no "before"': event("d"),
    'no value for column "id"': event("d", before={"id": None, "v": "a"}),
    "must be objects": event("c", '{"id": 1}'),
    "not an int": event("d", before={"id": "x"}),
    "is required": event("u", {"v": "b"}, {"id": 1}),
    "Kafka Connect": {"schema": {"type": "what"}, "payload": event("c", {"id": 1})},
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_event_stops_the_load(calve, table, words):
    rows = lines(event("c", {"id": 1}), BAD[words], event("x"))
    message = calve.fails(*INGEST, "--schema", "id int, v string", stdin=rows)
    assert "stdin line 2" in message and words in message
    assert not table.exists()


def test_bad_events_are_dead_letters_and_change_nothing(calve, select):
    good = [event("c", {"id": 1, "v": "a"}), event("c", {"id": 2}), event("d", before={"id": 2})]
    bad = [*lines(*BAD.values()).splitlines(), '{"op":"c","after":{"id":']
    rows = lines(*good[:2]) + "\n".join(bad) + "\n" + lines(good[2])
    calve.run(*INGEST, "--schema", "id int, v string", "--dead-letter", "letters", stdin=rows)
    assert select() == [(1, "a")]
    assert select("position, record_text", calve.folder / "letters") == list(enumerate(bad, 3))


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("binary", encoded(PLACEHOLDER.encode())),
        ("binary", PLACEHOLDER),
        ("binary", PLACEHOLDER.encode().hex()),
        ("decimal(38, 0)", PLACEHOLDER),
        ("list<string>", [PLACEHOLDER]),
        ("list<binary>", [encoded(PLACEHOLDER.encode())]),
        ("list<uuid>", ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        ("list<date>", list(PLACEHOLDER.encode())),
        ("list<int>", list(PLACEHOLDER.encode())),
        ("map<string, string>", {PLACEHOLDER: PLACEHOLDER}),
        ("string", json.dumps({PLACEHOLDER: PLACEHOLDER})),
    ],
)
def test_no_form_of_the_placeholder_is_stored(calve, type, value):
    rows = lines(event("u", {"id": 1, "v": value}))
    flags = ("--schema", f"id int, v {type}", "--decimals=base64")
    assert "REPLICA IDENTITY" in calve.fails(*INGEST, *flags, stdin=rows)


def test_the_placeholder_may_be_left_out_or_mentioned(calve, select):
    rows = lines(event("u", {"id": 1, "v": f"{PLACEHOLDER}!", "big": PLACEHOLDER}))
    calve.run(*INGEST, "--schema", "id int, v string", "--ignore-unknown", stdin=rows)
    assert select() == [(1, f"{PLACEHOLDER}!")]


def test_a_socket(calve, select):
    events, expected = history(5, 500, FIELDS)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        source = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with calve.start("ingest", source, "t", *DEBEZIUM, "--until-end") as job:
            with server.accept()[0] as connection:
                connection.sendall(lines(*events).encode())
            assert job.wait(60) == 0
    assert select() == expected


@pytest.mark.parametrize("version", [2, 3])
def test_spark_agrees(calve, spark, lake_table, version):
    events, expected = history(7, 2000, FIELDS)
    layout = ("--partition-by", "truncate(2, v)", "--format-version", version)
    for part in (events[:1000], events[1000:1500], events[1500:]):
        calve.run("ingest", "-", lake_table, *DEBEZIUM, *layout, stdin=lines(*part))
    assert (
        sorted((row["id"], row["v"]) for row in engines.Spark(spark).rows(lake_table)) == expected
    )

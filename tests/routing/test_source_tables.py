"""The change events of several source tables."""

from support import debezium

EVENTS = ("--format", "debezium", "--key", "id")


def change(table, op, id, schema="public"):
    row = {"id": id, "of": table}
    event = debezium.event(op, before=row) if op == "d" else debezium.event(op, row)
    return event | {"source": event["source"] | {"schema": schema, "table": table}}


MIXED = [change("users", "c", 1), change("orders", "c", 1), change("orders", "c", 2)]


def test_each_source_table_gets_its_own(calve, tables):
    events = [*MIXED, change("orders", "d", 1), change("users", "c", 7, "old")]
    calve.run("ingest", "-", "w/{schema}/{table}", *EVENTS, stdin=debezium.lines(*events))
    assert tables() == {"public/users": [1], "public/orders": [2], "old/users": [7]}


def test_two_source_tables_do_not_meet(calve, tables):
    message = calve.fails("ingest", "-", "w/t", *EVENTS, stdin=debezium.lines(*MIXED))
    assert "{table}" in message and "--merge-sources" in message
    calve.run("ingest", "-", "w/t", *EVENTS, stdin=debezium.lines(MIXED[0]))
    later = debezium.lines(change("orders", "d", 1))
    assert "public.users" in calve.fails("ingest", "-", "w/t", *EVENTS, stdin=later)
    calve.fails("ingest", "-", "w/t", *EVENTS, "--dead-letter", "rejected", stdin=later)
    assert tables("of") == {"t": ["users"]}


def test_tables_of_one_name_in_two_schemas_do_not_meet(calve, tables):
    events = debezium.lines(change("users", "c", 1), change("users", "c", 1, "old"))
    assert "--merge-sources" in calve.fails("ingest", "-", "w/{table}", *EVENTS, stdin=events)
    assert tables() == {}


def test_shards_are_merged_on_request(calve, tables):
    events = debezium.lines(change("users_1", "c", 1), change("users_2", "c", 2))
    calve.run("ingest", "-", "w/t", *EVENTS, "--merge-sources", stdin=events)
    assert tables() == {"t": [1, 2]}


def test_a_row_never_moves_between_tables(calve, tables):
    command = ("ingest", "-", "w/{field:of}", "--format=debezium")
    created = debezium.lines(change("eu", "c", 1))
    assert "not in the key" in calve.fails(*command, "--key=id", stdin=created, code=2)
    calve.run(*command, "--key=id, of", stdin=created)
    moved = change("us", "u", 1) | {"before": {"id": 1, "of": "eu"}}
    assert "another table" in calve.fails(*command, "--key=id, of", stdin=debezium.lines(moved))
    assert tables() == {"eu": [1]}

"""A load with no `--mode` never doubles the keys of a table in silence."""

from support.lake import Lake, bag, json_lines, person
from support.live import metadata
from upsert_readers import pyiceberg_rows


def load(calve, age, *flags):
    """Loads one row with the key 1, and returns the notes that the load prints."""
    command = ("ingest", "-", "t", "--format=json", *flags)
    log = calve.run(*command, stdin=json_lines([person(1, age)])).stderr
    return [line for line in log.splitlines() if line.startswith("note")]


def assert_ages(calve, *ages):
    assert bag(pyiceberg_rows(calve.folder / "t")) == bag(person(1, age) for age in ages)


def test_a_table_that_an_upsert_created_goes_on_upserting(calve):
    load(calve, 1, "--mode=upsert", "--key=id")
    assert metadata(calve.folder / "t")["properties"]["write.upsert.enabled"] == "true"
    assert not load(calve, 2, "--key=id")
    assert_ages(calve, 2)
    assert not load(calve, 3, "--mode=append")
    assert_ages(calve, 2, 3)


def test_a_stated_property_is_kept(calve):
    load(calve, 1, "--mode=upsert", "--key=id", "--property=write.upsert.enabled=false")
    load(calve, 2)
    assert_ages(calve, 1, 2)


def test_an_append_to_any_other_keyed_table_has_a_note(calve):
    lake = Lake(calve, calve.folder / "t").create()
    assert not load(calve, 1, "--mode=upsert")
    assert "write.upsert.enabled" not in lake.metadata()["properties"]
    (note,) = load(calve, 2, "--key=id")
    assert "--mode upsert" in note
    assert not load(calve, 3, "--mode=append")
    assert_ages(calve, 1, 2, 3)


def test_an_append_to_a_table_with_no_key_has_no_note(calve):
    load(calve, 1)
    assert not load(calve, 2)
    assert_ages(calve, 1, 2)

"""Parquet input whose types or counts need care. PyArrow writes each file."""

import datetime as dt
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FINE, CUT = "2026-03-01T12:00:00.123456789", "2026-03-01T12:00:00.123456"
FAR = dt.datetime(9999, 12, 31)
INT96 = {"use_deprecated_int96_timestamps": True}


@pytest.fixture
def parquet(calve):
    def write(values, **options):
        pq.write_table(pa.table({"v": values}), calve.folder / "a.parquet", **options)
        return "a.parquet"

    return write


def fine(zone=None):
    return pa.array([1772366400123456789, None], pa.timestamp("ns", zone))


def loaded(calve, table="t"):
    """The Arrow type and the JSON values of the column."""
    rows = pa.ipc.open_stream(calve.run("read", table, "--format=arrow").stdout)
    return rows.schema.field("v").type, [row["v"] for row in calve.rows(table)]


@pytest.mark.parametrize(("zone", "options"), [(None, {}), ("UTC", {}), ("UTC", INT96)])
def test_nanoseconds_are_kept_or_cut_as_the_refusal_says(calve, parquet, zone, options):
    file, offset = parquet(fine(zone), **options), "+00:00" if zone else ""
    message = calve.fails("ingest", file, "t")
    assert FINE in message and "--truncate-times" in message and "--format-version 3" in message

    calve.run("ingest", file, "cut", "--truncate-times")
    assert loaded(calve, "cut") == (pa.timestamp("us", offset or None), [CUT + offset, None])
    assert "--truncate-times" in calve.fails("ingest", file, "cut")

    calve.run("ingest", file, "kept", "--format-version=3")
    assert loaded(calve, "kept") == (pa.timestamp("ns", offset or None), [FINE + offset, None])


def test_a_query_keeps_nanoseconds(calve, parquet):
    calve.run("ingest", parquet(fine()), "t", "--format-version=3", "--select=select v from source")
    assert calve.json("sql", "select max(v) v from `./t`") == [{"v": FINE}]


def test_whole_microseconds_need_no_flag(calve, parquet):
    calve.run("ingest", parquet(pa.array([-1000], pa.timestamp("ns"))), "t")
    assert loaded(calve) == (pa.timestamp("us"), ["1969-12-31T23:59:59.999999"])


def test_nested_times_are_cut_towards_the_past(calve, parquet):
    kind = pa.list_(pa.struct({"at": pa.timestamp("ns"), "clock": pa.time64("ns")}))
    file = parquet(pa.array([[{"at": -1, "clock": 1999}]], kind))
    calve.run("ingest", file, "t", "--truncate-times")
    assert loaded(calve)[1] == [[{"at": "1969-12-31T23:59:59.999999", "clock": "00:00:00.000001"}]]


@pytest.mark.parametrize("version", [2, 3])
def test_int96_is_an_instant_of_any_year(calve, parquet, version):
    times = [FAR, dt.datetime(1, 1, 1), None]
    file = parquet([{"all": times}], **INT96)
    calve.run("ingest", file, "t", f"--format-version={version}")
    rows = pa.ipc.open_stream(calve.run("read", "t", "--format=arrow").stdout).read_all()
    assert rows["v"].to_pylist() == [{"all": [t and t.replace(tzinfo=dt.UTC) for t in times]}]


def test_int96_in_a_stated_column(calve, parquet):
    file = parquet([FAR], **INT96)
    calve.run("ingest", file, "t", "--schema=v timestamp")
    assert loaded(calve)[1][0].startswith("9999-12-31T00:00:00")
    message = calve.fails("ingest", file, "ns", "--schema=v timestamptz_ns", "--format-version=3")
    assert "2262" in message


def test_a_footer_that_counts_no_rows(calve, parquet):
    path = calve.folder / parquet([7, 8, 9])
    # The file's count comes just before its list of one row group.
    counted = b"\x16\x06\x19\x1c"
    assert path.read_bytes().count(counted) == 1
    path.write_bytes(path.read_bytes().replace(counted, b"\x16\x00\x19\x1c"))
    assert pq.read_metadata(path).num_rows == 0
    calve.run("ingest", path, "t")
    assert loaded(calve)[1] == [7, 8, 9]


@pytest.mark.parametrize(("unit", "name"), [("s", "seconds"), ("ns", "nanoseconds")])
def test_a_duration_is_a_count_of_its_unit(calve, parquet, unit, name):
    notes = calve.run("ingest", parquet(pa.array([5, None], pa.duration(unit))), "t").stderr
    assert loaded(calve) == (pa.int64(), [5, None])
    assert f'"v" is a duration, and is read as its {name}' in notes


def test_durations_of_two_units_do_not_share_a_column(calve):
    for unit, count in [("s", 5), ("ms", 5000)]:
        rows = pa.table({"v": pa.array([count], pa.duration(unit))})
        pq.write_table(rows, calve.folder / f"{unit}.parquet")
    cause = "a duration in milliseconds, and other rows have it in seconds"
    assert cause in calve.fails("ingest", "s.parquet", "ms.parquet", "t")
    calve.run("ingest", "s.parquet", "t")
    assert cause in calve.fails("ingest", "ms.parquet", "t")
    calve.run("ingest", "s.parquet", "t")
    assert loaded(calve) == (pa.int64(), [5, 5])


def test_text_goes_into_a_uuid_column(calve, parquet):
    uuid = str(UUID(int=2**127 + 5))
    calve.run("ingest", parquet([[uuid.upper(), None]]), "t", "--schema=v list<uuid>")
    assert loaded(calve)[1] == [[uuid, None]]
    assert "is not a uuid" in calve.fails("ingest", parquet([["sixteen letters!"]]), "t")

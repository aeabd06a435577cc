"""Every format, compression and kind of source gives the same rows."""

import bz2
import datetime as dt
import gzip
import io
import json
import lzma
import os
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = [{"id": 1, "name": "Åse"}, {"id": 2, "name": 'Jo "J", Jr'}, {"id": 3, "name": None}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def parquet(table):
    out = io.BytesIO()
    pq.write_table(table, out)
    return out.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


FILES = {
    "a.csv": 'id,name\n1,Åse\n2,"Jo ""J"", Jr"\n3,\n'.encode(),
    "a.tsv": 'id\tname\n1\tÅse\n2\tJo "J", Jr\n3\t\n'.encode(),
    "lines.jsonl": LINES.encode(),
    "array.json": json.dumps(ROWS).encode(),
    "pretty-array.json": json.dumps(ROWS, indent=2).encode(),
    "pretty.json": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "a.parquet": parquet(pa.Table.from_pylist(ROWS)),
}
PACKERS = {"": bytes, ".gz": gzip.compress, ".zst": zstd}


@pytest.mark.parametrize("ending", PACKERS)
@pytest.mark.parametrize("name", FILES)
def test_format_is_found_by_name_and_by_content(calve, name, ending):
    data = PACKERS[ending](FILES[name])
    calve.run("ingest", calve.write(name + ending, data), "file")
    calve.run("ingest", "-", "pipe", stdin=data)
    assert calve.rows("file") == calve.rows("pipe") == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_is_found_behind_a_byte_order_mark(calve, encoding):
    calve.run("ingest", "-", "t", stdin=("\n" + LINES).encode(encoding))
    assert calve.rows("t") == ROWS


def test_header_in_brackets_is_not_json(calve):
    calve.run("ingest", "-", "t", stdin="[id],[name]\n1,a\n")
    assert calve.rows("t") == [{"[id]": 1, "[name]": "a"}]


def test_format_flag_wins_over_the_name(calve):
    calve.run("ingest", calve.write("a.csv", LINES), "t", "--format", "json")
    assert calve.rows("t") == ROWS


def test_text_is_one_value_to_a_line(calve):
    calve.run("ingest", "-", "t", "--format", "text", stdin='a,"b\r\n\n 007 \nlast')
    assert calve.rows("t") == [{"value": line} for line in ['a,"b', "", " 007 ", "last"]]


@pytest.mark.parametrize("pack", [gzip.compress, zstd])
def test_joined_archives_are_read_to_the_end(calve, pack):
    calve.run("ingest", "-", "t", stdin=pack(LINES.encode()) * 2)
    assert calve.rows("t") == ROWS * 2


@pytest.mark.parametrize("pack", [gzip.compress, zstd])
def test_archive_that_is_cut_short_is_refused(calve, pack):
    name = calve.write("a.jsonl.gz", pack(LINES.encode() * 100)[:-6])
    assert f"{name}: the compressed data is cut short" in calve.fails("ingest", name, "t")
    assert not (calve.folder / "t").exists()


@pytest.mark.parametrize(("pack", "name"), [(lzma.compress, "xz"), (bz2.compress, "bzip2")])
def test_other_compression_is_named(calve, pack, name):
    assert name in calve.fails("ingest", "-", "t", stdin=pack(FILES["a.csv"]))


@pytest.mark.parametrize(
    ("sources", "ids"),
    [
        (["in"], [1, 2, 3]),
        (["in/*.csv"], [1]),
        (["in/**/*.csv"], [1, 3]),
        (["in/a.csv", "in", "./in/a.csv"], [1, 2, 3]),
        (["in/a.csv", "-"], [1, 4]),
        (["in/.hidden.csv"], [9]),
    ],
)
def test_each_file_of_folders_and_globs_loads_once(calve, sources, ids):
    calve.write("in/a.csv", "id\n1\n")
    calve.write("in/b.jsonl.gz", gzip.compress(b'{"id": 2}'))
    calve.write("in/sub/c.csv", "id\n3\n")
    for name in [".hidden.csv", "_SUCCESS", "d.csv.tmp", "~$a.csv"]:
        calve.write(f"in/{name}", "id\n9\n")
    calve.run("ingest", *sources, "t", stdin="id\n4\n")
    assert sorted(row["id"] for row in calve.rows("t")) == ids
    assert len(calve.json("inspect", "t", "snapshots")) == 1


def test_table_inside_the_folder_is_not_input(calve):
    calve.write("in/a.csv", "id\n1\n")
    calve.run("ingest", "in", "in/t")
    calve.run("ingest", "in", "in/t")
    assert calve.rows("in/t") == [{"id": 1}] * 2


@pytest.mark.parametrize("source", ["missing.csv", "*.csv", "empty"])
def test_source_with_no_file_is_an_error(calve, source):
    (calve.folder / "empty").mkdir()
    assert source in calve.fails("ingest", source, "t")
    assert os.listdir(calve.folder) == ["empty"]


def test_parquet_keeps_its_types(calve):
    columns = {
        "small": pa.array([-1, None], pa.int8()),
        "big": pa.array([2**64 - 1, 0], pa.uint64()),
        "price": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        "day": [dt.date(1969, 12, 31), None],
        "at": pa.array(
            [dt.datetime(2026, 3, 4, 5, tzinfo=dt.UTC), None], pa.timestamp("ms", "UTC")
        ),
        "raw": [b"\x00\xff", b""],
        "kind": pa.array(["a", "a"]).dictionary_encode(),
        "tags": [["x", None], None],
        "point": [{"x": 1.5}, None],
        "counts": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int64())),
    }
    calve.run("ingest", calve.write("a.parquet", parquet(pa.table(columns))), "t")
    back = pa.ipc.open_stream(calve.run("read", "t", "--format", "arrow").stdout).read_all()
    assert back.to_pylist() == pa.table(columns).to_pylist()


@pytest.mark.parametrize(
    ("values", "ty"), [([2**40], "int"), (pa.array([1001], pa.timestamp("ns")), "timestamp")]
)
def test_parquet_value_that_would_change_is_refused(calve, values, ty):
    name = calve.write("a.parquet", parquet(pa.table({"v": values})))
    message = calve.fails("ingest", name, "t", "--schema", f"v {ty}")
    assert name in message and '"v"' in message


def test_damaged_parquet_is_refused(calve):
    assert "a.parquet" in calve.fails("ingest", calve.write("a.parquet", b"PAR1 and no more"), "t")


def test_a_huge_record_whose_objects_start_lines_stays_whole(calve):
    record = {"id": 1, "items": [{"n": n} for n in range(140_000)]}
    calve.run("ingest", calve.write("a.json", json.dumps(record, indent=0)), "t")
    assert calve.rows("t") == [record]

"""Files that are small on disk and huge once decoded, or that have huge parts, by other writers."""

import random

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from imported import Imported

# With `--memory=32MiB`. The debug build's code takes about 100 MB of this.
SMALL_MB = 250
SMALL = "--memory=32MiB"


def query(calve, table, text):
    return calve.json("sql", text.format(f"`{table}`"), SMALL)


def test_a_long_value_that_repeats(calve):
    rows, long = 6000, "x" * 400_000
    values = pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int32()), [long])
    table = pa.table({"id": range(rows), "s": values})
    pq.write_table(table, calve.folder / "a.parquet", compression="zstd")
    assert calve.peak_mb("ingest", "a.parquet", "t") < 400
    assert calve.peak_mb("read", "t", "--format=arrow") < 400
    assert calve.rows("t", "--where=id = 5999") == [{"id": 5999, "s": long}]


@pytest.mark.parametrize("format", ["parquet", "orc", "avro"])
def test_long_values_after_short_ones(calve, format):
    """The mean size of a row tells nothing here. Decoded, the long ones take 400 MB."""
    table, lengths = Imported(calve, "id long, s string").mapped(), [1] * 50_000 + [200_000] * 2000
    texts = {length: "x" * length for length in set(lengths)}
    rows = pa.table({"id": range(len(lengths)), "s": [texts[length] for length in lengths]})
    options = {
        "parquet": {"compression": "zstd"},
        "orc": {"compression": "zstd", "dictionary_key_size_threshold": 1},
        "avro": {"codec": "deflate", "codec_compression_level": 1},
    }
    table.add(format, rows, **options[format])
    assert calve.peak_mb("read", table.folder, "--format=arrow", SMALL) < SMALL_MB
    total = "select sum(octet_length(s)) n from {} where id % 2 = 0"
    assert query(calve, table.folder, total) == [{"n": sum(lengths) // 2}]


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_a_page_or_a_dictionary_of_300_megabytes(calve, use_dictionary):
    texts = [f"{at:04}" * 75_000 for at in range(1000)]
    path = calve.folder / "a.parquet"
    # Such batches are PyArrow's default.
    pq.write_table(pa.table({"s": texts}), path, use_dictionary=use_dictionary, compression="zstd")
    assert calve.peak_mb("ingest", path, "t", SMALL) < SMALL_MB
    found = query(calve, calve.folder / "t", "select right(s, 4) s from {}")
    assert [row["s"] for row in found] == [text[:4] for text in texts]


@pytest.mark.parametrize("format", ["parquet", "orc", "avro"])
def test_a_row_group_a_stripe_or_an_avro_file_of_300_megabytes(calve, format):
    table, noise = Imported(calve, "id long, b binary").mapped(), random.Random(1).randbytes(10_000)
    rows = pa.table({"id": range(30_000), "b": [noise] * 30_000})
    if format == "avro":
        fields = [{"name": "id", "type": "long"}, {"name": "b", "type": "bytes"}]
        with table.file(format, len(rows)) as path, open(path, "wb") as out:
            fastavro.writer(
                out, {"type": "record", "name": "r", "fields": fields}, rows.to_pylist()
            )
    elif format == "orc":
        table.add(format, rows, stripe_size=1 << 30)
    else:
        table.add(format, rows, compression="none", use_dictionary=False)
    assert table.files[0].stat().st_size > 300e6
    assert calve.peak_mb("read", table.folder, "--format=arrow", SMALL) < SMALL_MB
    assert table.rows("--where=id in (0, 29999)") == rows.take([0, 29_999]).to_pylist()
    table.files[0].unlink()

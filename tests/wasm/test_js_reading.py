"""JavaScript reads the tables of the binary, of PyIceberg and of other engines."""

import csv
import os
import random
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from javascript import LARGE
from pyiceberg.catalog.sql import SqlCatalog
from support.engines import data_files, open_table
from support.lake import Lake, people


def read(path):
    return pa.ipc.open_stream(path.read_bytes()).read_all()


def test_it_reads_a_table_of_pyiceberg_by_its_file_or_its_folder(js, tmp_path):
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    rows = [
        {"id": LARGE, "at": datetime(2026, 3, 1, 0, 0, 0, 1, UTC), "tags": ["a", None]},
        {"id": -1, "at": None, "tags": []},
    ]
    table = catalog.create_table("db.t", pa.Table.from_pylist(rows).schema)
    table.append(pa.Table.from_pylist(rows))

    refusals = js(
        """
        const refusals = [];
        for (const [name, place] of Object.entries(given.places)) {
          const table = await openTable(disk, place);
          await fs.promises.writeFile(`${given.out}/${name}`, table.scan());
          refusals.push(await failure(table.append(table.scan())));
        }
        return refusals;
        """,
        places={"file": table.metadata_location, "folder": table.location()},
        out=tmp_path,
    )

    assert read(tmp_path / "file").to_pylist() == read(tmp_path / "folder").to_pylist() == rows
    assert [(r["kind"], "read-only" in r["message"]) for r in refusals] == [
        ("InvalidArgument", True)
    ] * 2


def test_snapshots_and_files_are_those_that_pyiceberg_finds(js):
    js.create_natively()
    js.ingest("id,loc\n3,\n4,\n")
    found = js("""
        const table = await openTable(disk, location);
        const snapshots = await table.snapshots();
        const first = await table.files({ snapshot: snapshots[0].id });
        return { snapshots, first, files: await table.files() };
    """)

    first, second = js.snapshot_ids()
    assert [
        (s["id"], s.get("parentId"), s["operation"], s["refs"]) for s in found["snapshots"]
    ] == [
        (first, None, "append", []),
        (second, first, "append", ["main"]),
    ]
    for ours, theirs in zip(found["snapshots"], open_table(js.table).snapshots(), strict=True):
        committed_at = datetime.fromisoformat(ours["committedAt"])
        assert round(committed_at.timestamp() * 1000) == theirs.timestamp_ms
        assert ours["summary"] == theirs.summary.additional_properties
    assert {file.pop("location"): file for file in found["files"]} == {
        file.file_path: {
            "content": "data",
            "format": "parquet",
            "partition": {"loc": file.partition[0]},
            "recordCount": file.record_count,
            "size": file.file_size_in_bytes,
            "snapshotId": first if file.partition[0] else second,
        }
        for file in data_files(js.table)
    }
    assert sorted(file["partition"]["loc"] for file in found["first"]) == ["lima", "oslo"]


@pytest.mark.parametrize("kind", ["position", "equality"])
def test_a_scan_takes_a_snapshot_a_filter_columns_and_a_limit(js, calve, kind):
    lake = Lake(calve, js.table).create(f"--property=calve.upsert.deletes={kind}")
    lake.ingest(people(range(4)))
    calve.run("tag", js.table, "create", "early")
    lake.ingest(people(range(4, 8), age=70))
    lake.delete([0, 5])

    found = js(
        """
        const table = await openTable(disk, location);
        const [first, second] = await table.snapshots();
        await fs.promises.writeFile(given.out, table.scan({ columns: ["loc", "id"], limit: 0 }));
        const all = [{}, { snapshot: second.id }, { snapshot: "early" }, { where: "age > 60" },
          { snapshot: first.id, where: "id >= 2", columns: ["id"] }, { where: "id < 0" },
          { limit: 2 }];
        return {
          ids: await Promise.all(all.map((options) => ids(table.scan(options)))),
          counts: [await table.count(), await table.count({ snapshot: second.id, where: "id>3" })],
          contents: (await table.files()).map((file) => file.content),
        };
        """,
        out=calve.folder / "empty",
    )

    everything, early = list(range(8)), list(range(4))
    assert found["ids"] == [[1, 2, 3, 4, 6, 7], everything, early, [4, 6, 7], [2, 3], [], [1, 2]]
    assert found["counts"] == [6, 4]
    assert set(found["contents"]) == {"data", f"{kind}-deletes"}
    assert read(calve.folder / "empty").column_names == ["loc", "id"]


def test_a_scan_reads_files_only_as_its_pieces_are_taken(js):
    js.ingest("id\n" + "\n".join(map(str, range(40))), "--partition-by", "id")
    found = js("""
        let reads = 0;
        function read(file, range) {
          if (file.endsWith(".parquet")) reads += 1;
          return disk.read(file, range);
        }
        const table = await openTable({ ...disk, read }, location);
        for await (const _ of table.scan()) break;
        const atFirst = reads;
        return { atFirst, ids: await ids(table.scan()), atLast: reads - atFirst };
    """)

    assert found["atFirst"] < 20
    assert (found["atLast"], sorted(found["ids"])) == (40, list(range(40)))


def test_a_large_file_is_read_by_ranges(js):
    noise = random.Random(1)
    js.ingest("id,text\n" + "".join(f"{n},x{noise.randbytes(500).hex()}\n" for n in range(4000)))
    found = js("""
        let bytes = 0;
        async function read(file, range) {
          const content = await disk.read(file, range);
          bytes += content.length;
          return content;
        }
        const table = await openTable({ read, size: disk.size }, location);
        return { ids: await ids(table.scan({ columns: ["id"] })), bytes };
    """)

    (file,) = data_files(js.table)
    assert found["ids"] == list(range(4000))
    assert 0 < found["bytes"] < file.file_size_in_bytes / 4


@pytest.mark.skipif("CALVE_TEST_TABLES" not in os.environ, reason="CALVE_TEST_TABLES is not set")
def test_it_reads_what_the_binary_reads_of_other_engines_tables(js, calve):
    folder = Path(os.environ["CALVE_TEST_TABLES"])
    with open(folder / "expected.tsv") as lines:
        counts = {row["table"]: int(row["rows"]) for row in csv.DictReader(lines, delimiter="\t")}
    found = js(
        """
        const counts = {};
        for (const name of given.names) {
          const table = await openTable(disk, `file://${given.folder}/${name}`);
          await fs.promises.writeFile(`${given.out}/${name}`, table.scan());
          counts[name] = await table.count();
        }
        return counts;
        """,
        names=list(counts),
        folder=folder,
        out=calve.folder,
    )

    assert counts and found == counts
    for name in counts:
        ours = read(calve.folder / name)
        native = calve.run("read", folder / name, "--format", "arrow").stdout
        native = pa.ipc.open_stream(native).read_all()
        assert ours.schema == native.schema
        assert repr(ours.to_pylist()) == repr(native.to_pylist()), name


def test_a_wrong_call_says_what_is_wrong(js):
    js.create_natively()
    calls = {
        "openTable(disk, `${location}2`)": ("NotFound", f"no table at file://{js.table}2"),
        "openTable(disk)": ("InvalidArgument", "location must be a string"),
        "openTable(location)": ("InvalidArgument", "has no read(), size()"),
        "table.count({ snapshot: 7n })": ("NotFound", "no snapshot 7"),
        "table.count({ snapshot: 7 })": ("InvalidArgument", "must be a bigint"),
        "table.files({ snapshot: 'nope' })": ("NotFound", 'no branch or tag "nope"'),
        "table.count({ filter: 'id = 1' })": ("InvalidArgument", "unknown field `filter`"),
        "table.count({ where: (row) => row.id })": ("InvalidArgument", "where: "),
        "table.count('id = 1')": ("InvalidArgument", "expected an object"),
        "drain(table.scan({ where: 'age = 1' }))": ("InvalidArgument", '"age"'),
        "drain(table.scan({ columns: ['age'] }))": ("InvalidArgument", 'no column "age"'),
        "drain(table.scan({ limit: -1 }))": ("InvalidArgument", "-1"),
        "drain(table.scan({ limit: NaN }))": ("InvalidArgument", "NaN"),
    }
    each = ", ".join(f"await failure({call})" for call in calls)
    errors = js(f"const table = await openTable(disk, location); return [{each}];")

    for error, (kind, words) in zip(errors, calls.values(), strict=True):
        assert error["kind"] == kind and words in error["message"], error


def test_a_stores_faults_are_named(js):
    js.create_natively()
    contract = "InvalidArgument"
    methods = {
        "async read() { throw new Error('token expired') }": ("Io", "read() failed: token expired"),
        "list() { throw 'not now' }": ("Io", "/metadata: the store's list() failed: not now"),
        "read: () => Promise.reject()": ("Io", "read() failed: undefined"),
        "read: async () => 'text'": (contract, "read() must give a Uint8Array"),
        "list: async () => ['v1.metadata.json']": (contract, "list() must give an array of"),
        "list: undefined, size: async () => '12'": (contract, "size() must give a number"),
        "read: async (file, range) => range ? new Uint8Array(1e6) : disk.read(file)": (
            contract,
            "bytes of its range, and gave 1000000",
        ),
    }
    each = ", ".join(f"await failure(scan({{ ...disk, {method} }}))" for method in methods)
    errors = js(f"""
        const scan = async (store) => drain((await openTable(store, location)).scan());
        return [{each}];
    """)

    for error, (kind, words) in zip(errors, methods.values(), strict=True):
        assert error["kind"] == kind and words in error["message"], error


def test_a_file_that_makes_the_decoder_panic_is_named_and_the_rest_can_be_read(js):
    plain = "write.parquet.compression-codec=uncompressed"
    js.ingest("id\n" + "0\n1\n2\n" * 8, "--property", plain)
    (broken,) = js.table.glob("data/*.parquet")
    js.ingest("id\n7\n")
    chunk, content = pq.read_metadata(broken).row_group(0).column(0), bytearray(broken.read_bytes())
    # The page ends in its keys, which now lie beyond the dictionary.
    end = chunk.dictionary_page_offset + chunk.total_compressed_size
    content[end - 4 : end] = b"\xff" * 4
    broken.write_bytes(content)

    error, rest = js("""
        const table = await openTable(disk, location);
        return [await failure(drain(table.scan())), await ids(table.scan({ where: "id = 7" }))];
    """)

    assert error["kind"] == "Corrupt" and broken.name in error["message"]
    assert rest == [7]

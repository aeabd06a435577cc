"""What each view says, against PyIceberg, PyArrow and the rows that were loaded."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from support.engines import data_files, local_path, newest_metadata, open_table
from support.lake import Lake, people

VIEWS = ["timeline", "snapshot", "rows", "diff", "partitions", "explain", "table"]


def snapshot_ids(lake):
    return [snapshot.snapshot_id for snapshot in open_table(lake.path).snapshots()]


def file_of(lake, id):
    """The data file that holds a row."""
    paths = (path for path in lake.path.glob("data/*/*.parquet") if "-deletes" not in path.name)
    return next(path for path in paths if id in pq.read_table(path)["id"].to_pylist())


def test_the_timeline_shows_refs_and_positions_and_follows_the_table(viewer, serve, town, calve):
    town.run("tag", "create", "before")
    calve.write("in/a.json", '{"id": 20}\n')
    calve.run("ingest", "in", town.path, "--job", "nightly")
    viewer.open(serve(town.path))
    newest, tagged, *_ = viewer.rows("Snapshots")
    assert newest[1].endswith(" main") and tagged[1].endswith(" before")
    assert newest[3:6] == ["append", "+1", "+1"]
    assert newest[6].lower().startswith("calve") and newest[7].startswith("nightly: ")
    charts = viewer.page.locator("figcaption strong")
    assert charts.all_inner_texts()[:2] == ["13", "7"]

    town.ingest(people([30, 31]))
    expect(viewer.card("Snapshots")).to_contain_text("5 snapshots")
    assert viewer.settle().column("Snapshots", 1)[0] == f"{snapshot_ids(town)[-1]} main"
    assert charts.all_inner_texts()[:2] == ["15", "9"]


def test_a_branch_has_a_lane_of_its_own(viewer, serve, town):
    town.ingest(people([20]), "--branch", "audit")
    town.ingest(people([21]))
    dots = viewer.open(serve(town.path)).page.locator(".graph circle").all()
    main, audit, *shared = [int(dot.get_attribute("cx")) for dot in dots]
    assert audit > main and shared == [main] * 3


@pytest.mark.parametrize("delete_kind", ["position", "equality"])
def test_a_snapshot_leads_to_its_manifests_files_deletes_and_row_groups(
    viewer, serve, town, delete_kind
):
    table, path = open_table(town.path), file_of(town, 0)
    manifests = [Path(m.manifest_path).name for m in table.current_snapshot().manifests(table.io)]
    viewer.open(serve(town.path), table="town", view="snapshot")
    assert viewer.fact("Manifest list") == table.current_snapshot().manifest_list
    assert sorted(viewer.column("Manifests", 0)) == sorted(manifests)
    assert viewer.column("Manifests", 2).count("loc: 'lima' to 'oslo', or null") == 2
    assert viewer.count("Files") == "7 files"
    [delete] = [row[0] for row in viewer.rows("Files") if row[1] == f"{delete_kind} deletes"]

    viewer.click(path.name)
    assert (viewer.fact("Partition"), viewer.fact("Rows")) == ("loc=oslo", "2")
    assert viewer.fact("Added by") == str(snapshot_ids(town)[0])
    assert ["id", "0", "3", "2", "0"] in [row[:5] for row in viewer.rows("Column metrics")]
    assert viewer.column("Deletes that apply to it", 0) == [delete]
    group = pq.read_metadata(path).row_group(0)
    chunks = map(group.column, range(group.num_columns))
    expected = [[c.path_in_schema, str(c.statistics.min), str(c.statistics.max)] for c in chunks]
    assert [row[2:5] for row in viewer.rows("Row groups")] == expected

    # Its bounds keep the delete from every other file.
    viewer.click(delete)
    assert delete_kind == "position" or viewer.fact("Compares") == "id"
    assert path.name in viewer.column("Data files that it applies to", 0)


def test_a_manifest_shows_only_its_files(viewer, serve, town):
    table = open_table(town.path)
    manifest = table.snapshots()[0].manifests(table.io)[0]
    paths = [entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io)]
    viewer.open(serve(town.path), table="town", view="snapshot")
    viewer.click(Path(manifest.manifest_path).name)
    assert viewer.column("Files", 0) == [Path(path).name for path in paths]


def test_a_files_history_names_the_compaction_that_removed_it(viewer, serve, town):
    path = file_of(town, 0)
    town.run("compact")
    first = snapshot_ids(town)[0]
    viewer.open(serve(town.path), table="town", snapshot=first).click(path.name)
    assert viewer.fact("Added by") == str(first)
    removers = [s["snapshot_id"] for s in town.snapshots() if s["operation"] == "replace"]
    assert viewer.fact("Removed by") in map(str, removers)
    assert viewer.fact("Still in") == "no branch or tag"


def test_rows_of_any_snapshot_with_a_filter(viewer, serve, town):
    viewer.open(serve(town.path), table="town", view="rows").enter("Filter", "loc = 'oslo'")
    assert sorted(viewer.rows("Result")) == [
        ["3", "oslo", "20"],
        *[[n, "oslo", "70"] for n in "69"],
    ]
    viewer.enter("Snapshot", snapshot_ids(town)[0])
    assert sorted(viewer.column("Result", 0)) == ["0", "3"]
    assert viewer.enter("Filter", "id = 2").rows("Result") == [["2", "null", "20"]]
    assert viewer.enter("Filter", "id = 99").count("Result") == "No rows"
    assert "city" in viewer.enter("Filter", "city = 1").alerts()
    assert "nope" in viewer.enter("Snapshot", "nope").alerts()


def test_a_long_list_draws_only_what_is_in_sight(viewer, serve, calve):
    Lake(calve, calve.folder / "t").ingest({"id": id} for id in range(30_000))
    viewer.open(serve(calve.folder / "t"), table="t", view="rows")
    frame = viewer.card("Result").get_by_role("table")
    for _ in range(40):
        frame.evaluate("frame => frame.scrollTop = frame.scrollHeight")
        ids = [int(id) for id in viewer.settle().column("Result", 0)]
        assert ids == list(range(ids[0], ids[-1] + 1)) and len(ids) < 40
        if ids[-1] == 29_999:
            break
    assert viewer.count("Result") == "30,000 rows"
    expect(frame.get_by_role("cell", name="29999")).to_be_in_viewport()


def test_the_download_is_safe_in_a_spreadsheet(viewer, serve, calve):
    saved = {text: f"'{text}" for text in ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", " =1"]}
    saved |= {"x;=1": "x;'=1", "x\n@1": "x\n'@1", "\r=1": "'\r'=1"}
    saved |= {text: text for text in ['a,"b"\nc', "é😀", "a-b;c", "x" * 5000]}
    rows = ({"=name": text, "n": -at} for at, text in enumerate(saved))
    Lake(calve, calve.folder / "t").ingest(rows)
    viewer.open(serve(calve.folder / "t"), table="t", view="rows")
    expected = [["'=name", "n"], *([text, str(-at)] for at, text in enumerate(saved.values()))]
    assert viewer.downloaded_rows() == expected
    assert viewer.download().startswith(b"\xef\xbb\xbf'=name") and b'"a-b;c"' in viewer.download()


def test_a_diff_of_two_snapshots(viewer, serve, town):
    town.ingest([{"id": 12, "loc": "nuuk", "mail": "m"}], "--evolve")
    first = snapshot_ids(town)[0]
    viewer.open(serve(town.path), table="town", view="diff")
    assert viewer.column("Partitions", 0) == ["loc=nuuk"]
    viewer.enter("From", first)
    assert (viewer.fact("Rows stored"), viewer.fact("Data files")) == ("+7", "+4")
    assert viewer.column("Files", 0) == ["added"] * 5
    assert viewer.rows("Schema") == [["mail", "–", "mail string"]]
    changes = {(id, change) for change, id, *_ in viewer.rows("Rows")}
    assert changes == {("0", "DELETE"), *((str(id), "INSERT") for id in range(6, 13))}


def test_partitions_health_and_a_compactions_effect(viewer, serve, calve):
    lake = Lake(calve, calve.folder / "t").create("--partition-by", "loc")
    lake.ingest(people(range(1, 9000, 3)))
    lake.append_each([id * 3] for id in range(25))
    viewer.open(serve(lake.path), table="t", view="partitions")
    sizes = {}
    for file in data_files(lake.path):
        path = Path(local_path(file))
        sizes[path.parent.name] = sizes.get(path.parent.name, 0) + path.stat().st_size
    tiles = {
        tile.locator("b").text_content(): tile.bounding_box()
        for tile in viewer.page.locator(".treemap a").all()
    }
    oslo, lima = (tiles[name]["width"] * tiles[name]["height"] for name in ("loc=oslo", "loc=lima"))
    assert oslo / lima == pytest.approx(sizes["loc=oslo"] / sizes["loc=lima"], rel=0.02)
    assert sum(int(n) for n in viewer.page.locator(".histogram b").all_inner_texts() if n) == 26

    findings = calve.json("inspect", lake.path, "health")
    assert findings
    for finding in findings:
        expect(viewer.card("Health now")).to_contain_text(finding["problem"])
    preview = "What a compaction would do now"
    assert [(row[0], row[1], row[4]) for row in viewer.rows(preview)] == [("loc=oslo", "25", "1")]
    assert "not a size" in viewer.enter("Target file size", "big").alerts()
    expect(viewer.enter("Target file size", "8 KiB").card(preview)).to_contain_text("At 8.0 KiB")


def test_a_filter_is_explained_by_the_bounds_that_skip(viewer, serve, town):
    viewer.open(serve(town.path), table="town", view="explain")
    viewer.enter("Filter", "loc = 'oslo' and age > 60")
    assert viewer.fact("Files read") == "1 of 6"
    steps = {name: (outcome, why) for outcome, name, why in viewer.rows("Plan")}
    assert steps[file_of(town, 6).name][0] == "read"
    assert steps[file_of(town, 3).name] == ("skipped", "age > 60, but it is 20")
    assert steps[file_of(town, 7).name] == ("skipped", "loc = 'oslo', but it is 'lima'")
    assert viewer.enter("Filter", "loc = 'rome'").fact("Manifests opened") == "0 of 2"


def test_a_damaged_file_marks_its_place_and_the_rest_shows(viewer, serve, town):
    table, broken = open_table(town.path), file_of(town, 7)
    broken.write_bytes(broken.read_bytes()[:-20] + bytes(20))
    lost = Path(table.snapshots()[0].manifests(table.io)[0].manifest_path.removeprefix("file://"))
    lost.unlink()
    viewer.open(serve(town.path), table="town", view="snapshot")
    assert viewer.count("Files") == "4 files" and lost.name in viewer.alerts()
    assert [row[0] for row in viewer.rows("Manifests") if "Unreadable" in row[2]] == [lost.name]

    assert viewer.click(broken.name).fact("Partition") == "loc=lima"
    expect(viewer.card("Row groups").get_by_role("alert")).to_contain_text(broken.name)

    rows = viewer.click("Rows").rows("Result")
    assert sorted(int(row[0]) for row in rows if len(row) > 1) == [6, 8, 9, 11]
    gaps = [row[0] for row in rows if len(row) == 1]
    assert len(gaps) == 2 and lost.name in gaps[0] and broken.name in gaps[1]
    viewer.page.get_by_role("button", name="Download CSV").click()
    viewer.says(lost.name)


def test_a_file_that_crashes_the_decoder_marks_its_place(viewer, serve, calve):
    lake = Lake(calve, calve.folder / "t")
    lake.ingest(
        [{"id": id % 3} for id in range(24)],
        "--property",
        "write.parquet.compression-codec=uncompressed",
    )
    [broken] = lake.path.glob("data/*.parquet")
    lake.ingest([{"id": 7}])
    chunk, content = pq.read_metadata(broken).row_group(0).column(0), bytearray(broken.read_bytes())
    # The page ends in its keys, which now lie beyond the dictionary.
    end = chunk.dictionary_page_offset + chunk.total_compressed_size
    content[end - 4 : end] = b"\xff" * 4
    broken.write_bytes(content)
    [gap], rest = viewer.open(serve(lake.path), table="t", view="rows").rows("Result")
    assert broken.name in gap and rest == ["7"]
    viewer.errors = [error for error in viewer.errors if "unreachable" not in str(error)]


def test_a_tables_text_is_never_markup_and_ids_keep_every_digit(viewer, serve, calve):
    markup = "<img src=x onerror=alert(1)><b id=injected>"
    lake = Lake(calve, calve.folder / "<b id=injected>")
    lake.ingest(
        [{markup: markup, "loc": markup}], "--partition-by", "loc", "--property", f"k={markup}"
    )
    lake.run("tag", "create", markup)
    newest, big = newest_metadata(lake.path), str(2**63 - 1)
    document = json.loads(newest.read_text().replace(f":{lake.head()}", f":{big}"))
    document["snapshots"][0]["summary"] |= {markup: markup, "engine-name": markup}
    newest.write_text(json.dumps(document))
    url = serve(lake.path)
    for view in VIEWS:
        viewer.open(
            url,
            table=lake.path.name,
            view=view,
            snapshot=big,
            filter=f"loc <> '{markup}'" * (view == "explain"),
        )
        assert markup in viewer.page.locator("main").text_content(), view
        assert viewer.page.locator("#injected, main img").count() == 0
    assert viewer.click("Snapshot").fact("Id").startswith(big)


def test_a_table_with_no_snapshot_has_every_view(viewer, serve, calve):
    url = serve(Lake(calve, calve.folder / "t").create().path)
    for view in VIEWS:
        assert not viewer.open(url, table="t", view=view, filter="id = 1").alerts(), view
        assert viewer.page.locator("main .empty").count() > 0, view


def test_it_fits_a_phone_and_follows_the_theme(viewer, hosted):
    page = viewer.page
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    viewer.open(hosted).click("Open the sample")
    for link in page.get_by_role("navigation").get_by_role("link").all_inner_texts():
        assert viewer.click(link).page.evaluate("document.documentElement.scrollWidth") == 360, link
    shade = "parseInt(getComputedStyle(document.body).backgroundColor.slice(4))"
    assert page.evaluate(shade) < 64
    viewer.click("Switch between light and dark", "button").open(hosted)
    assert page.evaluate(shade) > 192


def test_the_keyboard_reaches_a_snapshot_and_its_rows(viewer, serve, town):
    keys = viewer.open(serve(town.path)).page.keyboard

    def follow(name):
        for _ in range(60):
            keys.press("Tab")
            if viewer.page.evaluate("document.activeElement.textContent") == name:
                keys.press("Enter")
                return viewer.settle()
        pytest.fail(f"Tab never reaches {name}")

    follow(str(snapshot_ids(town)[0]))
    assert follow("Its rows").count("Result") == "6 rows"
    keys.press("Tab")
    keys.type("id < 2\n")
    assert viewer.settle().count("Result") == "2 rows"
    expect(viewer.page.get_by_label("Filter", exact=True)).to_be_focused()

"""Writing to tables whose metadata is older, newer or more careless than Calve's."""

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from support.live import metadata, publish, snapshots
from support.upserts import EACH_KIND_OF_DELETE


def load(calve, text, *flags):
    calve.run("ingest", "-", "t", "--format=csv", *flags, stdin=text)


@pytest.fixture
def table(calve):
    return calve.folder / "t"


def test_manifests_of_an_unknown_transform_are_left_as_they_are(calve, table):
    for n in 1, 2:
        load(calve, f"a\n{n}\n", "--partition-by", "bucket(4, a)")
    [old] = metadata(table)["partition-specs"]
    old["fields"][0]["transform"] = "zorder"
    specs = {"partition-specs": [old, {"spec-id": 1, "fields": []}], "default-spec-id": 1}
    publish(table, specs | {"properties": {"commit.manifest.min-count-to-merge": "2"}})
    load(calve, "a\n3\n")
    assert "does not know" in calve.fails("ingest", "-", "t", "--mode=overwrite", stdin="a\n4\n")
    assert sorted(row["a"] for row in calve.rows("t")) == [1, 2, 3]


@EACH_KIND_OF_DELETE
@pytest.mark.parametrize("stated", [None, 0])
def test_an_upsert_outranks_every_snapshot(calve, table, stated, deletes):
    for value in "abc":
        load(calve, f"id,v\n1,{value}\n", "--key=id", "--mode=upsert", deletes)
    publish(table, {"last-sequence-number": stated})
    load(calve, "id,v\n1,new\n", "--mode=upsert")
    assert calve.rows("t") == [{"id": 1, "v": "new"}]


def test_a_new_column_gets_no_old_columns_id(calve, table):
    load(calve, "a,b\n1,old\n")
    calve.run("sql", "alter table `./t` drop column b")
    publish(table, {"last-column-id": 1})
    load(calve, "a,c\n2,x\n", "--evolve")
    assert {row["a"]: row["c"] for row in calve.rows("t")} == {1: None, 2: "x"}


def test_a_default_from_before_version_3_does_not_stop_evolution(calve, table):
    load(calve, "a,b\n1,1\n", "--schema=a int, b int")
    schemas = metadata(table)["schemas"]
    schemas[0]["fields"][1]["write-default"] = 7
    publish(table, {"schemas": schemas})
    load(calve, "a,c\n2,x\n", "--evolve")
    load(calve, "a,b\n3,5000000000\n", "--evolve")
    load(calve, "a\n4\n")
    assert {row["a"]: row["b"] for row in calve.rows("t")} == {1: 1, 2: 7, 3: 5000000000, 4: 7}
    assert "version 3" in calve.fails("sql", "alter table `./t` add column d int default 1")


def test_row_ids_are_not_given_twice(calve, table):
    load(calve, "a\n1\n2\n", "--format-version=3")
    publish(table, {"next-row-id": None})
    load(calve, "a\n3\n")
    assert [snapshot["first-row-id"] for snapshot in snapshots(table)] == [0, 2]


def test_a_table_with_no_uuid_is_not_upgraded(calve, table):
    load(calve, "a\n1\n", "--format-version=1")
    publish(table, {"table-uuid": None})
    upgrade = "alter table `./t` set tblproperties ('format-version'='2')"
    assert "no UUID" in calve.fails("sql", upgrade)


@pytest.mark.parametrize("ty", ["fixed[0]", "decimal(50, 2)", "decimal(0, 0)", "decimal(2, 5)"])
def test_a_type_that_holds_nothing_is_set_aside(calve, table, ty):
    load(calve, "a,b\n1,\n")
    schemas = metadata(table)["schemas"]
    schemas[0]["fields"][1]["type"] = ty
    publish(table, {"schemas": schemas})
    assert '"b"' in calve.fails("ingest", "-", "t", stdin="a,b\n2,\n")
    assert calve.rows("t", "--columns=a") == [{"a": 1}]


@pytest.mark.parametrize("version", [1, 2])
def test_positions_outlast_another_engines_overwrite_and_expiry(calve, version):
    uri, warehouse = f"sqlite:///{calve.folder}/c.db", calve.folder.as_uri()
    catalog = SqlCatalog("default", uri=uri, warehouse=warehouse)
    flags = ["--catalog", uri, "--catalog-property", f"warehouse={warehouse}"]
    job = ["ingest", calve.write("in.csv", "a\n1\n2\n"), "n.t", "--job=j", *flags]
    calve.run(*job, "--format-version", version)
    theirs = catalog.load_table("n.t")
    theirs.overwrite(theirs.scan().to_arrow())
    old = [snapshot.snapshot_id for snapshot in theirs.snapshots()[:-1]]
    theirs.maintenance.expire_snapshots().by_ids(old).commit()
    calve.run(*job)
    assert sorted(catalog.load_table("n.t").scan().to_arrow()["a"].to_pylist()) == [1, 2]

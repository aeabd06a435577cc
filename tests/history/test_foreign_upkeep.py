"""A folder job resumes after other engines' upkeep, which knows only Iceberg's own structures."""

import os

from support import engines
from support.live import numbered


def load(lake, id):
    lake.calve.write(f"in/{id}.json", numbered([id]))
    lake.calve.run("ingest", "in", lake.path, "--job", "j")


def delete_unreachable(table):
    """As Trino removes orphans: all goes that PyIceberg cannot reach from the metadata."""
    opened = engines.open_table(table)
    kept = {opened.metadata_location, *(it.metadata_file for it in opened.metadata.metadata_log)}
    kept |= {it.statistics_path for it in opened.metadata.statistics}
    for snapshot in opened.snapshots():
        kept.add(snapshot.manifest_list)
        for manifest in snapshot.manifests(opened.io):
            kept.add(manifest.manifest_path)
            kept |= {it.data_file.file_path for it in manifest.fetch_manifest_entry(opened.io)}
    names = {os.path.basename(path) for path in kept} | {"version-hint.text"}
    for file in table.rglob("*"):
        if file.is_file() and file.name not in names:
            file.unlink()


def test_a_job_resumes_after_every_unreachable_file_is_deleted(lake, duck):
    for id in range(6):
        load(lake, id)
        delete_unreachable(lake.path)
    first = lake.snapshots()[1]["snapshot_id"]
    lake.run("rollback", "--snapshot", first)
    delete_unreachable(lake.path)
    load(lake, 6)
    assert sorted(row["id"] for row in engines.DuckDb(duck).rows(lake.path)) == list(range(7))


def test_a_job_resumes_after_sparks_upkeep(lake, spark):
    for id in range(5):
        load(lake, id)
    name = lake.name.removeprefix("lake.")
    spark.sql(f"call lake.system.rewrite_data_files('{name}')")
    spark.sql(f"call lake.system.compute_table_stats('{name}')")
    spark.sql(f"call lake.system.expire_snapshots('{name}', timestamp '2200-01-01', 1)")
    assert len(lake.snapshots()) == 1
    delete_unreachable(lake.path)
    load(lake, 5)
    assert sorted(row["id"] for row in engines.Spark(spark).rows(lake.path)) == list(range(6))
    assert sorted(row["id"] for row in engines.PyIceberg().rows(lake.path)) == list(range(6))

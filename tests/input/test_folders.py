"""Which files a folder or a glob stands for."""

import pytest
from support.live import ids


@pytest.mark.parametrize("source", ["in", "in/**/*.csv"])
def test_hidden_folders_and_tables_are_left_out(calve, source):
    for folder in "d", "d/.ipynb_checkpoints", "_temporary/0", "t/data":
        calve.write(f"in/{folder}/a.csv", "id\n1\n")
    calve.write("in/t/metadata/00000-0b6f.metadata.json", "{}")
    (calve.folder / "in/d/.#a.csv").symlink_to("nowhere")
    calve.run("ingest", source, "t")
    assert ids(calve) == [1]


def test_a_hidden_folder_that_the_glob_names_is_entered(calve):
    calve.write("_in/a/_out/a.csv", "id\n1\n")
    calve.run("ingest", "_in/*/_out/*.csv", "t")
    assert ids(calve) == [1]


def test_a_job_takes_the_order_of_dates_from_its_first_file(calve):
    for name, day in ("a", 25), ("b", 3):
        calve.write(f"in/{name}.csv", f"day\n{day:02}/04/2026\n")
        calve.run("ingest", "in", "t", "--job=j")
    assert sorted(row["day"] for row in calve.rows("t")) == ["2026-04-03", "2026-04-25"]

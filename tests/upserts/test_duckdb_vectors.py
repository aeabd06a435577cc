"""DuckDB, with its default settings, reads a commit whose deletion vectors differ in size.

DuckDB's file cache extends a read up to the next cached range of the file, if that at most doubles
the read. When a second vector lies in the extension, DuckDB applies the first vector in its place,
with no error. So Calve gives each vector a Puffin file of its own.
"""

from support.engines import DuckDb
from support.lake import Lake

FILES, ROWS_PER_FILE = 6, 4000


def test_a_large_vector_beside_small_ones(calve, duck):
    batches = [range(at * ROWS_PER_FILE, (at + 1) * ROWS_PER_FILE) for at in range(FILES)]
    for at in (0, -1):
        lake = Lake(calve, calve.folder / f"t{at}").create("--format-version=3")
        lake.append_each(batches)
        deleted = {*batches[at][::2], *(ids[1] for ids in batches)}
        lake.delete(sorted(deleted))
        found = {row["id"] for row in DuckDb(duck).rows(lake.path)}
        assert not found ^ (set(range(FILES * ROWS_PER_FILE)) - deleted)

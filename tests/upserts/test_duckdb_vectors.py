"""DuckDB, with its default settings, reads a commit whose deletion vectors differ in size.

DuckDB's file cache extends a read up to the next cached range of the file, if that at most doubles
the read. When a second vector lies in the extension, DuckDB applies the first vector in its place,
with no error. It misreads the Puffin files that Spark writes in the same way.
"""

import pytest
from support.engines import DuckDb
from support.lake import Lake

FILES, ROWS_PER_FILE = 6, 4000


@pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="a large vector comes before small ones in its Puffin file",
)
def test_a_large_vector_beside_small_ones(calve, duck):
    batches = [range(at * ROWS_PER_FILE, (at + 1) * ROWS_PER_FILE) for at in range(FILES)]
    for at in (0, -1):
        lake = Lake(calve, calve.folder / f"t{at}").create("--format-version=3")
        lake.append_each(batches)
        deleted = {*batches[at][::2], *(ids[1] for ids in batches)}
        lake.delete(sorted(deleted))
        found = {row["id"] for row in DuckDb(duck).rows(lake.path)}
        assert not found ^ (set(range(FILES * ROWS_PER_FILE)) - deleted)

"""The tables of a routed job, as DuckDB reads them."""

import pytest
from support import engines


@pytest.fixture
def tables(calve, duck):
    """Gives the sorted values of a column in each table below the folder `w`, but the job table."""

    def read(column="id"):
        root = calve.folder / "w"
        found = {hint.parents[1] for hint in root.rglob("metadata/v*.metadata.json")}
        return {
            str(table.relative_to(root)): sorted(
                row[column] for row in engines.DuckDb(duck).rows(table)
            )
            for table in found
            if "calve_job" not in table.name
        }

    return read

import pytest
from support import engines
from upsert_readers import Readers


@pytest.fixture
def readers(spark, tmp_path_factory, monkeypatch):
    # This is Polars' planner unless a plugin is installed. Naming it silences a warning.
    monkeypatch.setenv("POLARS_ICEBERG_PLANNER", "pyiceberg")
    with engines.start_duckdb(tmp_path_factory.mktemp("duckdb")) as duck:
        # With its file cache, DuckDB misreads some vectors, as `test_duckdb_vectors.py` shows.
        duck.execute("set enable_external_file_cache = false")
        yield Readers(spark, duck)

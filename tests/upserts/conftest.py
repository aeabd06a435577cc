import pytest
from support import engines
from upsert_readers import Readers


@pytest.fixture
def readers(spark, tmp_path_factory, monkeypatch):
    # This is Polars' planner unless a plugin is installed. Naming it silences a warning.
    monkeypatch.setenv("POLARS_ICEBERG_PLANNER", "pyiceberg")
    with engines.start_duckdb(tmp_path_factory.mktemp("duckdb")) as duck:
        yield Readers(spark, duck)

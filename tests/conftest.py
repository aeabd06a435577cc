"""Fixtures that every test of the real binary shares."""

import os
import uuid
from pathlib import Path

import pytest
from support import engines, web
from support.calve import Calve
from support.cdc.shop import record_shop
from support.lake import Lake

pytest.register_assert_rewrite("support.live", "support.upserts")
from support.live import Running  # noqa: E402

# The fixtures that start a server or an engine, from the dearest to the cheapest.
SHARED_FIXTURES = ["server", "broker", "shop", "spark", "browser"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps the tests of one server on one worker, so that each server starts once."""
    for item in items:
        params = getattr(item, "callspec", None)
        engine = params and params.params.get("engine")
        shared = (name for name in SHARED_FIXTURES if name in item.fixturenames or name == engine)
        item.add_marker(pytest.mark.xdist_group(next(shared, item.path.stem)))


@pytest.fixture(scope="session")
def binary():
    """The binary under test. `scripts/dev test` builds it and names it in CALVE_BIN."""
    path = Path(os.environ["CALVE_BIN"]).resolve()
    assert path.is_file(), f"{path} does not exist"
    return path


@pytest.fixture(scope="session", autouse=True)
def temporary_key_cache(tmp_path_factory):
    """Keeps the key indexes of every run of the binary out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALVE_KEY_CACHE", str(tmp_path_factory.mktemp("cache") / "keys"))
        patch.delenv("CALVE_KEY_CACHE_SIZE", raising=False)
        yield


@pytest.fixture
def calve(binary, tmp_path):
    """Runs the binary in an empty folder of this test's own."""
    return Calve(binary, tmp_path)


@pytest.fixture
def start(calve, tmp_path_factory):
    """Starts the binary. Whatever is still running when the test ends is killed."""
    started = []

    def start(*args, **options):
        started.append(Running(calve, args, tmp_path_factory.mktemp("output"), **options))
        return started[-1]

    yield start
    for running in started:
        running.kill()


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    """The folder of Spark's Hadoop catalog."""
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def spark(warehouse, tmp_path_factory):
    """The one Spark session. `engines.spark_name` names the tables of `warehouse` in it."""
    session = engines.start_spark(warehouse, tmp_path_factory.mktemp("spark"))
    yield session
    session.stop()


@pytest.fixture(scope="session")
def duck(tmp_path_factory):
    """A DuckDB connection with the Iceberg extension loaded."""
    with engines.start_duckdb(tmp_path_factory.mktemp("duckdb")) as connection:
        yield connection


@pytest.fixture(scope="session")
def browser():
    """The one Chromium: Playwright cannot be started twice in a thread."""
    with web.chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """What a real Debezium made of a real PostgreSQL's changes, and the rows that they left."""
    return record_shop(tmp_path_factory.mktemp("debezium"))


@pytest.fixture
def lake_table(warehouse):
    """The folder for a new table that Spark can name."""
    return warehouse / "db" / f"t{uuid.uuid4().hex}"


@pytest.fixture
def lake(calve, lake_table):
    """That folder, with short ways to change and read the table."""
    return Lake(calve, lake_table)


@pytest.fixture(params=engines.READERS)
def engine(request, calve):
    """Each reader in turn."""
    match request.param:
        case "pyiceberg":
            return engines.PyIceberg()
        case "duckdb":
            return engines.DuckDb(request.getfixturevalue("duck"))
        case "spark":
            return engines.Spark(request.getfixturevalue("spark"))
    return engines.CalveReader(calve)

"""Fixtures for tests of `calve view` and of its page."""

import os
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect
from support import web
from support.lake import Lake, people

pytest.register_assert_rewrite("viewing")
from viewing import PATIENCE_MS, Viewer  # noqa: E402

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def hosted():
    """The URL of the page on a host that only hands out files."""
    with web.static_host(os.environ["CALVE_PAGE"]) as (url, _):
        yield url


@pytest.fixture
def viewer(browser, servers):
    """A page, which must raise no error and ask nothing of another machine."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        viewer = Viewer(context.new_page())
        yield viewer
        assert not viewer.errors
        assert all(url.startswith(("http://127.0.0.1:", "blob:")) for url in viewer.requests)


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(calve, servers):
    """Starts `calve view`, and gives its URL."""
    return lambda *args: servers.enter_context(web.view_server(calve.binary, *args))


@pytest.fixture
def host(servers):
    """Puts a folder on the web, and gives its URL and the paths that are asked for."""
    return lambda folder, **options: servers.enter_context(web.static_host(folder, **options))


@pytest.fixture
def delete_kind():
    """How `town` deletes its row. A test overrides this with a parameter of the same name."""
    return "position"


@pytest.fixture
def town(calve, delete_kind):
    """Ids 0 to 5 aged 20, then 6 to 11 aged 70, then id 0 deleted. A third are in each `loc`."""
    deletes = f"--property=calve.upsert.deletes={delete_kind}"
    town = Lake(calve, calve.folder / "town").create("--partition-by", "loc", deletes)
    town.ingest(people(range(6)))
    town.ingest(people(range(6, 12), age=70))
    town.delete([0])
    return town

"""Catalogs that apply a change late, replace a commit, or refuse one for a while."""

import json
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from places import IMPATIENT, through
from pyiceberg.table import CommitTableRequest
from support.live import FAST, numbered, until


@pytest.fixture
def held(place, proxy):
    """Gives a table with id 1, a way to it that holds the next change, and what lets that land."""

    def make(kind):
        table = place(kind)
        table.append([1])
        link, far = through(proxy, table.but(IMPATIENT))
        fault = link.hold(b"alter_table")

        def release():
            fault.release.set()
            until(lambda: fault.reply)

        return table, far, release

    return make


@pytest.mark.parametrize("kind", ["hive3", "hive4"])
def test_a_change_that_lands_after_its_retry_finds_its_files(held, kind):
    table, far, release = held(kind)
    far.append([2])
    release()
    assert table.ids() == [1, 2]
    table.run("verify")
    table.append([3])
    assert table.ids() == [1, 2, 3]


def test_hive4_refuses_a_change_that_comes_after_later_commits(held):
    table, far, release = held("hive4")
    far.append([2])
    table.append([3])
    release()
    assert table.ids() == [1, 2, 3]


def test_on_hive3_the_next_load_names_what_a_late_change_has_replaced(held, calve):
    table, far, release = held("hive3")
    far.append([2])
    table.append([3])
    release()
    assert table.ids() == [1, 2]
    assert b"applied a change late" in table.run("verify", code=1).stdout
    message = table.append([4], code=1)
    fork = re.search(r"only in (\S+):", message)[1]
    assert sorted(row["id"] for row in calve.rows(fork)) == [1, 2, 3]
    Path(re.search(r"Delete file:(\S+),", message)[1]).unlink()
    table.append([3, 4])
    assert table.ids() == [1, 2, 3, 4]


def test_on_hive3_a_stream_restores_what_a_late_change_has_replaced(held, start):
    table, far, release = held("hive3")
    stream = start(*far.ingest_args(*FAST))
    for id in (2, 3, 4):
        stream.send(numbered([id]))
        stream.until(lambda id=id: id in table.ids())
    release()
    stream.logged("added again")
    stream.close()
    table.append([5])
    assert table.ids() == [1, 2, 3, 4, 5]


def test_commits_that_overlap_on_seaweed_all_stay(place, server, start):
    table = place("rest").but({"uri": server("seaweed").rest})
    table.append([0])
    streams = [start(*table.ingest_args(*FAST)) for _ in range(2)]

    def load(first):
        for id in range(first, first + 5):
            table.append([id])

    with ThreadPoolExecutor() as pool:
        loads = pool.map(load, (1, 6))
        for id in range(11, 71):
            streams[id % 2].send(numbered([id]))
            time.sleep(0.03)
        list(loads)
    for stream in streams:
        stream.close()
    assert table.ids() == list(range(71))


def is_commit(asked):
    return asked.method == "POST" and asked.parts[-1] == "t"


@pytest.mark.parametrize(
    ("status", "headers"), [(429, {}), (429, {"Retry-After": 4}), (500, {}), (503, {}), (404, {})]
)
def test_a_load_from_stdin_waits_out_a_busy_catalog(place, rest, status, headers):
    table, answer, refused = place("oauth-rest"), rest.answer, []
    table.append([1])

    def busy(asked):
        now = time.monotonic()
        if (refused and now < refused[0] + 4) or (not refused and is_commit(asked)):
            refused.append(now)
            return status, "", headers
        return answer(asked)

    rest.answer = busy
    table.append([2])
    assert table.ids() == [1, 2]
    assert (len(refused) == 1) == bool(headers)


def test_a_load_from_stdin_waits_out_a_refused_connection(place, rest, proxy, start):
    table, answer = place("oauth-rest"), rest.answer
    table.append([1])
    rest.answer = lambda asked: (*answer(asked), {"Connection": "close"})
    link, far = through(proxy, table)
    load = start(*far.ingest_args())
    load.until(lambda: any(e.path.endswith("/t") and e.end < time.monotonic() for e in link.log))
    link.server_close()
    load.send(numbered([2]))
    load.process.stdin.close()
    load.logged("trying again.*cannot be reached")
    proxy(rest.url, port=link.server_address[1])
    load.ends()
    assert table.ids() == [1, 2]


def test_a_load_from_stdin_waits_out_a_locked_database(place, calve, start):
    table = place("sqlite")
    table.append([1])
    with closing(sqlite3.connect(calve.folder / "catalog.db")) as database:
        database.execute("begin immediate")
        load = start(*table.ingest_args())
        load.send(numbered([2]))
        load.process.stdin.close()
        load.logged("trying again")
    load.ends()
    assert table.ids() == [1, 2]


def test_an_expiry_that_lands_on_a_new_tag_deletes_no_file(place, rest):
    table, answer = place("oauth-rest"), rest.answer
    table.append([1])
    first = table.other().current_snapshot()
    table.append([2], "--mode", "overwrite")
    tag = {"action": "set-snapshot-ref", "ref-name": "late", "type": "tag"}
    name = table.table.split(".")
    request = {
        "identifier": {"namespace": name[:1], "name": "t"},
        "updates": [tag | {"snapshot-id": first.snapshot_id}],
    }

    def tag_first(asked):
        if is_commit(asked):
            rest.commit(tuple(name), CommitTableRequest.model_validate_json(json.dumps(request)))
        return answer(asked)

    rest.answer = tag_first
    message = table.run("expire", "--older-than", "0s", "--keep", "1").stderr
    earlier = re.search(r"is only in (\S+)", message)[1]
    assert table.calve.rows(earlier, "--ref", "late") == [{"id": 1}]

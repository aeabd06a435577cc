"""Lost replies, credentials that expire, and writers that die."""

import time
from itertools import count

import pytest
from places import IMPATIENT, Place, s3_properties, through
from support.fakes.rest import Rest, error
from support.live import FAST, numbered, until
from support.proxy import http_reply, round_trips

COMMITS = {
    "s3": rb"^PUT \S+/v\d+\.metadata\.json ",
    "rest": rb"^POST \S+/tables/t ",
    "oauth-rest": rb"^POST \S+/tables/t ",
    "hive3": rb"alter_table",
    "hive4": rb"alter_table",
    "postgres": rb"\.metadata\.json",
}
REPLIES = {"hang-up": b"", "silence": None, "503": http_reply(503), "409": http_reply(409)}


@pytest.mark.parametrize(
    ("kind", "reply"),
    [(kind, reply) for kind in ("s3", "rest", "oauth-rest") for reply in REPLIES]
    + [("hive3", "hang-up"), ("hive4", "hang-up"), ("hive4", "silence"), ("postgres", "hang-up")],
)
def test_a_commit_whose_reply_is_lost_lands_once(place, proxy, kind, reply):
    table = place(kind)
    table.append([1])
    link, far = through(proxy, table.but(IMPATIENT))
    fault = link.spoil(COMMITS[kind], REPLIES[reply])
    far.append([2])
    assert fault.has_struck
    assert table.ids() == [1, 2] and len(table.other().snapshots()) == 2
    table.run("verify")


@pytest.mark.parametrize(
    ("kind", "request_"),
    [("s3", COMMITS["s3"]), ("oauth-rest", COMMITS["rest"]), ("hive4", b"create_table")],
)
def test_a_creation_whose_reply_is_lost_lands_once(place, proxy, kind, request_):
    table = place(kind)
    link, far = through(proxy, table)
    fault = link.spoil(request_)
    far.append([1])
    assert fault.has_struck and [row["id"] for row in table.json("read")] == [1]


def test_a_stream_outlives_its_tokens_and_vended_credentials(calve, stack, bucket, start):
    rest, ends, numbers = stack.enter_context(Rest("s3://lake", bucket)), {}, count()

    def vend():
        token = f"calve-secret-{next(numbers)}"
        ends[token] = time.time() + 5
        config = {
            "s3.session-token": token,
            "s3.session-token-expires-at-ms": str(int(ends[token] * 1000)),
        }
        return {
            "storage-credentials": [
                {"prefix": "s3://lake/db", "config": s3_properties(bucket.url) | config}
            ]
        }

    rest.vend, rest.token_life = vend, 5
    bucket.admits = lambda asked: ends.get(asked.headers["x-amz-security-token"], 0) > time.time()
    table = Place(calve, "db.t", rest.properties)
    stream = start(*table.ingest_args(*FAST))
    for id in range(4):
        stream.send(numbered([id]))
        time.sleep(6 if id == 1 else 2)
    assert "calve-secret" not in stream.close()
    assert sorted(row["id"] for row in table.json("read")) == list(range(4))


@pytest.mark.parametrize("kind", ["hive3", "hive4"])
def test_a_writer_dies_with_the_lock(place, proxy, start, kind):
    table = place(kind)
    table.append([1])
    link, far = through(proxy, table)
    fault, dying = link.spoil(b"heartbeat", None), start(*far.ingest_args())
    dying.send(numbered([2]))
    dying.process.stdin.close()
    until(lambda: fault.has_struck)
    dying.kill()
    assert "lock" in table.but({"iceberg.hive.lock-timeout-ms": "200"}).append([3], code=1)
    table.append([4])
    assert table.ids() == [1, 4]


def test_a_store_that_ignores_the_condition_is_refused(calve, bucket):
    bucket.enforces = False
    assert "not safe" in Place(calve, "s3://lake/t", s3_properties(bucket.url)).append([1], code=1)
    assert not bucket.objects


def test_an_abandoned_upload_is_aborted(calve, bucket):
    table = Place(calve, "s3://lake/t", s3_properties(bucket.url))
    rows = [{"id": id, "text": f"{id}" * 1000} for id in range(12_000)] + [{"id": "old"}]
    settings = ["compression-codec=uncompressed", "row-group-size-bytes=6000000"]
    options = [f"--property=write.parquet.{setting}" for setting in settings]
    table.ingest(rows, "--schema", "id int, text string", *options, code=1)
    assert any("uploadId" in asked.query for asked in bucket.requests)
    assert not bucket.uploads and not bucket.objects


def test_a_steady_commit_takes_three_round_trips(calve, bucket, proxy, start):
    link = proxy(bucket.url, delay=0.1)
    stream = start(*Place(calve, "s3://lake/t", s3_properties(link.url)).ingest_args(*FAST))
    counts = []
    for id in range(5):
        link.log.clear()
        stream.send(numbered([id]))
        stream.until(lambda: any(e.method == "PUT" and "version-hint" in e.path for e in link.log))
        time.sleep(0.5)
        counts.append(round_trips([e for e in link.log if "/data/" not in e.path]))
    assert min(counts) <= 3


def test_a_gateways_404_after_a_lost_reply_deletes_nothing(place, proxy):
    table = place("oauth-rest")
    table.append([1])
    link, far = through(proxy, table)
    lost = link.spoil(COMMITS["rest"], http_reply(502))
    link.spoil(rb"^GET \S+/tables/t ", http_reply(404)).after = lost
    far.append([2])
    assert all(fault.has_struck for fault in link.faults) and table.ids() == [1, 2]


def test_a_redirected_commit_is_no_success(place, rest):
    table, answer = place("oauth-rest"), rest.answer
    table.append([1])

    def redirect(asked):
        is_commit = asked.method == "POST" and asked.parts[-1] == "t"
        return (301, "", {"Location": "/" + "/".join(asked.parts)}) if is_commit else answer(asked)

    rest.answer = redirect
    assert "301" in table.append([2], code=1)


@pytest.mark.parametrize("refuses_pins", [False, True])
def test_a_folder_job_commits_whether_or_not_its_ledger_can_be_pinned(place, rest, refuses_pins):
    """Lakekeeper's statistics files have a foreign key to the snapshots."""
    table, commit = place("oauth-rest"), rest.commit

    def refuse(name, request):
        if any(update.action == "set-statistics" for update in request.updates):
            return error(500, "InternalServerError", "violates foreign key constraint")
        return commit(name, request)

    rest.commit = refuse if refuses_pins else commit
    for id in 1, 2, 3:
        table.calve.write(f"in/{id}.csv", f"id\n{id}\n")
        log = table.calve.run("ingest", "in", table.table, *table.flags, "--job=j").stderr
        assert ("does not list the job's ledger" in log) == refuses_pins
    assert table.ids() == [1, 2, 3]
    ((metadata, _),) = rest.tables.values()
    assert bool(metadata.statistics) != refuses_pins


def test_a_purge_spares_the_table_that_took_its_folder(place, calve):
    table = place("sqlite")
    table.append([1])
    table.catalog().rename_table(table.table, f"{table.table}_old")
    for id in (2, 3):
        calve.write(f"in/{id}.json", numbered([id]))
        calve.run("ingest", "in", table.table, "--job", "j", *table.flags)
        if id == 2:
            table.at(f"{table.table}_old").run("drop", "--purge")
    assert table.ids() == [2, 3]

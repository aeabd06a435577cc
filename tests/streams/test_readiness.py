"""What a job says when its store refuses it."""

import os
from http.client import HTTPConnection

import pytest
from released.jobs import environment
from support.alerts import watching
from support.fakes.bucket import Bucket
from support.live import FAST, PATIENCE, lines

FLAGS = ("--format=json", "--metrics=127.0.0.1:0", *FAST)


@pytest.fixture
def bucket(monkeypatch):
    with Bucket() as bucket:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in environment(bucket).items():
            monkeypatch.setenv(name, value)
        yield bucket


def refuse_writes(bucket, below):
    bucket.admits = lambda asked: asked.method != "PUT" or not asked.target.startswith(below)


def address(job):
    return job.logged(r"metrics on http://(\S+)/")[1]


def get(job, path):
    connection = HTTPConnection(address(job), timeout=PATIENCE)
    connection.request("GET", path)
    with connection.getresponse() as reply:
        found = reply.status, reply.read().decode()
    connection.close()
    return found


def test_a_refusal_before_the_first_commit_ends_the_job(calve, start, bucket):
    calve.run("create", "s3://lake/t", "--schema", "id long")
    refuse_writes(bucket, "/lake/t/")
    job = start("ingest", "-", "s3://lake/t", *FLAGS)
    job.send(lines({"id": 1}))
    assert "403" in job.ends(1)


def test_a_table_that_is_refused_later_is_named_and_holds_no_other_back(calve, start, bucket):
    job = start("ingest", "-", "s3://lake/{field:type}", *FLAGS)
    job.send(lines({"id": 1, "type": "a"}, {"id": 1, "type": "b"}))
    job.logged("a: committed 1 row")
    job.logged("b: committed 1 row")
    assert get(job, "/ready") == (200, "ok\n")
    with watching(address(job), calve.folder) as alerts:
        assert alerts.firing() == set()
        refuse_writes(bucket, "/lake/a/")
        job.send(lines({"id": 2, "type": "a"}))
        job.until(lambda: get(job, "/ready")[0] == 503)
        job.send(lines({"id": 2, "type": "b"}, {"id": 3, "type": "b"}))
        job.until(lambda: 'calve_table_rows_total{table="b"} 3' in get(job, "/metrics")[1])
        assert get(job, "/ready")[1].startswith("table a: ") and get(job, "/health")[0] == 200
        job.until(lambda: alerts.firing() == {"CalveTableNotCommitting"})
        job.logged(r"trying again.*lake/a")

        bucket.admits = lambda asked: True
        job.until(lambda: get(job, "/ready")[0] == 200 and not alerts.firing())
    job.close()
    assert sorted(row["id"] for row in calve.rows("s3://lake/a")) == [1, 2]


def test_a_missing_folder_is_an_outage(calve, start):
    calve.run("create", "t", "--schema", "id long")
    job = start("ingest", "in", "t", "--job=j", "--watch", *FLAGS)
    job.until(lambda: get(job, "/ready")[0] == 503)
    (calve.folder / "in").mkdir()
    job.until(lambda: get(job, "/ready")[0] == 200)

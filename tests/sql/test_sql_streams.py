"""Statements that run until they are stopped."""

import json
import socket

from support.live import ids, load


def test_a_socket_streams_words_into_a_table(calve, start):
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = start(
            "sql",
            f"""set 'execution.checkpointing.interval' = '50ms';
            create table lines (line string) with ('connector'='socket', 'hostname'='127.0.0.1',
              'port'='{server.getsockname()[1]}', 'format'='raw');
            create table './t' (value string);
            insert into './t' select explode(split(line, ' ')) from lines""",
        )
        server.settimeout(60)
        with server.accept()[0] as connection:
            connection.sendall(b"to be\nor not\n")
            job.committed(4)
            job.stop()
    assert [row["value"] for row in calve.rows("t")] == ["to", "be", "or", "not"]


def test_a_watched_folder_is_loaded_once_across_restarts(calve, start):
    script = """set 'execution.checkpointing.interval' = '50ms';
        create table files (id bigint) with ('connector'='filesystem', 'path'='in', 'format'='json',
          'source.monitor-interval'='50ms');
        create table if not exists './t' (id bigint);
        insert into './t' select id * 10 from files"""
    for id in 1, 2:
        calve.write(f"in/{id}.json", json.dumps({"id": id, "other": True}))
        job = start("sql", script)
        job.committed(id)
        job.stop()
    assert ids(calve) == [10, 20]


def test_the_streaming_hint_prints_what_comes_after_a_snapshot(calve, start):
    load(calve, [1])
    load(calve, [2, 3])
    first = calve.json("inspect", "t", "snapshots")[0]["snapshot_id"]
    options = f"'streaming'='true', 'monitor-interval'='50ms', 'start-snapshot-id'='{first}'"
    hint = f"/*+ OPTIONS({options}) */"
    follower = start("sql", "--format=csv", f"select id * 10 as n from './t' {hint} where id <> 3")
    follower.until(lambda: follower.printed == ["n", "20"])
    load(calve, [4])
    follower.until(lambda: follower.printed == ["n", "20", "40"])
    follower.stop()


def test_two_jobs_relay_a_table_exactly_once_across_a_kill(calve, start):
    load(calve, [0])
    calve.run("create", "copy", "--schema", "id long")
    script = """insert into './copy'
        select id from './t' /*+ options('streaming'='true') */ where id % 4 > 0"""
    jobs = [start("sql", script), start("sql", script)]
    for id in range(1, 12):
        load(calve, [id])
        if id == 5:
            jobs[0].kill()
            jobs[0] = start("sql", script)
    jobs[1].committed(9, "copy")
    jobs[1].stop()
    assert ids(calve, "copy") == [id for id in range(12) if id % 4]


def test_a_followed_table_keeps_its_nanoseconds(calve, start):
    time = "2024-01-02T03:04:05.123456789"
    calve.run("create", "t", "--schema", "at timestamp_ns", "--format-version", "3")
    calve.run("ingest", "-", "t", stdin=json.dumps({"at": time}))
    hint = "/*+ options('streaming'='true') */"
    follower = start("sql", "--format=csv", f"select * from './t' {hint}")
    follower.until(lambda: len(follower.printed) == 2)
    follower.stop()
    assert follower.printed == ["at", time]


def test_a_bad_row_of_a_followed_table_is_given_no_option_that_the_table_lacks(calve, start):
    load(calve, [2**40])
    calve.run("create", "copy", "--schema", "id int")
    script = "insert into './copy' select id from './t' /*+ options('streaming'='true') */"
    log = start("sql", script).ends(1)
    assert str(2**40) in log
    assert "dead-letter" not in log

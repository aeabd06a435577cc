"""tcp:// as a client and as a server."""

import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.live import FAST, NEVER, PATIENCE, idle, ids, numbered, schema, snapshots

JSON = ("--format", "json", "--schema", "id long")


@pytest.fixture
def server():
    """A port of this test's own. It refuses connections until `listen` is called."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(PATIENCE)
        yield server


def url(server):
    return f"tcp://127.0.0.1:{server.getsockname()[1]}"


def serve(server, text):
    server.listen()
    with server.accept()[0] as connection:
        connection.sendall(text.encode())


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def listening(start, *flags):
    job = start("ingest", "tcp://127.0.0.1:0", "t", "--listen", *flags)
    return job, ("127.0.0.1", int(job.logged(r"listening on tcp://127.0.0.1:(\d+)\n")[1]))


def deliver(address, text):
    with socket.create_connection(address, PATIENCE) as connection:
        connection.sendall(text.encode())


def test_lines_are_text_unless_a_format_is_given(calve, start, server):
    job = start("ingest", url(server), "t", "--until-end")
    serve(server, 'hello world\n{"id": 1}\nno line end')
    job.ends()
    assert schema(calve) == "value string"
    assert [row["value"] for row in calve.rows("t")] == ["hello world", '{"id": 1}', "no line end"]


def test_client_waits_for_the_server_and_connects_again(calve, start, server):
    job = start(
        "ingest", url(server), "t", "--format", "csv", "--schema", "id long, a string", *FAST
    )
    job.logged(f"trying again: {url(server)}")
    serve(server, "id,a\n1,x\n2,y\n")
    job.committed(2)
    serve(server, "a,id\nz,3\n")
    job.committed(3)
    assert "connecting again" in job.stop()
    assert sorted((r["id"], r["a"]) for r in calve.rows("t")) == [(1, "x"), (2, "y"), (3, "z")]


def test_broken_connection_leaves_out_the_record_that_it_cut(calve, start, server):
    server.listen()
    job = start("ingest", url(server), "t", *FAST)
    connection = server.accept()[0]
    connection.sendall(b"whole\ncut sh")
    job.committed(1)
    reset(connection)
    serve(server, "next\n")
    job.committed(2)
    job.stop()
    assert sorted(row["value"] for row in calve.rows("t")) == ["next", "whole"]


def test_until_end_fails_if_the_connection_breaks(calve, start, server):
    server.listen()
    job = start("ingest", url(server), "t", "--until-end", *JSON, *FAST)
    connection = server.accept()[0]
    connection.sendall(b'{"id": 1}\n{"id"')
    job.committed(1)
    reset(connection)
    assert "reset" in job.ends(1)
    assert ids(calve) == [1]


def test_a_connection_that_breaks_during_inference_keeps_its_records(calve, start, server):
    server.listen()
    job = start("ingest", url(server), "t", "--until-end", "--format", "json", *NEVER)
    connection = server.accept()[0]
    connection.sendall(b'{"id": 1}\n{"id": 2}\n{"id"')
    idle()
    reset(connection)
    assert "reset" in job.ends(1)
    assert ids(calve) == [1, 2]


def test_record_split_between_packets_is_joined(calve, start):
    job, address = listening(start, *FAST)
    with socket.create_connection(address) as connection:
        connection.sendall(b"first\nbl\xc3")
        job.committed(1)
        connection.sendall(b"\xa5\n")
        job.committed(2)
    assert sorted(row["value"] for row in calve.rows("t")) == ["blå", "first"]


def test_senders_do_not_mix_their_records(calve, start):
    job, address = listening(start, *JSON, *FAST)

    def send(sender):
        data = numbered(range(sender * 2000, (sender + 1) * 2000)).encode()
        with socket.create_connection(address, PATIENCE) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for at in range(0, len(data), 101):
                connection.sendall(data[at : at + 101])

    with socket.create_connection(address) as stalled, ThreadPoolExecutor(5) as pool:
        stalled.sendall(b'{"id": ')
        list(pool.map(send, range(5)))
        job.committed(10_000)
        stalled.sendall(b"10000}\n")
    job.stop()
    assert ids(calve) == list(range(10_001))


def test_connection_that_sends_nothing_is_harmless(calve, start, table):
    job, address = listening(start, "--format", "csv", "--schema", "id long not null", *FAST)
    deliver(address, "")
    idle()
    assert snapshots(table) == []
    deliver(address, "id\n1\n")
    job.committed(1)
    job.stop()
    assert ids(calve) == [1]


def test_until_end_ends_with_the_first_sender(calve, start, table):
    job, address = listening(start, "--until-end", "--format", "json", *NEVER)
    deliver(address, numbered(range(30_000)))
    job.ends()
    assert ids(calve) == list(range(30_000))
    assert len(snapshots(table)) == 1


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_signal_commits_all_whole_records_that_have_arrived(calve, start, sign):
    job, address = listening(start, *JSON, *NEVER)
    with socket.create_connection(address) as connection:
        connection.sendall(numbered(range(3000)).encode() + b'{"id": 30')
        job.stop(sign)
    assert ids(calve) == list(range(3000))


def test_signals_that_come_together_are_one_request_to_stop(calve, start):
    job, address = listening(start, *JSON, *NEVER)
    deliver(address, numbered([1, 2]))
    for sign in signal.SIGSTOP, signal.SIGINT, signal.SIGTERM:
        job.process.send_signal(sign)
    job.stop(signal.SIGCONT)
    assert ids(calve) == [1, 2]


def test_signal_keeps_senders_that_wait_to_be_accepted(calve, start):
    job, address = listening(start, *JSON, *NEVER)
    job.process.send_signal(signal.SIGSTOP)
    for id in range(100):
        deliver(address, numbered([id]))
    job.process.send_signal(signal.SIGTERM)
    job.stop(signal.SIGCONT)
    assert ids(calve) == list(range(100))


def test_interrupted_until_end_commits_and_fails(calve, start, server):
    server.listen()
    job = start("ingest", url(server), "t", "--until-end", *JSON, *NEVER)
    with server.accept()[0] as connection:
        connection.sendall(numbered([1, 2]).encode())
        assert "interrupted before the end" in job.stop(code=1)
    assert ids(calve) == [1, 2]


def test_signal_ends_a_client_that_never_connected(start, server, table):
    job = start("ingest", url(server), "t")
    job.logged("trying again")
    job.stop()
    assert not table.exists()


def test_bad_record_stops_the_job_after_the_rows_before_it(calve, start, server):
    job = start("ingest", url(server), "t", *JSON, *NEVER)
    serve(server, numbered([1, 2, "three", 4]))
    assert f'{url(server)} line 3, column "id": "three"' in job.ends(1)
    assert ids(calve) == [1, 2]


def test_port_in_use_is_an_error(calve, server):
    server.listen()
    assert f"{url(server)}: Address already in use" in calve.fails(
        "ingest", url(server), "t", "--listen"
    )

"""A proxy on loopback that makes the broker answer as an older or a faulty one does."""

import socket
import struct
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from support.kafka import HOST

FETCH, METADATA, FIND_COORDINATOR, LIST_GROUPS, DESCRIBE_CONFIGS = 1, 3, 10, 16, 32


def frames(connection):
    with suppress(OSError), connection.makefile("rb") as stream:
        while len(size := stream.read(4)) == 4:
            yield stream.read(int.from_bytes(size))


def send(connection, frame):
    with suppress(OSError):
        connection.sendall(len(frame).to_bytes(4) + frame)


class KafkaProxy(ThreadingTCPServer):
    """`rewrite` maps an API's key to a function of each reply.

    A request whose key is in `unanswered` gets no reply, nor does any later one on its connection.
    """

    daemon_threads, block_on_close, request_queue_size = True, False, 128

    def __init__(self, broker):
        super().__init__((HOST, 0), Link)
        self.broker_port, self.port = int(broker.address.split(":")[1]), self.server_address[1]
        self.rewrite, self.unanswered = {}, set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def url(self, topic):
        return f"kafka://{HOST}:{self.port}/{topic.name}"

    def reply(self, key, frame):
        if key in (METADATA, FIND_COORDINATOR):
            old, new = (HOST.encode() + port.to_bytes(4) for port in (self.broker_port, self.port))
            frame = frame.replace(old, new)
        return self.rewrite.get(key, bytes)(frame)


class Link(BaseRequestHandler):
    def handle(self):
        keys, is_stuck = {}, False

        def pass_replies():
            for frame in frames(broker):
                send(self.request, self.server.reply(keys.pop(frame[:4]), frame))

        with socket.create_connection((HOST, self.server.broker_port)) as broker:
            threading.Thread(target=pass_replies, daemon=True).start()
            for frame in frames(self.request):
                key, _, correlation = struct.unpack_from(">hh4s", frame)
                keys[correlation] = key
                is_stuck |= key in self.server.unanswered
                if not is_stuck:
                    send(broker, frame)
            with suppress(OSError):
                broker.shutdown(socket.SHUT_RDWR)

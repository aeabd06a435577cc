"""A TCP proxy on loopback that delays replies, loses chosen ones, and holds chosen requests."""

import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1")


@dataclass
class Fault:
    """The server gets the request, and the client gets `instead` of the reply."""

    pattern: bytes
    # Bytes to send before hanging up, or `None` for silence.
    instead: bytes | None
    has_struck: bool = False
    after: "Fault | None" = None
    # The start of the reply that the client did not get.
    reply: bytes = b""
    # If there is one, the server gets the request only once it is set.
    release: threading.Event | None = None


@dataclass
class Exchange:
    """One HTTP request, and when it was sent and answered."""

    method: str
    path: str
    start: float
    end: float = float("inf")


def http_reply(status: int) -> bytes:
    return b"HTTP/1.1 %d Fault\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status


class Proxy(ThreadingTCPServer):
    daemon_threads, block_on_close, request_queue_size = True, False, 128
    allow_reuse_address = True

    def __init__(self, url: str, delay: float = 0, *, in_turn: bool = False, port: int = 0) -> None:
        """With `in_turn`, the server has one HTTP request at a time."""
        super().__init__(("127.0.0.1", port), Link)
        self.port, self.delay = urlsplit(url).port, delay
        self.url = url.replace(f":{self.port}", f":{self.server_address[1]}")
        self.turn = threading.Lock() if in_turn else None
        self.faults: list[Fault] = []
        self.log: list[Exchange] = []
        # It may give a reply to a request, which the server then never gets.
        self.intercept: Callable[[bytes], bytes | None] = lambda _: None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def spoil(self, pattern: bytes, instead: bytes | None = b"") -> Fault:
        """Spoils the reply to the next request that matches."""
        self.faults.append(Fault(pattern, instead))
        return self.faults[-1]

    def hold(self, pattern: bytes) -> Fault:
        """Keeps the next request that matches from the server, until its `release` is set."""
        self.faults.append(Fault(pattern, None, release=threading.Event()))
        return self.faults[-1]


class Link(BaseRequestHandler):
    server: Proxy
    fault: Fault | None = None
    exchange: Exchange | None = None
    is_asked = has_turn = False

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as far:
            for end in (far, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.forward, args=(far,), daemon=True).start()
            while reply := far.recv(1 << 18):
                self.end_turn()
                if self.fault:
                    self.fault.reply = self.fault.reply or reply
                if self.fault and self.fault.instead is not None:
                    self.request.sendall(self.fault.instead)
                    break
                # A real distance would delay this too, but the client did not have to ask for it.
                if self.is_asked and not reply.startswith(b"HTTP/1.1 100"):
                    self.is_asked = False
                    time.sleep(self.server.delay)
                    if self.exchange:
                        self.exchange.end = time.monotonic()
                if not self.fault:
                    self.request.sendall(reply)
        self.end_turn()
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)

    def end_turn(self) -> None:
        if self.server.turn and self.has_turn:
            self.has_turn = False
            self.server.turn.release()

    def forward(self, far: socket.socket) -> None:
        with suppress(OSError):
            while data := self.request.recv(1 << 18):
                if reply := self.server.intercept(data):
                    self.request.sendall(reply)
                    continue
                if line := REQUEST.match(data):
                    self.exchange = Exchange(line[1].decode(), line[2].decode(), time.monotonic())
                    self.server.log.append(self.exchange)
                    if self.server.turn:
                        self.has_turn = self.server.turn.acquire(timeout=30)
                for fault in self.server.faults:
                    is_due = not fault.has_struck and (not fault.after or fault.after.has_struck)
                    if is_due and re.search(fault.pattern, data, re.DOTALL):
                        fault.has_struck, self.fault = True, fault
                        if fault.release:
                            fault.release.wait()
                self.is_asked = True
                far.sendall(data)
        # A held request has outlived its client, and the server must still get to answer it.
        while self.fault and self.fault.release and not self.fault.reply and far.fileno() >= 0:
            time.sleep(0.02)
        with suppress(OSError):
            far.shutdown(socket.SHUT_RDWR)


def round_trips(exchanges: list[Exchange]) -> int:
    """The length of the longest chain in which each request began after the last was answered."""
    count, now = 0, 0.0
    for exchange in sorted(exchanges, key=lambda exchange: exchange.end):
        if exchange.start >= now:
            count, now = count + 1, exchange.end
    return count

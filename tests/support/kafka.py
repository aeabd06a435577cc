"""A real Kafka broker on loopback: one KRaft node, run from its Maven jars."""

import base64
import signal
import subprocess
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from support import maven
from support.servers.process import FRUGAL, HOST, free_ports, java

ARTIFACTS = ("org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36")
STARTED = b"Kafka Server started"

ONE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    # Messages may carry any timestamp without being deleted for their age.
    "log.retention.ms": "-1",
    # The default, 128 MiB, would take much of a small heap.
    "log.cleaner.dedupe.buffer.size": str(4 << 20),
}


class Broker:
    """A broker that keeps its data and its log in `folder`. As a context manager, it runs.

    `address` is its plaintext listener. Each of `protocols`, such as SASL_SSL, gets another, in
    `addresses`, and NAME:PROTOCOL gives that one a name of its own. `settings` go into
    server.properties, and `classes` on the class path. Ports and data outlast a restart.
    """

    def __init__(
        self,
        folder: Path,
        *,
        heap: str = "384m",
        port: int | None = None,
        protocols: tuple[str, ...] = (),
        settings: Mapping[str, str] | None = None,
        java_options: tuple[str, ...] = FRUGAL,
        classes: tuple[Path, ...] = (),
    ) -> None:
        listed = ("PLAINTEXT", "CONTROLLER:PLAINTEXT", *protocols)
        names = {each.split(":")[0]: each.split(":")[-1] for each in listed}
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        ports["PLAINTEXT"] = port or ports["PLAINTEXT"]
        self.addresses = {name: f"{HOST}:{number}" for name, number in ports.items()}
        self.address = self.addresses["PLAINTEXT"]
        self.folder = folder.resolve()
        self.log = self.folder / "broker.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._java_options = (f"-Xmx{heap}", *java_options)
        self._classes = classes

        listeners = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        own = {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                f"{name}:{protocol}" for name, protocol in names.items()
            ),
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "log.dirs": str(self.folder / "data"),
        }
        lines = (
            f"{key}={value}\n" for key, value in {**ONE_NODE, **own, **(settings or {})}.items()
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        self._properties = self.folder / "server.properties"
        self._properties.write_text("".join(lines))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(kill=True)

    def start(self) -> None:
        """Returns once the broker takes requests."""
        if not (self.folder / "data" / "meta.properties").exists():
            self._format()
        with self.log.open("wb") as log:
            command = self._java("kafka.Kafka", str(self._properties))
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 180
            while STARTED not in self.log.read_bytes():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-4000:]}")
                time.sleep(0.1)
        except BaseException:
            self.stop(kill=True)
            raise

    def stop(self, *, kill: bool = False) -> None:
        """Shuts the broker down in order, or with `kill` as a crash would."""
        if self.process:
            self.process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
            self.process.wait(timeout=120)
            self.process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def _java(self, *args: str) -> list[str]:
        return java([*maven.jars(*ARTIFACTS), *self._classes], *self._java_options, *args)

    def _format(self) -> None:
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        options = (f"--cluster-id={cluster}", f"--config={self._properties}")
        command = self._java("kafka.tools.StorageTool", "format", *options)
        done = subprocess.run(command, capture_output=True, text=True, timeout=180)
        if done.returncode:
            raise RuntimeError(f"Kafka did not format its storage:\n{done.stdout}{done.stderr}")

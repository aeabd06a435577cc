"""Object stores: SeaweedFS, for S3 and an Iceberg REST catalog, and Azurite, for Azure's blobs."""

import base64
import hmac
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import formatdate
from http.client import HTTPConnection
from pathlib import Path

from support.servers.process import HOST, TOOLS, free_ports, listens, made, program, running

REGION = "us-east-1"
SEAWEED_PORTS = [
    *(
        f"{part}.port{grpc}"
        for part in ("master", "volume", "filer", "s3")
        for grpc in ("", ".grpc")
    ),
    "s3.port.iceberg",
]


def _put(port: int, path: str, headers: dict[str, str], body: bytes = b"") -> None:
    """Makes something, unless it exists."""
    connection = HTTPConnection(HOST, port, timeout=30)
    try:
        connection.request("PUT", path, body, headers)
        response = connection.getresponse()
        if response.status not in (200, 201, 409):
            raise RuntimeError(f"PUT {path} gave {response.status}: {response.read()!r}")
    finally:
        connection.close()


@dataclass(frozen=True)
class Seaweed:
    s3: str
    rest: str
    key: str = "calve"
    secret: str = "calve-secret"
    bucket: str = "lake"
    table_bucket: str = "tables"

    @property
    def s3_properties(self) -> dict[str, str]:
        return {
            "s3.endpoint": self.s3,
            "s3.region": REGION,
            "s3.access-key-id": self.key,
            "s3.secret-access-key": self.secret,
        }

    @property
    def rest_properties(self) -> dict[str, str]:
        return {
            "uri": self.rest,
            "prefix": self.table_bucket,
            "warehouse": f"s3://{self.table_bucket}/",
            "rest.sigv4-enabled": "true",
            "rest.signing-name": "s3",
            "rest.signing-region": REGION,
            "client.region": REGION,
            "client.access-key-id": self.key,
            "client.secret-access-key": self.secret,
            **self.s3_properties,
        }


@contextmanager
def seaweed(folder: Path) -> Iterator[Seaweed]:
    # Kafka's users import this package too, and need not load botocore.
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    folder = made(folder)
    ports = dict(zip(SEAWEED_PORTS, free_ports(len(SEAWEED_PORTS)), strict=True))
    it = Seaweed(f"http://{HOST}:{ports['s3.port']}", f"http://{HOST}:{ports['s3.port.iceberg']}")
    flags = {
        "dir": made(folder / "data"),
        "ip": HOST,
        "ip.bind": HOST,
        "s3": "true",
        "s3.ip.bind": HOST,
        # Relative, as a socket's path has about 100 bytes.
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
        "master.telemetry": "false",
        # Each bucket takes several volumes, which use disk only as they fill.
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 1000,
        "volume.minFreeSpace": "100MiB",
        **ports,
    }

    def put(path: str, body: bytes = b"") -> None:
        request = AWSRequest("PUT", it.s3 + path, data=body)
        S3SigV4Auth(Credentials(it.key, it.secret), "s3", REGION).add_auth(request)
        _put(ports["s3.port"], path, dict(request.headers), body)

    def ready() -> bool:
        put(f"/{it.bucket}")
        put("/buckets", json.dumps({"name": it.table_bucket}).encode())
        # Buckets can be made some time before the filer can store a file.
        put(f"/{it.bucket}/ready", bytes(4096))
        # A new master may stall for 15 s after a bucket's first volume, and writes then fail.
        return (folder / f"data/{it.bucket}_2.dat").exists() and listens(ports["s3.port.iceberg"])

    weed = program("weed", TOOLS / "seaweedfs/bin")
    command = [str(weed), f"-logdir={folder}", "server", *(f"-{k}={v}" for k, v in flags.items())]
    env = {"HOME": str(folder), "AWS_ACCESS_KEY_ID": it.key, "AWS_SECRET_ACCESS_KEY": it.secret}
    with running("SeaweedFS", command, folder, ready, env=env):
        yield it


@dataclass(frozen=True)
class Azurite:
    endpoint: str
    account: str
    key: str = base64.b64encode(b"calve-secret").decode()
    container: str = "lake"

    @property
    def connection_string(self) -> str:
        return (
            f"DefaultEndpointsProtocol=http;AccountName={self.account};"
            f"AccountKey={self.key};BlobEndpoint={self.endpoint};"
        )


@contextmanager
def azurite(folder: Path) -> Iterator[Azurite]:
    folder, (port,), account = made(folder), free_ports(1), "calve"
    it = Azurite(f"http://{HOST}:{port}/{account}", account)

    def ready() -> bool:
        path = f"/{account}/{it.container}"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        # The empty lines stand for the eleven standard headers that a shared key signs.
        lines = ["PUT", *[""] * 11, *map(":".join, headers.items())]
        text = "\n".join([*lines, f"/{account}{path}", "restype:container"])
        digest = hmac.digest(base64.b64decode(it.key), text.encode(), "sha256")
        headers["Authorization"] = f"SharedKey {account}:{base64.b64encode(digest).decode()}"
        _put(port, f"{path}?restype=container", headers)
        return True

    command = [
        str(program("azurite-blob", TOOLS / "azurite/node_modules/.bin")),
        *("--blobHost", HOST, "--blobPort", str(port), "--location", str(folder)),
        *("--disableTelemetry", "--skipApiVersionCheck"),
    ]
    env = {**os.environ, "AZURITE_ACCOUNTS": f"{account}:{it.key}"}
    with running("Azurite", command, folder, ready, env=env):
        yield it

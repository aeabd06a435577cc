"""Every store and every catalog. A server starts when a test first needs it."""

import os
import uuid
from contextlib import ExitStack
from functools import cache

import boto3
import pytest
from hive_metastore.ThriftHiveMetastore import Client
from hive_metastore.ttypes import GetTableRequest
from pyarrow.fs import AzureFileSystem
from support import servers
from support.fakes.bucket import Bucket
from support.fakes.rest import Rest
from support.proxy import Proxy

pytest.register_assert_rewrite("places")
from places import Place  # noqa: E402

STORES = ["s3", "gcs", "azure", "hdfs"]
CATALOGS = ["sqlite", "postgres", "hive3", "hive4", "rest", "oauth-rest"]


@pytest.fixture(autouse=True)
def pyiceberg_reaches_hive4(monkeypatch):
    """PyIceberg calls `get_table`, which Hive 4.0.1 dropped for `get_table_req`."""

    def get_table(client, dbname, tbl_name):
        return client.get_table_req(GetTableRequest(dbname, tbl_name)).table

    monkeypatch.setattr(Client, "get_table", get_table)


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    """No client may find the user's own accounts, or ask a cloud for one."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "PYICEBERG_", "HADOOP_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    starters = {
        "seaweed": servers.seaweed,
        "azurite": servers.azurite,
        "hdfs": servers.hdfs,
        "postgres": servers.postgres,
        "hive3": lambda folder: servers.metastore(folder, 3, txn_timeout=10),
        "hive4": lambda folder: servers.metastore(folder, 4, txn_timeout=10),
    }
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(starters[name](tmp_path_factory.mktemp(name))))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def proxy(stack):
    return lambda url, **options: stack.enter_context(Proxy(url, **options))


@pytest.fixture
def bucket(stack):
    return stack.enter_context(Bucket())


@pytest.fixture
def rest(stack, tmp_path):
    return stack.enter_context(Rest((tmp_path / "w").as_uri()))


@pytest.fixture
def place(request, calve, server):
    """Gives a table that does not exist yet, in a namespace of its own."""
    space = f"n{uuid.uuid4().hex[:12]}"

    def key(location):
        return location.split("/", 3)[3]

    def in_store(root, properties, fetch):
        return Place(calve, f"{root}/{space}/t", properties, fetch)

    def s3():
        it = server("seaweed")
        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=it.s3,
            aws_access_key_id=it.key,
            aws_secret_access_key=it.secret,
        )
        return in_store(
            "s3://lake",
            it.s3_properties,
            lambda at: client.get_object(Bucket="lake", Key=key(at))["Body"].read(),
        )

    def gcs():
        it = request.getfixturevalue("bucket")
        it.admits = lambda asked: asked.headers["Authorization"] == "Bearer calve-secret"
        properties = {"gcs.service.host": it.url, "gcs.oauth2.token": "calve-secret"}
        return in_store("gs://lake", properties, lambda at: it.objects[key(at)][0])

    def azure():
        it = server("azurite")
        host = it.endpoint.split("/")[2]
        files = AzureFileSystem(
            it.account,
            account_key=it.key,
            blob_storage_authority=host,
            dfs_storage_authority=host,
            blob_storage_scheme="http",
            dfs_storage_scheme="http",
        )
        root, properties = (
            "abfss://lake@calve.dfs.core.windows.net",
            {"adls.connection-string": it.connection_string},
        )
        return in_store(
            root, properties, lambda at: files.open_input_file(f"lake/{key(at)}").read()
        )

    def hdfs():
        files = request.getfixturevalue("spark").read.format("binaryFile")
        return in_store(server("hdfs").url, {}, lambda at: bytes(files.load(at).first().content))

    def make(kind):
        warehouse = {"warehouse": (calve.folder / "w").as_uri()}
        match kind:
            case "sqlite":
                properties = {"uri": f"sqlite:///{calve.folder}/catalog.db"} | warehouse
            case "postgres":
                properties = {"uri": server(kind).url.replace(":", "+psycopg2:", 1)} | warehouse
            case "hive3" | "hive4":
                properties = {"uri": server(kind).uri}
            case "rest":
                # Its catalog loses commits that overlap, and PyIceberg would not notice.
                it = server("seaweed")
                link = request.getfixturevalue("proxy")(it.rest, in_turn=True)
                properties = it.rest_properties | {"uri": link.url}
            case "oauth-rest":
                properties = request.getfixturevalue("rest").properties
            case _:
                return {"s3": s3, "gcs": gcs, "azure": azure, "hdfs": hdfs}[kind]()
        return Place(calve, f"{space}.t", properties)

    return make


@pytest.fixture(params=STORES)
def stored(request, place):
    return place(request.param)


@pytest.fixture(params=CATALOGS)
def named(request, place):
    return place(request.param)


@pytest.fixture(params=STORES + CATALOGS)
def anywhere(request, place):
    return place(request.param)

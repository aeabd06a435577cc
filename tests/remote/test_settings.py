"""How stores and catalogs are named and signed in to, and what is said when that fails."""

from contextlib import closing
from hashlib import sha1

import psycopg2
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from places import SECRET, Place, s3_properties
from support import web
from support.fakes.base import Fake
from support.fakes.bucket import xml
from support.fakes.rest import error
from support.servers.process import free_ports


def test_pyicebergs_file_and_variables_name_catalogs(calve, place, monkeypatch):
    table = place("sqlite")
    uri, warehouse = table.properties["uri"], table.properties["warehouse"]
    text = (
        f"\ufeffcatalog:\r\n  default:\r\n    uri: {uri}\r\n    warehouse: {warehouse}  # local\r\n"
    )
    calve.write("home/.pyiceberg.yaml", text)
    monkeypatch.setenv("PYICEBERG_HOME", str(calve.folder / "home"))
    Place(calve, table.table, {}).append([1])
    assert table.ids() == [1]
    assert "no catalog" in calve.fails("read", table.table, "--catalog", "prod", code=2)

    other = place("rest")
    for key, value in other.properties.items():
        name = key.upper().replace(".", "__").replace("-", "_")
        monkeypatch.setenv(f"PYICEBERG_CATALOG__PROD__{name}", value)
    Place(calve, other.table, {}).append([2], "--catalog", "prod")
    assert other.ids() == [2]


@pytest.mark.parametrize("way", ["variables", "profile", "process"])
def test_aws_credentials_are_found_where_its_tools_keep_them(place, calve, monkeypatch, way):
    table = place("s3")
    monkeypatch.setenv("AWS_ENDPOINT_URL", table.properties["s3.endpoint"])
    if way == "variables":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "calve")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "calve-secret")
    else:
        monkeypatch.setenv("AWS_PROFILE", way)
    calve.write("keys.json", '{"Version":1,"AccessKeyId":"calve","SecretAccessKey":"calve-secret"}')
    calve.write("aws-config", "[profile process]\ncredential_process = cat keys.json\n")
    calve.write(
        "aws-credentials",
        "[profile]\naws_access_key_id=calve\naws_secret_access_key=calve-secret\n",
    )
    Place(calve, table.table, {}).append([1])
    assert table.ids() == [1]


@pytest.mark.parametrize("way", ["web identity", "sso"])
def test_aws_hands_out_keys_for_a_token(calve, bucket, stack, monkeypatch, way):
    def answer(asked):
        if asked.headers["x-amz-sso_bearer_token"] == "signed-in":
            keys = {"accessKeyId": "a", "secretAccessKey": "b", "sessionToken": way}
            return 200, {"roleCredentials": keys | {"expiration": 4_000_000_000_000}}
        assert b"WebIdentityToken=signed-in" in asked.body
        keys = xml(
            "Credentials",
            AccessKeyId="a",
            SecretAccessKey="b",
            SessionToken=way,
            Expiration="2100-01-01T00:00:00Z",
        )
        return 200, xml(
            "AssumeRoleWithWebIdentityResponse", xml("AssumeRoleWithWebIdentityResult", keys)
        )

    variables = {"HOME": calve.folder, "AWS_ENDPOINT_URL": stack.enter_context(Fake(answer)).url}
    if way == "sso":
        portal = "http://127.0.0.1/start"
        profile = f"sso_start_url={portal}\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=r"
        calve.write("aws-config", f"[default]\n{profile}\n")
        cached = '{"accessToken": "signed-in", "expiresAt": "2100-01-01T00:00:00Z"}'
        calve.write(f".aws/sso/cache/{sha1(portal.encode()).hexdigest()}.json", cached)
    else:
        variables["AWS_WEB_IDENTITY_TOKEN_FILE"] = calve.write("token", "signed-in")
        variables["AWS_ROLE_ARN"] = "arn:aws:iam::1:role/r"
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    bucket.admits = lambda asked: asked.headers["x-amz-security-token"] == way
    Place(calve, "s3://lake/t", {"s3.endpoint": bucket.url}).append([1])
    assert "t/metadata/v1.metadata.json" in bucket.objects


def test_s3s_other_schemes_name_the_same_table(place):
    table = place("s3")
    for id, scheme in enumerate(["s3a", "s3", "s3n"]):
        table.at(table.table.replace("s3", scheme, 1)).append([id])
    assert table.ids() == [0, 1, 2]


def test_an_hdfs_name_service(place, server, monkeypatch):
    table, cluster = place("hdfs"), server("hdfs")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(cluster.conf))
    by_name, fetch = table.at(table.table.replace(cluster.url, "hdfs://mycluster")), table.fetch
    by_name.fetch = lambda at: fetch(at.replace("hdfs://mycluster", cluster.url))
    by_name.append([1])
    assert by_name.ids() == [1] and by_name.other().location() == by_name.table


def test_a_web_server_gives_tables_and_input_and_takes_nothing(calve, stack):
    calve.run("ingest", calve.write("www/a.csv", "id\n1\n2\n"), "www/t")
    url, _ = stack.enter_context(web.static_host(calve.folder / "www"))
    calve.run("ingest", f"{url}a.csv", "copy")
    assert calve.rows("copy") == calve.rows(f"{url}t") == [{"id": 1}, {"id": 2}]
    assert "read-only" in calve.fails("ingest", "www/a.csv", f"{url}t", code=2)
    assert "nothing.csv" in calve.fails("ingest", f"{url}nothing.csv", "copy")


def test_a_folder_in_a_store_is_input(calve, bucket):
    for key, content in {
        "in/a.csv": b"id\n1\n",
        "in/b/c.csv": b"id\n2\n",
        "in/_SUCCESS": b"x",
    }.items():
        bucket.put(key, content)
    calve.run("ingest", "s3://lake/in", "t", *Place(calve, "", s3_properties(bucket.url)).flags)
    assert calve.rows("t") == [{"id": 1}, {"id": 2}]


def test_an_object_is_read_again_for_a_date_that_shows_the_order(calve, bucket):
    bucket.put(
        "a.csv", b"day,pad\n" + (b"03/04/2026," + b"x" * 4000 + b"\n") * 20_000 + b"25/04/2026,x\n"
    )
    calve.run("create", "t", "--schema", "day date")
    flags = Place(calve, "", s3_properties(bucket.url)).flags
    calve.run("ingest", "s3://lake/a.csv", "t", "--ignore-unknown", *flags)
    assert {row["day"] for row in calve.rows("t")} == {"2026-04-03", "2026-04-25"}


def test_rest_namespaces_nest_and_come_in_pages(place, rest):
    table, names = place("oauth-rest"), ["a.b.c.t", "a.b.t", "a.b.u", "a.x y.t", "z.t"]
    for name in names:
        table.at(name).append([1])
    assert (
        table.calve.run("list", *table.flags).stdout.decode().replace("`", "").splitlines() == names
    )
    assert table.at("a.b").run("list").stdout.decode().split() == names[:3]
    assert table.at("a.b.c.t").ids() == [1]
    token = {"uri": rest.url, "warehouse": "main", "token": next(iter(rest.tokens))}
    assert Place(table.calve, "z.t", token).json("read") == [{"id": 1}]


@pytest.mark.parametrize("kind", ["hive3", "hive4"])
def test_the_metastores_record_is_the_one_that_pyiceberg_writes(place, kind):
    table = place(kind)
    table.ingest([{"id": 1, "tags": ["a"], "at": {"day": "2026-01-02"}}])
    table.ingest([{"id": 2, "price": 1.5}], "--evolve")
    catalog, space = table.catalog(), table.table[:-2]
    catalog.create_table(f"{space}.twin", table.other().schema())
    with catalog._client as client:
        ours, theirs = (catalog._get_hive_table(client, space, name) for name in ("t", "twin"))
    assert ours.sd.cols == theirs.sd.cols and ours.tableType == theirs.tableType
    for part in ("inputFormat", "outputFormat"):
        assert getattr(ours.sd, part) == getattr(theirs.sd, part)
    assert ours.parameters["table_type"] == "ICEBERG" and ours.parameters["EXTERNAL"] == "TRUE"
    assert ours.parameters["numRows"] == "2"


def test_a_lock_free_table_takes_no_lock(place, proxy):
    table = place("hive4")
    table.append([1], "--property", "engine.hive.lock-enabled=false")
    link = proxy(table.properties["uri"])
    lock = link.spoil(b"\x04lock")
    table.but({"uri": link.url}).append([2])
    assert table.ids() == [1, 2] and not lock.has_struck


def test_a_locked_commit_does_without_a_condition_that_the_metastore_fails_on(place, proxy):
    """Hive 4.0 fails so on Derby."""
    table, refused = place("hive4"), []
    table.append([1])
    link = proxy(table.properties["uri"])

    def throw(call):
        if b"expected_parameter" not in call:
            return None
        refused.append(call)
        # A reply with the call's name and number, whose field 2 is a `MetaException`.
        name_and_number = call[4 : 12 + int.from_bytes(call[4:8])]
        return b"\x80\1\0\2" + name_and_number + b"\x0c\0\2\x0b\0\1\0\0\0\5Derby\0\0"

    link.intercept = throw
    table.but({"uri": link.url}).append([2])
    assert table.ids() == [1, 2] and len(refused) == 1


WRONG = "wrong-calve-secret"


@pytest.mark.parametrize(
    ("kind", "key", "words"),
    [
        ("s3", "s3.secret-access-key", "refused the credentials"),
        ("gcs", "gcs.oauth2.token", "refused the credentials"),
        ("oauth-rest", "credential", "refused the credentials"),
        ("postgres", "jdbc.password", "password authentication failed"),
    ],
)
def test_a_wrong_password(place, kind, key, words):
    wrong = f"etl:{WRONG}" if key == "credential" else WRONG
    assert words in place(kind).but({key: wrong}).append([1], code=1)


def test_a_signed_request_has_botocores_signature(calve, rest):
    signer, answer = SigV4Auth(Credentials("calve", SECRET), "glue", "eu-north-1"), rest.answer
    rest.tokens["signed"] = float("inf")

    def check(asked):
        *_, names, given = (
            part.split("=")[1] for part in asked.headers["Authorization"].split(",")
        )
        headers = {name: asked.headers[name] for name in names.split(";")}
        twin = AWSRequest(asked.method, rest.url + asked.target, headers, asked.body)
        twin.context["timestamp"] = asked.headers["x-amz-date"]
        text = signer.string_to_sign(twin, signer.canonical_request(twin))
        if signer.signature(text, twin) != given:
            return error(403, "ForbiddenException")
        asked.headers.replace_header("Authorization", "Bearer signed")
        return answer(asked)

    rest.answer = check
    signing = {"sigv4-enabled": "true", "signing-name": "glue", "signing-region": "eu-north-1"}
    properties = {f"rest.{key}": value for key, value in signing.items()}
    properties |= {"uri": rest.url, "warehouse": "main", "client.access-key-id": "calve"}
    table = Place(calve, "a.b c.t", properties | {"client.secret-access-key": SECRET})
    table.append([1])
    assert table.json("read") == [{"id": 1}]
    assert "denied access" in table.but({"client.secret-access-key": WRONG}).append([2], code=1)


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_a_missing_bucket(place, kind):
    table = place(kind)
    table = table.at(table.table.replace("//lake", "//pond"))
    assert "no bucket pond" in table.run("read", code=1).stderr


@pytest.mark.parametrize(
    "address",
    ["s3", "hdfs://{}/t", "http://{}", "thrift://{}", "postgresql://u:calve-secret@{}/db"],
)
def test_an_unreachable_host(calve, address):
    host = f"127.0.0.1:{free_ports(1)[0]}"
    if address == "s3":
        table = Place(calve, "s3://lake/t", s3_properties(f"http://{host}"))
    elif address.startswith("hdfs"):
        table = Place(calve, address.format(host), {})
    else:
        table = Place(calve, "db.t", {"uri": address.format(host)})
    said = table.append([1], code=1)
    assert "cannot be reached" in said and host in said


@pytest.mark.parametrize(
    ("properties", "name"),
    [
        ({"uri": "thrift://127.0.0.1:1", "hive.kerberos-authentication": "true"}, "Kerberos"),
        ({"uri": "http://127.0.0.1:1", "rest.auth.type": "google"}, "google"),
        ({"uri": "http://127.0.0.1:1", "ssl.client.cert": "a.pem"}, "client certificate"),
        ({"uri": "mysql://u:calve-secret@127.0.0.1:1/db"}, "mysql"),
        ({"warehouse": "w", "type": "dynamodb"}, "dynamodb"),
    ],
)
def test_what_calve_lacks_is_refused_by_name(calve, properties, name):
    assert name in Place(calve, "db.t", properties).run("read", code=1).stderr


def test_a_jdbc_urls_parameters_are_honoured_and_never_shown(place, server):
    table, url = place("postgres"), server("postgres").url
    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute("create schema own")
        jdbc = f"jdbc:postgresql://{url.split('@')[1]}?user=calve&password=calve-secret"
        table.but({"uri": f"{jdbc}&currentSchema=own"}).append([1])
        cursor.execute("select table_name from own.iceberg_tables")
        assert cursor.fetchall() == [("t",)]
    assert "TLS" in table.but({"uri": f"{jdbc}&ssl=true"}).append([1], code=1)
    assert "password" in table.but({"uri": jdbc.replace("=calve&", "=me@srv&")}).append([1], code=1)


def test_a_sql_catalog_refuses_a_namespace_that_it_could_not_find_again(place, calve):
    flags = ["--catalog", place("sqlite").properties["uri"]]
    assert "a dot separates" in calve.fails("sql", *flags, "create database `x.y`")


def test_a_location_is_absolute_and_holds_no_secret(place, calve):
    table = place("sqlite")
    assert "password" in table.append([1], "--location", "s3a://k:calve-secret@lake/t", code=2)
    table.append([1], "--location", "own/t")
    assert table.other().location() == (calve.folder / "own/t").as_uri()

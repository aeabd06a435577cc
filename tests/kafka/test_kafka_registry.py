"""Finding a message's schema in a registry: framing, contexts, references, sign-in and outages."""

import json
import math
import ssl
import time
from uuid import UUID

import kafka_security
import pytest
from avro_cases import encode, record
from cryptography.hazmat.primitives import serialization
from kafka_jobs import OFTEN
from protobuf_files import indexes
from support.registry import Registry
from typed_tables import Loader

EVENT = record("Event", id="long")
CLIENT, SECRET = "reader", "brash-ice"


@pytest.fixture
def topic(new_topic):
    return new_topic(partitions=1)


@pytest.fixture
def loader(start, topic, table, letters, registry):
    return Loader(start, topic, table, letters, "--format=avro", "--schema-registry", registry.url)


@pytest.fixture
def follow(start, topic, table, letters, loader):
    """Starts a job that runs until it is stopped."""
    command = ("ingest", topic.url, table, *loader.flags, *OFTEN, "--dead-letter", letters)
    return lambda *flags: start(*command, *flags)


@pytest.fixture
def send(topic, registry):
    """Produces a record with a schema of its own, which the job has yet to ask for."""
    return lambda id: topic.send([registry.add(EVENT).prefix + encode("long", id)])


def settings(**values):
    return [f"-Xschema.registry.{key.replace('_', '.')}={value}" for key, value in values.items()]


def oauth(registry, **changes):
    own = {"issuer_endpoint_url": registry.token_url, "client_id": CLIENT, "client_secret": SECRET}
    return settings(**{f"bearer_auth_{key}": value for key, value in (own | changes).items()})


def test_the_registry_says_how_each_message_is_encoded(loader, topic, registry):
    avro = registry.add(EVENT)
    protobuf = registry.add('syntax = "proto3"; message Event { int64 id = 1; }', type="PROTOBUF")
    described = registry.add({"type": "object"}, type="JSON")
    for _ in range(2):
        topic.send([avro.prefix + b"\2", protobuf.prefix + b"\0\x08\2"])
        topic.send([described.prefix + b'{"id": 3}'])
    loader.run()
    loader.table.assert_holds([1, 2, 3] * 2)
    assert len(registry.requests) == 3
    assert all(f"subject={topic.name}-value" in path for path in registry.requests)


@pytest.mark.parametrize("has_registry", [False, True])
def test_json_loses_its_framing(start, topic, table, registry, has_registry):
    schema = registry.add({"type": "object"}, type="JSON")
    messages = [json.dumps({"id": id, "day": "2024-02-29"}).encode() for id in range(4)]
    topic.send([schema.prefix + messages[0], schema.guid_prefix + messages[1], messages[2]])
    topic.send([messages[3]], headers={"__value_schema_id": schema.guid_prefix})
    flags = ("--schema-registry", registry.url) * has_registry
    start("ingest", topic.url, table, "--until-end", "--format=json", *flags).ends()
    assert table.select("id, typeof(day)") == [(id, "DATE") for id in range(4)]


def test_a_header_wins_over_the_prefix(loader, topic, registry):
    other = registry.add(record("Other", id="string"))
    schema = registry.add(record("Event", pad="int", a="int", b="int", c="int", d="int", id="long"))
    text = 'syntax = "proto3"; message First {} message Second { int64 id = 1; }'
    protobuf = registry.add(text, type="PROTOBUF")

    def send(message, *values):
        topic.send([message], headers=[("__value_schema_id", value) for value in values])

    def body(id):
        """It starts as a message of the other schema would."""
        return other.prefix + encode("long", id)

    send(body(1), schema.prefix)
    send(body(2), schema.guid_prefix)
    send(body(3), other.prefix, schema.prefix)
    send(schema.prefix + body(4), None)
    send(schema.guid_prefix + body(5))
    send(b"\x08\6", protobuf.guid_prefix + indexes(1))
    send(b"", protobuf.prefix + indexes(1))
    loader.run("--schema", "id long", "--ignore-unknown")
    loader.table.assert_holds(range(7))


def test_junk_is_a_dead_letter(loader, topic, send):
    unknown = b"\1" + UUID(int=5).bytes
    junk = [b"\0\x80\0\0\0\2", b"\0\xff\xff\xff\xff\2", b"\0\0\0\1\0\2", b"\0\0\0\0\0\2"]
    junk += [unknown + b"\2", unknown[:9], b"\0\0\0", b"\2\0\0\0\1\2", b""]
    headers = [unknown, b"\0\x80\0\0\0", b"\0\0", b"1", b""]
    topic.send(junk)
    for header in headers:
        topic.send([b"\2"], headers={"__value_schema_id": header})
    send(1)
    assert [*loader.rejects()] == [*range(len(junk) + len(headers))]
    loader.table.assert_holds([1])


def test_an_id_is_looked_up_under_its_topics_subject(start, new_topic, registry, table, prefix):
    """Each context has its own schema 1."""
    for context, field in ("", "plain"), (":.eu:", "eu"), (":.us:", "us"):
        topic = new_topic(field, partitions=1)
        schema = registry.add(record("Event", **{field: "int"}), f"{context}{topic.name}-value")
        assert schema.id == 1
        topic.send([schema.prefix + b"\2"])
    flags = ("--format=avro", "--schema-registry", registry.url, "--until-end", "--evolve")
    start("ingest", f"kafka://{topic.address}/{prefix}-*", table, *flags).ends()
    assert table.select("plain, eu, us") == [(1, None, None), (None, 1, None), (None, None, 1)]


def test_a_keys_id_is_looked_up_under_the_keys_subject(loader, topic, registry):
    value = registry.add(record("Event", id="long", name="string"), f"{topic.name}-value")
    key = registry.add(EVENT, f":.keys:{topic.name}-key")
    assert key.id == value.id
    topic.send([value.prefix + b"\2\0", value.prefix + b"\4\0"])
    topic.send([None], key=key.prefix + b"\2")
    loader.run("--mode=upsert", "--key=id")
    loader.table.assert_holds([2])


def test_a_url_may_name_a_context(start, topic, table, registry):
    """The subject is named after the record, so the topic's subject does not lead to it."""
    registry.add(record("Event", wrong="long"), f"{topic.name}-value")
    topic.send([registry.add(EVENT, ":.eu:shop.Event").prefix + b"\2"])
    flags = ("--format=avro", "--schema-registry", f"{registry.url}/contexts/.eu")
    start("ingest", topic.url, table, "--until-end", *flags).ends()
    table.assert_holds([1])


def test_references(loader, topic, registry):
    """Two references share a third, whose version is deleted and is not the latest."""
    money = registry.add(record("shop.Money", cents="long"), "shop/money")
    money.is_deleted = True
    registry.add(record("shop.Money", units="string"), "shop/money")
    shared = [money.reference("shop.Money")]
    line = registry.add(record("shop.Line", price="Money"), "line", references=shared)
    tip = registry.add(record("Tip", amount="shop.Money"), "tip", references=shared)
    references = [line.reference("shop.Line"), tip.reference("Tip") | {"version": -1}]
    order = registry.add(record("Order", line="shop.Line", tip="Tip"), references=references)
    topic.send([order.prefix + b"\2\4"])
    loader.run()
    assert loader.rows() == [{"line": {"price": {"cents": 1}}, "tip": {"amount": {"cents": 2}}}]


@pytest.mark.parametrize("named_by", ["prefix", "guid_prefix"])
def test_references_are_in_their_parents_context(loader, topic, registry, named_by):
    registry.add(record("Money", wrong="long"), "money")
    registry.add(record("Line", wrong="long"), "line")
    money = registry.add(record("Money", cents="long"), ":.eu:money").reference("Money")
    line = registry.add(record("Line", price="Money"), ":.eu:line", references=[money])
    subject, references = f":.eu:{topic.name}-value", [line.reference("Line")]
    order = registry.add(record("Order", line="Line"), subject, references=references)
    topic.send([getattr(order, named_by) + b"\2"])
    loader.run()
    assert loader.rows() == [{"line": {"price": {"cents": 1}}}]


def test_references_in_a_circle_end(loader, topic, registry):
    first = registry.add(record("First", id="long"), "first")
    second = registry.add(record("Second", id="long"), "second", references=[])
    first.references, second.references = [second.reference("Second")], [first.reference("First")]
    schema = registry.add(record("Event", a="First"), references=[first.reference("First")])
    topic.send([schema.prefix + b"\2"])
    loader.run()
    assert loader.rows() == [{"a": {"id": 1}}]


@pytest.mark.parametrize(("status", "route"), [(503, "/ids/"), (429, "/ids/"), (500, "/subjects/")])
def test_an_outage_is_no_bad_record(topic, table, letters, registry, follow, send, status, route):
    send(1)
    job = follow()
    job.fills(table, 1)

    registry.failure, registry.failing = status, route
    imported = registry.add(record("Unused", id="long"), "unused").reference("Unused")
    topic.send([registry.add(EVENT, references=[imported]).prefix + b"\4"])
    job.says(f"trying again: .*{status}")
    registry.failure = None
    job.fills(table, 2)
    job.stop()
    table.assert_holds([1, 2])
    assert letters.count() == 0


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_is_no_bad_record(loader, letters, registry, send, status):
    send(1)
    flags = ("--schema", "id long", "--dead-letter", letters)
    registry.failure = status
    assert f"HTTP status {status}" in loader.run(*flags, code=1)

    registry.failure = None
    loader.run(*flags)
    loader.table.assert_holds([1])
    assert letters.count() == 0


def test_the_password_is_used_and_not_printed(calve, loader, registry, send):
    registry.credentials = f"{CLIENT}:{SECRET}"
    send(1)
    assert "brash" not in loader.run(*settings(basic_auth_user_info="reader:brash-snow"), code=1)
    secret = calve.write("secret", registry.credentials)
    assert "brash" not in loader.run(*settings(basic_auth_user_info=f"file:{secret}"))
    loader.table.assert_holds([1])


def test_a_bearer_token_is_used_and_not_printed(loader, registry, send):
    registry.tokens = {SECRET: math.inf}
    registry.required_headers = {"target-sr-cluster": "lsrc-1", "Confluent-Identity-Pool-Id": "p-1"}
    send(1)
    flags = settings(bearer_auth_logical_cluster="lsrc-1", bearer_auth_identity_pool_id="p-1")
    assert "brash" not in loader.run(*flags, *settings(bearer_auth_token="brash-snow"), code=1)
    assert "brash" not in loader.run(*flags, *settings(bearer_auth_token=SECRET))
    loader.table.assert_holds([1])


def test_an_oauth_token_is_kept_until_it_is_revoked(table, letters, registry, follow, send):
    registry.tokens, registry.client, registry.scope = {}, f"{CLIENT}:{SECRET}", "read a&b"
    registry.required_headers = {"target-sr-cluster": "lsrc-1"}
    send(1)
    send(2)
    job = follow(*oauth(registry, scope=registry.scope, logical_cluster="lsrc-1"))
    job.fills(table, 2)
    assert registry.requests.count("/token") == 1

    registry.tokens = {}
    send(3)
    job.fills(table, 3)
    log = job.stop()
    assert SECRET not in log and "issued-" not in log
    assert letters.count() == 0


def test_an_expired_token_is_renewed_through_an_outage(table, letters, registry, follow, send):
    registry.tokens, registry.client, registry.token_seconds = {}, f"{CLIENT}:{SECRET}", 1
    send(1)
    job = follow(*oauth(registry))
    job.fills(table, 1)

    registry.failure, registry.failing = 503, "/token"
    job.until(lambda: time.monotonic() > max(registry.tokens.values()), "the token's end")
    send(2)
    job.says("trying again: .*503")
    registry.failure = None
    job.fills(table, 2)
    job.stop()
    assert letters.count() == 0


def test_a_refused_oauth_client_is_no_bad_record(loader, letters, registry, send):
    registry.tokens, registry.client = {}, f"{CLIENT}:{SECRET}"
    send(1)
    flags = ("--schema", "id long", "--dead-letter", letters)
    log = loader.run(*flags, *oauth(registry, client_secret="brash-snow"), code=1)
    assert "401" in log and "brash" not in log
    assert letters.count() == 0


def test_a_client_certificate(tmp_path, start, topic, table, letters, certificate):
    client = kafka_security.write_certificate(tmp_path)
    key = serialization.load_pem_private_key(client.key.read_bytes(), None)
    encryption = serialization.BestAvailableEncryption(SECRET.encode())
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    client.key.write_bytes(key.private_bytes(pem, pkcs8, encryption))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client.public)
    tls.load_cert_chain(certificate.both)
    tls.verify_mode = ssl.CERT_REQUIRED

    with Registry(tls) as registry:
        topic.send([registry.add(EVENT).prefix + b"\2"])
        flags = ("--format=avro", "--schema-registry", registry.url, "--dead-letter", letters)
        command = ("ingest", topic.url, table, "--until-end", "--schema", "id long", *flags)
        trust = settings(ssl_ca_location=certificate.public)
        identity = settings(ssl_certificate_location=client.public, ssl_key_location=client.key)
        password = settings(ssl_key_password=SECRET)
        for incomplete in (trust, identity + password):
            job = start(*command, *incomplete)
            job.says("error: |trying again: ")
            job.process.kill()
            job.process.wait()
        assert not registry.requests
        assert SECRET not in start(*command, *trust, *identity, *password).ends()
    table.assert_holds([1])
    assert letters.count() == 0

"""TLS, SASL and the other settings of -X."""

import base64
import json
import os
import time

import pytest
from confluent_kafka.admin import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from kafka_jobs import IDS
from kafka_security import PASSWORD, USER, write_certificate
from kafka_topics import results
from support.registry import Registry


@pytest.fixture(scope="module", autouse=True)
def scram_user(admin):
    for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
        info = ScramCredentialInfo(mechanism, 4096)
        user = UserScramCredentialUpsertion(USER, info, PASSWORD.encode())
        results(admin.alter_user_scram_credentials([user]))


@pytest.fixture
def load(broker, certificate, topic, table, start):
    """Loads ten records through the listener of a protocol, and gives the log."""
    topic.add(10)

    def run(protocol, settings, code=0, env=None):
        own = {"security.protocol": protocol, "ssl.ca.location": certificate.public}
        flags = (f"-X{key}={value}" for key, value in (own | settings).items())
        url = f"kafka://{broker.addresses[protocol]}/{topic.name}"
        job = start("ingest", url, table, *IDS, "--until-end", *flags, env=os.environ | (env or {}))
        return job.ends(code)

    return run


def sign_in(mechanism, password):
    return {"sasl.mechanism": mechanism, "sasl.username": USER, "sasl.password": password}


@pytest.mark.parametrize(
    ("protocol", "mechanism", "password"),
    [
        ("SASL_PLAINTEXT", "PLAIN", PASSWORD),
        ("SASL_PLAINTEXT", "SCRAM-SHA-256", "env:KAFKA_PASSWORD"),
        ("SASL_SSL", "PLAIN", "env:KAFKA_PASSWORD"),
        ("SASL_SSL", "SCRAM-SHA-512", "file:password"),
    ],
)
def test_a_password_is_used_and_kept_secret(
    calve, topic, table, load, protocol, mechanism, password
):
    calve.write("password", f"{PASSWORD}\n")
    log = load(protocol, sign_in(mechanism, password), env={"KAFKA_PASSWORD": PASSWORD})
    table.assert_holds(topic.ids)
    assert PASSWORD not in log
    assert PASSWORD not in str(table.metadata())


def test_oauthbearer(topic, table, load):
    settings = {
        "sasl.mechanism": "OAUTHBEARER",
        "enable.sasl.oauthbearer.unsecure.jwt": "true",
        "sasl.oauthbearer.config": f"principal={USER}",
    }
    load("SASL_PLAINTEXT", settings)
    table.assert_holds(topic.ids)


class Issuer(Registry):
    """Its tokens are JWTs with no signature, which the broker takes."""

    def _issue_token(self, headers, form):
        status, reply = super()._issue_token(headers, form)
        parts = ({"alg": "none"}, {"sub": USER, "iat": time.time(), "exp": time.time() + 600})
        encoded = (base64.urlsafe_b64encode(json.dumps(it).encode()).rstrip(b"=") for it in parts)
        return status, reply | {"access_token": b".".join([*encoded, b""]).decode()}


def test_oidc(topic, table, load):
    with Issuer() as issuer:
        issuer.client, issuer.scope = f"{USER}:{PASSWORD}", "read write"
        oidc = {
            "method": "oidc",
            "token.endpoint.url": issuer.token_url,
            "client.id": USER,
            "client.secret": PASSWORD,
            "scope": issuer.scope,
            "extensions": "logicalCluster=lkc-1,identityPoolId=pool-1",
        }
        settings = {f"sasl.oauthbearer.{key}": value for key, value in oidc.items()}
        settings["sasl.mechanism"] = "OAUTHBEARER"
        log = load("SASL_PLAINTEXT", settings | {"sasl.oauthbearer.client.secret": "brash"}, code=1)
        assert "HTTP status 401" in log
        assert "brash" not in log
        load("SASL_PLAINTEXT", settings)
    table.assert_holds(topic.ids)


def test_a_client_certificate(certificate, topic, table, load):
    settings = {
        "ssl.certificate.location": certificate.public,
        "ssl.key.pem": f"file:{certificate.key}",
    }
    assert "PRIVATE KEY" not in load("SSL", settings)
    table.assert_holds(topic.ids)


@pytest.mark.parametrize("has_one", [False, True], ids=["none", "not trusted"])
def test_a_client_without_the_right_certificate_is_refused(tmp_path, table, load, has_one):
    other = write_certificate(tmp_path)
    settings = {"ssl.certificate.location": other.public, "ssl.key.location": other.key}
    assert "certificate" in load("SSL", settings if has_one else {}, code=1)
    assert not table.path.exists()


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_is_an_error(table, load, mechanism):
    log = load("SASL_PLAINTEXT", sign_in(mechanism, "melted-pack-ice"), code=1)
    assert "authentication failed" in log.lower()
    assert "melted" not in log
    assert not table.path.exists()


def test_a_broker_that_is_not_trusted_is_an_error(tmp_path, load):
    settings = sign_in("PLAIN", PASSWORD) | {"ssl.ca.location": write_certificate(tmp_path).public}
    log = load("SASL_SSL", settings, code=1)
    assert "certificate verify failed" in log
    assert PASSWORD not in log


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"sasl.pasword={PASSWORD}", "sasl.pasword"),
        (f"security.protocol={PASSWORD}", "security.protocol"),
        (PASSWORD, "KEY=VALUE"),
        ("sasl.password=env:CALVE_NO_SUCH_VARIABLE", "CALVE_NO_SUCH_VARIABLE"),
        ("sasl.password=file:no-such-file", "no-such-file"),
        ("isolation.level=read_uncommitted", "isolation.level cannot be set"),
        ("enable.auto.commit=true", "enable.auto.commit cannot be set"),
    ],
)
def test_a_wrong_setting_is_named_without_its_value(topic, table, start, setting, message):
    log = start("ingest", topic.url, table, *IDS, "-X", setting).ends(2)
    assert message in log
    assert PASSWORD not in log

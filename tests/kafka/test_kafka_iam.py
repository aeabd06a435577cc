"""Amazon MSK's IAM sign-in, on a broker that verifies each token's signature."""

import base64
import json
import re
import sys
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.credentials import CredentialProvider, Credentials
from kafka_iam import KEY_ID, REGION, SECRET_KEY
from kafka_jobs import IDS, OFTEN

IAM = "-Xsasl.mechanism=AWS_MSK_IAM"
KEYS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
# It has each character that must be escaped, and never expires.
SESSION = "Fwo+GZ/XIv=Yd~x*:9999999999999"
JAVA = "software.amazon.msk.auth.iam"


@pytest.fixture
def env(calve, certificate):
    """An environment in which no credentials are found, and no metadata address is asked."""
    return {
        "HOME": str(calve.folder),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_REGION": REGION,
        "SSL_CERT_FILE": str(certificate.public),
    }


@pytest.fixture
def url(broker, topic):
    return f"kafka://{broker.addresses['IAM']}/{topic.name}"


@pytest.fixture
def load(url, topic, table, start):
    topic.add(10)

    def run(env, *flags, code=0):
        log = start("ingest", url, table, *IDS, "--until-end", *flags, env=env).ends(code)
        assert SECRET_KEY not in log
        return log

    return run


@pytest.fixture
def verdicts(broker):
    """Gives the tokens that the broker has accepted, or refused, in this test."""
    before = broker.log.stat().st_size

    def tokens(verdict):
        return re.findall(rf"IAM {verdict} (\S+)", broker.log.read_bytes()[before:].decode())

    return tokens


def decode(token):
    """A token's URL, and its parameters apart from the name of its maker."""
    assert "=" not in token
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    parameters = dict(parse_qsl(url.query))
    assert parameters.pop("User-Agent")
    return url[:3], parameters


@pytest.mark.parametrize("session", [None, SESSION])
def test_the_token_is_the_one_that_aws_signs(
    topic, table, load, env, verdicts, monkeypatch, session
):
    load(env | KEYS | ({"AWS_SESSION_TOKEN": session} if session else {}), IAM)
    table.assert_holds(topic.ids)

    class Keys(CredentialProvider):
        def load(self):
            return Credentials(KEY_ID, SECRET_KEY, session)

    ours = decode(verdicts("accepted")[0])
    signed_at = datetime.strptime(ours[1]["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: signed_at)
    theirs, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(REGION, Keys())
    assert ours == decode(theirs)


def test_a_wrong_key_is_an_error(table, load, env, verdicts):
    log = load(env | KEYS | {"AWS_SECRET_ACCESS_KEY": "melted"}, IAM, code=1)
    assert "access_denied" in log
    assert not verdicts("accepted")
    assert verdicts("refused")[0] not in log
    assert not table.path.exists()


def test_missing_credentials_and_a_missing_region_are_named(load, env):
    log = load(env, IAM, code=1)
    assert "no AWS credentials were found" in log
    assert "bucket" not in log
    del env["AWS_REGION"]
    assert "aws.region" in load(env | KEYS, IAM, code=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([IAM, "-Xaws.profile=a"], "aws.profile-name"),
        ([IAM, "-Xsecurity.protocol=SSL"], "must be SASL_SSL"),
        ([IAM, f'-Xsasl.jaas.config=M required awsKey="{SECRET_KEY}";'], "option awsKey"),
        ([f"-Xaws.region={REGION}"], "is for sasl.mechanism=AWS_MSK_IAM"),
    ],
)
def test_a_wrong_property_is_named(load, env, flags, message):
    assert message in load(env | KEYS, *flags, code=2)


def test_a_job_file_gives_keys_and_a_region_that_win_over_the_environment(
    calve, url, topic, table, start, env
):
    topic.add(10)
    calve.write(
        "job.toml",
        f"""sources = ["{url}"]
        table = "{table}"
        until-end = true
        [kafka-property]
        sasl.mechanism = "AWS_MSK_IAM"
        aws.region = "{REGION}"
        aws.access-key-id = "{KEY_ID}"
        aws.secret-access-key = "env:KAFKA_KEY"
        """,
    )
    other = {"AWS_REGION": "eu-north-1", "AWS_SECRET_ACCESS_KEY": "melted", "KAFKA_KEY": SECRET_KEY}
    start("ingest", "--config", "job.toml", env=env | KEYS | other).ends()
    table.assert_holds(topic.ids)


@pytest.mark.parametrize(
    ("mechanism", "handler"),
    [
        ("AWS_MSK_IAM", "IAMClientCallbackHandler"),
        ("OAUTHBEARER", "IAMOAuthBearerLoginCallbackHandler"),
    ],
)
def test_a_source_table_of_a_flink_job_signs_in_with_its_profile(
    calve, broker, topic, start, env, mechanism, handler
):
    topic.add(10)
    profile = f"[loader]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET_KEY}\n"
    calve.write(".aws/credentials", profile)
    script = f"""create table events (id bigint) with (
        'connector'='kafka', 'topic'='{topic.name}', 'format'='json',
        'scan.bounded.mode'='latest-offset',
        'properties.bootstrap.servers'='{broker.addresses["IAM"]}',
        'properties.security.protocol'='SASL_SSL',
        'properties.sasl.mechanism'='{mechanism}',
        'properties.sasl.jaas.config'='{JAVA}.IAMLoginModule required awsProfileName="loader";',
        'properties.sasl.client.callback.handler.class'='{JAVA}.{handler}');
        select sum(id) as total from events"""
    log = start("sql", script, "--format=json", env=env).ends()
    assert json.loads(log.splitlines()[-1]) == {"total": sum(topic.ids)}


def test_a_role_is_assumed(topic, table, load, env, verdicts):
    requests = []

    class Sts(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])))))
            body = f"""<AssumeRoleResponse><AssumeRoleResult><Credentials>
                <AccessKeyId>{KEY_ID}</AccessKeyId><SecretAccessKey>{SECRET_KEY}</SecretAccessKey>
                <SessionToken>{SESSION}</SessionToken><Expiration>2200-01-01T00:00:00Z</Expiration>
                </Credentials></AssumeRoleResult></AssumeRoleResponse>"""
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

    role = "arn:aws:iam::123456789012:role/loader"
    with ThreadingHTTPServer(("127.0.0.1", 0), Sts) as sts:
        threading.Thread(target=sts.serve_forever, args=(0.02,), daemon=True).start()
        own = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{sts.server_port}", "AWS_ACCESS_KEY_ID": "A"}
        load(env | KEYS | own, IAM, f"-Xaws.role-arn={role}", "-Xaws.external-id=floe")
        sts.shutdown()
    table.assert_holds(topic.ids)
    assert (requests[0][b"RoleArn"], requests[0][b"ExternalId"]) == (role.encode(), b"floe")
    assert decode(verdicts("accepted")[0])[1]["X-Amz-Security-Token"] == SESSION


def test_credentials_are_renewed_before_they_end(calve, url, topic, table, start, env, verdicts):
    calve.write(
        "keys.py",
        f"""import json, time
end = int(time.time()) + 7
print(json.dumps({{
    "Version": 1, "AccessKeyId": "{KEY_ID}", "SecretAccessKey": "{SECRET_KEY}",
    "SessionToken": f"until:{{end * 1000}}",
    "Expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(end)),
}}))""",
    )
    calve.write(".aws/config", f"[default]\ncredential_process = {sys.executable} -S keys.py\n")
    job = start("ingest", url, table, *IDS, *OFTEN, IAM, env=env | {"PATH": "/usr/bin:/bin"})
    job.fills(table, len(topic.add(10)))

    def ends():
        sessions = (decode(token)[1]["X-Amz-Security-Token"] for token in verdicts("accepted"))
        return {int(session.split(":")[1]) / 1000 for session in sessions}

    first_end = min(ends())
    job.until(lambda: time.time() > first_end + 1, "the end of the first credentials")
    topic.add(10)
    job.fills(table, 20)
    log = job.stop()
    table.assert_holds(topic.ids)
    assert max(ends()) > first_end
    assert not verdicts("refused")
    assert "trying again" not in log

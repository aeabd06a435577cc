"""A listener that checks Amazon MSK's IAM tokens, with `IamValidator.java`."""

import subprocess
from pathlib import Path

from support import maven
from support.kafka import ARTIFACTS
from support.servers.process import FRUGAL, java

LISTENER = "IAM:SASL_SSL"
REGION = "us-east-1"
KEY_ID = "AKIDLOADER"
SECRET_KEY = "calving/front+of/the+glacier"


def compile_validator(folder):
    """Gives the folder to put on the broker's class path."""
    source = Path(__file__).with_name("IamValidator.java")
    program, *class_path = java(maven.jars(*ARTIFACTS))
    options = [f"-J{option}" for option in FRUGAL]
    command = [f"{program}c", *options, *class_path, "-proc:none", "-d", folder, source]
    subprocess.run(command, check=True, timeout=180)
    return folder


def settings(key_id=KEY_ID, secret_key=SECRET_KEY):
    login = (
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
        f'unsecuredLoginStringClaim_sub="broker" region="{REGION}" key_{key_id}="{secret_key}";'
    )
    return {
        "listener.name.iam.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.iam.oauthbearer.sasl.jaas.config": login,
        "listener.name.iam.oauthbearer.sasl.server.callback.handler.class": "IamValidator",
        # With any limit, a session also ends when its token or its credentials do.
        "listener.name.iam.oauthbearer.connections.max.reauth.ms": "3600000",
    }

"""The tests' own servers, in place of the addresses that the docs give."""

import json
import math
import re
import socketserver
import threading
from contextlib import ExitStack
from functools import cached_property

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    NewTopic,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from kafka import kafka_iam, kafka_security
from support import servers
from support.fakes.bucket import Bucket
from support.fakes.rest import CLIENT, SECRET, Rest
from support.kafka import Broker
from support.live import PATIENCE
from support.registry import Registry

PERSON = {"id": 9, "name": "ml", "age": 21, "loc": "oslo"}
MESSAGES = {
    "people": PERSON,
    "boats": None,
    "orders": {"id": 1, "body": '{"total": 12.5}'},
    "shop.public.orders": {"op": "c", "after": {"id": 1, "total": 12.5}},
}
CONNECTION_STRING = (
    f"Endpoint=sb://my-namespace/;SharedAccessKeyName=calve;SharedAccessKey={SECRET}"
)
# The users of Confluent Cloud and of Event Hubs.
PLAIN_LOGIN = (
    f'{kafka_security.PACKAGE}.plain.PlainLoginModule required user_{CLIENT}="{SECRET}" '
    f'user_$ConnectionString="{CONNECTION_STRING}";'
)
# The host of a URL, a host with a port, and the option of a socket in SQL.
ADDRESS = re.compile(r"""(?<=://)[^/\s'"]+|(?:[a-z][\w.-]*|\d+(?:\.\d+){3}):\d+|'hostname'""")


def done(futures):
    for future in futures.values():
        future.result(PATIENCE)


class Words(socketserver.BaseRequestHandler):
    """As `nc -lk`, with one line typed into it."""

    def handle(self):
        self.request.sendall(b"hello iceberg\n")
        self.request.recv(1)


class StandIns(ExitStack):
    """A server that is slow to start does so when a command first names it."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.certificate = kafka_security.write_certificate(folder)
        self.bucket = self.enter_context(Bucket())
        self.registry = self.enter_context(Registry())
        self.registry.credentials = f"{CLIENT}:{SECRET}"
        self.catalog = self.enter_context(Rest((folder / "rest").as_uri()))
        # One command asks with no token.
        self.catalog.tokens[""] = math.inf
        self.words = self.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Words))
        threading.Thread(target=self.words.serve_forever, daemon=True).start()
        self.callback(self.words.shutdown)

    @cached_property
    def broker(self):
        settings = kafka_security.settings(self.certificate)
        settings |= kafka_iam.settings(CLIENT, SECRET)
        settings["listener.name.sasl_ssl.plain.sasl.jaas.config"] = PLAIN_LOGIN
        broker = Broker(
            self.folder / "kafka",
            protocols=("SSL", "SASL_SSL", kafka_iam.LISTENER),
            settings=settings,
            classes=(kafka_iam.compile_validator(self.folder / "classes"),),
        )
        client = {"bootstrap.servers": self.enter_context(broker).address}
        self.admin = AdminClient(client)
        done(self.admin.create_topics([NewTopic(topic, 1) for topic in MESSAGES]))
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion("calve", scram, SECRET.encode())
        done(self.admin.alter_user_scram_credentials([user]))
        self.producer = Producer(client)
        self.callback(self.producer.close)
        return broker

    @cached_property
    def hdfs(self):
        return self.enter_context(servers.hdfs(self.folder / "hdfs"))

    @cached_property
    def metastore(self):
        return self.enter_context(servers.metastore(self.folder / "hive", 3))

    @property
    def environment(self):
        """Buckets are looked for in ours, and a request for any other host ends there too."""
        return {
            "AWS_ENDPOINT_URL": self.bucket.url,
            "AWS_ACCESS_KEY_ID": CLIENT,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "ALL_PROXY": self.bucket.url,
            "NO_PROXY": "127.0.0.1",
            "AWS_REGION": kafka_iam.REGION,
            "SSL_CERT_FILE": str(self.certificate.public),
            "KAFKA_PASSWORD": SECRET,
            "CONFLUENT_API_KEY": CLIENT,
            "CONFLUENT_API_SECRET": SECRET,
            "EVENT_HUBS_CONNECTION_STRING": CONNECTION_STRING,
            "REGISTRY_LOGIN": self.registry.credentials,
        }

    def substitute(self, text):
        """`text` with our addresses. It fails if any other is left, so that none is contacted."""

        def listener(name):
            return lambda: self.broker.addresses[name]

        words = f"127.0.0.1:{self.words.server_address[1]}"
        ours = {
            "localhost:9092": lambda: self.broker.address,
            "broker:9093": listener("SASL_SSL"),
            "broker:9094": listener("SSL"),
            "b-1.main.x1y2z3.c2.kafka.us-east-1.amazonaws.com:9098": listener("IAM"),
            "pkc-x1y2z.us-east-1.aws.confluent.cloud:9092": listener("SASL_SSL"),
            "my-namespace.servicebus.windows.net:9093": listener("SASL_SSL"),
            "https://registry.example.com": lambda: self.registry.url,
            "localhost:9999": lambda: words,
            "127.0.0.1:9999": lambda: words,
            "0.0.0.0:9464": lambda: "127.0.0.1:0",
            "hdfs://nn:8020": lambda: self.hdfs.url,
            "hdfs://mycluster": lambda: self.hdfs.url,
            "s3://lake/": lambda: "s3://lake/lake/",
            "s3://landing/": lambda: "s3://lake/landing/",
            "http://localhost:9000": lambda: self.bucket.url,
            "thrift://metastore:9083": lambda: self.metastore.uri,
            "https://catalog.example.org": lambda: self.catalog.url,
            "id:secret": lambda: f"{CLIENT}:{SECRET}",
        }
        used = {written: ours[written]() for written in ours if written in text}
        text = re.sub("|".join(map(re.escape, ours)), lambda found: used[found[0]], text)
        unknown = set(ADDRESS.findall(text)) - set(ADDRESS.findall(" ".join(used.values())))
        assert not unknown, f"no server stands in for {unknown} in:\n{text}"
        return text

    def produce(self, command):
        """If `command` reads a topic, leaves one message there, in the format that it asks for."""
        named = re.search(r"(?:kafka://[^/]+/|'topic'=')([\w.]+)", command)
        if not named:
            return
        topic = named[1]
        value = json.dumps(MESSAGES[topic])
        if "--format csv" in command:
            value = ",".join(map(str, PERSON.values()))
        elif "--proto" in command:
            value = b"\x08\x01\x12\x04Tern"
        elif "--format avro" in command:
            value = self.registry.encode(self.registry.register(id="long"), {"id": 1})
        sent = []
        self.producer.produce(topic, value, '{"id": 1}', on_delivery=lambda *it: sent.append(it))
        self.producer.flush(PATIENCE)
        [(error, message)] = sent
        assert not error, error
        done(self.admin.delete_records([TopicPartition(topic, 0, message.offset())]))

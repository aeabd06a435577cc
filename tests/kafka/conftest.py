"""One broker for the whole run, and topics, tables and processes of each test's own."""

import uuid

import kafka_iam
import kafka_security
import pytest
from confluent_kafka.admin import AdminClient
from kafka_jobs import Job, Table
from kafka_topics import Topic
from support.kafka import Broker
from support.registry import Registry


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return kafka_security.write_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def broker(tmp_path_factory, certificate):
    # Without auto-creation, a producer cannot bring back a topic that a test has deleted.
    settings = kafka_security.settings(certificate) | {"auto.create.topics.enable": "false"}
    settings |= kafka_iam.settings() | {"log.cleaner.backoff.ms": "200"}
    folder = tmp_path_factory.mktemp("kafka")
    protocols = (*kafka_security.PROTOCOLS, kafka_iam.LISTENER)
    classes = (kafka_iam.compile_validator(folder / "classes"),)
    with Broker(folder, protocols=protocols, settings=settings, classes=classes) as running:
        yield running


@pytest.fixture(scope="session")
def admin(broker):
    return AdminClient({"bootstrap.servers": broker.address, "reconnect.backoff.max.ms": 200})


@pytest.fixture
def prefix():
    """The start of the names of this test's topics and groups."""
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def new_topic(broker, admin, prefix):
    """Creates a topic. Further keywords are settings of its producer, with _ for each dot."""
    topics = []

    def create(name="events", partitions=3, **settings):
        producer = {key.replace("_", "."): value for key, value in settings.items()}
        topics.append(Topic(broker.address, admin, f"{prefix}-{name}", partitions, producer))
        return topics[-1]

    yield create
    for topic in topics:
        topic.producer.close()


@pytest.fixture
def topic(new_topic):
    return new_topic()


@pytest.fixture
def table(calve, duck):
    return Table(calve, duck, calve.folder / "db" / "events")


@pytest.fixture
def letters(calve, duck):
    """The dead-letter table."""
    return Table(calve, duck, calve.folder / "db" / "letters")


@pytest.fixture
def registry():
    with Registry() as running:
        yield running


@pytest.fixture
def start(calve):
    """Starts the binary in the background, until the end of the test at the latest."""
    jobs = []

    def launch(*args, **options):
        jobs.append(Job(calve, calve.folder / f"job-{len(jobs)}.log", args, options))
        return jobs[-1]

    yield launch
    for job in jobs:
        job.process.kill()
        job.process.wait()
    for job in jobs:
        assert "panicked" not in job.log, job.log

"""Brokers that damage records, lack topic ids, or leave a request unanswered."""

import shutil

import pytest
from confluent_kafka import Producer, TopicCollection
from kafka_jobs import IDS, OFTEN, Table, follow_advice
from kafka_proxy import DESCRIBE_CONFIGS, FETCH, LIST_GROUPS, METADATA, KafkaProxy
from kafka_topics import results


@pytest.fixture
def proxy(broker):
    with KafkaProxy(broker) as running:
        yield running


def flip_a_bit(reply):
    return reply.replace(b'{"id": 14}', b'{"id": 94}')


@pytest.fixture
def damaged(new_topic, proxy):
    """A topic of three batches, of which the proxy damages the one with the offsets 10 to 19."""
    topic = new_topic(partitions=1, linger_ms=1000)
    for _ in range(3):
        topic.add(10)
    proxy.rewrite[FETCH] = flip_a_bit
    return topic


@pytest.mark.parametrize("flags", [IDS, ()], ids=["stated", "inferred"])
def test_a_damaged_batch_stops_the_job_after_the_records_before_it(
    calve, damaged, proxy, table, start, flags
):
    command = ("ingest", proxy.url(damaged), table, *flags, "--until-end")
    log = start(*command).ends(1)
    assert f"offsets 10 to 19 of topic {damaged.name} partition 0 cannot be read" in log
    assert "CRC" in log
    table.assert_holds(range(10))
    follow_advice(calve, table, log)
    start(*command).ends()
    table.assert_holds([*range(10), *range(20, 30)])


def test_damage_on_the_way_loses_nothing(damaged, proxy, table, start):
    def once(reply):
        if flip_a_bit(reply) != reply:
            del proxy.rewrite[FETCH]
        return flip_a_bit(reply)

    proxy.rewrite[FETCH] = once
    command = ("ingest", proxy.url(damaged), table, *IDS, "--until-end")
    assert "came damaged" in start(*command).ends(1)
    start(*command).ends()
    table.assert_holds(damaged.ids)


def test_a_damaged_batch_stops_inference_and_a_query(calve, damaged, proxy, table, start):
    damaged.trim({0: 10})
    assert "offsets 10 to 19" in start("ingest", proxy.url(damaged), table).ends(1)
    script = f"""create table events (id bigint) with ('connector'='kafka', 'format'='json',
        'topic'='{damaged.name}', 'properties.bootstrap.servers'='127.0.0.1:{proxy.port}',
        'scan.bounded.mode'='latest-offset'); select sum(id) from events"""
    assert "offsets 10 to 19" in calve.fails("sql", script)


def hide_id(proxy, topic):
    """Makes the broker give `topic` the id that one before Kafka 2.8 gives."""
    (found,) = results(topic.admin.describe_topics(TopicCollection([topic.name])))
    halves = found.topic_id.get_most_significant_bits(), found.topic_id.get_least_significant_bits()
    id = b"".join(half.to_bytes(8, signed=True) for half in halves)
    proxy.rewrite[METADATA] = lambda reply: reply.replace(id, bytes(16))


def test_brokers_may_begin_and_cease_to_give_topic_ids(topic, proxy, table, start):
    command = ("ingest", proxy.url(topic), table, *IDS, "--until-end")
    stored = []
    for has_ids in (False, True, False):
        proxy.rewrite.clear() if has_ids else hide_id(proxy, topic)
        topic.add(10)
        start(*command).ends()
        table.assert_holds(topic.ids)
        stored.append(int(table.jobs()[topic.name][f"{topic.name}/id"], 16))
    assert 0 == stored[0] != stored[1] == stored[2]

    proxy.rewrite.clear()
    topic.recreate()
    topic.add(60)
    assert "deleted and created again" in start(*command).ends(1)


def test_a_running_job_goes_on_when_its_topic_gets_an_id(topic, proxy, table, start):
    hide_id(proxy, topic)
    job = start("ingest", proxy.url(topic), table, *IDS, *OFTEN)
    job.fills(table, len(topic.add(10)))
    proxy.rewrite.clear()
    job.until(lambda: int(table.jobs()[topic.name][f"{topic.name}/id"], 16), "the id", pause=0.3)
    topic.add(10)
    job.fills(table, 20)
    job.stop()
    table.assert_holds(topic.ids)


def test_a_routed_table_keeps_its_offsets_when_its_topic_gets_an_id(
    calve, duck, topic, proxy, start
):
    command = ("ingest", proxy.url(topic), "w/{topic}", "--until-end")
    floor, kept = calve.folder / "w/calve_job", calve.folder / "floor"
    hide_id(proxy, topic)
    topic.add(10)
    start(*command).ends()
    shutil.copytree(floor, kept)
    topic.add(10)
    start(*command).ends()
    # As after a crash between the table's commit and the job table's.
    shutil.rmtree(floor)
    shutil.move(kept, floor)
    proxy.rewrite.clear()
    topic.add(10)
    start(*command).ends()
    table = Table(calve, duck, calve.folder / "w" / topic.name.replace("-", "_"))
    table.assert_holds(topic.ids)


def test_requests_that_only_advise_are_not_waited_for(topic, proxy, table, start, prefix):
    proxy.unanswered = {LIST_GROUPS, DESCRIBE_CONFIGS}
    topic.add(10)
    flags = ("--group", prefix, "--mode=upsert", "--key=id", "--until-end")
    log = start("ingest", proxy.url(topic), table, *IDS, *flags).ends()
    assert "could not check that only this job is in group" in log
    assert f"did not give the settings of {topic.name}" in log
    table.assert_holds(topic.ids)


def test_the_mock_cluster_of_librdkafka_is_read_in_a_group(table, start):
    producer = Producer({"test.mock.num.brokers": 1})
    for id in range(10):
        producer.produce("events", f'{{"id": {id}}}')
    assert producer.flush(30) == 0
    (mock,) = producer.list_topics(timeout=30).brokers.values()
    url = f"kafka://{mock.host}:{mock.port}/events"
    start("ingest", url, table, *IDS, "--group=loaders", "--until-end").ends()
    producer.close()
    table.assert_holds(range(10))

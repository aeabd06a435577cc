"""Topics that remember what was produced to them."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic, OffsetSpec
from kafka_jobs import PATIENCE, until


def results(futures):
    return [future.result(PATIENCE) for future in futures.values()]


def members(admin, group):
    return results(admin.describe_consumer_groups([group]))[0].members


def begin(topic, ids):
    """A producer whose open transaction holds records with these ids."""
    producer = Producer(topic.settings | {"transactional.id": f"{topic.name}-{ids[0]}"})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    for id in ids:
        producer.produce(topic.name, json.dumps({"id": id}), partition=id % topic.partitions)
    assert producer.flush(PATIENCE) == 0
    return producer


def await_markers(topic, ends):
    """A transaction's markers take one offset each, and come after its producer has its answer."""
    until(lambda: topic.ends() == ends, "the markers")


class Topic:
    def __init__(self, address, admin, name, partitions, settings):
        self.address, self.admin, self.name, self.partitions = address, admin, name, partitions
        self.url = f"kafka://{address}/{name}"
        self.settings = {
            "bootstrap.servers": address,
            "enable.idempotence": True,
            "reconnect.backoff.max.ms": 200,
            **settings,
        }
        # The ids that `add` has produced.
        self.ids = []
        self._create()

    def _create(self):
        results(self.admin.create_topics([NewTopic(self.name, self.partitions)]))
        self.connect()

    def connect(self):
        """Makes a producer, once every partition has a leader."""

        def is_served():
            found = self.admin.list_topics(timeout=PATIENCE).topics.get(self.name)
            return found and len(found.partitions) == self.partitions

        until(is_served, f"the partitions of {self.name}")
        self.producer = Producer(self.settings)

    def send(self, values, partition=None, **fields):
        """Produces each value, a dict as JSON, to the partitions in turn or to the one given."""
        errors = []
        for at, value in enumerate(values):
            self.producer.produce(
                self.name,
                json.dumps(value) if isinstance(value, dict) else value,
                partition=at % self.partitions if partition is None else partition,
                on_delivery=lambda error, _: errors.append(error),
                **fields,
            )
        assert self.producer.flush(PATIENCE) == 0
        assert not any(errors), errors

    def add(self, count, **fields):
        """Produces records with the next `count` ids, and gives those."""
        ids = list(range(len(self.ids), len(self.ids) + count))
        self.send(({"id": id} for id in ids), **fields)
        self.ids += ids
        return ids

    @contextmanager
    def flowing(self, step=None):
        """Calls `step`, or adds a few records, every 10 ms for as long as the block runs."""
        done = threading.Event()

        def produce():
            while not done.wait(0.01):
                step() if step else self.add(4 * self.partitions)

        with ThreadPoolExecutor(1) as pool:
            producing = pool.submit(produce)
            try:
                yield
            finally:
                done.set()
            producing.result()

    def _each(self, offsets):
        return [TopicPartition(self.name, *pair) for pair in offsets.items()]

    def ends(self):
        """The offset after the last of each partition."""
        question = {
            TopicPartition(self.name, at): OffsetSpec.latest() for at in range(self.partitions)
        }
        answers = self.admin.list_offsets(question)
        return {key.partition: answer.result(PATIENCE).offset for key, answer in answers.items()}

    def committed(self, group):
        question = [ConsumerGroupTopicPartitions(group)]
        (found,) = results(self.admin.list_consumer_group_offsets(question))
        return {each.partition: each.offset for each in found.topic_partitions}

    def commit(self, group, offsets):
        request = [ConsumerGroupTopicPartitions(group, self._each(offsets))]
        results(self.admin.alter_consumer_group_offsets(request))
        assert self.committed(group) == offsets

    def trim(self, offsets):
        """Deletes the records before the given offset of each partition."""
        results(self.admin.delete_records(self._each(offsets)))

    def grow(self, partitions):
        results(self.admin.create_partitions([NewPartitions(self.name, partitions)]))
        self.partitions = partitions
        self.producer.close()
        self.connect()

    def recreate(self):
        self.producer.close()
        results(self.admin.delete_topics([self.name]))
        until(lambda: self.name not in self.admin.list_topics(timeout=PATIENCE).topics, "deletion")
        self._create()

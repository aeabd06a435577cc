"""Confluent's own serializers, which register their schemas in the fake registry."""

import json

from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
    topic_record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from protobuf_files import print_descriptor


class Serializers:
    """Each method gives a function from a value to a message's `part`: "value" or "key".

    With `headers`, a list, the schema's GUID is added to that instead of to the message.
    """

    def __init__(self, registry, topic, part="value", headers=None):
        registry.print_descriptor = print_descriptor
        self.client = SchemaRegistryClient({"url": registry.url})
        self.context = SerializationContext(topic.name, part, headers)
        self.settings = {"subject.name.strategy": topic_record_subject_name_strategy}
        if headers is not None:
            self.settings["schema.id.serializer"] = header_schema_id_serializer

    def _bind(self, serializer):
        return lambda value: serializer(value, self.context)

    def avro(self, schema):
        return self._bind(AvroSerializer(self.client, json.dumps(schema), conf=self.settings))

    def json(self, schema):
        return self._bind(JSONSerializer(json.dumps(schema), self.client, conf=self.settings))

    def protobuf(self, message_class):
        """The function takes a message, or a dict of its fields."""
        serialize = self._bind(ProtobufSerializer(message_class, self.client, self.settings))
        return lambda value: serialize(message_class(**value) if type(value) is dict else value)

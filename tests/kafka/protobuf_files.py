"""Compiles `.proto` files with Google's protoc, and prints descriptors as a registry does."""

import base64
from importlib.resources import files
from pathlib import Path

from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import date_pb2, money_pb2, timeofday_pb2
from grpc_tools import protoc

Field = descriptor_pb2.FieldDescriptorProto

# The imports that a registry knows, besides those that come with protoc.
KNOWN = [descriptor_pb2, meta_pb2, decimal_pb2, date_pb2, money_pb2, timeofday_pb2]


class Compiled:
    """The `sources`, by import path, written into `folder` and compiled into `descriptor_set`."""

    def __init__(self, folder, sources):
        self.folder, self.descriptor_set = Path(folder), Path(folder) / "compiled.binpb"
        for name, text in sources.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        known = descriptor_pb2.FileDescriptorSet()
        for module in KNOWN:
            module.DESCRIPTOR.CopyToProto(known.file.add())
        (self.folder / "known.binpb").write_bytes(known.SerializeToString())
        arguments = [
            f"--proto_path={self.folder}",
            f"--proto_path={files('grpc_tools') / '_proto'}",
            f"--descriptor_set_in={self.folder / 'known.binpb'}",
            f"--descriptor_set_out={self.descriptor_set}",
            "--include_imports",
        ]
        assert protoc.main(["protoc", *arguments, *sources]) == 0
        self.pool = descriptor_pool.DescriptorPool()
        compiled = descriptor_pb2.FileDescriptorSet.FromString(self.descriptor_set.read_bytes())
        for file in compiled.file:
            self.pool.Add(file)

    def __getitem__(self, name):
        """The class of the message with this full name."""
        return message_factory.GetMessageClass(self.pool.FindMessageTypeByName(name))


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def indexes(*path):
    """What names a message in its file, after the schema's id. The numbers are zigzag varints."""
    return b"\0" if path == (0,) else b"".join(varint(2 * each) for each in (len(path), *path))


def print_descriptor(encoded):
    """The text that a registry keeps for a descriptor in base64, of proto2 or proto3.

    Type names are absolute, and a map is a repeated field of a message that is marked `map_entry`.
    """
    file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(encoded))
    lines = [f'syntax = "{file.syntax}";'] if file.syntax else []
    lines += [f"package {file.package};"] if file.package else []
    lines += [f'import "{name}";' for name in file.dependency]
    lines += [print_message(each, file.syntax) for each in file.message_type]
    return "\n".join([*lines, *map(print_enum, file.enum_type)])


def print_enum(enum):
    values = "".join(f"  {value.name} = {value.number};\n" for value in enum.value)
    alias = "  option allow_alias = true;\n" * enum.options.allow_alias
    return f"enum {enum.name} {{\n{alias}{values}}}"


def print_message(message, syntax):
    lines, oneofs = ["option map_entry = true;"] * message.options.map_entry, {}
    for field in message.field:
        if field.HasField("oneof_index") and not field.proto3_optional:
            name = message.oneof_decl[field.oneof_index].name
            oneofs.setdefault(name, []).append(print_field(field))
        elif syntax == "proto3" and not (
            field.proto3_optional or field.label == Field.LABEL_REPEATED
        ):
            lines.append(print_field(field))
        else:
            label = Field.Label.Name(field.label).removeprefix("LABEL_").lower()
            lines.append(f"{label} {print_field(field)}")
    lines += [f"oneof {name} {{ {' '.join(fields)} }}" for name, fields in oneofs.items()]
    lines += [print_message(each, syntax) for each in message.nested_type]
    lines += map(print_enum, message.enum_type)
    return "\n".join([f"message {message.name} {{", *lines, "}"])


def print_field(field):
    assert field.type != Field.TYPE_GROUP, "a registry cannot print a group from a descriptor"
    type = field.type_name or Field.Type.Name(field.type).removeprefix("TYPE_").lower()
    options = [f'json_name = "{field.json_name}"'] if field.json_name else []
    if field.options.HasField("packed"):
        options.append(f"packed = {str(field.options.packed).lower()}")
    listed = f" [{', '.join(options)}]" if options else ""
    return f"{type} {field.name} = {field.number}{listed};"

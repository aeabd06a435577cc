"""Random `.proto` files and messages, and the tables that they should make by Google's reading."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from random import Random

import typed_values as values
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from typed_tables import Expected, Json

SYNTAXES = ["proto2", "proto3", "2023", "2024"]

# The column of each scalar type, and a random value.
SCALARS = {
    **dict.fromkeys(["int32", "sint32", "sfixed32"], ("int", lambda r: values.signed(r, 32))),
    **dict.fromkeys(["int64", "sint64", "sfixed64"], ("long", lambda r: values.signed(r, 64))),
    **dict.fromkeys(["uint32", "fixed32"], ("long", lambda r: values.integer(r, 0, 2**32 - 1))),
    **dict.fromkeys(
        ["uint64", "fixed64"], ("decimal(20, 0)", lambda r: values.integer(r, 0, 2**64 - 1))
    ),
    "bool": ("boolean", lambda random: random.random() < 0.5),
    "string": ("string", values.text),
    "float": ("float", lambda random: values.floating(random, 32)),
    "double": ("double", lambda random: values.floating(random, 64)),
    "bytes": ("binary", values.binary),
}
BY_NUMBER = {getattr(FieldDescriptor, f"TYPE_{name.upper()}"): name for name in SCALARS}
KEYS = [name for name in SCALARS if name not in ("float", "double", "bytes")]
DEFAULTS = {"bool": "true", "string": r'"a\"}" "\x41;"', "bytes": r"'\377'", "double": "-inf"}
WRAPPERS = {
    f"google.protobuf.{name}Value": name.lower()
    for name in ["Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes"]
}


def json_value(random, depth=2):
    scalars = [None, True, 0.5, -3, 1e300, values.text(random)]
    nested = [json_list, json_object] if depth else []
    chosen = random.choice(scalars + nested * 2)
    return chosen(random, depth - 1) if callable(chosen) else chosen


def json_list(random, depth=2):
    return [json_value(random, depth) for _ in range(values.length(random))]


def json_object(random, depth=2):
    return {random.choice("abé"): json_value(random, depth) for _ in range(values.length(random))}


def micros(random):
    return random.choice([0, random.randrange(10**6) * 1000])


def as_json(message):
    return Json(json_format.MessageToDict(message))


@dataclass
class WellKnown:
    """A message type that makes one column. `draw` gives a value as JSON, or its fields."""

    column: str
    draw: object
    cell: object


WELL_KNOWN = {
    "google.protobuf.Timestamp": WellKnown(
        "timestamptz",
        lambda r: {"seconds": values.integer(r, *values.SECONDS), "nanos": micros(r)},
        lambda m: datetime(1970, 1, 1, tzinfo=UTC) + timedelta(0, m.seconds, m.nanos // 1000),
    ),
    "google.protobuf.Duration": WellKnown(
        "decimal(21, 9)",
        lambda r: {"seconds": values.integer(r, 0, 315576000000), "nanos": r.randrange(10**9)},
        lambda message: Decimal(message.ToNanoseconds()).scaleb(-9),
    ),
    "google.type.Date": WellKnown(
        "date",
        lambda r: {"year": r.randint(1, 9999), "month": r.randint(1, 12), "day": r.randint(1, 28)},
        lambda message: date(message.year, message.month, message.day),
    ),
    "google.type.TimeOfDay": WellKnown(
        "time",
        lambda r: {"hours": r.randrange(24), "seconds": r.randrange(60), "nanos": micros(r)},
        lambda m: time(m.hours, m.minutes, m.seconds, m.nanos // 1000),
    ),
    "google.protobuf.Struct": WellKnown("string", json_object, as_json),
    "google.protobuf.ListValue": WellKnown("string", json_list, as_json),
    "google.protobuf.Value": WellKnown("string", lambda r: json_value(r) or False, as_json),
    **{
        name: WellKnown(
            SCALARS[scalar][0],
            lambda random, scalar=scalar: {"value": SCALARS[scalar][1](random)},
            lambda message: message.value,
        )
        for name, scalar in WRAPPERS.items()
    },
}
IMPORTS = [
    *(f"google/protobuf/{name}.proto" for name in ["duration", "struct", "timestamp", "wrappers"]),
    *("google/type/date.proto", "google/type/timeofday.proto"),
]


class Generator:
    """Writes one file. Its message `Root` is at the index `root_index`."""

    def __init__(self, number, syntax, *, has_groups):
        self.random, self.numbers = Random(f"{values.SEED}/{number}"), count()
        self.syntax, self.has_groups, self.is_edition = syntax, has_groups, syntax.isdigit()
        self.package = f"generated.p{number}"
        self.is_implicit = self.is_edition and self.random.random() < 0.5
        lines = [f'{"edition" if self.is_edition else "syntax"} = "{syntax}";']
        lines += [f"package {self.package};", *(f'import "{name}";' for name in IMPORTS)]
        if self.is_implicit:
            lines.append("option features.field_presence = IMPLICIT;")
        # The types of the file's top level, which later messages may use.
        self.enums, self.messages = [], []
        self.root_index = self.random.randint(0, 2)
        for _ in range(self.root_index):
            enum, message = self.name("Enum"), self.name("Message")
            lines += [self.enum(enum), f"message {message} {self.body(1, 3)}"]
            self.enums.append(enum)
            self.messages.append(message)
        self.text = "\n".join([*lines, f"message Root {self.body(3, 14)}\n"])

    def name(self, kind):
        return f"{kind}{next(self.numbers)}"

    def enum(self, name):
        numbers = [0, *self.random.sample([1, 2, -1, 300, 2**31 - 1, -(2**31)], 2)]
        listed = (f"{name.upper()}_V{at} = {number};" for at, number in enumerate(numbers))
        return f"enum {name} {{ {' '.join(listed)} }}"

    def body(self, depth, width):
        pool = [*range(1, 20), 127, 128, 2047, 2048, 70000, 2**29 - 1]
        numbers = self.random.sample(pool, self.random.randint(width // 2, width))
        lines = []
        while numbers:
            if len(numbers) > 1 and self.random.random() < 0.12:
                members = [self.field(numbers.pop(), depth, lines, "member") for _ in range(2)]
                lines.append(f"oneof {self.name('choice')} {{ {' '.join(members)} }}")
            else:
                shape = self.random.choice(["single"] * 4 + ["repeated", "repeated", "map"])
                lines.append(self.field(numbers.pop(), depth, lines, shape))
        return "{ // a comment with a } in it\n" + "\n".join(lines) + "\n/* message X { */ }"

    def type(self, depth, declarations):
        """The kind and the name of a field's type, which it may add to `declarations`."""
        kind = self.random.choice(
            ["scalar"] * 5 + ["enum", "known"] + ["message"] * 2 * bool(depth)
        )
        if kind == "scalar":
            return kind, self.random.choice([*SCALARS])
        if kind == "known":
            return "message", self.random.choice([*WELL_KNOWN, *[*WELL_KNOWN][:7]])
        earlier = self.enums if kind == "enum" else self.messages
        if earlier and self.random.random() < 0.4:
            scope = self.random.choice(["", f"{self.package}.", f".{self.package}."])
            return kind, scope + self.random.choice(earlier)
        name = self.name(kind.title())
        is_enum = kind == "enum"
        declarations.append(
            self.enum(name) if is_enum else f"message {name} {self.body(depth - 1, 4)}"
        )
        return kind, name

    def field(self, number, depth, declarations, shape):
        label = "repeated" if shape == "repeated" else ""
        if shape == "single" and not self.is_edition:
            others = ["optional", "required"] if self.syntax == "proto2" else ["", ""]
            label = self.random.choice(["optional", *others])
        may_be_group = self.syntax == "proto2" and self.has_groups and depth and shape != "map"
        if may_be_group and self.random.random() < 0.15:
            return f"{label} group {self.name('Group')} = {number} {self.body(depth - 1, 3)}"
        kind, type = self.type(depth, declarations)
        if shape == "map":
            return f"map<{self.random.choice(KEYS)}, {type}> {self.name('f')} = {number};"
        option = self.random.choice(["", *self.options(kind, type, shape)])
        return f"{label} {type} {self.name('f')} = {number}{option and f' [{option}]'};"

    def options(self, kind, type, shape):
        if shape == "repeated" and kind != "message" and type not in ("string", "bytes"):
            if self.is_edition:
                yield "features.repeated_field_encoding = EXPANDED"
            else:
                yield f"packed = {'true' if self.syntax == 'proto2' else 'false'}"
        if self.is_edition and kind == "message":
            yield "features.message_encoding = DELIMITED"
        if self.is_edition and kind != "message" and shape == "single":
            yield f"features.field_presence = {'EXPLICIT' if self.is_implicit else 'IMPLICIT'}"
            yield "features.field_presence = LEGACY_REQUIRED"
        has_presence = self.syntax != "proto3" and not self.is_implicit
        if kind == "scalar" and shape != "repeated" and has_presence:
            yield f"default = {DEFAULTS.get(type, '7')}"


def entry_fields(field):
    """The key and the value of a map field, or None for any other field."""
    is_map = field.message_type and field.message_type.GetOptions().map_entry
    return field.message_type.fields if is_map else None


def columns(descriptor):
    if known := WELL_KNOWN.get(descriptor.full_name):
        return known.column
    return {field.name: column(field) for field in descriptor.fields}


def column(field):
    if entry := entry_fields(field):
        return tuple(map(column, entry))
    if field.message_type:
        single = columns(field.message_type)
    else:
        single = "string" if field.enum_type else SCALARS[BY_NUMBER[field.type]][0]
    return [single] if field.is_repeated else single


def cells(message):
    if known := WELL_KNOWN.get(message.DESCRIPTOR.full_name):
        return known.cell(message)
    return {field.name: field_cell(message, field) for field in message.DESCRIPTOR.fields}


def field_cell(message, field):
    value = getattr(message, field.name)
    if entry := entry_fields(field):
        return {key: cell(entry[1], value[key]) for key in value}
    if field.is_repeated:
        return [cell(field, each) for each in value]
    return None if field.has_presence and not message.HasField(field.name) else cell(field, value)


def cell(field, value):
    if field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else str(value)
    return cells(value) if field.message_type else value


def draw(random, field):
    if enum := field.enum_type:
        return random.choice([each.number for each in enum.values] + [77] * (not enum.is_closed))
    return SCALARS[BY_NUMBER[field.type]][1](random)


def fill(random, message):
    if known := WELL_KNOWN.get(message.DESCRIPTOR.full_name):
        drawn = known.draw(random)
        if known.cell is as_json:
            json_format.ParseDict(drawn, message)
        else:
            message.CopyFrom(type(message)(**drawn))
        return message
    for field in message.DESCRIPTOR.fields:
        if field.is_required or random.random() < 0.75:
            fill_field(random, message, field)
    return message


def fill_field(random, message, field):
    value, entry = getattr(message, field.name), entry_fields(field)
    for _ in range(values.length(random) if field.is_repeated else 1):
        if entry and entry[1].message_type:
            fill(random, value[draw(random, entry[0])])
        elif entry:
            value[draw(random, entry[0])] = draw(random, entry[1])
        elif field.message_type:
            fill(random, value.add() if field.is_repeated else value).SetInParent()
        elif field.is_repeated:
            value.append(draw(random, field))
        else:
            setattr(message, field.name, draw(random, field))


def encodings(seed, message_class, rows=20):
    """Random messages. Some are two messages end to end, which a parser must merge."""
    random = Random(f"{values.SEED}/{seed}")

    def one():
        return fill(random, message_class()).SerializeToString(deterministic=True)

    return [one() + (one() if at % 3 == 2 else b"") for at in range(rows)]


def expect(message_class, bodies):
    rows = [cells(message_class.FromString(body)) for body in bodies]
    return Expected(columns(message_class.DESCRIPTOR), rows)

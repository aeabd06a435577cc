"""Random Avro schemas and values, and the tables that they should make by fastavro's reading."""

import io
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from random import Random
from uuid import UUID

import fastavro
import typed_values as values
from typed_tables import Expected


def logical(type, name, **attributes):
    return {"type": type, "logicalType": name, **attributes}


def record(name, /, **fields):
    listed = [{"name": field, "type": type} for field, type in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def array(items):
    return {"type": "array", "items": items}


def mapping(items):
    return {"type": "map", "values": items}


def fixed(name, size, **attributes):
    return {"type": "fixed", "name": name, "size": size, **attributes}


def encode(schema, value):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return body.getvalue()


def moment(random, step, zone):
    micros = values.integer(random, *values.SECONDS) * 10**6 + random.randrange(0, 10**6, step)
    return datetime(1970, 1, 1, tzinfo=zone) + timedelta(microseconds=micros)


def clock(random, step):
    return time(*map(random.randrange, (24, 60, 60)), random.randrange(0, 10**6, step))


@dataclass
class Type:
    """An Avro type. `cell` turns a value that fastavro has read into what the table holds."""

    schema: object
    column: object
    draw: object
    cell: object = lambda value: value
    # The full name of a named type, or else the name of its kind.
    name: str = ""


def primitive(name, column, draw):
    return Type(name, column, draw, name=name)


BOOLEAN = primitive("boolean", "boolean", lambda random: random.random() < 0.5)
LONG = primitive("long", "long", lambda random: values.signed(random, 64))
STRING = primitive("string", "string", values.text)
SCALARS = [
    *(BOOLEAN, LONG, STRING),
    primitive("int", "int", lambda random: values.signed(random, 32)),
    primitive("float", "float", lambda random: values.floating(random, 32)),
    primitive("double", "double", lambda random: values.floating(random, 64)),
    primitive("bytes", "binary", values.binary),
    Type(logical("string", "uuid"), "uuid", lambda random: UUID(int=random.getrandbits(128))),
    Type(logical("int", "date"), "date", lambda r: date.fromordinal(r.randint(1, 3652059))),
    Type(logical("int", "time-millis"), "time", lambda random: clock(random, 1000)),
    Type(logical("long", "time-micros"), "time", lambda random: clock(random, 1)),
    Type(logical("long", "timestamp-millis"), "timestamptz", lambda r: moment(r, 1000, UTC)),
    Type(logical("long", "timestamp-micros"), "timestamptz", lambda r: moment(r, 1, UTC)),
    Type(logical("long", "local-timestamp-millis"), "timestamp", lambda r: moment(r, 1000, None)),
    Type(logical("long", "local-timestamp-micros"), "timestamp", lambda r: moment(r, 1, None)),
]
# How to tell which unnamed branch of a union fastavro has read.
BRANCHES = {bool: "boolean", int: "long", str: "string", list: "array", dict: "map"}


class Generator:
    """Makes the types of one schema. A named type, once defined, may be used again by its name."""

    def __init__(self, seed):
        self.random, self.numbers, self.defined = Random(seed), count(), []

    def any(self, depth, *, in_union=False):
        makers = [self.scalar] * 5 + [self.decimal, self.enum, self.fixed, self.reused]
        if depth:
            makers += [self.record, self.array, self.map] * 2
        if not in_union:
            makers += [self.nullable] * 3 + [self.scalar_union] + [self.wide_union] * bool(depth)
        return self.random.choice(makers)(depth)

    def named(self, kind, attributes, *rest):
        space, short = self.random.choice(["a", "a.b"]), f"{kind.title()}{next(self.numbers)}"
        name = f"{space}.{short}"
        naming = self.random.choice([{"name": name}, {"name": short, "namespace": space}])
        made = Type({"type": kind, **naming, **attributes}, *rest, name=name)
        self.defined.append(Type(name, *rest, name=name))
        return made

    def scalar(self, _):
        return self.random.choice(SCALARS)

    def reused(self, _):
        return self.random.choice(self.defined or SCALARS)

    def decimal(self, _):
        precision = self.random.randint(1, 38)
        scale, most = self.random.randint(0, precision), 10**precision - 1
        attributes = {"logicalType": "decimal", "precision": precision, "scale": scale}
        column = f"decimal({precision}, {scale})"

        def draw(random):
            return Decimal(f"{values.integer(random, -most, most)}e-{scale}")

        if self.random.random() < 0.5:
            return Type({"type": "bytes", **attributes}, column, draw)
        size = most.bit_length() // 8 + self.random.choice([1, 2, 6])
        return self.named("fixed", {"size": size, **attributes}, column, draw)

    def enum(self, _):
        symbols = [f"S{number}" for number in range(self.random.choice([1, 3, 70]))]
        return self.named("enum", {"symbols": symbols}, "string", lambda r: r.choice(symbols))

    def fixed(self, _):
        size = self.random.randint(1, 20)
        return self.named("fixed", {"size": size}, f"fixed[{size}]", lambda r: r.randbytes(size))

    def record(self, depth, width=3):
        size = self.random.randint(width // 2, width)
        fields = {f"f{number}": self.any(depth - 1) for number in range(size)}
        return self.named(
            "record",
            {"fields": [{"name": name, "type": type.schema} for name, type in fields.items()]},
            {name: type.column for name, type in fields.items()},
            lambda random: {name: type.draw(random) for name, type in fields.items()},
            lambda value: {name: type.cell(value[name]) for name, type in fields.items()},
        )

    def array(self, depth):
        item = self.any(depth - 1)
        return Type(
            array(item.schema),
            [item.column],
            lambda random: [item.draw(random) for _ in range(values.length(random))],
            lambda value: [*map(item.cell, value)],
            "array",
        )

    def map(self, depth):
        item = self.any(depth - 1)
        return Type(
            mapping(item.schema),
            ("string", item.column),
            lambda r: {values.text(r): item.draw(r) for _ in range(values.length(r))},
            lambda value: {key: item.cell(each) for key, each in value.items()},
            "map",
        )

    def union(self, branches, column, cell, *, is_nullable):
        """`cell` takes the branch and the branch's own cell."""
        schemas = [branch.schema for branch in branches]
        if is_nullable:
            schemas.insert(self.random.randint(0, len(schemas)), "null")

        def draw(random):
            if is_nullable and random.random() < 0.3:
                return None
            branch = random.choice(branches)
            return (branch.name, branch.draw(random)) if branch.name else branch.draw(random)

        def read(value):
            if value is None:
                return None
            name, value = value if type(value) is tuple else (BRANCHES.get(type(value)), value)
            (branch,) = [each for each in branches if each.name == name or len(branches) == 1]
            return cell(branch, branch.cell(value))

        return Type(schemas, column, draw, read)

    def nullable(self, depth):
        only = self.any(depth, in_union=True)
        return self.union([only], only.column, lambda _, cell: cell, is_nullable=True)

    def scalar_union(self, depth):
        branches = self.random.sample([BOOLEAN, LONG, STRING], 2)
        branches += [self.enum(depth)] if self.random.random() < 0.3 else []

        def spell(_, cell):
            return cell if type(cell) is str else str(cell).lower()

        return self.union(branches, "string", spell, is_nullable=self.random.random() < 0.5)

    def wide_union(self, depth):
        nested = self.random.sample([self.record, self.record, self.array, self.map], 2)
        scalars = [self.enum, self.fixed, lambda _: self.random.choice([BOOLEAN, LONG, STRING])]
        makers = [nested[0], *self.random.sample([nested[1], *scalars], self.random.randint(1, 3))]
        self.random.shuffle(makers)
        branches = [make(depth) for make in makers]
        column = {branch.name.split(".")[-1]: branch.column for branch in branches}

        def spread(branch, cell):
            return dict.fromkeys(column) | {branch.name.split(".")[-1]: cell}

        return self.union(branches, column, spread, is_nullable=self.random.random() < 0.5)


@dataclass
class Case:
    name: str
    schema: dict
    records: list
    expected: Expected


def generate(number, rows=25):
    generator = Generator(f"{values.SEED}/{number}")
    root, name = generator.record(depth=4, width=12), f"generated.Root{number}"
    schema = {"type": "record", "name": name, "fields": root.schema["fields"]}
    parsed = fastavro.parse_schema(schema)
    records = [root.draw(generator.random) for _ in range(rows)]
    read = (
        fastavro.schemaless_reader(io.BytesIO(encode(parsed, each)), parsed, return_named_type=True)
        for each in records
    )
    return Case(name, schema, records, Expected(root.column, [*map(root.cell, read)]))

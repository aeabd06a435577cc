"""Change events as Debezium writes them with Kafka Connect's JSON converter."""

import base64
import json

SOURCE = {"version": "3.0.0.Final", "connector": "postgresql", "ts_ms": 1, "schema": "public"}
PLACEHOLDER = "__debezium_unavailable_value"


def typed(type, name=None, **more):
    """A Connect schema. A short name is one of Debezium's."""
    if name and not name.startswith("org."):
        more["name"] = f"io.debezium.{name}"
    elif name:
        more["name"] = name
    return {"type": type, "optional": True, **more}


def struct(fields, name=None):
    fields = {key: typed(type) if isinstance(type, str) else type for key, type in fields.items()}
    return typed("struct", name, fields=[type | {"field": key} for key, type in fields.items()])


def decimal(precision, scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return typed("bytes", "org.apache.kafka.connect.data.Decimal", parameters=parameters)


def encoded(data):
    return base64.b64encode(data).decode()


def unscaled(number):
    """A whole number as Java's `BigInteger.toByteArray` gives it, in base64."""
    length = (number + (number < 0)).bit_length() // 8 + 1
    return encoded(number.to_bytes(length, signed=True))


def event(op, after=None, before=None, fields=None):
    """With `fields`, the Connect types of the columns, it is in an envelope."""
    payload = {"before": before, "after": after, "source": SOURCE, "op": op, "ts_ms": 2}
    if fields is None:
        return payload
    row = struct(fields)
    parts = {"before": row, "after": row, "source": struct({"version": "string"}), "op": "string"}
    return {"schema": struct(parts), "payload": payload}


def flat(row, fields):
    """A row in Connect's envelope, as a flattened event or another connector has it."""
    return {"schema": struct(fields), "payload": row}


def key(values, fields=None):
    return json.dumps(values if fields is None else {"schema": struct(fields), "payload": values})


def lines(*records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def whole_row_event(op, row):
    """An event of a connector whose `before` has no fillers, so a delete trusts any key in it."""
    return {"op": op, "before" if op == "d" else "after": row, "source": {"connector": "mysql"}}

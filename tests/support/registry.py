"""A fake of the routes of Confluent's Schema Registry that consumers and serializers use.

It looks ids and subjects up across contexts in the order of the real server. A subject of another
context than the default one is written `:.CONTEXT:NAME`, and each context counts its own ids.
"""

import base64
import io
import json
import re
import ssl
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import fastavro

Json = dict[str, Any]
Reply = tuple[int, Any]


def error(code: int, message: str) -> Reply:
    """The first three digits of an error code are its HTTP status."""
    return int(str(code)[:3]), {"error_code": code, "message": message}


NO_ROUTE = error(404, "HTTP 404 Not Found")
NO_SCHEMA = error(40403, "Schema not found")


def split(subject: str) -> tuple[str, str]:
    """The context of a subject, which is empty for the default one, and the subject's name."""
    found = re.fullmatch(r":\.([^:]*):?(.*)", subject)
    return (found[1], found[2]) if found else ("", subject)


def qualify(context: str, subject: str) -> str:
    return f":.{context}:{subject}" if context and not subject.startswith(":.") else subject


def basic(credentials: str) -> str:
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


@dataclass
class Version:
    """One version of a subject."""

    subject: str
    version: int
    id: int
    type: str
    text: str
    references: list[Json]
    is_deleted: bool = False

    @property
    def context(self) -> str:
        return split(self.subject)[0]

    @property
    def guid(self) -> uuid.UUID:
        return uuid.uuid3(uuid.NAMESPACE_URL, self.text + json.dumps(self.references))

    @property
    def prefix(self) -> bytes:
        """What comes before a message, or goes in its header, to name the schema by its id."""
        return b"\0" + self.id.to_bytes(4)

    @property
    def guid_prefix(self) -> bytes:
        return b"\1" + self.guid.bytes

    def reference(self, name: str) -> Json:
        """A reference from a schema of the same context, which leaves the context out."""
        return {"name": name, "subject": split(self.subject)[1], "version": self.version}

    def describe(self, query: dict[str, str], *, with_subject: bool) -> Json:
        reply: Json = {"schema": self.text, "guid": str(self.guid)}
        if self.type != "AVRO":
            reply["schemaType"] = self.type
        if with_subject:
            reply |= {"subject": self.subject, "version": self.version}
        if self.references:
            qualifies = with_subject and query.get("referenceFormat") == "qualified"
            context = self.context if qualifies else ""
            reply["references"] = [
                each | {"subject": qualify(context, each["subject"])} for each in self.references
            ]
        return reply


class Registry(ThreadingHTTPServer):
    """Serves on loopback, as a context manager. `requests` lists the paths that were asked for.

    While `failure` is an HTTP status, each request whose path matches `failing` gets that. With
    `credentials`, as USER:PASSWORD, it asks for basic authentication. With `tokens`, it asks for
    one of those bearer tokens, before the time at which it expires. `token_url` issues tokens to
    `client`, as ID:SECRET, by OAuth's client credentials grant.
    """

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.token_url = f"{self.url}/token"
        self.versions: list[Version] = []
        # The Avro schemas of `register`, by id.
        self.schemas: dict[int, Any] = {}
        # The real server keeps text, even if a serializer sends a Protobuf descriptor in base64.
        self.print_descriptor: Callable[[str], str] = str
        self.requests: list[str] = []
        self.failure: int | None = None
        self.failing = ""
        self.credentials: str | None = None
        self.tokens: dict[str, float] | None = None
        self.required_headers: dict[str, str] = {}
        self.client: str | None = None
        self.scope: str | None = None
        self.token_seconds = 3600

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def add(
        self, schema: Any, subject: str = "", type: str = "AVRO", references: Sequence[Json] = ()
    ) -> Version:
        """Adds a version with a new id. A Protobuf schema is text, and the others become JSON."""
        context, name = split(subject)
        id = 1 + max((each.id for each in self.versions if each.context == context), default=0)
        subject = qualify(context, name or f"subject-{id}")
        version = 1 + sum(each.subject == subject for each in self.versions)
        text = schema if type == "PROTOBUF" else json.dumps(schema)
        self.versions.append(Version(subject, version, id, type, text, list(references)))
        return self.versions[-1]

    def register(self, **fields: Any) -> int:
        """Adds a record schema with these fields and Avro types, and gives its id."""
        listed = [{"name": name, "type": type} for name, type in fields.items()]
        schema = {"type": "record", "name": "Event", "fields": listed}
        id = self.add(schema).id
        self.schemas[id] = schema
        return id

    def encode(self, id: int, record: Any) -> bytes:
        """A message in Confluent's framing: a zero byte, the schema's id, and the record."""
        body = io.BytesIO()
        fastavro.schemaless_writer(body, self.schemas[id], record)
        return b"\0" + id.to_bytes(4, "big") + body.getvalue()

    def answer(self, target: str, headers: Message, body: bytes | None) -> Reply:
        """Answers a GET, or with a `body` a POST."""
        self.requests.append(unquote(target))
        if self.failure and re.search(self.failing, target):
            return error(self.failure, "Failure")
        if target == "/token" and body is not None:
            return self._issue_token(headers, dict(parse_qsl(body.decode())))
        if not self._admits(headers):
            return error(401, "Unauthorized")

        url, context = urlsplit(target), ""
        route, query = [*map(unquote, url.path.split("/")[1:])], dict(parse_qsl(url.query))
        if route[0] == "contexts" and len(route) > 2:
            context, route = route[1].strip(".:"), route[2:]
        match route, body:
            case ["schemas", "ids", id, *rest], None if id.isdigit() and int(id) < 2**31:
                return self._get_by_id(int(id), context, rest, query)
            case ["schemas", "guids", guid, *rest], None:
                return self._get_by_guid(guid, rest)
            case ["subjects", subject, "versions", version], None:
                return self._get_version(qualify(context, subject), version, query)
            case ["subjects", subject, *rest], bytes(posted):
                return self._post(qualify(context, subject), json.loads(posted), adds=bool(rest))
        return NO_ROUTE

    def _admits(self, headers: Message) -> bool:
        authorization = headers.get("Authorization", "")
        if any(headers[name] != value for name, value in self.required_headers.items()):
            return False
        if self.tokens is not None:
            scheme, _, token = authorization.partition(" ")
            return scheme == "Bearer" and time.monotonic() < self.tokens.get(token, 0)
        return not self.credentials or authorization == basic(self.credentials)

    def _issue_token(self, headers: Message, form: dict[str, str]) -> Reply:
        in_form = f"{form.get('client_id')}:{form.get('client_secret')}"
        if not self.client or headers.get("Authorization", basic(in_form)) != basic(self.client):
            return 401, {"error": "invalid_client"}
        if form.get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        if form.get("scope") != self.scope:
            return 400, {"error": "invalid_scope"}
        token, seconds = f"issued-{uuid.uuid4().hex}", self.token_seconds
        self.tokens = (self.tokens or {}) | {token: time.monotonic() + seconds}
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": seconds}

    def _search_order(self, subject: str) -> list[str]:
        """A subject of the default context also stands for its namesakes in the other contexts."""
        context, name = split(subject)
        contexts = [context] if context else sorted({each.context for each in self.versions})
        return [qualify(each, name) for each in contexts]

    def _get_by_id(self, id: int, context: str, rest: list[str], query: dict[str, str]) -> Reply:
        subject = qualify(context, query.get("subject", ""))
        context, name = split(subject)
        with_id = [each for each in self.versions if each.id == id]
        order = self._search_order(subject)
        found = [each for wanted in order for each in with_id if each.subject == wanted]
        # Only a subject that names its context must match.
        if not (context and name):
            found += [each for each in with_id if each.context == context]
        if not found:
            return NO_SCHEMA
        first = found[0]
        match rest:
            case []:
                return 200, first.describe(query, with_subject=bool(subject))
            case ["versions"]:
                return 200, [{"subject": first.subject, "version": first.version}]
        return NO_ROUTE

    def _get_by_guid(self, guid: str, rest: list[str]) -> Reply:
        found = [each for each in self.versions if str(each.guid) == guid]
        found.sort(key=lambda each: each.context)
        if rest == ["ids"]:
            return 200, [{"context": f".{each.context}", "id": each.id} for each in found]
        return (200, found[0].describe({}, with_subject=False)) if found else NO_SCHEMA

    def _get_version(self, subject: str, version: str, query: dict[str, str]) -> Reply:
        visible = [
            each for each in self.versions if not each.is_deleted or query.get("deleted") == "true"
        ]
        for wanted in self._search_order(subject):
            for each in reversed(visible):
                if each.subject == wanted and version in ("latest", "-1", str(each.version)):
                    return 200, each.describe(query, with_subject=True) | {"id": each.id}
        if any(each.subject == subject for each in visible):
            return error(40402, f"Version {version} not found.")
        return error(40401, f"Subject '{subject}' not found.")

    def _post(self, subject: str, request: Json, *, adds: bool) -> Reply:
        type, posted = request.get("schemaType", "AVRO"), request["schema"]
        schema = self.print_descriptor(posted) if type == "PROTOBUF" else json.loads(posted)
        text = schema if type == "PROTOBUF" else json.dumps(schema)
        found = [each for each in self.versions if (each.subject, each.text) == (subject, text)]
        if not (found or adds):
            return NO_SCHEMA
        references = request.get("references") or ()
        version = found[0] if found else self.add(schema, subject, type, references)
        return 200, version.describe({}, with_subject=True) | {"id": version.id}


class Handler(BaseHTTPRequestHandler):
    server: Registry

    def do_GET(self) -> None:
        self._reply(None)

    def do_POST(self) -> None:
        self._reply(self.rfile.read(int(self.headers["Content-Length"])))

    def _reply(self, posted: bytes | None) -> None:
        status, reply = self.server.answer(self.path, self.headers, posted)
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The registry's `requests` take the place of a log."""

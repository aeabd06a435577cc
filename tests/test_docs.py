"""Runs the commands of the README and the docs, and follows their links.

The blocks of a page run in order, in one folder that has the files of `docs/files`, and on the
servers of `docs/stand_ins.py`. A block, a program or an address that is not known here fails.
"""

import json
import os
import re
import shutil
import signal
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.calve import Calve
from support.live import Running, snapshots

pytest.register_assert_rewrite("docs.pages", "docs.stand_ins")
from docs.pages import PAGES, ROOT, anchors, blocks, commands, links, programs, prose  # noqa: E402
from docs.stand_ins import StandIns  # noqa: E402

# These pages have tests of their own.
TESTED_ELSEWHERE = {"docs/guides/install", "docs/reference/javascript", "docs/reference/rust"}
# These pages name the flags of the scripts in `bench`.
BENCHMARKS = {"docs/internals/performance", "docs/internals/soak"}
RUN = [page for page in PAGES if blocks(page) and page not in TESTED_ELSEWHERE]
CATALOGS = "docs/reference/catalogs"

EVENTS = "calve ingest events.csv warehouse/db/events --partition-by loc\n"
PEOPLE = "calve ingest people.csv warehouse/db/people\n"
PROD = "calve ingest events.csv db.events --catalog prod\n"
OVERWRITE = "calve ingest delivery.csv warehouse/db/people --mode overwrite\n"
AUDIT = "calve ingest events.csv warehouse/db/events --branch audit\n"
# What a page takes for granted.
BEFORE = {
    "docs/guides/branch-and-roll-back": PEOPLE,
    "docs/guides/browse-a-table": EVENTS + PROD,
    "docs/guides/compact-a-table": EVENTS * 2,
    "docs/guides/evolve-a-schema": PEOPLE,
    "docs/guides/expire-snapshots": EVENTS * 12,
    "docs/guides/follow-a-table": PEOPLE + OVERWRITE,
    "docs/guides/handle-rejected-records": PEOPLE,
    "docs/guides/inspect-a-table": EVENTS * 12 + AUDIT,
    "docs/guides/manage-job-positions": f"""{PEOPLE}
        calve job warehouse/db/people set people old-topic/0=7
        calve ingest inbox warehouse/db/orders --job inbox
        """,
    "docs/guides/transform-with-sql": """
        calve create warehouse/db/people --schema 'id int, name string, sent timestamptz'
        echo '{"id": 1}' | calve ingest - warehouse/db/people
        """,
    "docs/reference/catalogs": PROD,
    "docs/reference/reading": EVENTS,
    "docs/reference/sql": """
        calve create warehouse/ods/people --schema 'id long, loc string, active boolean'
        calve sql --catalog ./warehouse "insert into ods.people values (1, 'oslo', true)"
        """,
    "docs/reference/streams": PEOPLE,
}
# On these pages, a `text` block shows what the block before it prints.
SHOW_OUTPUT = {"README", "docs/tutorial"}
# Snapshot ids, sizes, times and the rule under a table's header.
VARYING = re.compile(r"(?<=snapshot )\d+|[\d.]+ (?:B|KiB|s)\b|-{3,}")

DEFAULT = re.compile(r"\$\{(\w+):-([\w:]+)\}")
PLAIN_PROGRAMS = {"calve", "cat", "echo", "export", "mkdir", "sed", "tail"}
# Commands that run until they are stopped, once they have committed or printed something.
ENDLESS = re.compile(r"kafka://|tcp://|--watch|--follow|tail -F|calve view|'kafka'|'streaming'")


def check_exists(words):
    """A command that builds or tests the project is not run."""
    match words:
        case ["scripts/dev", command, *rest]:
            script = (ROOT / "scripts/dev").read_text()
            assert f"\nrun_{command}()" in script or f"\n    {command})" in script
            if command in ("bench", "example"):
                assert any(ROOT.glob(f"{command}*/{rest[0]}.*")), words
        case ["just", recipe, *_]:
            assert re.search(rf"^{recipe}\b.*:$", (ROOT / "justfile").read_text(), re.MULTILINE)
        case [program, *_]:
            assert program in ("cargo", "npm", "pip"), f"this test cannot run {program}"


def check_shown(shown, printed):
    """The output has the lines that a page shows, in which `…` stands for any text."""

    def lines(text):
        return [" ".join(VARYING.sub("#", line).split()) for line in text.splitlines()]

    pattern = "\n".join(map(re.escape, lines(shown))).replace("…", ".*")
    matches = re.fullmatch(pattern, "\n".join(lines(printed)), re.DOTALL)
    assert matches, f"the page shows:\n{shown}but the commands print:\n{printed}"


class Reader:
    """Someone who types what a page says."""

    def __init__(self, folder, binary, stand_ins):
        self.folder, self.stand_ins, self.exports = folder / "work", stand_ins, ""
        self.output, self.printed = folder, ""
        shutil.copytree(ROOT / "tests/docs/files", self.folder)
        (self.folder / "examples").mkdir()
        for sample in ROOT.glob("examples/*.csv"):
            shutil.copy(sample, self.folder)
            shutil.copy(sample, self.folder / "examples")
        shutil.copy(stand_ins.certificate.public, self.folder / "ca.pem")
        shutil.copy(stand_ins.certificate.public, self.folder / "client.pem")
        shutil.copy(stand_ins.certificate.key, self.folder / "client.key")
        changes = [{"id": 1, "loc": "lima", "active": True, "gone": False}]
        pq.write_table(pa.Table.from_pylist(changes), self.folder / "changes.parquet")
        (names,) = (text for language, text in blocks(CATALOGS) if language == "yaml")
        (self.folder / ".pyiceberg.yaml").write_text(stand_ins.substitute(names))
        stand_ins.bucket.objects.clear()
        stand_ins.bucket.put("landing/2026-12-01/a.csv", (self.folder / "people.csv").read_bytes())
        stand_ins.catalog.tables.clear()

        # No browser may open.
        wrapper = f'#!/bin/sh\n[ "$1" = view ] && set -- "$@" --no-open\nexec "{binary}" "$@"\n'
        (folder / "calve").write_text(wrapper)
        (folder / "calve").chmod(0o755)
        own = {"PATH": f"{folder}:{os.defpath}", "HOME": str(self.folder), "USER": "calve"}
        self.environment = own | stand_ins.environment

    def follow(self, language, block):
        self.printed = ""
        match language:
            case "sh":
                for command in commands(block):
                    self.type(command)
            case "sql":
                script = self.adapt(block)
                (self.folder / "block.sql").write_text(script)
                self.run("calve sql --catalog ./warehouse -f block.sql", script)
            case "json":
                json.loads(block)
            case "yaml":
                assert (language, block) in blocks(CATALOGS), "this is not .pyiceberg.yaml"
            case _:
                assert language in ("rust", "text"), f"this test cannot run ```{language}"

    def type(self, command):
        others = [
            words
            for words in programs(command)
            if words[0] not in PLAIN_PROGRAMS and not words[0].startswith("examples/")
        ]
        for words in others:
            check_exists(words)
        if others:
            return
        variables = dict(re.findall(r"\b([A-Z_]+)=(\S+)", command))
        meaning = command = self.adapt(command)
        # Scripts and settings have addresses too, also as the defaults of variables.
        for name in re.findall(r"[\w/-]+\.(?:sh|toml)\b", command):
            example = Path(shutil.copy(ROOT / "examples" / Path(name).name, self.folder / name))
            text = DEFAULT.sub(lambda it: variables.get(it[1], it[2]), example.read_text())
            example.write_text(self.adapt(text))
            meaning += example.read_text()
        self.run(command, meaning)
        if command.startswith("export "):
            self.exports += command

    def adapt(self, text):
        """The docs' snapshot id and time become those of a table's first snapshot."""

        def first(table):
            return snapshots(self.folder / "warehouse/db" / table)[0]

        def time(_):
            return datetime.fromtimestamp(first("events")["timestamp-ms"] / 1000, UTC).isoformat()

        text = self.stand_ins.substitute(text)
        text = re.sub("4183920571846203957", lambda _: str(first("people")["snapshot-id"]), text)
        return re.sub("2026-03-01T22:00:00Z", time, text)

    def run(self, command, meaning):
        """`meaning` is the command with the files that it names."""
        print(f"$ {command}", end="")
        is_endless, is_late = ENDLESS.search(meaning), "--start latest" in meaning
        if not is_late:
            self.stand_ins.produce(meaning)
        # A signal goes to the whole pipeline, as Ctrl-C does, and the last program must exit 0.
        start = "trap : TERM\n" if is_endless else "set -o pipefail\n"
        shell = Calve(Path(shutil.which("bash")), self.folder)
        arguments = ["-c", start + self.exports + command]
        running = Running(shell, arguments, self.output, env=self.environment, process_group=0)
        try:
            if is_late:
                running.logged("committed 0 rows")
                self.stand_ins.produce(meaning)
            if is_endless:
                running.until(lambda: running.printed or re.search("committed [1-9]", running.log))
                os.killpg(running.process.pid, signal.SIGTERM)
            running.ends()
            self.printed += running.log + "".join(f"{line}\n" for line in running.printed)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(running.process.pid, signal.SIGKILL)
            running.kill()


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    with StandIns(tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture
def reader(tmp_path, binary, stand_ins):
    return Reader(tmp_path, binary, stand_ins)


@pytest.mark.parametrize("page", RUN)
def test_the_commands_of_a_page_work(reader, page):
    for language, block in [("sh", BEFORE.get(page, "")), *blocks(page)]:
        if language == "text" and page in SHOW_OUTPUT:
            check_shown(block, reader.printed)
        reader.follow(language, block)


@pytest.mark.parametrize(
    ("language", "block", "message"),
    [
        ("sh", "calve ingest people.csv t --no-such-flag\n", "--no-such-flag"),
        ("sh", "calve read missing | cat\n", "no table"),
        ("sh", "calve ingest missing t --watch\n", "--job"),
        ("sql", "SELECT * FROM db.missing;\n", "missing"),
        ("sh", "scripts/dev no-such-command\n", "no-such-command"),
        ("sh", "calve list | wc -l\n", "cannot run wc"),
        ("console", "$ calve list\n", "cannot run ```console"),
    ],
)
def test_a_stale_or_unknown_block_fails(reader, language, block, message):
    with pytest.raises(AssertionError, match=message):
        reader.follow(language, block)


@pytest.mark.parametrize("printed", ["2 rows, 9 B\n", "1 row, 9 B\nmore\n", ""])
def test_stale_output_fails(printed):
    check_shown("1 row, 5 B\n", "1 row, 9 B\n")
    with pytest.raises(AssertionError, match="the page shows"):
        check_shown("1 row, 5 B\n", printed)


@pytest.mark.parametrize(
    "text", ["gs://lake/t", "s3://lakes/t", "BROKERS=kafka:9092", "'hostname'='a'", "tcp://a:1"]
)
def test_an_address_with_no_stand_in_is_refused(stand_ins, text):
    with pytest.raises(AssertionError, match="no server stands in"):
        stand_ins.substitute(text)


def test_the_flags_in_the_text_exist(calve):
    def helps(*command):
        text = calve.run(*command, "--help").stdout.decode()
        listed = text.partition("Commands:")[2].split("\n\n")[0]
        below = set(re.findall(r"^  ([\w-]+)", listed, re.MULTILINE)) - {"help"}
        table = ["t"] if len(command) == 1 else []
        return text + "".join(helps(*command, *table, name) for name in below)

    known = set(re.findall(r"--[\w-]+", helps()))
    for page in PAGES.keys() - TESTED_ELSEWHERE - BENCHMARKS:
        spans = re.findall(r"`((?:calve |--)[^`]*)`", prose(PAGES[page]))
        assert set(re.findall(r"--[\w-]+", " ".join(spans))) <= known, page


@pytest.mark.parametrize("page", PAGES)
def test_the_links_of_a_page_resolve(page):
    for link in links(PAGES[page]):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_paths_in_the_architecture_exist():
    paths = re.findall(r"`(\w+/[\w/.]+)`", prose(PAGES["docs/internals/architecture"]))
    assert paths
    for path in set(paths) - {"web/dist"}:
        assert (ROOT / path).exists() or (ROOT / "crates" / path).exists(), path


def test_the_readme_links_the_index_and_the_index_links_every_page():
    assert "docs/README.md" in links(PAGES["README"])
    listed = {f"docs/{link}" for link in links(PAGES["docs/README"])}
    assert {f"{page}.md" for page in PAGES.keys() - {"README", "docs/README"}} <= listed


def test_the_pages_that_this_file_names_exist():
    assert TESTED_ELSEWHERE | BENCHMARKS | SHOW_OUTPUT | BEFORE.keys() <= PAGES.keys()

"""`--config`, the help and the completions."""

import re
import socket
import subprocess
from pathlib import Path

import pytest
from support import engines

EXAMPLES = Path(__file__).parents[1] / "examples"

JOB = """
sources = ["in.csv"]
table = "t"
no-header = true
evolve = false
schema = "id int, name string, day string"
null = ["-", "n/a"]
format-version = 1

[set]
day = "mon"

[property]
write.parquet.compression-codec = "snappy"
"owner" = "ada"
"""


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig"])
def test_a_file_gives_what_the_command_line_leaves_out(calve, saved_as):
    calve.write("in.csv", "1,-\n2,n/a\n")
    job = calve.write("job.toml", JOB.replace("\n", "\r\n").encode(saved_as))
    calve.run("ingest", "--config", job, "--format-version=3", "--property", "owner=bo")
    table = engines.open_table(calve.folder / "t")
    assert table.format_version == 3
    assert table.properties["owner"] == "bo"
    assert table.properties["write.parquet.compression-codec"] == "snappy"
    assert calve.rows("t") == [{"id": id, "name": None, "day": "mon"} for id in (1, 2)]

    calve.run("--config", job, "ingest", "-", "other", "--header", stdin="name,id\nx,3\n")
    assert calve.rows("other") == [{"id": 3, "name": "x", "day": "mon"}]

    calve.run("--config", job, "ingest", "-", "third", "--set=day=tue", stdin="3,x\n")
    assert calve.rows("third") == [{"id": 3, "name": "x", "day": "tue"}]


@pytest.mark.parametrize(
    ("line", "typed", "count"),
    [
        ("header = false", [], 2),
        ("header = false\nno-header = true", [], 2),
        ("header = false", ["--header"], 1),
    ],
)
def test_false_stands_for_the_opposite_flag(calve, line, typed, count):
    text = "a,b\nc,d\n" if count == 2 else "1,2\n3,4\n"
    calve.run("ingest", "-", "t", "--config", calve.write("job.toml", line), *typed, stdin=text)
    assert len(calve.rows("t")) == count


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("comit-every = '5s'", "job.toml: calve ingest has no flag --comit-every"),
        ("commit-every = 'soon'", "--commit-every"),
        ("\n[kafka-property]\npassword = hunter2", "job.toml: line 3: "),
    ],
)
def test_a_mistake_in_the_file_is_a_wrong_call(calve, text, message):
    said = calve.fails("ingest", "-", "t", "--config", calve.write("job.toml", text), code=2)
    assert message in said
    assert "hunter2" not in said


def test_the_example_job_starts(calve, start):
    with socket.create_server(("127.0.0.1", 0)) as broker:
        source = f"kafka://127.0.0.1:{broker.getsockname()[1]}/people"
        local = [source, "t", "--dead-letter=bad", "--metrics=127.0.0.1:0"]
        start("ingest", "--config", EXAMPLES / "people.toml", *local)
        broker.settimeout(60)
        with broker.accept()[0] as client:
            assert b"calve-people" in client.recv(4096)


def test_every_command_has_an_example_and_is_completed(calve):
    listed = calve.run("--help").stdout.decode().split("Commands:")[1].split("\n\n")[0]
    commands = set(re.findall(r"^  ([\w-]+)", listed, re.MULTILINE)) - {"help"}
    assert {"ingest", "sql", "completions"} <= commands
    for command in commands:
        assert (
            f"calve {command}" in calve.run(command, "--help").stdout.decode().split("Example")[1]
        )
    ask = 'COMP_WORDS=(calve ""); COMP_CWORD=1; _calve calve "" calve; echo "${COMPREPLY[@]}"'
    script = calve.run("completions", "bash").stdout + ask.encode()
    offered = subprocess.run(["bash"], input=script, capture_output=True, check=True).stdout
    assert commands <= set(offered.decode().split())

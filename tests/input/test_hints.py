"""The flag that a refusal names, taken from the message as it stands, gives the right rows."""

import re
import shlex

import pytest

TEXT = "id long, v string"
TITLED = "Stock\n\nitem,n\npen,3\nink,4\nTotal,7\n"
# The file, the table's columns, the hint's flags, and the values of the last column.
CASES = {
    "swallowed rows": (
        'id\tv\n1\t"Blue Monday\n2\tOrchard\n3\tRemix 12"',
        TEXT,
        "--quote none",
        ['"Blue Monday', "Orchard", 'Remix 12"'],
    ),
    "quoted lines": ('id\tv\n1\t"a\n2\tb"\n', TEXT, "--quote '.'", ["a\n2\tb"]),
    "ditto marks": ('id,v\n1,a\n2,"\n3,"\n', TEXT, "--quote none", ["a", '"', '"']),
    "single quotes": ("id,v\n1,'a'\n2,'b, c'\n3,'d'\n", TEXT, '--quote "."', ["a", "b, c", "d"]),
    "escape": ('id,v\n2,"say \\"hi\\" now"\n', TEXT, "--escape '.'", ['say "hi" now']),
    "first comment": (
        "# Source: office, room 4\nsite,v\nA1,x\n",
        "site string, v string",
        "--comment '# '",
        ["x"],
    ),
    "later comment": (
        "id,v\n#fff,a\n# note\nx,b\n",
        "id string, v string",
        "--comment '# '",
        ["a", "b"],
    ),
    "no comment": ("id,v\nx,1\n# of items,2\n", "id string, v long", "--comment ''", [1, 2]),
    "thousands": ("id;v\n1;2.000\n", "id long, v long", "--decimal-separator ,", [2000]),
    "fraction": ("id;v\n1;2.500\n", "id long, v double", r"--decimal-separator \.", [2.5]),
    "day first": (
        "id,v\n1,03.04.2026\n",
        "id long, v date",
        "--time-format '%d.*?'",
        ["2026-04-03"],
    ),
    "month first": (
        "id,v\n1,03/04/2026 9:05\n",
        "id long, v timestamp",
        "--time-format '%m.*?'",
        ["2026-03-04T09:05:00"],
    ),
    "delimiter": ("a,b;v\nx,y;z\n", None, "--delimiter ';'", ["z"]),
    "totals below a title": (TITLED, "item string, n long", r"--header --skip-rows \d", [3, 4, 7]),
    "units below a title": (
        "Station\nyr,v\n,degC\n2001,1.5\n",
        "yr long, v string",
        r"--header --skip-rows \d",
        ["degC", "1.5"],
    ),
    "group names": ("Item,,Sale\nid,n,v\n1,2,3\n4,5,6\n", None, r"--skip-rows \d", [3, 6]),
}


def follow(calve, text, flags, pattern):
    """Loads `text` with the flags of its refusal that match `pattern`. Gives the last column."""
    command = ["ingest", calve.write("a.csv", text), "t", *flags]
    message = calve.fails(*command)
    hint = re.search(pattern, message)
    assert hint, message
    calve.run(*command, *shlex.split(hint[0]))
    return [list(row.values())[-1] for row in calve.rows("t")]


@pytest.mark.parametrize(
    ("case", "table"),
    [
        (case, table)
        for case, (_, schema, *_) in CASES.items()
        for table in (["new", "existing", "stated"] if schema else ["new"])
    ],
)
def test_hint_gives_the_right_rows(calve, case, table):
    text, schema, pattern, values = CASES[case]
    if table == "existing":
        calve.run("create", "t", "--schema", schema)
    assert follow(calve, text, ["--schema", schema] * (table == "stated"), pattern) == values


@pytest.mark.parametrize(
    ("ty", "text", "pattern", "value"),
    [
        ("timestamp", "2026030112", "--time-format '.*?'", "2026-03-01T12:00:00"),
        ("timestamp", "2026030112", "--time-format epoch-s", "2034-03-15T10:08:32"),
        (
            "timestamp",
            "2026-03-04T10:20:30.1234567",
            "--truncate-times",
            "2026-03-04T10:20:30.123456",
        ),
        ("timestamp", "2026-03-04T10:00:00+02:00", "--timezone UTC", "2026-03-04T08:00:00"),
        ("long", "n/a", "--null '.*?'", None),
    ],
)
def test_hint_for_a_value_of_an_existing_table(calve, ty, text, pattern, value):
    calve.run("create", "t", "--schema", f"id long, v {ty}")
    assert follow(calve, f"id,v\n1,{text}\n", [], pattern) == [value]


def test_note_on_fine_times_names_the_version_that_keeps_them(calve):
    name = calve.write("a.csv", "v\n2026-03-04T10:20:30.123456789Z\n")
    hint = re.search(r"--format-version \d", calve.run("ingest", name, "t").stderr)
    calve.run("ingest", name, "u", *hint[0].split())
    assert calve.rows("u") == [{"v": "2026-03-04T10:20:30.123456789+00:00"}]


def test_config_file_takes_the_flags(calve):
    calve.write("a.csv", "# note\nv,at\n'it\\'s',2026-03-04T10:20:30.1234567\n")
    options = """quote = "'"\nescape = '\\'\ncomment = "#"\ntruncate-times = true\n"""
    calve.run("ingest", "a.csv", "t", "--config", calve.write("job.toml", options))
    assert calve.rows("t") == [{"v": "it's", "at": "2026-03-04T10:20:30.123456"}]


def test_sql_source_takes_the_options(calve):
    calve.write("a.csv", "# note\n|a^|b|,2026-03-04T10:20:30.1234567\n")
    script = """create temporary table src (v string, t timestamp) with (
        'connector'='filesystem', 'path'='a.csv', 'format'='csv', 'csv.quote-character'='|',
        'csv.escape-character'='^', 'csv.allow-comments'='true', 'truncate-times'='true');
        select * from src"""
    assert calve.json("sql", script) == [{"v": "a|b", "t": "2026-03-04T10:20:30.123456"}]

"""Files as people save them give the clean file's rows, or an error that names the flag."""

import pytest

CLEAN = "id,name,price,ok\n1,Åse,1.5,true\n2,Bo,-20,false\n3,Cy,0.25,true\n"
SCHEMA = "id long, name string, price double, ok boolean"
ROWS = [
    {"id": 1, "name": "Åse", "price": 1.5, "ok": True},
    {"id": 2, "name": "Bo", "price": -20, "ok": False},
    {"id": 3, "name": "Cy", "price": 0.25, "ok": True},
]
SAVED = {
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "rows of delimiters": CLEAN.replace("\n", "\n,,,\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "spaces around headers": CLEAN.replace("id,name,", " id , name , "),
    "spaces around numbers": CLEAN.replace("1.5", " 1.5 ").replace("2,", " 2 ,"),
    "spaces after delimiters": CLEAN.replace(",", ", "),
    "capitals": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "title": "Sales, March\n\n" + CLEAN,
    "title on the line above": "Sales, March\n" + CLEAN,
    "spreadsheet title": "Sales,,,\n,,,\n" + CLEAN,
}


@pytest.mark.parametrize("exists", [False, True], ids=["new", "existing"])
@pytest.mark.parametrize("way", SAVED)
def test_gives_the_clean_rows(calve, way, exists):
    if exists:
        calve.run("create", "t", "--schema", SCHEMA)
    calve.run("ingest", calve.write("a.csv", SAVED[way]), "t")
    assert calve.rows("t") == ROWS


@pytest.mark.parametrize(
    ("way", "note"),
    [
        ("title", 'skipped from "Sales, March" to the header on line 3'),
        ("rows of delimiters", "4 "),
        ("spaces after delimiters", "dropped the spaces"),
    ],
)
def test_what_is_left_out_is_noted(calve, way, note):
    lines = calve.run("ingest", calve.write("a.csv", SAVED[way]), "t").stderr.splitlines()
    assert any(line.startswith("note:") and note in line for line in lines), lines


def test_spaces_in_text_are_kept_where_they_are_not_the_layout(calve):
    calve.run("ingest", "-", "t", stdin="id,name\n1, a \n")
    calve.run("ingest", "-", "t", stdin='id, name\n2, " b, c"\n')
    assert sorted(row["name"] for row in calve.rows("t")) == [" a ", " b, c"]


def test_quoted_line_breaks_survive_chunk_boundaries(calve):
    text = 'a\r\n"b",\n' * 40
    quoted = text.replace('"', '""')
    lines = "".join(f'{n},"{quoted}"\r\n' for n in range(3000))
    calve.run("ingest", calve.write("a.csv", "id,text\r\n" + lines), "t")
    assert calve.rows("t") == [{"id": n, "text": text} for n in range(3000)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,v\n1,\n2,03/04/2026\n", ['a.csv line 3, column "v": "03/04/2026"', "--time-format"]),
        ("id;v\n1;2\n2;1,5\n", ['a.csv line 3, column "v": "1,5"', "--decimal-separator"]),
        ('id,v\n1,"1,500"\n', ['"1,500"', "--decimal-separator"]),
        (
            "id;v\n1;800\n2;1.500\n3;-12.000\n",
            ['line 3, column "v": "1.500"', "--decimal-separator"],
        ),
        ("a,b;c\nx,y;z\n", ["--delimiter"]),
        ("Staff\nname,city\nAl,Oslo\nBo,Rome\n", ["title", "--skip-rows 1"]),
        ("name,age\nAl,unknown,x\nBo,3,y\nCy,4,z\n", ["title or the header", "--skip-rows 1"]),
        ("name,age\nAl,n/a,-\nBo,3,5\nCy,4,6\n", ["title or the header"]),
        pytest.param("sep=,\n" * 80_000 + CLEAN, ["a.csv line"], id="many sep lines"),
        ("1,a\n2,b\n", ["--no-header"]),
        ("Item,,Sale,\n" + CLEAN, ["a.csv line 2", "second header", "--skip-rows 1"]),
        (CLEAN.replace("ok\n", "ok\n,,$,\n"), ["a.csv line 2", "units", "--header"]),
        (CLEAN + "Total,,-18.25,\n", ['a.csv line 5, column "id": "Total"', "--header"]),
        (CLEAN + CLEAN, ["a.csv line 5", "header appears again"]),
        ("\ufeffid,v\r\n1,a\r\n" * 2, ["a.csv line 3", "header appears again"]),
        ('\ufeff"id","v ""x"" y"\r\n1,a\r\n' * 2, ["a.csv line 3", "header appears again"]),
    ],
)
def test_ambiguous_file_names_the_cause_and_the_flag(calve, text, words):
    message = calve.fails("ingest", calve.write("a.csv", text), "t")
    assert all(word in message for word in words), message
    assert not (calve.folder / "t").exists()


@pytest.mark.parametrize(
    ("ty", "value", "flag"),
    [("date", "03/04/2026", "--time-format"), ("double", "1,5", "--decimal-separator")],
)
def test_ambiguous_value_is_refused_by_a_table_too(calve, ty, value, flag):
    calve.run("create", "t", "--schema", f"id int, v {ty}")
    message = calve.fails("ingest", "-", "t", stdin=f"id;v\n1;{value}\n")
    assert f'stdin line 2, column "v": "{value}"' in message and flag in message


@pytest.mark.parametrize(
    ("text", "flags", "values"),
    [
        ("id;v\n1;1.500\n2;800\n", ["--decimal-separator=,"], [1500, 800]),
        ("id;v\n1;1.500\n2;800\n", ["--decimal-separator=."], [1.5, 800]),
        ("id;v\n1;1.500\n2;0.125\n", [], [1.5, 0.125]),
        ("id;v\n1;1.500\n2;1234.500\n", [], [1.5, 1234.5]),
        ("id;v\n1;1.500\n2;2.25\n", [], [1.5, 2.25]),
        ("id;v\n1;1.500\n2;9007199254740993\n", [], ["1.500", "9007199254740993"]),
        ("id,v\n1,1.500\n2,800\n", [], [1.5, 800]),
    ],
)
def test_point_before_three_digits_is_read_where_it_has_one_meaning(calve, text, flags, values):
    calve.run("ingest", calve.write("a.csv", text), "t", *flags)
    assert [row["v"] for row in calve.rows("t")] == values


def test_tsv_without_tabs_is_not_taken_for_one_column(calve):
    name = calve.write("a.tsv", SAVED["semicolons"])
    assert "--delimiter ';'" in calve.fails("ingest", name, "t")
    calve.run("create", "t", "--schema", SCHEMA)
    calve.run("ingest", name, "t")
    assert calve.rows("t") == ROWS


def test_tsv_of_one_column_may_hold_commas(calve):
    calve.run("ingest", calve.write("a.tsv", "name\nSmith, Jo\nDoe, Al\n"), "t")
    assert calve.rows("t") == [{"name": "Smith, Jo"}, {"name": "Doe, Al"}]

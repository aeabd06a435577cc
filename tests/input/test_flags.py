"""Each flag that says how to read the input, and how columns find the table's."""

import pytest


def load(calve, text, *flags):
    calve.run("ingest", "-", "t", *flags, stdin=text)
    return calve.rows("t")


def test_no_header_numbers_the_columns(calve):
    assert load(calve, "1,a\n", "--no-header") == [{"column_1": 1, "column_2": "a"}]


def test_no_header_goes_by_position_and_skips_constants(calve):
    calve.run("create", "t", "--schema", "day string, id int, name string")
    rows = load(calve, "1,a\n", "--no-header", "--set", "day=20220320")
    assert rows == [{"day": "20220320", "id": 1, "name": "a"}]


def test_no_header_keeps_the_order_of_the_schema_when_a_column_moves(calve):
    flags = ["--no-header", "--schema", "id long, amount long"]
    load(calve, "1,100\n", *flags)
    calve.run("sql", "alter table `./t` alter column amount first")
    assert load(calve, "1,100\n", *flags) == [{"id": 1, "amount": 100}] * 2


def test_timezone_is_refused_for_parquet(calve):
    load(calve, "at\n2026-07-01 12:00:00\n")
    file = calve.write("a.parquet", calve.run("read", "t", "--format=parquet").stdout)
    assert "--timezone" in calve.fails("ingest", file, "u", "--timezone=Europe/Oslo", code=2)


def test_header_that_looks_like_data_needs_a_flag(calve):
    message = calve.fails("ingest", "-", "t", stdin="2025,2026\n1,2\n")
    assert "--no-header" in message and "--header" in message
    assert load(calve, "2025,2026\n1,2\n", "--header") == [{"2025": 1, "2026": 2}]


@pytest.mark.parametrize(("flag", "sign"), [(":", ":"), ("tab", "\t"), ("\\t", "\t"), (" ", " ")])
def test_delimiter(calve, flag, sign):
    rows = load(calve, f"a,b{sign}c\n1,x{sign}2\n", "--delimiter", flag)
    assert rows == [{"a,b": "1,x", "c": 2}]


@pytest.mark.parametrize(
    ("encoding", "word"), [("windows-1252", "Zoë €"), ("shift_jis", "東京"), ("utf-16le", "Zoë")]
)
def test_encoding(calve, encoding, word):
    data = f"id,name\n1,{word}\n".encode(encoding)
    assert "--encoding" in calve.fails("ingest", "-", "t", stdin=data)
    assert load(calve, data, "--encoding", encoding) == [{"id": 1, "name": word}]


def test_null_may_be_repeated(calve):
    rows = load(calve, "a,b\nNA,-\n1,x\n", "--null", "NA", "--null", "-")
    assert rows == [{"a": None, "b": None}, {"a": 1, "b": "x"}]


@pytest.mark.parametrize("text", [r'"\\N"', r'"N\/A"'])
def test_null_is_compared_with_the_text_and_not_its_escapes(calve, text):
    lines = f'{{"n":1,"s":"x","l":[1]}}\n{{"n":{text},"s":{text},"l":{text}}}\n'
    rows = load(calve, lines, "--null", r"\N", "--null", "N/A")
    assert rows[1] == {"n": None, "s": None, "l": None}


def test_decimal_separator_leaves_the_numbers_of_json_alone(calve):
    calve.run("create", "t", "--schema", "p double, d decimal(9, 3), l list<float>")
    comma = ["--decimal-separator", ","]
    load(calve, "p;d;l\n1,25;1,25;[1.250]\n", *comma)
    rows = load(calve, '{"p": 1.250, "d": 1.250, "l": ["1,25"]}', *comma)
    assert [(row["p"], float(row["d"]), row["l"]) for row in rows] == [(1.25, 1.25, [1.25])] * 2


@pytest.mark.parametrize(
    ("pattern", "text"),
    [("%H:%M%z", "10:00+0200"), ("%Y-%m %H:%M", "2026-03 10:00"), ("%j %H:%M", "060 10:00")],
)
def test_time_of_day_drops_no_part_of_a_pattern(calve, pattern, text):
    assert load(calve, f"v\n{text}\n", "--time-format", pattern) == [{"v": text}]
    flags = ["--time-format", pattern, "--schema", "v time"]
    assert "is not a time" in calve.fails("ingest", "-", "u", *flags, stdin=f"v\n{text}\n")


def test_empty_field_is_null_and_empty_quotes_are_a_string(calve):
    assert load(calve, 'id,a,b\n1,,""\n') == [{"id": 1, "a": None, "b": ""}]


def test_skip_rows_applies_to_each_file(calve):
    names = [calve.write(f"{n}.csv", f'a "title\n\nid\n{n}\n') for n in (1, 2)]
    calve.run("ingest", *names, "t", "--skip-rows", 2)
    assert calve.rows("t") == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("text", "flags", "value"),
    [
        ("03/04/2026", ["--time-format", "%d/%m/%Y"], "2026-04-03"),
        ("03/04/2026", ["--time-format", "%m/%d/%Y"], "2026-03-04"),
        ("20260304", ["--time-format", "%Y%m%d"], "2026-03-04"),
        ("4.3.26 9:05", ["--time-format", "%d.%m.%y %H:%M"], "2026-03-04T09:05:00"),
        ("10:30 PM", ["--time-format", "%I:%M %p"], "22:30:00"),
        (
            "1500",
            ["--time-format", "epoch-ms", "--schema", "v timestamp"],
            "1970-01-01T00:00:01.500000",
        ),
        ("1731508712229224", ["--schema", "v timestamptz"], "2024-11-13T14:38:32.229224+00:00"),
        ("2026-07-01 12:00:00", ["--schema", "v timestamptz"], "2026-07-01T12:00:00+00:00"),
        ("2026-07-01 12:00:00", ["--timezone", "Europe/Oslo"], "2026-07-01T10:00:00+00:00"),
        ("2026-07-01 12:00:00", ["--timezone", "-03:00"], "2026-07-01T15:00:00+00:00"),
        ("2026-07-01T12:00:00Z", ["--timezone", "Europe/Oslo"], "2026-07-01T12:00:00+00:00"),
        ('"1.234,5"', ["--decimal-separator", ","], 1234.5),
        ('"1,234.5"', ["--decimal-separator", "."], 1234.5),
        ("00FF", ["--schema", "v binary"], "00ff"),
        ('"[1, 2]"', ["--schema", "v list<int>"], [1, 2]),
    ],
)
def test_value_is_read_as_the_flags_say(calve, monkeypatch, text, flags, value):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert load(calve, f"v\n{text}\n", *flags) == [{"v": value}]


@pytest.mark.parametrize("time", ["2026-03-29 02:30:00", "2026-10-25 02:30:00"])
def test_time_that_happened_twice_or_never_is_refused(calve, time):
    message = calve.fails("ingest", "-", "t", "--timezone", "Europe/Oslo", stdin=f"v\n{time}\n")
    assert time in message and "clocks changed" in message


def test_zone_name_in_a_pattern_is_not_ignored(calve):
    flags = ["--time-format", "%Y-%m-%d %H:%M %Z"]
    message = calve.fails("ingest", "-", "t", *flags, stdin="v\n2026-03-01 10:00 CET\n", code=2)
    assert "--timezone" in message


def test_set_adds_typed_columns(calve):
    rows = load(calve, "id\n1\n", "--set", "n=5", "--set", "code=007")
    assert rows == [{"id": 1, "n": 5, "code": "007"}]
    assert "--set" in calve.fails("ingest", "-", "t", "--set", "id=2", stdin="id\n1\n")


@pytest.mark.parametrize("text", ["NAME,Id\na,1\n", '{"NAME": "a", "Id": 1}'])
def test_columns_match_by_name_in_any_order_and_case(calve, text):
    calve.run("create", "t", "--schema", "id int, name string, age int")
    assert load(calve, text) == [{"id": 1, "name": "a", "age": None}]


def test_case_must_be_exact_where_it_tells_columns_apart(calve):
    calve.run("create", "t", "--schema", "n int, id int, ID int")
    assert "could be" in calve.fails("ingest", "-", "t", stdin="n,Id\n0,1\n")
    assert load(calve, "ID,id\n1,2\n") == [{"n": None, "id": 2, "ID": 1}]


@pytest.mark.parametrize("text", ["id,extra\n1,x\n", '{"id": 1, "extra": {"a": [1]}}'])
def test_unknown_column_names_both_flags(calve, text):
    calve.run("create", "t", "--schema", "id int")
    message = calve.fails("ingest", "-", "t", stdin=text)
    assert all(word in message for word in ['"extra"', "--evolve", "--ignore-unknown"])
    assert load(calve, text, "--ignore-unknown") == [{"id": 1}]

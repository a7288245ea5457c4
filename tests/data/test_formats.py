"""One contract means the same in every format."""

import bz2
import csv
import gzip
import io
import json
import lzma
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagqa.config.contracts import Layout
from dagqa.data import DataError, arrays, validate
from dagqa.data.columns import Values
from dagqa.records import Refused
from dagqa.records import csv as csv_records
from dagqa.records.arrow import ArrowBatch
from dagqa.records.csv import CsvReader
from dagqa.records.formats import open_records

SCHEMA = pyarrow.schema({"id": "int64", "share": "float64", "zip": "string", "day": "date32", "paid": "bool"})
TERMS = {
    "not_null": ["id", "zip"],
    "unique": ["id"],
    "between": {"id": {"max": 2**60}, "share": {"min": 0, "max": 0.7}, "day": {"min": "2025-03-01"}},
    "one_of": {"id": [1, 2], "zip": ["01234", "1234"], "paid": [True]},
    "matches": {"zip": r"\d{5}"},
    "types": {"share": "number", "day": "date", "id": "integer"},
    "count": {"max": 4},
}


def judged(source, **terms):
    try:
        return validate(source, **terms)
    except DataError as error:
        return error.dataset


def message(source, **terms):
    with pytest.raises(DataError) as caught:
        validate(source, **terms)
    return str(caught.value)


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def in_every_format(folder, records):
    table = pyarrow.Table.from_pylist(records, SCHEMA)
    cells = [SCHEMA.names, *(record.values() for record in records)]
    (folder / "a.json").write_text(json.dumps(records, default=str))
    (folder / "a.csv").write_bytes(as_csv(cells).encode())
    (folder / "a.tsv.gz").write_bytes(gzip.compress(as_csv(cells, delimiter="\t").encode("utf-16")))
    pyarrow.parquet.write_table(table, folder / "a.parquet")
    for number in range(len(records)):
        (part := folder / "parts" / f"id={records[number]['id'] or '__HIVE_DEFAULT_PARTITION__'}").mkdir(
            parents=True, exist_ok=True
        )
        pyarrow.parquet.write_table(table.slice(number, 1).drop_columns("id"), part / f"{number}.parquet")
    (folder / "parts" / "_SUCCESS").touch()
    with closing(duckdb.connect(str(folder / "a.duckdb"))) as database:
        database.from_arrow(table).create("t")
    with closing(sqlite3.connect(folder / "a.db")) as database, database:
        database.execute(f"CREATE TABLE t ({', '.join(SCHEMA.names)})")
        rows = [[*(record | {"day": record["day"] and str(record["day"])}).values()] for record in records]
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    return {file.name: {"table": "T"} if file.suffix.endswith("db") else {} for file in folder.iterdir()}


record = st.fixed_dictionaries(
    {
        "id": st.sampled_from([None, 1, 2, -3, 2**60, 2**60 + 1]),
        "share": st.sampled_from([None, 0.0, 0.7, 0.7000001, -1e-9, 1e30]),
        "zip": st.sampled_from([None, "01234", "1234", "123456", 'a,"b"\r\n;\tc', "NULL", " "]),
        "day": st.none() | st.dates(date(2025, 2, 27), date(2025, 3, 2)),
        "paid": st.none() | st.booleans(),
    }
).map(lambda found: {name: found[name] for name in SCHEMA.names})


@settings(max_examples=6, deadline=None)
@given(st.lists(record, min_size=3, max_size=14))
def test_the_same_records_give_the_same_counts_in_every_format(tmp_path_factory, records):
    folder, counts = tmp_path_factory.mktemp("formats"), {}
    for name, options in in_every_format(folder, records).items():
        dataset = judged(folder / name, **TERMS, **options)
        verdicts = [(each.kind, each.success, each.unexpected, each.considered) for each in dataset.verdicts]
        counts[name] = (dataset.error, dataset.records, dataset.violations, verdicts)
    assert counts == dict.fromkeys(counts, counts["a.json"])
    assert (len(counts), counts["a.json"][:2]) == (7, (None, len(records)))


def read(content, columns=(), **options):
    content = content if isinstance(content, bytes) else content.encode()
    block = options.pop("block", csv_records.BLOCK)
    return list(CsvReader(io.BytesIO(content), Layout(**options), columns, block=block))


PLAIN = 'zip,note,n\n01234,"a,\n""b""",1.5\n99,,2\n'
ROWS = [{"zip": "01234", "note": 'a,\n"b"', "n": "1.5"}, {"zip": "99", "note": None, "n": "2"}]
CELLS = [list(ROWS[0]), *(row.values() for row in ROWS)]
SAVED = {
    "semicolons": as_csv(CELLS, delimiter=";"),
    "pipes": as_csv(CELLS, delimiter="|"),
    "all quoted": as_csv(CELLS, quoting=csv.QUOTE_ALL),
    "cr": as_csv(CELLS, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "doubled cr": as_csv(CELLS, lineterminator="\r\r\n"),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "no last line end": PLAIN.strip(),
    "blank lines": "\n\n" + PLAIN.replace("99", "\n  \n99") + "\n\n",
    "spaces": 'zip, note, n\n01234, "a,\n""b""", 1.5\n99, , 2\n',
    "title": "Sales\n" + PLAIN,
    "padded title": "Sales,,\n,,\n" + PLAIN,
    "preamble": "Shop,North\nExported,today\n\n" + PLAIN,
    "title with a comma": "Sales, March\n" + as_csv(CELLS, delimiter=";"),
    "excel's hint": "sep=;\n" + as_csv(CELLS, delimiter=";"),
}


@pytest.mark.parametrize("block", [8, 40, 1000])
@pytest.mark.parametrize("form", SAVED)
def test_csv_as_people_save_it(form, block):
    assert read(SAVED[form], block=block) == read(SAVED[form], ["zip"], block=block) == ROWS


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a\n1\n\n2\n\n", {}, [{"a": "1"}, {"a": None}, {"a": "2"}]),
        ("a,b\n,\n", {}, [{"a": None, "b": None}]),
        (",a\n0,x\n", {}, [{"1": "0", "a": "x"}]),
        (",0,1\nx,y,z\n", {"header": 1}, [{"1_": "x", "0": "y", "1": "z"}]),
        ("a,b\n1,2\n".encode("utf-8-sig"), {"encoding": "UTF-8"}, [{"a": "1", "b": "2"}]),
        ("a\n1,5\n2,5\n", {"columns": ["a"]}, [{"a": "1,5"}, {"a": "2,5"}]),
        ("by,me\na,b\n1,2\n", {"columns": ["a"]}, [{"a": "1", "b": "2"}]),
        ("by,me\na,2024\n1,2\n", {"header": 2}, [{"a": "1", "2024": "2"}]),
        ("1;2\n", {"header": ["a", "b"]}, [{"a": "1", "b": "2"}]),
        ('a\tb\n"x" y\t2\n', {"quote": ""}, [{"a": '"x" y', "b": "2"}]),
        ("a:b\né:2\n".encode("cp1252"), {"encoding": "cp1252", "delimiter": ":"}, [{"a": "é", "b": "2"}]),
        ("a,b\n" + "x" * 200_000 + ",2\n", {}, [{"a": "x" * 200_000, "b": "2"}]),
    ],
    ids=range(12),
)
def test_what_the_contract_settles(content, options, expected):
    assert read(content, **options) == expected


@pytest.mark.parametrize("block", [16, 1000])
@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (b"1,2,3\n1,2\n", "has 3 cells at line 12, where the header has 2"),
        (b"1\n1,2\n", "has 1 cell at line 12, where the header has 2$"),
        (b"1", "at line 12, where the header has 2: it may be truncated"),
        (b'1,"cut\noff', "is truncated, .* at line 12 never ends"),
        (b'1,"a"b\n1,2\n', "misplaced quote in the row at line 12"),
        (b"1,\xe9\n", "is not UTF-8"),
    ],
)
def test_a_faulty_row_is_refused_with_its_line(end, cause, block):
    with pytest.raises(Refused, match=cause):
        read(b"a,b\n" + b'1,"x\ny"\n' * 5 + end, block=block)


def pieces_of(header, *rows):
    return st.tuples(st.just(header), st.lists(st.sampled_from([*rows, *rows, *',"\r\n é\0']), max_size=12))


@settings(max_examples=150, deadline=None)
@given(
    pieces_of("a,b\n", "1,2\n", '"a\n,",\r\n', ',""""\n') | pieces_of("a\n", "1\n", '"a\n"\r\n', '""\n', "\n", "\r\n"),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.integers(6, 30),
)
def test_arrow_reads_and_refuses_what_csv_does(parts, encoding, block):
    def outcome(**options):
        content = "".join([parts[0], *parts[1]]).encode(encoding)
        try:
            return read(content, header=1, delimiter=",", encoding=encoding, **options)
        except Refused as refusal:
            return str(refusal)

    assert outcome(block=block) == outcome()


@pytest.mark.parametrize(("encoding", "named"), [("utf-8-sig", None), ("utf-16", None), ("cp1252", "cp1252")])
def test_arrow_takes_one_column_in_any_encoding(encoding, named):
    content = ("a\r\n" + "é\r\n\r\n" * 9 + "\r\n").encode(encoding)
    batches = list(CsvReader(io.BytesIO(content), Layout(encoding=named), block=10).batches())
    assert {type(batch) for batch in batches} == {ArrowBatch}
    assert [record["a"] for batch in batches for record in batch.records()] == ["é", None] * 8 + ["é"]


cell = (
    st.none()
    | st.text("-+01.eE ", max_size=5)
    | st.text("-01./", max_size=4)
    | st.sampled_from(["nan", "inf", "1e999", str(2**70), "N/A"])
)
moment = st.sampled_from([None, "2025-03-01", "2025-03-01T10:00:00Z", "2025-03-01 10:00", "2025-02-30", "2025/03/01"])


@settings(max_examples=200, deadline=None)
@given(st.lists(cell, min_size=1, max_size=3), st.lists(moment, min_size=1, max_size=3))
def test_arrow_finds_the_numbers_and_dates_that_python_does(cells, moments):
    for texts, of_moments in (cells, False), (moments, True):
        values = Values()
        values.add(pyarrow.array(["x", *texts], pyarrow.string())[1:], is_text=True)
        assert numpy.array_equal(values.floats(of_moments)[0], arrays.as_floats(texts, of_moments), equal_nan=True)


def test_large_files_are_judged_to_their_last_row(tmp_path):
    numbers = [*range(299_998), None, -1]
    table = pyarrow.table({"n": numbers, "other": ["some words"] * len(numbers)})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", row_group_size=100_000)
    (tmp_path / "a.csv").write_text(as_csv([["n", "other"], *([n, "some, words"] for n in numbers)]))
    for file in tmp_path.iterdir():
        dataset = judged(file, not_null=["n"], between={"n": {"min": 0}})
        assert [[each.record for each in verdict.offenders] for verdict in dataset.verdicts] == [[299_999], [300_000]]


def test_what_stays_ambiguous_names_its_cause_and_its_setting(tmp_path):
    (file := tmp_path / "a.csv").write_text("id;price\n1;1,5\n2;1.500\n")
    price = {"between": {"price": {"max": 2}}}
    assert 'record 1: "1,5" (not a number; if its comma is a decimal mark, set `decimal = ","`)' in message(
        file, **price
    )
    assert 'in 1 of 2 records.\n  record 2: "1.500" (not a number)' in message(file, decimal=",", **price)
    file.write_text("1,a\n2,b\n")
    assert "line 1 holds the value 1.\nFix: set `header`" in message(file, count=1)
    file.write_text("a,a\n1,2\n")
    assert "two columns named a" in message(file, not_null=["a"])
    file.write_text("Sales\n\na,b\n1,2\n")
    assert validate(file, count=1).title == ["Sales"]


def zstd(content):
    return pyarrow.compress(content, "zstd", asbytes=True)


def zipped(content):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as out:
        out.writestr("a.csv", content)
    return archive.getvalue()


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd, zipped])
def test_compressed_files_are_read_and_truncated_ones_refused(tmp_path, compress):
    (file := tmp_path / "export").write_bytes(whole := compress(PLAIN.encode()))
    with open_records("export", file) as reader:
        assert list(reader) == ROWS
    file.write_bytes(whole[:-9])
    assert "is a truncated or damaged" in message(file, count=2)


def test_the_values_of_parquet_are_those_of_json(tmp_path):
    columns = {
        "single": pyarrow.array([0.7, float("nan")], "float32"),
        "price": [Decimal("0.70"), None],
        "at": [datetime(2025, 3, 1, 12, tzinfo=UTC), None],
        "stats": [{"views": 1}, None],
        "labels": pyarrow.array([[("n", 1)], None], pyarrow.map_(pyarrow.string(), pyarrow.int8())),
        "state": pyarrow.array(["a", None]).dictionary_encode(),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), file := tmp_path / "a.parquet")
    spans = {"single": 0.7, "price": 0.7, "at": "2025-03-01T12:00:00Z", "stats.views": 1, "labels.n": 1}
    between = {name: {"min": value, "max": value} for name, value in spans.items()}
    dataset = judged(file, not_null=[*spans, "state"], between=between, one_of={"price": [0.7], "single": [0.7]})
    assert [each.unexpected for each in dataset.verdicts] == [1] * 6 + [0] * 7
    file.write_bytes(file.read_bytes()[:-5])
    assert "is truncated, damaged or not Parquet" in message(file, count=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"id": 1, "a": "NaN"},\n{"id": 2, "a": "\\" NaN",\n "b": [NaN]}]', "a bare NaN at line 3"),
        ('{"id": 1}\n' * 40_000 + '{"id": 1, "a": -Infinity}\n{"id": 1}\n', "a bare -Infinity at line 40001"),
        ('{"mean": NaN, "items": [{"id": 1}]}', "a bare NaN at line 1"),
    ],
    ids=["array", "lines", "envelope"],
)
def test_a_bare_nan_fails_a_json_file_wherever_it_stands(tmp_path, text, cause):
    (file := tmp_path / "a.json").write_text(text)
    assert cause in message(file, not_null=["id"])
    assert validate([{"id": 1, "a": float("nan")}], not_null=["id"]).passed


def test_a_suite_sees_the_numbers_that_cells_spell(tmp_path):
    (file := tmp_path / "a.csv").write_text("n,zip\n9,01\n,02\n10,10\n")
    asked = [
        ("column_values_to_be_increasing", {"column": "n"}),
        ("column_values_to_be_of_type", {"column": "n", "type_": "int64"}),
        ("column_values_to_be_of_type", {"column": "zip", "type_": "str"}),
        ("column_value_lengths_to_equal", {"column": "zip", "value": 2}),
        ("column_distinct_values_to_equal_set", {"column": "n", "value_set": [9, 10]}),
        ("column_sum_to_be_between", {"column": "n", "min_value": 19, "max_value": 19}),
    ]
    suite = {"expectations": [{"type": f"expect_{name}", "kwargs": kwargs} for name, kwargs in asked]}
    (tmp_path / "suite.json").write_text(json.dumps(suite))
    assert validate(file, suite=tmp_path / "suite.json").passed


def test_values_that_python_lacks_crash_nothing(tmp_path):
    odd = "SELECT 'infinity'::date d, MAP {DATE '2025-03-01': 1} m, INTERVAL 1 MONTH i, uuid() u, '\\xff'::blob b"
    with closing(duckdb.connect(str(tmp_path / "a.duckdb"))) as database:
        database.execute(f"CREATE TABLE t AS {odd}; COPY t TO '{tmp_path}/a.parquet'")
    for name, options in ("a.duckdb", {"table": "t"}), ("a.parquet", {}):
        dataset = judged(tmp_path / name, unique=[*"dmiub"], between={"d": {"max": "2100-01-01"}}, **options)
        assert (dataset.error, dataset.violations) == (None, {"d": 1})


def test_times_in_an_unknown_zone_are_refused(tmp_path):
    times = pyarrow.array([1], pyarrow.timestamp("s", "Mars/Base"))
    pyarrow.parquet.write_table(pyarrow.table({"at": times}), tmp_path / "a.parquet")
    assert "Mars/Base" in judged(tmp_path / "a.parquet", unique=["at"]).error


def test_a_pattern_lets_no_line_end_follow():
    assert judged([{"zip": "12345\n"}, {"zip": "12345"}], matches={"zip": r"\d{5}"}).violations == {"zip": 1}


def test_a_database_with_a_journal_is_read_and_left_as_it_is(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1 id")
        saved = {tmp_path / f"a.db{end}": (tmp_path / f"live.db{end}").read_bytes() for end in ("", "-wal")}
    for file, content in saved.items():
        file.write_bytes(content)
    assert validate(tmp_path / "a.db", table="t", count=1).passed
    assert {file: file.read_bytes() for file in saved} == saved


def test_a_table_that_fails_while_it_is_read_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("CREATE TABLE t AS SELECT CAST(x'e9' AS TEXT) name")
    assert "a.db cannot be read: Could not decode" in message(tmp_path / "a.db", table="t", count=1)

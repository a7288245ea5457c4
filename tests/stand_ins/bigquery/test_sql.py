"""Holds the stand-in's SQL to BigQuery's reference. The cases are in the two text files."""

import contextlib
import importlib.util
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagqa.services.bigquery import schemas
from dagqa.services.bigquery.jobs import run_query
from dagqa.services.bigquery.schemas import new_field
from dagqa.services.bigquery.storage import Storage
from dagqa.services.bigquery.syntax import Invalid, parse_script
from dagqa.services.bigquery.translation import FUNCTIONS
from dagqa.services.gcs.objects import Objects
from dagqa.services.gcs.rest import ApiError, Unsupported
from dagqa.services.ledger import Ledger

EXPRESSIONS, STATEMENTS = (Path(__file__).with_name(name).read_text() for name in ("expressions.txt", "statements.txt"))
FAILURES = {Invalid: "invalid", Unsupported: "unsupported", ApiError: "error"}


@pytest.fixture(scope="module")
def seeded(tmp_path_factory, seed):
    storage = Storage(Ledger(tmp_path_factory.mktemp("tables")), Objects(Ledger(tmp_path_factory.mktemp("objects"))))
    run_query(storage, "example-project", {"query": seed, "useLegacySql": False})
    return storage, storage.ledger.capture()


@pytest.fixture
def storage(seeded):
    storage, captured = seeded
    storage.ledger.restore(captured)
    storage.objects.ledger.restore({})
    return storage


def outcome(storage, sql, **options):
    """The rows of a job, or the kind of its failure, and the failure itself."""
    try:
        result = run_query(storage, "example-project", {"query": sql, "useLegacySql": False} | options).result
    except ApiError as error:
        return FAILURES[type(error)], error
    record = result and new_field("", "RECORD", fields=result.fields)
    return result and [schemas.as_json(row, record) for row in storage.rows(result)], None


@pytest.mark.parametrize(("expression", "expected"), re.findall(r"^([^#\n].*) → (.*)", EXPRESSIONS, re.M))
def test_an_expression_gives_what_the_reference_says(storage, expression, expected):
    if "FARM" in expression and not importlib.util.find_spec("farmhash"):
        pytest.skip("pyfarmhash has no wheel for this machine.")
    rows, error = outcome(storage, f"SELECT {expression} AS value")
    assert rows == (expected if expected in FAILURES.values() else [{"value": json.loads(expected)}]), error


CASES = {name: case for name, *case in re.findall(r"^== (.*?)\n(.*?)\n→ (.*?)$", STATEMENTS, re.M | re.S)}


@pytest.mark.parametrize("name", CASES)
def test_a_statement_does_what_the_reference_says(storage, name):
    jobs, expected = CASES[name]
    rows, error = [outcome(storage, sql) for sql in jobs.split("\n---\n")][-1]
    assert rows == (expected if expected in FAILURES.values() else json.loads(expected)), error


def test_every_function_that_is_let_through_has_a_case():
    assert set(re.findall(r"(\w+)\(", EXPRESSIONS + STATEMENTS)) >= FUNCTIONS


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT COUNT(*) AS n FROM [example-project:shop.orders] WHERE DATE(at_time) = '2025-01-02'", [{"n": 2}]),
        ("#standardSQL\nSELECT COUNT(*) AS n FROM `shop.orders`", [{"n": 3}]),
        ("SELECT COUNT(*) AS n FROM shop.orders, shop.orders", "unsupported"),  # There a comma is a union.
        ("SELECT COUNT(*) AS n FROM `shop.orders`", "unsupported"),
    ],
)
def test_legacy_sql_runs_only_where_it_means_the_same(storage, sql, expected):
    assert outcome(storage, sql, useLegacySql=True)[0] == expected


VALUES = {
    "STRING": st.text(),
    "BYTES": st.binary(max_size=8),
    "INTEGER": st.integers(-(2**63) + 1, 2**63 - 1),
    "FLOAT": st.floats(allow_nan=False),
    "NUMERIC": st.decimals(-(10**15), 10**15, places=9),
    "DATE": st.dates(),
    "DATETIME": st.datetimes(),
    "TIME": st.times(),
}


@settings(max_examples=15)
@given(st.fixed_dictionaries({kind: st.none() | values for kind, values in VALUES.items()}))
def test_a_value_is_the_same_after_a_load_and_as_a_literal(seeded, row):
    storage, fields = seeded[0], [new_field(kind, kind) for kind in VALUES]
    assert storage.rows(storage.relation_of([row], fields)) == [row]
    literals = ", ".join(f"{schemas.as_literal(row[each['name']], each)} AS `{each['name']}`" for each in fields)
    if "\0" not in literals:
        assert storage.rows(run_query(storage, "p", {"query": f"SELECT {literals}", "useLegacySql": False}).result) == [
            row
        ]


WORDS = (*"();,:'", "BEGIN", "END", "IF", "THEN", "ELSE", "CASE", "WHEN", "LOOP", "SELECT", "x", "CREATE PROCEDURE")


@given(st.lists(st.sampled_from(WORDS)))
def test_any_script_is_parsed_or_refused(words):
    with contextlib.suppress(Invalid, Unsupported):
        assert isinstance(parse_script(" ".join(words)), list)

"""What null and in range mean, through the public function."""

import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import msgspec
import pytest

from dagqa.config.contracts import Contract, find_tables
from dagqa.data import DataError, validate

BIG = 2**53


def broken(source, **terms):
    with pytest.raises(DataError) as caught:
        validate(source, **terms)
    return caught.value


def offending(values, **terms):
    """The values of a column `v` that break the one term."""
    (verdict,) = broken([{"v": value} for value in values], **terms).dataset.verdicts
    assert verdict.unexpected == len(verdict.offenders)
    return [values[offender.record - 1] for offender in verdict.offenders]


@pytest.mark.parametrize(
    ("span", "inside", "outside"),
    [
        ({"min": 0, "max": 0.7}, [0, 0.7, "0.7", "7e-1", None], [-1, 0.71, "0.8", True, False, "", "N/A", [0], {}]),
        ({"min": 0}, [10**400, "12"], ["1,000", " 1", "+1", "01", "NaN", "١", -(10**400)]),
        ({"max": 5}, [-(10**30)], ["x", 6]),
        ({"min": 0, "max": 2, "strict_min": True, "strict_max": True}, [1, 1e-300], [0, 2]),
        ({"max": BIG}, [BIG, str(BIG), None], [BIG + 1, str(BIG + 1)]),
        ({"min": 2**60 + 1, "max": 2**60 + 3, "strict_max": True}, [2**60 + 1, 2**60 + 2], [2**60, 2**60 + 3]),
        (
            {"min": date(2025, 3, 1), "max": "2025-03-31"},
            ["2025-03-01", "2025-03-31T23:59:59Z", "2025-03-15 10:00:00.123456789", "2025-04-01T01:00:00+02:00"],
            ["2025-03-01T00:30:00+01:00", "2025-04-01", "03/15/2025", "2025-02-30", 1741000000],
        ),
        ({"min": "2025-03-01", "strict_min": True}, ["2025/03/02", "2025-03-02 00:00:00 UTC"], ["2025-03-01T12:00"]),
        ({"max": datetime(2025, 3, 1, 12, tzinfo=UTC)}, ["2025-03-01t12:00:00z"], ["2025-03-01T12:00:00.000001"]),
        ({"min": "0001-01-01", "max": "9999-12-31"}, ["0001-01-01", "9999-12-31T23:59:59.999999"], ["never"]),
    ],
)
def test_a_range(span, inside, outside):
    assert offending([*inside, *outside], between={"v": span}) == outside


def test_null_is_a_missing_key_null_or_nan(tmp_path):
    (file := tmp_path / "a.json").write_text('[{"v": ""}, {"v": 0}, {"v": []}, {}, {"v": null}, {"v": NaN}]')
    error = broken(file, not_null=["v"])
    assert f"{file}: v is null in 3 of 6 records.\n  records 4, 5, 6" in str(error)


def test_unique_compares_exact_values():
    values = [BIG, BIG + 1, None, None, 1, True, "1", [1], {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert offending(values, unique=["v"]) == values[-2:]


def test_columns_may_be_unique_together():
    records = [{"a": 1, "b": 1}, {"a": 1, "b": 2}]
    assert validate(records, unique=[["a", "b"]]).records == 2
    assert broken([*records, records[0]], unique=[["a", "b"]]).dataset.violations == {"a, b": 2}


def test_one_of():
    assert offending([1, "a", None, "A", True, [1]], one_of={"v": [1, "a"]}) == ["A", True, [1]]


def test_mostly_tolerates_a_share():
    records = [{"v": None}] + [{"v": 1}] * 9
    assert validate(records, not_null={"v": {"mostly": 0.9}}).violations == {"v": 1}
    assert "in 1 of 10 records (5% are tolerated)" in str(broken(records, not_null=["v"], mostly=0.95))


def test_a_record_that_breaks_two_terms_counts_once():
    terms = {"between": {"v": {"max": 5}}, "one_of": {"v": [1]}, "unique": ["v"]}
    assert broken([{"v": 9}, {"v": 2}, {"v": 1}], **terms).dataset.violations == {"v": 2}


def test_counts():
    assert validate([1, 2, 3], count=3).records == 3
    assert "the number of records is 2, not at least 3" in str(broken([{}, {}], count={"min": 3}))


@pytest.mark.parametrize(
    ("records", "terms", "cause"),
    [
        ([], {"not_null": ["v"]}, "has zero records"),
        ([], {"count": {"min": 1}, "allow_empty": True}, "the number of records is 0"),
        ([{"views": 1}], {"between": {"veiws": {"min": 0}}}, "no record has the column veiws (did you mean views?)"),
        ([{"Id": 1}], {"unique": ["id"]}, "did you mean Id?"),
        ([{"stats": {"views": 1}}], {"not_null": ["views"]}, "did you mean stats.views?"),
        ([{"v": 1}, 5], {"between": {"v": {"min": 0}}}, "a number as record 2"),
        ("absent.json", {"not_null": ["v"]}, "absent.json cannot be read"),
    ],
)
def test_nothing_passes_vacuously(records, terms, cause):
    assert cause in str(broken(records, **terms))


def test_look_alikes_of_vacuous_passes():
    assert validate([], not_null=["v"], unique=["v"], allow_empty=True).passed
    assert validate([{"v": None}], between={"v": {"min": 0}}).passed


def test_records_in_memory_are_judged_as_their_json():
    pandas = pytest.importorskip("pandas")
    rows = [{"n": Decimal("1.5"), "at": date(2025, 1, 2)}, {"n": math.nan, "at": pandas.Timestamp("2025-01-03")}]
    terms = {"not_null": ["n"], "between": {"n": {"min": 1}, "at": {"min": "2025-01-01"}}}
    for source in (rows, iter(rows), {"items": rows}, pandas.DataFrame(rows)):
        assert broken(source, **terms).dataset.violations == {"n": 1}


def test_infinity_and_nan_in_memory_mean_what_they_do_in_a_file():
    values = [1, Decimal("2.5"), float("inf"), Decimal("-Infinity"), Decimal("NaN"), "\ud83d"]
    with pytest.raises(DataError) as caught:
        validate([{"n": value} for value in values], not_null=["n"], between={"n": {"min": 0}})
    offending = [[each.record for each in verdict.offenders] for verdict in caught.value.dataset.verdicts]
    assert offending == [[5], [3, 4, 6]]


def test_a_value_of_another_kind_says_so():
    message = str(broken([{"day": "03/02/2025", "n": "N/A"}], between={"day": {"min": "2025-01-01"}, "n": {"min": 0}}))
    assert 'record 1: "03/02/2025" (not an ISO date, such as 2025-03-01)' in message
    assert 'record 1: "N/A" (not a number)' in message


def test_a_long_value_is_described_and_not_cut():
    assert "record 1: (a string of 500 characters)" in str(broken([{"v": "s" * 500}], between={"v": {"min": 0}}))


@pytest.mark.parametrize(
    ("terms", "cause"),
    [({}, "needs a suite or a term"), ({"notnull": ["a"]}, "did you mean not_null"), ({"unique": "a"}, "unique")],
)
def test_bad_terms_are_the_callers_fault(terms, cause):
    with pytest.raises(TypeError, match=cause):
        validate([{"a": 1}], **terms)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({}, "one of files, table and xcom"),
        ({"files": "a", "between": {"v": {}}}, "give min, max or both"),
        ({"files": "a", "between": {"v": {"min": 2, "max": 1}}}, "is above max"),
        ({"files": "a", "between": {"v": {"min": 2, "max": "2025-01-01"}}}, "all numbers or all ISO dates"),
        ({"files": "a", "mostly": 0}, "mostly"),
        ({"files": "a", "table": "t"}, "one of files, table and xcom"),
        ({"table": "t", "matches": {"v": "("}}, "matches.v is not a regular expression"),
        ({"table": "t", "types": {"v": "int"}}, "types.v is int, not one of string, integer"),
        ({"files": "a", "encoding": "ansi-x"}, "not an encoding"),
    ],
)
def test_a_bad_contract_is_refused_when_it_is_read(table, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        msgspec.convert(table, Contract)


def test_what_a_contract_covers():
    contract = Contract(files=["./data/v_*.json", "/tmp/**/x.json"], dag="a")
    paths = ["data/v_1.json", "/tmp/b/c/x.json", "old/data/v_1.json", "tmp/b/x.json", "xcom://a/t"]
    assert [path for path in paths if contract.covers("a", path)] == paths[:2]
    assert not contract.covers("b", paths[0])
    assert [Contract(xcom="t").covers("a", path) for path in ("xcom://a/t", "xcom://a/u", "t")] == [True, False, False]


def test_the_profile(tmp_path):
    records = [{"v": n, "day": "2025-01-01", "meta": {"note": "x"} if n % 4 else None} for n in range(6000)]
    (file := tmp_path / "a.json").write_text(json.dumps(records))
    v, day, note = validate(file, between={"v": {"min": 0}}).columns
    assert (v.seen, sum(v.histogram.counts), v.histogram.most, v.histogram.allowed) == (6000, 6000, 5999, (0, None))
    assert day.histogram.of_moments
    assert (note.name, note.nulls, note.seen, note.types) == ("meta.note", 1250, 5000, ["string"])


@pytest.mark.parametrize(
    ("pattern", "outside"),
    [(r"\d{5}", [1234, "123456", "AB"]), (r"(?i)ab|\d{4,5}", ["123456"]), ("^[0A]", [1234, "123456"])],
)
def test_a_pattern_is_for_the_whole_value_unless_it_has_an_anchor(pattern, outside):
    assert offending(["01234", 1234, "123456", "AB", None], matches={"v": pattern}) == outside


@pytest.mark.parametrize(
    ("name", "inside"),
    [("string", ["1", "2025-03-01"]), ("integer", [2]), ("number", [2, 3.0]), ("date", ["2025-03-01"]), ("list", [[]])],
)
def test_types(name, inside):
    values = ["1", "2025-03-01", 2, 3.0, True, [], {}]
    assert offending([*values, None, math.nan], types={"v": name}) == [each for each in values if each not in inside]


@pytest.mark.parametrize(
    ("name", "database", "found"),
    [
        ("orders", None, [0, 1]),
        ("public.orders", "pg", [1]),
        ("orders", "out/*.db", [0]),
        ("SALES", None, [2, 3]),
        ("sales", "analytics", [3]),
        ("proj.shop.sales", None, [2]),
        ("ales", None, []),
    ],
)
def test_which_tables_a_name_means(name, database, found):
    tables = [("out/a.db", "orders"), ("pg", "orders"), ("proj", "shop.sales"), ("Snowflake", "analytics.public.sales")]
    assert find_tables(tables, name, database) == [tables[number] for number in found]

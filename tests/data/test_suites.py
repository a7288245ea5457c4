"""Great Expectations suites, and agreement with Great Expectations on its own."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagqa.config.contracts import Terms
from dagqa.data.validation import Validator
from dagqa.reports import great_expectations as export
from dagqa.results import Results

RECORDS = [
    {"id": 2**60 + n, "kind": kind, "views": views, "likes": n, "stats": {"share": n / 4}}
    for n, (kind, views) in enumerate([("clip", "10"), ("live", "20"), ("clip", None), ("live", "60")])
]


def expect(name, **kwargs):
    return {"type": f"expect_{name}", "kwargs": kwargs}


def judged(folder, suite, records=RECORDS, **sizes):
    suite = {"name": "s", "expectations": suite} if isinstance(suite, list) else suite
    (folder / "suite.json").write_text(json.dumps(suite), encoding="utf-8-sig")
    file = io.BytesIO(json.dumps(records).encode())
    return Validator(Terms(suite="suite.json"), folder, **sizes).validate("a.json", file)


def test_other_expectations_see_the_real_values(tmp_path):
    live = {"row_condition": 'kind == "live"', "condition_parser": "pandas"}
    cases = [
        (expect("column_values_to_match_regex", column="kind", regex="^c"), False),
        (expect("column_value_lengths_to_equal", column="kind", value=4), True),
        (expect("column_values_to_be_of_type", column="likes", type_="int"), True),
        (expect("column_values_to_be_of_type", column="views", type_="str"), True),
        (expect("column_values_to_be_increasing", column="id", strictly=True), True),
        (expect("column_unique_value_count_to_be_between", column="id", min_value=4), True),
        (expect("column_mean_to_be_between", column="views", min_value=30, max_value=30), True),
        (expect("column_max_to_be_between", column="stats.share", max_value=0.5), False),
        (expect("column_distinct_values_to_equal_set", column="kind", value_set=["clip", "live"]), True),
        (expect("column_pair_values_a_to_be_greater_than_b", column_A="id", column_B="likes"), True),
        (expect("column_values_to_not_be_null", column="views", **live), True),
        (expect("column_values_to_be_between", column="views", max_value=30, **live), False),
        (expect("column_to_exist", column="stats.share"), True),
        (expect("column_to_exist", column="kind", column_index=1), True),
        (expect("table_columns_to_match_ordered_list", column_list=list(RECORDS[0])), True),
        (expect("table_columns_to_match_set", column_set=["id", "stats.share"], exact_match=False), True),
        (expect("table_column_count_to_equal", value=4), False),
        (
            expect(
                "column_kl_divergence_to_be_less_than",
                column="kind",
                partition_object={"values": ["clip", "live"], "weights": [0.5, 0.5]},
                threshold=0.1,
            ),
            True,
        ),
    ]
    dataset = judged(tmp_path, [expectation for expectation, _ in cases], chunk=1, window=10)
    assert dataset.error is None
    assert [v.observed for v in dataset.verdicts if v.kind == "crash"] == []
    assert [(v.expectation, v.success) for v in dataset.verdicts] == [(e["type"], met) for e, met in cases]
    assert dataset.violations == {"kind": 2, "views": 1}
    assert 'at most 30 where kind == "live"' in [verdict.asks for verdict in dataset.verdicts]


def test_a_suite_of_version_0_18(tmp_path):
    kwargs = {"column": "likes", "max_value": {"$PARAMETER": "top"}, "parse_strings_as_datetimes": False}
    entry = {"expectation_type": "expect_column_values_to_be_between", "kwargs": kwargs, "meta": {}}
    suite = {"expectation_suite_name": "s", "ge_cloud_id": None, "evaluation_parameters": {"top": 2}}
    assert judged(tmp_path, {**suite, "expectations": [entry]}).violations == {"likes": 1}


def test_a_severity_below_critical_only_warns(tmp_path):
    dataset = judged(tmp_path, [{**expect("column_values_to_not_be_null", column="views"), "severity": "warning"}])
    assert dataset.passed
    assert not dataset.verdicts[0].success


@pytest.mark.parametrize(
    ("suite", "cause"),
    [
        ([], "lists no expectations"),
        ("text", "lists no expectations"),
        ([{"kwargs": {}}], "expectation 1 no type"),
        ([expect("column_values_to_be_uniqe", column="id")], "did you mean expect_column_values_to_be_unique?"),
        ([expect("column_values_to_be_unique", colum="id")], "did you mean column?"),
        ([expect("column_values_to_be_unique", column=5)], "a bad argument"),
        ([expect("column_values_to_be_between", column="id")], "a bad range"),
        ([expect("column_values_to_be_in_set", column="id", value_set={"$PARAMETER": "p"})], "the parameter p"),
    ],
)
def test_a_bad_suite_is_refused(tmp_path, suite, cause):
    dataset = judged(tmp_path, suite)
    assert (dataset.refusal, dataset.suite, dataset.passed) == ("contract", "suite.json", False)
    assert cause in dataset.error


def test_an_exception_inside_great_expectations_fails_only_its_expectation(tmp_path):
    suite = [
        expect("column_mean_to_be_between", column="kind", min_value=0),
        expect("column_values_to_match_regex", column="kind", regex="("),
        expect("column_values_to_not_be_null", column="id"),
    ]
    mean, regex, filled = judged(tmp_path, suite).verdicts
    assert (mean.kind, mean.success, regex.kind, regex.success, filled.success) == (
        "crash",
        False,
        "crash",
        False,
        True,
    )
    assert "missing )" in regex.observed


def test_great_expectations_reads_the_export(tmp_path):
    from great_expectations.core import expectation_validation_result as gx

    dataset = judged(tmp_path, [expect("column_values_to_be_between", column="views", max_value=30)])
    text = export.render(Results(passed=False, data=[dataset, judged(tmp_path, [])]))
    judged_one, refused = map(gx.expectationSuiteValidationResultSchema.load, json.loads(text))
    assert (judged_one.success, refused.success) == (False, False)
    assert judged_one.results[0].expectation_config.kwargs == {"column": "views", "max_value": 30}
    assert judged_one.results[0].result["partial_unexpected_list"] == ["60"]


@pytest.fixture(scope="module")
def plain_batches():
    import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    return context.data_sources.add_pandas("p").add_dataframe_asset("a").add_batch_definition_whole_dataframe("b")


tidy = st.fixed_dictionaries({"n": st.none() | st.integers(-9, 9), "word": st.sampled_from([None, "a", "b", "c"])})


@settings(max_examples=15)
@given(
    records=st.lists(tidy, min_size=3, max_size=12),
    chunk=st.integers(2, 13),
    span=st.tuples(st.integers(-5, 0), st.floats(0, 5), st.booleans(), st.booleans()),
    mostly=st.sampled_from([1, 0.75, 0.5]),
)
def test_counts_equal_those_of_plain_great_expectations(plain_batches, tmp_path_factory, records, chunk, span, mostly):
    import great_expectations as gx
    import pandas

    bounds = dict(zip(("min_value", "max_value", "strict_min", "strict_max"), span, strict=True))
    suite = [
        expect("column_values_to_not_be_null", column="word", mostly=mostly),
        expect("column_values_to_be_between", column="n", mostly=mostly, **bounds),
        expect("column_values_to_be_in_set", column="word", value_set=["a", "b"], mostly=mostly),
        expect("column_values_to_be_unique", column="n", mostly=mostly),
    ]
    ours = judged(tmp_path_factory.mktemp("suite"), suite, records, chunk=chunk, window=1).great_expectations
    batch = plain_batches.get_batch({"dataframe": pandas.DataFrame(records)})
    theirs = batch.validate(gx.ExpectationSuite("s", json.loads(json.dumps(suite)))).to_json_dict()

    def counts(validation):
        keys = ("element_count", "unexpected_count", "unexpected_percent")
        return {
            each["expectation_config"]["type"]: (
                each["success"],
                [each["result"][key] for key in keys],
                each["result"]["partial_unexpected_index_list"][:10],
            )
            for each in validation["results"]
        }

    assert counts(ours) == counts(theirs)
    assert ours["statistics"] == theirs["statistics"]

"""What the page says. `test_browsers` has how it behaves."""

import re
from itertools import pairwise

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagqa.data.profile import HistogramBuilder
from dagqa.reports.html import render
from dagqa.reports.html.charts import plot
from dagqa.reports.html.graph import MOST_TASKS, draw
from dagqa.results import DagResult, Results
from tests.support.report_results import filled_with, finding


def test_backticks_become_code_and_their_content_stays_text():
    assert "<p><code>&lt;b&gt;</code> \\x1b</p>" in render(filled_with("`<b>` \x1b"))


def test_a_run_with_nothing_to_show_still_has_a_verdict():
    assert "<h1>Passed</h1>" in render(Results(passed=True, mode="lint"))


def test_of_a_huge_dag_the_part_around_the_faulty_task_is_drawn():
    tasks = [f"t{number}" for number in range(5000)]
    dag = DagResult("d", "d.py", "idempotent", tasks=tasks, edges=list(pairwise(tasks)))
    fault = finding("rerun", "r", "d", task_id="t4000")
    graph = draw(dag, [fault])
    assert (len(graph.nodes), graph.left_out) == (MOST_TASKS, 5000 - MOST_TASKS)
    assert [node.task_id for node in graph.nodes if node.mark] == ["t4000"]
    assert [node.x for node in graph.nodes] == sorted({node.x for node in graph.nodes})


@settings(max_examples=100)
@given(st.lists(st.integers(-300, 300), min_size=1, max_size=9), st.integers(-50, 0), st.integers(9, 50), st.booleans())
def test_a_value_is_drawn_in_the_colour_of_its_own_side(values, low, high, strict):
    bins = HistogramBuilder(False, (low, high), (strict, strict))
    for value in values:
        bins.add(numpy.array([float(value)]))
    drawn = plot(histogram := bins.histogram())
    allowed = [value for value in values if low + strict <= value <= high - strict]
    assert sum(histogram.below) + sum(histogram.above) == len(values) - len(allowed)
    assert (bool(drawn.inside), bool(drawn.outside)) == (bool(allowed), allowed != values)
    start, end = drawn.band[0], sum(drawn.band)
    for left, width in re.findall(r"M(\S+) 40v-\d+h([\d.]+)", drawn.outside):
        assert float(left) + float(width) <= start + 0.2 or float(left) >= end - 0.2
    assert [text.strip("←→ ") for _, text in drawn.bounds] == [f"min {low}", f"max {high}"]


@pytest.mark.parametrize(
    ("values", "of_moments", "ends"),
    [
        ([1.00001, 1.00002], False, ["1.00001", "1.00002"]),
        ([2000.1, 2000.2], False, ["2,000.1", "2,000.2"]),
        ([7, 7], False, ["7"]),
        ([0, 3600e6], True, ["1970-01-01 00:00", "1970-01-01 01:00"]),
        ([0, 1], True, ["00:00:00.000000", "00:00:00.000001"]),
    ],
)
def test_the_ends_of_an_axis_never_read_the_same(values, of_moments, ends):
    bins = HistogramBuilder(of_moments)
    bins.add(numpy.array(values, float))
    assert plot(bins.histogram()).ends == ends

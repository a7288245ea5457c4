import graphlib
from datetime import UTC, datetime, timedelta

from croniter import croniter_range
from hypothesis import given
from hypothesis import strategies as st

from dagqa.checks.shared import cron
from dagqa.graphs import loops


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=14))
def test_loops_are_real_and_found_exactly_when_sorting_fails(edges):
    sorter = graphlib.TopologicalSorter()
    for start, end in edges:
        sorter.add(end, start)
    try:
        sorter.prepare()
        cyclic = False
    except graphlib.CycleError:
        cyclic = True
    found = list(loops(edges))
    assert bool(found) == cyclic
    for loop in found:
        assert set(loop) <= set(edges)
        assert [end for _, end in loop] == [start for start, _ in loop[1:] + loop[:1]]


def test_a_long_loop_needs_no_recursion():
    [loop] = loops((number, (number + 1) % 50_000) for number in range(50_000))
    assert len(loop) == 50_000


@given(
    st.sampled_from(["0 0 * * *", "15,45 */6 * * *", "0 9 * * 1-5", "30 2 L * *", "0 0 1,15 * 1", "0 8 * * 1#2"]),
    st.datetimes(datetime(2023, 1, 1), datetime(2025, 1, 1)),
    st.integers(0, 40 * 24),
)
def test_runs_are_counted_as_croniter_lists_them(expression, start, hours):
    start = start.replace(second=0, microsecond=0, tzinfo=UTC)
    end = start + timedelta(hours=hours, seconds=1)
    assert cron.count(expression, start, end) == len(list(croniter_range(start, end, expression)))

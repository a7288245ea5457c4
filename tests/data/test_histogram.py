import numpy
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dagqa.data.profile import HistogramBuilder
from dagqa.reports.html.charts import WIDTH, plot


@settings(max_examples=60)
@given(st.lists(st.floats(-1e299, 1e299), min_size=1, max_size=20), st.integers(1, 20), st.booleans())
@example([-2e-200, 2e125], 1, False)
def test_bins_hold_every_value_whatever_the_chunks(values, split, of_moments):
    whole, parts = HistogramBuilder(of_moments, (0, None)), HistogramBuilder(of_moments, (0, None))
    whole.add(numpy.array(values))
    parts.add(numpy.array(values[:split]))
    parts.add(numpy.array([*values[split:], numpy.nan, numpy.inf]))
    histogram = whole.histogram()
    assert histogram == parts.histogram()
    assert sum(histogram.counts) == len(values)
    assert len(histogram.counts) <= 42
    drawn = plot(histogram)
    assert 0 <= drawn.band[0] <= WIDTH
    assert bool(drawn.strays) == (min(values) < 0)

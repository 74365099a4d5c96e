import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from trackpolicy.common.statistics import Summary, count_levels, level_figures

QUANTILES = {"q10": 0.1, "median": 0.5, "q99": 0.99}


def assert_as_numpy(figures, rows):
    expected = {
        name: getattr(np, f"nan{name}")(rows, axis=0) for name in ("min", "max", "mean", "std")
    }
    expected |= {name: np.nanquantile(rows, share, axis=0) for name, share in QUANTILES.items()}
    assert figures.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(figures[name], values, atol=1e-7, err_msg=name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(
    arrays(np.float64, (12, 3), elements=st.floats(-1e6, 1e6) | st.sampled_from([np.nan, np.inf])),
    st.integers(1, 14),
)
def test_blocks_give_the_figures_of_the_whole_without_what_is_not_finite(rows, blocks):
    summary = Summary(3)
    for block in np.array_split(rows, blocks):
        summary.add(block)
    assert_as_numpy(summary.figures(QUANTILES), np.where(np.isfinite(rows), rows, np.nan))


@given(arrays(np.uint8, (3, 4, 3)))
def test_counted_levels_give_the_figures_of_the_pixels(frame):
    assert_as_numpy(level_figures(count_levels(frame), QUANTILES), frame.reshape(-1, 3) * 1.0)

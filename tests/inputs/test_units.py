import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from trueup.inputs.reading import Reading, read_sample
from trueup.inputs.units import time_blocks


def count(X, y, f0):
    sample = read_sample(pd.DataFrame(X), Reading("regression"), y=y, f0=f0)
    return len(sample.distinct(sample.labelled)[0])


def test_an_id_shows_that_equal_ratings_are_copies():
    rng = np.random.default_rng(0)
    y, f0 = np.tile(rng.integers(1, 6, (2, 50)), 2)
    assert count({"id": [f"story {i % 50}" for i in range(100)]}, y, f0) == 50
    assert count(np.empty((100, 0)), y, f0) == 100


def test_a_few_categories_that_fix_the_label_are_chance_ties():
    rng = np.random.default_rng(0)
    kind = rng.integers(20, size=300)
    assert count({"kind": kind.astype(str)}, kind % 2, rng.random(20)[kind]) == 300


def test_dry_days_are_not_copies():
    rain = np.r_[np.zeros(30), np.random.default_rng(0).gamma(1, size=30)]
    assert count(np.empty((60, 0)), rain, 0.9 * rain) == 60


@given(st.lists(st.integers(0, 40), min_size=1, max_size=80), st.integers(0, 100))
def test_time_blocks_are_consecutive_and_keep_equal_times_together(times, seed):
    times = np.array(times, dtype=float)
    blocks = time_blocks(times, np.random.default_rng(seed).normal(size=len(times)))
    order = np.argsort(times)
    assert set(np.diff(blocks[order])) <= {0, 1}
    assert not np.diff(blocks[order])[np.diff(times[order]) == 0].any()


def test_blocks_lengthen_with_autocorrelation():
    noise = np.random.default_rng(0).normal(size=600)
    times = np.arange(600.0)
    assert time_blocks(times, noise).max() > 200
    assert time_blocks(times, np.convolve(noise, np.ones(8), "same")).max() < 30

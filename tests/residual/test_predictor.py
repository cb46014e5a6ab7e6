"""Predicting many rows: in pieces, on threads, and with the same answer however they are cut."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from trueup import InputError, ResidualRegressor
from trueup.residual import predictor


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "load": rng.normal(size=rows),
            "site": rng.choice(["north", "south"], rows),
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=rows), "D"),
            "f0": rng.uniform(5, 10, rows),
        }
    )
    return X, X.f0 + 1 + np.sin(2 * X.load) + rng.normal(0, 0.3, rows)


@pytest.fixture(scope="module", params=[("identity", 80), ("log", 80), ("identity", 650)], ids=str)
def model(request):
    link, labels = request.param
    return ResidualRegressor(f0="f0", link=link).fit(*table(labels, 0))


@pytest.fixture
def new(monkeypatch):
    """Rows for several pieces of several parts, with a whole piece that lacks f0."""
    monkeypatch.setattr(predictor, "_PIECE_CELLS", 40 * 2048)
    monkeypatch.setattr(predictor, "_BLOCKS_PER_PART", 1)
    X = table(7000, 1)[0]
    X.loc[2000:5000, "f0"] = np.nan
    X.loc[::97, "load"] = 100.0
    return X


def test_the_frame_holds_the_very_numbers_of_the_three_methods(model, new):
    found = model.predict_frame(new)
    assert_array_equal(found.prediction, model.predict(new))
    assert_array_equal(found[["lower", "upper"]], model.predict_interval(new))
    assert_array_equal(found.outside, model.is_outside(new))
    assert_array_equal(found.lower.isna(), new.f0.isna())
    assert_array_equal(found.outside, (new.load == 100) & new.f0.notna())


def test_neither_threads_nor_the_batch_change_a_row(model, new):
    whole = model.predict_frame(new)
    with threadpool_limits(3):
        assert model.predict_frame(new).equals(whole)
    some = new.sample(300, random_state=0)
    found, expected = model.predict_frame(some), whole.loc[some.index]
    # Some BLAS kernels round single precision differently by a row's place in the block. That
    # reaches the spread, which a mean under the log link depends on.
    rounding = 1e-6 if model.link == "log" else 1e-12
    assert_allclose(found.prediction, expected.prediction, rtol=rounding)
    assert_allclose(found[["lower", "upper"]], expected[["lower", "upper"]], rtol=1e-4)


def test_a_pickled_model_serves_several_threads_at_once(model):
    new, copy = table(900, 2)[0], pickle.loads(pickle.dumps(model))
    batches = [new[:300], new[300:600], new[600:]]
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(copy.predict_frame, batches))
    assert pd.concat(found).equals(pd.concat(map(model.predict_frame, batches)))


def test_an_error_on_another_thread_reaches_the_caller(new):
    model = ResidualRegressor(f0="f0", link="log").fit(*table(40, 0))
    new.loc[6500, "f0"] = -1.0
    with threadpool_limits(2), pytest.raises(InputError, match="f0 is -1 in a new row"):
        model.predict_frame(new)


def test_a_column_counts_as_empty_only_without_a_single_value():
    model, new = ResidualRegressor(f0="f0").fit(*table(40, 0)), table(600, 1)[0]
    new.loc[:598, "load"] = np.nan
    assert np.isfinite(model.predict(new)).all()
    with pytest.raises(InputError, match="'load' is empty in every new row"):
        model.predict(new[:599])

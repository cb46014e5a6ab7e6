"""Models saved in each released format still open and predict as they did.

`pin_models.py` writes the current format's folder. Never rewrite a file of a released format.
"""

import json
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trueup
from trueup.storage import FORMAT_VERSION

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("format*/*.model")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_released_model_predicts_as_it_did(path):
    model = trueup.load(path)
    expected = pd.read_csv(path.with_suffix(".csv"))
    rows = expected.loc[:, ~expected.columns.str.startswith("trueup_")]
    found = trueup.predict(model, rows)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-3, atol=1e-5)
    if not isinstance(model, trueup.RewriteClassifier):
        assert "gate stays" in trueup.sensitivity(model, lipschitz=()).headline()


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("format*/*.json")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_released_model_keeps_its_settings_and_guarantee_when_saved_again(path, tmp_path):
    trueup.load(path.with_suffix(".model")).save(tmp_path / "model")
    model = trueup.load(tmp_path / "model")
    for name, value in json.loads(path.read_text()).items():
        found = attrgetter(name)(model)
        assert (found.tolist() if isinstance(found, np.ndarray) else found) == value, name


@pytest.mark.parametrize(
    "name",
    ["1/regressor", "1/sampled", "2/basis", "2/label_error", "2/nuts", "2/varying", "2/wild"],
)
def test_a_released_regressor_draws_and_has_every_diagnostic(name):
    model = trueup.load(HERE / f"format{name}.model")
    expected = pd.read_csv(HERE / f"format{name}.csv")
    rows = expected.loc[:, ~expected.columns.str.startswith("trueup_")]
    draws = model.sample(rows, draws=2000, kind="label")
    inside = (draws > expected.trueup_lower.to_numpy()) & (draws < expected.trueup_upper.to_numpy())
    np.testing.assert_allclose(inside.mean(axis=0), 0.9, atol=0.035)
    tree = trueup.to_arviz(model, draws=20, X=rows)
    assert np.isfinite(tree.log_likelihood.y).all()
    assert trueup.where_wrong(model).delta.min() > 0
    assert len(trueup.to_numpyro(model)[1]["residuals"]) >= len(model.training_.rows) - 1


@pytest.mark.parametrize("name", ["1/regressor", "2/own_prior", "2/wild"])
def test_arviz_describes_the_correction_that_a_released_regressor_predicts(name):
    model = trueup.load(HERE / f"format{name}.model")
    assert model.posterior_.centre
    drawn = trueup.to_arviz(model).predictions.correction.stack(each=["chain", "draw"])
    predicted = model.scales_.residual_scale * model.posterior_.mean(model.training_.points)
    assert (np.abs(drawn.mean("each") - predicted) < 5 * drawn.std("each") / 4000**0.5).all()


def test_a_format_1_classifier_takes_the_defaults_of_later_fields(tmp_path):
    rows = pd.read_csv(HERE / "format1" / "selective.csv")[["x", "site", "f0"]]
    old = trueup.load(HERE / "format1" / "selective.model")
    old.save(tmp_path / "model")
    model = trueup.load(tmp_path / "model")
    assert (model.basis_size, model.inference, model.classifier_.convergence_) == (
        None,
        "auto",
        None,
    )
    np.testing.assert_array_equal(model.predict_proba(rows), old.predict_proba(rows))
    assert np.median(trueup.where_wrong(model).delta) > 0.2


def test_every_format_has_its_models():
    for version in range(1, FORMAT_VERSION + 1):
        assert len(list(HERE.glob(f"format{version}/*.model"))) >= 4

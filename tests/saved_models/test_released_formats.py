"""Models saved in each released format still open and predict as they did.

Run this file to write the current format's folder. Never rewrite that of a released format.
"""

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


def test_the_current_format_has_its_models():
    assert len(list(HERE.glob(f"format{FORMAT_VERSION}/*.model"))) >= 4


def write_current_format():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=120)
    X = pd.DataFrame(
        {
            "x": (rng.normal(size=120) + 4 * kind).round(2),
            "site": rng.choice(["a", "b"], 120),
            "day": pd.date_range("2020", periods=120, freq="5D").astype(str),
            "f0": rng.uniform(0.3, 0.7, 120).round(2),
        }
    )
    numbers = (X.f0 + np.exp(X.x / 4 + rng.normal(0, 0.1, 120)))[:30].reindex(X.index)
    classes = pd.Series(kind).where(X.index < 90)
    models = {
        "regressor": trueup.ResidualRegressor(f0="f0").fit(X, numbers),
        "sampled": trueup.ResidualRegressor(f0="f0", noise="student", link="log", draws=100).fit(
            X, numbers
        ),
        "selective": trueup.SelectiveClassifier(f0="f0").fit(X.drop(columns="day"), classes),
        "expanded": trueup.ResidualClassifier(
            f0="f0", basis_size=20, inference="nuts", draws=200
        ).fit(X[["x", "site", "f0"]], classes),
        "rewrite": trueup.RewriteClassifier().fit(X, classes),
    }
    folder = HERE / f"format{FORMAT_VERSION}"
    folder.mkdir()
    for name, model in models.items():
        model.save(folder / f"{name}.model")
        trueup.predict(model, X[::15], out=folder / f"{name}.csv")


if __name__ == "__main__":
    write_current_format()

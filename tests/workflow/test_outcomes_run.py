"""`trueup run` on outcomes that are not plain numbers, and with a stated prior."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import trueup
from tests.residual.test_outcomes import outcome, wind
from trueup.cli import app
from trueup.terms import Smooth


def hidden(X, y, labels=60):
    return X.assign(y=np.where(np.arange(len(y)) < labels, y, np.nan))


def test_the_command_takes_trials_and_a_prior_and_prints_the_outcome(tmp_path):
    hidden(*outcome("binomial")).to_csv(tmp_path / "table.csv", index=False)
    words = f"run {tmp_path / 'table.csv'} --target y --f0 f0 --trials n --out {tmp_path}".split()
    result = CliRunner().invoke(app, [*words, "--prior-size", "0.2", "--term", "Smooth(b, 0.7)"])
    assert "read as shares of trials" in result.output
    assert trueup.load(tmp_path / "model").prior == trueup.Prior(size=0.2, terms=Smooth("b", 0.7))
    written = pd.read_csv(tmp_path / "predictions.csv")
    np.testing.assert_allclose(np.sin(np.pi * written.trueup_upper * written.n), 0, atol=1e-3)


def test_angles_are_scored_on_the_circle():
    run = trueup.run(hidden(*wind(20), 100), "y", "f0", period=360)
    score = run.comparison.scores[0]
    assert (score.f0, score.corrected) == pytest.approx((np.hypot(20, 12), 12), rel=0.2)
    assert run.comparison.coverage > 0.8
    assert run.estimates.get("mse").value == pytest.approx(20**2 + 12**2, rel=0.25)


def test_a_stated_kind_settles_the_task_and_is_refused_for_classes():
    table = hidden(*outcome("yes/no"))
    assert trueup.run(table, "y", "f0", noise="count").model.outcome_.noise == "count"
    with pytest.raises(trueup.InputError, match="noise= does not apply"):
        trueup.run(table, "y", "f0", noise="count", task="classification")

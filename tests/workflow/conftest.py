import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from typer.testing import CliRunner

from trueup.cli import app


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run the command line in an empty folder; return its output, checking the exit code."""
    monkeypatch.chdir(tmp_path)

    def invoke(words, *more, code=0):
        result = CliRunner().invoke(app, [*words.split(), *more], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return invoke


@pytest.fixture
def forecasts():
    """400 days, 100 of them labelled; the forecast is 2 too low in the north."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "day": pd.date_range("2021-01-01", periods=400).astype(str),
            "site": rng.choice(["north", "south"], 400),
            "wind": rng.gamma(2, size=400).round(2),
            "forecast": rng.normal(20, 5, 400).round(2),
        }
    )
    truth = (table.forecast + 2 * (table.site == "north") + rng.normal(0, 0.5, 400)).round(2)
    return table.assign(y=truth.where(rng.permutation(400) < 100))


@pytest.fixture
def animals():
    """A table of probabilities that favour cats, its embeddings, and the true classes."""
    rng = np.random.default_rng(0)
    names, kind = np.array(["cat", "dog", "owl"]), rng.integers(3, size=900)
    embeddings = rng.normal(size=(900, 8)) + 3.5 * np.eye(8)[kind]
    scores = softmax(2 * np.eye(3)[kind] + rng.normal(size=(900, 3)) + [1.5, 0, 0], axis=1)
    table = pd.DataFrame(scores.round(4), columns=[f"p_{name}" for name in names])
    return table.assign(text=[f"photo {i}" for i in range(900)]), embeddings, names[kind]

"""Where f0 is wrong: the ranking, the bands and δ, on tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest

import trueup
from tests.diagnostics.cases import classes, numbers, regressor
from trueup import ResidualClassifier, ResidualRegressor


def curve(profile, name):
    return profile.curves[profile.curves.covariate == name].set_index("value")


def test_the_covariate_at_fault_ranks_first_and_has_its_shape():
    profile = trueup.where_wrong(regressor(200))
    first, second = profile.ranking.iloc[0], profile.ranking.iloc[1]
    assert first.covariate == "wind"
    assert first.reliance == pytest.approx(np.sqrt(0.5), rel=0.2)
    assert second.reliance < first.reliance / 5
    wind = curve(profile, "wind").iloc[2:-2]
    np.testing.assert_allclose(wind["mean"], 0.5 + np.sin(2 * wind.index.astype(float)), atol=0.25)
    assert profile.headline().endswith("varying most with wind")


def test_bands_and_delta_cover_the_truth():
    in_band, in_delta = [], []
    for seed in range(40):
        X, _, f0, _ = numbers(80, seed)
        missed = 0.5 + 0.5 * X.wind
        y = f0 + missed + np.random.default_rng([1, seed]).normal(0, 0.5, 80)
        profile = trueup.where_wrong(ResidualRegressor().fit(X, y, f0))
        for name, slope in (("wind", 0.5), ("idle", 0.0)):
            band = curve(profile, name)
            truth = 0.5 + slope * band.index.astype(float)
            in_band.append(np.mean((band.lower < truth) & (truth < band.upper)))
        low, high = profile.delta_interval
        in_delta.append(low < np.sqrt(0.5) < high)
    assert 0.85 < np.mean(in_band) < 0.98
    assert np.mean(in_delta) >= 0.8


def test_an_interaction_is_ranked_although_its_curves_are_flat():
    X, y, f0, _ = numbers(200, size=0)
    ranking = trueup.where_wrong(ResidualRegressor().fit(X, y + X.wind * X.idle, f0)).ranking
    assert set(ranking.covariate[:2]) == {"wind", "idle"}
    assert ranking.effect.max() < ranking.reliance[1] / 3


def test_categories_dates_and_gaps_keep_their_own_units():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=200), "D"),
            "site": rng.choice(["north", "south", None], 200),
            "height": np.where(rng.random(200) < 0.3, np.nan, rng.choice([1000, 3000], 200)),
        }
    )
    X["late"] = np.where(X.index < 180, np.nan, rng.normal(size=200))
    y = (2.0 * (X.site == "north") + rng.normal(0, 0.3, 200)).where(X.index < 180)
    profile = trueup.where_wrong(ResidualRegressor().fit(X, y, np.zeros(200)))
    assert profile.ranking.covariate[0] == "site"
    assert "late" not in set(profile.ranking.covariate)
    sites = curve(profile, "site")["mean"].to_dict()
    assert sites == pytest.approx({"(empty)": 0, "north": 2, "south": 0}, abs=0.12)
    assert curve(profile, "height").index.tolist() == pytest.approx([1000, 3000])
    assert all(X.day.min() < day < X.day.max() for day in curve(profile, "day").index)
    assert len(trueup.plot(profile).axes) == 6


def test_a_classifiers_blind_spot():
    profile = trueup.where_wrong(ResidualClassifier().fit(*classes(600, 400)))
    assert profile.ranking.covariate[0] == "depth"
    shallow, deep = curve(profile, "depth").iloc[[2, -2]].itertuples()
    assert shallow.lower < 0 < shallow.upper
    assert deep.lower < 1 / 3 - 0.8 < deep.upper < 0
    right = trueup.where_wrong(ResidualClassifier().fit(*classes(600, 400, blind_spot=0)))
    assert right.delta_interval[1] < profile.delta_interval[0]
    assert "gate is shut" in right.headline()

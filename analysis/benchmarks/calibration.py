"""Simulation-based calibration of the closed form, the classifier and their NumPyro models."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import trueup
from analysis import harness
from analysis.harness import Record
from trueup import NumericalError
from trueup.residual import models

LABELS, KEPT, BINS, DRAWS = 24, 39, 8, 300
CONTROL = "closed form, wrong prior (must fail)"
# One kernel, which is not tuned, so that the fit has the prior that the labels are drawn from.
LINEAR = trueup.Prior(shape_weights=(0, 0, 1, 0))
REGRESSORS = {
    "closed form": ({"prior": LINEAR}, 1000),
    CONTROL: ({"prior": replace(LINEAR, amplitude=0.25)}, 300),
    "NUTS, closed form's scales": ({"prior": LINEAR, "inference": "nuts", "draws": DRAWS}, 100),
}
SIMULATIONS = 100
# The labels, and the simulations.
CLASSIFIERS = {
    "classifier, NUTS": (LABELS, 500),
    "classifier, Laplace": (LABELS, 1000),
    "classifier, Laplace, 2,000 labels": (2000, 1000),
}


def ranks(model: str, truths: Record, draws: Record, is_sound: bool) -> Iterator[Record]:
    """Each true value's rank among evenly spaced draws, which is uniform if they are right."""
    for name, truth in truths.items():
        values = np.ravel(draws[name])
        rank = np.sum(values[np.linspace(0, len(values) - 1, KEPT).astype(int)] < truth)
        yield {"model": model, "quantity": name, "rank": rank, "warned": not is_sound}


def regressor_ranks(name: str, seed: int) -> list[Record]:
    """The whole route from `fit` to `to_arviz`. The noise may be fixed: its prior has no scale."""
    settings, simulations = REGRESSORS[name]
    rng = np.random.default_rng(seed)
    X, f0 = rng.normal(size=(LABELS, 2)), rng.normal(size=LABELS)
    any_fit = trueup.ResidualRegressor(LINEAR).fit(X, rng.normal(size=LABELS), f0)
    covariance = trueup.to_numpyro(any_fit, marginal=True)[1]["covariance"]
    records: list[Record] = []
    for _ in range(simulations):
        amplitude = abs(rng.standard_cauchy())
        residual = amplitude * rng.multivariate_normal(np.zeros(LABELS), covariance)
        y = f0 + residual + rng.normal(size=LABELS)
        model = trueup.ResidualRegressor(random_state=rng.integers(2**31), **settings).fit(X, y, f0)
        tree = trueup.to_arviz(model, draws=10, random_state=rng)
        truths = {
            "amplitude": amplitude,
            "noise": 1.0,
            "delta": np.sqrt(np.mean(residual**2)),
            "correction": residual[0],
        }
        draws = dict(tree.posterior) | {"correction": tree.predictions.correction[..., 0]}
        records += ranks(name, truths, draws, not model.convergence_ or model.convergence_.is_sound)
    return records


def numpyro_cases(rng: np.random.Generator) -> dict[str, tuple[Any, Record]]:
    features = np.linalg.qr(rng.normal(size=(LABELS, 8)))[0] * 3 * 0.7 ** np.arange(8)
    logits = rng.normal(size=(LABELS, 3))
    classes = {
        "logits": logits,
        "terms": np.stack([logits, rng.normal(size=logits.shape)]),
        "weight_prior": (np.zeros(1), np.full((1, 1), 0.25)),
        "gain_prior": (np.ones(1), np.ones(1)),
        "features": features[:, :3],
    }
    return {
        "NUTS, normal": (models.residual_model, {"features": features}),
        "NUTS, categorical": (models.categorical_model, classes),
    }


def numpyro_ranks(name: str, seed: int) -> list[Record]:
    rng = np.random.default_rng(seed)
    model, data = numpyro_cases(rng)[name]
    site, argument = ("class", "labels") if "logits" in data else ("residual", "residuals")
    before = models.sample_prior(model, data, SIMULATIONS, rng)
    shown = [key for key in before if key not in (site, "size") and not key.endswith("unit")]
    records: list[Record] = []
    for number in range(SIMULATIONS):
        try:
            chains = models.sample(model, data | {argument: before[site][number]}, DRAWS, rng)
        except NumericalError:
            records += [{"model": name, "quantity": key, "refused": True} for key in shown]
            continue
        truths = {key: before[key][number].flat[0] for key in shown}
        draws = {key: chains.flat(key).reshape(4 * DRAWS, -1)[:, 0] for key in shown}
        records += ranks(name, truths, draws, chains.convergence.is_sound)
    return records


def classifier_ranks(name: str, seed: int) -> list[Record]:
    """The weights and biases of a fitted classifier's own terms, under its own prior."""
    labels, simulations = CLASSIFIERS[name]
    rng = np.random.default_rng(seed)
    X, f0 = rng.normal(size=(labels, 3)), rng.dirichlet([2, 2, 2], labels)
    y = np.argmax(np.log(f0) + X + rng.gumbel(size=f0.shape), axis=1)
    model, data = trueup.to_numpyro(trueup.ResidualClassifier(sampling="random").fit(X, y, f0))
    before = models.sample_prior(model, data | {"labels": None}, simulations, rng)
    records: list[Record] = []
    for number in range(simulations):
        given = data | {"labels": before["class"][number]}
        if "NUTS" in name:
            chains = models.sample(model, given, DRAWS, rng)
            sites, is_sound = chains.flat_sites, chains.convergence.is_sound
        else:
            sites, is_sound = models.sample_laplace(given, KEPT, rng), True
        truths = {key: before[key][number, 0] for key in sites}
        records += ranks(name, truths, {key: sites[key][:, 0] for key in sites}, is_sound)
    return records


def calibrate(name: str, seed: int) -> list[Record]:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # counted instead
        if name in CLASSIFIERS:
            return classifier_ranks(name, seed)
        return (regressor_ranks if name in REGRESSORS else numpyro_ranks)(name, seed)


def summarise(rows: pd.DataFrame) -> pd.Series:
    found = rows["rank"].dropna().to_numpy(int)
    counts = np.bincount(found * BINS // (KEPT + 1), minlength=BINS)
    return pd.Series(
        {
            "simulations": len(rows),
            "warned": int(rows.warned.sum()),
            "refused": len(rows) - len(found),
            "90% coverage": np.mean((found >= 2) & (found <= KEPT - 2)),
            "uniformity p": stats.chisquare(counts).pvalue,
            "rank histogram": " ".join(map(str, counts)),
        }
    )


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    names = [*REGRESSORS, *numpyro_cases(np.random.default_rng(0)), *CLASSIFIERS]
    cases = [(name, options.first_seed + number) for number, name in enumerate(names)]
    found = harness.run_grid(calibrate, cases, options)
    results = found.groupby(["model", "quantity"], sort=False).apply(summarise).reset_index()
    tests = results["uniformity p"][
        (results.model != CONTROL) & ~results.model.str.contains("Laplace")
    ]
    text = f"""
# Simulation-based calibration

Parameters are drawn from the prior, {LABELS} labels from them, and the posterior from the labels.
If the posterior is right, the truth's rank among {KEPT} of its draws is uniform, and a 90% interval
holds it 90% of the time. For a vector, the first element is ranked. The p-values are chi-squared
tests on {BINS} bins. Runs that warned about convergence are included; runs whose chains disagreed
were refused and have no rank. The control is fitted with an amplitude a quarter of the true
prior's, to show that the check can fail.

The regressor's rows use a linear kernel, so they do not check the tuning. The classifier's rows
hold one fit's terms fixed, and rank its temperature, the gain of its f0
kernel and a bias. Laplace's method is an approximation: its rows show how close it comes.

The least of the {len(tests)} p-values of the exact methods is {tests.min():.3f}, or
{min(len(tests) * tests.min(), 1):.2f} after Bonferroni's correction. With {SIMULATIONS} simulations
coverage has a standard error of 0.03, so such rows can show only gross faults.

{harness.markdown_table(results)}
"""
    harness.write_report(options.out, "calibration", text, results)


if __name__ == "__main__":
    main()

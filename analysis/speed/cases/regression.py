"""The regressor beside scikit-learn's Gaussian process and its Nyström ridge."""

from functools import partial
from typing import Any

import numpy as np

import trueup
from analysis.speed.case import Case, Work, call, peer_both_ways, tenfold
from analysis.speed.inputs import LABELS, Inputs, simulated_table
lazy from trueup.residual import models

BASIS, BASIS_TESTS = 1000, 5000
# Rows times labels in the chunks with which the peer predicts fastest.
PEER_CELLS = 800_000
# Labels and rows. Time is linear in the rows, and the peer would take a minute on more.
INTERVALS = (LABELS, 1_000_000), (1000, 200_000)


def fit(inputs: Inputs, labels: int) -> Work:
    X, y = inputs.numbers(labels)
    return lambda: trueup.ResidualRegressor(f0="f0").fit(X, y)


def compilations_nearby(inputs: Inputs, labels: int, model: Any) -> int:
    """How often JAX compiles in a further fit with a few more labels."""
    import jax.monitoring

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    fit(inputs, labels + 7)()
    return sum("backend_compile" in name for name in events)


def method(name: str, labels: int, inputs: Inputs, rows: int) -> Work:
    return partial(getattr(inputs.regressor(labels), name), inputs.numbers(rows)[0])


def gaussian_process(inputs: Inputs, labels: int, per_feature: bool = False) -> Work:
    from analysis.baselines.gaussian_process import fit_gaussian_process
    from analysis.baselines.regression import design_matrix

    X, y = inputs.numbers(None, labels)
    residuals = (y - X.f0).dropna().to_numpy()
    matrix = design_matrix(X)[y.notna()]
    return partial(fit_gaussian_process, matrix, residuals / residuals.std(), per_feature)


def gaussian_process_intervals(labels: int, inputs: Inputs, rows: int) -> Work:
    from analysis.baselines.regression import design_matrix

    process = gaussian_process(inputs, labels)()
    chunks = np.array_split(design_matrix(inputs.numbers(rows)[0]), rows * labels // PEER_CELLS)
    return lambda: [process.predict(chunk, return_std=True) for chunk in chunks]


def basis_table(inputs: Inputs, labels: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """Covariates with f0, the labels of the first rows, and the true mean of the others."""
    table, truth = simulated_table(labels + BASIS_TESTS, inputs.seed)
    return table.drop(columns="y"), table.y.to_numpy()[:labels], truth[labels:]


def basis_fit(inputs: Inputs, labels: int) -> Work:
    X, y, _ = basis_table(inputs, labels)
    size = min(BASIS, labels // 10)
    return lambda: trueup.ResidualRegressor(trueup.Prior(basis_size=size), f0="f0").fit(
        X[:labels], y
    )


def basis_error(inputs: Inputs, labels: int, model: Any) -> float:
    X, _, truth = basis_table(inputs, labels)
    return np.mean((model.predict(X[labels:]) - truth) ** 2)


def nystroem_fit(inputs: Inputs, labels: int) -> Work:
    from analysis.baselines.regression import design_matrix, fit_nystroem_ridge

    X, y, _ = basis_table(inputs, labels)
    return partial(fit_nystroem_ridge, design_matrix(X)[:labels], y - X.f0.values[:labels], BASIS)


def nystroem_error(inputs: Inputs, labels: int, model: Any) -> float:
    from analysis.baselines.regression import design_matrix

    X, _, truth = basis_table(inputs, labels)
    return np.mean((X.f0.values[labels:] + model.predict(design_matrix(X)[labels:]) - truth) ** 2)


def fit_and_draw(noise: str, is_nuts: bool, inputs: Inputs, labels: int) -> Work:
    """A fit to counts or ratings, with 1,000 draws at its rows."""
    rng = np.random.default_rng(inputs.seed)
    X = rng.normal(size=(labels, 4))
    score = X[:, 0] + 0.5 * np.sin(2 * X[:, 1])
    f0, y = np.exp(1 + X[:, 0]), rng.poisson(np.exp(1 + score) * rng.gamma(8, 1 / 8, labels))
    if noise == "ordinal":
        f0, y = (3 + X[:, 0]).clip(1, 5), np.rint(rng.normal(3 + score, 0.6)).clip(1, 5)
    model = trueup.ResidualRegressor(noise=noise)
    if is_nuts:
        # NUTS is handed the learnt kernel, and its warm calls compile nothing.
        return partial(models.sample, *trueup.to_numpyro(model.fit(X, y, f0)), draws=250)
    return lambda: model.fit(X, y, f0).sample(X, f0, 1000)


def interval_cases(labels: int, rows: int) -> list[Case]:
    ours = [
        Case(
            f"ResidualRegressor.{name}, {labels:,} labels",
            partial(method, name, labels),
            tenfold(rows // 10) if labels == LABELS else (rows,),
            "rows",
            quick_size=1000,
        )
        for name in ("predict_interval", "predict_frame")
    ]
    theirs = partial(gaussian_process_intervals, labels)
    name = f"scikit-learn GP's mean and sd, {labels:,} labels"
    return ours + peer_both_ways(name, theirs, (rows,), "rows")


CASES = [
    Case("ResidualRegressor.fit", fit, (20, 200, 1000, 2000), "labels", compilations_nearby),
    *peer_both_ways("scikit-learn GP, one scale", gaussian_process, (200, 1000), "labels"),
    *peer_both_ways(
        "scikit-learn GP, a scale per feature",
        partial(gaussian_process, per_feature=True),
        (200, 1000),
        "labels",
    ),
    *(
        Case(
            f"{noise} fit and draws{', NUTS' * is_nuts}",
            partial(fit_and_draw, noise, is_nuts),
            (300,),
            "labels",
            compiles=is_nuts,
            is_peer=is_nuts,
        )
        for noise in ("count", "ordinal")
        for is_nuts in (False, True)
    ),
    Case("ResidualRegressor.fit, basis", basis_fit, tenfold(10_000), "labels", basis_error),
    *peer_both_ways("Nystroem + RidgeCV", nystroem_fit, (100_000,), "labels", nystroem_error),
    *(
        Case(f"ResidualRegressor.{name}", partial(method, name, LABELS), tenfold(10_000), "rows")
        for name in ("predict", "is_outside", "predict_quantiles", "predict_cdf")
    ),
    Case("ResidualRegressor.sample", partial(method, "sample", LABELS), tenfold(5000), "rows"),
    *(case for sizes in INTERVALS for case in interval_cases(*sizes)),
    Case(
        "ResidualRegressor.save",
        lambda inputs, labels: partial(inputs.regressor(labels).save, inputs.scratch / "saved"),
        tenfold(LABELS),
        "labels",
    ),
    Case(
        "load",
        lambda inputs, labels: call("load", inputs.regressor_file(labels)),
        tenfold(LABELS),
        "labels",
    ),
]

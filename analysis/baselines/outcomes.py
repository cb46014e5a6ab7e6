"""What a statistician would fit to counts, amounts, ratings and ensembles: GLMs and EMOS.

Each peer takes the labels, their rows and the new rows, and gives the new rows' means and draws.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import minimize
from statsmodels.miscmodels.ordinal_model import OrderedModel

type Forecast = tuple[np.ndarray, np.ndarray]

_TWEEDIE_POWER = 1.5


@dataclass(frozen=True)
class Rows:
    """(rows,) f0 and its members' spread, and (rows, p) standardised covariates."""

    f0: np.ndarray
    spread: np.ndarray
    covariates: np.ndarray

    def __getitem__(self, rows: slice) -> Rows:
        return Rows(self.f0[rows], self.spread[rows], self.covariates[rows])


def covariate_matrix(table: pd.DataFrame) -> np.ndarray:
    """Standardised numbers, a dummy for each level but the first, and the waves of dates."""
    parts = []
    for _, column in table.items():
        if column.dtype.kind == "M":
            days = ((column - column.min()) / pd.Timedelta(days=1)).to_numpy()
            periods = [365.25] * bool(days.max() > 365) + [1.0] * bool((days % 1).any())
            parts += [days, *(f(2 * np.pi * days / p) for p in periods for f in (np.sin, np.cos))]
        elif column.dtype.kind in "fiub":
            parts.append(column.fillna(column.mean()).to_numpy(float))
        else:
            parts += list(pd.get_dummies(column, drop_first=True).to_numpy(float).T)
    matrix = np.column_stack([np.empty((len(table), 0)), *parts])
    return (matrix - matrix.mean(axis=0)) / np.maximum(matrix.std(axis=0), 1e-12)


def glm(kind: str, y: np.ndarray, old: Rows, new: Rows, count: int, seed: int) -> Forecast:
    """The GLM that fits the ``kind`` of outcome, with f0 as its offset and as a covariate."""
    rng, least = np.random.default_rng(seed), 0.1 * old.f0.mean() * (old.f0.min() <= 0)
    is_log = kind in ("count", "amount")
    offsets = [np.log(np.maximum(r.f0, least or 1e-9)) if is_log else r.f0 for r in (old, new)]
    seen = np.ptp(old.covariates, axis=0) > 0
    X, later = (
        np.column_stack([np.ones(len(offset)), offset, rows.covariates[:, seen]])
        for offset, rows in zip(offsets, (old, new), strict=True)
    )
    shape = (count, len(later))
    if kind == "ordinal":
        return _ordered(y, X[:, 1:], later[:, 1:], shape, rng)
    families = {"count": sm.families.Poisson(), "amount": sm.families.Tweedie(None, _TWEEDIE_POWER)}
    if not y.any():
        return np.zeros(len(later)), np.zeros(shape)
    fit = sm.GLM(y, X, families.get(kind), offset=offsets[0]).fit()
    if kind == "count":
        # Cameron and Trivedi's regression gives the negative binomial's dispersion.
        excess = np.sum((y - fit.mu) ** 2 - y) / np.sum(fit.mu**2)
        dispersion = max(excess, 1e-4)
        family = sm.families.NegativeBinomial(alpha=dispersion)
        fit = sm.GLM(y, X, family, offset=offsets[0]).fit(start_params=fit.params)
    mean = fit.predict(later, offset=offsets[1])
    if kind == "normal":
        return mean, rng.normal(mean, np.sqrt(fit.scale), shape)
    mean = mean.clip(1e-9, 10 * y.max())
    if kind == "count":
        return mean, rng.poisson(rng.gamma(1 / dispersion, mean * dispersion, shape))
    events = rng.poisson(2 * np.sqrt(mean) / fit.scale, shape)
    return mean, rng.gamma(events, fit.scale * np.sqrt(mean) / 2)


def _ordered(
    y: np.ndarray,
    X: np.ndarray,
    later: np.ndarray,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> Forecast:
    levels, ranks = np.unique(y, return_inverse=True)
    chances = np.tile(np.bincount(ranks) / len(y), (len(later), 1))
    # OrderedModel refuses columns that span a constant.
    _, sizes, axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    if len(levels) > 1 and (kept := sizes > 1e-8).any():
        X, later = ((each - X.mean(axis=0)) @ axes[kept].T for each in (X, later))
        fit = OrderedModel(ranks, X, distr="logit").fit(method="bfgs", maxiter=100, disp=False)
        chances = fit.predict(later)
    drawn = (chances.cumsum(axis=1)[:, :-1] < rng.random((*shape, 1))).sum(axis=2)
    return chances @ levels, levels[drawn]


def emos(kind: str, y: np.ndarray, old: Rows, new: Rows, count: int, seed: int) -> Forecast:
    """Non-homogeneous regression on the ensemble's mean and spread, by maximum likelihood.

    Amounts get the usual censored logistic law, on square roots.
    """
    is_amount = kind == "amount"
    law, link = (stats.logistic, np.sqrt) if is_amount else (stats.norm, np.asarray)

    def forecast(weights: np.ndarray, rows: Rows):  # noqa: ANN202
        logs = np.log(rows.spread + 0.1 * old.spread.mean())
        return weights[0] + weights[1] * link(rows.f0), np.exp(weights[2] + weights[3] * logs)

    def loss(weights: np.ndarray) -> float:
        centre, scale = forecast(weights, old)
        dry, wet = law.logcdf(0, centre, scale), law.logpdf(link(y), centre, scale)
        return -np.where(is_amount & (y == 0), dry, wet).sum()

    errors = link(y) - link(old.f0)
    weights = minimize(loss, [errors.mean(), 1.0, np.log(errors.std()), 0.0]).x
    centre, scale = forecast(weights, new)
    shares = np.vstack(
        [np.arange(0.001, 1, 0.002)[:, None], np.random.default_rng(seed).random((count, 1))]
    )
    values = centre + scale * law.ppf(shares)
    values = np.maximum(values, 0) ** 2 if is_amount else values
    return values[:-count].mean(axis=0), values[-count:]

"""The likelihood for an outcome, before it is fitted."""

from typing import Any

import numpy as np

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inputs.sample import Sample
from trueup.residual.likelihoods.amount import Amount
from trueup.residual.likelihoods.base import Likelihood
from trueup.residual.likelihoods.binomial import Binomial
from trueup.residual.likelihoods.count import Count
from trueup.residual.likelihoods.custom import Custom
from trueup.residual.likelihoods.location import Normal, Student
from trueup.residual.likelihoods.ordinal import Ordinal
from trueup.residual.outcome import CALIBRATED, Outcome, steps_per_unit

MOST_LEVELS = 31
# An f0 that is ever zero is taken to be at least this share of its mean, or this far from 0 and 1.
_LEAST_SHARE, _LEAST_CHANCE = 0.1, 0.01
_HOLDS = {
    "count": "whole numbers from 0 on",
    "amount": "numbers from 0 on",
    "binomial": "shares from 0 to 1: a whole number of successes, divided by trials=",
    "ordinal": "the levels of a scale",
    "custom": "the values in its support",
}


def likelihood_for(
    outcome: Outcome, known: Sample, pool: Floats, noise: Any, is_log: bool, unit: float
) -> Likelihood | None:
    """For the ``known`` labels and f0 in every row. None if the closed form will do."""
    labels, kind = known.labels, outcome.noise
    shared: dict[str, Any] = {"parameters": np.empty(0), "is_uneven": known.encoder.has_spread}
    if kind in CALIBRATED:
        details = known.label_error, known.censored, known.label_weights
        if kind == "normal" and not any(each is not None and each.any() for each in details):
            return None
        shared["is_uneven"] |= "varying" in kind
        return (Student if "student" in kind else Normal)(**shared)
    if known.label_error is not None:
        raise InputError(f"label_error= needs normal or Student noise, not noise={kind!r}.")
    typical = float(np.maximum(pool, 0).mean() or labels.mean() or 1.0)
    has_zeros = bool((labels == 0).any())
    is_literal = pool.min() > 0 and not (kind == "amount" and has_zeros)
    least = float(pool.min()) / 2 if is_literal else _LEAST_SHARE * typical
    found: Likelihood
    match kind:
        case "count":
            found = Count(**shared, least=least)
        case "amount":
            found = Amount(**shared, least=least, typical=typical, has_zeros=has_zeros)
        case "binomial":
            found = _binomial(shared, known, pool)
        case "ordinal":
            found = Ordinal(**shared, levels=_levels(labels, outcome.bounds))
        case _:
            least_f0 = least if is_log else None
            found = Custom(parameters=np.empty(0), function=noise, unit=unit, least=least_f0)
    found = found.from_prior()
    rows = found.rows(known.f0, known.trials, known.features.numeric)
    if (wrong := found.impossible(labels, rows)).any():
        raise InputError(
            f"{known.describe_label(wrong)}, but the {kind} likelihood holds only {_HOLDS[kind]}. "
            "Correct it, or choose another noise=."
        )
    return found


def _binomial(shared: dict[str, Any], known: Sample, pool: Floats) -> Binomial:
    if not 0 <= np.median(pool) <= 1:
        raise InputError(
            f"For shares of trials f0 must be a share too, but its median is {np.median(pool):g}. "
            "Divide it by the trials, or by 100 if it is a percentage."
        )
    margin = float(np.minimum(pool, 1 - pool).min())
    least = min(margin / 2, _LEAST_CHANCE) if margin > 0 else _LEAST_CHANCE
    trials = 1.0 if known.trials is None else float(np.ceil(np.median(known.trials)))
    return Binomial(**shared, least=least, typical_trials=trials)


def _levels(labels: Floats, bounds: tuple[float, float]) -> Floats:
    """The labels' own values, and those of their grid within the bounds that none has yet."""
    levels, steps = np.unique(labels), steps_per_unit(labels)
    low, high = np.where(np.isfinite(bounds), bounds, levels[[0, -1]])
    grid = np.array([low, high])
    if steps and (high - low) * steps < MOST_LEVELS:
        grid = np.append(grid, np.arange(np.ceil(low * steps), high * steps) / steps)
    levels = np.union1d(levels, grid[np.abs(grid[:, None] - levels).min(axis=1) > 0.02])
    if not 2 <= len(levels) <= 2 * MOST_LEVELS:
        raise InputError(
            f"noise='ordinal' takes from 2 to {2 * MOST_LEVELS} levels, but the labels have "
            f"{len(levels)}. Give the scale's ends as bounds=, or leave noise= out."
        )
    return levels

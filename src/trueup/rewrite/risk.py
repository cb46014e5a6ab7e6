"""`estimate_risk`: the mean of any loss, from a few labels and the pool."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Floats, Ints
from trueup.errors import InputError
from trueup.inference import shift as tests
from trueup.inference.coefficients import (
    Coefficients,
    best_pnu,
    equal_covariance,
    minimiser,
    shrunk,
)
from trueup.inference.design import Design
from trueup.inference.estimates import RiskEstimate, describe, narrower, with_notes
from trueup.inference.moments import class_moments
from trueup.inference.solve import MeanLoss, mean_loss, pool_can_help, solve
from trueup.inputs.black_box import BlackBoxOutput
from trueup.inputs.classes import ClassData, read_classes
from trueup.inputs.rows import aligned, as_frame, check_share, is_positions
from trueup.rewrite.by_class import Weighting, coefficient_spread, thin_classes_note
from trueup.rewrite.class_prior import ClassPrior, check_sampling, for_classes

RULES = ("optimal", "supervised", "pnu", "equal_covariance", "known_prior")
_NOT_RANDOM = (
    "The labels do not look like a random sample, so they are taken as drawn class by class and "
    "the class shares come from the class prior."
)


def estimate_risk(
    losses: Any,
    y: Any,
    *,
    sampling: str = "random",
    class_prior: Any = None,
    level: float = 0.9,
    coefficients: Any = "optimal",
    classes: Any = None,
) -> RiskEstimate:
    """Estimate the mean loss, using the unlabelled rows to narrow the interval.

    Parameters
    ----------
    losses : (rows, classes)
        ``losses[i, j]`` is the loss of row i if its label were j. It must not have been fitted
        to these labels. A DataFrame's column names are the classes.
    y : (rows,)
        Labels; missing for the pool.
    sampling
        "random" if the labelled rows were drawn at random from all rows, "by_class" if within
        each class. The second needs ``class_prior``.
    class_prior
        A `ClassPrior`, or shares that are known exactly.
    level
        The interval's coverage.
    coefficients
        "optimal", or for comparison "supervised", "pnu" (two classes), "equal_covariance",
        "known_prior" (best if the prior were exact and the pool endless), or one number per class.
    classes
        The class of each column of a bare array, if they are not 0..K-1.
    """
    check_share(level, "level")
    check_sampling(sampling, class_prior)
    matrix, data = _read(losses, y, classes)
    labels, labelled, count = data.labels, data.labelled, matrix.shape[1]
    observed = matrix[labelled, labels[labelled]]
    units = np.arange(len(labels))
    names = tuple(f"loss if {name}" for name in data.classes)
    stated = None if class_prior is None else for_classes(class_prior, data.encoder)
    shift, is_random = _test_shift(matrix, labels, stated)
    weighting = Weighting.of(stated, labels, count, sampling == "random" and is_random)

    controls = matrix
    if weighting.evidence is not None:
        controls = np.hstack([matrix, weighting.evidence * (observed.std() or np.ptp(matrix))])
        names += tuple(f"f0 favours its class {column}" for column in range(count))
    if not pool_can_help(labelled, units):
        controls, names = controls[:, :0], ()
    limits = float(matrix.min()), float(matrix.max())
    if stated is None:
        # The paper's coefficients weigh the pool's mean, and a design's weigh the whole table's.
        scaled = controls * len(labels) / max(int((~labelled).sum()), 1)
        seen = matrix[units, labels]
        estimand = mean_loss(Design.equal(labelled), units, seen, scaled, matrix, limits)
    else:
        estimand = weighting.mean_loss(matrix, controls, labels, limits)

    solution = supervised = solve(estimand, estimand.supervised(), level)
    fit = _coefficients(coefficients, estimand, weighting.prior, labels)
    if not (shift and shift.failed):
        solution = solve(estimand, fit, level)
        if isinstance(coefficients, str) and coefficients == "optimal":
            solution = narrower(solution, supervised)
    pool = int((~labelled).sum())
    estimate = describe(
        estimand, solution, supervised, level=level, controls=names, n_pool=pool, shift=shift
    )
    if stated is None:
        return estimate
    spread = coefficient_spread(solution.coefficients, labels[labelled], stated)
    notes = [_NOT_RANDOM] * (sampling == "random" and not is_random)
    notes += thin_classes_note(stated, labels)
    return with_notes(replace(estimate, coefficient_spread=spread), *notes)


def _read(losses: Any, y: Any, classes: Any) -> tuple[Floats, ClassData]:
    if np.ndim(losses) != 2 or np.shape(losses)[1] < 2 or not len(losses):
        raise InputError(
            "losses needs a row for each case and a column for each class, but its shape is "
            f"{np.shape(losses)}. losses[i, j] is the loss of row i if its label were j."
        )
    frame = as_frame(None, losses, y)
    table = pd.DataFrame(aligned(losses, frame, "losses"), frame.index)
    try:
        matrix = table.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"losses must hold numbers ({error}).") from error
    broken = ~np.isfinite(matrix).all(axis=1)
    if broken.any():
        raise InputError(
            f"losses is missing or infinite in {broken.sum():,} row(s), the first being "
            f"{frame.index[broken][0]}. Leaving them out would bias the estimate: give them the "
            "loss of having no answer, and clip probabilities before taking their logarithm."
        )
    # The class with the least loss stands in for a classifier's verdict, so its checks apply.
    least = pd.DataFrame(matrix == matrix.min(axis=1, keepdims=True), frame.index, table.columns)
    try:
        data = read_classes(y, BlackBoxOutput(least.astype(float)), frame, classes=classes)
    except InputError as error:
        message = str(error).replace("f0", "the loss matrix").replace("but X has", "but losses has")
        raise InputError(message) from None
    if is_positions(table.columns) or classes is None:
        return matrix, data
    positions = pd.DataFrame([np.arange(1.0, matrix.shape[1] + 1)], columns=table.columns)
    order = data.encoder.probabilities(BlackBoxOutput(positions), positions)[0].argsort().argsort()
    return matrix[:, order], data


def _test_shift(
    matrix: Floats, labels: Ints, prior: ClassPrior | None
) -> tuple[tests.ShiftTest | None, bool]:
    """The test that the estimate rests on, and whether the labels pass for a random sample."""
    labelled = labels >= 0
    counts = np.bincount(labels[labelled], minlength=matrix.shape[1])
    fits = prior is None or prior.concentration is None
    if prior is not None and prior.concentration is not None:
        fits = tests.counts_fit_prior(counts, prior.concentration)
    if labelled.all():
        return None, fits
    rows = tests.rows_to_test(labelled)
    names = [f"the loss in column {column}" for column in range(matrix.shape[1])]
    features = tests.summaries(matrix[rows], names, "the losses", most=12)
    features["the least loss"] = matrix[rows].min(axis=1)
    at_random = tests.strongest(
        tests.random_sample_test(features, labelled[rows], [rows]), tests.equal_counts_test(counts)
    )
    if prior is None:
        return at_random, not at_random.failed
    mixture = None
    if pool_can_help(labelled, np.arange(len(labels))):
        mixture = tests.mixture_test(features, labels[rows], prior.mean, prior.covariance)
    return mixture, fits and not at_random.failed


def _coefficients(rule: Any, estimand: MeanLoss, prior: ClassPrior, labels: Ints) -> Coefficients:
    count, moments = len(prior.mean), estimand.moments
    named = isinstance(rule, str)
    numbers = np.shape(rule) == (count,) and np.asarray(rule).dtype.kind in "fiu"
    if not (rule in RULES if named else numbers and np.isfinite(rule).all()):
        raise InputError(
            f"coefficients must be one of {', '.join(RULES)}, or {count} numbers, not {rule!r}."
        )
    if named and rule == "pnu" and count != 2:
        raise InputError(f"PNU is for two classes, and there are {count}. Use 'optimal'.")
    if not len(moments.gap):
        return estimand.supervised()
    classes = labels[labels >= 0]
    counts = np.bincount(classes, minlength=count)
    own = np.s_[: count + 1, : count + 1]
    value: Floats
    match rule if named else None:
        case "optimal":
            return shrunk(moments, np.zeros(len(moments.gap)))
        case "supervised":
            value = np.zeros(count)
        case "pnu":
            value = best_pnu(moments.total[own])
        case "equal_covariance":
            value = equal_covariance(prior.squared_shares, counts)
        case "known_prior":
            z, certain = estimand.labelled, np.zeros((count, count))
            exact = class_moments(z[:, 0], z[:, 1:], classes, prior.mean, certain)
            value = minimiser(exact.labels[own])
        case _:
            value = np.asarray(rule, dtype=float)
    return Coefficients.fixed(np.pad(value, (0, len(moments.gap) - count)), estimand.units)

"""Estimating a quantity from one table, whatever its groups, chosen labels and skipped rows."""

import math
from dataclasses import replace

import numpy as np

from trueup.arrays import Bools, Ints
from trueup.inference.coefficients import NEAR_CENTRE, shrunk
from trueup.inference.estimates import RiskEstimate, describe, narrower, unknown, with_notes
from trueup.inference.metrics import Loss, Quantity
from trueup.inference.moments import Moments, crossed, random_moments
from trueup.inference.shift import ShiftTest
from trueup.inference.solve import Estimand, Outcomes, pool_can_help, random_estimand, solve
from trueup.inputs.sample import Sample


def estimate(
    quantity: Quantity, sample: Sample, within: Bools, level: float, shift: ShiftTest | None
) -> RiskEstimate:
    """``quantity`` over the rows ``within``."""
    rows = within & quantity.rows
    known = rows & sample.chosen
    # Chosen labels say nothing about other rows, but their own rows are known exactly.
    known_share = known.sum() / max(float(sample.weights[rows].sum()), 1)
    rows &= ~known
    if not sample.random[rows].any():
        return unknown(quantity.limits, level, int(rows.sum()), shift)

    def part(loss: Loss) -> Loss:
        rest, share = loss[rows], 1 - known_share
        offset = known_share * loss.observed[known].mean() if known.any() else 0.0
        return Loss(
            share * rest.observed + offset, share * rest.possible + offset, share * rest.controls
        )

    quantity = replace(
        quantity,
        loss=part(quantity.loss),
        denominator=quantity.denominator and part(quantity.denominator),
        chances=quantity.chances[rows],
        rows=rows[rows],
    )
    sample = sample[rows]
    if not sample.skipped.any():
        return _estimate(quantity, sample, sample.random, level, shift)
    # Skipped rows are unlike the labelled ones, so they cannot serve as their pool.
    kept = ~sample.skipped
    answered = _estimate(quantity[kept], sample[kept], sample.random[kept], level, shift)
    drawn = sample.random | sample.skipped
    low, high = (
        _estimate(
            _filled(quantity, sample.skipped, answered.value, sign), sample, drawn, level, shift
        )
        for sign in (-1, 1)
    )
    return _widened(answered, low, high, int(sample.skipped.sum()), quantity.limits)


def _estimate(
    quantity: Quantity, sample: Sample, labelled: Bools, level: float, shift: ShiftTest | None
) -> RiskEstimate:
    loss, denominator = quantity.loss, quantity.denominator
    if denominator is not None:
        seen = denominator.observed[labelled].sum()
        guess = loss.observed[labelled].sum() / seen if seen else np.mean(quantity.limits)
        loss = loss.less(denominator, float(guess))
    partitions = sample.partitions(loss.observed[labelled], labelled)
    controls = len(quantity.controls) if pool_can_help(labelled, partitions[0]) else 0

    def moments(of: Loss, units: Ints = partitions[0]) -> Moments:
        return random_moments(of.observed[labelled], of.controls[:, :controls], labelled, units)

    used, count = loss.controls[:, :controls], int(labelled.sum())
    outcomes = Outcomes.of(loss.possible, used, quantity.chances, count)
    estimand = random_estimand(
        loss.observed[labelled], used, labelled, partitions[0], outcomes, quantity.limits
    )
    if len(partitions) == 2:
        others = moments(loss, partitions[1]), moments(loss, np.arange(len(labelled)))
        estimand = replace(estimand, moments=crossed(estimand.moments, *others))
    if denominator is not None:
        estimand = replace(estimand, ratio=(moments(quantity.loss), moments(denominator)))
    return _solved(estimand, quantity.controls[:controls], int((~labelled).sum()), level, shift)


def _solved(
    estimand: Estimand, controls: tuple[str, ...], pool: int, level: float, shift: ShiftTest | None
) -> RiskEstimate:
    solution = supervised = solve(estimand, estimand.supervised(), level)
    if controls and not (shift and shift.failed):
        # If the corrected model were right, this would be the best choice.
        centre = np.eye(len(controls))[0] * pool / (pool + len(estimand.labelled))
        solution = narrower(
            solve(estimand, shrunk(estimand.moments, centre, NEAR_CENTRE), level), supervised
        )
    return describe(
        estimand, solution, supervised, level=level, controls=controls, n_pool=pool, shift=shift
    )


def _filled(quantity: Quantity, skipped: Bools, value: float, sign: int) -> Quantity:
    """The quantity if every skipped row had the label that moves it furthest up (or down)."""
    loss, denominator = quantity.loss, quantity.denominator
    if denominator is not None:
        inside = np.clip(np.nan_to_num(value), quantity.limits[0] + 1e-6, quantity.limits[1] - 1e-6)
        loss = loss.less(denominator, inside)
    outcome = np.argmax(sign * loss.possible, axis=1)

    def fill(of: Loss) -> Loss:
        extreme = of.possible[np.arange(len(outcome)), outcome]
        return replace(of, observed=np.where(skipped, extreme, of.observed))

    return replace(
        quantity, loss=fill(quantity.loss), denominator=denominator and fill(denominator)
    )


def _widened(
    answered: RiskEstimate,
    low: RiskEstimate,
    high: RiskEstimate,
    skipped: int,
    limits: tuple[float, float],
) -> RiskEstimate:
    def hull(field: str) -> tuple[float, float]:
        ends = np.array([getattr(one, field) for one in (answered, low, high)])
        return float(ends.min()), float(ends.max())

    added = hull("interval")[1] - hull("interval")[0] - answered.interval[1] + answered.interval[0]
    widened = replace(
        answered,
        interval=hull("interval"),
        labels_only_interval=hull("labels_only_interval"),
        n_skipped=skipped,
        fixed_width=added if math.isfinite(added) else 0.0,
    )
    allowed = "any label" if math.isfinite(limits[1]) else "errors as large as the largest seen"
    return with_notes(
        widened,
        f"{skipped:,} row(s) were skipped in labelling. They may be the hard ones, so the interval "
        f"allows {allowed} there; label them to narrow it.",
    )

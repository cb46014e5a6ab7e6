"""Estimating a quantity from one table, whatever its groups, chosen labels and skipped rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.inputs.units import time_blocks
from trueup.rewrite.coefficients import NEAR_CENTRE, shrunk
from trueup.rewrite.estimates import RiskEstimate, describe, narrower, unknown, with_notes
from trueup.rewrite.metrics import Loss, Quantity
from trueup.rewrite.moments import Moments, crossed, random_moments
from trueup.rewrite.shift import ShiftTest
from trueup.rewrite.solve import Estimand, Outcomes, pool_can_help, random_estimand, solve


@dataclass(frozen=True)
class Design:
    """How the rows came to be labelled or not. Every field has one entry per row.

    Attributes
    ----------
    random, chosen, skipped
        Labelled at random; labelled otherwise; drawn at random but left without a label.
    weights
        How many of the table's rows each stands for, if a large pool was thinned.
    units
        The row's group; without groups, the first labelled row that it copies, or itself.
    times
        None unless given.
    """

    random: Bools
    chosen: Bools
    skipped: Bools
    weights: Floats
    units: Ints
    has_groups: bool
    times: Floats | None

    @property
    def drawn(self) -> Bools:
        """The rows that were labelled or meant to be; the others are the pool."""
        return self.random | self.chosen | self.skipped

    def standing_for(self, rows: int) -> "Design":
        """These rows as the drawn ones of a table of ``rows``, with a sample of the others."""
        drawn = self.drawn
        weight = (rows - drawn.sum()) / max(int((~drawn).sum()), 1)
        return replace(self, weights=np.where(drawn, 1.0, weight))

    def __getitem__(self, rows: Bools | Ints) -> "Design":
        fields: dict[str, Any] = {
            k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, **fields)

    def partitions(self, labelled: Bools, losses: Floats | None = None) -> list[Ints]:
        """Units for every row, one array per kind of dependence; the fewest units come first.

        How long the ``losses`` of the ``labelled`` rows stay alike sets the blocks of time.
        """
        if self.times is None:
            return [self.units]
        times = self.times[labelled]
        order = np.argsort(times)
        nearest = np.searchsorted(times[order], self.times).clip(max=len(times) - 1)
        found = [time_blocks(times, losses)[order][nearest]] + [self.units] * self.has_groups
        return sorted(found, key=lambda units: len(np.unique(units[labelled])))


def estimate(
    quantity: Quantity, design: Design, within: Bools, level: float, shift: ShiftTest | None
) -> RiskEstimate:
    """``quantity`` over the rows ``within``."""
    rows = within & quantity.rows
    known = rows & design.chosen
    # Chosen labels say nothing about other rows, but their own rows are known exactly.
    known_share = known.sum() / max(float(design.weights[rows].sum()), 1)
    rows &= ~known
    if not design.random[rows].any():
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
    design = design[rows]
    if not design.skipped.any():
        return _estimate(quantity, design, design.random, level, shift)
    # Skipped rows are unlike the labelled ones, so they cannot serve as their pool.
    kept = ~design.skipped
    answered = _estimate(quantity[kept], design[kept], design.random[kept], level, shift)
    drawn = design.random | design.skipped
    low, high = (
        _estimate(
            _filled(quantity, design.skipped, answered.value, sign), design, drawn, level, shift
        )
        for sign in (-1, 1)
    )
    return _widened(answered, low, high, int(design.skipped.sum()), quantity.limits)


def _estimate(
    quantity: Quantity, design: Design, labelled: Bools, level: float, shift: ShiftTest | None
) -> RiskEstimate:
    loss, denominator = quantity.loss, quantity.denominator
    if denominator is not None:
        seen = denominator.observed[labelled].sum()
        guess = loss.observed[labelled].sum() / seen if seen else np.mean(quantity.limits)
        loss = loss.less(denominator, float(guess))
    partitions = design.partitions(labelled, loss.observed[labelled])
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

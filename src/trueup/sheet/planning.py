"""What a budget of labels can buy, and the budget that a width takes."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from trueup.errors import InputError
from trueup.inference.estimates import RiskEstimate
from trueup.selective.audit import FINAL_SHARE, error_ceiling
from trueup.sheet.selection import MAX_BUDGET
from trueup.sheet.writing import Purpose

LEVEL = 0.9


@dataclass(frozen=True)
class Plan:
    """The widths to expect: from ``estimates`` so far, or else from the labels' likely ``spread``.

    With neither, they are those of a rate of one half, which are the widest that a rate can have.
    """

    purpose: Purpose
    estimates: Sequence[RiskEstimate] = ()
    spread: float | None = None

    def width(self, budget: int) -> float:
        added, z = self.purpose.random_size(budget), float(ndtri((1 + LEVEL) / 2))
        if self.estimates:
            return max(
                each.uncertainty.with_labels(1 + added / each.n_labels).width(LEVEL)
                for each in self.estimates
            )
        if self.spread is None:
            return z / math.sqrt(added + z**2)
        return 2 * z * self.spread / math.sqrt(added) if added else math.inf

    def smallest_error(self, budget: int) -> float | None:
        """The bound that an audit proves if it accepts every row and finds no error."""
        audited = np.array(self.purpose.audit_size(budget))
        return (
            float(error_ceiling(0 * audited, audited, FINAL_SHARE * (1 - LEVEL)))
            if audited
            else None
        )

    def budget_for(self, width: float, unlabelled: int) -> int:
        if not width > 0:
            raise InputError(
                f"width is the interval's whole length and must be above 0: {width!r}."
            )
        most = min(unlabelled, MAX_BUDGET)
        if self.width(most) > width:
            raise InputError(
                f"Even {most:,} more labels would leave an interval {self.width(most):.3g} wide. "
                "Ask for a larger width=."
            )
        if self.estimates and self.width(0) <= width:
            raise InputError(
                f"No more labels are needed: the interval is {self.width(0):.3g} wide."
            )
        return bisect_left(range(most), True, 1, key=lambda budget: self.width(budget) <= width)

    def in_words(self, budget: int) -> str:
        width = self.width(budget)
        if not self.purpose.random_size(budget):
            return "These labels only train, so they narrow no interval and allow no audit."
        if self.estimates:
            widest = max(self.estimates, key=lambda each: each.interval[1] - each.interval[0])
            text = (
                f"{budget:,} more labels should narrow the {LEVEL:.0%} interval for the "
                f"{widest.name} from {self.width(0):.3g} to about {width:.3g}."
            )
        elif self.spread is None:
            text = (
                f"With {budget:,} labels, a rate's {LEVEL:.0%} interval is at most about "
                f"{100 * width:.1f} points wide, and the pool usually narrows it."
            )
        else:
            text = (
                f"If the labels spread as f0 does, {budget:,} give their mean a {LEVEL:.0%} "
                f"interval about {width:.3g} wide, and the pool usually narrows it."
            )
        if (error := self.smallest_error(budget)) is None:
            return text
        audited = self.purpose.audit_size(budget)
        return (
            f"{text} Its audit of {audited:,} rows can prove an error bound of {error:.1%} at best."
        )

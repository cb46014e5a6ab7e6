"""What a class prior is, and how much of an estimate rests on it."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from trueup.arrays import Floats, Ints
from trueup.inference.collection import Estimates
from trueup.inference.estimates import RiskEstimate
from trueup.results import Result
from trueup.rewrite.class_prior import ClassPrior


@dataclass(frozen=True, repr=False, eq=False)
class PriorFindings(Result):
    """The class prior behind some estimates, and its part in the `main` one.

    Attributes
    ----------
    by_class
        Each ``class`` with its ``labels``, its ``share`` between ``lower`` and ``upper``, and what
        the labels alone make of the main figure if its odds are ``halved`` or ``doubled``.
    """

    prior: ClassPrior
    main: RiskEstimate
    by_class: pd.DataFrame

    @classmethod
    def of(
        cls,
        prior: ClassPrior,
        classes: np.ndarray,
        labels: Ints,
        losses: Floats | None,
        main: RiskEstimate,
    ) -> Self:
        """``losses`` (rows, K) are those of the main figure; ``labels`` are -1 in the pool."""
        rows, shares = np.flatnonzero(labels >= 0), prior.mean
        counts = np.bincount(labels[rows], minlength=len(classes))
        observed = np.full(len(rows), np.nan) if losses is None else losses[rows, labels[rows]]
        totals = np.bincount(labels[rows], observed, len(classes))
        means = np.where(counts > 0, totals / np.maximum(counts, 1), observed.mean())
        lower, upper = prior.interval(main.level).T
        table = {
            "class": classes,
            "labels": counts,
            "share": shares,
            "lower": lower,
            "upper": upper,
        }
        for name, added in (("halved", -shares / 2), ("doubled", shares)):
            table[name] = (shares @ means + added * means) / (1 + added)
        return cls(prior, main, pd.DataFrame(table))

    @property
    def origin(self) -> str:
        if self.prior.source is not None:
            return "estimated"
        return "stated with doubt" if self.prior.covariance.any() else "stated exactly"

    @property
    def variance_shares(self) -> dict[str, float]:
        """The parts of the main figure's variance from the labels, the pool and the prior."""
        parts = self.main.variance_parts
        return {name: part / (sum(parts.values()) or np.nan) for name, part in parts.items()}

    def headline(self) -> str:
        return f"{self.prior.headline()} ({self.origin})"

    def to_frame(self) -> pd.DataFrame:
        return self.by_class.copy()


@dataclass(frozen=True, repr=False, eq=False)
class ClassEstimates(Estimates):
    """`Estimates` from labels that were drawn class by class, with the `prior` behind them."""

    prior: PriorFindings = field(kw_only=True)

"""What is known of the pool's labels when a round is drawn."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from trueup.arrays import Floats
from trueup.inference.control import CrossFit
from trueup.inference.design import POPULATION, with_implied_draws
from trueup.inference.estimates import RiskEstimate
from trueup.inference.estimation import Estimation
from trueup.inference.metrics import quantities
from trueup.inference.representative import checked
from trueup.inputs import cells
from trueup.inputs.black_box import call_black_box
from trueup.inputs.classes import MATRIX, SCORE, ClassEncoder
from trueup.inputs.outcomes import new_f0
from trueup.inputs.sample import Sample
from trueup.inputs.schema import Schema
from trueup.sheet.planning import LEVEL
from trueup.threads import small_matrices

_MOST_SHARES = 12


@dataclass(frozen=True)
class Outlook:
    """For each row, its class ``probabilities`` and its label's ``variance``, where known.

    ``estimates`` are the figures that more labels should narrow, and ``spread`` is the standard
    deviation of an f0 that is neither a class nor a probability.
    """

    probabilities: Floats | None = None
    variance: Floats | None = None
    estimates: tuple[RiskEstimate, ...] = ()
    spread: float | None = None

    @classmethod
    def before_labels(
        cls, X: pd.DataFrame, schema: Schema, f0: list[Hashable], logits: bool
    ) -> Self:
        if len(f0) > 1 or logits:
            form, classes = (MATRIX, pd.Index(f0)) if len(f0) > 1 else (SCORE, pd.RangeIndex(2))
            reader = ClassEncoder(classes.to_numpy(), form, tuple(f0), logits)
            output = call_black_box(f0, None, X, X)
            return cls(new_f0(output, X, Schema((), schema.missing), reader))
        if not f0:
            return cls()
        numbers = cells.read_numbers(Schema((), schema.missing).values(X[f0[0]], None))[0]
        numbers = numbers[np.isfinite(numbers)]
        return cls(spread=None if (np.abs(numbers - 0.5) <= 0.5).all() else float(numbers.std()))

    @classmethod
    @small_matrices()
    def from_labels(cls, sample: Sample, seed: int) -> Self:
        """By the forecasts that serve the estimates as controls."""
        cases = CrossFit(replace(sample, chosen=np.zeros(len(sample), dtype=bool)), seed).cases()
        chances, sample = cases.corrected, with_implied_draws(sample)
        if sample.class_encoder:
            found = cls(chances, 1 - (chances**2).sum(axis=1))
            metrics = ["accuracy"] * bool(sample.schema.named("f0"))
            metrics += ["class_share"] * (not metrics or len(sample.classes) <= _MOST_SHARES)
        else:
            apart = cases.outcomes - cases.expected(cases.outcomes)[:, :1]
            variance = (chances * apart**2).sum(axis=1)
            found, metrics = cls(None, variance, spread=float(np.nanstd(sample.labels))), ["mean"]
        if not sample.random.any():
            return found
        estimation = Estimation(checked(sample), cases, LEVEL, POPULATION, 0, has_f0=False)
        estimates = estimation.estimates(
            q for m in metrics for q in quantities(sample, m, None, ())
        )
        is_usable = all(not e.shifted and np.isfinite(e.interval).all() for e in estimates)
        return replace(found, estimates=estimates.estimates * is_usable)

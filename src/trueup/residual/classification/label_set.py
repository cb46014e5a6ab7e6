"""One set of labels with how they were drawn, and everything that is fitted to them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.sample import Sample
from trueup.residual.classification import evidence, sampling
from trueup.residual.classification.basis import Basis, Coordinates, Design
from trueup.residual.classification.coefficients import Coefficients
from trueup.residual.classification.mode import ModeKernel
from trueup.residual.classification.sets import SetCalibration
from trueup.residual.classification.training import TRIAL, ClassTraining, Terms
from trueup.residual.gate import Gate
from trueup.residual.prior import Prior


@dataclass(frozen=True)
class LabelSet:
    """The distinct labelled rows.

    Attributes
    ----------
    shares : (classes,)
        The pool's class shares, if labels were sampled by class.
    pool
        A sample of the pool, if `shares` is only f0's guess at them.
    """

    training: ClassTraining
    sample: Sample
    shares: Floats | None = None
    pool: Design | None = None

    @classmethod
    def of(
        cls, sample: Sample, basis: Basis, basis_rows: Ints | None, prior: Prior
    ) -> tuple[Self, Coordinates]:
        """The labels, ready to fit, and the basis rows' coordinates under each kernel.

        The kernels are expanded on ``basis_rows``, or exact if that is None.
        """
        features, f0, mode_kernel, stretch = sample.features, sample.f0, None, stretch_of(prior)
        if basis_rows is None:
            design, coordinates = basis.design(features, f0, stretch=stretch)
        else:
            design, coordinates = basis.expanded_design(features, f0, basis_rows, stretch)
            mode_kernel = ModeKernel.of(design.kernels.get("smooth"), basis_rows)
        units, offsets = sample.partitions()[0], np.zeros(f0.shape)
        training = ClassTraining(
            design, sample.labels, units, offsets, 0.0, prior.amplitude, mode_kernel
        )
        return cls(training, sample), coordinates

    @property
    def f0(self) -> Floats:
        return self.sample.f0

    @property
    def is_sampled(self) -> Bools:
        return ~self.sample.chosen

    @property
    def class_counts(self) -> Ints:
        return np.bincount(self.training.labels[self.is_sampled], minlength=self.f0.shape[1])

    def by_class(self, stated: Floats | None, pool: Design | None) -> Self:
        """The same labels as a sample by class, from a pool with ``stated`` shares if known."""
        counts, training = self.class_counts, self.training
        logits = training.design.logits[self.is_sampled] if pool is None else pool.logits
        f0 = softmax(logits, axis=1)
        believed = sampling.implied_shares(f0, counts) if pool is None else f0.mean(axis=0)
        shares = believed if stated is None else stated
        shift = sampling.log_shares(shares) - sampling.log_shares(believed)
        return replace(self.with_shares(shares, shift), pool=pool if stated is None else None)

    def with_shares(self, shares: Floats, expected_bias: Floats | float) -> Self:
        offsets = sampling.sampling_offsets(self.training.labels, self.is_sampled, shares)
        training = replace(self.training, offsets=offsets, expected_bias=expected_bias)
        return replace(self, training=training, shares=shares)

    def coefficients(self, terms: Terms, draws: Floats | None = None) -> Coefficients:
        """`Terms.coefficients`; if the pool's class shares were a guess, it improves on them."""
        fit = terms.coefficients(draws)
        if self.pool is not None and self.shares is not None:
            fit = replace(
                fit, bias=fit.bias + self._share_shift(fit, terms, self.pool, self.shares)
            )
        return fit.judging_verdicts(terms.centre, terms.values, self.f0[terms.rows])

    def _share_shift(self, fit: Coefficients, terms: Terms, pool: Design, shares: Floats) -> Floats:
        sampled = self.is_sampled[terms.rows]
        # Predictions for equally common classes are the least skewed, so their means the surest.
        even = -sampling.log_shares(shares)
        return sampling.share_shift(
            fit.probabilities(pool, even),
            fit.combine(terms.centre + even, terms.values)[sampled],
            terms.labels[sampled],
            shares,
        )

    def gate(self, threshold: float | None, odds: float) -> Gate:
        """The evidence has to hold both for groups and for blocks of time: the weaker counts."""
        sample, is_timed = self.sample, self.sample.times is not None
        residuals = evidence.leading_residual(self.f0, self.training.labels) if is_timed else None
        orders = [
            evidence.shuffled(units) if units is sample.units else units
            for units in sample.partitions(residuals)
        ]
        log_factor = min(evidence.log_evidence(self.training, self.f0, steps) for steps in orders)
        at_cap = log_factor > evidence.ENOUGH_EVIDENCE
        return Gate(log_factor, int(orders[0].max()) + 1, threshold, odds, at_cap)

    def terms(self) -> Terms:
        """The terms given every label."""
        return self.training.fit(np.arange(len(self.f0)))

    def out_of_fold(self, seed: int) -> Floats:
        """Each row's probabilities from a fit without it, its group or any label not earlier."""
        held_out = np.empty_like(self.f0)
        for train, test in evidence.honest_splits(self.sample, seed):
            fit = self.coefficients(self.training.fit(train, TRIAL))
            held_out[test] = self.training.predict(fit, test, self.f0[test])
        return held_out

    def calibration(self, held_out: Floats) -> SetCalibration:
        """Calibrate sets on the sampled labels, weighted to stand for the pool."""
        rows = np.flatnonzero(self.is_sampled)
        labels, counts = self.training.labels[rows], self.class_counts
        groups = self.sample.units[rows]
        if self.shares is None:
            return SetCalibration.fit(held_out[rows, labels], np.ones(len(rows)), groups)
        weights = np.maximum(self.shares[labels], 1e-12) / counts[labels]
        unseen = float(self.shares[counts == 0].sum())
        return SetCalibration.fit(held_out[rows, labels], weights, groups, unseen)


def stretch_of(prior: Prior) -> float:
    """The factor on the kernels' length scales, from a prior that sets nothing else they lack."""
    default = Prior()
    for name in ("smoothness", "shape_weights", "relevance_spread", "basis_size"):
        if getattr(prior, name) != getattr(default, name):
            remedy = (
                "Pass it to the classifier itself." if name == "basis_size" else "Leave it out."
            )
            raise InputError(f"Prior's {name} does not apply to a classifier. {remedy}")
    logs = [np.log(each.length_scales).mean() for each in (prior, default)]
    return float(np.exp(logs[0] - logs[1]))

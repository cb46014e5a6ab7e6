"""One set of labels with how they were drawn, and everything that is fitted to them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from trueup.arrays import Bools, Floats, Ints
from trueup.inputs.features import Features
from trueup.inputs.units import Units
from trueup.residual.classification import evidence, sampling
from trueup.residual.classification.basis import Basis, Coordinates, Design
from trueup.residual.classification.correction import TRIAL, ClassTraining, Correction, Terms
from trueup.residual.classification.processes import LowRank
from trueup.residual.classification.sets import SetCalibration
from trueup.residual.gate import Gate
from trueup.storage import storable


@dataclass(frozen=True)
class LabelSet:
    """The distinct labelled rows.

    Attributes
    ----------
    f0 : (rows, classes)
    is_sampled : (rows,)
        False for labels that were chosen by their covariates or f0.
    shares : (classes,)
        The pool's class shares, if labels were sampled by class.
    pool
        A sample of the pool, if `shares` is only f0's guess at them.
    """

    training: ClassTraining
    f0: Floats
    units: Units
    is_sampled: Bools
    shares: Floats | None = None
    pool: Design | None = None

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

    def correction(self, terms: Terms, draws: Floats | None = None) -> Correction:
        """`Terms.correction`; if the pool's class shares were a guess, it improves on them."""
        correction, rows = terms.correction(draws), terms.rows
        if self.pool is None or self.shares is None:
            return correction
        sampled = self.is_sampled[rows]
        # Predictions for equally common classes are the least skewed, so their means the surest.
        even = -sampling.log_shares(self.shares)
        shift = sampling.share_shift(
            correction.probabilities(self.pool, even),
            correction.combine(self.training.design.logits[rows] + even, terms.values)[sampled],
            self.training.labels[rows][sampled],
            self.shares,
        )
        return replace(correction, bias=correction.bias + shift)

    def gate(self, threshold: float, seed: int) -> Gate:
        """The evidence has to hold both for groups and for blocks of time: the weaker counts."""
        is_timed = self.units.times is not None
        residuals = evidence.leading_residual(self.f0, self.training.labels) if is_timed else None
        orders = [
            units if is_timed and units is not self.units.groups else evidence.shuffled(units, seed)
            for units in self.units.partitions(residuals)
        ]
        log_factor = min(evidence.log_evidence(self.training, self.f0, steps) for steps in orders)
        at_cap = log_factor > evidence.ENOUGH_EVIDENCE
        return Gate(log_factor, int(orders[0].max()) + 1, threshold, at_cap=at_cap)

    def terms(self) -> Terms:
        """The terms given every label."""
        return self.training.fit(np.arange(len(self.f0)))

    def out_of_fold(self, seed: int) -> Floats:
        """Each row's probabilities from a fit without it, its group or any label not earlier."""
        held_out, units = np.empty_like(self.f0), self.units
        for train, test in evidence.honest_splits(len(self.f0), units.groups, units.times, seed):
            correction = self.correction(self.training.fit(train, TRIAL))
            held_out[test] = self.training.predict(correction, test)
        return held_out

    def calibration(self, held_out: Floats) -> SetCalibration:
        """Calibrate sets on the sampled labels, weighted to stand for the pool."""
        rows = np.flatnonzero(self.is_sampled)
        labels, counts = self.training.labels[rows], self.class_counts
        groups = rows if self.units.groups is None else self.units.groups[rows]
        if self.shares is None:
            return SetCalibration.fit(held_out[rows, labels], np.ones(len(rows)), groups)
        weights = np.maximum(self.shares[labels], 1e-12) / counts[labels]
        unseen = self.shares[counts == 0].sum()
        return SetCalibration.fit(held_out[rows, labels], weights, groups, unseen)


@storable("labelled_rows")
@dataclass(frozen=True)
class LabelledRows:
    """What a saved model keeps to rebuild its `LabelSet`: the fields of `Units` and `Features`.

    The kernels are expanded on `basis_rows`, or exact if that is None.
    """

    rows: Ints
    copy_of: Ints
    groups: Ints | None
    times: Floats | None
    numeric: Floats
    codes: Ints
    days: Floats
    labels: Ints
    f0: Floats
    is_sampled: Bools
    shares: Floats | None = None
    expected_bias: Floats | float = 0.0
    basis_rows: Ints | None = None

    def label_set(self, basis: Basis, stretch: float = 1.0) -> tuple[LabelSet, Coordinates]:
        """The labels, ready to fit, and the basis rows' coordinates under each kernel."""
        features = Features(self.numeric, self.codes, self.days)
        mode_kernel = None
        if self.basis_rows is None:
            design, coordinates = basis.design(features, self.f0, stretch=stretch)
        else:
            design, coordinates = basis.expanded_design(features, self.f0, self.basis_rows, stretch)
            smooth = design.kernels.get("smooth")
            if isinstance(smooth, LowRank) and len(self.f0) >= 2 * len(self.basis_rows):
                mode_kernel = smooth
        units = self.units
        training = ClassTraining(
            design,
            self.labels,
            units.partitions()[0],
            self.offsets,
            self.expected_bias,
            mode_kernel=mode_kernel,
        )
        return LabelSet(training, self.f0, units, self.is_sampled, self.shares), coordinates

    @property
    def offsets(self) -> Floats:
        """(rows, classes): what sampling by class adds to the logits."""
        if self.shares is None:
            return np.zeros(self.f0.shape)
        return sampling.sampling_offsets(self.labels, self.is_sampled, self.shares)

    @property
    def units(self) -> Units:
        return Units(self.rows, self.copy_of, self.groups, self.times)

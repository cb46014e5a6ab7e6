"""A regressor fitted again, to subsets of its labels or under other priors."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats, Ints
from trueup.inputs.sample import Sample
from trueup.residual.cross_fit import cross_forecasts
from trueup.residual.gate import Gate
from trueup.residual.outcome import Outcome
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.fitting import Structure
from trueup.residual.regression.mixture import Mixture
from trueup.residual.steps import RegressionSteps
from trueup.threads import small_matrices


class Refitting(RegressionSteps):
    """Refits work on copies, and share whatever the subsets or the priors have in common."""

    def cross_fit_sample(self, sample: Sample, folds: Ints) -> tuple[Floats, Floats]:
        """The (rows,) mean and variance of each row's label, from the other folds' labels alone.

        A row of fold -1 is forecast by the folds' models together. No gate shuts: the correction is
        weighed by its posterior probability. The noise is taken to be normal, and the labels as
        they stand. The estimator itself stays as it is.
        """
        model = copy.copy(self).set_params(threshold=0.0, inference="auto")
        sample = replace(sample, label_error=None, label_weights=None, censored=None, trials=None)
        model._prepare(sample, Outcome())
        of_labels, numbers = folds[sample.distinct(sample.usable)[0]], np.unique(folds[folds >= 0])
        with small_matrices(len(of_labels)):
            fits = model._on_subsets([of_labels != number for number in numbers])
            return cross_forecasts(sample, folds, [fit and fit._predictor() for fit in fits])

    def with_priors(self, priors: Sequence[Prior]) -> Iterator[Self]:
        """For each prior in turn, the model that `fit` would give with the same likelihood.

        Neighbours that differ only in their sizes or odds share nearly all of the work.
        """
        check_is_fitted(self)
        own = self.prior or Prior()
        # A yes/no target has the classifier's gate, which only the odds move.
        kept = self.gate_ if self.gate_.ordinary_log_bayes_factor is None else None
        is_own = [replace(prior, odds=own.odds) == own for prior in priors]
        refits = self._refits([p for p, same in zip(priors, is_own, strict=True) if not same], kept)
        for prior, same in zip(priors, is_own, strict=True):
            with small_matrices(len(self.training_.rows)):
                model = self._gated(prior, self.gate_) if same else next(refits)
            if not np.array_equal(model.training_.wild, self.training_.wild):
                model.wild_rows_ = model.training_.rows[model.training_.wild]
            yield model

    def _on_subsets(self, subsets: Iterable[Bools]) -> Iterator[Self | None]:
        """Copies fitted to each subset of `training_`, which share the fixed kernels' spectra."""
        prior = self.prior or Prior()
        self._place(prior)
        points = self.training_.points
        shared = None if choose_basis(prior, points) is not None else Mixture.of(prior, points)
        for rows in subsets:
            if not rows.any():
                yield None
                continue
            model = copy.copy(self)
            model.training_ = training = self.training_[rows]
            mixture = shared and shared.among(rows)
            structure = Structure.learn(prior, training.points, training.targets, mixture)
            own = replace(structure.mixture, amplitude=prior.amplitude)
            evidence = own.log_bayes_factor(structure.screening.pulled_in)
            model._adopt(model._solve(prior, structure))
            yield model._gated(prior, Gate(evidence, int(training.partitions[0].max()) + 1))

    def _refits(self, priors: Sequence[Prior], gate: Gate | None) -> Iterator[Self]:
        """Copies fitted to `training_` under each prior, behind ``gate`` if it is given."""
        for shape, group in groupby(priors, Prior.shape):
            alike, base = list(group), copy.copy(self)
            structure = base._learn(shape)
            # What stands in for a censored label at the gate depends on the fit.
            is_shared = gate is None and self.training_.censored is None
            gates = base._gates(structure, alike) if is_shared else [gate] * len(alike)
            for prior, own in zip(alike, gates, strict=True):
                model = copy.copy(base)
                model._adopt(model._solve(prior, structure))
                yield model._gated(prior, own or model._gates(structure, [prior])[0])

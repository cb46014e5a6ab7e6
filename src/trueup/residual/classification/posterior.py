"""The classifier's posterior: what predictions, draws and every diagnostic read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from trueup.arrays import Floats, Ints, row_chunks
from trueup.inputs.new_rows import NewRows
from trueup.inputs.sample import Sample
from trueup.residual import nuts
from trueup.residual.classification import sites
from trueup.residual.classification.basis import Basis, Coordinates, Design, kernels_between
from trueup.residual.classification.coefficients import Coefficients, terms_of
from trueup.residual.classification.doubt import Doubt
from trueup.residual.classification.label_set import LabelSet, stretch_of
from trueup.residual.classification.training import Terms
from trueup.residual.prior import Prior
from trueup.storage import storable
lazy from trueup.residual.models import categorical_model

type Rows = Sample | NewRows


@storable("class_space")
@dataclass(frozen=True)
class Space:
    """Where rows lie: in the pool's `basis`, and against the basis rows' `coordinates`."""

    basis: Basis
    coordinates: Coordinates
    prior: Prior

    def locate(self, table: Rows, rows: Ints) -> tuple[Design, Coordinates]:
        stretch = stretch_of(self.prior)
        return self.basis.design(table.features[rows], table.f0[rows], self.coordinates, stretch)

    def chunks(self, table: Rows, width: int) -> Iterator[tuple[Ints, Design, Coordinates]]:
        """The rows that have f0, in chunks that bound the memory of ``width`` values a row."""
        present = np.flatnonzero(~np.isnan(table.f0[:, 0]))
        width += max(map(len, self.coordinates.values())) + np.size(self.basis.centre)
        for chunk in row_chunks(len(present), int(np.clip(2_000_000 // width, 64, 2048))):
            yield present[chunk], *self.locate(table, present[chunk])

    def forecasts(self, fits: Sequence[Coefficients], table: Rows, dtype: type) -> Floats:
        """(fits, rows, classes) probabilities, to the precision of ``dtype``; NaN without f0."""
        found = np.full((len(fits), *table.f0.shape), np.nan)
        for rows, design, _ in self.chunks(table, (8 + len(fits)) * table.f0.shape[1]):
            each = zip(found, fits, terms_of(fits, design, dtype), strict=True)
            for out, fit, terms in each:
                out[rows] = fit.combine(design.logits, terms)
        return found


@storable("class_posterior")
@dataclass(frozen=True)
class Posterior:
    """The corrected probabilities given the labels, whichever solver found them.

    Attributes
    ----------
    labelled
        The distinct labelled rows.
    basis_rows
        Those on which the kernels are expanded; None for the exact fit.
    shares : (classes,)
        The pool's class shares, if the labels were sampled by class.
    expected_bias
        The centre of the biases' prior.
    chains
        NUTS's draws, if it was used.
    """

    space: Space
    labelled: Sample
    basis_rows: Ints | None
    shares: Floats | None
    expected_bias: Floats | float
    coefficients: Coefficients
    chains: nuts.Chains | None = None

    @classmethod
    def of(
        cls, space: Space, labels: LabelSet, basis_rows: Ints | None, draws: int | None, seed: int
    ) -> Self:
        """By Laplace's method or, given the length of its chains in ``draws``, by NUTS."""
        terms = labels.terms()
        fit, chains = solved(labels, terms, draws, seed)
        bias = labels.training.expected_bias
        posterior = cls(space, labels.sample, basis_rows, labels.shares, bias, fit, chains)
        vars(posterior)["terms"] = terms
        return posterior

    def mean(self, table: Rows) -> Floats:
        """(rows, classes) the posterior mean of the probabilities; NaN without f0."""
        return means([self], table)[0]

    def draws(self, count: int, seed: int) -> Callable[[Rows], Iterator[tuple[Ints, Floats]]]:
        """``count`` joint draws, as a function of any rows.

        It yields some positions and their (count, positions, classes) probabilities at a time.
        """
        training, coordinates = self.label_set().training, self.space.coordinates
        doubt = Doubt.of(
            self.coefficients, self.terms, self.deviations, training, coordinates, count, seed
        )

        def at(table: Rows) -> Iterator[tuple[Ints, Floats]]:
            for rows, design, places in self.space.chunks(table, 256 * table.f0.shape[1]):
                yield rows, doubt.probabilities(design, places, table.f0[rows])

        return at

    def deviations(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, terms + classes) draws of the weights and biases, less their means."""
        fit = self.coefficients
        if fit.deviations is not None:
            return rng.choice(fit.deviations, count)
        covariance = self.terms.laplace().covariance() if fit.covariance is None else fit.covariance
        return rng.standard_normal((count, len(covariance))) @ np.linalg.cholesky(covariance).T

    def parameters(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, terms + classes) draws of the weights, then the biases."""
        fit = self.coefficients
        return np.append(fit.weights, fit.bias) + self.deviations(count, rng)

    def held_out(self) -> Floats:
        """`mean` at the labels of `terms`, each without its unit's part in the fitted terms."""
        terms = self.terms
        return self.coefficients.combine(terms.centre, terms.values, self.labelled.f0[terms.rows])

    def held_out_logits(self, parameters: Floats, some: Ints | slice = slice(None)) -> Floats:
        """(draws, labels, classes) the logits behind `held_out`, at these `parameters`."""
        terms, size = self.terms, len(self.terms.values)
        moved = np.tensordot(parameters[:, :size], terms.values[:, some], 1)
        return terms.centre[some] + moved + parameters[:, None, size:]

    @cached_property
    def terms(self) -> Terms:
        """The fitted terms at the labels. They are kept from the fit, but not saved."""
        return self.label_set().terms()

    def label_set(self, prior: Prior | None = None) -> LabelSet:
        """The labels less the pool, ready to be fitted again."""
        return self._under(prior or self.space.prior)[1]

    def refitted(
        self, prior: Prior, shares: Floats | None = None, draws: int | None = None, seed: int = 0
    ) -> tuple[Self, LabelSet]:
        """The posterior under another prior or other class shares, and its labels.

        The pool is not kept, so what it showed of the class shares stays as it was fitted.
        """
        space, labels = self._under(prior)
        if shares is not None and self.shares is not None:
            odds = np.log(np.maximum(shares, 1e-6) / np.maximum(self.shares, 1e-6))
            labels = labels.with_shares(shares, self.expected_bias + odds)
        found = self.of(space, labels, self.basis_rows, draws, seed)
        fit = replace(found.coefficients, bias=found.coefficients.bias + self.shift_from_pool)
        moved = replace(found, coefficients=fit)
        vars(moved)["terms"] = found.terms
        return moved, labels

    @cached_property
    def shift_from_pool(self) -> Floats | float:
        """The part of the biases that the pool's class shares set, and not the labels."""
        if self.shares is None:
            return 0.0
        draws = None if self.chains is None else sites.parameters(self.chains.flat_sites)
        return self.coefficients.bias - self.terms.coefficients(draws).bias

    def _under(self, prior: Prior) -> tuple[Space, LabelSet]:
        labels, coordinates = LabelSet.of(self.labelled, self.space.basis, self.basis_rows, prior)
        if self.shares is not None:
            labels = labels.with_shares(self.shares, self.expected_bias)
        return Space(self.space.basis, coordinates, prior), labels

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def means(posteriors: Sequence[Posterior], table: Rows) -> list[Floats]:
    """Each one's `Posterior.mean`. They share a basis and a prior, so rows are located once."""
    found = [np.full(table.f0.shape, np.nan) for _ in posteriors]
    if not posteriors:
        return found
    first = posteriors[0].space
    for rows, design, places in first.chunks(table, 8 * table.f0.shape[1]):
        for out, each in zip(found, posteriors, strict=True):
            if each.space is not first:
                kernels = kernels_between(places, each.space.coordinates, stretch_of(first.prior))
                design = replace(design, kernels=kernels)
            out[rows] = each.coefficients.probabilities(design, f0=table.f0[rows])
    return found


def solved(
    labels: LabelSet, terms: Terms, draws: int | None, seed: int
) -> tuple[Coefficients, nuts.Chains | None]:
    """The weights of ``terms``, and NUTS's chains if ``draws`` gives their length."""
    if draws is None:
        return labels.coefficients(terms), None
    chains = nuts.sample(categorical_model, sites.categorical_data(terms), draws, seed)
    return labels.coefficients(terms, sites.parameters(chains.flat_sites)), chains

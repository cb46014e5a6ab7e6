"""What one fit learnt: the terms' coefficients, and the posterior of their weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from trueup.arrays import Floats, Ints, row_chunks
from trueup.residual.classification.basis import Design
from trueup.storage import storable

# How many posterior standard deviations make a gain clear: a probability of 90%.
_CLEAR = float(ndtri(0.9))
# So many values stay in the processor's cache.
_CACHED = 60_000


@storable("class_correction")
@dataclass(frozen=True)
class Coefficients:
    """One fit, to all labels or to those outside a fold.

    Attributes
    ----------
    duals : (basis rows, classes) for each kernel
        Each Gaussian process's mean is its kernel matrix times these; zero for rows left out.
        One more, if there is one, is for the smooth kernel's posterior mode.
    slopes : (candidates, classes)
    weights : (terms,)
        Of the directions, then the Gaussian processes, then the sparse effects.
    spread : (terms, terms)
        The Cholesky factor of the weights' covariance.
    bias : (classes,)
    deviations : (draws, terms + classes), optional
        Draws of the weights and biases by NUTS, less their means above. Without them the weights
        are normal, as Laplace's method has it.
    covariance : (terms + classes, terms + classes)
        Of the weights and biases. Models saved before format 4 have none.
    keeps_verdicts
        Where f0 gives a verdict, it stands unless another class is clearly likelier in that row.
    """

    duals: tuple[Floats, ...]
    slopes: Floats
    weights: Floats
    spread: Floats
    bias: Floats
    deviations: Floats | None = None
    covariance: Floats | None = None
    keeps_verdicts: bool = False

    def probabilities(
        self, design: Design, offsets: Floats | float = 0.0, f0: Floats | None = None
    ) -> Floats:
        """(rows, classes) predictions for rows whose logits carry ``offsets``."""
        return self.combine(design.logits + offsets, self.terms(design), f0)

    def terms(self, design: Design) -> Floats:
        """(terms, rows, classes) what each weight multiplies."""
        return next(terms_of([self], design))

    def combine(self, logits: Floats, terms: Floats, f0: Floats | None = None) -> Floats:
        """Add (terms, rows, classes) to the logits, averaging over the weights' posterior.

        `keeps_verdicts` applies only if ``f0`` is given.
        """
        size, rows, classes = terms.shape
        mean = np.empty((rows, classes))
        count = 2 * size if self.deviations is None else len(self.deviations)
        for some in row_chunks(rows, max(_CACHED // (count * classes), 8)):
            # With the classes before the rows, NumPy sums over a few classes many times faster.
            flat = terms[:, some].transpose(0, 2, 1).reshape(size, -1)
            centre = (self.weights @ flat).reshape(classes, -1) + (logits[some] + self.bias).T
            mean[some] = self._mean_softmax(centre - centre.max(axis=0), flat).T
        mean /= mean.sum(axis=1, keepdims=True)
        if f0 is None or not self.keeps_verdicts:
            return mean
        # Just enough of a verdict is mixed in to keep it ahead.
        rows, leads, slopes = _overturned(mean, terms, f0)
        stands = leads < _CLEAR * self._doubt(slopes)
        rows, shares = rows[stands], leads[stands, None] + 1e-6
        mean[rows] = (mean[rows] + shares * f0[rows]) / (1 + shares)
        return mean

    def judging_verdicts(self, logits: Floats, terms: Floats, f0: Floats) -> Self:
        """With `keeps_verdicts`, unless changing them on these rows clearly removes errors.

        Rows with one verdict share their doubt, so a lead within chance could flip them all.
        """
        if not (f0 == 1).any():
            return self
        _, leads, slopes = _overturned(self.combine(logits, terms), terms, f0)
        is_clear = leads.sum() > _CLEAR * self._doubt(slopes.sum(axis=0))
        return replace(self, keeps_verdicts=not is_clear)

    def _doubt(self, slopes: Floats) -> Floats:
        weighted = slopes @ np.asarray(self.covariance)
        variances = np.vecdot(weighted, slopes)
        return np.sqrt(variances)

    def _mean_softmax(self, centre: Floats, flat: Floats) -> Floats:
        """(classes, rows), up to a factor, and in the precision of the ``flat`` terms."""
        size, dtype = len(flat), flat.dtype
        # Two points on each axis of the posterior match its mean and covariance.
        axes = self.deviations is None
        moves = np.sqrt(size) * self.spread.T if self.deviations is None else self.deviations
        moved = (moves[:, :size].astype(dtype) @ flat).reshape(len(moves), *centre.shape)
        if not axes:
            moved += moves[:, size:, None]
        reach = np.log(np.finfo(dtype).max) / 2
        factors = np.exp(np.clip(moved, -reach, reach, out=moved), out=moved)
        odds = np.exp(np.maximum(centre, -2 * reach).astype(dtype))
        total = np.zeros_like(odds)
        for scaled in (odds * factors, odds / factors) if axes else (odds * factors,):
            total += np.einsum("dkn,dn->kn", scaled, 1 / scaled.sum(axis=1))
        return total


def _overturned(mean: Floats, terms: Floats, f0: Floats) -> tuple[Ints, Floats, Floats]:
    """The rows where a rival leads f0's verdict, by how much, and that lead's gradient.

    The (rows, terms + classes) gradient is in the weights and biases.
    """
    rows = np.flatnonzero((f0.max(axis=1) == 1) & (f0.argmax(axis=1) != mean.argmax(axis=1)))
    signed = mean[rows] * (
        (np.arange(f0.shape[1]) == mean[rows].argmax(axis=1)[:, None]) - f0[rows]
    )
    leads = signed.sum(axis=1)
    by_logit = signed - leads[:, None] * mean[rows]
    return rows, leads, np.hstack([np.vecdot(terms[:, rows], by_logit).T, by_logit])


def terms_of(
    fits: Sequence[Coefficients], design: Design, dtype: type = np.float64
) -> Iterator[Floats]:
    """Each fit's (terms, rows, classes), from one product with each kernel."""
    names = [*design.kernels, "smooth"][: len(fits[0].duals)]
    columns = [*(design.kernels[name] for name in names), design.candidates]
    stacked = zip(*([*fit.duals, fit.slopes] for fit in fits), strict=True)
    means = [
        matrix @ np.hstack(parts, dtype=matrix.dtype)
        for matrix, parts in zip(columns, stacked, strict=True)
    ]
    classes = design.logits.shape[1]
    for own in row_chunks(len(fits) * classes, classes):
        yield np.stack([*design.directions, *(mean[:, own] for mean in means)], dtype=dtype)

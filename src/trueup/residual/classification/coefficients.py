"""What one fit learnt: the terms' coefficients, and the posterior of their weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from trueup.arrays import Floats, row_chunks
from trueup.residual.classification.basis import Design
from trueup.storage import storable

# A verdict of f0's stands unless another class is likelier with this posterior probability.
OVERTURNING = 0.95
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
    """

    duals: tuple[Floats, ...]
    slopes: Floats
    weights: Floats
    spread: Floats
    bias: Floats
    deviations: Floats | None = None
    covariance: Floats | None = None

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

        Given ``f0``, its verdicts stand wherever they are not clearly overturned.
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
        return mean if f0 is None else self._with_verdicts(mean, terms, f0)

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

    def _with_verdicts(self, mean: Floats, terms: Floats, f0: Floats) -> Floats:
        """Mix in just enough of a verdict to keep it ahead, where its rival's lead is in doubt.

        Rows with one verdict share their doubt, so a lead within chance would flip them all.
        """
        rows = np.flatnonzero((f0.max(axis=1) == 1) & (f0.argmax(axis=1) != mean.argmax(axis=1)))
        if self.covariance is None or not len(rows):
            return mean
        own, rival, each = f0[rows].argmax(axis=1), mean[rows].argmax(axis=1), np.arange(len(rows))
        slopes = np.zeros((len(rows), len(self.covariance)))
        slopes[:, : len(terms)] = (terms[:, rows, rival] - terms[:, rows, own]).T
        slopes[each, len(terms) + rival], slopes[each, len(terms) + own] = 1, -1
        doubt = np.sqrt(np.vecdot(slopes @ self.covariance, slopes))
        ahead, behind = mean[rows, rival], mean[rows, own]
        stands = behind > ahead * np.exp(-ndtri(OVERTURNING) * doubt)
        lead = np.where(stands, ahead - behind + 1e-6, 0.0)[:, None]
        mean[rows] = (mean[rows] + lead * f0[rows]) / (1 + lead)
        return mean


def terms_of(
    fits: Sequence[Coefficients], design: Design, dtype: type = np.float64
) -> Iterator[Floats]:
    """Each fit's (terms, rows, classes), from one product with each kernel."""
    names = [*design.kernels, "smooth"][: len(fits[0].duals)]
    columns = [*(design.kernels[name] for name in names), design.candidates]
    stacked = zip(*([*fit.duals, fit.slopes] for fit in fits), strict=True)
    means = [matrix @ np.hstack(parts) for matrix, parts in zip(columns, stacked, strict=True)]
    classes = design.logits.shape[1]
    for own in row_chunks(len(fits) * classes, classes):
        yield np.stack([*design.directions, *(mean[:, own] for mean in means)], dtype=dtype)

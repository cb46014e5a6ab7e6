"""Noise that has no closed form: Student-t, input-dependent or partly known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats
from scipy.linalg import cholesky, solve_triangular
from scipy.special import log_softmax, softmax

from trueup.arrays import Floats
from trueup.residual.prior import Prior
from trueup.residual.regression.kernels import Kernel, prior_kernels
from trueup.residual.regression.points import Points
from trueup.residual.regression.solver import unit_kernel
from trueup.residual.regression.spectrum import decompose
from trueup.residual.training import Training
from trueup.storage import storable

NOISES = ("normal", "student", "varying", "varying_student")
_MOST_COMPONENTS, _SPREAD_COMPONENTS = 400, 30
_TAIL_PRIOR = (2.0, 0.1)
# Student-t noise is normal given a precision; these are the nodes of that precision's logarithm.
_LOG_PRECISIONS = np.arange(-16, 3, 0.2)


@storable("eigenbasis")
@dataclass(frozen=True)
class Eigenbasis:
    """m features whose inner products are a kernel, up to its smallest eigenvalues.

    ``at_labels`` is (n, m). Another row's are its covariances with the labels times ``extension``.
    """

    kernel: Kernel
    basis: Points
    at_labels: Floats
    extension: Floats

    @classmethod
    def of(cls, kernel: Kernel, points: Points, most: int) -> Eigenbasis:
        spectrum = decompose(kernel, points)
        order = np.argsort(-spectrum.values)[:most]
        order = order[spectrum.values[order] > 1e-9 * spectrum.values.max()]
        vectors, roots = spectrum.vectors[:, order], np.sqrt(spectrum.values[order])
        return cls(kernel, points, vectors * roots, vectors / roots)

    def orthogonal_under(self, precision: Floats) -> Eigenbasis:
        """The same kernel, with weights that labels of this (n,) precision leave uncorrelated."""
        turn = np.linalg.eigh((self.at_labels.T * precision) @ self.at_labels)[1]
        return replace(self, at_labels=self.at_labels @ turn, extension=self.extension @ turn)


@storable("noise_model")
@dataclass(frozen=True)
class NoiseModel:
    """The arguments of `models.residual_model` for one set of labels.

    Attributes
    ----------
    signal, spread
        The bases of the residual and of the log of the noise's size; None for even noise.
    label_error : (n,)
        In the units of the targets.
    trust : (n,)
        A guess at each label's precision beside the others'.
    amplitude
        The median of the prior on the signal's size over the noise's.
    """

    signal: Eigenbasis
    spread: Eigenbasis | None
    heavy_tails: bool
    label_error: Floats
    trust: Floats
    amplitude: float = 1.0

    @classmethod
    def of(cls, noise: str, kernel: Kernel, amplitude: float, training: Training) -> NoiseModel:
        spread, points, heavy_tails = None, training.points, "student" in noise
        error = training.label_error
        if "varying" in noise:
            # The noise may depend on covariates that the residual ignores, so nothing is tuned.
            broad = Prior(length_scales=(1.2,), smoothness=2.5, shape_weights=(0, 0, 0, 1))
            shape = prior_kernels(broad, points)[0][-1]
            spread = Eigenbasis.of(shape, points, _SPREAD_COMPONENTS)
        signal = Eigenbasis.of(unit_kernel(kernel, points), points, _MOST_COMPONENTS)
        scales = np.hypot(training.spread if spread else np.median(training.spread), error)
        misses = (training.targets - training.held_out) / scales * heavy_tails
        model = cls(signal, spread, heavy_tails, error, np.ones(len(points)), amplitude)
        return model._trusting(scales, 1 / (1 + misses**2 / 4))

    def guided_by(self, sites: dict[str, Any], observed: Floats) -> NoiseModel:
        """The same model, in the coordinates that a pilot chain's draws suggest."""
        scales, discount = self.scales(sites), np.ones(len(observed))
        if self.heavy_tails:
            freedom, squares = self._freedom_and_squares(sites, observed)
            discount = np.mean((freedom + 1) / (freedom + squares / scales**2), axis=0)
        return self._trusting(np.median(scales, axis=0), discount)

    def observed(self, training: Training) -> Floats:
        """Heavy tails can take wild labels as they are; normal noise cannot."""
        return training.targets - training.level if self.heavy_tails else training.detrended

    def data(self, training: Training) -> dict[str, Any]:
        return {
            "features": self.signal.at_labels,
            "residuals": self.observed(training),
            "prior_amplitude": self.amplitude,
            "tail_prior": _TAIL_PRIOR if self.heavy_tails else None,
            "spread_features": None if self.spread is None else self.spread_features(),
            "label_error": self.label_error,
            "trust": self.trust,
        }

    def spread_features(self) -> Floats:
        """(n, q), centred so that ``noise`` is the typical size."""
        if self.spread is None:
            return np.empty((len(self.label_error), 0))
        return self.spread.at_labels - self.spread.at_labels.mean(axis=0)

    def scales(self, sites: dict[str, Any]) -> Floats:
        """(draws, n) scale of each label's noise, known error included, from flat draws."""
        spread = np.outer(sites["noise"], np.ones(len(self.label_error)))
        if self.spread is not None:
            spread *= np.exp(sites["spread_slopes"] @ self.spread_features().T)
        return np.hypot(spread, self.label_error)

    def draw_prior(self, count: int, rng: np.random.Generator) -> tuple[dict[str, Floats], Floats]:
        """Prior draws of the noise's own parameters, and of its (count, n) relative size."""
        parameters: dict[str, Floats] = {}
        logs = np.zeros((count, len(self.label_error)))
        if self.heavy_tails:
            shape, rate = _TAIL_PRIOR
            parameters["degrees_of_freedom"] = 2 + rng.gamma(shape, 1 / rate, count)
        if self.spread is not None:
            features = self.spread_features()
            parameters["unevenness"] = size = np.abs(rng.standard_normal(count))
            logs = size[:, None] * rng.standard_normal((count, features.shape[1])) @ features.T
        return parameters, np.exp(logs)

    def held_out(
        self, sites: dict[str, Any], observed: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """(draws, n) mean and variance of the residual at each label, given the other labels."""
        variances = self.scales(sites) ** 2
        if self.heavy_tails:
            # Student-t noise is normal given a variance for each label, drawn here.
            freedom, squares = self._freedom_and_squares(sites, observed)
            variances = (freedom * variances + squares) / rng.chisquare(freedom + 1, squares.shape)
        sizes, features = sites["size"], self.signal.at_labels
        parts = [
            _leave_one_out(size * features, variance, observed)
            for size, variance in zip(sizes, variances, strict=True)
        ]
        mean, variance = np.stack(parts, axis=1)
        return mean, variance

    def held_out_summary(
        self, sites: dict[str, Any], observed: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """(n,) each label's prediction from the others, and the size of its error."""
        (means, variances), scales = self.held_out(sites, observed, rng), self.scales(sites)
        freedom = sites["degrees_of_freedom"][:, None] if self.heavy_tails else None
        # Truncated importance weights take the label out of the noise's own size as well.
        weights = softmax(-log_density(observed - means, variances, scales, freedom), axis=0)
        weights = np.minimum(weights, len(weights) ** -0.5)
        mean, log_scale = (np.average(part, 0, weights) for part in (means, np.log(scales)))
        variance = np.average(variances + (means - mean) ** 2, 0, weights)
        return mean, np.sqrt(variance + np.exp(2 * log_scale))

    def _trusting(self, scales: Floats, discount: Floats) -> NoiseModel:
        trust = discount / (scales * np.mean(1 / scales)) ** 2
        return replace(self, signal=self.signal.orthogonal_under(trust), trust=trust)

    def _freedom_and_squares(self, sites: dict[str, Any], observed: Floats) -> tuple[Any, Floats]:
        errors = observed - sites["weights"] @ self.signal.at_labels.T
        return sites["degrees_of_freedom"][:, None], errors**2


def log_density(errors: Floats, variance: Any, scales: Floats, freedom: Floats | None) -> Floats:
    """Of a normal error of this ``variance`` plus normal or Student-t noise of these ``scales``."""

    def normal(total: Floats) -> Floats:
        return -0.5 * (np.log(2 * np.pi * total) + errors**2 / total)

    if freedom is None:
        return normal(variance + scales**2)
    weights = log_softmax(freedom / 2 * (_LOG_PRECISIONS - np.exp(_LOG_PRECISIONS)), axis=1)
    mixed = np.full(errors.shape, -np.inf)
    for node, weight in zip(_LOG_PRECISIONS, weights.T, strict=True):
        mixed = np.logaddexp(mixed, weight[:, None] + normal(variance + scales**2 * np.exp(-node)))
    # Far out in the tail, past the last node, the normal part no longer matters.
    is_far = errors**2 > 1e4 * (variance + scales**2)
    return np.where(is_far, stats.t.logpdf(errors, freedom, scale=scales), mixed)


def _leave_one_out(features: Floats, variances: Floats, targets: Floats) -> Floats:
    """(2, n) held-out mean and variance in a regression with standard normal weights."""
    precision = np.eye(features.shape[1]) + (features.T / variances) @ features
    whitened = solve_triangular(cholesky(precision, lower=True), features.T, lower=True)
    variance = np.square(whitened).sum(axis=0)
    fitted = whitened @ (targets / variances) @ whitened
    leverage = np.minimum(variance / variances, 1 - 1e-12)
    return np.stack([fitted - leverage * targets, variance]) / (1 - leverage)

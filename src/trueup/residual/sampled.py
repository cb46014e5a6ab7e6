"""The residual under noise that has no closed form: Student-t, input-dependent or partly known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.residual import nuts
from trueup.residual.prior import Prior
from trueup.residual.regression.kernels import Kernel, Points, prior_kernels
from trueup.residual.regression.posterior import Fit, fit_residual, prior_mixture
from trueup.residual.regression.spectrum import decompose
from trueup.residual.training import Training
from trueup.storage import storable

NOISES = ("normal", "student", "varying", "varying_student")
MOST_LABELS = 2000
_MOST_COMPONENTS, _SPREAD_COMPONENTS = 400, 30
_TAIL_PRIOR = (2.0, 0.1)
_DRAWS_FOR_HELD_OUT = 40
_EXPLAINED_MISS = 6.0
_FEWEST_TO_TUNE = 15


@storable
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
    def of(cls, kernel: Kernel, points: Points, most: int) -> "Eigenbasis":
        spectrum = decompose(kernel, points)
        order = np.argsort(-spectrum.values)[:most]
        order = order[spectrum.values[order] > 1e-9 * spectrum.values.max()]
        vectors, roots = spectrum.vectors[:, order], np.sqrt(spectrum.values[order])
        return cls(kernel, points, vectors * roots, vectors / roots)

    def features(self, points: Points | None = None) -> Floats:
        if points is None:
            return self.at_labels
        return self.kernel(points, self.basis) @ self.extension

    def orthogonal_under(self, precision: Floats) -> "Eigenbasis":
        """The same kernel, with weights that labels of this (n,) precision leave uncorrelated."""
        turn = np.linalg.eigh((self.at_labels.T * precision) @ self.at_labels)[1]
        return replace(self, at_labels=self.at_labels @ turn, extension=self.extension @ turn)


@storable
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
    """

    signal: Eigenbasis
    spread: Eigenbasis | None
    heavy_tails: bool
    label_error: Floats
    trust: Floats

    @classmethod
    def of(cls, noise: str, kernel: Kernel, training: Training, error: Floats) -> "NoiseModel":
        spread, points, heavy_tails = None, training.points, "student" in noise
        if "varying" in noise:
            # The noise may depend on covariates that the residual ignores, so nothing is tuned.
            broad = Prior(length_scales=(1.2,), smoothness=2.5, shape_weights=(0, 0, 0, 1))
            shape = prior_kernels(broad, points.linear.shape[1], points.codes.shape[1])[0][0]
            spread = Eigenbasis.of(shape, points, _SPREAD_COMPONENTS)
        signal = Eigenbasis.of(kernel, points, _MOST_COMPONENTS)
        scales = np.hypot(training.spread if spread else np.median(training.spread), error)
        misses = (training.targets - training.held_out) / scales * heavy_tails
        model = cls(signal, spread, heavy_tails, error, np.ones(len(points)))
        return model._trusting(scales, 1 / (1 + misses**2 / 4))

    def guided_by(self, sites: dict[str, Any], observed: Floats) -> "NoiseModel":
        """The same model, in the coordinates that a pilot chain's draws suggest."""
        scales, discount = self.scales(sites), np.ones(len(observed))
        if self.heavy_tails:
            freedom, squares = self._freedom_and_squares(sites, observed)
            discount = np.mean((freedom + 1) / (freedom + squares / scales**2), axis=0)
        return self._trusting(np.median(scales, axis=0), discount)

    def observed(self, training: Training) -> Floats:
        """Heavy tails can take wild labels as they are; normal noise cannot."""
        return training.targets if self.heavy_tails else training.tamed

    def data(self, training: Training) -> dict[str, Any]:
        # The tuned kernel already holds the prior's amplitude, so one is the median here.
        return {
            "features": self.signal.at_labels,
            "residuals": self.observed(training),
            "tail_prior": _TAIL_PRIOR if self.heavy_tails else None,
            "spread_features": None if self.spread is None else self.spread_features(),
            "label_error": self.label_error,
            "trust": self.trust,
        }

    def spread_features(self, points: Points | None = None) -> Floats:
        """(rows, q), centred on the labels so that ``noise`` is the typical size."""
        if self.spread is None:
            return np.empty((len(self.label_error if points is None else points), 0))
        return self.spread.features(points) - self.spread.features().mean(axis=0)

    def scales(self, sites: dict[str, Any]) -> Floats:
        """(draws, n) scale of each label's noise, known error included, from flat draws."""
        spread = np.outer(sites["noise"], np.ones(len(self.label_error)))
        if self.spread is not None:
            spread *= np.exp(sites["spread_slopes"] @ self.spread_features().T)
        return np.hypot(spread, self.label_error)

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

    def _trusting(self, scales: Floats, discount: Floats) -> "NoiseModel":
        trust = discount / (scales * np.mean(1 / scales)) ** 2
        return replace(self, signal=self.signal.orthogonal_under(trust), trust=trust)

    def _freedom_and_squares(self, sites: dict[str, Any], observed: Floats) -> tuple[Any, Floats]:
        errors = observed - sites["weights"] @ self.signal.at_labels.T
        return sites["degrees_of_freedom"][:, None], errors**2


@storable
@dataclass(frozen=True)
class SampledPosterior:
    """The moments of NUTS's draws, which predict as `Posterior` does.

    Attributes
    ----------
    mean, covariance : (m,), (m, m)
        Of the weights of the signal's features.
    size
        The prior standard deviation of those weights, and of what the features miss.
    spread_slopes : (q,)
    noise, spread_range
        As in `Posterior`.
    """

    model: NoiseModel
    mean: Floats
    covariance: Floats
    size: float
    spread_slopes: Floats
    noise: float
    spread_range: tuple[float, float]

    @property
    def basis(self) -> Points:
        return self.model.signal.basis

    def correction(self, points: Points) -> Floats:
        return self.model.signal.features(points) @ self.mean

    def correction_and_spread(self, points: Points) -> tuple[Floats, Floats]:
        features = self.model.signal.features(points)
        missed = self.model.signal.kernel.variance(points) - np.square(features).sum(axis=1)
        variance = np.einsum("ij,ij->i", features @ self.covariance, features)
        variance += self.size**2 * np.maximum(missed, 0)
        return features @ self.mean, np.sqrt(variance + self.noise_at(points) ** 2)

    def noise_at(self, points: Points) -> Floats:
        log_spread = self.model.spread_features(points) @ self.spread_slopes
        return self.noise * np.exp(np.clip(log_spread, *self.spread_range))


def check_labels(residuals: Floats) -> None:
    if len(residuals) > MOST_LABELS:
        raise InputError(
            f"There are {len(residuals):,} labels and NUTS takes at most {MOST_LABELS:,}. Fit on a "
            "random sample, or use the closed form: normal noise and no label_error."
        )
    if len(residuals) < 2 or np.ptp(residuals) <= 1e-9 * np.abs(residuals).max():
        raise InputError(
            "Every label differs from f0 by the same amount, so there is no noise to sample. "
            "Add labels, or use the closed form: normal noise and no label_error."
        )


def sample_noise_model(
    prior: Prior,
    fit: Fit,
    training: Training,
    noise: str,
    label_error: Floats,
    draws: int,
    rng: np.random.Generator,
) -> tuple[nuts.Chains, SampledPosterior, Training]:
    """The chains, their moments, and the labels with their held-out predictions renewed."""
    from trueup.residual.models import residual_model

    misses = np.abs(training.targets - training.held_out)
    training = replace(training, wild=training.wild & (misses > _EXPLAINED_MISS * label_error))
    # Labels that are known to be far noisier than others would tune the kernel's detail away.
    precise = label_error <= np.maximum(2 * np.quantile(label_error, 0.25), fit.posterior.noise / 2)
    if _FEWEST_TO_TUNE <= precise.sum() < len(precise):
        alone = [np.arange(precise.sum())]
        fit = fit_residual(prior, training.points[precise], training.targets[precise], alone, rng)
    model = NoiseModel.of(noise, fit.posterior.kernels[-1], training, label_error)
    first = nuts.pilot(residual_model, model.data(training), draws, int(rng.integers(2**31)))
    model = model.guided_by(first, model.observed(training))
    chains = nuts.sample(residual_model, model.data(training), draws, rng)
    sites = {name: chains.flat(name) for name in chains.sites}
    weights = sites["weights"]
    slopes = sites["spread_slopes"].mean(axis=0) if model.spread else np.empty(0)
    log_spread = model.spread_features() @ slopes
    posterior = SampledPosterior(
        model,
        weights.mean(axis=0),
        np.atleast_2d(np.cov(weights.T)),
        float(np.median(sites["size"])),
        slopes,
        float(np.median(sites["noise"])),
        (float(log_spread.min()), float(log_spread.max())),
    )
    some = {name: part[:: -(-len(weights) // _DRAWS_FOR_HELD_OUT)] for name, part in sites.items()}
    mean, variance = model.held_out(some, model.observed(training), rng)
    own = posterior.noise_at(training.points) ** 2 + label_error**2
    spread = np.sqrt(variance.mean(axis=0) + mean.var(axis=0) + own)
    # The sampler's own coordinates are as large as the draws, and mean nothing to a reader.
    kept = {name: part for name, part in chains.sites.items() if not name.endswith("unit")}
    renewed = replace(training, held_out=mean.mean(axis=0), spread=spread)
    return replace(chains, sites=kept), posterior, renewed


def sample_mixture(
    prior: Prior, training: Training, draws: int, rng: np.random.Generator
) -> nuts.Chains:
    """NUTS on the very posterior that the closed form computes."""
    from trueup.residual.models import spectral_model

    mixture, targets = prior_mixture(prior, training.points, rng)[0], training.tamed
    values, energies = np.zeros((2, len(mixture.spectra), len(targets) + 1))
    for row, spectrum in enumerate(mixture.spectra):
        along = targets @ spectrum.vectors
        values[row, : len(along)], energies[row, : len(along)] = spectrum.values, along**2
        energies[row, -1] = np.sum((targets - spectrum.vectors @ along) ** 2)
    data = {
        "values": values,
        "energies": energies,
        "weights": mixture.weights,
        "labels": len(targets),
        "prior_amplitude": mixture.amplitude,
    }
    return nuts.sample(spectral_model, data, draws, rng)


def _leave_one_out(features: Floats, variances: Floats, targets: Floats) -> Floats:
    """(2, n) held-out mean and variance in a regression with standard normal weights."""
    precision = np.eye(features.shape[1]) + (features.T / variances) @ features
    whitened = solve_triangular(cholesky(precision, lower=True), features.T, lower=True)
    variance = np.square(whitened).sum(axis=0)
    fitted = whitened @ (targets / variances) @ whitened
    leverage = np.minimum(variance / variances, 1 - 1e-12)
    return np.stack([fitted - leverage * targets, variance]) / (1 - leverage)

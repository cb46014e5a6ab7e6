"""The closed form: one kernel and normal noise of known shape, whose sizes are integrated out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.regression.kernels import Kernel
from trueup.residual.regression.mixture import Mixture, Smoothing
from trueup.residual.regression.points import Points
from trueup.residual.regression.posterior import Process
from trueup.residual.regression.sizes import UNSTATED, Sizes
from trueup.residual.regression.spectrum import Spectrum, decompose

# In the log amplitude, whose posterior is wider than this even with very many labels.
_STEP = 0.02
# Doubt about the amplitude moves the mean along a curve, which this many directions span.
_DIRECTIONS = 4
# Amplitudes this much less probable than the best one change no digit that matters.
_UNLIKELY = 1e-12
# A wild label is given this many times the noise, which leaves it no say.
_WILD_NOISE = 1e4


@dataclass(frozen=True)
class Solver:
    """``targets ~ N(0, s²(λK + diag(noise²)))``, with the priors of `sizes` on s and λ.

    Attributes
    ----------
    spectrum
        Of K over the noise. K has unit variance on average over the labels.
    targets, noise : (n,)
    amplitude
        The half-Cauchy's median. The spectrum serves every value of it.
    """

    spectrum: Spectrum
    basis: Points
    targets: Floats
    noise: Floats
    amplitude: float = 1.0
    sizes: Sizes = UNSTATED

    @classmethod
    def of(
        cls, kernel: Kernel, points: Points, basis: Ints | None, targets: Floats, noise: Floats
    ) -> Solver:
        spectrum = decompose(unit_kernel(kernel, points), points, basis, noise=noise)
        return cls(spectrum, points if basis is None else points[basis], targets, noise)

    @property
    def whitened(self) -> Floats:
        """(n,) targets over their noise, which is what `spectrum` serves."""
        return self.targets / self.noise

    @cached_property
    def held_out(self) -> tuple[Floats, Floats]:
        """(n,) mean and variance of the residual at each label, given the others."""
        smoothing = self._smoothing
        variance = self.noise_variance * self.noise**2 * (smoothing.inflation - 1)
        return self.noise * smoothing.held_out, variance

    @property
    def noise_variance(self) -> float:
        """The posterior mean of s²."""
        return float(self._weighted_variances.sum())

    @property
    def typical_ratio(self) -> float:
        """The posterior's geometric mean of λ."""
        logs = np.log(self._mixture.amplitudes.ratios)
        return float(np.exp(self._smoothing.probabilities[0] @ logs))

    def process(self) -> Process:
        """The residual's posterior mean and covariance, with s and λ integrated out."""
        spectrum, chances = self.spectrum, self._smoothing.probabilities[0]
        ratios, variances = self._mixture.amplitudes.ratios, self._weighted_variances
        likely = chances > _UNLIKELY * chances.max()
        chances, ratios, variances = chances[likely], ratios[likely], variances[likely]
        gains = ratios[:, None] / (1 + ratios[:, None] * spectrum.values)
        # The mean of the conditional covariances, and the covariance of the conditional means.
        explained = spectrum.to_basis * np.sqrt(variances * ratios @ gains)
        moves = np.sqrt(chances)[:, None] * (gains - chances @ gains)
        moves *= spectrum.project(self.whitened)
        weighted = moves * np.sqrt(spectrum.values)
        directions = np.linalg.eigh(weighted @ weighted.T)[1][:, -_DIRECTIONS:]
        size = float(variances @ ratios)
        return Process(
            spectrum.kernel.scaled(size),
            self.basis,
            self._smoothing.mean[0].coefficients / size,
            explained / size,
            spectrum.to_basis @ (moves.T @ directions) / size,
        )

    def draw_scales(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """(count,) independent posterior draws of √λ and of s. Some target must not be zero."""
        nodes = self.sizes.nodes(self.amplitude, _STEP)
        chances = softmax(self._mixture.log_joint(self.whitened, nodes)[0])
        amplitude = np.sqrt(rng.choice(nodes.ratios, count, p=chances))
        amplitude *= np.exp(_STEP * rng.uniform(-0.5, 0.5, count) * (len(chances) > 1))
        variances = self.sizes.noise_variances(self.spectrum, amplitude**2, self.whitened, rng)
        return amplitude, np.sqrt(variances)

    def draw_at_labels(self, amplitude: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        """(draws, n) the residual at the labels, given each draw of √λ and s."""
        signal = np.outer(amplitude**2, self.spectrum.values)
        # Along each eigenvector the posterior is N(share · target, share · s²).
        share = signal / (1 + signal)
        along = np.sqrt(share) * size[:, None] * rng.standard_normal(share.shape)
        along += share * self.spectrum.project(self.whitened)
        return self.noise * self.spectrum.combine(along)

    def held_out_given(self, amplitude: Floats, size: Floats) -> tuple[Floats, Floats]:
        """(draws, n) `held_out`, given each draw of √λ and s."""
        ratios = amplitude[:, None] ** 2
        gain = ratios / (1 + ratios * self.spectrum.values)
        mean, variance = self.spectrum.held_out(gain, self.whitened)
        return self.noise * mean, np.outer(size, self.noise) ** 2 * variance

    @cached_property
    def _mixture(self) -> Mixture:
        return Mixture([self.spectrum], np.ones(1), self.amplitude, self.sizes)

    @cached_property
    def _smoothing(self) -> Smoothing:
        return self._mixture.smooth(self.whitened)

    @cached_property
    def _weighted_variances(self) -> Floats:
        """(nodes,) each λ's posterior probability, times the mean of s² given it."""
        ratios = self._mixture.amplitudes.ratios
        variances = self.sizes.noise_variances(self.spectrum, ratios, self.whitened)
        return self._smoothing.probabilities[0] * np.maximum(variances, 1e-24)


def unit_kernel(kernel: Kernel, points: Points) -> Kernel:
    """The same kernel, with unit variance on average over ``points``."""
    return kernel.scaled(1 / float(kernel.variance(points[:: 1 + len(points) // 5000]).mean()))


def discounted(noise: Floats, wild: Bools) -> Floats:
    """(n,) relative noise under which the ``wild`` labels have no say."""
    return np.where(wild, _WILD_NOISE * noise, noise)

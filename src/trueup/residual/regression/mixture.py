"""The posterior over kernels and amplitudes, and the function that it averages to."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import fixed_rank
from trueup.residual.regression.kernels import Expansion, prior_kernels
from trueup.residual.regression.points import Points
from trueup.residual.regression.sizes import UNSTATED, Sizes
from trueup.residual.regression.spectrum import Amplitudes, Spectrum, decompose

_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Smoothing:
    """The posterior given one vector of n targets.

    Attributes
    ----------
    log_bayes_factor
        The mixture's evidence over that of pure noise.
    probabilities : (kernels, nodes)
        Posterior probability of each kernel and amplitude.
    mean
        The posterior mean is the sum of these, on the basis points.
    held_out : (n,)
        Each target predicted from the others, at the posterior's kernels and amplitudes.
    inflation : (n,)
        The variance of that prediction's error, over the noise variance.
    """

    log_bayes_factor: float
    probabilities: Floats
    mean: list[Expansion]
    held_out: Floats
    inflation: Floats


@dataclass(frozen=True)
class Mixture:
    """Decomposed kernels with their prior probabilities, and the half-Cauchy's median."""

    spectra: list[Spectrum]
    weights: Floats
    amplitude: float = 1.0
    sizes: Sizes = UNSTATED

    @classmethod
    def of(
        cls, prior: Prior, points: Points, basis: Ints | None = None, noise: Floats | None = None
    ) -> Mixture:
        """The prior's fixed kernels, whatever its amplitude: exact, or on ``basis`` rows.

        With ``noise`` they serve targets that are divided by it, as in `decompose`.
        """
        kernels, weights = prior_kernels(prior, points)
        rank = fixed_rank(len(points))
        return cls([decompose(kernel, points, basis, rank, noise) for kernel in kernels], weights)

    def among(self, rows: Bools) -> Mixture:
        """The same kernels on some of the labels of an exact fit."""
        return replace(self, spectra=[spectrum.among(rows) for spectrum in self.spectra])

    @property
    def has_slope(self) -> bool:
        """Whether the residual may be proportional to f0."""
        return any(spectrum.kernel.linear.slopes[0] for spectrum in self.spectra)

    @cached_property
    def amplitudes(self) -> Amplitudes:
        # Trapezoids converge geometrically once the step is below the posterior's spread.
        labels = len(self.spectra[0].vectors)
        return self.sizes.nodes(self.amplitude, max(0.025, min(0.25, labels**-0.5)))

    def log_joint(self, targets: Floats, amplitudes: Amplitudes) -> Floats:
        """(kernels, nodes): prior times Bayes factor, for (n,) targets."""
        log_prior = np.log(self.weights)[:, None] + amplitudes.log_weights
        if not targets.any():
            return log_prior
        ratios = amplitudes.ratios
        return log_prior + [self.sizes.log_factors(each, ratios, targets) for each in self.spectra]

    def log_bayes_factor(self, targets: Floats) -> float:
        """The evidence for the mixture in (n,) targets, over that for pure noise."""
        return float(self.log_bayes_factors(targets, [self.amplitude])[0])

    def log_bayes_factors(self, targets: Floats, medians: Iterable[float]) -> Floats:
        """`log_bayes_factor` under each of several medians, for about the cost of one."""
        each = [replace(self, amplitude=median).amplitudes for median in medians]
        ratios = np.unique(np.concatenate([own.ratios for own in each]))
        by_node: Any = np.logaddexp.reduce(self.log_joint(targets, Amplitudes(ratios, 0 * ratios)))
        joint = (by_node[ratios.searchsorted(own.ratios)] + own.log_weights for own in each)
        return np.array([np.logaddexp.reduce(own) for own in joint])

    def smooth(self, targets: Floats, *, one_scale: bool = False) -> Smoothing:
        """With ``one_scale``, the likeliest curved kernel stands in for all of them."""
        amplitudes = self.amplitudes
        log_joint = self.log_joint(targets, amplitudes)
        evidence = float(np.logaddexp.reduce(log_joint, axis=None))
        probabilities = np.exp(log_joint - evidence)
        curved = np.array([spectrum.kernel.is_curved for spectrum in self.spectra])
        support = probabilities.sum(axis=1) * curved
        if one_scale and support.sum() > _NEGLIGIBLE:
            likeliest = probabilities[support.argmax()] * (support.sum() / support.max())
            probabilities[curved] = 0.0
            probabilities[support.argmax()] = likeliest
        # Dropping kernels without support saves evaluating them at every new row.
        probabilities[probabilities.sum(axis=1) < _NEGLIGIBLE] = 0.0
        probabilities /= probabilities.sum()

        mean, held_out, inflation = [], np.zeros(len(targets)), np.zeros(len(targets))
        for index in np.flatnonzero(probabilities.any(axis=1)):
            spectrum, share = self.spectra[index], probabilities[index].sum()
            ratios = amplitudes.ratios[:, None]
            gain = probabilities[index] / share @ (ratios / (1 + ratios * spectrum.values))
            along = gain * spectrum.project(targets)
            mean.append(Expansion(spectrum.kernel, share * (spectrum.to_basis @ along)))
            predicted, uncertainty = spectrum.held_out(gain, targets)
            held_out += share * predicted
            inflation += share * (1 + uncertainty)
        return Smoothing(evidence, probabilities, mean, held_out, inflation)

"""Independent draws from the residual's closed-form posterior: no chains, no warm-up."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.spectrum import Amplitudes, Spectrum

# In the log amplitude, whose posterior is wider than this even with very many labels.
_STEP = 0.02


@dataclass(frozen=True)
class Hyperparameters:
    """For each draw: a kernel's position, √λ, and the noise's standard deviation."""

    kernel: Ints
    amplitude: Floats
    noise: Floats


def draw_hyperparameters(
    mixture: Mixture, targets: Floats, count: int, rng: np.random.Generator, step: float = _STEP
) -> Hyperparameters:
    """From the posterior given (n,) ``targets``, not all zero."""
    nodes = Amplitudes.half_cauchy(mixture.amplitude, step)
    chances = softmax(mixture.log_joint(targets[:, None], nodes).ravel())
    kernel, node = np.divmod(rng.choice(len(chances), count, p=chances), len(nodes.ratios))
    amplitude = np.sqrt(nodes.ratios[node]) * np.exp(step * rng.uniform(-0.5, 0.5, count))
    return Hyperparameters(kernel, amplitude, _draw_noise(mixture, targets, kernel, amplitude, rng))


def draw_kernels(
    mixture: Mixture, targets: Floats, amplitude: Floats, noise: Floats, rng: np.random.Generator
) -> Ints:
    """Each draw's kernel given its amplitude and noise, for samplers that sum the kernel out."""
    scores = np.log(mixture.weights) + rng.gumbel(size=(len(noise), len(mixture.weights)))
    for column, spectrum in zip(scores.T, mixture.spectra, strict=True):
        signal = np.outer(amplitude**2, spectrum.values)
        column -= (np.log1p(signal).sum(1) + _misfit(spectrum, signal, targets) / noise**2) / 2
    return scores.argmax(axis=1)


def draw_corrections(
    mixture: Mixture,
    targets: Floats | None,
    hyper: Hyperparameters,
    rng: np.random.Generator,
    rows: Ints | slice = slice(None),
) -> Floats:
    """(draws, rows): the residual at the labels; from the prior if ``targets`` is None."""
    corrections = np.empty((len(hyper.noise), len(mixture.spectra[0].vectors[rows, 0])))
    for spectrum, chosen, signal in _by_kernel(mixture, hyper.kernel, hyper.amplitude):
        # Along each eigenvector the posterior is N(gain · target, gain · noise²).
        gain = signal if targets is None else signal / (1 + signal)
        along = np.sqrt(gain) * hyper.noise[chosen, None] * rng.standard_normal(gain.shape)
        if targets is not None:
            along += gain * spectrum.project(targets)
        corrections[chosen] = along @ spectrum.vectors[rows].T
    return corrections


def held_out_corrections(
    mixture: Mixture, targets: Floats, hyper: Hyperparameters
) -> tuple[Floats, Floats]:
    """(draws, n) mean and variance of the residual at each label, given all the other labels."""
    mean, variance = np.empty((2, len(hyper.noise), len(targets)))
    for spectrum, chosen, signal in _by_kernel(mixture, hyper.kernel, hyper.amplitude):
        gain = signal / (1 + signal)
        slack = np.maximum(1 - gain @ np.square(spectrum.vectors).T, 1e-13)
        fitted = (gain * spectrum.project(targets)) @ spectrum.vectors.T
        mean[chosen] = targets - (targets - fitted) / slack
        variance[chosen] = hyper.noise[chosen, None] ** 2 * (1 / slack - 1)
    return mean, variance


def _draw_noise(
    mixture: Mixture, targets: Floats, kernel: Ints, amplitude: Floats, rng: np.random.Generator
) -> Floats:
    """Under p(s) ∝ 1/s, the misfit over s² is chi-squared with n degrees of freedom."""
    misfit = np.empty(len(kernel))
    for spectrum, chosen, signal in _by_kernel(mixture, kernel, amplitude):
        misfit[chosen] = _misfit(spectrum, signal, targets)
    return np.sqrt(misfit / rng.chisquare(len(targets), len(kernel)))


def _misfit(spectrum: Spectrum, signal: Floats, targets: Floats) -> Floats:
    """rᵀ(I + λK)⁻¹r for each row of λ · values."""
    along = spectrum.project(targets)
    outside = targets - spectrum.combine(along)
    return (1 / (1 + signal)) @ along**2 + outside @ outside


def _by_kernel(
    mixture: Mixture, kernel: Ints, amplitude: Floats
) -> Iterator[tuple[Spectrum, Bools, Floats]]:
    """Each kernel in use, the draws that use it, and their λ · values."""
    for position in np.unique(kernel):
        spectrum, chosen = mixture.spectra[position], kernel == position
        yield spectrum, chosen, np.outer(amplitude[chosen] ** 2, spectrum.values)

"""Joint draws of the corrected probabilities, with the doubt in the weights and in the terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from trueup.arrays import Floats, Ints, row_chunks
from trueup.residual.classification.basis import NOISE, Coordinates, Design, kernel_matrix
from trueup.residual.classification.coefficients import Coefficients
from trueup.residual.classification.processes import LowRank, inverse_root
from trueup.residual.classification.training import ClassTraining, Terms
from trueup.residual.nystrom import MOST_EXACT_LABELS, whitening

_SMALLEST_PIVOT = 1e-6
# What the labelled rows do not span is drawn as this many short waves, of this frequency.
_WAVES, _FREQUENCY = 128, 4.0
_REFERENCE_PAIRS, _CENTRING_STEPS = 128, 6
_MOST_VALUES = 2_000_000


@dataclass(frozen=True)
class ProcessDoubt:
    """One kernel's Gaussian process about its posterior mean, in logits.

    Attributes
    ----------
    whiten, root
        The kernel at the ``used`` basis rows, times the first, gives features with standard normal
        coefficients a priori. Times the second as well, it gives the same a posteriori.
    sizes : (classes,)
        The prior standard deviation of each class's process.
    """

    name: str
    used: Ints
    whiten: Floats
    root: Floats
    frequencies: Floats
    phases: Floats
    sizes: Floats

    @classmethod
    def of(
        cls,
        name: str,
        kernel: Floats | LowRank,
        width: int,
        worth: Floats,
        sizes: Floats,
        rng: np.random.Generator,
    ) -> Self:
        """``kernel`` is among the labels, whose coordinates have this ``width``."""
        used: Ints
        if isinstance(kernel, LowRank):
            used, whiten = np.arange(len(kernel.gram)), kernel.whiten
            gram = kernel.gram * worth.mean()
        else:
            some = np.arange(0, len(kernel), -(-len(kernel) // MOST_EXACT_LABELS))
            used, whiten = whitening(kernel[np.ix_(some, some)].astype(float), _SMALLEST_PIVOT)
            used = some[used]
            features = kernel[:, used] @ whiten
            gram = features.T * worth.mean() @ features
        root = np.sqrt(NOISE[name]) * inverse_root(gram, NOISE[name]).T
        frequencies = _FREQUENCY * rng.standard_normal((width, _WAVES))
        return cls(name, used, whiten, root, frequencies, rng.uniform(0, 2 * np.pi, _WAVES), sizes)

    def features(self, design: Design, coordinates: Coordinates) -> Floats:
        """(rows, k) whose inner products are the posterior covariance, over the prior's size."""
        points = coordinates[self.name]
        spanned = np.asarray(design.kernels[self.name])[:, self.used] @ self.whiten
        own = kernel_matrix(self.name, np.vecdot(points, points), 1.0)
        rest = np.maximum(own - np.vecdot(spanned, spanned), 0.0)
        waves = np.cos(points @ self.frequencies + self.phases)
        waves *= np.sqrt(rest / np.vecdot(waves, waves))[:, None]
        return np.hstack([spanned @ self.root, waves])


@dataclass(frozen=True)
class Doubt:
    """``count`` draws of everything that is uncertain in a fit.

    Attributes
    ----------
    moves : (count + pairs, terms + classes)
        Of the weights and biases, about their means. The last ones only centre the others.
    """

    fit: Coefficients
    processes: list[ProcessDoubt]
    moves: Floats
    count: int
    seed: int

    @classmethod
    def of(
        cls,
        fit: Coefficients,
        terms: Terms,
        deviations: Callable[[int, np.random.Generator], Floats],
        training: ClassTraining,
        basis: Coordinates,
        count: int,
        seed: int,
    ) -> Self:
        """``deviations`` draws the weights and biases about their means."""
        rng = np.random.default_rng(seed)
        moves = deviations(count + _REFERENCE_PAIRS, rng)
        held_out = fit.combine(terms.centre + terms.offsets, terms.values)
        # The softmax ignores what the classes have in common, which takes one class's variance.
        noise = np.mean(held_out * (1 - held_out), axis=0) / (1 - 1 / max(held_out.shape[1], 2))
        gains = {
            name: fit.weights[[each.startswith(name) for each in terms.names]].sum()
            for name in training.design.kernels
        }
        # The fitted terms are rival estimates of one function, so the kernels share its doubt.
        total, processes = fit.weights[terms.prior.non_negative].sum(), []
        for name, gain in gains.items():
            if gain > 0:
                # Each process was fitted with the labels' variance as NOISE times its own.
                sizes = total * np.sqrt(gain / sum(gains.values()) * noise / NOISE[name])
                kernel, width = training.design.kernels[name], basis[name].shape[1]
                processes.append(ProcessDoubt.of(name, kernel, width, terms.worth, sizes, rng))
        return cls(fit, processes, moves, count, seed)

    def probabilities(self, design: Design, coordinates: Coordinates, f0: Floats) -> Floats:
        """(count, rows, classes) draws, whose expectation is `Coefficients.probabilities`."""
        terms = self.fit.terms(design)
        mean = self.fit.combine(design.logits, terms, f0)
        features = [each.features(design, coordinates) for each in self.processes]
        logits, draws = self._centred(mean, terms, features), np.empty((self.count, *mean.shape))
        # Every chunk of rows meets the same random numbers, in the same order.
        rng, classes = np.random.default_rng([self.seed, 1]), mean.shape[1]
        widest = max((len(each.root) + _WAVES for each in self.processes), default=1)
        for some in row_chunks(self.count, 1 + _MOST_VALUES // (classes * widest)):
            moved = logits + _moved(self.moves[some], terms)
            for each, own in zip(self.processes, features, strict=True):
                normal = rng.standard_normal((own.shape[1], len(moved) * classes))
                moved += each.sizes * (own @ normal).reshape(-1, len(moved), classes).swapaxes(0, 1)
            draws[some] = softmax(moved, axis=2)
        return draws

    def _centred(self, mean: Floats, terms: Floats, features: list[Floats]) -> Floats:
        """The (rows, classes) logits about which the draws average to ``mean``.

        Noise in the logits flattens their softmax, which the fitted weights already allow for.
        """
        variances = np.zeros_like(mean)
        for each, own in zip(self.processes, features, strict=True):
            variances += np.outer(np.vecdot(own, own), each.sizes**2)
        normal = np.random.default_rng(0).standard_normal((_REFERENCE_PAIRS, 1, mean.shape[1]))
        normal /= np.sqrt(np.mean(normal**2, axis=0))
        half = _moved(self.moves[self.count :], terms) + normal * np.sqrt(variances)
        factors = softmax(np.concatenate([half, -half]), axis=2)
        odds = mean
        for _ in range(_CENTRING_STEPS):
            drawn = factors * odds
            drawn /= drawn.sum(axis=2, keepdims=True) + 1e-300
            odds = odds * mean / (drawn.mean(axis=0) + 1e-300)
        return np.log(odds + 1e-300)


def _moved(moves: Floats, terms: Floats) -> Floats:
    """(draws, rows, classes) changes in the logits, from those in the weights and biases."""
    return np.tensordot(moves[:, : len(terms)], terms, 1) + moves[:, None, len(terms) :]

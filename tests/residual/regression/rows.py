"""Random points and a kernel with every term, for tests of the array-level code."""

import numpy as np

from trueup.residual.regression.kernels import Kernel
from trueup.residual.regression.points import Points
from trueup.residual.regression.terms import Drift, Effects, Linear, Matern, Waves


def make_points(rows, seed=0, levels=3):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(rows, 2))
    return Points(numbers, numbers, rng.integers(levels, size=(rows, 1)), rng.normal(size=rows))


def full_kernel(smoothness=1.5):
    return Kernel(
        (
            Linear(0.3, np.array([0.2, 0.1])),
            Effects(np.array([0.4])),
            Matern(0.9, np.array([0.5, 2.0, 0.3]), smoothness),
            Waves(np.array([0.1, 0.25])),
            Drift(0.2, 3.0),
        )
    )

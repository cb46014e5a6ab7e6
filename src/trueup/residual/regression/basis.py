"""Which labelled rows carry the basis expansion, and how many."""

import numpy as np

from trueup.arrays import Ints
from trueup.errors import InputError
from trueup.residual.nystrom import MOST_EXACT_LABELS, basis_rows
from trueup.residual.prior import Prior
from trueup.residual.regression.points import Points

_DEFAULT_SIZE = 1000
_MOST_FEATURE_VALUES = 200_000_000


def choose_basis(prior: Prior, points: Points) -> Ints | None:
    """The basis rows in a fixed shuffled order, or None for the exact fit. No label has a say."""
    labels, size = len(points), prior.basis_size
    if labels <= (size or MOST_EXACT_LABELS):
        return None
    size = size or _DEFAULT_SIZE
    if size > _DEFAULT_SIZE and labels * size > _MOST_FEATURE_VALUES:
        raise InputError(
            f"A basis of {size:,} rows needs too much memory with {labels:,} labels. "
            f"Set Prior's basis_size to at most {_MOST_FEATURE_VALUES // labels:,}."
        )
    return basis_rows(points.codes, size, np.random.default_rng(0))


def fixed_rank(labels: int) -> int:
    """How many of the basis rows the fixed kernels use.

    They serve the gate and the noise model, which need less detail than the prediction does,
    and with many labels the prediction is the tuned kernel's.
    """
    return max(128, MOST_EXACT_LABELS**2 // (2 * labels))

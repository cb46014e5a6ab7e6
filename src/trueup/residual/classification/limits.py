"""How many labels the classifier takes, and how large a basis it gives them."""

import math

from trueup.errors import InputError
from trueup.inputs.outcomes import MAX_LABELS
from trueup.residual import nuts
from trueup.residual.nystrom import MOST_EXACT_LABELS
from trueup.residual.prior import LARGEST_BASIS

LARGEST_EXACT_FIT = 10_000
_MOST_LOGITS = 10_000_000
# Labels times basis rows: each of up to four kernels keeps that many features.
_MOST_FEATURES = 200_000_000
# Labels times the square of the basis rows, which sets the time of a fit.
_DEFAULT_WORK = 100_000 * 500**2


def most_labels(classes: int, basis_size: int | None, inference: str) -> int:
    if inference == "nuts":
        return nuts.MOST_LABELS
    if basis_size and basis_size > LARGEST_BASIS:  # only the exact fit is that large
        return basis_size
    return min(MAX_LABELS, _MOST_LOGITS // classes, _MOST_FEATURES // (basis_size or 1))


def check_labels(labels: int, classes: int, basis_size: int | None, inference: str) -> None:
    if labels <= (limit := most_labels(classes, basis_size, inference)):
        return
    cause, remedy = "" if limit == MAX_LABELS else f" with {classes:,} classes", ""
    if labels <= most_labels(classes, None, "auto"):
        setting = "inference" if inference == "nuts" else "basis_size"
        cause, remedy = f" with this {setting}", f", or leave {setting} at its default"
    raise InputError(
        f"There are {labels:,} labels and the limit is {limit:,}{cause}. "
        f"Keep a random sample of them and leave the other rows unlabelled{remedy}."
    )


def basis_size(labels: int, asked: int | None, is_embedding: bool) -> int | None:
    """How many rows carry the basis expansion, or None for the exact fit."""
    if labels <= (asked or MOST_EXACT_LABELS):
        return None
    if asked is None and is_embedding and labels <= LARGEST_EXACT_FIT:
        # An embedding's kernel has full rank, so any smaller basis would waste labels.
        return labels
    return asked or min(MOST_EXACT_LABELS, math.isqrt(_DEFAULT_WORK // labels))

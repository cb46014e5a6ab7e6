"""How much a table's anchors force, how often that is wrong, and which of them conflict."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from trueup.arrays import Floats, Ints, row_chunks
from trueup.inputs.folds import dealt
from trueup.inputs.sample import Sample
from trueup.results import Result
from trueup.rewrite.points import coordinates
from trueup.selective.anchors import Anchors
from trueup.selective.geometry import squared_distances

CONSTANTS = (1.0, 1.1, 1.25, 1.5, 2.0, 3.0)
_BUDGETS = (1 / 8, 1 / 4, 1 / 2, 1.0)
_FOLDS = 5
_POOL_SAMPLE = 5000


@dataclass(frozen=True, repr=False, eq=False)
class Certification(Result):
    """Forced rows at the Lipschitz constant of 1, and how that depends on the assumptions.

    Attributes
    ----------
    forced_share
        Of the rows that are not anchors.
    held_out, forced, errors, error_interval
        Random labels that were certified from the anchors of other folds, those that were forced,
        those forced to another class than their own, and Wilson's interval for that rate.
    by_constant
        The same figures as the constant rises and the margins stay.
    by_budget
        The forced share from a random part of the ``anchors``.
    conflicts
        Labels to check: each ``anchor`` and its ``label``, and the ``rival`` anchor that lies at
        the same point, or that would force it to the ``rival_label``.
    """

    anchors: int
    space: str
    forced_share: float
    held_out: int
    forced: int
    errors: int
    error_interval: tuple[float, float]
    by_constant: pd.DataFrame
    by_budget: pd.DataFrame
    conflicts: pd.DataFrame

    def headline(self) -> str:
        found = f"{self.anchors:,} anchors force {self.forced_share:.1%} of the other rows"
        if not self.forced:
            return f"{found}; no held-out label is forced, so their error is not measured"
        low, high = self.error_interval
        return (
            f"{found}; {self.errors:,} of {self.forced:,} held-out labels that are forced are "
            f"forced wrongly ({low:.1%} to {high:.1%})"
        )

    def to_frame(self) -> pd.DataFrame:
        return self.by_constant.copy()


def certification(sample: Sample, anchors: Anchors, level: float, seed: int) -> Certification:
    rng, count = np.random.default_rng(seed), len(anchors.rows)
    others = rng.permutation(np.flatnonzero(~sample.labelled))[:_POOL_SAMPLE]
    pool = coordinates(sample.features[others], sample.encoder)
    rivals = _held_out_anchors(anchors, dealt(sample.units[anchors.rows], _FOLDS, rng))
    is_forced = rivals >= 0
    is_wrong = is_forced & (anchors.labels[rivals] != anchors.labels)
    random = sample.random[anchors.rows]
    forced, errors = is_forced[:, random].sum(axis=1), is_wrong[:, random].sum(axis=1)
    shares = _forced_shares(pool, anchors, np.arange(count), CONSTANTS)
    by_constant = {"lipschitz": CONSTANTS, "forced_share": shares, "forced": forced}
    by_constant |= {"errors": errors, "error_rate": errors / np.where(forced, forced, np.nan)}
    order, sizes = rng.permutation(count), np.unique(np.ceil(np.multiply(_BUDGETS, count)))
    by_budget = [
        (size, _forced_shares(pool, anchors, order[:size], CONSTANTS[:1])[0])
        for size in sizes.astype(int)
    ]
    low, high = np.nan, np.nan
    if forced[0]:
        low, high = binomtest(errors[0], forced[0]).proportion_ci(level, "wilson")
    return Certification(
        count,
        "the embedding" if sample.encoder.is_embedding else "the standardised covariates",
        shares[0],
        int(random.sum()),
        int(forced[0]),
        int(errors[0]),
        (float(low), float(high)),
        pd.DataFrame(by_constant),
        pd.DataFrame(by_budget, columns=["anchors", "forced_share"]),
        _conflicts(anchors, np.where(is_wrong, rivals, -1)),
    )


def _forcing(points: Floats, anchors: Anchors, some: Ints, constants: tuple[float, ...]) -> Ints:
    """(constants, rows) the anchor among ``some`` that forces each point, or -1."""
    found = np.full((len(constants), len(points)), -1)
    if len(np.unique(anchors.labels[some])) < 2:
        return found
    # Under the default margins no two classes reach one row, so one anchor's reach decides.
    space = anchors.space_of(some)
    for rows in row_chunks(len(points), 1 + 2**20 // len(some)):
        distances = np.sqrt(squared_distances(points[rows], space.anchors))
        for out, constant in zip(found, constants, strict=True):
            reach = space.margins - constant * distances
            best, is_reached = some[reach.argmax(axis=1)], reach.max(axis=1) > 0
            out[rows] = np.where(is_reached, best, -1)
    return found


def _forced_shares(
    pool: Floats, anchors: Anchors, some: Ints, constants: tuple[float, ...]
) -> list[float]:
    forced = (_forcing(pool, anchors, some, constants) >= 0).sum(axis=1)
    return (forced / (len(pool) or np.nan)).tolist()


def _held_out_anchors(anchors: Anchors, folds: Ints) -> Ints:
    """(constants, anchors) the anchor of another fold that forces each, or -1."""
    found = np.full((len(CONSTANTS), len(folds)), -1)
    for fold in np.unique(folds):
        others = np.flatnonzero(folds != fold)
        found[:, folds == fold] = _forcing(
            anchors.points[folds == fold], anchors, others, CONSTANTS
        )
    return found


def _conflicts(anchors: Anchors, rivals: Ints) -> pd.DataFrame:
    """Identical anchors first, then those that stay wrongly forced at the largest constants."""
    firmness, same = (rivals >= 0).sum(axis=0), anchors.space.conflicts
    doubted = np.argsort(-firmness, kind="stable")[: np.count_nonzero(rivals[0] >= 0)]
    doubted = doubted[~np.isin(doubted, same)]
    own, rival = np.vstack([same, np.column_stack([doubted, rivals[0, doubted]])]).T
    names = anchors.classes[anchors.labels]
    return pd.DataFrame(
        {
            "anchor": anchors.names[own],
            "label": names[own],
            "rival": anchors.names[rival],
            "rival_label": names[rival],
            "is_identical": np.arange(len(own)) < len(same),
        }
    )

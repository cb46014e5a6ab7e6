"""A table's labelled rows as anchors, which a saved model keeps to certify new rows."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from trueup.arrays import Floats, Ints, row_chunks
from trueup.errors import InputError
from trueup.inputs.features import FeatureEncoder, FeatureRows
from trueup.inputs.sample import Sample
from trueup.rewrite.points import coordinates
from trueup.selective.version_space import VersionSpace, version_space
from trueup.storage import storable
lazy from trueup.selective.certificate import certify_rows

# Setting the margins costs the square of their number.
MOST_ANCHORS = 10_000
_CHUNK_VALUES = 20_000_000


@storable("anchors")
@dataclass(frozen=True)
class Anchors:
    """The distinct labelled rows, in the embedding or the standardised covariates.

    Attributes
    ----------
    points : (anchors, width)
    labels, rows : (anchors,)
        Positions in `classes`, and in the sample.
    names : (anchors,)
        What the table calls each: its ID or its row.
    """

    encoder: FeatureEncoder
    classes: np.ndarray
    points: Floats
    labels: Ints
    rows: Ints
    names: np.ndarray

    @classmethod
    def of(cls, sample: Sample, names: pd.Index | pd.Series, seed: int) -> Self:
        """``names`` has an entry for each row of the sample."""
        rows = np.random.default_rng(seed).permutation(sample.distinct(sample.labelled)[0])
        rows = np.sort(rows[:MOST_ANCHORS])
        points = coordinates(sample.features[rows], sample.encoder)
        if not points.shape[1]:
            raise InputError(
                "certify= needs distances between rows, and the table has no covariates. "
                "Add some, or give embeddings=."
            )
        if np.ptp(sample.labels[rows]) == 0:
            raise InputError("certify= needs labels of two classes. Label rows of another class.")
        own = [_plain(name) for name in names.to_numpy(object)[rows]]
        labels = sample.labels[rows]
        return cls(sample.encoder, sample.classes, points, labels, rows, np.array(own, object))

    @cached_property
    def space(self) -> VersionSpace:
        """Each margin is half the distance to the nearest other class, at a constant of 1."""
        return self.space_of(np.arange(len(self.labels)))

    def space_of(self, some: Ints) -> VersionSpace:
        points, labels = self.points[some], self.labels[some]
        return version_space(points, labels, None, None, None, "euclidean", len(self.classes))

    def columns(self, features: FeatureRows) -> pd.DataFrame:
        """Whether each row's label is forced, that label, and the anchor that forces it."""
        found = np.full(len(features), -1)
        for rows in row_chunks(len(found), 1 + _CHUNK_VALUES // self.points.shape[1]):
            points = coordinates(features[rows], self.encoder)
            found[rows] = certify_rows(points, self.space, 0.0, 0.0, None).anchor
        return pd.DataFrame(
            {
                "forced": found >= 0,
                "forced_label": pd.array(self.classes[self.labels]).take(found, allow_fill=True),
                "anchor": pd.array(self.names).take(found, allow_fill=True),
            }
        )


def _plain(name: Hashable) -> int | str:
    """A name that a model file can hold."""
    return int(name) if isinstance(name, int | np.integer) else str(name)

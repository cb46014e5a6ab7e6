"""Systems that are judged two at a time: their win rates and Bradley-Terry strengths."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from trueup.arrays import Floats, Ints
from trueup.errors import InputError
from trueup.inference.cases import Cases
from trueup.inference.estimands import Estimand, Expansion, Share
from trueup.inference.glm import FAMILIES, ModelCoefficients
from trueup.inference.metrics import Quantity
from trueup.inputs import cells
from trueup.inputs.sample import Sample
from trueup.inputs.slices import read_slices

_WORDS = {
    1.0: ("first", "a", "model_a", "model a", "left"),
    0.0: ("second", "b", "model_b", "model b", "right"),
    0.5: ("tie", "draw", "equal", "both", "neither", "tie (bothbad)"),
}
_SCORES = {word: score for score, words in _WORDS.items() for word in words}
_REMEDY = "Write first, second or tie; or the winner's name; or the first's score: 1, 0 or 0.5."


@dataclass(frozen=True)
class Matches:
    """Which two systems each row compares, (rows, 2), and what each class scores for the first."""

    sides: Ints
    systems: tuple[Hashable, ...]
    class_scores: Floats | None

    @classmethod
    def of(cls, sample: Sample, pairs: pd.DataFrame) -> Self:
        both = pd.concat([column for _, column in pairs.items()])
        if not (named := cells.is_filled(both)).all():
            raise InputError(
                f"Row {both.index[~named][0]} lacks the name of one of its two systems."
            )
        codes, systems = read_slices(both)
        sides = codes.reshape(2, -1).T
        if sample.class_encoder is None:
            if (outside := np.abs(sample.labels - 0.5) > 0.5).any():
                where = (
                    f"Row {pairs.index[outside][0]} has the verdict {sample.labels[outside][0]:g}"
                )
                raise InputError(f"{where}, which does not say who won. {_REMEDY}")
            return cls(sides, systems, None)
        keys = cells.as_text(pd.Series(sample.classes), [""])
        winners = pd.Index(cells.as_text(pd.Series(systems))).get_indexer(keys)
        by_name = np.full((len(sides), len(keys)), np.nan)
        by_name[sides[:, :1] == winners], by_name[sides[:, 1:] == winners] = 1.0, 0.0
        scores = by_name if (winners >= 0).sum() > 1 else np.full(by_name.shape, np.nan)
        words = keys.map(_SCORES).where((winners < 0) | ((winners >= 0).sum() <= 1))
        scores = np.where(np.isnan(scores), words.to_numpy(float, na_value=np.nan), scores)
        unclear = sample.labelled & np.isnan(scores[np.arange(len(scores)), sample.labels])
        if unclear.any():
            verdict = sample.classes[sample.labels[unclear][0]]
            where = f"Row {pairs.index[unclear][0]} has the verdict {verdict!r}"
            raise InputError(f"{where}, which does not say who won. {_REMEDY}")
        # What is left are verdicts that only a judge gives, such as no answer.
        return cls(sides, systems, np.nan_to_num(scores, nan=0.5))

    def scores(self, cases: Cases) -> Floats:
        return cases.outcomes if self.class_scores is None else self.class_scores[cases.rows]

    def signs(self, cases: Cases) -> Floats:
        """(rows, systems): 1 for the first of the pair and -1 for the second."""
        first, second = self.sides[cases.rows].T[:, :, None] == np.arange(len(self.systems))
        return 1.0 * first - second

    def quantity(self, metric: str) -> Quantity:
        estimand: Estimand = _WinRates(self)
        if metric == "strength":
            count = len(self.systems)
            estimand = ModelCoefficients(
                lambda cases: (self.scores(cases), self.signs(cases)[:, None, 1:]),
                FAMILIES["binomial"],
                terms=[str(name) for name in self.systems[1:]],
                # Only differences count, so the strengths are made to add up to zero.
                contrasts=(np.eye(count) - 1 / count)[:, 1:],
            )
        names = [
            {"metric": metric, "slice": name, "title": f"{metric.replace('_', ' ')} of {name}"}
            for name in self.systems
        ]
        return Quantity(estimand, self.sides[:, 0] != self.sides[:, 1], names, is_about_labels=True)


@dataclass(frozen=True)
class _WinRates(Estimand):
    """Each system's share of its own matches, with a tie as half a win."""

    matches: Matches

    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        margins = self.matches.scores(cases) - 0.5
        for signs in self.matches.signs(cases).T[:, :, None]:
            plays = np.abs(signs)
            found = Share.of(plays / 2 + signs * margins, plays, weights)
            yield replace(found, doubt="No label is of a match of this system.")

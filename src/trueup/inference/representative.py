"""Whether a sample's labels can speak for its other rows, as they are said to be drawn."""

from dataclasses import dataclass, replace

import numpy as np

from trueup.arrays import Floats, Ints
from trueup.inference import shift as tests
from trueup.inference.control import filled
from trueup.inference.design import with_stratum_chances
from trueup.inference.shift import ShiftTest
from trueup.inputs.sample import Sample

_FEW_UNLABELLED = 0.1


@dataclass(frozen=True)
class Checked:
    """A sample with the design that its labels fit, and the tests of that design.

    ``overall`` asks whether the labels stand for the table, and ``within_slices`` whether they do
    for each slice. Both are None if there is nothing to stand for.
    """

    sample: Sample
    overall: ShiftTest | None = None
    within_slices: ShiftTest | None = None
    notes: tuple[str, ...] = ()


def checked(sample: Sample) -> Checked:
    if (sample.drawn).all():
        return Checked(with_stratum_chances(sample))
    test = _Test.of(sample)
    overall = test.within(sample.strata)
    if not overall.failed:
        return Checked(with_stratum_chances(sample), overall, overall)
    if np.average(~sample.drawn, weights=sample.weights) <= _FEW_UNLABELLED:
        # A few odd rows cannot move a figure far, so bound their effect instead of giving up.
        return Checked(replace(sample, skipped=~sample.labelled, chances=None, strata=None))
    if sample.strata is not None or sample.chances is not None:
        return Checked(with_stratum_chances(sample), overall, overall)
    for name, strata in _plain_strata(sample).items():
        if not (inside := test.within(strata)).failed:
            note = f"There are equally many labels for each {name}, so those are taken as strata."
            return Checked(
                with_stratum_chances(replace(sample, strata=strata)), inside, inside, (note,)
            )
    return Checked(
        sample, overall, overall if sample.slices is None else test.within(sample.slices)
    )


def _plain_strata(sample: Sample) -> dict[str, Ints]:
    """Verdicts or slices with one count of labels each, which is no accident.

    Unequal counts could also come from picking rows by their label, and strata cannot undo that.
    """
    f0 = filled(sample.f0)
    verdicts: np.ndarray = f0 if f0.ndim == 1 else f0.argmax(axis=1)
    candidates: dict[str, Ints] = {"verdict of f0": np.unique(verdicts, return_inverse=True)[1]}
    if sample.slices is not None:
        candidates["slice"] = sample.slices
    drawn = sample.random | sample.skipped

    def is_plain(strata: Ints) -> bool:
        counts = np.bincount(strata, drawn)[np.bincount(strata) > 0]
        return bool(counts.min() == counts.max() >= 2)

    return {name: strata for name, strata in candidates.items() if is_plain(strata)}


@dataclass(frozen=True)
class _Test:
    """What the labelled rows are compared with the others in, on some of a sample's ``rows``."""

    sample: Sample
    rows: Ints
    features: dict[str, Floats]

    @classmethod
    def of(cls, sample: Sample) -> _Test:
        eligible = np.flatnonzero(~sample.chosen)
        rows = eligible[tests.rows_to_test(sample.drawn[eligible])]
        features = tests.covariate_summaries(sample.encoder, sample.features[rows])
        features["whether f0 is missing"] = 1.0 * sample.has_f0[rows]
        f0 = filled(sample.f0)[rows]
        if sample.class_encoder is None:
            features["f0"] = f0
        else:
            names = [f"f0's probability of {name}" for name in sample.classes]
            first = int(len(names) == 2)  # of two, each says all
            features |= tests.summaries(f0[:, first:], names[first:], "f0", most=12)
            features["f0's confidence"] = f0.max(axis=1)
        if sample.times is not None:
            features["time"] = np.unique(sample.times[rows], return_inverse=True)[1].astype(float)
        return cls(sample, rows, features)

    def within(self, strata: Ints | None) -> ShiftTest:
        sample, rows = self.sample, self.rows
        drawn, partitions = sample.drawn[rows], [sample.units[rows]]
        if sample.times is not None:
            moments = self.features["time"].astype(int)
            partitions = [moments, *partitions[: sample.groups is not None]]
        chances = counts = None
        if sample.chances is not None:
            pool = sample.weights[~sample.drawn].sum()
            chances, counts = sample.chances[rows], np.where(drawn, 1, pool / (~drawn).sum())
        of_rows = None if strata is None else strata[rows]
        found = tests.random_sample_test(self.features, drawn, partitions, of_rows, chances, counts)
        if sample.class_encoder is None or sample.chances is not None or sample.strata is not None:
            return found
        return tests.strongest(
            found, tests.equal_counts_test(np.bincount(sample.labels[sample.random]))
        )

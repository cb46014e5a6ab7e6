"""Which labels to keep from training, so that the audit's rows are independent draws."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.inference.shift import ShiftTest, random_sample_test, summaries
from trueup.inputs.sample import Sample


@dataclass(frozen=True)
class Holdout:
    """The audit's rows (audit,), and the rows (rows,) whose labels must not train."""

    rows: Ints
    withheld: Bools


def hold_out(sample: Sample, needed: int, rng: np.random.Generator) -> Holdout:
    """The planned audit, or else one drawn from the random labels."""
    if sample.audit is not None:
        units: Ints = np.arange(len(sample))
        holdout = Holdout(np.flatnonzero(sample.audit), sample.audit)
    else:
        units, known, grouped = sample.units, sample.drawn, sample.groups is not None
        holdout = draw_holdout(units, known & ~sample.chosen, known, grouped, needed, rng)
    if (sample.usable & ~holdout.withheld).any() or not sample.usable.any():
        return holdout
    # The model needs one label to be fitted at all.
    stays = units != units[sample.usable.argmax()]
    return Holdout(holdout.rows[stays[holdout.rows]], holdout.withheld & stays)


def audit_shift(sample: Sample, probabilities: Floats, classes: Sequence[Hashable]) -> ShiftTest:
    """Whether the sample's audit rows look like its pool, to a model with these probabilities."""
    filled = np.nan_to_num(probabilities)
    names = [f"the probability of {name}" for name in classes]
    features = {"the model's confidence": filled.max(axis=1)}
    features |= summaries(filled, names, "the probabilities", most=12)
    if sample.times is not None:
        features["time"] = np.nan_to_num(sample.times, nan=-np.inf)
    return random_sample_test(features, sample.drawn, [sample.units])


def draw_holdout(
    units: Ints, sampled: Bools, known: Bools, grouped: bool, needed: int, rng: np.random.Generator
) -> Holdout:
    """Hold out half of the units, or ``needed`` if that is more, and audit one row of each.

    Parameters
    ----------
    units : (rows,)
        Rows with the same number depend on one another.
    sampled, known : (rows,)
        The rows that were drawn at random, and those together with the chosen ones.
    grouped
        The units are groups, in which every row counts, and not copies, which count once.
    """
    rows = rng.permutation(np.flatnonzero(sampled))
    _, first, sizes = np.unique(units[rows], return_index=True, return_counts=True)
    if grouped and len(sizes):
        # A group takes part in proportion to its size, so that every row has the same chance.
        first = first[rng.integers(sizes.max(), size=len(sizes)) < sizes]
    audited = rng.permutation(rows[first])[: max(needed, len(np.unique(units[known])) // 2)]
    return Holdout(np.sort(audited), known & np.isin(units, units[audited]))

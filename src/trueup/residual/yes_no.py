"""A numeric target with two values: a right mean fixes its law, so the classifier's gate fits."""

from dataclasses import replace

import numpy as np

from trueup.arrays import Floats
from trueup.inputs.classes import MATRIX, ClassEncoder
from trueup.inputs.sample import Sample
from trueup.residual.classifier import ResidualClassifier, gate_alone
from trueup.residual.gate import MIN_UNITS, Gate


def two_values(labels: Floats, black_box: Floats) -> Floats | None:
    """The two values of a yes/no target, if f0 stays between them."""
    values = np.array([0.0, 1.0]) if np.isin(labels, [0, 1]).all() else np.unique(labels)
    between = values[0] <= np.nanmin(black_box) and np.nanmax(black_box) <= values[-1]
    is_yes_no = len(values) == 2 and between and len(labels) >= MIN_UNITS
    return values if is_yes_no else None


def yes_no_gate(sample: Sample, values: Floats) -> Gate:
    """The evidence against f0 as the chance of the second of the labels' two ``values``."""
    chance = (sample.f0 - values[0]) / np.ptp(values)
    as_classes = replace(
        sample,
        class_encoder=ClassEncoder(np.arange(2), MATRIX),
        labels=np.where(sample.labelled, sample.labels == values[1], -1),
        f0=np.column_stack([1 - chance, chance]),
    )
    return gate_alone(ResidualClassifier(sampling="random"), as_classes)

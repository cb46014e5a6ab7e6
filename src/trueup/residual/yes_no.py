"""A numeric target with two values: a right mean fixes its law, so the classifier's gate fits."""

from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Floats
from trueup.inputs.features import CATEGORY, FeatureEncoder
from trueup.inputs.rows import row_values
from trueup.residual.classifier import ResidualClassifier, gate_alone
from trueup.residual.gate import MIN_UNITS, Gate


def two_values(labels: Floats, black_box: Floats) -> Floats | None:
    """The two values of a yes/no target, if f0 stays between them."""
    values = np.array([0.0, 1.0]) if np.isin(labels, [0, 1]).all() else np.unique(labels)
    between = values[0] <= np.nanmin(black_box) and np.nanmax(black_box) <= values[-1]
    is_yes_no = len(values) == 2 and between and len(labels) >= MIN_UNITS
    return values if is_yes_no else None


def yes_no_gate(
    frame: pd.DataFrame,
    encoder: FeatureEncoder,
    outcome: Floats,
    chance: Floats,
    structure: dict[str, Any],
    random_state: int | None,
) -> Gate:
    """The evidence against f0's (rows,) ``chance`` that the 0/1 ``outcome`` is 1."""
    covariates = frame[[column.name for column in encoder.columns if column.role]]
    given = {k: None if v is None else row_values(v, frame, k) for k, v in structure.items()}
    classifier = ResidualClassifier(
        classes=[0, 1],
        sampling="random",
        categorical=[column.name for column in encoder.with_role(CATEGORY)],
        random_state=random_state,
    )
    return gate_alone(
        classifier, covariates, outcome, np.column_stack([1 - chance, chance]), **given
    )

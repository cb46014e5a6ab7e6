"""Covariates as points: the standardised numbers, and a coordinate for each category's level."""

import numpy as np

from trueup.arrays import Floats
from trueup.inputs.features import FeatureEncoder, Features
from trueup.inputs.schema import CATEGORY


def coordinates(features: Features, encoder: FeatureEncoder) -> Floats:
    """(rows, width); a level that the fit never saw lies at zero."""
    categories = zip(encoder.with_role(CATEGORY), features.codes.T, strict=True)
    one_hot = [codes[:, None] == np.arange(len(column.levels)) for column, codes in categories]
    return np.hstack([features.numeric, *one_hot])

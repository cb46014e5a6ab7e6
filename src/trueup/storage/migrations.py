"""From each released format to the next. A step sees plain records, never today's classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trueup.storage import classifier_migration as classifier
from trueup.storage import regression_migration as regression
from trueup.storage.likelihood_migration import with_likelihood
from trueup.storage.records import Record, rewritten

type Values = dict[str, Any]

# Formats 1 and 2 named each record after its class.
_TAGS_OF_CLASSES = {
    "AuditRecord": "audit_record",
    "Basis": "class_basis",
    "Chains": "chains",
    "ClassEncoder": "class_encoder",
    "ClassPrior": "class_prior",
    "Column": "column",
    "Convergence": "convergence",
    "Correction": "class_correction",
    "Domain": "domain",
    "Eigenbasis": "eigenbasis",
    "FeatureEncoder": "feature_encoder",
    "Gate": "gate",
    "Guarantee": "guarantee",
    "Kernel": "kernel",
    "LabelledRows": "labelled_rows",
    "Link": "link",
    "NoiseModel": "noise_model",
    "Points": "points",
    "PoolGeometry": "pool_geometry",
    "Posterior": "regression_posterior",
    "Predictions": "audit_predictions",
    "Prior": "prior",
    "PriorSource": "prior_source",
    "ResidualClassifier": "classifier",
    "ResidualRegressor": "regressor",
    "RewriteClassifier": "rewrite_classifier",
    "SampledPosterior": "sampled_posterior",
    "Scales": "scales",
    "SelectiveClassifier": "selective_classifier",
    "SetCalibration": "set_calibration",
    "ShiftTest": "shift_test",
    "Training": "regression_training",
}


def migrated(model: Record, version: int) -> Record:
    """A model of format ``version`` in the current format."""
    for step in (_from_format_1, _from_format_2, _from_format_3)[version - 1 :]:
        model = rewritten(model, step)
    return model


def _from_format_1(record: Record) -> Record:
    """Format 2 gave the classifier NUTS. Its other new fields default to what format 1 meant."""
    if record.tag != "ResidualClassifier":
        return record
    return Record(record.tag, {"chains_": None, "convergence_": None} | record.values)


def _from_format_2(record: Record) -> Record:
    tag = _TAGS_OF_CLASSES[record.tag]
    return Record(tag, _CHANGED_IN_3.get(tag, dict)(record.values))


def _from_format_3(record: Record) -> Record:
    """Any new field that `_CHANGED_IN_4` does not fill defaults to what format 3 meant."""
    return Record(record.tag, _CHANGED_IN_4.get(record.tag, dict)(record.values))


def _encoder_with_schema(values: Values) -> Values:
    """The columns have a record of their own."""
    rest = {key: value for key, value in values.items() if key != "columns"}
    return rest | {"schema": Record("schema", {"columns": values["columns"]})}


def _classifier_with_sample(values: Values) -> Values:
    """The labelled rows and the two encoders make up one sample."""
    values = dict(values)
    old = values["labelled_"].values
    sample = {key: old[key] for key in ("rows", "labels", "f0", "groups", "times")} | {
        "encoder": values.pop("encoder_"),
        "class_encoder": values.pop("class_encoder_"),
        "features": Record("features", {key: old[key] for key in ("numeric", "codes", "days")}),
        "originals": old["rows"],
        "chosen": ~old["is_sampled"],
        "skipped": np.zeros(len(old["rows"]), dtype=bool),
        "weights": np.ones(len(old["rows"])),
    }
    return values | {
        "labelled_": Record("sample", sample),
        "shares_": old["shares"],
        "expected_bias_": old["expected_bias"],
        "basis_rows_": old.get("basis_rows"),
    }


_CHANGED_IN_3: dict[str, Callable[[Values], Values]] = {
    "feature_encoder": _encoder_with_schema,
    "classifier": _classifier_with_sample,
    "kernel": regression.kernel_as_terms,
    "regressor": regression.with_one_posterior,
}

_CHANGED_IN_4: dict[str, Callable[[Values], Values]] = {
    "classifier": classifier.with_one_posterior,
    "selective_classifier": classifier.with_one_model,
    "regressor": with_likelihood,
}

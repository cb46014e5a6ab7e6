"""The classifiers of format 3, as format 4 holds them."""

from typing import Any

from trueup.storage.records import Record

type Values = dict[str, Any]


def with_one_posterior(values: Values) -> Values:
    """The fit, its labels and its basis make up one record."""
    values = dict(values)
    del values["convergence_"]
    space = {
        "basis": values.pop("basis_"),
        "coordinates": values.pop("coordinates_"),
        "prior": values.get("prior") or Record("prior", {}),
    }
    moved = ("labelled", "basis_rows", "shares", "expected_bias", "chains")
    posterior = {name: values.pop(f"{name}_") for name in moved}
    posterior |= {"space": Record("class_space", space), "coefficients": values.pop("correction_")}
    return values | {"posterior_": Record("class_posterior", posterior), "label_scores_": None}


def with_one_model(values: Values) -> Values:
    """The audited model made every prediction, and which rows audited it was not kept."""
    return values | {"audited_": None, "audit_": None, "anchors_": None}

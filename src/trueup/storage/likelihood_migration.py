"""A regressor from format 3 to format 4, where a likelihood takes the place of the noise model."""

from typing import Any

import numpy as np

from trueup.storage.records import Record

type Values = dict[str, Any]


def with_likelihood(values: Values) -> Values:
    """The posterior and the errors, which alone predict, stay as they are."""
    values, scales = dict(values), values["scales_"].values
    model, is_log = values.pop("noise_model_"), values["link_"].values["is_log"]
    outcome = {
        "noise": values.get("noise", "normal"),
        "bounds": (-np.inf if is_log else scales["floor"], np.inf),
        "is_firm": False,
    }
    values |= {
        "noise": outcome["noise"],
        "outcome_": Record("outcome", outcome),
        "likelihood_": None,
    }
    return values if model is None else values | _sampled(values, model.values)


def _sampled(values: Values, model: Values) -> Values:
    """The chains under today's names, and the stand-ins that their posterior implies."""
    chains, training = values["chains_"].values, values["training_"].values
    sites, logs = chains["sites"], np.zeros(len(training["rows"]))
    free = [np.log(sites["noise"])]
    if model["heavy_tails"]:
        free.append(np.log(sites["degrees_of_freedom"] - 2))
    if model["spread"] is not None:
        # The fitted shape of the noise, and how much of it each draw has.
        at_labels = model["spread"].values["at_labels"]
        each = sites["spread_slopes"] @ (at_labels - at_labels.mean(axis=0)).T
        logs = each.mean(axis=(0, 1))
        free.append(each @ logs / (logs @ logs))
    parameters = np.stack(free, axis=-1)
    centre = parameters.mean(axis=(0, 1))
    scale = np.hypot(np.exp(centre[0] + logs), training["label_error"])
    correction = sites["weights"] @ model["signal"].values["at_labels"].T
    level = training["trend"][0] + training["trend"][1] * training["points"].values["linear"][:, 0]
    precision = np.maximum(model["trust"] * np.mean(1 / scale) ** 2, 1e-8)
    stand_ins = {
        "targets": np.where(training["wild"], training["held_out"], training["targets"]) - level,
        "noise": precision**-0.5,
        "mean": training["held_out"] - level,
        "variance": np.maximum(training["spread"] ** 2 - scale**2, correction.var(axis=(0, 1))),
    }
    tag = "student_likelihood" if model["heavy_tails"] else "normal_likelihood"
    renamed = {"parameters": parameters, "size": sites["size"], "correction": correction}
    changes = {"sites": Record("sites", stand_ins), "noise_shape": np.exp(logs)}
    return {
        "likelihood_": Record(
            tag, {"parameters": centre, "is_uneven": model["spread"] is not None}
        ),
        "chains_": Record("chains", chains | {"sites": sites | renamed}),
        "training_": Record("regression_training", training | changes),
    }

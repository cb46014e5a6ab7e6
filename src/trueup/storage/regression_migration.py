"""A regressor from format 2 to format 3, where one record holds the posterior of any solver."""

from typing import Any

import numpy as np

from trueup.storage.records import Record

type Values = dict[str, Any]

_VARIANCES = ("offset", "slopes", "variances", "size")


def kernel_as_terms(old: Values) -> Values:
    """A kernel lists its terms, and leaves out those without variance."""
    terms = [Record("linear_term", {"offset": old["offset"], "slopes": old["slopes"]})]
    if old["effects"].any():
        terms.append(Record("effects_term", {"variances": old["effects"]}))
    if old["matern"]:
        shape = {key: old[key] for key in ("relevance", "smoothness")}
        terms.append(Record("matern_term", {"size": old["matern"]} | shape))
    if old["drift"]:
        terms.append(Record("drift_term", {"size": old["drift"], "rate": old["drift_rate"]}))
    return {"terms": tuple(terms)}


def with_one_posterior(values: Values) -> Values:
    """The same predictions and intervals, from a process, a noise and an error distribution."""
    old, training = values["posterior_"].values, values["training_"].values
    model, labels = old.get("model"), len(training["rows"])
    horizon = Record("horizon", {key: old[key] for key in ("period", "lasting") if key in old})
    parts = _closed_form(old) if model is None else _sampled(old, model.values)
    times = training["points"].values["time"]
    # Only declared times gave blocks, which follow them.
    is_series = np.isfinite(times).any() and any(
        (np.diff(units[np.argsort(times)]) >= 0).all() for units in training["partitions"]
    )
    added = {
        "label_error": np.zeros(labels) if model is None else model.values["label_error"],
        "is_series": bool(is_series),
        "trend": np.zeros(2),
        "noise_shape": np.ones(labels),
    }
    return values | {
        "posterior_": Record(
            "regression_posterior", parts | {"trend": np.zeros(2), "horizon": horizon}
        ),
        "training_": Record("regression_training", training | added),
        "noise_model_": model,
        # Without a noise model, the chains sampled only the fixed kernels.
        "chains_": None if model is None else values["chains_"],
        # Every interval held the prediction, however narrow.
        "errors_": Record("error_distribution", {"errors": values["errors_"], "tail": 0.5}),
    }


def _closed_form(old: Values) -> Values:
    """The tuned kernel came last, and gave the variance in units of each row's noise."""
    size, kernels = old["ratio"] * old["noise"] ** 2, old["kernels"]
    explained = old["explained"] * old["noise"]
    process = _process(
        kernels[-1], size, old["basis"], old["mean"][-1], explained, explained[:, :0]
    )
    noise = _noise(old["noise"], _expansions(kernels, old["log_spread"]), old["spread_range"], 1.0)
    return {
        "process": process,
        "noise": noise,
        "centre": _expansions(kernels[:-1], old["mean"][:-1]),
    }


def _sampled(old: Values, model: Values) -> Values:
    """The weights of features had a mean and a covariance."""
    signal, optimism = model["signal"].values, old["optimism"]
    learnt, axes = np.linalg.eigh(old["size"] ** 2 * np.eye(len(old["mean"])) - old["covariance"])
    roots = optimism * signal["extension"] @ axes * np.sqrt(np.abs(learnt))
    is_learnt, size = learnt >= min(0, learnt.max()), (optimism * old["size"]) ** 2
    mean, explained, added = (
        signal["extension"] @ old["mean"],
        roots[:, is_learnt],
        roots[:, ~is_learnt],
    )
    centre, log_spread = 0.0, []
    if model["spread"] is not None:
        spread, slopes = model["spread"].values, old["spread_slopes"]
        centre = float(np.mean(spread["at_labels"] @ slopes))
        log_spread = _expansions([spread["kernel"]], [spread["extension"] @ slopes])
    limits = tuple(limit + centre for limit in old["spread_range"])
    return {
        "process": _process(signal["kernel"], size, signal["basis"], mean, explained, added),
        "noise": _noise(optimism * old["noise"] * np.exp(-centre), log_spread, limits, 0.0),
        "centre": [],
    }


def _process(
    kernel: Record,
    size: float,
    basis: Record,
    mean: np.ndarray,
    explained: np.ndarray,
    added: np.ndarray,
) -> Record:
    """With ``size`` taken into the kernel, and out of what multiplies it."""
    terms = tuple(
        Record(term.tag, {k: size * v if k in _VARIANCES else v for k, v in term.values.items()})
        for term in kernel.values["terms"]
    )
    scaled = {"coefficients": mean / size, "explained": explained / size, "added": added / size}
    return Record(
        "process", {"kernel": Record("kernel", {"terms": terms}), "basis": basis} | scaled
    )


def _noise(
    size: float, log_spread: list[Record], limits: tuple[float, ...], power: float
) -> Record:
    values = {"size": float(size), "log_spread": log_spread, "limits": limits, "coupling": power}
    return Record("noise", values)


def _expansions(kernels: list[Record], coefficients: np.ndarray | list[np.ndarray]) -> list[Record]:
    return [
        Record("expansion", {"kernel": kernel, "coefficients": own})
        for kernel, own in zip(kernels, coefficients, strict=True)
        if own.any()
    ]

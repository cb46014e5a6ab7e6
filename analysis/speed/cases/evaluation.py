"""Estimates from 200 labels and a pool, and the minimax formulas."""

from functools import partial

import numpy as np

from analysis.speed.case import Case, Work, call, tenfold
from analysis.speed.inputs import FORECASTS, NEWS, Inputs

METRICS = ["accuracy", "log_loss", "brier", "class_share", "precision", "recall"]


def accuracy(inputs: Inputs, rows: int) -> Work:
    return call("evaluate", *inputs.pool(rows), metric="accuracy")


def accuracy_without_covariates(inputs: Inputs, rows: int) -> Work:
    return call("evaluate", None, *inputs.pool(rows)[1:], metric="accuracy")


def squared_error(inputs: Inputs, rows: int) -> Work:
    return call("evaluate", inputs.table(rows), "y", "f0", metric="mse")


def every_metric(inputs: Inputs, rows: int) -> Work:
    return call("evaluate_all", *inputs.pool(rows), metrics=METRICS)


def risk(inputs: Inputs, rows: int) -> Work:
    _, y, f0 = inputs.pool(rows)
    return call("estimate_risk", -np.log(f0), y)


def class_prior(inputs: Inputs, rows: int) -> Work:
    _, y, f0 = inputs.pool(rows)
    return call("estimate_class_prior", y, f0=f0)


def formula(name: str, others: tuple[float, ...], inputs: Inputs, values: int) -> Work:
    return call(f"minimax.{name}", np.geomspace(10, 1e6, values), *others)


FORMULAS = {
    "rate": (0.1, 1, 1),
    "critical_radius": (1, 1),
    "labels_needed": (1, 1),
    "pinsker_bound": (1,),
}
CASES = [
    Case("evaluate, accuracy", accuracy, tenfold(NEWS), "rows"),
    Case("evaluate, accuracy, X=None", accuracy_without_covariates, (NEWS,), "rows"),
    Case("evaluate, MSE", squared_error, tenfold(FORECASTS), "rows"),
    Case("evaluate_all, 15 estimates", every_metric, tenfold(NEWS), "rows"),
    Case("estimate_risk", risk, tenfold(NEWS), "rows"),
    Case("estimate_class_prior", class_prior, tenfold(NEWS), "rows", compiles=True),
    *(
        Case(f"minimax.{name}", partial(formula, name, others), tenfold(100), "values")
        for name, others in FORMULAS.items()
    ),
]

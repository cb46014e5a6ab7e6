"""Estimates from 200 labels and a pool, and the minimax formulas."""

from functools import partial

import numpy as np
import pandas as pd

from analysis.baselines.evaluation import ppi_plus_plus
from analysis.baselines.heads import class_head
from analysis.speed.case import Case, Script, Work, call, tenfold
from analysis.speed.cases.workflow import command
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


def judged(rows: int) -> pd.DataFrame:
    """Five systems' answers with a 0/1 judge, and 300 human labels."""
    rng = np.random.default_rng(0)
    length, system = rng.normal(size=rows), rng.integers(5, size=rows)
    quality = rng.normal(0.2 * system + 0.3 * length)
    table = pd.DataFrame({"length": length, "system": np.take([*"abcde"], system)})
    judge = 1 * (quality + rng.normal(0.2, 0.5, rows) > 0)
    return table.assign(judge=judge, human=pd.Series(1.0 * (quality[:300] > 0)))


def pass_rate(inputs: Inputs, rows: int) -> Work:
    table = judged(rows)
    return call("evaluate", None, table.human.to_numpy(), table.judge.to_numpy(), metric="mean")


def ppi_pass_rate(inputs: Inputs, rows: int) -> Work:
    table = judged(rows)
    judge = table.judge.to_numpy(float)
    return lambda: ppi_plus_plus(table.human.to_numpy()[:300], judge[:300], judge[300:], 0.9)


def ppi_with_head(inputs: Inputs, rows: int) -> Work:
    X, y, f0 = inputs.pool(rows)
    seen, verdicts = ~np.isnan(y), f0.argmax(axis=1)

    def work() -> object:
        expected = class_head(X, f0, y)[np.arange(len(y)), verdicts]
        return ppi_plus_plus(1.0 * (y == verdicts)[seen], expected[seen], expected[~seen], 0.9)

    return work


def coefficients(inputs: Inputs, rows: int) -> Work:
    return call("regress", "human ~ length + system", judged(rows), "judge", family="binomial")


def ranking(inputs: Inputs, rows: int) -> Script:
    table = inputs.file(f"judged-{rows}.csv", lambda path: judged(rows).to_csv(path, index=False))
    options = "--target=human", "--f0=judge", "--by=system", f"--out={inputs.scratch / 'ranking'}"
    return command("evaluate", table, *options)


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
    Case("evaluate, a judge's pass rate", pass_rate, tenfold(20_000), "rows"),
    Case("ppi_py, a judge's pass rate", ppi_pass_rate, tenfold(20_000), "rows", is_peer=True),
    Case("ppi_py with a cross-fitted head", ppi_with_head, (NEWS,), "rows", is_peer=True),
    Case("regress, logistic", coefficients, tenfold(20_000), "rows"),
    Case("trueup evaluate, five systems", ranking, tenfold(20_000), "rows"),
    Case("evaluate, MSE", squared_error, tenfold(FORECASTS), "rows"),
    Case("evaluate_all, 15 estimates", every_metric, tenfold(NEWS), "rows"),
    Case("estimate_risk", risk, tenfold(NEWS), "rows"),
    Case("estimate_class_prior", class_prior, tenfold(NEWS), "rows"),
    *(
        Case(f"minimax.{name}", partial(formula, name, others), tenfold(100), "values")
        for name, others in FORMULAS.items()
    ),
]

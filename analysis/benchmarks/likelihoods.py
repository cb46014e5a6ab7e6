"""Each likelihood's fast fit, checked by simulation-based calibration and against NUTS."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import trueup
from analysis import harness
from analysis.benchmarks.calibration import BINS, KEPT, ranks, summarise
from analysis.harness import Record, Records

LABELS, SIMULATIONS, DRAWS = 60, 200, 500
KINDS = ("count", "binomial", "ordinal", "amount", "student", "censored")
CONTROL = "count, wrong prior (must fail)"
# One kernel, which is not tuned, so that the fit has the prior that the labels are drawn from.
LINEAR = (0, 0, 1, 0)


class Problem:
    """Fixed covariates and f0 for one kind of outcome, and labels drawn from its prior."""

    def __init__(self, kind: str, rng: np.random.Generator) -> None:
        self.kind, self.X, score = kind, rng.normal(size=(LABELS, 2)), rng.normal(size=LABELS)
        self.arguments: Record = {}
        self.settings: Record = {"noise": kind, "threshold": None, "bounds": (None, None)}
        self.size, self.noise, self.f0 = 0.5, None, score
        any_labels = rng.integers(2, size=LABELS) * 1.0
        match kind:
            case "count" | "amount":
                self.size, self.f0 = 1.5, np.exp(1 + score / 2)
            case "binomial":
                self.size, self.f0 = 0.1, expit(score)
                self.arguments["trials"] = rng.integers(1, 20, LABELS)
            case "ordinal":
                self.f0, any_labels = 1 + 4 * expit(score), any_labels + 1
                self.settings["bounds"] = (1, 5)
            case _:
                self.noise = 1.0
                self.settings["noise"] = kind.replace("censored", "normal")
        self.tree = trueup.to_arviz(self.fit(any_labels), SIMULATIONS // 4, random_state=rng)

    def labels(self, number: int) -> np.ndarray:
        return self.tree.prior_predictive.y.values.reshape(-1, LABELS)[number]

    def fit(self, y: np.ndarray, shrink: float = 1.0, **settings: object) -> object:
        prior = trueup.Prior(size=shrink * self.size, noise=self.noise, shape_weights=LINEAR)
        arguments = self.arguments
        if self.kind == "censored":
            y, arguments = y.clip(-0.5), {"censored": -1 * (y < -0.5)}
        model = trueup.ResidualRegressor(prior, missing="none", **self.settings, **settings)
        return model.fit(self.X, y, self.f0, **arguments)


def calibrate(name: str, seed: int) -> Records:
    rng = np.random.default_rng(seed)
    problem = Problem(name.split(",")[0], rng)
    truths = {
        key: np.reshape(draws.values, (SIMULATIONS, -1))[:, 0]
        for key, draws in problem.tree.prior.items()
        if key != "amplitude"
    }
    for number in range(SIMULATIONS):
        model = problem.fit(problem.labels(number), 0.1 if name == CONTROL else 1.0)
        posterior = trueup.to_arviz(model, 10, conditional=True, random_state=rng).posterior
        draws = {key: part.values.reshape(40, -1)[:, 0] for key, part in posterior.items()}
        # Amounts without a zero have no hurdle.
        yield from ranks(name, {k: v[number] for k, v in truths.items() if k in draws}, draws, True)


def beside_nuts(kind: str, seed: int) -> Records:
    problem = Problem(kind, np.random.default_rng(seed))
    for number in range(2):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits = [
                problem.fit(problem.labels(number), inference=each, draws=DRAWS)
                for each in ("auto", "nuts")
            ]
        fast, exact = (m.sample(problem.X, problem.f0, 4000) for m in fits)
        yield {
            "likelihood": kind,
            "mean's distance": np.sqrt(np.mean((fast - exact).mean(0) ** 2 / exact.var(0))),
            "ratio of sds": np.mean(fast.std(0) / exact.std(0)),
            "largest R-hat": fits[1].convergence_.rhat,
        }


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    cases = [(name, options.first_seed + n) for n, name in enumerate([*KINDS, CONTROL])]
    found = harness.run_grid(calibrate, cases, options)
    results = found.groupby(["model", "quantity"], sort=False).apply(summarise).reset_index()
    results = results.drop(columns=["warned", "refused"])
    oracle = harness.run_grid(beside_nuts, cases[:-1], options).groupby("likelihood", sort=False)
    oracle = oracle.agg({"mean's distance": "max", "ratio of sds": "mean", "largest R-hat": "max"})
    text = f"""
# The likelihoods' fast fit

The fast fit is an approximation. These two checks show how close it comes, on {LABELS} labels and a
linear kernel of stated size. They do not check the tuning of kernels.

## Simulation-based calibration

Parameters and labels are drawn from the prior, and fitted by `fit`. If the posterior is right, the
truth's rank among {KEPT} of its draws is uniform, and a 90% interval holds it 90% of the time,
with a standard error of {np.sqrt(0.09 / SIMULATIONS):.2f}. The p-values are chi-squared tests on
{BINS} bins. The control is fitted with a tenth of the true size, to show that the check can fail.

{harness.markdown_table(results)}

## Against NUTS

Two sets of labels for each likelihood. The distance between the two posterior means of a row is
in NUTS's posterior standard deviations: the root mean square over the rows, in the worse set.

{harness.markdown_table(oracle.reset_index())}
"""
    harness.write_report(
        options.out, "likelihoods", text, pd.concat([results, oracle.reset_index()])
    )


if __name__ == "__main__":
    main()

"""The speed that trueup aims for, as checks on the measured figures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.speed.cases import CASES, regression, streaming
from analysis.speed.inputs import FORECASTS, NEWS

type Finding = tuple[str, str, bool]  # the aim, the measured figure, and whether it meets the aim
type Check = Callable[["Target", pd.DataFrame], Finding]


@dataclass(frozen=True)
class Target:
    """A case at one size and its checks. With several peers, the fastest counts."""

    work: str
    case: str
    size: int
    checks: tuple[Check, ...]
    peers: tuple[str, ...] = ()

    @property
    def needs(self) -> list[tuple[str, int]]:
        """The case, and each of its peers however many threads it has."""
        names = [n for peer in self.peers for n in (peer, f"{peer}, one thread") if n in CASES]
        return [(name, self.size) for name in (self.case, *names)]

    def ours(self, results: pd.DataFrame) -> pd.Series:
        return results.loc[self.needs[0]]

    def theirs(self, results: pd.DataFrame) -> pd.DataFrame:
        return results.loc[self.needs[1:]].droplevel("size")


def with_seconds(results: pd.DataFrame) -> pd.DataFrame:
    """Add the time that is compared: the warm one, or the only one of slow work."""
    return results.assign(seconds=results.warm_s.fillna(results.first_s))


def number(value: float) -> str:
    """Three significant digits, and no exponent above a thousandth."""
    return "" if np.isnan(value) else f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def faster(times: float) -> Check:
    def check(target: Target, results: pd.DataFrame) -> Finding:
        ratio = target.theirs(results).seconds.min() / target.ours(results).seconds
        return f"≥ {times:g}× as fast", f"{number(ratio)}×", ratio >= times

    return check


def at_most(times: float) -> Check:
    def check(target: Target, results: pd.DataFrame) -> Finding:
        ratio = target.ours(results).seconds / target.theirs(results).seconds.min()
        return f"≤ {times:g}× as long", f"{number(ratio)}×", ratio <= times

    return check


def within(seconds: float) -> Check:
    def check(target: Target, results: pd.DataFrame) -> Finding:
        taken = target.ours(results).seconds
        return f"≤ {1000 * seconds:g} ms", f"{number(1000 * taken)} ms", taken <= seconds

    return check


def more_draws(times: float) -> Check:
    def check(target: Target, results: pd.DataFrame) -> Finding:
        ours, theirs = target.ours(results), target.theirs(results)
        ratio = ours.score / ours.seconds / (theirs.score / theirs.seconds).max()
        return f"≥ {times:g}× the effective draws a second", f"{number(ratio)}×", ratio >= times

    return check


def under(gigabytes: float, column: str = "process_mb") -> Check:
    def check(target: Target, results: pd.DataFrame) -> Finding:
        peak = target.ours(results)[column] / 1000
        where = "in all" if column == "process_mb" else "beyond the input"
        return f"< {gigabytes:g} GB {where}", f"{peak:.2f} GB", peak < gigabytes

    return check


def error_no_higher(target: Target, results: pd.DataFrame) -> Finding:
    ours, theirs = target.ours(results).score, target.theirs(results).score.min()
    return "error no higher", f"{number(ours)} against {number(theirs)}", ours <= theirs


def near_apricot(target: Target, results: pd.DataFrame) -> Finding:
    share = target.ours(results).score / target.theirs(results).score["apricot"]
    return "≥ 99% of apricot's objective", f"{share:.2%}", share >= 0.99


def no_compilation(target: Target, results: pd.DataFrame) -> Finding:
    count = target.ours(results).score
    return "no compilation for a nearby n", f"{count:.0f}", count == 0


def near_linear(target: Target, results: pd.DataFrame) -> Finding:
    growth = target.ours(results).seconds / results.seconds[target.case, target.size // 10]
    return "≤ 12× the time of a tenth of the pool", f"{number(growth)}×", growth <= 12


FIT, BOUNDS = "ResidualRegressor.fit", "bounds, 200,000 × 2,000 anchors × 384"
PER_FEATURE, ONE_SCALE = ("scikit-learn GP, a scale per feature",), ("scikit-learn GP, one scale",)
TARGETS = [
    Target("fit, 1,000 labels", FIT, 1000, (faster(20),), PER_FEATURE),
    Target("fit, 1,000 labels", FIT, 1000, (faster(1),), ONE_SCALE),
    Target("fit, 200 labels", FIT, 200, (faster(3), no_compilation), PER_FEATURE),
    Target(
        "posterior draws, 200 labels",
        "to_arviz, with the fit",
        200,
        (more_draws(100),),
        ("NumPyro NUTS, marginal GP",),
    ),
    *(
        Target(f"{name}, 300 labels", name, 300, (faster(50),), (f"{name}, NUTS",))
        for name in ("count fit and draws", "ordinal fit and draws")
    ),
    Target("100 other priors, 200 labels", "sensitivity, 100 priors", 200, (at_most(3),), (FIT,)),
    Target(
        "fit, 100,000 labels, 1,000 basis functions",
        f"{FIT}, basis",
        100_000,
        (faster(2), error_no_higher, under(2)),
        ("Nystroem + RidgeCV",),
    ),
    Target(
        "classifier fit, 100,000 labels, 500 basis functions",
        "ResidualClassifier.fit, basis",
        100_000,
        (faster(2), error_no_higher, under(2)),
        ("Nystroem + LogisticRegressionCV",),
    ),
    *(
        Target(
            f"`{method}`, {rows:,} rows, {labels:,} labels",
            f"ResidualRegressor.{method}, {labels:,} labels",
            rows,
            (faster(2), under(1, "peak_mb")),
            (f"scikit-learn GP's mean and sd, {labels:,} labels",),
        )
        for labels, rows in regression.INTERVALS
        for method in ("predict_frame", "predict_interval")
    ),
    Target(
        "classifier fit, 300 labels, 100 classes",
        "ResidualClassifier.fit, 100 classes",
        300,
        (faster(2),),
        ("LogisticRegressionCV, 100 classes",),
    ),
    Target(
        BOUNDS,
        "lipschitz_bounds",
        200_000,
        (faster(2.5),),
        ("chunked NumPy", "faiss, nearest anchor only"),
    ),
    Target(BOUNDS, "lipschitz_bounds", 200_000, (faster(0.75),), ("bare SGEMM",)),
    Target(
        "`evaluate`, a judge alone, 2,000 rows",
        "evaluate, a judge's pass rate",
        2000,
        (within(0.015),),
    ),
    Target(
        "`evaluate` with an embedding, 200 labels",
        "evaluate, accuracy",
        NEWS,
        (faster(2),),
        ("ppi_py with a cross-fitted head",),
    ),
    Target(
        "select 200 of 7,600 × 384",
        "select_labels, 200",
        NEWS,
        (faster(4), near_apricot),
        ("apricot", "ProbCover"),
    ),
    Target(
        "select 1,000 of a million × 384",
        "select_labels, 1,000",
        1_000_000,
        (under(4), near_linear),
    ),
    *(
        Target(f"`{name}`", name, 1, (faster(3),), ("import arviz",))
        for name in ("import trueup", "trueup --help")
    ),
    Target(
        "`trueup run` with its report, 200 labels, 7,648 rows",
        "trueup run, a table",
        FORECASTS,
        (at_most(2),),
        ("a script with the same imports and the per-feature GP",),
    ),
    *(
        Target(f"{case.name}, {case.sizes[0]:,} rows", case.name, case.sizes[0], (under(4),))
        for case in streaming.CASES
    ),
]

"""MSE and CRPS on counts, amounts, ensembles and ratings, beside GLMs and EMOS."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

import trueup
from analysis import harness
from analysis.baselines.outcomes import Rows, covariate_matrix, emos, glm
from analysis.harness import Records

LABELS = (30, 100, 300, 800)
TESTS, DRAWS = 1000, 200
# The peers are told the kind of outcome. trueup reads it from the labels.
KINDS = {
    "england_covid": "count",
    "scotland_lip": "count",
    "singapore_claims": "count",
    "pnw_precip": "amount",
    "innsbruck_tmin": "normal",
    "uci_co_sensor": "normal",
}
OURS = ("trueup", "trueup, normal noise")


def tables(data: Path) -> dict[str, pd.DataFrame]:
    found = {name: pd.read_csv(data / "outcomes" / f"{name}.csv") for name in KINDS}
    for table in found.values():
        for name in table.columns.intersection(["date", "time"]):
            table[name] = pd.to_datetime(table[name])
    found["innsbruck_tmin"].pop("ens_sd")
    ratings = pd.read_csv(data / "judges" / "summeval.csv")
    ratings = ratings.rename(columns={"human_median": "y", "gpt-4o": "f0"})
    for aspect, rows in ratings.groupby("aspect"):
        found[f"summeval_{aspect}"] = rows[["y", "f0", "system", "gemini_pro", "llama-31"]]
    return found


def crps(draws: np.ndarray, y: np.ndarray) -> float:
    """The unbiased estimate from (draws, rows), averaged over the rows."""
    count = len(draws)
    apart = (2 * np.arange(count) - count + 1) @ np.sort(draws, axis=0) / (count * (count - 1))
    return float(np.mean(np.abs(draws - y).mean(axis=0) - apart))


def compare(name: str, table: pd.DataFrame, labels: int, seed: int) -> Records:
    if labels > 0.7 * len(table):
        return
    table = table.iloc[np.concatenate(harness.split(len(table), labels, TESTS, seed))]
    members = list(table.filter(regex=r"^m(_|\d)"))
    X, y, f0 = (
        table.drop(columns=["y", "f0", *members]),
        table.y.to_numpy(float),
        table.f0.to_numpy(float),
    )
    given, kind = table[members].to_numpy() if members else f0, KINDS.get(name, "ordinal")
    forecasts, read = {}, {}
    for method, noise in zip(OURS, ("auto", "normal"), strict=True):
        model = trueup.ResidualRegressor(noise=noise).fit(
            X, harness.masked(y, np.arange(labels)), given
        )
        new = X[labels:], given[labels:]
        forecasts[method] = model.predict(*new), model.sample(*new, DRAWS, "label", seed)
        read[method] = {"read as": model.outcome_.noise, "open": model.gate_.is_open}
    rows = Rows(f0, table[members].std(axis=1).to_numpy(), covariate_matrix(X))
    bare = replace(rows, covariates=rows.covariates[:, :0])
    peers = {"GLM": (glm, rows), "GLM, f0 only": (glm, bare)} | (
        {"EMOS": (emos, bare)} if members else {}
    )
    with warnings.catch_warnings(action="ignore"):
        for method, (peer, each) in peers.items():
            forecasts[method] = peer(kind, y[:labels], each[:labels], each[labels:], DRAWS, seed)
    truth = y[labels:]
    for method, (mean, draws) in forecasts.items():
        low, high = np.quantile(draws, [0.05, 0.95], axis=0, method="inverted_cdf")
        yield (
            {"table": name, "labels": labels, "seed": seed, "method": method}
            | read.get(method, {})
            | {
                "MSE": np.mean((mean - truth) ** 2) / np.mean((f0[labels:] - truth) ** 2),
                "CRPS": crps(draws, truth) / np.mean(np.abs(f0[labels:] - truth)),
                "coverage": np.mean((low <= truth) & (truth <= high)),
            }
        )


def scores(fits: pd.DataFrame, measure: str) -> pd.DataFrame:
    cells = fits.groupby(["table", "labels", "method"], sort=False)[measure].mean().reset_index()
    table = cells.pivot_table(measure, "table", "method", gmean, sort=False)
    best = table.drop(columns=list(OURS)).min(axis=1)
    table = table.assign(
        **{"over the GLM": table.trueup / table.GLM, "over the best peer": table.trueup / best}
    )
    table.loc["geometric mean"] = table.apply(lambda column: gmean(column, nan_policy="propagate"))
    return table.reset_index()


def main() -> None:
    options = harness.whole_run_options(harness.parser(__doc__, seeds=3))
    fits = harness.run_grid(
        compare, harness.grid(tables(options.data), LABELS, harness.seeds(options)), options
    )
    own = fits[fits.method == "trueup"].groupby("table", sort=False)
    read = own.agg(
        **{
            "likelihoods used": (
                "read as",
                lambda s: ", ".join(f"{k} {n}" for k, n in s.value_counts().items()),
            ),
            "gate open": ("open", lambda s: s.astype(float).mean()),
            "90% coverage": ("coverage", "mean"),
        }
    )
    text = f"""
# Counts, amounts, ensembles and ratings

Each table gives {", ".join(map(str, LABELS))} random labels, as far as it has rows, and up to
{TESTS:,} test rows, over {options.seeds} seeds. A figure is the geometric mean over the numbers of
labels. Lower is better.

trueup has its default settings. The peers are told the kind of outcome: negative binomial for
counts, Tweedie for rain, ordered logit for ratings, and otherwise normal. f0 is their offset and a
covariate. "GLM" has all of trueup's covariates too. EMOS is for the two ensembles. The ratings are
the median of SummEval's three raters, with GPT-4o as f0, and the system and two other judges as
covariates.

## MSE over f0's

{harness.markdown_table(scores(fits, "MSE"))}

## CRPS over f0's mean absolute error

{harness.markdown_table(scores(fits, "CRPS"))}

## What trueup did

Intervals for whole numbers hold both of their ends, and so cover more than they state.

{harness.markdown_table(read.reset_index(), 2)}
"""
    harness.write_report(options.out, "outcomes", text, fits)


if __name__ == "__main__":
    main()

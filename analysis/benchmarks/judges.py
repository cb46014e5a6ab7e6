"""Rates, differences, quantiles and coefficients from judges and a few labels, beside ppi_py."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

import trueup
from analysis import harness
from analysis.baselines import evaluation as peers
from analysis.baselines.heads import number_head
from analysis.benchmarks import worth
from analysis.benchmarks.worth import LEVEL
from analysis.harness import Records

PEER, WITH_HEAD = "ppi_py", "ppi_py on a head"
JUDGES = ["gpt-4o", "gemini_flash", "gemini_pro", "llama-31", "gpt-4o-mini", "mistral-v03"]
LABELS = 200
AGREEMENT = {
    "evouna_tq": ["accuracy", "kappa", "f1", "macro_f1", "auc", "precision", "recall", "confusion"],
    "summeval": ["mae", "mse", "correlation", "spearman", "kappa"],
    "pandalm_pairwise": ["win_rate", "strength"],
}

# A cell's name, its truth, and each method's estimate.
type Cells = Iterator[tuple[str, float, dict[str, peers.Estimate]]]


def _ours(found: trueup.RiskEstimate) -> dict[str, peers.Estimate]:
    return {"trueup": (found.value, *found.interval)}


def _hidden(column: pd.Series, labels: int, seed: int) -> pd.Series:
    rows = harness.split(len(column), labels, 0, seed)[0]
    return column.where(np.isin(np.arange(len(column)), rows))


def _means(y: np.ndarray, **predictions: np.ndarray) -> dict[str, peers.Estimate]:
    seen = ~np.isnan(y)
    return {
        k: peers.ppi_plus_plus(y[seen], v[seen], v[~seen], LEVEL) for k, v in predictions.items()
    }


def _predictions(table: pd.DataFrame, y: pd.Series, f0: str) -> dict[str, np.ndarray]:
    own = table[f0].to_numpy(float)
    return {PEER: own, WITH_HEAD: number_head(table.drop(columns=f0), own, y.to_numpy(float))}


def bare_judge(tables: dict[str, pd.DataFrame], seed: int) -> Cells:
    for system, rows in tables["evouna_tq"].groupby("system"):
        for labels in (100, 200, 400):
            y = _hidden(rows.human, labels, seed)
            found = _means(y.to_numpy(), **{PEER: rows.lexical.to_numpy(float)})
            found |= _ours(trueup.evaluate(None, y, rows.lexical, metric="mean"))
            yield f"pass rate of {system}, {labels} labels", rows.human.mean(), found


def differences(tables: dict[str, pd.DataFrame], seed: int) -> Cells:
    """Whole questions are labelled, and the peer gets each question's paired difference."""
    table = tables["evouna_tq"]
    questions = pd.Series(1.0, table.question.unique())
    y = table.human * table.question.map(_hidden(questions, LABELS // 2, seed))
    covariates = table.drop(columns=["human", "question"])
    found = trueup.evaluate(
        covariates, y, "lexical", metric="mean", by="system", groups=table.question
    )
    columns = {"y": y} | _predictions(covariates, y, "lexical")
    wide = table.assign(**columns).pivot(
        index="question", columns="system", values=["human", *columns]
    )
    for first, second in (("gpt4", "gpt35"), ("newbing", "fid"), ("chatgpt", "gpt4")):
        gaps = {
            name: (wide[name][first] - wide[name][second]).to_numpy()
            for name in ["human", *columns]
        }
        truth = gaps.pop("human").mean()
        yield (
            f"{first} less {second}",
            truth,
            _means(**gaps) | _ours(found.difference(first, second)),
        )


def coefficients(tables: dict[str, pd.DataFrame], seed: int) -> Cells:
    from formulaic import model_matrix

    questions = tables["evouna_tq"].drop(columns="question")
    ratings = tables["summeval"][["human_mean", "system", "aspect", *JUDGES]]
    models = [
        (questions, "human", "np.log1p(answer_words)", "lexical", "binomial"),
        (ratings, "human_mean", "aspect", JUDGES[0], "gaussian"),
    ]
    for table, target, terms, f0, family in models:
        y, formula = _hidden(table[target], LABELS, seed), f"{target} ~ {terms}"
        truths = trueup.regress(formula, table, family=family)
        found = trueup.regress(formula, table.assign(**{target: y}), f0, family=family)
        design = model_matrix(terms, table).to_numpy(float)
        theirs = {
            name: peers.ppi_coefficients(design, y.to_numpy(float), each, family, LEVEL)
            for name, each in _predictions(table.drop(columns=target), y, f0).items()
        }
        for place, (ours, truth) in enumerate(zip(found, truths, strict=True)):
            others = {name: each[place] for name, each in theirs.items()}
            yield f"{family}: {ours.metric}", truth.value, others | _ours(ours)


def quantiles(tables: dict[str, pd.DataFrame], seed: int) -> Cells:
    for name in ("seoul_tmax", "esol_solubility"):
        table = tables[name].sample(min(len(tables[name]), 2000), random_state=0)
        y = _hidden(table.y, LABELS, seed)
        predictions = _predictions(table.drop(columns="y"), y, "f0")
        for ours in trueup.evaluate(table.assign(y=y), "y", "f0", metric="quantile", q=[0.5, 0.9]):
            found = {
                k: peers.ppi_quantile(y.to_numpy(), v, ours.q, LEVEL)
                for k, v in predictions.items()
            }
            yield f"{ours.q} quantile of {name}", table.y.quantile(ours.q), found | _ours(ours)


def agreement(tables: dict[str, pd.DataFrame], seed: int) -> Cells:
    """Estimands that ppi_py lacks. The truth is trueup's value with every label."""
    given = {
        "evouna_tq": ("human", "lexical", ["token_recall"], {}),
        "summeval": ("human_mean", JUDGES[0], [], {}),
        "pandalm_pairwise": (
            "human",
            "gpt35",
            ["model_1", "model_2"],
            {"pairs": ("model_1", "model_2")},
        ),
    }
    for name, (target, f0, others, settings) in given.items():
        table, settings = (
            tables[name][[target, f0, *others]],
            settings | {"metrics": AGREEMENT[name]},
        )
        hidden = table.assign(**{target: _hidden(table[target], LABELS, seed)})
        truths, found = (
            trueup.evaluate_all(each, target, f0, scope="table", **settings)
            for each in (table, hidden)
        )
        for ours, truth in zip(found, truths, strict=True):
            yield f"{name}: {ours.name}", truth.value, _ours(ours)


# With how many times as many seeds as the others, since it is quick.
TASKS: dict[str, tuple[Callable[..., Cells], int]] = {
    "a 0/1 judge alone": (bare_judge, 4),
    "differences": (differences, 1),
    "coefficients": (coefficients, 1),
    "quantiles": (quantiles, 1),
    "agreement": (agreement, 1),
}


def one_seed(task: str, tables: dict[str, pd.DataFrame], seed: int) -> Records:
    job, repeats = TASKS[task]
    for repeat in range(repeats):
        for metric, truth, found in job(tables, repeats * seed + repeat):
            yield from worth.judged(found, truth, data=task, metric=metric)


def read(data: Path) -> dict[str, pd.DataFrame]:
    tables = {path.stem: pd.read_csv(path) for path in data.glob("judges/*.csv")}
    return tables | harness.regression_tables(data)


def main() -> None:
    parser = harness.parser(__doc__, seeds=40)
    parser.add_argument("--tasks", nargs="+", default=[*TASKS], choices=TASKS)
    options = parser.parse_args()
    seeds, tables = harness.seeds(options), read(options.data)
    cases = harness.grid(dict.fromkeys(options.tasks, tables), seeds)
    table = worth.cells(harness.run_grid(one_seed, cases, options), baseline="trueup")
    table = table.assign(width=1 / table.width)[["data", "metric", "method", "width", "coverage"]]
    lines = table.groupby(["data", "method"], sort=False).agg(
        **{
            "trueup's width over it": ("width", gmean),
            "at most": ("width", "max"),
            "mean coverage": ("coverage", "mean"),
            "least coverage": ("coverage", "min"),
        }
    )
    text = f"""# Judges and a few labels

Intervals at {LEVEL:.0%} from {LABELS} random labels, against the whole table's value; seeds
{seeds[0]} to {seeds[-1]}. Widths are medians, and their ratios are geometric means over the cells.

- **A 0/1 judge alone:** five systems' pass rates in EVOUNA, with 100 to 400 labels
  and four times the seeds.
- **Differences:** between its systems, with {LABELS // 2} questions labelled for all five.
- **Coefficients:** a logistic regression in EVOUNA and a linear one in SummEval.
- **Quantiles:** the median and the 0.9 quantile of two regression tables.
- **Agreement:** the estimands that ppi_py lacks, on all three judges' tables, with `scope="table"`.

ppi_py gets the judge's output, or a head's: the judge corrected by cross-fitted ridge and extra
trees on the columns that trueup sees.

{harness.markdown_table(lines.reset_index().rename(columns={"data": "task"}))}"""
    harness.write_report(options.out, "judges", text, table)


if __name__ == "__main__":
    main()

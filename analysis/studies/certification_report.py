"""The text, tables and figures of the certification study."""

from pathlib import Path

import pandas as pd

from analysis import harness, presentation

MAX_ERROR, CONFIDENCE = 0.1, 0.9
SELECTIONS = ("greedy ball", "greedy kernel", "k-centre", "random")
EMBEDDING, HEAD, OUTPUT = "forced: embedding", "forced: linear head", "forced: model's output"
AUDITED, TRAINED = "audited", "forced: trained encoder"
MATCHED = "softmax error at its coverage"


def draw(rules: pd.DataFrame, curves: pd.DataFrame, out: Path) -> None:
    pools = rules.pool.nunique()
    with presentation.panels(out / "certification.png", 2, pools) as grid:
        for row, method in zip(grid, (EMBEDDING, OUTPUT), strict=True):
            parts = rules[rules.method == method].groupby("pool")
            for axes, (name, part) in zip(row, parts, strict=True):
                presentation.error_bars(axes, part, "budget", "coverage", by="selection")
                axes.set(title=f"{name}\n{method}", xlabel="labels, % of the pool")
    curves = curves[curves.selection.isin(["greedy ball", "random"])]
    curves = curves[curves.budget == curves.budget.max()]
    with presentation.panels(out / "certification_curves.png", 2, pools) as grid:
        cells = curves.groupby(["selection", "pool"])
        for axes, ((selection, name), part) in zip(grid.flat, cells, strict=True):
            for method, line in part.groupby("method", sort=False):
                points = line.groupby("curve")
                means = points[["coverage", "error"]].mean()
                # Sets shrink to one label and then to none, so their points make no line.
                style = {"conformal singleton": "o", "margin": "--"}.get(method, "-")
                axes.errorbar(
                    *means.T.to_numpy(), points.error.sem(), fmt=style, ms=3, label=method
                )
            axes.set(title=f"{name}, {selection}", xlabel="coverage", ylabel="selective error")
            axes.set(xlim=(0, 1.02), ylim=(0, None))


def over_pools(rules: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """For each seed, the mean coverage, and the error among all the rows that the pools kept."""
    rules = rules.assign(wrong=(rules.coverage * rules.error).fillna(0))
    means = rules.groupby([*keys, "seed"], sort=False)[["coverage", "wrong"]].mean()
    return means.assign(error=means.wrong / means.coverage).reset_index()


def by_budget(runs: pd.DataFrame, value: str, rows: list[str]) -> str:
    return presentation.mean_table(
        runs.assign(budget=runs.budget.map("{:g}%".format)), value, rows, "budget"
    )


def against_random(rules: pd.DataFrame, method: str) -> str:
    coverage = rules[rules.method == method].pivot_table(
        "coverage", ["pool", "budget", "seed"], "selection"
    )
    counts = []
    for selection in SELECTIONS[:-1]:
        signs = presentation.clear_signs(
            (coverage[selection] - coverage.random).groupby(["pool", "budget"])
        )
        counts.append(
            f"{selection} covers more in {(signs > 0).sum()}, less in {(signs < 0).sum()}"
        )
    return (
        f"- “{method}” against random labels, in {len(signs)} cells: {presentation.listed(counts)}."
    )


def findings(rules: pd.DataFrame) -> str:
    def span(method: str) -> str:
        runs = rules[rules.method == method]
        coverage = runs.groupby(["pool", "budget", "selection"]).coverage.mean()
        wrong = (runs.coverage * runs.error).groupby(runs.pool).sum()
        errors = wrong / runs.groupby("pool").coverage.sum()
        return (
            f"- “{method}” covers {coverage.min():.1%} to {coverage.max():.1%} of rows. By pool, "
            f"{errors.min():.1%} to {errors.max():.1%} of all that it keeps is wrong."
        )

    forced = rules[rules.method == OUTPUT]
    excess = (forced.error - forced[MATCHED]).groupby(forced.seed).mean()
    audits = rules[rules.method == AUDITED]
    idle = audits.groupby("budget").coverage.max().loc[lambda most: most == 0].index
    return f"""{"\n".join(map(span, (EMBEDDING, HEAD, OUTPUT)))}
- The error of “{OUTPUT}” less that of as many rows ranked by softmax is
  {presentation.plus_minus(excess)}.
{against_random(rules, EMBEDDING)}
{against_random(rules, OUTPUT)}
- The audit accepts something in {(audits.coverage > 0).sum()} of {len(audits)} runs, and exceeds
  its bound in {(audits.error > MAX_ERROR).sum()}. Budgets at which it never accepts a row:
  {presentation.listed(f"{budget:g}%" for budget in idle)}."""


def paper_section(rules: pd.DataFrame, trained: pd.DataFrame) -> str:
    name = trained.pool.iloc[0]
    frozen = rules[(rules.pool == name) & (rules.method == EMBEDDING)]

    def greedy(runs: pd.DataFrame) -> str:
        runs = runs[runs.selection == "greedy ball"]
        means = runs.groupby("budget").coverage.mean()
        error = runs.error.mean()
        return f"{means.min():.2%} to {means.max():.2%} of rows, {error:.1%} of them wrongly"

    return f"""
The paper reports a coverage of 0.80 to 0.85 on CIFAR-10, with greedy selection and an encoder
trained on CIFAR-10. Our cifar10 embedding is a frozen SigLIP, not fitted to these classes, and our
margins, constants and radius are trueup's defaults, which may not be the paper's. On {name}, greedy
ball cover forces {greedy(frozen)}.

To see what the encoder is worth, we fit a linear discriminant projection to the true classes of a
fifth of the rows, scale its output to unit length, and select and certify among the others
({trained.seed.nunique()} seeds). Those labels are outside the budget. Greedy ball cover then forces
{greedy(trained)}.

{by_budget(trained, "coverage", ["selection"])}"""


def write(out: Path, runs: pd.DataFrame, trained: pd.DataFrame, rows: int) -> None:
    rules, curves = runs[runs.curve.isna()], runs[runs.curve.notna()]
    draw(rules, curves, out)
    keys = ["method", "selection"]
    means = over_pools(rules, [*keys, "budget"])
    order = {method: place for place, method in enumerate(rules.method.unique())}
    means = means.sort_values("method", key=lambda names: names.map(order), kind="stable")
    broken = rules.assign(broken=1.0 * (rules.error > MAX_ERROR))
    broken = broken.groupby(["method", "budget", "seed"], sort=False).broken.mean().reset_index()
    text = f"""
# Certification

This follows Khosravani (arXiv 2605.02611). Each of seeds {runs.seed.min()} to {runs.seed.max()}
samples {rows:,} rows of a pool ({", ".join(runs.pool.unique())}) and labels a share of them.
Coverage is the share of the other rows that a rule keeps, and selective error is the error among
those. Selection sees only the embedding; ball cover is the paper's, and kernel cover is trueup's
default. Bars and ± are standard errors over the seeds, whose samples overlap. A cell is one pool at
one budget, and more or less means by two standard errors.

| rule | keeps the rows that |
| --- | --- |
| {EMBEDDING} | `certify` forces, with its default margins |
| {HEAD} | it forces with the margins and constants of a logistic regression on the labels |
| {OUTPUT} | it forces when a row is `ResidualClassifier`'s vector of probabilities |
| softmax, margin | pass a cut that gives that model {MAX_ERROR:.0%} error out of fold |
| conformal singleton | have one label in a {1 - MAX_ERROR:.0%} set, calibrated out of fold |
| {AUDITED} | `SelectiveClassifier` accepts when half of the budget is a random audit |

Only the audit bounds the selective error: at {MAX_ERROR:.0%}, with {CONFIDENCE:.0%} confidence.
Selected labels are not exchangeable with the pool, though the cuts and conformal sets assume it.
The anchors in the model's output are its own training rows.

## Findings

{findings(rules)}

![Forced coverage against the label budget](certification.png)

## Risk-coverage curves at a budget of {runs.budget.max():g}%

The forced curve raises the Lipschitz constant from 1, and the conformal one varies the sets' level.
Softmax and margin are measured at each tenth of coverage, and joined by straight lines.

![Selective error against coverage](certification_curves.png)

## How this differs from the paper
{paper_section(rules, trained)}

## Share of runs with a selective error above {MAX_ERROR:.0%}

{by_budget(broken, "broken", ["method"])}

## Coverage, averaged over the pools

{by_budget(means, "coverage", keys)}

## Selective error, over all the pools' kept rows

{by_budget(means, "error", keys)}
"""
    cases = ["pool", "budget", "selection", "method", "curve"]
    cells = pd.concat([runs, trained]).groupby(cases, sort=False, dropna=False)
    results = cells[["coverage", "error", MATCHED]].agg(["mean", "sem"])
    results.columns = [
        name + ", standard error" * (kind == "sem") for name, kind in results.columns
    ]
    harness.write_report(out, "certification", text, results.reset_index())

"""How much variance a risk rewrite removes, and what a wrong or uncertain class prior costs."""

import itertools
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import logit, ndtri

import trueup
from analysis import harness, presentation
from analysis.baselines.rewrite import Design, rewritten_risk
from analysis.harness import Records

EACH, DRAWS, LOSSES = 30, 500, ("zero-one", "cross-entropy")
SHARES, POOLS = (0.5, 0.3, 0.1), (100, 1000, 10_000)
SHARE, POOL = 0.3, 1000
STATED, STRENGTHS, DOUBT = (0.15, 0.25, 0.3, 0.35, 0.45), (5, 20, 100, 1000), 20
FREE, ENDLESS = "PNU, any weight", "general, endless pool"
CERTAIN, DOUBTING = "trueup, shares as exact", "trueup, in doubt"


@dataclass(frozen=True)
class Setting:
    """Two unit Gaussians at ±1, and the Bayes classifier for a positive class of this share.

    The estimators are told the ``stated`` share. In the "uncertain" study the true share is drawn
    from a Dirichlet prior of this ``strength``; in the "wrong" one only trueup's doubt has it.
    """

    study: str
    loss: str
    share: float
    pool: int
    stated: float
    strength: float = np.inf

    def losses(self, x: np.ndarray) -> np.ndarray:
        against = np.outer(2 * x + logit(self.share), [1, -1])
        return 1.0 * (against > 0) if self.loss == "zero-one" else np.logaddexp(0, against)


@cache
def true_design(setting: Setting) -> Design:
    """The moments by quadrature, with the stated shares."""
    noise = ndtri((np.arange(200_000) + 0.5) / 200_000)
    losses = np.array([setting.losses(noise + centre) for centre in (-1, 1)])
    covariances = np.array([np.cov(each.T) for each in losses])
    shares = np.array([1 - setting.stated, setting.stated])
    return Design(losses.mean(axis=1), covariances, shares, EACH, setting.pool)


def oracle_rules(design: Design) -> dict[str, np.ndarray]:
    return {
        "supervised": np.zeros(2),
        "PNU": design.pnu(),
        FREE: design.pnu(-np.inf, np.inf),
        "general": design.general(),
        ENDLESS: replace(design, pool=np.inf).general(),
    }


def one_draw(setting: Setting, rng: np.random.Generator) -> Records:
    design, share = true_design(setting), setting.share
    if setting.study == "uncertain":
        share = rng.dirichlet(setting.strength * design.shares)[1]
    y = np.append(np.repeat([0, 1], EACH), np.full(setting.pool, np.nan))
    classes = np.where(np.isnan(y), rng.random(len(y)) < share, y)
    losses = setting.losses(2 * classes - 1 + rng.normal(size=len(y)))
    truth = np.array([1 - share, share]) @ np.diag(design.means)

    for method, rule in oracle_rules(design).items():
        yield {"method": method, "error": rewritten_risk(losses, y, design.shares, rule) - truth}
    priors = {CERTAIN: trueup.ClassPrior.known(design.shares)}
    if setting.study != "known":
        priors[DOUBTING] = trueup.ClassPrior.dirichlet(setting.strength * design.shares)
    for method, prior in priors.items():
        found = trueup.estimate_risk(losses, y, sampling="by_class", class_prior=prior)
        yield {
            "method": method,
            "error": found.value - truth,
            "coverage": float(found.interval[0] <= truth <= found.interval[1]),
            "shift flagged": float(found.shifted),
        }


def simulate(setting: Setting, draws: int, seed: int) -> Records:
    """Each method's mean squared error, and its ratio to the supervised one on the same draws."""
    rng = np.random.default_rng([seed, *repr(setting).encode()])
    runs = pd.DataFrame([record for _ in range(draws) for record in one_draw(setting, rng)])
    supervised = runs.error[runs.method == "supervised"].to_numpy() ** 2
    design = true_design(setting)
    rules = oracle_rules(design)
    for method, part in runs.groupby("method", sort=False):
        squares = part.error**2
        ratio = squares.mean() / supervised.mean()
        record = vars(setting) | {"method": method} | part.drop(columns="method").mean().to_dict()
        record["bias"] = record.pop("error")
        record |= {"1000 × MSE": 1000 * squares.mean(), "1000 × MSE error": 1000 * squares.sem()}
        # The delta method for a ratio of paired means.
        spread = (squares - ratio * supervised).sem() / supervised.mean()
        record |= {"ratio": ratio, "ratio error": spread}
        if setting.study == "known" and method in rules:
            record["exact"] = design.variance(rules[method]) / design.variance(rules["supervised"])
        yield record


def draw(results: pd.DataFrame, out: Path) -> None:
    def lines(axes: Axes, part: pd.DataFrame, x: str, y: str) -> None:
        for method, line in part.groupby("method", sort=False):
            if y == "ratio" and method != CERTAIN:
                axes.errorbar(line[x], line.exact, label=method)
            else:
                axes.errorbar(line[x], line[y], line[f"{y} error"], marker=".", label=method)

    known = results[results.study == "known"]
    with presentation.panels(out / "risk_rewrite.png", len(LOSSES), known.share.nunique()) as grid:
        cells = known.groupby(["loss", "share"], sort=False)
        for axes, ((loss, share), part) in zip(grid.flat, cells, strict=True):
            lines(axes, part, "pool", "ratio")
            axes.set(title=f"{loss}, share {share}", xlabel="pool rows", xscale="log")
            axes.set(ylabel="variance ratio")
    with presentation.panels(out / "risk_rewrite_priors.png", len(LOSSES), 2) as grid:
        for (left, right), loss in zip(grid, LOSSES, strict=True):
            part = results[(results.loss == loss) & ~results.method.isin([FREE, ENDLESS])]
            lines(left, part[part.study == "wrong"], "stated", "1000 × MSE")
            lines(right, part[part.study == "uncertain"], "strength", "1000 × MSE")
            left.set(title=f"{loss}, wrong prior", xlabel="stated share", ylabel="1000 × MSE")
            right.set(title=f"{loss}, uncertain prior", xlabel="Dirichlet strength", xscale="log")


def with_error(results: pd.DataFrame, name: str, digits: int) -> pd.Series:
    pairs = zip(results[name], results[f"{name} error"], strict=True)
    return pd.Series([f"{a:.{digits}f} ± {b:.{digits}f}" for a, b in pairs], results.index)


def known_section(known: pd.DataFrame) -> str:
    keys = ["loss", "share", "pool"]
    exact = known.pivot_table("exact", keys, "method", sort=False).drop(columns="supervised")
    ours = known[known.method == CERTAIN].set_index(keys)
    table = exact.assign(trueup=with_error(ours, "ratio", 3), coverage=ours.coverage)
    gain = (exact.PNU - exact.general).groupby("loss").max()
    balanced = exact.loc[("cross-entropy", 0.5, POOL)]
    checked = known[known["ratio error"] > 1e-6].dropna(subset="exact")
    straying = ((checked.ratio - checked.exact) / checked["ratio error"]).abs()
    cost = ours.ratio - known[known.method == "general"].set_index(keys).ratio
    losing = ours.index[ours.ratio - 2 * ours["ratio error"] > 1]
    return f"""
## Known class shares

Figures are variances over the supervised one. Those of the oracle rules are exact, and their
simulated values stray by at most {straying.max():.1f} standard errors in {len(checked)} checks.
trueup's is a simulated mean squared error.

![Variance ratios against the size of the pool](risk_rewrite.png)

- The paper reports no gain over PNU for a symmetric loss. Here the general family's largest gain
  over PNU is {gain["zero-one"]:z.3f} for zero-one loss and {gain["cross-entropy"]:.3f} for
  cross-entropy.
- It reports 0.883 against PNU's 0.953 in one balanced cross-entropy setting with 1,000 unlabelled
  rows. Our balanced setting with {POOL:,} gives {balanced.general:.3f} against {balanced.PNU:.3f},
  or {balanced[FREE]:.3f} if PNU's weight on the PU or NU risk may leave [0, 1] ("any weight").
  The paper's full set-up is unknown to us, so only the pattern can be compared.
- Coefficients meant for an endless pool reach a ratio of {exact[ENDLESS].max():.3f} at worst.
- Fitting the coefficients costs trueup {cost.mean():.3f} on average against the general oracle,
  and {cost.max():.3f} at most. Settings (loss, share, pool) where it is worse than supervised by
  two standard errors: {presentation.listed(", ".join(map(str, cell)) for cell in losing)}.
- Its 90% intervals cover {ours.coverage.min():.0%} to {ours.coverage.max():.0%}, and least at
  {", ".join(map(str, ours.coverage.idxmin()))}.

{harness.markdown_table(table.reset_index())}
"""


def prior_section(part: pd.DataFrame, by: str) -> str:
    part = part[~part.method.isin([FREE, ENDLESS])].assign(**{by: part[by].map("{:g}".format)})
    keys = ["loss", by]
    cells = part.assign(cell=with_error(part, "1000 × MSE", 2))
    table = cells.pivot_table("cell", keys, "method", aggfunc="first", sort=False)
    findings = []
    for method, rows in part[part.method != "supervised"].groupby("method", sort=False):
        worse = (rows.ratio - 2 * rows["ratio error"] > 1).sum()
        text = (
            f"- {method}: {rows.ratio.min():.2f} to {rows.ratio.max():.2f} times the supervised "
            f"error, and worse by two standard errors in {worse} of {len(rows)} settings."
        )
        if rows.coverage.notna().all():
            text += (
                f" Its 90% intervals cover {rows.coverage.min():.0%} to {rows.coverage.max():.0%}; "
                f"its shift test fails in up to {rows['shift flagged'].max():.0%} of draws."
            )
        findings.append(text)
    return f"{'\n'.join(findings)}\n\n{harness.markdown_table(table.reset_index())}"


def report(results: pd.DataFrame, draws: int) -> str:
    known, wrong, uncertain = (results[results.study == s] for s in ("known", "wrong", "uncertain"))
    return f"""
# Risk rewrite: variance and class priors

This follows Hirose, Irobe and Kanamori (UAI 2026). The task is to estimate the risk of the Bayes
classifier for two unit Gaussians at ±1, from {EACH} labels of each class and a pool. Each setting
has {draws:,} draws; ± is a Monte Carlo standard error, and that of a 90% coverage is
{np.sqrt(0.09 / draws):.3f}. PNU and the general family are oracles, given the best coefficients for
the true moments and the stated shares. trueup is `estimate_risk`, which must fit its own.
[Training](risk_rewrite_training.md) and [real pools](class_prior.md) have their own reports.
{known_section(known)}
## A wrong prior

The positive share is {SHARE} and the pool has {POOL:,} rows, but every method is told another
share. In doubt, trueup gets it as the mean of a Dirichlet prior of strength {DOUBT}. When trueup's
shift test fails, it returns the supervised value with the loss's whole range as its interval,
which counts as covering. The tables hold 1000 × MSE.

![Mean squared error under wrong and uncertain priors](risk_rewrite_priors.png)

{prior_section(wrong, "stated")}

## An uncertain prior

The true share is drawn afresh from a Dirichlet prior with mean {SHARE}. In doubt, trueup is given
that prior; every other method takes its mean as exact.

{prior_section(uncertain, "strength")}
"""


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    every = (SHARES, POOLS, STATED, STRENGTHS)
    shares, pools, stated, strengths = ([0.5], [POOL], [0.25], [20]) if options.quick else every
    settings = []
    for loss in LOSSES:
        settings += [Setting("known", loss, s, n, s) for s, n in itertools.product(shares, pools)]
        settings += [Setting("wrong", loss, SHARE, POOL, share, DOUBT) for share in stated]
        settings += [Setting("uncertain", loss, SHARE, POOL, SHARE, s) for s in strengths]
    draws = 10 if options.quick else DRAWS
    cases = [(setting, draws, options.first_seed) for setting in settings]
    results = harness.run_grid(simulate, cases, options)
    draw(results, options.out)
    harness.write_report(options.out, "risk_rewrite", report(results, draws), results)


if __name__ == "__main__":
    main()

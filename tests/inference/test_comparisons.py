"""Differences, ranks, pairwise verdicts, and several judges and raters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import ttest_rel
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa
from statsmodels.stats.proportion import confint_proportions_2indep

from tests.inference.simulated import at_least, covers, hide, width
from trueup import InputError, evaluate, evaluate_all


def systems(rng, means, questions=300, labelled=60):
    """Scores of several systems on shared questions, some of which are labelled whole."""
    question, system = np.divmod(np.arange(questions * len(means)), len(means))
    y = (
        np.take(means, system)
        + 2 * rng.normal(size=questions)[question]
        + rng.normal(size=len(system))
    )
    given = {"by": np.take([*"abcdef"], system), "groups": question, "metric": "mean"}
    return np.where(question < labelled, y, np.nan), y + rng.normal(size=len(y)), given


def test_a_difference_matches_the_paired_t_interval_and_newcombes():
    y, _, given = systems(np.random.default_rng(0), [0.5, 0], 200, 200)
    found = evaluate(None, y, **given).difference("a", "b")
    paired = ttest_rel(y[::2], y[1::2]).confidence_interval(0.9)
    assert found.interval == pytest.approx(tuple(paired), abs=0.01)
    assert found.name == "mean of a less that of b"
    passes = 1 * np.append(np.arange(70) < 56, np.arange(80) < 48)
    found = evaluate(None, passes, metric="mean", by=np.arange(150) >= 70).difference(False, True)
    newcombe = confint_proportions_2indep(56, 70, 48, 80, method="newcomb", alpha=0.1)
    assert found.interval == pytest.approx(newcombe, abs=1e-3)


def test_differences_cover_and_ranks_hold_jointly():
    rng, records = np.random.default_rng(1), []
    for _ in range(150):
        y, f0, given = systems(rng, [1.5, 0, 0, 0])
        found = evaluate(None, y, f0, **given)
        ranks, gap = found.ranks(), found.difference("a", "b")
        tied = ranks.loc[[*"bcd"]]
        holds = ((tied.best <= 2) & (tied.worst == 4)).all()
        records.append((covers(gap, 1.5), holds, ranks.worst["a"] == 1, width(gap.interval)))
    covered, holds, is_first, widths = np.mean(records, axis=0)
    assert at_least(0.9, 150) <= covered <= 0.97 and holds >= 0.9 and is_first > 0.95
    assert widths < width(found.get(slice="a").labels_only_interval)


def test_systems_that_have_always_agreed_may_still_differ():
    passes = np.repeat(np.arange(50) % 2, 2)
    found = evaluate(None, passes, metric="mean", by=np.arange(100) % 2, groups=np.arange(100) // 2)
    low, high = found.difference(0, 1).interval
    assert low < -0.02 and high > 0.02 and found.ranks().worst.tolist() == [2, 2]


def test_a_slice_without_labels_could_have_any_rank():
    y, f0, given = systems(np.random.default_rng(2), [3, 0, 0])
    found = evaluate(None, np.where(given["by"] == "c", np.nan, y), f0, **given)
    assert found.ranks().loc["c", ["best", "worst"]].tolist() == [1, 3]
    gap = found.difference("a", "c")
    assert np.isnan(gap.value) and "No random label" in " ".join(gap.notes)
    with pytest.raises(InputError, match="no slice 'z'"):
        found.difference("a", "z")
    with pytest.raises(InputError, match="by="):
        evaluate_all(None, y, f0, metrics=["mean", "mse"]).ranks()


STRENGTHS = pd.Series([0.8, 0.0, -0.2, -0.6], [*"wxyz"])


def matches(rng, rows):
    first, step = rng.integers(4, size=rows), rng.integers(1, 4, size=rows)
    table = pd.DataFrame(
        {"one": STRENGTHS.index[first], "two": STRENGTHS.index[(first + step) % 4]}
    )
    chance = expit(STRENGTHS[table.one].to_numpy() - STRENGTHS[table.two].to_numpy())
    score = rng.binomial(2, chance)
    seen = np.where(rng.random(rows) < 0.8, score, 2)
    words = np.array(["second", "tie", "first"], dtype=object)
    return table.assign(human=words[score], judge=words[seen]), score / 2


def test_strengths_are_a_logistic_regression_and_win_rates_count_ties_half():
    table, score = matches(np.random.default_rng(3), 400)
    given = {"metrics": ["strength", "win_rate"], "pairs": ("one", "two")}
    found = evaluate_all(table, "human", **given)
    signs = pd.get_dummies(table.one, dtype=float) - pd.get_dummies(table.two, dtype=float)
    fit = sm.GLM(score, signs.iloc[:, 1:], sm.families.Binomial()).fit(cov_type="HC0")
    expected = np.append(0, fit.params)
    assert found.ranks("strength").value[[*"wxyz"]].tolist() == pytest.approx(
        expected - expected.mean()
    )
    gap = found.difference("x", "w", "strength")
    assert gap.standard_error == pytest.approx(fit.bse["x"], rel=0.01)
    own = np.append(score[table.one == "w"], 1 - score[table.two == "w"])
    assert found.get("win_rate", slice="w").value == pytest.approx(own.mean())
    winners = table.one.where(score == 1, table.two).mask(score == 0.5, "tie")
    for verdicts in (winners, score):
        again = evaluate_all(table.assign(human=verdicts), "human", **given)
        assert [each.value for each in again] == pytest.approx([each.value for each in found])
    with pytest.raises(InputError, match=r"Row 0 has the verdict 'odd'"):
        evaluate_all(
            table.assign(human=table.human.mask(table.index == 0, "odd")), "human", **given
        )


@pytest.mark.long
def test_strengths_cover_with_a_biased_judge_and_gain_from_it():
    rng, records = np.random.default_rng(4), []
    for _ in range(25):
        table, _ = matches(rng, 700)
        table["human"] = table.human.where(table.index < 150)
        found = evaluate(table, "human", "judge", metric="strength", pairs=("one", "two"))
        records += [(covers(e, STRENGTHS[e.slice]), e.effective_labels / e.n_labels) for e in found]
    covered, worth = np.mean(records, axis=0)
    assert covered >= at_least(0.9, 100) and worth > 1.3


def test_several_judges_are_all_controls_and_each_gets_its_agreement():
    rng = np.random.default_rng(5)
    y = rng.normal(size=3000)
    table = pd.DataFrame({name: y + rng.normal(size=3000) for name in "abcd"}).assign(
        y=hide(y, 200)
    )
    one = evaluate(table[["a", "y"]], "y", "a", metric="mean")
    results = evaluate_all(table, "y", "a", metrics=["mean", "mse"], versus=[*"bcd"])
    assert width(results.get("mean").interval) < 0.8 * width(one.interval)
    assert covers(results.get("mse", versus="c"), np.mean((table.a - y) ** 2 - (table.c - y) ** 2))
    correlations = results.agreement.query("metric == 'correlation'").set_index("judge").value
    assert correlations.to_dict() == pytest.approx(dict.fromkeys("abcd", 0.5**0.5), abs=0.08)
    named = evaluate(None, table.y, table.a, metric="mean", versus={k: table[k] for k in "bcd"})
    assert named.interval == pytest.approx(results.get("mean").interval)


def test_raters_are_combined_and_their_agreement_is_fleiss_kappa():
    rng = np.random.default_rng(6)
    truth = rng.random(600) < 0.6
    votes = truth[:, None] ^ (rng.random((600, 4)) < 0.1)
    table = pd.DataFrame(np.where(votes, "pass", "fail"), columns=["judge", "r1", "r2", "r3"])
    table.loc[150:, ["r1", "r2", "r3"]] = None
    found = evaluate_all(table, ["r1", "r2", "r3"], "judge", metrics=["accuracy"])
    majority = votes[:150, 1:].sum(axis=1) >= 2
    assert found.get().labels_only == pytest.approx(np.mean(majority == votes[:150, 0]))
    kappas = found.agreement.query("metric == 'kappa'").set_index("judge").value
    assert list(kappas.index) == ["judge", "the raters, with one another"]
    assert kappas.iloc[1] == pytest.approx(fleiss_kappa(aggregate_raters(votes[:150, 1:])[0]))

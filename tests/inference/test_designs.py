"""Labels drawn with unequal chances or by strata, and figures for the table itself."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.inference.simulated import at_least, covers, hide, width
from trueup import InputError, evaluate


def judged(rng, rows=1500):
    """Passes, a judge's probability that is too bold, and its verdicts."""
    score = rng.normal(1, 1.5, rows)
    return 1.0 * (rng.random(rows) < expit(score)), expit(2 * score), 1.0 * (score > 0)


PASS_RATE = judged(np.random.default_rng(99), 3_000_000)[0].mean()


def test_unequal_chances_give_unbiased_estimates_that_cover():
    rng, records = np.random.default_rng(0), []
    for _ in range(250):
        y, f0, _ = judged(rng)
        chance = 0.03 + 0.25 * (1 - f0)
        labels = np.where(rng.random(len(y)) < chance, y, np.nan)
        found = evaluate(None, labels, f0, metric="mean", probability=chance)
        records.append((covers(found, PASS_RATE), found.value, found.standard_error, found.shifted))
    covered, values, errors, shifted = np.transpose(records)
    assert at_least(0.9, 250) <= covered.mean() <= 0.95 and shifted.sum() <= 2
    assert abs(values.mean() - PASS_RATE) < 3 * values.std() / np.sqrt(250)
    assert np.mean(errors**2) == pytest.approx(values.var(), rel=0.25)
    assert evaluate(None, labels, f0, metric="mean").shifted
    assert evaluate(None, labels, f0, metric="mean", probability=chance[::-1]).shifted


def by_verdict(rng, y, verdicts, counts):
    rows = [
        rng.choice(np.flatnonzero(verdicts == k), n, replace=False) for k, n in enumerate(counts)
    ]
    return np.where(np.isin(np.arange(len(y)), np.concatenate(rows)), y, np.nan)


def test_strata_give_the_textbook_estimate_and_variance():
    rng = np.random.default_rng(1)
    y, _, verdicts = judged(rng)
    labels = by_verdict(rng, y, verdicts, [120, 60])
    found = evaluate(None, labels, metric="mean", strata=verdicts, scope="table")
    each = pd.Series(labels).groupby(verdicts).agg(["mean", "var", "count", "size"])
    shares = each["size"] / len(y)
    variance = shares**2 * each["var"] / each["count"] * (1 - each["count"] / each["size"])
    assert found.labels_only == pytest.approx(shares @ each["mean"])
    assert found.standard_error**2 == pytest.approx(variance.sum(), rel=0.02)


def test_equal_counts_for_each_verdict_are_taken_as_strata_and_unequal_ones_are_not():
    rng, covered = np.random.default_rng(2), []
    for _ in range(150):
        y, _, verdicts = judged(rng)
        found = evaluate(None, by_verdict(rng, y, verdicts, [100, 100]), verdicts, metric="mean")
        covered.append(covers(found, PASS_RATE))
    assert at_least(0.9, 150) <= np.mean(covered) <= 0.97 and "taken as strata" in found.notes[0]
    unequal = evaluate(None, by_verdict(rng, y, verdicts, [130, 70]), verdicts, metric="mean")
    assert unequal.shifted and "strata" in unequal.notes[0]


@pytest.mark.parametrize("drawn", ["rows", "rows of groups", "whole groups"])
def test_the_tables_own_figure_is_covered_at_the_level(drawn):
    rng, groups, covered = np.random.default_rng(3), np.arange(400) // 5, []
    f0 = rng.normal(size=400)
    y = f0 + rng.normal(size=80)[groups] + rng.normal(size=400)
    for _ in range(200):
        keys = rng.permutation(80)[groups] * 5 if drawn == "whole groups" else rng.permutation(400)
        settings = {"scope": "table", "groups": None if drawn == "rows" else groups}
        found = evaluate(None, np.where(keys < 240, y, np.nan), f0, metric="mean", **settings)
        covered.append(covers(found, y.mean()))
    assert at_least(0.9, 200) <= np.mean(covered) <= 0.96


def test_a_table_that_is_nearly_all_labelled_is_nearly_known():
    rng = np.random.default_rng(4)
    y = rng.normal(160, 140, 313)
    own, population = (
        evaluate(None, hide(y, 312), metric="mean", scope=s) for s in ("table", "population")
    )
    assert width(own.interval) < 0.1 * width(population.interval)
    assert evaluate(None, y, metric="mean", scope="table").interval == pytest.approx([y.mean()] * 2)


def test_a_slice_with_three_labels_gets_a_figure_from_a_model_that_says_so():
    rng, slices, covered = np.random.default_rng(5), np.arange(600) % 40 == 0, []
    for _ in range(150):
        f0 = rng.normal(size=600) * 3
        y = f0 + 2 * slices + rng.normal(size=600)
        found = evaluate(None, hide(y, 120), f0, metric="mean", by=slices).get(slice=True)
        covered.append(covers(found, 2))
    assert found.n_labels == 3 and "rests on a model" in found.notes[0]
    assert np.mean(covered) >= at_least(0.9, 150) and width(found.interval) < 5


def test_the_worth_and_the_labels_needed_follow_from_the_printed_widths():
    y, f0, _ = judged(np.random.default_rng(6), 20_000)
    found = evaluate(None, hide(y, 200), f0, metric="mean")
    implied = 200 * (width(found.labels_only_interval) / width(found.interval)) ** 2
    assert found.effective_labels == pytest.approx(implied) and implied > 230
    more = found.labels_needed(0.04)
    then = evaluate(None, hide(y, 200 + more), f0, metric="mean")
    assert width(then.interval) == pytest.approx(0.04, rel=0.12)


@pytest.mark.parametrize(
    ("row", "chance", "message"),
    [
        (3, 0.0, "row 3 is 0, but the row was labelled"),
        (3, np.nan, "row 3 is empty"),
        (70, 0.0, "row 70 is 0, so no label can speak"),
        (70, 1.0, "row 70 is 1, but the row has no label"),
        (5, 4.0, "row 5 is no chance"),
        (5, -0.1, "row 5 is no chance"),
    ],
)
def test_an_impossible_chance_is_an_error_that_names_its_row(row, chance, message):
    chances = np.where(np.arange(100) == row, chance, 0.3)
    with pytest.raises(InputError, match=message):
        evaluate(None, hide(np.arange(100.0), 30), metric="mean", probability=chances)


def test_a_stratum_without_labels_is_an_error_that_names_it():
    strata = np.where(np.arange(100) < 60, "north", "south")
    with pytest.raises(InputError, match=r"south.*has no random label"):
        evaluate(None, hide(np.arange(100.0), 30), metric="mean", strata=strata)

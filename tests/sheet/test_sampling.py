"""Sheets whose every row measures: their chances, rounds, gaps and plans."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import trueup
from tests.inference.simulated import at_least, covers, width
from trueup import InputError
from trueup.sheet import make_sheet, read_sheets
from trueup.sheet.sampling import capped, spread_sample

RNG = np.random.default_rng(0)
SCORE = RNG.normal(1.5, 2.5, 600)
TRUTH = 1 * (RNG.random(600) < expit(SCORE))
TABLE = pd.DataFrame({"id": np.arange(600), "x": RNG.normal(size=600), "judge": expit(SCORE)})
F0 = np.column_stack([1 - TABLE.judge, TABLE.judge])


def filled(sheet):
    return sheet.assign(trueup_label=TRUTH[sheet.id])


def pass_rate(sheets):
    found = read_sheets(sheets, TABLE)
    marks = {"chosen": found.chosen, "skipped": found.skipped, "probability": found.probability}
    return trueup.evaluate(None, found.labels, TABLE.judge, metric="mean", scope="table", **marks)


@given(st.integers(0, 2**32), st.integers(1, 30))
def test_chances_add_up_and_the_sample_has_that_many_distinct_rows(seed, count):
    rng = np.random.default_rng(seed)
    chances = capped(rng.lognormal(0, 2, 30), np.ones(30, bool), count)
    assert chances.sum() == pytest.approx(count) and chances.max() <= 1
    rows = spread_sample(rng.integers(3, size=(30, 2)) / 1.0, chances, rng)
    assert len(set(rows)) == count and set(np.flatnonzero(chances == 1)) <= set(rows)


def test_rows_are_drawn_with_their_chances_and_spread_over_the_pool():
    rng = np.random.default_rng(1)
    points, chances = (
        rng.normal(size=(60, 2)),
        capped(rng.uniform(0.2, 1, 60), np.ones(60, bool), 12),
    )
    samples = np.array([spread_sample(points, chances, rng) for _ in range(1500)])
    for part, share in ((samples, 1), (samples[:, :4], 1 / 3)):
        rates, expected = np.bincount(part.ravel(), minlength=60) / 1500, share * chances
        assert (np.abs(rates - expected) < 4 * np.sqrt(expected / 1500)).all()
    totals = (points[:, 0] / chances)[samples].sum(axis=1)
    assert totals.var() < 0.6 * np.sum(points[:, 0] ** 2 * (1 - chances) / chances)


def test_estimates_from_tilted_rounds_are_unbiased_and_cover_though_the_last_is_unfinished():
    records = []
    for seed in range(60):
        first = filled(make_sheet(TABLE, TABLE[["x"]], 50, f0=F0, random_state=seed))
        second = make_sheet(TABLE, TABLE[["x"]], 100, earlier=[first], f0=F0, random_state=seed)
        sheets = [first, filled(second)[:70]]
        found, weights = pass_rate(sheets), 1 / read_sheets(sheets, TABLE).probability
        doubtful = np.nansum(weights[np.abs(SCORE) < 1])
        records.append((covers(found, TRUTH.mean()), found.value, doubtful, np.nansum(weights)))
    covered, *totals = np.transpose(records)
    assert covered.mean() >= at_least(0.9, 60) and found.n_labels == 120
    for values, truth in zip(totals, [TRUTH.mean(), np.sum(np.abs(SCORE) < 1), 600], strict=True):
        assert abs(values.mean() - truth) < 3 * values.std() / np.sqrt(60)


def test_even_rounds_give_every_label_one_chance():
    table = TABLE.assign(y=np.where(TABLE.id < 30, TRUTH, np.nan))
    first = filled(make_sheet(table, TABLE[["x"]], 50, target="y"))
    second = filled(make_sheet(table, TABLE[["x"]], 120, earlier=[first], target="y"))
    found = read_sheets([first, second], table, target="y")
    assert found.probability[found.labels.notna()] == pytest.approx(200 / 600)
    assert np.isnan(found.probability).sum() == 400


def test_blank_or_deleted_rows_widen_the_interval_and_leave_the_audit_alone():
    sheet = filled(make_sheet(TABLE, TABLE[["x"]], 160, f0=F0))
    hard = sheet.index[sheet.trueup_label == 0][:10]
    blank = sheet.assign(trueup_label=sheet.trueup_label.mask(sheet.index.isin(hard)))
    for gaps in (blank, sheet.drop(index=hard)):
        found = pass_rate([gaps])
        assert found.n_skipped == 10 and covers(found, TRUTH.mean())
        assert width(found.interval) > 1.2 * width(pass_rate([sheet]).interval)
        assert not read_sheets([gaps], TABLE).skipped.any()


@pytest.mark.parametrize(
    ("purpose", "roles", "measuring"),
    [
        ("all", {"spread": 30, "audit": 30}, 60),
        ("estimate", {"spread": 60}, 60),
        ("accept", {"chosen": 30, "audit": 30}, 30),
        ("train", {"chosen": 60}, 0),
    ],
)
def test_each_purpose_has_its_roles_and_runs(purpose, roles, measuring):
    sheet = trueup.select(TABLE, 60, f0="judge", purpose=purpose)
    assert sheet.trueup_role.value_counts().to_dict() == roles
    run = trueup.run(TABLE, "y", "judge", labels=filled(sheet))
    assert (run.estimates.get("accuracy").n_labels if run.estimates else 0) == measuring
    assert run.predictions.trueup_in_sample.sum() == 60


def test_a_sheet_hides_f0_and_dropped_columns_but_not_ids_or_text():
    table = TABLE.assign(old_verdict=TRUTH, text=[f"Question number {n}?" for n in range(600)])
    given = {"f0": "judge", "drop": ["id", "old_verdict", "text"]}
    sheet = trueup.select(table, 20, **given)
    assert [name for name in sheet if not name.startswith("trueup_")] == ["id", "x", "text"]
    assert "judge" in trueup.select(table, 20, show="judge", **given)
    changed = table.assign(more=1).sample(frac=1, random_state=0)
    assert (read_sheets(filled(sheet), changed).labels[sheet.id] == TRUTH[sheet.id]).all()


def test_rows_that_only_hidden_columns_tell_apart_keep_their_labels_when_sorted():
    table = TABLE[["judge"]].assign(kind=TABLE.id % 3)
    sheet = trueup.select(table, 20, f0="judge").assign(trueup_label=np.arange(20) / 7)
    first, second = (read_sheets(sheet, each).labels for each in (table, table[::-1]))
    pd.testing.assert_series_equal(first, second.sort_index())


def test_the_plan_foretells_the_width_and_a_width_sets_the_budget():
    table = TABLE[["id", "judge"]].sample(6000, replace=True, random_state=0, ignore_index=True)
    table["n"] = np.arange(6000) / 7
    given = {"f0": "judge", "drop": ["id", "n"], "show": ["id", "n"]}
    first = trueup.select(table, width=0.15, **given)
    assert len(first) == first.attrs["plan"]["budget"] == 118  # Wilson's interval at one half
    assert first.attrs["plan"]["smallest_error"] == pytest.approx(1 - 0.085 ** (1 / 59))
    second = trueup.select(table, width=0.06, labels=filled(first), **given)
    assert "more labels should narrow" in second.attrs["plan"]["in_words"]
    found = read_sheets([filled(first), filled(second)], table)
    then = trueup.evaluate_all(
        None, found.labels, table.judge, metrics=["accuracy", "mean"], probability=found.probability
    )
    assert max(width(each.interval) for each in then) == pytest.approx(0.06, rel=0.25)
    for bad, message in (
        ({}, "either"),
        ({"width": 1e-4}, "Even 6,000"),
        ({"budget": 9, "purpose": "x"}, "purpose"),
    ):
        with pytest.raises(InputError, match=message):
            trueup.select(table, **bad, **given)

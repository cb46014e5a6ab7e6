"""A table is understood rightly, or the doubt is named."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trueup
from trueup import InputError
from trueup.inputs.reading import Reading, read_sample

ROWS = 600
ROW = np.arange(ROWS)
RNG = np.random.default_rng(0)
LABELLED = RNG.permutation(ROWS) < 150
F0 = RNG.normal(20, 5, ROWS).round(3)
TRUTH = (F0 + RNG.normal(size=ROWS)).round(3)
NUMBERS = pd.DataFrame(
    {"x": RNG.normal(size=ROWS), "f0": F0, "y": np.where(LABELLED, TRUTH, np.nan)}
)
PASSES = RNG.random(ROWS) < 0.7
JUDGE = np.where(RNG.random(ROWS) < 0.9, PASSES, ~PASSES).astype(int)
VERDICTS = pd.DataFrame({"f0": JUDGE, "y": np.where(LABELLED, PASSES, np.nan)})


def read(table, source="f0", task=None, arguments=None, **settings):
    return read_sample(table, Reading(task, source=source, **settings), y="y", **arguments or {})


def distinct(table, **settings):
    sample = read(table, **settings)
    return len(sample.distinct(sample.labelled)[0])


@pytest.mark.parametrize("with_id", [True, False])
def test_ties_without_proof_are_not_copies(with_id):
    rng = np.random.default_rng(1)
    table = VERDICTS.assign(
        recall=rng.choice([0, 1 / 3, 0.5, 1], ROWS), words=rng.integers(40, size=ROWS)
    )
    table = table.assign(question=[f"q{n}" for n in ROW]) if with_id else table
    assert distinct(table) == 150
    assert distinct(table[LABELLED]) == 150


@pytest.mark.parametrize("ids", [ROW, [f"case {n}" for n in ROW]])
def test_rows_with_different_ids_are_never_copies(ids):
    twice = pd.concat([NUMBERS[:300]] * 2, ignore_index=True)
    labels = twice.y.count()
    assert distinct(twice) == labels / 2
    assert distinct(twice.assign(id=ids)) == labels
    assert distinct(twice.assign(id=ids), dropped=["id"]) == labels
    assert distinct(twice.set_axis(pd.Index(ids, name="id"))) == labels


def test_a_tie_that_the_pool_has_too_is_chance():
    once = VERDICTS[LABELLED].assign(x=RNG.normal(size=150))
    twice = pd.concat([once] * 2, ignore_index=True)
    assert distinct(twice) == 150
    assert distinct(pd.concat([twice, once.assign(y=np.nan)], ignore_index=True)) == 300


@pytest.mark.parametrize(
    ("name", "values"),
    [("id", ROW // 8), ("question", [f"q{n // 8}" for n in ROW]), ("item", ROW // 8)],
)
def test_rows_that_were_labelled_together_are_groups(name, values):
    table = NUMBERS.assign(y=np.where(ROW // 8 % 3 == 0, TRUTH, np.nan), **{name: values})
    sample = read(table)
    assert sample.roles[name].startswith("the groups") and len(set(sample.units)) == 75
    assert read(table, categorical=[name]).groups is None


def test_an_id_names_groups_only_if_it_has_many_values():
    table = NUMBERS.assign(model_id=ROW % 5, site=[f"s{n % 40}" for n in ROW], year=ROW // 20)
    assert read(table).groups is None
    assert read(table.assign(y=np.where(ROW < 200, TRUTH, np.nan))).groups is None
    assert read(table.assign(user_id=ROW % 50)).schema.named("groups") == ["user_id"]
    assert read(table.assign(user_id=ROW % 50), arguments={"by": "user_id"}).groups is None


def test_labels_from_one_period_are_not_grouped_by_its_weeks():
    table = NUMBERS.assign(week=[f"w{n // 7}" for n in ROW], y=np.where(ROW < 200, TRUTH, np.nan))
    assert read(table, arguments={"time": ROW}).groups is None


def test_intervals_cover_when_an_id_repeats():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        question = np.arange(1600) // 8
        y = rng.normal(size=200)[question] + rng.normal(0, 0.3, 1600)
        labelled = np.isin(question, rng.permutation(200)[:30])
        table = pd.DataFrame({"id": question, "y": np.where(labelled, y, np.nan)})
        low, high = trueup.evaluate(table, "y", metric="mean").interval
        covered.append(low <= 0 <= high)
    assert np.mean(covered) >= 0.78  # 2.5 standard errors under 90%; ungrouped, it is about 45%


def test_rows_labelled_one_by_one_are_seldom_taken_for_groups():
    rng = np.random.default_rng(0)
    for count in (10, 30, 100, 400) * 10:
        site = [f"s{n}" for n in rng.zipf(1.5, ROWS) % 80]
        y = np.where(rng.permutation(ROWS) < count, TRUTH, np.nan)
        assert read(NUMBERS.assign(site=site, y=y)).groups is None


SOME = LABELLED & (ROW % 10 == 0)


@pytest.mark.parametrize(
    ("table", "column", "rows", "code"),
    [
        (NUMBERS, "y", SOME, -999),
        (NUMBERS, "y", LABELLED.argmax() == ROW, -9999),
        (NUMBERS, "y", SOME, 999.9),
        (NUMBERS, "y", SOME, -1234),
        (NUMBERS, "y", SOME, 1e20),
        (NUMBERS, "y", ~LABELLED, -999),
        (NUMBERS, "y", ~LABELLED, -1),
        (NUMBERS, "y", ~LABELLED, 0),
        (NUMBERS, "f0", SOME, -999),
        (NUMBERS, "f0", ~LABELLED & (ROW % 10 == 0), -32768),
        (VERDICTS, "y", ~LABELLED, -1),
        (VERDICTS, "y", ~LABELLED, -100),
        (VERDICTS, "y", SOME, 99),
        (VERDICTS, "y", SOME, -1),
        (VERDICTS, "y", ~LABELLED, 2),
        (VERDICTS, "f0", SOME, -1),
        ((NUMBERS / 7).round().clip(1, 5), "y", ~LABELLED, 0),
        ((NUMBERS / 7).round().clip(1, 5), "y", ~LABELLED, 9),
        (VERDICTS.replace({0: "no", 1: "yes"}), "y", ~LABELLED, "later"),
        (VERDICTS, "f0", SOME, -999),
        (VERDICTS.replace({0: "no", 1: "yes"}), "y", ~LABELLED, "unlabeled"),
        (VERDICTS.replace({0: "no", 1: "yes"}), "y", ~LABELLED, "-"),
        (VERDICTS.replace({0: "no", 1: "yes"}), "y", SOME, "?"),
    ],
)
def test_a_code_for_missing_is_named_and_can_be_declared(table, column, rows, code):
    coded, clean = (table.assign(**{column: table[column].mask(rows, c)}) for c in (code, np.nan))
    with pytest.raises(InputError, match=rf"'{column}', row .* pass missing="):
        read(coded)
    for declared in (code, [str(code)]):
        found, expected = read(coded, missing=declared), read(clean)
        assert_array_equal(found.labels, expected.labels)
        assert_array_equal(found.f0, expected.f0)


def test_values_that_are_merely_unusual_are_no_codes():
    rng = np.random.default_rng(0)
    rain = np.where(rng.random(ROWS) < 0.7, 0, rng.gamma(1, 5, ROWS))
    prices = np.minimum(rng.lognormal(5, 1, ROWS).round(), 999)
    for y, f0 in [
        (rain, rain / 2 + 1),
        (prices, prices * 0.9),
        (prices * (rng.random(ROWS) < 0.2), prices * 0.2),
        ((TRUTH / 3.5).round().clip(1, 5), (F0 / 4).round().clip(1, 4)),
        (rng.poisson(0.1, ROWS), np.full(ROWS, 0.1)),
        (rng.choice([-1, 0, 1], ROWS, p=[0.6, 0.2, 0.2]), rng.uniform(-1, 1, ROWS)),
        (np.where(ROW % 9 == 0, -1, TRUTH - 20), F0 - 20),
        (np.where(ROW % 9 == 0, 1, -1), rng.random(ROWS)),
    ]:
        assert read(pd.DataFrame({"y": y, "f0": f0})).labelled.all()
    assert (read(NUMBERS.assign(y=NUMBERS.y.mask(SOME, -999)), missing="none").labels == -999).any()


def test_a_listed_class_is_no_code():
    y = np.where(ROW % 5 > 1, -1, ROW % 5)
    table = pd.DataFrame({"y": y, "p_-1": 0.6, "p_0": 0.2, "p_1": 0.2})
    assert read(table, ["p_-1", "p_0", "p_1"]).labelled.all()
    assert read(table[["y"]], None, classes=[-1, 0, 1]).labelled.all()
    with pytest.raises(InputError, match=r"holds '-1' .* missing="):
        read(table, ["p_0", "p_1"])


def test_codes_in_covariates_are_gaps_and_the_model_remembers_them(tmp_path):
    table = NUMBERS.assign(y=NUMBERS.y + 2 * NUMBERS.x, sign=ROW % 5 - 2)
    coded = table.assign(x=table.x.mask(ROW % 7 == 0, -999), f0=table.f0.mask(ROW == 3, -1))
    clean = coded.replace({"x": {-999: np.nan}, "f0": {-1: np.nan}})
    trueup.ResidualRegressor(f0="f0", missing=-1).fit(coded, "y").save(tmp_path / "model")
    model, expected = (
        trueup.load(tmp_path / "model"),
        trueup.ResidualRegressor(f0="f0").fit(clean, "y"),
    )
    assert model.encoder_.roles["x"] == "number: -999 read as missing"
    assert_array_equal(model.predict(coded), expected.predict(clean))
    with pytest.raises(InputError, match="'f0', row 0, holds '-9999"):
        model.predict(coded[:1].assign(f0=-9999))


@pytest.mark.parametrize(("low", "high"), [(1, 5), (0, 10), (0, 100), (-2, 2), (1, 3)])
@pytest.mark.parametrize("names", [[0, 1], [False, True], ["fail", "pass"]])
def test_a_score_on_any_scale_serves_two_classes(low, high, names):
    share = np.where(PASSES, 0.8, 0.2) + np.random.default_rng(0).normal(0, 0.15, ROWS)
    scores = np.round(low + (high - low) * share.clip(0, 1))
    y = pd.Series(np.array(names, dtype=object)[1 * PASSES]).where(LABELLED)
    sample = read(pd.DataFrame({"f0": scores, "y": y}))
    assert sample.classes.tolist() == names
    assert_array_equal(sample.f0.argmax(axis=1), scores > (low + high) / 2)
    assert 0 < sample.f0.min() < 0.2


def test_a_score_keeps_its_scale_in_new_rows():
    table = VERDICTS.assign(f0=np.where(JUDGE, 4, 1) + ROW % 2)
    model = trueup.ResidualClassifier("f0").fit(table, "y")
    assert_allclose(model.predict_proba(table[:1]), model.predict_proba(table)[:1], atol=1e-6)
    with pytest.raises(InputError, match="far off the scale"):
        model.predict(table[:1].assign(f0=80))


@pytest.mark.parametrize("blur", [0, 0.3])
def test_two_judges_are_not_class_probabilities(blur):
    other = np.where(ROW % 6 == 0, 1 - JUDGE, JUDGE)
    noise = blur * np.random.default_rng(0).random((2, ROWS))
    table = pd.DataFrame(
        {"y": VERDICTS.y, "judge_0": abs(JUDGE - noise[0]), "judge_1": abs(other - noise[1])}
    )
    with pytest.raises(InputError, match="versus="):
        trueup.run(table, "y", "judge_*")
    if not blur:
        result = trueup.run(table, "y", "judge_0", versus="judge_1")
        low, high = result.versus.get("accuracy").interval
        assert low < (JUDGE == PASSES).mean() - (other == PASSES).mean() < high
        assert "Is f0 better than judge_1? Yes" in result.headline()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("labeled", LABELLED),
        ("flag", 1 * ~LABELLED),
        ("status", np.where(LABELLED, np.where(ROW % 2, "ok", "fixed"), "open")),
        ("part", np.where(LABELLED | (LABELLED.argmin() == ROW), "train", "test")),
        ("n_raters", LABELLED * (1 + ROW % 3)),
    ],
)
def test_a_column_that_only_marks_the_labels_is_left_out(name, values):
    found = trueup.evaluate(VERDICTS.assign(**{name: values}), "y", "f0", metric="accuracy")
    assert found.interval == trueup.evaluate(VERDICTS, "y", "f0", metric="accuracy").interval


def test_labels_from_one_site_alone_still_fail_the_test_of_sampling():
    table = VERDICTS.assign(site=np.where(LABELLED, "north", "south"))
    assert trueup.evaluate(table, "y", "f0", metric="accuracy").shifted


def test_a_gap_among_log_probabilities_is_as_among_probabilities():
    table = pd.DataFrame(
        [[0.6, 0.3, np.nan], [0.5, np.nan, np.nan], [np.nan] * 3], columns=[*"abc"]
    )
    expected = read(table.assign(y=[*"abc"]), [*"abc"]).f0
    assert_allclose(read(np.log(table).assign(y=[*"abc"]), [*"abc"], logits=True).f0, expected)
    raw = read((table * 9).assign(y=[*"abc"]), [*"abc"], logits=True)
    assert raw.has_f0.tolist() == [True, True, False] and raw.f0[1].tolist() == [1, 0, 0]


def test_probabilities_may_be_one_list_for_each_row():
    table = pd.DataFrame({"f0": [[0.2, 0.8], None, [0.9, 0.1]], "y": [1, 0, 0]})
    assert_array_equal(read(table).f0, [[0.2, 0.8], [np.nan] * 2, [0.9, 0.1]])
    with pytest.raises(InputError, match="2 numbers in every row, but row 2"):
        read(table.assign(f0=[[0.2, 0.8], None, [0.9, "x"]]))


def test_a_mistyped_label_is_the_one_named():
    table = pd.DataFrame({"p_cat": 0.4, "p_dog": 0.6, "y": ["dog", "cat", "dgo", "dog"]})
    with pytest.raises(InputError, match=r"row 2, holds 'dgo', .* \['cat', 'dog'\]"):
        read(table, ["p_cat", "p_dog"])


@pytest.mark.parametrize("f0", ["p_*", "verdict"])
@pytest.mark.parametrize("from_sheet", [False, True])
def test_a_class_named_na_is_counted_once(tmp_path, f0, from_sheet):
    names = np.array(["EU", "NA"])
    table = pd.DataFrame({"n": ROW / 7, "p_EU": 0.8 - 0.6 * JUDGE, "p_NA": 0.2 + 0.6 * JUDGE})
    table = table if f0 == "p_*" else table[["n"]].assign(verdict=names[JUDGE])
    path, settings = tmp_path / "t.csv", {}
    table.assign(y=np.where(LABELLED & ~np.bool(from_sheet), names[1 * PASSES], "")).to_csv(
        path, index=False
    )
    if from_sheet:
        sheet = trueup.select(path, 150, target="y", f0=f0)
        sheet["trueup_label"] = names[1 * PASSES[(7 * sheet.n).round().astype(int)]]
        sheet.to_csv(tmp_path / "s.csv", index=False)
        settings = {"labels": tmp_path / "s.csv"}
    result = trueup.run(path, "y", f0, **settings)
    rows = trueup.summary(result)["rows"]
    assert rows["labelled"] == 150 == result.estimates.get("accuracy").n_labels + rows["chosen"]
    assert result.model.classes_.tolist() == ["EU", "NA"]


def test_na_as_both_a_class_and_a_gap_is_named():
    y = np.where(LABELLED & ~PASSES, "EU", "NA")
    with pytest.raises(InputError, match="that class or no label"):
        read(pd.DataFrame({"p_EU": 0.4, "p_NA": 0.6, "y": y}), ["p_EU", "p_NA"])


@pytest.mark.parametrize(
    ("table", "setting"),
    [
        (VERDICTS, {"link": "log"}),
        (NUMBERS, {"max_error": 0.2}),
        (NUMBERS, {"confidence": 0.8}),
        (NUMBERS, {"logits": True}),
        (NUMBERS, {"classes": ["a", "b"]}),
    ],
)
def test_a_setting_for_the_other_task_is_refused(table, setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))}="):
        trueup.run(table, "y", "f0", **setting)


def test_a_run_on_classes_uses_its_prior():
    assert trueup.run(VERDICTS, "y", "f0", prior=trueup.Prior(odds=0.01)).gate.prior_odds == 0.01


@pytest.mark.parametrize(
    "model",
    [
        trueup.ResidualRegressor(f0="f0"),
        trueup.ResidualClassifier("f0"),
        trueup.SelectiveClassifier(f0="f0"),
        trueup.RewriteClassifier(step=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_options_mean_the_same_in_every_estimator(model):
    table = VERDICTS.assign(team=ROW // 6, picked=ROW < 50, y=VERDICTS.y.fillna(-7))
    model.set_params(missing=-7).fit(table, "y", groups="team", chosen="picked")
    roles = getattr(model, "classifier_", model).encoder_.roles
    assert "number" not in roles["team"] and roles["picked"] == "marks the chosen labels"
    table["f0"] = table.f0.mask(SOME)
    weights = pd.Series(1.0 * (ROW < 300))
    score = model.score(table, "y", sample_weight=weights[::-1])
    assert 0.4 < score == pytest.approx(model.score(table[:300], "y"))


def test_a_classifier_takes_a_class_prior_by_name():
    shares = {1: 0.9, 0: 0.1}
    fits = [
        trueup.ResidualClassifier("f0", class_prior=prior).fit(VERDICTS, "y").shares_
        for prior in (shares, trueup.ClassPrior.known(shares))
    ]
    assert_allclose(fits, [[0.1, 0.9]] * 2)


def test_input_past_a_limit_is_refused_before_any_fit(monkeypatch):
    monkeypatch.setattr(trueup.SelectiveClassifier, "fit_sample", None)
    many = pd.DataFrame({"y": np.arange(100_001) % 2, "f0": 0.5})
    with pytest.raises(InputError, match="100,001 labels"):
        trueup.run(many, "y", "f0")
    with pytest.raises(InputError, match="10,001 columns"):
        trueup.run(many[:9], "y", "f0", embeddings=np.ones((9, 9999)))
    with pytest.raises(InputError, match="10,001 columns"):
        trueup.run(many[:9].join(pd.DataFrame(np.ones((9, 9999)))), "y", "f0")

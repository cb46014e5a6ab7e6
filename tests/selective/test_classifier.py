import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import binom
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from trueup import InputError, ResidualClassifier, SelectiveClassifier, storage
from trueup.selective.holdout import draw_holdout
from trueup.sheet import make_sheet, read_sheets

WEIGHTS = np.array([[0.0, 3.0], [-2.6, -1.5], [2.6, -1.5]])


def pool(rows=1500, seed=0, sharpness=1.0):
    """Covariates, labels, a biased black box and the true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    logits = sharpness * X @ WEIGHTS.T
    truth = softmax(logits, axis=1)
    y = (rng.random((rows, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    return X, y, softmax(logits + np.array([2.0, 0, 0]), axis=1), truth


def first(y, count):
    return np.where(np.arange(len(y)) < count, y, np.nan)


def true_error(model, X, f0, truth):
    probabilities, accepted = model.decide(X, f0)
    wrong = 1 - truth[np.arange(len(X)), probabilities.argmax(axis=1)]
    return wrong[accepted].mean() if accepted.any() else 0.0


X, Y, F0, TRUTH = pool()
ROW = np.arange(len(Y))
TABLE = pd.DataFrame(X).assign(row=ROW)


@pytest.fixture(scope="module")
def fitted():
    return SelectiveClassifier().fit(X, first(Y, 500), f0=F0)


@pytest.fixture
def audited_only(monkeypatch):
    """The guarantee is about the audited model, so simulations need not fit the other."""
    monkeypatch.setattr(ResidualClassifier, "with_labels", lambda model, sample: model)


def test_the_guarantee_holds_on_new_rows_and_accepts_many(audited_only):
    new, _, new_f0, truth = pool(1500, seed=999)
    errors, shares = [], []
    for seed in range(60):
        X, y, f0, _ = pool(500, seed)
        model = SelectiveClassifier().fit(X, first(y, 300), f0=f0)
        errors.append(true_error(model, new, new_f0, truth))
        shares.append(model.guarantee_.accepted_share)
    assert np.mean(np.array(errors) > 0.1) <= 0.1 and np.mean(shares) > 0.45


def test_accepted_rows_keep_the_verdict_of_a_model_that_never_saw_the_audit(fitted):
    guarantee = fitted.guarantee_
    assert guarantee.holds and guarantee.audit_labels == fitted.audit_.sum() == 250
    blind = ResidualClassifier().fit(X, np.where(fitted.audit_, np.nan, first(Y, 500)), f0=F0)
    accepted = fitted.accept(X, F0)
    np.testing.assert_array_equal(accepted, guarantee.accepts(blind.predict_proba(X, F0)))
    np.testing.assert_array_equal(fitted.predict(X, F0)[accepted], blind.predict(X, F0)[accepted])
    audited = accepted & fitted.audit_
    assert audited.sum() == guarantee.audit_accepted
    assert (fitted.predict(X, F0) != Y)[audited].sum() == guarantee.audit_errors
    assert accepted[fitted.audit_ | (ROW >= 500)].mean() == pytest.approx(guarantee.accepted_share)
    assert "at most 10%" in repr(guarantee)


def test_every_label_trains_the_other_predictions():
    fitted = SelectiveClassifier(max_error=0.4).fit(X, first(Y, 120), f0=F0)
    everything = ResidualClassifier().fit(X, first(Y, 120), f0=F0)
    verdicts = fitted.audited_.predict(X, F0)
    kept = fitted.accept(X, F0) & (verdicts != everything.predict(X, F0))
    assert fitted.trained_.sum() == 120 and kept.any()
    found = fitted.predict_proba(X, F0)
    np.testing.assert_array_equal(found[~kept], everything.predict_proba(X, F0)[~kept])
    np.testing.assert_array_equal(found[kept].argmax(axis=1), verdicts[kept])
    np.testing.assert_array_equal(fitted.sample(X[:3], F0[:3]), everything.sample(X[:3], F0[:3]))


def test_the_audited_model_takes_the_same_columns_though_one_is_constant():
    wide = np.column_stack([X, np.ones(len(X))])
    model = SelectiveClassifier().fit(wide, first(Y, 500), f0=F0)
    accepted = model.guarantee_.accepts(model.audited_.predict_proba(wide, F0))
    np.testing.assert_array_equal(accepted, model.accept(wide, F0))


def test_a_row_gets_the_same_verdict_alone_as_in_a_batch(fitted):
    probabilities, accepted = fitted.audited_.predict_proba(X, F0), fitted.accept(X, F0)
    closest = np.argsort(np.abs(probabilities.max(axis=1) - fitted.guarantee_.min_probability))[:6]
    assert [fitted.accept(X[[row]], F0[[row]])[0] for row in closest] == list(accepted[closest])


def test_the_risk_coverage_curve_ends_at_the_whole_audit(fitted):
    curve = fitted.risk_coverage()
    assert curve.share.is_monotonic_increasing and curve.audit_rows.iloc[-1] == 250
    assert (curve.error_ceiling >= curve.error_rate.fillna(0)).all()
    last = curve[curve.accepted].iloc[-1]
    assert last.share == fitted.guarantee_.accepted_share and last.error_ceiling <= 0.1


def test_the_sweep_forces_less_as_the_constant_rises(fitted):
    sweep = fitted.lipschitz_sweep()
    assert sweep.consistent.all() and sweep.forced.is_monotonic_decreasing
    assert sweep.forced_share.iloc[0] > 0.8 and sweep.error_rate.iloc[0] > sweep.error_rate.iloc[-1]
    assert fitted.lipschitz_sweep(0.1).loc[0, ["consistent", "forced"]].tolist() == [False, 0]


def test_five_labels_accept_nothing_say_how_many_are_needed_and_all_train():
    model = SelectiveClassifier(confidence=0.99).fit(X, first(Y, 5), f0=F0)
    assert not model.accept(X, F0).any() and model.trained_.sum() == 5
    assert model.guarantee_.labels_needed == 44 and "at least 44" in repr(model.guarantee_)
    assert model.risk_coverage().empty and model.lipschitz_sweep().empty


def test_the_stated_number_of_labels_is_just_enough():
    f0 = np.eye(3)[Y] * 0.97 + 0.01
    assert SelectiveClassifier().fit(X, first(Y, 23), f0=f0).accept(X, f0).all()
    assert not SelectiveClassifier().fit(X, first(Y, 22), f0=f0).accept(X, f0).any()


def test_a_failed_audit_gives_its_labels_back_to_training():
    X, y, f0, _ = pool(sharpness=0.2)
    model = SelectiveClassifier().fit(X, first(y, 200), f0=f0)
    assert not model.accept(X, f0).any() and "are wrong" in model.guarantee_.reason
    everything = ResidualClassifier().fit(X, first(y, 200), f0=f0)
    np.testing.assert_array_equal(model.predict_proba(X, f0), everything.predict_proba(X, f0))


def test_a_near_miss_says_how_large_an_audit_would_pass():
    verdicts = np.where(np.isin(ROW, [10, 20]), (Y + 1) % 3, Y)
    model = SelectiveClassifier(threshold=1.0).fit(
        X, first(Y, 50), f0=verdicts, audit=(ROW >= 10) & (ROW < 50)
    )
    assert "2 of the 40" in model.guarantee_.reason
    labels = int(re.search(r"about (\d+) labels", model.guarantee_.reason)[1])
    assert (
        binom.cdf(labels // 20, labels, 0.1) < 0.1 < binom.cdf(labels // 20 - 1, labels - 20, 0.1)
    )


def test_chosen_labels_train_and_never_audit():
    model = SelectiveClassifier().fit(X, first(Y, 400), f0=F0, chosen=ROW < 250)
    assert not model.audit_[:250].any() and model.guarantee_.audit_labels == 150
    model = SelectiveClassifier().fit(X, first(Y, 400), f0=F0, chosen=ROW < 400)
    assert model.guarantee_.audit_labels == 0 and not model.accept(X, F0).any()


def test_skipping_the_mistakes_does_not_pass_the_audit():
    rng = np.random.default_rng(0)
    verdicts = np.where(rng.random(len(Y)) < 0.25, (Y + 1) % 3, Y)
    skipped = (verdicts != Y) & (ROW < 400)
    y = np.where(skipped, np.nan, first(Y, 400))
    model = SelectiveClassifier(threshold=1.0)
    assert model.fit(None, y, f0=verdicts).guarantee_.holds
    assert not model.fit(None, y, f0=verdicts, skipped=skipped).guarantee_.holds


def test_copies_count_once_and_stay_out_of_training():
    twice = np.append(np.arange(300), ROW)
    model = SelectiveClassifier().fit(X[twice], first(Y[twice], 600), f0=F0[twice])
    assert model.guarantee_.holds and model.guarantee_.audit_labels == 150
    np.testing.assert_array_equal(model.audit_[:300], model.audit_[300:600])


def test_a_row_that_is_common_in_the_pool_counts_each_time():
    rows = np.where(ROW % 4 == 0, np.argmax(F0.max(axis=1)), ROW)
    y = np.where(ROW % 4 == 0, (Y[rows] + 1) % 3, Y)
    model = SelectiveClassifier(threshold=1.0).fit(X[rows], first(y, 600), f0=F0[rows])
    assert model.guarantee_.audit_labels == 300
    assert not model.accept(X[rows], F0[rows])[ROW % 4 == 0].any()


def test_groups_are_held_out_whole_and_count_once():
    model = SelectiveClassifier().fit(X, first(Y, 900), f0=F0, groups=ROW // 3)
    assert model.guarantee_.holds and model.guarantee_.audit_labels == 150
    assert set(model.audit_[:900].reshape(-1, 3).sum(axis=1)) == {0, 3}
    assert not SelectiveClassifier().fit(X, first(Y, 900), f0=F0, groups=ROW % 9).guarantee_.holds


def test_every_row_has_the_same_chance_of_audit_whatever_its_groups_size():
    units = np.repeat(np.arange(200), np.tile([1, 4], 100))
    everyone, rng = np.ones(len(units), dtype=bool), np.random.default_rng(0)
    drawn = [draw_holdout(units, everyone, everyone, True, 22, rng).rows for _ in range(100)]
    assert np.mean(units[np.concatenate(drawn)] % 2) == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("kind", ["easy rows", "by class", "one period"])
def test_labels_that_are_plainly_not_random_accept_nothing(kind):
    labelled = {
        "easy rows": (ROW < 800) & (TRUTH.max(axis=1) > 0.9),
        "by class": pd.Series(Y).groupby(Y).cumcount().to_numpy() < 130,
        "one period": ROW < 400,
    }[kind]
    time = ROW if kind == "one period" else None
    model = SelectiveClassifier().fit(X, np.where(labelled, Y, np.nan), f0=F0, time=time)
    assert not model.accept(X, F0).any() and "drawn at random" in model.guarantee_.reason


def test_rows_without_f0_are_never_accepted_and_count_in_the_share():
    f0 = np.where((ROW % 5 == 0)[:, None], np.nan, F0)
    model = SelectiveClassifier(max_error=0.4).fit(X, first(Y, 400), f0=f0)
    np.testing.assert_array_equal(model.accept(X, f0), ROW % 5 > 0)
    assert model.guarantee_.accepted_share == pytest.approx(0.8, abs=0.02)


def test_columns_text_classes_and_marks_by_name():
    names = ["pig", "cat", "dog"]
    table = pd.DataFrame(np.hstack([X, np.log(F0)]), ROW[::-1], ["a", "b", *names])
    labels = np.where(ROW < 500, np.array(names, dtype=object)[Y], None)
    marked = table.assign(y=labels, picked=ROW < 50, passed=ROW == 500)
    model = SelectiveClassifier(f0=names, logits=True)
    model.fit(marked, "y", chosen="picked", skipped="passed")
    assert model.classifier_.encoder_.roles.keys() == {"a", "b", "y", "picked", "passed", *names}
    assert marked.y.notna().sum() == 500
    accepted = model.accept(table)
    assert accepted.mean() > 0.4
    assert (model.predict(table) == np.array(names)[Y])[accepted].mean() > 0.9


def test_a_covariate_measured_with_the_label_is_left_out_of_the_audit_too():
    y = first(Y, 500)
    model = SelectiveClassifier().fit(pd.DataFrame(X).assign(leak=y + X[:, 0] / 9), y, f0=F0)
    assert "measured with it" in model.classifier_.encoder_.roles["leak"] and model.guarantee_.holds


def test_a_class_seen_only_in_the_audit_is_known_and_counts_as_an_error():
    y = first(np.where(ROW == 350, 7, X[:, 0] > 0), 400)
    model = SelectiveClassifier().fit(X, y, audit=(ROW >= 200) & (ROW < 400))
    assert model.classes_.tolist() == [0, 1, 7] and model.guarantee_.audit_errors >= 1


def test_a_callable_is_asked_once_and_the_model_loads_without_it(tmp_path):
    calls = []
    model = SelectiveClassifier(f0=lambda rows: calls.append(1) or F0).fit(X, first(Y, 500))
    assert len(calls) == 1
    model.save(tmp_path / "model")
    loaded = storage.load(tmp_path / "model", lambda name: None)
    assert loaded.guarantee_ == model.guarantee_ and model.guarantee_.holds
    np.testing.assert_array_equal(loaded.accept(X, F0), model.accept(X))
    pd.testing.assert_frame_equal(loaded.risk_coverage(), model.risk_coverage())


def test_it_works_with_scikit_learn():
    model = SelectiveClassifier(f0=LogisticRegression().fit(X[-50:], Y[-50:]))
    assert cross_val_score(clone(model), X[:400], Y[:400], cv=2).min() > 0.7
    with pytest.raises(NotFittedError):
        model.accept(X)


def fit_sheet(sheet, filled_rows):
    found = read_sheets([sheet.assign(trueup_label=first(Y[sheet.row], filled_rows))], TABLE)
    marks = {"chosen": found.chosen, "skipped": found.skipped, "audit": found.audit}
    return SelectiveClassifier().fit(X, found.labels, f0=F0, **marks)


@pytest.mark.parametrize(("rows", "pending"), [(500, 0), (440, 59)])
def test_a_sheets_marks_fix_what_trains_and_what_audits(rows, pending):
    sheet = make_sheet(TABLE, X, 500, f0=F0)
    model = fit_sheet(sheet.drop(index=300), rows)
    assert (model.guarantee_.skipped, model.guarantee_.pending) == (1, pending)
    assert (
        set(ROW[model.trained_ & ~model.audit_]) == set(sheet.row[:250]) and model.guarantee_.holds
    )


@pytest.mark.long
def test_the_guarantee_survives_reading_a_sheet_while_it_fills_up(audited_only):
    broken, shares = [], []
    for seed in range(30):
        sheet = make_sheet(TABLE, X, 400, random_state=seed)
        readings = [fit_sheet(sheet, rows) for rows in (290, 340, 400)]
        broken.append(max(true_error(model, X, F0, TRUTH) for model in readings) > 0.1)
        shares.append([model.guarantee_.accepted_share for model in readings])
    assert np.mean(broken) <= 0.1 and (np.mean(shares, axis=0)[1:] > [0.2, 0.5]).all()


@pytest.mark.parametrize(
    ("settings", "marks", "message"),
    [
        ({"max_error": 10}, {}, "max_error must lie between"),
        ({"confidence": 1.0}, {}, "confidence must lie between"),
        ({}, {"skipped": ROW == 3}, "Row 3 is both labelled and skipped"),
        ({}, {"chosen": ROW < 5, "audit": ROW > 3}, "Row 4 is both chosen and in the audit"),
    ],
)
def test_bad_input_is_named(settings, marks, message):
    with pytest.raises(InputError, match=message):
        SelectiveClassifier(**settings).fit(X, first(Y, 100), f0=F0, **marks)

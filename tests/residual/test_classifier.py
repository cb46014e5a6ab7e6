"""What a user of the classifier sees: inputs, outputs, saving and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import trueup
from tests.residual.classification.pools import clusters, first_labels, log_loss, table
from trueup import InputError, ResidualClassifier, storage

NAMES = np.array(["pear", "apple", "fig"], dtype=object)


def load(path):
    return storage.load(path, lambda name: getattr(trueup, name))


@pytest.fixture(scope="module")
def biased():
    X, truth, y = table(0, rows=600)
    f0 = truth * [6, 1, 1]
    return X, f0 / f0.sum(axis=1, keepdims=True), y


@pytest.fixture(scope="module")
def fitted(biased):
    X, f0, y = biased
    model = ResidualClassifier().fit(X, first_labels(y, 150), f0=f0)
    assert model.gate_.is_open
    return model


def test_a_shut_gate_returns_f0_bit_for_bit(biased):
    X, f0, y = biased
    f0 = f0.astype(np.float32)
    model = ResidualClassifier(threshold=1).fit(X, first_labels(y, 100), f0=f0)
    assert_array_equal(model.predict_proba(X, f0=f0), f0)


def test_a_row_gets_the_same_answer_alone_and_in_a_batch():
    X, f0, y = clusters(0, classes=6, dimensions=160)
    model = ResidualClassifier().fit(X[:500], first_labels(y[:500], 60), f0=f0[:500])
    batch = model.predict_proba(X, f0=f0)
    assert model.gate_.is_open
    assert_allclose(batch.sum(axis=1), 1)
    for row in (0, 100, 700):
        assert_allclose(model.predict_proba(X[[row]], f0=f0[[row]]), batch[[row]], rtol=1e-9)


def test_no_rows_give_no_predictions(fitted, biased):
    X, f0, _ = biased
    assert fitted.predict_set(X[:0], f0[:0]).shape == (0, 3)


def test_the_correction_stays_bounded_far_from_the_data(fitted, biased):
    X, f0, _ = biased
    far, farther = (fitted.predict_proba(X[:5] * scale, f0=f0[:5]) for scale in (1e6, 1e12))
    assert_allclose(far, farther)
    assert np.abs(np.log(far / f0[:5])).max() < 10


def test_units_and_precision_of_the_covariates_do_not_matter(fitted, biased):
    X, f0, y = biased
    for other, tolerance in ((X * 1e6 + 1.7e9, 1e-6), (X.astype(np.float16), 0.01)):
        model = ResidualClassifier().fit(other, first_labels(y, 150), f0=f0)
        assert_allclose(model.predict_proba(other, f0), fitted.predict_proba(X, f0), atol=tolerance)


def test_text_classes_and_rows_are_matched_by_name(fitted, biased):
    X, f0, y = biased
    frame, named = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(f0, columns=NAMES)
    labels = pd.Series(NAMES[y]).mask(np.arange(len(y)) >= 150).sample(frac=1, random_state=0)
    model = ResidualClassifier().fit(frame, labels, f0=named)
    reordered = frame.iloc[:, ::-1], named.iloc[:, ::-1]
    assert_allclose(model.predict_proba(*reordered), fitted.predict_proba(X, f0), atol=1e-9)
    assert_array_equal(model.predict(*reordered), NAMES[fitted.predict(X, f0)])


def test_logits_give_the_same_model_as_their_probabilities(fitted, biased):
    X, f0, y = biased
    model = ResidualClassifier(logits=True).fit(X, first_labels(y, 150), f0=np.log(f0) + 7)
    assert_allclose(model.predict_proba(X, np.log(f0)), fitted.predict_proba(X, f0), atol=1e-8)


def test_rows_without_f0_stay_in_the_output(biased):
    X, f0, y = biased
    f0 = np.where(np.arange(len(y))[:, None] % 10 == 0, np.nan, f0)
    model = ResidualClassifier().fit(X, first_labels(y, 150), f0=f0)
    missing = np.isnan(f0)
    assert model.gate_.units == 135
    assert_array_equal(np.isnan(model.predict_proba(X, f0)), missing)
    assert_array_equal(np.isnan(model.out_of_fold_proba_), missing[:150])
    assert_array_equal(pd.isna(model.predict(X, f0)), missing[:, 0])
    assert model.predict_set(X, f0)[missing].all()
    assert model.score(X, y, f0=f0) == np.mean(model.predict(X, f0) == y)


@pytest.mark.parametrize("labels", [[0], [0, 2, 2, 0, 0, 2, 0], [1] * 30, [0] * 20 + [1]])
@pytest.mark.parametrize("X", [None, np.ones((40, 2)), np.arange(40.0)[:, None]])
def test_degenerate_labels_and_covariates_give_probabilities(labels, X):
    f0 = np.tile([0.0, 0.0, 1.0], (40, 1))
    y = labels + [None] * (40 - len(labels))
    probabilities = ResidualClassifier().fit(X, y, f0=f0).predict_proba(X, f0)
    assert (probabilities >= 0).all()
    assert_allclose(probabilities.sum(axis=1), 1)


def test_f0_that_is_always_right_is_left_alone(biased):
    X, _, y = biased
    assert not ResidualClassifier().fit(X, first_labels(y, 100), f0=y).gate_.is_open


def test_nearly_perfect_verdicts_are_not_taken_for_copies():
    y = np.random.default_rng(0).integers(20, size=300)
    verdicts = np.where(np.arange(300) < 2, (y + 1) % 20, y)
    model = ResidualClassifier().fit(None, y, f0=verdicts)
    assert (model.gate_.units, model.sampling_) == (300, "random")


def test_a_category_is_used_and_an_unseen_level_is_safe():
    rng = np.random.default_rng(0)
    site = rng.choice(list("abc"), 400)
    frame = pd.DataFrame({"site": site, "noise": rng.normal(size=400), "id": np.arange(400)})
    y = rng.random(400) < np.where(site == "a", 0.9, 0.2)
    model = ResidualClassifier().fit(frame, y, f0=np.full(400, 0.4))
    new = pd.DataFrame({"site": ["a", "b", "z"], "noise": 0.0})
    seen, other, unseen = model.predict_proba(new, f0=np.full(3, 0.4))[:, 1]
    assert other < 0.3 < unseen < 0.8 < seen
    assert "left out" in model.encoder_.roles["id"]


def test_two_groups_are_too_few_to_judge(biased):
    X, f0, y = biased
    model = ResidualClassifier().fit(X, y, f0=f0, groups=np.arange(len(y)) % 2)
    assert "too few independent units" in model.gate_.headline()


def test_chosen_labels_train_but_do_not_calibrate_sets(biased):
    X, f0, y = biased
    model = ResidualClassifier().fit(X, first_labels(y, 150), f0=f0, chosen=np.arange(600) < 145)
    assert model.gate_.is_open
    assert model.predict_set(X, f0, level=0.9).all()
    assert not model.predict_set(X, f0, level=0.6).all()


def test_saving_keeps_every_output_and_the_same_seed_gives_the_same_file(fitted, biased, tmp_path):
    X, f0, y = biased
    fitted.save(tmp_path / "first")
    clone(fitted).fit(X, first_labels(y, 150), f0=f0).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    loaded = load(tmp_path / "first")
    assert_array_equal(loaded.predict_proba(X, f0), fitted.predict_proba(X, f0))
    assert_array_equal(loaded.predict_set(X, f0), fitted.predict_set(X, f0))


@pytest.mark.parametrize("class_prior", [None, [0.2, 0.3, 0.5]])
def test_a_loaded_model_can_refit_its_labels(biased, class_prior, tmp_path):
    X, f0, y = biased
    model = ResidualClassifier(class_prior=class_prior)
    model.fit(X, first_labels(y, 60), f0=f0, groups=np.arange(600) // 2).save(tmp_path / "model")
    label_set = load(tmp_path / "model").label_set()
    weights = model.posterior_.coefficients.weights
    assert label_set.gate(0.75, 1.0) == model.gate_
    assert_array_equal(label_set.terms().coefficients().weights, weights)
    assert len(label_set.training.term_names) == len(weights)


def test_a_saved_model_asks_for_the_f0_that_was_code(biased, tmp_path):
    X, _, y = biased
    black_box = LogisticRegression().fit(X[:20], y[:20])
    model = ResidualClassifier(f0=lambda rows: black_box.predict_proba(rows)).fit(X, y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    with pytest.raises(InputError, match="f0 is missing"):
        loaded.predict(X)
    assert_array_equal(loaded.predict(X, f0=black_box.predict_proba(X)), model.predict(X))


def test_cross_validation_with_f0_in_unsorted_columns_or_a_fitted_estimator(biased):
    X, f0, y = biased
    frame = pd.DataFrame(np.hstack([X, f0]), columns=[*"abcdef", *NAMES])
    settings = {"scoring": "neg_log_loss", "cv": 2, "error_score": "raise"}
    scores = cross_val_score(ResidualClassifier(f0=list(NAMES)), frame, NAMES[y], **settings)
    assert -scores.mean() < 0.9 * log_loss(f0, y)
    weak = LogisticRegression().fit(X[:12], y[:12])
    scores = cross_val_score(ResidualClassifier(f0=weak), X, y, **settings)
    assert -scores.mean() < log_loss(weak.predict_proba(X), y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampling": "quota"}, "sampling must be"),
        ({"inference": "gibbs"}, "inference must be"),
        ({"basis_size": 1}, "basis_size must be"),
        ({"inference": "nuts", "draws": 3}, "draws must be"),
        ({"threshold": 75}, "threshold"),
        ({"class_prior": [0.5, 0.4, 0.4]}, "sum to 1"),
        ({"f0": [0, 1, 2]}, "one or the other"),
    ],
)
def test_bad_settings_are_refused(biased, settings, message):
    X, f0, y = biased
    with pytest.raises(InputError, match=message):
        ResidualClassifier(**settings).fit(X, y, f0=f0)


def test_too_many_labels_are_refused_and_a_failed_refit_is_not_fitted(biased):
    X, f0, y = biased
    model = ResidualClassifier().fit(X[:20], y[:20], f0=f0[:20])
    with pytest.raises(InputError, match="limit is 100,000"):
        model.fit(None, np.arange(100_001) % 2)
    with pytest.raises(NotFittedError):
        model.predict(X, f0)


@parametrize_with_checks([ResidualClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from trueup.errors import InputError
from trueup.inputs.black_box import call_black_box
from trueup.inputs.classes import class_shares, read_classes
from trueup.inputs.rows import as_frame

P = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.2, 0.5, 0.3]])
BINARY = np.array([[0.9, 0.1], [0.2, 0.8], [0.4, 0.6]])


def read(y, f0=None, **settings):
    frame = as_frame(None, y, f0)
    return read_classes(y, call_black_box(None, f0, None, frame), frame, **settings)


def reread(data, f0):
    frame = as_frame(None, f0)
    return data.encoder.probabilities(call_black_box(None, f0, None, frame), frame)


def test_a_bare_matrix_numbers_its_classes_even_those_without_labels():
    data = read([0, 2, np.nan], P)
    assert data.classes.tolist() == [0, 1, 2]
    assert data.labels.tolist() == [0, 2, -1]
    assert_array_equal(data.probabilities, P)


def test_text_classes_keep_the_order_of_the_columns():
    f0 = pd.DataFrame(P, columns=["pear", "apple", "fig"])
    data = read(["fig", " Pear", None], f0)
    assert data.classes.tolist() == ["pear", "apple", "fig"]
    assert data.labels.tolist() == [2, 0, -1]
    assert_array_equal(reread(data, f0[["fig", "pear", "apple"]]), P)
    with pytest.raises(InputError, match="do not match"):
        reread(data, f0.rename(columns={"fig": "plum"}))


@pytest.mark.parametrize("settings", [{"sort": True}, {"classes": ["a", "b", "c"]}])
def test_reordering_classes_moves_their_columns(settings):
    data = read(["a", "b", "c"], pd.DataFrame(P, columns=["p_c", "p_a", "p_b"]), **settings)
    assert data.classes.tolist() == ["a", "b", "c"]
    assert_array_equal(data.probabilities, P[:, [1, 2, 0]])


def test_declared_classes_name_unrelated_columns_by_position():
    f0 = pd.DataFrame(P, columns=["first", "second", "third"])
    data = read(["z", "x", "y"], f0, classes=["z", "y", "x"])
    assert data.labels.tolist() == [0, 2, 1]
    assert_array_equal(reread(data, f0[["third", "first", "second"]]), P)


@pytest.mark.parametrize(
    ("names", "y", "classes"),
    [
        (["p0", "p1", "p2"], [0, 2, 2], [0, 1, 2]),
        (["3", "1", "2"], [1.0, 3.0, np.nan], [3, 1, 2]),
        (["P(cat)", "P(cow)", "P(cub)"], ["cat", "cub", ""], ["cat", "cow", "cub"]),
        (["EU", "NA", "AS"], ["NA", "EU", None], ["EU", "NA", "AS"]),
    ],
)
def test_column_names_become_classes_of_the_labels_type(names, y, classes):
    data = read(y, pd.DataFrame(P, columns=names))
    assert data.classes.tolist() == classes
    assert data.classes[data.labels[:2]].tolist() == y[:2]


def test_spellings_of_a_label_are_one_class():
    data = read(["Spam", "spam ", "SPAM", "spam", "ham", " "])
    assert data.classes.tolist() == ["ham", "spam"]
    assert data.labels.tolist() == [1, 1, 1, 1, 0, -1]
    assert_array_equal(data.probabilities, 0.5)


@pytest.mark.parametrize("y", [[-1, 1, None], [False, True, None], ["no", "yes", None]])
def test_one_column_of_scores_is_for_the_affirmative_class(y):
    data = read(y, BINARY[:, 1])
    assert data.classes.tolist() == y[:2]
    assert data.labels.tolist() == [0, 1, -1]
    assert_allclose(data.probabilities, BINARY)


def test_boolean_verdicts_serve_labels_of_zero_and_one():
    assert_array_equal(read([0, 1, 1], [False, True, False]).probabilities, np.eye(2)[[0, 1, 0]])


def test_minus_one_is_a_class():
    assert read([-1, 1, -1], BINARY).labels.tolist() == [0, 1, 0]


def test_a_score_for_text_classes_has_to_say_which():
    y = ["fraud", "ok", "ok"]
    assert read(y, pd.Series(BINARY[:, 1], name="p_fraud")).classes.tolist() == ["ok", "fraud"]
    with pytest.raises(InputError, match="for which of"):
        read(y, BINARY[:, 1])


def test_verdicts_add_their_classes_and_may_be_missing():
    data = read(["a", "b", "a", None], ["A", "c", None, "b"])
    assert data.classes.tolist() == ["a", "b", "c"]
    assert data.has_f0.tolist() == [True, True, False, True]
    assert_array_equal(data.probabilities[data.has_f0], np.eye(3)[[0, 2, 1]])


def test_logits_work_when_declared_and_are_otherwise_named():
    logs = np.log(P) + 3
    logs[0] = [0, -np.inf, -np.inf]
    assert_allclose(read([0, 1, 2], logs, logits=True).probabilities, [[1, 0, 0], *P[1:]])
    odds = np.log(BINARY[:, 1] / BINARY[:, 0])
    assert_allclose(read([0, 1, 1], odds, logits=True).probabilities, BINARY)
    for undeclared in (logs, np.log(P), np.log(P) + np.array([[20], [25], [30]])):
        with pytest.raises(InputError, match="logits=True"):
            read([0, 1, 2], undeclared)


def test_gaps_share_the_leftover_mass_and_empty_rows_have_no_f0():
    data = read([0, 1, 2], np.array([[0.6, np.nan, np.nan], [np.nan] * 3, [0, 0, 0]]))
    assert_allclose(data.probabilities[0], [0.6, 0.2, 0.2])
    assert data.has_f0.tolist() == [True, False, False]


@given(st.lists(st.floats(0.01, 3), min_size=3, max_size=3))
def test_rows_are_scaled_to_sum_to_one(totals):
    assert_allclose(read([0, 1, 2], P * np.array(totals)[:, None]).probabilities, P, rtol=2e-6)


@pytest.mark.parametrize(
    ("y", "f0", "settings", "message"),
    [
        ([1, 2, 3], P, {}, "classes="),
        ([1, 2] * 5, np.eye(3)[[0, 1] * 5], {}, "count from 1"),
        ([1, 2, 2], [0, 1, 1], {}, "the same way"),
        (["a", "b", "c"], P, {}, "classes="),
        ([0, 1, -1], BINARY, {}, "NaN or None"),
        ([0.5, 1.5, 2.0], P, {}, "continuous"),
        ([np.nan] * 3, P, {}, "No row has a label"),
        ([0, 1, 2], P[:, 0], {}, "one column per class"),
        ([0, 1, 1], P, {"classes": [0, 1]}, "one column per class"),
        (["a", "b", "a"], P, {"classes": ["a", "b", "A"]}, "named twice"),
        ([0, 1, 1], BINARY, {"classes": 2}, "must list the classes"),
        ([0, 1, 1], [0.5, 2.5, 0.1], {}, "holds 2.5 in row 1"),
        (["a", "a", "a"], None, {}, "1 class"),
        (list(range(1001)), None, {}, "limit is 1,000"),
    ],
)
def test_bad_input_names_its_cause(y, f0, settings, message):
    with pytest.raises(InputError, match=message):
        read(y, f0, **settings)


def test_class_shares_go_by_name_where_they_have_names():
    classes = np.array(["b", "a"], dtype=object)
    assert_allclose(class_shares({"a": 0.01, "b": 0.99}, classes), [0.99, 0.01])
    assert_allclose(class_shares([0.01, 0.99], classes), [0.01, 0.99])
    for wrong in ([0.5, 0.6], [1.5, -0.5], [1.0], {"a": 0.5, "c": 0.5}):
        with pytest.raises(InputError, match="class_prior"):
            class_shares(wrong, classes)

"""Every argument honours its container's own names, index, types and marks for missing values."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import trueup
from trueup import InputError

RNG = np.random.default_rng(0)
KIND = RNG.integers(3, size=300)
X = pd.DataFrame({"a": KIND + RNG.normal(size=300), "site": RNG.choice(["n", "s"], 300)})
P = pd.DataFrame(softmax(2 * np.eye(3)[KIND] + RNG.normal(size=(300, 3)), axis=1)).add_prefix("p_")
Y = pd.Series(KIND, name="y", dtype="Int64").where(np.arange(300) < 60)
TABLES = {
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "arrow types": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "nullable types": pd.DataFrame.convert_dtypes,
}
COLUMNS = {
    "polars": pl.from_pandas,
    "arrow": pa.array,
    "chunks": lambda y: pa.chunked_array([pa.array(y[:9]), pa.array(y[9:])]),
    "masked": lambda y: np.ma.array(KIND, mask=y.isna()),
    "xarray": lambda y: xr.DataArray(y.astype(float)[::-1]),
    "categorical": lambda y: y.astype("category"),
    "list": lambda y: y.tolist(),
}


def fitted(X=X, y=Y, f0=P):
    return trueup.ResidualClassifier(classes=[0, 1, 2], threshold=0).fit(X, y, f0=f0)


EXPECTED = fitted().predict_proba(X, P)


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_tables_go_by_their_column_names(make):
    f0 = make(P[["p_2", "p_0", "p_1"]])
    found = fitted(make(X), Y, f0).predict_proba(make(X.iloc[:, ::-1]), f0)
    assert_allclose(found, EXPECTED, atol=1e-6)
    accuracy = trueup.evaluate(None, Y, f0, metric="accuracy").labels_only
    assert accuracy == pytest.approx((P.to_numpy().argmax(axis=1) == KIND)[:60].mean())


@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_columns_keep_their_gaps(make):
    assert_allclose(fitted(y=make(Y)).predict_proba(X, P), EXPECTED, atol=1e-6)


def test_a_table_without_an_index_goes_by_position():
    order = RNG.permutation(300)
    found = fitted(pl.from_pandas(X), Y.set_axis(order), pl.from_pandas(P))
    assert_allclose(found.predict_proba(X.set_axis(order), pl.from_pandas(P)), EXPECTED, atol=1e-6)


@pytest.mark.parametrize("make", [pl.from_pandas, pa.Table.from_pandas])
def test_jobs_take_any_table(make):
    table = pd.concat([X, P, Y], axis=1)
    result, expected = (trueup.run(each, "y", "p_*") for each in (make(table), table))
    pd.testing.assert_frame_equal(result.predictions, expected.predictions)
    found = trueup.predict(result.model, make(table))
    pd.testing.assert_frame_equal(found, trueup.predict(result.model, table))
    sheets = [trueup.select(each, 10, target="y") for each in (make(table), table)]
    pd.testing.assert_frame_equal(*sheets)


def test_a_black_box_gets_the_callers_own_table_and_certificates_go_by_name():
    table = pl.from_pandas(P)
    model = trueup.ResidualRegressor(f0=lambda rows: rows.get_column("p_0")).fit(table, P.p_0)
    assert_array_equal(model.predict(table), P.p_0)
    found = trueup.certify(table, table[:30].select("p_2", "p_0"), pl.Series(KIND[:30]))
    assert_array_equal(found.forced, trueup.certify(P, P[["p_2", "p_0"]][:30], KIND[:30]).forced)


def test_a_duration_is_a_number():
    model = fitted(X.assign(a=pd.to_timedelta(X.a, "D")))
    assert model.encoder_.roles["a"] == "number"


def test_embeddings_in_a_table_go_by_index():
    table, vectors = (
        pd.concat([P, Y], axis=1),
        pd.DataFrame(RNG.normal(size=(300, 3)) + KIND[:, None]),
    )
    found, expected = (
        trueup.run(table, "y", "p_*", embeddings=e) for e in (vectors[::-1], vectors.to_numpy())
    )
    pd.testing.assert_frame_equal(found.predictions, expected.predictions)


def test_columns_may_be_named_by_integers():
    f0 = RNG.normal(size=300)
    table = pd.DataFrame({0: (f0 + X.a).where(Y.notna()), 1: f0, 2: np.arange(300) // 3, 7: X.a})
    result = trueup.run(table, 0, 1, groups=2)
    named = trueup.run(table.add_prefix("c"), "c0", "c1", groups="c2")
    assert_array_equal(result.predictions.trueup_prediction, named.predictions.trueup_prediction)
    again = trueup.predict(result.model, table[[7, 2, 1]])
    assert_allclose(again.trueup_prediction, named.predictions.trueup_prediction)
    assert trueup.summary(result)["target"] == 0


@pytest.mark.parametrize("wrap", [list, pd.Series, pa.array])
def test_labels_that_are_lists_are_named(wrap):
    y = wrap([["a"], ["a", "b"], None] * 100)
    with pytest.raises(InputError, match=r"row 0, holds .* one value is expected"):
        fitted(y=y)
    with pytest.raises(InputError, match="one value is expected"):
        trueup.run(P.assign(y=list(y.to_pylist() if wrap is pa.array else y)), "y", "p_*")


def test_scikit_learns_pandas_output_changes_nothing():
    embedding = RNG.normal(size=(300, 70)) + KIND[:, None]
    expected = trueup.evaluate(embedding, Y, P, metric="accuracy")
    with sklearn.config_context(transform_output="pandas"):
        assert trueup.evaluate(embedding, Y, P, metric="accuracy").value == expected.value


@pytest.fixture
def merged():
    """A Dask table whose row order changes between passes. Each label is its row's f0."""
    left = pd.DataFrame({"k": np.arange(3000), "f0": np.arange(3000) / 7})
    right = pd.DataFrame({"k": left.k, "y": left.f0.where(left.k % 31 == 0)})[::-1]
    return dd.from_pandas(left, 6).merge(dd.from_pandas(right, 5, sort=False), on="k")


def test_each_label_of_a_merged_dask_table_stays_on_its_row(merged):
    assert trueup.evaluate(merged, "y", "f0", metric="mse").labels_only == 0
    assert trueup.evaluate(merged[["k"]], merged.y, merged.f0, metric="mse").labels_only == 0
    model = trueup.ResidualRegressor().fit(merged[["k"]], merged.y, f0=merged.f0)
    assert_array_equal(model.training_.labels, model.training_.f0)
    found = trueup.predict(model, merged[["k"]], f0=merged.f0).compute()
    assert_array_equal(found.trueup_prediction, found.k / 7)
    result = trueup.run(merged, "y", "f0", sample=1000)
    assert result.estimates.get("mse").labels_only == 0
    sheet = trueup.select(merged, 20, target="y")
    labels = trueup.sheet.read_sheets([sheet.assign(trueup_label=sheet.f0)], merged, target="y")
    assert labels.labels.count() == 97 + 20


def test_nothing_is_matched_by_position_to_a_merged_dask_table(merged):
    for y in (merged.y.compute().to_numpy(), merged.y.values):
        with pytest.raises(InputError, match="row order changes"):
            trueup.evaluate(merged[["f0"]], y, "f0", metric="mse")
    with pytest.raises(InputError, match="row order changes"):
        trueup.run(merged, "y", "f0", embeddings=np.ones((3000, 2)))

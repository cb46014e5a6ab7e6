"""Each job gives from files and Dask collections what it gives from a table in memory."""

import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

import trueup
from tests.pools.cases import SCORES, animals, as_folder, assert_same_certificate, forecasts
from trueup import InputError
from trueup.pools import gathering
from trueup.sheet import make_sheet, read_sheets

TABLE = forecasts(600)
POOL, VECTORS, TRUTH = animals(900)


def fitted(table=TABLE):
    return trueup.ResidualRegressor(f0="forecast").fit(table.drop(columns="y"), table.y)


def assert_same_predictions(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5, check_dtype=False)


def test_predict_from_parquet_and_from_dask(chunks_of):
    model = fitted()
    expected = trueup.predict(model, TABLE)
    chunks_of(57)
    trueup.predict(model, as_folder(TABLE, "parts"), out="all.parquet")
    assert_same_predictions(pd.read_parquet("all.parquet"), expected)
    lazy = trueup.predict(model, dd.from_pandas(TABLE, 4))
    assert lazy.known_divisions and list(lazy.columns) == list(expected.columns)
    assert_same_predictions(lazy.compute(), expected)
    assert_same_predictions(trueup.predict(model, TABLE), expected)


def test_predict_from_arrays(chunks_of):
    f0 = POOL[SCORES].to_numpy()
    model = trueup.ResidualClassifier(classes=["cat", "dog", "owl"]).fit(VECTORS, POOL.y, f0=f0)
    expected = model.predict_proba(VECTORS, f0=f0)
    np.save("e.npy", VECTORS)
    chunks_of(200)
    on_disk = trueup.predict(model, "e.npy", f0=f0)
    lazy = trueup.predict(model, da.from_array(VECTORS, 400), f0=da.from_array(f0, 250)).compute()
    for found in (on_disk, lazy):
        assert found.index.tolist() == list(range(900)) and found.shape[1] == 4
        np.testing.assert_allclose(found.filter(like="probability"), expected, atol=1e-6)


def test_a_chunk_is_read_as_its_whole_column_is(chunks_of):
    days = pd.date_range("2021-01-01", periods=600)
    table = TABLE.assign(day=days.strftime("%m/%d/%Y"), load=np.arange(600) + 1000.5)
    model = fitted(table.assign(y=table.y + table.load / 100 + np.sin(np.arange(600) / 58)))
    new = table[:12].assign(day=[f"02/{day:02d}/2021" for day in range(2, 14)])
    new = new.assign(load=["1.100"] * 11 + ["1.100,5"], wind=[np.nan] * 8 + [1.0] * 4)
    expected = trueup.predict(model, new)
    chunks_of(4)
    assert_same_predictions(trueup.predict(model, new), expected)
    with pytest.raises(InputError, match="fitted on dates with the month first"):
        trueup.predict(model, new.assign(day=[f"{day:02d}/02/2021" for day in range(2, 14)]))
    with pytest.raises(InputError, match="'wind' is empty in every new row"):
        trueup.predict(model, new.assign(wind=np.nan))
    with pytest.raises(InputError, match="row 11, holds 'oops'"):
        trueup.predict(model, new.assign(day="2021-01-01", load=["7"] * 11 + ["oops"]))


def test_columns_that_start_empty_or_narrow_are_written_whole(chunks_of):
    late = pd.Series(np.arange(600) >= 500)
    table = TABLE.assign(
        born=pd.Series([date(2020, 1, 2)] * 600).where(late, None),
        price=[Decimal(10 ** (row // 100)) for row in range(600)],
        tag=pd.Categorical([str(row * (row > 99)) for row in range(600)]),
    )
    table.to_parquet("t.parquet", row_group_size=100)
    chunks_of(100)
    trueup.predict(fitted(), "t.parquet", out="out.parquet")
    written, given = (pyarrow.parquet.read_table(f"{name}.parquet") for name in ("out", "t"))
    assert written.select(given.schema.names).to_pydict() == given.to_pydict()
    trueup.predict(fitted(), "t.parquet", out="out.csv")
    assert pd.read_csv("out.csv").born.notna().equals(late.rename("born"))


def test_estimators_take_dask_collections():
    table = dd.from_pandas(TABLE, 3)
    model = trueup.ResidualRegressor().fit(table[["site", "wind"]], table.y, f0=table.forecast)
    found = model.predict(table[["wind", "site"]], f0=table.forecast)
    np.testing.assert_allclose(found, fitted().predict(TABLE.drop(columns="y")))


def test_certificates_and_bounds(chunks_of):
    anchors, labels = VECTORS[:40], TRUTH[:40]
    expected = trueup.certify(VECTORS, anchors, labels)
    bounds = trueup.lipschitz_bounds(VECTORS, anchors, labels)
    assert 0 < expected.forced.sum() < 900
    np.save("e.npy", VECTORS)
    wide = pd.DataFrame(VECTORS).add_prefix("x")
    POOL.assign(vector=list(VECTORS)).to_parquet("lists.parquet")
    chunks_of(256)
    for pool, options in [
        ("e.npy", {}),
        (np.load("e.npy", mmap_mode="r"), {}),
        (da.from_array(VECTORS, (300, 4)), {}),
        (as_folder(wide.join(POOL), "wide"), {"columns": "x*"}),
        ("lists.parquet", {"columns": "vector"}),
    ]:
        assert_same_certificate(trueup.certify(pool, anchors, labels, **options), expected)
        found = trueup.lipschitz_bounds(pool, anchors, labels, **options)
        np.testing.assert_allclose(found, bounds, atol=1e-4)
    known = dd.from_pandas(wide[:40], 2), dd.from_pandas(pd.Series(labels), 2)
    assert_same_certificate(trueup.certify(wide.iloc[:, ::-1], *known), expected)
    with pytest.raises(InputError, match="Row 700 of pool"):
        trueup.certify(as_folder(wide.drop(700).reindex(wide.index), "gap"), anchors, labels)
    with pytest.raises(InputError, match="6 features, but the anchors have 4"):
        trueup.certify(pd.DataFrame(VECTORS), pd.DataFrame(anchors[:, :4]), labels)
    with pytest.raises(InputError, match="numbers only"):
        trueup.certify("wide", anchors, labels)


@pytest.fixture
def thinning_early(monkeypatch, chunks_of):
    monkeypatch.setattr(gathering, "_MIN_POOL_KEPT", 300)
    monkeypatch.setattr(gathering, "_POOL_ROWS_PER_LABEL", 1)
    chunks_of(250)


def assert_same_estimates(found, expected):
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    assert [each.notes for each in found] == [each.notes for each in expected]


@pytest.mark.usefixtures("thinning_early")
def test_evaluate_numbers_with_groups_slices_and_flags():
    table = forecasts(2000)
    table = table.assign(
        station=np.arange(2000) * 7 % 61,
        region=table.site.mask(table.index == 1234, "island"),
        chosen=table.index < 300,
        skipped=table.y.isna() & (table.index % 900 == 1),
    )
    flags = {"by": "region", "groups": "station", "chosen": "chosen", "skipped": "skipped"}
    options = {"metrics": ["mse", "mean"], **flags}
    expected = trueup.evaluate_all(table, "y", "forecast", **options)
    assert len(expected) == 8 and expected.estimates[0].n_without_f0 == 40
    for source in (as_folder(table, "parts"), dd.from_pandas(table, 3)):
        assert_same_estimates(trueup.evaluate_all(source, "y", "forecast", **options), expected)


@pytest.mark.usefixtures("thinning_early")
def test_evaluate_classes_from_arrays_on_disk():
    options = {"metrics": ["accuracy", "class_share"], "classes": ["cat", "dog", "owl"]}
    f0 = POOL[SCORES].to_numpy()
    expected = trueup.evaluate_all(VECTORS, POOL.y, f0, **options)
    assert expected.estimates[0].n_pool == 300
    np.save("e.npy", VECTORS)
    found = trueup.evaluate_all("e.npy", POOL.y.to_numpy(), da.from_array(f0, 400), **options)
    assert_same_estimates(found, expected)


@pytest.mark.usefixtures("thinning_early")
def test_evaluate_sees_a_rare_verdict_and_a_class_named_like_a_gap():
    verdict = pd.Series(TRUTH).mask(POOL.p_cat > 0.8, "cat").mask(POOL.index == 899, "eel")
    table = pd.DataFrame({"x": VECTORS[:, 0], "verdict": verdict, "y": POOL.y})
    named = POOL.replace({"y": {"owl": "n/a"}}).rename(columns={"p_owl": "p_n/a"})
    for rows, f0, classes in [
        (table, "verdict", None),
        (named, list(named)[:3], ["cat", "dog", "n/a"]),
    ]:
        rows.to_parquet("t.parquet")
        options = {"metrics": ["class_share"], "classes": classes}
        expected = trueup.evaluate_all(rows, "y", f0, **options)
        assert expected.estimates[0].n_labels == 90
        assert_same_estimates(trueup.evaluate_all("t.parquet", "y", f0, **options), expected)


@pytest.mark.usefixtures("thinning_early")
def test_a_function_as_f0_is_asked_about_the_sample_alone():
    asked = []

    def forecast(rows):
        asked.append(len(rows))
        return rows.forecast

    found = trueup.evaluate(as_folder(TABLE, "parts"), "y", forecast, metric="bias")
    assert (
        asked == [380] and found.value == trueup.evaluate(TABLE, "y", forecast, metric="bias").value
    )


@pytest.mark.usefixtures("thinning_early")
def test_dask_labels_in_another_order_are_refused():
    table, y = dd.from_pandas(TABLE, 2), dd.from_pandas(TABLE.y[::-1], 2, sort=False)
    with pytest.raises(InputError, match="different indexes"):
        trueup.evaluate(table.drop(columns="y"), y, "forecast", metric="mse")


@pytest.mark.parametrize(("y", "message"), [(None, "y is None"), ("y", "no named columns")])
def test_labels_that_cannot_be_found_are_named(y, message):
    with pytest.raises(InputError, match=message):
        trueup.evaluate(da.ones((9, 2)), y, metric="mean")


def test_chosen_labels_weigh_their_share_of_the_whole_table():
    chosen = (TABLE.index < 300) & TABLE.y.notna()
    table = TABLE.assign(y=TABLE.y + 1000 * chosen)
    options = {"metric": "mean", "chosen": chosen}
    within, whole = (
        trueup.evaluate(table, "y", total_rows=rows, **options).labels_only
        for rows in (None, 60_000)
    )
    assert within - whole == pytest.approx(1000 * chosen.sum() * (1 / 600 - 1 / 60_000), rel=0.01)
    with pytest.raises(InputError, match="X alone has 600"):
        trueup.evaluate(table, "y", total_rows=10, **options)


@pytest.mark.parametrize("metric", [None, "cosine"])
def test_select_labels(chunks_of, metric):
    options = {"f0": POOL[SCORES].to_numpy(), "labelled": POOL.y.notna(), "metric": metric}
    expected = trueup.select_labels(VECTORS, 20, **options)
    np.save("e.npy", VECTORS)
    chunks_of(100)
    for pool in ("e.npy", da.from_array(VECTORS, 250)):
        np.testing.assert_array_equal(trueup.select_labels(pool, 20, **options), expected)


def test_a_tables_key_is_the_released_one_in_any_chunks(chunks_of):
    row = np.arange(90)
    table = pd.DataFrame(
        {
            "n": row,
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(24 * row + (row > 80), "h"),
            "flag": pd.Series(row % 2 == 0, dtype=object).mask(row == 85, None),
            "note": pd.Series(["a", "b", None] * 30),
            "vector": pd.Series(list(np.ones((90, 2)))).where(row > 40, None),
        }
    )
    table.to_parquet("t.parquet", row_group_size=20)
    sheet = make_sheet(table, row[:, None], 10).assign(trueup_label=1)
    assert set(sheet.trueup_id.str[-8:]) == {"43c3281a"}
    chunks_of(20)
    assert set(np.flatnonzero(read_sheets([sheet], "t.parquet").labels == 1)) == set(sheet.n)


def test_a_round_of_labelling_and_a_run_on_a_sample(chunks_of, monkeypatch):
    table, vectors, truth = animals(2500)
    table = table.drop(columns="y").assign(name=[f"photo {row}" for row in range(2500)])
    np.save("e.npy", vectors)
    common = {"f0": "p_*", "embeddings": "e.npy"}
    monkeypatch.setattr("trueup.sheet.selection._MAX_ROWS", 800)
    expected = trueup.select(table, 200, **common)
    chunks_of(400)
    sheet = trueup.select(as_folder(table, "parts"), 200, **common)
    pd.testing.assert_frame_equal(sheet, expected)
    pd.testing.assert_frame_equal(
        trueup.select(dd.from_pandas(table, 3), 200, **common), expected, check_dtype=False
    )

    rows = sheet.name.str[6:].astype(int)
    sheet["trueup_label"] = pd.Series(truth[rows]).mask(sheet.index.isin([150, 199]))
    result = trueup.run("parts", labels=sheet, sample=1000, out="out", **common)
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["rows"] == dict(
        total=2500, held=1100 + 100, labelled=198, chosen=0, without_f0=0
    )
    assert (summary["guarantee"]["skipped"], summary["guarantee"]["pending"]) == (1, 1)
    assert "1,200 of 2,500" in Path("out/report.html").read_text()
    written = pd.read_csv("out/predictions.csv")
    assert list(written) == list(result.predictions) and written.name.equals(table.name)
    assert_same_predictions(written.loc[result.predictions.index], result.predictions)
    assert written.trueup_label.count() == 198 and (written.trueup_prediction == truth).mean() > 0.9

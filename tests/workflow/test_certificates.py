"""`run(certify=True)`, against plain distances."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from typer.testing import CliRunner

import trueup
from trueup.cli import app

NAMES = np.array(["cat", "dog", "owl"], dtype=object)


def animals(rows=500, labels=120):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=rows)
    points = (rng.normal(size=(rows, 2)) + 5 * np.eye(3)[kind, :2]) * [1, 100]
    table = pd.DataFrame(points.round(3), columns=["a", "b"])
    table["name"] = [f"r{number:03}" for number in range(rows)]
    return table.assign(y=pd.Series(NAMES[kind]).where(table.index < labels)), NAMES[kind]


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    folder, (table, truth) = tmp_path_factory.mktemp("certified"), animals()
    # The row at the heart of its class gets a wrong label.
    typo = int(np.argmin(np.hypot(table.a, table.b / 100)[:120]))
    table.loc[typo, "y"] = "cat"
    table.to_csv(folder / "table.csv", index=False)
    words = ["--target=y", "--id=name", "--certify", f"--out={folder}", "--max-error=cat=0.3"]
    assert CliRunner().invoke(app, ["run", str(folder / "table.csv"), *words]).exit_code == 0
    return folder, pd.read_csv(folder / "predictions.csv"), truth, f"r{typo:03}"


def test_a_row_is_forced_by_the_anchor_whose_margin_reaches_furthest_past_it(certified):
    folder, found, _, _ = certified
    points = found[["a", "b"]].to_numpy() / trueup.load(folder).anchors_.encoder.scale
    distances, labels = cdist(points, points[:120]), found.y[:120].to_numpy(object)
    margins = np.where(labels[:, None] != labels, distances[:120], np.inf).min(axis=1) / 2
    reach, forced = margins - distances, found.trueup_forced.to_numpy()
    np.testing.assert_array_equal(forced, reach.max(axis=1) > 0)
    best = reach.argmax(axis=1)[forced]
    np.testing.assert_array_equal(found.trueup_anchor[forced], found.name[best])
    np.testing.assert_array_equal(found.trueup_forced_label[forced], labels[best])
    assert found.loc[~forced, ["trueup_anchor", "trueup_forced_label"]].isna().all(axis=None)
    assert (found.trueup_forced != found.trueup_accepted).any()


def test_the_saved_model_certifies_new_rows(certified):
    folder, found, _, _ = certified
    again = trueup.predict(folder, found.loc[300:, ["a", "b"]])
    columns = ["trueup_forced", "trueup_forced_label", "trueup_anchor"]
    assert again[columns].fillna("").to_numpy().tolist() == (
        found.loc[300:, columns].fillna("").to_numpy().tolist()
    )


def test_the_report_measures_forced_rows_and_names_the_wrong_label(certified):
    folder, found, truth, typo = certified
    report = json.loads((folder / "summary.json").read_text())["certificates"]
    forced = found.trueup_forced & (found.index >= 120)
    assert report["forced_share"] == pytest.approx(forced.sum() / 380)
    low, high = report["error_interval"]
    assert low < (found.trueup_forced_label != truth)[forced].mean() + 0.01 < high + 0.01
    shares = [
        [each["forced_share"] for each in report[key]] for key in ("by_constant", "by_budget")
    ]
    assert shares[0] == sorted(shares[0], reverse=True) and shares[0][-1] < shares[0][0]
    assert len(shares[1]) == 4 and shares[1][-1] == report["forced_share"]
    assert report["conflicts"][0]["anchor"] == typo
    assert typo in (folder / "report.html").read_text()


def test_what_cannot_be_certified_is_refused():
    table, _ = animals(200, 50)
    with pytest.raises(trueup.InputError, match="no covariates"):
        trueup.run(table[["y"]], "y", certify=True)
    with pytest.raises(trueup.InputError, match="certify= does not apply to regression"):
        trueup.run(table[["a", "b"]], "a", "b", certify=True)

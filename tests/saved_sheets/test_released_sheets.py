"""Sheets that a release issued still find their rows, in every kind of table.

Each folder holds a table, the sheets that a release drew from it (unfilled, half filled, and two
rounds), and what it read back from them: 0.4.0 for chances/, else 0.2.0. Never rewrite these files.
"""

from pathlib import Path

import pandas as pd
import pytest

import trueup
from trueup.sheet import read_sheets

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/read_back.csv"))
STAGES = {"unfilled": ["unfilled"], "half": ["half"], "rounds": ["first", "second"]}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_released_sheets_read_back_as_they_did(folder, stage):
    sheets = [next(folder.glob(f"{name}.*")) for name in STAGES[stage]]
    found = read_sheets(sheets, next(folder.glob("table*")), target="y").to_frame()
    expected = pd.read_csv(folder / "read_back.csv").query("stage == @stage")
    assert found.label.astype("str").fillna("").tolist() == expected.label.fillna("").tolist()
    for mark in ("chosen", "audit", "skipped"):
        assert found[mark].tolist() == expected[mark].tolist()
    chances = expected.get("probability", found.probability * float("nan"))
    assert found.probability.tolist() == pytest.approx(chances.tolist(), nan_ok=True)


def test_a_new_round_can_follow_a_sheet_without_chances():
    folder = Path(__file__).parent / "csv"
    old = read_sheets(folder / "first.csv", folder / "table.csv", target="y")
    new = trueup.select(folder / "table.csv", 10, target="y", labels=folder / "first.csv")
    new["trueup_label"] = old.labels.dropna().iloc[0]
    found = read_sheets([folder / "first.csv", new], folder / "table.csv", target="y")
    assert found.round == 2 and found.labels.count() == old.labels.count() + 10
    assert not (found.probability[old.chosen | old.audit] > 0).any()
    assert (found.probability > 0).sum() == found.labels.count() - (old.chosen | old.audit).sum()

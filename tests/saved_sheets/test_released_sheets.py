"""Sheets that a release issued still find their rows, in every kind of table.

Each folder holds a table, the sheets that 0.2.0 drew from it (unfilled, half filled, and two
rounds), and what 0.2.0 read back from them. Never rewrite these files.
"""

from pathlib import Path

import pandas as pd
import pytest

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

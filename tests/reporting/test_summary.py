import numpy as np
import pandas as pd
import pytest

from trueup.reporting.provenance import _cell_hashes

DAYS = pd.Series(pd.to_datetime(["2024-01-31", None, "2024-02-01", "2024-01-31"]))
WORDS = pd.Series(["ox", None, "cat", "ox"])


@pytest.mark.parametrize(
    "column",
    [
        DAYS,
        DAYS.dt.tz_localize("UTC"),
        WORDS,
        WORDS.astype("category"),
        pd.Series([1, True, "1.0"]),
    ],
)
def test_a_cell_is_hashed_as_its_text(column):
    expected = pd.util.hash_array(np.array([str(cell) for cell in column], dtype=object))
    np.testing.assert_array_equal(_cell_hashes(column), expected)

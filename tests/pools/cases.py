"""Tables with every kind of column, and the files that they are saved in."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

CLASSES = np.array(["cat", "dog", "owl"])
SCORES = [f"p_{name}" for name in CLASSES]


def forecasts(rows, labels=80):
    """The forecast is 2 too low in the north, and missing in every 50th row."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "site": rng.choice(["north", "south"], rows),
            "wind": rng.gamma(2, size=rows),
            "forecast": rng.normal(20, 5, rows),
        }
    )
    truth = table.forecast + 2 * (table.site == "north") + rng.normal(0, 0.5, rows)
    table.loc[::50, "forecast"] = np.nan
    return table.assign(y=truth.where(rng.permutation(rows) < labels))


def animals(rows, labels=90):
    """Class probabilities with a few labels, their embeddings, and every row's class."""
    rng = np.random.default_rng(1)
    kind = rng.integers(3, size=rows)
    embeddings = (rng.normal(size=(rows, 6)) + 3 * np.eye(6)[kind]).astype(np.float32)
    scores = softmax(2 * np.eye(3)[kind] + rng.normal(size=(rows, 3)) + [1.5, 0, 0], axis=1)
    y = pd.Series(CLASSES[kind]).where(rng.permutation(rows) < labels)
    return pd.DataFrame(scores, columns=SCORES).assign(y=y), embeddings, CLASSES[kind]


def as_folder(table, folder, files=3, name="part-{:02d}.parquet"):
    """Several files, each of a few row groups."""
    Path(folder).mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        path = Path(folder) / name.format(number)
        table.iloc[rows].to_parquet(path, index=False, row_group_size=len(rows) // 2 + 1)
    return Path(folder)


def assert_same_certificate(found, expected):
    for name in ("forced", "labels", "feasible", "anchor", "margins", "conflicts"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))

"""Two whole runs on public data that statsmodels and scikit-learn ship."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from statsmodels.datasets import fertility

from trueup.reporting.files import write_table
from trueup.reporting.findings import Run
from trueup.storage import PathLike, replacing
from trueup.workflow.running import run

_FERTILITY_STORY = """\
Fertility (World Bank): births per woman in each country and year. The black box repeats the
figure of ten years before, so it misses the decline in fertility. 200 rows keep their label."""
_DIGITS_STORY = """\
Handwritten digits (Alpaydin and Kaynak). The black box learnt from the first 40 images alone, so
it misreads other people's writing. 300 rows keep their label."""


def demo(out: PathLike = "trueup-demo", *, verbose: bool = False) -> dict[str, Run]:
    """Run a regression and a classification case, each into a folder with its table.csv."""
    cases = {
        "fertility": (_FERTILITY_STORY, _fertility, ("births", "ten_years_before", "country")),
        "digits": (_DIGITS_STORY, _digits, ("digit", "p_*", None)),
    }
    results = {}
    for name, (story, make_table, (target, f0, groups)) in cases.items():
        folder = Path(out) / name
        if verbose:
            print(f"{story}\n")
        with replacing(folder / "table.csv") as scratch:
            write_table([make_table()], scratch)
        results[name] = run(
            folder / "table.csv", target, f0, groups=groups, out=folder, verbose=verbose
        )
        if verbose:
            print(f"{results[name].headline()}\n\nReport: {folder / 'report.html'}\n")
    return results


def _keep_labels(labels: pd.Series, count: int) -> pd.Series:
    return labels.where(np.random.default_rng(0).permutation(len(labels)) < count)


def _fertility() -> pd.DataFrame:
    wide = fertility.load_pandas().data.set_index("Country Name").filter(regex=r"^\d{4}$")
    rates = wide.rename(columns=int).rename_axis(index="country", columns="year")
    before, earlier = rates.shift(10, axis=1), rates.shift(15, axis=1)
    columns = {"births": rates, "ten_years_before": before, "change_until_then": before - earlier}
    table = pd.DataFrame({name: values.stack() for name, values in columns.items()}).dropna()
    table = table.round(3).reset_index()
    return table.assign(births=_keep_labels(table.births, 200))


def _digits() -> pd.DataFrame:
    pixels, digits = load_digits(return_X_y=True, as_frame=True)
    black_box = LogisticRegression(max_iter=1000).fit(pixels[:40], digits[:40])
    pixels, digits = pixels[40:], digits[40:]
    scores = pd.DataFrame(black_box.predict_proba(pixels), pixels.index).add_prefix("p_")
    return pd.concat([_keep_labels(digits, 300).rename("digit"), scores, pixels], axis=1)

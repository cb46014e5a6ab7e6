"""Whole commands, from a cold start, beside scripts that do the least a peer would."""

import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from analysis import harness

REPEATS = 3
# The libraries that a run imports, and the fit that its regressor stands in for.
PEER_SCRIPT = """
import jinja2, matplotlib.figure, pandas, pyarrow.parquet, rich.progress, typer
import scipy.stats, statsmodels.regression.linear_model
from analysis.baselines.regression import design_matrix, fit_gaussian_process
table = pandas.read_csv({path!r}).drop(columns=["station", "date"])
known = table.y.notna().to_numpy()
residuals = (table.y - table.f0).to_numpy()[known]
matrix = design_matrix(table.drop(columns="y"))
fit_gaussian_process(matrix[known], residuals / residuals.std(), per_feature=True)
"""


def timed(command: list[str]) -> float:
    """The median seconds of a whole process."""
    work = partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True)
    return float(np.median(timeit.repeat(work, number=1, repeat=REPEATS)))


def write_inputs(data: Path, folder: Path, seed: int) -> None:
    forecasts = harness.regression_tables(data)["seoul_tmax"]
    labelled = forecasts.index.isin(harness.split(len(forecasts), 200, 0, seed)[0])
    forecasts.assign(y=forecasts.y.where(labelled)).to_csv(folder / "t.csv", index=False)
    pd.concat([forecasts] * 131).to_parquet(folder / "many.parquet", index=False)
    news = harness.classification_pools(data)["ag_news"]
    scores = pd.DataFrame(news["f0"]).add_prefix("p_")
    labelled = scores.index.isin(harness.split(len(scores), 200, 0, seed)[0])
    scores.assign(y=np.where(labelled, news["y"], np.nan)).to_csv(folder / "c.csv", index=False)
    np.save(folder / "e.npy", news["embedding"])


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(options.data, folder, options.first_seed)

        def python(code: str) -> list[str]:
            return [sys.executable, "-c", code]

        def trueup(words: str) -> list[str]:
            program = str(Path(sys.executable).with_name("trueup"))
            return [program, *(word.replace("@", f"{folder}/") for word in words.split())]

        news = "@c.csv --target y --f0 p_* --embeddings @e.npy"
        commands = {
            "`import arviz`": python("import arviz"),
            "`import trueup`": python("import trueup"),
            "`trueup --help`": trueup("--help"),
            "imports and scikit-learn's per-feature GP, 200 labels": python(
                PEER_SCRIPT.format(path=str(folder / "t.csv"))
            ),
            "`trueup run`, 200 labels, 7,648 rows": trueup(
                "run @t.csv --target y --f0 f0 --out @r"
            ),
            "`trueup predict`, 7,648 rows": trueup("predict @r/model @t.csv --out @p.csv"),
            "`trueup predict`, 1,001,888 rows": trueup("predict @r @many.parquet --out @p.parquet"),
            "`trueup sensitivity`": trueup("sensitivity @r/model"),
            "`trueup run`, 200 labels, 7,600 embeddings": trueup(f"run {news} --out @c"),
            "`trueup select`, 200 of 7,600 embeddings": trueup(
                f"select {news} --budget 200 --out @s.csv"
            ),
        }
        results = pd.DataFrame(
            [{"work": work, "seconds": timed(line)} for work, line in commands.items()]
        )
    text = f"""
# Speed of whole commands

The median of {REPEATS} fresh processes, imports included, on {harness.hardware()}. The table is
Seoul's maximum temperatures and the embeddings are AG News's. `run` includes its report.

{harness.markdown_table(results, 2)}
"""
    harness.write_report(options.out, "workflow_speed", text, results)


if __name__ == "__main__":
    main()

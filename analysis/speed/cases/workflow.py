"""Whole jobs as calls and as commands, beside scripts that do the least a peer would."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import trueup
from analysis.speed.case import Case, Script, Work, call, peer, peer_both_ways, tenfold
from analysis.speed.inputs import FORECASTS, LABELS, NEWS, Inputs

TABLE, POOL = (tenfold(FORECASTS), "rows"), (tenfold(NEWS), "rows")
# The peer's script imports those of these that a run does, and makes the fit that it replaces.
LIBRARIES = (
    "jinja2 matplotlib.figure pyarrow.parquet rich.progress typer scipy.stats "
    "statsmodels.regression.linear_model"
)
PEER_SCRIPT = """
import {libraries}
from analysis.baselines.gaussian_process import fit_gaussian_process
X = pandas.read_csv(sys.argv[1]).drop(columns=["station", "date"])
residuals = (X.pop("y") - X.f0).dropna()
matrix = ((X - X.mean()) / X.std()).fillna(0).loc[residuals.index].to_numpy()
fit_gaussian_process(matrix, residuals.to_numpy() / residuals.std(), per_feature=True)
"""


def command(*words: object) -> Script:
    """What the ``trueup`` program runs."""
    return Script("from trueup.cli import main; main()", tuple(map(str, words)))


def table_file(inputs: Inputs, rows: int) -> Path:
    return inputs.file(f"table-{rows}.csv", lambda p: inputs.table(rows).to_csv(p, index=False))


def run_folder(inputs: Inputs) -> Path:
    return inputs.file("run", lambda path: trueup.run(inputs.table(), "y", "f0", out=path))


def scores_and_embeddings(inputs: Inputs, rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    X, y, f0 = inputs.pool(rows)
    return pd.DataFrame(f0).add_prefix("p_").assign(y=y), X


def select(inputs: Inputs, rows: int) -> Work:
    table, X = scores_and_embeddings(inputs, rows)
    return call("select", table, 200, target="y", f0="p_*", embeddings=X)


def of_run(name: str, inputs: Inputs, rows: int) -> Work:
    result = trueup.run(inputs.table(rows), "y", "f0")
    arguments = [inputs.scratch / "report.html"] * (name == "report")
    # A copy, since a run keeps the diagnostics that it has worked out.
    return lambda: getattr(trueup, name)(replace(result), *arguments)


def run_command(inputs: Inputs, rows: int) -> Script:
    options = "--target=y", "--f0=f0", f"--out={inputs.scratch / 'out'}"
    return command("run", table_file(inputs, rows), *options)


def peer_script(inputs: Inputs, rows: int) -> Work:
    def list_imports(path: Path) -> None:
        run_command(inputs, rows).run(at_exit="' '.join(sys.modules)", into=path)

    imported = inputs.file("imports", list_imports).read_text().split()
    libraries = ["sys", "pandas", *(name for name in LIBRARIES.split() if name in imported)]
    code = PEER_SCRIPT.format(libraries=", ".join(libraries))
    return Script(code, (str(table_file(inputs, rows)),))


def pool_command(words: tuple[str, ...], out: str, inputs: Inputs, rows: int) -> Work:
    table, X = scores_and_embeddings(inputs, rows)
    scores = inputs.file(f"pool-{rows}.csv", partial(table.to_csv, index=False))
    embeddings = inputs.file(f"pool-{rows}.npy", partial(np.save, arr=X))
    options = "--target=y", "--f0=p_*", f"--embeddings={embeddings}"
    return command(*words, scores, *options, f"--out={inputs.scratch / out}")


def predict_command(inputs: Inputs, rows: int) -> Work:
    out = f"--out={inputs.scratch / 'predicted.csv'}"
    return command("predict", run_folder(inputs), table_file(inputs, rows), out)


CASES = [
    Case("run", lambda inputs, rows: call("run", inputs.table(rows), "y", "f0"), *TABLE),
    *(Case(name, partial(of_run, name), *TABLE) for name in ("summary", "report")),
    Case(
        "predict",
        lambda inputs, rows: call("predict", trueup.load(run_folder(inputs)), inputs.table(rows)),
        *TABLE,
    ),
    Case("select", select, *POOL),
    Case("demo", lambda inputs, _: call("demo", inputs.scratch / "demo")),
    Case("import trueup", lambda *_: Script("import trueup")),
    Case("trueup --help", lambda *_: command("--help")),
    *peer("import arviz", lambda *_: Script("import arviz")),
    Case("trueup run, a table", run_command, *TABLE),
    *peer_both_ways(
        "a script with the same imports and the per-feature GP",
        peer_script,
        (FORECASTS,),
        "rows",
    ),
    Case("trueup run, embeddings", partial(pool_command, ("run",), "out"), *POOL),
    Case("trueup predict", predict_command, *TABLE),
    Case("trueup select", partial(pool_command, ("select", "--budget=200"), "sheet.csv"), *POOL),
    Case(
        "trueup sensitivity",
        lambda inputs, labels: command("sensitivity", inputs.regressor_file(labels)),
        tenfold(LABELS),
        "labels",
    ),
    Case("trueup demo", lambda inputs, _: command("demo", f"--out={inputs.scratch / 'demo'}")),
]

"""The sensitivity of a saved model, written to files."""

from pathlib import Path

from trueup.diagnostics.sensitivity import Sensitivity, sensitivity
from trueup.errors import InputError
from trueup.reporting.diagnostic_figures import plot
from trueup.reporting.files import check_format, write_table
from trueup.reporting.style import figure_style
from trueup.storage import replacing
from trueup.workflow.outputs import protect_inputs, protect_labels
from trueup.workflow.prediction import load


def check_priors(model: Path, table: Path | None, figure: Path | None) -> Sensitivity:
    if table:
        check_format(table)
        protect_inputs(table, model)
        protect_labels(table, "setting")
    if figure and figure.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{figure} must end in .png, .svg or .pdf.")
    result = sensitivity(load(model))
    if table:
        with replacing(table) as scratch:
            write_table([result.table], scratch)
    if figure:
        with replacing(figure) as scratch, figure_style():
            plot(result).savefig(scratch, dpi=150)
    return result

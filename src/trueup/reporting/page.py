"""The report: one HTML file that needs no network and no scripts."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from trueup.reporting.answers import number, percent
from trueup.reporting.diagnostic_figures import plot
from trueup.reporting.figures import run_figures
from trueup.reporting.findings import Run
from trueup.reporting.roles import columns_by_role
from trueup.reporting.style import figure_style
from trueup.reporting.summary import summary
from trueup.storage import PathLike, replacing


def report(result: Run, path: PathLike) -> Path:
    """Write the report of `trueup.run`'s result to ``path``, atomically."""
    with replacing(path) as scratch:
        scratch.write_text(render(result, summary(result)), encoding="utf-8")
    return Path(path)


def render(run: Run, document: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trueup.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": lambda value: _cell(value, number),
        "percent": lambda value: _cell(value, percent),
        "exp": math.exp,
    }
    with figure_style():
        figures = [(_image(figure), caption) for figure, caption in run_figures(run)]
        profile, sweeps = _image(plot(run.profile)), _image(plot(run.sensitivity))
    notes = dict.fromkeys(note for each in document["estimates"] for note in each["notes"])
    return environment.get_template("report.html").render(
        **document,
        figures=figures,
        profile=profile,
        sweeps=sweeps,
        verdict_of_tests=run.cross_checks.headline(),
        notes=list(notes),
        roles=columns_by_role(run.problem),
    )


def _cell(value: Any, show: Any) -> Any:
    return "–" if value is None else show(value) if isinstance(value, float) else value


def _image(figure: Figure) -> str:
    svg = io.BytesIO()
    # `savefig` gives the same bytes, but draws the figure once more just to lay it out.
    FigureCanvasSVG(figure).print_svg(svg, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

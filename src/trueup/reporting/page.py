"""The report: one HTML file that needs no network and no scripts."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import jinja2
lazy from matplotlib.backends.backend_svg import FigureCanvasSVG
lazy from matplotlib.figure import Figure

from trueup.inference.collection import Estimates
from trueup.inference.estimates import RiskEstimate
from trueup.inference.regression import Regression
from trueup.reporting import evaluation
from trueup.reporting.findings import Run
from trueup.reporting.numbers import in_target_units, number, percent, points
from trueup.reporting.roles import columns_by_role
from trueup.reporting.summary import summary
from trueup.storage import PathLike, replacing
lazy from trueup.reporting.diagnostic_figures import plot
lazy from trueup.reporting.figures import run_figures
lazy from trueup.reporting.model_checks import check_figures
lazy from trueup.reporting.style import figure_style

_MOST_RANKINGS = 6


def report(result: Run | Estimates | RiskEstimate, path: PathLike) -> Path:
    """Write the report of a result of `run`, `evaluate` or `regress` to ``path``, atomically."""
    if isinstance(result, Run):
        page = render(result, summary(result))
    else:
        page = render_evaluation(Estimates.of(result))
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return Path(path)


def render(run: Run, document: dict[str, Any]) -> str:
    with figure_style():
        figures = [(_image(figure), caption) for figure, caption in run_figures(run)]
        checks = [(_image(figure), caption) for figure, caption in check_figures(run)]
        profile, sweeps = _image(plot(run.profile)), _image(plot(run.sensitivity))
    return _filled(
        "report.html",
        **document,
        figures=figures,
        model_checks=checks,
        profile=profile,
        sweeps=sweeps,
        verdict_of_tests=run.cross_checks.headline(),
        forests=list(evaluation.forests(in_target_units(run.estimates), said=()))
        if run.estimates
        else [],
        roles=columns_by_role(run.problem),
    )


def render_evaluation(found: Estimates, threshold: evaluation.Threshold | None = None) -> str:
    rankings = evaluation.rankings(found)[:_MOST_RANKINGS]
    return _filled(
        "evaluation.html",
        **evaluation.evaluation_summary(found, threshold),
        verdict=threshold and threshold.in_words(),
        findings=[] if isinstance(found, Regression) else evaluation.findings(found),
        notes=found.notes,
        forests=list(evaluation.forests(found, found.notes)),
        rankings=[(each, each.lines(), each.forest()) for each in rankings],
        methods=evaluation.methods(found),
        roles=found.about and columns_by_role(found.about.columns),
    )


def _filled(template: str, /, **values: Any) -> str:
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
        "points": lambda value: _cell(value, points),
        "exp": math.exp,
    }
    interval = f"{100 * values['level']:g}% interval"
    return environment.get_template(template).render(**values, interval=interval)


def _cell(value: Any, show: Any) -> Any:
    return "–" if value is None else show(value) if isinstance(value, float) else value


def _image(figure: Figure) -> str:
    svg = io.BytesIO()
    # `savefig` gives the same bytes, but draws the figure once more just to lay it out.
    FigureCanvasSVG(figure).print_svg(svg, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

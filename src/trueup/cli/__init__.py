"""The command line: a thin shell over the public functions, which it imports on use."""

import io
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer
from platformdirs import user_cache_dir

import trueup
from trueup.cli.options import (
    BlackBox,
    Categorical,
    Chosen,
    Classes,
    Costs,
    Dropped,
    Embeddings,
    Exceeds,
    GroupedHelp,
    Groups,
    Level,
    Logits,
    Missing,
    Model,
    Quantiles,
    Scheduler,
    Seed,
    Shares,
    Sheets,
    Table,
    Target,
    Versus,
    by_class_from,
    class_prior_from,
    column,
    threshold_from,
)
from trueup.errors import TrueupError
lazy from trueup.reporting.evaluation import in_words
lazy from trueup.workflow.beliefs import bounds_from, prior_from
lazy from trueup.workflow.evaluating import evaluate_table
lazy from trueup.workflow.prior_check import check_priors

# 1 is an error, and 2 a mistake in the command.
_THRESHOLD_MISSED = 3

app = typer.Typer(
    help="Correct, measure and certify a predictor you cannot change, from a few labels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


# Messages name Python's arguments, as in "pass missing='-999'".
_KEYWORD = re.compile(r"(?<![^ ])(\w+)=(?:True|'([^']*)')?(?=[ ,.]|$)")


def _as_option(keyword: re.Match[str]) -> str:
    commands = (each.callback for each in app.registered_commands if each.callback)
    if not any(keyword[1] in signature(command).parameters for command in commands):
        return keyword[0]
    return " ".join(filter(None, [f"--{keyword[1].replace('_', '-')}", keyword[2]]))


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (TrueupError, OSError) as error:
        typer.echo(f"Error: {_KEYWORD.sub(_as_option, str(error))}", err=True)
        raise typer.Exit(1) from error


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"trueup {metadata.version('trueup')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command(cls=GroupedHelp)
def run(
    table: Table,
    target: Target = None,
    f0: BlackBox = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("trueup-out"),
    task: Annotated[str | None, typer.Option(help="regression or classification.")] = None,
    labels: Sheets = None,
    id: Annotated[str | None, column("Names each row.")] = None,
    groups: Groups = None,
    time: Annotated[str | None, column("When each row was observed; else a sole date.")] = None,
    chosen: Chosen = None,
    categorical: Categorical = None,
    drop: Dropped = None,
    embeddings: Embeddings = None,
    classes: Classes = None,
    logits: Logits = False,
    link: Annotated[str, typer.Option(help="identity, or log for positive targets.")] = "identity",
    noise: Annotated[
        str, typer.Option(help="count, binomial, ordinal, amount, normal or student.")
    ] = "auto",
    bounds: Annotated[
        str | None, typer.Option(help="The labels' range: 0,100 or 0,none.", metavar="LOW,HIGH")
    ] = None,
    period: Annotated[float | None, typer.Option(help="For angles: 360.")] = None,
    sample_weight: Annotated[str | None, column("Each label's relative precision.")] = None,
    trials: Annotated[str | None, column("The trials behind each share, or one number.")] = None,
    censored: Annotated[str | None, column("-1: at most the label; 1: at least; else 0.")] = None,
    prior_size: Annotated[
        float | None, typer.Option(help="The residual's prior sd, in the target's units.")
    ] = None,
    prior_noise: Annotated[float | None, typer.Option(help="The noise's prior sd.")] = None,
    term: Annotated[
        list[str] | None, typer.Option(help="A term of the prior: 'Smooth([lat, lon], 0.5)'.")
    ] = None,
    threshold: Annotated[
        str, typer.Option(help="The gate opens above this; none turns it off.")
    ] = "0.75",
    level: Level = 0.9,
    quantiles: Quantiles = None,
    exceeds: Exceeds = None,
    max_error: Annotated[
        str, typer.Option(help="Among accepted rows: 0.1, or by verdict as pass=0.02,fail=0.2.")
    ] = "0.1",
    min_recall: Annotated[
        str | None, typer.Option(help="Of a class, not accepted as another: fail=0.9.")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="Accept numbers that are within this of their labels.")
    ] = None,
    certify: Annotated[
        bool, typer.Option("--certify", help="Mark the rows whose label the anchors force.")
    ] = False,
    class_prior: Shares = None,
    costs: Costs = None,
    confidence: Annotated[float, typer.Option(help="That --max-error holds.")] = 0.9,
    missing: Missing = None,
    versus: Versus = None,
    seed: Seed = 0,
    sample: Annotated[
        int | None, typer.Option(help="Hold only the labelled rows and this many others.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    """Correct a black box, and write predictions.csv, summary.json, model and report.html."""
    arguments: dict[str, Any] = locals() | {"classes": classes and classes.split(",")}
    with _plain_errors():
        arguments |= {
            "threshold": threshold_from(threshold),
            "max_error": by_class_from(max_error, "--max-error"),
            "min_recall": by_class_from(min_recall, "--min-recall"),
            "class_prior": class_prior_from(class_prior),
            "bounds": bounds_from(bounds),
            "trials": int(trials) if trials and trials.isdigit() else trials,
            "prior": prior_from(*map(arguments.pop, ("prior_size", "prior_noise", "term"))),
            "quantiles": quantiles and quantiles.split(","),
        }
        result = trueup.run(**arguments, verbose=True)
    typer.echo(f"{result.headline()}\n\nReport: {out / 'report.html'}")


@app.command(cls=GroupedHelp)
def predict(
    model: Model,
    table: Table,
    out: Annotated[Path, typer.Option(help="The file to write: .csv, .tsv, .parquet or .xlsx.")],
    f0: BlackBox = None,
    embeddings: Embeddings = None,
    level: Level = 0.9,
    quantiles: Quantiles = None,
    exceeds: Exceeds = None,
    scheduler: Scheduler = None,
) -> None:
    """Apply a saved model to new rows."""
    arguments: dict[str, Any] = locals() | {"quantiles": quantiles and quantiles.split(",")}
    with _plain_errors():
        trueup.predict(**arguments, verbose=True)
    typer.echo(f"Wrote {out}")


@app.command(cls=GroupedHelp)
def evaluate(
    table: Table,
    target: Annotated[list[str] | None, column("The labels; or several raters' columns.")] = None,
    f0: BlackBox = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path(
        "trueup-estimates"
    ),
    metric: Annotated[
        list[str] | None,
        typer.Option(help="What to estimate; by default the labels' mean or shares."),
    ] = None,
    q: Annotated[list[float] | None, typer.Option(help="The level of a quantile.")] = None,
    for_class: Annotated[str | None, typer.Option(help="The one class to report on.")] = None,
    by: Annotated[str | None, column("Estimate, rank and compare these slices.")] = None,
    pairs: Annotated[list[str] | None, column("The two systems that each row compares.")] = None,
    versus: Versus = None,
    formula: Annotated[
        str | None, typer.Option(help="A regression, such as 'y ~ a + C(b)'.")
    ] = None,
    family: Annotated[str | None, typer.Option(help="gaussian, binomial or poisson.")] = None,
    scope: Annotated[
        str, typer.Option(help="population, or table for these very rows.")
    ] = "population",
    level: Level = 0.9,
    at_least: Annotated[
        float | None, typer.Option(help="Exit with 3 if a lower bound is below this.")
    ] = None,
    at_most: Annotated[
        float | None, typer.Option(help="Exit with 3 if an upper bound is above this.")
    ] = None,
    labels: Sheets = None,
    groups: Groups = None,
    time: Annotated[str | None, column("When each row was observed.")] = None,
    probability: Annotated[str | None, column("Each row's chance of being labelled.")] = None,
    strata: Annotated[str | None, column("Parts that were sampled at their own rates.")] = None,
    class_prior: Shares = None,
    costs: Costs = None,
    chosen: Chosen = None,
    categorical: Categorical = None,
    drop: Dropped = None,
    embeddings: Embeddings = None,
    classes: Classes = None,
    logits: Logits = False,
    missing: Missing = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Estimate rates, rankings or coefficients, and write summary.json and report.html."""
    arguments: dict[str, Any] = locals() | {
        "classes": classes and classes.split(","),
        "labels": labels or [],
    }
    del arguments["metric"], arguments["seed"]
    metrics = metric and ",".join(metric).split(",")
    with _plain_errors():
        arguments["class_prior"] = class_prior_from(class_prior)
        found, threshold = evaluate_table(**arguments, metrics=metrics, random_state=seed)
    typer.echo(f"{in_words(found)}\n\nReport: {out / 'report.html'}")
    if threshold:
        typer.echo(threshold.in_words())
        raise typer.Exit(_THRESHOLD_MISSED if threshold.failures else 0)


@app.command(cls=GroupedHelp)
def select(
    table: Table,
    budget: Annotated[int | None, typer.Option(help="How many rows you can label.")] = None,
    width: Annotated[
        float | None, typer.Option(help="In place of a budget: the interval's width to reach.")
    ] = None,
    purpose: Annotated[str, typer.Option(help="all, estimate, accept or train.")] = "all",
    show: Annotated[list[str] | None, column("Show the labeller f0 or dropped columns.")] = None,
    out: Annotated[Path, typer.Option(help="The sheet: .csv or .xlsx.")] = Path("to_label.csv"),
    target: Target = None,
    f0: BlackBox = None,
    labels: Sheets = None,
    categorical: Categorical = None,
    drop: Dropped = None,
    embeddings: Embeddings = None,
    logits: Logits = False,
    missing: Missing = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Write a sheet of rows to label: each trains and measures."""
    arguments = dict(locals())
    with _plain_errors():
        trueup.select(**arguments, verbose=True)
    typer.echo(
        f"Wrote {out}. Fill in trueup_label from the top, without skipping rows, "
        f"then pass it to run with --labels."
    )


@app.command(cls=GroupedHelp)
def sensitivity(
    model: Model,
    out: Annotated[Path | None, typer.Option(help="A file for the table of all settings.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png, .svg or .pdf figure.")] = None,
) -> None:
    """Show how far a saved model's verdict rests on its priors."""
    with _plain_errors():
        typer.echo(check_priors(model, out, plot).headline())


@app.command(cls=GroupedHelp)
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("trueup-demo"),
) -> None:
    """Run the whole job on two public data sets."""
    with _plain_errors():
        trueup.demo(out, verbose=True)


def main() -> None:
    """The ``trueup`` program. It has its process to itself, so it may configure JAX."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", user_cache_dir("trueup"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # its encoding may lack a name's letters
            stream.reconfigure(errors="backslashreplace")
    # Leaving by an exception lets unfinished files be removed.
    signal.signal(signal.SIGTERM, _stop)
    app()


def _stop(number: int, _: object) -> None:
    raise SystemExit(128 + number)

"""The options that commands share, how their text is read, and how --help groups them."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from trueup.errors import InputError

_PANELS = {
    "How the labels were drawn": "labels groups time probability strata chosen class_prior",
    "Reading the table": "id task categorical drop embeddings classes logits missing",
    "The kind of outcome": "link noise bounds period sample_weight trials censored",
    "The prior and the gate": "prior_size prior_noise term threshold",
    "What to estimate": "metric q for_class by pairs versus formula family scope costs",
    "What to write": "level quantiles exceeds",
    "Accepting rows": "max_error min_recall tolerance confidence certify",
    "Failing a build": "at_least at_most",
    "Running": "seed sample scheduler",
}


class GroupedHelp(TyperCommand):
    """An option is in the same panel for every command. The main ones stay in the first."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        panels = {name: panel for panel, names in _PANELS.items() for name in names.split()}
        for option in self.params:
            vars(option)["rich_help_panel"] = panels.get(str(option.name))


def column(text: str) -> object:
    return typer.Option(help=text, metavar="COLUMN", show_default=False)


Table = Annotated[Path, typer.Argument(help="A CSV, TSV, JSON, Parquet or xlsx file.")]
Model = Annotated[Path, typer.Argument(help="The model that run saved, or its folder.")]
Target = Annotated[str | None, column("The labels; empty in unlabelled rows.")]
BlackBox = Annotated[
    list[str] | None,
    column("The black box's predictions. For class probabilities, a,b,c or a pattern: 'p_*'."),
]
Sheets = Annotated[
    list[Path] | None, typer.Option(help="A filled-in sheet; repeat for each round.")
]
Versus = Annotated[list[str] | None, column("Further black boxes, to compare f0 with.")]
Groups = Annotated[str | None, column("Rows of one group are not independent.")]
Chosen = Annotated[str | None, column("True for labels not drawn at random.")]
Classes = Annotated[str | None, typer.Option(help="The class of each f0 column: a,b,c.")]
Shares = Annotated[
    str | None,
    typer.Option(help="For labels drawn by class: a=0.8,b=0.2, counts as a=80,b=20, or estimate."),
]
Costs = Annotated[Path | None, typer.Option(help="A table of costs: verdicts down, labels across.")]
Categorical = Annotated[list[str] | None, column("Numbers that are category codes.")]
Dropped = Annotated[list[str] | None, column("Columns to ignore.")]
Embeddings = Annotated[Path | None, typer.Option(help="A .npy array with one row per table row.")]
Logits = Annotated[bool, typer.Option("--logits", help="f0 holds logits or log-probabilities.")]
Missing = Annotated[
    list[str] | None,
    typer.Option(help="A code for a missing value, such as -999; or none.", metavar="CODE"),
]
Level = Annotated[float, typer.Option(help="The coverage of intervals.")]
Quantiles = Annotated[
    str | None, typer.Option(help="Quantiles of a new label to write: 0.1,0.9.", metavar="LIST")
]
Exceeds = Annotated[
    list[float] | None,
    typer.Option(help="Write the chance that a new label is above this.", metavar="VALUE"),
]
Seed = Annotated[int, typer.Option(min=0, help="Seeds every random choice.")]
Scheduler = Annotated[
    str | None,
    typer.Option(help="A Dask scheduler whose workers see the files.", metavar="ADDRESS"),
]


def threshold_from(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise InputError(f"--threshold must be a probability or none, not {text!r}.") from None


def by_class_from(text: str | None, option: str) -> Any:
    """One number, or a number for each named class."""
    if text is None:
        return None
    pairs = [part.rpartition("=") for part in text.split(",")]
    try:
        if "=" not in text:
            return float(text)
        found = {name.strip(): float(number) for name, _, number in pairs if name}
    except ValueError:
        found = {}
    if len(found) < len(pairs):
        raise InputError(f"{option} takes CLASS=NUMBER,... with each class once, not {text!r}.")
    return found


def class_prior_from(text: str | None) -> Any:
    return by_class_from(text, "--class-prior") if text and "=" in text else text

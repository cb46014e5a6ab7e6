"""One look for every figure, whatever the user's own matplotlib settings are."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

import matplotlib.style
from cycler import cycler
from matplotlib.figure import Figure

CORRECTED, BLACK_BOX, QUIET, WARNING = "#1f6fb2", "#c8741c", "#77808a", "#b3261e"
ACCEPTED, RISK = "#2e8b62", "#8459a8"

_SETTINGS = {
    "axes.prop_cycle": cycler(color=[CORRECTED, BLACK_BOX, ACCEPTED, RISK, QUIET]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "figure.figsize": (4.6, 3.1),
    "font.size": 10,
    "legend.frameon": False,
    # The browser draws the text, so names in any script appear.
    "svg.fonttype": "none",
    "svg.hashsalt": "trueup",
    # A column named "$ per unit $" is text, not mathematics.
    "text.parse_math": False,
}
# The settings belong to the process, so a second thread would save and restore ours.
_lock = RLock()


@contextmanager
def figure_style() -> Iterator[None]:
    """Make and save figures inside this; the user's settings are back afterwards."""
    with _lock, matplotlib.style.context(["default", _SETTINGS]):
        yield


def new_axes(x_label: str, y_label: str) -> tuple[Figure, Any]:
    figure = Figure()
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)

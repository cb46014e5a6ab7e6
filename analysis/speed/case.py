"""What a timed case is."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import trueup
from analysis.harness import ROOT
from analysis.speed.inputs import Inputs


@dataclass(frozen=True)
class Script:
    """Python code that is timed as a whole process, from its start to its exit."""

    code: str
    arguments: tuple[str, ...] = ()

    def run(self, at_exit: str, into: Path) -> None:
        """Run it, and write the value of the expression ``at_exit`` to a file as it ends."""
        note = f"atexit.register(lambda: open({str(into)!r}, 'w').write({at_exit}))"
        command = [sys.executable, "-c", f"import atexit, sys; {note}\n{self.code}"]
        subprocess.run([*command, *self.arguments], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)


type Work = Callable[[], Any] | Script


@dataclass(frozen=True)
class Case:
    """One piece of work at several sizes.

    Attributes
    ----------
    name
        The public name or the command, then any variant after a comma.
    prepare
        Makes the input for a size, untimed, and returns the work.
    unit
        What a size counts, and what is held fixed.
    score
        A figure for the quality of the work's result; untimed.
    compiles
        The first call says little about later ones, so it is repeated however slow it is.
    quick_size
        For ``--quick``, if the first size is too large.
    """

    name: str
    prepare: Callable[[Inputs, int], Work]
    sizes: tuple[int, ...] = (1,)
    unit: str = ""
    score: Callable[[Inputs, int, Any], float] | None = None
    compiles: bool = False
    quick_size: int | None = None
    is_peer: bool = False
    one_thread: bool = False
    on_cluster: bool = False


def call(name: str, *arguments: Any, **keywords: Any) -> Work:
    """A call of a public function. It is looked up when called, so its imports are timed."""
    return lambda: attrgetter(name)(trueup)(*arguments, **keywords)


def peer(*fields: Any, **more: Any) -> list[Case]:
    return [Case(*fields, **more, is_peer=True)]


def peer_both_ways(*fields: Any, **more: Any) -> list[Case]:
    """With default threads and with one, since NumPy's and SciPy's pools can slow each other."""
    (case,) = peer(*fields, **more)
    return [case, replace(case, name=f"{case.name}, one thread", one_thread=True)]


def tenfold(usual: int) -> tuple[int, int, int]:
    """A small size, the usual one, and ten times that."""
    return usual // 10, usual, 10 * usual

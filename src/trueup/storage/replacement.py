"""Replacing files whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trueup.errors import InputError

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` only if the block succeeds."""
    with replacing_together([Path(path)]) as (scratch,):
        yield scratch


@contextmanager
def replacing_together(finals: Sequence[Path]) -> Iterator[list[Path]]:
    """`replacing` for several files: all of them are replaced, or none.

    Replacing the last commits the change, and until then the others are kept as copies. So list
    the largest last.
    """
    for final in finals:
        if final.is_dir():
            raise InputError(f"{final} is a folder. Give the name of a file to write.")
        final.parent.mkdir(parents=True, exist_ok=True)
    scratches, copies = ([_beside(final) for final in finals] for _ in range(2))
    try:
        yield scratches
        for scratch in scratches:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        for final, copy in zip(finals[:-1], copies, strict=False):
            if final.exists():
                shutil.copy2(final, copy)
        _swap(scratches, finals, copies)
    finally:
        for leftover in (*scratches, *copies):
            leftover.unlink(missing_ok=True)


def _swap(scratches: Sequence[Path], finals: Sequence[Path], copies: Sequence[Path]) -> None:
    try:
        for scratch, final in zip(scratches, finals, strict=True):
            try:
                scratch.replace(final)
            except PermissionError as error:
                raise PermissionError(
                    f"{final} cannot be replaced, so nothing was changed. "
                    "If it is open in a spreadsheet or another program, close it."
                ) from error
    finally:
        if scratches[-1].exists():
            for scratch, final, copy in zip(scratches, finals, copies, strict=True):
                if not scratch.exists():
                    copy.replace(final) if copy.exists() else final.unlink()


def _beside(final: Path) -> Path:
    return final.with_name(f".{uuid.uuid4().hex[:8]}.{final.name}")

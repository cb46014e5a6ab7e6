"""A ``.npy`` file as an array that can be sliced, and sent to a worker, without being read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from trueup.errors import InputError


@dataclass(frozen=True)
class NpyRows:
    """Some consecutive rows of a file.

    Each read maps the file anew, so the pages of one chunk are released with that chunk.
    """

    path: Path
    rows: range
    row_shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def open(cls, path: Path) -> Self:
        array = np.atleast_1d(_mapped(path))
        return cls(path.absolute(), range(len(array)), array.shape[1:], array.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.row_shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(_mapped(self.path)[self.rows.start : self.rows.stop], dtype, copy=copy)


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a .npy array: {error}") from error

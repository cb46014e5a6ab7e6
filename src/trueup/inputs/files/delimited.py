"""CSV and TSV: finding the separator and whether quotes count, and splitting the cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path

import pandas as pd

from trueup.errors import InputError
from trueup.inputs.cells import PEEK
from trueup.inputs.files.grids import header_position, under_header
from trueup.inputs.rows import check_width

# A spreadsheet would run this text. Apostrophes count too, so that adding one can be undone.
RUNS_AS_FORMULA = r"'*[=+\-@\t\r]"
# A signed number does no harm.
HARMLESS = r"[+-]?[\d.,]*(?:[eE][+-]?\d+)?"

_LONGEST_CELL = 2**31 - 1
_HEAD_CHARACTERS = 4_000_000


@dataclass(frozen=True)
class _Dialect:
    """As the csv module and pandas both take it."""

    delimiter: str
    skipinitialspace: bool = False
    quoting: int = csv.QUOTE_MINIMAL

    def records(self, text: str, strict: bool = False) -> Iterator[tuple[list[str], int]]:
        """Each record's cells, and the line that it ends on."""
        reader = csv.reader(io.StringIO(text, newline=""), strict=strict, **asdict(self))
        return ((cells, reader.line_num) for cells in reader)

    def head(self, text: str) -> list[list[str]]:
        return [cells for cells, _ in islice(self.records(text[:_HEAD_CHARACTERS]), PEEK)]

    def regularity(self, text: str) -> float:
        """The share of the first lines whose records have the usual number of cells, above one."""
        lines, start = Counter[int](), 0
        for cells, end in islice(self.records(text[:_HEAD_CHARACTERS]), PEEK):
            lines[len(cells)] += (end - start) * bool(cells)
            start = end
        usual = max((count for width, count in lines.items() if width > 1), default=0)
        return usual / max(lines.total(), 1)


def read_delimited(text: str, path: Path, trimmed: bool = False) -> pd.DataFrame:
    """Every cell as text. ``trimmed`` takes the spaces after a separator to be part of it."""
    csv.field_size_limit(_LONGEST_CELL)
    dialect = _dialect(text, path)
    dialect = replace(dialect, skipinitialspace=True) if trimmed else dialect
    head = dialect.head(text)
    start = header_position(head, path)
    width = max(len(row) for row in head[start:])
    check_width(width)
    grid = pd.read_csv(
        io.BytesIO(text.encode()),
        names=range(width),
        index_col=False,
        skiprows=start,
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
        **asdict(dialect),
    )
    for name in grid.columns if "'" in text else ():
        if (guarded := grid[name].str.match(f"'{RUNS_AS_FORMULA}")).any():
            bare = grid[name].str[1:]
            grid[name] = grid[name].mask(guarded & ~bare.str.fullmatch(HARMLESS), bare)
    return under_header(grid.set_axis(grid.index + start + 1), path)


def _dialect(text: str, path: Path) -> _Dialect:
    top = text[:_HEAD_CHARACTERS]
    candidates = [_Dialect(mark, skip) for mark in "\t;,|" if mark in top for skip in (False, True)]
    dialect = max(candidates, key=lambda each: each.regularity(top), default=_Dialect("\t"))
    head = dialect.head(top)
    header = head[header_position(head, path)]
    is_spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    if is_spaced or any(re.fullmatch(r' +".*" *', cell) for row in head for cell in row[1:]):
        dialect = replace(dialect, skipinitialspace=True)
    return _with_quoting(dialect, text, len(header), path) if '"' in text else dialect


def _with_quoting(dialect: _Dialect, text: str, width: int, path: Path) -> _Dialect:
    """Quotes enclose cells, unless they are plainly text, as in many files with tabs."""
    broken, spans_lines = _quoting_faults(dialect, text)
    if broken:  # spaces after a closing quote are harmless
        tidied = re.sub(rf'" +(?=[{dialect.delimiter}\r\n]|\Z)', '"', text)
        broken, spans_lines = _quoting_faults(dialect, tidied)
    if not (broken or (spans_lines and dialect.delimiter == "\t")):
        return dialect
    plain = replace(dialect, quoting=csv.QUOTE_NONE)
    head = plain.head(text)
    start = header_position(head, path)
    lines = islice(plain.records(text), start, None)
    is_regular = all(len(cells) in (0, width) for cells, _ in lines)
    if is_regular and not any(name.startswith('"') for name in head[start]):
        return plain
    if broken:
        raise InputError(
            f"Line {broken} of {path} has a quote that opens a cell and does not close it. "
            'Put quotes around the whole cell and double those inside, as in "a 5"" nail".'
        )
    return dialect


def _quoting_faults(dialect: _Dialect, text: str) -> tuple[int, bool]:
    """The line of the first record that breaks the rules, or 0; and whether any has several."""
    records = end = 0
    try:
        for records, (_, end) in enumerate(dialect.records(text, strict=True), 1):  # noqa: B007
            pass
    except csv.Error:
        return end + 1, True
    return 0, end > records

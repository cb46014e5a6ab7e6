"""JSON Lines, and JSON arrays of records. Nested fields get dotted names."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from trueup.errors import InputError
from trueup.inputs.files.access import format_of
from trueup.inputs.files.grids import native_column
from trueup.inputs.rows import check_width

JSON = (".json", ".jsonl", ".ndjson")

_NEXT_VALUE = re.compile(r"\S")


def is_json(text: str, path: Path) -> bool:
    return format_of(path) in JSON or bool(re.match(r'\s*\[?\s*\{\s*"', text))


def read_json(text: str, path: Path) -> pd.DataFrame:
    """A row for each record, numbered from 1."""
    records = list(_values(text, path))
    if re.search(r"\\u[dD]", text):
        json.dumps(records, ensure_ascii=False).encode()  # refuses half of an escaped character
    if len(records) == 1:
        records = _unwrapped(records[0], path)
    columns: dict[str, list[object]] = {}
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(
                f'Row {row + 1} of {path} is not a record such as {{"text": "a", "label": 1}}.'
            )
        for name, value in _fields(record):
            if name not in columns:
                check_width(len(columns) + 1)
                columns[name] = [None] * len(records)
            elif columns[name][row] is not None:
                raise InputError(f"Row {row + 1} of {path} has two fields named {name!r}.")
            columns[name][row] = value
    if not columns:
        raise InputError(f"{path} is empty.")
    index = pd.RangeIndex(1, len(records) + 1, name="row")
    # A null in place of a nested record only says that its fields are empty.
    parents = {name[: dot.start()] for name in columns for dot in re.finditer(r"\.", name)}
    return pd.DataFrame(
        {
            name: native_column(values, index)
            for name, values in columns.items()
            if name not in parents or any(value is not None for value in values)
        }
    )


def _values(text: str, path: Path) -> Iterator[object]:
    decoder, position = json.JSONDecoder(), 0
    while start := _NEXT_VALUE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}. Correct that line.") from error
        yield value


def _unwrapped(document: object, path: Path) -> list[object]:
    """The records of a file's only value: an array, one inside an object, or one record."""
    if isinstance(document, list):
        return document
    inside = list(document.values()) if isinstance(document, dict) else []
    if (
        len(inside) == 1
        and isinstance(inside[0], list)
        and all(isinstance(r, dict) for r in inside[0])
    ):
        return inside[0]
    if inside and all(isinstance(each, list | dict) for each in inside):
        raise InputError(
            f"{path} holds its table by column or by key. Save it as JSON Lines, or as an array "
            "of records."
        )
    return [document]


def _fields(record: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

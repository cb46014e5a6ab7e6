"""Getting at a file's text, and saying why it cannot be read."""

import csv
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec.compression
import fsspec.utils
import pandas as pd
import pyarrow as pa
from bs4.dammit import UnicodeDammit
from python_calamine import CalamineError

from trueup.errors import InputError

_DAMAGE = (
    pa.ArrowException, CalamineError, csv.Error, pd.errors.ParserError, json.JSONDecodeError,
    UnicodeError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError, RecursionError,
)  # fmt: skip
# The UTF-8 of an accented Latin, Greek or Cyrillic letter, or of any longer character.
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|[\xe2-\xed][\x80-\xbf]{2}|\xf0\x9f")
_LINE_END = re.compile(r"\r\n?|\n")
# What comes before a table that was pasted from a chat or a page.
_FENCE = re.compile(r"\A((?:[^\r\n\"]*[\r\n]+){0,3}?)```\w*(?=[\r\n])")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise InputError(f"There is no file at {path}.")
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}") from error


def format_of(path: Path) -> str:
    """The name's ending, before that of any compression."""
    is_compressed = fsspec.utils.infer_compression(path.name)
    return (path.with_suffix("") if is_compressed else path).suffix.lower()


def read_text(path: Path) -> str:
    """The file's text, with blank lines in place of a code fence."""
    unpack = fsspec.compression.compr[fsspec.utils.infer_compression(path.name)]
    with path.open("rb") as file:
        content = unpack(file, mode="rb").read()
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup
    if text is None or "\0" in text or (text and decoded.contains_replacement_characters):
        raise InputError(f"{path} is not a text table. Save it as CSV (UTF-8), xlsx or Parquet.")
    if not str(decoded.original_encoding).startswith("utf") and _UTF8_LETTER.search(content):
        before = content.decode(errors="replace").partition("\ufffd")[0]
        line = len(_LINE_END.findall(before)) + 1
        raise InputError(
            f"Line {line} of {path} has a byte that is not UTF-8, after {before[-20:]!r}, though "
            "other text in it is. Retype that cell, or save the file as UTF-8."
        )
    if opening := _FENCE.match(text):
        lines = "\n" * len(_LINE_END.findall(opening[1]))
        return lines + re.split(r"[\r\n]```\s*\Z", text[opening.end() :])[0]
    return text

"""The saved-model format: a zip archive of one JSON document and ``.npy`` arrays, no pickle."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trueup.errors import ModelFileError
from trueup.storage.migrations import migrated
from trueup.storage.records import Record, as_object, as_record, is_known, rewritten
from trueup.storage.replacement import PathLike, replacing

FORMAT_VERSION = 4
_DOCUMENT = "trueup-model.json"


def save(model: object, path: PathLike) -> None:
    """Write a storable object atomically. The same model always gives the same bytes."""
    arrays: list[np.ndarray] = []
    document = {"format_version": FORMAT_VERSION, "model": _encode(model, arrays)}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def load(path: PathLike, import_type: Callable[[str], object]) -> Any:
    """Read what `save` wrote. ``import_type(tag)`` imports the module of a type not yet seen."""
    if not Path(path).is_file():
        raise ModelFileError(f"There is no model file at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            document = json.loads(archive.read(_DOCUMENT))
            version = document["format_version"]
            if version <= FORMAT_VERSION:
                model = migrated(_decode(document["model"], archive), version)
                return _built(model, import_type)
    except (
        zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError,
        LookupError, TypeError, ValueError, AttributeError,
    ) as error:  # fmt: skip
        raise ModelFileError(
            f"{path} is damaged or is not a trueup model ({error}). "
            "Restore it from a copy, or fit and save the model again."
        ) from error
    raise ModelFileError(
        f"{path} was saved by a newer trueup (format {version}; this one reads up to "
        f"{FORMAT_VERSION}). Upgrade trueup to open it."
    )


def _built(model: Record, import_type: Callable[[str], object]) -> Any:
    def known(record: Record) -> Record:
        if not is_known(record.tag):
            import_type(record.tag)
        return record

    # The model's own module brings the types that it is made of.
    return rewritten(known(model), lambda record: as_object(known(record)))


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [_encode([key, item], arrays) for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": _encode(value.tolist(), arrays)}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    record = as_record(value)
    fields = {key: _encode(item, arrays) for key, item in record.values.items()}
    return {"type": record.tag, "fields": fields}


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    def decode(child: Any) -> Any:
        return _decode(child, archive)

    match node:
        case list():
            return [decode(item) for item in node]
        case {"tuple": items}:
            return tuple(decode(items))
        case {"dict": pairs}:
            return dict(decode(pairs))
        case {"objects": items}:
            return np.array(decode(items), dtype=object)
        case {"array": int(number)}:
            # Reading the whole entry makes zipfile verify its checksum.
            return np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
        case {"type": tag, "fields": fields}:
            return Record(tag, {key: decode(item) for key, item in fields.items()})
        case dict():
            raise ValueError("unknown entry")
    return node

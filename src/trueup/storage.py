"""The saved-model format: a zip archive of one JSON document and ``.npy`` arrays, no pickle."""

import dataclasses
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from trueup.errors import InputError, ModelFileError

# Format 2 only adds fields, whose defaults are what a format-1 model meant.
FORMAT_VERSION = 2
_DOCUMENT = "trueup-model.json"
_STORABLE: dict[str, type] = {}

type PathLike = str | os.PathLike[str]


def storable[T](cls: type[T]) -> type[T]:
    """Let a dataclass or an estimator be saved. Its name and field names become the format.

    An estimator is saved as its ``saved_state()``: a dictionary of its constructor
    parameters and fitted attributes.
    """
    _STORABLE[cls.__name__] = cls
    return cls


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` only if the block succeeds."""
    final = Path(path)
    if final.is_dir():
        raise InputError(f"{final} is a folder. Give the name of a file to write.")
    final.parent.mkdir(parents=True, exist_ok=True)
    scratch = final.with_name(f".{uuid.uuid4().hex[:8]}.{final.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)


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
    """Read what `save` wrote. ``import_type(name)`` imports the module of a type not yet seen."""
    if not Path(path).is_file():
        raise ModelFileError(f"There is no model file at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            document = json.loads(archive.read(_DOCUMENT))
            version = document["format_version"]
            if version <= FORMAT_VERSION:
                return _decode(document["model"], archive, import_type)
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
    kind: Any = type(value)
    name = kind.__name__
    if kind not in _STORABLE.values():
        raise InputError(
            f"A {name} cannot be saved without pickle. Use plain numbers, text and arrays for "
            "the model's settings, such as an integer for random_state."
        )
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        fields = kind.saved_state(value)
    return {"type": name, "fields": {key: _encode(item, arrays) for key, item in fields.items()}}


def _decode(node: Any, archive: zipfile.ZipFile, import_type: Callable[[str], object]) -> Any:
    def decode(child: Any) -> Any:
        return _decode(child, archive, import_type)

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
        case {"type": name, "fields": fields}:
            if name not in _STORABLE:
                import_type(name)
            return _build(_STORABLE[name], {key: decode(item) for key, item in fields.items()})
        case dict():
            raise ValueError("unknown entry")
    return node


def _build(cls: type, fields: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(cls):
        return cls(**fields)
    estimator = cls(**{key: item for key, item in fields.items() if not key.endswith("_")})
    vars(estimator).update({key: item for key, item in fields.items() if key.endswith("_")})
    return estimator

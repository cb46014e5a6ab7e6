"""Records: what a saved object is in the file, whatever its class and fields are called."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from trueup.errors import InputError


@dataclass(frozen=True)
class Record:
    """A stored object: its tag, and its values by key. Values may hold further records."""

    tag: str
    values: dict[str, Any]


@dataclass(frozen=True)
class _Kind:
    tag: str
    cls: Any
    keys: Mapping[str, str]


_BY_TAG: dict[str, _Kind] = {}
_BY_CLASS: dict[type, _Kind] = {}


def storable[T](tag: str, /, **keys: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass or an estimator be saved under ``tag``, which never changes.

    A field is stored under its own name unless ``keys`` gives another, so a field is renamed by
    adding ``new_name="old_name"`` here. An estimator's fields are its ``saved_state()``.
    """

    def register(cls: type[T]) -> type[T]:
        _BY_TAG[tag] = _BY_CLASS[cls] = _Kind(tag, cls, keys)
        return cls

    return register


def is_known(tag: str) -> bool:
    return tag in _BY_TAG


def as_record(value: Any) -> Record:
    """One object as a record of its fields, which are left as they are."""
    kind = _BY_CLASS.get(type(value))
    if kind is None:
        raise InputError(
            f"A {type(value).__name__} cannot be saved without pickle. Use plain numbers, text "
            "and arrays for the model's settings, such as an integer for random_state."
        )
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        fields = value.saved_state()
    return Record(kind.tag, {kind.keys.get(name, name): item for name, item in fields.items()})


def as_object(record: Record) -> Any:
    """The inverse of `as_record`."""
    kind = _BY_TAG[record.tag]
    names = {key: name for name, key in kind.keys.items()}
    fields = {names.get(key, key): item for key, item in record.values.items()}
    if dataclasses.is_dataclass(kind.cls):
        return kind.cls(**fields)  # type: ignore[operator]
    estimator = kind.cls(**{name: item for name, item in fields.items() if name[-1] != "_"})
    vars(estimator).update({name: item for name, item in fields.items() if name[-1] == "_"})
    return estimator


def rewritten(value: Any, change: Callable[[Record], Any]) -> Any:
    """``value`` with ``change`` applied to every record in it, the innermost first."""
    match value:
        case Record(tag, values):
            return change(Record(tag, rewritten(values, change)))
        case dict():
            return {key: rewritten(item, change) for key, item in value.items()}
        case list() | tuple():
            return type(value)(rewritten(item, change) for item in value)
    return value

"""Saved models, and writing files so that a failure loses nothing."""

from trueup.storage.archive import FORMAT_VERSION, load, save
from trueup.storage.records import storable
from trueup.storage.replacement import PathLike, replacing, replacing_together

__all__ = [
    "FORMAT_VERSION",
    "PathLike",
    "load",
    "replacing",
    "replacing_together",
    "save",
    "storable",
]

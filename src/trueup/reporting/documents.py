"""What every summary.json has in common."""

import json
import math
import platform
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from trueup.inference.estimates import RiskEstimate

SCHEMA_VERSION = 1
_ESTIMATE_KEYS = (
    "name metric for_class slice q verdict versus value interval standard_error labels_only "
    "labels_only_interval uncorrected n_labels effective_labels population shifted notes"
)


def estimate_entry(estimate: RiskEstimate) -> dict[str, Any]:
    return {name: getattr(estimate, name) for name in _ESTIMATE_KEYS.split()}


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("trueup", "numpy", "scipy", "pandas")}
    return {"python": platform.python_version()} | libraries


def as_json(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)

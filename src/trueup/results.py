"""What every result shares: a table, a readable ``repr`` and a notebook view."""

import dataclasses
from html import escape
from typing import Any

import pandas as pd


def sentence(clause: str) -> str:
    """A headline or a reason, with a capital and a full stop."""
    return f"{clause[0].upper()}{clause[1:]}."


class Result:
    """Base of the result types. Declare them with ``@dataclass(frozen=True, repr=False)``."""

    def headline(self) -> str:
        """The result in one plain sentence."""
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        """The result as a table; by default one row of its scalar fields."""
        this: Any = self
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(this)}
        return pd.DataFrame([{k: v for k, v in values.items() if pd.api.types.is_scalar(v)}])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.headline()}>"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self.headline())}</p>{self.to_frame().to_html(max_rows=20)}"

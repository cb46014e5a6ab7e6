"""What a run makes of each column of its table, in words."""

from collections.abc import Hashable

from trueup.inputs.sample import Sample
from trueup.pools.sources import EMBEDDING_PREFIX
from trueup.residual.outcome import Outcome

_MOST_COLUMNS_LISTED = 30


def table_roles(sample: Sample) -> dict[Hashable, str]:
    """Each column's role, with a separate array of embeddings as one entry."""
    own = {k: v for k, v in sample.roles.items() if not str(k).startswith(EMBEDDING_PREFIX)}
    if sample.class_encoder and (scale := sample.class_encoder.scale):
        middle, second = sum(scale) / 2, sample.classes[1]
        own[sample.schema.named("f0")[0]] += f"; a score, read as {second} above {middle:g}"
    width = len(sample.roles) - len(own)
    return own | {"(embeddings)": f"{width} numbers"} if width else own


def columns_by_role(sample: Sample) -> dict[str, str]:
    """Each role with its columns' names, shortened where there are very many."""
    names: dict[str, list[str]] = {}
    for name, role in table_roles(sample).items():
        names.setdefault(role, []).append(str(name))
    return {
        role: ", ".join(found)
        if len(found) <= _MOST_COLUMNS_LISTED or role.startswith("left out")
        else f"{found[0]}, {found[1]}, ... {found[-1]} ({len(found):,} columns)"
        for role, found in names.items()
    }


def describe(sample: Sample, outcome: Outcome | None = None) -> str:
    lines = [f"  {names} -> {role}" for role, names in columns_by_role(sample).items()]
    lines += [f"  The labels are read as {outcome}."] if outcome else []
    whole = f" of {sample.total_rows:,}" if len(sample) < sample.total_rows else ""
    counts = f"{len(sample):,}{whole} rows, {sample.labelled.sum():,} labelled"
    return "\n".join([f"{sample.task.capitalize()}: {counts}", *lines, ""])

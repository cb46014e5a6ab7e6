"""Write docs/api.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import trueup
from analysis.harness import ROOT

PAGE = ROOT / "docs/api.md"
_INTRODUCTION = """# API reference

`python -m analysis.api_reference` makes this page from the docstrings. To find the right
function, start with the [guide](guide.md).
"""


def page() -> str:
    entries = (text for name in sorted(trueup.__all__, key=str.lower) for text in _entries(name))
    return "\n".join([_INTRODUCTION, *entries])


def _entries(name: str) -> Iterator[str]:
    thing = getattr(trueup, name)
    yield _entry("##", name, thing)
    if not inspect.isfunction(thing):
        for own, member in sorted(inspect.getmembers_static(thing), key=lambda each: each[0]):
            member = getattr(member, "__func__", member)
            home = thing.__name__ if isinstance(thing, ModuleType) else "trueup"
            is_ours = callable(member) and str(getattr(member, "__module__", "")).startswith(home)
            if is_ours and own[0] != "_" and member.__doc__ and _is_in_manual(own):
                yield _entry("###", f"{name}.{own}", member)


def _is_in_manual(name: str) -> bool:
    """Members that no other page shows are internal, and free to change."""
    pages = (each for each in PAGE.parent.glob("*.md") if each != PAGE)
    return any(re.search(rf"[`.]{name}[`(]", each.read_text(encoding="utf-8")) for each in pages)


def _entry(level: str, name: str, thing: Any) -> str:
    call = ""
    if inspect.isfunction(thing) or hasattr(thing, "fit"):
        signature = inspect.signature(thing)
        own = [each for each in signature.parameters.values() if each.name not in ("self", "cls")]
        bare = [each.replace(annotation=each.empty) for each in own]
        call = f"`{name.rpartition('.')[2]}{inspect.Signature(bare)}`\n\n"
    summary, _, rest = (inspect.getdoc(thing) or "").partition("\n\n")
    return f"{level} {name}\n\n{call}{summary}\n" + f"\n```text\n{rest}\n```\n" * bool(rest)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

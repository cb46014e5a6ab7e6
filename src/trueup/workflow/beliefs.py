"""A prior and bounds as the command line writes them."""

import ast
import operator
from typing import Any

from trueup import terms
from trueup.errors import InputError
from trueup.residual.prior import Prior

_TERMS = {
    each.__name__: each for each in (terms.Smooth, terms.Periodic, terms.Linear, terms.Effect)
}
_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul}


def prior_from(size: float | None, noise: float | None, written: list[str] | None) -> Prior | None:
    """None if nothing is stated. Each of the terms is ``written`` as in Python, but never run."""
    if size is None and noise is None and not written:
        return None
    return Prior(size=size, noise=noise, terms=[_parsed(text) for text in written or ()])


def bounds_from(text: str | None) -> tuple[float | None, float | None] | None:
    """From "0,100", with nothing or "none" for an open end."""
    if text is None:
        return None
    ends = ["", ""] if text.strip().lower() == "none" else text.split(",")
    try:
        low, high = (None if end.strip().lower() in ("", "none") else float(end) for end in ends)
    except ValueError:
        raise InputError(
            f"--bounds takes LOW,HIGH, such as 0,100 or 0,none; not {text!r}."
        ) from None
    return low, high


def _parsed(text: str) -> terms.Term:
    try:
        return _term(ast.parse(text.strip(), mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError) as error:
        raise InputError(
            f"--term {text!r} could not be read ({error}). Write it as in Python, such as "
            "\"Smooth(['lat', 'lon'], length=0.5) + Effect('site')\"."
        ) from None


def _term(node: ast.expr) -> terms.Term:
    match node:
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_term(left), _term(right))
        case ast.Call(ast.Name(name), arguments, keywords) if name in _TERMS:
            settings = {str(each.arg): _value(each.value) for each in keywords}
            return _TERMS[name](*map(_value, arguments), **settings)
    raise ValueError(f"the terms are {', '.join(_TERMS)}")


def _value(node: ast.expr) -> Any:
    """A shell strips quotes, so a bare name is a column's."""
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)

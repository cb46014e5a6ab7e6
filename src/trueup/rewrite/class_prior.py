"""What is believed about the pool's class shares."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv
lazy from arviz import from_dict

from trueup.arrays import Floats, Ints
from trueup.errors import InputError
from trueup.inputs.classes import ClassEncoder
from trueup.inputs.rows import check_share, is_positions
from trueup.results import Result
from trueup.storage import storable

SAMPLINGS = ("random", "by_class")
_SUM_TOLERANCE = 1e-3


@storable("prior_source")
@dataclass(frozen=True)
class PriorSource:
    """The data behind an estimated class prior, kept so that they are never counted twice.

    Attributes
    ----------
    labels, predicted : (rows,)
        Class numbers (-1 in the pool), and the class that f0 favours (-1 without f0).
    concentration : (K,)
        The Dirichlet prior that held before the pool was looked at.
    confusion : (draws, K, K)
        Posterior draws of P(f0 favours j | class i).
    diverging : (chains, draws per chain)
        Like `confusion`, None if the evidence was `forecasts` and not verdicts.
    confusion_strength, sampling
        The settings of `estimate_class_prior`.
    forecasts : (rows, K) or None
    """

    labels: Ints
    predicted: Ints
    concentration: Floats
    confusion: Floats | None
    diverging: np.ndarray | None
    confusion_strength: float
    sampling: str
    forecasts: Floats | None = None

    @property
    def evidence(self) -> Floats:
        """(rows, K) what was read from each row."""
        if self.forecasts is not None:
            return self.forecasts
        return 1.0 * (self.predicted[:, None] == np.arange(len(self.concentration)))


@storable("class_prior")
@dataclass(frozen=True, repr=False, eq=False)
class ClassPrior(Result):
    """The pool's class shares, with their uncertainty.

    Make one with `known`, `dirichlet`, `from_draws` or `trueup.estimate_class_prior`. Shares
    given as a dict, Series or DataFrame are matched to classes by name, others by position.

    Attributes
    ----------
    mean : (K,)
    covariance : (K, K)
    classes : tuple or None
        The classes' names, where given.
    concentration : (K,) or None
        A Dirichlet prior's parameters.
    draws : (draws, K) or None
    """

    mean: Floats
    covariance: Floats
    classes: tuple[Hashable, ...] | None = None
    concentration: Floats | None = None
    draws: Floats | None = None
    source: PriorSource | None = None

    @classmethod
    def known(cls, shares: Any) -> Self:
        """Shares that are known exactly."""
        values, classes = _read(shares, 1, "The class shares")
        return cls(_normalised(values), np.zeros((len(values), len(values))), classes)

    @classmethod
    def dirichlet(cls, concentration: Any) -> Self:
        """Shares known as well as from a random sample with these class counts."""
        alpha, classes = _read(concentration, 1, "A Dirichlet prior's concentrations")
        if not (alpha > 0).all():
            raise InputError("A Dirichlet prior's concentrations must all be above zero.")
        mean = alpha / alpha.sum()
        return cls(mean, (np.diag(mean) - np.outer(mean, mean)) / (alpha.sum() + 1), classes, alpha)

    @classmethod
    def from_draws(cls, draws: Any) -> Self:
        """Shares given by draws (draws, K) from a posterior of your own."""
        values, classes = _read(draws, 2, "Draws of the class shares")
        if len(values) < 2:
            raise InputError("One draw shows no uncertainty. Pass more, or use ClassPrior.known.")
        values = _normalised(values)
        return cls(values.mean(axis=0), np.cov(values.T), classes, draws=values)

    @property
    def squared_shares(self) -> Floats:
        """The expected square of each share, (K,)."""
        return self.mean**2 + np.diag(self.covariance)

    def sample(self, count: int, random_state: Any = 0) -> Floats:
        """Draws of the shares, (count, K)."""
        rng = np.random.default_rng(random_state)
        if self.concentration is not None:
            return rng.dirichlet(self.concentration, count)
        return rng.choice(self.mean[None] if self.draws is None else self.draws, count)

    def interval(self, level: float = 0.9) -> Floats:
        """Each share's central interval, (K, 2)."""
        check_share(level, "level")
        tails = np.array([1 - level, 1 + level]) / 2
        if self.concentration is not None:
            alpha = self.concentration[:, None]
            return betaincinv(alpha, alpha.sum() - alpha, tails)
        return np.quantile(self.mean[None] if self.draws is None else self.draws, tails, axis=0).T

    def given_counts(self, counts: Ints) -> ClassPrior:
        """A Dirichlet prior updated with the class counts of random labels; others as they are."""
        if self.concentration is None:
            return self
        return ClassPrior.dirichlet(self.concentration + counts)

    def to_arviz(self) -> Any:
        """The draws as an ``xarray.DataTree``, with f0's confusion if its verdicts were used."""
        shares = self.sample(1000) if self.draws is None else self.draws
        groups = {"posterior": {"share": shares[None]}}
        if self.source and (confusion := self.source.confusion) is not None:
            diverging = np.asarray(self.source.diverging)
            chains = diverging.shape
            groups["posterior"] = {
                "share": shares.reshape(*chains, -1),
                "confusion": confusion.reshape(*chains, *confusion.shape[1:]),
            }
            groups["sample_stats"] = {"diverging": diverging}
        names = list(self.to_frame().index)
        dims = {"share": ["class"], "confusion": ["class", "predicted"]}
        return from_dict(groups, coords={"class": names, "predicted": names}, dims=dims)

    def to_frame(self) -> pd.DataFrame:
        lower, upper = self.interval().T
        spread = np.sqrt(np.diag(self.covariance).clip(0))
        columns = {"share": self.mean, "sd": spread, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, pd.Index(self.classes or range(len(self.mean)), name="class"))

    def headline(self) -> str:
        table = self.to_frame()
        shown = [
            f"{name} {share:.1%}" + (f" ± {spread:.1%}" if spread else "")
            for name, share, spread in table[["share", "sd"]].head(6).itertuples()
        ]
        return f"class shares {', '.join(shown)}{', ...' if len(table) > 6 else ''}"


def for_classes(prior: Any, encoder: ClassEncoder) -> ClassPrior:
    """``prior`` in the order of the encoder's classes. Plain shares count as known."""
    prior = prior if isinstance(prior, ClassPrior) else ClassPrior.known(prior)
    count = len(encoder.classes)
    if len(prior.mean) != count:
        raise InputError(
            f"The class prior has {len(prior.mean)} shares but there are {count} classes. "
            "Give every class a share."
        )
    if prior.classes is None:
        return prior
    names = pd.Series(prior.classes, name="class_prior")
    codes = encoder.codes(names, "Name each share after its class.")
    if set(codes) != set(range(count)):
        raise InputError("The class prior names a class twice. Name each share after its class.")
    order = np.argsort(codes)
    source = prior.source and replace(
        prior.source,
        labels=np.append(codes, -1)[prior.source.labels],
        concentration=prior.source.concentration[order],
    )
    return ClassPrior(
        prior.mean[order],
        prior.covariance[np.ix_(order, order)],
        tuple(encoder.classes),
        None if prior.concentration is None else prior.concentration[order],
        None if prior.draws is None else prior.draws[:, order],
        source,
    )


def check_sampling(sampling: str, class_prior: Any) -> None:
    if sampling not in SAMPLINGS:
        raise InputError(f"sampling must be 'random' or 'by_class', not {sampling!r}.")
    if sampling == "by_class" and class_prior is None:
        raise InputError(
            "Labels drawn class by class say nothing about how common each class is. Pass "
            "class_prior=: ClassPrior.known(shares), ClassPrior.dirichlet(counts), or "
            "estimate_class_prior(y, f0=...)."
        )


def _read(values: Any, ndim: int, what: str) -> tuple[Floats, tuple[Hashable, ...] | None]:
    if isinstance(values, dict):
        keys = pd.Index(list(values), dtype=object)  # 0, 1, ... are names here too
        values = (
            pd.Series(values, keys) if ndim == 1 else pd.DataFrame(values).set_axis(keys, axis=1)
        )
    names = values.axes[-1] if isinstance(values, pd.Series | pd.DataFrame) else None
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers, one per class.") from error
    if array.ndim != ndim or array.shape[-1] < 2:
        raise InputError(
            f"{what} need one number per class{' in each draw' * (ndim - 1)}, for at least two "
            f"classes, but their shape is {array.shape}. For a share p of two, give [1 - p, p]."
        )
    if not (np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"{what} must be finite and not negative.")
    if names is None or is_positions(names):
        return array, None
    return array, tuple(names.tolist())


def _normalised(shares: Floats) -> Floats:
    totals = shares.sum(axis=-1, keepdims=True)
    worst = totals.flat[np.abs(totals - 1).argmax()]
    if abs(worst - 1) > _SUM_TOLERANCE:
        raise InputError(
            f"The class shares must sum to 1, but they sum to {worst:.5g}. "
            "Give every class a share, and divide them by their sum."
        )
    return shares / totals

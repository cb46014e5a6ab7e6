"""What the estimators share: cloning with a fitted black box, column bookkeeping and saving."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from trueup import storage
from trueup.errors import InputError
from trueup.inputs.black_box import is_code
from trueup.inputs.new_rows import Call
from trueup.inputs.reading import Reading, read_sample
from trueup.inputs.rows import is_positions
from trueup.inputs.sample import Sample

type Seed = int | np.random.Generator | None


class SavedEstimator(BaseEstimator):
    """Base of every estimator. Decorate subclasses with ``@storable(tag)``.

    Fitted attributes end in an underscore and hold only what `trueup.storage` can save.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def save(self, path: storage.PathLike) -> None:
        """Write the fitted model to one file, atomically; `trueup.load` reads it.

        A callable or an estimator as ``f0`` is not saved: pass ``f0=`` to the loaded model's calls.
        """
        check_is_fitted(self)
        storage.save(self, path)

    def saved_state(self) -> dict[str, Any]:
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        return self.get_params(deep=False) | fitted

    def _check_choices(self, choices: dict[str, tuple[str, ...]]) -> None:
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                raise InputError(f"{name} must be one of {allowed}, not {value!r}.")

    def _remember_columns(self, names: Sequence[Hashable]) -> None:
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if len(names) and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)

    def fit_sample(self, sample: Sample) -> Self:
        """`fit`, for inputs that have been read already."""
        # A refit that fails halfway must not leave a mixture of two models that looks fitted.
        self._forget()
        try:
            self._fit(sample)
        except BaseException:
            self._forget()
            raise
        self._remember_columns(sample.schema.in_use)
        return self

    def _fit(self, sample: Sample) -> None:
        raise NotImplementedError

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)

    def _read_and_fit(self, X: Any, reading: Reading, **arguments: Any) -> Self:
        self._forget()
        sample = read_sample(X, reading, **arguments)
        self.fit_sample(sample)
        self._remember_columns([column.name for column in sample.schema.columns])
        return self

    def _call(self, **arguments: Any) -> Call:
        """Named columns are matched by name later; unnamed ones must be as many as fitted."""
        check_is_fitted(self)
        call = Call.of(**arguments)
        columns = call.frame.columns
        is_bare = is_positions(columns) and not hasattr(arguments["X"], "columns")
        if is_bare and len(columns) not in (0, self.n_features_in_):
            raise InputError(
                f"X has {len(columns)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return call


class BlackBoxEstimator(SavedEstimator):
    """Base of estimators with an ``f0`` parameter."""

    f0: Any

    def __sklearn_clone__(self) -> Self:
        # The black box is fixed: scikit-learn's own clone would forget its fit.
        settings = self.get_params(deep=False)
        black_box = settings.pop("f0")
        settings = {name: clone(value, safe=False) for name, value in settings.items()}
        twin = type(self)(f0=black_box, **settings)
        if hasattr(self, "_metadata_request"):
            twin._metadata_request = copy.deepcopy(self._metadata_request)
        return twin

    def saved_state(self) -> dict[str, Any]:
        return super().saved_state() | {"f0": None if is_code(self.f0) else self.f0}


def seed_for_draws(draws: int, random_state: Seed) -> int:
    """Check the arguments of a ``sample`` method, and give the seed of its draws."""
    if isinstance(draws, bool) or not (isinstance(draws, int | np.integer) and draws >= 1):
        raise InputError(f"draws must be a whole number, at least 1, not {draws!r}.")
    try:
        return int(np.random.default_rng(random_state).integers(2**63))
    except TypeError, ValueError:
        raise InputError(
            f"random_state must be a whole number, a Generator or None, not {random_state!r}."
        ) from None

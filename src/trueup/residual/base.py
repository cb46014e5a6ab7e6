"""What the estimators share: cloning with a fitted black box, column bookkeeping and saving."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from trueup import storage
from trueup.errors import InputError
from trueup.inputs.black_box import is_code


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

    def _remember_columns(self, frame: pd.DataFrame) -> None:
        if len(frame) == 0:
            raise InputError("X has no rows.")
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if frame.shape[1] and all(isinstance(name, str) for name in frame.columns):
            self.feature_names_in_ = np.array(frame.columns, dtype=object)

    def _check_columns(self, frame: pd.DataFrame) -> None:
        """Named columns are matched by name later; unnamed ones must be as many as fitted."""
        check_is_fitted(self)
        named = hasattr(self, "feature_names_in_") and not isinstance(frame.columns, pd.RangeIndex)
        if not named and frame.shape[1] not in (0, self.n_features_in_):
            raise InputError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )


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

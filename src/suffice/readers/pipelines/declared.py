"""The step that `suffice.columnwise` makes. Pickles name this module."""

from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted


class Columnwise(BaseEstimator):  # type: ignore[misc]
    """Does just what `step` does, and has its fitted attributes."""

    def __init__(self, step: Any) -> None:
        self.step = step

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        self.step.fit(X, y, **params)
        return self

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        # A target encoder's own differs from fit and then transform.
        if hasattr(self.step, "fit_transform"):
            return self.step.fit_transform(X, y, **params)
        return self.fit(X, y, **params).transform(X)

    def transform(self, X: Any) -> Any:
        return self.step.transform(X)

    def set_output(self, *, transform: str | None = None) -> Self:
        if transform is not None:
            self.step.set_output(transform=transform)
        return self

    def __getattr__(self, name: str) -> Any:
        learnt = name.endswith("_") and not name.startswith("_")
        if learnt or name in ("get_feature_names_out", "inverse_transform"):
            return getattr(self.step, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_tags__(self) -> Any:
        own = isinstance(self.step, BaseEstimator)
        return get_tags(self.step) if own else super().__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        try:
            if isinstance(self.step, BaseEstimator):
                check_is_fitted(self.step)
        except NotFittedError:
            return False
        return True

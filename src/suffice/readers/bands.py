"""A decision at a cut-off, or several grades, on the score of any model."""

import numbers
import sys
from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import Any

from suffice.errors import InputError, listed, option
from suffice.models.form import Classes
from suffice.readers.cutoffs import Banded
from suffice.readers.interface import Interface
from suffice.readers.registry import interface_of
from suffice.results.option_checks import one_class
from suffice.runtime.scalars import plain

MAX_CUTS = 100


class Bands(Banded):
    """A classifier that cuts a regressor's prediction, or a classifier's probability, into bands.

    Band `i` holds the scores with `cuts[i - 1] < score <= cuts[i]`. It is as exact as its model.

    Parameters
    ----------
    model
        A fitted regressor or classifier, a network with one output, or a function to numbers.
    cuts
        One number, or several in rising order.
    labels
        One more than there are cuts, from the lowest band up. By default 0, 1, ...
    of
        The class whose probability is cut. By default the second of two.
    """

    def __init__(
        self,
        model: Any,
        cuts: Iterable[float] | float,
        labels: Iterable[Any] | None = None,
        of: Any = None,
    ) -> None:
        inner, levels = interface_of(model), _cuts(cuts)
        if inner.score is None:
            raise InputError(
                f"The {type(model).__name__} gives labels, but no probability to cut. Calibrate it "
                "with CalibratedClassifierCV, or pass a function that returns its score."
            )
        super().__init__(model, levels, _labels(labels, len(levels)), _class(of, inner), inner)

    def __repr__(self) -> str:
        of = "" if self.of is None else f", of={self.of!r}"
        return f"Bands({type(self.model).__name__}, {list(self.cuts)}, {list(self.labels)}{of})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Bands, (self.model, self.cuts, self.labels, self.of)


def _cuts(given: Any) -> tuple[float, ...]:
    cuts = list(map(plain, given)) if isinstance(given, Iterable) else [given]
    finite = (isinstance(cut, numbers.Real) and _is_finite(cut) for cut in cuts)
    if not all(finite) or not cuts:
        raise InputError(option("cuts") + f" is {given!r}. Give finite numbers, such as [0.2].")
    if len(cuts) > MAX_CUTS:
        raise InputError(f"There are {len(cuts):,} cuts, over the limit of {MAX_CUTS}. Give fewer.")
    if any(low >= high for low, high in pairwise(cuts)):
        raise InputError(option("cuts") + f" is {given!r}. Give them in rising order, each once.")
    return tuple(map(float, cuts))


def _is_finite(number: Any) -> bool:
    return bool(abs(number) <= sys.float_info.max)  # `isfinite` overflows on a huge integer.


def _labels(given: Any, n_cuts: int) -> tuple[Any, ...]:
    if given is None:
        return tuple(range(n_cuts + 1))
    several = isinstance(given, Iterable) and not isinstance(given, str)
    labels = tuple(map(plain, given)) if several else (given,)
    if len(labels) != n_cuts + 1:
        raise InputError(
            option("labels")
            + f" has {len(labels)} for {n_cuts + 1} bands. Give one more than there are cuts."
        )
    if not all(isinstance(x, Hashable) for x in labels) or len({*labels} - {None}) < len(labels):
        raise InputError(option("labels") + f" is {given!r}. Give each band a label of its own.")
    return labels


def _class(of: Any, inner: Interface) -> Any:
    if inner.one_output:
        if of is not None:
            raise InputError(
                "The model gives one number, not classes. Leave out " + option("of") + "."
            )
        return None
    classes = Classes(inner.classes)
    if not classes.declared:
        raise InputError(
            "The model has no classes_, so it is not known what its probabilities are of. Pass a "
            "function that returns the score, such as lambda X: model.predict_proba(X)[:, 1]."
        )
    if of is None and len(classes) != 2:
        raise InputError(
            f"The model has the classes {listed(inner.classes)}. Name the one whose probability "
            "is cut, with " + option("of") + "."
        )
    index = 1 if of is None else classes.find(one_class(of, "of"))
    assert index is not None
    return classes.labels[index]

"""Lifts the form of a model into `Score`s, so that it can be a member of another model.

A library's link is only code, so it is matched with the closed forms that a `Composite` knows: one
fits if its ends hold what the code gives. A link that none fits is refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from suffice.models.composite import (
    DOUBLE,
    EXP,
    EXPIT,
    LOG,
    NORMAL,
    POWER,
    SINGLE,
    Curve,
    Ends,
    Raw,
    Score,
    Times,
    ends_of,
    scaled,
    softmax,
    steps_of,
    weighted,
)
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.readers.ensemble import Ensemble, Inputs, Quotient
from suffice.readers.interface import UnreadableError
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column

Method: TypeAlias = Literal["predict", "predict_proba", "decision_function", "choice"]
"""What is wanted of a model. A "choice" is whatever its class follows from: a score for each class,
of which the highest wins, or one whose sign decides."""

TINY = 1e-36
"""Below this, float32 loses its last bits."""
_MARGINS = np.linspace(-40, 40, 321)
_MOVES = ((2.0, 0.0), (0.5, 0.0), (1.0, math.log(math.log(2))), (1.0, -math.log(math.log(2))))
"""Two opposite scores double or halve a margin. Those of cloglog and loglog start from a half."""


class Members(Protocol):
    """What the reader of a model made of models is lent."""

    def scores(self, model: Any, inputs: Inputs, method: Method) -> list[Score]:
        """A score for each column of what the method gives."""

    def linear(self, model: Any, inputs: Inputs, added: Sequence[Column]) -> Network:
        """The form of a linear model whose inputs include columns that follow the user's."""

    def amount(self, transform: ColumnTransform, *, logarithm: bool) -> Score:
        """An input that is never negative, or its logarithm."""


def precision(scores: Iterable[Score]) -> float:
    """The error of one more step, which is in float32 if any of those before it may be."""
    errors = (getattr(step, "error", 0.0) for step in steps_of(list(scores)))
    return SINGLE if max(errors) >= SINGLE else DOUBLE


def error_in(dtype: Any) -> float:
    return SINGLE if dtype == np.float32 else DOUBLE


def both_classes(second: Score) -> list[Score]:
    return [scaled(second, -1, 1, precision([second])), second]


def mean_of(members: Sequence[Sequence[Score]], weights: ArrayLike | None = None) -> list[Score]:
    """Column by column."""
    shares = np.ones(len(members)) if weights is None else np.asarray(weights, dtype=np.float64)
    if not np.isfinite(shares).all() or shares.sum() <= 0:
        raise UnreadableError("its weights are not finite and positive")
    if len({len(scores) for scores in members}) > 1:
        raise UnreadableError("its members were fitted on different classes")
    counted = [scores for scores, share in zip(members, shares, strict=True) if share]
    shares = shares[shares != 0] / shares.sum()
    columns = zip(*counted, strict=True)
    return [weighted(parts, shares, error=precision(parts)) for parts in columns]


def normalised(amounts: Sequence[Score]) -> list[Score]:
    """Each one's share of their sum, written so that it is monotone in each of them."""
    error, shares = precision(amounts) * (2 + len(amounts) // 8), list[Score]()
    for at, own in enumerate(amounts):
        others = weighted([*amounts[:at], *amounts[at + 1 :]], np.ones(len(amounts) - 1))
        odds = Times((others, Curve(own, POWER, exponent=-1.0)))
        shares.append(Curve(scaled(odds, 1, 1), POWER, error, least=1.0, exponent=-1.0))
    return shares


def softmaxes(sums: Sequence[Score], error: float) -> list[Score]:
    return [softmax(sums, index, error) for index in range(len(sums))]


def shaped(inner: Score, function: Callable[[Floats], ArrayLike], error: float) -> Score | None:
    """A function of a score in closed form, if it has one."""
    moved = (scaled(inner, factor, shift, error) for factor, shift in _MOVES)
    shapes = (shape for each in (inner, *moved) for shape in _shapes(each, error))
    return _fitting(shapes, inner, _MARGINS, function)


def of_trees(
    ensemble: Ensemble, trees: Trees, method: Method, seen: Callable[[Method], Any], rows: Floats
) -> list[Score]:
    """`seen` gives what a method of the model returns for the coded `rows`."""
    vote = ensemble.vote
    sums, error = [Raw(trees, k) for k in range(len(vote.base))], SINGLE if vote.float32 else DOUBLE
    if ensemble.averages and method in ("choice", "predict_proba"):
        return [scaled(each, 1 / vote.divisor, error=error) for each in sums]
    if len(sums) > 1:
        decisions = [scaled(each, 1 / vote.divisor, error=error) for each in sums]
        margins = [scaled(each, ensemble.scale, error=error) for each in decisions]
        return _of_classes(decisions, [softmaxes(margins, error)], method, seen, rows)
    name = "predict_proba" if method == "choice" else method
    if (link := ensemble.links.get(name)) is None:
        raise UnreadableError(f"its {name} is no function of the sum of its trees")
    if isinstance(link, Quotient):
        return [scaled(sums[0], 1 / link.divisor, error=error)]
    # Sums that float32 holds exactly, as those of a library that adds in it are.
    tried = ((_MARGINS - ensemble.bias) / ensemble.scale).astype(np.float32).astype(np.float64)
    given = np.asarray(link(tried))
    error = max(error, error_in(given.dtype))
    margin = scaled(sums[0], ensemble.scale, ensemble.bias, error)
    last = given if given.ndim == 1 else given[:, 1]
    found = _fitting([*_shapes(margin, error), sums[0]], sums[0], tried, lambda _: last)
    if found is None:
        raise UnreadableError(f"suffice knows no formula for its {name}")
    return both_classes(found) if name == "predict_proba" else [found]


def of_linear(
    network: Network,
    sums: Sequence[Score],
    method: Method,
    seen: Callable[[Method], Any],
    rows: Floats,
) -> list[Score]:
    """`sums` stand for the outputs of its layer. The rest is as for `of_trees`."""
    error = SINGLE if network.is_single else precision(sums)
    if len(sums) > 2:
        against_rest = [Curve(each, EXPIT, error, TINY) for each in sums]
        candidates = [softmaxes(sums, error), normalised(against_rest)]
        return _of_classes(list(sums), candidates, method, seen, rows)
    first = network.first
    is_lone = not (first.bias[0] or first.offset[:, 0].any() or first.slope[:, 0].any())
    margin = sums[1] if is_lone else weighted(sums, [-1, 1])
    if (output := network.output) is not None:
        if (found := shaped(margin, output.function, max(error, output.error))) is None:
            raise UnreadableError("suffice knows no formula for its link")
        return [found] if method == "predict" else both_classes(found)
    if method in ("choice", "predict_proba") and (link := network.link) is not None:
        inner = scaled(margin, link.scale, error=error)
        return both_classes(Curve(inner, EXPIT, max(error, link.error), TINY))
    if method in ("choice", "decision_function"):
        return [margin]
    raise UnreadableError(f"its {method} is no function of its one sum that suffice knows")


def is_exponential(score: Score) -> bool:
    return isinstance(score, Curve) and score.shape == EXP and not score.least


def multiplied(score: Score, factor: float) -> Score:
    """An exponential stays one, so that it can join others in a single sum."""
    if factor == 1:
        return score
    if factor < 0 or not isinstance(score, Curve) or not is_exponential(score):
        return scaled(score, factor)
    inner = scaled(score.inner, 1, math.log(factor))
    return replace(score, inner=inner, error=score.error + DOUBLE)


def _of_classes(
    decisions: list[Score],
    probabilities: Sequence[list[Score]],
    method: Method,
    seen: Callable[[Method], Any],
    rows: Floats,
) -> list[Score]:
    """Libraries do not say how they normalise several classes, so their results tell."""
    if method == "choice" and len(decisions) > 2:
        return decisions
    name = "predict_proba" if method == "choice" else method
    candidates = probabilities if name == "predict_proba" else [decisions]
    given = np.asarray(seen(name))
    found = [scores for scores in candidates if _hold(ends_of(scores, rows), given)]
    if len(found) != 1:
        raise UnreadableError(f"suffice knows no formula for its {name}")
    return found[0]


def _shapes(x: Score, error: float) -> Iterator[Score]:
    power = Curve(x, EXP, error)
    yield from (x, power, Curve(x, EXPIT, error, TINY))
    yield from (Curve(x, shape, error, least=1.0) for shape in (EXPIT, NORMAL))
    yield scaled(power, 1, -1, error)
    yield Curve(scaled(x, math.log(2), error=error), EXP, error)
    yield Curve(scaled(power, 1, 1, error), LOG, error, least=1.0)  # The softplus.
    yield scaled(Curve(scaled(power, -1), EXP, error), -1, 1, error)  # The inverse of cloglog.
    yield Curve(scaled(Curve(scaled(x, -1), EXP, error), -1), EXP, error, least=1.0)  # Of loglog.
    squares = [Curve(side, POWER, error, exponent=2.0) for side in (x, scaled(x, -1))]
    yield from (weighted(squares, [1, sign], error=error) for sign in (1, -1))


def _fitting(
    candidates: Iterable[Score], inner: Score, at: Floats, function: Callable[[Floats], ArrayLike]
) -> Score | None:
    """The first that agrees with the function where the score `inner` has these values."""
    with np.errstate(all="ignore"):
        given = np.asarray(function(at))
        return next((each for each in candidates if _hold(_ends_at(each, inner, at), given)), None)


def _ends_at(score: Score, inner: Score, values: Floats) -> Ends:
    if score is inner:
        return values, values
    return score.ends([_ends_at(part, inner, values) for part in score.parts])


def _hold(ends: Ends, values: NDArray[Any]) -> bool:
    low, high = ends
    return low.shape == values.shape and bool(((low <= values) & (values <= high)).all())

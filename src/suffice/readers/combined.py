"""Models that the user puts together: a mean, a product, and one output of several."""

from __future__ import annotations

import math
import numbers
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.errors import InputError, listed, unknown
from suffice.models.form import Classes
from suffice.readers.ensemble import with_complement
from suffice.readers.interface import (
    Interface,
    is_a,
)
from suffice.readers.nesting import MAX_NESTING, too_deep, unwrap
from suffice.readers.registry import interface_of, interface_of_any
from suffice.readers.table import reader_of
from suffice.runtime import internals
from suffice.runtime.arrays import Floats
from suffice.runtime.scalars import plain
from suffice.schema.containers import is_table, open_table

MAX_MEMBERS = 1000


class Combination(ABC):
    """Members that take one table, each with its own columns of it."""

    def __init__(self, members: Sequence[Any], exposures: Iterable[str] = ()) -> None:
        nested = [core for m in members if isinstance(core := unwrap(m).core, Combination)]
        self._depth: int = 1 + max((each._depth for each in nested), default=0)
        self._size: int = len(members) + sum(each._size - 1 for each in nested)
        if self._depth > MAX_NESTING:
            raise too_deep()
        if self._size > MAX_MEMBERS:
            raise InputError(
                f"The {type(self).__name__} holds {self._size:,} models in all, over the limit "
                f"of {MAX_MEMBERS:,}. Combine fewer."
            )
        inherited = (name for each in nested for name in each._exposures)
        self._exposures: tuple[str, ...] = tuple(dict.fromkeys([*inherited, *exposures]))
        self.members = tuple(members)
        own = [_by_class(self._interface_of(member)) for member in members]
        self.interfaces = tuple(_named_as(own, each, self._exposures) for each in own)
        self._columns = _shared_columns(self.members, self.interfaces, self._exposures)

    _interface_of = staticmethod(interface_of)

    @property
    def interface(self) -> Interface:
        """That of a regressor."""
        return replace(
            self._columns, call=self.predict, score=self.predict, one_output=True, regressor=True
        )

    @abstractmethod
    def predict(self, rows: Any) -> NDArray[Any]:
        """Computed by the members' own methods."""

    def columns_of(self, member: Interface, rows: Any) -> list[int]:
        """Where a member's columns are in a table."""
        header = self._header(rows)
        if (wanted := member.names_in(header)) is None:
            if member.width in (None, len(header)):
                return list(range(len(header)))
            wanted = tuple(name for name in header if name not in self._exposures)
        return self.positions(wanted, rows)

    def positions(self, names: Iterable[str], rows: Any) -> list[int]:
        found = {name: at for at, name in enumerate(self._header(rows))}
        if absent := [name for name in names if name not in found]:
            raise InputError(
                f"The table lacks the {type(self).__name__}'s columns {listed(absent)}. It has "
                f"{listed(found)}. Add or rename them."
            )
        return [found[name] for name in names]

    def _header(self, rows: Any) -> list[str]:
        """An array's columns go by position: the members' own, and then the exposures."""
        if is_table(rows):
            is_arrow = hasattr(type(rows), "column_names")
            return list(map(str, rows.column_names if is_arrow else rows.columns))
        width, names = np.shape(rows)[-1], self._columns.names
        return list(names) if names and len(names) == width else [f"x{j}" for j in range(width)]

    def table_for(self, member: Interface, rows: Any) -> Any:
        positions = self.columns_of(member, rows)
        is_whole = positions == list(range(np.shape(rows)[-1]))
        return rows if is_whole else internals.take_columns(rows, positions)

    def _scores(self, member: Interface, rows: Any) -> Floats:
        """Its number for each row, or its probabilities."""
        assert member.score is not None
        scores = np.asarray(member.score(self.table_for(member, rows)), dtype=np.float64)
        if member.one_output and scores.size != len(scores):
            raise InputError(
                f"A member of the {type(self).__name__} gives several numbers for each row. "
                "Choose one with suffice.Output(model, 0)."
            )
        return scores.ravel() if member.one_output else scores


class Mean(Combination):
    """The mean of several models: of classifiers' probabilities, or of regressors' predictions.

    Parameters
    ----------
    models
        Fitted classifiers of the same classes, or fitted regressors, all on the same columns.
    weights
        One for each model, none negative. Only their ratios count. By default they are equal.
    """

    def __init__(self, models: Iterable[Any], weights: Iterable[float] | None = None) -> None:
        self.models = _several("Mean", models, "[first, second]")
        super().__init__(self.models)
        self.weights = _weights(weights, len(self.models))
        for model, interface in zip(self.models, self.interfaces, strict=True):
            _require_score("Mean", model, interface)
        self._classes = _shared_classes(self.models, self.interfaces)

    @property
    def interface(self) -> Interface:
        if not self._classes:
            return super().interface
        return replace(self._columns, call=self.predict, score=self._mean, classes=self._classes)

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes of a mean of classifiers, in the order of its first model."""
        if not self._classes:
            raise AttributeError("A Mean of regressors has no classes.")
        return Classes(self._classes).decode(np.arange(len(self._classes)))

    @property
    def predict_proba(self) -> Any:
        """Called on rows, it gives the mean probability of each of `classes_`."""
        if not self._classes:
            raise AttributeError("A Mean of regressors has no probabilities.")
        return self._mean

    def predict(self, rows: Any) -> NDArray[Any]:
        """The class of the greatest mean probability, or the mean prediction."""
        mean = self._mean(rows)
        return self.classes_[mean.argmax(axis=1)] if self._classes else mean

    def order_of(self, member: Interface) -> list[int]:
        """Where a member has each of the classes."""
        return [list(map(plain, member.classes)).index(label) for label in self._classes]

    def _mean(self, rows: Any) -> Floats:
        total: Any = 0.0
        for weight, member in zip(self.weights, self.interfaces, strict=True):
            if weight:
                scores = self._scores(member, rows)
                total += weight * (scores[:, self.order_of(member)] if self._classes else scores)
        return np.asarray(total / np.sum(self.weights))

    def __repr__(self) -> str:
        weights = f", {list(self.weights)}" if len(set(self.weights)) > 1 else ""
        return f"Mean([{', '.join(map(shown, self.models))}]{weights})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Mean, (self.models, self.weights)


class Product(Combination):
    """A regressor that multiplies its factors, as in frequency times severity times exposure.

    Parameters
    ----------
    factors
        Each is a fitted regressor, a classifier of two classes (the probability of its second),
        a number, or the name of a column that is never negative, such as an exposure. The models
        take the same columns, and need not know those that are named here.
    """

    def __init__(self, factors: Iterable[Any]) -> None:
        given = _several("Product", factors, '[frequency, severity, "exposure"]')
        self.factors = tuple(plain(f) if isinstance(f, np.generic) else f for f in given)
        self.exposures = tuple(f for f in self.factors if isinstance(f, str))
        constants: list[Any] = [f for f in self.factors if isinstance(f, numbers.Number)]
        self.constant = math.prod(map(float, constants)) if all(map(_is_finite, constants)) else 0.0
        if not self.constant or not _is_finite(self.constant):
            raise InputError(
                f"The Product has the factors {listed(constants)}. Give finite numbers, and no 0."
            )
        models = [f for f in self.factors if not isinstance(f, (str, numbers.Number))]
        if not models:
            raise InputError("The Product has no model among its factors. Give at least one.")
        super().__init__(models, self.exposures)
        if len(models) < len(self.factors):  # A column or a number stands for their offset.
            self._columns = replace(self._columns, offset=False)
        for model, interface in zip(models, self.interfaces, strict=True):
            _require_score("Product", model, interface)
            if not interface.one_output and len(interface.classes) != 2:
                raise InputError(
                    f"The Product's {shown(model)} has the classes {listed(interface.classes)}. "
                    "Name the one whose probability counts, as in "
                    f"suffice.Output(model, {plain(interface.classes[-1])!r})."
                )

    def predict(self, rows: Any) -> Floats:
        """The product of the factors, for each row."""
        total: Any = self.constant
        for member in self.interfaces:
            scores = self._scores(member, rows)
            total = total * (scores if member.one_output else scores[:, 1])
        for name, at in zip(self.exposures, self.positions(self.exposures, rows), strict=True):
            total = total * _exposure(name, internals.take_columns(rows, [at]))
        return np.asarray(total)

    def __repr__(self) -> str:
        return f"Product([{', '.join(map(shown, self.factors))}])"

    def __reduce__(self) -> tuple[Any, ...]:
        return Product, (self.factors,)


class Output(Combination):
    """One output of a model that has several.

    Parameters
    ----------
    model
        A fitted model of several targets, or a function that gives a row of numbers for each row.
        Of a classifier with one target, the outputs are the probabilities of its classes.
    which
        The position of the target, from 0; or the class.
    """

    _interface_of = staticmethod(interface_of_any)

    def __init__(self, model: Any, which: Any) -> None:
        super().__init__([model])
        self.model, (self._inner,) = model, self.interfaces
        self._classes: tuple[Any, ...] = ()
        self.of_class = not (self._inner.targets or self._inner.one_output)
        if self.of_class:
            _require_score("Output", model, self._inner)
            classes = Classes(self._inner.classes)
            position = (
                classes.find(which)
                if isinstance(which, str | numbers.Number | np.generic)
                else None
            )
            if position is None:
                raise unknown("class", which, classes.labels)
            self.which, self.position = classes.labels[position], position
            return
        self.which = self.position = _position(model, self._inner, which)
        if self._inner.targets:
            self._classes = tuple(map(plain, self._inner.targets[self.position]))

    @property
    def interface(self) -> Interface:
        if not self._classes:
            return super().interface
        score = None if self._inner.score is None else self._probabilities
        return replace(self._columns, call=self.predict, score=score, classes=self._classes)

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes of the target, if it has any."""
        if not self._classes:
            raise AttributeError("This Output is a number, and has no classes.")
        return Classes(self._classes).decode(np.arange(len(self._classes)))

    @property
    def predict_proba(self) -> Any:
        """Called on rows, it gives the probability of each of `classes_`."""
        if not self._classes or self._inner.score is None:
            raise AttributeError("This Output has no probabilities.")
        return self._probabilities

    def predict(self, rows: Any) -> NDArray[Any]:
        """The one column of what the model predicts."""
        method = self._inner.call if self._classes else self._inner.score
        assert method is not None
        return self._column(method(self.table_for(self._inner, rows)))

    def _probabilities(self, rows: Any) -> NDArray[Any]:
        assert self._inner.score is not None
        found = self._inner.score(self.table_for(self._inner, rows))
        # For several labels, each yes or no, there is only the probability of yes.
        is_list = isinstance(found, list)
        return np.asarray(found[self.position]) if is_list else with_complement(self._column(found))

    def _column(self, outputs: Any) -> NDArray[Any]:
        table = np.asarray(outputs.toarray() if hasattr(outputs, "toarray") else outputs)
        if table.ndim != 2 or table.shape[1] <= self.position:
            raise InputError(
                f"The {shown(self.model)} gives shape {table.shape}, so it has no output "
                f"{self.which!r}. Outputs count from 0."
            )
        return table[:, self.position]

    def __repr__(self) -> str:
        return f"Output({shown(self.model)}, {self.which!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Output, (self.model, self.which)


def fold_mean(folds: Any) -> Mean:
    """LightGBM's `CVBooster` predicts a list, and it is their mean that people use."""
    return Mean(folds.boosters)


def folds_interface(folds: Any) -> Interface:
    return fold_mean(folds).interface


def _by_class(interface: Interface) -> Interface:
    """A classifier that gives one probability is made to give that of each class."""
    if not interface.probability:
        return interface
    return replace(interface, score=partial(_both_classes, interface.score), one_output=False)


def _named_as(
    members: Sequence[Interface], member: Interface, exposures: Sequence[str]
) -> Interface:
    """One that was fitted on an array has the columns of the first that names as many."""
    for other in members if member.names is None else ():
        every, extra = other.names or (), set(map(other.respell, exposures))
        for names in (every, tuple(name for name in every if name not in extra)):
            if len(names) == member.width and not other.by_formula:
                return replace(member, names=names, respell=other.respell)
    return member


def _both_classes(second: Any, rows: Any) -> NDArray[Any]:
    return with_complement(np.ravel(second(rows)))


def shown(factor: Any) -> str:
    is_plain = isinstance(factor, (Combination, str, numbers.Number))
    return repr(factor) if is_plain else type(factor).__name__


def _several(kind: str, given: Any, example: str) -> tuple[Any, ...]:
    # A forest and a pipeline can be iterated over too.
    is_list = isinstance(given, Iterable) and not isinstance(given, (str, Mapping))
    if not is_list or hasattr(given, "predict") or not (found := tuple(given)):
        raise InputError(f"{kind} takes a list that is not empty, as in {kind}({example}).")
    return found


def _is_finite(number: Any) -> bool:
    return isinstance(plain(number), int | float) and bool(abs(number) <= sys.float_info.max)


def _weights(given: Any, count: int) -> tuple[float, ...]:
    if given is None:
        return (1.0,) * count
    weights = list(map(plain, given)) if isinstance(given, Iterable) else [given]
    if not all(map(_is_finite, weights)) or not _is_finite(sum(map(float, weights))):
        raise InputError(f"The Mean's weights are {given!r}. Give finite numbers, such as [2, 1].")
    if len(weights) != count:
        raise InputError(f"The Mean has {len(weights)} weights for {count} models. Give one each.")
    if min(weights) < 0 or not max(weights):
        raise InputError(
            f"The Mean's weights are {given!r}. Give none that is negative, and one above 0."
        )
    return tuple(map(float, weights))


def _position(model: Any, inner: Interface, which: Any) -> int:
    core = unwrap(model).core  # Other kinds may have several outputs without saying so.
    if not inner.targets and (reader_of(core).trees or is_a(core, "LinearModel")):
        raise InputError(f"The {shown(model)} has only one output. Pass it without Output.")
    count = len(inner.targets) or math.inf
    if type(plain(which)) is not int or not 0 <= which < count:
        choice = f"from 0 to {count - 1}" if inner.targets else "from 0"
        raise InputError(f"The {shown(model)} has no output {which!r}. Give a position {choice}.")
    return int(which)


def _require_score(kind: str, model: Any, interface: Interface) -> None:
    if interface.score is None or not (interface.one_output or interface.classes):
        raise InputError(
            f"The {kind}'s {shown(model)} gives labels, but no probability of each class. "
            "Calibrate it with CalibratedClassifierCV, or pass a function that returns its score."
        )


def _shared_classes(models: Sequence[Any], interfaces: Sequence[Interface]) -> tuple[Any, ...]:
    first, *others = (() if i.one_output else tuple(map(plain, i.classes)) for i in interfaces)
    for number, classes in enumerate(others, 1):
        if set(classes) != set(first):
            one, other = (
                f"the classes {listed(x)}" if x else "no classes" for x in (first, classes)
            )
            raise InputError(
                f"The Mean's models have different classes: its first, {shown(models[0])}, has "
                f"{one}, and number {number + 1}, {shown(models[number])}, has {other}. Give "
                "classifiers that were fitted on the same labels, or only regressors."
            )
    return first


def _shared_columns(
    models: Sequence[Any], interfaces: Sequence[Interface], exposures: tuple[str, ...]
) -> Interface:
    """The columns and levels of all the members, and then the exposures that none of them has."""
    respell = next((i.respell for i in interfaces if i.respell is not str), str)
    extra = set(map(respell, exposures))
    stated = [[respell(name) for name in i.names or ()] for i in interfaces]
    own = [[name for name in names if name not in extra] for names in stated]
    widths = [len(x) if i.names else i.width for i, x in zip(interfaces, own, strict=True)]
    compared = [k for k, interface in enumerate(interfaces) if not interface.by_formula]
    named, sized = ([k for k in compared if each[k]] for each in (own, widths))
    for k in named:
        if odd := set(own[k]) ^ set(own[named[0]]):
            raise _different(models[named[0]], models[k], f"only one has {listed(sorted(odd))}")
    for k in sized:
        if widths[k] != widths[sized[0]]:
            how = f"one takes {widths[sized[0]]}, and the other {widths[k]}"
            raise _different(models[sized[0]], models[k], how)
    spellings = {name: name for names in stated for name in names}
    for name in (*(n for i in interfaces if i.respell is str for n in i.names or ()), *exposures):
        spellings[respell(name)] = name
    # A member that goes by position must get the user's table as it is, in its own order.
    is_named = any(own) and all(i.names is not None for i in interfaces)
    names = tuple(spellings.values()) if is_named else None
    width = len(names) if names else None if exposures or not sized else widths[sized[0]]
    levels = _shared_levels(interfaces, stated, list(spellings) if is_named else None)
    if exposures and not is_named:  # It is not known where they lie, so positions mean nothing.
        levels = {key: x for key, x in levels.items() if isinstance(key, str)}
    wants = any(i.wants_categoricals for i in interfaces)
    offset = any(i.offset for i in interfaces)
    found = Interface(np.asarray, names, width, (), levels, wants, respell)
    return replace(found, offset=offset, by_formula=not compared)


def _shared_levels(
    interfaces: Sequence[Interface], stated: Sequence[list[str]], names: list[str] | None
) -> dict[str | int, tuple[Any, ...]]:
    """By position among `names`, or else by name. A member has its own in its `stated` order."""
    found: dict[str | int, dict[Any, None]] = {}
    categorical = set()
    for interface, own in zip(interfaces, stated, strict=True):
        for key, levels in interface.levels.items():
            column = key
            if own and isinstance(key, int):
                column = names.index(own[key]) if names else own[key]
            found.setdefault(column, {}).update(dict.fromkeys(levels))
            categorical |= {column} if interface.wants_categoricals else set()
    # A booster must get a category just where it had one, whatever another member's encoder knows.
    wants = any(interface.wants_categoricals for interface in interfaces)
    return {key: tuple(x) for key, x in found.items() if key in categorical or not wants}


def _different(one: Any, other: Any, how: str) -> InputError:
    return InputError(
        f"The {shown(one)} and the {shown(other)} take different columns: {how}. Fit them on the "
        "same table; a pipeline's ColumnTransformer can leave out what a model should not see."
    )


def _exposure(name: str, column: Any) -> Floats:
    values = open_table(column)[0].iloc[:, 0]
    try:
        found: Floats = values.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise InputError(
            f"The Product's factor {name!r} is not a column of numbers. Name one that is."
        ) from None
    if (found < 0).any():
        raise InputError(
            f"The Product's factor {name!r} is negative in some rows ({found[found < 0][0]:g}). "
            "A column that is a factor must be 0 or more: correct those rows, or leave them out."
        )
    return found

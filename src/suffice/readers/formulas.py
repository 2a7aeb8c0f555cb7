"""The design matrix of a patsy formula, as functions of the user's columns.

Each factor is Python code. Its syntax tree is followed from one column outwards, through the
operations that are known here, with names looked up where patsy looks them up.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import isfunction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice.readers import functions
from suffice.readers.ensemble import Inputs
from suffice.readers.interface import UnreadableError, package_of
from suffice.readers.polynomials import as_line, as_power, as_spline, fit_splines
from suffice.readers.transforms import (
    IN_RANGE,
    PRESENT,
    ColumnTransform,
    FittedStep,
    Trials,
    edges_of,
    is_number,
    number_type,
)
from suffice.runtime import internals
from suffice.runtime.arrays import Floats
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import ValueSet

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_MARKERS = ("I", "C")
_LINEAR = (operator.add, operator.sub, operator.mul, operator.neg)
_POWERS = (operator.pow, np.power, np.square)
_CLAMPS = (np.minimum, np.maximum, np.clip, pd.Series.clip)
_TESTS = (
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
    *(pd.Series.isin, pd.Series.between),
)
_MOST_DEGREE = 8
_FAR = 2.0**60


def columns_of(design: Any) -> Iterator[str]:
    """The names that its factors read, some of which may be no columns."""
    for factor in design.factor_infos:
        yield from _names_in(_syntax(factor))


def levels_of(design: Any) -> dict[str | int, tuple[Any, ...]]:
    """The categories of the columns that are a factor as they stand, or inside `C`."""
    found: dict[str | int, tuple[Any, ...]] = {}
    for factor, info in design.factor_infos.items():
        node = _syntax(factor)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "C" and node.args:
            node = node.args[0]
        if info.type == "categorical" and (name := _column_name(node)) is not None:
            found[name] = tuple(info.categories)
    return found


def read_design(design: Any, inputs: Inputs) -> dict[int, ColumnTransform]:
    """By position, each column of the design matrix but the intercept."""
    reading, found = _Reading(inputs), dict[int, ColumnTransform]()
    for term, subterms in design.term_codings.items():
        if len(term.factors) > 1:
            raise UnreadableError(f"its term {term.name()} is an interaction")
        start = design.term_slices[term].start
        for subterm in subterms:
            for factor in subterm.factors:
                contrast = subterm.contrast_matrices.get(factor)
                outputs = reading.factor(design.factor_infos[factor], contrast)
                if len(outputs) != subterm.num_columns:
                    raise UnreadableError(f"its term {term.name()} has columns that are unknown")
                found.update(enumerate(outputs, start))
            start += subterm.num_columns
    return {at: replace(each, accepted=reading.step.accepted) for at, each in found.items()}


def _syntax(factor: Any) -> ast.expr:
    return ast.parse(str(factor.name()).strip(), mode="eval").body


def _column_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
    return None


def _names_in(node: ast.AST) -> Iterator[str]:
    if (name := _column_name(node)) is not None:
        yield name
        return
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Name)):
            yield from _names_in(child)


class _Reading:
    """Turns the factors of one formula into transforms."""

    def __init__(self, inputs: Inputs) -> None:
        self.step = FittedStep(None, (), (), {}, data=inputs.data, trials=inputs.trials or Trials())
        self._columns = {each.name: each for each in inputs.transforms}
        self._read: dict[str, ColumnTransform] = {}
        """By their code, so that `log(x)` and `bs(log(x))` are seen to share a base."""
        self._state: Mapping[str, Any] = {}

    def factor(self, info: Any, contrast: Any) -> list[ColumnTransform]:
        self._state = info.state
        node = ast.parse(info.state["eval_code"].strip(), mode="eval").body
        if info.type == "categorical":
            codes = {level: float(code) for code, level in enumerate(info.categories)}
            coded = self._value(node).recoded(codes, np.nan)
            self.step.require(coded, PRESENT)
            tops = np.arange(len(codes) - 1.0)
            return [coded.stepwise(tops, column, np.nan) for column in contrast.matrix.T]
        outputs = self._splines(node) or [self._value(node).numeric()]
        for output in outputs:
            self.step.require(output, IN_RANGE)
        return outputs

    def _splines(self, node: ast.expr) -> list[ColumnTransform]:
        if not isinstance(node, ast.Call) or _state_kind(self._callee(node)) not in ("BS", "CR"):
            return []
        operand, operation = self._parts(node)
        base, ends = self._value(operand).numeric(), (-np.inf, np.inf)
        knots, degree = internals.patsy_knots(operation.function.__self__)
        if _state_kind(operation.function) == "BS":  # It refuses what lies beyond its knots.
            ends = knots[0], knots[-1]
            self.step.require(base, ValueSet.between(*ends))
        splines = fit_splines(lambda x: np.asarray(operation(np.clip(x, *ends))), knots, degree)
        # patsy's objects cannot be pickled, so the fitted pieces stand in for them.
        return [as_spline(base, each.at, each) for each in splines]

    def _value(self, node: ast.expr) -> ColumnTransform:
        # Each factor numbers its stateful transforms anew, but equal code has equal state.
        code = re.sub(r"_patsy_stobj\d+", "", ast.unparse(node))
        if code not in self._read:
            self._read[code] = self._followed(node)
        return self._read[code]

    def _followed(self, node: ast.expr) -> ColumnTransform:
        if (name := _column_name(node)) is not None and name in self._columns:
            return self._columns[name]
        if isinstance(node, ast.Call) and _is_marker(self._callee(node)):
            return self._value(node.args[0])
        operand, operation = self._parts(node)
        inner = self._value(operand)
        if inner.levels is not None:
            return _by_level(inner, operation)
        if (edges := _edges(operation)) is not None and "_patsy_" not in ast.unparse(operand):
            return _by_step(inner, operation, edges)
        dtype = number_type(np.asarray(operation(np.ones(1, number_type(inner.dtype)))).dtype)
        working = dtype if dtype.kind == "f" else np.dtype(np.float64)
        if (output := self._smooth(inner, operation, working)) is None:
            raise _unknown(node, "uses an operation that suffice does not know")
        if dtype.kind in "iu":
            self._refuse_wrapping(node, output, np.iinfo(dtype))
        return replace(output, dtype=dtype)

    def _smooth(
        self, inner: ColumnTransform, operation: _Operation, dtype: np.dtype[Any]
    ) -> ColumnTransform | None:
        function, constants = operation.function, operation.constants
        exactly = partial(_in_type, operation, dtype)
        if _state_kind(function) in ("Center", "Standardize"):
            shift, far = np.asarray(operation(np.array([0.0, _FAR])))
            line = np.polynomial.Polynomial([shift, (far - shift) / _FAR])
            return as_line(inner, inner.then(line), line.coef[1])
        if not all(is_number(each) or each is None for each in constants):
            return None
        if function in _LINEAR or (function is operator.truediv and not operation.position):
            shift, far = _in_type(operation, np.dtype(np.float64), np.array([0.0, _FAR]))
            return as_line(inner, inner.then(exactly), (far - shift) / _FAR)
        if function in _CLAMPS:
            ends = [edge for x in constants if x is not None for edge in edges_of(x, x)]
            return inner.then(exactly, ends)
        if function is operator.truediv or (function in _POWERS and not operation.position):
            output = replace(inner.then(exactly, edges_of(0.0, 0.0)), affine=False)
            power = -1 if function is operator.truediv else [*constants, 2][0]
            is_polynomial = power in range(1, _MOST_DEGREE + 1)
            return as_power(inner, output, int(power)) if is_polynomial else output
        if functions.is_curve(function) and not constants:
            return functions.applied(self.step, function, inner, dtype)
        return None

    def _refuse_wrapping(self, node: ast.expr, output: ColumnTransform, limits: Any) -> None:
        """Past its type's limits, arithmetic on whole numbers gives nonsense and no error."""
        held = ValueSet.between(limits.min / 2, limits.max / 2, missing=True)
        self.step.require(output, held)
        safe = output.preimage(held)
        stated = self.step.trials.stated.get(output.column, safe)
        if not (stated & ~safe).empty or not safe.has_each(self.step.data[:, output.column]).all():
            raise _unknown(node, f"can overflow {limits.dtype}: make its column float")

    def _parts(self, node: ast.expr) -> tuple[ast.expr, _Operation]:
        """The one operand that reads a column, and what is done to it."""
        function: Any
        keywords: list[ast.keyword] = []
        match node:
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                function, operands = _OPERATORS.get(type(kind)), [left, right]
            case ast.UnaryOp(ast.USub(), operand):
                function, operands = operator.neg, [operand]
            case ast.Call(ast.Attribute(owner), operands, keywords) if self._varies(owner):
                function, operands = self._callee(node), [owner, *operands]
            case ast.Call(_, operands, keywords):
                function = self._callee(node)
            case _:
                function = None
        if function is None:
            raise _unknown(node, "uses an operation that suffice does not know")
        varying = [at for at, each in enumerate(operands) if self._varies(each)]
        if len(varying) != 1 or any(self._varies(each.value) for each in keywords):
            raise _unknown(node, "does not read one column, once")
        others = [self._constant(each) for each in operands if not self._varies(each)]
        named = {str(each.arg): self._constant(each.value) for each in keywords}
        return operands[varying[0]], _Operation(function, varying[0], others, named)

    def _callee(self, call: ast.Call) -> Any:
        if isinstance(call.func, ast.Attribute) and self._varies(call.func):
            return getattr(pd.Series, call.func.attr, None)
        return self._constant(call.func)

    def _varies(self, node: ast.expr) -> bool:
        return not self._columns.keys().isdisjoint(_names_in(node))

    def _constant(self, node: ast.expr) -> Any:
        """As patsy itself evaluates it in each call of `predict`."""
        names = self._state["transforms"]
        return self._state["eval_env"].eval(ast.unparse(node), inner_namespace=names)


class _Operation(NamedTuple):
    """A call with a column for the argument at `position`."""

    function: Any
    position: int
    others: Sequence[Any]
    named: Mapping[str, Any]

    def __call__(self, values: Any) -> Any:
        before, after = self.others[: self.position], self.others[self.position :]
        with np.errstate(all="ignore"):
            return self.function(*before, pd.Series(values), *after, **self.named)

    @property
    def constants(self) -> list[Any]:
        return [*self.others, *self.named.values()]


def _in_type(operation: _Operation, dtype: np.dtype[Any], values: Floats) -> Floats:
    return np.asarray(operation(values.astype(dtype)), dtype=np.float64)


def _is_marker(function: Any) -> bool:
    """`I` and `C` tell patsy how to take a value, and leave it as it is."""
    is_patsys = isfunction(function) and function.__module__.startswith("patsy.")
    return is_patsys and function.__name__ in _MARKERS


def _state_kind(function: Any) -> str | None:
    """For one of patsy's stateful transforms, the name of its class."""
    kind = type(getattr(function, "__self__", None))
    return kind.__name__ if package_of(kind) == "patsy" else None


def _edges(operation: _Operation) -> list[float] | None:
    """If it is a step function, the values at which it may change."""
    if operation.function is pd.cut:
        bins: Any = [*operation.others, operation.named.get("bins")][0]
        return list(map(float, bins)) if np.ndim(bins) == 1 else None
    if operation.function not in _TESTS:
        return None
    numbers = [x for each in operation.constants for x in np.ravel(each).tolist()]
    return [float(x) for x in numbers if is_number(x)]


def _by_step(inner: ColumnTransform, operation: _Operation, edges: list[float]) -> ColumnTransform:
    dtype = np.float32 if inner.dtype == np.float32 else np.float64
    marks = np.array([x for x in edges if abs(x) < FLOAT32_MAX], dtype)
    beside = [np.nextafter(marks, dtype(far)) for far in (-np.inf, np.inf)]
    tops = np.unique([marks, *beside])
    codes, levels = _coded(operation(np.append(tops, np.array([FLOAT32_MAX, np.nan], dtype))))
    return replace(inner.stepwise(tops.astype(np.float64), codes[:-1], codes[-1]), levels=levels)


def _by_level(inner: ColumnTransform, operation: _Operation) -> ColumnTransform:
    """Any function will do, since every level is tried."""
    assert inner.levels is not None
    codes, levels = _coded(operation(list(inner.levels)))
    coded = inner.recoded(dict(zip(inner.levels, codes.tolist(), strict=True)), np.nan)
    return replace(coded, levels=levels)


def _coded(values: Any) -> tuple[Floats, tuple[Any, ...]]:
    codes, levels = pd.factorize(pd.Series(values))
    return np.where(codes < 0, np.nan, codes), tuple(levels.tolist())


def _unknown(node: ast.expr, fault: str) -> UnreadableError:
    code = re.sub(r"_patsy_stobj\d+__(\w+?)__\.transform", r"\1", ast.unparse(node))
    return UnreadableError(f"{code} in its formula {fault}")

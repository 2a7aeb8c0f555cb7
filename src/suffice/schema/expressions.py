"""Reads the text of constraints and derived columns. It is parsed, and never run as code."""

import ast
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from suffice.errors import InputError, unknown
from suffice.schema.column import Column, MisfitError
from suffice.schema.formulas import (
    Arithmetic,
    Constant,
    Formula,
    Junction,
    LinearTest,
    Membership,
    Predicate,
    Relation,
    Sign,
    ValueOf,
)
from suffice.schema.valueset import ValueSet

MAX_LENGTH, MAX_DEPTH = 2000, 64

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|.""", re.DOTALL)
# As in `DataFrame.query`, these two bind as loosely as the words. Nothing starts a comment.
_RESPELLED = {"&": " and ", "|": " or ", "\n": " ", "\r": " ", "#": "?"}
_SIGNS: dict[type, Sign] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_RELATIONS: dict[type, Relation] = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.GtE: ">=",
    ast.Gt: ">",
}
_WRAPPING = (ast.Add, ast.Sub, ast.Mult, ast.USub)
_AFFIRMING, _DENYING = (ast.Eq, ast.In), (ast.NotEq, ast.NotIn)
_ODD_NAMES = "Put a column's name in backticks if it is not one plain word."


class Expression:
    """Parsed text. `what` names it in messages. Unless `typed`, all its arithmetic is float64."""

    def __init__(self, text: Any, what: str, typed: bool = True) -> None:
        if not isinstance(text, str):
            raise InputError(f"{what} is {text!r}. Write it as text, as for DataFrame.query.")
        if len(text) > MAX_LENGTH:
            raise InputError(
                f"{what} is too long: it goes on after character {MAX_LENGTH:,}, which is the "
                "limit. Split it into several."
            )
        self.text, self._what, self._typed = text.strip(), what, typed
        self._origin: list[int] = []
        """For each character of the Python that is parsed, its place in the text."""
        self._python = self._respelled()
        self._root = self._parsed()

    @property
    def names(self) -> list[str]:
        nodes = (node for node in ast.walk(self._root) if isinstance(node, ast.Name))
        return list(dict.fromkeys(map(self._name, nodes)))

    def formula(self, columns: Sequence[Column]) -> Formula:
        return self._formula(self._root, columns)

    def predicate(self, columns: Sequence[Column]) -> Predicate:
        return self._predicate(self._root, columns)

    def small_integers(self, columns: Sequence[Column]) -> Iterator[tuple[str, Formula, Any]]:
        """The parts that pandas works out in under 64 bits, each with its text and its dtype."""
        waiting: list[ast.AST] = [self._root]
        while waiting:
            node, dtype = waiting.pop(), None
            if isinstance(node, ast.BinOp | ast.UnaryOp) and type(node.op) in _WRAPPING:
                dtype = np.result_type(self._type(node, columns))
            if isinstance(node, ast.expr) and dtype and dtype.kind in "iu" and dtype.itemsize < 8:
                yield self.text[self._span(node)], self._formula(node, columns), dtype
            else:
                waiting += ast.iter_child_nodes(node)

    def _respelled(self) -> str:
        parts = []
        for token in _TOKEN.finditer(self.text):
            quoted_name = len(token[0]) > 1 and token[0].startswith("`")
            part = "_" * len(token[0]) if quoted_name else _RESPELLED.get(token[0], token[0])
            self._origin += [min(token.start() + at, token.end() - 1) for at in range(len(part))]
            parts.append(part)
        return "".join(parts)

    def _parsed(self) -> ast.expr:
        try:
            with warnings.catch_warnings(action="ignore"):
                root = ast.parse(self._python, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            offset = getattr(error, "offset", None) or len(self._origin)
            start = self._origin[min(offset, len(self._origin)) - 1] if self._origin else 0
            cause = getattr(error, "msg", "it is nested too deeply").partition(". ")[0]
            remedy = f"Write it as for DataFrame.query, with == for equality. {_ODD_NAMES}"
            raise self._error(start, f"it does not parse ({cause}). {remedy}") from None
        level = [root]
        for _ in range(MAX_DEPTH):
            children = (child for node in level for child in ast.iter_child_nodes(node))
            level = [child for child in children if isinstance(child, ast.expr)]
        if level:
            raise self._fault(level[0], f"lies over {MAX_DEPTH} levels deep. Split it into parts.")
        for node in ast.walk(root):
            if isinstance(node, ast.Call):
                raise self._fault(node, "calls a function. Use only + - * / and comparisons.")
        return root

    def _predicate(self, node: ast.expr, columns: Sequence[Column]) -> Predicate:
        match node:
            case ast.BoolOp(op, values):
                parts = tuple(self._predicate(value, columns) for value in values)
                return Junction(parts, either=isinstance(op, ast.Or))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~self._predicate(operand, columns)
            case ast.Compare(first, ops, others):
                links = zip([first, *others], ops, others, strict=False)
                parts = tuple(self._comparison(*link, columns) for link in links)
                return parts[0] if len(parts) == 1 else Junction(parts)
            case ast.Name() if columns[at := self._position(node, columns)].kind == "boolean":
                return Membership(at, ValueSet.point(1.0))
        raise self._fault(node, "is not true or false. Compare it with something, as in a <= b.")

    def _comparison(
        self, left: ast.expr, op: ast.cmpop, right: ast.expr, columns: Sequence[Column]
    ) -> Predicate:
        if isinstance(op, (*_AFFIRMING, *_DENYING)):
            for name, other in ((left, right), (right, left)):
                if isinstance(name, ast.Name) and (test := self._among(name, other, columns)):
                    return test if isinstance(op, _AFFIRMING) else ~test
        if type(op) not in _RELATIONS:
            raise self._fault(
                left,
                "cannot be compared so. Use < <= == != >= >, or 'in' with a list of values.",
            )
        relation = _RELATIONS[type(op)]
        for name, other, rises in ((left, right, ">" in relation), (right, left, "<" in relation)):
            column = (
                columns[at := self._position(name, columns)] if isinstance(name, ast.Name) else None
            )
            if column is not None and column.kind == "category" and column.ordered:
                value = self._value(other, column)
                above, below = column.between(value, math.inf), column.between(-math.inf, value)
                side, rest = (above, below) if rises else (below, above)
                return Membership(at, side if "=" in relation else column.tightened(side & ~rest))
        precision = self._precision(self._type(left, columns), self._type(right, columns))
        first, second = (_in(precision, self._linear(side, columns)) for side in (left, right))
        return LinearTest(first, relation, second, if_missing=relation == "!=")

    def _among(
        self, name: ast.Name, other: ast.expr, columns: Sequence[Column]
    ) -> Membership | None:
        """The test that a column has one of some values, if `other` gives values."""
        position = self._position(name, columns)
        column = columns[position]
        if isinstance(other, ast.Name) and self._name(other) == column.name:
            return Membership(position, ~ValueSet(missing=True))  # Only NaN differs from itself.
        listed = other.elts if isinstance(other, (ast.List, ast.Tuple, ast.Set)) else None
        if listed is None and column.kind != "category":
            return None
        codes = [self._code(node, column) for node in ([other] if listed is None else listed)]
        return Membership(position, ValueSet.of(codes))

    def _value(self, node: ast.expr, column: Column) -> Any:
        match node:
            case ast.Constant(str() | int() | float() as value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as size)):
                return -size
        raise self._fault(node, f"is no value of {column.name!r}. Put text in quotes.")

    def _code(self, node: ast.expr, column: Column) -> float:
        value = self._value(node, column)
        if column.kind != "category":
            return self._number(node, value)
        try:
            return column.code(value)
        except MisfitError:
            cause = unknown(f"value of {column.name!r}:", value, column.levels)
            raise self._error(self._span(node).start, str(cause)) from None

    def _linear(self, node: ast.expr, columns: Sequence[Column]) -> Formula:
        formula = self._formula(node, columns)
        if formula.affine is None:
            parts = (part for part in ast.walk(node) if isinstance(part, ast.BinOp))
            *_, innermost = (p for p in parts if self._formula(p, columns).affine is None)
            raise self._fault(
                innermost, "is not linear. Multiply columns, and divide them, only by numbers."
            )
        return formula

    def _formula(self, node: ast.expr, columns: Sequence[Column]) -> Formula:
        match node:
            case ast.Constant(value):
                return Constant(self._number(node, value))
            case ast.Name():
                position = self._position(node, columns)
                if columns[position].kind == "category":
                    raise self._fault(node, "holds categories. Compare it only with its values.")
                return ValueOf(position)
            case ast.UnaryOp(ast.UAdd() | ast.USub() as op, operand):
                sign = Constant(1.0 if isinstance(op, ast.UAdd) else -1.0)
                return Arithmetic(sign, "*", self._formula(operand, columns))
            case ast.BinOp(left, op, right) if type(op) in _SIGNS:
                precision = self._precision(self._type(node, columns))
                first, second = (_in(precision, self._formula(x, columns)) for x in (left, right))
                return Arithmetic(first, _SIGNS[type(op)], second, precision)
        raise self._fault(node, f"is not made of columns, numbers and + - * /. {_ODD_NAMES}")

    def _type(self, node: ast.expr, columns: Sequence[Column]) -> Any:
        """Its dtype; for a constant, a Python number, which takes on the dtype beside it."""
        match node:
            case ast.Name():
                return columns[self._position(node, columns)].storage
            case ast.UnaryOp(_, operand):
                return self._type(operand, columns)
            case ast.BinOp(left, op, right):
                types = [self._type(left, columns), self._type(right, columns)]
                types += [1.0] * isinstance(op, ast.Div)
                is_constant = not any(isinstance(each, np.dtype) for each in types)
                return math.prod(types) if is_constant else np.result_type(*types)
        return 1 if isinstance(node, ast.Constant) and isinstance(node.value, int) else 1.0

    def _precision(self, *types: Any) -> type[np.floating[Any]]:
        dtype = np.result_type(*types)
        is_narrow = self._typed and dtype.kind == "f" and dtype.itemsize < 8
        return cast(type[np.floating[Any]], dtype.type) if is_narrow else np.float64

    def _number(self, node: ast.expr, value: Any) -> float:
        if not isinstance(value, (int, float)) or not abs(value) < 1e300 or math.isnan(value):
            raise self._fault(node, f"is not a finite number, which is needed here. {_ODD_NAMES}")
        return float(value)

    def _position(self, node: ast.Name, columns: Sequence[Column]) -> int:
        name, known = self._name(node), [column.name for column in columns]
        if name not in known:
            raise self._error(self._span(node).start, str(unknown("column", name, known)))
        return known.index(name)

    def _name(self, node: ast.Name) -> str:
        """From the text, since Python folds some letters together."""
        return self.text[self._span(node)].strip("`")

    def _span(self, node: ast.expr) -> slice:
        encoded = self._python.encode()
        start, end = (len(encoded[:at].decode()) for at in (node.col_offset, node.end_col_offset))
        return slice(self._origin[start], self._origin[end - 1] + 1)

    def _fault(self, node: ast.expr, cause: str) -> InputError:
        span = self._span(node)
        return self._error(span.start, f"{self.text[span]!r} {cause}")

    def _error(self, start: int, cause: str) -> InputError:
        return InputError(f"{self._what}, {self.text!r}, fails at character {start + 1}: {cause}")


def _in(precision: type[np.floating[Any]], operand: Formula) -> Formula:
    """A constant beside a float32 column becomes a float32 first."""
    if operand.columns or precision is np.float64:
        return operand
    with np.errstate(over="ignore"):
        value = float(precision(operand(np.empty((1, 0)))[0]))
    return Constant(value) if math.isfinite(value) else operand

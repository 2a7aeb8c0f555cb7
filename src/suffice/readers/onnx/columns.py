"""Follows the user's columns through the operators that prepare each of them alone."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.readers.interface import UnreadableError
from suffice.readers.onnx.graph import (
    ARITHMETIC,
    DTYPES,
    FLOATS,
    RESHAPING,
    Graph,
    attributes_of,
    for_each_value,
    require_known_node,
)
from suffice.readers.transforms import ColumnTransform, FittedStep, accepted_values, edges_of
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.valueset import ValueSet

PREPARING = (
    *("Concat", "Gather", "ArrayFeatureExtractor"),
    *("OneHotEncoder", "LabelEncoder", "Imputer", "Where"),
)
"""The operators that are read here, where they come before a network's layers."""
TRACED = (*PREPARING, *RESHAPING, *ARITHMETIC, "Cast", "Scaler")
_UNKNOWN = -1.0
_BLANKS = ("nan", "None", "<NA>")
"""What onnxruntime makes of a missing value where it expects text."""

Shapes = Sequence[tuple[int, ...]]
"""For each input of a graph, the shape of one row."""


class Traced(NamedTuple):
    """A tensor, for a batch of one row."""

    cells: NDArray[Any]
    """The `ColumnTransform` of each value. A float32 one may have yet to be rounded."""
    dtype: Any

    def each(self, function: Callable[..., Any], *constants: Any) -> "Traced":
        """With `function` of each cell, and of its share of each constant."""
        shares = (for_each_value(constant, self.cells) for constant in constants)
        cells = _cells(map(function, self.cells.ravel(), *shares))
        return self._replace(cells=cells.reshape(self.cells.shape))


def trace(graph: Graph, shapes: Shapes, transforms: Sequence[ColumnTransform], name: str) -> Traced:
    """A tensor of numbers in terms of the user's columns, with the values that the graph takes."""
    tracer = _ColumnTracer(graph, shapes, transforms)
    traced = _numbers(tracer.trace(name))
    return traced.each(lambda cell: replace(cell, accepted=tracer.accepted))


def known_levels(graph: Graph, shapes: Shapes) -> dict[str | int, tuple[Any, ...]]:
    """By the position of the user's column, the categories that the graph's encoders know."""
    encoders = [node for node in graph.model.graph.node if node.op_type.endswith("Encoder")]
    if not encoders:
        return {}
    blanks: list[ColumnTransform] = []
    for tensor, shape in zip(graph.inputs.values(), shapes, strict=True):
        text = DTYPES.get(tensor.elem_type) is str
        column = Column("", "category" if text else "number", np.dtype(object if text else float))
        places = range(len(blanks), len(blanks) + int(np.prod(shape)))
        blanks += [
            ColumnTransform(j, column, "", None, levels=() if text else None) for j in places
        ]
    tracer, found = _ColumnTracer(graph, shapes, blanks), dict[int, dict[Any, None]]()
    tests = {node.input[0] for node in graph.model.graph.node if node.op_type == "Where"}
    markers = [graph.source_of(name) for name in tests]
    for node in (each for each in encoders if not any(each is marker for marker in markers)):
        with suppress(Exception):  # The graph may still be called, and its reader names the cause.
            keys = [key for key in _keys(attributes_of(node)) if key == key and key not in _BLANKS]
            for cell in tracer.trace(node.input[0]).cells.ravel():
                if _holds_own_values(cell, keys):
                    found.setdefault(cell.column, {}).update(dict.fromkeys(keys))
    return {column: tuple(levels) for column, levels in found.items()}


def _holds_own_values(cell: ColumnTransform, keys: list[Any]) -> bool:
    if cell.levels is not None:
        return cell.source.kind == "category"
    return cell.source.kind != "category" and cell.apply(np.array(keys, float)).tolist() == keys


class _ColumnTracer:
    def __init__(self, graph: Graph, shapes: Shapes, transforms: Sequence[ColumnTransform]) -> None:
        self.accepted = accepted_values(transforms)
        self._graph = graph
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        if ends[-1] != len(transforms):
            raise UnreadableError("its inputs do not take one value for each column")
        parts = zip(np.split(_cells(transforms), ends[:-1]), shapes, strict=True)
        self._inputs = dict(zip(graph.inputs, (x.reshape(1, *s) for x, s in parts), strict=True))
        self._traced: dict[str, Traced] = {}

    def trace(self, name: str) -> Traced:
        if name not in self._traced:
            node = self._graph.makers.get(name)
            traced = self._input(name) if node is None else self._output(node)
            if len(traced.cells) != 1:
                raise UnreadableError(f"its tensor {name!r} does not keep each row apart")
            self._traced[name] = traced
        return self._traced[name]

    def _input(self, name: str) -> Traced:
        if name not in self._inputs:
            raise UnreadableError(f"it takes the stored tensor {name!r} for a column")
        traced = Traced(self._inputs[name], _dtype(self._graph.inputs[name].elem_type))
        if traced.dtype is str:
            return traced.each(_as_text)
        traced = traced.each(ColumnTransform.numeric)
        return traced if traced.dtype in FLOATS else traced.each(partial(self._whole, traced.dtype))

    def _output(self, node: Any) -> Traced:
        kind, given = node.op_type, attributes_of(node)
        if kind not in TRACED:
            raise UnreadableError(f"it prepares its columns with the operator {kind}")
        require_known_node(node)
        if kind == "Concat":
            parts = [self.trace(each) for each in node.input]
            return Traced(np.concatenate([x.cells for x in parts], given["axis"]), parts[0].dtype)
        if kind == "Where":
            return self._filled_text(node)
        name = self._graph.varying_input(node)
        traced = self.trace(name)
        if kind in RESHAPING:
            return traced._replace(cells=np.atleast_1d(self._graph.reshaped(node, traced.cells)))
        if kind in ARITHMETIC:
            return _combined(kind, traced, *map(self._graph.stored, node.input))
        if kind in ("Gather", "ArrayFeatureExtractor"):
            return self._picked(node, traced)
        if kind == "Cast":
            return self._cast(traced, _dtype(given["to"]))
        if kind == "OneHotEncoder":
            return self._one_hot(traced, given)
        if kind == "LabelEncoder":
            return _relabelled(traced, given, self._graph.version("ai.onnx.ml"))
        return _imputed(traced, given) if kind == "Imputer" else _scaled(traced, given)

    def _picked(self, node: Any, traced: Traced) -> Traced:
        places = self._graph.stored(node.input[1])
        axis = attributes_of(node).get("axis", 0) if node.op_type == "Gather" else -1
        if places is None or axis % traced.cells.ndim == 0:
            raise UnreadableError(f"its {node.op_type} does not pick fixed columns")
        places = places if node.op_type == "Gather" else places.ravel()
        return traced._replace(cells=np.atleast_1d(traced.cells.take(places, axis)))

    def _cast(self, traced: Traced, dtype: Any) -> Traced:
        if dtype is traced.dtype:
            return traced
        if str in (dtype, traced.dtype):
            raise UnreadableError("it casts between numbers and text")
        if dtype not in FLOATS:
            return _rounded(traced).each(partial(self._whole, dtype))._replace(dtype=dtype)
        return _rounded(_numbers(traced))._replace(dtype=dtype)

    def _whole(self, dtype: Any, cell: ColumnTransform) -> ColumnTransform:
        """Cut towards zero. That is no line, unless the column is whole already."""
        if dtype is not np.int64:  # Beyond these, a cast wraps around.
            ends = np.iinfo(dtype)
            self._require(cell, ValueSet.between(float(ends.min), float(ends.max), missing=True))
        if cell.source.kind == "category":
            return cell.then(np.trunc)
        if cell.source.whole and cell.is_direct:
            return cell
        return replace(cell.then(np.trunc), affine=False)

    def _one_hot(self, traced: Traced, given: dict[str, Any]) -> Traced:
        keys = _keys(given)
        slots = {key: float(slot) for slot, key in enumerate(keys)}
        traced = traced if traced.dtype is str else self._cast(traced, np.int64)
        cells = []
        for cell in traced.cells.ravel():
            coded = cell.recoded(slots, _UNKNOWN, _UNKNOWN)
            if not given.get("zeros", 1):
                self._require(coded, ValueSet.between(0.0, len(keys) - 1.0))
            cells += [coded.then(partial(np.equal, slot)) for slot in range(len(keys))]
        return Traced(_cells(cells).reshape(*traced.cells.shape, len(keys)), np.float32)

    def _filled_text(self, node: Any) -> Traced:
        """skl2onnx imputes text as `Where(Cast(LabelEncoder(x)), LabelEncoder(stored), x)`."""
        test, fill = (self._graph.source_of(name, ["Cast"]) for name in node.input[:2])
        if not (
            all(each is not None and each.op_type == "LabelEncoder" for each in (test, fill))
            and test.input[0] == node.input[2]
            and (key := self._graph.stored(fill.input[0])) is not None
            and key.size == 1
            and (traced := self.trace(node.input[2])).dtype is str
        ):
            raise UnreadableError("its Where does more than fill in missing text")
        for each in (test, fill):
            require_known_node(each)
        (marks, unmarked), (fills, other) = (_table(attributes_of(x)) for x in (test, fill))
        text = fills.get(key.item(), other)
        return traced.each(partial(_respelled, lambda x: text if marks.get(x, unmarked) else x))

    def _require(self, cell: ColumnTransform, allowed: ValueSet) -> None:
        FittedStep(None, (), (), self.accepted).require(cell, allowed)


def _cells(transforms: Iterable[ColumnTransform]) -> NDArray[Any]:
    return np.fromiter(transforms, dtype=object)


def _dtype(number: int) -> Any:
    if number not in DTYPES:
        raise UnreadableError("it computes in a type other than float or double")
    return DTYPES[number]


def _as_text(cell: ColumnTransform) -> ColumnTransform:
    """onnxruntime takes `str` of each value, a missing one too."""
    if cell.levels is None:
        raise UnreadableError(f"it takes the numbers of {cell.source.name!r} as text")
    blank = np.asarray(cell.source.decode(np.array([np.nan])), dtype=object)[0]
    last = len(cell.levels)
    spelled = cell.then(lambda codes: np.where(np.isnan(codes), last, codes))
    return replace(spelled, levels=tuple(map(str, (*cell.levels, blank))))


def _respelled(respell: Callable[[Any], Any], cell: ColumnTransform) -> ColumnTransform:
    return replace(cell, levels=tuple(map(respell, cell.levels or ())))


def _numbers(traced: Traced) -> Traced:
    """Refuse what only an encoder can take."""
    if traced.dtype is str:
        raise UnreadableError("it computes with text")
    if traced.dtype not in FLOATS and not all(cell.affine for cell in traced.cells.ravel()):
        raise UnreadableError("it cuts a column down to whole numbers, and computes with them")
    return traced


def _computed(cell: ColumnTransform, dtype: Any, function: Callable[[Any], Any]) -> ColumnTransform:
    result = cell.then(lambda values: function(values.astype(dtype)))
    return replace(result, dtype=dtype) if dtype is np.float32 else result


def _rounded(traced: Traced) -> Traced:
    """With the rounding to float32 done, which a comparison or a cast would otherwise miss."""

    def rounded(cell: ColumnTransform) -> ColumnTransform:
        exact = cell.is_direct and cell.source.storage == np.float32
        return cell if exact else _computed(cell, np.float32, np.asarray)

    return traced.each(rounded) if traced.dtype is np.float32 else traced


def _combined(kind: str, traced: Traced, left: Any, right: Any) -> Traced:
    constant, operation = right if left is None else left, ARITHMETIC[kind]
    if traced.dtype not in FLOATS or not np.isfinite(constant).all():
        raise UnreadableError(f"its {kind} is not of finite floats")
    if (kind == "Div" and left is not None) or (kind in ("Mul", "Div") and not constant.all()):
        raise UnreadableError(f"its {kind} is by zero or by a value that varies")

    def combined(cell: ColumnTransform, number: Any) -> ColumnTransform:
        if left is None:
            return _computed(cell, traced.dtype, lambda values: operation(values, number))
        return _computed(cell, traced.dtype, partial(operation, number))

    return traced.each(combined, constant)


def _scaled(traced: Traced, given: dict[str, Any]) -> Traced:
    kind: Any = np.float64 if traced.dtype is np.float64 else np.float32

    def scaled(cell: ColumnTransform, offset: float, scale: float) -> ColumnTransform:
        result = _computed(cell, kind, lambda values: (values - kind(offset)) * kind(scale))
        return replace(result, dtype=np.float32)

    return _numbers(traced).each(scaled, given["offset"], given["scale"])._replace(dtype=np.float32)


def _imputed(traced: Traced, given: dict[str, Any]) -> Traced:
    kind = "float" if traced.dtype in FLOATS else "int64"
    marker = float(given.get(f"replaced_value_{kind}", 0))

    def filled(cell: ColumnTransform, fill: float) -> ColumnTransform:
        def fill_in(values: Floats) -> Floats:
            return np.where(
                np.isnan(values) if np.isnan(marker) else values == marker, fill, values
            )

        return cell.then(fill_in, () if np.isnan(marker) else edges_of(marker, marker))

    traced = traced if np.isnan(marker) else _rounded(traced)
    return traced.each(filled, given[f"imputed_value_{kind}s"])


def _relabelled(traced: Traced, given: dict[str, Any], version: int) -> Traced:
    table, other = _table(given)
    if "values_strings" in given:
        if traced.dtype is not str:
            raise UnreadableError("its LabelEncoder turns numbers into text")
        return traced.each(partial(_respelled, lambda level: table.get(level, other)))
    # Before version 4, NaN matches no key.
    missing = next((code for key, code in table.items() if key != key and version >= 4), other)
    coded = _rounded(traced).each(lambda cell: cell.recoded(table, other, missing))
    return coded._replace(dtype=np.float32 if "values_floats" in given else np.int64)


def _keys(given: dict[str, Any]) -> list[Any]:
    return _listed(given, ("keys_", "cats_"))


def _table(given: dict[str, Any]) -> tuple[dict[Any, Any], Any]:
    """What a LabelEncoder makes of each key, and of any other value."""
    keys = _keys(given)
    table = dict(zip(keys, _listed(given, "values_"), strict=True))
    if len(table) < len(keys):
        raise UnreadableError("its LabelEncoder lists a key twice")
    if "values_strings" in given:
        return table, given.get("default_string", b"_Unused").decode()
    if "values_floats" in given:
        return table, given.get("default_float", 0.0)
    return table, given.get("default_int64", -1)


def _listed(given: dict[str, Any], prefix: str | tuple[str, ...]) -> list[Any]:
    lists = [values for name, values in given.items() if name.startswith(prefix)]
    if len(lists) != 1 or not isinstance(lists[0], list):
        raise UnreadableError("its encoder does not list its categories")
    return [each.decode() if isinstance(each, bytes) else each for each in lists[0]]
